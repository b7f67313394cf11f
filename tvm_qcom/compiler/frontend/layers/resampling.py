"""Resizing along any axes, in every convention for where an output pixel lies in the input."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers.operands import at_least_float32
from tvm_qcom.graph import Node, Tensor, sampling
from tvm_qcom.graph.builder import Builder, inverse
from tvm_qcom.graph.ops import OPS

_FROM_NCHW, _FROM_NHWC = (0, 2, 3, 1), (0, 1, 2, 3)
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _TIE),
}
_TIE = 1e-6
"""A position that is this near to a half is a tie which float32 has missed, as in ONNX Runtime."""


class Taps(NamedTuple):
    """Output pixel ``i`` sums, over ``k``, ``weights[k, i]`` times pixel ``sources[k, i]``."""

    sources: np.ndarray
    weights: np.ndarray


def positions(
    old: int, new: int, factor: float, convention: str, region: Sequence[float] = (0, 1)
) -> np.ndarray:
    """Where each of ``new`` pixels lies among ``old``, computed in float32 as frameworks do.

    ``region`` is the part of the axis that "tf_crop_and_resize" keeps.
    """
    index, (first, last) = np.arange(new, dtype="float32"), np.array(region, "float32")
    centres = (index + 0.5) / np.float32(factor)
    match convention:
        case "asymmetric":
            return index / np.float32(factor)
        case "half_pixel":
            return centres - 0.5
        case "half_pixel_symmetric":
            offset = np.float32(old / 2) * (1 - new / (np.float32(factor) * old))
            return (offset + (np.arange(new) + 0.5) / np.float32(factor) - 0.5).astype("float32")
        case "pytorch_half_pixel":
            return (centres - 0.5) * (new > 1)
        case "tf_half_pixel_for_nn":
            return centres
        case "align_corners":
            return index * (old - 1) / max(new - 1, 1)
        case "tf_crop_and_resize" if new > 1:
            return first * (old - 1) + index * (last - first) * (old - 1) / (new - 1)
        case "tf_crop_and_resize":
            return index + (first + last) / 2 * (old - 1)
    raise NotImplementedError(f"its coordinates are {convention}")


def rounded(at: np.ndarray, rounding: str) -> np.ndarray:
    """The whole pixels that nearest resizing takes for the given positions."""
    return _ROUNDINGS[rounding](at.astype("float64"))


def changed_axes(x: Tensor, at: Sequence[np.ndarray]) -> list[int]:
    """Those along which sampling ``x`` at the given positions is more than a copy."""
    pairs = enumerate(zip(at, x.shape, strict=True))
    return [
        i for i, (own, size) in pairs if not np.array_equal(own.clip(0, size - 1), np.arange(size))
    ]


def resize(b: Builder, x: Tensor, at: Sequence[np.ndarray], *, nearest: bool) -> Tensor:
    """``x`` sampled at the given ``positions`` of each axis, linearly if not ``nearest``."""
    changed = changed_axes(x, at)
    at = [np.clip(each, 0, size - 1) for each, size in zip(at, x.shape, strict=True)]
    for perm in (_FROM_NCHW, _FROM_NHWC) if changed and len(x.shape) == 4 else ():
        shape, samples = [x.shape[axis] for axis in perm], [at[axis] for axis in perm]
        if set(changed) <= set(perm[1:3]) and (attrs := _native(shape, samples, nearest)):
            output = b.tensor(list(map(len, samples)), x.dtype, x.quant)
            output = b.emit("resize", [b.transpose(x, perm)], output, **attrs)
            return b.transpose(output, inverse(perm))
    for axis in changed:
        x = filtered(b, x, axis, taps(x.shape[axis], at[axis], tent, 1))
    return x


def _native(shape: Sequence[int], at: Sequence[np.ndarray], nearest: bool) -> dict[str, Any] | None:
    """The attributes with which the ``resize`` op samples at the same positions, if any."""

    def own(node: Node, axis: int) -> np.ndarray:
        if nearest:
            return sampling.nearest_sources(node, axis)
        lower, upper, weight = sampling.bilinear_taps(node, axis)
        return lower + weight * (upper - lower)

    source, result = (Tensor("", tuple(each), "float32") for each in (shape, map(len, at)))
    for corners, half in ((False, False), (False, True), (True, False)):
        method = "nearest" if nearest else "bilinear"
        attrs = {"method": method, "align_corners": corners, "half_pixel": half}
        node = Node("resize", [source], [result], OPS["resize"].make_attrs(**attrs))
        if all(
            np.allclose(own(node, axis), at[axis], 1e-6 * (not nearest), 1e-5) for axis in (1, 2)
        ):
            return attrs
    return None


def tent(distance: np.ndarray) -> np.ndarray:
    return (1 - distance).clip(0)


def cubic(a: float, distance: np.ndarray) -> np.ndarray:
    """Keys' kernel, whose slope at 1 is ``a``."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance < 1, near, far * (distance < 2))


def taps(
    size: int,
    at: np.ndarray,
    kernel: Callable[[np.ndarray], np.ndarray],
    width: float,
    *,
    inside_only: bool = False,
) -> Taps:
    """Those that sample an axis of ``size`` pixels, by a kernel that is stretched to ``width``.

    Beyond the edges the last pixel repeats, or with ``inside_only`` has no weight. Each step
    rounds in float32 as in ONNX Runtime, so that 8-bit pixels get the same levels.
    """
    reach = math.ceil(2 * width)
    limits.check_positions("a resize's filter", 2 * reach * len(at))
    places = (np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]).astype(int)
    sources, centres = places.clip(0, size - 1), at.astype("float32") + 0.5
    distances = np.abs(places.astype("float32") - centres + 0.5) * (1 / np.float32(width))
    weights = kernel(distances) * ((places == sources) | (not inside_only))
    totals = weights.cumsum(axis=0)[-1]
    homes = (sources - places[0]).clip(0, len(places) - 1)
    for row, home in enumerate(homes):  # A tap beyond the edge joins that of the last pixel.
        (outputs,) = np.nonzero(home != row)
        weights[home[outputs], outputs] += weights[row, outputs]
        weights[row, outputs] = 0
    weights *= 1 / np.where(totals, totals, 1)
    used = weights.any(axis=1)
    return Taps(sources[used], weights[used])


def filtered(b: Builder, x: Tensor, axis: int, taps: Taps) -> Tensor:
    """``x`` filtered along an axis. If that only picks pixels, it may hold integers."""
    if (np.count_nonzero(taps.weights, axis=0) == 1).all():
        picked = (taps.sources * (taps.weights != 0)).sum(axis=0)
        return b.gather(x, b.constant(picked, "int32"), axis)
    reals = at_least_float32(b, x)
    return b.cast(resample(b, reals, axis, taps, reals.dtype), x.dtype)


def resample(b: Builder, x: Tensor, axis: int, taps: Taps, weight_type: str) -> Tensor:
    """The op of that name."""
    shape = (*x.shape[:axis], taps.sources.shape[1], *x.shape[axis + 1 :])
    inputs = [x, b.constant(taps.sources, "int32"), b.constant(taps.weights, weight_type)]
    return b.emit("resample", inputs, b.tensor(shape, x.dtype), axis=axis)
