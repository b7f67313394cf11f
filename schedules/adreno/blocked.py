"""A product whose work-groups share their operands through local memory. Only tuning picks it.

On Adreno the peers leave that sharing to the texture cache, as ``product`` does. This form is for a
GPU whose texture path is the limit, and for small layers: it reads its operands in whichever layout
they have, so it needs no launch that turns them into images.

Data: the output is a matrix of pixels by slices. Its sums run over *steps*: each input slice of
each tap. A work-group makes a block of that matrix, and stages ``unroll`` steps at a time.
Tile: a work-item's pixels and slices are spread over the block, so that neighbours read adjacent
texels. It fetches the next stage into registers before it multiplies this one, to hide the wait.
"""

import functools
import itertools
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.schedules.adreno.builder import Expr, splat, within
from tvm_qcom.schedules.adreno.layout import LANES, TEXEL_BYTES, Extent
from tvm_qcom.schedules.adreno.loops import Product, Sums
from tvm_qcom.schedules.adreno.product import Opener, Rows, parts_summed
from tvm_qcom.schedules.adreno.program import GROUPS, AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.sums import add_products, scale_sums
from tvm_qcom.schedules.adreno.tiles import Problem, Tile
from tvm_qcom.schedules.sizes import ceil_div

_SHAPES = ((8, 2), (4, 2), (8, 1), (4, 1), (2, 1), (1, 1))
_ACROSS, _STAGES = (8, 16), (4, 8, 16)
_LOCAL_BYTES = 32768
"""The least that OpenCL allows a device, and what every Adreno has."""
_MOST_LOADS = 8
"""The texels that a work-item may hold for the next stage."""

Pair = tuple[int, int]


class Window(NamedTuple):
    """A convolution's geometry. The defaults make it a matrix product."""

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Pair = (0, 0)
    heights: Pair = (1, 1)
    """Of the input and of the output."""


