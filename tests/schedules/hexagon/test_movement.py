"""Ops that only move data."""

import re

import numpy as np
import pytest

from tests.helpers import dsp
from tests.helpers.sweep import ROUNDS, Sweep
from tvm_qcom import Error
from tvm_qcom.schedules.hexagon.moves.pieces import Permute, route

TYPES = ("int8", "uint8", "int8", "float16", "float32", "int64")


def random_tensor(s, least_rank=1):
    outer = [s.pick(1, 2, 3, 5, 8, 13) for _ in range(s.pick(0, 1, 2, 3, 3, 4)) if s.pick(0, 1, 1)]
    outer += [2] * (least_rank - 1 - len(outer))
    return s.random((*outer, s.pick(1, 2, 3, 4, 10, 21, 32, 58, 96, 128, 200)), s.pick(*TYPES))


def add_slice(s):
    x, values = random_tensor(s)
    begin = [s.pick(0, int(s.rng.integers(size))) for size in x.shape]
    strides = [s.pick(1, 1, 1, 2, 3, -1, -2) for _ in x.shape]
    tails = values[tuple(slice(b, None, step) for b, step in zip(begin, strides, strict=True))]
    expected = tails[tuple(slice(s.pick(size, (size + 1) // 2)) for size in tails.shape)]
    return "slice", [x], expected, {"begin": begin, "strides": strides}


def add_pad(s):
    x, values = random_tensor(s)
    before, after = ([s.pick(0, 0, 1, 3) for _ in x.shape] for _ in range(2))
    expected = np.pad(values, list(zip(before, after, strict=True)), constant_values=7)
    return "pad", [x], expected, {"before": before, "after": after, "value": 7}


def add_concat(s):
    parts = [random_tensor(s)]
    shape, axis = list(parts[0][0].shape), s.pick(-1, -1, 0, len(parts[0][0].shape) // 2)
    for _ in range(s.pick(1, 2, 3)):
        shape[axis] = s.pick(1, 3, 24, 58, 128)
        parts.append(s.random(tuple(shape), parts[0][0].dtype))
    tensors, values = zip(*parts, strict=True)
    return "concat", tensors, np.concatenate(values, axis), {"axis": axis % len(shape)}


def add_transpose(s):
    x, values = random_tensor(s, 2)
    perm = tuple(s.rng.permutation(values.ndim).tolist())
    return "transpose", [x], values.transpose(perm), {"perm": perm}


def add_gather(s):
    x, values = random_tensor(s)
    axis = int(s.rng.integers(values.ndim))
    size, shape = x.shape[axis], s.pick((), (1,), (5,), (40,), (2, 3), (3, 1))
    picks = s.rng.integers(-size, size, shape).astype(s.pick("int32", "int64"))
    dynamic = values.nbytes >= 8 * size and s.pick(False, True)
    return (
        "gather",
        [x, s.input(picks) if dynamic else picks],
        values.take(picks, axis),
        {"axis": axis},
    )


def add_broadcast(s):
    shape = [s.pick(2, 7, 21, 64) for _ in range(s.pick(1, 2, 3))]
    x, values = s.random(tuple(s.pick(1, size) for size in shape), s.pick(*TYPES))
    return "broadcast", [x], np.broadcast_to(values, shape), {}


def add_reshape(s):
    x, values = random_tensor(s)
    shape = s.pick((-1,), (-1, x.shape[-1]), (1, *x.shape), (x.shape[-1], -1), (-1, 1, x.shape[-1]))
    flipped = s.node("slice", [x], values, begin=[0] * values.ndim, strides=[1] * values.ndim)
    s.expect("concat", [flipped, flipped], np.concatenate([values, values]), axis=0)
    return "reshape", [flipped], values.reshape(shape), {}


@pytest.mark.parametrize(
    "add", [add_slice, add_pad, add_concat, add_transpose, add_gather, add_broadcast, add_reshape]
)
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_random_moves_equal_numpy(add, seed):
    s = Sweep(seed)
    for _ in range(25):
        op, inputs, expected, attrs = add(s)
        s.expect(op, inputs, expected, padded=s.pick(False, True), **attrs)
    s.check()


def test_large_transposes_use_shuffles():
    s = Sweep()
    for shape, perm, dtype in [
        ((256, 384), (1, 0), "int8"),
        ((131, 77), (1, 0), "uint8"),
        ((1, 64, 14, 14), (0, 2, 3, 1), "int8"),
        ((2, 30, 30, 32), (0, 3, 1, 2), "int8"),
        ((3, 70, 45), (0, 2, 1), "float32"),
        ((100, 200), (1, 0), "float16"),
    ]:
        x, values = s.random(shape, dtype)
        s.expect("transpose", [x], values.transpose(perm), perm=perm)
    assembly = s.check().assembly
    assert "vshuff(" in assembly and "vdeal(" in assembly


def test_channel_shuffles_and_repeats_use_permutes():
    s = Sweep()
    x, values = s.random((1, 14, 14, 116), "int8")
    for picks in (
        np.arange(116).reshape(2, 58).T.ravel(),
        np.arange(348) // 3,
        s.rng.permutation(116),
    ):
        s.expect("gather", [x, picks], values[..., picks], padded=True, axis=3)
    assert re.search(r"vr?delta\(|vlut32\(", s.check().assembly)


@pytest.mark.parametrize(
    ("split", "perm", "ops"),
    [
        ((1, 6, 5, 3, 20), (0, 1, 2, 4, 3), ["gather"]),
        ((5, 6, 60), (1, 0, 2), ["reshape", "transpose", "reshape"]),
    ],
)
def test_only_a_shuffle_of_channels_becomes_a_gather(split, perm, ops):
    s = Sweep()
    values = dsp.random_array(s.rng, (1, 6, 5, 60), "int8")
    parts = s.node("reshape", [s.input(values)], values.reshape(split))
    moved = values.reshape(split).transpose(perm)
    s.expect(
        "reshape", [s.node("transpose", [parts], moved, perm=perm)], moved.reshape(1, 6, 5, 60)
    )
    assert [op["op"] for op in s.check().ops] == ops


def test_run_time_indices_cannot_leave_the_table():
    s = Sweep()
    x, values = s.random((50, 96), "float32")
    picks = np.int32([-1, 50, 2**31 - 1, -51, -(2**31), 3])
    s.expect("gather", [x, s.input(picks)], values[: len(picks)], axis=0)
    # The kernel runs before the run fails. Had it read outside the table, the DSP would crash.
    with pytest.raises(Error, match="outside its axis of 50"):
        s.check()


def test_a_reshape_costs_no_launch():
    s = Sweep()
    values = dsp.random_array(s.rng, (1, 4, 4, 40), "int8")
    s.expect("reshape", [s.input(values, padded=True)], values.reshape(16, 40))
    assert [len(op["steps"]) for op in s.check().ops] == [1, 0]


@pytest.mark.parametrize(
    ("lanes", "permute"),
    [
        (np.arange(128), Permute.NONE),
        (
            np.where(np.arange(128) % 4 < 3, np.arange(128) // 4 * 3 + np.arange(128) % 4, -1),
            Permute.VDELTA,
        ),
        (
            np.where(np.arange(128) < 84, np.arange(128) // 21 * 32 + np.arange(128) % 21, -1),
            Permute.VRDELTA,
        ),
        (np.random.default_rng(0).permutation(128), Permute.VLUT),
    ],
)
def test_routing_finds_the_cheapest_permute(lanes, permute):
    assert route(lanes[None])[0] == permute
