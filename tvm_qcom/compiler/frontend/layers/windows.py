"""Convolutions and pools over one or two spatial axes, in any layout."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.builder import Builder, inverse

_MOST_PHASES = 16
"""Each is a node with a kernel of its own."""


@dataclass(frozen=True)
class Window:
    """How a kernel moves, for each spatial axis. ``padding`` has all starts, then all ends."""

    strides: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[int]

    def planar(self) -> "Window":
        """The same over two axes: a lone axis is the width."""
        strides, dilation, padding = (
            tuple(map(int, part)) for part in (self.strides, self.dilation, self.padding)
        )
        if len(strides) > 2:
            raise NotImplementedError("it has more than two spatial axes")
        if min(*strides, *dilation) < 1:
            raise ValueError("a stride or a dilation is below 1")
        if len(strides) == 1:
            return Window((1, *strides), (1, *dilation), (0, padding[0], 0, padding[1]))
        return Window(strides, dilation, padding)

    def spans(self, kernel: Sequence[int]) -> np.ndarray:
        """The distance that the kernel covers."""
        return (np.array(kernel) - 1) * self.dilation + 1

    def travel(self, sizes: Sequence[int], kernel: Sequence[int]) -> np.ndarray:
        """The distance that the kernel can move."""
        return np.reshape(self.padding, (2, -1)).sum(axis=0) + sizes - self.spans(kernel)

    def overhang(self, sizes: Sequence[int], kernel: Sequence[int]) -> np.ndarray:
        """The padding, of both ends together, that gives an output for each stride: "SAME"."""
        last_start = (np.array(sizes) - 1) // self.strides * self.strides
        return (last_start + self.spans(kernel) - sizes).clip(0)

    def outputs(self, sizes: Sequence[int], kernel: Sequence[int]) -> np.ndarray:
        if (travel := self.travel(sizes, kernel)).min() < 0:
            raise ValueError(f"a kernel of {tuple(kernel)} does not fit an image of {tuple(sizes)}")
        return travel // self.strides + 1


def from_layout(b: Builder, x: Tensor, layout: str, wanted: str = "NHWC") -> Tensor:
    """``x`` with the axes of ``wanted``. A missing height becomes 1, and a depth goes before it."""
    wanted = wanted.replace("H", "DH") if "D" in layout else wanted
    if sorted(layout.replace("H", "")) != sorted(wanted.replace("H", "")):
        raise NotImplementedError(f"its layout is {layout}")
    x = b.transpose(x, [layout.index(axis) for axis in wanted if axis in layout])
    return x if "H" in layout else b.reshape(x, (x.shape[0], 1, *x.shape[1:]))


def to_layout(b: Builder, x: Tensor, layout: str) -> Tensor:
    """An NHWC or an NDHWC tensor in ``layout``."""
    if sorted(layout.replace("H", "").replace("D", "")) != sorted("NWC"):
        raise NotImplementedError(f"its layout is {layout}")
    x = x if "H" in layout else b.reshape(x, (x.shape[0], *x.shape[2:]))
    return b.transpose(x, inverse([layout.index(axis) for axis in "NDHWC" if axis in layout]))


def sum_type(x: Tensor) -> str:
    """The type in which the products of a convolution or matmul of ``x`` are summed."""
    if x.is_8_bit:
        return "int32"
    if not x.is_float:
        raise NotImplementedError(f"it multiplies {x.dtype} values")
    return x.dtype


def convolution(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int = 1
) -> Tensor:
    """NHWC ``x`` by OHWI ``w``. 8-bit operands give their int32 sums."""
    window, channels, dtype = window.planar(), w.shape[0], sum_type(x)
    if w.shape[3] * groups != x.shape[3] or channels % groups:
        raise ValueError(f"{x.shape[3]} channels do not fit {groups} groups of {w.shape[3]}")
    if min(window.padding) < 0:
        top, left, bottom, right = (min(width, 0) for width in window.padding)
        x = b.pad(x, (0, top, left, 0), (0, bottom, right, 0))
        window = replace(window, padding=tuple(max(width, 0) for width in window.padding))
    shape = (x.shape[0], *window.outputs(x.shape[1:3], w.shape[1:3]), channels)
    operands = [x, w, bias_of(b, bias, channels, dtype)]
    attrs = {**vars(window), "groups": int(groups), "clamp": None, "rounding": "twice"}
    return b.emit("conv2d", operands, b.tensor(shape, dtype), **attrs)


def bias_of(b: Builder, bias: Tensor | None, channels: int, dtype: str) -> Tensor:
    """The bias as a vector, or zeros if there is none."""
    return b.reshape(bias, [channels]) if bias else b.constant(np.zeros(channels), dtype)


def transposed_convolution(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int = 1
) -> Tensor:
    """NHWC ``x`` by IHWO ``w``. The padding is cropped from the result, or added if negative."""
    window, dtype = window.planar(), sum_type(x)
    if w.shape[0] != x.shape[3]:
        raise ValueError(f"{x.shape[3]} channels do not fit weights for {w.shape[0]}")
    if groups > 1 or max(window.dilation) > 1 or min(window.padding) < 0:
        first_node, by_phases = len(b.nodes), groups > 1 and _has_phases(x, w, window)
        convolve = _convolve_by_phases if by_phases else _spread_and_convolve
        y = convolve(b, x, _mirrored(b, w, groups), bias, window, groups)
        count_macs(b.nodes[first_node:], math.prod(x.shape[:3]))
        return y
    whole = (np.array(x.shape[1:3]) - 1) * window.strides + w.shape[1:3]
    shape = (x.shape[0], *(whole - window.padding[:2] - window.padding[2:]), w.shape[3])
    operands = [x, b.transpose(w, (3, 1, 2, 0)), bias_of(b, bias, w.shape[3], dtype)]
    attrs = {"strides": window.strides, "padding": window.padding, "rounding": "twice"}
    return b.emit("conv2d_transpose", operands, b.tensor(shape, dtype), clamp=None, **attrs)


def count_macs(nodes: Sequence[Node], pixels: int) -> None:
    """Give the products among some nodes a transposed convolution's MACs, and none for zeros.

    In that op, each of the input's pixels meets each weight once.
    """
    for node in nodes:
        if node.op_def.is_product:
            node.fusion = replace(node.fusion, macs=pixels * node.inputs[1].size)


def _mirrored(b: Builder, w: Tensor, groups: int) -> Tensor:
    """A transposed convolution's IHWO weights as a plain one's."""
    w = b.slice(w, {1: slice(None, None, -1), 2: slice(None, None, -1)})
    if groups == 1:
        return b.transpose(w, (3, 1, 2, 0))
    w = b.transpose(b.reshape(w, (groups, -1, *w.shape[1:])), (0, 4, 2, 3, 1))
    return b.reshape(w, (-1, *w.shape[2:]))


def _has_phases(x: Tensor, w: Tensor, window: Window) -> bool:
    """Whether the stride makes a few phases, and each is sure to have some taps and some pixels."""
    if max(window.dilation) > 1 or not 1 < math.prod(window.strides) <= _MOST_PHASES:
        return False
    cropped = np.reshape(window.padding, (2, -1)).max(axis=0)
    axes = zip(x.shape[1:3], w.shape[1:3], window.strides, cropped, strict=True)
    return all(
        max(crop + 1, stride) <= taps and (size > 2 or stride == 1)
        for size, taps, stride, crop in axes
    )


def _convolve_by_phases(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    """Outputs that are a stride apart meet the same taps, and so are a plain convolution."""
    strides, kernel, sizes = (np.array(v) for v in (window.strides, w.shape[1:3], x.shape[1:3]))
    outputs = (sizes - 1) * strides + kernel - window.padding[:2] - window.padding[2:]
    if outputs.min() < 1:
        raise ValueError("its padding leaves no output")
    counts, parts = -(-outputs // strides), []
    for phase in itertools.product(*map(range, strides)):
        before, first_tap = np.divmod(kernel - 1 - window.padding[:2] - phase, strides)
        taps = b.slice(w, {1 + i: slice(first_tap[i], None, strides[i]) for i in (0, 1)})
        after = counts + taps.shape[1:3] - 1 - sizes - before
        own = Window((1, 1), (1, 1), (*before, *after))
        parts.append(convolution(b, x, taps, bias, own, groups))
    y = b.reshape(b.concat(parts, 3), (x.shape[0], *counts, *strides, -1))
    y = b.reshape(b.transpose(y, (0, 1, 3, 2, 4, 5)), (x.shape[0], *counts * strides, -1))
    return b.slice(y, {1: slice(outputs[0]), 2: slice(outputs[1])})


def _spread_and_convolve(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    """Any transposed convolution, as a mirrored kernel over pixels with zeros between them."""
    (batch, height, width, channels), (down, across) = x.shape, window.strides
    x = b.reshape(x, (batch, height, 1, width, 1, channels))
    x = b.pad(x, (0,) * 6, (0, 0, down - 1, 0, across - 1, 0), x.zero_point)
    x = b.reshape(x, (batch, height * down, width * across, channels))
    reach = window.spans(w.shape[1:3]) - 1
    padding = (*(reach - window.padding[:2]), *(reach - window.padding[2:] - window.strides + 1))
    return convolution(b, x, w, bias, Window((1, 1), window.dilation, padding), groups)


def pool(
    b: Builder,
    op: str,
    x: Tensor,
    kernel: Sequence[int],
    window: Window,
    *,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """``max_pool2d`` or ``avg_pool2d`` of NHWC ``x``. ``ceil_mode`` adds a last, partial window."""
    window, kernel = window.planar(), tuple(map(int, kernel))
    kernel = kernel if len(kernel) == 2 else (1, *kernel)
    if max(window.dilation) > 1 or (op == "avg_pool2d" and not x.is_float):
        raise NotImplementedError("it is dilated, or averages plain integers")
    top, left, bottom, right = window.padding
    extra = -window.travel(x.shape[1:3], kernel) % window.strides * ceil_mode
    extra *= extra + np.array([bottom, right]) < kernel  # No window starts in the padding.
    if count_padding and extra.any():  # The extra rows never count.
        x = b.pad(x, (0, top, left, 0), (0, bottom, right, 0))
        top = left = bottom = right = 0
        count_padding = False
    window = replace(window, padding=(top, left, bottom + int(extra[0]), right + int(extra[1])))
    shape = (x.shape[0], *window.outputs(x.shape[1:3], kernel), x.shape[3])
    attrs = {"window": kernel, "strides": window.strides, "padding": window.padding, "clamp": None}
    counting = {"count_padding": bool(count_padding)} if op == "avg_pool2d" else {}
    return b.emit(op, [x], b.tensor(shape, x.dtype, x.quant), **attrs, **counting)
