"""Finds 8-bit attention: two products, and the nodes that work on the scores between them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.traits import Access


class Chain(NamedTuple):
    """In the graph's order. Only these nodes read the results of all but the last."""

    nodes: tuple[Node, ...]

    @property
    def scores(self) -> Tensor:
        return self.nodes[0].output

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    @property
    def inner(self) -> list[Tensor]:
        """The tensors that are as large as the scores, and never exist whole."""
        return [node.output for node in self.nodes[:-1]]


def matrices(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-2])


def find_chains(graph: Graph) -> Iterator[Chain]:
    readers, producers, taken = graph.consumers(), graph.producers(), set[Node]()
    for first in filter(_multiplies_bytes, graph.nodes):
        members = _follow(first, readers, graph.outputs)
        if not any("softmax" in node.op for node in members) or not taken.isdisjoint(members):
            continue
        # A mask that is broadcast to the scores' shape is as large as they are.
        operands = (x for node in members if node.op_def.is_elementwise for x in node.inputs)
        private = [x for x in operands if len(readers[x]) == 1 and x not in graph.outputs]
        makers = (producers[x] for x in private if x in producers)
        spread = [n for n in makers if n.op == "broadcast" and _has_scores(n.output, first.output)]
        taken.update(members)
        nodes = sorted({*members, *spread} - {first}, key=graph.nodes.index)
        if all(t.channel_axis is None for node in (first, *nodes) for t in _tensors(node)):
            yield Chain((first, *nodes))


def join_chains(graph: Graph) -> Graph:
    """Move each chain's nodes up to its last, so that nothing runs between them."""
    chains = {node: chain for chain in find_chains(graph) for node in chain.nodes}
    nodes: list[Node] = []
    for node in graph.nodes:
        if node not in chains:
            nodes.append(node)
        elif node is chains[node].nodes[-1]:
            nodes += chains[node].nodes
    return replace(graph, nodes=nodes)


def _tensors(node: Node) -> list[Tensor]:
    return [*node.inputs, *node.outputs]


def _multiplies_bytes(node: Node) -> bool:
    return node.op == "batch_matmul" and all(x.is_8_bit and x.size for x in node.inputs)


def _has_scores(tensor: Tensor, scores: Tensor) -> bool:
    """Whether it has the same matrices as the scores, on any leading axes."""
    return tensor.shape[-2:] == scores.shape[-2:] and tensor.size == scores.size


def _follow(
    first: Node, readers: Mapping[Tensor, Sequence[Node]], outputs: Sequence[Tensor]
) -> list[Node]:
    """All nodes from a product to a second one, or none if the scores have any other use."""
    nodes, ends, scores = [first], set[Node](), first.output
    for node in nodes:  # It grows as it is walked.
        if node.output in outputs:
            return []
        for reader in readers[node.output]:
            if reader.op == "batch_matmul":
                ends.add(reader)
            elif not _keeps_rows(reader) or not _has_scores(reader.output, scores):
                return []
            elif reader not in nodes:
                nodes.append(reader)
    if len(ends) != 1:
        return []
    (last,) = ends
    reads_values = all(last.inputs[1] is not node.output for node in nodes)
    fits = _multiplies_bytes(last) and matrices(last.output) == matrices(scores)
    return [*nodes, last] if reads_values and fits else []


def _keeps_rows(node: Node) -> bool:
    if node.op == "check":
        return node.inputs[0] is node.inputs[1]
    return node.op_def.is_elementwise or node.op_def.access is Access.ROWS or node.op == "reshape"
