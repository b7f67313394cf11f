"""The parts that set detection models apart, as PyTorch exports them, with random weights."""

import numpy as np
from onnx import TensorProto

from tests.helpers.onnx_models import Net

BOOL, FLOAT, INT64 = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.INT64


def _linear(net, x, inputs, outputs):
    return net.Add(net.MatMul(x, net.random(inputs, outputs) / inputs**0.5), net.random(outputs))


def _cut(net, x, start, end, axis=-1, step=1):
    return net.Slice(x, [start], [end], [axis], [step])


def detr(size=12):
    """The sine position embedding, from a mask of the image's padding, and the boxes' decoding."""
    net = Net(opset=17)
    given = np.ones((1, 4 * size, 4 * size), "int64")
    given[:, -9:] = 0
    small = net.Resize(
        net.Unsqueeze(net.Cast(net.feed(given), to=FLOAT), [0]), None, None, [1, 1, size, size]
    )
    mask = net.Gather(net.Cast(small, to=BOOL), 0)
    periods, parts = 1e4 ** (np.arange(16) // 2 / 8), []
    for axis in (1, 2):
        counts = net.CumSum(net.Cast(net.Not(net.Not(mask)), to=FLOAT), axis)
        turns = net.Div(counts, net.Add(_cut(net, counts, -1, size, axis), 1e-6))
        angles = net.Div(net.Unsqueeze(net.Mul(turns, 2 * np.pi), [3]), periods)
        waves = net.Sin(_cut(net, angles, 0, 16, 3, 2)), net.Cos(_cut(net, angles, 1, 16, 3, 2))
        pairs = net.Concat(*(net.Unsqueeze(wave, [4]) for wave in waves), axis=4)
        parts.append(net.Reshape(pairs, [1, size * size, 16]))
    x = net.Add(net.Concat(*parts, axis=2), net.input(1, size * size, 32))
    ignored = net.Reshape(net.Not(mask), [1, 1, -1])
    scores = net.Where(
        ignored, -np.inf, net.MatMul(net.random(1, 10, 32) / 4, net.Transpose(x, perm=[0, 2, 1]))
    )
    queries = net.MatMul(net.Softmax(scores), x)
    net.ArgMax(_cut(net, net.Softmax(_linear(net, queries, 32, 12)), 0, -1), axis=-1, keepdims=0)
    centres, sizes = net.Split(net.Sigmoid(_linear(net, queries, 32, 4)), axis=-1, outputs=2)
    halves = net.Mul(sizes, 0.5)
    net.Concat(net.Sub(centres, halves), net.Add(centres, halves), axis=-1)
    return net


def rt_detr(sides=(8, 4), queries=20, heads=2, classes=5):
    """The choice of queries, a layer of deformable attention, and the post-processing."""
    net, width, levels, cells = Net(opset=17), 32 * heads, len(sides), np.square(sides)
    memory = net.input(1, cells.sum(), width)
    best = net.ReduceMax(_linear(net, memory, width, classes), axes=[-1], keepdims=0)
    chosen = net.Unsqueeze(net.TopK(best, [queries], axis=1, outputs=2)[1], [-1])
    x = net.GatherElements(memory, net.Tile(chosen, [1, 1, width]), axis=1)
    anchors = net.GatherElements(
        _linear(net, memory, width, 4), net.Tile(chosen, [1, 1, 4]), axis=1
    )
    boxes = net.Sigmoid(anchors)
    centres, sizes = net.Split(net.Reshape(boxes, [1, -1, 1, 1, 1, 4]), axis=-1, outputs=2)
    offsets = net.Reshape(_linear(net, x, width, heads * levels * 8), [1, -1, heads, levels, 4, 2])
    grids = net.Sub(net.Mul(net.Add(centres, net.Mul(net.Div(offsets, 8.0), sizes)), 2.0), 1.0)
    samples = []
    for level, value in enumerate(net.Split(memory, cells, axis=1, outputs=levels)):
        image = net.Reshape(net.Transpose(value, perm=[0, 2, 1]), [heads, 32, sides[level], -1])
        grid = net.Transpose(net.Gather(grids, level, axis=3), perm=[0, 2, 1, 3, 4])
        samples.append(net.GridSample(image, net.Reshape(grid, [heads, -1, 4, 2])))
    shares = net.Softmax(
        net.Reshape(_linear(net, x, width, heads * levels * 4), [1, queries, heads, -1])
    )
    shares = net.Reshape(net.Transpose(shares, perm=[0, 2, 1, 3]), [heads, 1, queries, -1])
    mixed = net.ReduceSum(net.Mul(net.Concat(*samples, axis=-1), shares), [-1], keepdims=0)
    x = net.Transpose(net.Reshape(mixed, [1, width, -1]), perm=[0, 2, 1])
    odds = net.Div(net.Clip(boxes, 1e-5), net.Clip(net.Sub(1.0, boxes), 1e-5))
    boxes = net.Sigmoid(net.Add(_linear(net, x, width, 4), net.Log(odds)))
    image_size = net.Cast(net.Tile(net.feed([[640, 480]]), [1, 2]), to=FLOAT)
    scores = net.Flatten(net.Sigmoid(_linear(net, x, width, classes)))
    _, places = net.TopK(scores, [queries], outputs=2)
    rows = net.Div(places, classes)
    net.Sub(places, net.Mul(rows, classes)), net.Mod(places, classes)
    picks = net.Expand(net.Unsqueeze(rows, [-1]), [1, queries, 4])
    net.GatherElements(net.Mul(boxes, image_size), picks, axis=1)
    return net


def yolo(sides=(8, 4), classes=5):
    """YOLOv8's head, whose box sides are distributions, and YOLOv10's choice of the best boxes."""
    net, cells = Net(opset=17), sum(side * side for side in sides)
    maps = [net.conv(net.input(1, 32, side, side), 32, 64 + classes, 1) for side in sides]
    joined = net.Concat(*(net.Reshape(x, [1, 64 + classes, -1]) for x in maps), axis=2)
    bins, logits = net.Split(joined, [64, classes], axis=1, outputs=2)
    bins = net.Softmax(net.Transpose(net.Reshape(bins, [1, 4, 16, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = net.Reshape(net.Conv(bins, np.arange(16.0).reshape(1, 16, 1, 1)), [1, 4, -1])
    anchors = net.random(1, 2, cells)
    low, high = (
        net.Sub(anchors, _cut(net, sides, 0, 2, 1)),
        net.Add(anchors, _cut(net, sides, 2, 4, 1)),
    )
    boxes = net.Concat(net.Div(net.Add(low, high), 2.0), net.Sub(high, low), axis=1)
    rows = net.Transpose(
        net.Concat(net.Mul(boxes, net.random(1, cells)), net.Sigmoid(logits), axis=1),
        perm=[0, 2, 1],
    )
    _, places = net.TopK(net.Flatten(_cut(net, rows, 4, 4 + classes)), [10], outputs=2)
    places = net.Unsqueeze(places, [-1])
    picks = net.Tile(net.Div(places, classes), [1, 1, 4])
    labels = net.Cast(net.Mod(places, classes), to=FLOAT)
    net.Concat(net.GatherElements(_cut(net, rows, 0, 4), picks, axis=1), labels, axis=-1)
    return net


def mask_rcnn(count=6, classes=5, channels=32):
    """The choice of a pyramid's level for each box, RoiAlign, the box head and the mask head."""
    net = Net(opset=17)
    corners = net.rng.uniform(0, 60, (count, 2))
    boxes = net.feed(np.hstack([corners, corners + net.rng.uniform(4, 60, (count, 2))]).astype("f"))
    sizes = net.Sub(_cut(net, boxes, 2, 4), _cut(net, boxes, 0, 2))
    sides = net.Sqrt(net.Mul(net.Gather(sizes, 0, axis=1), net.Gather(sizes, 1, axis=1)))
    octaves = net.Floor(net.Add(net.Div(net.Log(net.Div(sides, 28.0)), np.log(2)), 3.000001))
    levels = net.Sub(net.Cast(net.Clip(octaves, 2.0, 3.0), to=INT64), 2)
    attrs = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    fine, coarse = (
        net.RoiAlign(
            net.input(1, channels, side, side),
            boxes,
            [0] * count,
            spatial_scale=side / 128,
            **attrs,
        )
        for side in (32, 16)
    )
    x = net.Where(net.Reshape(net.Equal(levels, 0), [-1, 1, 1, 1]), fine, coarse)
    hidden = net.Relu(_linear(net, net.Flatten(x), channels * 49, 64))
    scores = net.Softmax(_linear(net, hidden, 64, classes))
    labels = net.Add(net.ArgMax(_cut(net, scores, 1, classes), axis=1, keepdims=0), 1)
    grown = net.Mul(net.Exp(net.Min(_linear(net, hidden, 64, 2), 4.135)), sizes)
    is_wide, is_tall = (net.GreaterOrEqual(net.Gather(grown, i, axis=1), 9.0) for i in (0, 1))
    net.Or(net.And(is_wide, is_tall), net.Not(net.Less(labels, 3)))
    net.Max(net.Cast(net.Ceil(sizes), to=INT64), 1)
    x = net.Relu(net.ConvTranspose(x, net.random(channels, 32, 2, 2) / 8, strides=[2, 2]))
    masks = net.Reshape(net.Sigmoid(net.conv(x, 32, classes, 1)), [-1, 14, 14])
    net.Gather(masks, net.Add(labels, np.arange(count) * classes))
    return net


DETECTORS = {make.__name__: make for make in (detr, rt_detr, yolo, mask_rcnn)}
