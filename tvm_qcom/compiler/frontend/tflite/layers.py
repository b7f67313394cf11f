"""Convolutions, matrix products, pools and resizing."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import volumes
from tvm_qcom.compiler.frontend.layers.operands import floating
from tvm_qcom.compiler.frontend.layers.windows import Window, bias_of
from tvm_qcom.compiler.frontend.tflite.op import Op, converts
from tvm_qcom.graph import Tensor

_SAME = tflite.Padding.SAME


def _image(x: Tensor) -> Tensor:
    if len(x.shape) != 4:
        raise ValueError(f"it needs four axes, but {x.name!r} has shape {list(x.shape)}")
    return x


def _padded(window: Window, total: np.ndarray) -> Window:
    """An odd pixel goes to the end."""
    return replace(window, padding=(*total // 2, *total - total // 2)).planar()


def _window(
    same: bool, sizes: Sequence[int], kernel: Sequence[int], strides: Any, dilation: Any = (1, 1)
) -> Window:
    window = Window(strides, dilation, (0, 0, 0, 0)).planar()
    if min(kernel) < 1:
        raise ValueError("its kernel is empty")
    return _padded(window, window.overhang(sizes, kernel)) if same else window


def _options_window(options: Any, sizes: Sequence[int], kernel: Sequence[int]) -> Window:
    dilated = hasattr(options, "DilationHFactor")
    dilation = (options.DilationHFactor(), options.DilationWFactor()) if dilated else (1, 1)
    strides = options.StrideH(), options.StrideW()
    return _window(options.Padding() == _SAME, sizes, kernel, strides, dilation)


def _weights(op: Op, x: Tensor, w: Tensor) -> Tensor:
    """The weights, as floats if the data is. The oldest models declare signed ones as uint8."""
    op.dequantizes_weights()
    if not x.is_float:
        if w.is_float or op.out.is_float:
            raise ValueError("it mixes integer data with floats")
        return w
    if w.dtype == "uint8" and w.data is not None and not w.zero_point:
        w = replace(w, dtype="int8", data=w.data.view(np.int8))
    return op.cast(op.real(w), x.dtype) if w.dtype != x.dtype else w


def _operands(op: Op, x: Tensor, w: Tensor, bias: Tensor | None) -> list[Tensor]:
    op.accept_options("quantized_bias_type")  # It repeats the type of the bias.
    w = _weights(op, x, w)
    if w.channel_axis:
        raise NotImplementedError("its weights have scales along an axis of their inputs")
    if x.is_float:
        return [x, w, op.cast(bias_of(op, bias, w.shape[0], x.dtype), x.dtype)]
    return [x, w, bias_of(op, bias, w.shape[0], "int32" if x.itemsize == 1 else "int64")]


def _convolve(op: Op, x: Tensor, window: Window | None = None) -> Tensor:
    """The convolution that ``op`` is, on ``x``, and with another window if one is given."""
    w, depthwise = _image(op.inputs[1]), op.kind == "DEPTHWISE_CONV_2D"
    options = op.options("DepthwiseConv2D" if depthwise else "Conv2D")
    op.accept_options("depth_multiplier")  # LiteRT too takes it from the shapes.
    w = op.transpose(w, (3, 1, 2, 0)) if depthwise else w
    groups, rest = divmod(_image(x).shape[3], w.shape[3])
    if rest or w.shape[0] % groups:
        raise ValueError(f"{x.shape[3]} channels do not fit weights of shape {list(w.shape)}")
    window = window or _options_window(options, x.shape[1:3], w.shape[1:3])
    output = op.result((x.shape[0], *window.outputs(x.shape[1:3], w.shape[1:3]), w.shape[0]))
    clamp = op.clamp(options.FusedActivationFunction())
    attrs = {**vars(window), "groups": groups, "clamp": clamp, "rounding": "twice"}
    return op.emit("conv2d", _operands(op, x, w, op.optional(2)), output, **attrs)


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(op: Op) -> Tensor:
    return _convolve(op, op.x)


def dilated_convolution(op: Op) -> Tensor | None:
    """The one convolution that a BATCH_TO_SPACE_ND ends, if a SPACE_TO_BATCH_ND begins it."""
    conv = op.model.origins.get(op.x)
    if conv is None or conv.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return None
    spread = op.model.origins.get(conv.x)
    if spread is None or spread.kind != "SPACE_TO_BATCH_ND" or spread.x.quant != conv.x.quant:
        return None
    options = conv.options("Conv2D" if conv.kind == "CONV_2D" else "DepthwiseConv2D")
    own = _options_window(options, conv.x.shape[1:3], conv.inputs[1].shape[1:3])
    block = op.numbers(1)
    if own != Window((1, 1), (1, 1), (0, 0, 0, 0)) or len(block) != 2 or block != spread.numbers(1):
        return None
    padding = (spread.known(2) - op.known(2)).T.ravel()
    if padding.min() < 0:
        return None
    return _convolve(conv, spread.x, Window((1, 1), block, padding).planar())


def _convolve_transposed(
    op: Op, operands: list[Tensor], sizes: Sequence[int], window: Window, clamp: Any
) -> Tensor:
    x, w = _image(operands[0]), _image(operands[1])
    if x.shape[3] != w.shape[3] or tuple(window.outputs(sizes, w.shape[1:3])) != x.shape[1:3]:
        raise ValueError(f"shape {list(x.shape)} does not fit its weights or its output")
    whole = (np.array(x.shape[1:3]) - 1) * window.strides + w.shape[1:3]
    padding = (*window.padding[:2], *(whole - sizes - window.padding[:2]).tolist())
    attrs = {"strides": window.strides, "padding": padding, "clamp": clamp, "rounding": "twice"}
    output = op.result((x.shape[0], *sizes, w.shape[0]))
    return op.emit("conv2d_transpose", operands, output, **attrs)


@converts("TRANSPOSE_CONV")
def _transposed_convolution(op: Op) -> Tensor:
    options, (_, height, width, _) = op.options("TransposeConv"), op.numbers(0)
    operands = _operands(op, op.inputs[2], _image(op.inputs[1]), op.optional(3))
    window = _options_window(options, (height, width), operands[1].shape[1:3])
    clamp = op.clamp(options.FusedActivationFunction())
    return _convolve_transposed(op, operands, (height, width), window, clamp)


@converts("Convolution2DTransposeBias")
def _mediapipe_transposed_convolution(op: Op) -> Tensor:
    """Its options are LiteRT's C structure, in which 1 means SAME."""
    padding, across, down = struct.unpack_from("<3i", op.custom_options())
    operands = _operands(op, _image(op.x), _image(op.inputs[1]), op.optional(2))
    source, kernel = np.array(op.x.shape[1:3]), np.array(operands[1].shape[1:3])
    window = Window((down, across), (1, 1), (0, 0, 0, 0)).planar()
    strides = np.array(window.strides)
    cropped = np.maximum(kernel - (source - 1) % strides - 1, 0) * (padding == 1)
    sizes = strides * (source - 1) + kernel - cropped
    return _convolve_transposed(op, operands, sizes.tolist(), _padded(window, cropped), None)


