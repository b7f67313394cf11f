"""``relay.nn``, with the signatures and defaults of TVM 0.19."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax

from tvm_qcom.compat.modules import uncovered
from tvm_qcom.compat.relay import image, tensor
from tvm_qcom.compat.relay.expr import Expr, Tuple, call, to_numpy
from tvm_qcom.compat.relay.layouts import layout_transform, unblocked
from tvm_qcom.compat.relay.windows import (
    Pair,
    expect_kernel,
    has_multiplier,
    join_multiplier,
    pair,
    sides,
)

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_flatten",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "conv2d",
    "conv2d_transpose",
    "dense",
    "dropout",
    "global_avg_pool2d",
    "global_max_pool2d",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "max_pool2d",
    "pad",
    "prelu",
    "relu",
    "softmax",
    "upsampling",
]
__getattr__ = uncovered(__name__)


def conv2d(
    data: Expr,
    weight: Expr,
    strides: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Pair | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Expr:
    x, order = unblocked(data, data_layout)
    depth = x.shape[order.index("C")]
    expect_kernel(weight, kernel_layout, channels, depth // groups, kernel_size)
    w, kernel_order = unblocked(weight, kernel_layout)
    if has_multiplier(w, kernel_order, depth, groups):
        w, kernel_order = join_multiplier(w, kernel_order), "OIHW"
    result = call(
        relax.op.nn.conv2d,
        x,
        w,
        strides=pair(strides),
        padding=sides(padding),
        dilation=pair(dilation),
        groups=groups,
        data_layout=order,
        kernel_layout=kernel_order,
        out_dtype=out_dtype or None,
    )
    return layout_transform(result, order, out_layout or data_layout)


def conv2d_transpose(
    data: Expr,
    weight: Expr,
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
    out_dtype: str = "",
) -> Expr:
    x = layout_transform(data, data_layout, "NCHW")  # TVM legalizes this op in no other layout.
    expect_kernel(weight, kernel_layout, channels and channels // groups, x.shape[1], kernel_size)
    result = call(
        relax.op.nn.conv2d_transpose,
        x,
        layout_transform(weight, kernel_layout, "IOHW"),
        strides=pair(strides),
        padding=sides(padding),
        output_padding=pair(output_padding),
        dilation=pair(dilation),
        groups=groups,
        out_dtype=out_dtype or None,
    )
    return layout_transform(result, "NCHW", out_layout or data_layout)


def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: str = "") -> Expr:
    weight.expect([units, data.shape[-1]])
    return matmul(data, weight, out_dtype=out_dtype, transpose_b=True)


def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expr:
    a = _swap_last(tensor_a) if transpose_a else tensor_a
    tensor_b.expect([units, a.shape[-1]] if transpose_b else [a.shape[-1], units])
    b = _swap_last(tensor_b) if transpose_b else tensor_b
    return call(relax.op.matmul, a, b, out_dtype=out_dtype or a.dtype)


def batch_matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Expr:
    return matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)


def _swap_last(data: Expr) -> Expr:
    *batch, rows, columns = range(len(data.shape))
    return tensor.transpose(data, [*batch, columns, rows])


def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Expr:
    return data + tensor.along(bias, data, axis)


def relu(data: Expr) -> Expr:
    return call(relax.op.nn.relu, data)


def leaky_relu(data: Expr, alpha: float = 0.01) -> Expr:
    return call(relax.op.nn.leakyrelu, data, alpha=alpha)


def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Expr:
    alpha.expect([data.shape[axis]])
    return call(relax.op.nn.prelu, data, alpha, axis=axis)


def softmax(data: Expr, axis: int = -1) -> Expr:
    return call(relax.op.nn.softmax, data, axis=axis)


def log_softmax(data: Expr, axis: int = -1) -> Expr:
    return call(relax.op.nn.log_softmax, data, axis=axis)


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    return data


def batch_flatten(data: Expr) -> Expr:
    return tensor.reshape(data, [data.shape[0], -1])


def max_pool2d(
    data: Expr,
    pool_size: Pair = (1, 1),
    strides: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Pair = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Expr:
    window = _window(pool_size, strides, dilation, padding, ceil_mode)
    return _pool(relax.op.nn.max_pool2d, data, layout, out_layout, **window)


def avg_pool2d(
    data: Expr,
    pool_size: Pair = (1, 1),
    strides: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Pair = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    window = _window(pool_size, strides, dilation, padding, ceil_mode)
    window["count_include_pad"] = count_include_pad
    return _pool(relax.op.nn.avg_pool2d, data, layout, out_layout, **window)


def _window(size: Pair, strides: Pair, dilation: Pair, padding: Pair, ceil: bool) -> dict[str, Any]:
    return {
        "pool_size": pair(size),
        "strides": pair(strides),
        "dilation": pair(dilation),
        "padding": sides(padding),
        "ceil_mode": ceil,
    }


def _pool(op: Callable[..., Any], data: Expr, layout: str, out_layout: str, **attrs: Any) -> Expr:
    x, order = unblocked(data, layout)
    return layout_transform(call(op, x, layout=order, **attrs), order, out_layout or layout)


def _global_pool(op: Callable[..., Any], data: Expr, layout: str, out_layout: str) -> Expr:
    pooled = op(data, axis=[layout.index("H"), layout.index("W")], keepdims=True)
    return layout_transform(pooled, layout, out_layout or layout)


def global_max_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Expr:
    return _global_pool(tensor.OPS["max"], data, layout, out_layout)


def global_avg_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Expr:
    return _global_pool(tensor.mean, data, layout, out_layout)


def adaptive_avg_pool2d(
    data: Expr, output_size: Pair | None = None, layout: str = "NCHW", out_layout: str = ""
) -> Expr:
    size = pair(output_size) if output_size else None
    return _pool(relax.op.nn.adaptive_avg_pool2d, data, layout, out_layout, output_size=size)


def upsampling(
    data: Expr,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Expr:
    height, width = (data.shape[layout.index(axis)] for axis in "HW")
    size = round(height * scale_h), round(width * scale_w)
    mode = "align_corners" if align_corners else "asymmetric"
    return image.resize2d(data, size, None, layout, method.removeprefix("bi"), mode)


def pad(
    data: Expr, pad_width: Sequence[Sequence[int]], pad_value: Any = 0, pad_mode: str = "constant"
) -> Expr:
    return call(
        relax.op.nn.pad,
        data,
        pad_width=[int(size) for size in np.ravel(pad_width)],
        pad_mode="replicate" if pad_mode == "edge" else pad_mode,
        pad_value=float(to_numpy(pad_value)),
    )


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tuple:
    vectors = (gamma, beta, moving_mean, moving_var)
    gain, offset, mean, variance = (tensor.along(vector, data, axis) for vector in vectors)
    factor = (gain if scale else 1) / call(relax.op.sqrt, variance + epsilon)
    shift = (offset if center else 0) - mean * factor
    return Tuple([data * factor + shift, moving_mean, moving_var])


def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    size = [data.shape[axis]]
    gamma.expect(size)
    beta.expect(size)
    gain = gamma if scale else tensor.ones(size, data.dtype)
    offset = beta if center else tensor.zeros(size, data.dtype)
    return call(relax.op.nn.layer_norm, data, gain, offset, axes=axis, epsilon=epsilon)
