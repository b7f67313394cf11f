"""Arithmetic and comparisons on int64, in which exported models compute their indices.

HVX has no 64-bit lanes. So two vectors of 32 values are dealt into one of their low words and one
of their high words, on which each operation takes a few instructions. Results wrap around.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, fixed_point
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.conditions import (
    as_booleans,
    compares,
    function_of,
    holds,
)
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Plan, Step
from tvm_qcom.schedules.hexagon.elementwise.words import low_product


class Long(NamedTuple):
    low: Expr
    high: Expr


def split(b: Builder, vectors: Sequence[Expr]) -> list[Long]:
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return [Long(*b.deinterleave(*pair, 4)) for pair in pairs]


def joined(b: Builder, longs: Sequence[Long]) -> list[Expr]:
    """Undo ``split``."""
    return [vector for value in longs for vector in b.interleave(value.low, value.high, 4)]


def add(b: Builder, x: Long, y: Long) -> Long:
    low = b.vaddw(x.low, y.low)
    minus_carry = b.vandqrt(b.vgtuw(x.low, low), -1)
    return Long(low, b.vsubw(b.vaddw(x.high, y.high), minus_carry))


def sub(b: Builder, x: Long, y: Long) -> Long:
    minus_borrow = b.vandqrt(b.vgtuw(y.low, x.low), -1)
    return Long(b.vsubw(x.low, y.low), b.vaddw(b.vsubw(x.high, y.high), minus_borrow))


def _mul(b: Builder, x: Long, y: Long) -> Long:
    """The low words are multiplied as signed ones, so their top bits carry into the high words."""
    low, high = b.halves(b.vmpyowh_64_acc(b.vmpyewuh_64(x.low, y.low), x.low, y.low))
    for first, second in ((x, y), (y, x)):
        upper = b.vaddw(first.high, b.vlsrw(first.low, 31))
        high = b.vaddw(high, low_product(b, upper, second.low))
    return Long(low, high)


def _greater(b: Builder, x: Long, y: Long) -> Expr:
    return b.vgtw_or(b.veqw_and(b.vgtuw(x.low, y.low), x.high, y.high), x.high, y.high)


def _equal(b: Builder, x: Long, y: Long) -> Expr:
    return b.veqw_and(b.veqw(x.low, y.low), x.high, y.high)


def _choose(b: Builder, mask: Expr, x: Long, y: Long) -> Long:
    return Long(b.vmux(mask, x.low, y.low), b.vmux(mask, x.high, y.high))


def _clip(b: Builder, x: Long, low: Long, high: Long) -> Long:
    return FUNCTIONS["minimum"](b, FUNCTIONS["maximum"](b, x, low), high)


FUNCTIONS: dict[str, Callable[..., Long]] = {
    "add": add,
    "sub": sub,
    "mul": _mul,
    "maximum": lambda b, x, y: _choose(b, _greater(b, x, y), x, y),
    "minimum": lambda b, x, y: _choose(b, _greater(b, x, y), y, x),
    "clip": _clip,
}


class Function(NamedTuple):
    fn: str
    packets: int = 30

    def start(self, b: Builder, constants: Any) -> Step:
        def step(*operands: Sequence[Expr]) -> Sequence[Expr]:
            values = zip(*(split(b, vectors) for vectors in operands), strict=True)
            if self.fn in FUNCTIONS:
                return joined(b, [FUNCTIONS[self.fn](b, *each) for each in values])
            masks = [holds(b, self.fn, x, y, _equal, _greater) for x, y in values]
            return as_booleans(b, masks, "int32")

        return step


class Longs(Flat):
    name = "longs"
    ops = ("add", "sub", "mul", "binary", "clip", "cast")

    def applies(self, node: Node) -> bool:
        are_plain = all(tensor.dtype == "int64" and not tensor.quant for tensor in node.inputs)
        keeps_type = node.output.dtype == "int64" and (node.op == "clip" or not node.clamp)
        return are_plain and (compares(node) or (node.fn in FUNCTIONS and keeps_type))

    def plan(self, node: Node) -> Plan:
        fn, operands = function_of(node)
        if node.op == "clip":
            operands += [np.array([bound], "int64") for bound in fixed_point.output_range(node)]
        return Plan(Function(fn), NO_CONSTANTS, operands)
