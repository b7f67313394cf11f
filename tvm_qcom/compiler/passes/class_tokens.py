"""Computes only the tokens that a model reads, from its last attention on.

Before: ``slice(norm(dense(attention(q, k, v)) + x), token 0)``
After:  ``norm(dense(attention(slice(q), k, v)) + slice(x))``

A classifier reads one token of its last block. That token needs all the keys and values, but no
other query, and none of the other tokens' feed-forward layers.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.attributes import AttentionAttrs, SliceAttrs, TransposeAttrs
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.traits import Access

_QUERY_AXIS, _MASK, _POSITION = 2, 3, 4


class _Part(NamedTuple):
    """Some indices of one axis of a tensor."""

    axis: int
    indices: range


def keep_read_tokens(graph: Graph) -> Graph:
    if not any(node.op == "attention" for node in graph.nodes):
        return graph
    needed, asked = _needed_parts(graph)
    b, parts = Builder(), dict[Tensor, Tensor]()
    for node in graph.nodes:
        b.name, y, wanted = node.name, node.output, asked.get(node, {})
        if not wanted or (node.op != "attention" and parts.keys().isdisjoint(node.inputs)):
            b.nodes.append(node)
        elif node.op == "slice":
            b.nodes.append(Node("reshape", [parts[node.inputs[0]]], [y], name=node.name))
        else:
            inputs = list(node.inputs)
            for place, (axis, indices) in wanted.items():
                cut = {axis: slice(indices.start, indices.stop)}
                inputs[place] = parts.get(inputs[place]) or b.slice(inputs[place], cut)
            axis, indices = needed[y]
            if node.op == "attention":
                inputs[_POSITION] = _moved_position(b, node, indices)
            parts[y] = replace(y, shape=(*y.shape[:axis], len(indices), *y.shape[axis + 1 :]))
            b.nodes.append(replace(node, inputs=inputs, outputs=[parts[y]]))
    return replace(graph, nodes=b.nodes)


def _moved_position(b: Builder, node: Node, queries: range) -> Tensor:
    """The position from which those queries alone see the same keys."""
    is_causal = node.attrs_as(AttentionAttrs).causal
    step = queries.start if is_causal else node.output.shape[_QUERY_AXIS] - len(queries)
    return b.binary("add", node.inputs[_POSITION], step)


def _needed_parts(graph: Graph) -> tuple[dict[Tensor, _Part], dict[Node, dict[int, _Part]]]:
    """The tensors of which all readers need one part, and the parts that each node needs."""
    requests: dict[Tensor, set[_Part | None]] = {tensor: {None} for tensor in graph.outputs}
    needed, asked = {}, {}
    for node in reversed(graph.nodes):
        wishes = requests.get(node.output, {None})
        part = next(iter(wishes)) if len(wishes) == len(node.outputs) == 1 else None
        if isinstance(node.attrs, SliceAttrs):
            asked[node] = _sliced(node, node.attrs)
        elif part and part.axis < len(node.output.shape) - 1 and _has_whole_scales(node):
            needed[node.output], asked[node] = part, _operand_parts(node, part)
        for place, tensor in enumerate(node.inputs):
            requests.setdefault(tensor, set()).add(asked.get(node, {}).get(place))
    return needed, asked


def _has_whole_scales(node: Node) -> bool:
    """Whether no scale changes from token to token. Those of weights and of sums do not."""
    tensors = (*node.inputs[: 1 if node.op == "dense" else None], node.output)
    return all(t.channel_axis in (None, len(t.shape) - 1) for t in tensors)


def _sliced(node: Node, attrs: SliceAttrs) -> dict[int, _Part]:
    before, after = node.inputs[0].shape, node.output.shape
    axes = [axis for axis, size in enumerate(after) if size != before[axis]]
    if len(axes) != 1 or set(attrs.strides) != {1} or not node.output.size:
        return {}
    (axis,) = axes
    return {0: _Part(axis, range(attrs.begin[axis], attrs.begin[axis] + after[axis]))}


def _operand_parts(node: Node, part: _Part) -> dict[int, _Part]:
    """By their places. It is empty if the node cannot make that part of its result alone."""
    shape, (axis, indices) = node.output.shape, part
    if node.op == "attention":
        if axis != _QUERY_AXIS or node.inputs[_POSITION].data is None:
            return {}
        return {0: part, _MASK: part} if node.inputs[_MASK].shape[axis] > 1 else {0: part}
    if node.op == "dense" or node.op_def.access in (Access.MAP, Access.ROWS):
        return {0: part}
    if node.op_def.access is Access.ZIP:
        own = {place: axis - len(shape) + len(x.shape) for place, x in enumerate(node.inputs)}
        varying = (p for p, x in enumerate(node.inputs) if own[p] >= 0 and x.shape[own[p]] > 1)
        return {place: _Part(own[place], indices) for place in varying}
    if isinstance(node.attrs, TransposeAttrs):
        return {0: _Part(node.attrs.perm[axis], indices)}
    if node.op == "reshape":
        source, place = node.inputs[0].shape, (math.prod(shape[:axis]), shape[axis])
        for own_axis, size in enumerate(source):
            if (math.prod(source[:own_axis]), size) == place:
                return {0: _Part(own_axis, indices)}
    return {}
