"""Finds the float ops that must round as IEEE does.

Hexagon's qfloat and OpenCL's division both miss IEEE's last bit. ``ceil(x * 0.5)`` turns that
into a whole unit, and so does any other *discontinuity*: a comparison, a cast to an integer, an arg
max. Working back from each, the ops that feed it get IEEE arithmetic, which on Hexagon is about
ten times as dear. The search stops at a product, a pool or a normalization whose operands have
already been rounded, such as trained weights: IEEE's own result is inexact there, and depends on
the order of the sum. A value that was rounded to a whole number, or that sits at a clamp's bound,
is exact again, so the ops after it are searched.

The next value of a state counts as a discontinuity too, since its errors would add up from call to
call. A key cache does not: its rows are written once, and attention rounds whatever it reads.

So does a sine or a cosine: the last bit of an angle of 100,000 is a hundredth of a radian.

Some ops are only *steep*, such as a root near zero or a product with a mask's -1e9. They start the
same search, but it covers only the values that IEEE may have computed with no rounding at all.
"""

import enum
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor, functions
from tvm_qcom.graph.attributes import BlockAttrs, GridSampleAttrs, NormAttrs, TirAttrs, UnaryAttrs
from tvm_qcom.graph.function_traits import Trait, has_trait
from tvm_qcom.graph.jumps import jumps_on_floats
from tvm_qcom.graph.traits import Access, Values

_CHOICES = ("maximum", "minimum", "select")
GREAT_FACTOR = 2.0**10
_COARSE_STEPS = 2**10
"""A constant is coarse if it has at most so many steps of one size, or holds only integers."""
_COARSE_BITS = 3
"""Or if none of its values has more significant bits than this, as in ``[1, 1 / 256]``."""
_SAMPLED_VALUES = 4096
"""Any part of a coarse constant is coarse, so its first values settle it for trained weights."""


class _Need(enum.IntEnum):
    NOTHING = 0
    IF_UNROUNDED = 1
    EXACT = 2
    EXACT_AT_ENDS = 3
    """For a floor or a comparison, which may jump at 0 or 1. Those two are often IEEE's exact
    result even of rounded operands: a sum of products with zeros, or a softmax's clear winner."""


class _Findings(NamedTuple):
    exact: dict[Node, Node]
    needs: dict[Tensor, _Need]
    unrounded: "_Unrounded"


def exact_nodes(graph: Graph) -> dict[Node, Node]:
    """The nodes that need IEEE's rounding, each with a node that turns its last bit into more."""
    return _search(graph).exact


def magnified_tensors(graph: Graph) -> set[Tensor]:
    """The tensors in which a discontinuity or a steep op would magnify a rounding error."""
    return {tensor for tensor, need in _search(graph).needs.items() if need}


def exact_results(graph: Graph) -> set[Tensor]:
    """The tensors that IEEE may compute with no rounding, and whose last bit matters.

    A rewrite must not bring a rounded constant into the way that one of them is computed.
    """
    exact, _, unrounded = _search(graph)
    return {node.output for node in exact if unrounded.operands_of(node)}


def sums_before_jumps(graph: Graph) -> set[Node]:
    """The costly nodes at which the search stops, if their results can be zeros that matter.

    IEEE's sum of products with zeros is zero, whatever the weights. ``sign(y)`` or ``y > 0`` shows
    whether ours is.
    """
    exact, needs, _ = _search(graph)
    nodes = (node for node in graph.nodes if needs.get(node.output) is _Need.EXACT_AT_ENDS)
    return {node for node in nodes if is_costly(node) and node not in exact and _keeps_zero(node)}


def _keeps_zero(node: Node) -> bool:
    bias = node.inputs[2].data if node.op_def.has_bias or node.op == "layer_norm" else None
    return bias is None or not bias.all()


def _maps_zero_to_zero(node: Node) -> bool:
    if not isinstance(node.attrs, UnaryAttrs):
        return False
    with np.errstate(all="ignore"):
        return bool(functions.IN_NUMPY[node.fn](np.float64(0), node.attrs.alpha) == 0)


