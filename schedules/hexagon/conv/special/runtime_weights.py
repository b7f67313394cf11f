"""Packs weights that arrive at run time, into the form that ``weights`` gives constant ones.

A vector of the source has 32 words of one output channel, and a packed vector has one word of 32
channels. So the kernel transposes squares of 32 by 32 words, with five rounds of shuffles: three
on 8 vectors at a time, and after a pass through scratch memory, two on 4 at a time.

A constant with several matrices, such as the keys of several heads, also gets this form, but at
compile time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, overflow
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.blocking import Blocking
from tvm_qcom.schedules.hexagon.conv.geometry import WORD, Geometry
from tvm_qcom.schedules.hexagon.conv.weights import Packed, input_sum_factor
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div, round_up

_FIRST_PASS, _SECOND_PASS = 8, 4
"""The vectors that each pass transposes together."""


class PackSpec(NamedTuple):
    matrices: int
    outputs: int
    row_bytes: int
    """The weights of one output channel, with any padding."""
    signed: bool
    """Whether the weights are int8, and so have their top bit flipped."""
    masked: bool
    """Whether a row's vectors hold other bytes too, which must become zero."""
    blocks: int
    chunks: int
    input_zero_point: int
    bias_offset: int
    """The input's zero point times the weights', for each input of a window."""
    bias_limits: tuple[int, int] | None
    """What keeps the sums within 32 bits, for a bias that also arrives at run time."""


