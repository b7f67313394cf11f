"""Packs weights as ``[block][word][chunk][32 output channels][4 inputs]``, made unsigned.

The input's zero point goes into the bias. Constants are packed here; weights that arrive at run
time are packed by a kernel, which transposes 32 by 32 words with five rounds of shuffles.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv import tail
from tvm_qcom.schedules.hexagon.conv.geometry import Blocks, Geometry, has_constant_weights
from tvm_qcom.schedules.hexagon.layout import CHUNK, ceil_div, round_up
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer, Kernel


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


def pack_constants(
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
    for output, start in enumerate(_group_starts(shape)):
        block, lane = divmod(output, lanes)
        dense[block, lane] = points[output]
        dense[block, lane, :, start - firsts[block] :][:, :each] = values[output]
    for block, first in enumerate(firsts):
        dense[block, :, :, shape.channels - first :] = 0
    words = dense.view(np.uint32).reshape(*size[:2], -1)
    return Packed(
        weights=program.constant(words.transpose(0, 2, 1)),
        bias=program.constant(bias.astype(np.int32)),
        words=words.shape[2],
        tail=program.constant(tail.pack(dense[0, :, 0], rest)) if rest else None,
    )


class Spec(NamedTuple):
    """A matrix has ``rows`` of ``length`` bytes. ``signed`` weights have their top bit flipped."""

    matrices: int
    rows: int
    length: int
    signed: bool
    masked: bool
    blocks: int
    chunks: int
    zero_point: int
    correction: int


def pack_on_device(program: HexagonProgram, node: Node, blocks: Blocks, depth: int) -> Packed:
    """Launch the packing of weights that arrive at run time, with ``depth`` channels a tap."""
    x, w, shape = *node.inputs[:2], Geometry.of(node)
    lanes = blocks.number * blocks.chunks * CHUNK
    length = shape.taps * depth
    mask = np.tile(np.arange(depth) < shape.channels, shape.taps).astype(np.uint8) * np.uint8(255)
    mask = np.pad(mask, (0, -length % VECTOR))
    correction = x.zero_point * shape.taps * shape.channels * sum_factor(w)
    matrix = shape.matrices, shape.outputs, length, w.dtype == "int8", not mask.all()
    spec = Spec(*matrix, blocks.number, blocks.chunks, x.zero_point, correction)
    if node.inputs[2:]:
        bias = program.read(node.inputs[2], (round_up(shape.outputs, CHUNK),))
    else:
        bias = program.constant(np.zeros(lanes, np.int32))
    packed = Buffer(shape.matrices * lanes * mask.size), Buffer(shape.matrices * lanes * 4)
    reads = [program.read(w, (*w.shape[:-1], depth)), bias, program.constant(mask)]
    program.launch(Kernel(pack_weights, spec), reads, packed)
    return Packed(*packed, mask.size // 4)


def pack_weights(spec: Spec) -> Any:
    b = Builder()
    source, bias, mask, result, new_bias = b.buffers("weights", "bias", "mask", "packed", "biases")
    halfway = b.scratch(CHUNK * VECTOR)
    vectors, chunks = ceil_div(spec.length, VECTOR), ceil_div(spec.rows, CHUNK)
    with b.tasks(spec.matrices * chunks) as task:
        matrix, chunk = b.divmod(task, chunks)
        block, place = b.divmod(chunk, spec.chunks)
        block = b.let(matrix * spec.blocks + block)
        total = b.cell(b.splat(0))
        with b.loop(vectors) as column:
            with b.loop(CHUNK // 8) as eighth:
                rows = []
                for i in range(8):
                    row = chunk * CHUNK + eighth * 8 + i
                    row = tirx.min(row, spec.rows - 1) if spec.rows % CHUNK else row
                    value = b.load(
                        source, (matrix * spec.rows + row) * spec.length + column * VECTOR
                    )
                    value = b.vxor(value, b.splat(0x80, "uint8")) if spec.signed else value
                    rows.append(
                        b.vand(value, b.load(mask, column * VECTOR)) if spec.masked else value
                    )
                for i, value in enumerate(_transpose(b, rows, 4)):
                    b.store(halfway, (i * 4 + eighth) * VECTOR, value)
            with b.loop(8) as word:
                rows = _transpose(
                    b, [b.load(halfway, (word * 4 + i) * VECTOR) for i in range(4)], 32
                )
                for i, value in enumerate(rows):
                    index = (block * vectors + column) * CHUNK + i * 8 + word
                    b.store(result, (index * spec.chunks + place) * VECTOR, value)
                if spec.zero_point:
                    add = functools.partial(_add_bytes, b)
                    total.set(functools.reduce(add, rows, total.get()))
        start = b.vaddw(b.load(bias, chunk * VECTOR), b.splat(spec.correction))
        start = b.vmpyiwh_acc(start, total.get(), (-spec.zero_point & 0xFFFF) * 0x10001)
        b.store(new_bias, (block * spec.chunks + place) * VECTOR, start)
    return b.finish()


def _add_bytes(b: Builder, total: Expr, values: Expr) -> Expr:
    return b.vrmpyub_acc(total, values, 0x01010101)


def _transpose(b: Builder, rows: Sequence[Expr], nbytes: int) -> list[Expr]:
    """Transpose each square of ``len(rows)`` items of ``nbytes``."""
    if (half := len(rows) // 2) == 0:
        return list(rows)
    upper, lower = _transpose(b, rows[:half], nbytes), _transpose(b, rows[half:], nbytes)
    pairs = [b.halves(b.vshuffvdd(y, x, nbytes * half)) for x, y in zip(upper, lower, strict=True)]
    return [pair[side] for side in (0, 1) for pair in pairs]
