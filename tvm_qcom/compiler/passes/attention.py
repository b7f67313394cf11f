"""Turns float attention that is written out as products and a softmax into the ``attention`` op.

Before: ``batch_matmul(softmax(batch_matmul(q * a, transpose(repeat(k)) * a) + mask), repeat(v))``
After:  ``attention(q, k, v, mask, scale=a * a)``

Between the products there may be reshapes of the leading axes, casts, constant factors, a soft
cap, added masks, selects of a constant fill, and a guard that replaces the softmax's NaNs by zeros.
Products of quantized tensors stay as they are, and so does attention whose scores or weights are
read again.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np

from tvm_qcom.compiler.passes import rearranged
from tvm_qcom.compiler.passes.patterns import (
    Capture,
    Match,
    Number,
    Op,
    Rule,
    Through,
    apply_rules,
)
from tvm_qcom.compiler.passes.rearranged import Heads
from tvm_qcom.compiler.passes.scores import (
    Scores,
    Step,
    caps_only_products,
    is_float,
    keeps_rows,
    paths,
)
from tvm_qcom.graph import Graph, Node, Tensor, exactness
from tvm_qcom.graph.attention import attend
from tvm_qcom.graph.attributes import MatmulAttrs, RowGuard, SoftmaxAttrs
from tvm_qcom.graph.builder import Builder

_MOST_STEPS = 15

SHARES, VALUES = Capture(is_float), Capture(is_float)
NAN_GUARD = Op("select", Op("not_equal", SHARES, SHARES), Number(0), SHARES)
IS_HIDDEN = Capture()
GUARDED = NAN_GUARD | Op("select", IS_HIDDEN, Number(0), SHARES) | SHARES
WEIGHTED_SUM = Op("batch_matmul", Through(keeps_rows, GUARDED, _MOST_STEPS), VALUES)

MASK = Capture()
ROW_PEAKS = Op("max", MASK)
ALL_HIDDEN = Op("equal", ROW_PEAKS, Number(-math.inf))


def fuse_attention(graph: Graph) -> Graph:
    if not any(node.op == "softmax" for node in graph.nodes):
        return graph
    return apply_rules(graph, [Rule(WEIGHTED_SUM, _Fuser(graph).rewrite)])


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, graph.consumers()

    @functools.cached_property
    def _delicate(self) -> set[Node]:
        """The nodes that must give IEEE's last bit, exact zeros or NaNs, which the op does not."""
        graph = self.graph
        rounding = {*exactness.exact_nodes(graph), *exactness.sums_before_jumps(graph)}
        return rounding | exactness.nodes_before_nan_tests(graph)

    def rewrite(self, b: Builder, match: Match) -> Tensor | None:
        for path in paths(match[SHARES], match.producers, _MOST_STEPS):
            nodes = {*(step.node for step in path), *(node for _, node in match.taken)}
            softmaxes = [i for i, step in enumerate(path) if step.node.op == "softmax"]
            if len(softmaxes) != 1 or not self._can_replace(nodes, match.root):
                continue
            before, (softmax, *after) = path[: softmaxes[0]], path[softmaxes[0] :]
            if caps_only_products(before) and all(keeps_rows(step.node) for step in after):
                return _attention(b, match, before, softmax.node)
        return None

    def _can_replace(self, nodes: set[Node], root: Node) -> bool:
        inner = [node.output for node in nodes if node is not root]
        is_private = all(
            tensor not in self.graph.outputs and nodes.issuperset(self.readers.get(tensor, ()))
            for tensor in inner
        )
        return is_private and nodes.isdisjoint(self._delicate)


