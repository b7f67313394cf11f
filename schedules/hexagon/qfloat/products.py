"""Float dense layers, convolutions and matrix products, as instances of ``gemm``'s kernel."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Node, constant
from tvm_qcom.graph.attributes import Conv2dAttrs, MatmulAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.layout import Padded, plain
from tvm_qcom.schedules.hexagon.panels import search
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat import border, gemm, gemm_shares, weights
from tvm_qcom.schedules.hexagon.qfloat.family import (
    FloatFamily,
    clamp_of,
    overflow_faults,
    vectors_of,
    whole,
)
from tvm_qcom.schedules.hexagon.qfloat.gemm import Gemm, Knobs
from tvm_qcom.schedules.hexagon.qfloat.loops import Axis, axes_of, merge, turns
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_TILES_TO_TRY = 8
_CHUNK_PACKETS = 8
"""Allowance for starting and ending the loop over one chunk of a run."""


class Product(FloatFamily[Knobs]):
    name = "qfloat_gemm"
    ops = ("conv2d", "dense", "batch_matmul")
    hardware_knobs = ("prefetch",)
    tests_for_overflow = sums_in_float16 = True

    def limit(self, node: Node) -> str | None:
        if _is_grouped(node) and node.inputs[1].data is None:
            return "a grouped float convolution needs constant weights"
        return None

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        x, w = node.inputs[:2]
        shape = _describe(node, plain(x), 1)._replace(x_bytes=x.nbytes)
        fitting = [tile for tile in gemm.tiles(shape) if tile[1] == 1 or not _is_narrow(node)]
        caches = search.cache_sizes(target)
        if x.nbytes + w.nbytes <= min(caches) << 10:  # Any would give the same plan.
            caches = caches[:1]
        large = w.nbytes > caches[0] << 10
        dma = search.dma_settings(target, 0 if shape.weight_step else w.nbytes)
        unrolls = (2, 1) if shape.run % 2 == 0 and shape.arithmetic is Arithmetic.QFLOAT else (1,)

        def settings(rows: int, columns: int) -> list[Knobs]:
            others = itertools.product(unrolls, (large, not large), (True, False), caches, dma)
            return [Knobs(rows, columns, *rest) for rest in others]

        def likely_cost(tile: tuple[int, int]) -> float:
            return gemm_shares.likely_cost(shape, settings(*tile)[0], target)

        tiles = fitting[:_TILES_TO_TRY]
        if large:  # The width decides whether the threads can each have weights of their own.
            best_of_width = {columns: (rows, columns) for rows, columns in reversed(fitting)}
            best = min((t for t in fitting if t in best_of_width.values()), key=likely_cost)
            tiles = list(dict.fromkeys([best, *tiles]))
        return [knobs for tile in tiles for knobs in settings(*tile)]

    def packets(self, node: Node) -> float:
        """An estimate, for plain qfloat."""
        shape = _describe(node, plain(node.inputs[0]), 1)
        rows, columns = next(t for t in gemm.tiles(shape) if t[1] == 1 or not _is_narrow(node))
        tiles = turns(shape.batch) * ceil_div(shape.rows, rows) * ceil_div(shape.vectors, columns)
        chunks = turns(shape.taps) * ceil_div(shape.run, shape.chunk)
        tile = gemm.tile_packets(shape, rows, columns) + chunks * (rows + _CHUNK_PACKETS)
        return tiles * tile + border.packets(node)

    def follow(self, node: Node, knobs: Knobs, leader: Knobs, target: Target) -> Knobs | None:
        """Weights are packed in tiles of ``columns`` vectors, unless they are a plain matrix."""
        shape = _describe(node, plain(node.inputs[0]), 1)
        if shape.weight_step or knobs.columns == leader.columns:
            return knobs
        fitting = [rows for rows, columns in gemm.tiles(shape) if columns == leader.columns]
        return replace(knobs, rows=fitting[0], columns=leader.columns) if fitting else None

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (x, w, *bias), y = node.inputs, node.output
        layout = program.padded_layout(x)
        shape = _describe(node, layout, knobs.columns)
        knobs = replace(knobs, rows=min(knobs.rows, shape.rows))  # A padded layout has short rows.
        zeros = constant("bias", np.zeros(y.shape[-1], y.dtype))
        source = (
            border.read(program, node, layout) if node.op == "conv2d" else program.read(x, layout)
        )
        reads = [
            source,
            weights.matrix(program, w, _output_axis(node))
            if shape.weight_step
            else program.constant(weights.pack(np.asarray(w.data), shape, knobs.columns)),
            program.read(bias[0] if bias else zeros, whole(zeros)),
            program.constant(gemm.table(y.dtype)),
        ]
        program.mark_weights(source if w.data is None else reads[1])
        if node.fusion.is_tied:
            program.mark_matrix(weights.as_matrix(reads[1], shape, knobs.columns))
        shape = shape._replace(x_bytes=source.nbytes)
        result = program.write(y, whole(y))
        writes = [result, *overflow_faults(node, program)]
        threads = program.target.hvx_units
        program.launch_adaptable(gemm_shares.adaptable(shape, knobs, reads, writes, threads))


def _is_grouped(node: Node) -> bool:
    return isinstance(node.attrs, Conv2dAttrs) and node.attrs.groups > 1


def _is_narrow(node: Node) -> bool:
    """Whether a wider tile would meet more groups, and so multiply more zeros."""
    return _is_grouped(node) and node.output.shape[3] // node.attrs_as(Conv2dAttrs).groups <= 64


def _output_axis(node: Node) -> int:
    """The axis of the weights that becomes the output's last."""
    if node.op != "batch_matmul":
        return 0
    swapped = isinstance(node.attrs, MatmulAttrs) and node.attrs.transpose_b
    return len(node.inputs[1].shape) - (2 if swapped else 1)


