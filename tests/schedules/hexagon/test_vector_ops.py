"""What holds across the vector ops: their packets, their knobs, and the ends of their range."""

import numpy as np
import pytest
from tvm import s_tir, te

import tvm_qcom
from tests.helpers import dsp
from tests.helpers.needs import need_program
from tests.helpers.sweep import Sweep, quant
from tests.helpers.tflite_models import Model, options, reference
from tvm_qcom import targets
from tvm_qcom.compiler.stages import compile_graph
from tvm_qcom.device.network import Network

IMAGE, QUANT, SHARES = (1, 224, 224, 3), quant(0.1, 3), quant(1 / 256, -128)
POOL = {"window": (3, 3), "strides": (2, 2), "padding": (1, 1, 1, 1)}
SHUFFLE = np.arange(116).reshape(2, 58).T.ravel()
TABLE = np.random.default_rng(0).integers(-128, 128, 256).astype(np.int8)

# The op, its input's and output's shapes, its attrs, and the most packets that it may take.
HOT = [
    ("table", IMAGE, IMAGE, {"constant": TABLE}, 10_500),
    ("quantize", IMAGE, IMAGE, {}, 40_000),
    ("transpose", (1, 3, 224, 224), IMAGE, {"perm": (0, 2, 3, 1)}, 9_000),
    ("transpose", (512, 512), (512, 512), {"perm": (1, 0)}, 10_000),
    ("gather", (1, 28, 28, 116), (1, 28, 28, 116), {"constant": SHUFFLE, "axis": 3}, 4_500),
    ("max_pool2d", (1, 112, 112, 64), (1, 56, 56, 64), POOL, 29_000),
    ("reduce", (1, 7, 7, 1280), (1, 1280), {"fn": "mean", "axes": (1, 2)}, 1_900),
    ("softmax", (1, 1001), (1, 1001), {"beta": 1.0}, 700),
]


def run(graph, arrays, tuner=None):
    """The outputs, the report's ops and the profile's steps, with no pass before."""
    need_program("qemu-hexagon")
    library = compile_graph(graph, targets.resolve("hexagon"), tuner=tuner)
    with tvm_qcom.connect("hexagon", device="emulator") as remote:
        network = Network(remote, library.artifact)
        steps = network.profile(*arrays)
        return network.outputs(), library.report["ops"], steps


def test_hot_ops_keep_to_their_packets_and_use_all_threads():
    s = Sweep()
    for op, shape, result, attrs, _ in HOT:
        dtype, attrs = "float32" if op == "quantize" else "int8", dict(attrs)
        x = s.input(dsp.random_array(s.rng, shape, dtype), None if op == "quantize" else QUANT)
        inputs = [x, attrs.pop("constant")] if "constant" in attrs else [x]
        if op == "gather":  # As between two convolutions.
            inputs[0] = s.input(s.arrays[-1], QUANT, padded=True)
        out = np.zeros(result, np.int8)
        s.expect(
            op, inputs, out, SHARES if op == "softmax" else QUANT, padded=op == "gather", **attrs
        )
    _, ops, steps = run(s.graph, s.arrays)
    hot = [op for op in ops if op["op"] not in ("slice", "concat")]
    for op, (*_, most) in zip(hot, HOT, strict=True):
        packets, longest = (
            sum(steps[i][key] for i in op["steps"]) for key in ("packets", "longest_thread_packets")
        )
        assert packets <= most, op
        assert packets < 5000 or packets > 3.3 * longest, op


def test_an_image_gets_a_pitch_of_four_in_three_packets_a_vector():
    s = Sweep()
    values = dsp.random_array(s.rng, IMAGE, "int8")
    attrs = {"window": (1, 1), "strides": (1, 1), "padding": (0,) * 4}
    s.expect("max_pool2d", [s.input(values)], values, **attrs)
    outputs, _, steps = run(s.graph, s.arrays)
    assert steps[0]["packets"] <= 3 * 224 * 224 * 4 / 128
    np.testing.assert_equal(outputs[0], values)


def test_every_knob_gives_the_same_values():
    s = Sweep()
    x, values = s.random((2, 33, 50), "int8", QUANT)
    s.expect("table", [x, TABLE], TABLE[values.view(np.uint8)])
    s.expect("reduce", [x], values.max(2), QUANT, fn="max", axes=(2,))
    s.expect("arg_reduce", [x], values.argmin(2), fn="min", axis=2)
    s.expect("softmax", [x], values, SHARES, beta=1.0)
    target = targets.resolve("hexagon")
    default, last = (
        run(s.graph, s.arrays, lambda node, family, i=i: (family.candidates(node, target)[i], ""))
        for i in (0, -1)
    )
    assert all(a["knobs"] != b["knobs"] for a, b in zip(default[1][-4:], last[1][-4:], strict=True))
    np.testing.assert_equal(last[0], default[0])
    np.testing.assert_equal(last[0][:3], [expected for _, expected, _ in s.cases[:3]])


@pytest.mark.parametrize(("dtype", "size"), [("uint8", 129), ("int8", 100)])
def test_class_scores_are_resized_in_planes(dtype, size, tmp_path):
    model, shape = Model(), (2, 9, 9, 21)
    inputs = [model.input(shape, dtype, 0.1, 9), model.constant([size, size])]
    table = options("ResizeBilinear", alignCorners=True)
    large = model.op("RESIZE_BILINEAR", inputs, model.tensor((), dtype, 0.1, 9), table)
    table = options("ArgMax", outputType=2)
    model.output(
        model.op("ARG_MAX", [large, model.constant([3])], model.tensor((), "int32"), table)
    )
    scores = [dsp.random_array(np.random.default_rng(0), shape, dtype)]
    ran = dsp.run(model.save(tmp_path / "head.tflite"), scores, guard=False)
    np.testing.assert_equal(ran.outputs, reference(model, scores))
    assert ran.packets < 2 * 21 * size * 30


def test_scalars_and_booleans():
    s = Sweep()
    flags = s.rng.random((5, 40)) < 0.03
    s.expect("concat", [s.input(flags), flags], np.hstack([flags] * 2), axis=1)
    s.expect("reduce", [s.input(flags)], flags.any(1), fn="max", axes=(1,))
    s.expect("cast", [s.input(flags)], flags.astype(np.float32))
    s.expect("cast", [s.input(np.array(-7, np.int32))], np.int64(-7))
    s.expect("broadcast", [s.input(np.array(1.5, np.float32))], np.full((3, 50), 1.5, np.float32))
    s.expect("reshape", [s.input(np.int16([[9]]))], np.int16(9))
    s.check()


def test_a_kernel_for_a_gpu_is_refused_with_the_remedy():
    x = te.placeholder((64,), "float32")
    schedule = s_tir.Schedule(te.create_prim_func([x, te.compute((64,), lambda i: x[i] * 2, "y")]))
    schedule.bind(schedule.get_loops("y")[0], "threadIdx.x")
    with pytest.raises(tvm_qcom.InputError, match="Make those loops parallel"):
        tvm_qcom.build(schedule.mod["main"], "hexagon")