def _search(graph: Graph) -> _Findings:
    """Go from the outputs to the inputs, handing each tensor's need on to its producer's operands.

    ``needs`` has the strongest need of each float tensor so far, with the node that causes it.
    """
    unrounded = _Unrounded(graph)
    producers, states = graph.producers(), {state.output for state in graph.states}
    carried = [tensor for tensor in graph.outputs if tensor.name in states and tensor in producers]
    attended = {t for node in graph.nodes if node.op == "attention" for t in node.inputs}
    caches = {tensor for tensor in attended & set(carried) if producers[tensor].op == "update_rows"}
    needs = {t: (_Need.EXACT, producers[t]) for t in carried if t.is_float and t not in caches}
    exact, quantizers = {}, {node.name for node in graph.nodes if node.op == "quantize"}
    for node in reversed(graph.nodes):
        asked = (needs.get(tensor, (_Need.NOTHING, node)) for tensor in node.outputs)
        need, cause = max(asked, key=lambda offer: offer[0])
        if node.fn in ("max", "min") and node.name in quantizers:
            need = min(need, _Need.EXACT)  # A dynamic quantization's range may be tiny for zero.
        if _great_factor(node):
            need = max(need, _Need.IF_UNROUNDED)
        if _rounds_nothing(node):
            pass  # It rounds nothing, and hands the need on.
        elif (need >= _Need.EXACT and _is_cheap_algebra(node)) or (
            need and unrounded.operands_of(node)
        ):
            exact[node] = cause
            need = _Need.NOTHING if has_trait(node, Trait.WHOLE_RESULTS) else need
        elif need is _Need.EXACT_AT_ENDS and _maps_zero_to_zero(node):
            pass  # Its other results are rounded in any case, but an exact zero stays one.
        elif need is _Need.EXACT_AT_ENDS and node.op == "softmax":
            exact[node], need = cause, _Need.NOTHING
        else:  # Nothing is asked, or IEEE's result is inexact too. The search ends here.
            need = _Need.NOTHING
        for place, tensor in enumerate(node.inputs):
            known = needs.get(tensor, (_Need.NOTHING, node))
            offers = (known, (need, cause), (_own_need(node, place), node))
            if tensor.is_float:
                needs[tensor] = max(offers, key=lambda offer: offer[0])
    return _Findings(exact, {tensor: need for tensor, (need, _) in needs.items()}, unrounded)


def nodes_before_nan_tests(graph: Graph) -> set[Node]:
    """The costly nodes whose NaNs would reach a test for NaN through cheap ones alone.

    The search stops at a softmax: its guard is for the NaNs that it makes of masked rows.
    """
    tested: set[Tensor] = set()
    found = set()
    for node in reversed(graph.nodes):
        is_tested = not tested.isdisjoint(node.outputs)
        if is_tested and is_costly(node):
            found.add(node)
        elif tests_for_nan(node) or (is_tested and node.op != "softmax"):
            tested.update(tensor for tensor in node.inputs if tensor.is_float)
    return found


def is_costly(node: Node) -> bool:
    """Whether checking the node's operands costs much less than handling specials in it would."""
    sums_windows = node.op_def.access is Access.IMAGE and not node.op_def.keeps_values
    sums_products = node.op_def.macs is not None and node.op != "tir"
    return sums_products or sums_windows or isinstance(node.attrs, NormAttrs)


def tests_for_nan(node: Node) -> bool:
    """Whether the node compares a tensor with itself."""
    return node.fn in ("equal", "not_equal") and node.inputs[0] is node.inputs[1]


def _rounds_nothing(node: Node) -> bool:
    hands_values_on = node.fn in ("cast", "check", "max", "min")
    return hands_values_on or node.op_def.keeps_values or has_trait(node, Trait.NEVER_ROUNDS)


def _always_rounds(node: Node) -> bool:
    """Whether it is a transcendental function, a softmax, a norm or attention."""
    normalizes = node.op_def.access is Access.ROWS or node.op == "attention"
    return has_trait(node, Trait.TRANSCENDENTAL) or normalizes


