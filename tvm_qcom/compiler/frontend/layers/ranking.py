"""The greatest or least values along an axis, and the best boxes that do not overlap."""

import math

import numpy as np

from tvm_qcom.compiler.frontend.layers.operands import floating
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of


def top_k(
    b: Builder, x: Tensor, count: int, axis: int = -1, *, largest: bool = True
) -> list[Tensor]:
    """The values in order, and their places as int32. Of equal values, the first comes first."""
    axis = axis_of(x, axis)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"it takes {count} of {x.shape[axis]} values")
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if not math.prod(shape):
        return [b.constant(np.zeros(shape), x.dtype, x.quant), b.constant(np.zeros(shape), "int32")]
    places = b.emit("top_k", [x], b.tensor(shape, "int32"), axis=axis, largest=largest)
    flat, outer, inner = places, math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if inner > 1:
        flat = b.binary("mul", flat, inner)
    if outer * inner > 1:
        starts = np.arange(outer)[:, None] * x.shape[axis] * inner + np.arange(inner)
        starts = starts.reshape(*shape[:axis], 1, *shape[axis + 1 :])
        flat = b.binary("add", flat, b.constant(starts, "int32"))
    return [b.gather(b.reshape(x, [-1]), flat, 0), places]


def suppress(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    count: int,
    most_overlap: Tensor,
    score_limit: Tensor | None,
    *,
    any_corners: bool,
) -> Tensor:
    """The ``suppress`` op, which keeps up to ``count`` boxes of each image and class.

    Its result has a column for each box that could be kept, so no more than there are boxes.
    """
    if len(scores.shape) != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    images, classes, size = scores.shape
    count = min(max(count, 0), size)
    if not images * classes * count:
        return b.constant(np.zeros((3, 0)), "int32")
    limits = [most_overlap, score_limit or b.constant(0, "float32")]
    both = b.concat([b.reshape(b.cast(limit, "float32"), [1]) for limit in limits], 0)
    operands = [b.cast(floating(x), "float32") for x in (boxes, scores, both)]
    attrs = {"count": count, "any_corners": any_corners, "limits_scores": score_limit is not None}
    return b.emit("suppress", operands, b.tensor((3, images * classes * count), "int32"), **attrs)
