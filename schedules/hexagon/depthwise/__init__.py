"""Depthwise convolutions with 8-bit weights.

``spec`` defines the terms, ``lines`` explains the layout, and ``kernel`` the register tile.
``long_rows`` brings 1-D filters into their form.

A 16-bit image is taken as an 8-bit one with twice the channels, and each filter twice. The epilogue
then joins the sums of neighbouring lanes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node, Tensor, overflow
from tvm_qcom.graph.attributes import Conv2dAttrs
from tvm_qcom.graph.fixed_point import limits
from tvm_qcom.schedules.hexagon import epilogue
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import fusion
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry, multiplies_bytes
from tvm_qcom.schedules.hexagon.conv.weights import centred, signed_pieces
from tvm_qcom.schedules.hexagon.depthwise import kernel, long_rows
from tvm_qcom.schedules.hexagon.depthwise.spec import (
    MOST_UNROLLED,
    QUAD,
    DepthwiseSpec,
    Knobs,
)
from tvm_qcom.schedules.hexagon.family import BandRole, HexagonFamily
from tvm_qcom.schedules.hexagon.halfwords.epilogue import plan_lanes
from tvm_qcom.schedules.hexagon.halfwords.products import needs_no_planes
from tvm_qcom.schedules.hexagon.layout import (
    CHUNK,
    NARROW,
    Padded,
    chunked,
    chunked_like,
    pixels_per_span,
    small_pitch,
    with_pitch,
)
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Kernel, Role
from tvm_qcom.schedules.sizes import ceil_div, round_up
from tvm_qcom.targets import Target

_MOST_SPANS = 8
_MOST_LOOPED_SPANS = 6
"""In a loop, the sums of all four chunks stay in registers."""
_MOST_PRODUCTS_IN_A_TILE = 100
"""For each chunk. It is a bound on the unrolled code: that of 7 spans with a 7x7 window."""
_TILE_START_SPANS = 0.8
"""Allowance for loading a tile's weights and multipliers: most of what one more span costs."""


def is_depthwise(node: Node) -> bool:
    """Whether a convolution has constant weights, and each output reads one input channel."""
    x, w, bias = node.inputs[:3]
    is_constant = w.data is not None and bias.data is not None
    has_group_per_channel = 1 < node.attrs_as(Conv2dAttrs).groups == x.shape[3]
    has_own_types = multiplies_bytes(node) or needs_no_planes(node)
    return is_constant and has_group_per_channel and has_own_types


class _Filters(NamedTuple):
    pieces: np.ndarray
    """The ``signed_pieces`` of the weights, as ``[piece][byte of a pixel][y][x]``."""
    is_cut: bool
    """Whether they are those for the segments of ``long_rows``."""

    @classmethod
    def of(cls, node: Node, target: Target) -> "_Filters":
        weights = centred(node.inputs[1])[..., 0].repeat(node.inputs[0].itemsize, axis=0)
        is_cut = long_rows.is_worth_cutting(node, target.hvx_units)
        return cls(signed_pieces(long_rows.fold_weights(weights) if is_cut else weights), is_cut)

    @property
    def products(self) -> int:
        """For each chunk of outputs."""
        count, _, height, width = self.pieces.shape
        return int(count * ceil_div(height, QUAD) * width)


