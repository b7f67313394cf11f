"""ONNX's matrix products. Those of plain integers, and rare einsums, are TVM's loop nests."""

import numpy as np
from tvm import relax

from tvm_qcom.compiler.frontend.layers import algebra
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.compiler.frontend.relax import apply_relax
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder


def matmul(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if left.dtype != right.dtype:
        raise ValueError(f"it multiplies {left.dtype} by {right.dtype}")
    if left.is_float:
        return algebra.matmul(b, left, right)
    return apply_relax(b, lambda _, x, y: relax.op.matmul(x, y), [left, right])[0]


def transposed(b: Builder, x: Tensor) -> Tensor:
    """With the last two axes swapped. A vector stays as it is."""
    axes = list(range(len(x.shape)))
    return b.transpose(x, axes[:-2] + axes[-2:][::-1])


def _scaled(b: Builder, x: Tensor, factor: float) -> Tensor:
    if not x.is_float and factor != int(factor):
        raise NotImplementedError(f"it multiplies integers by {factor}")
    return x if factor == 1 else b.binary("mul", x, factor)


def gemm_operands(b: Builder, op: Op) -> tuple[Tensor, Tensor | None]:
    """The rows and the offset of a ``Gemm``, each times its factor."""
    op.ignore("broadcast")  # Before opset 7, it allowed the offset to have fewer axes.
    x = transposed(b, op.x) if op.attrs.get("transA") else op.x
    alpha, beta, offset = op.attrs.get("alpha", 1.0), op.attrs.get("beta", 1.0), op.input(2)
    return _scaled(b, x, alpha), _scaled(b, offset, beta) if offset and beta else None


def _gemm(b: Builder, op: Op) -> Tensor:
    x, offset = gemm_operands(b, op)
    w = b.transpose(op.inputs[1], (0, 1) if op.attrs.get("transB") else (1, 0))
    return dense_with_offset(b, x, w, offset)


def dense_with_offset(b: Builder, x: Tensor, w: Tensor, offset: Tensor | None) -> Tensor:
    """``x[..., K]`` by ``w[N, K]``, plus any tensor that broadcasts to the result."""
    if offset and offset.size == 1 and offset.data is not None:
        offset = b.constant(np.full(w.shape[0], offset.data.item()), offset.dtype)
    if x.is_float and (offset is None or offset.shape in ((w.shape[0],), (1, w.shape[0]))):
        return algebra.dense(b, x, w, offset)
    product = algebra.dense(b, x, w) if x.is_float else matmul(b, x, transposed(b, w))
    return b.binary("add", product, offset) if offset else product


def _einsum(b: Builder, op: Op) -> Tensor:
    equation = op.attrs["equation"].replace(" ", "")
    return apply_relax(b, lambda _, *xs: relax.op.einsum(list(xs), equation), list(op.inputs))[0]


CONVERTERS: dict[str, Converter] = {
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda b, op: matmul(b, *op.inputs),
}
