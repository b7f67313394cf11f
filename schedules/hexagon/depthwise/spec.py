"""What a depthwise kernel is made from, besides its epilogue, and the sizes that follow.

A *column* is one pixel or, with 16 channels or fewer, the neighbouring pixels that fill a chunk.
A *quad* is four rows of the window, whose bytes share a word. A *line* is a quad's input rows,
interleaved in scratch memory. A *strip* is the output rows that the same lines serve.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry
from tvm_qcom.schedules.hexagon.layout import CHUNK, pixels_per_span
from tvm_qcom.schedules.sizes import ceil_div, round_up

QUAD = 4
"""The rows of a quad."""
VECTOR_CHUNKS = VECTOR // CHUNK
"""The chunks in a vector of bytes."""
MOST_UNROLLED = 32
"""A window with more products for each chunk is a loop. Unrolled, it takes minutes to compile."""
_MOST_WAITING_SUMS = 16
"""Of the 32 vector registers. The rest hold a quad's weights, and its inputs and products."""


@dataclass(frozen=True)
class Knobs:
    tile: int
    """How many spans of a row are computed together."""
    scratch_kib: int = 64
    """The most scratch memory that one task's lines take."""
    prefetch: bool = True


class Segments(NamedTuple):
    """Where the images of a 1-D filter lie in its long rows: see ``long_rows``."""

    per_row: int
    output_spans: int
    """In a whole row."""
    row_vectors: int
    """From one padded input row to the next."""
    skews: tuple[int, ...]
    """For each row of the quad, the bytes from the segment's start to its first input."""


class LineOrder(NamedTuple):
    """How a task's lines follow each other in scratch memory."""

    per_strip: int
    per_quad: int
    rows_apart: int
    """If strips share lines, the input rows from one line to the next. Otherwise zero."""


