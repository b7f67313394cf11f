"""ONNX's quantized ops, with ONNX Runtime's own.

A QLinear op is imported as its float op between dequantize and quantize nodes, which is how a QDQ
model writes it. ``passes.qdq`` then makes an integer op of both.
"""

from collections.abc import Callable

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import algebra
from tvm_qcom.compiler.frontend.layers.operands import known, quant_of
from tvm_qcom.compiler.frontend.onnx import elementwise, normalizations, products, spatial
from tvm_qcom.compiler.frontend.onnx.model import DTYPES
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Quant, Tensor
from tvm_qcom.graph.builder import UNIT, Builder, axis_of, inverse

_FLOAT_OPS = elementwise.CONVERTERS | normalizations.CONVERTERS | spatial.CONVERTERS
_PACKED = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"}


def _quant(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int) -> Quant | None:
    """None unless the scales are positive constants, for the whole tensor or for one axis."""
    if scale.data is None or (zero and zero.data is None) or scale.size != max((1, *scale.shape)):
        return None
    scales = scale.data.astype("float32")
    if not (np.isfinite(scales) & (scales > 0)).all():
        return None
    return quant_of(x, scales, known(zero).astype("int64") if zero else 0, axis)


def _spread(b: Builder, values: Tensor, x: Tensor, axis: int, block: int, dtype: str) -> Tensor:
    """Scales or zero points, shaped to broadcast against ``x``."""
    values = b.cast(values, dtype)
    if values.size == 1:
        return b.reshape(values, ())
    if block:
        size = x.shape[axis_of(x, axis)]
        limits.check_positions(b.name, size)
        return b.gather(values, b.constant(np.arange(size) // block, "int32"), axis)
    return algebra.along(b, values, x, axis) if len(values.shape) == 1 else values


def real(
    b: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0
) -> Tensor:
    """What ``DequantizeLinear`` gives, as float32."""
    if x.dtype in _PACKED:
        x = b.constant(known(x), _PACKED[x.dtype])
    if "int" not in x.dtype:
        raise NotImplementedError(f"it reads {x.dtype}")
    if not block and (quant := _quant(x, scale, zero, axis)):
        return b.dequantize(x, quant)
    steps = b.cast(x, "float32")
    if zero:
        steps = b.binary("sub", steps, _spread(b, zero, x, axis, block, "float32"))
    return b.binary("mul", steps, _spread(b, scale, x, axis, block, "float32"))


def _stored(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    dtype: str,
    axis: int = 1,
    block: int = 0,
    precision: str = "float32",
) -> Tensor:
    """``precision`` is the type in which ``x`` is divided by the scale."""
    dtype = zero.dtype if zero else dtype
    if dtype not in DTYPES.values():
        raise NotImplementedError(f"it gives {dtype}")
    if not block and precision == "float32" and (quant := _quant(x, scale, zero, axis)):
        return b.quantize(x, quant, dtype)
    steps = b.binary("div", b.cast(x, precision), _spread(b, scale, x, axis, block, precision))
    steps = b.unary("round", b.cast(steps, "float32"))
    if zero:
        steps = b.binary("add", steps, _spread(b, zero, x, axis, block, "float32"))
    return b.quantize(steps, UNIT, dtype)


def type_in(op: Op, attribute: str, default: str) -> str:
    code = op.attrs.get(attribute)
    if code and code not in DTYPES:
        raise NotImplementedError(f"its {attribute} is type {code}, which devices do not have")
    return DTYPES[code] if code else default


def _quantize(b: Builder, op: Op) -> Tensor:
    op.ignore("saturate")  # It applies to 8-bit floats, which are refused.
    scale, axis, block = op.inputs[1], op.attrs.get("axis", 1), op.attrs.get("block_size", 0)
    precision = type_in(op, "precision", scale.dtype if scale.is_float else "float32")
    dtype = type_in(op, "output_dtype", "uint8")
    return _stored(b, op.x, scale, op.input(2), dtype, axis, block, precision)


def _dequantize(b: Builder, op: Op) -> Tensor:
    scale, axis, block = op.inputs[1], op.attrs.get("axis", 1), op.attrs.get("block_size", 0)
    dtype = type_in(op, "output_dtype", scale.dtype)
    return b.cast(real(b, op.x, scale, op.input(2), axis, block), dtype)


def _operand(b: Builder, op: Op, first: int, axis: int = 1) -> Tensor:
    """The real values of the tensor, scale and zero point that start at an input."""
    return real(b, op.inputs[first], op.inputs[first + 1], op.input(first + 2), axis)


def _result(b: Builder, op: Op, y: Tensor, first: int) -> Tensor:
    """``y`` in the scale and zero point that start at an input."""
    return _stored(b, y, op.inputs[first], op.input(first + 1), op.x.dtype)


def _bias(b: Builder, op: Op, index: int, factor: float = 1.0) -> Tensor | None:
    """The real values of a bias, which is in units of the first two operands' scales."""
    if op.input(index) is None:
        return None
    scales = [b.reshape(b.cast(op.inputs[place], "float32"), [-1]) for place in (1, 4)]
    unit = b.binary("mul", b.binary("mul", *scales), factor)
    return b.binary("mul", b.cast(op.inputs[index], "float32"), unit)


def _unary(b: Builder, op: Op) -> Tensor:
    kind, x = op.type.removeprefix("QLinear"), _operand(b, op, 0)
    rank = len(x.shape)
    perm = (0, rank - 1, *range(1, rank - 1)) if op.attrs.get("channels_last") else range(rank)
    inner = op.as_op(kind, b.transpose(x, perm))
    inner.opset = op.attrs.get("opset", op.opset)
    y = _FLOAT_OPS[kind](b, inner)
    assert isinstance(y, Tensor)
    return _result(b, op, b.transpose(y, inverse(perm)), 3)


def _binary(b: Builder, op: Op) -> Tensor:
    fn = op.type.removeprefix("QLinear").lower()
    return _result(b, op, b.binary(fn, _operand(b, op, 0), _operand(b, op, 3)), 6)


def _concat(b: Builder, op: Op) -> Tensor:
    parts = [_operand(b, op, first) for first in range(2, len(op.inputs), 3)]
    return _result(b, op, b.concat(parts, op.attrs["axis"]), 0)


def _convolution(b: Builder, op: Op) -> Tensor:
    op.choice("channels_last", (0,), 0)  # That is ONNX Runtime's internal layout.
    operands = [_operand(b, op, 0), _operand(b, op, 3, axis=0), _bias(b, op, 8)]
    convolution = op.as_op("Conv", *operands)
    return _result(b, op, spatial.convolution(b, convolution), 6)


def _matmul(b: Builder, op: Op) -> Tensor:
    return _result(b, op, algebra.matmul(b, _operand(b, op, 0, -2), _operand(b, op, 3, -1)), 6)


def _gemm(b: Builder, op: Op) -> Tensor:
    alpha, w = op.attrs.get("alpha", 1.0), _operand(b, op, 3, 0 if op.attrs.get("transB") else 1)
    x = real(b, op.x, b.binary("mul", op.inputs[1], alpha), op.inputs[2])
    x = b.transpose(x, (1, 0)) if op.attrs.get("transA") else x
    w = w if op.attrs.get("transB") else b.transpose(w, (1, 0))
    y = products.dense_with_offset(b, x, w, _bias(b, op, 6, alpha))
    return _result(b, op, y, 7) if op.input(7) else y


def _where(b: Builder, op: Op) -> Tensor:
    """Arithmetic has vector code, unlike a select, and is exact for values that are finite."""
    chosen = b.cast(op.x, "float32")
    first = b.binary("mul", _operand(b, op, 1), chosen)
    second = b.binary("mul", _operand(b, op, 4), b.binary("sub", b.constant(1, "float32"), chosen))
    return _result(b, op, b.binary("add", first, second), 7)


def _dynamic_quantize(b: Builder, op: Op) -> list[Tensor]:
    x, axes = op.x, range(len(op.x.shape))
    low = b.clip(b.reduce("min", x, axes, keep=False), high=0)
    high = b.clip(b.reduce("max", x, axes, keep=False), low=0)
    span, one = b.binary("sub", high, low), b.constant(1, "float32")
    scale = b.select(b.binary("equal", high, low), one, b.binary("div", span, 255))
    if not any(x in node.outputs for node in b.nodes):  # It is a model's input, or a constant.
        zero_point = b.quantize(b.unary("neg", b.binary("div", low, scale)), UNIT, "uint8")
        return [_stored(b, x, scale, zero_point, "uint8"), scale, zero_point]
    # The last bit of a computed tensor depends on the order of its sums, so its ties are not exact
    # in any case. A multiplication then serves as well as a division, at a fraction of the cost.
    # The check also tells the backend that the products cannot overflow.
    message = f"{b.name!r} (DynamicQuantizeLinear) was given a NaN, or values all below 1e-17"
    steps = b.check(b.binary("div", one, scale), -(2.0**64), 2.0**64, message)
    zero_point = b.quantize(b.unary("neg", b.binary("mul", low, steps)), UNIT, "uint8")
    shifted = b.binary("add", b.binary("mul", x, steps), b.cast(zero_point, "float32"))
    return [b.quantize(shifted, UNIT, "uint8"), scale, zero_point]


def _in_steps(b: Builder, x: Tensor, quant: Quant) -> Tensor:
    """``x`` under a quant of scale 1. To a product, no quant is the same as ``UNIT``."""
    return x if (x.quant or UNIT) == quant else b.relabel(x, None if quant == UNIT else quant)


def _less_zero_point(
    b: Builder,
    x: Tensor,
    zero: Tensor | None,
    axis: int,
    product: Callable[[Tensor], Tensor],
    at: int,
) -> Tensor:
    """``product(x - zero)``. ``zero`` runs along ``axis`` of ``x``, and ``at`` of the result."""
    if zero is None or (zero.data is not None and (x.data is not None or zero.size == 1)):
        return product(_in_steps(b, x, quant_of(x, 1, known(zero) if zero else 0, axis)))
    sums = product(_in_steps(b, x, UNIT))
    zero = b.cast(zero, "int32")
    zero = algebra.along(b, zero, sums, at) if len(zero.shape) == 1 else zero
    ones = product(b.constant(np.ones(x.shape), x.dtype))
    return b.binary("sub", sums, b.binary("mul", ones, zero))


def _integer_matmul(b: Builder, op: Op) -> Tensor:
    def by_weights(x: Tensor) -> Tensor:
        return _less_zero_point(b, op.inputs[1], op.input(3), -1, lambda w: _product(b, x, w), -1)

    return _less_zero_point(b, op.x, op.input(2), -2, by_weights, -2)


def _product(b: Builder, x: Tensor, w: Tensor) -> Tensor:
    """A matmul. Rows of ones all give the sums of the columns, so one row stands for all."""
    if x.data is None or x.quant or w.data is None or len(w.shape) != 2 or (x.data != 1).any():
        return algebra.matmul(b, x, w)
    return b.constant(w.data.sum(axis=0, dtype="int64") - w.zero_points * w.shape[0], "int32")


def _integer_convolution(b: Builder, op: Op) -> Tensor:
    def by_weights(x: Tensor) -> Tensor:
        def convolve(w: Tensor) -> Tensor:
            return spatial.convolution(b, op.as_op("Conv", x, w))

        return _less_zero_point(b, op.inputs[1], op.input(3), 0, convolve, 1)

    return _less_zero_point(b, op.x, op.input(2), 1, by_weights, 1)


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")

CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _integer_convolution,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _integer_matmul,
    "QLinearConv": _convolution,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": _quantize,
}
MICROSOFT_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys((f"QLinear{kind}" for kind in _UNARY), _unary),
    "DequantizeLinear": _dequantize,
    "QGemm": _gemm,
    "QLinearAdd": _binary,
    "QLinearConcat": _concat,
    "QLinearConv": _convolution,
    "QLinearMul": _binary,
    "QLinearWhere": _where,
    "QuantizeLinear": _quantize,
}
