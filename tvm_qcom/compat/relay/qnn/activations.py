"""The quantized ops that take activations only."""

import functools
from collections.abc import Callable, Sequence

from tvm_qcom.compat.relay import nn, tensor
from tvm_qcom.compat.relay.expr import Expr, TensorType, Tuple, const, node
from tvm_qcom.compat.relay.layouts import layout_transform
from tvm_qcom.compat.relay.qnn.scaling import dequantize, quantize, requantize
from tvm_qcom.compat.relay.qnn.sums import quant_of
from tvm_qcom.compat.relay.windows import Pair, pair, sides
from tvm_qcom.graph import Quant, Tensor, functions, tables


def _arithmetic(
    name: str,
    lhs: Expr,
    rhs: Expr,
    lhs_scale: Expr,
    lhs_zero_point: Expr,
    rhs_scale: Expr,
    rhs_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    lhs_axis: int = -1,
    rhs_axis: int = -1,
) -> Expr:
    left = quant_of(lhs_scale, lhs_zero_point, lhs, lhs_axis)
    right = quant_of(rhs_scale, rhs_zero_point, rhs, rhs_axis)
    if (left.axis, right.axis) == (None, None) and lhs.dtype != "int32":
        kind, result = (lhs + rhs).checked_type, quant_of(output_scale, output_zero_point)
        return node(name, [(lhs, left), (rhs, right)], kind, result, clamp=None, rounding="up")
    a = dequantize(lhs, lhs_scale, lhs_zero_point, lhs_axis)
    b = dequantize(rhs, rhs_scale, rhs_zero_point, rhs_axis)
    real = {"add": a + b, "sub": a - b, "mul": a * b}[name]
    return quantize(real, output_scale, output_zero_point, out_dtype=lhs.dtype)


add, subtract, mul = (functools.partial(_arithmetic, name) for name in ("add", "sub", "mul"))


def concatenate(
    data: Sequence[Expr] | Tuple,
    input_scales: Sequence[Expr],
    input_zero_points: Sequence[Expr],
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int,
) -> Expr:
    result = output_scale, output_zero_point
    parts = [
        part
        if quant_of(scale, zero_point) == quant_of(*result)
        else requantize(part, scale, zero_point, *result, out_dtype=part.dtype)
        for part, scale, zero_point in zip(data, input_scales, input_zero_points, strict=True)
    ]
    return tensor.concatenate(parts, axis)


def _looked_up(name: str, x: Expr, source: Quant, result: Quant, alpha: float = 0.0) -> Expr:
    ends = (Tensor("", (), x.dtype, quant) for quant in (source, result))
    table = tables.tabulate(lambda real: functions.IN_NUMPY[name](real, alpha), *ends)
    return node("table", [(x, source), (const(table), None)], x.checked_type, result)


def _unary(name: str) -> Callable[..., Expr]:
    def apply(
        x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr
    ) -> Expr:
        result = quant_of(output_scale, output_zero_point)
        return _looked_up(name, x, quant_of(scale, zero_point), result)

    return apply


abs, erf, exp, log, rsqrt = map(_unary, ("abs", "erf", "exp", "log", "rsqrt"))
sigmoid, sqrt, tanh, hardswish = map(_unary, ("sigmoid", "sqrt", "tanh", "hard_swish"))


def leaky_relu(
    x: Expr,
    alpha: float,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
) -> Expr:
    source = quant_of(input_scale, input_zero_point)
    result = quant_of(output_scale, output_zero_point)
    return _looked_up("leaky_relu", x, source, result, alpha)


def softmax(
    x: Expr,
    scale: Expr,
    zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int = -1,
) -> Expr:
    swap = list(range(len(x.shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows, result = tensor.transpose(x, swap), quant_of(output_scale, output_zero_point)
    made = node(
        "softmax", [(rows, quant_of(scale, zero_point))], rows.checked_type, result, beta=1.0
    )
    return tensor.transpose(made, swap)


def avg_pool2d(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    pool_size: Pair,
    strides: Pair,
    padding: Pair,
    dilation: Pair,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
) -> Expr:
    x = layout_transform(data, layout, "NHWC")
    real = nn.avg_pool2d(
        dequantize(x, input_scale, input_zero_point),
        pool_size=pool_size,
        strides=strides,
        dilation=dilation,
        padding=padding,
        layout="NHWC",
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    if ceil_mode or pair(dilation) != (1, 1):  # The graph's integer pool has neither.
        pooled = quantize(real, output_scale, output_zero_point, out_dtype=data.dtype)
    else:
        pooled = node(
            "avg_pool2d",
            [(x, quant_of(input_scale, input_zero_point))],
            TensorType(real.shape, data.dtype),
            quant_of(output_scale, output_zero_point),
            window=pair(pool_size),
            strides=pair(strides),
            padding=sides(padding),
            clamp=None,
            count_padding=count_include_pad,
        )
    return layout_transform(pooled, "NHWC", out_layout or layout)
