"""ONNX's block-quantized and 4-bit weights, which stay packed: see ``graph.block_weights``.

A ``DequantizeLinear`` of such weights gives no tensor, but ``Packed``. The ops in
``PACKED_CONVERTERS`` take that as it is. For any other reader it is expanded, and the build's notes
say so. ``nbits`` has ONNX Runtime's own ops on such weights.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend.limits import LimitedBuilder
from tvm_qcom.compiler.frontend.onnx import products, quantized
from tvm_qcom.compiler.frontend.onnx.op import Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.block_weights import SMALLEST_BLOCK, BlockValues, BlockWeights
from tvm_qcom.graph.blocks import block_dense, block_gather
from tvm_qcom.graph.builder import Builder, axis_of

_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
_FLOATS = ("float16", "float32")
_known = weakref.WeakValueDictionary[str, BlockWeights]()


def one_object(weights: BlockWeights) -> BlockWeights:
    """Equal weights are packed once, though each entry, and each of a tied pair, has its own."""
    return _known.setdefault(weights.digest, weights)


def simplest_zero_points(zero_points: np.ndarray, bits: int) -> int | np.ndarray:
    """Codes if they all are, and one code if they are equal too."""
    if not np.isin(zero_points, np.arange(2**bits)).all():
        return np.ascontiguousarray(zero_points)
    codes = zero_points.astype("uint8", order="C")
    return int(codes.flat[0]) if (codes == codes.flat[0]).all() else codes


@dataclass(frozen=True)
class Packed:
    """The real values of constant ``codes``, as ``dtype``.

    ``block`` codes along ``axis`` share a scale. If it is 0, each index of that axis has a scale,
    or all have the same.
    """

    codes: Tensor
    scale: Tensor
    zero_point: Tensor | None
    axis: int
    block: int
    bits: int
    dtype: str
    is_transposed: bool = False
    _expanded: dict[bool, Tensor] = field(default_factory=dict)

    @property
    def has_fitting_scales(self) -> bool:
        """Whether the scales and the zero points have the shape that ONNX asks for."""
        codes, scale, zero_point = self.codes, self.scale, self.zero_point
        if zero_point and zero_point.dtype != codes.dtype:
            return False
        if scale.size == 1:
            return zero_point is None or zero_point.size == 1
        shape, axis = list(codes.shape), axis_of(codes, self.axis)
        shape[axis] = -(-shape[axis] // max(self.block, 1))
        wanted = tuple(shape) if self.block else (shape[axis],)
        return all(x.shape == wanted for x in (scale, zero_point) if x)

    def as_rows(self, row_axis: int) -> BlockWeights | None:
        """The matrix that has that axis first, unless a block would span several of its rows."""
        if len(self.codes.shape) != 2 or self.scale.dtype not in _FLOATS:
            return None
        row_axis ^= self.is_transposed
        rows, depth = self.codes.shape[row_axis], self.codes.shape[1 - row_axis]
        is_along_rows = axis_of(self.codes, self.axis) != row_axis
        if self.scale.size > 1 and is_along_rows != bool(self.block):
            return None
        is_one_block = self.scale.size == 1 or not 0 < self.block < depth
        block = depth + -depth % SMALLEST_BLOCK if is_one_block else self.block
        shape = (rows, -(-depth // block))

        def by_row(tensor: Tensor) -> np.ndarray:
            data = np.asarray(tensor.data)
            return data.reshape(-1, 1) if data.ndim < 2 else np.moveaxis(data, row_axis, 0)

        def unsigned(tensor: Tensor) -> np.ndarray:
            return (by_row(tensor).astype("int16") + sign_bit).astype("uint8", order="C")

        sign_bit = 0 if self.codes.dtype.startswith("u") else 2 ** (self.bits - 1)
        scales = BlockValues(np.broadcast_to(by_row(self.scale), shape).copy())
        zero_points: int | np.ndarray = sign_bit
        if self.zero_point:
            each = np.broadcast_to(unsigned(self.zero_point), shape)
            zero_points = simplest_zero_points(each, self.bits)
        if block % SMALLEST_BLOCK or not np.isfinite(scales.floats).all():
            return None
        return one_object(BlockWeights(unsigned(self.codes), self.bits, block, scales, zero_points))

    def expand(self, b: LimitedBuilder) -> Tensor:
        """As an ordinary tensor. Blocks become floats, and other weights bytes with a quant."""
        if self.is_transposed in self._expanded:
            return self._expanded[self.is_transposed]
        y = quantized.real(b, self.codes, self.scale, self.zero_point, self.axis, self.block)
        y = b.cast(b.transpose(y, (1, 0)) if self.is_transposed else y, self.dtype)
        if y.data is None:
            b.notes.append(
                "weights of under 8 bits are stored wider, except where a MatMul or a Gemm of "
                "floats, or a Gather, has a scale for each output or row"
            )
            return y
        b.notes.append(
            f"the weights {self.codes.name!r} are stored as floats: they stay packed only in a "
            f"MatMul, a Gemm or a Gather, in blocks of a multiple of {SMALLEST_BLOCK} that run "
            "along the sum or the row"
        )
        return self._expanded.setdefault(self.is_transposed, y)


# Ops that make or take ``Packed``. Each gives None to leave the node to its usual converter.


def _dequantize(b: Builder, op: Op) -> Packed | None:
    """8-bit weights without blocks are left to the integer ops."""
    codes, scale, zero_point = op.x, op.inputs[1], op.input(2)
    axis, block = op.attrs.get("axis", 1), op.attrs.get("block_size", 0)
    given = [x for x in (codes, scale, zero_point) if x]
    if not all(isinstance(x, Tensor) and x.data is not None and x.size for x in given):
        return None
    if codes.dtype not in _BITS or not (block or _BITS[codes.dtype] < 8):
        return None
    dtype = quantized.type_in(op, "output_dtype", scale.dtype)
    packed = Packed(codes, scale, zero_point, axis, block, _BITS[codes.dtype], dtype)
    return packed if dtype in _FLOATS and block >= 0 and packed.has_fitting_scales else None


def _identity(b: Builder, op: Op) -> Packed | None:
    return op.inputs[0] if isinstance(op.inputs[0], Packed) else None


def _transpose(b: Builder, op: Op) -> Packed | None:
    x = op.inputs[0]
    if not isinstance(x, Packed) or len(x.codes.shape) != 2:
        return None
    is_swap = op.attrs.get("perm", [1, 0]) == [1, 0]
    return replace(x, is_transposed=not x.is_transposed) if is_swap else None


def _weights_for(b: Builder, x: Any, factor: Any, row_axis: int) -> BlockWeights | None:
    """Without blocks, and with a quantized ``x``, the product is better left to an integer op."""
    if not isinstance(x, Tensor) or not isinstance(factor, Packed) or x.dtype != factor.dtype:
        return None
    producers = (node for node in reversed(b.nodes) if x in node.outputs)
    if not factor.block and any(node.op == "dequantize" for node in producers):
        return None
    return factor.as_rows(row_axis)


def _matmul(b: Builder, op: Op) -> Tensor | None:
    left, right = op.inputs
    if weights := _weights_for(b, left, right, row_axis=1):
        return block_dense(b, left, weights)
    if weights := _weights_for(b, right, left, row_axis=0):
        return products.transposed(b, block_dense(b, products.transposed(b, right), weights))
    return None


def _gemm(b: Builder, op: Op) -> Tensor | None:
    weights = _weights_for(b, op.x, op.inputs[1], row_axis=0 if op.attrs.get("transB") else 1)
    if weights is None or isinstance(op.input(2), Packed):
        return None
    x, offset = products.gemm_operands(b, op)
    if offset is None or offset.shape == weights.shape[:1]:
        return block_dense(b, x, weights, offset)
    return b.binary("add", block_dense(b, x, weights), offset)


def gathered(b: Builder, table: Packed, indices: Tensor, axis: int) -> Tensor | None:
    """What ``Gather`` gives, if the table can stay packed."""
    axis = axis_of(table.codes, axis)
    if (weights := table.as_rows(axis)) is None:
        return None
    rows, rank = b.cast(block_gather(b, weights, indices), table.dtype), len(indices.shape)
    return b.transpose(rows, (rank, *range(rank))) if axis else rows


def _gather(b: Builder, op: Op) -> Tensor | None:
    table, indices = op.inputs
    if not isinstance(table, Packed) or not isinstance(indices, Tensor):
        return None
    return gathered(b, table, indices, op.attrs.get("axis", 0))


PACKED_CONVERTERS: dict[str, Callable[[Builder, Op], Tensor | Packed | None]] = {
    "DequantizeLinear": _dequantize,
    "Gather": _gather,
    "Gemm": _gemm,
    "Identity": _identity,
    "MatMul": _matmul,
    "Transpose": _transpose,
}