class _Block(NamedTuple):
    """A work-group's sizes. Each row in local memory has a spare texel, against bank conflicts."""

    pixels: int
    slices: int
    steps: int

    @classmethod
    def of(cls, tile: Tile) -> "_Block":
        return cls(tile.pixels * tile.group // tile.local, tile.slices * tile.local, tile.unroll)

    @property
    def input_texels(self) -> int:
        return self.steps * (self.pixels + 1)

    @property
    def weight_texels(self) -> int:
        return self.steps * LANES * (self.slices + 1)


def takes(node: Node) -> bool:
    """Whether a product is of floats. Bytes are laid out for ``product``'s kernel alone."""
    return not node.inputs[1].levels


@functools.lru_cache(maxsize=256)
def tiles(problem: Problem, batches: int) -> tuple[Tile, ...]:
    """Those that fit. ``batches`` is the number of matrices that have weights of their own."""
    pixels, steps = problem.out.rows * problem.out.width // batches, problem.taps * problem.depth

    def fits(tile: Tile) -> bool:
        block = _Block.of(tile)
        loads = block.steps * (block.pixels + LANES * block.slices) / tile.group
        return (
            (block.input_texels + block.weight_texels) * TEXEL_BYTES <= _LOCAL_BYTES
            and loads <= _MOST_LOADS
            and block.pixels <= 2 * pixels
            and block.slices <= 2 * problem.out.slices
            and block.steps * tile.split <= max(steps, min(_STAGES))
        )

    settings = itertools.product(problem.splits, _SHAPES, _STAGES, GROUPS, _ACROSS)
    every = (
        Tile(*shape, unroll, split, group, local=across)
        for split, shape, unroll, group, across in settings
    )
    return tuple(filter(fits, every))


class _Kernel:
    """One work-item of a work-group."""

    def __init__(
        self, k: TensorKernel, product: Product, tile: Tile, window: Window, rows: Rows
    ) -> None:
        self.k, self.product, self.tile, self.window, self.rows = k, product, tile, window, rows
        self.block = block = _Block.of(tile)
        self.inputs = k.local_texels(block.input_texels, "inputs")
        self.weights = k.local_texels(block.weight_texels, "weights")
        out, problem = product.problem.out, product.problem
        is_batched = Extent.of(product.weights.tensor.shape).rows > problem.taps
        batches = out.rows if is_batched else 1
        pixels = out.rows * out.width // batches
        counts = ceil_div(out.slices, block.slices), ceil_div(pixels, block.pixels)
        (x, y, z), self.thread = k.work_groups(*counts, batches * tile.split)
        self.part, self.batch = k.divide(z, k.size(batches))
        self.first_slice, self.first_pixel = k.let(x * block.slices), k.let(y * block.pixels)
        self.pixels, self.width, self.slices = k.sizes(pixels, out.width, out.slices)

    def _place(self, pixel: Expr) -> tuple[Expr, Expr]:
        """The output's row and x for one of this batch's pixels."""
        return self.k.divide(self.batch * self.pixels + pixel, self.width)

    def _shares(self, count: int) -> list[tuple[Expr, Expr]]:
        """This work-item's share of a step's texels: their indices, and whether they exist."""
        stride = self.tile.group // self.block.steps
        first = tirx.truncdiv(self.thread, self.block.steps)
        indices = [self.k.let(first + start) for start in range(0, count, stride)]
        return [
            (index, tirx.const(True) if count % stride == 0 else index < count) for index in indices
        ]

    def _corner(self, pixel: Expr) -> tuple[Expr, Expr, Expr]:
        """The first row of a pixel's image in the input, and where in that its window starts."""
        k, window = self.k, self.window
        row, x = self._place(pixel)
        sy, sx, top, left, height, out_height = k.sizes(
            *window.strides, *window.padding, *window.heights
        )
        image, y = k.divide(row, out_height)
        return k.let(self.rows(k, image)[0] * height), k.let(y * sy - top), k.let(x * sx - left)

    def sums(self) -> Sums:
        k, block, problem = self.k, self.block, self.product.problem
        x, weights = k.input(self.product.x), self.product.weights
        w = k.input(weights.tensor) if weights.tensor.data is None else weights.open(k)
        own_step = k.let(tirx.truncmod(self.thread, block.steps), "step")
        pixels, columns = self._shares(block.pixels), self._shares(LANES * block.slices)
        corners = [self._corner(self.first_pixel + pixel) for pixel, _ in pixels]
        weight_row = k.let(self.rows(k, self.batch)[1])
        sums = [
            [k.variable(splat(0)) for _ in range(self.tile.pixels)] for _ in range(self.tile.slices)
        ]
        stage_count = ceil_div(problem.taps * problem.depth, self.tile.split * block.steps)
        stages, steps = k.sizes(stage_count, problem.taps * problem.depth)
        height, window_width, dy, dx = k.sizes(
            self.window.heights[0], self.window.size[1], *self.window.dilation
        )

        with k.loop(stages + 1, "stage", about=stage_count) as stage:
            step = k.let((self.part * stages + stage) * block.steps + own_step, "step")
            is_wanted = k.let(tirx.all(stage < stages, step < steps))
            tap, depth, ky, kx = 0, step, 0, 0
            if problem.taps > 1:
                tap, depth = k.divide(step, k.size(problem.depth))
                ky, kx = k.divide(tap, window_width)
            staged = []
            for (pixel, exists), (top, y, left) in zip(pixels, corners, strict=True):
                value, y, left = k.variable(splat(0), "next"), y + ky * dy, left + kx * dx
                is_inside = tirx.all(within(y, height), within(left, x.width))
                with k.when(tirx.all(is_wanted, self.first_pixel + pixel < self.pixels, is_inside)):
                    k.assign(value, x.read(top + y, left, depth))
                staged.append((exists, self.inputs, own_step * (block.pixels + 1) + pixel, value))
            for column, exists in columns:
                value, lane, own_slice = k.variable(splat(0), "next"), column & 3, column >> 2
                slice_index = self.first_slice + own_slice
                with k.when(tirx.all(is_wanted, slice_index < self.slices)):
                    k.assign(value, w.read(weight_row + tap, depth * LANES + lane, slice_index))
                staged.append(
                    (exists, self.weights, self._weight_at(own_step, lane, own_slice), value)
                )
            with k.when(stage > 0):
                self._multiply_stage(sums)
            k.call("local_barrier")
            for exists, array, index, value in staged:
                with k.when(exists):
                    k.emit(tirx.BufferStore(array, value, [index]))
            k.call("local_barrier")
        return sums

    def _weight_at(self, step: Expr, lane: Expr, slice_index: Expr) -> Expr:
        return (lane * self.block.steps + step) * (self.block.slices + 1) + slice_index

    def _own(self) -> tuple[list[Expr], list[Expr]]:
        """This work-item's pixels and slices in the block."""
        tile = self.tile
        down, across = self.k.divide(self.thread, tile.local)
        pixels = [down + i * (tile.group // tile.local) for i in range(tile.pixels)]
        return pixels, [across + j * tile.local for j in range(tile.slices)]

    def _multiply_stage(self, sums: Sums) -> None:
        k, (pixels, slices) = self.k, self._own()
        with k.loop(self.block.steps, "step") as step:
            places = [step * (self.block.pixels + 1) + pixel for pixel in pixels]
            values = [k.let(tirx.BufferLoad(self.inputs, [place])) for place in places]
            for row, own_slice in zip(sums, slices, strict=True):
                places = [self._weight_at(step, lane, own_slice) for lane in range(LANES)]
                weights = [k.let(tirx.BufferLoad(self.weights, [place])) for place in places]
                add_products(k, row, values, weights)

    def store(self, sums: Sums, open_result: Opener) -> None:
        k, (pixels, slices), weights = self.k, self._own(), self.product.weights
        result, first_row = open_result(k), self.part * k.size(self.product.problem.out.rows)
        indices = [tirx.min(self.first_slice + own, self.slices - 1) for own in slices]
        scale_sums(k, sums, indices, weights.scales)
        for i, pixel in enumerate(pixels):
            row, x = self._place(self.first_pixel + pixel)
            for j, own_slice in enumerate(slices):
                slice_index = self.first_slice + own_slice
                with k.when(
                    tirx.all(self.first_pixel + pixel < self.pixels, slice_index < self.slices)
                ):
                    result.write(first_row + row, x, slice_index, sums[j][i])


def multiply(
    program: AdrenoProgram,
    product: Product,
    tile: Tile,
    window: Window,
    rows: Rows,
    open_result: Opener,
) -> None:
    """``rows`` gives the input's image and the weights' first row, for an image of the output."""
    with (
        parts_summed(program, product.problem.out, product.sums, tile, open_result) as open_part,
        program.kernel(f"blocked_{product.name}", tile.group) as k,
    ):
        kernel = _Kernel(k, product, tile, window, rows)
        kernel.store(kernel.sums(), open_part)
