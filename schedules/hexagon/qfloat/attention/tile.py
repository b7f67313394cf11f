"""One task of an attention kernel: its queries, its scratch memory, and the softmax's first walk.

A task has up to 8 *rows*, which are queries of one key head. Whatever it keeps in scratch memory
has vector ``i`` of all rows side by side, so that one address serves them all. A number for each
row, such as its greatest score, is kept in one vector, in the lane of that row.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import power_of_two, reduce_lanes
from tvm_qcom.schedules.hexagon.qfloat import functions, gemm
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import INFINITY, Floats
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import BLOCK, LANES, Spec
from tvm_qcom.schedules.hexagon.qfloat.fixed import Fixed
from tvm_qcom.schedules.hexagon.qfloat.specials import WithSpecials
from tvm_qcom.schedules.sizes import ceil_div


class Operands(NamedTuple):
    """The kernel's first buffers. ``table`` is what ``lane_table`` gives."""

    query: Any
    keys: Any
    values: Any
    starts: Any
    """For those two, in vectors."""
    mask: Any
    position: Any
    table: Any


class Results(NamedTuple):
    """Its last buffers: the output, and the faults for a row of NaNs and for a bad operand."""

    y: Any
    row_fault: Any
    operand_fault: Any


class Scratch(NamedTuple):
    """Where each part of the scratch memory starts, in vectors."""

    scores: int
    narrow: int
    """The queries, and later the sums of the weighted values."""
    shorts: int
    """The 16-bit queries, and later the 16-bit weights. Here each row's vectors are adjacent."""
    end: int

    @classmethod
    def of(cls, spec: Spec) -> "Scratch":
        _, _, _, _, keys, depth, channels = spec.sizes
        scores = spec.rows * 2 * ceil_div(keys, BLOCK)
        narrow = spec.rows * 2 * ceil_div(max(depth, channels), BLOCK)
        shorts = spec.rows * spec.short_vectors * spec.in_integers
        return cls(0, scores, scores + narrow, scores + narrow + shorts)


def lane_table(dtype: str) -> np.ndarray:
    """The lanes' numbers; ``gemm.table`` for float32; and the same for the keys' type."""
    numbers = np.arange(LANES, dtype=np.int32).view(np.uint8)[None]
    return np.concatenate([numbers, gemm.table("float32")[:LANES], gemm.table(dtype)])


OWN_CONTROLS = 1 + LANES
"""The vector of ``lane_table`` at which its last part starts."""


def fold_each(
    b: Builder, combine: Callable[[Expr, Expr], Expr], vector: Callable[[int], Expr], count: int
) -> Expr:
    """The reduction of all lanes of ``vector(i)``, in lane ``i``, for up to 32 vectors.

    Each step interleaves two vectors and halves them, so all share the later steps.
    """

    def part(first: int, size: int) -> Expr:
        if size == 1:
            return vector(first)
        half = size // 2
        low = part(first, half)
        high = part(first + half, half) if first + half < count else low
        return combine(*b.halves(b.vshuffvdd(high, low, 4 * half)))

    return reduce_lanes(b, combine, part(0, power_of_two(count)), 4 * power_of_two(count))


def without_padding(b: Builder, vector: Expr, nbytes: Expr) -> Expr:
    """The first ``nbytes`` of a vector, which are at least one, and then zeros."""
    if isinstance(nbytes, int) and nbytes >= VECTOR:
        return vector
    return b.vandvqv(b.first_bytes(b.clamp(nbytes, None, VECTOR)), vector)


def load_position(b: Builder, spec: Spec, buffer: Any, sequence: Expr) -> Expr:
    """A sequence's position, within the range in which it changes what the queries see."""
    position = b.load(buffer, sequence * (spec.position_step or 0), "int32")
    return b.clamp(position, -spec.sizes.queries, spec.sizes.keys)


