"""Every value of every knob of the 8-bit convolutions, since a tuning log may hold any of them."""

import dataclasses

import numpy as np
import pytest

from tests.helpers import int8_layers as layers
from tests.helpers.int8_graphs import check, conv
from tests.helpers.sweep import ROUNDS
from tvm_qcom import targets
from tvm_qcom.schedules.hexagon.conv import Conv
from tvm_qcom.schedules.hexagon.depthwise import Depthwise

SAME = {"window": (3, 3), "padding": (1, 1, 1, 1)}


def values_of(candidates):
    """For each knob, its values."""
    rows = [dataclasses.asdict(knobs) for knobs in candidates]
    return {name: sorted({row[name] for row in rows}) for name in rows[0]}


def run_with(monkeypatch, family, graphs, choose, rng):
    """Check the graphs with ``choose(number of the graph, candidates)`` as the default knobs."""
    numbers = {node.name: i for i, graph in enumerate(graphs) for node in graph.nodes}
    candidates = family.candidates

    def chosen_only(self, node, target):
        return [choose(numbers[node.name], candidates(self, node, target))]

    monkeypatch.setattr(family, "candidates", chosen_only)
    return [op for op in check(graphs, rng).ops if op["schedule"] == family.name]


@pytest.mark.parametrize(
    ("family", "shape", "outputs", "attrs"),
    [
        # The pixels are no multiple of any tile, and the images outgrow the cache and scratch.
        (Conv, (1, 29, 31, 320), 128, {}),
        (Conv, (1, 7, 11, 128), 256, SAME | {"strides": (2, 1)}),
        (Depthwise, (1, 37, 23, 256), 256, SAME | {"groups": 256}),
    ],
)
def test_every_value_of_every_knob(monkeypatch, family, shape, outputs, attrs):
    rng = np.random.default_rng(0)
    graphs = [conv(rng, shape, outputs, **attrs)]
    values = values_of(family().candidates(graphs[0].nodes[0], targets.resolve("hexagon")))
    graphs += [conv(rng, shape, outputs, **attrs) for _ in values["tile"][1:]]

    def in_turn(number, candidates):
        wanted = {name: options[number % len(options)] for name, options in values.items()}
        return next(knobs for knobs in candidates if dataclasses.asdict(knobs) == wanted)

    ops = run_with(monkeypatch, family, graphs, in_turn, rng)
    assert len(values["tile"]) >= 6
    assert {name: sorted({op["knobs"][name] for op in ops}) for name in values} == values


@pytest.mark.parametrize(
    ("family", "makers"),
    [
        (Conv, (layers.random_conv, layers.random_conv, layers.random_grouped)),
        (Conv, (layers.random_few_outputs, layers.random_dense, layers.random_residual)),
        (Depthwise, (layers.random_depthwise, layers.random_narrow_depthwise)),
    ],
)
@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.usefixtures("without_the_narrow_family")
def test_random_layers_with_random_knobs(monkeypatch, family, makers, seed):
    rng = np.random.default_rng([1, seed])
    graphs = [make(rng) for make in makers * 2]

    def any_of(_, candidates):
        return candidates[rng.integers(len(candidates))]

    ops = run_with(monkeypatch, family, graphs, any_of, rng)
    assert len({str(op["knobs"]) for op in ops}) > len(graphs) // 2
