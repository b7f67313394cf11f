"""Packs weights as ``[block][word][chunk][32 output channels][4 inputs]``, made unsigned.

The input's zero point goes into the bias. Weights that arrive at run time are left to ``packer``.
"""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.hexagon.conv import tail
from tvm_qcom.schedules.hexagon.conv.geometry import Blocks, Geometry, has_constant_weights
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer
from tvm_qcom.schedules.sizes import round_up


class Packed(NamedTuple):
    """A block has ``words`` words. ``tail`` holds the weights that ``tail.products`` reads."""

    weights: Buffer
    bias: Buffer
    words: int
    tail: Buffer | None = None


def zero_points(weights: Tensor) -> np.ndarray:
    """The zero points of the packed weights: one, unless they differ between channels."""
    points = np.array(weights.quant.zero_points if weights.quant else (0,))
    return (points[:1] if np.ptp(points) == 0 else points) + 128 * (weights.dtype == "int8")


def sum_factor(weights: Tensor) -> int:
    """What the inputs' sums are multiplied by as they are made."""
    points = zero_points(weights)
    return int(points[0]) if len(points) == 1 else 1


def channels_read(node: Node, blocks: Blocks, unit: int) -> tuple[np.ndarray, int]:
    """Each block's first input channel, and how many it reads from there, ``unit`` at a time."""
    shape, lanes = Geometry.of(node), blocks.chunks * CHUNK
    if shape.groups == 1:
        count = shape.channels if has_constant_weights(node) else round_up(shape.channels, unit)
        return np.zeros(blocks.number, int), count
    starts = _group_starts(shape)
    firsts = starts[::lanes] // unit * unit
    furthest = (starts - firsts.repeat(lanes)[: shape.outputs]).max()
    return firsts, int(furthest) + shape.channels // shape.groups


def _group_starts(shape: Geometry) -> np.ndarray:
    """The first input channel of each output channel."""
    group = np.arange(shape.outputs) // (shape.outputs // shape.groups)
    return group * (shape.channels // shape.groups)


def pack(
    program: HexagonProgram, node: Node, blocks: Blocks, firsts: np.ndarray, depth: int, rest: int
) -> Packed:
    """Pack for blocks that read ``depth`` channels from ``firsts``, and a tail of ``rest``."""
    x, w, shape = *node.inputs[:2], Geometry.of(node)
    values = np.asarray(w.data).reshape(shape.outputs, shape.taps, -1).view(np.uint8)
    values = values ^ np.uint8(0x80 * (w.dtype == "int8"))
    centred = values.sum((1, 2), np.int64) - values[0].size * zero_points(w)
    bias = (node.inputs[2].data if node.inputs[2:] else 0) - x.zero_point * centred
    bias = np.pad(bias, (0, blocks.number * blocks.chunks * CHUNK - shape.outputs))

    # Lanes past the outputs add up the inputs. Other groups' inputs get weights that mean zero.
    lanes, each = blocks.chunks * CHUNK, values.shape[2]
    size = blocks.number, blocks.columns * CHUNK, shape.taps, depth
    dense = np.full(size, sum_factor(w), np.uint8)
    points = np.broadcast_to(zero_points(w), shape.outputs)
    starts, outputs = _group_starts(shape), np.arange(shape.outputs)
    # Outputs of one block and group are set together.
    for run in np.split(outputs, np.flatnonzero(np.diff(starts) | np.diff(outputs // lanes)) + 1):
        block, lane = divmod(int(run[0]), lanes)
        rows, some = dense[block, lane : lane + len(run)], slice(run[0], run[-1] + 1)
        rows[:] = points[some, None, None]
        rows[..., starts[run[0]] - firsts[block] :][..., :each] = values[some]
    for block, first in enumerate(firsts):
        dense[block, :, :, shape.channels - first :] = 0
    words = dense.view(np.uint32).reshape(*size[:2], -1)
    return Packed(
        weights=program.constant(words.transpose(0, 2, 1)),
        bias=program.constant(bias.astype(np.int32)),
        words=words.shape[2],
        tail=program.constant(tail.pack(dense[0, :, 0], rest)) if rest else None,
    )
