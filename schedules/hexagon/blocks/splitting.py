"""Leaves each ``block_dense`` with only what its integer kernel does well.

before: block_dense(x, bias, weights)
after:  add(add(block_dense(x, 0, strong), block_dense(x, 0, faint)), bias)

The bias becomes an add, so that it is planned as any other float op is. The kernel absorbs it again
if plain qfloat will do.

A block is *faint* if its weights are far below its row's greatest, so that its scale keeps few of
its 16 bits. A few such blocks are harmless: their errors vanish beside those of the others. But
where most of a row or of a column is faint, some input could make a result of faint blocks alone.
They then become a matrix of their own. Trained weights seldom need that.
"""

import functools
import weakref
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tvm_qcom.graph import Graph, Node
from tvm_qcom.graph.attributes import BlockAttrs, BlockDenseAttrs
from tvm_qcom.graph.block_weights import BlockValues, BlockWeights
from tvm_qcom.graph.builder import Builder
from tvm_qcom.schedules.hexagon.blocks.form import Form
from tvm_qcom.schedules.hexagon.blocks.packing import centred
from tvm_qcom.schedules.sizes import even_shares

_FAINT = 2.0**-9
"""Above this share of its row's greatest, a scale has five bits or more."""

_pieces: weakref.WeakKeyDictionary[BlockWeights, list[BlockWeights]] = weakref.WeakKeyDictionary()
"""Empty for weights that stay whole, since a value that held its key would never be freed."""


def split_products(graph: Graph) -> Graph:
    nodes, notes = [], list(graph.notes)
    for node in graph.nodes:
        if node.op != "block_dense":
            nodes.append(node)
            continue
        weights = node.attrs_as(BlockAttrs).weights
        if weights not in _pieces:
            _pieces[weights] = _split(weights)
        if pieces := _pieces[weights]:
            notes.append(
                f"the weights of {node.name or node.output.name!r} are stored and multiplied "
                f"{len(pieces)} times, since their scales range too widely for one pass"
            )
        elif Form.of(weights).is_grouped and not node.attrs_as(BlockDenseAttrs).rounds_input:
            # A kernel rounds the products of a group's scale, so those would have only 16 bits.
            pieces = [_only(weights, True)]
        nodes += _sum_of_products(node, pieces or [weights])
    return replace(graph, nodes=nodes, notes=notes)


def _sum_of_products(node: Node, pieces: list[BlockWeights]) -> list[Node]:
    b, (x, bias), y = Builder(node.name), node.inputs, node.output
    zeros, terms = b.constant(np.zeros(bias.shape), "float32"), []
    for weights, macs in zip(pieces, even_shares(node.macs, len(pieces)), strict=True):
        terms.append(b.tensor(y.shape, y.dtype))
        fusion = replace(node.fusion, macs=macs)
        product = replace(node, inputs=[x, zeros], outputs=terms[-1:], fusion=fusion)
        b.nodes.append(product.with_attrs(weights=weights))
    if bias.data is None or bias.data.any():
        terms.append(bias)
    functools.reduce(functools.partial(b.binary, "add"), terms)
    b.nodes[-1].outputs = [y]
    return b.nodes


def _split(weights: BlockWeights) -> list[BlockWeights]:
    """Matrices that add up to the weights, the strongest first. Empty if they need no split."""
    shape = (weights.shape[0], weights.blocks)
    is_strong, is_faint = np.empty(shape, bool), np.empty(shape, bool)
    for rows in weights.chunks():
        sizes = np.abs(centred(weights, rows)).sum(0)
        is_strong[rows] = sizes > _FAINT * sizes.max(1, keepdims=True)
        is_faint[rows] = ~is_strong[rows] & (sizes > 0)
    if not any((is_faint.sum(axis) >= is_strong.sum(axis).clip(1)).any() for axis in (0, 1)):
        return []
    faint = _only(weights, is_faint)
    return [_only(weights, is_strong), *(_split(faint) or [faint])]


def _only(weights: BlockWeights, blocks: ArrayLike) -> BlockWeights:
    """The weights, with no groups, and with zeros outside some blocks."""

    def kept(values: BlockValues) -> BlockValues:
        return BlockValues(np.where(blocks, values.values(), 0))

    offsets = kept(weights.offsets) if weights.offsets else None
    return replace(weights, scales=kept(weights.scales), offsets=offsets)
