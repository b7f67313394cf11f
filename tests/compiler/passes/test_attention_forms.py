"""Attention as exporters write it out. PyTorch 2.13's forms are rebuilt here, without PyTorch."""

import itertools

import numpy as np
import pytest

from tests.helpers import dinov2, host, onnx_models, tflite_models
from tests.helpers.onnx_models import Net, checked_graph
from tests.helpers.tflite_models import options
from tvm_qcom import targets
from tvm_qcom.compiler import frontend, passes, stages
from tvm_qcom.compiler.frontend.onnx import from_onnx

LOWEST = np.finfo("float32").min


def operands(net, key_heads=4):
    return net.input(2, 4, 5, 8), net.input(2, key_heads, 6, 8), net.input(2, key_heads, 6, 8)


def products(net, query, keys):
    return net.MatMul(query, net.Transpose(keys, perm=(0, 1, 3, 2)))


def repeated(net, x):
    return net.Reshape(net.Expand(net.Unsqueeze(x, [2]), [2, 2, 2, 6, 8]), [2, 4, 6, 8])


def kept_keys(net):
    """The second sequence's first query sees no key."""
    keep = net.rng.random((2, 1, 5, 6)) < 0.7
    keep[..., 0], keep[1, 0, 0] = True, False
    return net.feed(keep)


def attention_nodes(net):
    nodes = checked_graph(net).nodes
    assert not {"softmax", "batch_matmul"} & {node.op for node in nodes}
    return [node for node in nodes if node.op == "attention"]


def test_shared_heads_are_not_repeated_nor_keys_transposed():
    net = Net(23)
    query, keys, values = operands(net, key_heads=2)
    scores = products(net, net.Mul(query, 0.6), net.Mul(repeated(net, keys), 0.6))
    shares = net.Softmax(net.Add(scores, net.Where(kept_keys(net), 0.0, -np.inf)))
    net.MatMul(net.Where(net.IsNaN(shares), 0.0, shares), repeated(net, values))
    net.Attention(query, keys, values, kept_keys(net))
    net.Attention(query, keys, values, is_causal=1)
    nodes = attention_nodes(net)
    for node in nodes:
        assert [x.name for x in node.inputs[:3]] == [query, keys, values]
    assert [node.attrs.guard for node in nodes] == ["nan", "masked", "masked"]
    assert nodes[0].macs == 2 * 4 * 5 * 6 * (8 + 8)


def test_masks_that_are_added_or_filled_in():
    net = Net()
    query, keys, values = operands(net)

    def weigh(change):
        net.MatMul(net.Softmax(change(products(net, query, keys))), values)

    bias = net.input(4, 5, 6)
    weigh(lambda s: net.Where(kept_keys(net), net.Div(s, 3.0), -100.0))
    weigh(lambda s: net.Mul(net.Add(bias, net.Add(s, net.input(2, 1, 1, 6))), 0.5))
    weigh(lambda s: net.Add(net.Where(net.Not(kept_keys(net)), LOWEST, s), bias))

    def in_windows(scores):  # As Swin adds its mask, to other leading axes.
        windows = net.Add(net.Reshape(scores, [2, 2, 2, 5, 6]), net.random(2, 1, 5, 6))
        return net.Reshape(windows, [8, 5, 6])

    shares = net.Softmax(in_windows(products(net, query, keys)))
    net.MatMul(shares, net.Reshape(values, [8, 6, 8]))
    # ONNX's version converter flattens the scores for a softmax of an old opset.
    shares = net.Softmax(net.Flatten(net.Add(products(net, query, keys), bias), axis=3))
    net.MatMul(net.Reshape(shares, [2, 4, 5, 6]), values)
    assert len(attention_nodes(net)) == 5


def test_soft_caps():
    net = Net(23)
    query, keys, values = operands(net)
    net.Attention(query, keys, values, kept_keys(net), softcap=1.5)
    capped = net.Mul(net.Tanh(net.Div(products(net, net.Mul(query, 0.5), keys), 4.0)), 4.0)
    net.MatMul(net.Softmax(net.Mul(net.Add(capped, net.input(5, 6)), 0.5)), values)
    assert [node.attrs.softcap for node in attention_nodes(net)] == [1.5, 2]


