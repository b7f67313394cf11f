"""8-bit layers with pixels in the lanes: their values against NumPy, and their packets."""

import math

import numpy as np
import pytest

from tests.helpers import dsp, halfwords
from tests.helpers import int8_layers as layers
from tests.helpers.int8_graphs import chained, check, conv, one_op, tensor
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


def super_resolution(rng):
    return chained(
        conv(rng, (1, 64, 60, 1), 8, (5, 5), padding=(2,) * 4, relu=True),
        conv(rng, (1, 64, 60, 8), 4, relu=True, **SAME),
    )


@pytest.mark.parametrize(
    ("make", "rate"),
    [
        (lambda rng: conv(rng, (1, 1, 16000, 1), 1, (1, 63), padding=(0, 31, 0, 31)), 130),
        (lambda rng: conv(rng, (1, 1, 4000, 8), 8, (1, 3), dilation=(1, 8)), 85),
        (super_resolution, 90),
    ],
    ids=["fir", "dilated", "super_resolution"],
)
def test_narrow_layers_fill_the_lanes_on_all_threads(make, rate):
    rng = np.random.default_rng(3)
    graph = make(rng)
    ran = dsp.run(
        graph, [dsp.random_array(rng, x.shape, x.dtype) for x in graph.inputs], guard=False
    )
    assert sum(node.macs for node in graph.nodes) / ran.packets >= rate
    assert ran.packets > 3 * ran.stats["longest_thread_packets"]
