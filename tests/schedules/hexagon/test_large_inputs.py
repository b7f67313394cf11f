"""Kernels on inputs that L2 does not hold: what they prefetch, and how they share the work."""

import numpy as np
import pytest

from tests.helpers.float_sweep import FloatSweep
from tests.helpers.sweep import Sweep, quant
from tests.helpers.tracing import trace
from tvm_qcom import targets
from tvm_qcom.graph import Graph, Node, Tensor, constant
from tvm_qcom.graph.ops import OPS
from tvm_qcom.schedules import hexagon

LINE, QUANT = 128, quant(0.1, 3)
IMAGE, FLOATS = (2, 60, 56, 128), (2, 30, 28, 128)
POOL = {"window": (3, 3), "strides": (2, 2), "padding": (1, 1, 1, 1)}
BLEND = {"method": "bilinear", "half_pixel": True}
DEPTHWISE = {"strides": (1, 1), "dilation": (1, 1), "padding": (1, 1, 1, 1), "groups": 128}


def zeros(*shape):
    return constant("zeros", np.zeros(shape, "float32"))


# The op, its type, its inputs (a shape or a constant), its output's shape and its attrs.
STREAMING = {
    "clip": ("clip", "int8", [(1_000_003,)], (1_000_003,), {"clamp": (3, 90)}),
    "add": ("add", "int8", [IMAGE, IMAGE], IMAGE, {}),
    "max pool": ("max_pool2d", "int8", [IMAGE], (2, 30, 28, 128), POOL),
    "average pool": ("avg_pool2d", "int8", [IMAGE], (2, 30, 28, 128), POOL),
    "mean of a long line": ("reduce", "int8", [IMAGE], (2, 128), {"fn": "mean", "axes": (1, 2)}),
    "max of columns": ("reduce", "int8", [(49, 16384)], (16384,), {"fn": "max", "axes": (0,)}),
    "max of planes": ("reduce", "int8", [(9, 1 << 17)], (1 << 17,), {"fn": "max", "axes": (0,)}),
    "softmax": ("softmax", "int8", [(100, 8192)], (100, 8192), {"beta": 1.0}),
    "resize": ("resize", "int8", [IMAGE], (2, 120, 112, 128), BLEND),
    "rounding resize": ("resize", "uint8", [IMAGE], (2, 70, 61, 128), BLEND),
    "slice": ("slice", "int8", [(4000, 512)], (4000, 100), {"begin": (0, 7), "strides": (1, 1)}),
    "transpose": ("transpose", "int8", [(1000, 2048)], (2048, 1000), {"perm": (1, 0)}),
    "float reduce": ("reduce", "float32", [FLOATS], (2, 128), {"fn": "sum", "axes": (1, 2)}),
    "float softmax": ("softmax", "float32", [FLOATS], FLOATS, {"beta": 1.0}),
    "float resize": ("resize", "float32", [FLOATS], (2, 45, 42, 128), BLEND),
    "depthwise": (
        "conv2d",
        "float32",
        [FLOATS, zeros(128, 3, 3, 1), zeros(128)],
        FLOATS,
        DEPTHWISE,
    ),
    "planes": ("planar_max_pool2d", "float32", [(1, 3, 150, 200)], (1, 3, 75, 100), POOL),
    "dense": ("dense", "float32", [(2000, 96), zeros(32, 96), zeros(32)], (2000, 32), {}),
    "weights": ("dense", "float32", [(1, 512), zeros(512, 512), zeros(512)], (1, 512), {}),
}


def launches(op, dtype, inputs, shape, attrs):
    scale = None if dtype == "float32" else QUANT
    inputs = [x if isinstance(x, Tensor) else Tensor("x", x, dtype, scale) for x in inputs]
    node = Node(op, inputs, [Tensor("y", shape, dtype, scale)], OPS[op].make_attrs(**attrs))
    graph = Graph([x for x in inputs if x.data is None], node.outputs, [node])
    return hexagon.lower(graph, targets.resolve("hexagon")).launches


def lines_of(access):
    starts = (access.offset + row * access.stride for row in range(access.rows))
    spans = (range(at // LINE, (at + access.width - 1) // LINE + 1) for at in starts)
    return {(access.buffer, line) for span in spans for line in span}


@pytest.mark.parametrize("name", STREAMING)
def test_what_is_loaded_was_prefetched_and_little_else(name):
    loaded = missed = fetched = 0
    for launch in launches(*STREAMING[name]):
        large = {i: b.nbytes for i, b in enumerate(launch.reads) if b.nbytes > 256 << 10}
        for accesses in trace(launch):
            asked, read = set(), set()
            for access in (access for access in accesses if access.buffer in large):
                if access.is_fetch:
                    end = access.offset + (access.rows - 1) * access.stride + access.width
                    assert min(access.width, access.rows, access.stride) > 0, "it cancels others"
                    assert access.offset >= 0 and end <= large[access.buffer] + LINE
                    asked |= lines_of(access)
                else:
                    missed += len(lines_of(access) - asked - read)
                    read |= lines_of(access)
            loaded, fetched = loaded + len(read), fetched + len(asked)
    assert loaded > 2000
    assert missed < 0.1 * loaded
    assert fetched < 1.5 * loaded


def test_a_small_input_is_not_prefetched():
    small = (1, 14, 14, 128)
    for launch in launches("add", "int8", [small, small], small, {}):
        accesses = [access for thread in trace(launch) for access in thread]
        assert accesses and not any(access.is_fetch for access in accesses)


def test_long_lines_are_split_over_the_threads():
    s = Sweep()
    for shape, axes, padded in [
        ((1, 101, 103, 32), (1, 2), False),
        ((2, 57, 57, 70), (1, 2), True),
        ((3, 90001), (1,), False),
    ]:
        values = s.rng.integers(-100, 100, shape, "int8")
        values.flat[s.rng.integers(values.size, size=40)] = np.arange(88, 128)
        x = s.input(values, quant(1), padded)
        s.expect("reduce", [x], values.max(axes), x.quant, fn="max", axes=axes)
        ones = s.rng.random(shape) < 60 / np.ones(shape).sum(axes, keepdims=True)
        x = s.input(ones.astype("uint8"), quant(1), padded)
        s.expect("reduce", [x], ones.sum(axes, "uint8"), x.quant, fn="sum", axes=axes)
    stats = s.check(guard=False).stats
    assert stats["packets"] > 3.2 * stats["longest_thread_packets"]


def test_many_places_are_widened_after_their_move():
    s = Sweep()
    x, values = s.random((1, 5, 70, 65), "int8")
    s.expect("arg_reduce", [x], values.argmax(1), fn="max", axis=1)
    assert len(s.check().ops[-1]["steps"]) > 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_float_mean_of_few_channels_is_split_over_the_threads(dtype):
    s = FloatSweep(dtype)
    values = s.values(1, 37, 41, 64) + 1
    s.near("reduce", [s.input(values)], values.mean((1, 2), float), fn="mean", axes=(1, 2))
    stats = s.check(guard=False).stats
    assert stats["packets"] > 2.5 * stats["longest_thread_packets"]
