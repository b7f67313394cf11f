"""Moves what follows the sums of a convolution or a matrix product into its constants.

Before: ``requantize(conv2d(x, w, 0) + b)`` on integers, or ``conv2d(x, w, b) * s + t`` on floats.
After: a quantized ``conv2d(x, w, b)``, or ``conv2d(x, w * s, b * s + t)``.

Float sums that are exact, and whose last bit matters, take in no constant that would round them.
Weights that an embedding lookup shares take in no factor, which would make a second copy of them.
"""

from dataclasses import replace

import numpy as np

from tvm_qcom.compiler.passes.quants import only_sets_quant
from tvm_qcom.graph import Graph, Node, Tensor, arithmetic, exactness, fixed_point
from tvm_qcom.graph.attributes import ClampAttrs, RoundingAttrs
from tvm_qcom.graph.rewrite import merge_pairs
from tvm_qcom.graph.ties import find_ties


def _stores_raw_sums(node: Node) -> bool:
    """Whether the node neither requantizes nor clamps its sums."""
    out = node.output
    unclamped = fixed_point.output_range(node) == fixed_point.limits(out.dtype)
    return unclamped and out.quant is None and out.dtype in ("int32", "float16", "float32")


def _with_data(tensor: Tensor, data: np.ndarray) -> Tensor | None:
    """The constant with new data, or None if its type cannot hold that."""
    low, high = fixed_point.limits(tensor.dtype)
    if tensor.is_float:
        high = float(np.finfo(tensor.dtype).max)
        low = -high
    fits = ((low <= data) & (data <= high)).all()
    return replace(tensor, data=data.astype(tensor.dtype)) if fits else None


def _per_channel(tensor: Tensor, out: Tensor) -> np.ndarray | None:
    """The values of a constant that varies only along the channels of ``out``."""
    if tensor.data is None or tensor.quant or tensor.size != max(tensor.shape[-1:], default=1):
        return None
    return np.broadcast_to(tensor.data.ravel(), out.shape[-1:])


def _merge_constant(first: Node, second: Node) -> Node | None:
    """The product ``first``, with the add, sub or mul ``second`` in its weights and bias."""
    (x, w, bias), out = first.inputs, first.output
    (other,) = set(second.inputs) - {out}
    if second.output.shape != out.shape or second.output.quant or bias.data is None:
        return None
    values = _per_channel(other, out)
    if first.inputs[0].itemsize == 2 and not out.is_float and bias.dtype != "int32":
        return None  # Sums of 64 bits saturate when they are stored, before the add.
    if values is None or (second.op == "sub" and other is second.inputs[0]):
        return None
    values = values.astype("float64")  # It holds any int32, and the product of two float32.
    weights: Tensor | None = w
    with np.errstate(invalid="ignore"):
        if second.op != "mul":
            shifts = _with_data(bias, bias.data + (values if second.op == "add" else -values))
        elif w.data is not None and w.dtype == "float32":
            weights = _with_data(w, (w.data.T * values).T)
            shifts = _with_data(bias, bias.data * values)
        else:
            return None
    if weights is None or shifts is None:
        return None
    return replace(first, inputs=[x, weights, shifts]).with_attrs(clamp=second.clamp)


def _merge_requantize(first: Node, second: Node) -> Node | None:
    """The product ``first``, made to requantize its own sums.

    None unless the scales of its operands give exactly the multipliers that ``second`` has.
    """
    source = second.inputs[0]
    if source.zero_points.any() or source.channel_axis not in (None, len(source.shape) - 1):
        return None
    rounding = second.attrs_as(RoundingAttrs).rounding
    has_short_bias = first.op_def.has_bias and first.inputs[2].dtype == "int32"
    if first.inputs[0].itemsize == 2 and not (has_short_bias and rounding == "twice"):
        return None  # The op would sum in 64 bits, and such sums are scaled by other rules.
    merged = replace(first, outputs=second.outputs).with_attrs(rounding=rounding)
    if isinstance(first.attrs, ClampAttrs):
        merged = merged.with_attrs(clamp=second.clamp)
    elif second.clamp:
        return None
    own, wanted = fixed_point.output_multipliers(merged), arithmetic.requantize_multipliers(second)
    return merged if (own == wanted).all() and second.output.quant else None


def fuse_epilogues(graph: Graph) -> Graph:
    """Merge each product with the nodes after it, one at a time.

    Between raw sums and their requantize there may be a cast that gives them a quant. That cast is
    merged only if the requantize will be too.
    """
    readers = graph.sole_consumers()
    sums_with_quant: set[Tensor] = set()
    exact = exactness.exact_results(graph)
    tied = {tie.product.inputs[1] for tie in find_ties([graph])}

    def merge(first: Node, second: Node) -> Node | None:
        if not first.op_def.is_product:
            return None
        if second.op == "requantize" and (
            _stores_raw_sums(first) or first.output in sums_with_quant
        ):
            return _merge_requantize(first, second)
        if not _stores_raw_sums(first):
            return None
        if second.op in ("add", "sub", "mul") and first.op_def.has_bias:
            is_rounded = first.output in exact and second.output not in exact
            scales_tied = second.op == "mul" and first.inputs[1] in tied
            return None if is_rounded or scales_tied else _merge_constant(first, second)
        last = readers.get(second.output)
        if last is None or last.op != "requantize":
            return None
        if only_sets_quant(second) and _merge_requantize(first, last):
            sums_with_quant.add(second.output)
            return first
        return None

    return merge_pairs(graph, merge)
