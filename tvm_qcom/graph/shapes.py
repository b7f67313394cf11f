"""For each op, a cheap test of whether a node's shapes agree with each other and its attributes."""

import numpy as np

from tvm_qcom.graph import attributes
from tvm_qcom.graph.cells import CELLS, PEEPHOLES
from tvm_qcom.graph.ir import Node
from tvm_qcom.support.frames import Frame

Shape = tuple[int, ...]


def _shapes(node: Node) -> list[Shape]:
    return [tensor.shape for tensor in (*node.inputs, node.output)]


def _without(shape: Shape, *axes: int) -> Shape:
    gone = {axis % len(shape) for axis in axes}
    return tuple(size for axis, size in enumerate(shape) if axis not in gone)


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def unchecked(node: Node) -> bool:
    return True


def same(node: Node) -> bool:
    return node.inputs[0].shape == node.output.shape


def zipped(node: Node) -> bool:
    *inputs, output = _shapes(node)
    return _broadcast(*inputs) == output


def broadcast(node: Node) -> bool:
    return _broadcast(*_shapes(node)) == node.output.shape


def rows(node: Node) -> bool:
    x, *parameters, output = _shapes(node)
    return x == output and all(shape == x[-1:] for shape in parameters)


def image(node: Node) -> bool:
    x, y = _shapes(node)
    return len(x) == len(y) == 4 and (x[0], x[3]) == (y[0], y[3])


def frame(node: Node) -> bool:
    x, y = _shapes(node)
    attrs = node.attrs_as(attributes.FrameAttrs)
    is_frame = len(x) > 1 and Frame.with_shape(x, attrs.format).shape == x
    return is_frame and len(y) == 4 and (y[0], y[3]) == (1, len(attrs.gains))


def convolution(node: Node) -> bool:
    x, w, bias, y = _shapes(node)
    groups = node.attrs.groups if isinstance(node.attrs, attributes.Conv2dAttrs) else 1
    if not len(x) == len(w) == len(y) == 4:
        return False
    return x[0] == y[0] and x[3] == w[3] * groups and bias == w[:1] == y[3:]


def dense(node: Node) -> bool:
    x, w, bias, y = _shapes(node)
    return x[:-1] == y[:-1] and w == y[-1:] + x[-1:] and bias == y[-1:]


def block_dense(node: Node) -> bool:
    (x, bias, y), weights = _shapes(node), node.attrs_as(attributes.BlockAttrs).weights
    return x[:-1] == y[:-1] and weights.shape == y[-1:] + x[-1:] and bias == y[-1:]


def block_gather(node: Node) -> bool:
    (indices, y), weights = _shapes(node), node.attrs_as(attributes.BlockAttrs).weights
    return y == (*indices, weights.shape[1])


def batch_matmul(node: Node) -> bool:
    a, b, y = _shapes(node)
    if min(len(a), len(b)) < 2:
        return False
    depth, columns = b[-2:]
    if node.attrs_as(attributes.MatmulAttrs).transpose_b:
        depth, columns = columns, depth
    return a[-1] == depth and y[-2:] == (a[-2], columns) and y[:-2] == _broadcast(a[:-2], b[:-2])


def join_sums(node: Node) -> bool:
    *sums, bias, y = _shapes(node)
    planes = len(node.attrs_as(attributes.JoinAttrs).shifts) // len(sums)
    wanted = y if planes == 1 else (y[0], y[1] * planes, *y[2:])
    return bias == y[-1:] and all(shape == wanted for shape in sums)


def attention(node: Node) -> bool:
    query, keys, values, mask, position, y = _shapes(node)
    if any(len(shape) != 4 or 0 in shape for shape in (query, keys, values, mask)):
        return False
    (batch, heads, _, depth), (_, key_heads, length, channels) = query, values
    is_transposed = node.attrs_as(attributes.AttentionAttrs).transposed_keys
    scores = (*query[:3], length)
    return (
        keys == (batch, key_heads, *((depth, length) if is_transposed else (length, depth)))
        and (values[0], heads % key_heads) == (batch, 0)
        and _broadcast(mask, scores) == scores
        and position in ((), (batch,))
        and y == (*query[:3], channels)
    )


def rotate(node: Node) -> bool:
    x, cos, sin, y = _shapes(node)
    if x != y or cos != sin or len(cos) != len(x) or not x:
        return False
    return _broadcast(x[:-1], cos[:-1]) == x[:-1] and 0 < 2 * cos[-1] <= x[-1]


