"""What follows the sums of a convolution: requantization, a clamp, any table and any add.

Its constants are stored block by block. A block has the multipliers of each of its chunks, then
the vectors that all chunks share: the zero point and the clamp, the table, and those of the add.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Tensor, overflow
from tvm_qcom.graph.attributes import RoundingAttrs
from tvm_qcom.graph.fixed_point import limits, output_range, split_multiplier
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.adder import Adder
from tvm_qcom.schedules.hexagon.elementwise.linear_forms import Loaded
from tvm_qcom.schedules.hexagon.lanes import TABLE_PART, look_up, pack_table
from tvm_qcom.schedules.hexagon.requantize import Narrow, Rescale, Stored
from tvm_qcom.schedules.hexagon.vectors import Bytes, Vectors
from tvm_qcom.schedules.sizes import round_up

_TABLE_VECTORS = 2

Position = tuple[int, int]
"""An accumulator's chunk and pixel, within its register tile."""
ReadAccumulator = Callable[[int, int], Expr]
"""Gives the finished sums at a ``Position``. A kernel may compute them only when it is asked."""
FinishWord = Callable[[Mapping[int, Expr]], Expr]
"""From the sums of some chunks, gives a vector in which each word has an output from each."""


class EpilogueBuffers(NamedTuple):
    constants: tirx.Buffer
    result: tirx.Buffer
    residual: tirx.Buffer = None


class OutputVector(NamedTuple):
    """One vector to store: its index within its run, and the up to four accumulators it packs."""

    index_in_run: int
    accumulators: Sequence[Position]
    run: int = 0


class OutputTile(NamedTuple):
    """Where a register tile is stored: in one or more *runs* of adjacent vectors."""

    block: Expr
    chunks: int
    """How many each block has constants for."""
    run_starts: Sequence[Expr]
    """In vectors, or in bytes if ``run_bytes`` is given."""
    vectors: Sequence[OutputVector]
    run_bytes: int = 0
    """For a tight output, the exact length of a run. No byte after it is written."""

    def aligned_runs(self, b: Builder, buffer: tirx.Buffer) -> list[Vectors]:
        return [Vectors(b, buffer, start) for start in self.run_starts]

    def runs(self, b: Builder, buffer: tirx.Buffer) -> Sequence[Vectors | Bytes]:
        if self.run_bytes:
            return [Bytes(b, buffer, start, self.run_bytes) for start in self.run_starts]
        return self.aligned_runs(b, buffer)


class Epilogue(Hashable, Protocol):
    """Two are here, and those for 16-bit inputs are in ``halfwords.epilogue``."""

    @property
    def accumulators_per_vector(self) -> int:
        """How many make one vector of the output."""

    def store(
        self, b: Builder, buffers: EpilogueBuffers, tile: OutputTile, read: ReadAccumulator
    ) -> None:
        """Finish the sums of a register tile, and store them."""


class WordEpilogue(Epilogue, Protocol):
    """One that also serves a kernel with pixels in the lanes, where each chunk is one channel."""

    def in_words(self, b: Builder, constants: tirx.Buffer, block: Expr, chunks: int) -> FinishWord:
        """The steps of a block that has so many chunks, all but any add."""


class Raw(NamedTuple):
    """Stores the 32-bit sums themselves, within a clamp."""

    low: int
    high: int

    @property
    def accumulators_per_vector(self) -> int:
        return 1

    def store(
        self, b: Builder, buffers: EpilogueBuffers, tile: OutputTile, read: ReadAccumulator
    ) -> None:
        result = tile.runs(b, buffers.result)
        for vector in sorted(tile.vectors, key=lambda vector: vector.accumulators[0]):
            result[vector.run][vector.index_in_run] = self._clamp(b, read(*vector.accumulators[0]))

    def in_words(self, b: Builder, constants: tirx.Buffer, block: Expr, chunks: int) -> FinishWord:
        return lambda sums: self._clamp(b, *sums.values())

    def _clamp(self, b: Builder, value: Expr) -> Expr:
        least, most = limits("int32")
        value = b.vmaxw(value, b.splat(self.low)) if self.low > least else value
        return b.vminw(value, b.splat(self.high)) if self.high < most else value


