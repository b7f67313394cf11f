"""Where each row and column of a resized image comes from, as LiteRT works it out."""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph.attributes import ResizeAttrs
from tvm_qcom.graph.fixed_point import round_away
from tvm_qcom.graph.ir import Node

WEIGHT_BITS = 10
"""The fraction bits of positions and weights in LiteRT's resize of signed integers."""
FILTER_BITS = 22
"""The fraction bits of the weights with which ``resample`` filters 8-bit pixels, as in Pillow."""


class Taps(NamedTuple):
    """For each output position, the two input positions and the weight of the upper one.

    Signed integers have int32 weights of ``WEIGHT_BITS`` bits, and their result is rounded with
    halves away from zero. Floats and uint8 have float32 weights: the result is the float32 sum
    of ``value * row weight * column weight`` over (lower, lower), (upper, lower), (lower, upper)
    and (upper, upper), to which uint8 adds a half before truncating. A weight is negative only
    where the two positions are the same.
    """

    lower: np.ndarray
    upper: np.ndarray
    weight: np.ndarray


def _spans(node: Node, axis: int) -> tuple[int, int]:
    """The lengths of input and output that are laid over each other. Their ratio is the scale."""
    source, result = node.inputs[0].shape[axis], node.output.shape[axis]
    corners = node.attrs_as(ResizeAttrs).align_corners and result > 1
    return (source - 1, result - 1) if corners else (source, result)


def _positions(node: Node, axis: int) -> np.ndarray:
    source, result = _spans(node, axis)
    index = np.arange(node.output.shape[axis], dtype=np.float32)
    centre = np.float32(0.5 if node.attrs_as(ResizeAttrs).half_pixel else 0)
    return (index + centre) * (np.float32(source) / np.float32(result))


def nearest_sources(node: Node, axis: int) -> np.ndarray:
    """The input row (axis 1) or column (axis 2) that each output one copies."""
    nearest = round_away if node.attrs_as(ResizeAttrs).align_corners else np.floor
    last = node.inputs[0].shape[axis] - 1
    return np.clip(nearest(_positions(node, axis)), 0, last).astype(np.int32)


def bilinear_taps(node: Node, axis: int) -> Taps:
    """The taps along the rows (axis 1) or the columns (axis 2)."""
    half_pixel = node.attrs_as(ResizeAttrs).half_pixel
    if node.inputs[0].dtype.startswith("int"):
        source, result = _spans(node, axis)
        one, dtype = 1 << WEIGHT_BITS, "int32"
        step = (one * source + result // 2) // result
        first = step // 2 - one // 2 if half_pixel else 0
        position = first + np.arange(node.output.shape[axis]) * step
    else:
        one, dtype = 1, "float32"
        position = _positions(node, axis) - np.float32(half_pixel / 2)
    last = node.inputs[0].shape[axis] - 1
    lower, upper = np.clip(position // one, 0, last), np.clip(-(-position // one), 0, last)
    weight = position - lower * one
    return Taps(lower.astype(np.int32), upper.astype(np.int32), weight.astype(dtype))
