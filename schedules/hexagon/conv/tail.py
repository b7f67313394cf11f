"""The last few output channels of a 1x1 convolution, which would leave most of a chunk idle.

Here the inputs are in the vector: one ``vrmpy`` takes 128 of them for one channel, where the chunk
takes 32 for all its channels. A tree of shuffles then adds up each product's lanes, and leaves
channel ``c`` in lane ``c`` and the inputs' sum in the next lane, as the chunk would. The tree needs
no multiplier, so it runs beside the other chunks.
"""

from collections.abc import Generator

import numpy as np

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import Blocks, Geometry
from tvm_qcom.schedules.hexagon.conv.sums import dot
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.vectors import Vectors

LONGEST = 3 * VECTOR
"""The most inputs. The tree is unrolled with the products."""
_MOST_CHANNELS = 15

Steps = Generator[None, None, Expr]


def channels(shape: Geometry, blocks: Blocks) -> int:
    """How many channels are worth computing in this way."""
    rest = shape.outputs % CHUNK
    is_simple = shape.taps == 1 and blocks.sums == "lane" and blocks.chunks > 2
    pays = VECTOR <= shape.channels < LONGEST and rest <= _MOST_CHANNELS
    return rest if is_simple and pays else 0


def pack(weights: np.ndarray, count: int) -> np.ndarray:
    """From a block's ``[channel][input]`` to ``[vector of inputs][channel or sum][128]``."""
    rows = weights[-CHUNK:][: count + 1, : weights.shape[1] // VECTOR * VECTOR]
    return rows.reshape(count + 1, -1, VECTOR).swapaxes(0, 1)


def pauses(count: int) -> int:
    """At most how often ``products`` pauses."""
    return 4 * (count + 1) + 6


def products(b: Builder, inputs: Expr, signed: bool, weights: Vectors, count: int) -> Steps:
    """The chunk's sums over one vector of inputs. It pauses after each instruction."""
    lanes = 1 << count.bit_length()

    def gather(rows: range) -> Steps:
        """Lane ``i`` adds up a part of the products of ``rows[i % len(rows)]``."""
        if len(rows) == 1:
            factors = weights[rows[0]]
            yield
            return dot(b, signed, inputs, factors)
        parts, half = [], len(rows) // 2
        for side in (rows[:half], rows[half:]):
            if side[0] <= count:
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
