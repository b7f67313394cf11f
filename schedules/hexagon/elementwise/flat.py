"""The kernel of ops in which each output depends on the items at its own place.

Operands and result share one layout, whatever it is, so the kernel walks flat vectors, 128 items
at a step, and padding is computed like the rest. A constant that varies only with the channel is
stored once, with its start repeated, and read from the channel at which the step begins.
"""

import abc
import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.family import Family
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import load_vectors
from tvm_qcom.schedules.hexagon.layout import CHUNK, Layout
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import favoured, spread
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import as_rows, ceil_div
from tvm_qcom.targets import Target

Step = Callable[..., Sequence[Expr]]
"""Makes the vectors of 128 results from the vectors of 128 items of each operand."""
NO_CONSTANTS = np.zeros(VECTOR, np.uint8)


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


class Operand(NamedTuple):
    """``period`` is the number of items after which it repeats, or 0 if it never does."""

    itemsize: int
    period: int


class Spec(NamedTuple):
    formula: Formula
    operands: tuple[Operand, ...]
    itemsize: int
    items: int
    unroll: int
    ordered: bool


def is_per_channel(tensor: Tensor) -> bool:
    """Whether an operand is a constant that needs no broadcast of its own."""
    return tensor.data is not None and tensor.size == as_rows(tensor.shape)[2]


class Flat(Family):
    """A family that gives a ``Plan`` for each of its nodes."""

    ordered: ClassVar[bool] = False
    """Whether its steps are put in packets in their own order: see ``Builder``."""

    @abc.abstractmethod
    def plan(self, node: Node) -> Plan:
        """How the node is computed."""

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        narrow = max(tensor.itemsize for tensor in (node.inputs[0], node.output)) == 1
        return [Knobs(unroll) for unroll in ((4, 8, 2, 1) if narrow else (1, 2))]

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (formula, constants, operands), out = self.plan(node), node.output
        layout = _layout(program, node)
        items, pitch = math.prod(layout), as_rows(layout)[2]
        unroll = max(min(knobs.unroll, items // VECTOR), 1)
        reads, kinds = [], []
        for operand in operands:
            if isinstance(operand, Tensor) and is_per_channel(operand):
                operand = np.asarray(operand.data)
            if isinstance(operand, Tensor):
                reads.append(spread(program, operand, out.shape, layout))
                kinds.append(Operand(operand.itemsize, 0))
            else:
                channels = np.resize(operand, pitch if operand.size > 1 else 1)
                reads.append(program.constant(np.resize(channels, channels.size + unroll * VECTOR)))
                kinds.append(Operand(operand.itemsize, channels.size))
        result = program.write(out, layout)
        spec = Spec(formula, tuple(kinds), out.itemsize, items, unroll, self.ordered)
        program.launch(Kernel(flat, spec), [*reads, program.constant(constants)], [result])


def _layout(program: HexagonProgram, node: Node) -> Layout:
    """An input's layout. If the result is wider and wanted plain, the narrow side is copied."""
    out, wanted = node.output, favoured(program, node.output)
    whole = [t for t in node.inputs if t.shape == out.shape and t.data is None]
    if not whole or (whole[0].itemsize < out.itemsize and wanted == out.shape):
        return wanted
    return max(map(program.layout, whole), key=lambda layout: as_rows(layout)[2] % CHUNK == 0)


def _load(b: Builder, buffer: Any, operand: Operand, first: Expr, steps: int) -> list[list[Expr]]:
    """An operand's vectors for each of some steps, from step number ``first``."""
    size, period = operand
    if period and VECTOR % period == 0:
        return [load_vectors(b, buffer, size)] * steps
    unit = math.gcd(period, VECTOR)
    if period:
        first = b.divmod(first * (VECTOR // unit), period // unit)[1]
    vectors = [b.load(buffer, first * unit * size + i * VECTOR) for i in range(steps * size)]
    return [vectors[i : i + size] for i in range(0, len(vectors), size)]


def flat(spec: Spec) -> Any:
    """A task is ``unroll`` steps. The last one moves back to overlap the one before."""
    b = Builder(ordered=spec.ordered)
    *buffers, constants, result = b.buffers(*("operand" for _ in spec.operands), "table", "result")
    operands = list(zip(buffers, spec.operands, strict=True))
    step, steps = spec.formula.start(b, constants), ceil_div(spec.items, VECTOR)
    past_the_end = steps * spec.itemsize - ceil_div(spec.items * spec.itemsize, VECTOR)

    def stream(buffer: Any, itemsize: int) -> Stream:
        width = spec.unroll * VECTOR * itemsize
        return Stream(buffer, spec.items * itemsize, lambda task: task * width, width)

    streams = [stream(buffer, kind.itemsize) for buffer, kind in operands if not kind.period]
    with tasks_for(b, ceil_div(steps, spec.unroll), steps * spec.formula.packets, streams) as task:
        first, last_first = task * spec.unroll, steps - spec.unroll
        first = b.clamp(first, None, last_first) if steps % spec.unroll else first
        loaded = [_load(b, buffer, kind, first, spec.unroll) for buffer, kind in operands]
        values = [vector for items in zip(*loaded, strict=True) for vector in step(*items)]
        for i, value in enumerate(values):
            is_inside = i < len(values) - past_the_end
            with contextlib.nullcontext() if is_inside else b.when(first < last_first):
                b.store(result, (first * spec.itemsize + i) * VECTOR, value)
    return b.finish()
