"""Follows written-out attention from its first product, and sums up what is done to the scores."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tvm_qcom.compiler.passes import rearranged
from tvm_qcom.compiler.passes.patterns import only_value
from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.builder import Builder

_ABSORBING = -1e30
"""A fill below this is not changed by a score, nor by any mask that is not as low itself."""


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype in ("float32", "float16") and tensor.size > 0


def keeps_rows(node: Node) -> bool:
    """Whether it is a cast between floats, or a reshape that keeps the last axis."""
    x, y = node.inputs[0], node.output
    return node.op in ("reshape", "cast") and x.shape[-1:] == y.shape[-1:] and is_float(x)


class Step(NamedTuple):
    """A node between the two products, and which of its inputs leads back to the first."""

    node: Node
    place: int


def paths(tensor: Tensor, producers: Mapping[Tensor, Node], most: int) -> Iterator[list[Step]]:
    """The ways in which a tensor is made from a product of floats, each from that product on."""
    node = producers.get(tensor)
    if node is None or node.clamp or not most:
        return
    if node.op == "batch_matmul" and all(map(is_float, node.inputs)):
        yield [Step(node, 0)]
    for place in _places_of_scores(node):
        for path in paths(node.inputs[place], producers, most - 1):
            yield [*path, Step(node, place)]


def _places_of_scores(node: Node) -> list[int]:
    if not node.inputs:
        return []
    if node.fn in ("softmax", "tanh") or keeps_rows(node):
        return [0]
    if scaled := rearranged.scaling(node):
        return [node.inputs.index(scaled[0])]
    places = [0, 1] if node.op == "add" else []
    if node.op == "select":
        fills = {1: only_value(node.inputs[2]), 2: only_value(node.inputs[1])}
        places = [place for place, fill in fills.items() if fill is not None and fill < 0]
    return [place for place in places if node.inputs[place].shape == node.output.shape]


def caps_only_products(steps: Sequence[Step]) -> bool:
    """Whether no tanh comes after a mask or another tanh, which ``Scores`` could not follow."""
    changes = [step.node.fn for step in steps if step.node.fn in ("tanh", "add", "select")]
    return "tanh" not in changes[1:]


class Scores:
    """What the steps before the softmax do: ``product * scale + mask``, or a fill.

    With a ``softcap``, the first term is ``softcap * tanh(product * scale / softcap)``.
    """

    def __init__(self, b: Builder, leading: tuple[int, ...]) -> None:
        self.b, self.leading = b, leading
        self.scale = 1.0
        self.softcap: float | None = None
        self.mask: Tensor | None = None
        self.fills: list[float] = []
        self.terms: list[Tensor] = []
        """The tensors that were added, as the graph has them."""

    def multiply(self, factor: float) -> None:
        self.scale *= factor
        self.softcap = self.softcap and self.softcap * factor
        self.fills = [fill * factor for fill in self.fills]
        if self.mask and factor != 1:
            self.mask = self.b.binary("mul", self.mask, factor)

    def follow(self, node: Node, place: int) -> None:
        b = self.b
        if scaled := rearranged.scaling(node):
            self.multiply(scaled[1])
        elif node.fn == "tanh":
            self.softcap = 1.0
        elif node.op == "select":
            fill = float(only_value(node.inputs[3 - place]) or 0)
            choices = [self.mask or b.constant(0, "float32"), b.constant(fill, "float32")]
            self.mask = b.select(self._per_head(node, 0), *choices[:: 1 if place == 1 else -1])
            self.fills.append(fill)
        elif node.op == "add":
            term = b.cast(self._per_head(node, 1 - place), "float32")
            self.mask = b.binary("add", self.mask, term) if self.mask else term
            self.terms.append(node.inputs[1 - place])

    def _per_head(self, node: Node, place: int) -> Tensor:
        """One of the node's inputs, with its leading axes as a batch and the heads."""
        b, (*leading, _, _) = self.b, node.output.shape
        x = b.with_rank(node.inputs[place], len(node.output.shape))
        *own, rows, columns = x.shape
        if math.prod(own) == 1:
            return b.reshape(x, (1, 1, rows, columns))
        heads = self.leading[-1]
        if leading[-1] == heads and math.prod(own[:-1]) in (1, math.prod(leading[:-1])):
            return b.reshape(x, (-1, own[-1], rows, columns))
        return b.reshape(b.broadcast(x, (*leading, rows, columns)), (-1, heads, rows, columns))

    @property
    def can_be_one_mask(self) -> bool:
        """Whether the mask alone shows where a fill has replaced the scores."""
        is_alone = len(self.fills) + len(self.terms) == 1
        return is_alone or all(fill < _ABSORBING for fill in self.fills)

    @property
    def replace_below(self) -> float | None:
        return max(self.fills) / 2 if self.fills else None
