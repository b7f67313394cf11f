"""RoiAlign of float images.

Layout: channels lie in the lanes of whole vectors.

Tile: a task is a box. The scalar unit first lists the taps of its rows and of its columns, from
``graph.points``, which takes time in proportion to the box's side. Each bin then goes through all
pairs of a row and a column, for up to four vectors of channels. Each corner of a sample is a load
and a product, so the load slot and the multipliers set the pace.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node, points
from tvm_qcom.graph.attributes import RoiAlignAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.graph.points import Tap
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.layout import plain
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.qfloat.family import floats_for, vectors_of, whole
from tvm_qcom.schedules.hexagon.qfloat.weighted import SamplingFamily, weighted, weighted_sum
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div

_TILE = 4
_ENTRY_BYTES = 16
"""A sample's two taps: each an offset in vectors, and a weight."""
_MOST_UNROLLED_SAMPLES = 2
_BIN_PACKETS = 20
"""About what a vector of a bin takes, with two samples along each axis."""


class _Spec(NamedTuple):
    image: tuple[int, ...]
    """The batch, the height and the width."""
    result: tuple[int, ...]
    """The boxes, and the rows and columns of bins."""
    vectors: int
    index_type: str
    attrs: RoiAlignAttrs
    arithmetic: Arithmetic


class RoiAlign(SamplingFamily):
    name = "qfloat_roi_align"
    ops = ("roi_align",)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (x, boxes, images), y = node.inputs, node.output
        attrs, arithmetic = node.attrs_as(RoiAlignAttrs), node.fusion.floats.arithmetic
        spec = _Spec(x.shape[:3], y.shape[:3], vectors_of(x), images.dtype, attrs, arithmetic)
        reads = [program.read(x, whole(x)), *(program.read(t, plain(t)) for t in (boxes, images))]
        program.launch(Kernel(qfloat_roi_align, spec), reads, [program.write(y, whole(y))])


class _Table:
    """The taps of the rows (axis 1) or of the columns. A bin has its count, then its samples."""

    def __init__(self, b: Builder, spec: _Spec, axis: int, start: int) -> None:
        self._b, self._spec, self._axis, self._start = b, spec, axis, start
        self._bin_bytes = (1 + points.most_samples(spec.attrs, spec.image[axis])) * _ENTRY_BYTES
        self.end = start + spec.result[axis] * self._bin_bytes

    def _entry(self, index: Expr, sample: Expr) -> Expr:
        return self._start + index * self._bin_bytes + (1 + sample) * _ENTRY_BYTES

    def fill(self, scratch: Any, low: Expr, high: Expr, first_offset: Expr) -> None:
        b, spec, axis = self._b, self._spec, self._axis
        size, stride = spec.image[axis], math.prod(spec.image[axis + 1 :]) * spec.vectors
        bins = points.box_bins(spec.attrs, low, high, spec.result[axis], b.let)
        with b.loop(spec.result[axis]) as index:
            part = points.box_bin(spec.attrs, bins, index, size, b.let)
            b.store(scratch, self._entry(index, -1), part.count)
            with b.loop(part.count) as sample:
                for i, tap in enumerate(points.box_taps(bins, part, sample, size, b.let)):
                    at = self._entry(index, sample) + 8 * i
                    b.store(scratch, at, first_offset + tap.pixel * stride)
                    b.store(scratch, at + 4, tap.weight)

    def each_sample(self, scratch: Any, index: Expr, visit: Callable[[list[Tap]], None]) -> None:
        b, fixed = self._b, self._spec.attrs.samples

        def taps(sample: Expr) -> list[Tap]:
            starts = (self._entry(index, sample) + 8 * i for i in range(2))
            return [
                Tap(b.load(scratch, at, "int32"), b.load(scratch, at + 4, "float32"))
                for at in starts
            ]

        if 0 < fixed <= _MOST_UNROLLED_SAMPLES and self._spec.arithmetic is Arithmetic.QFLOAT:
            for sample in range(fixed):
                visit(taps(sample))
        else:
            with b.loop(fixed or b.load(scratch, self._entry(index, -1), "int32")) as sample:
                visit(taps(sample))


def _with_sample(floats: Floats, mode: str, total: Expr, corners: list[tuple[Expr, Expr]]) -> Expr:
    if mode == "average":
        return weighted_sum(floats, corners, total)
    if mode == "max":
        return floats.max(total, weighted_sum(floats, corners))
    products = (floats.ieee(weighted(floats, *corner)) for corner in corners)
    return functools.reduce(floats.max, products, total)


def qfloat_roi_align(spec: _Spec) -> Any:
    b, (count, height, width), mode = Builder(), spec.result, spec.attrs.mode
    x, boxes, images, y = b.buffers("x", "boxes", "images", "y")
    rows = _Table(b, spec, 1, 0)
    columns = _Table(b, spec, 2, rows.end)
    scratch, floats = b.scratch(columns.end, vtcm=False), floats_for(b, spec.arithmetic)
    tile = min(_TILE, spec.vectors) if spec.arithmetic is Arithmetic.QFLOAT else 1

    def blend(row: Expr, column: Expr, first: Expr) -> list[Expr]:
        """A bin's vectors from number ``first``."""
        totals = [
            b.cell(floats.vector(0.0 if mode == "average" else -math.inf)) for _ in range(tile)
        ]

        def add_sample(down: list[Tap], across: list[Tap]) -> None:
            pairs = list(itertools.product(down, across))
            offsets = [b.let((u.pixel + v.pixel + first) * VECTOR) for u, v in pairs]
            weights = [b.splat(tirx.reinterpret("int32", u.weight * v.weight)) for u, v in pairs]
            for i, total in enumerate(totals):
                pixels = [b.load(x, offset + i * VECTOR) for offset in offsets]
                corners = list(zip(pixels, weights, strict=True))
                total.set(_with_sample(floats, mode, total.get(), corners))

        def add_row(down: list[Tap]) -> None:
            columns.each_sample(scratch, column, functools.partial(add_sample, down))

        rows.each_sample(scratch, row, add_row)
        return [total.get() for total in totals]

    with tasks_for(b, count, math.prod(spec.result) * spec.vectors * _BIN_PACKETS) as box:
        left, top, right, bottom = (b.load(boxes, (box * 4 + i) * 4, "float32") for i in range(4))
        image = points.whole_index(b.load(images, box * 4, spec.index_type), spec.image[0])
        rows.fill(scratch, top, bottom, b.let(image * (math.prod(spec.image[1:]) * spec.vectors)))
        columns.fill(scratch, left, right, 0)
        with b.loop(height) as row, b.loop(width) as column:
            pixel = b.let(((box * height + row) * width + column) * spec.vectors)
            with b.loop(ceil_div(spec.vectors, tile)) as turn:
                first = b.clamp(turn * tile, None, spec.vectors - tile)  # The last may overlap.
                for i, value in enumerate(blend(row, column, first)):
                    b.store(y, (pixel + first + i) * VECTOR, value)
    return b.finish()
