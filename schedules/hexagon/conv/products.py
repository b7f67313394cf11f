"""The loop over a tile's inputs, which adds their products to its accumulators."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.layout import SLACK
from tvm_qcom.schedules.hexagon.vectors import Vectors

Sums = list[list[Expr]]
"""The accumulators of a tile, by pixel and chunk. One that has nothing in it yet is None."""

Chores = Iterator[None]
"""Other work on the accumulators, which pauses after each instruction."""


def load_unit(pitch: int) -> int:
    """The bytes of input in one scalar load."""
    return math.gcd(pitch, 8)


class Reduction(NamedTuple):
    """Where one pixel's inputs are, which are loaded ``unit`` bytes at a time.

    ``loops`` holds each loop's count and step in bytes, outermost first; ``body`` has the offsets
    of the words of four inputs that are unrolled inside them. ``depth`` channels of a tap are read.
    """

    loops: tuple[tuple[int, int], ...]
    body: tuple[int, ...]
    unit: int
    depth: int


class Products(NamedTuple):
    """``weights`` has ``row`` vectors for each word, of which the tile takes those in ``columns``.

    ``starts`` has the offset in ``source`` of each pixel's first input. The last column leaves out
    its first ``skipped`` words. ``pace`` products come between two steps of the chores.
    """

    b: Builder
    reduction: Reduction
    signed: bool
    source: Any
    starts: Sequence[Expr]
    weights: Vectors
    row: int
    columns: Sequence[int]
    skipped: int
    pace: int

    def accumulate(self, totals: Sums, chores: Chores) -> Sums:
        """Do the chores before the loop or, if there is none, in the slots beside the products."""
        b, (loops, body, _, _) = self.b, self.reduction
        if not loops:
            self._turn(totals, self.weights, 0, [], chores)
        for _ in chores:
            pass
        if not loops:
            return totals
        cells = [[b.cell(value) for value in row] for row in totals]
        self.weights.prepare(len(body) * self.row)
        with contextlib.ExitStack() as nest:
            offset = turn = 0
            for count, step in loops[:-1]:
                index = nest.enter_context(b.loop(count))
                offset, turn = offset + index * step, turn * count + index
            count, step = loops[-1]
            # Each turn loads the scalars that the next begins with, so that its first packet
            # multiplies too. A vector can be used in the packet that loads it.
            # The last turn does so too, which only a short step keeps within reach of the buffer.
            first = self.starts[:2] if step < SLACK // 2 else ()
            ahead = [b.cell(self._load(start + offset)) for start in first]
            with b.loop(count) as index:
                offset += index * step
                weights = self.weights.shifted((turn * count + index) * len(body) * self.row)
                totals = [[cell.get() for cell in row] for row in cells]
                self._turn(totals, weights, offset, [cell.get() for cell in ahead], chores)
                following = [self._load(start + (offset + step)) for start in first]
                for cell, value in zip(
                    chain(ahead, *cells), chain(following, *totals), strict=True
                ):
                    cell.set(value)
        return [[cell.get() for cell in row] for row in cells]

    def _load(self, offset: Expr) -> Expr:
        return self.b.load(self.source, offset, f"int{self.reduction.unit * 8}")

    def _turn(
        self, totals: Sums, weights: Vectors, offset: Expr, ahead: Sequence[Expr], chores: Chores
    ) -> None:
        name, unit = "vrmpybus" if self.signed else "vrmpyub", self.reduction.unit
        begin, add = getattr(self.b, name), getattr(self.b, f"{name}_acc")
        loaded = {(0, pixel): value for pixel, value in enumerate(ahead)}
        count = 0
        for word, place in enumerate(self.reduction.body):
            first = place - place % unit
            # The last column may hold the sums, which all others wait for.
            for index, column in [*enumerate(self.columns)][::-1][word < self.skipped :]:
                vector = weights[word * self.row + column]
                for pixel, row in enumerate(totals):
                    if (first, pixel) not in loaded:
                        loaded[first, pixel] = self._load(self.starts[pixel] + offset + first)
                    scalar = (loaded[first, pixel] >> 8 * (place - first)).astype("int32")
                    total = row[index]
                    row[index] = (
                        begin(vector, scalar) if total is None else add(total, vector, scalar)
                    )
                    count += 1
                    if word and count % self.pace == 0:
                        next(chores, None)
