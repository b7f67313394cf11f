"""One register tile of an 8-bit convolution or matmul. ``Tile.compute`` is its outline.

Layout: a vector of weights holds 32 output channels by 4 inputs. The inputs stay where they are,
in NHWC, and come through scalar registers, 8 bytes to a load.

Register tile: up to 24 accumulators, as pixels by chunks of 32 channels, such as 6 by 4. Two words
of inputs then take 6 scalar loads and 8 vector loads, for 48 vector-by-scalar ``vrmpy``. Those
issue two to a packet and the loads fit in the other two slots, so the loop runs at the limit of
256 multiply-accumulates a packet.

Zero points: that ``vrmpy`` takes unsigned weights, so signed ones have 128 added to them and to
their zero point. With the zero points ``zx`` and ``zw``,

    sum((x - zx) * (w - zw)) + bias  =  sum(x * w)  -  zw * sum(x)  +  (bias - zx * sum(w - zw))

The last term is the packed bias. The middle one is the zero-point correction, for which the kernel
needs each window's *input sum*. Terms may wrap around, as long as the total fits in 32 bits.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.blocking import InputSums
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.conv.late_table import LateTable
from tvm_qcom.schedules.hexagon.conv.spec import ConvSpec, Loop, Operand
from tvm_qcom.schedules.hexagon.conv.special import leftover
from tvm_qcom.schedules.hexagon.epilogue import EpilogueBuffers, OutputTile, OutputVector
from tvm_qcom.schedules.hexagon.layout import SLACK
from tvm_qcom.schedules.hexagon.panels.walk import Pass, Place
from tvm_qcom.schedules.hexagon.vectors import Vectors

_INT32 = 4
"""The bytes of an entry in a table, or of an input sum."""
_LATE_SHARE = 0.7
"""Of a tile's products, the first, among which the tile before it is looked up."""

Accumulators = list[list[Expr]]
"""By window, then by chunk. One that nothing has been added to yet is None."""


class Window(NamedTuple):
    """The byte offsets of one window's first input, and of its precomputed input sum."""

    inputs: Expr
    input_sum: Expr


class Block(NamedTuple):
    """The output channels that a tile computes."""

    number: Expr
    packed: Expr
    """Its number among the blocks of all matrices, by which biases are stored."""
    chunks: int


