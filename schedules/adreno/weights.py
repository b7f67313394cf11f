"""How weights are stored: in the order that a kernel reads them, and in the type that suits them.

Constants are arranged at compile time, and other weights by a launch. The types:

bytes    Weights that the model has in 8 bits. The texture unit widens them to fractions for free.
halves   Each output's weights are multiplied by a power of two, so that neither they nor their
         products are subnormal. Adreno reads a subnormal half as zero.
float32  As they are.

A kernel multiplies its finished sums by the outputs' ``scales``.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Tensor, constant
from tvm_qcom.graph.levels import as_bytes
from tvm_qcom.schedules.adreno.builder import Expr, builtin, lane, splat, texel
from tvm_qcom.schedules.adreno.halves import scaled_for_halves
from tvm_qcom.schedules.adreno.layout import LANES, Extent, Texels
from tvm_qcom.schedules.adreno.movement import Piece, assemble, permuted
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel, temporary
from tvm_qcom.schedules.adreno.quantized import SIGN_BIT
from tvm_qcom.schedules.adreno.view import View
from tvm_qcom.schedules.program import Buffer, PackedMatrix

TAPS_FIRST = (1, 2, 3, 0)
"""Makes a convolution's weights ``[rows, columns, inputs, outputs]``."""
_LARGEST_BYTES = {"int8": 127, "uint8": 255}
"""The byte that the texture unit reads as 1."""


class Weights(NamedTuple):
    """The weight of an output is ``scale * (stored - zero_point)``.

    There is one scale and zero point for all outputs, or one for each.
    """

    tensor: Tensor
    scales: np.ndarray = np.ones(1)
    zero_points: np.ndarray = np.zeros(1)
    by_output: bool = False
    """A texel holds four inputs of one output, as dot products need, and not four outputs."""

    def open(self, k: TensorKernel, *, in_words: bool = False) -> View:
        tensor = self.tensor
        if tensor.data is None:
            return k.operand(tensor)
        layout = Texels(Extent.of(tensor.shape), tensor.dtype, has_zeros=False, in_words=in_words)
        buffer = k.program.mark_weights(k.program.read(tensor, layout))
        if k.program.node.fusion.is_tied:
            k.program.mark_matrix(self._as_matrix(buffer, layout.extent))
        return k.input(tensor, layout)

    def _as_matrix(self, buffer: Buffer, extent: Extent) -> PackedMatrix:
        along_x, channels = np.arange(extent.width) * LANES, np.arange(extent.channels)
        along_lanes = channels // LANES * extent.width * LANES + channels % LANES
        outputs, inputs = (along_x, along_lanes) if self.by_output else (along_lanes, along_x)
        return PackedMatrix(buffer, self.tensor.dtype, outputs, inputs, self.scales)


def stored(program: AdrenoProgram, tensor: Tensor) -> Weights:
    """A tensor whose last axis is the outputs, in the type that suits it."""
    if tensor.data is None:
        return Weights(tensor)
    if found := as_bytes(tensor, axis=-1):
        data, scales, zero_points = found
        # The texture unit reads -128 as it does -127.
        if (zero_points == SIGN_BIT).all() and data.min() > 0:
            return Weights(constant(tensor.name, (data ^ SIGN_BIT).view("int8")), scales)
        return Weights(constant(tensor.name, data), scales, zero_points)
    if program.operand_type(tensor) == "float32":
        return Weights(tensor)
    halves, scales = scaled_for_halves(tensor.data)
    return Weights(constant(tensor.name, halves), scales)


