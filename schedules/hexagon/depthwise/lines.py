"""Interleaves four input rows into a line of scratch memory, with their borders.

A vector of a line holds one chunk of a column, as 32 channels by 4 rows. So one ``vrmpy`` takes a
column of the window, and any stride or dilation is an aligned address.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.depthwise.spec import QUAD, VECTOR_CHUNKS, DepthwiseSpec
from tvm_qcom.schedules.hexagon.halfwords.words import unsigned
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.vectors import Vectors
from tvm_qcom.schedules.sizes import ceil_div

_MOST_VECTORS_IN_A_TURN = 16
"""Of each of the four rows. One base address reaches so many."""
_TURN_VECTORS = 2.5
"""What a turn's addresses and half-empty packets cost: 11 packets, where a vector takes 4.3."""


class LineBuffers(NamedTuple):
    source: tirx.Buffer
    zero_point: tirx.Buffer
    lines: tirx.Buffer


def fill_line(
    b: Builder,
    spec: DepthwiseSpec,
    buffers: LineBuffers,
    image: Expr,
    rows: Sequence[Expr],
    line: Expr,
) -> None:
    """Fill the line that starts at vector ``line`` from four rows, which may be padding."""
    height, row_vectors = spec.shape.size[0], spec.input_columns * spec.column_bytes // VECTOR
    inside = [b.let((y >= 0) & (y < height)) for y in rows]
    nearest = (image * height + tirx.max(tirx.min(y, height - 1), 0) for y in rows)
    starts = [b.let(y * row_vectors) for y in nearest]
    border = b.load(buffers.zero_point, 0)
    with b.when(inside[0] & inside[-1]):
        _copy(b, spec, buffers, starts, line, (), border)
    with b.otherwise():
        masks = [b.vandvrt(b.splat(-1), tirx.Select(is_in, -1, 0)) for is_in in inside]
        _copy(b, spec, buffers, starts, line, masks, border)
    if spec.skips_border:
        return
    live_chunks = (spec.blocks - 1) * spec.block_chunks + spec.last_chunks
    if spec.dtype.endswith("16"):  # Its two bytes differ, so it has to be interleaved as rows are.
        border = _interleave(b, spec, [border] * QUAD)[0]
    with b.loop(min(spec.column_bytes // CHUNK, live_chunks)) as chunk:
        _fill_sides(b, spec, buffers.lines, line + chunk * spec.line_columns, border)


def fill_segment(b: Builder, spec: DepthwiseSpec, buffers: LineBuffers, image: Expr) -> None:
    """Fill the only line of a 1-D filter's segment. Its rows have their border already."""
    assert spec.segments
    row, span = spec.first_span(b, image)
    span_step = spec.span_vectors * spec.shape.strides[1]
    start = b.let(row * spec.segments.row_vectors + span * span_step)
    if spec.knobs.prefetch:
        b.prefetch(buffers.source, start * VECTOR, spec.input_columns * spec.column_bytes)
    _copy(b, spec, buffers, [start] * QUAD, 0, (), None)


def _copy(
    b: Builder,
    spec: DepthwiseSpec,
    buffers: LineBuffers,
    starts: Sequence[Expr],
    line: Expr,
    masks: Sequence[Expr],
    border: Expr,
) -> None:
    """Interleave the rows that start at those vectors. A row whose mask is clear is border."""
    column_chunks, spans = spec.column_bytes // CHUNK, spec.input_columns // spec.span_columns
    if spec.span_columns > 1:  # One pass takes whole spans.
        passes, vectors, chunks = 1, spec.span_vectors, column_chunks
    else:  # A column is whole vectors, and each of them gets a pass.
        passes, vectors, chunks = spec.blocks, 1, VECTOR_CHUNKS
    lengths = range(1, max(_MOST_VECTORS_IN_A_TURN // vectors, 1) + 1)
    turn_spans = min(lengths, key=lambda n: ceil_div(spans, n) * (n * vectors + _TURN_VECTORS))
    turns = ceil_div(spans, turn_spans)
    skews = spec.segments.skews if spec.segments else (0,) * QUAD

    with b.loop(passes) as first_vector, b.loop(turns) as turn:
        first = b.let(tirx.min(turn * turn_spans, spans - turn_spans))  # The last steps back.
        b.set_barrier(starts[0] + first + first_vector)
        sources = [
            Vectors(b, buffers.source, start + first * spec.span_vectors + first_vector)
            for start in starts
        ]
        first_column = line + spec.margin + first * spec.span_columns
        line_chunks = (first_vector * VECTOR_CHUNKS + chunk for chunk in range(chunks))
        results = [
            Vectors(b, buffers.lines, first_column + chunk * spec.line_columns)
            for chunk in line_chunks
        ]
        for span, vector in itertools.product(range(turn_spans), range(vectors)):
            offsets = [source.offset(span * spec.span_vectors + vector) for source in sources]
            rows = [b.load(buffers.source, at + by) for at, by in zip(offsets, skews, strict=True)]
            rows = [unsigned(b, row, spec.dtype) for row in rows]
            if masks:
                rows = [b.vmux(mask, row, border) for mask, row in zip(masks, rows, strict=True)]
            for i, value in enumerate(_interleave(b, spec, rows)):
                column, chunk = divmod(vector * VECTOR_CHUNKS + i, column_chunks)
                results[chunk][span * spec.span_columns + column] = value


def _interleave(b: Builder, spec: DepthwiseSpec, rows: Sequence[Expr]) -> list[Expr]:
    """From a vector of each of four rows, to a vector for each of their four chunks."""
    upper, lower = (b.interleave(rows[i], rows[i + 1], 1) for i in (0, 2))
    pairs = [b.interleave(upper[i], lower[i], 2) for i in (0, 1)]
    if spec.planes > 1:
        pairs = [b.deinterleave(*pair, VECTOR // spec.column_pixels) for pair in pairs]
    return list(itertools.chain(*pairs))


def _fill_sides(
    b: Builder, spec: DepthwiseSpec, lines: tirx.Buffer, start: Expr, border: Expr
) -> None:
    """Write the border left and right of one chunk's columns. It may begin within a column."""
    whole, rest = divmod(spec.shape.size[1], spec.column_pixels * spec.planes)
    end = spec.margin + whole * spec.planes
    for plane in range(min(rest, spec.planes)):
        offset, pixels = (start + end) * VECTOR, ceil_div(rest - plane, spec.planes)
        kept = b.first_bytes(pixels * VECTOR // spec.column_pixels)
        b.store(lines, offset, b.vmux(kept, b.load(lines, offset), border))
        end += 1
    reach = spec.reach(ceil_div(spec.shape.output_size[1], spec.column_pixels))
    for side in (range(spec.margin), range(end, reach)):
        b.fill(lines, start, side, border)
