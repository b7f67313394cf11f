"""Copies a task's input rows into strands in scratch memory, unsigned and with their border.

A strand holds the rows of each phase one after another, so a step is one load, which may be
unaligned. Tables say which vectors become border and which *runs* of a row are copied, so the code
knows nothing of padding. The border goes first, and then the runs in rising order: each ends with a
whole vector, whose spare lanes are border too.
"""

from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.lanes import unsigned_bytes
from tvm_qcom.schedules.hexagon.narrow.words import Transposer

_LEAST_IN_A_TURN = 4
"""Vectors of the source."""
MOST_UNROLLED = 16
"""The same, in a run without a loop."""


class Run(NamedTuple):
    """A row of the table. Offsets count the units of ``StrandSpec``."""

    source: Expr
    place: Expr
    """In each strand."""
    whole_vectors: Expr
    """Of each strand. One more follows, which holds the run's last lane."""
    last_lane: Expr
    """That lane's byte in its vector."""


class StrandSpec(NamedTuple):
    signed: bool
    words: int
    """In a lane of the input."""
    kept: tuple[int, ...]
    """The strands that any step reads, in their order in scratch memory."""
    vectors: int
    """In each of them."""
    last_lane_bytes: int
    """How much of a row's last lane is pixels."""
    whole_vectors: int | None
    """Those of every run, if they are equal and so few that a run needs no loop."""
    usual_vectors: int
    """Those of an average run, for the report."""
    source_unit: int
    place_unit: int
    """Each is a vector if all offsets are aligned, and otherwise a byte."""

    @property
    def nbytes(self) -> int:
        return len(self.kept) * self.vectors * VECTOR


def fill_border(b: Builder, spec: StrandSpec, strands: tirx.Buffer, at: Expr, border: Expr) -> None:
    """Write the vector with the number ``at`` of each strand."""
    for i in range(len(spec.kept)):
        b.store(strands, (at + i * spec.vectors) * VECTOR, border)


def copy_run(
    b: Builder,
    spec: StrandSpec,
    buffers: tuple[tirx.Buffer, tirx.Buffer],
    run: Run,
    border: Expr,
    transposer: Transposer,
) -> None:
    """``buffers`` are the source and the strands."""
    source, strands = buffers

    def dealt(vector: Expr) -> list[Expr]:
        start = b.let(run.source + vector * (spec.words * VECTOR // spec.source_unit))
        loaded = [b.load(source, start * spec.source_unit + i * VECTOR) for i in range(spec.words)]
        by_word = transposer.deal(loaded)
        return [unsigned_bytes(b, by_word[word], spec.signed) for word in spec.kept]

    def store(vector: Expr, values: list[Expr]) -> None:
        start = b.let(run.place + vector * (VECTOR // spec.place_unit))
        for i, value in enumerate(values):
            b.store(strands, start * spec.place_unit + i * spec.vectors * VECTOR, value)

    def with_border(word: int, value: Expr) -> Expr:
        own = min(max(spec.last_lane_bytes - word * WORD, 0), WORD)
        # One instruction takes a count from 1 to 128, and the other one from 0 to 127.
        is_data = b.first_bytes(run.last_lane + own) if own else b.pred_scalar2(run.last_lane)
        return b.vmux(is_data, value, border)

    if spec.whole_vectors is not None:
        *whole, last = map(dealt, range(spec.whole_vectors + 1))
        for vector, values in enumerate([*whole, list(map(with_border, spec.kept, last))]):
            store(vector, values)
        return

    # Short lanes are copied several vectors at a time, so that a turn's start and end count less.
    unroll = max(_LEAST_IN_A_TURN // spec.words, 1)
    turns, rest = b.divmod(run.whole_vectors, unroll)
    with b.loop(turns, usual=spec.usual_vectors // unroll) as turn:
        vectors = [turn * unroll + i for i in range(unroll)]
        for vector, values in zip(vectors, list(map(dealt, vectors)), strict=True):
            store(vector, values)
    if unroll > 1:
        with b.loop(rest, turns * unroll) as vector:
            store(vector, dealt(vector))
    store(run.whole_vectors, list(map(with_border, spec.kept, dealt(run.whole_vectors))))