class _Half(NamedTuple):
    """The two accumulators that are packed into one vector of 16-bit values."""

    first: Position
    second: Position

    @property
    def is_single(self) -> bool:
        return self.first == self.second


def _halves(vector: OutputVector) -> tuple[_Half, _Half]:
    """Where fewer than four accumulators fill a vector, others stand in for the missing ones."""
    positions = vector.accumulators
    low, high = positions[:2], positions[2:] or positions[:2]
    return _Half(low[0], low[-1]), _Half(high[0], high[-1])


class Requantized(NamedTuple):
    """Stores bytes."""

    rescale: Rescale
    narrow: Narrow
    table_entries: int
    """How many of a table's entries can be reached, or zero if there is no table."""
    adder: Adder | None

    @property
    def accumulators_per_vector(self) -> int:
        return 4

    def in_words(self, b: Builder, constants: tirx.Buffer, block: Expr, chunks: int) -> FinishWord:
        return Requantizer(b, self, constants, block, chunks).word

    def store(
        self, b: Builder, buffers: EpilogueBuffers, tile: OutputTile, read: ReadAccumulator
    ) -> None:
        steps = Requantizer(b, self, buffers.constants, tile.block, tile.chunks)
        finish = steps.storer(buffers, tile)
        for vector, value in steps.narrowed(tile, read):
            finish(vector, value)


class Requantizer:
    """Emits the steps of ``Requantized`` for one block. Constants are loaded when first needed."""

    def __init__(
        self, b: Builder, epilogue: Requantized, buffer: tirx.Buffer, block: Expr, chunks: int
    ) -> None:
        self._b, self._buffer = b, buffer
        self._rescale, self._narrow, self._table_entries, self._adder = epilogue
        self._first_shared = chunks * self._rescale.constants
        self._first_of_table = self._first_shared + self._narrow.constants
        self._first_of_add = self._first_of_table + (_TABLE_VECTORS if self._table_entries else 0)
        count = self._first_of_add + (self._adder.constants if self._adder else 0)
        self._constants = Vectors(b, buffer, b.let(block * count))
        self._addends: Loaded | None = None

    def narrowed(
        self, tile: OutputTile, read: ReadAccumulator
    ) -> Iterator[tuple[OutputVector, Expr]]:
        """Each vector's bytes, before any table.

        They are made two chunks at a time, so that few constants take registers at once.
        """
        b, narrow = self._b, self._narrow

        @functools.cache
        def doubled(chunk: int, pixel: int) -> Expr:
            return self._doubled(read(chunk, pixel), chunk)

        # A half with a single accumulator has the most shuffles for each multiplication. Such
        # halves go first, so that their shuffles share packets with the multiplications after.
        needs = [_halves(vector) for vector in tile.vectors]
        order = sorted(set(itertools.chain(*needs)), key=lambda half: (not half.is_single, half))
        made: dict[_Half, Expr] = {}
        for half in order:
            pair = doubled(*half.first), doubled(*half.second)
            made[half] = narrow.half(b, *pair, self._load(self._first_shared, 1))
            for vector, (low, high) in zip(tile.vectors, needs, strict=True):
                if half in (low, high) and low in made and high in made:
                    shared = self._load(self._first_shared, narrow.constants)
                    yield vector, narrow.join(b, made[low], made[high], shared)

    def storer(
        self, buffers: EpilogueBuffers, tile: OutputTile, *, shifter: bool = False
    ) -> Callable[[OutputVector, Expr], None]:
        """Looks up what ``narrowed`` gave, adds any residual, and stores it. See ``look_up``."""
        result = tile.runs(self._b, buffers.result)
        residual = tile.aligned_runs(self._b, buffers.residual) if self._adder else []

        def store(vector: OutputVector, value: Expr) -> None:
            value = self._looked_up(value, shifter=shifter)
            if residual:
                value = self.added(value, residual[vector.run][vector.index_in_run])
            result[vector.run][vector.index_in_run] = value

        return store

    def word(self, sums: Mapping[int, Expr]) -> Expr:
        """A ``FinishWord``. With fewer than four chunks, those stand in for the missing ones."""
        doubled = [self._doubled(value, chunk) for chunk, value in sums.items()]
        shared = self._load(self._first_shared, self._narrow.constants)
        return self._looked_up(self._narrow.apply(self._b, (doubled * 4)[:4], shared, dealt=True))

    def added(self, value: Expr, residual: Expr) -> Expr:
        assert self._adder
        if self._addends is None:
            offset = self._constants.offset(self._first_of_add)
            self._addends = self._adder.load(self._b, self._buffer, offset)
        return self._adder.apply(self._b, value, residual, self._addends)

    def _doubled(self, sums: Expr, chunk: int) -> Expr:
        count = self._rescale.constants
        return self._rescale.doubled(self._b, sums, self._load(chunk * count, count))

    def _looked_up(self, value: Expr, *, shifter: bool = False) -> Expr:
        if not self._table_entries:
            return value
        table = self._load(self._first_of_table, _TABLE_VECTORS)
        return look_up(self._b, value, table, self._table_entries, shifter=shifter)

    def _load(self, first: int, count: int) -> list[Expr]:
        return [self._constants[first + i] for i in range(count)]


