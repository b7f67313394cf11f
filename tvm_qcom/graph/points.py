"""Which pixels a grid's points and a box's samples read, and with what weights, as scalar TIR.

The ops' definitions and the backends' kernels share these formulas. Each serves one axis of the
image. Positions are rounded step by step as ONNX Runtime rounds them, since the nearest pixel, a
bin's number of samples and the image's edge all jump with the last bit. Whatever the coordinates
are, every pixel lies in the image, and every count is bounded by the image's size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tvm import te, tirx

from tvm_qcom.graph.attributes import GridSampleAttrs, RoiAlignAttrs
from tvm_qcom.graph.functions import constant_like

Expr = Any
Let = Callable[[Expr], Expr]
"""Binds a value to a variable, where the caller can."""

FARTHEST = 2.0**29
"""A position counts as no more pixels from the image than this, so that an int32 holds it."""
TAPS = {"nearest": range(1), "linear": range(2), "cubic": range(-1, 3)}
"""By method: the pixels that a point reads along an axis, counted from the one at or before it."""
CUBIC_SLOPE = -0.75
"""The parameter of Keys' kernel in ONNX, PyTorch and TVM."""
_MARGIN = 2
"""A bin keeps so many of its samples beyond each end of the image. They stand for all the rest."""


class Tap(NamedTuple):
    """A pixel and its weight. A pixel whose weight is zero adds nothing, even if it is a NaN."""

    pixel: Expr
    weight: Expr


def unbound(value: Expr) -> Expr:
    """The ``Let`` of a definition in TE, which has no variables."""
    return value


def _between(value: Expr, low: Expr, high: Expr) -> Expr:
    return te.min(te.max(value, constant_like(low, value)), constant_like(high, value))


def _near(product: Expr) -> Expr:
    """The bounds also keep a product out of a fused multiply-add, which would round it less."""
    return _between(product, -FARTHEST, FARTHEST)


def _as_type_of(value: Expr, other: Expr) -> Expr:
    return tirx.convert(value).astype(str(other.ty.dtype))


def _only_if(condition: Expr, value: Expr) -> Expr:
    return tirx.Select(condition, value, constant_like(0, value))


def whole_index(value: Expr, size: Expr) -> Expr:
    """An index that is given as any type of number, held within its axis."""
    is_float = str(value.ty.dtype).startswith("float")
    return _between((_near(value) if is_float else value).astype("int32"), 0, size - 1)


# A grid's points


def grid_position(attrs: GridSampleAttrs, coordinate: Expr, size: Expr) -> Expr:
    """A coordinate in pixels. It is -1 and 1 at the ends of the axis."""
    span = _as_type_of(size - 1 if attrs.align_corners else size, coordinate)
    position = _near((coordinate + 1) * (span * 0.5))
    position = position if attrs.align_corners else position - 0.5
    return te.nearbyint(position) if attrs.method == "nearest" else position


def grid_tap(attrs: GridSampleAttrs, position: Expr, step: Expr, size: Expr, let: Let) -> Tap:
    """The tap for a ``step`` of the method's ``TAPS``."""
    before = let(te.floor(position))
    pixel = let(before.astype("int32") + step)
    distance = let(te.abs(position - before - _as_type_of(step, position)))
    weight = _cubic(distance) if attrs.method == "cubic" else 1 - distance
    if attrs.padding == "zeros":
        weight = _only_if(te.all(pixel >= 0, pixel < size), weight)
    elif attrs.padding == "reflection":
        repeated = 0 if attrs.align_corners else 1  # Whether the mirror shows the edge again.
        period = let(te.max(2 * (size - 1 + repeated), 1))
        rest = let(tirx.floormod(pixel, period))
        pixel = te.min(rest, period - repeated - rest)
    return Tap(let(_between(pixel, 0, size - 1)), let(weight))


def _cubic(distance: Expr) -> Expr:
    near = ((CUBIC_SLOPE + 2) * distance - (CUBIC_SLOPE + 3)) * distance * distance + 1
    far = CUBIC_SLOPE * (distance - 1) * (distance - 2) * (distance - 2)
    return tirx.Select(distance < 1, near, far)


# A box's samples


class Bins(NamedTuple):
    """The equal parts of a box. Each is ``length`` pixels long, and has so many ``samples``."""

    start: Expr
    length: Expr
    samples: Expr
    share: Expr
    """The weight of a sample."""


class Bin(NamedTuple):
    """A part that starts at ``origin``. Only ``count`` samples matter, from number ``first``."""

    origin: Expr
    first: Expr
    count: Expr


def most_samples(attrs: RoiAlignAttrs, size: Expr) -> Expr:
    """A bound on a ``Bin``'s count. Where there are several, they are over half a pixel apart."""
    return attrs.samples or 2 * (size + 1) + 2 * _MARGIN + 1


def box_bins(attrs: RoiAlignAttrs, low: Expr, high: Expr, parts: Expr, let: Let) -> Bins:
    """The bins of a box that reaches from ``low`` to ``high``, in the model's own units."""
    start, end = (let(_near(edge * attrs.scale) - attrs.shift) for edge in (low, high))
    extent = te.max(end - start, 1) if attrs.at_least_one_pixel else end - start
    length = let(extent / _as_type_of(parts, extent))
    samples, share = attrs.samples, constant_like(1, length)
    if not samples:  # An empty box has none, which is the same as one without weight.
        whole = let(length.astype("int32"))
        samples = let(te.max(whole + (_as_type_of(whole, length) < length).astype("int32"), 1))
        share = _only_if(length > 0, share)
    if attrs.mode == "average":
        share = share / _as_type_of(samples, length)
    return Bins(start, length, samples, let(share))


def box_bin(attrs: RoiAlignAttrs, bins: Bins, index: Expr, size: Expr, let: Let) -> Bin:
    """One of the bins. A huge one leaves out most of the samples that miss the image."""
    origin = let(bins.start + _near(_as_type_of(index, bins.length) * bins.length))
    if attrs.samples:
        return Bin(origin, 0, attrs.samples)
    density = let(_as_type_of(bins.samples, origin) / te.max(bins.length, 1))

    def samples_before(position: Expr) -> Expr:
        return _near((_as_type_of(position, origin) - origin) * density).astype("int32")

    first = let(_between(samples_before(-1) - _MARGIN, 0, bins.samples - 1))
    end = te.min(samples_before(size) + _MARGIN, bins.samples)
    return Bin(origin, first, let(_between(end - first, 1, most_samples(attrs, size))))


def box_taps(bins: Bins, part: Bin, sample: Expr, size: Expr, let: Let) -> tuple[Tap, Tap]:
    """The pixels on either side of a bin's sample. One beyond the pixel next to the edge is 0."""
    centre = _as_type_of(part.first + sample, bins.length) + 0.5
    offset = _near(centre * bins.length / _as_type_of(bins.samples, centre))
    position = let(part.origin + offset)
    is_inside = te.all(position >= -1, position <= _as_type_of(size, position))
    share = let(_only_if(is_inside, bins.share))
    held = let(_between(position, 0, _as_type_of(size - 1, position)))
    lower = let(_between(held.astype("int32"), 0, size - 1))
    fraction = let(held - _as_type_of(lower, held))
    upper = let(te.min(lower + 1, size - 1))
    return Tap(lower, let((1 - fraction) * share)), Tap(upper, let(fraction * share))
