"""Float depthwise convolutions and pools.

Layout: channels lie in the lanes of whole vectors, and the input has its border.

Tile: one vector of channels for ``pixels`` neighbouring outputs, which share their loads. A window
of up to 9 taps is unrolled with its weights in registers, and a larger one a row at a time. Each
tap is then one packet, with a qfloat multiply and an add. float16 is summed in 32 bits, in two
packets, because these filters often take small differences of large values.
"""

import abc
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.arithmetic import counts_padding, pool_counts
from tvm_qcom.graph.attributes import Conv2dAttrs, PoolAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.faults import fail_on_overflow, first_magnitudes
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat import border, loops, weights
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Bounds
from tvm_qcom.schedules.hexagon.qfloat.family import (
    FloatFamily,
    clamp_of,
    floats_for,
    overflow_faults,
    vectors_of,
    whole,
)
from tvm_qcom.schedules.hexagon.qfloat.loops import Axis
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_UNROLLED_TAPS = 9
_OUTPUT_PACKETS = 3
"""Allowance for an output vector's addresses, conversion and store."""


@dataclass(frozen=True)
class Knobs:
    pixels: int
    prefetch: bool = True


class _Slide(NamedTuple):
    op: str
    dtype: str
    view: border.Images
    outputs: tuple[Axis, ...]
    taps: tuple[Axis, ...]
    vectors: int
    clamp: Bounds
    knobs: Knobs
    arithmetic: Arithmetic
    tested_channels: int
    """The result's channels, if it is float16 that may overflow."""


class _Windows(FloatFamily[Knobs]):
    hardware_knobs = ("prefetch",)

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        width, most = node.output.shape[2], node.output.itemsize
        if node.fusion.floats.arithmetic is Arithmetic.IEEE:  # Its taps are long enough.
            most = 1
        sizes = sorted(range(1, min(width, most) + 1), key=lambda n: ceil_div(width, n) * (n + 0.3))
        return [Knobs(pixels, prefetch) for pixels in sizes for prefetch in (True, False)]

    def packets(self, node: Node) -> float:
        """An estimate, for plain qfloat. Sums of float16 take two vectors."""
        y, taps = node.output, math.prod(border.window(node))
        parts = 1 if node.op == "max_pool2d" else 4 // y.itemsize
        vectors = math.prod(y.shape[:3]) * vectors_of(y)
        return vectors * (taps * parts + _OUTPUT_PACKETS) + border.packets(node)

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (x, *others), y = node.inputs, node.output
        reads = [
            border.read(program, node, whole(x), -math.inf if node.op == "max_pool2d" else 0.0)
        ]
        if others:
            reads += [
                program.mark_weights(weights.matrix(program, others[0], 0)),
                program.read(others[1], whole(others[1])),
            ]
        elif node.op == "avg_pool2d":
            reads.append(program.constant(_shares(node)))
        view = border.images(node, whole(x))
        spec = _Slide(
            op=node.op,
            dtype=y.dtype,
            view=view,
            outputs=tuple(view.output_axes(node)),
            taps=tuple(view.taps(node)),
            vectors=vectors_of(y),
            clamp=clamp_of(node),
            knobs=knobs,
            arithmetic=node.fusion.floats.arithmetic,
            tested_channels=y.shape[3] if node.fusion.floats.overflow else 0,
        )
        writes = [program.write(y, whole(y)), *overflow_faults(node, program)]
        program.launch(Kernel(qfloat_window, spec), reads, writes)


class Depthwise(_Windows):
    name = "qfloat_depthwise"
    ops = ("conv2d",)
    tests_for_overflow = True

    def applies(self, node: Node) -> bool:
        channels = {
            node.attrs_as(Conv2dAttrs).groups,
            node.inputs[0].shape[3],
            node.output.shape[3],
        }
        return super().applies(node) and len(channels) == 1


