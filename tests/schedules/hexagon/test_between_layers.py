"""Pools, borders and concats that cost no pass over the tensor."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers.dsp import side_by_side
from tests.helpers.int8_graphs import chained, check, conv, dense, linear, one_op, tensor
from tvm_qcom import targets
from tvm_qcom.graph import Graph
from tvm_qcom.schedules import hexagon

SAME = {"window": (3, 3), "padding": (1, 1, 1, 1)}


def like(x, shape):
    return replace(tensor(shape, x.dtype), quant=x.quant)


def joined(*graphs):
    nodes = [node for graph in graphs for node in graph.nodes]
    made = {node.output for node in nodes}
    return Graph([x for g in graphs for x in g.inputs if x not in made], graphs[-1].outputs, nodes)


def pooled(first, window):
    (y,) = first.outputs
    shape = y.shape[0], y.shape[1] // window[0], y.shape[2] // window[1], y.shape[3]
    attrs = {"window": window, "strides": window, "padding": (0,) * 4, "clamp": None}
    return joined(first, one_op("max_pool2d", [y], like(y, shape), **attrs))


def test_max_pools_are_taken_on_the_sums():
    rng = np.random.default_rng(0)
    graphs = [
        pooled(conv(rng, (2, 9, 11, 3), 32, **SAME), (2, 2)),
        pooled(conv(rng, (1, 12, 14, 24), 64, strides=(2, 2), **SAME, dtype="uint8"), (2, 2)),
        pooled(conv(rng, (1, 7, 9, 40), 200, relu=True), (2, 2)),
        pooled(conv(rng, (1, 4, 20, 16), 128, (1, 3)), (1, 3)),
    ]
    assert [len(op["fused"]) for op in check(graphs, rng).ops] == [1] * 4


@pytest.mark.usefixtures("without_the_narrow_family")
def test_a_convolution_writes_inside_the_border_of_the_next():
    rng, graphs = np.random.default_rng(1), []
    for shape in ((2, 5, 7, 200), (1, 6, 8, 64), (1, 3, 32, 16), (1, 5, 7, 32)):
        first, second = conv(rng, (*shape[:3], 8), shape[3]), conv(rng, shape, 32, **SAME)
        graphs.append(chained(first, second))
    copies = [
        len(launch.reads) > 1
        for launch in launches(graphs)
        if launch.kernel.make.__name__ == "border"
    ]
    assert copies == [False, False, False, True]  # The last one's rows end in mid-vector.
    check(graphs, rng)


def test_convolutions_write_into_their_concat():
    rng, graphs = np.random.default_rng(2), []
    for axis, channels in ((3, (128, 256)), (1, (128, 128)), (3, (104, 131)), (3, (40, 128, 24))):
        parts = [conv(rng, (1, 3, 5, 8), count) for count in channels]
        outputs = [part.outputs[0] for part in parts]
        for y in outputs:
            y.quant = outputs[0].quant
        shape = np.concatenate([np.empty(y.shape) for y in outputs], axis).shape
        graphs.append(joined(*parts, one_op("concat", outputs, like(outputs[0], shape), axis=axis)))
    concats = [op for op in check(graphs, rng).ops if op["op"] == "concat"]
    assert [bool(op["steps"]) for op in concats] == [False, False, False, True]


def test_a_part_of_a_concat_that_is_also_an_output_gets_its_own_buffer():
    rng = np.random.default_rng(5)
    parts = [conv(rng, (1, 3, 5, 8), 128) for _ in range(2)]
    first, second = (part.outputs[0] for part in parts)
    second.quant = first.quant
    graph = joined(*parts, one_op("concat", [first, second], like(first, (1, 3, 5, 256)), axis=3))
    graph.outputs.append(second)
    assert len(check([graph], rng).ops[-1]["steps"]) == 1


def test_a_tight_output_may_end_in_a_block_at_byte_128():
    rng = np.random.default_rng(3)
    check([dense(rng, 1, 2304, 250), pooled(conv(rng, (1, 2, 2, 8), 144), (2, 2))], rng)


def test_a_dense_layer_takes_and_gives_a_vector():
    rng = np.random.default_rng(4)
    plain, added = (linear(rng, "dense", (20,), (count, 20), (count,)) for count in (96, 10))
    (y,) = added.outputs
    add = one_op("add", [y, like(y, y.shape)], like(y, y.shape))
    check([plain, joined(added, add)], rng)


def launches(graphs):
    return hexagon.lower(side_by_side(graphs), targets.resolve("hexagon")).launches
