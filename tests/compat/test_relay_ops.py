"""Relay's ops keep their old signatures, defaults and arithmetic. NumPy is the oracle."""

from fractions import Fraction

import numpy as np
import pytest
import tvm
from numpy.lib.stride_tricks import sliding_window_view
from tvm import relay
from tvm.relay import const, nn, qnn
from tvm.runtime.vm import VirtualMachine

from tvm_qcom import InputError

RNG = np.random.default_rng(0)
X = RNG.standard_normal((1, 4, 6, 6)).astype(np.float32)
Q = RNG.integers(0, 256, (1, 4, 6, 6), np.uint8)
W = RNG.standard_normal((4, 2, 3, 3)).astype(np.float32)
V = RNG.uniform(0.5, 2, 4).astype(np.float32)
K = RNG.integers(-8, 8, (4, 4, 3, 3), np.int8)
BIAS = RNG.integers(-999, 999, 4, np.int32)
SCALES = np.array([1 / 64, 0.011, 1 / 32, 0.02], np.float32)
CHANNEL = np.s_[:, None, None]


def windows(x, size, stride=1, pad=0, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def convolve(x, w, stride=1, pad=0):
    groups = x.shape[1] // w.shape[1]
    parts = zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    sums = [np.einsum("nchwij,ocij->nohw", windows(a, 3, stride, pad), b) for a, b in parts]
    return np.concatenate(sums, 1)


def deconvolve(x, w):
    """Stride 2, padding 1 and output padding 1, for an IOHW kernel."""
    spread = np.zeros((1, x.shape[1], 12, 12), x.dtype)
    spread[:, :, ::2, ::2] = x
    return convolve(spread, w.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1], pad=1)