class DepthwiseSpec(NamedTuple):
    shape: Geometry
    """The padding above the image is left out. It is data, so that bands share a kernel."""
    dtype: str
    """The input's. Each byte of a 16-bit one is a channel, and the sign of an int16 is flipped."""
    column_pixels: int
    column_bytes: int
    input_columns: int
    """In a row, with its padding."""
    output_spans: int
    """In a row."""
    pieces: int
    """How many signed bytes add up to one weight, once its zero point is taken off."""
    knobs: Knobs
    threads: int
    fixed_packing: bool
    """Whether the weights also serve images of other heights, in other entries."""
    segments: Segments | None

    @property
    def quads(self) -> int:
        """How many cover a window."""
        return ceil_div(self.shape.window[0], QUAD)

    @property
    def products(self) -> int:
        """For each chunk of outputs."""
        return self.quads * self.shape.window[1] * self.pieces

    @property
    def most_strip_rows(self) -> int:
        """As many as fit in the quads' spare rows."""
        shape = self.shape
        spare = QUAD * self.quads - shape.window[0] if shape.dilation[0] == 1 else 0
        return spare // shape.strides[0] + 1

    @property
    def strip_rows(self) -> int:
        """As many as fit, but few enough for each thread to have work."""
        shape = self.shape
        per_thread = ceil_div(shape.images * shape.output_size[0], self.threads)
        return min(self.most_strip_rows, shape.output_size[0], max(per_thread, 2))

    @property
    def packed_rows(self) -> int:
        """The rows of a strip that the weights are packed for."""
        return self.most_strip_rows if self.fixed_packing else self.strip_rows

    @property
    def strip_step(self) -> int:
        """The input rows from one strip to the next."""
        return self.strip_rows * self.shape.strides[0]

    def line_order(self, strips: int) -> LineOrder:
        """The order with the fewest lines. A strip's second quad is often a later one's first."""
        quad_step = QUAD * self.shape.dilation[0]
        apart = math.gcd(self.strip_step, quad_step)
        own = LineOrder(per_strip=self.quads, per_quad=1, rows_apart=0)
        shared = LineOrder(self.strip_step // apart, quad_step // apart, apart)
        return min(own, shared, key=lambda order: self.lines(order, strips))

    def lines(self, order: LineOrder, strips: Expr) -> Expr:
        return (strips - 1) * order.per_strip + (self.quads - 1) * order.per_quad + 1

    def first_span(self, b: Builder, image: Expr) -> tuple[Expr, Expr]:
        """The long row that an image is a segment of, and its first span. The last steps back."""
        assert self.segments
        row, segment = b.divmod(image, self.segments.per_row)
        last = self.segments.output_spans - self.output_spans
        return row, b.clamp(segment * self.output_spans, None, last)

    @property
    def span_columns(self) -> int:
        return pixels_per_span(self.column_bytes)

    @property
    def span_vectors(self) -> int:
        return self.span_columns * self.column_bytes // VECTOR

    @property
    def has_whole_spans(self) -> bool:
        """Whether a tile has all the vectors of its spans, which have several columns each.

        Those then share their weights and inputs. For three or five vectors the registers hold
        only one span, which is too small a tile for a window of one quad.
        """
        pays = self.span_vectors == 1 or self.quads > 1
        return self.span_columns > 1 and pays and not self.dtype.endswith("16")

    @property
    def blocks(self) -> int:
        """A *block* is a column's chunks for whole spans, or else a vector that has any channel."""
        if self.span_columns == 1:
            return ceil_div(self.shape.channels, VECTOR)
        return 1 if self.has_whole_spans else self.span_vectors

    @property
    def block_chunks(self) -> int:
        return self.column_bytes // CHUNK if self.has_whole_spans else VECTOR_CHUNKS

    @property
    def last_chunks(self) -> int:
        """Those of the last block that are computed. Halfwords take two at a time."""
        if self.span_columns > 1:
            return self.block_chunks
        chunks = ceil_div(self.shape.channels - (self.blocks - 1) * VECTOR, CHUNK)
        return round_up(chunks, 2) if self.dtype.endswith("16") else chunks

    @property
    def planes(self) -> int:
        """Two if columns have several pixels and the stride is 2, else one.

        With two, a line's columns take turns in holding the even pixels and the odd ones.
        """
        return self.shape.strides[1] if self.column_pixels > 1 else 1

    @property
    def margin(self) -> int:
        """The columns of a line that come before the image."""
        return ceil_div(self.shape.padding[1], self.column_pixels * self.planes) * self.planes

    def tap(self, x: int) -> tuple[int, int]:
        """The column that the first output reads for a window's ``x``, and the pixel within it."""
        pixel, plane = divmod(x * self.shape.dilation[1] - self.shape.padding[1], self.planes)
        column, within = divmod(pixel, self.column_pixels)
        return self.margin + column * self.planes + plane, within

    @property
    def tile(self) -> int:
        """The knob's spans, as far as the row has them and the registers hold their sums."""
        spans = min(self.knobs.tile, self.output_spans)
        if not self.has_whole_spans or self.quads == 1:
            return spans
        return max(min(spans, _MOST_WAITING_SUMS // (self.span_vectors * VECTOR_CHUNKS)), 1)

    @property
    def tiles(self) -> int:
        """In a row."""
        return ceil_div(self.output_spans, self.tile)

    @property
    def skips_border(self) -> bool:
        """Whether a row is so short that all its tiles are unrolled, without the border's products.

        Those are constant, so the columns at the edges have them in biases of their own.
        """
        is_short = self.tiles == 1 or (self.tiles == 2 and self.quads > 1)
        has_border = any(self.shape.padding) and self.span_columns == 1
        return is_short and has_border and self.products <= MOST_UNROLLED

    def inner_taps(self, span: int) -> tuple[int, ...]:
        """The columns of the window that are computed for a span."""
        shape, first = self.shape, span * self.shape.strides[1] - self.shape.padding[1]
        taps = range(shape.window[1])
        inside = (x for x in taps if 0 <= first + x * shape.dilation[1] < shape.size[1])
        return tuple(inside if self.skips_border else taps)

    @property
    def bias_taps(self) -> list[tuple[int, ...]]:
        """The ``inner_taps`` that each of a block's biases is for."""
        spans = self.output_spans if self.skips_border else 1
        return sorted({self.inner_taps(span) for span in range(spans)})

    def reach(self, outputs: int) -> int:
        """The columns of a line that so many columns of output read."""
        taps = map(self.tap, range(self.shape.window[1]))
        # A tap that starts within a column runs on into the next one of its plane.
        last = max(column + self.planes if within else column for column, within in taps)
        return (outputs - 1) * self.shape.strides[1] + last + 1

    @property
    def line_columns(self) -> int:
        """A line has this many vectors for its first chunk, then as many for the next."""
        read = self.reach(self.output_spans * self.span_columns)
        return max(read, self.margin + self.input_columns)

    @property
    def line_vectors(self) -> int:
        return self.line_columns * self.column_bytes // CHUNK