class Pool(_Windows):
    name = "qfloat_pool"
    ops = ("max_pool2d", "avg_pool2d")


def _shares(node: Node) -> np.ndarray:
    """For each output pixel, the number of inputs that it averages, and one over that."""
    counts = np.outer(pool_counts(node, 1), pool_counts(node, 2))
    if counts_padding(node):
        counts[:] = math.prod(node.attrs_as(PoolAttrs).window)
    return np.stack([counts, 1 / counts], -1).astype(np.float32)


class _Rule(abc.ABC):
    """How a window's values become a result. A partial result is a list of IEEE vectors."""

    def __init__(self, b: Builder, spec: _Slide) -> None:
        self.b, self.spec, self.floats = b, spec, floats_for(b, spec.arithmetic)

    def start(self, channels: Expr) -> list[Expr] | None:
        """The partial result before any tap, unless that is ``neutral``."""
        return None

    def neutral(self) -> list[Expr]:
        return [self.floats.vector(0.0)] * (4 // np.dtype(self.spec.dtype).itemsize)

    @abc.abstractmethod
    def fold(self, partial: list[Expr] | None, values: list[Expr], taps: list[Expr]) -> list[Expr]:
        """Take in some values. ``taps`` are the offsets of their weights."""

    @abc.abstractmethod
    def finish(self, partial: list[Expr], pixel: Expr) -> Expr:
        """The vector to store."""


class _Maximum(_Rule):
    def __init__(self, b: Builder, spec: _Slide) -> None:
        super().__init__(b, spec)
        self.floats = floats_for(b, spec.arithmetic, spec.dtype)

    def neutral(self) -> list[Expr]:
        return [self.floats.vector(-math.inf)]

    def fold(self, partial: list[Expr] | None, values: list[Expr], taps: list[Expr]) -> list[Expr]:
        return [functools.reduce(self.floats.max, [*(partial or []), *values])]

    def finish(self, partial: list[Expr], pixel: Expr) -> Expr:
        return partial[0]


class _Average(_Rule):
    def __init__(self, b: Builder, spec: _Slide) -> None:
        super().__init__(b, spec)
        (self.shares,) = b.buffers("shares")

    def fold(self, partial: list[Expr] | None, values: list[Expr], taps: list[Expr]) -> list[Expr]:
        rows = [self.floats.widen(value, self.spec.dtype) for value in values]
        rows += [partial or self.neutral()] if partial or len(rows) == 1 else []
        return [
            self.floats.ieee(functools.reduce(self.floats.plus, rest, self.floats.sum(x, y)))
            for x, y, *rest in zip(*rows, strict=True)
        ]

    def finish(self, partial: list[Expr], pixel: Expr) -> Expr:
        b = self.b
        divisor = [b.splat(b.load(self.shares, pixel * 8 + at, "int32")) for at in (0, 4)]
        return self.floats.narrow(
            [self.floats.share(part, *divisor) for part in partial], self.spec.dtype
        )


class _Filter(_Rule):
    def __init__(self, b: Builder, spec: _Slide) -> None:
        super().__init__(b, spec)
        self.weights, self.bias = b.buffers("weights", "bias")

    def start(self, channels: Expr) -> list[Expr] | None:
        return self.floats.widen(self.b.load(self.bias, channels), self.spec.dtype)

    def _products(self, value: Expr, tap: Expr) -> Sequence[Expr]:
        weight = self.b.load(self.weights, tap)
        if self.spec.dtype == "float32":
            return [self.floats.product(value, weight)]
        return self.b.halves(self.b.vmpy_qf32_hf(value, weight))

    def fold(self, partial: list[Expr] | None, values: list[Expr], taps: list[Expr]) -> list[Expr]:
        totals, add = partial or [], self.floats.plus
        for value, tap in zip(values, taps, strict=True):
            totals, add = list(map(add, self._products(value, tap), totals)), self.floats.join
        return list(map(self.floats.ieee, totals))

    def finish(self, partial: list[Expr], pixel: Expr) -> Expr:
        return self.floats.narrow(partial, self.spec.dtype)


_RULES: dict[str, type[_Rule]] = {"conv2d": _Filter, "avg_pool2d": _Average, "max_pool2d": _Maximum}


def qfloat_window(spec: _Slide) -> Any:
    b = Builder()
    (x,) = b.buffers("x")
    rule = _RULES[spec.op](b, spec)
    y, *faults = b.buffers("y", *["fault"] * bool(spec.tested_channels))
    stored = floats_for(b, spec.arithmetic, spec.dtype)
    (images, rows, columns), pixels = spec.outputs, spec.knobs.pixels
    axes = [
        Axis(images.extent, (*images.strides, rows.extent * columns.extent, 0, 0)),
        Axis(rows.extent, (*rows.strides, 0, columns.extent, 0)),
        Axis(spec.vectors, (VECTOR, 0, 0, VECTOR)),
    ]
    packets = columns.extent * loops.turns(spec.taps)
    reach = (spec.taps[0].extent - 1) * spec.taps[0].strides[0] + spec.view.row
    stream = Stream(x, images.extent * spec.view.image, loops.start_of(b, axes), reach)
    streams = [stream] if spec.knobs.prefetch else []
    with loops.tasks(b, axes, packets, streams) as (x_at, image, row, channels):
        peak = b.cell(b.splat(0))  # Tested once a row: a store in the loop would slow it down.
        with b.loop(ceil_div(columns.extent, pixels)) as tile:
            first = b.let(tirx.min(tile * pixels, columns.extent - pixels))
            at = spec.view.start + x_at + first * columns.strides[0]
            for i, partial in enumerate(_gather(rule, x, at, channels)):
                result = stored.clamp(rule.finish(partial, row + first + i), spec.clamp)
                b.store(y, (image + row + first + i) * spec.vectors * VECTOR + channels, result)
                if faults:
                    peak.set(b.vmaxh(peak.get(), b.vand(result, first_magnitudes(b, VECTOR, 2))))
        for fault in faults:
            used = first_magnitudes(b, spec.tested_channels * 2 - channels, 2)
            fail_on_overflow(b, fault, [(peak.get(), used)])
    return b.finish()


def _gather(rule: _Rule, x: Any, x_at: Expr, channels: Expr) -> list[list[Expr]]:
    """The partial result of each of a tile's pixels, after all taps."""
    b, spec, (down, across) = rule.b, rule.spec, rule.spec.taps
    step = spec.vectors * VECTOR
    looped = [
        Axis(down.extent, (*down.strides, across.extent * step)),
        Axis(across.extent, (*across.strides, step)),
    ]
    unrolled = [(0, 0)]
    while looped and looped[-1].extent * len(unrolled) <= _UNROLLED_TAPS:
        extent, (dx, dw) = looped.pop()
        unrolled = [(i * dx + at, i * dw + tap) for i in range(extent) for at, tap in unrolled]

    def fold(partial: list[Expr] | None, pixel: int, x_at: Expr, tap_at: Expr) -> list[Expr]:
        x_at += pixel * spec.outputs[2].strides[0]
        values = [b.load(x, x_at + at) for at, _ in unrolled]
        return rule.fold(partial, values, [tap_at + tap for _, tap in unrolled])

    start, pixels = rule.start(channels), range(spec.knobs.pixels)
    if not looped:
        return [fold(start, pixel, x_at, channels) for pixel in pixels]
    partials = [[b.cell(value) for value in start or rule.neutral()] for _ in pixels]
    with loops.nest(b, looped, (x_at, channels)) as offsets:
        for pixel, cells in enumerate(partials):
            values = fold([cell.get() for cell in cells], pixel, *offsets)
            for cell, value in zip(cells, values, strict=True):
                cell.set(value)
    return [[cell.get() for cell in cells] for cells in partials]