def in_blocks(x, size):
    """NCHW as NCHW{size}c."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % size), (0, 0), (0, 0)])
    return padded.reshape(1, -1, size, *x.shape[2:]).transpose(0, 1, 3, 4, 2)


def rescale(sums, scales, zero_point, dtype, *, away=False):
    def one(value, scale):
        exact = int(value) * Fraction(float(scale))
        return -((-exact * 2 + 1) // 2) if away and exact < 0 else (exact * 2 + 1) // 2

    rounded = np.vectorize(one)(sums, scales) + zero_point
    return rounded.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def float_cases(x):
    c, norm = const(V), (X - V[CHANNEL]) / np.sqrt(V[CHANNEL] + 1e-5)
    hwio = {"data_layout": "NHWC", "kernel_layout": "HWIO", "out_layout": "NCHW"}
    nhwc = relay.transpose(x, (0, 2, 3, 1))
    rows, centred = X.reshape(1, 24, 6), X - X.mean(1, keepdims=True)
    pairs = relay.layout_transform(x, "NCHW", "NCHW2c")
    blocked_w = const(W.reshape(2, 2, 2, 3, 3).transpose(0, 2, 3, 4, 1))
    blocks = {"data_layout": "NCHW2c", "kernel_layout": "OIHW2o"}
    scattered = X.copy()
    scattered[0, [3, 1]] += X[0, :2]
    return [
        (pairs, in_blocks(X, 2)),
        (relay.layout_transform(pairs, "NCHW2c", "NHWC"), X.transpose(0, 2, 3, 1)),
        (relay.layout_transform(pairs, "NCHW2c", "NCHW3c"), in_blocks(X, 3)),
        (nn.conv2d(pairs, blocked_w, groups=2, **blocks), in_blocks(convolve(X, W), 2)),
        (nn.max_pool2d(pairs, 3, layout="NCHW2c"), in_blocks(windows(X, 3).max((4, 5)), 2)),
        (relay.scatter_nd(x, const([[0, 0], [3, 1]]), const(X[0, :2]), "add"), scattered),
        ((x + 1) * x / const(2.0) - (-x), (X + 1) * X / 2 + X),
        (relay.maximum(relay.exp(x), relay.sigmoid(x)), np.exp(X)),
        (relay.where(x > 0.5, x, relay.ones_like(x)), np.where(X > 0.5, X, 1)),
        (relay.clip(x, a_min=0, a_max=1), X.clip(0, 1)),
        (relay.cast(x * 9, "int32"), (X * 9).astype(np.int32)),
        (relay.mean(x, axis=[2, 3], keepdims=True), X.mean((2, 3), keepdims=True)),
        (relay.sum(x, axis=1, exclude=True), X.sum((0, 2, 3))),
        (relay.max(x), X.max()),
        (relay.argmax(x, axis=1, keepdims=True), X.argmax(1, keepdims=True).astype(np.int32)),
        (relay.argmin(x * 0, 2, select_last_index=True), np.full((1, 4, 6), 5, np.int32)),
        (relay.concatenate([x, nn.relu(x)], axis=1), np.concatenate([X, X.clip(0)], 1)),
        (relay.reshape(x, (0, -3, -1)), rows),
        (relay.squeeze(relay.expand_dims(x, -1, 2)), X[0]),
        (relay.split(x, [1, 3], axis=1)[1], X[:, 1:3]),
        (relay.strided_slice(x, [0, 1], [1, 4], [1, 2]), X[:, 1:4:2]),
        (relay.take(x, const([1, 9]), axis=1), X[:, [1, 3]]),
        (nn.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)]), np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        (nn.bias_add(x, c), X + V[CHANNEL]),
        (nn.batch_norm(x, c, c, c, c)[0], norm * V[CHANNEL] + V[CHANNEL]),
        (nn.layer_norm(x, c, c, 1, center=False, scale=False), centred / X.std(1, keepdims=True)),
        (nn.softmax(x), np.exp(X) / np.exp(X).sum(-1, keepdims=True)),
        (nn.leaky_relu(x), np.where(X > 0, X, X / 100)),
        (nn.dense(nn.batch_flatten(x), const(X.reshape(1, -1))), (X * X).sum().reshape(1, 1)),
        (nn.batch_matmul(*[relay.reshape(x, rows.shape)] * 2), rows @ rows.transpose(0, 2, 1)),
        (nn.conv2d(x, const(W), (2, 2), 1, groups=2), convolve(X, W, 2, 1)),
        (nn.conv2d(x, const(W), groups=4, channels=8), convolve(X, W.reshape(8, 1, 3, 3))),
        (nn.conv2d(nhwc, const(W.transpose(2, 3, 1, 0)), groups=2, **hwio), convolve(X, W)),
        (nn.conv2d_transpose(x, const(W), 2, 1, output_padding=(1, 1)), deconvolve(X, W)),
        (nn.max_pool2d(x, (3, 3), (2, 2), padding=1), windows(X, 3, 2, 1, -9).max((4, 5))),
        (nn.avg_pool2d(x, 3, padding=(1, 1)), np.nanmean(windows(X, 3, 1, 1, np.nan), (4, 5))),
        (nn.global_avg_pool2d(x), X.mean((2, 3), keepdims=True)),
        (nn.global_max_pool2d(nhwc, "NHWC"), X.max((2, 3)).reshape(1, 1, 1, 4)),
        (nn.upsampling(x, 2, 2), X.repeat(2, 2).repeat(2, 3)),
    ]


def quantized_cases(q):
    one, zero, zp, half = const(1.0), const(0), const(120), const(0.5)
    centred, real = Q.astype(np.int32) - 120, (Q.astype(np.float32) - 120) / 2
    quant = zp, const(2), half, one
    conv = nn.bias_add(qnn.op.conv2d(q, const(K), *quant, (3, 3), 4, padding=(1, 1)), const(BIAS))
    sums = convolve(centred, K.astype(np.int32) - 2, pad=1) + BIAS[CHANNEL]
    depthwise = qnn.conv2d(q, const(K[:, :2]), *quant, (3, 3), 8, groups=4)
    rows, weights = relay.reshape(q, (4, 36)), K.reshape(4, 36).astype(np.int32) - 2
    dense = qnn.dense(rows, const(K.reshape(4, 36)), *quant, units=4) + const(BIAS)
    products = centred.reshape(4, 36) @ weights.T + BIAS
    cubes = relay.reshape(q, (4, 6, 6))
    squares = centred[0] @ centred[0].transpose(0, 2, 1)
    transposed = qnn.conv2d_transpose(q, const(K), *quant, 2, 1, output_padding=(1, 1))
    by_channel, ties = (const(SCALES), zero, one, const(3), 1), (const(1 / 16), zero, one, zero)
    return [
        (conv, sums),
        (qnn.requantize(conv, *by_channel), rescale(sums, SCALES[CHANNEL], 3, np.int8)),
        (qnn.requantize(conv, *ties), rescale(sums, 1 / 16, 0, np.int8)),
        (
            qnn.requantize(conv, *ties, rounding="TONEAREST"),
            rescale(sums, 1 / 16, 0, np.int8, away=True),
        ),
        (
            qnn.requantize(conv * 1, *by_channel, rounding="TONEAREST", out_dtype="uint8"),
            rescale(sums, SCALES[CHANNEL], 3, np.uint8, away=True),
        ),
        (qnn.requantize(q, half, zp, one, zero), rescale(centred, 0.5, 0, np.int8)),
        (depthwise, convolve(centred, K[:, :2].reshape(8, 1, 3, 3).astype(np.int32) - 2)),
        (transposed, deconvolve(centred, K.astype(np.int32) - 2)),
        (qnn.requantize(dense, *ties), rescale(products, 1 / 16, 0, np.int8)),
        (qnn.batch_matmul(cubes, cubes, zp, zp, half, half), squares),
        (relay.mean(conv, axis=1), np.trunc(sums.mean(1)).astype(np.int32)),
        (
            nn.global_avg_pool2d(q.astype("int32")).astype("uint8"),
            Q.mean((2, 3), keepdims=True).astype(np.uint8),
        ),
        (qnn.dequantize(q, half, zp), real),
        (qnn.quantize(qnn.dequantize(q, half, zp), half, zp, out_dtype="uint8"), Q),
        (relay.fixed_point_multiply(conv, 3 << 29, -2), rescale(sums, 3 / 16, 0, np.int32)),
        (
            qnn.concatenate([q, q], [half, one], [zp, zp], one, zp, 1),
            np.concatenate([rescale(centred, 0.5, 120, np.uint8), Q], 1),
        ),
        (
            qnn.tanh(q, half, zp, const(0.01), zp),
            (np.round(np.tanh(real) * 100) + 120).astype("u1"),
        ),
        (
            qnn.avg_pool2d(q, half, zp, half, zp, (3, 3), (3, 3), 0, 1, layout="NCHW"),
            np.round(windows(Q, 3, 3).mean((4, 5))).astype(np.uint8),
        ),
    ]


@pytest.mark.parametrize("target", ["llvm", "hexagon"])
@pytest.mark.parametrize(("cases", "data"), [(float_cases, X), (quantized_cases, Q)])
def test_ops_equal_numpy(cases, data, target, request):
    x = relay.var("x", shape=data.shape, dtype=data.dtype.name)
    exprs, expected = zip(*cases(x), strict=True)
    device = None if target == "llvm" else request.getfixturevalue("hexagon_session").device
    mod = tvm.IRModule.from_expr(relay.Tuple(exprs))
    results = relay.create_executor("graph", mod, device, target).evaluate()(data)
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        tolerance = 1e-3 if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            result.numpy(), wanted, tolerance, tolerance / 10, err_msg=f"case {index}", strict=True
        )


@pytest.mark.parametrize("target", ["llvm", "hexagon"])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_arithmetic_rounds_as_relay_did(dtype, target, hexagon_session):
    """Each operand of a sum is rounded on its own, with halves up. Every pair of bytes is tried."""
    values, limits = np.arange(256).astype(dtype), np.iinfo(dtype)
    a, b = (relay.var(name, shape=(256, 256), dtype=dtype) for name in "ab")
    quant = [const(number) for number in (0.75, 3, 2.5, 100, 2.0, 20)]
    ops = relay.Tuple([op(a, b, *quant) for op in (qnn.add, qnn.subtract, qnn.mul)])
    lib = relay.build(ops, target)
    machine = VirtualMachine(lib, tvm.cpu() if target == "llvm" else hexagon_session.device)
    results = machine.run(*np.meshgrid(values, values))
    x, y = np.meshgrid(values.astype(int) - 3, values.astype(int) - 100)
    left, right, product = (np.floor(real / 2 + 0.5) for real in (x * 0.75, y * 2.5, x * y * 1.875))
    for result, exact in zip(results, (left + right, left - right, product), strict=True):
        np.testing.assert_array_equal(result.numpy(), (exact + 20).clip(limits.min, limits.max))
    assert target == "llvm" or all(op["vectorized"] for op in lib.lib.report["ops"])


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_quantized_layer_is_one_vectorized_op(layout):
    x = relay.var("x", shape=(1, 8, 8, 8), dtype="uint8")
    params = {"w": np.ones((8, 8, 3, 3), np.int8), "b": np.arange(8, dtype=np.int32)}
    w, b = relay.var("w", dtype="int8"), relay.var("b", dtype="int32")
    y, axis = x, layout.index("C")
    for _ in range(2):
        y = qnn.conv2d(y, w, const(3), const(0), const(0.1), const(0.1), 3, 8, data_layout=layout)
        y = nn.bias_add(y, b, axis)
        y = qnn.requantize(y, const(0.01), const(0), const(0.1), const(3), axis, out_dtype="uint8")
        y = nn.max_pool2d(relay.clip(y, 3, 200), (2, 2), layout=layout)
    ops = relay.build(tvm.IRModule.from_expr(y), "hexagon", params=params).lib.report["ops"]
    kinds = [(op["op"], op["vectorized"]) for op in ops if op["op"] != "transpose"]
    assert kinds == [("conv2d", True), ("max_pool2d", True)] * 2
    assert len(ops) == (4 if layout == "NHWC" else 6)


def test_a_deep_network_needs_no_deep_stack():
    y = x = relay.var("x", shape=(1,))
    for _ in range(1100):
        y = nn.relu(y)
    assert relay.analysis.free_vars(y) == [x]


def test_mistakes_are_named():
    x, w = relay.var("x", shape=(1, 4)), relay.var("w")
    with pytest.raises(InputError, match=r"relay.var\('w'\).*shape"):
        nn.dense(x, w)
    with pytest.raises(InputError, match="not among the function's params"):
        relay.Function([x], nn.dense(x, w, units=2))
    with pytest.raises(InputError, match="no Relay tensor"):
        nn.relu(X)
    with pytest.raises(InputError, match=r"add does not take Tensor\[\(1, 4\), float32\], Tensor"):
        x + const(V[:3])
    with pytest.raises(InputError, match="is dynamic"):
        relay.var("x", shape=(-1, 4))
    with pytest.raises(InputError, match="5 is no int8"):
        x.astype("int8") * 0.5
    with pytest.raises(InputError, match="cannot have the layout NCHW4c"):
        nn.max_pool2d(x, layout="NCHW4c")
    with pytest.raises(InputError, match="not a variable"):
        qnn.quantize(x, relay.var("scale", shape=()), const(0))
