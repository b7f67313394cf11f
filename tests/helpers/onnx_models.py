"""ONNX models with seeded weights, quantized and run by ONNX Runtime."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from tests.helpers import host
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.graph import Graph
from tvm_qcom.graph.builder import is_draft
from tvm_qcom.tools.verify.block_products import make_block_products_exact
from tvm_qcom.tools.verify.exact_sums import make_products_unsigned

FORMS = ("QDQ", "QOperator")
_MICROSOFT = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Concat", "Softmax", "Where")
_MICROSOFT = {f"QLinear{op}" for op in (*_MICROSOFT, "AveragePool", "GlobalAveragePool")} | {
    "QGemm"
}


class Net:
    """Builds a model: ``net.Relu(net.input(1, 8))``. An array or a number is an initializer."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds = [], [], {}

    def random(self, *shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

    def input(self, *shape, dtype="float32"):
        return self.feed(self.random(*shape, dtype=dtype))

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        return name

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype == "float64" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, domain=None, **attrs):
            name = f"{op}_{len(self.nodes)}"
            results = [f"{name}_out{i}" for i in range(outputs)]
            domain = "com.microsoft" if op in _MICROSOFT else domain
            sources = list(map(self._name, inputs))
            self.nodes.append(helper.make_node(op, sources, results, name, domain=domain, **attrs))
            return results if outputs > 1 else results[0]

        return add

    def conv(self, x, inputs, outputs, size, stride=1, groups=1):
        """A padded convolution whose results are about as large as its inputs."""
        w = self.random(outputs, inputs // groups, size, size)
        w *= (2 / w[0].size) ** 0.5
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "kernel_shape": [size] * 2}
        return self.Conv(x, w, self.random(outputs) / 10, group=groups, **window)

    def model(self, *outputs):
        """The model that returns the given tensors, or else all that nothing reads."""
        read = {name for node in self.nodes for name in node.input}
        outputs = outputs or [out for node in self.nodes for out in node.output if out not in read]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.weights)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [("", self.opset), *((domain, 1) for domain in domains)]
        opsets = [helper.make_opsetid(*opset) for opset in opsets]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


def resnet18(size=224, width=64, classes=1000):
    """ResNet-18 as PyTorch exports it, with the batch norms folded."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, size, size), 3, width, 7, 2))
    x, channels = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), width
    for block in range(8):
        wide = width << block // 2
        stride = wide // channels
        y = net.conv(net.Relu(net.conv(x, channels, wide, 3, stride)), wide, wide, 3)
        x = net.Relu(net.Add(y, net.conv(x, channels, wide, 1, 2) if stride > 1 else x))
        channels = wide
    x, w = net.Flatten(net.GlobalAveragePool(x)), net.random(classes, channels) / channels**0.5
    return net.model(net.Gemm(x, w, net.random(classes), transB=1))


def random_feeds(model, seed=0):
    rng = np.random.default_rng(seed)
    return {
        info.name: rng.standard_normal([d.dim_value for d in info.type.tensor_type.shape.dim], "f")
        for info in model.graph.input
    }


def saved(model, folder, name="model.onnx"):
    onnx.save(model, Path(folder) / name)
    return Path(folder) / name


def quantized(model, form, samples, activations="QUInt8", weights="QInt8", **options):
    """The model as ONNX Runtime quantizes it, in one of ``FORMS``, calibrated on some feeds."""

    class Samples(quantization.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self):
            return next(self.remaining, None)

    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(
            saved(model, folder),
            result := Path(folder) / "quantized.onnx",
            Samples(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            weight_type=quantization.QuantType[weights],
            **options,
        )
        return onnx.load(result)


def reference(model, feeds, names=None):
    """ONNX Runtime's values of the outputs or of the named tensors, by name, with no op fused."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    known = [output.name for output in model.graph.output]
    extra = [name for name in names or [] if name not in known]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, extra))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    make_products_unsigned(model)  # Without VNNI, its sums of uint8 by int8 would saturate.
    make_block_products_exact(model)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names or known, session.run(names or known, feeds), strict=True))


def checked_graph(net):
    """The simplified graph of a float model, having seen that it gives ONNX Runtime's outputs."""
    model = net.model()
    graph, expected = passes.simplify(frontend.load(from_onnx(model))), reference(model, net.feeds)
    assert [tensor.name for tensor in graph.outputs] == list(expected)
    for name, ours in zip(expected, host.run(graph, net.feeds.values()), strict=True):
        np.testing.assert_allclose(ours, expected[name], 1e-4, 5e-5, err_msg=name, strict=True)
    return graph


def layer_by_layer(graph, model, feeds):
    """The imported graph cut at every quantized tensor, its inputs, and the outputs to expect.

    Each layer reads ONNX Runtime's values, so that differences do not add up.
    """
    made = [tensor for node in graph.nodes for tensor in node.outputs if not is_draft(tensor)]
    cuts = [tensor for tensor in made if tensor.is_8_bit or tensor.is_16_bit]
    values = feeds | reference(model, feeds, [tensor.name for tensor in cuts])
    twins = {tensor: replace(tensor, name=f"{tensor.name}:in") for tensor in cuts}
    nodes = [replace(node, inputs=[twins.get(t, t) for t in node.inputs]) for node in graph.nodes]
    inputs, expected = ([values[t.name] for t in each] for each in (graph.inputs + cuts, cuts))
    return Graph([*graph.inputs, *twins.values()], cuts, nodes), inputs, expected


def assert_within_one_step(graph, outputs, expected):
    for tensor, ours, theirs in zip(graph.outputs, outputs, expected, strict=True):
        assert np.abs(ours.astype(int) - theirs).max() <= 1, tensor.name
