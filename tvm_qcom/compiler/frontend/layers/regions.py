"""Sampling images at the points of a grid, or within boxes."""

import math
from collections.abc import Sequence
from typing import Any

from tvm_qcom.compiler.frontend.layers import indexing
from tvm_qcom.compiler.frontend.layers.operands import at_least_float32
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder

GRID_METHODS = {
    **dict.fromkeys(("linear", "bilinear"), "linear"),
    **dict.fromkeys(("cubic", "bicubic"), "cubic"),
    "nearest": "nearest",
}
"""From the names that models use to the op's."""
GRID_PADDINGS = ("zeros", "border", "reflection")


def _coordinates(b: Builder, given: Tensor, dtype: str) -> Tensor:
    problem = f"{b.name!r} is given a NaN for a coordinate"
    return b.check(b.cast(given, dtype), -math.inf, math.inf, problem)


def grid_sample(b: Builder, x: Tensor, grid: Tensor, **attrs: Any) -> Tensor:
    """``x`` has its channels first, as the result does. ``grid`` has a point's coordinates last."""
    rank = len(x.shape)
    if (
        rank < 3
        or len(grid.shape) != rank
        or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank - 2)
    ):
        raise ValueError(f"a grid of shape {grid.shape} does not fit shape {x.shape}")
    if rank > 5 or (rank, attrs["method"]) == (5, "cubic"):
        raise NotImplementedError(f"it samples {rank - 2} axes, {attrs['method']}")
    image = b.transpose(at_least_float32(b, x), (0, *range(2, rank), 1))
    output = b.tensor((*grid.shape[:-1], x.shape[1]), image.dtype)
    y = b.emit("grid_sample", [image, _coordinates(b, grid, image.dtype)], output, **attrs)
    return b.cast(b.transpose(y, (0, rank - 1, *range(1, rank - 1))), x.dtype)


def roi_align(
    b: Builder, x: Tensor, boxes: Tensor, images: Tensor, bins: Sequence[int], **attrs: Any
) -> Tensor:
    """``x`` is NHWC. Each box is (left, top, right, bottom), and ``images`` says where it lies."""
    if len(x.shape) != 4 or len(images.shape) != 1 or boxes.shape != (images.size, 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit {images.shape} and {x.shape}")
    if min(bins) < 1:
        raise ValueError(f"it has {list(bins)} bins")
    image = at_least_float32(b, x)
    images = at_least_float32(b, images) if images.is_float else images
    images = indexing.checked(b, images, 0, x.shape[0] - 1)
    images = images if images.is_float else b.cast(images, "int32")
    inputs = [image, _coordinates(b, boxes, image.dtype), images]
    output = b.tensor((images.size, *bins, x.shape[3]), image.dtype)
    return b.cast(b.emit("roi_align", inputs, output, **attrs), x.dtype)
