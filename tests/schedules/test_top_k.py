"""Top-k and arg max, against NumPy's stable sort and ONNX Runtime."""

import numpy as np
import pytest

from tests.helpers import dsp, onnx_runs
from tests.helpers.onnx_models import Net, reference
from tests.helpers.ordering import best_places, tied_values
from tests.helpers.sweep import Sweep
from tvm_qcom.compiler.frontend.onnx import from_onnx


def add_case(s, values, count, axis, largest=True):
    places = best_places(values, count, axis, largest).astype("int32")
    s.expect("top_k", [s.input(values)], places, axis=axis, largest=largest)


def test_any_axis_type_and_count_on_hexagon():
    s = Sweep()
    for shape, axis, count, dtype, largest in (
        ((3, 700), 1, 700, "float32", True),  # A whole sort, of a number of blocks that is odd.
        ((5000,), 0, 200, "int32", False),  # Its parts are merged by further launches.
        ((2, 1501), 1, 20, "float16", False),  # A pyramid of three levels.
        ((400,), 0, 12, "int8", True),
        ((2, 9, 40), 1, 4, "int32", True),  # Insertion, with the lines side by side.
        ((70, 6), 1, 2, "uint16", False),  # The same, after a transpose.
    ):
        add_case(s, tied_values(s.rng, shape, dtype), count, axis, largest)
    s.check()


def test_64_bit_values_run_as_their_definitions():
    s = Sweep()
    add_case(s, tied_values(s.rng, (2, 37, 3), "int64"), 30, 1)
    add_case(s, tied_values(s.rng, (21,), "float64"), 21, 0, largest=False)
    values = s.rng.standard_normal((5, 3))
    after = np.vstack([values[:0:-1].cumsum(0)[::-1], np.zeros(3)])
    s.expect("scan", [s.input(values)], after, fn="cumsum", axis=0, exclusive=True, reverse=True)
    ran = dsp.run(s.graph, s.arrays)
    assert len(ran.scalar_ops) == len(s.cases)
    for ours, (label, expected, _) in zip(ran.outputs, s.cases, strict=True):
        np.testing.assert_array_equal(ours, expected, label)


@pytest.mark.parametrize("target", ["hexagon", pytest.param("adreno", marks=pytest.mark.long)])
def test_ties_zeros_and_nans_are_those_of_onnx_runtime(target):
    net = Net()
    x = net.feed(np.float32([[0, -0.0, np.nan, 1, -0.0, 0, 1, -np.nan, -1, np.inf]] * 2))
    net.TopK(x, [10], largest=0, outputs=2)
    x = net.feed(np.float32([0, -0.0, -1, -np.inf])[net.rng.integers(0, 4, (1, 5, 4, 9))])
    net.ArgMax(x, axis=1), net.ArgMin(x, axis=1, keepdims=0, select_last_index=1)
    expected = reference(net.model(), net.feeds)
    for ours, (name, theirs) in zip(onnx_runs.run(net, target), expected.items(), strict=True):
        assert (ours.shape, ours.tobytes()) == (theirs.shape, theirs.tobytes()), name


def test_the_best_logits_take_a_few_packets_for_each_vector():
    net = Net()
    logits = np.sort(net.random(1, 49152))  # Each beats all before it, the worst case of a heap.
    _, places = net.TopK(net.feed(logits), [40], outputs=2)
    ran = dsp.run(from_onnx(net.model(places)), [logits], guard=False)
    np.testing.assert_array_equal(ran.outputs[0], best_places(logits, 40, 1, largest=True))
    assert ran.packets < 8500
