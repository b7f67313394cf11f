"""8-bit layers with pixels in the lanes: their values against NumPy, and their packets."""

import math

import numpy as np
import pytest

from tests.helpers import dsp, halfwords
from tests.helpers import int8_layers as layers
from tests.helpers.int8_graphs import check, conv, expected, one_op, tensor
from tests.helpers.sweep import ROUNDS
from tvm_qcom.graph import Graph
from tvm_qcom.schedules.hexagon.narrow import Narrow, forms, rivals, tasks

SAME = {"window": (3, 3), "padding": (1, 1, 1, 1)}


@pytest.fixture
def taken(monkeypatch):
    """The family takes all that it can, with many small tasks and short code."""
    monkeypatch.setattr(rivals, "packets", lambda node, given: math.inf)
    monkeypatch.setattr(tasks, "_SCRATCH_BYTES", 4096)
    monkeypatch.setattr(forms, "_MOST_UNROLLED", 100)
    monkeypatch.setattr(forms, "_TURN_PRODUCTS", 40)


def narrow_ops(ran):
    return [op for op in ran.ops if op["schedule"] == Narrow.name]


@pytest.mark.usefixtures("taken")
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_layers_in_random_forms(monkeypatch, seed):
    rng, chosen = np.random.default_rng(seed), {}
    monkeypatch.setattr(
        forms.Form, "packets", property(lambda form: chosen.setdefault(form, rng.uniform(1e6, 1e7)))
    )
    graphs = [layers.random_narrow(rng) for _ in range(10)]
    ran = check(graphs, rng)
    assert len(narrow_ops(ran)) >= 7
    assert np.mean([len(np.unique(output)) > 8 for output in ran.outputs]) >= 0.5


@pytest.mark.usefixtures("taken")
def test_pools_and_adds_are_absorbed_and_a_column_becomes_a_row():
    rng = np.random.default_rng(1)
    first = conv(rng, (2, 21, 50, 1), 4, **SAME)
    (x,) = first.outputs
    pooled = tensor((2, 10, 25, 4), x.dtype, x.scale, x.zero_point)
    pool = one_op("max_pool2d", [x], pooled, window=(2, 2), strides=(2, 2), padding=(0,) * 4)
    graphs = [
        Graph(first.inputs, [pooled], first.nodes + pool.nodes),
        layers.with_add(rng, conv(rng, (1, 11, 16, 4), 7, **SAME)),  # Its rows wrap.
        conv(rng, (1, 300, 1, 2), 4, (5, 1), (2, 1), padding=(2, 0, 1, 0)),
    ]
    assert [len(op["fused"]) for op in narrow_ops(check(graphs, rng, "hexagon-v66"))] == [1, 1, 0]


@pytest.mark.usefixtures("taken")
def test_the_planes_of_a_16_bit_input_are_joined_in_registers():
    rng = np.random.default_rng(2)
    graphs = [
        conv(rng, (1, 9, 20, 3), 5, dtype="int16", **SAME),
        conv(rng, (1, 1, 400, 1), 1, (1, 9), (1, 3), dtype="uint16", relu=True),
    ]
    ran = halfwords.check_products(graphs, rng)
    assert len(narrow_ops(ran)) == 2
    assert "join_sums" not in {op["schedule"] for op in ran.ops}


@pytest.mark.usefixtures("taken")
def test_a_depth_to_space_reads_padded_pixels_where_they_are():
    rng = np.random.default_rng(4)
    first = conv(rng, (1, 3, 70, 4), 12)
    (y,) = first.outputs
    split, planes = (
        tensor(shape, y.dtype, y.scale) for shape in ((3, 70, 3, 2, 2), (3, 3, 2, 70, 2))
    )
    split.quant = planes.quant = y.quant
    moves = (
        one_op("reshape", [y], split),
        one_op("transpose", [split], planes, perm=(2, 0, 3, 1, 4)),
    )
    graph = Graph(first.inputs, [planes], [*first.nodes, *(move.nodes[0] for move in moves)])
    x = dsp.random_array(rng, first.inputs[0].shape, "int8")
    (pixels,) = expected(first, {first.inputs[0]: x})
    traced = dsp.trace(graph, [x])
    assert np.array_equal(traced.outputs[0], pixels.reshape(split.shape).transpose(2, 0, 3, 1, 4))
    assert not any(op["packets"] for op in traced.report["ops"] if op["op"] == "reshape")


def layer(image, outputs, window, rate, *marks, **attrs):
    """A row of the table in docs/convolution.md, padded to keep its size, and its least rate."""
    dilation = attrs.get("dilation", (1, 1))
    padding = tuple((size - 1) * step // 2 for size, step in zip(window, dilation, strict=True))
    options = {"x_shape": (1, *image), "outputs": outputs, "window": window, "padding": padding * 2}
    return pytest.param(options | attrs, rate, marks=marks, id=f"{image}-{outputs}-{window}")


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        layer((1, 16000, 1), 1, (1, 63), 130),
        layer((1, 4000, 8), 8, (1, 3), 85, dilation=(1, 8)),
        layer((64, 64, 4), 4, (3, 3), 90),
        layer((1, 16000, 1), 1, (1, 7), 25, pytest.mark.long),
        layer((1, 16000, 1), 1, (1, 255), 150, pytest.mark.long, strides=(1, 3)),
        layer((64, 64, 8), 8, (3, 3), 140, pytest.mark.long),
        layer((32, 32, 16), 16, (3, 3), 170, pytest.mark.long),
        layer((48, 48, 32), 3, (3, 3), 120, pytest.mark.long),
        layer((224, 224, 3), 32, (3, 3), 95, pytest.mark.long, strides=(2, 2), relu=True),
        layer((1, 4000, 16), 16, (1, 9), 32, pytest.mark.long, groups=16),
    ],
)
def test_narrow_layers_fill_the_lanes_on_all_threads(options, rate):
    rng = np.random.default_rng(3)
    graph = conv(rng, **options)
    ran = dsp.run(
        graph, [dsp.random_array(rng, x.shape, x.dtype) for x in graph.inputs], guard=False
    )
    assert sum(node.macs for node in graph.nodes) / ran.packets >= rate
    assert ran.packets > 2.8 * ran.stats["longest_thread_packets"]
