"""What a narrow layer is estimated to cost in the families that would otherwise run it."""

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import tiling
from tvm_qcom.schedules.hexagon.conv.blocking import PRODUCTS_PER_PACKET, Blocking, InputSums
from tvm_qcom.schedules.hexagon.conv.geometry import WORD, Geometry
from tvm_qcom.schedules.hexagon.conv.special import few_inputs, few_outputs, merged_pixels
from tvm_qcom.schedules.hexagon.layout import Padded, chunked, compact
from tvm_qcom.schedules.hexagon.narrow.forms import COPY_PACKETS, SLOTS, SUM_PACKETS
from tvm_qcom.schedules.sizes import ceil_div

_TILE_PACKETS = 14
"""Allowance for a tile's addresses, and for the half-empty packets at its start and end."""
_PIXEL_SUM_PACKETS, _WINDOW_SUM_PACKETS = 3, 5
"""For each vector of the input, if the sums of its pixels and of its windows are precomputed."""
_LAUNCH_PACKETS = 150
"""Allowance for each launch before the main one."""


def packets(node: Node, given: Padded) -> float:
    """Those of the best of them, for an input in the given layout."""
    x, shape = node.inputs[0], Geometry.of(node)
    is_copied = any(shape.padding) or given.pitch % WORD
    copying = _LAUNCH_PACKETS + compact(x).items / VECTOR * COPY_PACKETS if is_copied else 0
    if own := few_outputs.packets(node):
        return copying + own
    filled = (part for part in few_inputs.fill_words(node) or () if part.op == "conv2d")
    return copying + _main_path(next(filled, node))


def _main_path(node: Node) -> float:
    conv, layout = merged_pixels.merge(node)
    shape, blocking = Geometry.of(conv), Blocking.of(conv)
    spans = max(tiling.most_spans(shape, blocking), 1)
    pixels = spans * blocking.live_pixels
    # A block of a grouped convolution reads the inputs of all its groups.
    words = shape.taps * ceil_div(shape.channels, WORD)
    products, vectors = pixels * blocking.accumulators, blocking.accumulators
    pitch = compact(conv.inputs[0]).pitch
    scalars = pixels * WORD / tiling.load_bytes(shape, pitch, fixed_packing=False)
    each_word = max(products / PRODUCTS_PER_PACKET, vectors, (products + vectors + scalars) / SLOTS)
    tile = words * each_word + pixels * blocking.chunks * SUM_PACKETS + _TILE_PACKETS
    total = blocking.blocks * ceil_div(blocking.spans, spans) * tile
    if blocking.input_sums is InputSums.PRECOMPUTED:
        each = _PIXEL_SUM_PACKETS + (_WINDOW_SUM_PACKETS if shape.taps > 1 else 0)
        total += _LAUNCH_PACKETS + compact(conv.inputs[0]).items / VECTOR * each
    if layout != compact(node.output):  # The next layer would copy it, or read its padding.
        total += chunked(node.output).items * node.output.itemsize / VECTOR * COPY_PACKETS
    return total
