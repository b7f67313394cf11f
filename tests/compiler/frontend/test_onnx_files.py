"""ONNX files as people save them: names, shapes, external data, cuts and damage."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.helpers import host
from tests.helpers import onnx_models as models
from tests.helpers.onnx_models import Net, saved
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.errors import InputError


def with_dynamic_sizes(model, *sizes):
    for info in model.graph.input:
        for dim, name in zip(info.type.tensor_type.shape.dim, sizes, strict=False):
            dim.dim_param = name
    del model.graph.value_info[:]
    return model


def test_dynamic_sizes_and_the_arithmetic_on_them(tmp_path):
    net = Net()
    x = net.Add(net.input(1, 6, 4), net.input(1, 6, 4))
    length = net.Unsqueeze(net.Div(net.Gather(net.Shape(x), 1), 2), [0])
    net.Reshape(x, net.Concat([-1], length, [8], axis=0))
    path = saved(with_dynamic_sizes(net.model(), "batch", "length"), tmp_path)
    graph = frontend.load(path, shapes={"x0": (5, 10, 4)})
    assert [tensor.shape for tensor in graph.inputs + graph.outputs] == [(5, 10, 4)] * 2 + [
        (5, 5, 8)
    ]
    assert [node.op for node in graph.nodes] == ["add", "reshape"]
    with pytest.raises(InputError, match="--shape x0=1,length,4"):
        frontend.load(path)
    with pytest.raises(InputError, match="does not fit the input 'x0'"):
        frontend.load(path, shapes={"x0": (1, 10, 5)})
    path = saved(with_dynamic_sizes(net.model(), "batch"), tmp_path)
    assert frontend.load(path).outputs[0].shape == (1, 3, 8)


def test_external_data(tmp_path):
    net = Net()
    net.MatMul(net.input(2, 40), w := net.random(40, 30))
    path = tmp_path / "my model.ONNX"
    onnx.save(net.model(), path, "protobuf", save_as_external_data=True, location="my weights")
    np.testing.assert_array_equal(frontend.load(path).nodes[0].inputs[1].data, w.T)
    (tmp_path / "my weights").write_bytes(b"short")
    with pytest.raises(InputError, match=r"external data of .*my model\.ONNX"):
        frontend.load(path)
    (tmp_path / "my weights").unlink()
    with pytest.raises(InputError, match="my weights"):
        frontend.load(path)


def test_names_survive_in_any_order_of_nodes(tmp_path):
    net = Net()
    net.Relu(net.conv(net.input(1, 3, 4, 4), 3, 2, 3))
    model = net.model()
    model.graph.node[0].name = name = '<b>"conv"</b> $(x)'
    model.graph.node[0].input[0] = model.graph.input[0].name = "image#1"
    model.graph.node.reverse()
    graph = passes.simplify(frontend.load(saved(model, tmp_path)))
    (conv,) = (node for node in graph.nodes if node.op == "conv2d")
    assert (conv.name, conv.fused, conv.output.name) == (name, ["Relu_1"], "Relu_1_out0@0231")
    assert (graph.inputs[0].name, graph.outputs[0].name) == ("image#1", "Relu_1_out0")


def test_a_fixed_condition_and_a_local_function(tmp_path):
    text = """
        <ir_version: 10, opset_import: ["": 17, "local": 1]>
        main (float[3] x) => (float[3] y) <int64 three = {3}> {
            size = Size(x)
            fits = Equal(size, three)
            y = If(fits) <then_branch = a () => (float[3] t) { t = local.twice(x) },
                          else_branch = b () => (float[3] e) { e = Det(x) }>
        }
        <domain: "local", opset_import: ["": 17]>
        twice (a) => (b) { b = Add(a, a) }
    """
    graph = frontend.load(saved(onnx.parser.parse_model(text), tmp_path))
    assert host.run(graph, [np.float32([1, 2, 3])])[0].tolist() == [2, 4, 6]


def test_ops_that_cannot_run_are_listed_and_can_be_cut_out(tmp_path):
    net = Net()
    before = net.Relu(net.input(2, 3))
    custom = net.Mystery(before, domain="example")
    after = net.Sigmoid(net.Cast(net.Unique(net.Exp(before)), to=1))
    path = saved(net.model(net.Tanh(custom), after), tmp_path)
    with pytest.raises(InputError, match=r"(?s)2 of its ops.*Mystery_1.*Unique_3.*--to"):
        frontend.load(path)
    assert [node.op for node in frontend.load(path, stop=[before]).nodes] == ["clip"]
    tail = frontend.load(path, start=[custom], stop=["Tanh_6_out0"], shapes={custom: (4, 2)})
    assert (tail.inputs[0].shape, [node.name for node in tail.nodes]) == ((4, 2), ["Tanh_6"])


def test_a_quantized_model_can_be_cut_at_its_float_tensors(tmp_path):
    net = Net()
    inner = net.conv(net.input(1, 3, 4, 4), 3, 2, 3)
    model = models.quantized(net.model(net.Sigmoid(inner)), "QDQ", [net.feeds])
    (ours,) = host.run(frontend.load(saved(model, tmp_path), stop=[inner]), net.feeds.values())
    np.testing.assert_allclose(ours, models.reference(model, net.feeds, [inner])[inner], atol=1e-5)


def test_a_huge_constant_is_refused_before_it_is_made(tmp_path):
    net = Net()
    net.Add(net.input(1), net.ConstantOfShape([1 << 20, 1 << 20]))
    with pytest.raises(InputError, match="over the limit"):
        frontend.load(saved(net.model(), tmp_path))


def test_a_string_input_is_refused(tmp_path):
    net = Net()
    net.Identity(net.input(1))
    model = net.model()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x0", onnx.TensorProto.STRING, [1]))
    with pytest.raises(InputError, match="'x0' is no tensor of numbers"):
        frontend.load(saved(model, tmp_path))


def test_damage_gives_an_error_that_names_the_file(tmp_path):
    net = Net()
    x = net.MaxPool(net.conv(net.input(1, 1, 4, 4), 1, 2, 1), kernel_shape=[2, 2])
    net.Softmax(net.Reshape(x, [1, -1]))
    whole = models.quantized(net.model(), "QDQ", [net.feeds]).SerializeToString()
    rng, path, refused = np.random.default_rng(0), tmp_path / "damaged.onnx", 0
    for trial in range(400):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(whole[: rng.integers(len(data) - 8)] if trial < 40 else data)
        try:
            frontend.load(path)
            assert trial >= 40
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 200
