"""How a kernel walks the lines of an 8-bit tensor that it reduces.

Lanes are kept items wherever possible, so that a reduction is plain vector arithmetic. Where the
reduced axis is the contiguous one, or the kept items beside it fill only a part of a vector, whole
vectors are reduced first and then *folded* by rotations. That costs about 60 packets a line, so
many short lines are transposed instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.hexagon import moves
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import accumulate
from tvm_qcom.schedules.hexagon.layout import ceil_div, round_up
from tvm_qcom.schedules.hexagon.moves import Axis, tiles
from tvm_qcom.schedules.hexagon.moves.plan import plan
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import as_written
from tvm_qcom.schedules.program import Buffer

_TRANSPOSE_PACKETS = 6


@dataclass(frozen=True)
class Knobs:
    transposed: bool


def candidates(x: Tensor, axes: Sequence[int], per_vector: int, per_line: int) -> list[Knobs]:
    """Both ways to walk where there are two, by the packets of a vector and of a fold."""
    if not (rows := _rows(x, axes)):
        return [Knobs(False)]
    lines, length = math.prod(x.shape[axis] for axis in rows), x.shape[-1]
    folded = lines * (ceil_div(length, VECTOR) * per_vector + per_line)
    turned = ceil_div(lines, VECTOR) * (length * (per_vector + _TRANSPOSE_PACKETS) + per_line)
    return [Knobs(turned < folded), Knobs(turned >= folded)]


def _rows(x: Tensor, axes: Sequence[int]) -> list[int]:
    """The kept axes just before the last one, if that is reduced."""
    last = len(x.shape) - 1
    if last not in axes or x.shape[last] == 1:
        return []
    first = max((axis + 1 for axis in axes if axis < last), default=0)
    return [axis for axis in range(first, last) if x.shape[axis] > 1]


class Walk(NamedTuple):
    """``groups`` of ``vectors`` of lines. A line is ``runs`` of ``steps``, ``stride`` apart.

    Lanes ``fold`` bytes apart belong to one line, and a run's last step has ``tail`` bytes.
    """

    groups: int
    vectors: int
    runs: int
    steps: int
    stride: int
    fold: int
    tail: int
    aligned: bool

    @property
    def tasks(self) -> int:
        return self.groups * self.vectors

    @property
    def loads(self) -> int:
        return self.tasks * self.runs * self.steps

    def visit(
        self,
        b: Builder,
        buffers: Sequence[Any],
        task: Expr,
        state: Sequence[Expr],
        step: Callable[[Expr, Expr | None, Expr, Sequence[Expr]], Sequence[Expr]],
        unroll: int = 4,
    ) -> Sequence[Expr]:
        """``state = step(vector, mask of a tail or None, number of the step, state)``."""
        (source, table), unit = buffers, VECTOR if self.aligned else 1
        group, vector = b.divmod(task, self.vectors)
        start = b.let(b.load(table, group * 4, "int32") + vector * (VECTOR // unit))
        mask = b.first_bytes(self.tail) if self.tail < VECTOR else None

        def run(number: Expr, state: Sequence[Expr]) -> Sequence[Expr]:
            first = start
            if self.runs > 1:
                first = b.let(start + b.load(table, (self.groups + number) * 4, "int32"))

            def take(i: Expr, state: Sequence[Expr], mask: Expr | None = None) -> Sequence[Expr]:
                return step(
                    b.load(source, (first + i * (self.stride // unit)) * unit), mask, i, state
                )

            state = accumulate(b, self.steps - (mask is not None), state, take, unroll)
            return state if mask is None else take(self.steps - 1, state, mask)

        return accumulate(b, self.runs, state, run, 1)


class Lines(NamedTuple):
    """``places`` has each axis' stride, in lanes, in a result with one vector for each task."""

    walk: Walk
    reads: list[Buffer]
    places: list[int]


def arrange(
    program: HexagonProgram,
    x: Tensor,
    axes: Sequence[int],
    knobs: Knobs,
    *,
    folds: int = VECTOR // 2,
) -> Lines:
    """The walk over the given axes. Lines are folded if their stride is at most ``folds``."""
    source, layout = as_written(program, x)
    strides = moves.strides(layout, 1)
    if knobs.transposed:
        source, strides = _transposed(program, x, source, strides, _rows(x, axes))
    live = [axis for axis, size in enumerate(x.shape) if size > 1]
    reduced, _ = moves.simplify(Axis(x.shape[i], strides[i], strides[i]) for i in axes)
    run, *outer = reduced or [Axis(1, source.nbytes, 0)]
    lanes = [i for i in live if i not in axes and strides[i] < run.source]
    span = 1 + sum((x.shape[i] - 1) * strides[i] for i in lanes)
    vectors, places, groups = ceil_div(span, VECTOR), [0] * len(x.shape), list[Axis]()
    for i in (i for i in reversed(live) if i not in axes):
        if i in lanes:
            places[i] = strides[i]
        else:
            places[i] = math.prod(group.size for group in groups) * vectors * VECTOR
            groups.append(Axis(x.shape[i], strides[i], 0))
    steps, stride, fold, tail = run.size, run.source, VECTOR, VECTOR
    if stride <= folds and VECTOR % stride == 0:
        steps, rest = divmod(run.size * stride - 1, VECTOR)
        steps, stride, fold, tail = steps + 1, VECTOR, stride, rest + 1
    starts = [moves.offsets(nest)[0] for nest in (groups, outer)]
    table = np.concatenate(starts)
    aligned = not (table % VECTOR).any() and (stride % VECTOR == 0 or steps == 1)
    walk = Walk(len(starts[0]), vectors, len(starts[1]), steps, stride, fold, tail, aligned)
    table = (table // (VECTOR if aligned else 1)).astype(np.int32)
    return Lines(walk, [source, program.constant(table)], places)


def _transposed(
    program: HexagonProgram, x: Tensor, source: Buffer, strides: list[int], rows: list[int]
) -> tuple[Buffer, list[int]]:
    """A copy in which the rows, with their padding, are contiguous, and its strides."""
    step, others = strides[rows[-1]], range(rows[0] - 1, -1, -1)
    count = 1 + sum((x.shape[i] - 1) * strides[i] for i in rows) // step
    batch = [Axis(x.shape[i], strides[i], 0) for i in others]
    nest = [Axis(count, step, 1), Axis(x.shape[-1], 1, 0), *batch]
    tiling = tiles.tiling(1, nest[0], nest[1], batch)
    shape = (*x.shape[: rows[0]], x.shape[-1], round_up(count, VECTOR))
    _, column, *outer = steps = moves.strides(shape, 1)[::-1]
    direct = [axis._replace(result=n) for axis, n in zip(nest, steps, strict=True)]
    if plan(moves.simplify(direct)[0], 0, 0).packets < tiling.packets:
        result = Buffer(math.prod(shape))
        moves.copy(program, source, result, direct)
    else:
        result = Buffer(tiling.nbytes)
        tiles.launch(program, tiling, batch, source, result)
        _, column, *outer = tiles.result_strides(tiling, batch)
    return result, [*outer[::-1], *(stride // step for stride in strides[rows[0] : -1]), column]


def output_strides(lines: Lines, axes: Sequence[int], out: Tensor) -> list[int]:
    """The strides in bytes of a reduction's output, which may keep or drop the reduced axes."""
    kept = len(out.shape) == len(lines.places)
    steps = [step * out.itemsize for i, step in enumerate(lines.places) if kept or i not in axes]
    return steps + [0] * (len(out.shape) - len(steps))