class Tile:
    """``keys`` is how many of them the task reads: all that one of its rows sees."""

    def __init__(
        self, b: Builder, spec: Spec, operands: Operands, results: Results, task: Expr
    ) -> None:
        self.b, self.spec, self.operands, self.results = b, spec, operands, results
        self.f, self.floats, self.places = Fixed(b), Floats(b), Scratch.of(spec)
        self.scratch = b.scratch(self.places.end * VECTOR, vtcm=not spec.in_integers)
        self.rows = range(spec.rows)
        sizes = spec.sizes
        self.head, index = b.divmod(task, spec.tiles)
        # The last tile repeats its last row, so that no two threads write the same one.
        in_head = [self._at_most(index * spec.rows + r, sizes.rows - 1) for r in self.rows]
        self._in_tensor = [self.head * sizes.rows + row for row in in_head]
        sequence, key_head = b.divmod(self.head, sizes.key_heads)
        members, times = zip(*(b.divmod(row, sizes.queries) for row in in_head), strict=True)
        self._limits = self._count_seen_keys(sequence, times)
        self.keys: Expr = sizes.keys
        if spec.position_step is not None:
            self.keys = b.let(functools.reduce(tirx.max, self._limits, 1))
        by_sequence, by_head, by_query = spec.mask or (0, 0, 0)
        self._mask_rows = [
            sequence * by_sequence + (key_head * sizes.group + member) * by_head + time * by_query
            for member, time in zip(members, times, strict=True)
        ]

    def _at_most(self, value: Expr, high: int) -> Expr:
        return min(value, high) if isinstance(value, int) else self.b.clamp(value, None, high)

    def _count_seen_keys(self, sequence: Expr, times: Sequence[Expr]) -> list[Expr]:
        b, spec, sizes = self.b, self.spec, self.spec.sizes
        if spec.position_step is None:
            return [sizes.keys] * spec.rows
        position = load_position(b, spec, self.operands.position, sequence)
        reaches = [time + 1 if spec.attrs.causal else sizes.queries for time in times]
        return [b.clamp(position + reach, 0, sizes.keys) for reach in reaches]

    def count(self, items: Expr, size: int) -> Expr:
        """How many groups of that size hold the items."""
        return self.b.divmod(items + size - 1, size)[0]

    # Memory

    def load(self, part: int, vector: Expr, row: Expr) -> Expr:
        return self.b.load(self.scratch, (part + vector * self.spec.rows + row) * VECTOR)

    def store(self, part: int, vector: Expr, row: Expr, value: Expr) -> None:
        self.b.store(self.scratch, (part + vector * self.spec.rows + row) * VECTOR, value)

    def query(self, vector: Expr, row: int) -> Expr:
        """Some channels of a row's query, with zeros past the last."""
        b, depth = self.b, self.spec.sizes.depth
        at = self._in_tensor[row] * ceil_div(depth, LANES) + vector
        value = b.load(self.operands.query, at * VECTOR)
        if depth % BLOCK == 0:
            return value
        return b.vandvqv(b.vgtw(self.f.vsubw(depth, b.splat(vector * LANES)), self._lanes()), value)

    def _lanes(self) -> Expr:
        return self.b.load(self.operands.table, 0)

    # Numbers for each row

    def fold(self, combine: Callable[[Expr, Expr], Expr], vectors: Sequence[Expr]) -> Expr:
        return fold_each(self.b, combine, vectors.__getitem__, len(vectors))

    def spread(self, numbers: Expr) -> list[Expr]:
        """For each row, its number in every lane."""
        b = self.b
        return [b.vdelta(numbers, b.load(self.operands.table, (1 + r) * VECTOR)) for r in self.rows]

    # The softmax

    def find_peaks(self, vectors: Expr, score: Callable[[int, Expr], Expr]) -> Expr:
        """Finish the scores in scratch memory, and give each row's greatest.

        ``score(row, vector)`` makes floats of what is stored. They get the soft cap, the mask, and
        -inf for the keys that are not seen. A NaN counts as +inf, so a row is sound if its peak is
        finite.
        """
        b, f, spec, scores = self.b, self.f, self.spec, self.places.scores
        has_unseen = spec.position_step is not None or spec.sizes.keys % BLOCK
        if softcap := spec.attrs.softcap:
            self._cap(vectors, score, softcap)
        peaks = [b.cell(self.floats.vector(-math.inf)) for _ in self.rows]
        with b.loop(vectors) as i:
            keys = b.vaddw(self._lanes(), b.splat(i * LANES))
            values = [self.load(scores, i, r) for r in self.rows]
            if not softcap:
                values = [score(r, value) for r, value in enumerate(values)]
            for r, value in enumerate(values):
                if spec.mask:
                    mask = b.load(self.operands.mask, (self._mask_rows[r] + i) * VECTOR)
                    value = self._masked(value, mask)
                if has_unseen:
                    value = f.vmux(b.vgtw(b.splat(self._limits[r]), keys), value, -math.inf)
                self.store(scores, i, r, value)
                peaks[r].set(self.floats.max(peaks[r].get(), value))
        return self.fold(self.floats.max, [peak.get() for peak in peaks])

    def _cap(self, vectors: Expr, score: Callable[[int, Expr], Expr], softcap: float) -> None:
        """Store the capped scores. The tanh needs all the registers, so it has its own loop."""
        floats, scores = self.floats, self.places.scores
        with self.b.loop(vectors) as i:
            ratios = [floats.mul(score(r, self.load(scores, i, r)), 1 / softcap) for r in self.rows]
            for r, ratio in enumerate(ratios):
                self.store(scores, i, r, floats.mul(functions.tanh(floats, ratio), softcap))

    def _masked(self, score: Expr, mask: Expr) -> Expr:
        f, threshold = self.f, self.spec.attrs.replace_below
        total = WithSpecials(self.b).add(score, mask)
        if threshold is not None:
            total = f.vmux(f.vgtsf(mask, threshold), total, mask)
        return f.vmux(f.is_nan(total), INFINITY, total)

    def invert(self, peaks: Expr, totals: Expr) -> Expr:
        """One over each row's total. A row without a finite peak gets 0, or fails the run."""
        b, f, guard = self.b, self.f, self.spec.attrs.guard
        is_finite = f.vgtw(INFINITY, f.magnitude(peaks))
        if guard != "nan":
            is_bad = b.pred_not(is_finite) if guard == "none" else f.veqw(peaks, INFINITY)
            b.store_masked(self.results.row_fault, 0, b.splat(-1), is_bad)
        return b.vandvqv(is_finite, functions.reciprocal(self.floats, totals))

    def write(self, inverses: Expr, total: Callable[[Expr, Expr], Expr]) -> None:
        """Scale the sums into the output. ``total(i, vector)`` makes floats of what is stored."""
        b, f, factors = self.b, self.f, self.spread(inverses)
        vectors = ceil_div(self.spec.sizes.channels, LANES)
        with b.loop(vectors) as i:
            sums = [total(i, self.load(self.places.narrow, i, r)) for r in self.rows]
            for row, factor, value in zip(self._in_tensor, factors, sums, strict=True):
                value = self.floats.mul(value, factor)
                if self.spec.attrs.guard != "none":  # A qfloat's product with zero is only tiny.
                    value = f.vmux(f.veqw(factor, 0), 0, value)
                b.store(self.results.y, (row * vectors + i) * VECTOR, value)
