"""8-bit convolutions, matmuls and adds, against NumPy."""

import re

import numpy as np
import pytest

from tests.helpers import int8_layers as layers
from tests.helpers.int8_graphs import check, conv, dense, one_op, tensor
from tests.helpers.sweep import ROUNDS

pytestmark = pytest.mark.usefixtures("without_the_narrow_family")


@pytest.mark.parametrize(
    ("make", "count", "instruction"),
    [
        (layers.random_conv, 14, r"vrmpy\(v\d+\.ub,r\d+\.b\)"),
        (layers.random_few_outputs, 6, r"vrmpy\(v\d+\.ub,r\d+\.u?b\)"),
        (layers.random_head, 10, r"vror\(v\d+,r\d+\)"),
        (layers.random_few_inputs, 6, r"vrmpy\(v\d+\.ub,r\d+\.u?b\)"),
        (layers.random_leftover, 6, r"vrmpy\(v\d+\.ub,v\d+\.u?b\)"),
        (layers.random_grouped, 4, r"vrmpy\(v\d+\.ub,r\d+\.u?b\)"),
        (layers.random_depthwise, 10, r"vrmpy\(v\d+\.b,v\d+\.b\)"),
        (layers.random_narrow_depthwise, 8, r"valign\(v\d+,v\d+,"),
        (layers.random_long_depthwise, 4, r"vmemu\("),
        (layers.random_dense, 8, r"vrmpy\(v\d+\.ub,r\d+\.u?b\)"),
        (layers.random_matmul, 4, r"vrmpy\(v\d+\.ub,r\d+\.u?b\)"),
        (layers.random_transposed, 4, r"vrmpy\(v\d+\.ub,r\d+\.u?b\)"),
        (layers.random_pairwise, 14, r"vmpa\(v\d+:\d+\.ub,r\d+\.b\)"),
        (layers.random_residual, 4, r"vmpa\(v\d+:\d+\.ub,r\d+\.b\)"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_sweep(make, count, instruction):
    rng = np.random.default_rng(0)
    ran = check([make(rng) for _ in range(count * ROUNDS)], rng)
    assert np.mean([len(np.unique(output)) > 8 for output in ran.outputs]) >= 0.5
    assert re.search(instruction, ran.assembly)


def test_a_head_may_have_fewer_inputs_than_outputs():
    rng = np.random.default_rng(5)
    graphs = [conv(rng, (1, 31, 16, 1), 5), conv(rng, (1, 3, 248, 8), 12)]
    assert {op["schedule"] for op in check(graphs, rng).ops} == {"conv_pixels_vrmpy"}


def test_a_few_outputs_beside_one_chunk_take_their_inputs_as_vectors():
    rng = np.random.default_rng(6)
    assembly = check([conv(rng, (1, 1, 2, 140), 40)], rng).assembly
    assert re.search(r"vrmpy\(v\d+\.ub,v\d+\.b\)", assembly)


def test_every_product_of_two_bytes_is_exact_on_16_bit_lanes():
    rng, graphs, inputs = np.random.default_rng(7), [], {}
    every = np.arange(256, dtype=np.uint8)
    for dtype, zero_points, scale in [
        ("uint8", (15, 0, 9), 0.0249),
        ("uint8", (0, 0, 0), 0.0078),
        ("int8", (-3, 40, 5), 0.0061),
    ]:
        x = tensor((256, 256), dtype, 0.0209, zero_points[0])
        gate = tensor((1, 256), dtype, 1 / 255, zero_points[1])
        graphs.append(one_op("mul", [x, gate], tensor(x.shape, dtype, scale, zero_points[2])))
        inputs |= {x: every.repeat(256).view(dtype).reshape(x.shape), gate: every[None].view(dtype)}
    ran = check(graphs, rng, inputs=inputs)
    assert "vdmpy(" in ran.assembly
    assert "vmpyo(" not in ran.assembly
    assert {op["schedule"] for op in ran.ops} == {"pairwise"}  # The gates are not broadcast.


def test_large_windows_and_borders_are_loops():
    rng = np.random.default_rng(3)
    unsigned = {"dtype": "uint8", "weights": "uint8", "asymmetric": True}
    graphs = [
        conv(rng, (1, 9, 9, 17), 17, (31, 31), padding=(15,) * 4, groups=17),
        conv(rng, (2, 6, 90, 40), 40, (5, 21), (1, 2), (1, 4), (2, 40, 2, 40), 40, **unsigned),
        conv(rng, (1, 1, 900, 1), 20, (1, 400), (1, 160), padding=(0, 200, 0, 200)),
        conv(rng, (1, 3, 3, 128), 32, (1, 3), dilation=(1, 600), padding=(0, 600, 0, 600)),
        conv(rng, (1, 1, 8200, 8), 32, (1, 3), dilation=(1, 4096)),
    ]
    assembly = check(graphs, rng).assembly
    assert len(re.findall(r"vmemu?\(", assembly)) < 1000


def test_ties_and_multipliers_above_a_half_round_as_the_reference_does():
    rng = np.random.default_rng(1)
    graphs = []
    for rounding in ("twice", "once"):
        for multiplier in (2.0**-3, 0.5, 0.75, 3.0):
            graph = dense(rng, 32, 8, 128, rounding=rounding, per_channel=False)
            x, w, bias = graph.nodes[0].inputs
            w.data[:], bias.data[:] = np.eye(128, 8) + np.eye(128, 8, -8), bias.data % 16
            x.quant, w.quant = (tensor((), "int8", 1).quant for _ in range(2))
            graph.outputs[0].quant = tensor((), "int8", 1 / multiplier, 3).quant
            graphs.append(graph)
    check(graphs, rng)


@pytest.mark.parametrize("outputs", [4, 40])
def test_unsigned_weights_may_have_a_zero_point_of_zero(outputs):
    rng = np.random.default_rng(4)
    graph = conv(rng, (1, 2, 32, 32), outputs, weights="uint8", per_channel=False)
    graph.nodes[0].inputs[1].quant = tensor((), "uint8", 0.001).quant
    assert len(np.unique(check([graph], rng).outputs[0])) > 8


def test_a_residual_add_is_fused():
    rng = np.random.default_rng(2)
    graphs = [layers.random_residual(rng), layers.random_residual(rng, (1, 2, 64, 24), [12])]
    ops = check(graphs, rng, "hexagon-v66").ops
    assert [(op["schedule"], len(op["fused"])) for op in ops] == [
        ("conv_vrmpy", 1),
        ("conv_pixels_vrmpy", 1),
    ]
