"""Marks each float node with what it needs to be right: see ``FloatNeeds``.

With precision="fp16" an image holds halves, and a kernel that would overflow one fails the run.
These tensors stay float32, since sound models take them beyond a half's range or precision:

- Squares, their sums and their roots, which ``schedules.squares`` finds.
- Whatever a floor, a comparison, a logarithm or the like magnifies: see ``graph.exactness``.
- The scores before a softmax or an exponential, and the masks that are added to them.
- The results of a softmax over long rows, many of which would be subnormal halves.
- What is computed from a huge constant, a tiny factor or wide integers, up to an op that brings
  it back into range.

A product sums in halves only if its operands and its result are all halves, and it is long.
"""

from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor, exactness
from tvm_qcom.graph.attributes import BlockAttrs, PadAttrs
from tvm_qcom.graph.function_traits import Trait, has_trait
from tvm_qcom.graph.ir import FloatNeeds
from tvm_qcom.graph.traits import Access
from tvm_qcom.schedules import squares
from tvm_qcom.schedules.adreno.halves import fits_half, is_too_large
from tvm_qcom.schedules.adreno.raw_sums import has_raw_sums

_TAKE_SCORES = ("softmax", "exp")
_DIVIDE_AND_ROUND = ("floor_div", "floor_mod", "quantize", "roi_align")
_LONGEST_HALF_SOFTMAX = 256
"""Adreno reads a half below 2**-14 as zero, so a row of this length loses under 2% at worst."""
_LONGEST_FLOAT32_SUM = 64
"""Memory limits a product of up to so many terms, so halves would gain it little. And they would
cost much: in YuNet such sums make twice the error of all the stored halves together."""
_FEWEST_HALF_INPUTS = 16
"""A convolution with fewer inputs to a filter, as on pixels or depthwise, keeps float32 weights.
They are few, and the large mean of its inputs cancels only if they are exact."""


def mark_needs(graph: Graph, precision: str) -> Graph:
    exact, nan_tested = exactness.exact_nodes(graph), exactness.nodes_before_nan_tests(graph)
    float32 = _float32_tensors(graph) if precision == "fp16" else set()

    def marked(node: Node) -> Node:
        if node.fusion.epilogue is not None:  # It was marked before it was fused.
            return node
        operands = not float32.isdisjoint(_main_operands(node)) or _is_thin(node)
        result = node.output in float32
        needs = FloatNeeds(
            float32_operands=operands,
            # A NaN in a sum of halves fails the run, since it may stem from an overflow.
            float32_sums=operands or result or node in nan_tested or _is_short(node),
            float32_result=result,
            exact_sums=node in exact or has_raw_sums(node),
            exact_division=node in exact or node.fn in _DIVIDE_AND_ROUND,
            exact_nans=node in nan_tested,
        )
        return replace(node, fusion=replace(node.fusion, needs=needs))

    return replace(graph, nodes=[marked(node) for node in graph.nodes])


def _is_thin(node: Node) -> bool:
    return node.op == "conv2d" and node.inputs[1].shape[3] < _FEWEST_HALF_INPUTS


def _is_short(node: Node) -> bool:
    return node.macs <= _LONGEST_FLOAT32_SUM * node.output.size


def _main_operands(node: Node) -> list[Tensor]:
    """The inputs that hold values, but for a bias, which is float32 in any case."""
    return node.inputs[:2] if node.op_def.is_product else node.data_inputs


def _float32_tensors(graph: Graph) -> set[Tensor]:
    found = {tensor for node in squares.float32_nodes(graph) for tensor in node.inputs}
    found |= exactness.magnified_tensors(graph) | _scores(graph) | _out_of_range(graph)
    softmaxes = (node.output for node in graph.nodes if node.op == "softmax")
    found.update(shares for shares in softmaxes if shares.shape[-1] > _LONGEST_HALF_SOFTMAX)
    for node in reversed(graph.nodes):  # Moving them must not round them either.
        if node.output in found and _copies_values(node):
            found.update(node.data_inputs)
    return found


def _copies_values(node: Node) -> bool:
    return node.op_def.keeps_values or node.op == "check"


def _scores(graph: Graph) -> set[Tensor]:
    """The inputs of softmaxes and exponentials, and what they are made of since the last product.

    A mask that the model is given may be as low as float32 goes.
    """
    scores: set[Tensor] = set()
    for node in reversed(graph.nodes):
        is_light = node.op_def.is_elementwise or node.op == "reduce" or _copies_values(node)
        if node.fn in _TAKE_SCORES or (node.output in scores and is_light):
            scores.update(tensor for tensor in node.inputs if tensor.is_float)
        if node.op == "attention":
            scores.add(node.inputs[3])
    return scores


def _out_of_range(graph: Graph) -> set[Tensor]:
    found: set[Tensor] = set()
    for node in graph.nodes:
        normalizes = node.op_def.access is Access.ROWS
        if not node.output.is_float or has_trait(node, Trait.SMALL_RESULTS):
            continue
        if node.op == "attention":  # Only its values set the size of its result.
            found.update(node.outputs if node.inputs[2] in found else ())
        elif _leaves_range(node) or (not normalizes and not found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return found


def _leaves_range(node: Node) -> bool:
    """Whether the node's constants or integer operands take its result beyond what halves hold."""
    if node.op in ("cast", "dequantize"):
        return not _integers_fit_half(node.inputs[0], scaled=node.op == "dequantize")
    if isinstance(node.attrs, PadAttrs) and is_too_large(np.array(node.attrs.value)):
        return True
    if isinstance(node.attrs, BlockAttrs) and not fits_half(np.array(node.attrs.weights.largest)):
        return True
    # A tiny constant that is only added or compared, such as an epsilon, shrinks nothing.
    sets_scale = node.op_def.is_product or node.fn in ("mul", "div", "gather")
    factors = _main_operands(node) if sets_scale else []
    return any(
        not fits_half(tensor.data) if tensor in factors else is_too_large(tensor.data)
        for tensor in node.inputs
        if tensor.data is not None and tensor.is_float
    )


def _integers_fit_half(tensor: Tensor, *, scaled: bool) -> bool:
    """Whether halves tell all of the tensor's values apart, if these are integers."""
    if tensor.is_float:
        return True
    scales = tensor.scales if scaled else np.ones(1)
    # One step and 255 steps, at the least scale and at the greatest.
    extremes = (scales.min(keepdims=True), 255 * scales.max(keepdims=True))
    return tensor.itemsize == 1 and all(map(fits_half, extremes))
