"""Relay's layout strings: orders of axes such as "NCHW", and blocked ones such as "NCHW4c".

Ops work on plain orders. A blocked operand is unblocked on the way in and the result is blocked on
the way out, which costs nothing for weights. The build then chooses blocked layouts of its own.
"""

import math
import re

from tvm import relax

from tvm_qcom.compat.relay.expr import Expr, call
from tvm_qcom.compat.relay.tensor import reshape, transpose
from tvm_qcom.errors import InputError

_AXIS = re.compile(r"[A-Z]|[1-9]\d*[a-z]")


def plain(layout: str) -> str:
    """The order of the whole axes: "NCHW" for "NCHW4c"."""
    return "".join(filter(str.isupper, layout))


def _parts(layout: str, axis: str) -> list[int]:
    """Where an axis is in a layout: its own position, then those of its blocks."""
    names = _AXIS.findall(layout)
    return [names.index(axis), *(i for i, name in enumerate(names) if name[-1] == axis.lower())]


def _blocks(layout: str, axis: str) -> list[int]:
    return [int(size) for size in re.findall(rf"(\d+){axis.lower()}", layout)]


def layout_transform(data: Expr, src_layout: str, dst_layout: str) -> Expr:
    """``data`` in another layout. An axis that does not fill its last block is padded with 0."""
    order = plain(dst_layout)
    if sorted(plain(src_layout)) != sorted(order):
        raise InputError(f"the layouts {src_layout} and {dst_layout} have different axes")
    if len(_AXIS.findall(src_layout)) != len(data.shape):
        raise InputError(f"a tensor of shape {data.shape} cannot have the layout {src_layout}")
    if src_layout == dst_layout:
        return data
    sources = [_parts(src_layout, axis) for axis in order]
    sizes = [math.prod(data.shape[i] for i in parts) for parts in sources]
    whole = reshape(transpose(data, [i for parts in sources for i in parts]), sizes)

    split, padding = [], []
    for axis, size in zip(order, sizes, strict=True):
        blocks = _blocks(dst_layout, axis)
        block = math.prod(blocks)
        split += [math.ceil(size / block), *blocks]
        padding += [0, -size % block]
    if any(padding):
        whole = call(relax.op.nn.pad, whole, pad_width=padding)
    places = [i for axis in order for i in _parts(dst_layout, axis)]
    return transpose(reshape(whole, split), [places.index(i) for i in range(len(places))])


def unblocked(data: Expr, layout: str) -> tuple[Expr, str]:
    """``data`` in the plain order of its layout, and that order."""
    return layout_transform(data, layout, plain(layout)), plain(layout)
