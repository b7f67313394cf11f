"""Gives each scheduled op an ``epilogue``, and moves the elementwise ops that follow it into that.

Before:  a = conv2d(x, w, bias);  b = sigmoid(a);  c = mul(a, b);  d = add(c, skip)
After:   d = conv2d(x, w, bias, skip), with the epilogue: add bias, sigmoid, mul, add skip
"""

import dataclasses
from collections.abc import Callable

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.ir import EpilogueStep, FloatNeeds
from tvm_qcom.schedules.adreno.epilogue import LATEST, elementwise_step
from tvm_qcom.schedules.adreno.raw_sums import absorb_zero_points, has_raw_sums

_MOST_NODES = 12
"""In one kernel. Each may bring an image and some scalars, and a kernel's arguments are limited."""


def _clamp(node: Node) -> list[EpilogueStep]:
    return [EpilogueStep("clamp", (LATEST,), node.clamp)] if node.clamp else []


def _own_steps(head: Node) -> list[EpilogueStep]:
    if step := elementwise_step(head):
        return [step, *_clamp(head)]
    if has_raw_sums(head):
        return [EpilogueStep("integer_sums", (LATEST, *range(2, len(head.inputs))))]
    if head.op == "block_dense":  # A bias of zeros would add a few percent to 4-bit weights.
        data = head.inputs[1].data
        return [EpilogueStep("add", (LATEST, 1))] if data is None or data.any() else []
    bias = [EpilogueStep("add", (LATEST, 2))] if head.op_def.has_bias else []
    return bias + _clamp(head)


def _merged_needs(group: list[Node]) -> FloatNeeds:
    """The head reads the operands and makes the sums, and the last node stores the result."""
    head = group[0]
    # Exact division is slow on some drivers, and each layer of a quantized model ends in a
    # quantize. Its last bit is moot there, unless the layer's sums are exact too.
    dividers = [node for node in group if node.op != "quantize" or not head.op_def.is_product]
    return head.fusion.needs._replace(
        float32_result=group[-1].fusion.needs.float32_result,
        exact_division=any(node.fusion.needs.exact_division for node in dividers),
    )


def _merge(group: list[Node]) -> Node:
    head, *rest = group
    inputs, steps = list(head.inputs), _own_steps(head)
    made_after = {head.output: len(steps)}  # How many steps it takes to make each result.

    def refer(tensor: Tensor) -> int:
        """The arg of a step that stands for the tensor."""
        if tensor in made_after:
            return LATEST - (len(steps) - made_after[tensor])
        if tensor not in inputs:
            inputs.append(tensor)
        return inputs.index(tensor)

    for node in rest:
        step, *clamp = _own_steps(node)
        steps += [step._replace(args=tuple(map(refer, node.inputs))), *clamp]
        made_after[node.output] = len(steps)
    names = [name for node in group for name in (node.name, *node.fused) if name]
    name, *fused = dict.fromkeys(names or [""])
    fusion = dataclasses.replace(head.fusion, epilogue=tuple(steps), needs=_merged_needs(group))
    return Node(head.op, inputs, group[-1].outputs, head.attrs, name, fused, fusion=fusion)


class _Grouper:
    def __init__(self, graph: Graph) -> None:
        self._consumers, self._outputs = graph.consumers(), set(graph.outputs)
        self.order = {node: index for index, node in enumerate(graph.nodes)}
        self.taken: set[Node] = set()

    def _outside_readers(self, nodes: list[Node], group: list[Node]) -> list[Node]:
        readers = (reader for node in nodes for reader in self._consumers.get(node.output, ()))
        return [reader for reader in readers if reader not in group]

    def _is_closed(self, group: list[Node]) -> bool:
        """Whether only the last result is needed by anything else."""
        inner = group[:-1]
        shown = any(node.output in self._outputs for node in inner)
        return not shown and not self._outside_readers(inner, group)

    def group(self, head: Node) -> list[Node]:
        """The head, and the longest closed run of elementwise ops that depends on it."""
        group, best = [head], [head]
        while len(group) < _MOST_NODES and head.op != "concat":
            reader = min(
                self._outside_readers(group, group), key=self.order.__getitem__, default=None
            )
            if not reader or reader in self.taken or reader.fusion.epilogue is not None:
                break
            if not elementwise_step(reader) or reader.output.shape != head.output.shape:
                break
            group.append(reader)
            best = list(group) if self._is_closed(group) else best
        self.taken.update(best)
        return best


def attach_epilogues(graph: Graph, is_scheduled: Callable[[Node], bool]) -> Graph:
    """``is_scheduled`` is false for the nodes whose schedule cannot apply an epilogue."""
    graph = absorb_zero_points(graph)
    grouper, placed = _Grouper(graph), {}
    for index, node in enumerate(graph.nodes):
        if node in grouper.taken:
            continue
        if node.fusion.epilogue is not None or not is_scheduled(node):
            placed[index] = node
        else:  # In the place of its last member, where all its operands are ready.
            group = grouper.group(node)
            placed[grouper.order[group[-1]]] = _merge(group)
    return dataclasses.replace(graph, nodes=[placed[index] for index in sorted(placed)])