def recurrent(node: Node) -> bool:
    gates, slots, phases = CELLS[node.attrs_as(attributes.RecurrentAttrs).cell]
    directions, batch, steps, _, size = node.inputs[0].shape
    return _shapes(node) == [
        (directions, batch, steps, gates, size),
        (directions, gates, size, size),
        (directions, gates, size),
        (directions, PEEPHOLES, size),
        (directions, batch, slots, size),
        (directions, batch, 1 + steps * len(phases), slots, size),
    ]


def _is_reduced(node: Node, axes: Shape) -> bool:
    x, y = _shapes(node)
    return y in (_without(x, *axes), tuple(1 if i in axes else size for i, size in enumerate(x)))


def reduce(node: Node) -> bool:
    axes = node.attrs_as(attributes.ReduceAttrs).axes
    valid = [axis for axis in range(len(node.inputs[0].shape)) if axis in axes]
    return list(axes) == valid and _is_reduced(node, axes)


def arg_reduce(node: Node) -> bool:
    axis = node.attrs_as(attributes.AxisAttrs).axis % len(node.inputs[0].shape)
    return _is_reduced(node, (axis,))


def top_k(node: Node) -> bool:
    (x, y), axis = _shapes(node), node.attrs_as(attributes.AxisAttrs).axis
    return _without(x, axis) == _without(y, axis) and 0 < y[axis] <= x[axis]


def suppress(node: Node) -> bool:
    boxes, (images, classes, size), limits, y = _shapes(node)
    count = node.attrs_as(attributes.SuppressAttrs).count
    return (boxes, limits, y) == ((images, size, 4), (2,), (3, images * classes * count))


def pad(node: Node) -> bool:
    (x, y), attrs = _shapes(node), node.attrs_as(attributes.PadAttrs)
    if not len(x) == len(attrs.before) == len(attrs.after):
        return False
    return y == tuple(map(sum, zip(attrs.before, x, attrs.after, strict=True)))


def concat(node: Node) -> bool:
    (*parts, y), axis = _shapes(node), node.attrs_as(attributes.AxisAttrs).axis
    alike = all(_without(part, axis) == _without(y, axis) for part in parts)
    return alike and sum(part[axis] for part in parts) == y[axis]


def slice_(node: Node) -> bool:
    (x, y), attrs = _shapes(node), node.attrs_as(attributes.SliceAttrs)
    if not len(x) == len(y) == len(attrs.begin) == len(attrs.strides):
        return False
    return not node.output.size or all(
        0 <= begin < size and 0 <= begin + (count - 1) * stride < size
        for size, count, begin, stride in zip(x, y, attrs.begin, attrs.strides, strict=True)
    )


def reshape(node: Node) -> bool:
    return node.inputs[0].size == node.output.size


def transpose(node: Node) -> bool:
    (x, y), perm = _shapes(node), node.attrs_as(attributes.TransposeAttrs).perm
    return sorted(perm) == list(range(len(x))) and y == tuple(x[axis] for axis in perm)


def gather(node: Node) -> bool:
    x, indices, y = _shapes(node)
    axis = node.attrs_as(attributes.AxisAttrs).axis % len(x)
    return y == x[:axis] + indices + x[axis + 1 :]


def update_rows(node: Node) -> bool:
    x, rows, position, y = _shapes(node)
    axis = node.attrs_as(attributes.AxisAttrs).axis % len(x)
    if len(rows) != len(x) or _without(rows, axis) != _without(x, axis):
        return False
    has_positions = position == () or (axis > 0 and position == x[:1])
    return x == y and 0 < rows[axis] <= x[axis] and has_positions


def scatter(node: Node) -> bool:
    x, indices, updates, y = _shapes(node)
    return x == y and len(x) == 3 and x[:1] == indices[:-1] and updates == (*indices, x[2])


def resample(node: Node) -> bool:
    x, indices, weights, y = _shapes(node)
    axis = node.attrs_as(attributes.AxisAttrs).axis % len(x)
    return _without(x, axis) == _without(y, axis) and indices == weights == (indices[0], y[axis])


def grid_sample(node: Node) -> bool:
    x, grid, y = _shapes(node)
    return len(x) == len(y) and (x[0], x[-1]) == (y[0], y[-1]) and grid == (*y[:-1], len(x) - 2)


def roi_align(node: Node) -> bool:
    x, boxes, images, y = _shapes(node)
    return len(x) == len(y) == 4 and x[3] == y[3] and (boxes, images) == ((y[0], 4), y[:1])
