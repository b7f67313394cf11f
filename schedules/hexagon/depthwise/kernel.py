"""The kernel of depthwise convolutions.

A task first fills the lines of its strips, and then computes their rows. A line's four rows cover
two output rows of a 3x3 window, by weights that are shifted one row down.

Register tile: up to 8 output vectors along a row, two chunks at a time, so that weights,
multipliers and neighbouring inputs are each loaded once. A chunk takes one vector-by-vector
``vrmpy`` for each column of the window. Without an accumulator, two of those fit in a packet, and
the ALU adds them up. The weights of a window with several quads would not fit in the registers, so
there the whole tile takes one quad of one chunk at a time.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.depthwise.lines import LineBuffers, fill_line, fill_segment
from tvm_qcom.schedules.hexagon.depthwise.spec import (
    MOST_UNROLLED,
    QUAD,
    VECTOR_CHUNKS,
    DepthwiseSpec,
    LineOrder,
)
from tvm_qcom.schedules.hexagon.epilogue import (
    Epilogue,
    EpilogueBuffers,
    OutputTile,
    OutputVector,
    ReadAccumulator,
)
from tvm_qcom.schedules.hexagon.vectors import Vectors
from tvm_qcom.schedules.sizes import ceil_div, round_up

_INT32 = 4


class _Buffers(NamedTuple):
    source: tirx.Buffer
    zero_point: tirx.Buffer
    top_padding: tirx.Buffer
    weights: tirx.Buffer
    bias: tirx.Buffer
    chunk_starts: tirx.Buffer
    constants: tirx.Buffer
    result: tirx.Buffer


def depthwise(made_from: tuple[DepthwiseSpec, Epilogue]) -> tirx.PrimFunc:
    """A task is one of ``shares`` equal runs of an image's strips."""
    spec, epilogue = made_from
    b, shape = Builder(ordered=True), spec.shape
    buffers = _Buffers(*b.buffers(*_Buffers._fields))
    strips = ceil_div(shape.output_size[0], spec.strip_rows)
    most_lines = (spec.knobs.scratch_kib << 10) // (spec.line_vectors * VECTOR)
    order = spec.line_order(strips)
    most_strips = max((most_lines - spec.lines(order, 1)) // order.per_strip + 1, 1)
    shares = min(round_up(ceil_div(strips, most_strips), spec.threads), strips)
    share_strips = ceil_div(strips, shares)
    order = spec.line_order(share_strips)
    scratch = b.scratch(spec.lines(order, share_strips) * spec.line_vectors * VECTOR)
    lines = LineBuffers(buffers.source, buffers.zero_point, scratch)

    with b.tasks(shape.images * shares) as task:
        image, share = b.divmod(task, shares)
        first, _ = b.divmod(b.let(share * strips), shares)
        end, _ = b.divmod(b.let((share + 1) * strips), shares)
        count = b.let(end - first)
        if spec.segments:
            fill_segment(b, spec, lines, image)
            row, span = spec.first_span(b, image)
            first_span, height = b.let(row * spec.segments.output_spans + span), 1
        else:
            top = b.let(first * spec.strip_step - b.load(buffers.top_padding, 0, "int32"))
            _prefetch(b, spec, buffers.source, image, top, share_strips)
            _fill_lines(b, spec, lines, order, image, top, count)
            y = b.let(first * spec.strip_rows)
            first_span = b.let((image * shape.output_size[0] + y) * spec.output_spans)
            height = tirx.min(count * spec.strip_rows, shape.output_size[0] - y)
        with b.loop(height) as y:
            _compute_row(b, spec, buffers, _Row(scratch, order, y, first_span, epilogue))
    return b.finish()


def _prefetch(
    b: Builder, spec: DepthwiseSpec, source: tirx.Buffer, image: Expr, top: Expr, strips: int
) -> None:
    """Ask for the strips' own rows, and two more for the last window."""
    height, row_bytes = spec.shape.size[0], spec.input_columns * spec.column_bytes
    if spec.knobs.prefetch:
        y = image * height + b.clamp(top, 0, height - 1)
        b.prefetch(source, y * row_bytes, (strips * spec.strip_step + 2) * row_bytes)


def _fill_lines(
    b: Builder,
    spec: DepthwiseSpec,
    buffers: LineBuffers,
    order: LineOrder,
    image: Expr,
    top: Expr,
    strips: Expr,
) -> None:
    """Fill the lines of so many strips, whose first window starts at row ``top``."""
    dilation = spec.shape.dilation[0]
    with b.loop(spec.lines(order, strips)) as line:
        if order.rows_apart:
            y = top + line * order.rows_apart
        else:
            strip, quad = b.divmod(line, spec.quads)
            y = top + strip * spec.strip_step + quad * (QUAD * dilation)
        rows = [b.let(y + i * dilation) for i in range(QUAD)]
        fill_line(b, spec, buffers, image, rows, b.let(line * spec.line_vectors))


class _Row(NamedTuple):
    """Row ``y`` of a task, whose output starts at ``first_span``."""

    lines: tirx.Buffer
    order: LineOrder
    y: Expr
    first_span: Expr
    epilogue: Epilogue


def _compute_row(b: Builder, spec: DepthwiseSpec, buffers: _Buffers, row: _Row) -> None:
    """The last block has code of its own, if some of its chunks are only padding."""

    def compute(block: Expr, chunks: int) -> None:
        if spec.skips_border:
            for tile in range(spec.tiles):
                _Tile(b, spec, buffers, row, block, tile).store(chunks)
        else:
            with b.loop(spec.tiles) as tile:
                _Tile(b, spec, buffers, row, block, tile).store(chunks)

    is_ragged = spec.last_chunks < spec.block_chunks
    if whole_blocks := spec.blocks - is_ragged:
        with b.loop(whole_blocks) as block:
            compute(block, spec.block_chunks)
    if is_ragged:
        compute(whole_blocks, spec.last_chunks)


class _Tile:
    """One block of some spans of a row. It has a *place* for each span, or for each column."""

    def __init__(
        self,
        b: Builder,
        spec: DepthwiseSpec,
        buffers: _Buffers,
        row: _Row,
        block: Expr,
        number: Expr,
    ) -> None:
        self.b, self.spec, self.buffers, self.row, self.block = b, spec, buffers, row, block
        self.span_places = spec.span_columns if spec.has_whole_spans else 1
        self.places = spec.tile * self.span_places
        self.place_step = spec.span_columns // self.span_places * spec.shape.strides[1]
        self.strip, in_strip = b.divmod(row.y, spec.strip_rows)
        # The last tile steps back, so that no tile is partial.
        first, last = number * spec.tile, spec.output_spans - spec.tile
        self.first_span = min(first, last) if isinstance(first, int) else b.clamp(first, None, last)
        b.set_barrier(row.y + block + self.first_span)

        first_weight = (block * spec.packed_rows + in_strip) * (spec.block_chunks * spec.products)
        self.weights = Vectors(b, buffers.weights, first_weight)
        self.bias = Vectors(b, buffers.bias, block * (len(spec.bias_taps) * spec.block_chunks))
        self.vrmpy = b.vrmpybv if spec.dtype == "int8" else b.vrmpybusv
        self.inputs = functools.cache(self._inputs)

    def store(self, chunks: int) -> None:
        """Compute and store the block's first chunks."""
        spec, per_vector = self.spec, self.row.epilogue.accumulators_per_vector
        span_size, vectors = spec.span_vectors * VECTOR_CHUNKS // per_vector, []
        for span in range(spec.tile):
            places = range(span * self.span_places, (span + 1) * self.span_places)
            in_order = [(chunk, place) for place in places for chunk in range(chunks)]
            for i in range(0, len(in_order), per_vector):
                index = span * span_size + i // per_vector
                vectors.append(OutputVector(index, in_order[i : i + per_vector]))
        first_span = self.row.first_span + self.row.y * spec.output_spans + self.first_span
        start = first_span * span_size + self.block * (VECTOR_CHUNKS // per_vector)
        tile = OutputTile(self.block, spec.block_chunks, [start], vectors)
        buffers = EpilogueBuffers(self.buffers.constants, self.buffers.result)
        self.row.epilogue.store(self.b, buffers, tile, self._sums(chunks))

    def _sums(self, chunks: int) -> ReadAccumulator:
        if self.spec.products > MOST_UNROLLED:
            return self._sum_in_loops(chunks)
        if self.spec.quads == 1:
            return lambda chunk, place: self._sum_unrolled(chunk, [place])[place]
        of_chunk = functools.cache(lambda chunk: self._sum_unrolled(chunk, range(self.places)))
        return lambda chunk, place: of_chunk(chunk)[place]

    def _inputs(self, chunk: int, quad: int) -> Vectors:
        """The columns of a line that a chunk reads, from those of the tile's first span."""
        entry = self.block * (VECTOR_CHUNKS * _INT32) + chunk * _INT32
        start = self.b.load(self.buffers.chunk_starts, entry, "int32")
        span_step = self.span_places * self.place_step
        line = self.strip * self.row.order.per_strip + quad * self.row.order.per_quad
        first = line * self.spec.line_vectors + start + self.first_span * span_step
        return Vectors(self.b, self.row.lines, first)

    def _sum_unrolled(self, chunk: int, places: Sequence[int]) -> dict[int, Expr]:
        """The sums of those places. Each column is loaded, used for all of them, and dropped."""
        b, spec, width = self.b, self.spec, self.spec.shape.window[1]
        inner = {
            s: spec.inner_taps(self.first_span + s if spec.skips_border else 0) for s in places
        }
        biases = {place: spec.bias_taps.index(inner[place]) for place in places}
        totals = {place: self.bias[biases[place] * spec.block_chunks + chunk] for place in places}
        taps = sorted(
            (place * self.place_step + spec.tap(x)[0], place, x)
            for place in places
            for x in inner[place]
        )
        for quad, (column, place, x) in itertools.product(range(spec.quads), taps):
            columns, pixel = self.inputs(chunk, quad), spec.tap(x)[1]
            values = columns[column]
            if pixel:
                following = columns[column + spec.planes]
                values = b.valignb(following, values, pixel * VECTOR // spec.column_pixels)
            first = chunk * spec.products + (quad * width + x) * spec.pieces
            for piece in range(spec.pieces):
                product = self.vrmpy(values, self.weights[first + piece])
                totals[place] = b.vaddw(totals[place], product)
        return totals

    def _sum_in_loops(self, chunks: int) -> ReadAccumulator:
        b, spec, shape = self.b, self.spec, self.spec.shape
        positions = itertools.product(range(chunks), range(self.places))
        cells = {(chunk, place): b.cell(self.bias[chunk]) for chunk, place in positions}
        first_lines = [self.inputs(chunk, 0) for chunk in range(chunks)]
        for columns in first_lines:
            columns.prepare((self.places - 1) * self.place_step + 1)
        self.weights.prepare(chunks * spec.products)
        with b.loop(spec.quads) as quad, b.loop(shape.window[1]) as x:
            shift = quad * (self.row.order.per_quad * spec.line_vectors) + x * shape.dilation[1]
            inputs = [columns.shifted(shift) for columns in first_lines]
            weights = self.weights.shifted((quad * shape.window[1] + x) * spec.pieces)
            for (chunk, place), cell in cells.items():
                for piece in range(spec.pieces):
                    values = inputs[chunk][place * self.place_step]
                    product = self.vrmpy(values, weights[chunk * spec.products + piece])
                    cell.set(b.vaddw(cell.get(), product))
        return lambda chunk, place: cells[chunk, place].get()
