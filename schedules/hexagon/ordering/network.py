"""A bitonic sort of keys with their places, which stops caring for those that cannot be first.

Layout: a row is whole *blocks* of 64 entries, in one buffer for the keys and one for the places.
It is sorted where it lies. First each block is sorted in registers. Then each round merges pairs of
sorted runs of blocks, and a run keeps its position as it doubles. Once runs are as long as the
result, only the better half of each pair is sorted again.

All comparisons between blocks put the better entry first. So a row need not be a power of two
long: the blocks past its end would be the worst, and comparisons with them are skipped.

Tile: two blocks, whose steps interleave. A step compares a block's two vectors, after a shuffle
has brought the entries that are to meet into the same lane. That is 11 of the HVX units' slots, or
about 3 packets, and a block takes 21 steps to sort and 6 in each merge.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.ordering.keys import LANES
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.tasks import EVEN_SHARES, WORTH_THREADS
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div

BLOCK = 2 * LANES
_LANE_BITS = 5
_SORT_PACKETS, _MERGE_PACKETS = 75, 45
"""For one block: its own sort, and its part in one round."""
_FEWEST_IN_A_PART = 8
"""In blocks. A shorter part would not pay for the launches that merge the parts."""


class Entries(NamedTuple):
    """One vector of each."""

    keys: Expr
    places: Expr


Block = tuple[Entries, Entries]


class _Job(NamedTuple):
    """The kernel's table. A *part* of a row has ``2 ** last_round`` blocks, and is one task."""

    rows: Expr
    parts: Expr
    blocks: Expr
    """In a row."""
    first_round: Expr
    """Runs of ``2 ** first_round`` blocks are sorted already, unless it is zero."""
    last_round: Expr
    kept_bits: Expr
    """The first ``2 ** kept_bits`` blocks of a run hold all that is wanted."""


def _bits(count: int) -> int:
    return (count - 1).bit_length()


def packets(size: int, count: int) -> int:
    """About what it takes to sort the first ``count`` of a row's entries."""
    blocks, rounds = ceil_div(size, BLOCK), _bits(ceil_div(count, BLOCK))
    merged = blocks * rounds + blocks - 1
    return (blocks + blocks % 2) * _SORT_PACKETS + merged * _MERGE_PACKETS