def reorder(
    program: AdrenoProgram, tensor: Tensor, perm: tuple[int, ...], multiple: int = LANES
) -> Tensor:
    """The tensor transposed, its last axis but one padded with zeros to a ``multiple``."""
    *leading, inputs, outputs = (tensor.shape[axis] for axis in perm)
    extra = -inputs % multiple
    shape = (*leading, inputs + extra, outputs)
    if tensor.data is not None:
        padding = [(0, 0)] * len(leading) + [(0, extra), (0, 0)]
        return replace(tensor, shape=shape, data=np.pad(tensor.data.transpose(perm), padding))
    if not extra and perm == tuple(range(len(perm))):
        return tensor
    result = replace(temporary(shape), levels=tensor.levels)
    with program.kernel("reorder") as k:
        out, size = k.scratch(result, program.operand_type(tensor)), k.size(inputs)
        piece = Piece(k.input(tensor), lambda at: (permuted(at, perm), at[-2] < size))
        at = out.each_texel()
        out.write(*at, assemble(k, out, at, [piece], perm[-1] == len(perm) - 1))
    return result


def pack(program: AdrenoProgram, tensor: Tensor, perm: tuple[int, ...]) -> Weights:
    """The weights of a product. ``perm`` orders their axes as ``[..., inputs, outputs]``."""
    if tensor.data is None and tensor.levels:
        by_output = reorder(program, tensor, (*perm[:-2], perm[-1], perm[-2]), multiple=1)
        return Weights(by_output, by_output=True)
    weights = stored(program, reorder(program, tensor, perm))
    if not weights.tensor.is_8_bit:
        return weights
    data = np.asarray(weights.tensor.data).swapaxes(-1, -2)
    padding = [(0, 0)] * (data.ndim - 2) + [(0, -data.shape[-2] % LANES), (0, 0)]
    return weights._replace(tensor=constant(tensor.name, np.pad(data, padding)), by_output=True)


class WeightReader:
    """Gives a kernel its weights as floats, in units of ``scales``.

    A fraction misses its byte by a rounding error, so where sums must be exact it is rounded back.
    """

    def __init__(self, k: TensorKernel, weights: Weights, *, in_words: bool = False) -> None:
        self.k, self.weights, self.view = k, weights, weights.open(k, in_words=in_words)
        largest = _LARGEST_BYTES.get(weights.tensor.dtype, 1)
        self._rounds_to = largest if largest > 1 and k.program.needs.exact_sums else None
        self.unit = 1 if self._rounds_to else largest
        """How many steps a value of 1 stands for."""
        self.scales = weights.scales * self.unit * self.view.scale
        self.zero_points = None
        """Gives those of a slice, in the same units. None if all are zero."""
        if weights.zero_points.any():
            self.zero_points = k.per_channel(weights.zero_points / self.unit)

    @property
    def is_rounded(self) -> bool:
        return self._rounds_to is not None

    def fetch(self, x: Expr, y: Expr, dtype: str = "float32") -> Expr:
        value = self.view.fetch(x, y, dtype)
        if self._rounds_to is None:
            return value
        return self.k.let(builtin("rint", value * splat(self._rounds_to)))

    def centred(self, value: Expr, slice_index: Expr) -> Expr:
        """A texel for a slice of outputs, less its zero points."""
        return self.k.let(value - self.zero_points(slice_index)) if self.zero_points else value

    def line(self, row: Expr, slice_index: Expr, further_rows: Expr = 0) -> Expr:
        """The image's y for a row of the weights and a slice of outputs, at the first input."""
        top = row * self.view.slices
        top = top if self.weights.by_output else top + slice_index
        return self.k.let(top + further_rows * self.view.slices, "line")

    def of_inputs(self, line: Expr, depth: Expr, slice_index: Expr, dtype: str, count: int) -> list:
        """For each of the first ``count`` inputs of the slice ``depth``, a slice of outputs."""
        if not self.weights.by_output:
            return [self.fetch(depth * LANES + i, line, dtype) for i in range(count)]
        y = self.k.let(line + depth, "y")
        texels = [self.fetch(x, y) for x in self.outputs_of(slice_index)]
        return [self.k.let(texel([lane(each, i) for each in texels])) for i in range(count)]

    def outputs_of(self, slice_index: Expr) -> list[Expr]:
        """The columns of a slice's outputs, in weights that are ``by_output``."""
        columns = [slice_index * LANES + i for i in range(LANES)]
        is_padded = self.view.extent.width % LANES == 0
        return columns if is_padded else [self.view.column(x) for x in columns]
