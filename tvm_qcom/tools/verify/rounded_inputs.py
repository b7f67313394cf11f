"""How far Hexagon's product with block-quantized weights may be off, since it sums integers."""

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import BlockDenseAttrs

_BLOCK, _LEVELS = 32, 127
_DEVIATIONS = 7
"""A billion right results all stay within so many."""
_FIXED_POINT_SHARE = {"fp32": 2.0**-16, "fp16": 2.0**-9}
"""Of the greatest weight times the greatest input: so many deviations, for 21 bits and for 14."""


def fixed_point_bound(node: Node, x: np.ndarray, precision: str) -> float:
    """For an input that is not rounded to int8. It matters only beside a huge input."""
    peak = float(np.abs(x).max(initial=0, where=np.isfinite(x)))
    return _FIXED_POINT_SHARE[precision] * peak * node.attrs_as(BlockDenseAttrs).weights.largest


def int8_bounds(node: Node, x: np.ndarray) -> np.ndarray:
    """For each result. An input's error is taken to be uniform, within half a level of its block.

    Equal inputs have equal errors, which may add up to a level's share of the result.
    """
    weights, depth = node.attrs_as(BlockDenseAttrs).weights, x.shape[-1]
    x = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
    peaks = np.maximum.reduceat(np.abs(x), np.arange(0, depth, _BLOCK), -1)
    variances = (peaks / _LEVELS).repeat(_BLOCK, -1)[..., :depth] ** 2 / 12
    bounds = []
    for rows in weights.chunks():
        matrix = weights.dequantize(rows).T.astype(np.float64)
        bounds.append(_DEVIATIONS * np.sqrt(variances @ matrix**2) + np.abs(x @ matrix) / _LEVELS)
    return np.concatenate(bounds, -1)
