"""Sums, differences and products of plain int32 tensors, which wrap around.

They take the zero points out of the sums of a dynamically quantized layer. Items are flat, 32 to a
vector, and each vector takes one instruction, or two for a product: loads and stores set the pace.
"""

from typing import NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node, fixed_point
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Plan, Step


def low_product(b: Builder, x: Expr, y: Expr) -> Expr:
    """The low 32 bits of a product."""
    return b.vmpyiewuh_acc(b.vmpyieoh(x, y), x, y)


class Arithmetic(NamedTuple):
    op: str
    clamp: tuple[int, int] | None = None
    packets: int = 10

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        def word(x: Expr, y: Expr) -> Expr:
            if self.op == "mul":
                return low_product(b, x, y)
            return b.vaddw(x, y) if self.op == "add" else b.vsubw(x, y)

        def clamped(x: Expr) -> Expr:
            if self.clamp is None:
                return x
            low, high = map(b.splat, self.clamp)
            return b.vminw(b.vmaxw(x, low), high)

        return lambda xs, ys: [clamped(result) for result in map(word, xs, ys)]


class Words(Flat):
    name = "words"
    ops = ("add", "sub", "mul")

    def applies(self, node: Node) -> bool:
        return all(t.dtype == "int32" and not t.quant for t in (*node.inputs, node.output))

    def plan(self, node: Node) -> Plan:
        low, high = map(int, fixed_point.output_range(node))
        formula = Arithmetic(node.op, (low, high) if node.clamp else None)
        return Plan(formula, NO_CONSTANTS, node.inputs)
