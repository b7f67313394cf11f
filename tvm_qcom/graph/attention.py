"""The ``attention`` op: ``softmax(query @ keys * scale + mask) @ values``, for each head.

With B sequences, H query heads, G key heads, T queries, S keys, and D and C channels:

======== ==================================== ===================================================
query    [B, H, T, D]                         float32 or float16. The result is [B, H, T, C]
keys     [B, G, S, D], or [B, G, D, S] if     float32 or float16. Each H / G neighbouring query
         ``transposed_keys``                  heads share one key head
values   [B, G, S, C]                         Of the keys' type
mask     [B, H, T, S], or 1 for any of B, H   float32 or float16. A constant of zeros, in any
         and T                                shape, is no mask
position A scalar, or [B]; int32              Where the first query stands among the keys
======== ==================================== ===================================================

Query ``t`` sees the keys up to ``position + t`` if the op is ``causal``, and otherwise those up to
``position + T - 1``. Later keys and values may hold anything, even NaNs.
So a position that arrives at run time bounds the work, and every value of it is valid.

A language model keeps two float16 tensors for each layer as state, in the shapes that
``cache_shapes`` gives, and calls ``attend_cached`` with the new tokens' rotated queries and keys::

    cache = Cache(*(Tensor(name, shape, "float16") for name, shape in zip(names, shapes)))
    y, after = attend_cached(b, query, new_keys, new_values, cache, position, scale)
    # Name both tensors of ``after``, make them outputs, and pair each with its input in a State.

Entries for a chunk of a prompt and for one token differ only in T, and share the cache. A chunk
may end in padding tokens: the next call's position then makes it write over their rows.
"""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph.attributes import AttentionAttrs, RowGuard
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.ir import Node, Tensor

Shape = tuple[int, ...]
CLEARS_STALE_ROWS = "stale rows"
"""The label of the select that ``clear_stale_rows`` makes."""


class Cache(NamedTuple):
    """Keys with their positions last, and values with their channels last."""

    keys: Tensor
    values: Tensor


def cache_shapes(batch: int, key_heads: int, capacity: int, channels: int) -> tuple[Shape, Shape]:
    """The shapes of a ``Cache``. Hexagon reads it fastest if 64 divides the last two numbers."""
    return (batch, key_heads, channels, capacity), (batch, key_heads, capacity, channels)


def attend(
    b: Builder,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    *,
    softcap: float | None = None,
    mask: Tensor | None = None,
    position: Tensor | None = None,
    causal: bool = False,
    transposed_keys: bool = False,
    guard: RowGuard = "none",
    replace_below: float | None = None,
) -> Tensor:
    """Add an ``attention`` node. Without a position, the queries stand at the end of the keys."""
    if any(len(x.shape) != 4 for x in (query, keys, values)) or keys.dtype != values.dtype:
        raise ValueError("attention takes tensors of four axes, with keys and values of one type")
    queries, length = query.shape[2], values.shape[2]
    if mask is None:
        mask = b.constant(np.zeros((1, 1, 1, 1)), query.dtype)
    else:
        mask = b.with_rank(mask, 4)
        mask = b.broadcast(mask, (*mask.shape[:3], length))
    position = position or b.constant(length - queries, "int32")
    position = b.cast(b.reshape(position, () if position.size == 1 else [-1]), "int32")
    attrs = AttentionAttrs(
        scale=float(scale),
        softcap=softcap,
        causal=causal,
        transposed_keys=transposed_keys,
        guard=guard,
        replace_below=replace_below,
    )
    output = b.tensor((*query.shape[:3], values.shape[3]), query.dtype)
    node = Node("attention", [query, keys, values, mask, position], [output], attrs, b.name)
    if not node.op_def.fits(node):
        raise ValueError(f"attention cannot take the shapes {[x.shape for x in node.inputs]}")
    return b.append(node)


def attend_cached(
    b: Builder,
    query: Tensor,
    new_keys: Tensor,
    new_values: Tensor,
    cache: Cache,
    position: Tensor,
    scale: float,
) -> tuple[Tensor, Cache]:
    """Write T new keys and values into a cache at a position, and attend to it causally.

    Both are [B, G, T, channels], of any float type. It gives the result and the cache's next value.
    The run fails if the new rows do not fit.
    """
    columns = b.transpose(b.cast(new_keys, cache.keys.dtype), (0, 1, 3, 2))
    after = Cache(
        b.update_rows(cache.keys, columns, position, 3),
        b.update_rows(cache.values, b.cast(new_values, cache.values.dtype), position, 2),
    )
    y = attend(b, query, *after, scale, position=position, causal=True, transposed_keys=True)
    return y, after


def clear_stale_rows(b: Builder, cache: Tensor, position: Tensor, count: int) -> Tensor:
    """A cache [B, G, S, channels] with zeros after the ``count`` rows from a position on.

    That is for the caller's eyes. If the result becomes a state, a pass drops this step.
    """
    # As floats, because Adreno has no schedule for comparing integers.
    places = b.constant(np.arange(cache.shape[2])[:, None] - count, "float32")
    is_used = b.binary("less", places, b.cast(b.reshape(position, (-1, 1, 1, 1)), "float32"))
    cleared = b.select(is_used, cache, b.constant(0, cache.dtype))
    if cleared.data is None:
        b.nodes[-1].label = CLEARS_STALE_ROWS
    return cleared
