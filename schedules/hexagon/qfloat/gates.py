"""The gate of a language model, ``silu(gate) * up``, between block-quantized products.

A float sigmoid takes about 45 packets a vector, for digits that are dropped when the next product
rounds its input to 8 bits. Here it is a curve of ``parabolas``, with a result in
Q15 that is within 0.0003 of the sigmoid. The two multiplications stay in float32, so a small gate
keeps its relative accuracy.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.attributes import BlockDenseAttrs
from tvm_qcom.graph.ir import Arithmetic, EpilogueStep
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.flat import Plan, Step
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.qfloat.parabolas import Curve, Range, fit

_RANGE = Range(-12.0, 12.0)
"""Beyond it the sigmoid is 0 or 1 in Q15."""
_Q15 = 2**15
_OFFSET, _UNITS_PER_STEP = 3.0, 128
"""The last bit of this float is worth 2**-22. So adding a multiple of a Q15 to its bits adds it."""


def mark_gates(graph: Graph) -> Graph:
    """Mark each multiplication of block products' results that only rounding products read."""
    producers, readers = graph.producers(), graph.consumers()

    def is_from_blocks(tensor: Tensor) -> bool:
        source = producers.get(tensor)
        if source and source.fn == "silu":
            source = producers.get(source.inputs[0])
        return source is not None and source.op == "block_dense"

    def rounds(reader: Node) -> bool:
        return isinstance(reader.attrs, BlockDenseAttrs) and reader.attrs.rounds_input

    def marked(node: Node) -> Node:
        if node.op != "mul" or node.output in graph.outputs:
            return node
        if all(map(is_from_blocks, node.inputs)) and all(map(rounds, readers.get(node.output, ()))):
            floats = node.fusion.floats._replace(is_gate=True)
            return replace(node, fusion=replace(node.fusion, floats=floats))
        return node

    return replace(graph, nodes=list(map(marked, graph.nodes)))


def absorb(silu: Node, reader: Node) -> Node | None:
    """The silu with the multiplication in its epilogue, and that op's other operand."""
    if silu.fn != "silu" or not reader.fusion.floats.is_gate or reader.clamp:
        return None
    (up,) = (tensor for tensor in reader.inputs if tensor is not silu.output)
    is_plain = all(node.fusion.floats.arithmetic is Arithmetic.QFLOAT for node in (silu, reader))
    if not is_plain or (up.shape, up.dtype) != (silu.output.shape, "float32"):
        return None
    fusion = replace(silu.fusion, epilogue=(EpilogueStep("mul", (-1, 1)),))
    return replace(silu, inputs=[*silu.inputs, up], fusion=fusion)


def plan(node: Node) -> Plan:
    return Plan(Gate(), _sigmoid(), node.inputs)


@functools.cache
def _sigmoid() -> np.ndarray:
    edges = _Q15 / (1 + np.exp(-_RANGE.edges()))
    return _RANGE.constants(fit(np.minimum(edges, _Q15 - 1)))


class Gate(NamedTuple):
    packets: int = 32

    def start(self, b: Builder, constants: Any) -> Step:
        curve, floats, offset = Curve(b, constants), Floats(b), b.splat(_OFFSET, "float32")

        def as_floats(fractions: Expr) -> list[Expr]:
            """The even and the odd halfwords."""
            words = b.vmpyh_acc(b.vcombine(offset, offset), fractions, _UNITS_PER_STEP * 0x10001)
            return [floats.sub(word, offset) for word in b.halves(words)]

        def step(gates: Sequence[Expr], ups: Sequence[Expr]) -> Sequence[Expr]:
            # A qfloat is never quite zero, so a very negative gate must not be a factor.
            gates = list(map(curve.raised, gates))
            (first, third), (second, fourth) = map(as_floats, curve.values(gates))
            factors = zip(gates, ups, (first, second, third, fourth), strict=True)
            return [floats.mul(floats.mul(gate, up), sigmoid) for gate, up, sigmoid in factors]

        return step
