"""Chooses the types and the kind of product of an attention node, for ``qfloat.planning``."""

from collections.abc import Sequence
from dataclasses import replace

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.attributes import AttentionAttrs
from tvm_qcom.graph.definitions.attention import Sizes
from tvm_qcom.graph.ir import Arithmetic, FloatPlan
from tvm_qcom.graph.traits import Values
from tvm_qcom.schedules.hexagon.qfloat.attention import shorts
from tvm_qcom.schedules.hexagon.qfloat.attention.floats import operand_limit
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import MOST_PACKED_KEYS
from tvm_qcom.schedules.hexagon.qfloat.versions import Versions

_ROWS_WORTH_PACKING = 16
"""Packing a key head costs about as much as the integer products save for six queries."""
_GREATEST_TOTAL = 1.01
"""A row's weights add up to one, but for their rounding."""


def coarse_tensors(graph: Graph) -> set[Tensor]:
    """The tensors that are only moved, and then quantized to 8 bits."""
    readers = graph.consumers()
    coarse: set[Tensor] = set()

    def rounds(reader: Node) -> bool:
        if reader.op == "check" or reader.op_def.values is Values.MOVED:
            return reader.output in coarse
        return reader.op == "quantize" and reader.output.is_8_bit

    for node in reversed(graph.nodes):
        if node.output not in graph.outputs and all(map(rounds, readers.get(node.output, ()))):
            coarse.add(node.output)
    return coarse


def plan_attention(
    node: Node, bounds: Sequence[float], versions: Versions, *, is_coarse: bool
) -> float:
    """Add the node to the versions, and give its result's bound, from those of its operands.

    ``is_coarse`` says that its result needs no more than the accuracy of a float16.
    """
    (_, keys, values, _, position), sizes = node.inputs, Sizes.of(node)
    scale = node.attrs_as(AttentionAttrs).scale
    greatest = max(bounds[0] * max(abs(scale), 1), bounds[1], bounds[2])
    are_halves = {versions.first_type(keys), versions.first_type(values)} == {"float16"}
    is_cached = position.data is None
    if is_cached:  # Halves are as coarse as the integers, and the kernels test the rest.
        suits_integers = are_halves and sizes.queries > 1
    else:
        is_bounded = greatest <= shorts.GREATEST_OPERAND
        suits_integers = is_coarse and is_bounded and sizes.keys <= MOST_PACKED_KEYS
    in_integers = (
        suits_integers and scale >= shorts.LEAST_SCALE and sizes.rows >= _ROWS_WORTH_PACKING
    )
    dtype = "float16" if are_halves and (is_cached or not in_integers) else "float32"
    arithmetic = Arithmetic.QFLOAT if greatest <= operand_limit(dtype) else Arithmetic.SPECIALS
    planned = replace(node, fusion=replace(node.fusion, floats=FloatPlan(arithmetic)))
    planned = planned.with_attrs(approximate=in_integers)
    versions.add(planned, "float32", own_types={1: dtype, 2: dtype})
    return min(bounds[2], operand_limit(dtype)) * _GREATEST_TOTAL
