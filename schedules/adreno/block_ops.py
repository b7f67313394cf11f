"""The product and the embedding lookup of block-quantized weights: see ``block_weights``.

Tile: as in ``product``, a work-item keeps ``pixels`` x ``slices`` texels of sums, where the pixels
are rows of the input. Activations and sums are float32. A weight takes four instructions to unpack
(a shift, a mask, a conversion and a multiply-add with its block's scale), and then one multiply-add
for each row. With one row that keeps up with memory, provided that there are enough work-items, so
the inputs are ``split``. With many rows, a tile of 8 x 1 shares each unpacked weight among eight.

The inputs are taken in *runs* of 32, or of 16 if that does not divide a block, so a run has one
scale. A turn of the loop inside a run takes ``unroll`` slices of the input.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import BlockAttrs
from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.schedules.adreno.block_weights import WORD_BITS, BlockReader
from tvm_qcom.schedules.adreno.builder import GROUP_SHAPES, Expr, lane_at, splat, texel
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily, GroupKnobs
from tvm_qcom.schedules.adreno.layout import LANES, Extent
from tvm_qcom.schedules.adreno.loops import Site, Sums
from tvm_qcom.schedules.adreno.movement import safe_index
from tvm_qcom.schedules.adreno.product import parts_summed, site_of, store_tile
from tvm_qcom.schedules.adreno.program import GROUPS, AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.sums import add_products
from tvm_qcom.schedules.adreno.tiles import Problem, Tile
from tvm_qcom.schedules.adreno.view import View
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

# Pixels and slices.
_SHAPES = ((1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (4, 1), (4, 2), (6, 1), (8, 1), (12, 1), (16, 1))
_MOST_DEFAULT_SUMS = 8
"""As in ``tiles``, only tuning picks a tile with more texels of sums."""
_UNROLLS = (2, 4)
"""The default takes one word of nibbles a turn."""
_UNPACKING_COST = 2
"""What a weight's four instructions cost beyond the fetch of a float, which ``Problem`` counts."""


class _BlockProblem(Problem):
    def item_cost(self, tile: Tile) -> float:
        weights = LANES * tile.slices * self.inputs / tile.split
        return super().item_cost(tile) + _UNPACKING_COST * weights


def _problem(node: Node) -> Problem:
    return _BlockProblem(Extent.of(node.output.shape), node.inputs[0].shape[-1])


def _run_length(weights: BlockWeights) -> int:
    return math.gcd(weights.block, WORD_BITS)


@functools.lru_cache(maxsize=256)
def _tiles(problem: Problem, runs: int) -> tuple[Tile, ...]:
    """The default, and then the others by estimated cost."""
    fitting = [
        Tile(pixels, slices, _UNROLLS[0], split, GROUPS[0])
        for (pixels, slices), split in itertools.product(_SHAPES, problem.splits)
        if pixels <= problem.out.width and slices <= problem.out.slices and split <= runs
    ]
    fitting.sort(key=problem.cost)
    default = next(tile for tile in fitting if tile.pixels * tile.slices <= _MOST_DEFAULT_SUMS)
    if problem.out.width == 1:  # Only neighbours along the outputs share lines of weights.
        default = replace(default, shape="deep")
    ranked = (
        replace(tile, shape=shape, unroll=unroll, group=group)
        for shape, tile, unroll, group in itertools.product(GROUP_SHAPES, fitting, _UNROLLS, GROUPS)
    )
    return tuple(dict.fromkeys([default, *ranked]))


