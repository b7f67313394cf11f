"""Seeded sweeps of ONNX's float ops against ONNX Runtime. Each test is one model of many ops."""

import itertools

import numpy as np
import pytest

from tests.helpers.onnx_models import Net, checked_graph


def check(net, *, tir=()):
    graph = checked_graph(net)
    assert {node.label for node in graph.nodes if node.op == "tir"} == set(tir)


def padding(rng, kernel):
    mode = rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    pads = [int(rng.integers(size)) for size in kernel * 2]
    return {"pads": pads} if mode == "NOTSET" else {"auto_pad": str(mode)}


def windows(net, count):
    """Inputs of one to three spatial axes, each with a kernel and the attributes to move it."""
    for rank in itertools.islice(itertools.cycle([2, 3, 2, 1, 3]), count):
        kernel = net.rng.integers(1, 4, rank).tolist()
        strides = [int(net.rng.integers(1, size + 1)) for size in kernel]
        x = net.input(net.rng.integers(1, 3), 4, *net.rng.integers(7, 11, rank))
        yield x, kernel, {"strides": strides, **padding(net.rng, kernel)}


def test_convolutions():
    net = Net()
    for (x, kernel, attrs), groups in zip(windows(net, 15), itertools.cycle([1, 1, 2, 4])):
        if "pads" in attrs:
            attrs["dilations"] = net.rng.integers(1, 3, len(kernel)).tolist()
        bias = net.random(8) if groups < 4 else None
        net.Conv(x, net.random(8, 4 // groups, *kernel), bias, group=groups, **attrs)
        extra = [stride - 1 for stride in attrs["strides"]]
        w = net.random(4, 8 // groups, *kernel)
        net.ConvTranspose(x, w, bias, group=groups, output_padding=extra, **attrs)
    net.ConvTranspose(
        net.input(1, 2, 3, 3), net.random(2, 1, 3, 3), strides=[2, 2], output_shape=[6, 8]
    )
    net.Conv(net.input(1, 2, 5, 5), net.input(3, 2, 2, 2), net.input(3))
    check(net)


def test_pools():
    net = Net(opset=19, seed=1)
    for x, kernel, attrs in windows(net, 12):
        ceil, count = net.rng.integers(0, 2, 2).tolist()
        attrs |= {"kernel_shape": kernel, "ceil_mode": ceil * ("pads" in attrs)}
        net.MaxPool(x, **attrs)
        net.AveragePool(x, count_include_pad=count, **attrs)
    net.GlobalAveragePool(x), net.GlobalMaxPool(x)
    check(net)


def test_resizes():
    net = Net(opset=19)
    x = net.input(1, 2, 4, 6)
    conventions = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    roundings = itertools.cycle(["floor", "round_prefer_floor", "ceil", "round_prefer_ceil"])
    for convention, mode in itertools.product(conventions, ["nearest", "linear"]):
        attrs = {"coordinate_transformation_mode": convention, "mode": mode}
        net.Resize(x, None, [1.0, 1, 2, 2], nearest_mode=next(roundings), **attrs)
        net.Resize(x, None, None, [1, 2, 7, 5], nearest_mode=next(roundings), **attrs)
    net.Resize(x, None, [1.0, 1, 1.7, 0.6], mode="cubic", exclude_outside=1)
    net.Resize(x, None, None, [2, 4], axes=[2, 3], mode="linear", antialias=1, exclude_outside=1)
    net.Resize(net.input(1, 2, 5), None, [1.0, 1, 3], mode="linear")
    check(net)


def test_arithmetic():
    net = Net(opset=20)
    x, row, whole = net.input(2, 3, 4), net.input(4), net.input(3, 4, dtype="int16")
    for op in ["Relu", "Sigmoid", "Tanh", "Erf", "HardSwish", "HardSigmoid", "Softplus", "Gelu"]:
        getattr(net, op)(x)
    for op in ["Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu"]:
        getattr(net, op)(x, row)
    net.LeakyRelu(x), net.Elu(x, alpha=0.5), net.Celu(x, alpha=2.0), net.Mish(x), net.Neg(x)
    net.Gelu(x, approximate="tanh"), net.Clip(x, None, 0.5), net.Sum(x, row, x), net.Pow(x, 3)
    net.Div(net.Cast(whole, to=6), np.int32(-7))
    for op in ["Mean", "Sum", "Max", "Min", "Prod", "L2"]:
        getattr(net, f"Reduce{op}")(x, [0, -1], keepdims=len(op) % 2)
    net.ArgMax(x, axis=1, keepdims=0), net.Softmax(x, axis=1), net.LogSoftmax(x)
    net.LpNormalization(x, axis=1)
    check(net)


def test_products_and_normalizations():
    net = Net()
    x, matrix, vector = net.input(2, 3, 4, 5), net.input(4, 5), net.random(3)
    net.MatMul(x, net.random(5, 2)), net.MatMul(x, net.input(3, 5, 2)), net.MatMul(x, net.random(5))
    net.MatMul(net.random(4), x), net.Einsum(x, matrix, equation="abij,kj->kbai")
    net.Gemm(matrix, net.random(3, 5), vector, transB=1)
    net.Gemm(matrix, net.random(4, 3), net.random(5, 3), transA=1, alpha=0.5, beta=2.0)
    net.Gemm(matrix, net.input(5, 3), [1.5])
    net.BatchNormalization(x, vector, -vector, vector / 2, abs(vector))
    net.InstanceNormalization(x, vector, -vector)
    net.LayerNormalization(x, net.random(4, 5), net.random(4, 5), axis=2, outputs=3)
    check(net)


def test_moves():
    net = Net(opset=19)
    x = net.input(2, 4, 6, 6)
    net.Reshape(x, [0, -1, 3]), net.Flatten(x, axis=-1), net.Transpose(x), net.Identity(x)
    net.Squeeze(net.Unsqueeze(x, [-1, 1]), [1]), net.Concat(x, net.random(2, 1, 6, 6), axis=-3)
    net.Split(x, axis=2, num_outputs=3, outputs=3), net.Split(x, [1, 3], axis=1, outputs=2)
    net.Slice(x, [-1, 1], [-(2**63), 2**63 - 1], [3, 1], [-2, 2])
    net.Gather(x, -1, axis=1), net.Gather(x, net.feed([[-1, 2], [0, 5]]), axis=2)
    for mode in ["constant", "reflect", "edge", "wrap"]:
        net.Pad(x, [1, 0, 2, 3], 1.5, [2, 3], mode=mode)
    net.Pad(x, [0, -1, 0, 1, 0, 0, -2, 0]), net.Expand(net.input(3, 1), [2, 1, 4]), net.Dropout(x)
    net.DepthToSpace(x, blocksize=2, mode="CRD"), net.SpaceToDepth(x, blocksize=3)
    net.Where(net.Greater(x, 0.0), x, net.Tile(net.input(1, 2, 1, 3), [1, 2, 6, 2]))
    net.ConcatFromSequence(net.SplitToSequence(x, axis=1, keepdims=0), axis=-1, new_axis=1)
    net.SequenceAt(net.SplitToSequence(x, 4, axis=2), 1)
    check(net)


def test_rankings_and_scans():
    net = Net()
    x = net.input(3, 5)
    net.TopK(x, [2], outputs=2), net.CumSum(x, 1)
    check(net)


@pytest.mark.parametrize("opset", [7, 10])
def test_old_opsets(opset):
    net = Net(opset)
    x = net.input(1, 2, 3, 4)
    net.Softmax(x), net.Clip(x, min=-0.5), net.ReduceSum(x, axes=[1]), net.Squeeze(x, axes=[0])
    (
        net.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0),
        net.Split(x, axis=3, split=[1, 3], outputs=2),
    )
    if opset == 7:
        net.Slice(x, starts=[1], ends=[99], axes=[2]), net.Upsample(x, scales=[1.0, 1, 2, 3])
    else:
        net.Resize(x, [1.0, 1, 2, 2], mode="linear"), net.Resize(x, [1.0, 1, 0.7, 0.6])
    check(net)
