"""Turns a product with a 16-bit operand into 8-bit products of byte planes.

before: conv2d(x: int16, w: int8, bias)
after:  join_sums(conv2d(byte_planes(x), w): int32, bias), which is low + (high << 8) + bias

Where the weights are constant, the rows of both planes take turns in one image. One launch then
serves both, each weight is loaded once, and the two sums of an output can meet in registers. The
planes' zero points differ, so the image carries its own border, and the zero point goes into the
bias. Otherwise each plane is a tensor with its own zero point, and each pair has a product.
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Graph, Node, Quant, Tensor, fixed_point, overflow
from tvm_qcom.graph.attributes import Conv2dAttrs, JoinAttrs, MatmulAttrs
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.definitions.linear import scaling_of
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry
from tvm_qcom.schedules.hexagon.halfwords.multiplier import LARGEST_MULTIPLIER, LARGEST_VALUE
from tvm_qcom.schedules.hexagon.halfwords.planes import bytes_of
from tvm_qcom.schedules.sizes import as_rows, even_shares

OPS = ("conv2d", "dense", "batch_matmul")
BOTH_SHIFTS = (0, 8)
"""Those of the low plane and of the high one."""
_POINTWISE = Conv2dAttrs(strides=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0), groups=1)


class _Plane(NamedTuple):
    """An 8-bit operand, and the left shift of each plane in it."""

    tensor: Tensor
    shifts: tuple[int, ...]


def has_halfwords(node: Node) -> bool:
    """Whether the node multiplies 16-bit integers, by their like or by 8-bit ones."""
    if node.op not in OPS or not all(x.size for x in (*node.inputs, node.output)):
        return False
    operands = node.inputs[:2]
    return any(x.is_16_bit for x in operands) and all(x.is_16_bit or x.is_8_bit for x in operands)


def refusal(node: Node) -> str | None:
    """Why a node that ``has_halfwords`` cannot be rewritten."""
    out, bias = node.output, node.inputs[2:]
    is_raw = out.dtype in ("int32", "int64") and not out.quant and not node.clamp
    if not (out.is_16_bit or is_raw):
        return f"16-bit sums are requantized to 16 bits or kept as they are, not made {out.dtype}"
    if any(tensor.data is None for tensor in bias):
        return "its bias is not constant"
    if node.inputs[0].channel_axis is not None or out.channel_axis is not None:
        return "its input or its output has a scale for each channel"
    if overflow.can_saturate(node) or overflow.largest_sum(node) >= LARGEST_VALUE:
        return "its sums can be too large"
    if not _plane_sums_fit(node):
        return "the sums of its byte planes can overflow 32 bits"
    if fixed_point.output_multipliers(node).max() >= LARGEST_MULTIPLIER and not is_raw:
        return "its output's scale is too far below that of its sums"
    return None


def _plane_sums_fit(node: Node) -> bool:
    planes = [x if x.is_8_bit else Tensor(x.name, x.shape, "uint8") for x in node.inputs[:2]]
    return overflow.sums_fit_32_bits(replace(node, inputs=planes))


def needs_no_planes(node: Node) -> bool:
    """Whether it is a depthwise convolution whose kernel can take each byte as a channel."""
    if node.op != "conv2d" or not has_halfwords(node):
        return False
    x, w = node.inputs[:2]
    is_depthwise = 1 < node.attrs_as(Conv2dAttrs).groups == x.shape[3]
    has_usual_types = w.is_8_bit and w.data is not None and node.output.is_16_bit
    return is_depthwise and has_usual_types and not refusal(node)


def join_attrs(node: Node, shifts: tuple[int, ...]) -> JoinAttrs:
    is_long = overflow.outgrows_32_bits(node)
    return JoinAttrs(clamp=node.clamp, shifts=shifts, scaling=scaling_of(node), is_long=is_long)


def unsigned_bias(conv: Node) -> np.ndarray:
    """The bias for sums of the input made unsigned, with its zero point still in it."""
    x, w = conv.inputs[:2]
    rows = np.asarray(w.data).reshape(w.shape[0], -1)
    centred_sums = rows.sum(1, np.int64) - rows.shape[1] * w.zero_points
    return np.asarray(_bias(conv) - (x.zero_point - fixed_point.limits(x.dtype)[0]) * centred_sums)


def _bias(node: Node) -> np.ndarray:
    bias = node.inputs[2].data if node.inputs[2:] else np.zeros(node.output.shape[-1])
    return np.asarray(bias, np.int64)


def split_into_planes(graph: Graph) -> Graph:
    nodes = []
    for node in graph.nodes:
        is_split = has_halfwords(node) and not refusal(node) and not needs_no_planes(node)
        nodes += _rewrite(node) if is_split else [node]
    return replace(graph, nodes=nodes)


def _rewrite(node: Node) -> list[Node]:
    b, (x, w), out = Builder(node.name), node.inputs[:2], node.output
    has_one_matrix = node.op == "conv2d" or math.prod(w.shape[:-2]) == 1
    if x.is_16_bit and w.data is not None and has_one_matrix:
        conv = _as_convolution(b, node)
        (product, inputs), bias = _with_both_planes(b, conv), unsigned_bias(conv)
    else:
        product, inputs, bias = node, _planes(b, x), _bias(node)

    sums, shifts = list[Tensor](), []
    pairs = list(itertools.product(inputs, _planes(b, product.inputs[1])))
    byte_products = sum(len(own.shifts) for own, _ in pairs)
    for (own, other), macs in zip(pairs, even_shares(node.macs, len(pairs)), strict=True):
        counted = replace(product.fusion, macs=macs, byte_products=byte_products)
        sums.append(_sums(b, replace(product, fusion=counted), own, other))
        shifts += [shift + other.shifts[0] for shift in own.shifts]

    units = np.broadcast_to(x.scale * w.scales, bias.shape)
    offsets = b.constant(bias, "int64", Quant(tuple(units.tolist()), (0,) * len(units), 0))
    attrs = join_attrs(node, tuple(shifts))
    joined = b.tensor(product.output.shape, out.dtype, out.quant)
    b.nodes.append(Node("join_sums", [*sums, offsets], [joined], attrs, node.name, node.fused))
    b.reshape(joined, out.shape)
    b.nodes[-1].outputs = [out]
    return b.nodes


def _as_convolution(b: Builder, node: Node) -> Node:
    """A matrix product, as a 1x1 convolution of an image that is one pixel wide."""
    if node.op == "conv2d":
        return node
    (x, w), out = node.inputs[:2], node.output
    matrix = b.reshape(w, w.shape[-2:])
    if isinstance(node.attrs, MatmulAttrs) and not node.attrs.transpose_b:
        matrix = b.transpose(matrix, (1, 0))
    outputs, depth = matrix.shape
    inputs = [b.reshape(x, (1, -1, 1, depth)), b.reshape(matrix, (outputs, 1, 1, depth))]
    image = b.tensor((*inputs[0].shape[:3], outputs), out.dtype)
    inputs.append(b.constant(_bias(node), "int64"))
    return replace(node, op="conv2d", inputs=inputs, outputs=[image], attrs=_POINTWISE)


def _window_rows(shape: Geometry) -> int:
    return (shape.window[0] - 1) * shape.dilation[0] + 1


def _with_both_planes(b: Builder, conv: Node) -> tuple[Node, list[_Plane]]:
    """An image of both planes, and the convolution whose rows are their sums, in turns."""
    x, shape = conv.inputs[0], Geometry.of(conv)
    (down, across), (top, left, _, _), height = shape.strides, shape.padding, shape.output_size[0]
    if down == 1 and shape.window[0] > 1:  # The window steps over the other plane's rows.
        run, runs = 1, height - 1 + _window_rows(shape)
        conv = conv.with_attrs(dilation=(2 * shape.dilation[0], shape.dilation[1]))
    else:  # No dilation does that with a stride, so each window has its own copy of its rows.
        run, runs = _window_rows(shape), height
    size = shape.images, 2 * run * runs, shape.reach, shape.channels
    image = b.tensor(size, "uint8", Quant((x.scale,), (0,)))
    b.emit("byte_planes", [x], image, planes=(0, 1), top=top, left=left, run=run, step=down)
    conv = conv.with_attrs(strides=(run, across), padding=(0, 0, 0, 0))
    return conv, [_Plane(image, BOTH_SHIFTS)]


def _planes(b: Builder, x: Tensor) -> list[_Plane]:
    """Each plane of an operand, in the operand's shape."""
    if x.is_8_bit:
        return [_Plane(x, (0,))]
    planes, image = [], b.reshape(x, (1, *as_rows(x.shape))) if x.data is None else x
    for plane, shift in enumerate(BOTH_SHIFTS):
        zero_points = tuple(bytes_of(x.zero_points, x.dtype, plane).tolist())
        quant = Quant((1.0,) * len(zero_points), zero_points, x.channel_axis)
        if x.data is None:
            own = b.tensor(image.shape, "uint8")
            b.emit("byte_planes", [image], own, planes=(plane,), top=0, left=0, run=1, step=1)
            tensor = b.relabel(b.reshape(own, x.shape), quant)
        else:
            tensor = b.constant(bytes_of(x.data, x.dtype, plane), "uint8", quant)
        planes.append(_Plane(tensor, (shift,)))
    return planes


def _sums(b: Builder, product: Node, own: _Plane, other: _Plane) -> Tensor:
    """Add the product of two 8-bit operands, with no bias and no scaling."""
    inputs, shape = [own.tensor, other.tensor], list(product.output.shape)
    if product.op_def.has_bias:
        inputs.append(b.constant(np.zeros(shape[-1]), "int32"))
    if len(own.shifts) > 1:
        shape[1] *= len(own.shifts)
    sums = b.tensor(shape, "int32")
    shared = product.fusion.shared if other.tensor is product.inputs[1] else None
    fusion = replace(product.fusion, shared=shared)
    node = replace(product, inputs=inputs, outputs=[sums], fused=[], fusion=fusion)
    b.nodes.append(node.with_attrs(clamp=None) if node.clamp else node)
    return sums
