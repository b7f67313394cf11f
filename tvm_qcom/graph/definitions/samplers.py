"""Ops that blend the pixels which another tensor points to. ``graph.points`` has their geometry."""

import functools
import itertools
import operator
from collections.abc import Callable

from tvm import te, tirx

from tvm_qcom.graph import fixed_point, points, sampling
from tvm_qcom.graph.attributes import AxisAttrs, GridSampleAttrs, RoiAlignAttrs
from tvm_qcom.graph.definitions.reductions import greatest
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, extent, pointwise
from tvm_qcom.graph.functions import constant_like, larger
from tvm_qcom.graph.points import Bin, Bins, Tap, unbound


def _weighted(value: Expr, weight: Expr) -> Expr:
    return te.if_then_else(weight != 0, value * weight, constant_like(0, weight))


def resample(scope: Scope, x: Stage, indices: Stage, weights: Stage) -> Stage:
    axis = scope.node.attrs_as(AxisAttrs).axis % len(scope.out.shape)
    tap = te.reduce_axis((0, extent(indices)[0]), "tap")

    def total(*i: Expr) -> Expr:
        value = x(*i[:axis], indices[tap, i[axis]], *i[axis + 1 :])
        return te.sum(value.astype(weights.dtype) * weights[tap, i[axis]], tap)

    def rounded(value: Expr) -> Expr:
        low, high = fixed_point.limits(scope.out.dtype)
        whole = (value + (1 << (sampling.FILTER_BITS - 1))) >> sampling.FILTER_BITS
        return te.max(te.min(whole, high), low).astype(scope.out.dtype)

    totals = scope.result(total)
    return totals if scope.out.is_float else pointwise(rounded, totals)


def grid_sample(scope: Scope, x: Stage, grid: Stage) -> Stage:
    attrs, sizes = scope.node.attrs_as(GridSampleAttrs), extent(x)[1:-1]
    steps = points.TAPS[attrs.method]

    def positions_along(axis: int) -> Stage:
        def position(*point: Expr) -> Expr:
            return points.grid_position(attrs, grid(*point, len(sizes) - 1 - axis), sizes[axis])

        return te.compute(extent(grid)[:-1], position, "position")

    positions = [positions_along(axis) for axis in range(len(sizes))]

    def element(*i: Expr) -> Expr:
        turns = [te.reduce_axis((0, len(steps)), "tap") for _ in sizes]
        taps = [
            points.grid_tap(attrs, position(*i[:-1]), turn.var + steps.start, size, unbound)
            for position, turn, size in zip(positions, turns, sizes, strict=True)
        ]
        weight = functools.reduce(operator.mul, (tap.weight for tap in taps))
        return te.sum(_weighted(x(i[0], *(tap.pixel for tap in taps), i[-1]), weight), turns)

    return scope.result(element)


def _box_axis(scope: Scope, boxes: Stage, axis: int) -> Callable[..., tuple[Expr, tuple[Tap, Tap]]]:
    """For the rows (axis 1) or the columns: from a box and a bin to its loop, and a turn's taps."""
    attrs, size = scope.node.attrs_as(RoiAlignAttrs), scope.node.inputs[0].shape[axis]
    shape = (scope.out.shape[0], scope.out.shape[axis])

    def geometry(box: Expr, index: Expr) -> tuple[Bins, Bin]:
        bins = points.box_bins(attrs, boxes[box, 2 - axis], boxes[box, 4 - axis], shape[1], unbound)
        return bins, points.box_bin(attrs, bins, index, size, unbound)

    def stage(pick: Callable[[Bins, Bin], Expr]) -> Callable[..., Expr]:
        """Stages keep the taps' expressions small."""
        made = te.compute(shape, lambda box, index: pick(*geometry(box, index)), "bins")
        return lambda *at: tirx.convert(made(*at))

    origins, firsts = stage(lambda _, part: part.origin), stage(lambda _, part: part.first)
    lengths, shares = stage(lambda bins, _: bins.length), stage(lambda bins, _: bins.share)
    samples = stage(lambda bins, _: bins.samples)

    def sample(*at: Expr) -> tuple[Expr, tuple[Tap, Tap]]:
        bins, part = geometry(*at)
        turn = te.reduce_axis((0, part.count), "sample")
        bins = bins._replace(length=lengths(*at), samples=samples(*at), share=shares(*at))
        part = part._replace(origin=origins(*at), first=firsts(*at))
        return turn, points.box_taps(bins, part, turn.var, size, unbound)

    return sample


def roi_align(scope: Scope, x: Stage, boxes: Stage, images: Stage) -> Stage:
    mode = scope.node.attrs_as(RoiAlignAttrs).mode
    along_rows, along_columns = (_box_axis(scope, boxes, axis) for axis in (1, 2))

    def element(box: Expr, row: Expr, column: Expr, channel: Expr) -> Expr:
        (down, rows), (across, columns) = along_rows(box, row), along_columns(box, column)
        image = points.whole_index(images(box), extent(x)[0])
        corners = (
            _weighted(x[image, y.pixel, z.pixel, channel], y.weight * z.weight)
            for y, z in itertools.product(rows, columns)
        )
        sample = functools.reduce(larger if mode == "max_corner" else operator.add, corners)
        return (te.sum if mode == "average" else greatest)(sample, [down, across])

    return scope.result(element)