def _is_cheap_algebra(node: Node) -> bool:
    is_cheap = node.op_def.is_elementwise or node.op in ("reduce", "scan", "scatter", "tir")
    is_outer_product = node.op_def.is_product and node.macs == node.output.size
    return (is_cheap or is_outer_product) and not _always_rounds(node) and node.fn != "pow"


def _own_need(node: Node, place: int) -> _Need:
    """What a node asks of one of its float inputs, whoever reads its result."""
    if node.op == "check" or tests_for_nan(node) or _compares_with_infinity(node):
        return _Need.NOTHING
    is_divisor = node.fn == "div" and place == 1
    if has_trait(node, Trait.STEEP) or is_divisor or node.op == "quantize":
        return _Need.IF_UNROUNDED
    if isinstance(node.attrs, TirAttrs):
        return _Need.EXACT if jumps_on_floats(node.attrs.func) else _Need.NOTHING
    if isinstance(node.attrs, GridSampleAttrs) and place == 1:
        return _Need.EXACT if node.attrs.method == "nearest" else _Need.IF_UNROUNDED
    if has_trait(node, Trait.PERIODIC) or (node.op == "roi_align" and place == 1):
        return _Need.EXACT
    if node.op in ("arg_reduce", "top_k", "suppress") or node.fn == "round":
        return _Need.EXACT
    jumps = has_trait(node, Trait.DISCONTINUOUS) or not node.output.is_float
    return _Need.EXACT_AT_ENDS if jumps else _Need.NOTHING


def _compares_with_infinity(node: Node) -> bool:
    constants = [tensor.data for tensor in node.inputs if tensor.data is not None]
    return node.output.dtype == "bool" and any(np.isinf(data).all() for data in constants)


def _great_factor(node: Node) -> bool:
    factors = [t.data for t in node.inputs if t.data is not None and t.is_float]
    return node.op == "mul" and any((np.abs(data) >= GREAT_FACTOR).any() for data in factors)


class _Unrounded:
    """Which tensors IEEE may compute with no rounding: those made from inputs, integers and coarse
    constants by algebra alone."""

    def __init__(self, graph: Graph) -> None:
        self._rounded: set[Tensor] = set()
        for node in graph.nodes:
            is_algebra = not _always_rounds(node) and not _has_fine_scale(node)
            if not (_restores_exactness(node) or (is_algebra and self.operands_of(node))):
                self._rounded.update(tensor for tensor in node.outputs if tensor.is_float)

    def operands_of(self, node: Node) -> bool:
        if isinstance(node.attrs, BlockAttrs) or not self._rounded.isdisjoint(node.inputs):
            return False
        constants = [t.data for t in node.inputs if t.data is not None and t.is_float]
        return node.fn in _CHOICES or all(map(is_coarse, constants))


def _restores_exactness(node: Node) -> bool:
    """Whether many of the node's results are exact, however rounded its operands are.

    A ReLU's zeros do not count, or every network's would: see ``sums_before_jumps``.
    """
    bounds = np.array([bound for bound in node.clamp or () if 0 < abs(bound) < np.inf])
    return has_trait(node, Trait.WHOLE_RESULTS) or (bool(bounds.size) and is_coarse(bounds))


def _has_fine_scale(node: Node) -> bool:
    return node.op_def.values is Values.CONVERTED and not is_coarse(node.inputs[0].scales)


def is_coarse(data: np.ndarray) -> bool:
    """Whether a constant's values are short enough for sums of their products to be exact."""
    if data.size > _SAMPLED_VALUES and not is_coarse(data.flat[:_SAMPLED_VALUES]):
        return False
    values = data[np.isfinite(data)].astype(np.result_type(data, np.float32), copy=False)
    if (values == np.rint(values)).all():
        return True
    fractions = np.frexp(values)[0] * 2**_COARSE_BITS
    if (fractions == np.rint(fractions)).all():
        return True
    _, power = np.frexp(np.abs(values).max())
    steps = np.ldexp(values, -power) * _COARSE_STEPS
    return bool((steps == np.rint(steps)).all())
