"""The loose ways in which Relay lets a script give a window, its padding and its kernel."""

from collections.abc import Sequence

import numpy as np

from tvm_qcom.compat.relay.expr import Expr
from tvm_qcom.compat.relay.layouts import layout_transform
from tvm_qcom.compat.relay.tensor import reshape

Pair = int | Sequence[int]


def pair(value: Pair) -> tuple[int, ...]:
    """Height and width."""
    return tuple(int(size) for size in np.resize(value, 2))


def sides(padding: Pair) -> tuple[int, ...]:
    """Top, left, bottom and right."""
    return tuple(int(size) for size in np.resize(padding, 4))


def expect_kernel(
    weight: Expr, layout: str, outputs: int | None, inputs: int, size: Pair | None
) -> None:
    """Settle the shape of a kernel that was declared without one."""
    height, width = pair(size) if size else (None, None)
    sizes = {"O": outputs, "I": inputs, "H": height, "W": width}
    weight.expect([sizes.get(axis) for axis in layout])


def has_multiplier(weight: Expr, order: str, depth: int, groups: int) -> bool:
    """Whether a depthwise kernel has its channels as "O" and a channel multiplier as "I"."""
    return groups == depth == weight.shape[order.index("O")] and weight.shape[order.index("I")] > 1


def join_multiplier(weight: Expr, order: str) -> Expr:
    """Such a kernel as an ordinary one in OIHW, with one input for each output."""
    split = layout_transform(weight, order, "OIHW")
    return reshape(split, [-1, 1, *split.shape[2:]])
