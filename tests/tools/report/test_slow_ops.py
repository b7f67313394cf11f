"""Ops that have vector code and are still far below the limit, and the MACs of PrimFuncs."""

import numpy as np
import pytest
import tvm
from onnx import TensorProto, helper, numpy_helper, save
from tvm import te

import tvm_qcom
from tests.helpers import dsp
from tests.helpers.onnx_models import Net
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.compiler.codegen.hexagon import limiters
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import TirAttrs


def matmul_file(folder, rows, depth, columns):
    weights = np.random.default_rng(0).standard_normal((depth, columns)).astype("float32")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"], "product")],
        "matmul",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, depth])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [rows, columns])],
        [numpy_helper.from_array(weights, "w")],
    )
    save(helper.make_model(graph), folder / "matmul.onnx")
    return folder / "matmul.onnx"


def product_of(report):
    (op,) = (op for op in report["ops"] if op["macs"])
    return op


def test_an_op_with_idle_lanes_is_listed_with_and_without_a_run(command, tmp_path):
    model = matmul_file(tmp_path, 1, 60_000, 1)  # One result, so no threads or lanes to fill.
    estimated = command("report", model, "--json").json
    assert estimated["slow_ops"] == [product_of(estimated)["name"]]
    assert estimated["scalar_ops"] == []
    assert "an estimated" in product_of(estimated)["reason"]
    profiled = command("report", model, "--profile")
    assert "Slow    " in profiled.out
    assert "far below the limit" in profiled.out
    assert "of HVX's MACs" in profiled.err
    assert "of HVX's MACs" in command("run", model).err


def test_an_op_near_the_limit_is_not_listed_and_its_estimate_is_close(tmp_path):
    op = product_of(dsp.trace(matmul_file(tmp_path, 96, 128, 128)).report)
    assert (op["reason"], op["limit"]) == (None, 32)
    assert 0.5 < op["estimated_thread_packets"] / op["longest_thread_packets"] < 2


def test_a_kernel_that_follows_tables_is_estimated_and_listed_for_its_short_sums():
    net = Net()
    x = net.DequantizeLinear(net.input(1, 1, 256, 256, dtype="uint8"), 0.1)
    y = net.Conv(x, net.DequantizeLinear(net.random(4, 1, 1, 1, dtype="int8"), 0.01))
    net.QuantizeLinear(y, 0.1, np.uint8(128))
    op = product_of(dsp.trace(from_onnx(net.model())).report)
    assert op["schedule"] == "conv_narrow_vrmpy"
    assert 0.5 < op["estimated_thread_packets"] / op["longest_thread_packets"] < 2
    assert "sums only 1 product" in op["reason"]


def sixteen_bits(net, x):
    return net.DequantizeLinear(x, 1e-4, np.uint16(30_000))


def by_weights(net):
    x = sixteen_bits(net, net.input(8, 64, dtype="uint16"))
    y = net.MatMul(x, net.DequantizeLinear(net.random(64, 64, dtype="int8"), 1e-2))
    net.QuantizeLinear(y, 1e-2, np.uint16(0))


def by_activations(net):
    x, y = (sixteen_bits(net, net.input(33, 33, dtype="uint16")) for _ in range(2))
    net.QuantizeLinear(net.MatMul(x, y), 1e-2, np.uint16(0))


def attention_before_8_bits(net):
    x = net.Cast(net.input(1, 1, 32, 32, dtype="int8"), to=TensorProto.FLOAT)
    net.QuantizeLinear(net.Attention(x, x, x), 1e-2, np.uint8(0))


def too_narrow_for_halves(net):
    net.MatMul(net.input(8, 64), net.random(64, 8))


@pytest.mark.parametrize(
    ("make", "precision", "expected"),
    [
        (by_weights, "fp32", [128]),
        (by_activations, "fp32", [64] * 4),
        (attention_before_8_bits, "fp32", [64]),
        (too_narrow_for_halves, "fp16", [32]),
    ],
)
def test_an_op_has_the_limit_of_its_kernel_and_its_share_of_the_macs(make, precision, expected):
    make(net := Net(opset=23))
    graph = stages.load(from_onnx(net.model()))
    nodes = stages.schedule(graph, targets.resolve("hexagon"), precision).graph.nodes
    assert [limiters.limit_of(node) for node in nodes if node.macs] == expected
    assert sum(node.macs for node in nodes) == sum(node.macs for node in graph.nodes)


def summed(term):
    a, b = (te.placeholder((6, 10), "float32", name) for name in "ab")
    k = te.reduce_axis((0, 10), "k")
    result = te.compute((6, 6), lambda i, j: te.sum(term(a[i, k], b[j, k]), k), "c")
    return te.create_prim_func([a, b, result])


@pytest.mark.parametrize(
    ("term", "macs"),
    [
        (lambda a, b: a * b, 360),
        (lambda a, b: (a - b) * (a - b), 360),
        (lambda a, b: a * 2 + b, 0),
    ],
)
def test_a_function_has_a_mac_for_each_product_that_it_sums(term, macs):
    assert Node("tir", [], [], TirAttrs(func=summed(term))).macs == macs


def test_a_scheduled_function_keeps_its_macs_in_the_report():
    schedule = tvm.s_tir.Schedule(summed(lambda a, b: a * b))
    rows, _, depth = schedule.get_loops("c")
    schedule.split(depth, [None, 5])
    schedule.parallel(rows)
    report = tvm_qcom.build(schedule.mod["main"]).report
    assert report["macs"] == product_of(report)["macs"] == 360
