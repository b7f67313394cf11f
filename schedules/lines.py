"""How both backends see an op that works along one axis."""

import math
from typing import NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import AxisAttrs, TopKAttrs


def lines_of(node: Node) -> tuple[int, int, int]:
    """The first input's shape as ``(outer, size, inner)``, where ``size`` is that of the axis."""
    shape = node.inputs[0].shape
    axis = node.attrs_as(AxisAttrs).axis % len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


class Ranking(NamedTuple):
    """What a ``top_k`` asks for. An ``arg_reduce`` asks for one place of each line."""

    shape: tuple[int, int, int]
    wanted: int
    largest: bool

    @classmethod
    def of(cls, node: Node) -> "Ranking":
        if isinstance(node.attrs, TopKAttrs):
            return cls(lines_of(node), node.output.shape[node.attrs.axis], node.attrs.largest)
        return cls(lines_of(node), 1, node.fn == "max")
