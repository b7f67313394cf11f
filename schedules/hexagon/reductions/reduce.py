"""8-bit means, sums, extremes and their places, over any axes, and pools over the whole image.

See ``lines`` for the walk. A sum keeps four vectors of 32-bit lanes, each of which takes every
fourth byte by a ``vrmpy`` with a one and three zeros: two packets for 128 values. An extreme and
its place take one or two.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, fixed_point
from tvm_qcom.graph.arithmetic import reduce_multiplier
from tvm_qcom.schedules.family import Family
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import (
    SUFFIX,
    extreme,
    fold,
    load_vectors,
    resize_items,
    shuffle,
    tasks_for,
)
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.reductions import average, lines
from tvm_qcom.schedules.hexagon.reductions.lines import Knobs, Walk
from tvm_qcom.schedules.hexagon.repitch import deliver
from tvm_qcom.schedules.hexagon.requantize import Clamp, Narrow, Rescale, splats
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.targets import Target

_MOST_SUMMED = 1 << 23


def _axes(node: Node) -> Sequence[int]:
    if node.op == "arg_reduce":
        return [node.attrs["axis"] % len(node.inputs[0].shape)]
    return tuple(node.attrs["axes"]) if node.op == "reduce" else (1, 2)


def _count(node: Node) -> int:
    return math.prod(node.inputs[0].shape[axis] for axis in _axes(node))


def _fn(node: Node) -> str:
    return str(node.attrs.get("fn", "max" if node.op == "max_pool2d" else "mean"))


class Reduce(Family):
    name = "reduce"
    ops = ("reduce", "arg_reduce", "avg_pool2d", "max_pool2d")

    def applies(self, node: Node) -> bool:
        x, out = node.inputs[0], node.output
        if x.itemsize > 1 or not x.size or (x.quant and x.quant.axis is not None):
            return False
        if node.op == "arg_reduce":
            return out.dtype in ("int32", "int64")
        if node.op != "reduce":
            whole = tuple(node.attrs["window"]) == x.shape[1:3] and not any(node.attrs["padding"])
            return whole and out.itemsize == 1
        if _fn(node) in ("max", "min"):
            return out.dtype == x.dtype
        return _fn(node) != "prod" and bool(x.quant) and out.itemsize == 1

    def refusal(self, node: Node, target: Target) -> str | None:
        most = average.MOST_VALUES if node.op == "avg_pool2d" else _MOST_SUMMED
        if _fn(node) in ("mean", "sum") and _count(node) >= most:
            return f"it adds up {most} values or more"
        return None

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        return lines.candidates(node.inputs[0], _axes(node), 2, 60)

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (x,), out, axes, fn = node.inputs, node.output, _axes(node), _fn(node)
        if node.op == "arg_reduce":
            walked = lines.arrange(program, x, axes, knobs, folds=1)
            kernel = Kernel(arg_extreme, (walked.walk, fn, x.dtype, out.itemsize))
            constants = np.arange(VECTOR, dtype=np.int32)
        elif fn in ("max", "min"):
            walked, (clamp, constants) = lines.arrange(program, x, axes, knobs), Clamp.plan(node)
            kernel = Kernel(extremes, (walked.walk, fn, clamp))
        else:
            walked, (scaling, constants) = lines.arrange(program, x, axes, knobs), _plan_sum(node)
            kernel = Kernel(sums, (walked.walk, x.dtype, scaling))
        result = Buffer(walked.walk.tasks * VECTOR * out.itemsize)
        program.launch(kernel, [*walked.reads, program.constant(constants)], [result])
        deliver(program, out, result, lines.output_strides(walked, axes, out))


class Scaling(NamedTuple):
    rescale: Rescale
    narrow: Narrow


def _plan_sum(node: Node) -> tuple[Scaling, np.ndarray]:
    """The constants are what is added to a sum of unsigned bytes, then those of the two steps."""
    x, count = node.inputs[0], _count(node)
    if node.op == "reduce":
        centre, (narrow, last) = x.zero_point, Narrow.plan(node)
        rescale, factors = Rescale.plan(*reduce_multiplier(node))
    else:
        centre, (narrow, last) = average.centre(node), average.plan_narrow(node)
        rescale, factors = average.plan_division(node, count)
    offset = np.array([(fixed_point.limits(x.dtype)[0] - centre) * count], np.int32)
    return Scaling(rescale, narrow), np.concatenate([splats(offset), splats(factors), last])


def sums(spec: tuple[Walk, str, Scaling]) -> Any:
    walk, dtype, (rescale, narrow) = spec
    b = Builder()
    *reads, constants, result = b.buffers("source", "table", "constants", "result")
    offset, *factors = load_vectors(b, constants, 1 + rescale.constants)
    last = load_vectors(b, constants, narrow.constants, 1 + rescale.constants)
    planes, flip = min(walk.fold, 4), b.splat(0x80, "uint8")
    ones = [sum(1 << 8 * byte for byte in range(plane, 4, planes)) for plane in range(planes)]

    def add(x: Expr, mask: Expr | None, _: Expr, totals: Sequence[Expr]) -> list[Expr]:
        x = b.vxor(x, flip) if dtype == "int8" else x
        x = x if mask is None else b.vandvqv(mask, x)
        return [b.vrmpyub_acc(total, x, one) for total, one in zip(totals, ones, strict=True)]

    with tasks_for(b, walk.tasks, 3 * walk.loads + 30 * walk.tasks) as task:
        totals = walk.visit(b, reads, task, [b.splat(0)] * planes, add)
        totals = [b.vaddw(fold(b, b.vaddw, total, max(walk.fold, 4)), offset) for total in totals]
        doubled = [rescale.doubled(b, total, factors) for total in totals] * (4 // planes)
        b.store(result, task * VECTOR, narrow.apply(b, doubled, last, dealt=True))
    return b.finish()


def worst(b: Builder, fn: str, dtype: str) -> Expr:
    """The 8-bit value that changes no "max" or "min"."""
    return b.lvsplatb(int(fixed_point.limits(dtype)[fn == "min"]))


def line_extremes(
    b: Builder, walk: Walk, reads: Sequence[Any], task: Expr, fn: str, dtype: str
) -> Expr:
    """The "max" or "min" of each of a task's lines, in all of that line's lanes."""
    better, start = functools.partial(extreme, b, fn, dtype), worst(b, fn, dtype)

    def step(x: Expr, mask: Expr | None, _: Expr, state: Sequence[Expr]) -> list[Expr]:
        return [better(state[0], x if mask is None else b.vmux(mask, x, start))]

    return fold(b, better, walk.visit(b, reads, task, [start], step, 8)[0], walk.fold)


def extremes(spec: tuple[Walk, str, Clamp]) -> Any:
    walk, fn, clamp = spec
    b = Builder()
    *reads, constants, result = b.buffers("source", "table", "constants", "result")
    ends = load_vectors(b, constants, clamp.constants)
    with tasks_for(b, walk.tasks, 2 * walk.loads + 10 * walk.tasks) as task:
        best = line_extremes(b, walk, reads, task, fn, clamp.dtype)
        b.store(result, task * VECTOR, clamp.apply(b, best, ends))
    return b.finish()


def arg_extreme(spec: tuple[Walk, str, str, int]) -> Any:
    """Each lane keeps its best value and the bytes of the step that first had it."""
    walk, fn, dtype, itemsize = spec
    b = Builder()
    *reads, lane_numbers, result = b.buffers("source", "table", "lane_numbers", "result")
    better, start, zero = functools.partial(extreme, b, fn, dtype), worst(b, fn, dtype), b.splat(0)
    digits = max(((walk.steps - 1).bit_length() + 7) // 8, 1)

    def step(x: Expr, mask: Expr | None, i: Expr, state: Sequence[Expr]) -> list[Expr]:
        (best, *places), x = state, x if mask is None else b.vmux(mask, x, start)
        wins = getattr(b, f"vgt{SUFFIX[dtype]}")(*((x, best) if fn == "max" else (best, x)))
        places = [b.vmux(wins, b.lvsplatb(i >> 8 * k), old) for k, old in enumerate(places)]
        return [better(best, x), *places]

    with tasks_for(b, walk.tasks, 2 * walk.loads + 20 * walk.tasks) as task:
        best, *places = walk.visit(b, reads, task, [start, *[zero] * digits], step, 8)
        if walk.fold == VECTOR:
            found = shuffle(b, [*places, *[zero] * (itemsize - digits)], 1)
        else:
            lost = b.vandnqrt(b.veqb(best, fold(b, better, best, 1)), -1)
            found = resize_items(
                b, [_first_place(b, places, lost, lane_numbers)], "uint32", itemsize
            )
        for i, vector in enumerate(found):
            b.store(result, (task * itemsize + i) * VECTOR, vector)
    return b.finish()


def _first_place(b: Builder, digits: Sequence[Expr], lost: Expr, lane_numbers: Any) -> Expr:
    """The least ``128 * step + lane`` among the lanes that have not lost."""
    steps = shuffle(b, [*digits, *[b.splat(0)] * (4 - len(digits))], 1)
    lanes = zip(load_vectors(b, lane_numbers, 4), steps, shuffle(b, [lost] * 4, 1), strict=True)
    places = [b.vor(b.vaslw_acc(lane, step, 7), b.vlsrw(out, 1)) for lane, step, out in lanes]
    return fold(b, b.vminw, functools.reduce(b.vminw, places), 4)
