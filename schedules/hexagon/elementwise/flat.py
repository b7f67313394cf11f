"""The kernel of ops in which each output depends on the items at its own place.

Operands and result share one layout, whatever it is, so the kernel walks flat vectors, 128 items
at a step, and padding is computed like the rest. An operand that varies only with the channel,
such as a bias or the gate of a squeeze-and-excite block, is stored once, with its start repeated,
and read from the channel at which the step begins.

A kernel with a ``Limit`` also tests its results, all but those of the padding.
"""

import abc
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.faults import fail_above, magnitude_mask
from tvm_qcom.schedules.hexagon.lanes import load_vectors
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded, plain
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import favoured, spread
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import as_rows, ceil_div
from tvm_qcom.targets import Target

Step = Callable[..., Sequence[Expr]]
"""Makes the vectors of 128 results from the vectors of 128 items of each operand."""
NO_CONSTANTS = np.zeros(VECTOR, np.uint8)
_TESTED_AT_ONCE = 16
"""The vectors that share one comparison with a limit, in a kernel that does nothing else."""


class Formula(Hashable, Protocol):
    """The hashable part of an op: which instructions it takes."""

    @property
    def packets(self) -> int:
        """About how many a step takes."""

    def start(self, b: Builder, constants: Any) -> Step:
        """Load the constant vectors from their buffer."""


class Limit(NamedTuple):
    """The run fails with the message if a result, without its top bit, is greater than ``bits``."""

    bits: int
    message: str


class Plan(NamedTuple):
    """An operand that is an array has a value for each channel."""

    formula: Formula
    constants: np.ndarray
    operands: Sequence[Tensor | np.ndarray]
    limit: Limit | None = None


@dataclass(frozen=True)
class Knobs:
    unroll: int


class Operand(NamedTuple):
    """``period`` is the number of items after which it repeats, or 0 if it never does."""

    itemsize: int
    period: int


class FlatSpec(NamedTuple):
    formula: Formula
    operands: tuple[Operand, ...]
    itemsize: int
    items: int
    unroll: int
    ordered: bool
    limit: int | None = None
    """With one, the last operand masks the results, and the last buffer is the fault."""
    stores: bool = True


def is_per_channel(tensor: Tensor) -> bool:
    """Whether an operand needs no broadcast of its own."""
    return tensor.size == as_rows(tensor.shape)[2]


class Flat(HexagonFamily[Knobs]):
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
        plan, out, layout = self.plan(node), node.output, _layout(program, node)
        reads, spec = _prepare(program, plan, out, layout, knobs.unroll)
        writes = [program.write(out, layout), *_faults(program, plan)]
        program.launch(Kernel(flat, spec._replace(ordered=self.ordered)), reads, writes)


def launch_test(
    program: HexagonProgram, plan: Plan, tested: Tensor, itemsize: int, flag: Buffer | None = None
) -> None:
    """Launch a kernel whose results, of that size, are only held against the plan's limit.

    Given a ``flag``, it writes to that in place of a fault, and so does not fail the run.
    """
    results = Tensor(tested.name, tested.shape, f"int{8 * itemsize}")
    unroll = _TESTED_AT_ONCE // max(itemsize, tested.itemsize)
    reads, spec = _prepare(program, plan, results, program.padded_layout(tested), unroll)
    writes = [flag] if flag else _faults(program, plan)
    program.launch(Kernel(flat, spec._replace(stores=False)), reads, writes)


def _faults(program: HexagonProgram, plan: Plan) -> list[Buffer]:
    return [program.fault(plan.limit.message)] if plan.limit else []


