"""Dense layers, matrix products, convolutions and pools."""

import re

import numpy as np
import pytest

from tests.helpers import dsp, oracle
from tests.helpers.float_sweep import DTYPES, FloatSweep
from tests.helpers.sweep import ROUNDS
from tvm_qcom.schedules.hexagon import qfloat
from tvm_qcom.schedules.hexagon.qfloat.planar import choice

CLAMPS = (None, (0.0, np.inf), (0.0, 6.0), (-1.0, 1.0))
SUFFIXES = {"float32": ("qf32", "sf"), "float16": ("qf16", "hf")}


@pytest.fixture(autouse=True)
def channels_in_the_lanes(monkeypatch):
    """``test_planar`` has the other form."""
    monkeypatch.setattr(choice, "_MARGIN", np.inf)


def assert_multiplies_and_adds(ran, dtype):
    inner, ieee = SUFFIXES[dtype]
    assert re.search(rf"{inner} = vmpy\(v\d+\.{ieee},v\d+\.{ieee}\)", ran.assembly)
    assert re.search(rf"{inner} = vadd\(v\d+\.{inner},v\d+\.{inner}\)", ran.assembly)


def add_dense(s, rows, depth, outputs, constant=True):
    (x, xs), (w, ws) = s.operand(*rows, depth), s.operand(outputs, depth, constant=constant)
    bias, biases = s.operand(outputs, constant=constant)
    s.near("dense", [x, w, bias], xs @ ws.T + biases, clamp=s.pick(*CLAMPS))


