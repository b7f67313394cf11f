"""1x1 convolutions and dense layers with 16 output channels or fewer, such as a network's heads.

``few_outputs_kernel`` explains the layout and the register tile.
"""

import math
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node, Tensor, overflow
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon import epilogue
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import fusion, lowering, weights
from tvm_qcom.schedules.hexagon.conv.geometry import (
    WORD,
    Geometry,
    has_constant_weights,
    multiplies_bytes,
)
from tvm_qcom.schedules.hexagon.conv.special.few_outputs_kernel import (
    TILE_PIXELS,
    FewOutputsSpec,
    few_outputs,
    tile_packets,
)
from tvm_qcom.schedules.hexagon.family import BandRole, HexagonFamily
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded, compact, compact_like, small_pitch
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Kernel, Role
from tvm_qcom.schedules.sizes import ceil_div, round_up
from tvm_qcom.targets import Target

_MAIN_PATH_INPUTS_PER_PACKET = 6
"""For one pixel of one chunk. Two products take 8, but so small a tile also waits for its loads."""
_MAIN_PATH_PIXEL_PACKETS = 2
"""For requantizing a pixel's one accumulator."""


class _Runs(NamedTuple):
    """The output as runs of adjacent pixels, whose inputs are adjacent too."""

    number: int
    pixels: int

    @classmethod
    def of(cls, source: Padded, result: Padded) -> "_Runs":
        """Rows that are padded alike make one run. Rows shorter than a tile will be made so."""
        if source.width == result.width or result.width < TILE_PIXELS:
            return cls(1, result.rows * result.width)
        return cls(result.rows, result.width)


def packets(node: Node) -> float | None:
    """An estimate for the node, or None if the family cannot run it."""
    (x, w), y = node.inputs[:2], node.output
    if not (multiplies_bytes(node) and has_constant_weights(node) and y.quant and y.is_8_bit):
        return None
    if node.fusion.agreement:  # Another entry with these weights may have too few pixels.
        return None
    shape = Geometry.of(node)
    if not shape.is_pointwise or shape.groups > 1 or not small_pitch(shape.outputs):
        return None
    runs = _Runs.of(compact(x), compact(y))
    if runs.pixels < TILE_PIXELS or weights.has_channel_zero_points(w):
        return None
    tiles = runs.number * ceil_div(runs.pixels, TILE_PIXELS)
    return tiles * tile_packets(shape.channels, shape.outputs, compact(x).pitch)


class FewOutputs(HexagonFamily[NoKnobs]):
    name = "conv_pixels_vrmpy"
    ops = ("conv2d", "dense")

    def applies(self, node: Node) -> bool:
        if not (own := packets(node)):
            return False
        main_path = (
            node.inputs[0].shape[-1] / _MAIN_PATH_INPUTS_PER_PACKET + _MAIN_PATH_PIXEL_PACKETS
        )
        return own < math.prod(node.output.shape[:-1]) * main_path

    def refusal(self, node: Node, target: Target) -> str | None:
        return epilogue.refusal(node)

    def absorb(self, node: Node, reader: Node) -> Node | None:
        return fusion.absorb_table(node, reader) or fusion.absorb_residual(node, reader)

    def band_role(self, node: Node) -> BandRole | None:
        return fusion.band_role(node)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (x, w), layout = node.inputs[:2], compact(node.output)
        source = _source_layout(x, program.padded_layout(x), layout)
        runs = _Runs.of(source, layout)
        if runs.pixels < TILE_PIXELS:  # A band of a few short rows does not fill a tile.
            lowering.lower(node, lowering.candidates(node, program.target)[0], program)
            return

        # The inputs are in the vectors, so here it is they that are made unsigned. Weights without
        # their zero point are signed bytes if they fit, and then need no input sum.
        centred = weights.centred(w).reshape(w.shape[0], -1)
        outputs, channels = centred.shape
        fits_signed = centred.min() >= -128 and centred.max() < 128
        weight_zero_point = None if fits_signed else weights.input_sum_factor(w)
        input_zero_point = x.zero_point + (128 if x.dtype == "int8" else 0)
        start = overflow.limited_bias(node) - input_zero_point * centred.sum(1)

        slab_channels = min(round_up(channels, WORD), CHUNK)
        lanes = np.arange(outputs).repeat(TILE_PIXELS).reshape(1, outputs, TILE_PIXELS)
        finish, constants = epilogue.plan_requantized(node, lanes)
        spec = FewOutputsSpec(
            signed_inputs=x.dtype == "int8",
            signed_weights=bool(fits_signed),
            runs=runs.number,
            run_pixels=runs.pixels,
            source_width=source.width if runs.number > 1 else runs.pixels,
            source_pitch=source.pitch,
            slabs=ceil_div(channels, slab_channels),
            slab_words=slab_channels // WORD,
            outputs=outputs,
            pitch=layout.pitch,
            epilogue=finish,
        )
        packed = _pack(centred, weight_zero_point, slab_channels)
        reads = [program.read(x, source), program.mark_weights(program.constant(packed))]
        reads += map(program.constant, (start.astype(np.int32)[lanes], constants))
        if node.fusion.residual:
            reads.append(program.read(node.inputs[-1], layout))
        program.launch(
            Kernel(few_outputs, spec, Role.MAIN), reads, [program.write(node.output, layout)]
        )


def _source_layout(x: Tensor, given: Padded, result: Padded) -> Padded:
    """A layout of the input in which every tile, the last too, starts at a whole vector."""
    source = compact_like(x, given)
    if _Runs.of(source, result).pixels * source.pitch % VECTOR:
        return result  # The input has the smaller pitch, so the output's layout holds it too.
    if result.width < TILE_PIXELS:
        return Padded((*source.shape[:-2], result.width, source.pitch))
    return source


def _pack(centred: np.ndarray, zero_point: int | None, slab_channels: int) -> np.ndarray:
    """Weights as ``[slab][output channel][inputs, padded to pairs of words]``.

    With a zero point they are stored unsigned, and one more channel gives the input sum.
    """
    if zero_point is not None:
        centred = np.pad(centred, [(0, 1), (0, 0)]) + zero_point
    rows, channels = centred.shape
    whole_slabs = np.pad(centred, [(0, 0), (0, -channels % slab_channels)])
    slabs = whole_slabs.reshape(rows, -1, slab_channels)
    in_pairs = np.pad(slabs, [(0, 0), (0, 0), (0, -slab_channels % (2 * WORD))])
    return in_pairs.astype(np.uint8).swapaxes(0, 1)
