"""Moves that are made of the builder's reshapes, gathers and concats."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of


def _shaped_like(x: Tensor) -> np.ndarray:
    return np.broadcast_to(0, x.shape)


def expand_dims(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """``x`` with axes of one index, at the given places of the result."""
    return b.reshape(x, np.expand_dims(_shaped_like(x), axes).shape)


def squeeze(b: Builder, x: Tensor, axes: Sequence[int] = ()) -> Tensor:
    """``x`` without the given axes of one index, or without all such."""
    return b.reshape(x, _shaped_like(x).squeeze(tuple(axes) or None).shape)


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return b.concat([expand_dims(b, part, [axis]) for part in parts], axis)


def unstack(b: Builder, x: Tensor, axis: int) -> list[Tensor]:
    parts = b.split(x, range(1, x.shape[axis_of(x, axis)] + 1), axis)
    return [squeeze(b, part, [axis]) for part in parts]


def extend(b: Builder, x: Tensor, before: Sequence[int], after: Sequence[int], mode: Any) -> Tensor:
    """``x`` with a border of its own values, in a mode of ``numpy.pad``. A negative width crops."""
    x = b.pad(x, [min(width, 0) for width in before], [min(width, 0) for width in after])
    borders = np.reshape([before, after], (2, -1)).T.clip(0)
    limits.check_tensor(b.name, (x.shape + borders.sum(axis=1)).tolist(), x.itemsize)
    for axis, widths in enumerate(borders):
        if widths.any():
            limits.check_positions(b.name, x.shape[axis] + widths.sum())
            sources = np.pad(np.arange(x.shape[axis]), widths, mode)
            x = b.gather(x, b.constant(sources, "int32"), axis)
    return x


def tile(b: Builder, x: Tensor, counts: Sequence[int]) -> Tensor:
    """NumPy's ``tile``."""
    x = b.with_rank(x, len(counts))
    counts = [1] * (len(x.shape) - len(counts)) + list(map(int, counts))
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    limits.check_tensor(b.name, shape, x.itemsize)
    if not math.prod(shape):
        return b.constant(np.zeros(shape), x.dtype, x.quant)
    if all(1 in pair for pair in zip(x.shape, counts, strict=True)):
        return b.broadcast(x, shape)
    return extend(b, x, [0] * len(shape), np.subtract(shape, x.shape).tolist(), "wrap")
