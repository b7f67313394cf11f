"""Quantized ONNX models become integer ops, each within one step of ONNX Runtime."""

import numpy as np
import pytest

from tests.helpers import host
from tests.helpers import onnx_models as models
from tests.helpers.onnx_models import Net
from tvm_qcom import targets
from tvm_qcom.compiler import frontend, passes, stages
from tvm_qcom.compiler.frontend.onnx import from_onnx


def imported(model):
    return frontend.load(from_onnx(model))


def float_ops(graph):
    nodes = [node for node in passes.simplify(graph).nodes if node.op != "check"]
    return [node.op for node in nodes if "float32" in (node.inputs[0].dtype, node.output.dtype)]


def check_each_op(model, feeds):
    layers, inputs, expected = models.layer_by_layer(imported(model), model, feeds)
    models.assert_within_one_step(layers, host.run(passes.simplify(layers), inputs), expected)


def every_layer():
    net = Net()
    x = net.Clip(net.conv(net.input(1, 4, 9, 9), 4, 8, 3), 0.0, 6.0)
    y = net.LeakyRelu(net.conv(x, 8, 8, 3, groups=8), alpha=0.1)
    x = net.Add(x, net.Mul(y, net.Sigmoid(net.GlobalAveragePool(y))))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    x = net.Concat(net.MaxPool(x, **window), net.AveragePool(y, **window), axis=1)
    x = net.Resize(net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1]), None, [1.0, 1, 2, 2])
    x = net.Reshape(net.Transpose(net.conv(x, 16, 6, 1, 2, groups=2), perm=[0, 2, 3, 1]), [36, 6])
    x = net.MatMul(net.Transpose(x), net.MatMul(x, net.random(6, 5)))
    return net.model(net.Softmax(net.Gemm(x, net.random(7, 5) / 99, net.random(7), transB=1)))


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("QDQ", {"activations": "QInt8", "per_channel": True}),
        ("QDQ", {"weights": "QUInt8", "extra_options": {"AddQDQPairToWeight": True}}),
        ("QOperator", {"per_channel": True}),
        ("QOperator", {"activations": "QInt8"}),
    ],
)
def test_what_onnx_runtime_quantizes_is_integer_from_end_to_end(form, options):
    feeds = models.random_feeds(model := every_layer())
    model = models.quantized(model, form, [feeds], **options)
    assert float_ops(imported(model)) == ["quantize", "dequantize"]
    check_each_op(model, feeds)


def real(net, x, scale=0.05, zero_point=3, dtype="int8", **attrs):
    return net.DequantizeLinear(x, scale, np.full(np.shape(scale), zero_point, dtype), **attrs)


def test_other_ops_between_dequantize_and_quantize():
    net = Net(opset=21)
    x, y = (real(net, net.input(1, 4, 5, 6, dtype="int8"), scale) for scale in (0.03, 0.02))
    w = real(net, net.random(4, 3, 3, 3, dtype="int8"), [0.001, 0.002, 0.003], 0, axis=1)
    depthwise = real(net, net.random(4, 1, 3, 3, dtype="int8"), 0.003, 0)
    silenced = real(net, net.random(2, 4, 1, 1, dtype="int8"), [1e-3, 1e-9], 0, axis=0)
    gamma = real(net, np.int8([100, -30, 0, 1]), 0.02, 0)
    results = [
        net.HardSwish(x),
        net.Mul(x, net.Sigmoid(net.Mul(x, 1.7))),
        net.Relu(x),
        net.Relu(net.Sub(x, y)),
        net.Max(x, y),
        net.PRelu(x, real(net, net.random(4, 1, 1, dtype="int8"), 0.01)),
        net.ConvTranspose(x, w, net.random(3), strides=[2, 2]),
        net.ConvTranspose(x, depthwise, strides=[2, 2], group=4),
        net.Resize(x, None, None, [1, 4, 23, 37], mode="linear"),
        net.Conv(x, silenced, [0.5, -1.0], kernel_shape=[1, 1]),
        net.Relu(net.BatchNormalization(x, gamma, net.random(4), net.random(4), [1.0, 2, 3, 4])),
        net.Div(net.Sub(net.Flatten(y), net.random(120)), 3.0),
        net.ReduceMean(x, [2, 3], keepdims=0),
        net.MaxPool(net.Relu(net.Conv(x, depthwise, group=4)), kernel_shape=[2, 2]),
        net.Concat(net.Tanh(x), net.Slice(y, [1], [3], [1]), axis=1),
        net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"),
    ]
    for result in results:
        net.QuantizeLinear(result, 0.025, np.uint8(100))
    net.ArgMax(x, axis=1)
    assert float_ops(imported(net.model())) == []
    check_each_op(net.model(), net.feeds)