def _volume(x: Tensor) -> Tensor:
    """LiteRT's 3-D convolutions are for floats only."""
    if len(x.shape) != 5:
        raise ValueError(f"it needs five axes, but {x.name!r} has shape {list(x.shape)}")
    return floating(x)


def _volume_window(op: Op, sizes: Sequence[int], kernel: Sequence[int]) -> Window:
    options = op.options("Conv3D")
    strides = options.StrideD(), options.StrideH(), options.StrideW()
    dilation = options.DilationDFactor(), options.DilationHFactor(), options.DilationWFactor()
    if min(*strides, *dilation, *kernel) < 1:
        raise ValueError("a stride, a dilation or a size of its kernel is below 1")
    window = Window(strides, dilation, (0,) * 6)
    total = window.overhang(sizes, kernel) * (options.Padding() == _SAME)
    return replace(window, padding=(*total // 2, *total - total // 2))


def _activated(op: Op, y: Tensor) -> Tensor:
    clamp = op.clamp(op.options("Conv3D").FusedActivationFunction())
    return op.clip(y, *clamp) if clamp else y


@converts("CONV_3D")
def _convolution_3d(op: Op) -> Tensor:
    x, w = _volume(op.x), op.transpose(_volume(op.inputs[1]), (4, 0, 1, 2, 3))
    window = _volume_window(op, x.shape[1:4], w.shape[1:4])
    return _activated(op, volumes.convolution(op, x, w, op.optional(2), window))


@converts("CONV_3D_TRANSPOSE")
def _transposed_convolution_3d(op: Op) -> Tensor:
    x, w = _volume(op.inputs[2]), op.transpose(_volume(op.inputs[1]), (4, 0, 1, 2, 3))
    (_, *sizes, _), kernel = op.numbers(0), w.shape[1:4]
    window = _volume_window(op, sizes, kernel)
    if tuple(window.outputs(sizes, kernel)) != x.shape[1:4]:
        raise ValueError(f"shape {list(x.shape)} does not fit its weights or its output")
    whole = (np.array(x.shape[1:4]) - 1) * window.strides + window.spans(kernel)
    before = window.padding[:3]
    window = replace(window, padding=(*before, *whole - sizes - before))
    return _activated(op, volumes.transposed_convolution(op, x, w, op.optional(3), window))


@converts("FULLY_CONNECTED")
def _fully_connected(op: Op) -> Tensor:
    options, x = op.options("FullyConnected"), op.x
    if options.WeightsFormat():
        raise NotImplementedError("its weights are shuffled")
    units, depth = op.inputs[1].shape
    x = op.reshape(x, (*x.shape[:-1], depth) if options.KeepNumDims() else (-1, depth))
    operands = _operands(op, x, op.inputs[1], op.optional(2))
    output = op.result((*x.shape[:-1], units))
    clamp = op.clamp(options.FusedActivationFunction())
    return op.emit("dense", operands, output, clamp=clamp, rounding="once")


@converts("BATCH_MATMUL")
def _batch_matmul(op: Op) -> Tensor:
    options, a = op.options("BatchMatMul"), op.x
    b, flipped = _weights(op, a, op.inputs[1]), bool(options.AdjY())
    if min(len(a.shape), len(b.shape)) < 2:
        raise ValueError("an operand is no matrix")
    if options.AdjX():
        a = op.transpose(a, (*range(len(a.shape) - 2), -1, -2))
    depth, columns = reversed(b.shape[-2:]) if flipped else b.shape[-2:]
    if a.shape[-1] != depth:
        raise ValueError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], columns)
    output = op.result(shape)
    if output.dtype == "int32":  # LiteRT gives the sums of the stored values.
        a, b, output.quant = op.relabel(a, None), op.relabel(b, None), None
    return op.emit("batch_matmul", [a, b], output, transpose_b=flipped, rounding="twice")


