"""Relax's convolutions, pools and resizes, in any layout."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import resampling, volumes
from tvm_qcom.compiler.frontend.layers.operands import floating
from tvm_qcom.compiler.frontend.layers.windows import Window, from_layout, to_layout
from tvm_qcom.compiler.frontend.relax.op import Converter, factors, variants
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder


def _convolution(b: Builder, attrs: Any, x: Tensor, w: Tensor) -> Tensor:
    x, w = factors(b, attrs, x, w)
    window = Window(attrs.strides, attrs.dilation, attrs.padding)
    x, w = from_layout(b, x, attrs.data_layout), from_layout(b, w, attrs.kernel_layout, "OHWI")
    return to_layout(b, volumes.convolution(b, x, w, None, window, attrs.groups), attrs.out_layout)


def _transposed_convolution(b: Builder, attrs: Any, x: Tensor, w: Tensor) -> Tensor:
    x, w = factors(b, attrs, x, w)
    padding = np.reshape(list(attrs.padding), (2, -1))
    padding[1] -= list(attrs.output_padding)
    window = Window(attrs.strides, attrs.dilation, padding.ravel().tolist())
    x, w = from_layout(b, x, attrs.data_layout), from_layout(b, w, attrs.kernel_layout, "IHWO")
    y = volumes.transposed_convolution(b, x, w, None, window, attrs.groups)
    return to_layout(b, y, attrs.out_layout)


def _pool(op: str, b: Builder, attrs: Any, x: Tensor) -> Tensor:
    window = Window(attrs.strides, attrs.dilation, attrs.padding)
    y = volumes.pool(
        b,
        op,
        from_layout(b, x, attrs.layout),
        attrs.pool_size,
        window,
        ceil_mode=bool(attrs.ceil_mode),
        count_padding=bool(attrs.count_include_pad) and op == "avg_pool2d",
    )
    return to_layout(b, y, attrs.out_layout)


def _adaptive_pool(b: Builder, attrs: Any, x: Tensor) -> Tensor:
    x = from_layout(b, floating(x), attrs.layout)
    axes = len(x.shape) - 2
    sizes = (1, *(attrs.output_size or x.shape[1:-1]))[-axes:]
    kernel, rest = np.divmod(x.shape[1:-1], sizes)
    if rest.any():
        raise NotImplementedError("its windows differ in size")
    if max(sizes) == 1:
        return to_layout(b, b.reduce("mean", x, range(1, 1 + axes)), attrs.out_layout)
    window = Window(kernel.tolist(), (1,) * axes, (0, 0) * axes)
    return to_layout(b, volumes.pool(b, "avg_pool2d", x, window.strides, window), attrs.out_layout)


def nearest_sources(old: int, new: int, convention: str, rounding: str) -> np.ndarray:
    """The pixels that TVM takes. Its float32 steps decide the ties, so they are repeated here."""
    index, step = np.arange(new, dtype="float32"), np.float32(old) / np.float32(new)
    centres = (index + 0.5) * step
    positions: dict[str, np.ndarray] = {
        "asymmetric": index * step,
        "align_corners": index * (np.float32(old - 1) / np.float32(max(new - 1, 1))),
        "half_pixel": centres - 0.5,
        "pytorch_half_pixel": (centres - 0.5) * (new > 1),
        "tf_half_pixel_for_nn": centres,
    }
    at = positions[convention]
    whole = {
        "floor": np.floor(at + 1e-5),
        "ceil": np.ceil(at - 1e-5),
        "round": np.round(at),
        "round_prefer_floor": np.ceil(at - 0.5),
        "round_prefer_ceil": np.floor(at + 0.5),
    }[rounding]
    return whole.clip(0, old - 1)


def _resize(b: Builder, attrs: Any, x: Tensor, sizes: Sequence[int]) -> Tensor:
    nearest, dtype = attrs.method == "nearest_neighbor", str(attrs.out_dtype or x.dtype)
    convention = str(attrs.coordinate_transformation_mode)
    if convention == "tf_crop_and_resize" or (attrs.method == "cubic" and not x.is_float):
        if dtype != x.dtype:  # TVM's loop nest would round to the input's type first.
            raise ValueError("it is cubic or crops, and changes the type: cast its input instead")
        raise NotImplementedError("it is cubic on integers, or crops")
    attrs.ignore("cubic_alpha", "cubic_exclude", "roi", "extrapolation_value")
    rounding = attrs.rounding_method or ("round" if convention == "align_corners" else "floor")
    if dtype != x.dtype and not nearest:
        x = b.cast(x, "float32")
    x = from_layout(b, x if nearest else floating(x), attrs.layout)
    at = [np.arange(size) for size in x.shape]
    for axis, (old, new) in enumerate(zip(x.shape[1:3], sizes, strict=True), 1):
        limits.check_positions(b.name, new)
        at[axis] = resampling.positions(old, new, new / old, convention)
        if nearest:
            at[axis] = nearest_sources(old, new, convention, rounding)
        elif attrs.method == "cubic":
            kernel = functools.partial(resampling.cubic, float(attrs.cubic_alpha))
            taps = resampling.taps(old, at[axis], kernel, 1, inside_only=bool(attrs.cubic_exclude))
            x, at[axis] = resampling.filtered(b, x, axis, taps), np.arange(new)
    return to_layout(b, b.cast(resampling.resize(b, x, at, nearest=nearest), dtype), attrs.layout)


CONVERTERS: dict[str, Converter] = {
    **variants(_pool, {f"nn.max_pool{axes}d": "max_pool2d" for axes in (1, 2, 3)}),
    **variants(_pool, {f"nn.avg_pool{axes}d": "avg_pool2d" for axes in (1, 2, 3)}),
    "image.resize2d": _resize,
    "nn.adaptive_avg_pool1d": _adaptive_pool,
    "nn.adaptive_avg_pool2d": _adaptive_pool,
    "nn.adaptive_avg_pool3d": _adaptive_pool,
    "nn.conv1d": _convolution,
    "nn.conv1d_transpose": _transposed_convolution,
    "nn.conv2d": _convolution,
    "nn.conv2d_transpose": _transposed_convolution,
    "nn.conv3d": _convolution,
    "nn.conv3d_transpose": _transposed_convolution,
}
