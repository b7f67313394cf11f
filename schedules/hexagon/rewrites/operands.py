"""Gives the operands of 8-bit ops the shapes that their kernels read.

before: add(a[1,7,7,96], b[1,7,7,1])         after: add(a, broadcast(b))
before: batch_matmul(a, b[K,N])              after: batch_matmul(a, transpose(b), transpose_b)
before: depthwise conv2d(x), multiplier 2    after: depthwise conv2d(gather(x, [0,0,1,1,...]))
before: narrow conv2d(x[N,T,1,C])            after: reshape(conv2d(reshape(x, [N,1,T,C])))
"""

import math
from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor, constant
from tvm_qcom.graph.attributes import MatmulAttrs
from tvm_qcom.graph.builder import Builder
from tvm_qcom.schedules.hexagon.conv.geometry import (
    Geometry,
    has_constant_weights,
    multiplies_bytes,
)
from tvm_qcom.schedules.hexagon.depthwise import is_depthwise
from tvm_qcom.schedules.hexagon.elementwise.flat import is_per_channel
from tvm_qcom.schedules.hexagon.elementwise.pairwise import is_pairwise
from tvm_qcom.schedules.hexagon.layout import small_pitch


def shape_operands(graph: Graph) -> Graph:
    nodes, transposed = [], dict[Tensor, Tensor]()
    for node in graph.nodes:
        b = Builder(node.name)
        if is_pairwise(node):
            shape = node.output.shape
            node = replace(node, inputs=[_operand(b, t, shape) for t in node.inputs])
        elif node.op == "batch_matmul" and multiplies_bytes(node):
            node = _matmul(b, node, transposed)
        elif node.op == "conv2d" and is_depthwise(node):
            node = _without_multiplier(b, node)
        nodes += [*b.nodes, *(_along_a_row(node) if _runs_down_a_column(node) else [node])]
    return replace(graph, nodes=nodes)


def _operand(b: Builder, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The kernel itself repeats an operand that has a value for each channel."""
    is_repeated = x.data is not None or x.size < math.prod(shape)
    return x if is_repeated and is_per_channel(x) else _broadcast(b, x, shape)


def _broadcast(b: Builder, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if x.size == math.prod(shape):
        return b.reshape(x, shape)
    x, output = b.with_rank(x, len(shape)), b.tensor(shape, x.dtype, x.quant)
    b.nodes.append(Node("broadcast", [x], [output], name=b.name))  # Not folded: it would be large.
    return output


def _matmul(b: Builder, node: Node, transposed: dict[Tensor, Tensor]) -> Node:
    """``transposed`` has the earlier transposes: two products read each plane of a 16-bit one."""
    (first, second), batch = node.inputs, node.output.shape[:-2]
    if not node.attrs_as(MatmulAttrs).transpose_b:
        rank = len(second.shape)
        if second not in transposed:
            transposed[second] = b.transpose(second, (*range(rank - 2), rank - 1, rank - 2))
        second = transposed[second]
    if math.prod(second.shape[:-2]) > 1:
        first, second = (_broadcast(b, t, batch + t.shape[-2:]) for t in (first, second))
    return replace(node, inputs=[first, second]).with_attrs(transpose_b=True)


def _runs_down_a_column(node: Node) -> bool:
    """Whether it is a 1-D filter over the rows, of a kind whose vectors hold several pixels."""
    if node.op != "conv2d" or not node.output.quant or not has_constant_weights(node):
        return False
    shape = Geometry.of(node)
    is_narrow = multiplies_bytes(node) and small_pitch(min(shape.channels, shape.outputs))
    is_column = shape.size[1] == shape.output_size[1] == shape.window[1] == 1 < shape.output_size[0]
    return is_column and not shape.padding[1] and bool(is_narrow or is_depthwise(node))


def _along_a_row(node: Node) -> list[Node]:
    def turned(shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], shape[2], shape[1], shape[3]

    b, (x, w, bias), y, shape = Builder(node.name), node.inputs, node.output, Geometry.of(node)
    filters = constant(w.name, np.asarray(w.data).reshape(turned(w.shape)), w.quant)
    inputs, row = (
        [b.reshape(x, turned(x.shape)), filters, bias],
        b.tensor(turned(y.shape), y.dtype, y.quant),
    )
    top, _, bottom, _ = shape.padding
    attrs = {"strides": (1, shape.strides[0]), "dilation": (1, shape.dilation[0])}
    conv = replace(node, inputs=inputs, outputs=[row])
    b.nodes.append(conv.with_attrs(padding=(0, top, 0, bottom), **attrs))
    b.reshape(row, y.shape)
    b.nodes[-1].outputs = [y]
    return b.nodes


def _without_multiplier(b: Builder, node: Node) -> Node:
    x, channels = node.inputs[0], node.output.shape[3]
    if x.shape[3] == channels:
        return node
    x = b.gather(x, b.constant(np.arange(channels) // (channels // x.shape[3]), "int32"), 3)
    return replace(node, inputs=[x, *node.inputs[1:]]).with_attrs(groups=channels)
