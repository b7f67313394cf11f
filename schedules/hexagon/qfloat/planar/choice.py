"""Makes planar ops of the float layers that take fewer packets with pixels in the lanes.

before: transpose(prelu(conv2d(transpose(x, NHWC), w)), NCHW)
after:  prelu(planar_conv2d(x, w))

Each chosen layer goes between two transposes, and ``sink_transposes`` then cancels those between
neighbours. Those that are left cost packets too, so the layers are chosen all together: what a
layer gains is weighed against the transposes between it and neighbours that have the other form.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor, planar
from tvm_qcom.graph.arithmetic import counts_padding, pool_counts
from tvm_qcom.graph.attributes import (
    Conv2dAttrs,
    PoolAttrs,
    ResizeAttrs,
    TransposeAttrs,
    WindowAttrs,
)
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.ir import Arithmetic, FloatPlan
from tvm_qcom.graph.traits import Access
from tvm_qcom.graph.transposes import sink_transposes
from tvm_qcom.schedules import custom
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.lanes import power_of_two
from tvm_qcom.schedules.hexagon.layout import SLACK
from tvm_qcom.schedules.hexagon.qfloat import border
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import lanes
from tvm_qcom.schedules.hexagon.qfloat.planar import Planar, sizes
from tvm_qcom.schedules.hexagon.qfloat.planar.cut import best_choice
from tvm_qcom.schedules.hexagon.qfloat.products import Product
from tvm_qcom.schedules.hexagon.qfloat.windows import Depthwise, Pool
from tvm_qcom.schedules.sizes import as_rows, round_up
from tvm_qcom.targets import Target

_RIVALS = (Depthwise(), Product(), Pool())
_LAYERS = ("conv2d", "max_pool2d", "avg_pool2d")
_MARGIN = 1.05
"""Estimates are about this far off, so a planar layer must win by more."""
_MOST_WEIGHT_BYTES = 128 << 10
"""Every task reads all its group's weights, which must stay in L2. A narrow layer has no choice."""
_NARROW = 16
_MOST_SCRATCH_BYTES = 4 << 20
_TRANSPOSE_PACKETS, _LAUNCH_PACKETS = 5, 200
"""What a transpose takes for each vector of its padded tiles, and to start."""


def choose_planar_layers(graph: Graph, target: Target, precision: str) -> Graph:
    layers = {node: _gain(node, target, precision) for node in graph.nodes if node.op in _LAYERS}
    if not any(gain > 0 for gain in layers.values()):
        return graph
    # A model's own inputs and outputs stay as they are. None stands for them.
    gains: dict[Node | None, float] = {None: -math.inf}
    gains.update((node, layers.get(node, _preference(node))) for node in graph.nodes)
    chosen = best_choice(gains, _links(graph))
    if chosen.isdisjoint(layers):
        return graph
    nodes = []
    for node in graph.nodes:
        if node in chosen and node in layers:
            nodes += _turned(node)
        elif node in chosen and node.op == "resize":
            nodes += _resized_in_planes(node)
        else:
            nodes.append(node)
    return sink_transposes(replace(graph, nodes=nodes))


def _gain(node: Node, target: Target, precision: str) -> float:
    """The packets that a layer saves as a planar op."""
    rival = next((f for f in _RIVALS if node.op in f.ops and f.applies(node)), None)
    if rival is None or rival.refusal(node, target) or custom.is_registered(node.op):
        return -math.inf
    if not all(tensor.size for tensor in (*node.inputs, node.output)):
        return -math.inf
    node = replace(node, fusion=replace(node.fusion, floats=FloatPlan(Arithmetic.QFLOAT)))
    layer = sizes.Layer.of(_lying_down(node))
    is_heavy = layer.depth * layer.outputs * layer.itemsize > _MOST_WEIGHT_BYTES
    # A row's last load starts up to a stride past its end.
    if (is_heavy and layer.outputs > _NARROW) or layer.across.stride * layer.itemsize > SLACK // 2:
        return -math.inf
    packets, knobs = sizes.ranked(layer, target.hvx_units)[0]
    if knobs.task(layer).scratch_bytes > _MOST_SCRATCH_BYTES:
        return -math.inf
    if agreement := node.fusion.agreement:
        return math.inf if agreement.family == Planar.name else -math.inf
    if precision == "fp16" and node.output.shape[3] > lanes("float32"):  # As it is planned.
        inputs, outputs = (
            [replace(tensor, dtype="float16") for tensor in side]
            for side in (node.inputs, node.outputs)
        )
        node = replace(node, inputs=inputs, outputs=outputs)
    return rival.packets(node) - _MARGIN * packets


def _preference(node: Node) -> float:
    """The gain of an op that is no layer: none if it takes its axes in any order.

    A transpose that moves the channels joins, or cancels, that of a planar neighbour.
    """
    if isinstance(node.attrs, TransposeAttrs):
        return math.inf if node.attrs.perm[-1] != len(node.attrs.perm) - 1 else 0
    takes_any = node.op_def.is_elementwise or node.op_def.access is Access.AXES
    return 0 if takes_any or node.op == "reshape" or _repeats_pixels(node) else -math.inf


