"""Moves a residual add into the convolution before it, which saves a store and a load.

before: add(conv2d(x, w, bias), y)
after:  conv2d(x, w, bias, y, add=Residual(...))
"""

from collections.abc import Callable
from dataclasses import replace

from tvm_qcom.graph import Graph, Node
from tvm_qcom.schedules.family import Family
from tvm_qcom.schedules.hexagon.conv import Conv, weights
from tvm_qcom.schedules.hexagon.elementwise.adder import Adder
from tvm_qcom.schedules.hexagon.elementwise.pairwise import is_quantized_bytes
from tvm_qcom.schedules.hexagon.epilogue import Residual


def fuse_residuals(graph: Graph, family_of: Callable[[Node], Family]) -> Graph:
    readers = graph.sole_consumers()
    fused: dict[Node, Node | None] = {}
    for conv in reversed(graph.nodes):  # Of two convolutions, the later one takes the add.
        add = readers.get(conv.output)
        if not add or add in fused or add.op != "add" or not isinstance(family_of(conv), Conv):
            continue
        if family_of(add).fuses and (both := _fuse(conv, add)):
            fused |= {conv: None, add: both}
    return replace(graph, nodes=[new for node in graph.nodes if (new := fused.get(node, node))])


def _fuse(conv: Node, add: Node) -> Node | None:
    if conv.op == "batch_matmul" or not is_quantized_bytes(add):
        return None
    if not weights.is_constant(conv) or conv.attrs.get("groups", 1) > 1:
        return None
    between, other = add.inputs if add.inputs[0] is conv.output else add.inputs[::-1]
    if not between.quant or not between.shape == other.shape == add.output.shape:
        return None
    if not Adder.plan(replace(add, inputs=[between, other])):
        return None
    attrs = conv.attrs | {"add": Residual(between.dtype, between.quant, add.attrs.get("clamp"))}
    names = [*conv.fused, add.name, *add.fused]
    return Node(conv.op, [*conv.inputs, other], add.outputs, attrs, conv.name, names)
