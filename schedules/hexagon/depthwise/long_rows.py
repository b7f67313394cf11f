"""Depthwise filters that are one row high, such as those over time in a model of sound.

Such a window would use one byte of each word, and a single row would be one thread's work. So the
row is cut into *segments*, and each is seen as an image of four rows: the same inputs, each shifted
by one tap more. A word then holds four taps, and the window is a quarter as wide.
"""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon import moves
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry
from tvm_qcom.schedules.hexagon.depthwise.spec import QUAD, Segments
from tvm_qcom.schedules.hexagon.layout import compact, pixels_per_span
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.requantize import splats
from tvm_qcom.schedules.program import Buffer
from tvm_qcom.schedules.sizes import ceil_div, round_up

_PRODUCT_PACKETS, _OTHER_PACKETS = 2, 18
"""For a vector of outputs: four products and adds for each column of the window; and requantizing
it, with its part of a line."""
_COPY_PACKETS = 7
"""For a vector of outputs: padding the rows, and loading them unaligned."""
_START_PACKETS = 300
"""Allowance for the two launches that pad the rows."""
_LINE_BYTES = 32 << 10
"""What a segment's line should take, unless the filter is so long that it needs more."""


def is_worth_cutting(node: Node, threads: int) -> bool:
    """Whether the node's window is one row high, and segments are estimated to be faster."""
    shape = Geometry.of(node)
    (height, taps), (top, _, bottom, _) = shape.window, shape.padding
    if height > 1 or taps == 1 or shape.strides[0] > 1 or top or bottom:
        return False
    if node.fusion.agreement:  # The weights are packed by this choice.
        return True
    vectors = compact(node.output).items * node.output.itemsize / VECTOR
    busy = min(threads, shape.images * ceil_div(shape.size[0], 2))
    whole = vectors * (taps * _PRODUCT_PACKETS + _OTHER_PACKETS) / busy
    each = ceil_div(taps, QUAD) * _PRODUCT_PACKETS + _OTHER_PACKETS + _COPY_PACKETS
    return vectors * each / threads + _START_PACKETS < whole


def fold_weights(weights: np.ndarray) -> np.ndarray:
    """From ``[channel][1][tap]`` without the zero point, to ``[channel][4][tap / 4]``."""
    whole_quads = np.pad(weights[:, 0], [(0, 0), (0, -weights.shape[2] % QUAD)])
    return whole_quads.reshape(len(weights), -1, QUAD).swapaxes(1, 2)


class Cut(NamedTuple):
    """The segments of a layer, and their sizes as images."""

    shape: Geometry
    segments: Segments
    margin: int
    """The pixels before the first of a padded row."""

    @classmethod
    def of(cls, whole: Geometry, pitch: int, threads: int) -> "Cut":
        """``pitch`` counts bytes."""
        span, rows = pixels_per_span(pitch), whole.images * whole.size[0]
        stride, dilation = whole.strides[1], whole.dilation[1]
        columns, spans = ceil_div(whole.window[1], QUAD), ceil_div(whole.output_size[1], span)
        overlap = (columns - 1) * QUAD * dilation
        most_inputs = max(_LINE_BYTES // (QUAD * pitch) - overlap, overlap)
        count = ceil_div(spans, max(most_inputs // (stride * span), 1))
        count = min(ceil_div(round_up(count * rows, threads), rows), spans)
        outputs = ceil_div(spans, count) * span
        # Lines take whole spans, and with a stride of 2 may take them two at a time.
        inputs = round_up(outputs * stride + overlap, 2 * span)
        shape = whole._replace(
            images=rows * count,
            size=(QUAD, inputs),
            output_size=(1, outputs),
            window=(QUAD, columns),
            dilation=(1, QUAD * dilation),
            padding=(0, 0, 0, 0),
        )
        margin = round_up(whole.padding[1], span)
        skews = [margin - whole.padding[1] + row * dilation for row in range(QUAD)]
        last_read = (spans * span - outputs) * stride + inputs + skews[-1]
        width = round_up(max(last_read, margin + whole.size[1]), span)
        in_bytes = tuple(skew * pitch for skew in skews)
        return cls(shape, Segments(count, spans, width * pitch // VECTOR, in_bytes), margin)

    def padded_rows(self, node: Node, pitch: int, program: HexagonProgram) -> Buffer:
        """Launch a copy of the input, with its zero point on both sides of each row."""
        x, row_bytes = node.inputs[0], self.segments.row_vectors * VECTOR
        source, held = program.read_padded(x)
        result = Buffer(held.rows * row_bytes)
        zero_point = program.constant(splats(np.array([x.zero_point], x.dtype)))
        moves.fill(program, zero_point, result)
        padded = (*x.shape[:2], row_bytes // pitch, pitch // x.itemsize)
        axes = moves.between(held.shape, padded, x.itemsize)
        axes[2] = axes[2]._replace(size=x.shape[2])
        moves.copy(program, source, result, axes, write=self.margin * pitch)
        return result
