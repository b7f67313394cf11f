"""Two entries that use one weight store it once, whatever their sizes, types and knobs."""

from dataclasses import replace

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import dsp, int8_graphs
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.device.network import Network
from tvm_qcom.graph import Graph, Tensor, constant
from tvm_qcom.graph.builder import Builder
from tvm_qcom.schedules.program import Space
from tvm_qcom.schedules.sharing import schedule_entries

PADDED = {"window": (3, 3), "padding": (1, 1, 1, 1)}
TABLES = 1500
"""The bytes that a layer's second size may add, such as a table of where its windows start."""


def dense(rows, depth, outputs, **options):
    return [
        int8_graphs.dense(np.random.default_rng(depth), count, depth, outputs, **options)
        for count in rows
    ]


def conv(sizes, channels, outputs, **options):
    return [
        int8_graphs.conv(np.random.default_rng(outputs), (1, *size, channels), outputs, **options)
        for size in sizes
    ]


def int8_layers():
    """Each is a pair of graphs, with equal weights in tensors of their own."""
    pairs = {
        "dense": dense((1, 64), 200, 256),
        "few outputs": dense((1, 64), 600, 6, per_channel=False),
        "merged pixels": conv([(3, 3), (3, 16)], 40, 12, **PADDED),
        "few inputs": conv([(12, 14), (12, 50)], 1, 4, window=(12, 13)),
        "an odd number of words": conv([(1, 2), (3, 3)], 20, 128, **PADDED),
        "groups": conv([(2, 3), (2, 4)], 60, 160, groups=5, **PADDED),
        "depthwise": conv([(1, 3), (6, 8)], 80, 80, groups=80, **PADDED),
        "convolution": conv([(2, 2), (24, 24)], 64, 64, **PADDED),
    }
    for small, large in pairs.values():
        small.outputs[0].quant = large.outputs[0].quant
    return pairs


def in_floats(graph):
    """A layer of the same shapes, with small whole numbers for weights."""
    (node,), rng = graph.nodes, np.random.default_rng(0)
    x, y = (Tensor(t.name, t.shape, "float32") for t in (node.inputs[0], node.output))
    factors = [constant(t.name, np.float32(rng.integers(-3, 4, t.shape))) for t in node.inputs[1:]]
    return Graph([x], [y], [replace(node, inputs=[x, *factors], outputs=[y])])


def float_layers():
    pairs = int8_layers()
    pairs = {name: pairs[name] for name in ("depthwise", "convolution")} | {
        "dense": dense((1, 64), 40, 512),
        "groups": conv([(1, 1), (4, 4)], 16, 512, groups=2),
    }
    return {name: list(map(in_floats, pair)) for name, pair in pairs.items()}


def other_knobs(node, family):
    """A tuner that gives layers with many pixels the last of their candidates."""
    is_large = node.op_def.is_product and node.output.size > 8 * node.output.shape[-1]
    backend = "adreno" if "adreno" in type(family).__module__ else "hexagon"
    return (family.candidates(node, targets.resolve(backend))[-1], "log") if is_large else None


def stored_bytes(*programs):
    buffers = [b for p in programs for launch in p.launches for b in launch.buffers]
    return sum(map(len, {b.data.tobytes() for b in buffers if b.space is Space.CONSTANT}))


def growth(graphs, target, precision="fp32", tuner=None):
    """The bytes that the entries take beyond the largest one: if scheduled apart, and together."""

    def schedule(graph):
        return stages.schedule(graph, targets.resolve(target), precision, tuner)

    apart, together = list(map(schedule, graphs)), schedule_entries(graphs, schedule)
    assert not any("more than once" in note for note in together[0].graph.notes)
    return [stored_bytes(*each) - max(map(stored_bytes, each)) for each in (apart, together)]


@pytest.mark.parametrize("tuner", [None, other_knobs])
@pytest.mark.parametrize(
    ("target", "layers", "precision"),
    [
        (target, layers, precision)
        for target in ("hexagon", "adreno")
        for layers, precision in [
            (int8_layers, "fp32"),
            (float_layers, "fp32"),
            (float_layers, "fp16"),
        ]
    ],
)
def test_each_kind_of_layer_stores_its_weights_once(target, layers, precision, tuner):
    grown = {name: growth(pair, target, precision, tuner) for name, pair in layers().items()}
    assert max(together for _, together in grown.values()) < TABLES, grown
    if target == "hexagon" and not tuner:  # On Adreno only Winograd packs weights in another way.
        assert max(apart for apart, _ in grown.values()) > TABLES, "no layer needed to agree"


def test_a_small_entry_follows_a_large_one_into_winograd():
    graphs = list(map(in_floats, conv([(4, 4), (48, 48)], 128, 128, **PADDED)))
    apart, together = growth(graphs, "adreno")
    assert apart > TABLES > together


@pytest.mark.parametrize(
    ("target", "layers", "precision", "tolerance"),
    [
        ("hexagon", int8_layers, "fp32", 0),
        ("hexagon", float_layers, "fp32", 1e-5),
        ("hexagon", float_layers, "fp16", 1e-2),
        ("adreno", float_layers, "fp32", 1e-4),
    ],
)
def test_an_artifact_of_two_sizes(target, layers, precision, tolerance, monkeypatch):
    monkeypatch.setenv("TVM_QCOM_GUARD", "1")
    rng, resolved = np.random.default_rng(0), targets.resolve(target)
    small, large = map(dsp.side_by_side, zip(*layers().values(), strict=True))
    graphs = {"small": small, "large": large}
    artifact = stages.compile_entries(graphs, resolved, precision).artifact
    alone = stored_bytes(stages.schedule(large, resolved, precision))
    stored = len(artifact.sections["constants" if target == "hexagon" else "memories"])
    assert stored < 1.2 * alone

    with tvm_qcom.connect(target, device="emulator") as remote:
        network = Network(remote, artifact)
        for name, graph in graphs.items():
            inputs = {x: dsp.random_array(rng, x.shape, "int8") for x in graph.inputs}
            inputs = {x: np.float32(v // 32) if x.is_float else v for x, v in inputs.items()}
            results = network[name].run(*inputs.values())
            for got, expected in zip(results, int8_graphs.expected(graph, inputs), strict=True):
                np.testing.assert_allclose(got, expected, 0, tolerance * abs(expected * 1.0).max())


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_weights_that_one_entry_needs_in_float32_have_no_copy_in_halves(target):
    plain, rounded = map(in_floats, dense((64, 1), 64, 128))
    b = Builder("floor")  # Its operand must be exact.
    rounded.outputs = [b.unary("floor", rounded.outputs[0])]
    rounded.nodes += b.nodes
    apart, together = growth([plain, rounded], target, "fp16")
    assert apart >= 64 * 128 * 2 > together


@pytest.mark.usefixtures("without_the_narrow_family")
def test_weights_with_no_packing_in_common_are_listed_in_the_notes():
    """Merged pixels have their filters side by side, a stride apart."""
    graphs = [conv([(3, 40)], 8, 4, strides=(1, step), **PADDED)[0] for step in (1, 2)]
    hexagon = targets.resolve("hexagon")
    first, _ = schedule_entries(graphs, lambda graph: stages.schedule(graph, hexagon, "fp32"))
    (note,) = first.graph.notes
    assert f"{graphs[0].nodes[0].name!r} are stored more than once" in note
