"""3-D convolutions and pools become the graph's 2-D ops, and so run as kernels on both backends."""

import numpy as np
import pytest
from tvm.relax.op import nn

import tvm_qcom
from tests.helpers import dsp, host
from tests.helpers.onnx_models import Net, quantized, random_feeds, reference, saved
from tests.helpers.relax_models import check, weights
from tvm_qcom.compiler import stages


def network():
    """A stem, a depthwise and a temporal layer, both pools, and a layer that doubles each axis."""
    net = Net()
    x = net.Conv(
        net.input(2, 3, 5, 8, 8), net.random(8, 3, 3, 3, 3) / 9, net.random(8), pads=[1] * 6
    )
    x = net.MaxPool(net.Relu(x), kernel_shape=[2, 2, 2], strides=[1, 2, 2])
    x = net.Conv(x, net.random(8, 1, 3, 3, 3) / 5, group=8, pads=[1] * 6)
    x = net.Conv(
        x, net.random(8, 8, 3, 1, 1) / 5, net.random(8), strides=[2, 1, 1], pads=[1, 0, 0] * 2
    )
    x = net.AveragePool(x, kernel_shape=[3, 3, 3], pads=[1] * 6)
    doubling = {"strides": [2] * 3, "pads": [1] * 6, "output_padding": [1] * 3}
    net.ConvTranspose(x, net.random(8, 4, 3, 3, 3) / 5, net.random(4), **doubling)
    return net


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_a_network_runs_as_kernels_and_reports_its_own_macs(target, tmp_path):
    net = network()
    library = tvm_qcom.build(saved(net.model(), tmp_path), target)
    assert [op["name"] for op in library.report["ops"] if not op["vectorized"]] == []
    macs = 2 * (5 * 64 * 8 * 81 + 4 * 16 * 8 * 27 + 2 * 16 * 8 * 24 + 2 * 16 * 8 * 4 * 27)
    assert library.report["macs"] == sum(op["macs"] for op in library.report["ops"]) == macs
    with tvm_qcom.connect(target, device="emulator") as remote:
        result = remote.load(library)(*net.feeds.values())
    (expected,) = reference(net.model(), net.feeds).values()
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_quantized_layers_are_integer_ops(tmp_path):
    net = Net()
    x = net.input(1, 4, 4, 6, 6)
    net.Conv(x, net.random(8, 2, 3, 3, 3), net.random(8), group=2, strides=[2, 1, 1], pads=[1] * 6)
    net.ConvTranspose(x, net.random(4, 8, 3, 2, 2), net.random(8), strides=[2] * 3)
    model = quantized(net.model(), "QDQ", [random_feeds(net.model())], per_channel=True)
    ran = dsp.run(saved(model, tmp_path), net.feeds.values())
    assert not ran.scalar_ops
    assert {op["inputs"][0]["dtype"] for op in ran.ops if op["macs"]} == {"uint8"}
    for result, expected in zip(ran.outputs, reference(model, net.feeds).values(), strict=True):
        level = np.diff(np.unique(expected)).min()
        np.testing.assert_allclose(result, expected, atol=1.01 * level)


def test_planes_that_no_tap_reaches_hold_the_bias(tmp_path):
    net = Net()
    x = net.input(1, 2, 3, 2, 2)
    net.ConvTranspose(x, net.random(2, 3, 2, 1, 2), net.random(3), strides=[3, 1, 2])
    net.ConvTranspose(x, net.random(2, 3, 3, 1, 1), strides=[2, 1, 1], dilations=[2, 1, 1])
    results = host.run(stages.load(saved(net.model(), tmp_path)), net.feeds.values())
    for result, expected in zip(results, reference(net.model(), net.feeds).values(), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def test_relax():
    def make(x):
        channels_last = {"data_layout": "NDHWC", "kernel_layout": "DHWIO"}
        return [
            nn.conv3d(
                x, weights(6, 2, 2, 3, 2), (2, 1, 2), (1, 0, 1, 2, 1, 0), (2, 1, 1), groups=2
            ),
            nn.conv3d(x, weights(2, 2, 3, 6, 5), padding=1, **channels_last),
            nn.conv3d_transpose(x, weights(4, 3, 3, 2, 3), 2, 1, output_padding=1),
            nn.max_pool3d(x, (3, 2, 3), (2, 2, 2), (1, 0, 1), ceil_mode=True),
            nn.avg_pool3d(x, (2, 3, 2), (1, 2, 2), (1, 1, 1), count_include_pad=True),
            nn.adaptive_avg_pool3d(x, (2, 1, 3)),
        ]

    _, graph = check(make, ((1, 4, 6, 5, 6), "float32"))
    assert [node.label for node in graph.nodes if node.op == "tir"] == []
