"""Quantized convolutions and matmuls, which give int32 sums."""

from typing import Any

import numpy as np

from tvm_qcom.compat.relay import nn
from tvm_qcom.compat.relay.expr import Expr, Operand, to_numpy
from tvm_qcom.compat.relay.layouts import layout_transform, plain
from tvm_qcom.compat.relay.qnn.sums import Layer, Sums, quant_of, quantization
from tvm_qcom.compat.relay.windows import Pair, has_multiplier, join_multiplier, pair, sides
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Quant


def _convolution(
    op: str, image: Operand, kernel: Operand, shape: tuple[int, ...], layout: str, **attrs: Any
) -> Expr:
    """The sums in ``layout``, from operands in NHWC and OHWI. ``shape`` is in NHWC."""
    perm = tuple("NHWC".index(axis) for axis in plain(layout))
    sums = Sums(Layer(op, image, kernel, shape, perm, {**attrs, "clamp": None}))
    return layout_transform(sums, plain(layout), layout)


def _kernel(zero_point: Expr) -> Quant:
    """The sums do not depend on the kernel's scale: the requantization brings its own."""
    return quantization(1, to_numpy(zero_point), 0)


def conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Pair,
    channels: int,
    strides: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> Expr:
    window: dict[str, Any] = {
        "strides": pair(strides),
        "padding": sides(padding),
        "dilation": pair(dilation),
    }
    x = layout_transform(data, data_layout, "NHWC")
    shape = nn.conv2d(
        x,
        kernel,
        **window,
        groups=groups,
        channels=channels,
        kernel_size=kernel_size,
        data_layout="NHWC",
        kernel_layout=kernel_layout,
        out_dtype="int32",
    ).shape
    w, quant = layout_transform(kernel, kernel_layout, "OHWI"), _kernel(kernel_zero_point)
    if has_multiplier(w, "OHWI", x.shape[3], groups):
        w = layout_transform(join_multiplier(w, "OHWI"), "OIHW", "OHWI")
        quant = quantization(1, np.repeat(quant.zero_points, w.shape[0] // len(quant.scales)), 0)
    image, layout = (x, quant_of(input_scale, input_zero_point)), out_layout or data_layout
    sums = _convolution("conv2d", image, (w, quant), shape, layout, **window, groups=groups)
    return _as(sums, out_dtype)


def conv2d_transpose(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    strides: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Pair | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Pair = (0, 0),
    out_dtype: str = "int32",
) -> Expr:
    if groups != 1 or pair(dilation) != (1, 1):
        raise InputError(
            "qnn.conv2d_transpose with groups or dilation is not covered. Dequantize, and use "
            "nn.conv2d_transpose."
        )
    x = layout_transform(data, data_layout, "NHWC")
    shape = nn.conv2d_transpose(
        x,
        weight,
        strides=strides,
        padding=padding,
        channels=channels,
        kernel_size=kernel_size,
        data_layout="NHWC",
        kernel_layout=kernel_layout,
        output_padding=output_padding,
        out_dtype="int32",
    ).shape
    cropped = np.subtract(sides(padding), (0, 0, *pair(output_padding)))
    sums = _convolution(
        "conv2d_transpose",
        (x, quant_of(input_scale, input_zero_point)),
        (layout_transform(weight, kernel_layout, "OHWI"), _kernel(kernel_zero_point)),
        shape,
        out_layout or data_layout,
        strides=pair(strides),
        padding=tuple(map(int, cropped)),
    )
    return _as(sums, out_dtype)


def dense(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    units: int | None,
    out_dtype: str = "int32",
) -> Expr:
    shape = nn.dense(data, weight, units, "int32").shape
    rows = data, quant_of(input_scale, input_zero_point)
    kernel = weight, _kernel(kernel_zero_point)
    layer = Layer("dense", rows, kernel, shape, tuple(range(len(shape))), {"clamp": None})
    return _as(Sums(layer), out_dtype)


def batch_matmul(
    x: Expr,
    y: Expr,
    x_zero_point: Expr,
    y_zero_point: Expr,
    x_scale: Expr,
    y_scale: Expr,
    out_dtype: str = "int32",
) -> Expr:
    shape = nn.batch_matmul(x, y, "int32").shape
    left, right = (x, quant_of(x_scale, x_zero_point)), (y, _kernel(y_zero_point))
    layer = Layer("batch_matmul", left, right, shape, (0, 1, 2), {"transpose_b": True})
    return _as(Sums(layer), out_dtype)


def _as(sums: Expr, dtype: str) -> Expr:
    return sums if dtype == "int32" else sums.astype(dtype)
