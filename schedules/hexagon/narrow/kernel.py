"""The kernel of narrow layers. A task copies its inputs into strands, and then computes its tiles.

Layout: a vector of inputs holds a word from each of 32 lanes, and the weights come through scalar
registers. That ``vrmpy`` takes signed scalars, so there is no zero-point correction.

Register tile: up to 20 sums, as vectors of lanes by the items of a *block* of output words. With 2
by 8, a step has 16 products, which take 8 packets, and 6 loads, which fit beside them. So no lane
is idle however few the channels are. The finished words of all blocks are shuffled into pixels.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.epilogue import Requantized, Requantizer, WordEpilogue
from tvm_qcom.schedules.hexagon.narrow import strands
from tvm_qcom.schedules.hexagon.narrow.strands import Run, StrandSpec
from tvm_qcom.schedules.hexagon.narrow.tasks import Header
from tvm_qcom.schedules.hexagon.narrow.words import Transposer
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.hexagon.vectors import Vectors
from tvm_qcom.schedules.sizes import round_up

_INT32 = 4
_TILE_FIELDS = 3
"""In a row of ``tasks.Tables.tiles``."""
_MOST_HELD_WORDS = 8
"""More finished words than this wait in scratch memory, and not in registers."""


class Reads(NamedTuple):
    """What a task reads of the source, for prefetching."""

    source_bytes: int
    width: int
    rows: int
    stride: int


class Step(NamedTuple):
    offset: int
    """From the tile's first byte in the strands."""
    shift: int = 0
    """If it can leave a row that wraps, the lanes by which it is to the right of its output."""


_Load = Callable[[Step], list[Expr]]


class NarrowSpec(NamedTuple):
    strands: StrandSpec
    reads: Reads
    tasks: int
    packets: int
    usual_tiles: int
    usual_runs: int
    """Those of an average task, for the report."""
    row_lanes: int
    tile: int
    blocks: int
    block_words: int
    word_sums: int
    windows: int
    """Those of a fused pool, or the two planes of a 16-bit input. Each has its own steps."""
    joins_planes: bool
    turns: int
    turn_steps: int
    steps: tuple[Step, ...] | None
    """If a tile has no loop, those of each block and window. Otherwise a table has the offsets."""
    word_order: tuple[int, ...]
    """For each word of an output lane, its number among the computed ones."""
    epilogue: WordEpilogue

    @property
    def block_sums(self) -> int:
        return self.block_words * self.word_sums

    @property
    def turn_weights(self) -> int:
        """The words of weights for a turn, which are loaded in pairs."""
        return round_up(self.turn_steps * self.block_sums, 2)

    @property
    def adds(self) -> bool:
        return isinstance(self.epilogue, Requantized) and bool(self.epilogue.adder)


class Operands(NamedTuple):
    """The kernel's parameters. Any residual follows, and then the result."""

    source: tirx.Buffer
    zero_point: tirx.Buffer
    dealing: tirx.Buffer
    shuffling: tirx.Buffer
    headers: tirx.Buffer
    borders: tirx.Buffer
    runs: tirx.Buffer
    tiles: tirx.Buffer
    lanes: tirx.Buffer
    """The number of each lane in its row, from a row's first lane on."""
    offsets: tirx.Buffer
    weights: tirx.Buffer
    bias: tirx.Buffer
    constants: tirx.Buffer


def narrow(spec: NarrowSpec) -> tirx.PrimFunc:
    return _Kernel(spec).build()