def _prepare(
    program: HexagonProgram, plan: Plan, out: Tensor, layout: Padded, unroll: int
) -> tuple[list[Buffer], FlatSpec]:
    """What the kernel reads, and its spec."""
    items, pitch = layout.items, layout.pitch
    unroll = max(min(unroll, items // VECTOR), 1)
    rows, width, channels = as_rows(out.shape)
    repeated_pixels = 1 + ceil_div(unroll * VECTOR, max(pitch, 1))
    reads, kinds = [], []

    def repeat(period: np.ndarray) -> None:
        reads.append(program.constant(np.resize(period, period.size + unroll * VECTOR)))
        kinds.append(Operand(period.itemsize, period.size))

    for operand in plan.operands:
        if isinstance(operand, Tensor) and is_per_channel(operand) and operand.data is not None:
            operand = np.asarray(operand.data)
        if not isinstance(operand, Tensor):
            repeat(np.resize(operand, pitch if operand.size > 1 else 1))
        elif is_per_channel(operand) and repeated_pixels < rows * width:
            pixels = (*(1,) * (len(out.shape) - 2), repeated_pixels)
            reads.append(spread(program, operand, (*pixels, channels), Padded((*pixels, pitch))))
            kinds.append(Operand(operand.itemsize, pitch))
        else:
            reads.append(spread(program, operand, out.shape, layout))
            kinds.append(Operand(operand.itemsize, 0))
    if plan.limit:
        repeat(_padding_mask(out, layout))
    limit = plan.limit.bits if plan.limit else None
    spec = FlatSpec(plan.formula, tuple(kinds), out.itemsize, items, unroll, False, limit)
    return [*reads, program.constant(plan.constants)], spec


def _padding_mask(tensor: Tensor, layout: Padded) -> np.ndarray:
    """One period of a mask that keeps the magnitudes of the tensor's items, and drops padding."""
    (_, width, channels), padded_width, pitch = as_rows(tensor.shape), layout.width, layout.pitch
    period = (
        (padded_width, pitch) if padded_width > width else (1, pitch if pitch > channels else 1)
    )
    mask = np.zeros(period, f"int{8 * tensor.itemsize}")
    mask[:width, :channels] = magnitude_mask(tensor.itemsize)
    return mask.ravel()


def _layout(program: HexagonProgram, node: Node) -> Padded:
    """An input's layout. If the result is wider and wanted plain, the narrow side is copied."""
    out, wanted = node.output, favoured(program, node.output)
    whole = [t for t in node.inputs if t.shape == out.shape and t.data is None]
    if not whole or (whole[0].itemsize < out.itemsize and wanted == plain(out)):
        return wanted
    return max(map(program.padded_layout, whole), key=lambda layout: layout.pitch % CHUNK == 0)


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


def flat(spec: FlatSpec) -> Any:
    """A task is ``unroll`` steps. The last one moves back to overlap the one before."""
    b = Builder(ordered=spec.ordered)
    *buffers, constants = b.buffers(*("operand" for _ in spec.operands), "table")
    result = b.buffers("result")[0] if spec.stores else None
    fault = None if spec.limit is None else b.buffers("fault")[0]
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
        masks = [] if spec.limit is None else [mask for each in loaded.pop() for mask in each]
        values = [vector for items in zip(*loaded, strict=True) for vector in step(*items)]
        if spec.limit is not None:
            inside = _inside_the_tensor(b, spec, masks, first < last_first)
            fail_above(b, fault, [*zip(values, inside, strict=True)], spec.limit, spec.itemsize)
        # A branch would keep the loop from being pipelined. So vectors past the end are stored
        # first, in the place of the last one, which then overwrites them.
        stored, inside_count = list(enumerate(values)) * spec.stores, len(values) - past_the_end
        last = steps * spec.itemsize - past_the_end - 1
        for i, value in stored[inside_count:]:
            b.store(result, b.clamp(first * spec.itemsize + i, None, last) * VECTOR, value)
        for i, value in stored[:inside_count]:
            b.store(result, (first * spec.itemsize + i) * VECTOR, value)
    return b.finish()


def _inside_the_tensor(b: Builder, spec: FlatSpec, masks: list[Expr], is_early: Expr) -> list[Expr]:
    """A task's masks, without the lanes of the last task that lie past the tensor's end."""
    spare_items = -spec.items % VECTOR
    end = (spec.unroll * VECTOR - spare_items) * spec.itemsize
    kept = masks[: end // VECTOR]
    for i in range(len(kept), len(masks)):
        early = b.splat(b.let(tirx.Select(is_early, -1, 0)))
        used = end - i * VECTOR
        lanes = b.vmux(b.first_bytes(used), b.splat(-1), early) if used > 0 else early
        kept.append(b.vand(masks[i], lanes))
    return kept
