"""Grid sampling of float images and volumes.

Layout: a pixel's channels are whole vectors, or with up to 8 channels a power of two of lanes. The
grid is in tiles of 32 points, with a vector for each coordinate.

Tile: a task is 32 points. With the points in the lanes, it first works out the offset and the
weight of each of their taps, as ``graph.points`` defines them. Positions are rounded as IEEE does,
and the rest is fixed point. Then the channels are in the lanes. A wide pixel takes a load and a
product for each tap and vector. Narrow ones are collected into a vector first, at two packets each.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, points
from tvm_qcom.graph.attributes import GridSampleAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.graph.points import Tap
from tvm_qcom.schedules import sizes
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.words import low_product
from tvm_qcom.schedules.hexagon.indexed.collect import collect
from tvm_qcom.schedules.hexagon.lanes import accumulate, power_of_two
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded, Tiled
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat import functions
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import MAGNITUDE, SIGN
from tvm_qcom.schedules.hexagon.qfloat.family import floats_for
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, Fixed
from tvm_qcom.schedules.hexagon.qfloat.ieee import Ieee
from tvm_qcom.schedules.hexagon.qfloat.weighted import SamplingFamily, weighted_sum
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Kernel

_MOST_NARROW_CHANNELS = 8
"""Beyond these, collecting pixels costs more than the idle lanes of a whole vector."""
_POINT = 30
"""The bits of fraction of a weight."""
_ONE = 1 << _POINT
_TAP_PACKETS = 3
"""About what one tap of one point takes, for each vector of its channels."""


class _Spec(NamedTuple):
    shape: tuple[int, ...]
    """The image's, as it is padded."""
    points: int
    """Of each image."""
    attrs: GridSampleAttrs
    arithmetic: Arithmetic

    @property
    def pitch(self) -> int:
        return self.shape[-1]

    @property
    def taps(self) -> int:
        return int(len(points.TAPS[self.attrs.method]) ** (len(self.shape) - 2))

    @property
    def strides(self) -> list[int]:
        """Of the image's axes: in vectors if pixels are wide, and else in bytes."""
        unit = VECTOR if self.pitch >= CHUNK else 1
        return [stride // unit for stride in sizes.strides(self.shape, 4)]


class GridSample(SamplingFamily):
    name = "qfloat_grid_sample"
    ops = ("grid_sample",)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (x, grid), y = node.inputs, node.output
        channels, count = x.shape[-1], math.prod(grid.shape[1:-1])
        is_narrow = channels <= _MOST_NARROW_CHANNELS
        pitch = power_of_two(channels) if is_narrow else sizes.round_up(channels, CHUNK)
        attrs, arithmetic = node.attrs_as(GridSampleAttrs), node.fusion.floats.arithmetic
        spec = _Spec((*x.shape[:-1], pitch), count, attrs, arithmetic)
        tiles = (sizes.ceil_div(x.shape[0] * count, CHUNK), CHUNK, grid.shape[-1])
        later_images = np.arange(2 * CHUNK, dtype="int32") // min(count, CHUNK)
        reads = [
            program.read(x, Padded(spec.shape)),
            program.read(grid, Tiled(grid.shape, tiles, (0, 2, 1))),
            program.constant(later_images),
        ]
        result = program.write(y, Padded((*y.shape[:-1], pitch)))
        program.launch(Kernel(qfloat_grid_sample, spec), reads, [result])


def _position(b: Builder, attrs: GridSampleAttrs, coordinate: Expr, size: int) -> Expr:
    """``points.grid_position``. A NaN counts as a far coordinate."""
    ieee, span = Ieee(b), size - 1 if attrs.align_corners else size
    shifted = ieee.finite_sum(ieee.plain.saturate(coordinate, points.FARTHEST), ieee.vector(1.0))
    position = ieee.finite_product(shifted, ieee.vector(span / 2))
    if not attrs.align_corners:
        position = ieee.finite_sum(position, ieee.vector(-0.5))
    return functions.UNARY["round"](ieee, position) if attrs.method == "nearest" else position


def _floor_and_fraction(f: Fixed, position: Expr) -> tuple[Expr, Expr]:
    """The pixel at or before a position, and the Q31 distance from that."""
    size, is_negative = f.magnitude(position, points.FARTHEST), f.negative(position)
    mantissa = f.b.vlsrw(f.vor(f.b.vaslw(size, 8), SIGN), 1)
    lift = f.vsubw(f.b.vlsrw(size, 23), BIAS - 1)  # The mantissa is the Q31 of a size from a half.
    small = f.shift_right(mantissa, f.vmaxw(f.vsubw(0, lift), 0))
    whole, fraction = f.from_float(size, 0), f.vand(f.vaslwv(small, f.vmaxw(lift, 0)), MAGNITUDE)
    below = f.vsubw(f.vsubw(0, whole), f.vminw(fraction, 1))
    rest = f.vand(f.vsubw(0, fraction), MAGNITUDE)
    return f.vmux(is_negative, below, whole), f.vmux(is_negative, rest, fraction)


def _weights(f: Fixed, method: str, fraction: Expr) -> list[Expr]:
    """Those of a point's taps along an axis. The nearest pixel has a mask in place of a weight."""
    if method == "nearest":
        return [f.b.splat(-1)]
    t = f.b.vlsrw(fraction, 31 - _POINT)
    if method == "linear":
        return [f.vsubw(_ONE, t), t]

    def times_slope(value: Expr) -> Expr:
        return f.vsubw(0, f.times(value, -points.CUBIC_SLOPE))

    square = f.times(t, fraction)
    late = f.vsubw(square, f.times(square, fraction))  # t * t * (1 - t)
    first, last = times_slope(f.vsubw(f.vsubw(t, square), late)), times_slope(late)
    third = f.vsubw(f.vaddw(square, f.vaddw(late, late)), first)
    return [first, f.vsubw(f.vsubw(f.vsubw(_ONE, first), third), last), third, last]


def _reflected(f: Fixed, pixel: Expr, size: int, align_corners: bool) -> Expr:
    repeated = 0 if align_corners else 1  # Whether the mirror shows the edge again.
    period = max(2 * (size - 1 + repeated), 2)

    def mirrored(value: Expr) -> Expr:
        return f.vmaxw(value, f.vsubw(-repeated, value))

    pixel = mirrored(pixel)
    periods = f.times(pixel, 2**31 // period)  # It leaves between -1/2 and 1 of a period.
    rest = mirrored(f.vsubw(pixel, low_product(f.b, periods, f.b.splat(period))))
    return f.vminw(rest, f.vsubw(period - repeated, rest))


def _axis_taps(b: Builder, spec: _Spec, axis: int, coordinate: Expr) -> list[Tap]:
    """The taps along an axis of the image, with offsets in place of pixels."""
    f, attrs, size, taps = Fixed(b), spec.attrs, spec.shape[axis], []
    before, fraction = _floor_and_fraction(f, _position(b, attrs, coordinate, size))
    weights = _weights(f, attrs.method, fraction)
    for step, weight in zip(points.TAPS[attrs.method], weights, strict=True):
        pixel = f.vaddw(before, step)
        if attrs.padding == "zeros":
            weight = f.vmux(f.vgtuw(size, pixel), weight, 0)
        elif attrs.padding == "reflection":
            pixel = _reflected(f, pixel, size, attrs.align_corners)
        pixel = f.vminw(f.vmaxw(pixel, 0), size - 1)
        taps.append(Tap(low_product(b, pixel, b.splat(spec.strides[axis])), weight))
    return taps


def _joined_weight(f: Fixed, method: str, weights: list[Expr]) -> Expr:
    """The product of one weight from each axis, as a float or as a mask."""
    if method == "nearest":
        return functools.reduce(f.vand, weights)
    product = functools.reduce(lambda u, v: f.b.vaslw(f.times(u, v), 31 - _POINT), weights)
    return f.vsubuwsat(f.from_integer(product), _POINT << 23)


def _image_starts(b: Builder, spec: _Spec, later_images: Any, first_point: Expr) -> Expr:
    """The offset of each point's image. A table says how many images begin before each lane."""
    if spec.shape[0] == 1:
        return b.splat(0)
    image, point = b.divmod(first_point, spec.points)
    entry = b.clamp(point - max(spec.points - CHUNK, 0), 0, CHUNK)
    images = b.vaddw(b.load(later_images, entry * 4), b.lvsplatw(image))
    return low_product(b, b.vminw(images, b.splat(spec.shape[0] - 1)), b.splat(spec.strides[0]))


def _blend(b: Builder, spec: _Spec, terms: list[tuple[Expr, Expr]], start: Expr = None) -> Expr:
    if spec.attrs.method == "nearest":
        return b.vand(*terms[0])
    return weighted_sum(floats_for(b, spec.arithmetic), terms, start)


def _blend_wide(
    b: Builder, spec: _Spec, x: Any, taps: Any, y: Any, task: Expr, count: Expr
) -> None:
    vectors = spec.pitch // CHUNK
    with b.loop(count) as point:
        words = [b.load(taps, i * VECTOR + point * 4, "int32") for i in range(2 * spec.taps)]
        offsets, weights = words[: spec.taps], list(map(b.splat, words[spec.taps :]))

        def blend(vector: Expr, _: Any) -> list[Expr]:
            pixels = [b.load(x, (offset + vector) * VECTOR) for offset in offsets]
            value = _blend(b, spec, list(zip(pixels, weights, strict=True)))
            b.store(y, ((task * CHUNK + point) * vectors + vector) * VECTOR, value)
            return []

        accumulate(b, vectors, [], blend, 2 if spec.arithmetic is Arithmetic.QFLOAT else 1)


def _blend_narrow(
    b: Builder, spec: _Spec, x: Any, taps: Any, y: Any, task: Expr, count: Expr
) -> None:
    group = CHUNK // spec.pitch
    unroll = 4 if spec.arithmetic is Arithmetic.QFLOAT and spec.pitch >= 4 else 1
    with b.loop(b.divmod(count + group - 1, group)[0]) as vector:

        def add_tap(tap: Expr, totals: Any) -> list[Expr]:
            first = b.let(tap * CHUNK + vector * group)
            pixels = collect(b, x, taps, first, group, 4 * spec.pitch)
            weights = b.load(taps, (spec.taps * CHUNK + first) * 4)
            for _ in range(spec.pitch.bit_length() - 1):
                weights = b.interleave(weights, weights, 4)[0]
            return [_blend(b, spec, [(pixels, weights)], *totals)]

        (total,) = accumulate(b, spec.taps, [b.splat(0)], add_tap, unroll)
        b.store(y, (task * spec.pitch + vector) * VECTOR, total)


def qfloat_grid_sample(spec: _Spec) -> Any:
    b, axes, total = Builder(), len(spec.shape) - 2, spec.shape[0] * spec.points
    x, grid, later_images, y = b.buffers("x", "grid", "later_images", "y")
    # A vector of offsets for each tap, one of weights for each, and one for unaligned loads.
    taps = b.scratch((2 * spec.taps + 1) * VECTOR, vtcm=False)
    tasks, tile_bytes = sizes.ceil_div(total, CHUNK), axes * VECTOR
    stream = Stream(grid, tasks * tile_bytes, lambda task: task * tile_bytes, tile_bytes)
    packets = total * spec.taps * sizes.ceil_div(spec.pitch, CHUNK) * _TAP_PACKETS
    with tasks_for(b, tasks, packets, [stream]) as task:
        starts = _image_starts(b, spec, later_images, task * CHUNK)
        along_axes = [
            _axis_taps(b, spec, axis, b.load(grid, (task * axes + axes - axis) * VECTOR))
            for axis in range(1, axes + 1)
        ]
        for i, corner in enumerate(itertools.product(*along_axes)):
            offset = functools.reduce(b.vaddw, (tap.pixel for tap in corner), starts)
            weight = _joined_weight(Fixed(b), spec.attrs.method, [tap.weight for tap in corner])
            b.store(taps, i * VECTOR, offset)
            b.store(taps, (spec.taps + i) * VECTOR, weight)
        blend = _blend_wide if spec.pitch >= CHUNK else _blend_narrow
        blend(b, spec, x, taps, y, task, b.clamp(total - task * CHUNK, 1, CHUNK))
    return b.finish()
