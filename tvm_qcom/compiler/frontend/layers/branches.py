"""A branch on a condition that is not known runs in any case, and its results may go unused."""

from dataclasses import replace

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import CheckAttrs
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.functions import DIVISIONS
from tvm_qcom.graph.ir import Form


def _harmless_operands(node: Node, form: Form | None) -> dict[int, float]:
    """For each operand on which a node can fail a run, a value on which it does not."""
    if isinstance(node.attrs, CheckAttrs):
        return {1: min(max(0, node.attrs.low), node.attrs.high)}
    if node.op in ("gather", "block_gather"):
        return dict.fromkeys(node.op_def.selectors, 0)
    if node.fn in DIVISIONS and not node.output.is_float:
        return {1: node.inputs[1].zero_point + 1}
    if node.op == "quantize" and form is Form.QDQ:
        return {}  # It must stay next to the float op with which it becomes an integer op.
    # A NaN has no integer, and is neither the best value nor the worst.
    if node.op in ("cast", "quantize", "arg_reduce", "suppress", "tir"):
        return {place: 0 for place, x in enumerate(node.inputs) if x.is_float}
    return {}


def guard(b: Builder, first: int, taken: Tensor, form: Form | None = None) -> None:
    """Give the nodes from ``b.nodes[first]`` on harmless operands, where they are not ``taken``.

    Else they would fail the run on the very index or divisor that the condition guards against.
    """
    nodes, b.nodes[first:] = b.nodes[first:], []
    for node in nodes:
        operands = list(node.inputs)
        for place, value in _harmless_operands(node, form).items():
            if (x := operands[place]).data is None:
                operands[place] = b.select(taken, x, b.constant(value, x.dtype, x.quant))
        b.nodes.append(replace(node, inputs=operands))
