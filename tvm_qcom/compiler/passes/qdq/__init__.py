"""Turns float ops between dequantize and quantize nodes into integer ops.

Before:  y = quantize(relu(conv2d(dequantize(x), dequantize(w), bias)))
After:   y = conv2d(x, w, int32 bias, clamp)

Each result is within one level of the float one. Tensors may have 8 or 16 bits. A function of one
of them becomes a table, and a product that nothing quantizes is still summed in integers. The float
nodes stay in the graph, unread, so that it can be cut at their outputs.
"""

from dataclasses import replace

import numpy as np

from tvm_qcom.compiler.passes.qdq import weights
from tvm_qcom.compiler.passes.qdq.forms import Forms, integer_twin, picks_from_first, without_clamp
from tvm_qcom.compiler.passes.qdq.lowering import Lowering
from tvm_qcom.graph import Graph, Node, Quant, Tensor, overflow
from tvm_qcom.graph.attributes import PadAttrs
from tvm_qcom.graph.builder import Builder


def fold_qdq(graph: Graph) -> Graph:
    folder = _Folder(graph)
    for node in graph.nodes:
        folder.b.name = node.name
        folder.visit(node)
    return replace(graph, nodes=folder.b.nodes)


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.is_8_bit or tensor.is_16_bit


class _Folder:
    """Copies the nodes in order, each in its integer form if it has one."""

    def __init__(self, graph: Graph) -> None:
        self.b, self.forms = Builder(), Forms(graph)
        self.lowering = Lowering(self.b, self.forms, graph)
        self.quantized: dict[tuple[Tensor, str, Quant | None], Tensor] = {}

    def visit(self, node: Node) -> None:
        forms, output, count = self.forms, node.output, len(self.b.nodes)
        if node.op == "dequantize" and _is_narrow(node.inputs[0]):
            forms.held[output] = node.inputs[0]
        if node.op == "quantize" and (result := self._quantized(node.inputs[0], output)):
            self._deliver(result, node, count)
        elif output.dtype == "float32" and (moved := self._moved(node)):
            forms.held[output] = moved
            self.b.nodes.append(Node("dequantize", [moved], [output], name=node.name))
        elif node.op in ("arg_reduce", "top_k") and (x := forms.activation(node.inputs[0])):
            self.b.nodes.append(replace(node, inputs=[x]))
        elif node.op_def.is_product and (factors := forms.factors(node)):
            self._deliver(self._summed_in_integers(node, *factors), node, count)
        else:
            self.b.nodes.append(node)

    def _quantized(self, x: Tensor, output: Tensor) -> Tensor | None:
        """The values of a quantize node's output, if integer ops can give them."""
        if not _is_narrow(output) or output.channel_axis is not None:
            return None
        key = (x, output.dtype, output.quant)
        if result := self.quantized.get(key) or self.lowering.lower(x, output):
            self.quantized[key] = output
        return result

    def _deliver(self, result: Tensor, node: Node, count: int) -> None:
        """Make ``result`` the node's output. The graph had ``count`` nodes before it was made."""
        if len(self.b.nodes) > count and self.b.nodes[-1].output is result:
            self.b.nodes[-1].outputs = node.outputs
        else:
            self.b.nodes.append(Node("reshape", [result], node.outputs, name=node.name))

    def _moved(self, node: Node) -> Tensor | None:
        """The result of an op that only picks among quantized values, if this is one."""
        x = self.forms.held.get(node.inputs[0]) if node.inputs else None
        if x is None or node.clamp or (isinstance(node.attrs, PadAttrs) and node.attrs.value):
            return None
        if x.quant and x.quant.axis is not None:
            movable = x.data is not None and node.op in ("reshape", "transpose", "slice")
            quant = weights.moved_quant(node, x, x.quant) if movable else None
            return integer_twin(self.b, node, [x], replace(x, quant=quant)) if quant else None
        if node.op == "concat":
            parts = [self.forms.held.get(tensor, tensor) for tensor in node.inputs]
            alike = {(part.dtype, part.quant) for part in parts} == {(x.dtype, x.quant)}
            return integer_twin(self.b, node, parts, x) if alike else None
        if not picks_from_first(node):
            return None
        return integer_twin(self.b, node, [x, *node.inputs[1:]], x)

    def _summed_in_integers(self, node: Node, x: Tensor, w: Tensor) -> Tensor:
        b, bias = self.b, node.inputs[2:]
        zeros = [b.constant(np.zeros(tensor.shape), "int32") for tensor in bias]
        sums = integer_twin(self.b, without_clamp(node), [x, w, *zeros], b.tensor((), "int32"))
        if not overflow.sums_fit_32_bits(replace(node, inputs=[x, w], outputs=[sums])):
            sums.dtype = "int64"
        y = b.binary("mul", b.cast(sums, "float32"), b.constant(weights.unit(x, w), "float32"))
        if bias and (bias[0].data is None or bias[0].data.any()):
            y = b.binary("add", y, bias[0])
        return b.clip(y, *node.clamp) if node.clamp else y