def refusal(node: Node) -> str | None:
    """Why the output of an 8-bit product cannot be made from 32-bit sums by an epilogue."""
    output = node.output
    if not (output.is_8_bit if output.quant else output.dtype == "int32"):
        return f"8-bit sums are requantized to 8 bits or kept as they are, not made {output.dtype}"
    return None if overflow.suits_32_bits(node) else "its sums can overflow 32 bits"


def plan(node: Node, channels: np.ndarray) -> tuple[WordEpilogue, np.ndarray]:
    """The steps and their constants. ``channels[block, chunk, lane]`` is an output channel."""
    if node.output.quant:
        return plan_requantized(node, channels)
    return Raw(*output_range(node)), np.zeros(1, np.int32)


def plan_requantized(node: Node, channels: np.ndarray) -> tuple[Requantized, np.ndarray]:
    """As ``plan``, for a node with a quantized output."""
    (x, w), table, residual = node.inputs[:2], node.fusion.absorbed_table, node.fusion.residual
    # Each absorbed op has an operand of its own type, which is never stored.
    addend = Tensor("", (), residual.dtype, residual.quant) if residual else node.output
    product = Tensor("", (), table.dtype, table.quant) if table else addend
    stored, entries = Stored.within(product, node.clamp), np.zeros(0, np.uint8)
    if table:
        stored, entries = _as_indices(stored, np.frombuffer(table.entries, np.uint8))
    reals = np.take(x.scale * w.scales / product.scale, channels, mode="clip")
    rounding = node.attrs_as(RoundingAttrs).rounding
    rescale, factors = Rescale.plan(*split_multiplier(reals), rounding, stored.has_negatives)
    narrow, shared = Narrow.plan(stored)
    if table:
        shared = np.concatenate([shared, pack_table(np.resize(entries, 256)).view(np.int32)])

    adder = None
    if residual:
        planned = Adder.plan_for("add", addend, node.inputs[-1], node.output, residual.clamp)
        assert planned, "only an add that has a plan is absorbed"
        adder, addends = planned
        shared = np.concatenate([shared, addends])

    blocks, _, lanes = channels.shape
    by_chunk = np.moveaxis(factors, 0, 2).reshape(blocks, -1, lanes)
    constants = np.concatenate([by_chunk, np.tile(shared, (blocks, 1, 1))], axis=1)
    return Requantized(rescale, narrow, len(entries), adder), constants


def _as_indices(stored: Stored, entries: np.ndarray) -> tuple[Stored, np.ndarray]:
    """Results that count from where a table starts to change, and its entries from there on.

    The clamp then does the work of the table's flat ends, such as the zeros of a hard swish.
    """
    reached = entries[np.arange(stored.low, stored.high + 1) % 256]
    (changes,) = np.nonzero(np.diff(reached))
    first, last = (int(changes[0]), int(changes[-1]) + 1) if len(changes) else (0, 0)
    count = round_up(last - first + 1, TABLE_PART)
    indices = Stored("uint8", stored.zero_point - stored.low - first, 0, count - 1)
    return indices, reached.take(first + np.arange(count), mode="clip")
