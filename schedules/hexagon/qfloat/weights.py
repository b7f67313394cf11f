"""Puts the weights of float products where their kernels want them: outputs in the lanes."""

from collections.abc import Sequence

import numpy as np

from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.hexagon import moves
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import lanes
from tvm_qcom.schedules.hexagon.qfloat.family import whole
from tvm_qcom.schedules.hexagon.qfloat.gemm import Gemm, Groups, tile_starts
from tvm_qcom.schedules.program import Buffer, PackedMatrix


def _last(tensor: Tensor, axis: int) -> tuple[Tensor, Sequence[int]]:
    perm = [*(i for i in range(len(tensor.shape)) if i != axis), axis]
    data = None if tensor.data is None else tensor.data.transpose(perm)
    return Tensor(tensor.name, tuple(tensor.shape[i] for i in perm), tensor.dtype, None, data), perm


def matrix_layout(tensor: Tensor, axis: int) -> Padded:
    """The layout that ``matrix`` gives."""
    return whole(_last(tensor, axis)[0])


def matrix(program: HexagonProgram, tensor: Tensor, axis: int) -> Buffer:
    """The tensor with the given axis moved to the end, in whole vectors."""
    turned, perm = _last(tensor, axis)
    layout = whole(turned)
    if axis == len(tensor.shape) - 1:
        return program.read(tensor, layout)
    result = program.allocate(turned, layout)
    if tensor.data is None:
        held, size = program.padded_layout(tensor), tensor.itemsize
        reads, writes = held.strides(size), layout.strides(size)
        axes = [moves.Axis(tensor.shape[i], reads[i], writes[k]) for k, i in enumerate(perm)]
        moves.transpose(
            program, program.read(tensor, held), result, [*axes, moves.Axis(size, 1, 1)]
        )
    return result


def plan_groups(weights: Tensor, groups: int, columns: int, vectors: int) -> tuple[Groups, int]:
    """Where each tile's inputs start in a pixel, and how many the neediest tile reads."""
    outputs, inputs, width = weights.shape[0] // groups, weights.shape[3], lanes(weights.dtype)
    firsts = np.array(tile_starts(vectors, columns)) * width
    lasts = np.minimum(firsts + columns * width, weights.shape[0]) - 1
    span = int((lasts // outputs - firsts // outputs + 1).max()) * inputs
    return Groups(inputs, outputs, groups * inputs - span), span


def pack(weights: np.ndarray, gemm: Gemm, columns: int) -> np.ndarray:
    """Constant weights [outputs, ..., inputs] as [tile, depth, a tile's outputs]."""
    width = lanes(gemm.dtype)
    starts = tile_starts(gemm.vectors, columns)
    packed = np.zeros((len(starts), gemm.depth, columns * width), weights.dtype)
    for tile, start in zip(packed, starts, strict=True):
        part = weights[start * width : (start + columns) * width]
        if gemm.groups:
            part = _spread(part, start * width, gemm.groups, gemm.run)
        tile[:, : len(part)] = part.reshape(len(part), -1).T
    return packed


def as_matrix(buffer: Buffer, gemm: Gemm, columns: int) -> PackedMatrix:
    """Where ``pack`` or ``matrix`` has put each constant weight."""
    width, depth = lanes(gemm.dtype), np.arange(gemm.depth)
    outputs = np.arange(gemm.vectors * width)
    if gemm.weight_step:
        return PackedMatrix(buffer, gemm.dtype, outputs, depth * len(outputs))
    tile_outputs = columns * width
    tiles = outputs // tile_outputs
    in_tile = outputs - np.array(tile_starts(gemm.vectors, columns))[tiles] * width
    starts = tiles * gemm.depth * tile_outputs + in_tile
    return PackedMatrix(buffer, gemm.dtype, starts, depth * tile_outputs)


def _spread(part: np.ndarray, first: int, groups: Groups, span: int) -> np.ndarray:
    """A tile's filters, with zeros for the inputs of the tile's other groups."""
    spread = np.zeros((*part.shape[:-1], span), part.dtype)
    origin = min(first // groups.outputs * groups.inputs, groups.last_start)
    for i, taps in enumerate(part):
        start = (first + i) // groups.outputs * groups.inputs - origin
        spread[i, ..., start : start + groups.inputs] = taps
    return spread
