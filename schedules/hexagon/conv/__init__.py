"""8-bit convolutions, dense layers and batch matmuls, on HVX's ``vrmpy``.

docs/convolution.md follows one layer through these modules. The main path, in order:

``fusion``      takes in the op that follows, and decides whether the output is padded
``geometry``    sees the three ops as one kind of problem
``blocking``    cuts the output into blocks of channels and spans of pixels
``tiling``      has the knobs, and the cost models that choose the register tile
``lowering``    launches the kernel, after ``source`` and ``weights`` have prepared its operands
``shares``      divides the work among threads, so that each operand is read about once
``kernel``      emits the loops over tiles, from a ``spec``, and ``tile`` what is inside them

``border`` and ``input_sums`` are the small kernels that may run first. ``special`` has the forms
for layers that would leave lanes idle, and for weights that arrive at run time.
"""

from collections.abc import Sequence

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.hexagon import epilogue
from tvm_qcom.schedules.hexagon.conv import fusion, lowering, tiling, weights
from tvm_qcom.schedules.hexagon.conv.geometry import (
    Geometry,
    has_constant_weights,
    multiplies_bytes,
)
from tvm_qcom.schedules.hexagon.conv.special import few_inputs
from tvm_qcom.schedules.hexagon.family import BandRole, Destination, HexagonFamily
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.targets import Target


class Conv(HexagonFamily[tiling.Knobs]):
    name = "conv_vrmpy"
    ops = ("conv2d", "dense", "batch_matmul")
    hardware_knobs = ("prefetch",)

    def applies(self, node: Node) -> bool:
        return multiplies_bytes(node)

    def refusal(self, node: Node, target: Target) -> str | None:
        if not has_constant_weights(node):
            if Geometry.of(node).groups > 1:
                return "the weights of a grouped convolution are not constant"
            if weights.has_channel_zero_points(node.inputs[1]):
                return "the weights have a zero point for each channel, and are not constant"
        return epilogue.refusal(node)

    def rewrite(self, node: Node) -> list[Node] | None:
        return few_inputs.fill_words(node)

    def absorb(self, node: Node, reader: Node) -> Node | None:
        if reader.op == "join_sums":
            return fusion.absorb_join(node, reader)
        if reader.op == "table":
            return fusion.absorb_table(node, reader)
        return fusion.absorb_residual(node, reader) or fusion.absorb_pool(node, reader)

    def fit_output(self, node: Node, readers: Sequence[Node], is_model_output: bool) -> Node:
        return fusion.tighten(node, readers, is_model_output)

    def band_role(self, node: Node) -> BandRole | None:
        return fusion.band_role(node)

    def destination(
        self, node: Node, tensor: Tensor, layout: Padded, program: HexagonProgram
    ) -> Destination | None:
        return lowering.inside_border(node, layout) if tensor is node.inputs[0] else None

    def candidates(self, node: Node, target: Target) -> Sequence[tiling.Knobs]:
        return lowering.candidates(node, target)

    def lower(self, node: Node, knobs: tiling.Knobs, program: HexagonProgram) -> None:
        lowering.lower(node, knobs, program)
