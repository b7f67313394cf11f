"""Random one-op integer graphs, and their answers from NumPy.

The rounding rules come from the package; the TFLite tests hold those against LiteRT.
"""

import itertools

import numpy as np

from tests.helpers import dsp, sweep
from tests.helpers.dsp import random_array
from tvm_qcom.graph import Graph, Node, Quant, Tensor, arithmetic, constant, fixed_point
from tvm_qcom.graph.ops import OPS

INPUT_SCALE = 0.03
_names = (f"t{number}" for number in itertools.count())


def tensor(shape, dtype, scale=None, zero_point=0):
    quant = None if scale is None else sweep.quant(scale, zero_point)
    return Tensor(next(_names), tuple(map(int, shape)), dtype, quant)


def one_op(op, inputs, output, **attrs):
    node = Node(op, inputs, [output], OPS[op].make_attrs(**attrs), next(_names))
    return Graph([t for t in inputs if t.data is None], [output], [node])


def linear(
    rng, op, x_shape, w_shape, y_shape, *, dtype="int8", weights="int8", raw=False, relu=False,
    per_channel=True, asymmetric=False, constant_weights=True, rounding="twice", **attrs,
):  # fmt: skip
    """A convolution or matmul whose scales spread its results over the output's range."""
    x = tensor(x_shape, dtype, INPUT_SCALE, random_array(rng, (), dtype))
    count = w_shape[0] if per_channel and op != "batch_matmul" else 1
    scales = np.float32(rng.uniform(0.002, 0.02, count))
    centre = 128 * (weights == "uint8")
    points = centre + asymmetric * rng.integers(-100, 100, count)
    quant = Quant(tuple(map(float, scales)), tuple(map(int, points)), 0 if count > 1 else None)
    data = random_array(rng, w_shape, weights) if constant_weights else None
    inputs = [x, Tensor(next(_names), tuple(w_shape), weights, quant, data)]
    if op != "batch_matmul":
        inputs.append(constant(next(_names), rng.integers(-3000, 3000, w_shape[0], np.int32)))
    y = tensor(y_shape, "int32")
    if raw and relu:
        attrs["clamp"] = (0, 20000)
    graph = one_op(op, inputs, y, rounding=rounding, **attrs)
    if not raw:
        (sums,) = expected(graph, {t: random_array(rng, t.shape, t.dtype) for t in graph.inputs})
        scale, point = (
            np.abs(sums * x.scale * scales).max() / 150,
            random_array(rng, (), dtype) // 2,
        )
        y.dtype, y.quant = dtype, tensor((), dtype, scale, point).quant
        ends = y.zero_point, min(y.zero_point + 90, np.iinfo(dtype).max)
        if relu:
            graph.nodes[0] = graph.nodes[0].with_attrs(clamp=ends)
    return graph