@pytest.mark.parametrize("scale", [0.03, 0.004])
def test_a_signed_or_rescaled_bilinear_resize_has_vector_code(scale):
    net = Net(opset=21)
    x = real(net, net.input(1, 4, 5, 6, dtype="int8"), 0.03, 3)
    net.QuantizeLinear(net.Resize(x, None, None, [1, 4, 23, 37], mode="linear"), scale, np.int8(3))
    graph = passes.simplify(imported(net.model()))
    program = stages.schedule(graph, targets.resolve("hexagon"), "fp32")
    assert not [choice.reason for choice in program.choices if choice.reason]
    check_each_op(net.model(), net.feeds)


def check_outputs(net, tolerance):
    graph = passes.simplify(imported(net.model()))
    expected = models.reference(net.model(), net.feeds)
    for name, ours in zip(expected, host.run(graph, net.feeds.values()), strict=True):
        limit = tolerance * np.abs(expected[name]).max()
        np.testing.assert_allclose(ours, expected[name], 0, limit, err_msg=name, strict=True)
    return [node for node in graph.nodes if node.macs]


def test_a_product_with_a_float_result_is_still_summed_in_integers():
    net = Net()
    x = real(net, net.input(1, 4, 5, 6, dtype="int8"))
    w = real(net, net.random(3, 4, 3, 3, dtype="int8"), [0.01, 0.02, 0.03], 0, axis=0)
    net.Conv(x, w, net.random(3), pads=[1] * 4)
    net.MatMul(x, real(net, net.input(4, 6, 2, dtype="uint8"), 0.1, 120, "uint8"))
    assert [node.output.dtype for node in check_outputs(net, 1e-5)] == ["int32"] * 2


def test_a_layer_of_which_only_the_weights_are_quantized_runs_in_float():
    net = Net()
    net.MatMul(net.input(3, 8), real(net, net.random(8, 4, dtype="int8")))
    (node,) = check_outputs(net, 1e-5)
    assert node.inputs[1].data.dtype == "float32"


def test_integer_products_with_fixed_and_changing_zero_points():
    net = Net()
    x, zero = net.input(1, 2, 4, 5, dtype="uint8"), net.feed(np.uint8(77))
    for x_zero in (None, np.uint8(9), zero):
        net.MatMulInteger(x, net.random(5, 3, dtype="int8") // 2, x_zero, np.int8([1, -2, 0]))
        net.MatMulInteger(x, net.input(2, 5, 3, dtype="uint8"), x_zero, zero)
        net.ConvInteger(x, net.random(3, 2, 3, 3, dtype="uint8"), x_zero, np.uint8(5), pads=[1] * 4)
    assert {node.inputs[0].dtype for node in check_outputs(net, 0)} == {"uint8"}


@pytest.mark.parametrize("offset", [0, 9, -9])
def test_dynamic_quantization(offset):
    net = Net()
    net.DynamicQuantizeLinear(net.feed(net.random(6, 7) + offset), outputs=3)
    check_outputs(net, 1e-6)
