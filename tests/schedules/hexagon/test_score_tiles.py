"""8-bit attention, a tile of its scores at a time."""

import numpy as np
import pytest

from tests.helpers import dsp, host
from tests.helpers.attention import in_int8
from tests.helpers.onnx_models import Net, quantized
from tvm_qcom import targets
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.schedules import hexagon


@pytest.mark.parametrize(
    "target, shapes, constant_mask",
    [
        ("hexagon", ((2, 1), 130, 520, 32, (2, 1, 1, 520)), False),
        pytest.param("hexagon-v66", ((5,), 150, 150, 24, (150, 150)), True, marks=pytest.mark.long),
        pytest.param(
            "hexagon-hmx", ((2,), 300, 512, 64, (2, 300, 512)), False, marks=pytest.mark.long
        ),
    ],
)
def test_tiles_give_the_same_integers(target, shapes, constant_mask):
    rng = np.random.default_rng(0)
    graph = in_int8(rng, *shapes, constant_mask=constant_mask)
    inputs = [dsp.random_array(rng, x.shape, x.dtype) for x in graph.inputs]
    ran = dsp.run(graph, inputs, targets.resolve(target)._replace(hvx_units=1))  # Tiles of 64 KiB.
    np.testing.assert_array_equal(ran.outputs[0], host.run(graph, inputs)[0])
    assert len(np.unique(ran.outputs[0])) > 50
    (softmax,) = (op for op in ran.ops if op["op"] == "softmax")
    assert len(softmax["steps"]) >= 3 and not ran.scalar_ops
    assert ("conv_hmx" in {op["schedule"] for op in ran.ops}) == target.endswith("hmx")


def test_no_buffer_holds_the_scores_of_a_quantized_onnx_model():
    net = Net()
    scores = net.Mul(net.MatMul(net.input(2, 1, 640, 8), net.input(2, 1, 8, 640)), 0.3)
    masked = net.Reshape(net.Add(scores, net.input(2, 1, 1, 640)), [2, 640, 640])
    net.MatMul(net.Softmax(masked, axis=-1), net.input(2, 640, 8))
    graph = frontend.load(from_onnx(quantized(net.model(), "QDQ", [net.feeds])))
    launches = hexagon.lower(passes.simplify(graph), targets.resolve("hexagon")).launches
    assert max(buffer.nbytes for launch in launches for buffer in launch.buffers) <= 256 << 10
