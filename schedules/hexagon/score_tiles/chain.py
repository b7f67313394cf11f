"""Finds quantized attention: two products, and the nodes that work on the scores between them.

A 16-bit product is several nodes here: an 8-bit product for each pair of byte planes, and their
``join_sums``. See ``halfwords.products``.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.traits import Access


class Chain(NamedTuple):
    """In the graph's order. Only these nodes read the results of all but the last."""

    nodes: tuple[Node, ...]
    scores: Tensor
    """The result of the first product."""
    plane_sums: tuple[Tensor, ...]
    """What is joined to give the scores, if that product has 16 bits."""

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output

    @property
    def inner(self) -> list[Tensor]:
        """The tensors that are as large as the scores, and never exist whole."""
        outputs = (node.output for node in self.nodes[:-1])
        return [tensor for tensor in outputs if _has_scores(tensor, self.scores)]


def matrices(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-2])


def find_chains(graph: Graph) -> Iterator[Chain]:
    links, taken = _Links(graph), set[Node]()
    for first in graph.nodes:
        members = links.follow(first)
        if not any("softmax" in node.op for node in members) or not taken.isdisjoint(members):
            continue
        # A mask that is broadcast to the scores' shape is as large as they are.
        operands = (x for node in members if node.op_def.is_elementwise for x in node.inputs)
        makers = links.private_makers(list(operands))
        spread = [n for n in makers if n.op == "broadcast" and _has_scores(n.output, first.output)]
        taken.update(members)
        nodes = sorted({*members, *spread}, key=graph.nodes.index)
        divided = (t for node in nodes for t in _tensors(node) if len(t.shape) > 1)
        if all(tensor.channel_axis is None for tensor in divided):
            *terms, _ = links.product(first)
            yield Chain(tuple(nodes), first.output, tuple(term.output for term in terms))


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


class _Links:
    """Which nodes of a graph make and read each tensor."""

    def __init__(self, graph: Graph) -> None:
        self.readers, self.producers = graph.consumers(), graph.producers()
        self.outputs = graph.outputs

    def private_makers(self, tensors: list[Tensor]) -> list[Node]:
        """The producers of those tensors that have only one use."""
        private = (x for x in tensors if len(self.readers[x]) == 1 and x not in self.outputs)
        return [self.producers[x] for x in private if x in self.producers]

    def product(self, last: Node) -> list[Node]:
        """The nodes of the quantized matrix product that ends with this one, if there is one."""
        if last.op != "join_sums":
            return [last] if _multiplies_bytes(last) else []
        *sums, _ = last.inputs
        terms = list(filter(_multiplies_bytes, self.private_makers(sums)))
        return [*terms, last] if len(terms) == len(sums) else []

    def _end_of_product(self, matmul: Node) -> Node:
        readers = self.readers.get(matmul.output, ())
        return next((node for node in readers if node.op == "join_sums"), matmul)

    def follow(self, first: Node) -> list[Node]:
        """All nodes from a product to a second one, or none if the scores have any other use."""
        if not (first_product := self.product(first)):
            return []
        nodes, ends, scores = [first], set[Node](), first.output
        for node in nodes:  # It grows as it is walked.
            if node.output in self.outputs:
                return []
            for reader in self.readers[node.output]:
                if reader.op == "batch_matmul" and reader.inputs[1] is not node.output:
                    ends.add(self._end_of_product(reader))
                elif not _keeps_rows(reader) or not _has_scores(reader.output, scores):
                    return []
                elif reader not in nodes:
                    nodes.append(reader)
        if len(ends) != 1:
            return []
        (last,) = ends
        second_product = self.product(last)
        fits = second_product and matrices(last.output) == matrices(scores)
        return [*first_product, *nodes[1:], *second_product] if fits else []


def _keeps_rows(node: Node) -> bool:
    if node.op == "check":
        return node.inputs[0] is node.inputs[1]
    if node.op == "byte_planes":
        return node.output.shape == node.inputs[0].shape
    return node.op_def.is_elementwise or node.op_def.access is Access.ROWS or node.op == "reshape"
