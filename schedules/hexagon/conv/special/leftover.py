"""The last few output channels of a 1x1 convolution, which would leave most of a chunk idle.

Here the inputs are in the vector. One ``vrmpy`` takes 128 of them for one channel, where the main
path takes 4 for all of a chunk's channels. A tree of shuffles then adds up each product's lanes.
It leaves channel ``c`` in lane ``c`` and the input sum in the next lane, as the main path would.
The tree needs no multiplier, so it runs beside the products of the other chunks.
"""

from collections.abc import Generator

import numpy as np

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.blocking import Blocking, InputSums
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry
from tvm_qcom.schedules.hexagon.lanes import dot
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.vectors import Vectors

MOST_INPUTS = 3 * VECTOR
"""A bound on the code, since the tree and all the products beside it are unrolled."""
_MOST_CHANNELS = 15
"""With the input sum, that is 16 products for 128 inputs: half of what the main path takes."""
_MOST_BESIDE_ONE_CHUNK = 8

Steps = Generator[None, None, Expr]
"""Emits about one instruction each time it is resumed, and returns the result."""


def channels(shape: Geometry, blocking: Blocking) -> int:
    """How many channels are worth computing in this way."""
    rest = shape.outputs % CHUNK
    if shape.taps > 1 or blocking.input_sums is not InputSums.SPARE_LANE:
        return 0
    # The tree needs the packets of other chunks to hide in: of two, unless it is small.
    has_room = blocking.chunks > (1 if rest <= _MOST_BESIDE_ONE_CHUNK else 2)
    pays = VECTOR <= shape.channels < MOST_INPUTS and rest <= _MOST_CHANNELS
    return rest if has_room and pays else 0


def pack(weights: np.ndarray, count: int) -> np.ndarray:
    """From a block's ``[lane][input]`` to ``[vector of inputs][channel, or input sum][128]``.

    Inputs past the last whole vector stay with the main path.
    """
    last_chunk, inputs = weights[-CHUNK:], weights.shape[1] // VECTOR * VECTOR
    return last_chunk[: count + 1, :inputs].reshape(count + 1, -1, VECTOR).swapaxes(0, 1)


def steps(count: int) -> int:
    """A bound on the steps of ``products``.

    Each channel, and the input sum, has a load, a product, a shuffle and an add. Up to three
    rotations follow, each with an add.
    """
    return 4 * (count + 1) + 6


def products(b: Builder, inputs: Expr, signed: bool, weights: Vectors, count: int) -> Steps:
    """The last chunk's sums over one vector of inputs."""
    lanes = 1 << count.bit_length()  # A power of two that holds the channels and the input sum.

    def gather(rows: range) -> Steps:
        """Lane ``i`` adds up a part of the products of ``rows[i % len(rows)]``."""
        if len(rows) == 1:
            factors = weights[rows[0]]
            yield
            return dot(b, signed, inputs, factors)
        parts, half = [], len(rows) // 2
        for side in (rows[:half], rows[half:]):
            if side[0] <= count:  # Rows past the input sum do not exist. The first half stands in.
                parts.append((yield from gather(side)))
                yield
        swapped = b.halves(b.vshuffvdd(parts[-1], parts[0], 4 * half))
        yield
        return b.vaddw(*swapped)

    total = yield from gather(range(lanes))
    while lanes < CHUNK:
        yield
        rotated = b.vror(total, 4 * lanes)
        yield
        total, lanes = b.vaddw(total, rotated), 2 * lanes
    return total