def pack(program: HexagonProgram, node: Node, blocking: Blocking, tap_bytes: int) -> Packed:
    """Pack for a kernel that reads ``tap_bytes`` channels of each tap."""
    (x, w), shape, lanes = node.inputs[:2], Geometry.of(node), blocking.channels.size
    row_bytes = shape.taps * tap_bytes
    is_weight = np.tile(np.arange(tap_bytes) < shape.channels, shape.taps)
    mask = np.zeros(round_up(row_bytes, VECTOR), np.uint8)
    mask[:row_bytes] = np.where(is_weight, 0xFF, 0)
    bias, bias_limits = _read_bias(program, node, lanes)
    spec = PackSpec(
        matrices=shape.matrices,
        outputs=shape.outputs,
        row_bytes=row_bytes,
        signed=w.dtype == "int8",
        masked=not mask.all(),
        blocks=blocking.blocks,
        chunks=blocking.chunks,
        input_zero_point=x.zero_point,
        bias_offset=x.zero_point * shape.depth * input_sum_factor(w),
        bias_limits=bias_limits,
    )
    source = program.read(w, Padded((*w.shape[:-1], tap_bytes)))
    if source.data is not None and bias.data is not None:
        weights, biases = map(program.constant, pack_constant(spec, source.data, bias.data, mask))
    else:
        weights, biases = (Buffer(shape.matrices * lanes * size) for size in (mask.size, WORD))
        reads = [source, bias, program.constant(mask)]
        program.launch(Kernel(pack_weights, spec), reads, [weights, biases])
    return Packed(weights, biases, block_words=mask.size // WORD)


def _read_bias(
    program: HexagonProgram, node: Node, lanes: int
) -> tuple[Buffer, tuple[int, int] | None]:
    """The bias in whole chunks, and the limits that the kernel still has to apply to it."""
    if len(node.inputs) < 3:
        return program.constant(np.zeros(lanes, np.int32)), None
    bias = node.inputs[2]
    layout = Padded((round_up(bias.size, CHUNK),))
    if bias.data is not None:
        return program.constant(layout.arrange(overflow.limited_bias(node).astype(np.int32))), None
    low, high = overflow.bias_limits(node)
    return program.read(bias, layout), (int(low), int(high)) if node.output.quant else None


def pack_constant(
    spec: PackSpec, weights: np.ndarray, bias: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What ``pack_weights`` would write for these operands."""
    rows = weights.reshape(spec.matrices, spec.outputs, spec.row_bytes).view(np.uint8)
    rows = rows ^ np.uint8(0x80 if spec.signed else 0)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, mask.size - spec.row_bytes))) & mask
    lanes = spec.chunks * CHUNK
    rows = rows.take(np.arange(spec.blocks * lanes), axis=1, mode="clip")
    biases = bias.ravel() - spec.input_zero_point * rows.sum(2, np.int64) + spec.bias_offset
    words = rows.reshape(spec.matrices * spec.blocks, lanes, -1, WORD)
    return words.swapaxes(1, 2), biases.astype(np.int32)


def pack_weights(spec: PackSpec) -> tirx.PrimFunc:
    """A task is one chunk of output channels. Its bias takes in the input's zero point."""
    b = Builder()
    source, bias, mask, result, new_bias = b.buffers("weights", "bias", "mask", "packed", "biases")
    halfway = b.scratch(CHUNK * VECTOR)
    row_vectors, all_chunks = ceil_div(spec.row_bytes, VECTOR), ceil_div(spec.outputs, CHUNK)

    def load_unsigned(matrix: Expr, channel: Expr, vector: Expr) -> Expr:
        if spec.outputs % CHUNK:  # Lanes past the last channel repeat it.
            channel = tirx.min(channel, spec.outputs - 1)
        value = b.load(source, (matrix * spec.outputs + channel) * spec.row_bytes + vector * VECTOR)
        if spec.signed:
            value = b.vxor(value, b.splat(0x80, "uint8"))
        return b.vand(value, b.load(mask, vector * VECTOR)) if spec.masked else value

    with b.tasks(spec.matrices * all_chunks) as task:
        matrix, chunk = b.divmod(task, all_chunks)
        block, chunk_in_block = b.divmod(chunk, spec.chunks)
        block = b.let(matrix * spec.blocks + block)
        weight_sums = b.cell(b.splat(0))
        with b.loop(row_vectors) as vector:
            with b.loop(_SECOND_PASS) as part:
                first = chunk * CHUNK + part * _FIRST_PASS
                rows = [load_unsigned(matrix, first + i, vector) for i in range(_FIRST_PASS)]
                for i, value in enumerate(_transpose(b, rows, WORD)):
                    b.store(halfway, (i * _SECOND_PASS + part) * VECTOR, value)
            with b.loop(_FIRST_PASS) as word:
                first = word * _SECOND_PASS
                parts = [b.load(halfway, (first + i) * VECTOR) for i in range(_SECOND_PASS)]
                words = _transpose(b, parts, _FIRST_PASS * WORD)
                for i, value in enumerate(words):
                    index = (block * row_vectors + vector) * CHUNK + i * _FIRST_PASS + word
                    b.store(result, (index * spec.chunks + chunk_in_block) * VECTOR, value)
                if spec.input_zero_point:
                    total = weight_sums.get()
                    for value in words:
                        total = b.vrmpyub_acc(total, value, 0x01010101)
                    weight_sums.set(total)
        start = b.load(bias, chunk * VECTOR)
        if spec.bias_limits:
            low, high = map(b.splat, spec.bias_limits)
            start = b.vminw(b.vmaxw(start, low), high)
        start = b.vaddw(start, b.splat(spec.bias_offset))
        in_both_halves = (-spec.input_zero_point & 0xFFFF) * 0x10001
        start = b.vmpyiwh_acc(start, weight_sums.get(), in_both_halves)
        b.store(new_bias, (block * spec.chunks + chunk_in_block) * VECTOR, start)
    return b.finish()


def _transpose(b: Builder, rows: Sequence[Expr], nbytes: int) -> list[Expr]:
    """Transpose each square of ``len(rows)`` items of ``nbytes``."""
    if (half := len(rows) // 2) == 0:
        return list(rows)
    upper, lower = _transpose(b, rows[:half], nbytes), _transpose(b, rows[half:], nbytes)
    pairs = [b.halves(b.vshuffvdd(y, x, nbytes * half)) for x, y in zip(upper, lower, strict=True)]
    return [pair[side] for side in (0, 1) for pair in pairs]