class _TileSums:
    """Emits a work-item's loops over its share of the runs."""

    def __init__(self, k: TensorKernel, node: Node, tile: Tile, site: Site) -> None:
        self.k, self.tile, self.site = k, tile, site
        self.weights = node.attrs_as(BlockAttrs).weights
        self.reader, self.run_length = BlockReader(k, self.weights), _run_length(self.weights)
        self.x: View = k.operand(node.inputs[0])
        self.columns = [self.x.column(at) for at in site.xs]
        last = k.size(Extent.of(node.output.shape).slices - 1)
        # A slice that overhangs the last repeats it, and is not stored.
        self.outputs = [k.let(tirx.min(site.slice_index + j, last)) for j in range(tile.slices)]
        self.sums: Sums = [[k.variable(splat(0)) for _ in site.xs] for _ in self.outputs]

    def add_all(self) -> Sums:
        k, part = self.k, self.site.part
        count = ceil_div(self.weights.shape[1], self.run_length)
        runs, split_bits = k.sizes(count, self.tile.split.bit_length() - 1)  # It is a power of two.
        start, end = (k.let(runs * bound >> split_bits) for bound in (part, part + 1))
        with k.loop(end - start, "run", first=start, about=count / self.tile.split) as run:
            self._add_run(k.let(run * self.run_length, "first"))
        return self.sums

    def _add_run(self, first: Expr) -> None:
        k, turn_length = self.k, LANES * self.tile.unroll
        lines = []  # For each slice of outputs: a weight is its code times a scale, plus a shift.
        for output in self.outputs:
            scale, zero_point, offset = self.reader.block_at(output, first)
            shift = (splat(0) if offset is None else offset) - zero_point * scale
            lines.append((scale, k.let(shift, "shift")))
        with k.loop(self.run_length // turn_length, "turn") as turn:
            start = k.let(first + turn * turn_length, "start")
            codes = [self.reader.codes(output, start, turn_length) for output in self.outputs]
            for i in range(0, turn_length, LANES):
                values = self._inputs(k.let((start >> 2) + i // LANES, "depth"))
                for sums, own, (scale, shift) in zip(self.sums, codes, lines, strict=True):
                    weights = [k.let(code * scale + shift) for code in own[i : i + LANES]]
                    add_products(k, sums, values, weights)

    def _inputs(self, depth: Expr) -> list[Expr]:
        """A slice of each of the tile's rows. Where the last run overhangs them, it is zeros."""
        x, columns = self.x, self.columns
        if x.extent.slices * LANES % self.run_length:
            columns = [tirx.Select(depth < x.slices, column, x.zeros) for column in columns]
            depth = self.k.let(tirx.min(depth, x.slices - 1), "depth")
        return [self.k.let(x.read(self.site.row, column, depth)) for column in columns]


class BlockMatmul(FloatFamily[Tile]):
    name = "block_matmul"
    ops = ("block_dense",)

    def candidates(self, node: Node, target: Target) -> Sequence[Tile]:
        weights = node.attrs_as(BlockAttrs).weights
        return _tiles(_problem(node), ceil_div(weights.shape[1], _run_length(weights)))

    def lower(self, node: Node, knobs: Tile, program: AdrenoProgram) -> None:
        problem, open_result = _problem(node), functools.partial(Result, node=node)
        with (
            parts_summed(program, problem.out, "float32", knobs, open_result) as open_part,
            program.kernel(self.name, knobs.group, knobs.shape) as k,
        ):
            result, site = open_part(k), site_of(k, problem, knobs)
            store_tile(k, result, problem.out, site, _TileSums(k, node, knobs, site).add_all())


class BlockGather(FloatFamily[GroupKnobs]):
    """A work-item unpacks four inputs of the slice that has its row, and keeps that row's lane."""

    name = "block_gather"
    ops = ("block_gather",)

    def applies(self, node: Node) -> bool:
        return node.output.size > 0

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        weights = node.attrs_as(BlockAttrs).weights
        with program.kernel(self.name, knobs.group) as k:
            reader, indices = BlockReader(k, weights), k.input(node.inputs[0])
            result = Result(k, node)
            row, x, depth = result.view.each_texel()
            given = indices.item(row * result.view.width + x, "int32")
            output, own_lane = k.divide(safe_index(k, given, k.size(weights.shape[0])), LANES)
            first = k.let(depth * LANES, "first")
            scale, zero_point, offset = reader.block_at(output, first)
            values = [(code - zero_point) * scale for code in reader.codes(output, first, LANES)]
            values = [k.let(value if offset is None else value + offset) for value in values]
            result.write(row, x, depth, texel([lane_at(value, own_lane) for value in values]))