def conv(
    rng, x_shape, outputs, window=(1, 1), strides=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0),
    groups=1, **options,
):  # fmt: skip
    size = [
        (x_shape[i + 1] + padding[i] + padding[i + 2] - (window[i] - 1) * dilation[i] - 1)
        // strides[i] + 1
        for i in (0, 1)
    ]  # fmt: skip
    shapes = x_shape, (outputs, *window, x_shape[3] // groups), (x_shape[0], *size, outputs)
    attrs = {"strides": strides, "dilation": dilation, "padding": padding, "groups": groups}
    return linear(rng, "conv2d", *shapes, **attrs, **options)


def dense(rng, rows, depth, outputs, **options):
    return linear(rng, "dense", (rows, depth), (outputs, depth), (rows, outputs), **options)


def chained(*graphs):
    """One-op graphs in a row. Each input takes the quantization of the output that feeds it."""
    for first, second in itertools.pairwise(graphs):
        second.inputs[0].quant = first.outputs[0].quant
        first.nodes[0].outputs = second.inputs
    nodes = [graph.nodes[0] for graph in graphs]
    for before, node in itertools.pairwise(nodes):  # Keep the results spread over their range.
        y, grown = node.output, before.output.scale / INPUT_SCALE
        y.quant = tensor((), y.dtype, y.scale * grown / 2, y.zero_point).quant
    return Graph(graphs[0].inputs, graphs[-1].outputs, nodes)


def check(graphs, rng, target="hexagon", inputs=None):
    whole = dsp.side_by_side(graphs)
    inputs = inputs or {x: random_array(rng, x.shape, x.dtype) for x in whole.inputs}
    wanted = expected(whole, inputs)
    nodes = [whole.producers()[y] for y in whole.outputs]
    ran = dsp.run(whole, inputs.values(), target)
    wrong = [
        f"{node}: {np.mean(got != want):.1%} differ"
        for node, got, want in zip(nodes, ran.outputs, wanted, strict=True)
        if not np.array_equal(got, want)
    ]
    assert not wrong, "\n".join(wrong)
    assert not ran.scalar_ops
    assert sum(op["macs"] for op in ran.ops) == sum(node.macs for node in whole.nodes)
    return ran


def expected(graph, inputs):
    """The graph's outputs for a dictionary of input tensors and arrays."""
    values = dict(inputs)
    for node in graph.nodes:
        arrays = [values.get(t, t.data) for t in node.inputs]
        others = dict.fromkeys(("add", "sub", "mul"), arithmetic.combine)
        others |= {"max_pool2d": _max_pool, "concat": _concat, "table": _table}
        compute = others.get(node.op, _linear)
        values[node.output] = compute(node, *arrays)
    return [values[y] for y in graph.outputs]


def _table(node, x, entries):
    return entries[x.view(np.uint8)]


def _concat(node, *parts):
    return np.concatenate(parts, node.attrs.axis)


def _max_pool(node, x):
    top, left, bottom, right = node.attrs.padding
    sides = (0, 0), (top, bottom), (left, right), (0, 0)
    x = np.pad(x, sides, constant_values=np.iinfo(x.dtype).min)
    windows = np.lib.stride_tricks.sliding_window_view(x, node.attrs.window, (1, 2))
    return windows[:, :: node.attrs.strides[0], :: node.attrs.strides[1]].max((4, 5))


def _linear(node, x, w, bias=0):
    x = x.astype(np.float64) - node.inputs[0].zero_point
    w = w.astype(np.float64) - fixed_point.channel_parameters(node.inputs[1])[1]
    if node.op.startswith("conv2d"):
        sums = (_conv if node.op == "conv2d" else _transposed)(x, w, node.output.shape, node.attrs)
    else:
        sums = x @ (w.swapaxes(-1, -2) if node.op == "dense" or node.attrs.transpose_b else w)
    sums = sums.astype(np.int64) + bias
    if node.output.quant:
        multipliers = fixed_point.output_multipliers(node)
        sums = fixed_point.multiply(sums, multipliers, node.attrs.rounding)
    return np.clip(sums + node.output.zero_point, *fixed_point.output_range(node)).astype(
        node.output.dtype
    )


def _conv(x, w, shape, attrs):
    (top, left, bottom, right), groups = attrs.padding, attrs.groups
    (sy, sx), (dy, dx) = attrs.strides, attrs.dilation
    x, sums = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0))), 0
    for ky, kx in np.ndindex(w.shape[1:3]):
        tap = x[:, ky * dy :: sy, kx * dx :: sx][:, : shape[1], : shape[2]]
        tap = tap.reshape(-1, groups, w.shape[3]).swapaxes(0, 1)
        sums += tap @ w[:, ky, kx].reshape(groups, -1, w.shape[3]).swapaxes(1, 2)
    return sums.swapaxes(0, 1).reshape(shape)


def _transposed(x, w, shape, attrs):
    (sy, sx), (top, left) = attrs.strides, attrs.padding[:2]
    _, height, width, _ = x.shape
    full = np.zeros((len(x), height * sy + w.shape[1], width * sx + w.shape[2], len(w)))
    for ky, kx in np.ndindex(w.shape[1:3]):
        full[:, ky::sy, kx::sx][:, :height, :width] += x @ w[:, ky, kx].T
    return full[:, top:, left:][:, : shape[1], : shape[2]]
