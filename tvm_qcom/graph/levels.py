"""Recovers the bytes of constants that the model has in 8 bits, even once they are dequantized."""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph.ir import Levels, Tensor


class Bytes(NamedTuple):
    """Unsigned, with one scale and zero point for all, or one for each index of some axis."""

    data: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray


def as_bytes(tensor: Tensor, axis: int) -> Bytes | None:
    """None unless the constant's quant or ``levels``, taken along ``axis``, give its values."""
    levels = Levels.of(tensor) or tensor.levels
    if tensor.data is None or not levels:
        return None
    scales, zero_points = np.array(levels.scales), np.array(levels.zero_points)
    zero_points = zero_points[:1] if (zero_points == zero_points[0]).all() else zero_points
    if tensor.is_8_bit:
        unsigned = (tensor.data.astype("int16") - np.iinfo(tensor.dtype).min).astype("uint8")
        is_along_axis = tensor.channel_axis in (None, axis % len(tensor.shape))
        return Bytes(unsigned, scales, zero_points) if is_along_axis else None
    if scales.size not in (1, tensor.shape[axis]):
        return None
    values = np.moveaxis(tensor.data, axis, -1)
    steps = np.where(scales == 0, 1, scales).astype("float32")  # A channel of zeros may have none.
    centred = np.rint(values / steps)
    data = centred + zero_points.astype("float32")
    if not (data.min() >= 0 and data.max() <= 255 and (centred * steps == values).all()):
        return None
    return Bytes(np.moveaxis(data.astype("uint8"), -1, axis), scales, zero_points)
