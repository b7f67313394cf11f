"""ONNX's convolutions and pools, whose tensors have their channels first."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import indexing, volumes
from tvm_qcom.compiler.frontend.layers.operands import at_least_float32
from tvm_qcom.compiler.frontend.layers.pooling import Pool
from tvm_qcom.compiler.frontend.layers.windows import Window, from_layout, to_layout
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder

_LAYOUTS = {3: "NCW", 4: "NCHW", 5: "NCDHW"}
"""By rank, those that the graph's own ops take."""


def _auto_pad(op: Op) -> str:
    return (
        op.choice("auto_pad", ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "") or "NOTSET"
    )


def _declared_window(op: Op) -> Window:
    ones = [1] * (len(op.x.shape) - 2)
    padding = op.attrs.get("pads") or [0, 0] * len(ones)
    if _auto_pad(op) != "NOTSET":
        padding = [0, 0] * len(ones)
    return Window(op.attrs.get("strides") or ones, op.attrs.get("dilations") or ones, padding)


def _shared_out(total: np.ndarray, op: Op) -> list[int]:
    """Padding for both ends. An odd pixel goes to the end only with SAME_UPPER."""
    before = total // 2 if _auto_pad(op) == "SAME_UPPER" else total - total // 2
    return [*before.tolist(), *(total - before).tolist()]


def _window(op: Op, kernel: Sequence[int]) -> Window:
    window = _declared_window(op)
    if not _auto_pad(op).startswith("SAME"):
        return window
    return replace(window, padding=_shared_out(window.overhang(op.x.shape[2:], kernel), op))


def _kernel(op: Op) -> tuple[int, ...]:
    kernel = op.inputs[1].shape[2:]
    if tuple(op.attrs.get("kernel_shape") or kernel) != kernel:
        raise ValueError(f"its kernel_shape is not that of its weights, {list(kernel)}")
    return kernel


def _layout(op: Op) -> str:
    if len(op.x.shape) not in _LAYOUTS:
        raise NotImplementedError("it has more than three spatial axes")
    return _LAYOUTS[len(op.x.shape)]


def convolution(b: Builder, op: Op) -> Tensor:
    window, layout = _window(op, _kernel(op)), _layout(op)
    x, w = (from_layout(b, tensor, layout) for tensor in op.inputs[:2])
    y = volumes.convolution(b, x, w, op.input(2), window, op.attrs.get("group", 1))
    return to_layout(b, y, layout)


def _transposed_convolution(b: Builder, op: Op) -> Tensor:
    window, kernel, sizes = _declared_window(op), _kernel(op), np.array(op.x.shape[2:])
    extra = np.array(op.attrs.get("output_padding") or sizes * 0)
    padding = window.padding
    if "output_shape" in op.attrs or _auto_pad(op).startswith("SAME"):
        wanted = op.attrs.get("output_shape", sizes * window.strides)[-len(sizes) :]
        total = (sizes - 1) * window.strides + window.spans(kernel) + extra - wanted
        padding = _shared_out(total.clip(0), op)
        extra = extra - total.clip(max=0) * ("output_shape" in op.attrs)
    cropped = np.reshape(padding, (2, -1)) - [0 * extra, extra]
    layout = _layout(op)
    x, w = (from_layout(b, tensor, layout) for tensor in op.inputs[:2])
    window = replace(window, padding=cropped.ravel().tolist())
    y = volumes.transposed_convolution(b, x, w, op.input(2), window, op.attrs.get("group", 1))
    return to_layout(b, y, layout)


