"""Every attribute, input, output and opset of an ONNX node is accounted for, or is refused."""

import numpy as np
import onnx
import pytest

from tests.helpers.onnx_models import Net, checked_graph, reference
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import converters, from_onnx
from tvm_qcom.errors import InputError


def load(net):
    return passes.simplify(frontend.load(from_onnx(net.model())))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda net, x: net.Relu(x, slope=0.5), "Relu.*its attribute slope=0.5"),
        (lambda net, x: net.Softmax(net.random(2), warm=1), "its attribute warm=1"),
        (lambda net, x: net.Tanh(x, x), "Tanh.*its input 1"),
        (lambda net, x: net.Relu(x, outputs=2), "only 1 of its outputs"),
        (lambda net, x: net.Gelu(x, approximate="sigmoid"), "approximate='sigmoid'"),
        (lambda net, x: net.Resize(x, None, [1.0, 1, 2, 2], mode="area"), "mode='area'"),
        (lambda net, x: net.Conv(x, net.random(1, 2, 1, 1), kernel_shape=[3, 3]), "kernel_shape"),
        (lambda net, x: net.Dropout(x, 0.5, True), "drops values at random"),
        (lambda net, x: net.RandomUniformLike(net.random(2)), "no converter"),
        (lambda net, x: net.Pad(x, [0] * 8, domain="com.microsoft"), "no converter"),
        (lambda net, x: net.Div(np.int64(1), np.int64(0)), "Div_0.*an integer by zero"),
        (lambda net, x: net.GatherND(x, [[0, 2]]), "index outside"),
        (
            lambda net, x: net.NegativeLogLikelihoodLoss(net.input(2, 3), [0, 3]),
            "'NegativeLogLikelihoodLoss_0' is given an index outside",
        ),
    ],
)
def test_what_no_converter_reads_is_refused(make, reason):
    net = Net(opset=20)
    make(net, net.input(1, 2, 3, 3))
    with pytest.raises(InputError, match=reason):
        load(net)


def test_an_unread_attribute_passes_only_at_its_default(monkeypatch):
    def careless(b, op):
        return b.reduce("max", op.x, [0])

    monkeypatch.setitem(converters.STANDARD, "ReduceMax", careless)
    for keepdims in (1, 0):
        net = Net()
        net.ReduceMax(net.input(3), keepdims=keepdims)
        if keepdims:
            assert load(net).outputs[0].shape == (1,)
    with pytest.raises(InputError, match="keepdims=0 is not covered"):
        load(net)


def test_a_bug_in_a_converter_selects_no_other_way(monkeypatch):
    """HardSwish has a definition in other ops, and this one could be computed by the reference."""
    monkeypatch.setitem(converters.STANDARD, "HardSwish", lambda b, op: op.inputs[7])
    net = Net()
    net.Add(net.input(2), net.HardSwish(net.random(2)))
    with pytest.raises(InputError, match=r"HardSwish.*out of range"):
        load(net)


def test_versions_that_the_converters_have_not_seen_are_refused(monkeypatch):
    net = Net(opset=14)
    net.Relu(net.input(2))
    model = net.model()
    monkeypatch.setattr(converters, "NEWEST_OPSET", 13)
    with pytest.raises(InputError, match=r"Relu.*changed in opset 14"):
        frontend.load(from_onnx(model))
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 1
    with pytest.raises(InputError, match="upgrade that package"):
        from_onnx(model)


@pytest.mark.parametrize("opset", [11, 13])
def test_constants_are_folded_by_the_rules_of_the_model_s_opset(opset):
    net = Net(opset)
    x = net.random(2, 3, 4)
    net.Softmax(x, axis=1), net.LogSoftmax(x, axis=1), net.Hardmax(x, axis=1)
    net.RoiAlign(x[None], np.float32([[0.2, 0.4, 2, 1.5]]), [0], output_width=2)
    net.NonZero(np.int32([0, 5, 0, 2]))  # Its converter takes no constant.
    graph = load(net)
    assert not graph.nodes
    for tensor, expected in zip(graph.outputs, reference(net.model(), {}).values(), strict=True):
        np.testing.assert_allclose(tensor.data, expected, 1e-5, 1e-6, strict=True)


def test_a_loop_with_a_fixed_count_is_unrolled():
    net = Net()
    body = onnx.parser.parse_graph("""
        body (int64 turn, bool on, float[3] total) => (bool still, float[3] next, float[3] seen) {
            still = Identity(on)
            next = Add(total, x0)
            seen = Neg(next)
        }
    """)
    net.Loop(np.int64(3), np.bool_(True), net.input(3), body=body, outputs=2)
    checked_graph(net)
