"""ONNX's Fourier transforms."""

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import fourier
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of, inverse


def _signal(b: Builder, x: Tensor) -> Tensor:
    if x.dtype == "float64":
        raise NotImplementedError("it works on float64")
    if x.shape[-1] not in (1, 2):
        raise ValueError("its last axis holds neither real nor complex numbers")
    return b.cast(x, "float32")


def _dft(b: Builder, op: Op) -> Tensor:
    x = _signal(b, op.x)
    is_inverse, is_one_sided = op.attrs.get("inverse"), op.attrs.get("onesided")
    (axis,) = op.values("axis", 2, [-2 if op.opset >= 20 else 1])
    axis, parts = axis_of(x, axis), len(x.shape) - 1
    if axis == parts:
        raise ValueError("its axis is that of the real and imaginary parts")
    order = (*(other for other in range(parts) if other != axis), axis, parts)
    x, gives_real = b.transpose(x, order), is_inverse and is_one_sided
    (length,) = op.values("dft_length", 1, [2 * (x.shape[-2] - 1) if gives_real else x.shape[-2]])
    if length < 1:
        raise ValueError(f"its length is {length}")
    if gives_real:
        result = fourier.real_signal(b, x, length)
    else:
        bins = length // 2 + 1 if is_one_sided else length
        result = fourier.transform(b, x, length, bins, inverse=bool(is_inverse))
    return b.cast(b.transpose(result, inverse(order)), op.x.dtype)


def _stft(b: Builder, op: Op) -> Tensor:
    # PyTorch exports a real signal without the last axis, and ONNX Runtime takes that.
    x = _signal(b, b.reshape(op.x, (*op.x.shape, 1)) if len(op.x.shape) == 2 else op.x)
    window, (hop,) = op.input(2), op.values("frame_step", 1)
    (length,) = op.values("frame_length", 3, [window.size if window else x.shape[1]])
    limits.check_positions(b.name, length)
    window = b.cast(window, "float32") if window else b.constant(np.ones(length), "float32")
    bins = length // 2 + 1 if op.attrs.get("onesided", 1) else length
    return b.cast(fourier.short_time(b, x, b.reshape(window, [length]), hop, bins), op.x.dtype)


CONVERTERS: dict[str, Converter] = {"DFT": _dft, "STFT": _stft}
