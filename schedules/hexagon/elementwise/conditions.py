"""Comparisons, and the logic and the select that follow them. A boolean is a byte that is 0 or 1.

Floats are compared as integers that sort as they do, which is exact and which every HVX has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Plan, Step
from tvm_qcom.schedules.hexagon.lanes import SUFFIX, resize_items, shuffle

_INTEGERS = {"float32": "int32", "float16": "int16"}
_HOLDS_FOR = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "=",
    "not_equal": "<>",
}


Test = Callable[[Builder, Expr, Expr], Expr]


def function_of(node: Node) -> tuple[str, list[Tensor | np.ndarray]]:
    """The node's function and operands. A cast to a boolean is a comparison with zero."""
    x = node.inputs[0]
    if node.op == "cast" and node.output.dtype == "bool":
        return "not_equal", [x, np.zeros(1, x.dtype)]
    return node.fn, list(node.inputs)


def compares(node: Node) -> bool:
    return function_of(node)[0] in _HOLDS_FOR


def holds(b: Builder, fn: str, x: Expr, y: Expr, equal: Test, greater: Test) -> Expr:
    """A comparison's mask, from either test. Two outcomes are the opposite of the third."""
    outcomes = set(_HOLDS_FOR[fn])
    (tested,) = outcomes if len(outcomes) == 1 else set("<=>") - outcomes
    mask = equal(b, x, y) if tested == "=" else greater(b, *((x, y) if tested == ">" else (y, x)))
    return mask if tested in outcomes else b.pred_not(mask)


def as_booleans(b: Builder, masks: Sequence[Expr], dtype: str) -> list[Expr]:
    """From masks of values of that type."""
    return resize_items(b, [b.vandqrt(mask, 0x01010101) for mask in masks], dtype, 1)


class Comparison(NamedTuple):
    fn: str
    dtype: str
    packets: int = 20

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        def step(xs: Sequence[Expr], ys: Sequence[Expr]) -> Sequence[Expr]:
            masks = [self._mask(b, x, y) for x, y in zip(xs, ys, strict=True)]
            return as_booleans(b, masks, self.dtype)

        return step

    def _mask(self, b: Builder, x: Expr, y: Expr) -> Expr:
        if self.dtype not in _INTEGERS:
            return self._holds(b, x, y, self.dtype)
        integer, zero = _INTEGERS[self.dtype], b.splat(0)
        greater, subtract = (getattr(b, name + SUFFIX[integer]) for name in ("vgt", "vsub"))
        sizes = [b.vand(value, b.splat(np.iinfo(integer).max, integer)) for value in (x, y)]
        first, second = (
            b.vmux(greater(zero, value), subtract(zero, size), size)
            for value, size in zip((x, y), sizes, strict=True)
        )
        is_nan = b.pred_or(*(greater(size, b.splat(np.inf, self.dtype)) for size in sizes))
        mask = self._holds(b, first, second, integer)
        return b.pred_or(mask, is_nan) if self.fn == "not_equal" else b.pred_and_n(mask, is_nan)

    def _holds(self, b: Builder, x: Expr, y: Expr, dtype: str) -> Expr:
        def test(name: str) -> Test:
            return lambda b, *operands: getattr(b, name)(*operands)

        return holds(b, self.fn, x, y, test(f"veq{SUFFIX[dtype][-1]}"), test(f"vgt{SUFFIX[dtype]}"))


class Compare(Flat):
    name = "compare"
    ops = ("binary", "cast")

    def applies(self, node: Node) -> bool:
        dtype = node.inputs[0].dtype
        are_plain = all(tensor.dtype == dtype and not tensor.quant for tensor in node.inputs)
        return compares(node) and are_plain and dtype in (*SUFFIX, *_INTEGERS)

    def plan(self, node: Node) -> Plan:
        fn, operands = function_of(node)
        return Plan(Comparison(fn, node.inputs[0].dtype), NO_CONSTANTS, operands)


class Connective(NamedTuple):
    fn: str
    packets: int = 3

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        return lambda xs, ys: list(map(b.vand if self.fn == "logical_and" else b.vor, xs, ys))


class Logic(Flat):
    name = "logic"
    ops = ("binary",)

    def applies(self, node: Node) -> bool:
        return node.fn in ("logical_and", "logical_or")

    def plan(self, node: Node) -> Plan:
        return Plan(Connective(node.fn), NO_CONSTANTS, node.inputs)


class Mux(NamedTuple):
    packets: int = 12

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        def step(flags: Sequence[Expr], xs: Sequence[Expr], ys: Sequence[Expr]) -> Sequence[Expr]:
            for_each_byte = shuffle(b, [flags[0]] * len(xs), 1)
            masks = [b.vgtub(vector, b.splat(0)) for vector in for_each_byte]
            return list(map(b.vmux, masks, xs, ys))

        return step


class Select(Flat):
    name = "select"
    ops = ("select",)

    def plan(self, node: Node) -> Plan:
        return Plan(Mux(), NO_CONSTANTS, node.inputs)
