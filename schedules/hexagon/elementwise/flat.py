"""The kernel of ops in which each output depends on the items at its own place.

Operands and result share one layout, whatever it is, so the kernel walks flat vectors, 128 items
at a step, and padding is computed like the rest. A constant that varies only with the channel is
stored once, with its start repeated, and read from the channel at which the step begins.
"""

import abc
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.family import Family
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.pairwise import is_per_channel
from tvm_qcom.schedules.hexagon.lanes import tasks_for
from tvm_qcom.schedules.hexagon.layout import Layout, as_rows, ceil_div
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import favoured, spread
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.targets import Target

Step = Callable[..., Sequence[Expr]]
"""Makes the vectors of 128 results from the vectors of 128 items of each operand."""


class Formula(Hashable, Protocol):
    """The hashable part of an op: which instructions it takes."""

    @property
    def packets(self) -> int:
        """About how many a step takes."""

    def start(self, b: Builder, constants: Any) -> Step:
        """Load the constant vectors from their buffer."""


class Plan(NamedTuple):
    """An operand that is an array has a value for each channel."""

    formula: Formula
    constants: np.ndarray
    operands: Sequence[Tensor | np.ndarray]


@dataclass(frozen=True)
class Knobs:
    unroll: int


class Spec(NamedTuple):
    """``operands`` has each one's item size, and its period in items or 0."""

    formula: Formula
    operands: tuple[tuple[int, int], ...]
    itemsize: int
    vectors: int
    unroll: int


class Flat(Family):
    """A family that gives a ``Plan`` for each of its nodes."""

    @abc.abstractmethod
    def plan(self, node: Node) -> Plan:
        """How the node is computed."""

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        narrow = max(tensor.itemsize for tensor in (node.inputs[0], node.output)) == 1
        return [Knobs(unroll) for unroll in ((4, 8, 2, 1) if narrow else (1, 2))]

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (formula, constants, operands), out = self.plan(node), node.output
        layout = _layout(program, node)
        reads, kinds, pitch = [], [], as_rows(layout)[2]
        for operand in operands:
            if isinstance(operand, Tensor) and is_per_channel(operand):
                operand = np.asarray(operand.data)
            if isinstance(operand, Tensor):
                reads.append(spread(program, operand, out.shape, layout))
                kinds.append((operand.itemsize, 0))
            else:
                channels = np.resize(operand, pitch if operand.size > 1 else 1)
                reads.append(program.constant(np.resize(channels, channels.size + VECTOR)))
                kinds.append((operand.itemsize, channels.size))
        result = program.write(out, layout)
        vectors = ceil_div(result.nbytes, VECTOR)
        unroll = max(min(knobs.unroll, vectors // out.itemsize), 1)
        spec = Spec(formula, tuple(kinds), out.itemsize, vectors, unroll)
        program.launch(Kernel(flat, spec), [*reads, program.constant(constants)], [result])


def _layout(program: HexagonProgram, node: Node) -> Layout:
    """An input's layout. If the result is wider and wanted plain, the narrow side is copied."""
    out, wanted = node.output, favoured(program, node.output)
    whole = [t for t in node.inputs if t.shape == out.shape and t.data is None]
    if not whole or (whole[0].itemsize < out.itemsize and wanted == out.shape):
        return wanted
    return program.layout(whole[0])


def flat(spec: Spec) -> Any:
    b = Builder()
    *operands, constants, result = b.buffers(*("operand" for _ in spec.operands), "table", "result")
    step, steps = spec.formula.start(b, constants), ceil_div(spec.vectors, spec.itemsize)
    last_vectors = spec.vectors - (steps - 1) * spec.itemsize

    def load(buffer: Any, itemsize: int, period: int, index: Expr) -> list[Expr]:
        unit = math.gcd(period, VECTOR)
        first = b.divmod(index * (VECTOR // unit), period // unit)[1] if period else index
        first = 0 if unit == period else first
        return [b.load(buffer, first * unit * itemsize + i * VECTOR) for i in range(itemsize)]

    with tasks_for(b, ceil_div(steps, spec.unroll), steps * spec.formula.packets) as task:
        start = b.clamp(task * spec.unroll, None, steps - spec.unroll)
        kinds = list(zip(operands, spec.operands, strict=True))
        loaded = [[load(of, *kind, start + i) for of, kind in kinds] for i in range(spec.unroll)]
        values = [vector for items in loaded for vector in step(*items)]
        safe = len(values) - spec.itemsize + last_vectors
        for i, value in enumerate(values[:safe]):
            b.store(result, (start * spec.itemsize + i) * VECTOR, value)
        with b.when(start < steps - spec.unroll):
            for i, value in enumerate(values[safe:], safe):
                b.store(result, (start * spec.itemsize + i) * VECTOR, value)
    return b.finish()
