"""Division of int32 or int64 by a constant, as when a flat index is cut into a row and a class.

It is long division, with digits so short that a remainder and the next digit fit 31 bits. Each
step's quotient comes from a product with the divisor's inverse, and is at most one too small.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.functions import DIVISIONS
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise import longs
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Plan, Step
from tvm_qcom.schedules.hexagon.elementwise.longs import Long
from tvm_qcom.schedules.hexagon.elementwise.words import low_product
from tvm_qcom.targets import Target

_GREATEST_DIVISORS = {16: 1 << 15, 8: 1 << 23}
"""By the bits of a digit."""


class ByConstant(NamedTuple):
    fn: str
    is_long: bool
    digit_bits: int
    packets: int = 100

    def start(self, b: Builder, constants: Any) -> Step:
        def step(values: Sequence[Expr], *rest: Sequence[Expr]) -> Sequence[Expr]:
            divisor, inverse = (vectors[0] for vectors in rest)
            if self.is_long:
                results = [self._apply(b, x, divisor, inverse) for x in longs.split(b, values)]
                return longs.joined(b, results)
            widened = (Long(word, b.vasrw(word, 31)) for word in values)
            return [self._apply(b, x, divisor, inverse).low for x in widened]

        return step

    def _apply(self, b: Builder, x: Long, divisor: Expr, inverse: Expr) -> Long:
        """For a negative x, the floor of x / d is ~(~x / d), and ~x is not negative."""
        sign, zero = b.vasrw(x.high, 31), b.splat(0)
        high, rest = zero, zero
        if self.is_long:
            high, rest = self._divide(b, rest, b.vxor(x.high, sign), divisor, inverse)
        low, rest = self._divide(b, rest, b.vxor(x.low, sign), divisor, inverse)
        rest = b.vaddw(b.vxor(rest, sign), b.vand(divisor, sign))
        floor = Long(b.vxor(low, sign), b.vxor(high, sign))
        if self.fn == "div":  # It rounds towards zero.
            return longs.add(b, floor, Long(b.vand(b.vminw(rest, b.splat(1)), sign), zero))
        return floor if self.fn == "floor_div" else Long(rest, zero)

    def _divide(
        self, b: Builder, rest: Expr, word: Expr, divisor: Expr, inverse: Expr
    ) -> tuple[Expr, Expr]:
        """The quotient and the remainder, after one more unsigned word has been brought down."""
        quotient, bits = b.splat(0), self.digit_bits
        for shift in range(32 - bits, -1, -bits):
            digit = b.vand(b.vlsrw(word, shift), b.splat((1 << bits) - 1))
            part = b.vaslw_acc(digit, rest, bits)
            guess = b.vmpyowh_sacc(b.vmpyewuh(part, inverse), part, inverse)
            rest = b.vsubw(part, low_product(b, guess, divisor))
            is_right = b.vgtw(divisor, rest)
            rest = b.vmux(is_right, rest, b.vsubw(rest, divisor))
            guess = b.vmux(is_right, guess, b.vaddw(guess, b.splat(1)))
            quotient = b.vaslw_acc(guess, quotient, bits)
        return quotient, rest


class Division(Flat):
    name = "division"
    ops = ("binary",)

    def applies(self, node: Node) -> bool:
        are_plain = all(t.dtype in ("int32", "int64") and not t.quant for t in node.inputs)
        return node.fn in DIVISIONS and are_plain

    def refusal(self, node: Node, target: Target) -> str | None:
        given, greatest = node.inputs[1].data, max(_GREATEST_DIVISORS.values())
        if given is None or given.size != 1 or not 1 <= given.item() <= greatest:
            return f"its divisor is not one constant from 1 to {greatest:,}"
        return None

    def plan(self, node: Node) -> Plan:
        x, divisor = node.inputs[0], int(np.asarray(node.inputs[1].data).item())
        bits = max(bits for bits, greatest in _GREATEST_DIVISORS.items() if divisor <= greatest)
        numbers = [np.array([number], "int32") for number in (divisor, (2**31 - 1) // divisor)]
        return Plan(ByConstant(node.fn, x.itemsize == 8, bits), NO_CONSTANTS, [x, *numbers])
