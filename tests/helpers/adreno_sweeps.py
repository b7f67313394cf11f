"""Seeded cases for each schedule family, small enough for Oclgrind."""

import itertools

import numpy as np

from tests.helpers import blocks, frames, onnx_models, oracle
from tests.helpers.adreno_cases import Cases
from tests.helpers.adreno_ordering import scan, suppress, top_k
from tests.helpers.attention import Case, reference, rotated
from tests.helpers.onnx_models import Net
from tvm_qcom.graph import Quant

UNMOVED = {"strides": (1, 1), "dilation": (1, 1), "padding": (0, 0, 0, 0), "groups": 1}


def convolve(c, x, outputs, window, *, given=False, knobs=None, clamp=None, **attrs):
    attrs = {**UNMOVED, **attrs}
    w = c.weights(outputs, *window, x.shape[3] // attrs["groups"], given=given)
    bias = c.weights(outputs, given=given)
    value = oracle.conv2d(c[x], c[w], c[bias], **attrs)
    return c.op("conv2d", [x, w, bias], value, knobs=knobs, clamp=clamp, **attrs)


def dense(c, x, outputs, *, given=False, knobs=None):
    w, bias = c.weights(outputs, x.shape[-1], given=given), c.weights(outputs)
    return c.op("dense", [x, w, bias], c[x] @ c[w].T + c[bias], knobs=knobs)


def geometry(c):
    return {
        "strides": c.between(1, 2, 2),
        "dilation": c.between(1, 2, 2),
        "padding": c.between(0, 2, 4),
    }


def matmul(c):
    for pixels, split, given in ((7, 1, False), (6, 2, False), (5, 1, True), (4, 4, False)):
        x = c.input(c.between(1, 2), c.between(8, 15), c.between(29, 32))
        dense(c, x, c.between(5, 13), given=given, knobs={"pixels": pixels, "split": split})
    dense(c, c.input(3), 1)
    for left, right, swapped in (((2, 1), (3,), False), ((3,), (3,), True), ((), (2,), False)):
        m, k, n = c.between(2, 9, 3)
        a, b = c.input(*left, m, k), c.input(*right, *((n, k) if swapped else (k, n)))
        value = c[a] @ (c[b].swapaxes(-1, -2) if swapped else c[b])
        c.op("batch_matmul", [a, b], value, transpose_b=swapped, knobs={})
    a, b = c.input(2, 5, 8), c.in_image(c.input(2, 8, 6))
    c.op("batch_matmul", [a, b], c[a] @ c[b], transpose_b=False)


def conv(c):
    for _ in range(5):
        x = c.input(c.between(1, 2), c.between(5, 6), *c.between(5, 11, 2))
        convolve(c, x, c.between(1, 10), c.between(1, 3, 2), knobs={}, **geometry(c))
    convolve(c, c.input(2, 2, 9, 6), 7, (1, 1), clamp=(0, np.inf))
    convolve(c, c.input(1, 5, 15, 3), 8, (5, 5), strides=(2, 2), padding=(2, 2, 2, 2))
    convolve(c, c.input(1, 3, 7, 15), 6, (2, 3), given=True, knobs={"split": 2})
    for groups, inputs, outputs in ((2, 8, 8), (3, 3, 5), (7, 1, 3)):
        x = c.input(1, 3, 5, groups * inputs)
        convolve(c, x, groups * outputs, (2, 2), groups=groups, knobs={"pixels": 4, "unroll": 1})


def winograd(c):
    for side, batch, padding in ((2, 2, (0, 1, 1, 0)), (4, 1, (1, 1, 1, 1))):
        x = c.input(batch, c.between(4, 6), 7, c.between(16, 19))
        knobs = {"winograd": side, "slices": 2}
        convolve(c, x, c.between(16, 19), (3, 3), padding=padding, knobs=knobs, clamp=(-1, 1))


def conv_transpose(c):
    shapes = (((2, 2), (2, 2)), ((4, 3), (2, 2)), ((3, 3), (1, 1)), ((1, 5), (2, 3)))
    for index, (window, strides) in enumerate(shapes):
        x = c.input(c.between(1, 2), 3, *c.between(4, 7, 2))
        w = c.weights(outputs := c.between(1, 9), *window, x.shape[3], given=index == 2)
        bias = c.weights(outputs)
        attrs = {"strides": strides, "padding": (*c.between(0, 1, 2), -(index == 1), index % 2)}
        value = oracle.conv2d_transpose(c[x], c[w], c[bias], **attrs)
        c.op("conv2d_transpose", [x, w, bias], value, knobs={}, **attrs)


def depthwise(c):
    for pixels, window in ((1, (3, 3)), (2, (1, 2)), (4, (3, 3)), (4, (2, 5))):
        x = c.input(c.between(1, 2), 5, 16, channels := c.between(1, 9))
        attrs = {"groups": channels, "knobs": {"pixels": pixels}, "given": pixels == 2}
        convolve(c, x, channels, window, **attrs, **geometry(c))


def separable(c):
    for pixels, channels, outputs in ((1, 6, 10), (2, 8, 5), (4, 3, 4), (0, 5, 6)):
        x = c.input(c.between(1, 2), 5, 15, channels)
        y = convolve(c, x, channels, (3, 3), groups=channels, clamp=(0, 1), **geometry(c))
        y = convolve(c, y, outputs, (1, 1), knobs={"family": "separable", "pixels": pixels})
        other = c.input(*y.shape)
        c.op("add", [y, other], c[y] + c[other])
    between = convolve(c, c.input(1, 3, 4, 4), 4, (3, 3), groups=4, padding=(1, 1, 1, 1))
    y = convolve(c, between, 4, (1, 1))
    c.op("add", [y, between], c[y] + c[between])  # It needs what a fused pair would not store.


def blocked(c):
    """A work-group's block of outputs overhangs them, and its last stage the inputs."""
    knobs = {"local": 8, "group": 64, "unroll": 4}
    dense(c, c.input(2, 9, 37), 19, knobs={**knobs, "pixels": 4, "slices": 1, "split": 2})
    a, b = c.input(2, 17, 8), c.input(2, 8, 36)
    c.op("batch_matmul", [a, b], c[a] @ c[b], knobs={**knobs, "pixels": 4, "slices": 2})
    x = c.in_image(c.input(2, 6, 7, 5))
    convolve(c, x, 17, (3, 2), knobs={"local": 8, "group": 128, "pixels": 1}, **geometry(c))


def block_layers(c, weights, rows, knobs=None):
    """A product with a bias, and a lookup of the first row, the last and some others."""
    real, (outputs, depth) = blocks.real_weights(weights), weights.shape
    x, bias = c.input(*rows, depth), c.weights(outputs)
    c.op("block_dense", [x, bias], c[x] @ real.T + c[bias], weights=weights, knobs=knobs)
    at = c.feed(np.int64([[0, -1, outputs - 1], c.between(-outputs, outputs - 1, 3)]))
    c.op("block_gather", [at], real[c[at]], weights=weights)


def block_quantized(c):
    """Between them: two planes, factors, offsets, packed zero points, and a short last block."""
    weights = blocks.gguf_weights(c.rng, "Q5_K", c.between(5, 7), 256)
    block_layers(c, weights, (1,), {"split": 4, "slices": 2, "unroll": 2})
    weights = blocks.onnx_weights(c.rng, 9, c.between(49, 59), block=48, zero_points="uint8")
    block_layers(c, weights, (2, 4), {"split": 1, "pixels": 3, "unroll": 2})


def _bytes(c, shape, dtype, quant, *, given=True):
    """A tensor that has both ends of its type, and its values less their zero points."""
    limits = np.iinfo(dtype)
    values = c.rng.integers(limits.min, limits.max + 1, shape, dtype)
    values.flat[:2] = limits.min, limits.max
    zero_points = np.reshape(quant.zero_points if quant else 0, (-1,) + (1,) * (len(shape) - 1))
    return (c.feed if given else c.constant)(values, quant), values - zero_points


def raw_sums(c):
    """Sums of bytes as int32, which must be exact."""
    each = Quant((1.0,) * 6, c.between(-9, 9, 6), 0)
    for dtype, quant, knobs in (("int8", each, {"split": 2}), ("uint8", None, {"pixels": 4})):
        x, centred = _bytes(c, (5, 29), "uint8", Quant((1.0,), (c.between(1, 255),)))
        w, weights = _bytes(c, (6, 29), dtype, quant, given=False)
        bias = c.constant(c.rng.integers(-(2**30), 2**30, 6, "int32"))
        c.op("dense", [x, w, bias], centred @ weights.T + c[bias], dtype="int32", knobs=knobs)
    a, left = _bytes(c, (2, 3, 7), "int8", Quant((0.5,), (-3,)))
    b, right = _bytes(c, (2, 7, 5), "uint8", Quant((0.25,), (200,)))
    c.op("batch_matmul", [a, b], left @ right, dtype="int32", knobs={})
    for channels, groups in ((3, 1), (30, 1), (4, 4)):
        x, centred = _bytes(c, (1, 3, 5, channels), "int8", Quant((1.0,), (7,)))
        w, weights = _bytes(
            c, (4, 2, 2, channels // groups), "uint8", Quant((1.0,), (99,)), given=False
        )
        bias, attrs = c.constant(np.arange(4, dtype="int32")), {**geometry(c), "groups": groups}
        value = oracle.conv2d(centred, weights, c[bias], **attrs).astype("int32")
        c.op("conv2d", [x, w, bias], value, dtype="int32", knobs={}, **attrs)
    # Its sum is odd, and beyond the integers that float32 has.
    x, w = c.feed(np.full((1, 301), 255, "uint8")), c.constant(np.full((1, 301), 255, "uint8"))
    bias, knobs = c.constant(np.zeros(1, "int32")), {"split": 1}
    c.op("dense", [x, w, bias], [[301 * 255 * 255]], dtype="int32", knobs=knobs)


def quantized(c):
    """8-bit operands. The results are floats, so that no rounding to levels hides an error."""

    def layer(op, x, shape, dtype, zero_point, knobs=None, **attrs):
        count = shape[0] if dtype == "int8" else 1
        scales = c.rng.uniform(0.002, 0.004, count).astype("float32")
        quant = Quant(tuple(scales.tolist()), (zero_point,) * count, 0 if count > 1 else None)
        w = c.constant(c.rng.integers(-127, 128, shape).astype(dtype), quant)
        real = (c[w].T.astype(float) - zero_point) * scales
        real_x = (c[x].astype(float) - x.zero_point) * x.scale
        bias = c.weights(shape[0])
        if op == "dense":
            return c.op(op, [x, w, bias], real_x @ real + c[bias], knobs=knobs)
        value = getattr(oracle, op)(real_x, real.T, c[bias], **attrs)
        return c.op(op, [x, w, bias], value, knobs=knobs, **attrs)

    def image(channels, dtype="int8"):
        return _bytes(c, (1, 4, 6, channels), dtype, Quant((0.05,), (c.between(0, 127),)))[0]

    layer(
        "conv2d",
        image(3, "uint8"),
        (7, 3, 3, 3),
        "uint8",
        140,
        {},
        groups=1,
        **geometry(c) | {"dilation": (1, 1)},
    )
    padded = {**UNMOVED, "padding": (1, 1, 0, 1)}
    layer("conv2d", image(32), (6, 2, 2, 32), "int8", 0, {"split": 2, "slices": 2}, **padded)
    layer("conv2d", image(5), (5, 3, 3, 1), "uint8", 120, {}, **padded | {"groups": 5})
    layer(
        "conv2d_transpose",
        image(5),
        (3, 3, 3, 5),
        "int8",
        0,
        {},
        strides=(2, 2),
        padding=(1, 0, 0, 1),
    )
    x, (w, steps) = image(5), _bytes(c, (5, 2, 2, 1), "int8", Quant((0.01,), (4,)))
    attrs, bias = {**UNMOVED, "groups": 5}, c.weights(5)
    value = oracle.conv2d((c[x] - float(x.zero_point)) * x.scale, steps * 0.01, c[bias], **attrs)
    c.op("conv2d", [x, w, bias], value, **attrs)
    layer("dense", image(9), (10, 9), "int8", 0, {"pixels": 4, "slices": 2})
    layer("dense", c.input(3, 9), (5, 9), "uint8", 77, {})
    table = c.constant(c.rng.integers(-128, 128, (5, 6), "int8"), Quant((0.5,), (3,)))
    at = c.feed(np.int32([4, 0]))
    rows = c.op("gather", [table, at], c[table][c[at]], axis=0, dtype="int8", quant=table.quant)
    c.op("dequantize", [rows], (c[rows] - 3.0) * 0.5)


def pool(c):
    for index in range(6):
        x = c.input(c.between(1, 2), *c.between(4, 7, 2), c.between(5, 6))
        x, whole = c.in_image(x) if index % 2 else x, index > 3
        attrs = {"window": c.between(2, 4, 2), "strides": c.between(1, 3, 2)}
        attrs["padding"] = c.between(0, 1, 4)
        patches = oracle.windows(c[x], **attrs, fill=0 if whole else np.nan)
        if index < 2:
            c.op("max_pool2d", [x], np.nanmax(patches, (4, 5)), knobs={}, **attrs)
        else:
            c.op("avg_pool2d", [x], np.nanmean(patches, (4, 5)), count_padding=whole, **attrs)


def resize(c):
    modes = ((False, False), (True, False), (False, True))
    for method, (half_pixel, align_corners) in itertools.product(("nearest", "bilinear"), modes):
        x = c.in_image(c.input(2, 3, 7, 5))
        attrs = {"method": method, "half_pixel": half_pixel, "align_corners": align_corners}
        size = (2 * c.between(1, 4), 4)
        c.op("resize", [x], oracle.resize(c[x], size, **attrs), knobs={}, **attrs)


def reduce(c):
    for fn, shape, axes, keep, stages in (
        ("mean", (2, 5, 3, 6), (1, 2), False, 2),
        ("mean", (1, 4, 5, 8), (1, 2), True, 1),
        ("sum", (3, 5, 7), (2,), False, 1),
        ("max", (2, 3, 5), (0, 2), True, 2),
        ("min", (2, 3, 2, 2, 9), (1, 4), False, 1),
        ("prod", (3, 6), (0, 1), False, 1),
    ):
        x = c.in_image(c.input(*shape))
        value = getattr(np, fn)(c[x], axes, keepdims=keep)
        c.op("reduce", [x], value, fn=fn, axes=axes, knobs={"stages": stages})


def arg_reduce(c):
    for fn, sign, dtype in (("max", -1, "int64"), ("min", 1, "int32")):
        values = sign * c.rng.integers(1, 5, (2, 3, c.between(9, 11))).astype("float32")
        x = c.in_image(c.feed(values))  # With ties, and zero would beat them all.
        c.op("arg_reduce", [x], getattr(np, f"arg{fn}")(values, -1), fn=fn, axis=2, dtype=dtype)


def softmax(c):
    for parts, channels in ((1, 3), (1, 16), (4, 21), (8, 37)):
        values = c.random(2, 3, channels, scale=3) - 8
        values[0, :, channels // 2 :] = -np.inf
        x = c.feed(values)
        c.op("softmax", [x], oracle.softmax(c[x] * 0.5), beta=0.5, knobs={"parts": parts})
        masked, value = np.concatenate([values, values - np.inf]), oracle.softmax(c[x])
        value = np.concatenate([value, 0 * value])
        c.op("softmax", [c.feed(masked)], value, zero_masked_rows=True, knobs={"parts": parts})


def layer_norm(c):
    for parts, channels in ((1, 7), (4, 23), (2, 16)):
        x = c.feed(c.random(2, 3, channels) + 20)
        gamma, beta = c.weights(channels), c.weights(channels, given=parts == 2)
        centred = c[x] - c[x].mean(-1, keepdims=True)
        value = centred / np.sqrt(c[x].var(-1, keepdims=True) + 1e-3) * c[gamma] + c[beta]
        c.op("layer_norm", [x, gamma, beta], value, epsilon=1e-3, knobs={"parts": parts})


def rms_norm(c):
    for parts, channels, floor in ((1, 7, 0.0), (4, 23, 0.0), (2, 16, 2.0)):
        x, gamma = c.input(2, 3, channels), c.weights(channels, given=parts == 2)
        mean_square = np.maximum((c[x] ** 2).mean(-1, keepdims=True) + 1e-3, floor)
        value = c[x] / np.sqrt(mean_square) * c[gamma]
        c.op("rms_norm", [x, gamma], value, epsilon=1e-3, floor=floor, knobs={"parts": parts})


def movement(c):
    plain = c.input(2, 3, 5, 6)
    image = c.in_image(plain)
    for x, perm in ((plain, (0, 2, 3, 1)), (image, (3, 1, 0, 2)), (image, (2, 0, 1, 3))):
        c.op("transpose", [x], c[x].transpose(perm), perm=perm)
    for before, after, fill in (
        ((0, 1, 2, 4), (1, 0, 1, 3), 0.0),
        ((0, 0, 1, 0), (0, 0, 0, 1), 2.5),
    ):
        value = np.pad(c[image], list(zip(before, after, strict=True)), constant_values=fill)
        c.op("pad", [image], value, before=before, after=after, value=fill)
    for begin, strides in (((1, 0, 4, 4), (1, 2, -1, 1)), ((0, 1, 0, 5), (1, 1, 3, -2))):
        value = c[image][tuple(slice(b, None, s) for b, s in zip(begin, strides, strict=True))]
        c.op("slice", [image], value, begin=begin, strides=strides)
    for parts, axis in (
        ([image, plain], 1),
        ([c.input(2, 3, 5, 4), image], 3),
        ([image, c.constant(c.random(2, 3, 5, 1)), plain], 3),
        ([c.input(2, 3) for _ in range(10)], 0),
    ):
        c.op("concat", parts, np.concatenate([c[part] for part in parts], axis), axis=axis)
    for x, axis, dtype in ((c.constant(c.random(9, 8)), 0, "int64"), (image, 3, "int32")):
        at = c.feed(c.rng.integers(-x.shape[axis], x.shape[axis], (2, 3), dtype))
        c.op("gather", [x, at], np.take(c[x], c[at], axis), axis=axis)
    c.op("reshape", [image], c[image].reshape(9, 20))


def tied_lookup(c):
    """The rows of a product's weights, and their columns."""
    x = c.input(1, c.between(45, 47))
    dense(c, x, c.between(49, 51))
    w = c.nodes[-1].inputs[1]
    for axis, size in enumerate(w.shape):
        at = c.feed(np.int32([[0, -1], c.between(-size, size - 1, 2)]))
        c.op("gather", [w, at], np.take(c[w], c[at], axis), axis=axis)


def elementwise(c):
    x = c.input(2, 3, 4, 5)
    for shape in ((), (5,), (3, 1, 1), (2, 1, 4, 5)):
        y = c.input(*shape)
        x = c.op("sub", [y, x], c[y] - c[x])
    gate = c.op("unary", [x], 1 / (1 + np.exp(-c[x])), fn="sigmoid")
    x = c.op("mul", [x, gate], c[x] * c[gate], clamp=(-0.2, 3))
    c.op("unary", [x], oracle.gelu(c[x]), fn="gelu")
    a, b = c.input(4, 1), c.feed(np.abs(c.random(2, 1, 6)) + 1)
    quotient = c.op("binary", [a, b], c[a] / c[b], fn="div")  # 0 / 0 in the spare lanes.
    dense(c, quotient, 4)
    slopes = c.weights(6)
    value = np.where(c[quotient] > 0, 1, c[slopes]) * c[quotient]
    c.op("binary", [quotient, slopes], value, fn="prelu")
    c.op("binary", [a, b], np.arctan2(c[a], c[b]), fn="atan2")
    mask = c.feed(c.rng.integers(0, 2, (2, 7)))
    c.op("cast", [mask], c[mask] * 1.0)
    x, flags = c.input(3, 6), c.feed(c.random(3, 1) > 0)
    x = c.op("select", [flags, x, slopes], np.where(c[flags], c[x], c[slopes]))
    above = c.op("binary", [x, c.constant(np.float32(0))], c[x] > 0, fn="greater", dtype="bool")
    c.op("select", [above, slopes, x], np.where(c[above], c[slopes], c[x]))


def recurrent(c):
    """A GRU that resets first, since its two phases meet at the most barriers."""
    batch, steps, size = 2, 3, c.between(5, 7)
    shapes = (1, batch, steps, 3, size), (1, 3, size, size), (1, 3, size), (1, 3, size)
    operands = [*(c.input(*shape) for shape in shapes), c.input(1, batch, 3, size)]
    x, w, offsets, _, initial = (c[tensor][0] for tensor in operands)
    states = [initial]
    for inputs in x.swapaxes(0, 1) + offsets:
        hidden = states[-1][:, 0]
        kept, reset = (1 / (1 + np.exp(-inputs[:, g] - hidden @ w[g])) for g in (0, 1))
        blended = kept * hidden + (1 - kept) * np.tanh(inputs[:, 2] + reset * hidden @ w[2])
        states += [np.stack([h, kept, reset * hidden], 1) for h in (hidden, blended)]
    attrs = {"cell": "gru_reset_first", "activations": [("sigmoid", 0, 0), ("tanh", 0, 0)]}
    c.op("recurrent", operands, np.stack(states, 1)[None], **attrs)


def frame(c):
    data, gains = frames.noise("14x6:nv21"), {"gains": (1, 1, 1), "offsets": (0, 0, 0)}
    value = frames.pixels(data, "nv21", 5, 9, 3).clip(0, 255).round().reshape(1, 5, 9, 3)
    attrs = {"format": "nv21", "bgr": False, "signed": False, **gains}
    c.op("frame", [c.feed(data)], value, dtype="uint8", **attrs)


def attention(c):
    """The first has more slices than work-items, and the second fewer, and a float16 cache."""
    cached = Case(2, 40, 5, 6, (2, 1), dtype="float16", position=33, causal=True, transposed=True)
    for case in (Case(5, 11, 6, 37, (1, 1), 2, position=[9, 2]), cached):
        query, keys, values = case.operands(c.rng)
        mask, position = c.input(case.batch, 1, 1, case.keys), np.array(case.position, "int32")
        expected = reference(query, keys, values, 0.4, c[mask], position, case.causal)
        keys = keys.swapaxes(2, 3).copy() if case.transposed else keys
        inputs = [c.in_image(c.feed(query)), c.feed(keys), c.feed(values), mask, c.feed(position)]
        attrs = {"scale": 0.4, "causal": case.causal, "transposed_keys": case.transposed}
        c.op("attention", inputs, expected, knobs={"across": 8, "group": 64}, **attrs)


def rotate(c):
    """Whole texels, with channels that stay; and then each kind of pair channel by channel."""
    for channels, pairs, interleaved in ((19, 8, False), (7, 3, False), (10, 4, True)):
        x = c.in_image(c.input(2, 3, 2, channels))
        cos, sin = c.input(1, 3, 1, pairs), c.input(1, 3, 1, pairs)
        expected = rotated(c[x], c[cos], c[sin], interleaved)
        c.op("rotate", [x, cos, sin], expected, interleaved=interleaved)


def generic(c):
    a, b = c.feed(c.rng.integers(-99, 99, (3, 1, 5))), c.feed(c.rng.integers(1, 9, (4, 1)))
    whole = c.op("binary", [a, b], c[a] // c[b], fn="floor_div", dtype="int64")
    c.op("reduce", [whole], c[whole].sum(1), fn="sum", axes=(1,), dtype="int64")
    x, y = c.in_image(c.input(3, 5)), c.input(5)
    less = c.op("binary", [x, y], c[x] < c[y], fn="less", dtype="bool")
    c.op("unary", [less], ~c[less], fn="logical_not", dtype="bool")
    c.op("cast", [less], c[less] * 1.0)


def check_and_update(c):
    for x in (c.input(2, 5, 6), c.in_image(c.input(2, 5, 6))):
        table = c.op("check", [x, x], c[x], low=-99, high=99, message="out of range")
        rows, start = c.input(2, 2, 6), c.between(0, 3)
        updated = c[table].copy()
        updated[:, start : start + 2] = c[rows]
        c.op("update_rows", [table, rows, c.feed(np.array(start, "int32"))], updated, axis=1)


def _by_onnx_runtime(kind, *arrays, **attrs):
    net = Net(opset=20)
    getattr(net, kind)(*map(net.feed, arrays), **attrs)
    (result,) = onnx_models.reference(net.model(), net.feeds).values()
    return result


def samplers(c):
    pixels, points, channels_last = c.random(2, 5, 4, 3), c.random(2, 2, 3, 2), (0, 2, 3, 1)
    x = c.in_image(c.feed(pixels.transpose(channels_last).copy()))
    value = _by_onnx_runtime("GridSample", pixels, points).transpose(channels_last)
    attrs = {"method": "linear", "padding": "zeros", "align_corners": False}
    c.op("grid_sample", [x, c.feed(points)], value, **attrs)

    boxes, images = np.float32([[-9, 0.3, 4, 3], [1, 1, 2, 5]]), np.int32([1, 0])
    value = _by_onnx_runtime("RoiAlign", pixels, boxes, images.astype("int64"), output_width=2)
    attrs = {"mode": "average", "samples": 0, "scale": 1, "shift": 0.5, "at_least_one_pixel": False}
    c.op("roi_align", [x, c.feed(boxes), c.feed(images)], value.transpose(channels_last), **attrs)

    sources, weights = c.rng.integers(0, 5, (2, 6), "int32"), c.random(2, 6)
    value = (c[x][..., sources] * weights).sum(-2)
    c.op("resample", [x, c.constant(sources), c.constant(weights)], value, axis=3)


def scatter(c):
    x, updates, places = c.input(2, 4, 3), c.input(2, 7, 3), c.rng.integers(0, 4, (2, 7), "int32")
    np.add.at(sums := c[x], (np.arange(2)[:, None], places), c[updates])
    c.op("scatter", [x, c.feed(places), updates], sums, reduction="add")


_SWEEPS = (
    *(matmul, conv, winograd, conv_transpose, depthwise, pool, resize, reduce, arg_reduce),
    *(
        attention,
        rotate,
        recurrent,
        frame,
        separable,
        blocked,
        block_quantized,
        raw_sums,
        quantized,
    ),
    *(top_k, scan, suppress, samplers, scatter),
    *(softmax, layer_norm, rms_norm, movement, tied_lookup, elementwise, check_and_update, generic),
)
FAMILIES = {add.__name__: add for add in _SWEEPS}


def sweep(name, seed=0):
    FAMILIES[name](cases := Cases(seed))
    return cases
