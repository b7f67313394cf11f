"""ONNX Runtime's ops for attention, in the domain com.microsoft.

Most become products and a softmax, which ``passes.attention`` joins. ``GroupQueryAttention`` has a
position that arrives at run time, which only the ``attention`` op can use to skip work.
"""

import math
from collections.abc import Sequence

import numpy as np

from tvm_qcom.compiler.frontend.layers import algebra, indexing, rotary
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.attention import attend, clear_stale_rows
from tvm_qcom.graph.builder import Builder

_SWAP = (0, 2, 1, 3)
"""Between [batch, position, head, channel] and [batch, head, position, channel]."""


def _heads(b: Builder, x: Tensor, count: int) -> Tensor:
    return b.reshape(x, (*x.shape[:2], count, -1))


def _scale(op: Op, query: Tensor) -> float:
    return op.attrs.get("scale") or 1 / math.sqrt(query.shape[3])


def _padding_mask(b: Builder, mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """Which keys are seen, from a flag for each, or from each sequence's end and start."""
    if mask.shape in ((batch, keys), (batch, queries, keys)):
        return b.binary("greater", b.reshape(mask, (batch, 1, -1, keys)), 0)
    if mask.shape not in ((batch,), (2 * batch,)):
        raise NotImplementedError(f"its mask has the shape {list(mask.shape)}")
    places, bounds = b.constant(np.arange(keys), mask.dtype), b.reshape(mask, (-1, 1, 1, 1))
    seen = b.binary("less", places, b.slice(bounds, {0: slice(batch)}))
    if mask.size > batch:
        starts = b.slice(bounds, {0: slice(batch, None)})
        seen = b.binary("logical_and", seen, b.binary("greater_equal", places, starts))
    return seen


def _attend(
    b: Builder, op: Op, qkv: Sequence[Tensor], pasts: Sequence[Tensor], mask: Tensor | None
) -> list[Tensor]:
    """The result, and the keys and values after their pasts. Input 5 is a bias of the scores."""
    query, *new = qkv
    seen = [b.transpose(x, _SWAP) for x in new]
    if pasts:
        seen = [b.concat(parts, 2) for parts in zip(pasts, seen, strict=True)]
    (batch, queries, _, _), keys = query.shape, seen[0].shape[2]
    masks = [op.inputs[5]] if op.input(5) else []
    hidden = b.constant(op.attrs.get("mask_filter_value", -10000.0), query.dtype)
    if mask:
        is_seen = _padding_mask(b, mask, batch, queries, keys)
        masks.append(b.select(is_seen, b.constant(0, query.dtype), hidden))
    if op.attrs.get("unidirectional") and queries > 1:
        first_hidden = keys - new[0].shape[1] + 1
        future = np.triu(np.full((queries, keys), np.finfo(query.dtype).min), first_hidden)
        masks.append(b.constant(future, query.dtype))
    operands = [query, *(b.transpose(x, _SWAP) for x in seen)]
    y = algebra.attention(b, operands, masks, _scale(op, query))
    return [b.reshape(y, (batch, queries, -1)), *seen]


def _attention(b: Builder, op: Op) -> list[Tensor]:
    """It has the projections of the queries, keys and values in it."""
    op.choice("do_rotary", (0,), 0)
    op.choice("past_present_share_buffer", (0,), 0)
    joined = algebra.matmul(b, op.x, op.inputs[1])
    joined = b.binary("add", joined, op.inputs[2]) if op.input(2) else joined
    sizes = op.attrs.get("qkv_hidden_sizes") or [joined.shape[2] // 3] * 3
    parts = b.split(joined, np.cumsum(sizes).tolist(), 2)
    qkv = [_heads(b, part, op.attrs["num_heads"]) for part in parts]
    past = op.input(4)
    pasts = [b.reshape(x, past.shape[1:]) for x in b.split(past, [1, 2], 0)] if past else []
    y, *seen = _attend(b, op, qkv, pasts, op.input(3))
    return [y, b.concat([b.with_rank(x, 5) for x in seen], 0)] if op.outputs > 1 else [y]


def _multi_head_attention(b: Builder, op: Op) -> list[Tensor]:
    """Keys and values of four axes are an encoder's, which have had their bias."""
    qkv, bias = [op.input(i) for i in range(3)], op.input(3)
    if not all(qkv) or op.outputs > 3:
        raise NotImplementedError("its operands are packed, or it gives its scores")
    ends = np.cumsum([x.shape[-1] * math.prod(x.shape[1:-2]) for x in qkv]).tolist()
    for i, part in enumerate(b.split(bias, ends, 0) if bias else [None] * 3):
        if len(qkv[i].shape) == 4:
            qkv[i] = b.transpose(qkv[i], _SWAP)
        else:
            biased = b.binary("add", qkv[i], part) if part else qkv[i]
            qkv[i] = _heads(b, biased, op.attrs["num_heads"])
    pasts = op.inputs[6:8] if op.input(6) else []
    return _attend(b, op, qkv, pasts, op.input(4))


def _rotated(
    b: Builder, x: Tensor, positions: Tensor, tables: Sequence[Tensor], *, interleaved: bool
) -> Tensor:
    """``x`` is [batch, position, head, channel], and the tables have a row for each position."""
    rows = indexing.within(b, positions, 0, tables[0].shape[0] - 1)
    shape = (*positions.shape, 1, -1)
    cos, sin = (b.cast(b.reshape(b.gather(table, rows, 0), shape), x.dtype) for table in tables)
    return rotary.rotate(b, x, cos, sin, interleaved=interleaved)


def _counted_from(b: Builder, first: Tensor, count: int) -> Tensor:
    """A row of consecutive positions for each of the first ones."""
    first = b.cast(indexing.within(b, first, 0, np.iinfo("int32").max - count), "int32")
    return b.binary("add", b.reshape(first, (-1, 1)), b.constant(np.arange(count), "int32"))


def _rotary_embedding(b: Builder, op: Op) -> Tensor:
    op.choice("is_packed_batching", (0,), 0)
    op.ignore("scale")  # ONNX Runtime does not use it either.
    x, positions, *tables = op.inputs[:4]
    turned = op.attrs.get("rotary_embedding_dim") or 2 * tables[0].shape[1]
    tables = [b.slice(table, {1: slice(turned // 2)}) for table in tables]
    count = op.attrs.get("num_heads") or x.shape[2] // turned
    heads = b.transpose(x, _SWAP) if len(x.shape) == 4 else _heads(b, x, count)
    if len(positions.shape) < 2:
        positions = _counted_from(b, positions, heads.shape[1])
    y = _rotated(b, heads, positions, tables, interleaved=bool(op.attrs.get("interleaved")))
    return b.transpose(y, _SWAP) if len(x.shape) == 4 else b.reshape(y, x.shape)


def _split_heads(b: Builder, op: Op) -> list[Tensor]:
    """The queries, keys and values of a ``GroupQueryAttention``, which may come as one tensor."""
    counts = op.attrs["num_heads"], op.attrs["kv_num_heads"], op.attrs["kv_num_heads"]
    if op.input(1):
        return [_heads(b, x, count) for x, count in zip(op.inputs[:3], counts, strict=True)]
    return b.split(_heads(b, op.x, sum(counts)), np.cumsum(counts).tolist(), 2)


def _with_room(b: Builder, past: Tensor | None, new: Tensor, capacity: int) -> Tensor:
    """A cache of so many rows that starts with the past ones."""
    if past is None or not past.size:
        return b.constant(np.zeros((*new.shape[:2], capacity, new.shape[3])), new.dtype)
    return b.pad(past, [0] * 4, [0, 0, capacity - past.shape[2], 0])


def _group_query_attention(b: Builder, op: Op) -> list[Tensor]:
    """The caches keep their length, unless a constant total length says that they grow."""
    for name in ("qk_output", "sliding_window_cache"):
        op.choice(name, (0,), 0)
    op.choice("smooth_softmax", (-1, 0), 0)
    query, *new = _split_heads(b, op)
    pasts, (last, total), queries = op.inputs[3:5], op.inputs[5:7], query.shape[1]
    known_total = 0 if total.data is None else total.data.item()
    capacity = max(pasts[0].shape[2] if pasts[0] else 0, known_total, queries)
    # The two lengths must agree. A prompt starts a sequence, and one token fills the cache.
    length = known_total or (queries if queries > 1 else capacity)
    last.example, total.example = length - 1, length
    message = (
        f"{b.name!r} (GroupQueryAttention) was given a sequence longer than its cache of "
        f"{capacity}. Give the past keys and values a longer shape."
    )
    last = b.check(b.check(last, 0, capacity - 1, message), 0, capacity, message, tested=total)
    position = last
    if queries > 1:  # A prompt that is shorter than its chunk is padded at its end.
        position = b.binary("sub", b.clip(last, queries - 1), queries - 1)
    places = _counted_from(b, position, queries)
    interleaved = bool(op.attrs.get("rotary_interleaved"))
    if op.attrs.get("do_rotary"):
        positions, tables = op.input(9) or places, op.inputs[7:9]
        query, new[0] = (
            _rotated(b, x, positions, tables, interleaved=interleaved) for x in (query, new[0])
        )
    query, *new = (b.transpose(x, _SWAP) for x in (query, *new))
    keys, values = (
        b.update_rows(_with_room(b, past, rows, capacity), rows, position, 2)
        for past, rows in zip(pasts, new, strict=True)
    )
    mask = op.input(10)
    if mask:
        mask = b.pad(mask, [0] * 4, [0, 0, 0, capacity - mask.shape[3]])
    if (window := op.attrs.get("local_window_size", -1)) >= 0:
        oldest = b.reshape(b.binary("sub", places, window - 1), (-1, 1, queries, 1))
        is_recent = b.binary("greater_equal", b.constant(np.arange(capacity), "int32"), oldest)
        mask = b.select(
            is_recent, mask or b.constant(0, query.dtype), b.constant(-math.inf, query.dtype)
        )
    op.choice("causal", (1,), 1)
    scale, cap = _scale(op, query), op.attrs.get("softcap", 0)
    softcap = cap if cap > 0 else None
    y = attend(
        b, query, keys, values, scale, softcap=softcap, mask=mask, position=position, causal=True
    )
    y = b.reshape(b.transpose(y, _SWAP), (query.shape[0], queries, -1))
    return [y, *(clear_stale_rows(b, cache, position, queries) for cache in (keys, values))]


CONVERTERS: dict[str, Converter] = {
    "Attention": _attention,
    "GroupQueryAttention": _group_query_attention,
    "MultiHeadAttention": _multi_head_attention,
    "RotaryEmbedding": _rotary_embedding,
}