class SideWork:
    """Instructions that need no multiplier, and so can share the packets of the products.

    The packet scheduler moves instructions only a short way, so they are emitted among the
    products. ``steps`` is a generator that emits a few instructions each time it is resumed.
    """

    def __init__(self, steps: Iterator[None], products_per_step: float = 1) -> None:
        self._steps, self._products_per_step = steps, products_per_step

    def keep_pace(self, products: int) -> None:
        """Emit the steps that fall due with the product of that number."""
        before, due = ((products + i) // self._products_per_step for i in (-1, 0))
        for _ in range(int(due - before)):
            next(self._steps, None)

    def emit_all_that_remain(self) -> None:
        list(self._steps)


class Operands(NamedTuple):
    """A kernel's buffers. The tile finds the source's bytes ``shift`` further on than in it."""

    buffers: Mapping[Operand, tirx.Buffer]
    result: tirx.Buffer
    shift: Expr = 0

    @property
    def of_epilogue(self) -> EpilogueBuffers:
        constants, residual = self.buffers[Operand.CONSTANTS], self.buffers.get(Operand.RESIDUAL)
        return EpilogueBuffers(constants, self.result, residual)


def span_start(b: Builder, spec: ConvSpec, operands: Operands, span: Expr) -> Expr:
    """The input pixel at which a span's first window starts."""
    if Operand.WINDOW_STARTS in operands.buffers:
        return b.load(operands.buffers[Operand.WINDOW_STARTS], span * (2 * _INT32), "int32")
    return span * spec.blocking.span_pixels


class Tile:
    """One block of channels, for the spans from ``span`` on. It is a ``panels.walk.Tile``."""

    def __init__(
        self,
        b: Builder,
        spec: ConvSpec,
        operands: Operands,
        span: Expr,
        block: Block,
        late: LateTable | None = None,
    ) -> None:
        self.b, self.spec, self.blocking = b, spec, spec.blocking
        self.buffers, self.result, self.shift = operands
        self.span, self.block, self.late = span, block, late
        self.windows = self._windows()

    def compute(self, only_pass: Pass) -> None:
        """The bias, the products and the epilogue, with the sums in registers throughout."""
        weights, sums = Vectors(self.b, *only_pass.weights), self._no_sums()
        # Only unrolled products have room for the bias among them.
        early_terms = SideWork(self._add_early_terms(sums), self._products_per_step())
        if self.spec.input_loops.loops:
            early_terms.emit_all_that_remain()
            sums = self._multiply_in_loops(sums, weights, self.spec.input_loops.loops)
        else:
            side_work = [early_terms]
            if self.late:
                products = len(self.spec.input_loops.words) * len(sums) * self.block.chunks
                pace = products * _LATE_SHARE / self.late.vectors
                side_work.append(SideWork(self.late.store_waiting(), pace))
            self._multiply(sums, weights, side_work=side_work)
            for work in side_work:
                work.emit_all_that_remain()
        self._store_outputs(sums)

    def start(self, waiting: Place) -> None:
        sums = self._no_sums()
        SideWork(self._add_early_terms(sums)).emit_all_that_remain()
        self._store_sums(waiting, sums)

    def add(self, waiting: Place, this_pass: Pass) -> None:
        # Where the pass starts goes into the base addresses, and its loops count from zero. LLVM
        # would otherwise keep a pointer for every load.
        b, walk, (buffer, first_weight) = self.b, self.spec.input_loops, this_pass.weights
        loops, first_turn, skipped_loads = [], 0, 0
        for loop, turns in zip(walk.loops, this_pass.turns, strict=True):
            loops.append(loop._replace(turns=turns.number))
            first_turn = first_turn * loop.turns + turns.first
            skipped_loads += turns.first * (loop.step // walk.load_bytes)
        turn_vectors = len(walk.words) * self.blocking.accumulators
        weights = Vectors(b, buffer, first_weight + first_turn * turn_vectors)
        self.windows = self._windows(b.let(b.opaque(skipped_loads)))
        self._store_sums(waiting, self._multiply_in_loops(self._load_sums(waiting), weights, loops))

    def finish(self, waiting: Place) -> None:
        self._store_outputs(self._load_sums(waiting))

    def _store_outputs(self, sums: Accumulators) -> None:
        spec, b = self.spec, self.b
        # 1. The zero-point correction, if the input sums were accumulated with the products.
        if self.blocking.input_sums is not InputSums.PRECOMPUTED:
            sums = [self._correct(window_sums) for window_sums in sums]

        # 2. Any max pool. Requantizing keeps the order, so only the greatest sum goes on.
        def pooled(chunk: int, pixel: int) -> Expr:
            count = len(spec.pool_windows)
            candidates = sums[pixel * count : (pixel + 1) * count]
            values = [window_sums[chunk] for window_sums in candidates]
            return values if spec.joins_planes else functools.reduce(b.vmaxw, values)

        # 3. Rescale, pack into bytes, clamp, add any residual, and store.
        if self.late:
            self.late.keep(self.span, pooled)
        else:
            buffers = Operands(self.buffers, self.result).of_epilogue
            spec.epilogue.store(b, buffers, self.outputs(), pooled)

    # The sums

    def _no_sums(self) -> Accumulators:
        return [[None] * len(self._weight_vectors()) for _ in self.windows]

    def _load_sums(self, waiting: Place) -> Accumulators:
        stored, count = Vectors(self.b, *waiting), len(self._weight_vectors())
        windows = range(len(self.windows))
        return [[stored[window * count + i] for i in range(count)] for window in windows]

    def _store_sums(self, waiting: Place, sums: Accumulators) -> None:
        stored = Vectors(self.b, *waiting)
        for index, total in enumerate(itertools.chain(*sums)):
            stored[index] = total

    # The products

    def _weight_vectors(self) -> list[int]:
        """Which of a word's vectors of weights each of a window's accumulators takes."""
        own = list(range(self.block.chunks))
        has_extra = self.blocking.input_sums is InputSums.EXTRA_CHUNK
        return [*own, self.blocking.chunks] if has_extra else own

    def _multiply(
        self,
        sums: Accumulators,
        weights: Vectors,
        offset: Expr = 0,
        preloaded: Sequence[Expr] = (),
        side_work: Sequence[SideWork] = (),
    ) -> None:
        """Add the products of the loop's body, whose inputs start ``offset`` bytes into a window.

        ``preloaded`` has the first load of some windows.
        """
        spec, b, walk, windows = self.spec, self.b, self.spec.input_loops, self.windows
        begin, add = (b.vrmpybus, b.vrmpybus_acc) if spec.signed else (b.vrmpyub, b.vrmpyub_acc)
        loads = {(window, 0): value for window, value in enumerate(preloaded)}

        def input_word(window: int, position: int) -> Expr:
            byte = position % walk.load_bytes
            start = position - byte
            if (window, start) not in loads:
                loads[window, start] = self._load_inputs(windows[window].inputs + offset + start)
            return (loads[window, start] >> 8 * byte).astype("int32")

        vectors, products = self._weight_vectors(), 0
        for word, position in enumerate(walk.words):
            chunks = list(range(len(vectors)))
            if word < spec.leftover_vectors * VECTOR // WORD:
                chunks.pop()  # ``leftover`` multiplies these inputs for the last chunk.
            # The last accumulator goes first: it may hold the input sum, which all others await.
            for chunk in reversed(chunks):
                vector = weights[word * self.blocking.accumulators + vectors[chunk]]
                for window, row in enumerate(sums):
                    scalar, total = input_word(window, position), row[chunk]
                    row[chunk] = (
                        begin(vector, scalar) if total is None else add(total, vector, scalar)
                    )
                    products += 1
                    for work in side_work if word > 0 else ():
                        work.keep_pace(products)

    def _multiply_in_loops(
        self, sums: Accumulators, weights: Vectors, loops: Sequence[Loop]
    ) -> Accumulators:
        b, (*outer_loops, inner) = self.b, loops
        turn_words, word_vectors = len(self.spec.input_loops.words), self.blocking.accumulators
        cells = [[b.cell(value) for value in row] for row in sums]
        weights.prepare(turn_words * word_vectors)
        with contextlib.ExitStack() as nest:
            offset = outer_turn = 0
            for loop in outer_loops:
                index = nest.enter_context(b.loop(loop.turns))
                offset, outer_turn = offset + index * loop.step, outer_turn * loop.turns + index

            # A scalar cannot be used in the packet that loads it. So each turn loads the two that
            # the next turn starts with, and then its first packet multiplies too. The last turn
            # also does, which stays within the slack after the buffer only if the step is short.
            early = self.windows[:2] if inner.step < SLACK // 2 else ()
            preloads = [b.cell(self._load_inputs(window.inputs + offset)) for window in early]
            with b.loop(inner.turns) as index:
                offset += index * inner.step
                first_word = (outer_turn * inner.turns + index) * turn_words
                turn_weights = weights.shifted(first_word * word_vectors)
                sums = [[cell.get() for cell in row] for row in cells]
                preloaded = [cell.get() for cell in preloads]
                self._multiply(sums, turn_weights, offset, preloaded)
                upcoming = [self._load_inputs(w.inputs + (offset + inner.step)) for w in early]
                carried = itertools.chain(preloads, *cells), itertools.chain(upcoming, *sums)
                for cell, value in zip(*carried, strict=True):
                    cell.set(value)
        return [[cell.get() for cell in row] for row in cells]

    def _load_inputs(self, offset: Expr) -> Expr:
        bits = 8 * self.spec.input_loops.load_bytes
        return self.b.load(self.buffers[Operand.SOURCE], offset, f"int{bits}")

    # The other terms

    def _add_early_terms(self, sums: Accumulators) -> Iterator[None]:
        """The steps of ``SideWork`` that add all the terms which need not wait for the products."""
        spec, b, block, windows = self.spec, self.b, self.block, self.windows
        bias = Vectors(b, self.buffers[Operand.BIAS], block.packed * self.blocking.chunks)

        def add(row: list[Expr], chunk: int, value: Expr) -> None:
            row[chunk] = value if row[chunk] is None else b.vaddw(row[chunk], value)

        for window, vector in itertools.product(range(len(sums)), range(spec.leftover_vectors)):
            # Each window loads its own copy of the weights: no register is free to keep them.
            first = vector * (spec.leftover_channels + 1)
            weights = Vectors(b, self.buffers[Operand.LEFTOVER_WEIGHTS], first, copy=window)
            inputs = b.load(self.buffers[Operand.SOURCE], windows[window].inputs + vector * VECTOR)
            steps = leftover.products(b, inputs, spec.signed, weights, spec.leftover_channels)
            add(sums[window], -1, (yield from steps))

        for chunk, row in itertools.product(range(block.chunks), sums):
            add(row, chunk, bias[chunk])
            yield

        for row, (_, sum_offset) in zip(sums, windows, strict=True):
            if row[-1] is None:  # The extra chunk has no bias, but a loop must carry some value.
                row[-1] = b.splat(0)
            if Operand.INPUT_SUMS in self.buffers:
                input_sum = b.splat(b.load(self.buffers[Operand.INPUT_SUMS], sum_offset, "int32"))
                for chunk in range(block.chunks):
                    yield
                    row[chunk] = self._subtract_input_sum(row[chunk], input_sum, chunk)

    def _products_per_step(self) -> int:
        """The pace at which a window's early terms end together with its products."""
        spec, block = self.spec, self.block
        # Each chunk has a step for its bias, and one for its correction.
        steps = 2 * block.chunks + spec.leftover_vectors * leftover.steps(spec.leftover_channels)
        chunks = block.chunks - 1 if spec.leftover_channels else block.chunks
        return max(len(spec.input_loops.words) * chunks // steps, 2)

    def _correct(self, row: Sequence[Expr]) -> list[Expr]:
        """One window's sums, less the input sum that its last accumulator holds."""
        b, input_sum = self.b, row[-1]
        if self.blocking.input_sums is InputSums.SPARE_LANE:
            input_sum = b.vrdelta(input_sum, b.load(self.buffers[Operand.SUM_LANE], 0))
        return [self._subtract_input_sum(row[i], input_sum, i) for i in range(self.block.chunks)]

    def _subtract_input_sum(self, total: Expr, input_sum: Expr, chunk: int) -> Expr:
        """An input sum already has the factor ``zw``, unless that differs between channels."""
        b = self.b
        if Operand.ZERO_POINTS in self.buffers:
            offset = (self.block.number * self.blocking.chunks + chunk) * VECTOR
            input_sum = b.vmpyiewuh(input_sum, b.load(self.buffers[Operand.ZERO_POINTS], offset))
        return b.vsubw(total, input_sum)

    # Addresses

    def _entry(self, table: Operand, offset: Expr) -> Expr:
        return self.b.load(self.buffers[table], offset, "int32")

    def _windows(self, skipped_loads: Expr = 0) -> list[Window]:
        """The tile's windows: by span, by pixel, and then by place in a fused pool."""
        spec, blocking, first_span = self.spec, self.blocking, self.span
        start = self.shift + skipped_loads * spec.input_loops.load_bytes
        if Operand.FIRST_CHANNELS in self.buffers:
            loads = self._entry(Operand.FIRST_CHANNELS, self.block.number * _INT32)
            start += loads * spec.input_loops.load_bytes

        # Each offset is a run-time base plus a constant, which can go into the load instruction.
        windows = []
        for span in range(spec.tile):
            if Operand.WINDOW_STARTS in self.buffers:
                row, first_pixel = 2 * _INT32, 0
                base = self._entry(Operand.WINDOW_STARTS, first_span * row + span * row)
                sum_base = self._entry(
                    Operand.WINDOW_STARTS, first_span * row + (span * row + _INT32)
                )
            else:
                base = sum_base = first_span * blocking.span_pixels
                first_pixel = span * blocking.span_pixels
            for live, pooled in itertools.product(range(blocking.live_pixels), spec.pool_windows):
                pixel = first_pixel + live * spec.stride
                inputs = base * spec.pitch + start + (pixel + pooled.pixels) * spec.pitch
                windows.append(Window(inputs, sum_base * _INT32 + (pixel + pooled.sums) * _INT32))
        return windows

    def outputs(self) -> OutputTile:
        """Which accumulators make each vector of the tile's output, and where it is stored."""
        spec, blocking, first_span, block = self.spec, self.blocking, self.span, self.block
        per_vector = spec.epilogue.accumulators_per_vector
        block_bytes = blocking.chunks * VECTOR // per_vector
        # Offsets count vectors, or bytes if the output is tight. The spans of a padded output
        # adjoin, and are one run. Otherwise each span is a run.
        span_size = blocking.span_bytes // blocking.alignment
        if Operand.OUTPUT_STARTS in self.buffers:
            entries = (first_span * _INT32 + span * _INT32 for span in range(spec.tile))
            starts = [self._entry(Operand.OUTPUT_STARTS, entry) for entry in entries]
        else:
            runs = spec.tile if blocking.tight else 1
            starts = [first_span * span_size + span * span_size for span in range(runs)]
        starts = [start + block.number * (block_bytes // blocking.alignment) for start in starts]

        vectors = []
        for span in range(spec.tile):
            run, first = (span, 0) if len(starts) > 1 else (0, span * span_size)
            pixels = range(span * blocking.live_pixels, (span + 1) * blocking.live_pixels)
            in_order = [(chunk, pixel) for pixel in pixels for chunk in range(block.chunks)]
            for i in range(0, len(in_order), per_vector):
                vectors.append(
                    OutputVector(first + i // per_vector, in_order[i : i + per_vector], run)
                )

        if not blocking.tight:
            return OutputTile(block.number, blocking.chunks, starts, vectors)
        is_last = isinstance(block.number, int) and block.number == blocking.blocks - 1
        run_bytes = blocking.span_bytes - block.number * block_bytes if is_last else block_bytes
        return OutputTile(block.number, blocking.chunks, starts, vectors, run_bytes)
