"""Packs constant weights as ``[block][word][chunk][32 output channels][4 inputs]``, unsigned.

The input's zero point goes into the bias: ``tile`` has the formula. Weights that arrive at run
time are left to ``special.runtime_weights``.
"""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node, Tensor, overflow
from tvm_qcom.graph.fixed_point import channel_parameters
from tvm_qcom.schedules.hexagon.conv.blocking import Blocking
from tvm_qcom.schedules.hexagon.conv.geometry import WORD, Geometry, has_constant_weights
from tvm_qcom.schedules.hexagon.conv.special import leftover
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer, PackedMatrix
from tvm_qcom.schedules.sizes import round_up


class Packed(NamedTuple):
    weights: Buffer
    bias: Buffer
    block_words: int
    """The words of inputs that each block has weights for."""
    leftover_weights: Buffer | None = None


def centred(weights: Tensor) -> np.ndarray:
    """Constant weights less their zero points."""
    return np.asarray(np.asarray(weights.data, np.int64) - channel_parameters(weights)[1])


def signed_pieces(weights: np.ndarray) -> np.ndarray:
    """Up to three arrays of int8 that add up to ``centred`` weights. They need no input sum."""
    pieces = [weights.clip(-128, 127)]
    while (rest := weights - sum(pieces)).any():
        pieces.append(rest.clip(-128, 127))
    return np.array(pieces, np.int8)


def zero_points(weights: Tensor) -> np.ndarray:
    """The zero points of the unsigned weights: one, unless they differ between channels."""
    points = weights.zero_points + (128 if weights.dtype == "int8" else 0)
    return points[:1] if np.ptp(points) == 0 else points


def has_channel_zero_points(weights: Tensor) -> bool:
    return len(zero_points(weights)) > 1


def input_sum_factor(weights: Tensor) -> int:
    """What each input is multiplied by as it is summed: the zero point, if there is only one."""
    return 1 if has_channel_zero_points(weights) else int(zero_points(weights)[0])


def channels_read(node: Node, blocking: Blocking, load_bytes: int) -> tuple[np.ndarray, int]:
    """Each block's first input channel, and how many every block reads from there.

    In a grouped convolution, a block reads the inputs of all the groups that its outputs are in.
    """
    shape, lanes = Geometry.of(node), blocking.chunks * CHUNK
    if shape.groups == 1:
        # Weights that are packed at run time cannot have a last word of padding left out.
        multiple = 1 if has_constant_weights(node) else load_bytes
        return np.zeros(blocking.blocks, int), round_up(shape.channels, multiple)
    group_starts = _group_starts(shape)
    firsts = group_starts[::lanes] // load_bytes * load_bytes
    furthest = (group_starts - firsts.repeat(lanes)[: shape.outputs]).max()
    return firsts, int(furthest) + shape.channels // shape.groups


def _group_starts(shape: Geometry) -> np.ndarray:
    """The first input channel of each output channel."""
    group = np.arange(shape.outputs) // (shape.outputs // shape.groups)
    return group * (shape.channels // shape.groups)


def pack(
    program: HexagonProgram,
    node: Node,
    blocking: Blocking,
    first_channels: np.ndarray,
    tap_bytes: int,
    leftover_channels: int,
) -> Packed:
    """Pack for blocks that read ``tap_bytes`` channels of each tap, from their first channels."""
    (x, w), shape = node.inputs[:2], Geometry.of(node)
    unsigned = np.asarray(w.data).reshape(shape.outputs, shape.taps, -1).view(np.uint8)
    if w.dtype == "int8":
        unsigned = unsigned ^ np.uint8(0x80)  # That adds 128.

    centred_sums = unsigned.sum((1, 2), np.int64) - shape.depth * zero_points(w)
    own_bias = 0 if node.fusion.join else overflow.limited_bias(node)  # A join adds it later.
    bias = own_bias - x.zero_point * centred_sums
    bias = np.pad(bias, (0, blocking.channels.size - shape.outputs))

    by_lane = _by_lane(unsigned, w, shape, blocking, first_channels, tap_bytes)
    words = by_lane.view(np.uint32).reshape(*by_lane.shape[:2], -1)
    packed = Packed(
        weights=program.mark_weights(program.constant(words.transpose(0, 2, 1))),
        bias=program.constant(bias.astype(np.int32)),
        block_words=words.shape[2],
    )
    if node.fusion.is_tied:
        _, block_lanes, block_words = words.shape
        blocks, lanes = np.divmod(np.arange(shape.outputs), blocking.chunks * CHUNK)
        outputs = (blocks * block_words * block_lanes + lanes) * WORD
        inputs = input_offsets(block_words * WORD, block_lanes)
        program.mark_matrix(PackedMatrix(packed.weights, "uint8", outputs, inputs))
    if not leftover_channels:
        return packed
    rows = leftover.pack(by_lane[0, :, 0], leftover_channels)
    return packed._replace(leftover_weights=program.constant(rows))


def input_offsets(count: int, lanes: int) -> np.ndarray:
    """The bytes from an output's first weight to each, if so many outputs take turns by words."""
    words, in_word = np.divmod(np.arange(count), WORD)
    return words * lanes * WORD + in_word


def _by_lane(
    unsigned: np.ndarray,
    w: Tensor,
    shape: Geometry,
    blocking: Blocking,
    first_channels: np.ndarray,
    tap_bytes: int,
) -> np.ndarray:
    """A weight for every input that each lane meets, as ``[block][lane][tap][input channel]``."""
    # Lanes that hold no output channel add up the inputs.
    size = blocking.blocks, blocking.accumulators * CHUNK, shape.taps, tap_bytes
    by_lane = np.full(size, input_sum_factor(w), np.uint8)

    # Outputs that are in one block and one group are set together.
    outputs, lanes = np.arange(shape.outputs), blocking.chunks * CHUNK
    group_starts, points = _group_starts(shape), np.broadcast_to(zero_points(w), shape.outputs)
    changes = np.flatnonzero(np.diff(group_starts) | np.diff(outputs // lanes)) + 1
    for run in np.split(outputs, changes):
        first, end = int(run[0]), int(run[-1]) + 1
        block, lane = divmod(first, lanes)
        rows = by_lane[block, lane : lane + len(run)]
        rows[:] = points[first:end, None, None]  # It stands for zero: other groups add nothing.
        start = group_starts[first] - first_channels[block]
        rows[..., start : start + unsigned.shape[2]] = unsigned[first:end]

    # The input's padding is undefined, so neither the products nor the input sums may count it.
    for block, first in enumerate(first_channels):
        by_lane[block, :, :, shape.channels - first :] = 0
    return by_lane
