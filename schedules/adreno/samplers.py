"""Ops that blend the pixels which another tensor points to.

A work-item makes one texel. It works out its own taps, from ``graph.points`` or from a table, as a
sampler's filtering keeps only eight bits of a weight.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

from tvm import tirx

from tvm_qcom.graph import Node, points
from tvm_qcom.graph.attributes import AxisAttrs, GridSampleAttrs, RoiAlignAttrs
from tvm_qcom.graph.points import Tap
from tvm_qcom.schedules.adreno.builder import Expr, lane, larger, splat, texel
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily, GroupKnobs
from tvm_qcom.schedules.adreno.layout import LANES
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.view import View


def _weighted(
    k: TensorKernel, image: View, batch: Expr, taps: Sequence[Tap], slice_index: Expr
) -> Expr:
    """The texel at one tap of each axis, times their weights. Without weight it is not fetched."""
    weight = k.let(functools.reduce(operator.mul, (tap.weight for tap in taps)), "weight")
    value = k.variable(splat(0.0), "value")
    with k.when(weight != 0):
        position = [batch, *(tap.pixel for tap in taps), slice_index * LANES]
        k.assign(value, image.texel_at(position) * splat(weight))
    return value


class GridSample(FloatFamily[GroupKnobs]):
    name = "grid_sample"
    ops = ("grid_sample",)

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        attrs = node.attrs_as(GridSampleAttrs)
        with program.kernel(self.name, knobs.group) as k:
            image, grid, result = k.input(node.inputs[0]), k.input(node.inputs[1]), Result(k, node)
            row, x, slice_index = result.view.each_texel()
            batch, _ = k.divide(row, k.size(result.view.extent.rows // image.shape[0]))
            coordinates, along_axes = k.let(grid.read(row, x, tirx.const(0))), []
            for i, size in enumerate(k.sizes(*image.shape[-2:0:-1])):
                position = k.let(points.grid_position(attrs, lane(coordinates, i), size))
                steps = points.TAPS[attrs.method]
                along_axes.append([points.grid_tap(attrs, position, s, size, k.let) for s in steps])
            corners = itertools.product(*along_axes[::-1])
            terms = [_weighted(k, image, batch, taps, slice_index) for taps in corners]
            result.write(row, x, slice_index, functools.reduce(operator.add, terms))


class RoiAlign(FloatFamily[GroupKnobs]):
    name = "roi_align"
    ops = ("roi_align",)

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        attrs, out = node.attrs_as(RoiAlignAttrs), node.output
        is_average = attrs.mode == "average"
        with program.kernel(self.name, knobs.group) as k:
            (image, boxes, images), result = map(k.input, node.inputs[:3]), Result(k, node)
            row, x, slice_index = result.view.each_texel()
            box, y = k.divide(row, k.size(out.shape[1]))
            batch = k.let(
                points.whole_index(k.let(images.element_at([box])), k.size(image.shape[0]))
            )
            edges = k.let(boxes.read(tirx.const(0), box, tirx.const(0)))

            def along(axis: int, index: Expr) -> tuple[points.Bins, points.Bin, Expr]:
                low, high = lane(edges, 2 - axis), lane(edges, 4 - axis)
                size, parts = k.sizes(image.shape[axis], out.shape[axis])
                bins = points.box_bins(attrs, low, high, parts, k.let)
                return bins, points.box_bin(attrs, bins, index, size, k.let), size

            (rows, down, height), (columns, across, width) = along(1, y), along(2, x)
            total = k.variable(splat(k.number(0 if is_average else float("-inf"))))
            # A launch's length is estimated for boxes as large as the image.
            longest = [attrs.samples or image.shape[axis] / out.shape[axis] + 1 for axis in (1, 2)]
            with k.loop(down.count, "i", about=longest[0]) as i:
                row_taps = points.box_taps(rows, down, i, height, k.let)
                with k.loop(across.count, "j", about=longest[1]) as j:
                    column_taps = points.box_taps(columns, across, j, width, k.let)
                    corners = itertools.product(row_taps, column_taps)
                    terms = [_weighted(k, image, batch, taps, slice_index) for taps in corners]
                    join = larger if attrs.mode == "max_corner" else operator.add
                    sample = functools.reduce(join, terms)
                    k.assign(total, total + sample if is_average else larger(total, sample))
            result.write(row, x, slice_index, total)


class Resample(FloatFamily[GroupKnobs]):
    name = "resample"
    ops = ("resample",)

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        x, indices, weights = node.inputs[:3]
        axis, (taps, count) = node.attrs_as(AxisAttrs).axis % len(x.shape), indices.shape
        with program.kernel(self.name, knobs.group) as k:
            image, sources, factors = map(k.input, (x, indices, weights))
            result = Result(k, node)
            row, column, slice_index = result.view.each_texel()
            at = result.view.position(row, column, slice_index * LANES)
            total, outputs = k.variable(splat(0.0)), k.size(count)
            with k.loop(k.size(taps), "tap") as tap:

                def source(index: Expr) -> tuple[list[Expr], Expr]:
                    entry = k.let(tap * outputs + index, "entry")
                    pixel = k.let(sources.item(entry, "int32"))
                    return [*at[:axis], pixel, *at[axis + 1 :]], factors.item(entry)

                if axis < len(x.shape) - 1:
                    position, weight = source(at[axis])
                    term = image.texel_at(position) * splat(weight)
                else:  # Each lane has its own taps.
                    own = (source(tirx.min(at[axis] + i, outputs - 1)) for i in range(LANES))
                    term = texel([image.element_at(place) * weight for place, weight in own])
                k.assign(total, total + term)
            result.write(row, column, slice_index, total)
