"""Quantized attention, a tile of its scores at a time."""

import numpy as np
import pytest

from tests.helpers import dsp, host
from tests.helpers.attention import in_integers
from tests.helpers.onnx_models import Net, quantized
from tvm_qcom import targets
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.graph import Graph
from tvm_qcom.schedules import hexagon

LONG = pytest.mark.long


@pytest.mark.parametrize(
    "target, shapes, dtype, constants",
    [
        ("hexagon", ((2, 1), 130, 520, 32, (2, 1, 1, 520)), "int8", []),
        ("hexagon", ((2,), 128, 480, 32, (480,)), "int16", []),
        pytest.param("hexagon-v66", ((5,), 150, 150, 24, (150, 150)), "int8", ["mask"], marks=LONG),
        pytest.param("hexagon-hmx", ((2,), 300, 512, 64, (2, 300, 512)), "int8", [], marks=LONG),
        pytest.param(
            "hexagon-v66", ((2, 4), 70, 95, 24, (2, 1, 70, 95)), "int16", ["keys"], marks=LONG
        ),
        pytest.param("hexagon-hmx", ((2,), 150, 512, 64, (2, 150, 512)), "int16", [], marks=LONG),
    ],
)
def test_tiles_give_the_same_integers(target, shapes, dtype, constants):
    rng = np.random.default_rng(0)
    graph = in_integers(rng, *shapes, dtype, constants)
    inputs = [dsp.random_array(rng, x.shape, x.dtype) for x in graph.inputs]
    ran = dsp.run(graph, inputs, targets.resolve(target)._replace(hvx_units=1))  # Tiles of 64 KiB.
    np.testing.assert_array_equal(ran.outputs[0], host.run(graph, inputs)[0])
    assert len(np.unique(ran.outputs[0])) > 50
    (softmax,) = (op for op in ran.ops if "softmax" in op["op"])
    assert len(softmax["steps"]) >= 3 and not ran.scalar_ops
    assert ("conv_hmx" in {op["schedule"] for op in ran.ops}) == target.endswith("hmx")


@pytest.mark.parametrize("target", ["hexagon", "hexagon-hmx"])
def test_constant_keys_and_values_are_packed_at_compile_time(target):
    rng = np.random.default_rng(0)
    graph = in_integers(rng, (3,), 256, 150, 40, (150,), constants=["keys", "values"])
    for product in (node for node in graph.nodes if node.op == "batch_matmul"):
        alone = Graph(product.inputs[:1], product.outputs, [product])
        program = hexagon.lower(alone, targets.resolve(target))
        assert bool(program.graph.nodes[-1].fusion.unit) == target.endswith("hmx")
        assert not [each for each in program.launches if "weights" in each.kernel.make.__name__]
    inputs = [dsp.random_array(rng, x.shape, x.dtype) for x in alone.inputs]
    inputs[0] = inputs[0] // 16  # So that few results saturate.
    (y,) = dsp.run(alone, inputs, target).outputs
    np.testing.assert_array_equal(y, host.run(alone, inputs)[0])
    assert len(np.unique(y)) > 50


@pytest.mark.parametrize("activations", ["QUInt8", "QUInt16"])
def test_no_buffer_holds_the_scores_of_a_quantized_onnx_model(activations):
    net = Net(21)
    scores = net.Mul(net.MatMul(net.input(2, 1, 640, 8), net.input(2, 1, 8, 640)), 0.3)
    masked = net.Reshape(net.Add(scores, net.input(2, 1, 1, 640)), [2, 640, 640])
    net.MatMul(net.Softmax(masked, axis=-1), net.input(2, 640, 8))
    graph = frontend.load(from_onnx(quantized(net.model(), "QDQ", [net.feeds], activations)))
    program = hexagon.lower(passes.simplify(graph), targets.resolve("hexagon"))
    largest = max(buffer.nbytes for launch in program.launches for buffer in launch.buffers)
    assert largest <= {"QUInt8": 256, "QUInt16": 320}[activations] << 10
    assert not [choice.reason for choice in program.choices if choice.reason]