def _attention(b: Builder, match: Match, path: list[Step], softmax: Node) -> Tensor | None:
    (product, _), *steps = path
    root, attrs = match.root, softmax.attrs_as(SoftmaxAttrs)
    shapes = [node.output.shape for node in (*(step.node for step in path), softmax)]
    masked = [step.node.output for step in steps if step.node.op in ("add", "select")]
    matrix = product.output.shape[-2:]
    if any(tensor.shape[-2:] != matrix for tensor in (*masked, root.inputs[0])):
        return None
    if match.get(IS_HIDDEN) and len({*shapes, match[SHARES].shape}) > 1:
        return None
    leading = [shape for shape in shapes if shape[-2:] == matrix][-1][:-2] or (1,)
    scores = Scores(b, leading)
    for step in steps:
        scores.follow(*step)
    scores.multiply(attrs.beta)
    is_broadcast = math.prod(root.output.shape[:-2]) != math.prod(leading)
    if attrs.beta <= 0 or is_broadcast or not scores.can_be_one_mask:
        return None
    operands = _operands(product, root, leading[-1], match.producers)
    if operands is None:
        return None
    query, keys, values = operands
    if (is_hidden := match.get(IS_HIDDEN)) and not _finds_hidden_rows(match, is_hidden, scores):
        return None
    guard: RowGuard = "masked" if attrs.zero_masked_rows or is_hidden else "none"
    is_transposed = keys.order.index(3) < keys.order.index(2)
    y = attend(
        b,
        query.build(b),
        b.transpose(keys.build(b), (0, 1, 3, 2) if is_transposed else (0, 1, 2, 3)),
        values.build(b),
        scores.scale * query.factor * keys.factor,
        softcap=scores.softcap,
        mask=scores.mask,
        transposed_keys=is_transposed,
        guard="nan" if match.nodes_of(NAN_GUARD) else guard,
        replace_below=scores.replace_below,
    )
    absorbed = [*(step.node.name for step in path), softmax.name, *match.absorbed(root.name)]
    b.nodes[-1].fused = [name for name in dict.fromkeys(absorbed) if name and name != root.name]
    return b.reshape(b.cast(y, root.output.dtype), root.output.shape)


def _finds_hidden_rows(match: Match, condition: Tensor, scores: Scores) -> bool:
    """Whether a guard tests for rows of the mask that are all -inf, as in ONNX's ``Attention``."""
    if scores.fills or len(scores.terms) > 1:
        return False
    mask = scores.terms[0] if scores.terms else None
    if condition.data is not None:
        known = np.zeros(1) if mask is None else mask.data
        return known is not None and bool(
            (condition.data == np.isneginf(np.atleast_1d(known)).all(-1, keepdims=True)).all()
        )
    return any(
        found[MASK] is mask and found.nodes_of(ROW_PEAKS)[0].output.shape == (*mask.shape[:-1], 1)
        for found in ALL_HIDDEN.matches(condition, Match(match.root, match.producers))
    )


def _operands(
    product: Node, root: Node, heads: int, producers: Mapping[Tensor, Node]
) -> tuple[Heads, Heads, Heads] | None:
    """The query, keys and values with their channels last, from the earliest tensors that serve."""

    def options(node: Node, place: int, *, swapped: bool = False) -> list[Heads]:
        found = rearranged.sources(node.inputs[place], node.output.shape[:-2], heads, producers)
        return [*map(_swap_last_axes, found)] if swapped else [*found]

    queries = [each for each in options(product, 0) if each.shape[1] == heads]
    keys = options(product, 1, swapped=not product.attrs_as(MatmulAttrs).transpose_b)
    values = options(root, 1, swapped=root.attrs_as(MatmulAttrs).transpose_b)
    pairs = [
        (key, value)
        for key in keys
        for value in values
        if key.shape[1] == value.shape[1] and value.factor == 1
    ]
    if not (queries and pairs) or product.inputs[0].dtype != root.inputs[1].dtype:
        return None
    return queries[-1], *pairs[-1]


def _swap_last_axes(heads: Heads) -> Heads:
    swap = (0, 1, 3, 2)
    shape, order = (heads.shape[axis] for axis in swap), (swap[axis] for axis in heads.order)
    return heads._replace(shape=tuple(shape), order=tuple(order))
