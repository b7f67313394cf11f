"""Resizing images of plain integers, with the roundings of ONNX Runtime's CPU kernels."""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np
from tvm import te, tirx

from tvm_qcom.compiler.frontend.layers import loops
from tvm_qcom.compiler.frontend.layers.resampling import Taps, changed_axes, resample
from tvm_qcom.graph import Tensor, fixed_point, sampling
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.definitions.scope import Expr, Stage, pointwise, round_away

_LINEAR_BITS = 10
"""The fraction bits of the linear weights of an 8-bit image that has its channels last."""
_USUAL_AXES: dict[int, list[tuple[int, ...]]] = {
    2: [(0, 1)],
    3: [(0, 1, 2)],
    4: [(2, 3), (1, 2)],
    5: [(2, 3, 4)],
}
"""By the rank of the image."""


def _check_type(x: Tensor) -> None:
    if x.dtype not in ("uint8", "int8", "uint16", "int16", "int32"):
        raise NotImplementedError(f"it interpolates {x.dtype} values")


def filtered(b: Builder, x: Tensor, axis: int, taps: Taps) -> Tensor:
    """``x`` filtered along an axis, then rounded to the nearest value of its type."""
    _check_type(x)
    if x.is_8_bit:
        weights = fixed_point.round_away(taps.weights * 2**sampling.FILTER_BITS)
        return resample(b, b.relabel(x, None), axis, taps._replace(weights=weights), "int32")
    totals = resample(b, b.cast(x, "float32"), axis, taps, "float32")
    low, high = fixed_point.limits(x.dtype)

    def store(total: Expr) -> Expr:
        return te.max(te.min(round_away(total), high), low).astype(x.dtype)

    compute = functools.partial(pointwise, store)
    return loops.loop_nest(b, "resize", [totals], totals.shape, x.dtype, compute)


def _interpolated_axes(rank: int, changed: Sequence[int]) -> Sequence[int]:
    """ONNX Runtime interpolates two or three axes, even if some of them keep their size."""
    usual = _USUAL_AXES.get(rank, [])
    return next((axes for axes in usual if set(changed) <= set(axes)), changed)


def _linear_taps(size: int, at: np.ndarray, *, fixed: bool) -> Taps:
    """The pixels on either side. At the last pixel both are that one, with half the weight each."""
    at = np.clip(at, 0, size - 1).astype("float32")
    sources = np.minimum([at.astype(int), at.astype(int) + 1], size - 1)
    one = 1 << _LINEAR_BITS if fixed else 1
    scaled = np.trunc(at * one) if fixed else at
    distances = np.abs(scaled - (sources * one).astype("float32"))
    return Taps(sources, np.where(sources[0] == sources[1], one / 2, distances[::-1]))


def truncated_linear(b: Builder, x: Tensor, at: Sequence[np.ndarray]) -> Tensor:
    """``x`` sampled linearly at the given positions of each axis, and rounded towards zero."""
    if not (changed := changed_axes(x, at)):
        return x
    _check_type(x)
    axes = _interpolated_axes(len(x.shape), changed)
    fixed = x.is_8_bit and len(x.shape) == 4 and tuple(axes) == (1, 2)
    working, tables = "int32" if fixed else "float32", list[Tensor]()
    for axis in axes:
        taps = _linear_taps(x.shape[axis], at[axis], fixed=fixed)
        tables += [b.constant(taps.sources, "int32"), b.constant(taps.weights, working)]

    def element(index: Sequence[Expr], values: Stage, *stages: Stage) -> Expr:
        terms = []
        for sides in itertools.product((0, 1), repeat=len(axes)):
            source, factors = list(index), list[Expr]()
            for number, (axis, side) in enumerate(zip(axes, sides, strict=True)):
                source[axis] = stages[2 * number][side, index[axis]]
                factors.insert(0, stages[2 * number + 1][side, index[axis]])
            term = functools.reduce(operator.mul, factors) * values(*source).astype(working)
            # The maximum changes nothing, but keeps the product out of a fused multiply-add.
            terms.append(term if fixed else te.max(term, -1e30))
        total = functools.reduce(operator.add, terms)
        whole = tirx.truncdiv(total, 1 << 2 * _LINEAR_BITS) if fixed else total.astype("int32")
        return whole.astype(x.dtype)

    return loops.indexed(b, "resize", [x, *tables], list(map(len, at)), x.dtype, element)