def _pool(op: Op, kind: str, x: Tensor, clamp: Any) -> Tensor:
    options, sizes = op.options("Pool2D"), _image(x).shape[1:3]
    kernel = options.FilterHeight(), options.FilterWidth()
    window = _options_window(options, sizes, kernel)
    output = op.tensor((x.shape[0], *window.outputs(sizes, kernel), x.shape[3]), x.dtype, x.quant)
    attrs = {"window": kernel, "strides": window.strides, "padding": window.padding, "clamp": clamp}
    counting = {"count_padding": False} if kind == "avg_pool2d" else {}
    return op.emit(kind, [x], output, **attrs, **counting)


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pooling(op: Op) -> Tensor:
    clamp = op.clamp(op.options("Pool2D").FusedActivationFunction())
    if op.kind != "L2_POOL_2D":
        return _pool(op, "max_pool2d" if op.kind == "MAX_POOL_2D" else "avg_pool2d", op.x, clamp)
    root = op.unary("sqrt", _pool(op, "avg_pool2d", op.unary("square", op.real(op.x)), None))
    return op.clip(root, *clamp) if clamp else root


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(op: Op) -> Tensor:
    bilinear, x, (height, width) = op.kind == "RESIZE_BILINEAR", _image(op.x), op.numbers(1)
    options = op.options("ResizeBilinear" if bilinear else "ResizeNearestNeighbor")
    corners, half_pixel = bool(options.AlignCorners()), bool(options.HalfPixelCenters())
    if min(height, width) < 1:
        raise ValueError("its output is empty")
    limits.check_positions(op.name, max(height, width))
    if (height, width) == x.shape[1:3] and not (corners and half_pixel):
        return x
    output = op.tensor((x.shape[0], height, width, x.shape[3]), x.dtype, x.quant)
    method = "bilinear" if bilinear else "nearest"
    return op.emit(
        "resize", [x], output, method=method, align_corners=corners, half_pixel=half_pixel
    )