def _describe(node: Node, layout: Padded, columns: int) -> Gemm:
    """The node as a product, for an input in the given layout and tiles of so many vectors."""
    (x, w, *_), y = node.inputs, node.output
    held = weights.matrix_layout(w, _output_axis(node)).shape
    # Only a matrix product's weights have axes that its output has too.
    stacked = (*held[:-2], 1, held[-2] * held[-1]) if node.op == "batch_matmul" else ()
    x_layout = (*x.shape[:-2], *layout.shape[-2:])
    operands = (x_layout, x.itemsize), (stacked, w.itemsize), (whole(y).shape, y.itemsize)
    rows = axes_of(y.shape, *operands)
    rows, run, taps, groups, start = rows[:-1], x.shape[-1], [], None, 0
    if node.op == "conv2d":
        view = border.images(node, layout)
        moved = zip(view.output_axes(node), rows, strict=True)
        rows = [Axis(own.extent, own.strides + other.strides[1:]) for own, other in moved]
        taps, start = view.taps(node), view.start
        if _is_grouped(node):
            groups, run = weights.plan_groups(
                w, node.attrs_as(Conv2dAttrs).groups, columns, vectors_of(y)
            )
        elif taps[1].strides[0] == run * x.itemsize:
            run *= taps.pop().extent
    *batch, last = merge(rows, 3)
    if last.strides[1]:
        batch, last = [*batch, last], Axis(1, (0, 0, 0))
    is_matrix = w.data is None or node.op == "batch_matmul"
    return Gemm(
        dtype=y.dtype,
        batch=tuple(batch),
        rows=last.extent,
        x_step=last.strides[0],
        taps=merge(taps, 1),
        run=run,
        vectors=vectors_of(y),
        y_step=last.strides[2],
        weight_step=held[-1] * w.itemsize if is_matrix else None,
        clamp=clamp_of(node),
        groups=groups,
        x_start=start,
        arithmetic=node.fusion.floats.arithmetic,
        tested_columns=y.shape[-1] if node.fusion.floats.overflow else 0,
    )
