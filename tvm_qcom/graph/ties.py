"""Finds tied weights: a gather's table that is also the matrix of a product.

A language model's embedding and its head are often one matrix. Exporters write that as one constant
and a transpose, or as two constants, so a tie is found by values and not by names.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import fixed_point
from tvm_qcom.graph.attributes import Conv2dAttrs, MatmulAttrs
from tvm_qcom.graph.ir import Graph, Node, Tensor
from tvm_qcom.graph.levels import as_bytes

_LEAST_BYTES = 8192
_LEAST_ROW_BYTES = 16
"""A second copy of a smaller table, or of shorter rows, takes no more room than sharing does."""


class Tie(NamedTuple):
    """``table`` and ``weights`` are the two nodes' constants, both as [outputs, inputs]."""

    lookup: Node
    product: Node
    table: Tensor
    weights: Tensor
    is_transposed: bool
    """Whether the lookup's own table is [inputs, outputs]."""


def find_ties(graphs: Sequence[Graph]) -> list[Tie]:
    """Each lookup with each product that has its values, in any of the graphs."""
    nodes = [node for graph in graphs for node in graph.nodes]
    lookups = [node for node in nodes if _is_lookup(node)]
    matrices = {node: matrix for node in nodes if lookups and (matrix := _matrix(node))}
    ties = []
    for lookup in lookups:
        tables = {False: lookup.inputs[0], True: _transposed(lookup.inputs[0])}
        for product, weights in matrices.items():
            equal = (way for way, table in tables.items() if _are_equal(table, weights))
            if (is_transposed := next(equal, None)) is not None:
                ties.append(Tie(lookup, product, tables[is_transposed], weights, is_transposed))
    return ties


def real_values(tensor: Tensor) -> np.ndarray:
    """What a constant stands for, as float32."""
    data = np.asarray(tensor.data)
    return np.asarray(data, "float32") if tensor.is_float else fixed_point.dequantize(data, tensor)


def has_inputs_first(product: Node) -> bool:
    """Whether its weights are [inputs, outputs]."""
    return isinstance(product.attrs, MatmulAttrs) and not product.attrs.transpose_b


def _is_lookup(node: Node) -> bool:
    if node.op != "gather" or node.output.channel_axis is not None:
        return False
    table, indices = node.inputs[:2]
    if table.data is None or indices.data is not None or len(table.shape) != 2:
        return False
    is_large = table.nbytes >= max(_LEAST_BYTES, _LEAST_ROW_BYTES * max(table.shape))
    return is_large and (table.is_8_bit or table.dtype in ("float16", "float32"))


def _matrix(node: Node) -> Tensor | None:
    """The constant weights of a product that has one matrix for all its rows or pixels."""
    if node.op not in ("dense", "conv2d", "batch_matmul") or node.inputs[1].data is None:
        return None
    weights, attrs = node.inputs[1], node.attrs
    first, last = weights.shape[-2 if isinstance(attrs, MatmulAttrs) else 0], weights.shape[-1]
    if first * last != weights.size or (isinstance(attrs, Conv2dAttrs) and attrs.groups > 1):
        return None
    quant = weights.quant
    if quant and quant.axis is not None:
        quant = replace(quant, axis=int(quant.axis == len(weights.shape) - 1))
    data = np.reshape(node.inputs[1].data, (first, last))
    matrix = replace(weights, shape=data.shape, quant=quant, data=data)
    return _transposed(matrix) if has_inputs_first(node) else matrix


def _transposed(matrix: Tensor) -> Tensor:
    quant = matrix.quant
    if quant and quant.axis is not None:
        quant = replace(quant, axis=1 - quant.axis)
    return replace(matrix, shape=matrix.shape[::-1], quant=quant, data=np.asarray(matrix.data).T)


def _are_equal(table: Tensor, weights: Tensor) -> bool:
    """Equal bytes will do whatever their scales, which an integer product may apply later."""
    if table.shape != weights.shape:
        return False
    own, other = as_bytes(table, axis=0), as_bytes(weights, axis=0)
    if own and other and np.array_equal(own.data, other.data):
        return True
    return np.array_equal(real_values(table), real_values(weights))
