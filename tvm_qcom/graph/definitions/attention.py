"""The ``attention`` op, with all its scores in memory. ``graph.attention`` describes it."""

import math
from typing import NamedTuple

import numpy as np
from tvm import te, tirx

from tvm_qcom.graph.attributes import AttentionAttrs
from tvm_qcom.graph.definitions.reductions import greatest
from tvm_qcom.graph.definitions.scope import (
    Expr,
    Scope,
    Stage,
    broadcast_index,
    extent,
    pointwise,
    reduce_rows,
    wide,
    working,
)
from tvm_qcom.graph.ir import Node


class Sizes(NamedTuple):
    """The extents of an attention node."""

    batch: int
    key_heads: int
    group: int
    """The query heads that share a key head."""
    queries: int
    keys: int
    depth: int
    """The channels of a query or a key."""
    channels: int
    """Those of a value."""

    @classmethod
    def of(cls, node: Node) -> "Sizes":
        batch, heads, queries, depth = node.inputs[0].shape
        _, key_heads, keys, channels = node.inputs[2].shape
        return cls(batch, key_heads, heads // key_heads, queries, keys, depth, channels)

    @property
    def rows(self) -> int:
        """The queries that read one key head."""
        return self.group * self.queries


def has_mask(node: Node) -> bool:
    mask = node.inputs[3].data
    return mask is None or bool(mask.any())


def count_macs(node: Node) -> int:
    """For the keys that each query sees. A position that arrives at run time counts as zero."""
    sizes, known = Sizes.of(node), node.inputs[4].data
    positions = np.broadcast_to(0 if known is None else known, sizes.batch).astype(np.int64)
    reach = np.full(sizes.queries, sizes.queries)
    if node.attrs_as(AttentionAttrs).causal:
        reach = np.arange(1, sizes.queries + 1)
    pairs = int(np.add.outer(positions, reach).clip(0, sizes.keys).sum())
    return pairs * sizes.key_heads * sizes.group * (sizes.depth + sizes.channels)


def macs_per_position(node: Node) -> int:
    """What one more key adds, if every query sees it."""
    return math.prod(node.inputs[0].shape[:3]) * (node.inputs[0].shape[3] + node.output.shape[3])


def attention(
    scope: Scope, query: Stage, keys: Stage, values: Stage, mask: Stage, position: Stage
) -> Stage:
    attrs, sizes = scope.node.attrs_as(AttentionAttrs), Sizes.of(scope.node)
    shape = (*extent(query)[:3], sizes.keys)
    d, j = te.reduce_axis((0, sizes.depth), "d"), te.reduce_axis((0, sizes.keys), "j")
    lowest, zero = tirx.const(-math.inf, "float32"), tirx.const(0, "float32")

    def sees(n: Expr, t: Expr, key: Expr) -> Expr:
        first = wide(position[n] if extent(position) else position())
        return wide(key) <= first + (t if attrs.causal else sizes.queries - 1)

    def product(n: Expr, h: Expr, t: Expr, key: Expr) -> Expr:
        place = (d, key) if attrs.transposed_keys else (key, d)
        return te.sum(working(query[n, h, t, d]) * working(keys(n, h // sizes.group, *place)), d)

    def score(n: Expr, h: Expr, t: Expr, key: Expr) -> Expr:
        bias = working(mask(*broadcast_index(extent(mask), (n, h, t, key))))
        scaled = products[n, h, t, key] * attrs.scale
        if attrs.softcap:
            scaled = te.tanh(scaled / attrs.softcap) * attrs.softcap
        total = scaled + bias
        if attrs.replace_below is not None:
            total = tirx.Select(bias <= tirx.const(attrs.replace_below, "float32"), bias, total)
        return tirx.Select(sees(n, t, key), total, lowest)

    def share(power: Expr, top: Expr, total: Expr) -> Expr:
        if attrs.guard == "none":
            return power / total
        is_cleared = tirx.isnan(total) if attrs.guard == "nan" else tirx.EQ(top, lowest)
        return tirx.Select(is_cleared, zero, power / total)

    def weighted(n: Expr, h: Expr, t: Expr, c: Expr) -> Expr:
        value = tirx.Select(sees(n, t, j.var), working(values[n, h // sizes.group, j, c]), zero)
        return te.sum(shares[n, h, t, j] * value, j)

    products = te.compute(shape, product, "products")
    scores = te.compute(shape, score, "scores")
    top = reduce_rows(greatest, working, scores)
    powers = pointwise(lambda value, peak: te.exp(value - peak), scores, top)
    shares = pointwise(share, powers, top, reduce_rows(te.sum, working, powers))
    return pointwise(scope.store, te.compute(scope.out.shape, weighted, "sums"))