def add_conv(s, shape, outputs, window, groups=1, constant=True, **given):
    attrs = {"strides": (1, 1), "dilation": (1, 1), "padding": (0, 0, 0, 0)} | given
    (x, xs), (bias, biases) = s.operand(*shape), s.operand(outputs, constant=constant)
    w, ws = s.operand(outputs, *window, shape[3] // groups, constant=constant)
    expected = oracle.conv2d(xs, ws, biases, groups=groups, **attrs)
    s.near("conv2d", [x, w, bias], expected, groups=groups, clamp=s.pick(*CLAMPS), **attrs)


def random_geometry(s):
    window = tuple(s.pick(1, 2, 3, 3, 5) for _ in "yx")
    strides, dilation = (tuple(s.pick(1, 1, most) for _ in "yx") for most in (s.pick(2, 3), 2))
    padding = tuple(int(s.rng.integers(window[i % 2])) for i in range(4))
    size = [(k - 1) * d + int(s.rng.integers(1, 8)) for k, d in zip(window, dilation, strict=True)]
    attrs = {"strides": strides, "dilation": dilation, "padding": padding}
    return (s.pick(1, 1, 2), *size), window, attrs


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense(dtype):
    s = FloatSweep(dtype)
    for _ in range(6 * ROUNDS):
        rows = s.pick((), (1,), (5,), (19,), (2, 7))
        depth, outputs = s.pick(1, 7, 32, 70, 129, 300), s.pick(1, 10, 64, 100, 170, 330)
        add_dense(s, rows, depth, outputs, constant=s.pick(True, True, False))
    add_dense(s, (3,), 2000, 40)
    assert_multiplies_and_adds(s.check(), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_batch_matmul(dtype):
    s = FloatSweep(dtype, seed=1)
    batches = [((), ()), ((3,), (3,)), ((2, 3), ()), ((), (2,)), ((2, 1), (1, 3)), ((4,), (4,))]
    for i, (left, right) in enumerate(batches * ROUNDS):
        m, k, n = 1 if i == 5 else s.pick(1, 6, 13), s.pick(1, 9, 32, 66), s.pick(1, 20, 70, 128)
        a, first = s.operand(*left, m, k)
        b, second = s.operand(*right, *((n, k) if i % 2 else (k, n)), constant=s.pick(False, True))
        expected = first @ (second.swapaxes(-1, -2) if i % 2 else second)
        s.near("batch_matmul", [a, b], expected, transpose_b=bool(i % 2))
    s.check()


@pytest.mark.parametrize("dtype", DTYPES)
def test_conv(dtype):
    s = FloatSweep(dtype, seed=2)
    for _ in range(6 * ROUNDS):
        size, window, attrs = random_geometry(s)
        shape, outputs = (*size, s.pick(1, 3, 16, 33, 64)), s.pick(2, 24, 64, 96)
        add_conv(s, shape, outputs, window, constant=s.pick(True, True, False), **attrs)
    add_conv(s, (1, 5, 6, 40), 72, (1, 1))
    # This one's rows are padded from 3 pixels to 8.
    narrow, w = s.values(2, 8, 3, 2), s.values(9, 1, 1, 2)
    attrs = {"strides": (1, 1), "dilation": (1, 1), "padding": (0, 0, 0, 0), "groups": 1}
    operands = [s.input(narrow, padded=True), w, np.zeros(9, dtype)]
    s.near("conv2d", operands, narrow.astype(float) @ w[:, 0, 0].T, clamp=None, **attrs)
    for channels, outputs, groups in ((12, 18, 3), (40, 80, 40), (24, 420, 3), (144, 144, 9)):
        add_conv(s, (1, 4, 5, channels), outputs, (3, 3), groups, padding=(1, 1, 1, 1))
    s.check()


@pytest.mark.parametrize("dtype", DTYPES)
def test_depthwise(dtype):
    s = FloatSweep(dtype, seed=3)
    for _ in range(5 * ROUNDS):
        (size, window, attrs), channels = random_geometry(s), s.pick(1, 8, 32, 70, 144)
        constant = s.pick(True, True, False)
        add_conv(s, (*size, channels), channels, window, channels, constant, **attrs)
    add_conv(s, (1, 2, 20, 8), 8, (1, 15), 8)
    ran = s.check()
    assert {op["schedule"] for op in ran.ops if op["op"] == "conv2d"} == {"qfloat_depthwise"}
    assert re.search(rf"qf32 = vmpy\(v\d+\.{SUFFIXES[dtype][1]},", ran.assembly)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposed_conv(dtype):
    s = FloatSweep(dtype, seed=4)
    (x, xs), (w, ws) = s.operand(1, 4, 5, 6), s.operand(7, 3, 3, 6, constant=True)
    bias, biases = s.operand(7, constant=True)
    attrs = {"strides": (2, 2), "padding": (1, 1, 0, 0)}
    expected = oracle.conv2d_transpose(xs, ws, biases, **attrs)
    s.near("conv2d_transpose", [x, w, bias], expected, clamp=None, **attrs)
    s.check()


@pytest.mark.parametrize("dtype", DTYPES)
def test_pools(dtype):
    s = FloatSweep(dtype, seed=5)
    cases = [random_geometry(s) for _ in range(3 * ROUNDS)]
    cases.append(((1, 12, 13), (12, 13), {"strides": (1, 1), "padding": (0, 0, 0, 0)}))
    for size, window, attrs in cases:
        x, xs = s.operand(*size, s.pick(3, 32, 80))
        attrs = {"window": window, "strides": attrs["strides"], "padding": attrs["padding"]}
        taps, whole = oracle.windows(xs, **attrs, fill=np.nan), s.pick(False, True)
        s.near("max_pool2d", [x], np.nanmax(taps, (4, 5)), atol=0, clamp=s.pick(*CLAMPS), **attrs)
        means = np.nanmean(np.nan_to_num(taps) if whole else taps, (4, 5))
        s.near("avg_pool2d", [x], means, count_padding=whole, clamp=None, **attrs)
    # An average is finite, so the maximum of that needs no care for NaNs, and runs in its type.
    finite = s.node("avg_pool2d", [x], means.astype(dtype), **attrs)
    s.near("max_pool2d", [finite], means, window=(2, 1), strides=(1, 1), padding=(1, 0, 0, 0))
    assert re.search(rf"= vmax\(v\d+\.{SUFFIXES[dtype][1]}", s.check().assembly)


@pytest.mark.parametrize("dtype", DTYPES)
def test_other_knobs_give_the_same_results(dtype, monkeypatch):
    s = FloatSweep(dtype, seed=6)
    for _ in range(3 * ROUNDS):
        add_conv(s, (1, 3, 9, 34), 200, (3, 3), padding=(1, 1, 1, 1))
        add_conv(s, (1, 3, 9, 34), 34, (3, 3), 34, padding=(1, 1, 1, 1))
    for family in (qfloat.Product, qfloat.Depthwise):
        every = family().candidates
        monkeypatch.setattr(family, "candidates", lambda _, *of, every=every: [s.pick(*every(*of))])
    assert len({str(op["knobs"]) for op in s.check().ops}) > 3


@pytest.mark.parametrize(("dtype", "least"), [("float32", 27), ("float16", 50)])
def test_gemm_is_near_the_limit(dtype, least):
    s = FloatSweep(dtype)
    x, w = s.values(64, 512), s.values(256, 512)
    s.near("dense", [s.input(x), w, np.zeros(256, dtype)], x.astype(float) @ w.T, clamp=None)
    assert least <= x.size * 256 / s.check(guard=False).packets <= 128 / x.itemsize


def test_depthwise_takes_about_a_packet_for_each_tap():
    s = FloatSweep("float32")
    add_conv(s, (1, 26, 26, 64), 64, (3, 3), 64)
    assert 9 <= s.check(guard=False).packets / (24 * 24 * 2) < 17  # With the input's check.


def test_before_v68_floats_are_scalar_and_the_report_says_why():
    s = FloatSweep("float32")
    x, w = s.values(3, 8), s.values(5, 8)
    s.near("dense", [s.input(x), w, np.zeros(5, "float32")], x @ w.T, clamp=None)
    ran = dsp.run(s.graph, s.arrays, "hexagon-v66", precision="fp16")
    np.testing.assert_allclose(ran.outputs[0], x @ w.T, atol=1e-5)
    assert ran.scalar_ops == {"dense0": "v66 has no vector floats; qfloat came with v68"}
    assert "qf32" not in ran.assembly
