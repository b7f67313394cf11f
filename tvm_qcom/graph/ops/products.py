"""Ops that sum products: convolutions, matrix products, attention and recurrent layers."""

import math

from tvm_qcom.graph import attributes, planar, shapes
from tvm_qcom.graph.definitions import (
    attention,
    blocks,
    linear,
    planes,
    recurrent,
)
from tvm_qcom.graph.ir import Node
from tvm_qcom.graph.ops.op_def import OpDef
from tvm_qcom.graph.traits import Access, Values


def _filter_for_each_output(node: Node) -> int:
    return node.output.size * math.prod(node.inputs[1].shape[1:])


def _all_weights_for_each_pixel(node: Node) -> int:
    return math.prod(node.inputs[0].shape[:3]) * node.inputs[1].size


def _row_for_each_output(node: Node) -> int:
    return node.output.size * node.inputs[0].shape[-1]


def _state_for_each_gate(node: Node) -> int:
    return node.inputs[0].size * node.output.shape[-1]


TABLE = [
    # w is [O, KH, KW, I / groups].
    OpDef(
        "conv2d",
        operands=("x", "w", "bias"),
        attrs=attributes.Conv2dAttrs,
        define=linear.conv2d,
        fits=shapes.convolution,
        macs=_filter_for_each_output,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # w is [O, KH, KW, I].
    OpDef(
        "conv2d_transpose",
        operands=("x", "w", "bias"),
        attrs=attributes.Conv2dTransposeAttrs,
        define=linear.conv2d_transpose,
        fits=shapes.convolution,
        macs=_all_weights_for_each_pixel,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # A float conv2d and max_pool2d of NCHW images.
    OpDef(
        "planar_conv2d",
        operands=("x", "w", "bias"),
        attrs=attributes.Conv2dAttrs,
        define=planar.define,
        fits=planar.fits,
        macs=_filter_for_each_output,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # x is [..., K] and w is [N, K].
    OpDef(
        "dense",
        operands=("x", "w", "bias"),
        attrs=attributes.RescaleAttrs,
        define=linear.dense,
        fits=shapes.dense,
        macs=_filter_for_each_output,
        access=Access.MATRIX,
        values=Values.COMPUTED,
    ),
    # a is [..., M, K] and b is [..., K, N]. The leading axes are broadcast.
    OpDef(
        "batch_matmul",
        operands=("a", "b"),
        attrs=attributes.MatmulAttrs,
        define=linear.batch_matmul,
        fits=shapes.batch_matmul,
        macs=_row_for_each_output,
        access=Access.MATRIX,
        values=Values.COMPUTED,
    ),
    # As dense, in float32. Its block-quantized weights are an attribute: see ``graph.blocks``.
    OpDef(
        "block_dense",
        operands=("x", "bias"),
        attrs=attributes.BlockDenseAttrs,
        define=blocks.block_dense,
        fits=shapes.block_dense,
        macs=_row_for_each_output,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
    # The low or the high bytes of a 16-bit image, or both, as one uint8 image.
    OpDef(
        "byte_planes",
        operands=("x",),
        attrs=attributes.PlanesAttrs,
        define=planes.byte_planes,
        fits=shapes.image,
        macs=None,
        access=Access.IMAGE,
        values=Values.CONVERTED,
    ),
    # A product's output, from the int32 sums of its planes. The last input is an int64 bias, whose
    # scales are those of the totals.
    OpDef(
        "join_sums",
        operands=None,
        attrs=attributes.JoinAttrs,
        define=planes.join_sums,
        fits=shapes.join_sums,
        macs=None,
        access=Access.IMAGE,
        values=Values.CONVERTED,
    ),
    # softmax(query @ keys * scale + mask) @ values, on floats: see ``graph.attention``.
    OpDef(
        "attention",
        operands=("query", "keys", "values", "mask", "position"),
        attrs=attributes.AttentionAttrs,
        define=attention.attention,
        fits=shapes.attention,
        macs=attention.count_macs,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
    # The loop over time of an RNN, a GRU or an LSTM, in float32: see ``cells``. With D directions,
    # N sequences, T steps, G gates, S slots and a hidden size of H, the inputs are [D, N, T, G, H],
    # the weights [D, G, H in, H out], the offsets [D, G, H], the peepholes [D, 3, H] and the
    # initial state [D, N, S, H]. It gives that state and each phase's: [D, N, states, S, H].
    OpDef(
        "recurrent",
        operands=("inputs", "weights", "offsets", "peepholes", "initial"),
        attrs=attributes.RecurrentAttrs,
        define=recurrent.recurrent,
        fits=shapes.recurrent,
        macs=_state_for_each_gate,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
]
