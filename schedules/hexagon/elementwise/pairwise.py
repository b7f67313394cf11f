"""Quantized add, sub, mul and squared difference of 8-bit tensors.

They are ``flat`` kernels. Most adds take the 16-bit form of ``adder``, and most muls that of
``magnitudes``. The rest is computed on 32-bit lanes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.arithmetic import (
    add_multipliers,
    has_huge_operand,
    mul_multiplier,
    pairwise_rounding,
    squared_difference_multipliers,
)
from tvm_qcom.graph.fixed_point import split_multiplier
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.adder import Adder
from tvm_qcom.schedules.hexagon.elementwise.flat import Flat, Knobs, Plan, Step
from tvm_qcom.schedules.hexagon.elementwise.magnitudes import Magnitudes
from tvm_qcom.schedules.hexagon.requantize import Narrow, Rescale, Stored, splats
from tvm_qcom.targets import Target

_MOST_RATIO_BESIDE_HUGE = 2**10
"""A huge operand saturates in its 32-bit lane, at 2**28 or more. That still decides the sum if the
other operand is below 2**26: 8 bits of value and 8 guard bits, times this ratio of scales."""


class InWords(NamedTuple):
    """The op's own formula, step by step, on 32-bit lanes. The last rescale is the output's."""

    op: str
    shift: int
    signed: tuple[bool, ...]
    rescales: tuple[Rescale, ...]
    narrow: Narrow

    @classmethod
    def plan(cls, node: Node) -> tuple["InWords", np.ndarray]:
        op, stored = node.fn, Stored.of(node)
        multipliers = add_multipliers if op in ("add", "sub") else squared_difference_multipliers
        shift, *reals = (0, mul_multiplier(node)) if op == "mul" else multipliers(node)
        negatives = [True] * (len(reals) - 1) + [stored.has_negatives]
        plans = [
            Rescale.plan(*split_multiplier(real), pairwise_rounding(node), signed)
            for real, signed in zip(reals, negatives, strict=True)
        ]
        narrow, last = Narrow.plan(stored)
        zero_points = splats(np.array([tensor.zero_point for tensor in node.inputs], np.int16))
        constants = np.concatenate([zero_points, *(splats(rows) for _, rows in plans), last])
        signed = tuple(tensor.dtype == "int8" for tensor in node.inputs)
        return cls(op, shift, signed, tuple(step for step, _ in plans), narrow), constants

    def load(self, b: Builder, buffer: tirx.Buffer, offset: Expr) -> Sequence[Sequence[Expr]]:
        counts = [2, *(step.constants for step in self.rescales), self.narrow.constants]
        vectors = (b.load(buffer, offset + VECTOR * i) for i in range(sum(counts)))
        return [[next(vectors) for _ in range(count)] for count in counts]

    def apply(self, b: Builder, x: Expr, y: Expr, constants: Sequence[Sequence[Expr]]) -> Expr:
        zero_points, *factors, last = constants
        first, second = (
            [b.vsubh(half, zero) for half in b.halves((b.vsb if signed else b.vzb)(value))]
            for value, signed, zero in zip((x, y), self.signed, zero_points, strict=True)
        )
        if self.op == "mul":
            even, odd = (b.halves(b.vmpyhv(*pair)) for pair in zip(first, second, strict=True))
        else:
            terms = zip((first, second), self.rescales, factors, strict=False)
            scaled = [[self._scaled(b, x, step, by) for x in halves] for halves, step, by in terms]
            join = b.vaddw if self.op == "add" else b.vsubw
            even, odd = (tuple(map(join, *pair)) for pair in zip(*scaled, strict=True))
        sums = [even[0], odd[0], even[1], odd[1]]
        if self.op == "squared_difference":  # A difference has at most 16 bits.
            sums = [b.vmpyiewuh(size, size) for size in map(b.vabsw, sums)]
        doubled = [self.rescales[-1].doubled(b, value, factors[-1]) for value in sums]
        return self.narrow.apply(b, doubled, last, dealt=True)

    def _scaled(self, b: Builder, half: Expr, step: Rescale, by: Sequence[Expr]) -> list[Expr]:
        return [step.apply(b, b.vaslw(word, self.shift), by) for word in b.halves(b.vsh(half))]


class Pairs(NamedTuple):
    """Any way to combine two vectors, as the formula of a flat kernel."""

    way: Adder | Magnitudes | InWords

    @property
    def packets(self) -> int:
        """Two for each level of a linear form, or eight for each of two or three rescales."""
        return 20 if isinstance(self.way, InWords) else 8

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        loaded: Any = self.way.load(b, constants, 0)  # Each way takes what it loads.
        return lambda x, y: [self.way.apply(b, x[0], y[0], loaded)]


def is_quantized_bytes(node: Node) -> bool:
    tensors = (*node.inputs, node.output)
    return bool(node.output.quant) and all(t.is_8_bit for t in tensors)


def is_pairwise(node: Node) -> bool:
    """Whether the node is one of the four ops, on quantized bytes."""
    return node.fn in ("add", "sub", "mul", "squared_difference") and is_quantized_bytes(node)


class Pairwise(Flat):
    name = "pairwise"
    ops = ("add", "sub", "mul", "binary")
    ordered = True

    def applies(self, node: Node) -> bool:
        return is_pairwise(node)

    def refusal(self, node: Node, target: Target) -> str | None:
        if any(t.channel_axis is not None for t in node.inputs):
            return "an operand has a scale for each channel"
        if node.op in ("add", "sub") and has_huge_operand(node):
            smaller = min(tensor.scale for tensor in node.inputs)
            if smaller > _MOST_RATIO_BESIDE_HUGE * node.output.scale:
                return "the scales of both operands are too far above the output's"
        return None

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        if Magnitudes.plan(node):
            return [Knobs(unroll) for unroll in (8, 4, 2, 1)]
        return [Knobs(unroll) for unroll in ((4, 2, 6, 8) if Adder.plan(node) else (2, 1))]

    def plan(self, node: Node) -> Plan:
        way, constants = Adder.plan(node) or Magnitudes.plan(node) or InWords.plan(node)
        return Plan(Pairs(way), constants, node.inputs)