def test_what_the_op_cannot_do_is_left_alone():
    net = Net()
    query, keys, values = operands(net)
    shown = net.Softmax(products(net, query, keys))
    net.MatMul(shown, values)
    net.Neg(shown)
    net.IsNaN(net.MatMul(net.Softmax(products(net, query, keys)), values))
    filled = net.Where(kept_keys(net), products(net, query, keys), -5.0)
    net.MatMul(net.Softmax(net.Add(filled, net.input(5, 6))), values)
    shares = net.Softmax(products(net, query, keys))
    net.MatMul(net.Where(kept_keys(net), 0.0, shares), values)
    for inner in (net.Tanh, lambda scores: net.Add(scores, net.input(5, 6))):
        net.MatMul(net.Softmax(net.Tanh(inner(products(net, query, keys)))), values)
    assert "attention" not in {node.op for node in checked_graph(net).nodes}


def test_a_decoders_keys_are_read_as_they_are():
    net = Net()
    query, keys, values = net.input(1, 2, 1, 64), net.input(1, 2, 99, 64), net.input(1, 2, 99, 64)
    net.MatMul(net.Softmax(products(net, net.Mul(query, 0.125), keys)), values)
    graph = stages.load(from_onnx(net.model()))
    for target in ("hexagon", "adreno"):
        assert len(stages.schedule(graph, targets.resolve(target), "fp32").launches) == 1


def test_a_tflite_model(tmp_path):
    model, rng = tflite_models.Model(), np.random.default_rng(0)
    shapes = (1, 2, 5, 8), (1, 2, 6, 8), (1, 2, 6, 8), (1, 1, 5, 6)
    query, keys, values, mask = (model.input(shape, "float32") for shape in shapes)

    def op(kind, inputs, table, **fields):
        return model.op(kind, inputs, model.tensor((), "float32"), options(table, **fields))

    scores = op("ADD", [op("BATCH_MATMUL", [query, keys], "BatchMatMul", adjY=True), mask], "Add")
    shares = op("SOFTMAX", [scores], "Softmax", beta=0.5)
    model.output(op("BATCH_MATMUL", [shares, values], "BatchMatMul"))
    path, arrays = model.save(tmp_path / "a.tflite"), [rng.random(s, "float32") for s in shapes]
    graph = stages.load(path)
    assert graph.nodes[-1].op == "attention"
    np.testing.assert_allclose(host.run(graph, arrays), tflite_models.reference(path, arrays), 1e-5)


def test_quantized_products_stay_integer():
    net = Net()
    query, keys, values = operands(net)
    net.MatMul(net.Softmax(products(net, query, keys)), values)
    model = onnx_models.quantized(net.model(), "QDQ", [net.feeds])
    nodes = passes.simplify(frontend.load(from_onnx(model))).nodes
    assert [node.inputs[1].dtype for node in nodes if node.macs] == ["uint8", "uint8"]


@pytest.mark.parametrize("exporter", dinov2.EXPORTERS)
@pytest.mark.parametrize("form", dinov2.FORMS)
def test_dinov2_has_no_scalar_op(exporter, form, command, tmp_path):
    net = dinov2.exported(exporter, form)
    if (exporter, form) == ("dynamo", "sdpa"):  # It has all that the others have, and more.
        checked_graph(net)
    floats, quantized = onnx_models.saved(net.model(), tmp_path), tmp_path / "int8.onnx"
    (samples := tmp_path / "samples").mkdir()
    np.save(samples / "image.npy", net.feeds["x0"])
    assert command("quantize", floats, "--samples", samples, "-o", quantized).status == 0
    cases = [*itertools.product((floats, quantized), ("hexagon", "adreno"))]
    if (exporter, form) == ("dynamo", "sdpa"):
        cases.append((wide := tmp_path / "int16.onnx", "hexagon"))
        flags = "--samples", samples, "--activations", "16"
        assert command("quantize", floats, *flags, "-o", wide).status == 0
    for path, target in cases:
        program = stages.schedule(stages.load(path), targets.resolve(target), "fp32")
        assert "attention" in {node.op for node in program.graph.nodes}
        assert [choice.reason for choice in program.choices if choice.reason] == []