class Depthwise(HexagonFamily[Knobs]):
    name = "depthwise_vrmpy"
    ops = ("conv2d",)
    hardware_knobs = ("scratch_kib", "prefetch")

    def applies(self, node: Node) -> bool:
        return is_depthwise(node) and node.inputs[0].shape[3] == node.output.shape[3]

    def refusal(self, node: Node, target: Target) -> str | None:
        return epilogue.refusal(node) if multiplies_bytes(node) else None

    def absorb(self, node: Node, reader: Node) -> Node | None:
        return fusion.absorb_table(node, reader)

    def band_role(self, node: Node) -> BandRole | None:
        return BandRole.DEPTHWISE if node.output.shape[0] == 1 and multiplies_bytes(node) else None

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        filters = _Filters.of(node, target)
        pitch = _fixed_pitch(node, filters) or chunked(_in_bytes(node).output).pitch
        shape = Geometry.of(_in_bytes(node))
        if filters.is_cut:
            shape = long_rows.Cut.of(shape, pitch, target.hvx_units).shape
        spans = ceil_div(shape.output_size[1], pixels_per_span(pitch))
        if filters.products > MOST_UNROLLED:
            most = min(spans, _MOST_LOOPED_SPANS)
        else:
            most = min(spans, _MOST_SPANS, _MOST_PRODUCTS_IN_A_TILE // filters.products)
        tiles = sorted(
            range(most, 0, -1), key=lambda tile: ceil_div(spans, tile) * (tile + _TILE_START_SPANS)
        )
        vtcm_kib = target.vtcm_bytes // target.hvx_units >> 10
        # Where a thread's VTCM holds 32 KiB of lines with room to spare but not 64, 32 goes first.
        sizes = (32, 64, 128) if 32 < vtcm_kib <= 64 else (64, 32, 128)
        settings = itertools.product(tiles, sizes, (True, False))
        return list(itertools.starmap(Knobs, settings))

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (x, w, _), size, in_bytes = node.inputs, node.inputs[0].itemsize, _in_bytes(node)
        shape, given = Geometry.of(in_bytes), program.padded_layout(x)
        filters, threads = _Filters.of(node, program.target), program.target.hvx_units
        if fixed := _fixed_pitch(node, filters):
            layout = with_pitch(in_bytes.inputs[0], fixed)
        else:
            layout = chunked_like(in_bytes.inputs[0], _repitched(given, given.pitch * size))
        pitch = layout.pitch
        column_pixels, span_pixels = ceil_div(CHUNK, pitch), pixels_per_span(pitch)
        width = round_up(shape.output_size[1], span_pixels)
        if filters.is_cut:
            cut = long_rows.Cut.of(shape, pitch, threads)
            source, shape, segments = cut.padded_rows(node, pitch, program), cut.shape, cut.segments
        else:
            source, segments = program.read(x, _repitched(layout, pitch // size)), None
        spans = ceil_div(shape.output_size[1], span_pixels)
        top, left, _, right = shape.padding
        spec = DepthwiseSpec(
            shape=shape._replace(padding=(0, left, 0, right)),
            dtype=x.dtype,
            column_pixels=column_pixels,
            column_bytes=pitch * column_pixels,
            input_columns=round_up(shape.size[1], span_pixels) // column_pixels,
            output_spans=spans,
            pieces=len(filters.pieces),
            knobs=replace(knobs, tile=min(knobs.tile, spans)),
            threads=threads,
            fixed_packing=bool(node.fusion.agreement),
            segments=segments,
        )
        channels = np.resize(np.arange(pitch), (spec.blocks, spec.block_chunks, CHUNK))
        finish: epilogue.Epilogue
        if x.is_8_bit:
            finish, constants = epilogue.plan(node, channels)
            start = overflow.limited_bias(node) - x.zero_point * centred(w).sum((1, 2, 3))
            border = np.full(VECTOR, x.zero_point, x.dtype)
        else:  # The epilogue has the bias, and the kernel sees unsigned values.
            (finish, constants), start = plan_lanes(node, channels), np.zeros(1)
            border = np.full(VECTOR // size, x.zero_point - limits(x.dtype)[0], np.uint16)
        reads = [
            source,
            program.constant(border),
            program.constant(np.array([top], np.int32)),
            program.mark_weights(program.constant(_pack(spec, filters.pieces, channels))),
            program.constant(_biases(spec, start, filters.pieces, border, channels)),
            program.constant(_chunk_starts(spec)),
            program.constant(constants),
        ]
        output_layout = Padded((*node.output.shape[:2], width, pitch // size))
        result = program.write(node.output, output_layout)
        program.launch(Kernel(kernel.depthwise, (spec, finish), Role.MAIN), reads, [result])


def _in_bytes(node: Node) -> Node:
    """The node with each byte of its input as a channel, as far as its shapes go."""
    (x, *others), y = node.inputs, node.output
    if x.is_8_bit:
        return node
    x, y = (Tensor(t.name, (*t.shape[:3], t.shape[3] * t.itemsize), "uint8") for t in (x, y))
    return replace(node, inputs=[x, *others], outputs=[y]).with_attrs(groups=x.shape[3])


def _repitched(layout: Padded, pitch: int) -> Padded:
    return Padded((*layout.shape[:-1], pitch))


def _fixed_pitch(node: Node, filters: _Filters) -> int | None:
    """The pitch in bytes that the layer needs, if it cannot take its input's.

    Weights are packed by it. A layer of 16 bytes or fewer has several pixels in a column.
    """
    shape = Geometry.of(_in_bytes(node))
    can_share = shape.strides[1] <= 2 and filters.products <= MOST_UNROLLED
    if can_share and (small := small_pitch(shape.channels)):
        return small
    if node.fusion.agreement:  # That of a wide image.
        return round_up(shape.channels, CHUNK if shape.channels <= NARROW else VECTOR)
    return None


def _biases(
    spec: DepthwiseSpec,
    start: np.ndarray,
    pieces: np.ndarray,
    border: np.ndarray,
    channels: np.ndarray,
) -> np.ndarray:
    """As ``[block][bias][chunk][channel]``, each with the products that it stands for."""
    by_column = pieces.sum((0, 2), np.int64)
    border_bytes = np.resize(
        border.view("int8" if spec.dtype == "int8" else "uint8"), len(by_column)
    )
    skipped = [np.delete(by_column, list(taps), axis=1).sum(1) for taps in spec.bias_taps]
    biases = start + border_bytes * np.array(skipped)
    return biases.take(channels, axis=1, mode="clip").swapaxes(0, 1).astype(np.int32)


def _chunk_starts(spec: DepthwiseSpec) -> np.ndarray:
    """For each block's chunks, the vector of a line where the first span's inputs start."""
    chunks = np.arange(spec.blocks * spec.block_chunks)
    column, chunk = np.divmod(chunks, spec.column_bytes // CHUNK)
    return (chunk * spec.line_columns + column * spec.shape.strides[1]).astype(np.int32)


def _pack(spec: DepthwiseSpec, pieces: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """Weights as ``[block][row of a strip][chunk][quad][x][piece][channel][4 rows]``.

    Each row of a strip has its own copy, shifted down by the stride within the quads.
    """
    count, outputs, height, width = pieces.shape
    shifted = np.zeros((spec.packed_rows, count, outputs, QUAD * spec.quads, width), np.int8)
    for row in range(spec.packed_rows):
        top = row * spec.shape.strides[0]
        shifted[row, :, :, top : top + height] = pieces
    in_quads = shifted.reshape(spec.packed_rows, count, outputs, spec.quads, QUAD, width)
    return np.einsum("rpvclqyx->vrcqxply", in_quads.take(channels, axis=2, mode="clip"))
