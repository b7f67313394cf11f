"""What the Adreno families have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from tvm_qcom.graph import Node
from tvm_qcom.schedules.adreno.program import GROUPS, AdrenoProgram
from tvm_qcom.schedules.family import Family, KnobsT
from tvm_qcom.targets import Target


@dataclass(frozen=True)
class GroupKnobs:
    group: int = GROUPS[0]
    """Work-items in a work-group. The runtime lowers it to the limits of device and kernel."""


class FloatFamily(Family[KnobsT, AdrenoProgram]):
    """A family for ops on float32 tensors, with ``GroupKnobs`` unless it has its own candidates."""

    def applies(self, node: Node) -> bool:
        has_elements = all(tensor.size for tensor in (*node.inputs, *node.outputs))
        return has_elements and node.inputs[0].dtype == "float32"

    def candidates(self, node: Node, target: Target) -> Sequence[KnobsT]:
        return [cast(KnobsT, GroupKnobs(group)) for group in GROUPS]


class AnyTypeFamily(FloatFamily[GroupKnobs]):
    """One that works on plain buffers, of any type that a GPU has, and so takes no epilogue."""

    fuses = False

    def applies(self, node: Node) -> bool:
        return node.inputs[0].dtype != "float64" and node.inputs[0].size > 0
