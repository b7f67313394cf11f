"""Packs weights that arrive at run time, such as the second operand of an attention's matmul.

HVX's own packing already has the order of the unit's blocks, and folds the input's zero point into
the bias. But its weights are unsigned. So a second kernel takes 128 off them, and puts each chunk's
blocks and tables together. The rest of the zero point, if any, is a factor of the inputs' sum. The
unit computes that too, with further blocks in which every weight is that rest.

A constant with several matrices goes through the same two steps at compile time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, overflow
from tvm_qcom.graph.fixed_point import limits
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder
from tvm_qcom.schedules.hexagon.conv.special.runtime_weights import (
    PackSpec,
    pack_constant,
    pack_weights,
)
from tvm_qcom.schedules.hexagon.hmx import readout
from tvm_qcom.schedules.hexagon.hmx.program import MatrixProgram
from tvm_qcom.schedules.hexagon.hmx.sheets import SIGN_BIT, unsigned_offset
from tvm_qcom.schedules.hexagon.hmx.weights import Slab, Taps, int8_pieces
from tvm_qcom.schedules.hexagon.hmx.windows import Windows
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded
from tvm_qcom.schedules.hexagon.matrix_unit import (
    BLOCK_BYTES,
    PLANES,
    TABLE_BYTES,
    table,
)
from tvm_qcom.schedules.hexagon.matrix_unit import pack_weights as pack_block
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div, round_up

_BLOCK_VECTORS = BLOCK_BYTES // VECTOR


class ArrangeSpec(NamedTuple):
    matrices: int
    chunks: int
    blocks: int
    """Those of the weights themselves, for each chunk."""
    packed_blocks: int
    """The same with HVX's padding."""
    factors: tuple[int, ...]
    """The weight of each further set of blocks."""

    @property
    def chunk_blocks(self) -> int:
        """The tables take the place of a last one."""
        return self.blocks * (1 + len(self.factors)) + 1


def sum_factors(node: Node) -> tuple[int, ...]:
    """What is left of the weights' zero point once 128 is taken off, negated, in int8 pieces."""
    w = node.inputs[1]
    rest = np.array([SIGN_BIT - w.zero_point - unsigned_offset(w)])
    return tuple(int(piece[0]) for piece in int8_pieces(rest) if piece.any())


class RunTimeWeights:
    """For a dense layer or a matmul, whose bias is constant if it has one."""

    def __init__(self, node: Node, windows: Windows, program: MatrixProgram) -> None:
        w, shape = node.inputs[1], windows.shape
        zero_point = readout.input_zero_point(node)
        ends = [weight - w.zero_point for weight in limits(w.dtype)]
        corners = np.outer([-zero_point, readout.LARGEST_INPUT - zero_point], ends) * shape.channels
        bias = np.broadcast_to(overflow.limited_bias(node), shape.outputs)
        bounds = overflow.Range(bias + corners.min(), bias + corners.max())
        self.readout = readout.exact_within(node, bias, bounds)

        row_bytes = round_up(shape.channels, VECTOR)
        is_weight = np.where(np.arange(row_bytes) < shape.channels, 0xFF, 0).astype(np.uint8)
        packing = PackSpec(
            matrices=shape.matrices,
            outputs=shape.outputs,
            row_bytes=shape.channels,
            signed=w.dtype == "int8",
            masked=not is_weight.all(),
            blocks=windows.chunks,
            chunks=1,
            input_zero_point=zero_point,
            bias_offset=zero_point * shape.channels * (w.zero_point + unsigned_offset(w)),
            bias_limits=None,
        )
        blocks = ceil_div(shape.channels, CHUNK)
        spec = self._spec = ArrangeSpec(
            shape.matrices, windows.chunks, blocks, row_bytes // CHUNK, sum_factors(node)
        )
        starts = self.readout.tables[:, 0, CHUNK:]
        by_input = is_weight[: blocks * CHUNK].reshape(blocks, CHUNK, 1)
        masks = pack_block(by_input.repeat(CHUNK, axis=2))
        if w.data is not None:
            unsigned, biases = pack_constant(packing, w.data, starts, is_weight)
            self._arranged = program.constant(_arrange_constant(spec, unsigned, biases, masks))
        else:
            all_chunks = shape.matrices * windows.chunks
            self._arranged = program.workspace(all_chunks * spec.chunk_blocks * BLOCK_BYTES)
            packed = program.workspace(all_chunks * CHUNK * row_bytes), Buffer(all_chunks * VECTOR)
            reads = [program.read(w, Padded(w.shape)), *map(program.constant, (starts, is_weight))]
            program.launch(Kernel(pack_weights, packing), reads, packed)
            reads = [*packed, program.constant(masks)]
            program.launch(Kernel(arrange_weights, spec), reads, [self._arranged])
            program.mark_ready(self._arranged)
        copies = np.tile(np.arange(blocks), 1 + len(spec.factors))
        self.taps: Sequence[Taps] = [Taps(np.zeros_like(copies), copies)] * windows.chunks

    def slab(self, matrix: int, chunks: range) -> Slab:
        chunk_bytes = self._spec.chunk_blocks * BLOCK_BYTES
        start, nbytes = (
            (matrix * self._spec.chunks + chunks.start) * chunk_bytes,
            len(chunks) * chunk_bytes,
        )
        weights = range(0, nbytes, chunk_bytes)
        tables = range(chunk_bytes - BLOCK_BYTES, nbytes, chunk_bytes)
        return Slab(Buffer(nbytes, within=(self._arranged, start)), weights, tables)


