"""Gathers and scatters at places that arrive at run time, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

from tests.helpers import dsp, onnx_runs
from tests.helpers.onnx_models import Net, checked_graph
from tests.helpers.onnx_runs import HEXAGON_THEN_ALL
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.builder import Builder


def indices(net, size, *shape, dtype="int64"):
    """Negative ones too. Short axes get many repeats."""
    return net.feed(net.rng.integers(-size, size, shape).astype(dtype))


@pytest.mark.parametrize(("target", "thorough"), HEXAGON_THEN_ALL)
def test_gathers(target, thorough):
    net = Net(opset=18)
    net.Gather(net.input(3, 50, 3, dtype="uint8"), indices(net, 50, 141), axis=1)
    net.Gather(net.input(900), indices(net, 900, 7, 23, dtype="int32"))
    if thorough:
        net.Gather(net.input(70, 40), indices(net, 40, 5, 30), axis=-1)
        net.Gather(net.input(40, 90, 2, dtype="int16"), indices(net, 90, 300), axis=1)
        net.Gather(net.input(9, 40, dtype="int8"), indices(net, 40, 3), axis=1)
        net.Gather(net.input(300, dtype="int8"), net.rng.integers(0, 300, 1500))
        net.Gather(net.input(2, 30, 16), indices(net, 30, 5), axis=1)
        net.Gather(net.input(30, dtype="int64"), indices(net, 30))
        net.Expand(net.input(1), [2000])
        net.GatherElements(net.input(4, 9, 6), indices(net, 9, 3, 20, 5), axis=1)
        net.GatherElements(net.input(5, 70, dtype="float16"), indices(net, 70, 5, 9), axis=-1)
        net.GatherND(net.input(2, 7, 5, 3), indices(net, 5, 2, 11, 2), batch_dims=1)
    onnx_runs.check(net, target, 0)


@pytest.mark.parametrize(("target", "thorough"), HEXAGON_THEN_ALL)
def test_scatters_apply_repeated_indices_in_order(target, thorough):
    net = Net(opset=18)
    forms = [("uint8", 3, "none"), ("float32", 70, "add"), ("int64", 1, "add")]
    if thorough:
        forms += [("float32", 64, "none"), ("float16", 1, "none"), ("float32", 160, "max")]
        forms += [("float32", 2, "min"), ("float32", 5, "mul"), ("int32", 4, "mul")]
        forms += [("int8", 7, "add"), ("int32", 33, "min"), ("uint8", 1, "max")]
    for dtype, width, reduction in forms:
        x, updates = (net.input(rows, width, dtype=dtype) for rows in (9, 23))
        net.ScatterND(x, indices(net, 9, 23, 1, dtype="int64"), updates, reduction=reduction)
    for axis, shape in [(1, (40, 9)), (0, (9, 5)), (1, (3, 8))][: 3 if thorough else 1]:
        net.ScatterElements(net.input(40, 6), indices(net, 6, *shape), net.input(*shape), axis=axis)
    onnx_runs.check(net, target)


def test_a_scatter_s_sums_keep_infinities_and_nans():
    net = Net(opset=18)
    updates = np.float32([np.inf, 1, np.inf, -np.inf, 3e38, 3e38, np.nan, 2])
    places = net.feed([0, 0, 1, 1, 2, 2, 3, 4])
    net.ScatterElements(net.input(6), places, net.feed(updates), reduction="add")
    onnx_runs.check(net)


def test_narrow_indices_are_widened():
    b, x, places = Builder(), Tensor("x", (9,), "int16"), Tensor("places", (5,), "int8")
    graph = Graph([x, places], [b.named(b.gather(x, places, 0), "y")], b.nodes)
    ran = dsp.run(graph, [np.arange(9, dtype="int16"), np.int8([3, -1, 0, 8, -9])])
    assert (ran.outputs[0].tolist(), ran.scalar_ops) == ([3, 8, 0, 8, 0], {})


def test_expanded_indices_move_whole_rows():
    net = Net(opset=18)
    x, rows = net.input(2, 30, 8), indices(net, 30, 2, 5, 1)
    picked = net.GatherElements(x, net.Tile(rows, [1, 1, 8]), axis=1)
    net.ScatterElements(x, net.Expand(rows, [2, 5, 8]), picked, axis=1, reduction="add")
    graph = stages.load(from_onnx(net.model()))
    nodes = stages.schedule(graph, targets.resolve("hexagon"), "fp32").graph.nodes
    assert [node.inputs[1].size for node in nodes if node.op in ("gather", "scatter")] == [10, 10]
    checked_graph(net)


def test_a_gather_s_packets_follow_its_indices_and_not_its_table():
    net = Net(opset=18)
    net.Gather(net.input(150_000), indices(net, 150_000, 4096, dtype="int32"))
    assert onnx_runs.packets(net) < 3 * 4096
