"""Running sums and products.

Layout: lines lie side by side, so that each lane takes the steps of a plain loop over its own.
Floats round as IEEE's do, in integer instructions, since qfloat's larger errors would add up along
the line. So the results are those of that loop, bit for bit, on every HVX.

Tile: two vectors. A float's sum is a chain of about 36 packets with work for 19, so two fill them.

Lines that are too few to fill the lanes are cut into *parts*, which then lie side by side. A first
launch adds up each part. A scan of those totals gives the value from which each part starts.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import ScanAttrs
from tvm_qcom.graph.definitions.scans import start_of
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.along_axis import Mover, Source, vectors_across
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.words import low_product
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.lanes import accumulate
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.ieee import Ieee
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.lines import lines_of
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_TILE = 2
_FLOAT_PACKETS, _INTEGER_PACKETS = 20, 2
"""For each vector."""
_CUTTING_PACKETS = 3000
"""A scan that takes fewer would not gain what the further launches cost."""
_FEWEST_PARTS = 4
"""Cutting doubles the sums, and adds two transposes."""


class Scan(HexagonFamily[NoKnobs]):
    name = "scan"
    ops = ("scan",)

    def applies(self, node: Node) -> bool:
        return node.output.dtype != "float64" and node.output.size > 0

    def refusal(self, node: Node, target: Target) -> str | None:
        is_wide_product = node.fn == "cumprod" and node.output.itemsize == 8
        return "HVX has no products of 64-bit integers" if is_wide_product else None

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        moves, attrs = Mover(program), node.attrs_as(ScanAttrs)
        x = moves.reshape(node.inputs[0], lines_of(node))
        moves.finish(_scan(moves, x, attrs, start_of(attrs)), node.output)


def _step_packets(dtype: str) -> int:
    return _FLOAT_PACKETS if dtype == "float32" else _INTEGER_PACKETS


def _scan(moves: Mover, x: Tensor, attrs: ScanAttrs, start: float) -> Tensor:
    """Along the middle axis of three."""
    (outer, size, inner), lanes = x.shape, VECTOR // x.itemsize
    is_long = size * _TILE * _step_packets(x.dtype) > _CUTTING_PACKETS
    # A part's product could overflow where the line's does not.
    if attrs.fn == "cumsum" and is_long and outer * inner * _FEWEST_PARTS <= _TILE * lanes:
        return _scan_in_parts(moves, x, attrs, start)
    _, transposes = vectors_across((outer, size, inner), lanes)
    lines = moves.side_by_side(x) if transposes else x
    y = _launch(moves, lines, attrs, _filled(moves, lines, start))
    return moves.from_side_by_side(y, x) if transposes else y


def _scan_in_parts(moves: Mover, x: Tensor, attrs: ScanAttrs, start: float) -> Tensor:
    (outer, size, inner), lanes = x.shape, VECTOR // x.itemsize
    # Whole tiles of parts, and about as many parts as each has steps.
    in_a_tile = _TILE * lanes // (outer * inner)
    parts = in_a_tile * max(math.isqrt(size) // in_a_tile, 1)
    length = ceil_div(size, parts)
    padded = moves.pad(x, (0, 0, 0), (0, parts * length - size, 0), -0.0)
    cut = moves.reshape(padded, (outer * parts, length, inner))
    lines = moves.side_by_side(cut)
    totals = _launch(moves, lines, attrs, _filled(moves, lines, -0.0), only_totals=True)
    totals = moves.reshape(totals, (outer, parts, inner))
    starts = _scan(moves, totals, replace(attrs, exclusive=True), start)
    y = _launch(moves, lines, attrs, moves.reshape(starts, (1, 1, -1)))
    y = moves.reshape(moves.from_side_by_side(y, cut), padded.shape)
    return moves.slice(y, {1: slice(size)})


def _filled(moves: Mover, lines: Tensor, value: float) -> Tensor:
    return moves.constant(np.full((1, 1, lines.shape[2]), value), lines.dtype)


class _Spec(NamedTuple):
    source: Source
    attrs: ScanAttrs
    only_totals: bool


def _launch(
    moves: Mover, x: Tensor, attrs: ScanAttrs, starts: Tensor, *, only_totals: bool = False
) -> Tensor:
    """``starts`` has a value for each index of the last axis."""
    (outer, size, inner), (buffer, source) = x.shape, moves.read(x)
    shape = (outer, 1 if only_totals else size, inner)
    result = Buffer(outer * shape[1] * ceil_div(inner * x.itemsize, VECTOR) * VECTOR)
    kernel = Kernel(scan, _Spec(source, replace(attrs, axis=1), only_totals))
    moves.program.launch(kernel, [buffer, moves.read(starts)[0]], [result])
    return moves.held_in(result, shape, x.dtype)


def _combine(b: Builder, fn: str, dtype: str, total: Expr, x: Expr) -> Expr:
    if dtype == "float32":
        return Ieee(b).add(total, x) if fn == "cumsum" else Ieee(b).mul(total, x)
    if fn == "cumprod":
        return low_product(b, total, x)
    words = b.vaddw(total, x)
    if np.dtype(dtype).itemsize == 4:
        return words
    # A low word whose sum has wrapped around carries one into the word above it.
    low_ones = b.interleave(b.splat(1), b.splat(0), 4)[0]
    return b.vaddw(words, b.vror(b.vandvqv(b.vgtuw(x, words), low_ones), VECTOR - 4))


def scan(spec: _Spec) -> tirx.PrimFunc:
    """A task takes neighbours among all the vectors of lines. An odd one goes with itself."""
    (source, attrs, only_totals), b = spec, Builder()
    values, starts, result = b.buffers("values", "starts", "result")
    (outer, size, inner), (outer_stride, stride, _) = source.shape, source.strides
    across = ceil_div(inner * np.dtype(source.dtype).itemsize, VECTOR)
    vectors, kept = outer * across, 1 if only_totals else size
    tile = min(_TILE, vectors)

    def first_read(number: Expr) -> Expr:
        batch, vector = b.divmod(number, across)
        return batch * outer_stride + vector * VECTOR

    stream = Stream(
        values, source.nbytes, lambda task: first_read(task * tile), tile * VECTOR, size, stride
    )
    packets = vectors * size * _step_packets(source.dtype)
    with tasks_for(b, ceil_div(vectors, tile), packets, [stream]) as task:
        numbers = [b.clamp(task * tile + i, None, vectors - 1) for i in range(tile)]
        reads, places = [first_read(n) for n in numbers], [b.divmod(n, across) for n in numbers]

        def store(at: Expr, totals: Sequence[Expr]) -> None:
            for (batch, vector), total in zip(places, totals, strict=True):
                b.store(result, ((batch * kept + at) * across + vector) * VECTOR, total)

        def step(i: Expr, before: Sequence[Expr]) -> list[Expr]:
            at = size - 1 - i if attrs.reverse else i
            pairs = zip(before, (b.load(values, read + at * stride) for read in reads), strict=True)
            after = [_combine(b, attrs.fn, source.dtype, *pair) for pair in pairs]
            if not only_totals:
                store(at, before if attrs.exclusive else after)
            return after

        initial = [b.load(starts, vector * VECTOR) for _, vector in places]
        totals = accumulate(b, size, initial, step, unroll=1)
        if only_totals:
            store(0, totals)
    return b.finish()
