"""The knobs of 8-bit convolutions, and the estimates that order them."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tvm_qcom.schedules.hexagon.conv.geometry import Blocks, Geometry
from tvm_qcom.schedules.hexagon.conv.products import Reduction, load_unit
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.sizes import ceil_div, round_up
from tvm_qcom.targets import Target

_ACCUMULATORS = 24
_POINTERS = 8
_UNROLLED_BYTES = 20
_TILE_PACKETS, _TASK_PACKETS = 24, 30


@dataclass(frozen=True)
class Knobs:
    """``tile`` groups of pixels are held in registers, and a turn of the loop has ``unroll`` loads.

    ``cache_kib`` is how much of L2 one thread may count on.
    """

    tile: int
    unroll: int
    cache_kib: int = 128
    prefetch: bool = True


def most_groups(shape: Geometry, blocks: Blocks) -> int:
    """How many groups the registers hold."""
    each = blocks.valid * math.prod(shape.pool) * blocks.columns
    return min(_ACCUMULATORS // each, _POINTERS, blocks.groups)


def candidates(shape: Geometry, blocks: Blocks, target: Target) -> list[Knobs]:
    """The tiles that fit in the registers, those with the fewest estimated packets first."""
    columns, threads = blocks.columns, target.hvx_units
    words = shape.taps * ceil_div(shape.channels // shape.groups, 4)
    most = max(most_groups(shape, blocks), 1)

    each = _TILE_PACKETS * (2 if blocks.tight else 1)  # Unaligned stores end a tile slowly.

    def packets(tile: int) -> float:
        pixels = tile * blocks.valid * math.prod(shape.pool)
        step = max(pixels * columns / 2, columns) + 0.25
        tiles = ceil_div(blocks.groups, tile)
        # Threads that cannot share out the blocks share the tiles, and wait for the busiest.
        idle = -tiles % threads * (blocks.number % threads != 0) / 3
        return (tiles + idle) * (words * step + pixels * columns * 3 + each)

    tiles = sorted(range(most, 0, -1), key=packets)
    share = target.l2_bytes // threads >> 10  # Half is left for what passes through.
    settings = itertools.product(
        tiles, (8, 4, 2, 1), (share // 2, share // 4, share), (True, False)
    )
    return list(itertools.starmap(Knobs, settings))


def reduction(shape: Geometry, width: int, pitch: int, channels: int, unroll: int) -> Reduction:
    """The fewest loops that visit ``channels`` of each tap of a window. Short ones are unrolled."""
    unit = load_unit(pitch)
    depth = round_up(channels, unit)
    rows = shape.window[0], shape.dilation[0] * width * pitch
    columns = shape.window[1], shape.dilation[1] * pitch
    loops = [(depth // unit, unit)]
    for count, step in (columns, rows):
        if step == math.prod(loops[0]):
            loops[0] = count * loops[0][0], loops[0][1]
        elif count > 1:
            loops.insert(0, (count, step))
    loads = [0]
    while loops and len(loads) * loops[-1][0] * unit <= _UNROLLED_BYTES * unroll:
        count, step = loops.pop()
        loads = [i * step + offset for i in range(count) for offset in loads]
    if loops and len(loads) == 1:
        count, step = loops.pop()
        factor = max(n for n in range(1, unroll + 1) if count % n == 0)
        loops.append((count // factor, step * factor))
        loads = [i * step for i in range(factor)]
    words = [offset + i for offset in loads for i in range(0, unit, 4)]
    if len(loads) * unit % depth == 0:  # Whole taps, so a word of nothing but padding can go.
        wanted = round_up(channels, 4)
        words, depth = [word for i, word in enumerate(words) if 4 * i % depth < wanted], wanted
    return Reduction(tuple(loops), tuple(words), unit, depth)


def split(
    shape: Geometry, blocks: Blocks, knobs: Knobs, input_bytes: int, threads: int
) -> tuple[int, bool]:
    """How many bands the pixels form, and whether a block of weights is finished before the next.

    A thread keeps in L2 either a band of input, for all blocks, or a block, for the whole input.
    """
    cache, tiles = knobs.cache_kib << 10, ceil_div(blocks.groups, knobs.tile)
    # A short last block would leave the last thread idle, unless each thread has several.
    is_even = blocks.last_chunks == blocks.chunks or blocks.number >= 2 * threads
    weights_outer = is_even and shape.depth * shape.outputs > max(input_bytes, cache * threads)
    fewest = min(1 if weights_outer else ceil_div(input_bytes, cache), tiles)
    chunks = np.append(np.full(blocks.number - 1, blocks.chunks), blocks.last_chunks)
    block_packets = chunks * knobs.tile * blocks.valid * (shape.depth * CHUNK / 256 + 3)

    def packets(bands: int) -> float:
        costs = np.outer(np.diff(np.arange(bands + 1) * tiles // bands), block_packets)
        costs = (
            np.tile((costs.T if weights_outer else costs).ravel(), shape.matrices) + _TASK_PACKETS
        )
        shares = np.array_split(costs, threads)  # As the runtime shares them out.
        return float(max(share.sum() for share in shares))

    return min(range(fewest, min(fewest + 2 * threads, tiles + 1)), key=packets), weights_outer
