"""8-bit convolutions with at most 16 input or output channels: stems, 1-D filters, small networks.

Here pixels or time lie in the lanes, where ``conv`` would leave lanes or bytes idle. In order:

``bundles``   sees a layer as steps that multiply words
``forms``     lists the ways to run it, and estimates their packets
``tasks``     cuts the output into tiles and tasks
``lowering``  packs the weights, and launches the ``kernel``

The kernel first copies its inputs into ``strands``. ``words`` has the transposes at both its ends.
"""

from dataclasses import replace

from tvm_qcom.graph import Node
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon import epilogue
from tvm_qcom.schedules.hexagon.conv import fusion
from tvm_qcom.schedules.hexagon.conv import lowering as main_path
from tvm_qcom.schedules.hexagon.conv.geometry import has_constant_weights, multiplies_bytes
from tvm_qcom.schedules.hexagon.family import BandRole, HexagonFamily
from tvm_qcom.schedules.hexagon.layout import SMALL_PITCHES, Padded, compact, plain
from tvm_qcom.schedules.hexagon.narrow import forms, lowering, rivals
from tvm_qcom.schedules.hexagon.program import HexagonProgram

_USUAL_THREADS = 4
"""A family is chosen without the target. More threads only add a few rows that two tasks copy."""


def _likely_layout(node: Node) -> Padded:
    """That of the input, before its producer is lowered. An image or a sound has no padding."""
    x = node.inputs[0]
    return plain(x) if x.shape[3] < SMALL_PITCHES[0] else compact(x)


def _packets(node: Node) -> float | None:
    found = forms.cheapest(node, _likely_layout(node), _USUAL_THREADS)
    return found[0] if found else None


class Narrow(HexagonFamily[NoKnobs]):
    name = "conv_narrow_vrmpy"
    ops = ("conv2d",)

    def applies(self, node: Node) -> bool:
        x, y = node.inputs[0], node.output
        if not (multiplies_bytes(node) and has_constant_weights(node) and x.size and y.size):
            return False
        if min(x.shape[3], y.shape[3]) > SMALL_PITCHES[-1] or epilogue.refusal(node):
            return False
        if node.fusion.agreement:  # The weights are packed by the form, which the size decides.
            return False
        packets = _packets(node)
        return packets is not None and packets < rivals.packets(node, _likely_layout(node))

    def absorb(self, node: Node, reader: Node) -> Node | None:
        absorbers = {
            "table": fusion.absorb_table,
            "add": fusion.absorb_residual,
            "max_pool2d": fusion.with_pool,
            "join_sums": fusion.absorb_join,
        }
        both = absorbers[reader.op](node, reader) if reader.op in absorbers else None
        return both if both and _packets(replace(both, outputs=reader.outputs)) else None

    def band_role(self, node: Node) -> BandRole | None:
        return fusion.band_role(node)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        given = program.padded_layout(node.inputs[0])
        if found := forms.cheapest(node, given, program.target.hvx_units):
            lowering.lower(node, found[1], program)
        else:  # A band of a few short rows does not fill a tile.
            main_path.lower(node, main_path.candidates(node, program.target)[0], program)
