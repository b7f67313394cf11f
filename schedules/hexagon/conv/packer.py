"""Packs weights that arrive at run time, as ``weights`` packs constant ones.

Its kernel transposes 32 by 32 words with five rounds of shuffles.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import Blocks, Geometry
from tvm_qcom.schedules.hexagon.conv.weights import Packed, sum_factor
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div, round_up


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


def pack(program: HexagonProgram, node: Node, blocks: Blocks, depth: int) -> Packed:
    """Launch the packing of weights that arrive at run time, with ``depth`` channels a tap."""
    x, w, shape = *node.inputs[:2], Geometry.of(node)
    lanes = blocks.number * blocks.chunks * CHUNK
    length = shape.taps * depth
    mask = np.tile(np.arange(depth) < shape.channels, shape.taps).astype(np.uint8) * np.uint8(255)
    mask = np.pad(mask, (0, -length % VECTOR))
    spec = Spec(
        matrices=shape.matrices,
        rows=shape.outputs,
        length=length,
        signed=w.dtype == "int8",
        masked=not mask.all(),
        blocks=blocks.number,
        chunks=blocks.chunks,
        zero_point=x.zero_point,
        correction=x.zero_point * shape.taps * shape.channels * sum_factor(w),
    )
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
