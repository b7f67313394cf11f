"""Convolutions and pools over up to three spatial axes, as the graph's ops on images.

Each plane of a 3-D convolution's output is a 2-D convolution of the few input planes that it reads,
once those are stacked along the channels:

before: conv3d(x[N,D,H,W,C], w[O,KD,KH,KW,C])
after:  conv2d(gather(x, the planes of each output)[N*D',H,W,KD*C], w[O,KH,KW,KD*C])

That makes the same products, so it keeps the types, the rounding and the count of MACs. Tensors
with four axes go straight to ``windows``.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import windows
from tvm_qcom.compiler.frontend.layers.windows import Window
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder


def _split(window: Window) -> tuple[Window, Window]:
    """The window within a plane, and the one down a column of planes."""
    (stride, *strides), (step, *dilation) = window.strides, window.dilation
    front, top, left, back, bottom, right = window.padding
    in_plane = Window(strides, dilation, (top, left, bottom, right))
    return in_plane.planar(), Window((stride, 1), (step, 1), (front, 0, back, 0)).planar()


def _as_columns(b: Builder, x: Tensor) -> Tensor:
    """An image that has a row for each plane."""
    batch, depth, height, width, channels = x.shape
    return b.reshape(x, (batch, depth, height * width, channels))


def _stacked(b: Builder, x: Tensor, planes: np.ndarray, groups: int) -> Tensor:
    """An image for each row of ``planes``, which lists the planes that it stacks.

    A plane outside ``x`` is zeros. Each group's channels stay together.
    """
    batch, depth, height, width, channels = x.shape
    front, back = max(-planes.min(), 0), max(planes.max() + 1 - depth, 0)
    x = b.pad(x, (0, front, 0, 0, 0), (0, back, 0, 0, 0), x.zero_point)
    if not np.array_equal(planes.ravel() + front, np.arange(x.shape[1])):
        x = b.gather(x, b.constant(planes.ravel() + front, "int32"), 1)
    images, taps = batch * len(planes), planes.shape[1]
    x = b.reshape(x, (images, taps, height, width, groups, channels // groups))
    return b.reshape(b.transpose(x, (0, 2, 3, 4, 1, 5)), (images, height, width, taps * channels))


def _as_volume(b: Builder, images: Tensor, batch: int) -> Tensor:
    return b.reshape(images, (batch, -1, *images.shape[1:]))


def convolution(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int = 1
) -> Tensor:
    """NDHWC ``x`` by ODHWI ``w``."""
    if len(x.shape) == 4:
        return windows.convolution(b, x, w, bias, window, groups)
    (in_plane, down), (outputs, taps, height, width, inputs) = _split(window), w.shape
    if inputs * groups != x.shape[4]:
        raise ValueError(f"{x.shape[4]} channels do not fit {groups} groups of {inputs}")
    sizes = window.outputs(x.shape[1:4], w.shape[1:4])
    if (height, width) == (1, 1) and in_plane == Window((1, 1), (1, 1), (0, 0, 0, 0)):
        w = b.reshape(w, (outputs, taps, 1, inputs))
        y = windows.convolution(b, _as_columns(b, x), w, bias, down, groups)
        return b.reshape(y, (x.shape[0], *sizes, outputs))
    limits.check_positions(b.name, sizes[0] * taps)
    starts = np.arange(sizes[0]) * down.strides[0] - down.padding[0]
    images = _stacked(b, x, starts[:, None] + np.arange(taps) * down.dilation[0], groups)
    w = b.reshape(b.transpose(w, (0, 2, 3, 1, 4)), (outputs, height, width, taps * inputs))
    return _as_volume(b, windows.convolution(b, images, w, bias, in_plane, groups), x.shape[0])


def transposed_convolution(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int = 1
) -> Tensor:
    """NDHWC ``x`` by IDHWO ``w``. The padding is cropped from the result, or added if negative.

    Output planes that are a stride apart meet the same taps, and make one *phase*. Each phase is a
    2-D layer of its own, which multiplies by those taps alone.
    """
    if len(x.shape) == 4:
        return windows.transposed_convolution(b, x, w, bias, window, groups)
    (in_plane, down), (inputs, taps, height, width, outputs) = _split(window), w.shape
    if inputs != x.shape[4] or inputs % groups:
        raise ValueError(f"{x.shape[4]} channels do not fit {groups} groups of {inputs} in all")
    whole = (np.array(x.shape[1:4]) - 1) * window.strides + window.spans(w.shape[1:4])
    depth, *sizes = (whole - window.padding[:3] - window.padding[3:]).tolist()
    if min(depth, *sizes) < 1:
        raise ValueError("its padding leaves no output")
    limits.check_positions(b.name, depth * taps)
    stride, dilation, front = down.strides[0], down.dilation[0], down.padding[0]
    phases = [np.arange(first, depth, stride) for first in range(min(stride, depth))]
    parts = []
    for planes in phases:
        own = np.flatnonzero((planes[0] + front - np.arange(taps) * dilation) % stride == 0)
        if not own.size:
            offsets = windows.bias_of(b, bias, outputs * groups, windows.sum_type(x))
            parts.append(b.broadcast(offsets, (x.shape[0], len(planes), *sizes, outputs * groups)))
            continue
        images = _stacked(b, x, (planes[:, None] + front - own * dilation) // stride, groups)
        step = stride // np.gcd(stride, dilation)
        part = b.slice(w, {1: slice(int(own[0]), None, int(step))})
        part = b.reshape(part, (groups, inputs // groups, *part.shape[1:]))
        part = b.reshape(b.transpose(part, (0, 2, 1, 3, 4, 5)), (-1, height, width, outputs))
        first_node = len(b.nodes)
        y = windows.transposed_convolution(b, images, part, bias, in_plane, groups)
        windows.count_macs(b.nodes[first_node:], x.size // inputs)
        parts.append(_as_volume(b, y, x.shape[0]))
    y, order = b.concat(parts, 1), np.argsort(np.concatenate(phases))
    return y if stride == 1 else b.gather(y, b.constant(order, "int32"), 1)


def pool(
    b: Builder, op: str, x: Tensor, kernel: Sequence[int], window: Window, **options: Any
) -> Tensor:
    """``windows.pool`` of NDHWC ``x``: within the planes, and then across them."""
    if len(x.shape) == 4:
        return windows.pool(b, op, x, kernel, window, **options)

    def along(images: Tensor, sizes: Sequence[int], own: Window) -> Tensor:
        is_identity = max(*sizes, *own.strides) == 1 and not any(own.padding)
        return images if is_identity else windows.pool(b, op, images, sizes, own, **options)

    (in_plane, down), (taps, *sizes) = _split(window), kernel
    y = _as_volume(b, along(b.reshape(x, (-1, *x.shape[2:])), sizes, in_plane), x.shape[0])
    return b.reshape(along(_as_columns(b, y), (taps, 1), down), (y.shape[0], -1, *y.shape[2:]))