def launch(program: HexagonProgram, keys: Buffer, places: Buffer, rows: int, count: int) -> None:
    """Sort each row so far that its first ``count`` entries are the best, in order."""
    size = keys.nbytes // (4 * rows)
    blocks, kept_bits = size // BLOCK, _bits(ceil_div(count, BLOCK))
    rounds = _bits(blocks)
    # With few rows, the threads first sort parts. Each later round is then a launch of its own.
    shared_rounds = _bits(ceil_div(EVEN_SHARES // 3, rows))
    first = min(max(rounds - shared_rounds, _bits(_FEWEST_IN_A_PART)), rounds)
    if rows * packets(size, count) < 4 * WORTH_THREADS:
        first = rounds
    directions = program.constant(_direction_changes())
    for start, end in [(0, first), *((r, r + 1) for r in range(first, rounds))]:
        job = _Job(rows, ceil_div(blocks, 1 << end), blocks, start, end, kept_bits)
        work = packets(size, count) if start == 0 else (job.parts << kept_bits) * _MERGE_PACKETS
        threaded = rows * job.parts > 1 and rows * work > WORTH_THREADS
        table = program.constant(np.array(job, np.int32))
        program.launch(Kernel(bitonic_sort, threaded), [table, directions], [keys, places])


def _direction_changes() -> np.ndarray:
    """For each phase of a block's sort, all ones in the lanes whose direction then changes.

    Phase ``p`` sorts the lanes that have bit ``p`` set backwards, and the last phase none.
    """
    backwards = -(np.arange(LANES) >> np.arange(_LANE_BITS + 1)[:, None] & 1)
    return (backwards ^ np.pad(backwards, ((1, 0), (0, 0)))[:-1]).astype(np.int32)


def _ordered(b: Builder, first: Entries, second: Entries) -> Block:
    """The better entry of each lane, and the worse."""
    swaps = b.vgtw_and(b.veqw(first.keys, second.keys), first.places, second.places)
    swaps = b.vgtw_or(swaps, second.keys, first.keys)
    return _split(b, [b.vswap(swaps, y, x) for x, y in zip(first, second, strict=True)])


def _split(b: Builder, pairs: Sequence[Expr]) -> Block:
    return Entries(*map(b.lo, pairs)), Entries(*map(b.hi, pairs))


def _shuffled(b: Builder, block: Block, lane_bits: int) -> Block:
    """Exchange the bit that picks the vector with each of some bits of the lane, lowest first."""
    return _split(b, [b.vshuffvdd(y, x, 4 * lane_bits) for x, y in zip(*block, strict=True)])


def _merged(b: Builder, blocks: Sequence[Block], bits: int) -> Sequence[Block]:
    """Compare the two vectors, and then across each of the lane's lowest bits, highest first."""
    blocks = [_ordered(b, *block) for block in blocks]
    for bit in reversed(range(bits)):
        blocks = [_ordered(b, *_shuffled(b, block, 1 << bit)) for block in blocks]
    return blocks


def _sort_bitonic(b: Builder, blocks: Sequence[Block]) -> list[Block]:
    """Sort blocks that first rise and then fall, or the other way round."""
    return [_shuffled(b, block, LANES - 1) for block in _merged(b, blocks, _LANE_BITS)]


def _sort(b: Builder, blocks: Sequence[Block], directions: tirx.Buffer) -> list[Block]:
    """Between phases, one vector has the even entries and the other the odd ones.

    Entries that are to be sorted backwards are held with all their bits inverted.
    """
    for phase in range(_LANE_BITS + 1):
        change = b.load(directions, phase * VECTOR)

        def turned(entries: Entries, change: Expr = change) -> Entries:
            return Entries(*(b.vxor(vector, change) for vector in entries))

        blocks = [(turned(even), turned(odd)) for even, odd in blocks]
        if phase:
            blocks = [_shuffled(b, block, (1 << phase) - 1) for block in blocks]
        blocks = _merged(b, blocks, phase)
    return [_shuffled(b, block, LANES - 1) for block in blocks]


class _Part:
    """The ``count`` blocks of one task, from block number ``first`` of the buffers."""

    def __init__(
        self, b: Builder, buffers: Sequence[tirx.Buffer], first: Expr, count: Expr
    ) -> None:
        self.b, self.buffers, self.first, self.count = b, buffers, first, count

    def load(self, block: Expr) -> Block:
        b, start = self.b, self.b.let(2 * (self.first + block))
        low, high = ([b.load(each, (start + i) * VECTOR) for each in self.buffers] for i in (0, 1))
        return Entries(*low), Entries(*high)

    def store(self, block: Expr, halves: Sequence[Entries]) -> None:
        start = self.b.let(2 * (self.first + block))
        for i, entries in enumerate(halves):
            for buffer, vector in zip(self.buffers, entries, strict=True):
                self.b.store(buffer, (start + i) * VECTOR, vector)

    def in_twos(
        self,
        count: Expr,
        position: Callable[[Expr], Expr],
        sort: Callable[[Sequence[Block]], Sequence[Block]],
    ) -> None:
        """Sort ``count`` blocks, each on its own. An odd one goes with itself."""
        b = self.b
        with b.loop((count + 1) >> 1) as i:
            pair = [b.let(position(number)) for number in (2 * i, tirx.min(2 * i + 1, count - 1))]
            for at, block in zip(pair, sort([self.load(at) for at in pair]), strict=True):
                self.store(at, block)

    def exchange(self, first: Expr, second: Expr, *, mirrored: bool = False) -> None:
        """Leave the better of each two entries in the first block, unless there is no second."""
        b = self.b
        with b.when(second < self.count):
            low, high = self.load(second)
            if mirrored:  # It may stay so, since a bitonic sequence is one backwards too.
                control = b.splat(VECTOR - 4, "uint8")
                high, low = (Entries(*(b.vdelta(x, control) for x in half)) for half in (low, high))
            pairs = [_ordered(b, x, y) for x, y in zip(self.load(first), (low, high), strict=True)]
            self.store(first, [better for better, _ in pairs])
            self.store(second, [worse for _, worse in pairs])

    def merge_runs(self, run_bits: Expr, kept_bits: Expr) -> None:
        """One round, for sorted runs that start ``2 ** run_bits`` blocks apart."""
        b, one = self.b, tirx.const(1)
        run = b.let(one << run_bits)
        pairs = b.let((self.count + run - 1) >> (run_bits + 1))
        old_bits, new_bits = (b.clamp(run_bits + i, None, kept_bits) for i in (0, 1))

        def position(number: Expr, bits: Expr) -> Expr:
            """Of a block that is counted among the first ``2 ** bits`` of each pair of runs."""
            return (number >> bits << (run_bits + 1)) + (number & ((one << bits) - 1))

        with b.loop(pairs << old_bits) as number:
            first = b.let(position(number, old_bits))
            mirror = b.let((first ^ ((one << old_bits) - 1)) + run)
            self.exchange(first, mirror, mirrored=True)
        in_last_pair = tirx.min(one << new_bits, self.count - (pairs - 1) * 2 * run)
        live = b.let((pairs - 1) * (one << new_bits) + in_last_pair)
        with b.loop(old_bits) as step:
            gap_bits = b.let(old_bits - 1 - step)
            with b.loop(live >> 1) as number:
                first = b.let(position(number + (number >> gap_bits << gap_bits), new_bits))
                self.exchange(first, b.let(first + (one << gap_bits)))
        self.in_twos(live, lambda number: position(number, new_bits), partial(_sort_bitonic, b))


def bitonic_sort(threaded: bool) -> tirx.PrimFunc:
    """All sizes are in the table, so two kernels serve every model."""
    b = Builder()
    table, directions, *buffers = b.buffers("table", "directions", "keys", "places")
    job = _Job(*(b.load(table, 4 * i, "int32") for i in range(len(_Job._fields))))
    shares = EVEN_SHARES if threaded else 1
    tasks = b.let(job.rows * job.parts)
    begin, end = (b.divmod(tasks * share, shares)[0] for share in b.task_range(shares))
    with b.loop(end - begin, begin) as task:
        row = b.cell(task)
        with b.when(job.parts > 1):  # A division is a call.
            row.set(tirx.truncdiv(task, job.parts))
        start = b.let((task - row.get() * job.parts) << job.last_round)
        count = b.clamp(job.blocks - start, None, tirx.const(1) << job.last_round)
        part = _Part(b, buffers, b.let(row.get() * job.blocks + start), count)
        with b.when(job.first_round < 1):
            part.in_twos(count, lambda number: number, lambda blocks: _sort(b, blocks, directions))
        with b.loop(job.last_round - job.first_round, job.first_round) as run_bits:
            part.merge_runs(run_bits, job.kept_bits)
    return b.finish()
