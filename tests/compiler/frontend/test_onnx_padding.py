"""After ``NonMaxSuppression`` or ``NonZero``, ops give ONNX Runtime's rows and then padding."""

import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.helpers import host, onnx_runs
from tests.helpers.onnx_models import Net, reference, saved
from tests.helpers.ordering import grid_boxes, tied_scores, with_padding
from tvm_qcom import InputError
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.graph.evaluate import Evaluator
from tvm_qcom.tools.verify import verify

BOXES, CLASSES, EACH = 30, 3, 10


class Detector(Net):
    """``rows`` are those of a suppression, and ``places`` and ``scores`` are what they name."""

    def __init__(self, **attrs):
        super().__init__()
        self.boxes = self.feed(grid_boxes(self.rng, 1, BOXES, side=4))
        self.every_score = self.feed(tied_scores(self.rng, 1, CLASSES, BOXES))
        operands = self.boxes, self.every_score, [EACH], [0.3], [0.7]
        self.rows = self.NonMaxSuppression(*operands, **attrs)
        self.places = self.Gather(self.rows, 2, axis=1)
        self.scores = self.GatherND(self.every_score, self.rows)

    def count(self):
        return self.Shape(self.places)


def runner(graph):
    """As ``host.run_nodes``, but each node is compiled only once."""
    evaluators = [Evaluator(node) for node in graph.nodes]

    def run(inputs):
        values = dict(zip(graph.inputs, inputs, strict=True))
        for node, evaluate in zip(graph.nodes, evaluators, strict=True):
            (values[node.output],) = evaluate([values.get(x, x.data) for x in node.inputs])
        return [values[tensor] for tensor in graph.outputs]

    return run


def check(net, outputs):
    """``outputs`` has the shape that each is to have. The second call finds no box."""
    model = net.model(*outputs)
    graph = passes.simplify(frontend.load(from_onnx(model)))
    assert [tensor.shape for tensor in graph.outputs] == list(outputs.values())
    calls = [net.feeds, {**net.feeds, net.every_score: net.feeds[net.every_score] * 0}]
    results = map(runner(graph), [feeds.values() for feeds in calls])
    for feeds, arrays in zip(calls, results, strict=True):
        for ours, (name, theirs) in zip(arrays, reference(model, feeds).items(), strict=True):
            expected = with_padding(theirs, ours.shape)
            np.testing.assert_allclose(ours, expected, 1e-5, 1e-6, err_msg=name, strict=True)
    return graph


def test_yolo_gathers_its_boxes_and_classes():
    net = Detector(center_point_box=1)
    boxes = net.GatherND(net.boxes, net.Gather(net.rows, [0, 2], axis=1))
    classes = net.Cast(net.Slice(net.rows, [1], [2], [1]), to=TensorProto.FLOAT)
    rows = net.Concat(net.Mul(boxes, 0.5), classes, net.Unsqueeze(net.scores, [1]), axis=1)
    masks = net.Sigmoid(net.MatMul(boxes, net.random(4, 6)))
    outputs = {net.rows: (30, 3), net.Transpose(rows): (6, 30), net.count(): (1,)}
    graph = check(net, outputs | {net.ReduceMax(masks, axes=[1], keepdims=0): (30,)})
    assert "-1, or NaN" in graph.notes[0]


def test_ssd_keeps_the_best_of_all_classes():
    net = Detector()
    outputs = {}
    for most in (5, 25):
        count = net.ReduceMin(net.Concat(net.count(), [most], axis=0))
        values, order = net.TopK(net.scores, count, outputs=2)
        boxes = net.Gather(net.boxes, net.Gather(net.places, order), axis=1)
        outputs |= {net.Unsqueeze(values, [0]): (1, most), boxes: (1, most, 4)}
    check(net, outputs)


def test_shapes_that_hold_the_number_of_boxes():
    net = Detector()
    column = net.Reshape(net.scores, net.Concat(net.count(), [1], axis=0), allowzero=1)
    labels = net.ConstantOfShape(net.count(), value=numpy_helper.from_array(np.int64([7])))
    widths = net.Concat([0, 0], net.Sub([40], net.count()), [0], axis=0)
    joined = net.Concat(net.Slice(net.scores, [0], [20]), [5.0], net.Neg(net.scores), axis=0)
    check(net, {labels: (30,), net.Pad(column, widths): (40, 1), joined: (51,)})


def test_non_zero_lists_the_places_in_any_rank_and_among_real_rows():
    net = Detector()
    low = net.NonZero(net.Less(net.scores, 0.85))
    check(net, {net.NonZero(net.every_score): (3, 90), low: (1, 30)})


def _branch(net, make):
    """The graph of the nodes that ``make`` adds."""
    first, name = len(net.nodes), make()
    nodes, net.nodes[first:] = net.nodes[first:], []
    return helper.make_graph(nodes, name, [], [helper.make_empty_tensor_value_info(name)])


