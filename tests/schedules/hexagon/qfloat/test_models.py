"""Whole float models, against LiteRT and ONNX Runtime."""

import numpy as np
import onnx
import pytest
import tvm
from tvm import relay, te
from tvm.contrib import graph_executor

import tvm_qcom
from tests.helpers import dsp, minilm, onnx_models, tflite_models
from tests.helpers.float_sweep import FloatSweep, assert_right_on_devices
from tests.helpers.needs import model_path, need_program
from tests.helpers.oracle import windows
from tvm_qcom.compiler import frontend
from tvm_qcom.tools import samples

TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2}
MODELS = {
    "pretrainedResnet.tflite": ((0, 255), 700_000),
    "face_detection_short_range.tflite": ((-1, 1), 1_500_000),
    "yunet_n_320_320.onnx": ((0, 255), 8_000_000),
}
"""The range of each one's pixels, and a bound on its packets."""
TOKENS = 16


def photograph(port, low, high):
    pixels = samples.read_input(model_path("chelsea.png"), port, samples.Pixels())
    return (low + (high - low) * (pixels - pixels.min()) / np.ptp(pixels)).astype("float32")


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("pretrainedResnet.tflite", "fp32"),
        ("pretrainedResnet.tflite", "fp16"),
        ("face_detection_short_range.tflite", "fp32"),
        pytest.param("face_detection_short_range.tflite", "fp16", marks=pytest.mark.long),
        pytest.param("yunet_n_320_320.onnx", "fp32", marks=pytest.mark.long),
        ("yunet_n_320_320.onnx", "fp16"),
    ],
)
def test_float_models_are_vectorized_and_match_their_oracle(name, precision):
    path, (pixel_range, packets) = model_path(name), MODELS[name]
    (port,) = frontend.load(path).inputs
    x = photograph(port, *pixel_range)
    if path.suffix == ".onnx":
        expected = list(onnx_models.reference(onnx.load(path), {port.name: x}).values())
    else:
        expected = tflite_models.reference(path, [x])
    ran = dsp.run(path, [x], guard=False, precision=precision)
    assert not ran.scalar_ops
    assert ran.packets < packets
    assert_right_on_devices(ran.assembly)
    assert ("qf16" in ran.assembly) == (precision == "fp16")
    for got, wanted in zip(ran.outputs, expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, 0, TOLERANCES[precision] * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("name", "precision", "cosine"),
    [
        (minilm.FLOAT, "fp32", 0.9999),
        pytest.param(minilm.FLOAT, "fp16", 0.999, marks=pytest.mark.long),
        (minilm.QUANTIZED, "fp32", 0.99),
    ],
)
def test_minilm_on_the_dsp(name, precision, cosine):
    path, feeds = minilm.fetch(name), minilm.feeds(TOKENS)
    options = {"shapes": minilm.shapes(feeds), "precision": precision}
    ran = dsp.run(path, list(feeds.values()), guard=False, **options)
    assert not ran.scalar_ops
    assert_right_on_devices(ran.assembly)
    assert minilm.cosine_to_onnx_runtime(path, feeds, *ran.outputs) >= cosine


def test_minilm_reads_its_weights_about_once():
    path, feeds = minilm.fetch(minilm.FLOAT), minilm.feeds(TOKENS)
    report = dsp.trace(path, list(feeds.values()), shapes=minilm.shapes(feeds)).report
    weight_bytes = 6 * (4 * 384 * 384 + 2 * 384 * 1536) * 4  # Six layers; lookups read few rows.
    assert weight_bytes < report["dram_bytes"] < 1.1 * weight_bytes


def test_a_relay_script_runs_float_dense_and_conv2d_vectorized(tmp_path):
    need_program("qemu-hexagon")
    s = FloatSweep("float32")
    inputs = {"x": s.values(6, 50), "image": s.values(1, 5, 9, 8)}
    params = {"w": s.values(40, 50), "kernel": s.values(12, 5, 3, 3)}
    x, image, w, kernel = (relay.var(k, shape=a.shape) for k, a in (inputs | params).items())
    body = relay.Tuple([relay.nn.dense(x, w), relay.nn.conv2d(image, kernel, padding=(1, 1))])
    mod = tvm.IRModule.from_expr(relay.Function([x, image, w, kernel], body))
    lib = relay.build(mod, target="hexagon", params=params)
    lib.export_library(tmp_path / "net.so")
    with tvm_qcom.connect("hexagon", device="emulator") as remote:
        remote.upload(tmp_path / "net.so")
        net = graph_executor.GraphModule(remote.load_module("net.so")["default"](remote.hexagon(0)))
        net.run(**inputs)
        product, filtered = (net.get_output(i).numpy() for i in range(2))
    assert all(op["vectorized"] for op in lib.lib.report["ops"])
    assert "qf32 = vmpy(" in lib.lib.get_source("asm")
    np.testing.assert_allclose(product, inputs["x"] @ params["w"].T, atol=1e-4)
    taps = windows(inputs["image"].transpose(0, 2, 3, 1), (3, 3), (1, 1), (1, 1, 1, 1))
    expected = np.einsum("nyxcij,ocij->noyx", taps, params["kernel"])
    np.testing.assert_allclose(filtered, expected, atol=1e-4)


def test_fp16_leaves_a_node_in_float32_if_its_constant_does_not_fit():
    s = FloatSweep("float32")
    x = s.values(40)
    tiny = s.node("mul", [s.input(x), np.array(1e-9, "float32")], x)
    s.near("mul", [tiny, np.full(40, 1e9, "float32")], x, clamp=None)
    assert "hf" not in s.check(precision="fp16").assembly.split("__truncsfhf2")[0]


def test_operands_of_two_float_types_meet_in_the_outputs():
    s = FloatSweep("float32")
    x, w = s.values(3, 20).astype("float16"), s.values(9, 20).astype("float16")
    s.near("dense", [s.input(x), w, np.zeros(9, "float32")], x.astype(float) @ w.T, clamp=None)
    s.check()


def test_a_users_vectorized_float_loop_becomes_qfloat():
    x = te.placeholder((256,), "float32", "x")
    schedule = tvm.s_tir.Schedule(
        te.create_prim_func([x, te.compute((256,), lambda i: x[i] * 3 + 1, "y")])
    )
    schedule.vectorize(schedule.split(*schedule.get_loops("y"), [None, 32])[1])
    values = np.linspace(0, 9, 256, dtype="float32")
    ran = dsp.run(schedule.mod["main"], [values])
    assert not ran.scalar_ops
    assert "qf32 = vmpy(" in ran.assembly
    np.testing.assert_allclose(ran.outputs[0], values * 3 + 1, rtol=1e-6)
