"""Reductions over any axes, and the index of the largest or smallest channel.

A work-item makes one texel, and sums in float32 whatever the precision. Where that leaves too few
work-items, as in a global mean, a first launch reduces only the outermost axis.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import AxisAttrs, ReduceAttrs
from tvm_qcom.schedules.adreno.builder import Expr, lanes, larger, smaller, splat, texel
from tvm_qcom.schedules.adreno.chips import BUSY
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily, GroupKnobs
from tvm_qcom.schedules.adreno.layout import LANES, Extent
from tvm_qcom.schedules.adreno.program import GROUPS, AdrenoProgram, TensorKernel, temporary
from tvm_qcom.schedules.adreno.view import View
from tvm_qcom.targets import Target

# For each function: its value for no elements, and how it combines two.
_REDUCERS: dict[str, tuple[float, Callable[[Expr, Expr], Expr]]] = {
    "sum": (0.0, operator.add),
    "mean": (0.0, operator.add),
    "prod": (1.0, operator.mul),
    "max": (-math.inf, larger),
    "min": (math.inf, smaller),
}
_LONG_LOOP = 128
"""A second launch pays only if a work-item would otherwise read more elements than this."""
_MOST_SCANNED_TEXELS = 256
"""A longer row is worth sharing between work-items, if there are few rows."""


@dataclass(frozen=True)
class ReduceKnobs:
    stages: int
    group: int


def _reduce_by_lane(
    k: TensorKernel, x: View, fn: str, axes: Sequence[int], at: Sequence[Expr]
) -> Expr:
    """Lane by lane, over the axes. ``at`` is the position along the others."""
    (start, combine), last = _REDUCERS[fn], len(x.shape) - 1
    total, position = k.variable(splat(start)), list(at)
    with contextlib.ExitStack() as loops:
        for axis in axes:
            index = loops.enter_context(k.loop(x.slices if axis == last else k.size(x.shape[axis])))
            position[axis] = index * LANES if axis == last else index
        value = x.texel_at(position)
        k.assign(total, combine(total, x.masked(index, value, start) if last in axes else value))
    return total


def _reduced(k: TensorKernel, x: View, out: View, at: tuple, fn: str, axes: Sequence[int]) -> Expr:
    """A texel of ``out``, which may have kept or dropped the axes."""
    (row, column, slice_index), rank = at, len(x.shape)

    def source(channel: Expr) -> list[Expr]:
        position = out.position(row, column, channel)
        if len(position) < rank:
            for axis in axes:
                position.insert(axis, 0)
        return position

    if rank - 1 not in axes:
        return _reduce_by_lane(k, x, fn, axes, source(slice_index * LANES))
    # The channels are reduced too, so each lane of the result takes a loop of its own.
    combine, last, values = _REDUCERS[fn][1], k.size(out.extent.channels - 1), []
    for i in range(min(LANES, out.extent.channels)):
        a, b, c, d = lanes(
            k.let(_reduce_by_lane(k, x, fn, axes, source(tirx.min(slice_index * LANES + i, last))))
        )
        values.append(k.let(combine(combine(a, b), combine(c, d))))
    spare_lanes = values[:1] * (LANES - len(values))  # Writing the texel clears them.
    return texel(values + spare_lanes)


class Reduce(FloatFamily[ReduceKnobs]):
    name = "reduce"
    ops = ("reduce",)

    def applies(self, node: Node) -> bool:
        return (
            super().applies(node) and node.fn in _REDUCERS and bool(node.attrs_as(ReduceAttrs).axes)
        )

    def candidates(self, node: Node, target: Target) -> Sequence[ReduceKnobs]:
        outputs = node.output.size
        is_gpu_idle = outputs < LANES * BUSY and node.inputs[0].size // outputs > _LONG_LOOP
        choices = [2, 1] if is_gpu_idle else [1, 2]
        if len(node.attrs_as(ReduceAttrs).axes) == 1:
            choices = [1]
        return [ReduceKnobs(stages, group) for stages in choices for group in GROUPS]

    def lower(self, node: Node, knobs: ReduceKnobs, program: AdrenoProgram) -> None:
        x, fn, axes = node.inputs[0], node.fn, node.attrs_as(ReduceAttrs).axes
        if knobs.stages == 2:
            partial = temporary(tuple(1 if a == axes[0] else n for a, n in enumerate(x.shape)))
            with program.kernel(self.name, knobs.group) as k:
                out = k.scratch(partial)
                at = out.each_texel()
                out.write(*at, _reduced(k, k.input(x), out, at, fn, axes[:1]))
            x = partial
        with program.kernel(self.name, knobs.group) as k:
            result = Result(k, node)
            at = result.view.each_texel()
            value = _reduced(k, k.input(x), result.view, at, fn, axes)
            if fn == "mean":
                value = value / splat(k.number(node.inputs[0].size / node.output.size))
            result.write(*at, value)


class ArgReduce(FloatFamily[GroupKnobs]):
    name = "arg_reduce"
    ops = ("arg_reduce",)
    fuses = False

    def applies(self, node: Node) -> bool:
        """``ranking`` takes the others."""
        x = node.inputs[0]
        is_last = node.attrs_as(AxisAttrs).axis in (-1, len(x.shape) - 1)
        keeps_gpu_busy = node.output.size >= BUSY or x.shape[-1] <= LANES * _MOST_SCANNED_TEXELS
        return super().applies(node) and is_last and keeps_gpu_busy

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        worst = _REDUCERS[node.fn][0]
        better = operator.gt if node.fn == "max" else operator.lt
        rows, width, _ = Extent.of(node.inputs[0].shape)
        with program.kernel(self.name, knobs.group) as k:
            image, (x, _, row) = k.input(node.inputs[0]), k.grid(width, 1, rows)
            best = k.variable(tirx.const(worst, "float32"), "best")
            index = k.variable(tirx.const(0), "index")
            with k.loop(image.slices) as slice_index:
                values = image.masked(slice_index, image.read(row, x, slice_index), worst)
                for i, value in enumerate(lanes(values)):
                    with k.when(better(value, best)):
                        k.assign(best, value)
                        k.assign(index, slice_index * LANES + i)
            out = k.output(node.output, program.plain(node.output))
            out.set_item(row * image.width + x, index)