class _Kernel:
    def __init__(self, spec: NarrowSpec) -> None:
        self.spec, self.b = spec, Builder(ordered=True)
        self.operands = Operands(*self.b.buffers(*Operands._fields))
        self.residual = self.b.buffers("residual")[0] if spec.adds else None
        (self.result,) = self.b.buffers("result")
        waiting_vectors = spec.blocks * spec.block_words * spec.tile
        self.holds_words = spec.blocks == 1 or (spec.steps and waiting_vectors <= _MOST_HELD_WORDS)
        self.scratch = self.b.scratch(spec.strands.nbytes + waiting_vectors * VECTOR)

    def build(self) -> tirx.PrimFunc:
        spec, b, operands = self.spec, self.b, self.operands

        def header(task: Expr) -> Header:
            return Header(*self._row(operands.headers, task, len(Header._fields)))

        nbytes, *box = spec.reads
        stream = Stream(operands.source, nbytes, lambda task: header(task).source, *box)
        with tasks_for(b, spec.tasks, spec.packets, [stream]) as task:
            own = header(task)
            self._fill_strands(own)
            # Each tile reads the next one's row, so that its own first packets can load inputs.
            first = self._row(operands.tiles, own.first_tile, _TILE_FIELDS)
            ahead = [b.cell(entry) for entry in first]
            with b.loop(own.tiles, own.first_tile, usual=spec.usual_tiles) as tile:
                b.set_barrier(tile)
                self._tile(*(cell.get() for cell in ahead))
                following = self._row(operands.tiles, tile + 1, _TILE_FIELDS)
                for cell, entry in zip(ahead, following, strict=True):
                    cell.set(entry)
        return b.finish()

    def _row(self, table: tirx.Buffer, row: Expr, count: int) -> list[Expr]:
        return [self.b.load(table, (row * count + i) * _INT32, "int32") for i in range(count)]

    def _fill_strands(self, header: Header) -> None:
        spec, b, operands = self.spec.strands, self.b, self.operands
        border = b.load(operands.zero_point, 0)
        with b.loop(header.borders, header.first_border) as row:
            (vector,) = self._row(operands.borders, row, 1)
            strands.fill_border(b, spec, self.scratch, vector, border)
        transposer = Transposer(b, spec.words, operands.dealing)
        with b.loop(header.runs, header.first_run, usual=self.spec.usual_runs) as row:
            run = Run(*self._row(operands.runs, row, len(Run._fields)))
            strands.copy_run(b, spec, (operands.source, self.scratch), run, border, transposer)

    def _tile(self, place: Expr, first_vector: Expr, lane: Expr) -> None:
        spec, b = self.spec, self.b
        first_waiting, block_vectors = spec.strands.nbytes // VECTOR, spec.block_words * spec.tile
        load = functools.cache(functools.partial(self._inputs, place, lane))
        words: list[Expr] = []  # By word, and then by vector.

        def compute(block: Expr) -> None:
            finished = self._block(block, place, load)
            if self.holds_words:
                words.extend(finished)
                return
            waiting = Vectors(b, self.scratch, first_waiting + block * block_vectors)
            for i, word in enumerate(finished):
                waiting[i] = word

        if spec.steps:
            for block in range(spec.blocks):
                compute(block)
        else:
            with b.loop(spec.blocks) as block:
                b.set_barrier(place + block)
                compute(block)
        self._store(words or Vectors(b, self.scratch, first_waiting, copy=1), first_vector)

    def _inputs(self, place: Expr, lane: Expr, step: Step) -> list[Expr]:
        """A step's vectors, for the tile that starts at that byte and at that lane of its row."""
        b, operands, vectors = self.b, self.operands, []
        for at in range(0, self.spec.tile * VECTOR, VECTOR):
            inputs = b.load(self.scratch, place + (step.offset + at))
            if step.shift:
                own = b.load(operands.lanes, lane * _INT32 + at)
                if step.shift < 0:
                    is_inside = b.vgtw(own, b.splat(-step.shift - 1))
                else:
                    is_inside = b.vgtw(b.splat(self.spec.row_lanes - step.shift), own)
                inputs = b.vmux(is_inside, inputs, b.load(operands.zero_point, 0))
            vectors.append(inputs)
        return vectors

    def _block(self, block: Expr, place: Expr, load: _Load) -> list[Expr]:
        """A block's finished words, by word and then by vector."""
        spec, b = self.spec, self.b
        bias = Vectors(b, self.operands.bias, block * spec.block_sums)
        start = [[bias[i]] * spec.tile for i in range(spec.block_sums)]
        first, *others = (block * spec.windows + window for window in range(spec.windows))
        sums = self._multiply(start, first, place, load)
        for window in others:
            join = (lambda *planes: planes) if spec.joins_planes else b.vmaxw
            pairs = zip(sums, self._multiply(start, window, place, load), strict=True)
            sums = [list(map(join, *pair)) for pair in pairs]

        finish = spec.epilogue.in_words(b, self.operands.constants, block, spec.block_sums)
        return [
            finish({i: sums[i][vector] for i in range(first, first + spec.word_sums)})
            for first in range(0, spec.block_sums, spec.word_sums)
            for vector in range(spec.tile)
        ]

    def _multiply(
        self, sums: list[list[Expr]], window: Expr, place: Expr, load: _Load
    ) -> list[list[Expr]]:
        """Add the products of one window of one block. Sums go by item, and then by vector."""
        spec, b = self.spec, self.b

        def from_spec(step: int) -> list[Expr]:
            assert spec.steps
            return load(spec.steps[window * spec.turn_steps + step])

        def from_table(turn: Expr, step: int) -> list[Expr]:
            (offset,) = self._row(self.operands.offsets, turn * spec.turn_steps + step, 1)
            return self._inputs(b.let(place + offset), 0, Step(0))

        if spec.steps:
            return self._turn(sums, b.let(b.opaque(window)), from_spec)
        cells = [[b.cell(value) for value in row] for row in sums]
        with b.loop(spec.turns, b.let(b.opaque(window * spec.turns))) as turn:
            before = [[cell.get() for cell in row] for row in cells]
            after = self._turn(before, turn, functools.partial(from_table, turn))
            for row, values in zip(cells, after, strict=True):
                for cell, value in zip(row, values, strict=True):
                    cell.set(value)
        return [[cell.get() for cell in row] for row in cells]

    def _turn(
        self, sums: list[list[Expr]], turn: Expr, inputs_of: Callable[[int], Sequence[Expr]]
    ) -> list[list[Expr]]:
        spec, b, sums = self.spec, self.b, list(sums)
        first = b.let(turn * (spec.turn_weights // 2))

        @functools.cache
        def two_words(pair: int) -> Expr:
            return b.load(self.operands.weights, (first + pair) * (2 * WORD), "int64")

        upcoming = inputs_of(0)
        for step in range(spec.turn_steps):
            inputs, upcoming = upcoming, inputs_of(step + 1) if step + 1 < spec.turn_steps else ()
            for i, row in enumerate(sums):
                pair, half = divmod(step * spec.block_sums + i, 2)
                factors = (two_words(pair) >> 32 * half).astype("int32")
                sums[i] = [b.vrmpybus_acc(*each, factors) for each in zip(row, inputs, strict=True)]
        return sums

    def _store(self, words: Sequence[Expr] | Vectors, first_vector: Expr) -> None:
        """Shuffle the words into pixels, add any residual, and store them."""
        spec, b, count = self.spec, self.b, len(self.spec.word_order)
        result = Vectors(b, self.result, first_vector)
        transposer = Transposer(b, count, self.operands.shuffling)
        if spec.adds:
            assert isinstance(spec.epilogue, Requantized)
            residual = Vectors(b, self.residual, first_vector)
            steps = Requantizer(b, spec.epilogue, self.operands.constants, 0, spec.block_sums)
        for vector in range(spec.tile):
            by_word = [words[word * spec.tile + vector] for word in spec.word_order]
            for i, value in enumerate(transposer.shuffle(by_word), vector * count):
                result[i] = steps.added(value, residual[i]) if spec.adds else value
