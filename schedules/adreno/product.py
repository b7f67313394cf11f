"""The multiply-add kernel behind matmul and every dense convolution.

Data: activations are texels of four input channels. Weights are ``[taps, inputs, outputs]``, so a
texel holds four output channels of one input channel. 8-bit weights lie the other way round.

Tile: a work-item keeps ``pixels`` x ``slices`` texels of sums in registers. For each slice of the
input it fetches ``pixels + 4 * slices`` texels and does ``16 * pixels * slices`` multiply-adds.
Fetches have no sampler, as padding reads the column of zeros, and each costs about three issue
slots. So a 4 x 2 tile spends over 70% of its slots on multiply-adds. Nothing uses local memory: the
texture cache does the sharing. A layer with too few outputs to fill the GPU is ``split`` along its
input channels. ``tiles`` chooses the tile, and ``sums`` adds it up.
"""

import contextlib
from collections.abc import Callable, Iterator

from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.adreno.builder import Expr, splat
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.layout import Extent, Plain
from tvm_qcom.schedules.adreno.loops import Loops, Product, Site, Sums, Tap, Taps
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.raw_sums import has_raw_sums
from tvm_qcom.schedules.adreno.sums import tile_sums
from tvm_qcom.schedules.adreno.tiles import Problem, Tile
from tvm_qcom.schedules.adreno.view import View

Opener = Callable[[TensorKernel], Result | View]
"""Gives what the finished sums are written to, in the kernel that finishes them."""

Rows = Callable[[TensorKernel, Expr], tuple[Expr, Expr]]
"""For a matrix product: gives the rows of input and of weights for a row of the output."""


def sum_type(node: Node) -> str:
    return "int32" if has_raw_sums(node) else "float32"


def one_tap(rows: Rows) -> Taps:
    """A matrix product."""

    def taps(k: TensorKernel, x: View, site: Site) -> Iterator[Tap]:
        row, weight_row = rows(k, site.row)
        yield Tap(
            [x.column(at) for at in site.xs],
            k.let(row * x.slices, "y"),
            weight_row,
            has_padding=False,
        )

    return taps


def site_of(k: TensorKernel, problem: Problem, tile: Tile) -> Site:
    """Launch a work-item for each tile, and give this one's."""
    x, y, z = k.grid(*problem.grid(tile))
    part, row = k.divide(z, k.size(problem.out.rows)) if tile.split > 1 else (0, z)
    step, phase = 1, 0
    if problem.step > 1:
        step = k.size(problem.step)
        phase, x = k.divide(x, k.size(problem.grid(tile)[0] // problem.step))
    first = k.let(x * tile.pixels * step + phase, "first")
    xs = [first + pixel * step for pixel in range(tile.pixels)]
    return Site(row, xs, k.let(y * tile.slices, "slice_index"), part)


def store_tile(k: TensorKernel, result: Result | View, out: Extent, site: Site, sums: Sums) -> None:
    """Each part of a split product has rows of its own."""
    rows, width, slices = k.sizes(out.rows, out.width, out.slices)
    row = k.let(site.part * rows + site.row, "row")
    for j, row_of_sums in enumerate(sums):
        for x, total in zip(site.xs, row_of_sums, strict=True):
            with k.when(tirx.all(x < width, site.slice_index + j < slices)):
                result.write(row, x, site.slice_index + j, total)


def multiply(program: AdrenoProgram, product: Product, tile: Tile, open_result: Opener) -> None:
    """Launch the product, and the sum of its parts if it is split."""
    with (
        parts_summed(program, product.problem.out, product.sums, tile, open_result) as open_part,
        program.kernel(product.name, tile.group, tile.shape) as k,
    ):
        result, site = open_part(k), site_of(k, product.problem, tile)
        sums = tile_sums(Loops(k, product, tile, site))
        store_tile(k, result, product.problem.out, site, sums)


@contextlib.contextmanager
def parts_summed(
    program: AdrenoProgram, out: Extent, dtype: str, tile: Tile, open_result: Opener
) -> Iterator[Opener]:
    """Gives what a product's kernel writes to. If that is its parts, a launch then adds them up."""
    if tile.split == 1:
        yield open_result
        return
    partial, are_integers = Tensor("", (tile.split, *out), dtype), dtype == "int32"
    yield lambda k: k.output(partial, Plain("int32")) if are_integers else k.scratch(partial)
    with program.kernel("sum_parts", tile.group) as k:
        parts, total = k.input(partial), k.variable(splat(0, dtype))
        read = parts.read_integers if are_integers else parts.read
        x, slice_index, row = k.grid(out.width, out.slices, out.rows)
        with k.loop(k.size(tile.split)) as part:
            k.assign(total, total + read(part * k.size(out.rows) + row, x, slice_index))
        open_result(k).write(row, x, slice_index, total)