def _repeats_pixels(node: Node) -> bool:
    """Whether it is a nearest resize of floats to a multiple of their width."""
    if not isinstance(node.attrs, ResizeAttrs) or node.attrs.method != "nearest":
        return False
    x, y = node.inputs[0], node.output
    is_multiple = bool(x.size) and y.shape[2] % x.shape[2] == 0 and not node.attrs.align_corners
    return is_multiple and y.is_float and not custom.is_registered(node.op)


def _links(graph: Graph) -> Iterator[tuple[Node | None, Node | None, float]]:
    """Each tensor's producer and reader, with the packets of a transpose between them."""
    producers = graph.producers()
    uses = [(x, node) for node in graph.nodes for x in node.inputs if x.data is None]
    for tensor, reader in (*uses, *((y, None) for y in graph.outputs)):
        yield producers.get(tensor), reader, _transpose_packets(tensor)


def _transpose_packets(tensor: Tensor) -> int:
    (rows, width, channels), tile = as_rows(tensor.shape), VECTOR // tensor.itemsize
    if channels == 1 or rows * width == 1:
        return 0
    channels = min(power_of_two(channels), round_up(channels, tile))
    pixels = round_up(rows, tile) if width == 1 else rows * round_up(width, tile)
    return pixels * channels // tile * _TRANSPOSE_PACKETS + _LAUNCH_PACKETS


def _lying_down(node: Node) -> Node:
    """A layer on images of one column as one on images of one row. Any other, as it is."""
    (x, *operands), y, attrs = node.inputs, node.output, node.attrs_as(WindowAttrs)
    if (x.shape[2], y.shape[2], border.window(node)[1]) != (1, 1, 1) or attrs.padding[1]:
        return node

    def swapped(tensor: Tensor) -> Tensor:
        shape = (tensor.shape[0], 1, tensor.shape[1], tensor.shape[3])
        data = None if tensor.data is None else tensor.data.reshape(shape)
        return replace(tensor, shape=shape, data=data)

    top, _, bottom, _ = attrs.padding
    node = node.with_attrs(strides=(1, attrs.strides[0]), padding=(0, top, 0, bottom))
    if isinstance(attrs, PoolAttrs):
        node = node.with_attrs(window=attrs.window[::-1])
    else:
        node = node.with_attrs(dilation=node.attrs_as(Conv2dAttrs).dilation[::-1])
        operands[0] = swapped(operands[0])
    return replace(node, inputs=[swapped(x), *operands], outputs=[swapped(y)])


def _turned(node: Node) -> list[Node]:
    """A layer as a planar op between two transposes."""
    b, lying = Builder(node.name), _lying_down(node)
    pairs = zip(node.inputs, lying.inputs, strict=True)
    x, *operands = (b.reshape(given, wanted.shape) for given, wanted in pairs)
    y = b.tensor([lying.output.shape[axis] for axis in planar.TO_PLANES], node.output.dtype)
    inputs = [b.transpose(x, planar.TO_PLANES), *operands]
    own = replace(lying, op=planar.PREFIX + node.op, inputs=inputs, outputs=[y], label=node.op)
    if node.op == "avg_pool2d":
        y = _average(b, lying, own)
    else:
        b.nodes.append(own)
    b.reshape(b.transpose(y, planar.TO_PIXELS), node.output.shape)
    b.nodes[-1].outputs = node.outputs
    return b.nodes


def _resized_in_planes(node: Node) -> list[Node]:
    """A resize between two transposes. Each plane is an image of one channel to it."""
    b, (x,), (images, height, width, channels) = Builder(node.name), node.inputs, node.output.shape
    planes = b.reshape(b.transpose(x, planar.TO_PLANES), (-1, *x.shape[1:3], 1))
    y = b.tensor((images * channels, height, width, 1), x.dtype)
    b.nodes.append(replace(node, inputs=[planes], outputs=[y]))
    b.transpose(b.reshape(y, (images, channels, height, width)), planar.TO_PIXELS)
    b.nodes[-1].outputs = node.outputs
    return b.nodes


def _average(b: Builder, pool: Node, turned: Node) -> Tensor:
    """An average pool as a depthwise convolution and a division.

    The weights are a power of two, which rounds nothing and keeps the sums in range.
    """
    attrs, (x,), y = pool.attrs_as(PoolAttrs), turned.inputs, turned.output
    channels, size = x.shape[1], math.prod(attrs.window)
    weight = 1 / power_of_two(size)
    weights = b.constant(np.full((channels, *attrs.window, 1), weight), x.dtype)
    inputs = [x, weights, b.constant(np.zeros(channels), x.dtype)]
    sums = Conv2dAttrs(
        strides=attrs.strides, padding=attrs.padding, dilation=(1, 1), groups=channels
    )
    fusion = replace(turned.fusion, macs=0)
    b.nodes.append(replace(turned, op="planar_conv2d", inputs=inputs, attrs=sums, fusion=fusion))
    counts = np.outer(pool_counts(pool, 1), pool_counts(pool, 2))
    divisor = weight * (size if counts_padding(pool) or (counts == size).all() else counts)
    if np.any(divisor != 1):
        y = b.binary("div", y, b.constant(divisor, x.dtype))
    return b.clip(y, *attrs.clamp) if attrs.clamp else y