def _torchvision_ssd():
    """Each class drops its low scores, and ``batched_nms`` moves the classes' boxes apart."""
    net, found = Net(), []
    every_box = net.feed(grid_boxes(net.rng, BOXES, side=4) + 4)
    net.every_score = net.feed(tied_scores(net.rng, 2, BOXES))
    for label in range(2):
        scores = net.Gather(net.every_score, label)
        is_high = net.Greater(scores, 0.4)
        boxes, scores = (
            net.GatherND(x, net.Transpose(net.NonZero(is_high))) for x in (every_box, scores)
        )
        labels = net.ConstantOfShape(
            net.Shape(scores), value=numpy_helper.from_array(np.float32([label]))
        )
        found.append((boxes, scores, labels))
    boxes, scores, labels = (net.Concat(*parts, axis=0) for parts in zip(*found, strict=True))

    def suppress():
        offsets = net.Mul(labels, net.Add(net.ReduceMax(boxes, keepdims=0), 1.0))
        apart = net.Unsqueeze(net.Add(boxes, net.Unsqueeze(offsets, [1])), [0])
        rows = net.NonMaxSuppression(apart, net.Unsqueeze(scores, [0, 1]), [sys.maxsize], [0.3])
        return net.Gather(rows, 2, axis=1)

    kept = net.If(
        net.Equal(net.ReduceProd(net.Shape(boxes), keepdims=0), 0),
        then_branch=_branch(net, lambda: net.Identity(np.zeros(0, "int64"))),
        else_branch=_branch(net, suppress),
    )
    return net, {net.Gather(boxes, kept): (60, 4), net.Gather(scores, kept): (60,)}


def test_low_scores_are_dropped_before_a_batched_suppression():
    check(*_torchvision_ssd())


@pytest.mark.long
@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_low_scores_are_dropped_on_a_device(target):
    net, _ = _torchvision_ssd()
    expected = reference(net.model(), net.feeds).values()
    for ours, theirs in zip(onnx_runs.run(net, target), expected, strict=True):
        np.testing.assert_array_equal(ours, with_padding(theirs, ours.shape))


@pytest.mark.long
def test_a_real_score_of_minus_infinity_is_kept_and_padding_is_not():
    net = Detector()
    boxes = net.Unsqueeze(net.Gather(net.Squeeze(net.boxes, [0]), net.places), [0])
    scores = net.Unsqueeze(net.Log(net.Relu(net.Sub(net.scores, 0.85))), [0, 1])
    check(net, {net.NonMaxSuppression(boxes, scores, [30], [1.0]): (30, 3)})


def _in_a_branch(net):
    first, second = (_branch(net, lambda op=op: op(net.places)) for op in (net.Abs, net.Neg))
    return net.If(net.feed(np.array(True)), then_branch=first, else_branch=second)


MIXERS = {
    "ReduceSum": lambda net: net.ReduceSum(net.scores),
    "Softmax": lambda net: net.Softmax(net.scores),
    "CumSum": lambda net: net.CumSum(net.scores, 0, reverse=1),
    "Gather": lambda net: net.Gather(net.scores, -1),
    "Slice": lambda net: net.Slice(net.scores, [0], [-1]),
    "Add": lambda net: net.Add(net.scores, net.random(30)),
    "Reshape": lambda net: net.Reshape(net.rows, [3, -1]),
    "ScatterElements": lambda net: net.ScatterElements(net.random(30), net.places, net.scores),
    "If": _in_a_branch,
}


@pytest.mark.parametrize("op", MIXERS)
def test_an_op_that_would_take_padding_for_boxes_is_refused(op):
    net = Detector()
    model = net.model(MIXERS[op](net))
    with pytest.raises(InputError, match=rf"(?s){op} at .*pad.*--to"):
        frontend.load(from_onnx(model))


def test_a_cut_ends_with_padding_and_starts_without(tmp_path):
    net = Detector()
    path = saved(net.model(net.ReduceSum(net.scores)), tmp_path)
    (scores,) = host.run_nodes(frontend.load(path, stop=[net.scores]), net.feeds.values())
    assert scores[0] > 0.7 and np.isnan(scores[-1])
    rest = frontend.load(path, start=[net.scores], shapes={net.scores: (30,)})
    assert host.run_nodes(rest, [np.ones(30, "float32")])[0] == 30


@pytest.mark.parametrize("is_sound", [True, pytest.param(False, marks=pytest.mark.long)])
def test_verify_knows_the_padding(is_sound, tmp_path):
    net = Detector()
    path = saved(net.model(net.rows, net.scores), tmp_path)

    def run(graph, calls):
        results = [host.run_nodes(graph, call) for call in calls]
        return results if is_sound else [list(map(np.nan_to_num, call)) for call in results]

    assert verify(frontend.load(path), path, list(net.feeds.values()), run).ok == is_sound