def _arrange_constant(
    spec: ArrangeSpec, unsigned: np.ndarray, starts: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """What ``arrange_weights`` would write for these operands."""
    chunks = spec.matrices * spec.chunks
    own = unsigned.reshape(chunks, spec.packed_blocks, BLOCK_BYTES)[:, : spec.blocks]
    factors = np.array(spec.factors, np.int8).view(np.uint8)
    sets = [own ^ np.uint8(SIGN_BIT), *(np.full_like(own, factor) for factor in factors)]
    tables = table(np.array(PLANES)[:, None], starts.reshape(chunks, 1, CHUNK))
    last = np.zeros((chunks, 1, BLOCK_BYTES), np.uint8)
    last[:, 0, : len(PLANES) * TABLE_BYTES] = tables.reshape(chunks, -1).view(np.uint8)
    return np.concatenate([*(blocks & masks for blocks in sets), last], axis=1)


def arrange_weights(spec: ArrangeSpec) -> tirx.PrimFunc:
    """A task is one chunk of one matrix. ``masks`` clear the weights of the input's padding."""
    b, vectors = Builder(), spec.blocks * _BLOCK_VECTORS
    unsigned, starts, masks, result = b.buffers("unsigned", "starts", "masks", "result")
    with b.tasks(spec.matrices * spec.chunks) as chunk:
        first = b.let(chunk * spec.chunk_blocks * _BLOCK_VECTORS)
        with b.loop(vectors) as i:
            weights = b.load(unsigned, (chunk * spec.packed_blocks * _BLOCK_VECTORS + i) * VECTOR)
            signed = b.vxor(weights, b.splat(SIGN_BIT, "uint8"))
            mask = b.load(masks, i * VECTOR)
            values = [signed, *(b.splat(factor, "int8") for factor in spec.factors)]
            for number, value in enumerate(values):
                b.store(result, (first + number * vectors + i) * VECTOR, b.vand(value, mask))
        tables = (first + (spec.chunk_blocks - 1) * _BLOCK_VECTORS) * VECTOR
        for plane, low_word in enumerate(PLANES):
            b.store(result, tables + plane * TABLE_BYTES, b.splat(low_word))
            b.store(result, tables + plane * TABLE_BYTES + VECTOR, b.load(starts, chunk * VECTOR))
    return b.finish()
