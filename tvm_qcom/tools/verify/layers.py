"""Divides a graph into layers at the tensors that the oracle has a value for.

A layer is known by its output. Its nodes are those that compute it from other layers' outputs.
"""

import functools
from collections.abc import Sequence

from tvm_qcom.compiler import passes
from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.function_traits import Trait, has_trait
from tvm_qcom.graph.rewrite import needed_nodes
from tvm_qcom.graph.subgraph import caller_ports
from tvm_qcom.graph.traits import Values
from tvm_qcom.tools.verify.oracle import Arrays

_RANKING = ("arg_reduce", "top_k", "suppress")
_SATURATING = ("softmax", "table_softmax", "sigmoid", "tanh", "table", *_RANKING, "tir")
_INDEXED = (*_RANKING, "gather", "scatter", "roi_align")
"""Casts and arithmetic on indices come before these, and do not name the layer."""
_PLUMBING = ("reshape", "transpose", "check")


def is_discontinuous(node: Node) -> bool:
    """Whether the last bit of a float operand can change a result by a whole unit.

    What a ``tir`` node computes is not known here, so it counts as such.
    """
    if not any(tensor.is_float for tensor in node.inputs):
        return False
    discrete = not all(tensor.is_float for tensor in node.outputs)
    return discrete or has_trait(node, Trait.DISCONTINUOUS) or node.op == "tir"


class Layers:
    """``tensors`` are the layers' outputs, in the order in which they are computed."""

    def __init__(self, graph: Graph, values: Arrays) -> None:
        self.graph = graph
        self.tensors = [
            t
            for node in graph.nodes
            for t in node.outputs
            if (value := values.get(t.name)) is not None
            and ((value.shape, value.dtype.name) == (t.shape, t.dtype) or t in graph.outputs)
        ]
        self._outputs = set(self.tensors)
        self._nodes: dict[Tensor, list[Node]] = {}

    def nodes(self, layer: Tensor) -> list[Node]:
        if layer not in self._nodes:
            self._nodes[layer] = needed_nodes(self.graph.nodes, [layer], self._outputs - {layer})
        return self._nodes[layer]

    def operands(self, layer: Tensor) -> list[Tensor]:
        """The other layers whose outputs it reads."""
        read = (tensor for node in self.nodes(layer) for tensor in node.inputs)
        return [tensor for tensor in dict.fromkeys(read) if tensor in self._outputs]

    def ends_approximation(self, layer: Tensor) -> bool:
        """Whether it quantizes floats that a backend computes coarsely if nothing else reads them.

        Those are the results of attention, and of smooth functions such as GELU.
        """
        quantizers = (node for node in self.nodes(layer) if node.op == "quantize")
        return any(node.name in self._after_approximations for node in quantizers)

    @functools.cached_property
    def _after_approximations(self) -> set[str]:
        """The names of those quantize nodes. Only a simplified graph has the ops before them."""
        coarse: set[Tensor] = set()
        names = set()
        for node in passes.simplify(self.graph).nodes:
            reads_coarse = not coarse.isdisjoint(node.inputs)
            hands_on = node.op == "check" or node.op_def.values is Values.MOVED
            is_smooth = has_trait(node, Trait.TRANSCENDENTAL)
            if node.op == "attention" or is_smooth or (reads_coarse and hands_on):
                coarse.add(node.output)
            elif reads_coarse and node.op == "quantize" and node.output.is_8_bit:
                names.add(node.name)
        return names

    def op(self, layer: Tensor) -> str:
        """What its main node is called."""
        nodes = self.nodes(layer)
        if not nodes:
            return "constant"
        main = max(nodes, key=lambda n: (n.macs, n.op in _INDEXED, n.op not in _PLUMBING))
        name = main.label or main.fn
        return f"arg_{name}" if name in ("max", "min") and main.op == "arg_reduce" else name

    def since_last_products(self, ends: Sequence[Tensor]) -> list[Tensor]:
        """The layers that lead to ``ends``, as far back as the nearest products, in order."""
        found = set(ends)
        for layer in reversed(self.tensors):
            if layer in found and not any(node.macs for node in self.nodes(layer)):
                found.update(self.operands(layer))
        return [layer for layer in self.tensors if layer in found]

    def logits(self) -> list[Tensor]:
        """The operands of the last softmax, argmax or the like, whose errors these would hide."""
        _, outputs = caller_ports(self.graph)
        found = [
            operand
            for layer in self.since_last_products(outputs)
            if any(node.fn in _SATURATING or is_discontinuous(node) for node in self.nodes(layer))
            for operand in self.operands(layer)
        ]
        return [tensor for tensor in dict.fromkeys(found) if tensor not in outputs]