def _overlap_add(b: Builder, op: Op) -> Tensor:
    """``Col2Im``, which ends an inverse STFT: a transposed convolution that only moves values."""
    if op.x.data is not None or not op.x.is_float:
        raise NotImplementedError("it works on constants or integers")
    sizes, block = op.values("image_shape", 1), op.values("block_shape", 2)
    ones, taps, (batch, rows, _) = [1] * len(sizes), math.prod(block), op.x.shape
    if (layout := _LAYOUTS.get(2 + len(sizes))) is None:
        raise NotImplementedError("it has more than three spatial axes")
    limits.check_positions(b.name, taps * taps)
    before, after = np.reshape(op.attrs.get("pads") or [0, 0] * len(ones), (2, -1))
    window = Window(op.attrs.get("strides") or ones, op.attrs.get("dilations") or ones, [])
    steps, uncovered = np.divmod(before + sizes + after - window.spans(block), window.strides)
    window = replace(window, padding=[*before.tolist(), *(after - uncovered).tolist()])
    blocks = b.reshape(op.x, (batch * rows // taps, taps, *(steps + 1).tolist()))
    places = b.constant(np.eye(taps).reshape(taps, 1, *block), op.x.dtype)
    x, w = (from_layout(b, tensor, layout) for tensor in (blocks, places))
    y = volumes.transposed_convolution(b, x, w, None, window)
    return b.reshape(to_layout(b, y, layout), (batch, -1, *sizes))


def _windows(b: Builder, op: Op) -> Pool:
    kernel = op.attrs["kernel_shape"]
    return Pool(b, op.x, kernel, _window(op, kernel), ceil_mode=bool(op.attrs.get("ceil_mode")))


def _planar_pool(b: Builder, op: Op, kind: str, *, count_padding: bool = False) -> Tensor | None:
    """The pool as one of the graph's own, if it has no dilation and at most three axes."""
    kernel, layout = op.attrs["kernel_shape"], _LAYOUTS.get(len(op.x.shape))
    window, ceil_mode = _window(op, kernel), bool(op.attrs.get("ceil_mode"))
    if layout is None or max(window.dilation) > 1:
        return None
    x = from_layout(b, op.x, layout)
    y = volumes.pool(b, kind, x, kernel, window, ceil_mode=ceil_mode, count_padding=count_padding)
    return to_layout(b, y, layout)


def _max_pool(b: Builder, op: Op) -> list[Tensor]:
    by_columns = op.choice("storage_order", (0, 1), 0)
    maxima = _planar_pool(b, op, "max_pool2d") or _windows(b, op).maxima()
    if op.outputs == 1:
        return [maxima]
    places = _windows(b, op).places_of(maxima)
    if by_columns:
        limits.check_positions(b.name, op.x.size)
        numbers = np.arange(op.x.size).reshape(-1, *op.x.shape[:1:-1])
        numbers = numbers.transpose(0, *range(numbers.ndim - 1, 0, -1))
        places = b.gather(b.constant(numbers.ravel(), "int32"), places, 0)
    return [maxima, b.cast(places, "int64")]


def _average_pool(b: Builder, op: Op) -> Tensor:
    with_padding = bool(op.attrs.get("count_include_pad"))
    if result := _planar_pool(b, op, "avg_pool2d", count_padding=with_padding):
        return result
    pool, x = _windows(b, op), at_least_float32(b, op.x)
    counts = pool.counts(with_padding=with_padding)
    if with_padding and (counts < math.prod(pool.kernel)).any():
        # ONNX's tests count what lies beyond the padding here, and ONNX Runtime does not.
        raise NotImplementedError("it counts padding in a window that ceil_mode has added")
    return b.cast(b.binary("div", pool.sums(x), b.constant(counts, x.dtype)), op.x.dtype)


def _lp_pool(b: Builder, op: Op) -> Tensor:
    if (p := op.attrs.get("p", 2)) <= 0:
        raise ValueError(f"its p is {p}")
    powers = b.unary("abs", at_least_float32(b, op.x))
    powers = powers if p == 1 else b.binary("pow", powers, p)
    is_global = op.type == "GlobalLpPool"
    spatial = range(2, len(op.x.shape))
    sums = b.reduce("sum", powers, spatial) if is_global else _windows(b, op).sums(powers)
    return b.cast(sums if p == 1 else b.binary("pow", sums, 1 / p), op.x.dtype)


def _global_pool(b: Builder, op: Op) -> Tensor:
    return b.reduce("max" if "Max" in op.type else "mean", op.x, range(2, len(op.x.shape)))


def _max_unpool(b: Builder, op: Op) -> Tensor:
    x, indices, window = op.x, op.inputs[1], _declared_window(op)
    padding = np.reshape(window.padding, (2, -1)).sum(axis=0)
    sizes = (np.array(x.shape[2:]) - 1) * window.strides + op.attrs["kernel_shape"] - padding
    shape = op.values("output_shape", 2) or [*x.shape[:2], *sizes.tolist()]
    zeros = b.broadcast(b.constant(0, x.dtype), [math.prod(shape)])
    places = indexing.within(b, indices, 0, zeros.size - 1)
    return b.reshape(indexing.scatter_at(b, zeros, [places], x, "update"), shape)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _average_pool,
    "Col2Im": _overlap_add,
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "GlobalAveragePool": _global_pool,
    "GlobalLpPool": _lp_pool,
    "GlobalMaxPool": _global_pool,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
