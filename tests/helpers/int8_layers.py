"""Random 8-bit layers, as one-op graphs. Each generator aims at one form of the kernels."""

import numpy as np

from tests.helpers import dsp
from tests.helpers.int8_graphs import conv, dense, linear, one_op, tensor
from tests.helpers.sweep import pick
from tvm_qcom.graph import Graph, constant

TYPES = ("int8", "uint8")


def arithmetic(rng):
    return {
        "dtype": pick(rng, *TYPES),
        "weights": pick(rng, "int8", *TYPES),
        "raw": rng.random() < 0.15,
        "relu": rng.random() < 0.4,
        "per_channel": rng.random() < 0.6,
        "asymmetric": rng.random() < 0.4,
        "rounding": pick(rng, "twice", "twice", "once"),
    }


def window(rng):
    size = pick(rng, (1, 1), (3, 3), (3, 3), (5, 5), (1, 3), (2, 2), (7, 4))
    dilation = pick(rng, (1, 1), (1, 1), (1, 1), (2, 2), (1, 3))
    reach = [(k - 1) * d for k, d in zip(size, dilation, strict=True)]
    image = (pick(rng, 1, 1, 2), *(int(r + rng.integers(1, 12)) for r in reach))
    padding = tuple(int(rng.integers(r // 2 + 2)) for r in reach * 2)
    strides = pick(rng, (1, 1), (1, 1), (2, 2), (3, 1), (1, 2))
    return image, {"window": size, "strides": strides, "dilation": dilation, "padding": padding}


def random_conv(rng):
    image, attrs = window(rng)
    channels = pick(rng, 1, 3, 8, 13, 24, 40, 64, 90, 128, 150, 192, 260)
    outputs = pick(rng, 1, 16, 33, 64, 96, 100, 144, 192, 200, 300, 320)
    return conv(rng, (*image, channels), outputs, **attrs, **arithmetic(rng))


def random_few_outputs(rng):
    (images, height, width), attrs = window(rng)
    shape = images, height, width + 45 * attrs["strides"][1], pick(rng, 3, 8, 16, 40)
    return conv(rng, shape, pick(rng, 1, 4, 7, 12, 16), **attrs, **arithmetic(rng))


def random_narrow(rng):
    """At most 16 inputs or outputs, with rows of any length and perhaps a single one."""
    (images, height, width), attrs = window(rng)
    if rng.random() < 0.3:
        attrs |= {"window": (1, pick(rng, 2, 7, 40)), "padding": (0, pick(rng, 0, 3, 50), 0, 9)}
        height, width = 1, int(rng.integers(700, 3000))
    sizes = (1, 1), (1, 6), (2, 3), (3, 16), (3, 24), (8, 2), (12, 8), (20, 4)
    channels, outputs = pick(rng, *sizes)
    groups = 2 if channels == 12 else 1
    shape = images, height + pick(rng, 0, 12), width + pick(rng, 20, 150), channels
    return conv(rng, shape, outputs, groups=groups, **attrs, **arithmetic(rng))


def random_long_depthwise(rng):
    taps, stride, dilation = pick(rng, (3, 1, 4), (9, 1, 1), (6, 2, 1), (5, 3, 2), (150, 1, 1))
    channels = pick(rng, 3, 16, 40, 130)
    shape = 1, 1, stride * int(rng.integers(20000, 30000)) // max(channels, 8), channels
    attrs = {"strides": (1, stride), "dilation": (1, dilation), "groups": channels}
    padding = 0, int(rng.integers(taps)), 0, taps
    return conv(rng, shape, channels, (1, taps), padding=padding, **attrs, **arithmetic(rng))


def with_table(rng, graph, flat_ends=(0, 0)):
    """The graph with a random table on its output, constant for so many values at each end."""
    (x,) = graph.outputs
    y = activation(rng, x.shape, pick(rng, *TYPES))
    ranks = (np.arange(256) - np.iinfo(x.dtype).min) % 256
    entries = dsp.random_array(rng, 256, y.dtype)[ranks.clip(flat_ends[0], 255 - flat_ends[1])]
    table = one_op("table", [x, constant(f"{y.name}:table", entries, y.quant)], y)
    return Graph(graph.inputs, [y], graph.nodes + table.nodes)


def with_add(rng, graph):
    (own,) = graph.outputs
    x, y = (activation(rng, own.shape, own.dtype, own.scale * ratio) for ratio in (0.83, 1.41))
    add = one_op("add", [x, own], y, clamp=pick(rng, None, (y.zero_point, 127)))
    return Graph([*graph.inputs, x], [y], graph.nodes + add.nodes)


def random_head(rng):
    options = arithmetic(rng) | {"raw": False, "per_channel": False}
    channels, outputs = pick(rng, 3, 8, 13, 24, 64, 90, 200), pick(rng, 1, 3, 6, 8)
    if rng.random() < 0.25:
        return dense(rng, pick(rng, 64, 125), channels, outputs, **options)
    shape = pick(rng, 1, 2), int(rng.integers(1, 4)), pick(rng, 64, 125, 190), channels
    return conv(rng, shape, outputs * pick(rng, 1, 2), **options)


def random_few_inputs(rng):
    size, stride = pick(rng, (5, 5), (3, 9), (1, 40)), int(rng.integers(1, 6))
    shape = pick(rng, 1, 2), *(n + int(rng.integers(30)) for n in size), pick(rng, 1, 1, 2)
    attrs = {
        "strides": (pick(rng, 1, 2), stride),
        "padding": tuple(rng.integers(3, size=4).tolist()),
    }
    return conv(rng, shape, pick(rng, 5, 8, 32, 40), size, **attrs, **arithmetic(rng))


def random_leftover(rng):
    """So few pixels keep the unrolled tile, and its compile time, small."""
    channels, outputs = pick(rng, 128, 132, 137, 261), pick(rng, 64, 128) + int(rng.integers(1, 16))
    return conv(rng, (1, 1, pick(rng, 1, 2), channels), outputs, **arithmetic(rng))


def random_grouped(rng):
    (image, attrs), groups = window(rng), pick(rng, 2, 3, 8, 32)
    channels, outputs = (groups * int(rng.integers(2, 400 // groups)) for _ in range(2))
    return conv(rng, (*image, channels), outputs, groups=groups, **attrs, **arithmetic(rng))


def random_depthwise(rng):
    (image, attrs), channels = window(rng), pick(rng, 24, 64, 96, 128, 144, 190, 300)
    outputs = channels * pick(rng, 1, 1, 1, 2)
    return conv(rng, (*image, channels), outputs, groups=channels, **attrs, **arithmetic(rng))


def random_narrow_depthwise(rng):
    ((images, height, width), attrs), channels = window(rng), pick(rng, 2, 4, 7, 12, 16)
    shape = images, height, width + int(rng.integers(40)), channels
    return conv(rng, shape, channels, groups=channels, **attrs, **arithmetic(rng))


def random_dense(rng):
    sizes = [pick(rng, 1, 2, 7, 32, 45, 128, 200, 515) for _ in range(3)]
    options = arithmetic(rng)
    if rng.random() < 0.5:
        options |= {"constant_weights": False, "per_channel": False}
    return dense(rng, *sizes, **options)


def random_matmul(rng):
    m, k, n = (pick(rng, 1, 5, 32, 49, 128, 130) for _ in range(3))
    batches, flip = pick(rng, ((3,), (3,)), ((2, 2), ()), ((2, 1), (1, 2))), rng.random() < 0.5
    shapes = (*batches[0], m, k), (*batches[1], *((n, k) if flip else (k, n)))
    output = (*np.broadcast_shapes(*batches), m, n)
    options = arithmetic(rng) | {"constant_weights": False, "relu": False, "transpose_b": flip}
    return linear(rng, "batch_matmul", *shapes, output, **options)


def random_transposed(rng):
    size, stride, height, width = (int(rng.integers(1, top)) for top in (6, 4, 7, 7))
    crop = tuple(int(rng.integers(size // 2 + size % 2)) for _ in range(4))
    full = [(n - 1) * stride + size - crop[i] - crop[i + 2] for i, n in enumerate((height, width))]
    channels, outputs = pick(rng, 3, 32, 70), pick(rng, 1, 16, 40)
    shapes = (1, height, width, channels), (outputs, size, size, channels), (1, *full, outputs)
    attrs = {"strides": (stride, stride), "padding": crop}
    return linear(rng, "conv2d_transpose", *shapes, **attrs, **arithmetic(rng))


def activation(rng, shape, dtype, scale=None):
    return tensor(
        shape, dtype, scale or rng.uniform(0.02, 0.1), dsp.random_array(rng, (), dtype) // 2
    )


def random_pairwise(rng):
    shape = pick(rng, (1, 9, 7, 24), (3, 130), (1, 5, 5, 3), (700,))
    op, dtype, same = pick(rng, "add", "add", "sub", "mul"), pick(rng, *TYPES), rng.random() < 0.3
    a, b = (activation(rng, shape, dtype, 0.0625 if same else None) for _ in range(2))
    if (kind := rng.random()) < 0.5:
        b.shape = shape[-1:]
        b = constant(b.name, dsp.random_array(rng, b.shape, dtype), b.quant) if kind < 0.3 else b
    y = activation(rng, shape, dtype, 0.125 if same else None)
    return one_op(op, [a, b], y, clamp=pick(rng, None, (y.zero_point, 127)))


def random_residual(rng, shape=(1, 3, 13, 40), outputs=(16, 24, 96, 128, 320)):
    options = arithmetic(rng) | {"raw": False}
    return with_add(rng, conv(rng, shape, pick(rng, *outputs), **options))
