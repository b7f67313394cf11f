"""The multiplying loop of 8-bit convolutions and matmuls.

Layout: a vector of weights holds 32 output channels by 4 inputs. The inputs stay where they are,
in NHWC, and come through scalar registers, 8 bytes to a load.

Tile: up to 24 accumulators, as pixels by chunks of 32 channels, such as 6 by 4. One step loads 6
pairs of words and 8 vectors for 48 vector-by-scalar ``vrmpy``. Those issue two to a packet and
the loads fit in the other two slots, so the loop runs at the limit of 256 MACs a packet.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv import tail
from tvm_qcom.schedules.hexagon.conv.geometry import Blocks
from tvm_qcom.schedules.hexagon.conv.products import Chores, Products, Reduction, Sums
from tvm_qcom.schedules.hexagon.epilogue import Epilogue, Output, Tile
from tvm_qcom.schedules.hexagon.layout import CHUNK, ceil_div
from tvm_qcom.schedules.hexagon.vectors import Vectors

LAST_LANE = ~np.arange(VECTOR, dtype=np.uint8) & (VECTOR - 4)
"""The control with which ``vrdelta`` copies the last lane to all."""
_MOST_PREFETCHED = 256 << 10


class Spec(NamedTuple):
    """``reads`` names the buffers, among which are those that only some kernels need:

    starts       each group's first input pixel and first sum, from ``source.starts``
    sums         the sum of each window's inputs
    last_lane    ``LAST_LANE``, for sums that are made there
    firsts       each block's first input channel, in a grouped convolution
    zero_points  the weights' zero point for each channel
    tail         the weights of the last ``tail`` channels
    residual     what the epilogue adds
    places       where each group's outputs go, from ``redirect``

    A task is a block of channels for one of ``bands`` runs of tiles; a tile is ``tile`` groups.
    ``streams`` has the name and size of each buffer of which a band prefetches its share.
    ``pooled`` comes from ``source.pooled``.
    """

    reads: tuple[str, ...]
    signed: bool
    pitch: int
    stride: int
    reduction: Reduction
    words: int
    matrices: int
    blocks: Blocks
    tail: int
    epilogue: Epilogue
    tile: int
    bands: int
    weights_outer: bool
    prefetch: bool
    streams: tuple[tuple[str, int], ...]
    pooled: tuple[tuple[int, int], ...]


def conv(spec: Spec) -> Any:
    return _Kernel(spec).build()


class _Kernel:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.b = spec, Builder(ordered=True)
        names = [*spec.reads, "result"]
        self.at = dict(zip(names, self.b.buffers(*names), strict=True))
        self.tail_vectors = len(spec.reduction.body) // CHUNK if spec.tail else 0

    def build(self) -> Any:
        spec, b, blocks = self.spec, self.b, self.spec.blocks
        tiles = ceil_div(blocks.groups, spec.tile)
        with b.tasks(spec.matrices * blocks.number * spec.bands) as task:
            each = blocks.number * spec.bands
            matrix, task = b.divmod(task, each) if spec.matrices > 1 else (0, task)
            if blocks.number == 1:
                block, band = 0, task
            elif spec.weights_outer:
                block, band = b.divmod(task, spec.bands)
            else:
                band, block = b.divmod(task, blocks.number)
            first, last = (
                b.divmod(b.let(edge * tiles), spec.bands)[0] for edge in (band, band + 1)
            )
            if spec.streams:
                with b.when(tirx.EQ(block, 0)):
                    self.prefetch_band(band)
            is_ragged = blocks.tight and blocks.group_bytes % VECTOR
            if blocks.number == 1 or (blocks.last_chunks == blocks.chunks and not is_ragged):
                self.task(matrix, block, first, last - first, blocks.chunks)
            else:
                with b.when(block < blocks.number - 1):
                    self.task(matrix, block, first, last - first, blocks.chunks)
                with b.otherwise():
                    self.task(matrix, blocks.number - 1, first, last - first, blocks.last_chunks)
        if spec.prefetch:  # Further along the loop, or without one, in the next tile.
            next_tile = spec.tile * blocks.pixels * spec.stride * spec.pitch
            b.look_ahead(VECTOR if spec.reduction.loops else next_tile)
        return b.finish()

    def prefetch_band(self, band: Expr) -> None:
        for name, nbytes in self.spec.streams:
            share = nbytes // self.spec.bands
            self.b.prefetch(self.at[name], band * share, share)

    def task(self, matrix: Expr, block: Expr, first: Expr, count: Expr, chunks: int) -> None:
        spec, b, blocks = self.spec, self.b, self.spec.blocks
        packed = b.let(matrix * blocks.number + block)
        if spec.prefetch:  # This block's weights, and the next one's.
            size = spec.words * blocks.columns * VECTOR
            nbytes = min(size * min(blocks.number, 2), _MOST_PREFETCHED)
            b.prefetch(self.at["weights"], packed * size, nbytes)
        # A tile works out where the next one is, in the idle slots at its end. The last tile steps
        # back to end with the last group, so no tile is partial.
        last = blocks.groups - spec.tile
        groups = b.cell(b.clamp(first * spec.tile, None, last))
        zeros = b.cell(b.varying_zero(first))
        with b.loop(count):
            group, zero = groups.get(), zeros.get()
            self.tile(b.let(zero ^ (matrix * blocks.groups + group)), block, packed, chunks, zero)
            groups.set(b.clamp(group + spec.tile, None, last))
            zeros.set(b.varying_zero(group))

    def tile(self, group: Expr, block: Expr, packed: Expr, chunks: int, zero: Expr) -> None:
        spec, b, blocks = self.spec, self.b, self.spec.blocks
        inputs, sums = self.pixels(group, block)
        columns = [*range(chunks), *range(blocks.chunks, blocks.columns)]
        totals: Sums = [[None] * len(columns) for _ in inputs]
        bias = Vectors(b, self.at["bias"], packed * blocks.chunks, zero)
        chores = itertools.chain(
            self.add_tail(totals, inputs, zero),
            self.add_bias(totals, bias, chunks),
            self.subtract_stored_sums(totals, sums, block),
        )
        steps = 2 * chunks + self.tail_vectors * tail.pauses(spec.tail)  # For each pixel.
        totals = Products(
            b=b,
            reduction=spec.reduction,
            signed=spec.signed,
            source=self.at["source"],
            starts=inputs,
            weights=Vectors(b, self.at["weights"], packed * spec.words * blocks.columns, zero),
            row=blocks.columns,
            columns=columns,
            skipped=self.tail_vectors * CHUNK,
            pace=max(len(spec.reduction.body) * (chunks - bool(spec.tail)) // steps, 2),
        ).accumulate(totals, chores)
        if blocks.sums != "buffer":
            totals = [self.without_own_sum(row, block) for row in totals]

        def largest(chunk: int, pixel: int) -> Expr:
            rows = totals[pixel * len(spec.pooled) :][: len(spec.pooled)]
            return functools.reduce(b.vmaxw, (row[chunk] for row in rows))

        spec.epilogue.store(b, self.at, self.outputs(group, block, chunks, zero), largest)

    def outputs(self, group: Expr, block: Expr, chunks: int, zero: Expr) -> Tile:
        """Which sums make each vector of the tile's result, and where it goes."""
        spec, blocks, each = self.spec, self.spec.blocks, self.spec.epilogue.sums_per_vector
        size, block_bytes = blocks.group_bytes // blocks.unit, blocks.chunks * VECTOR // each
        if "places" in self.at:
            places = (group * 4 + i * 4 for i in range(spec.tile))
            runs = [self.b.load(self.at["places"], at, "int32") for at in places]
        else:
            runs = [group * size + i * size for i in range(spec.tile if blocks.tight else 1)]
        outputs = []
        for index in range(spec.tile):
            pixels = range(index * blocks.valid, (index + 1) * blocks.valid)
            flat = [(chunk, pixel) for pixel in pixels for chunk in range(chunks)]
            run, start = (index, 0) if len(runs) > 1 else (0, index * size)
            firsts = range(0, len(flat), each)
            outputs += [Output(start + i // each, flat[i : i + each], run) for i in firsts]
        runs = [first + block * (block_bytes // blocks.unit) for first in runs]
        is_last = isinstance(block, int) and block == blocks.number - 1
        nbytes = blocks.group_bytes - block * block_bytes if is_last else block_bytes
        return Tile(block, blocks.chunks, runs, outputs, zero, nbytes if blocks.tight else 0)

    def pixels(self, group: Expr, block: Expr) -> tuple[list[Expr], list[Expr]]:
        """The offsets of each pixel's first input and of its sum."""
        spec, b, blocks = self.spec, self.b, self.spec.blocks
        channel = 0
        if "firsts" in self.at:
            channel = b.load(self.at["firsts"], block * 4, "int32") * spec.reduction.unit
        inputs, sums = [], []
        for index in range(spec.tile):
            pixel = total = group * blocks.pixels
            first = index * blocks.pixels
            if "starts" in self.at:
                entries = (group * 8 + (index * 8 + at) for at in (0, 4))
                pixel, total, first = *(b.load(self.at["starts"], at, "int32") for at in entries), 0
            steps = [first + i * spec.stride for i in range(blocks.valid)]
            for step, (to_pixel, to_sum) in itertools.product(steps, spec.pooled):
                inputs.append(pixel * spec.pitch + channel + (step + to_pixel) * spec.pitch)
                sums.append(total * 4 + (step + to_sum) * 4)
        return inputs, sums

    def add(self, row: list[Expr], column: int, value: Expr) -> None:
        row[column] = value if row[column] is None else self.b.vaddw(row[column], value)

    def add_tail(self, totals: Sums, inputs: Sequence[Expr], zero: Expr) -> Chores:
        spec, b = self.spec, self.b
        for pixel, vector in itertools.product(range(len(totals)), range(self.tail_vectors)):
            # With a zero of its own, a pixel loads the weights anew: no register is free for them.
            weights = Vectors(b, self.at["tail"], vector * (spec.tail + 1), zero << pixel)
            values = b.load(self.at["source"], inputs[pixel] + vector * VECTOR)
            total = yield from tail.products(b, values, spec.signed, weights, spec.tail)
            self.add(totals[pixel], -1, total)

    def add_bias(self, totals: Sums, bias: Vectors, chunks: int) -> Chores:
        for chunk, row in itertools.product(range(chunks), totals):
            self.add(row, chunk, bias[chunk])
            yield
        for row in totals:
            if row[-1] is None:
                row[-1] = self.b.splat(0)

    def subtract_stored_sums(self, totals: Sums, offsets: Sequence[Expr], block: Expr) -> Chores:
        if "sums" not in self.at:
            return
        for row, offset in zip(totals, offsets, strict=True):
            total = self.b.splat(self.b.load(self.at["sums"], offset, "int32"))
            for chunk in range(len(row)):
                yield
                row[chunk] = self.subtract(row[chunk], total, block, chunk)

    def without_own_sum(self, row: list[Expr], block: Expr) -> list[Expr]:
        """A pixel's outputs, from accumulators whose last one has its inputs' sum."""
        *values, total = row
        if self.spec.blocks.sums == "lane":
            control = self.b.load(self.at["last_lane"], 0)
            values, total = row, self.b.vrdelta(total, control)
        return [self.subtract(value, total, block, chunk) for chunk, value in enumerate(values)]

    def subtract(self, value: Expr, total: Expr, block: Expr, chunk: int) -> Expr:
        """Take the inputs' sum times the weights' zero point off a chunk."""
        b = self.b
        if "zero_points" in self.at:
            first = block * self.spec.blocks.chunks
            total = b.vmpyiewuh(total, b.load(self.at["zero_points"], (first + chunk) * VECTOR))
        return b.vsubw(value, total)
