"""Casts of float32 to integers of 16 bits or more, towards zero, in integer instructions.

Each word of the result is the mantissa, shifted by the exponent. 16-bit results saturate. A check
before the cast fails the run for a NaN, and for a value that a wider type cannot hold.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise import longs
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Plan, Step
from tvm_qcom.schedules.hexagon.elementwise.longs import Long
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import SIGN
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, Fixed

_BEYOND_16_BITS = 2.0**17


def _truncated(f: Fixed, x: Expr, limit: float | None = None) -> Long:
    b, size = f.b, f.magnitude(x, limit)
    mantissa = b.vlsrw(f.vor(b.vaslw(size, 8), SIGN), 1)  # A Q30.

    def word(first_bit: int) -> Expr:
        lift = f.vsubw(b.vlsrw(size, 23), BIAS + 30 + first_bit)
        lowered = f.shift_right(mantissa, f.vmaxw(f.vsubw(0, lift), 0))
        return f.vaslwv(lowered, f.vminw(f.vmaxw(lift, 0), 31))

    sign = b.vasrw(x, 31)
    return longs.sub(b, Long(b.vxor(word(0), sign), b.vxor(word(32), sign)), Long(sign, sign))


class Truncated(NamedTuple):
    dtype: str
    packets: int = 30

    def start(self, b: Builder, constants: Any) -> Step:
        def step(vectors: Sequence[Expr]) -> Sequence[Expr]:
            if self.dtype == "int64":
                return longs.joined(b, [_truncated(Fixed(b), x) for x in vectors])
            if self.dtype == "int32":
                return [_truncated(Fixed(b), x).low for x in vectors]
            words = [_truncated(Fixed(b), x, _BEYOND_16_BITS).low for x in vectors]
            pack = b.vpackwh_sat if self.dtype == "int16" else b.vpackwuh_sat
            return list(map(pack, words[1::2], words[::2]))

        return step


class Truncation(Flat):
    name = "truncate"
    ops = ("cast",)

    def applies(self, node: Node) -> bool:
        is_known = node.output.is_16_bit or node.output.dtype in ("int32", "int64")
        return node.inputs[0].dtype == "float32" and is_known

    def plan(self, node: Node) -> Plan:
        return Plan(Truncated(node.output.dtype), NO_CONSTANTS, node.inputs)
