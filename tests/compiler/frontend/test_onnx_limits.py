"""A small ONNX file that asks for much memory or time is refused before the work is done."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.helpers.capped import refusals_under_cap
from tests.helpers.onnx_models import Net, saved

_HUGE = 1 << 33


def nested_functions():
    header = '<domain: "d", opset_import: ["": 17, "d": 1]>'
    calls = (f"{header} F{i + 1} (a) => (b) {{ t = d.F{i}(a) b = d.F{i}(t) }}" for i in range(40))
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 17, "d": 1]>
        main (float[4] x) => (float[4] y) {{ y = d.F40(x) }}
        {header} F0 (a) => (b) {{ b = Sin(a) }}
        {" ".join(calls)}
    """)


def model_of(make):
    net = Net(opset=19)
    make(net, net.random(1, 1, 2, 2))
    return net.model()


def chain_of_constants(net, _):
    x = net.ConstantOfShape([3 << 12, 1 << 13])
    for _ in range(20):
        x = net.Add(x, 1.0)


def chain_of_dequantized_constants(net, _):
    x = net.DequantizeLinear(net.Expand(np.int8(1), [1 << 26]), 0.5)
    for _ in range(20):
        x = net.Add(x, 1.0)


def wide_arena(net, _):
    x = net.Expand(net.input(1, 4096), [60_000, 4096])
    net.ReduceMax(net.Sum(x, net.Exp(x), net.Tanh(x), net.Erf(x), net.Sqrt(x)))


def sparse(net, _):
    values, places = (numpy_helper.from_array(np.ones(1, dtype)) for dtype in ("float32", "int64"))
    net.Constant(sparse_value=helper.make_sparse_tensor(values, places, [_HUGE]))


def models():
    makers = {
        "chain": chain_of_constants,
        "dequantized": chain_of_dequantized_constants,
        "arena": wide_arena,
        "sparse": sparse,
        "one_hot": lambda net, x: net.OneHot(np.arange(1000), 1 << 22, [0.0, 1.0]),
        "deep_one_hot": lambda net, x: net.OneHot([0], _HUGE, [0.0, 1.0]),
        "resize": lambda net, x: net.Resize(x, None, [1, 1, 5e4, 5e4], mode="linear"),
        "long_resize": lambda net, x: net.Resize(x, None, None, [1, 1, 1, 1 << 28]),
        "expand": lambda net, x: net.Expand(x, [_HUGE, 1, 1, 1]),
        "tile": lambda net, x: net.Tile(x, [1, 1, 1 << 16, 1 << 16]),
        "range": lambda net, x: net.Range(0, _HUGE, 1),
        "pad": lambda net, x: net.Pad(x, [0, 0, 0, _HUGE] * 2),
        "edge": lambda net, x: net.Pad(x, [0, 0, 0, _HUGE] * 2, mode="edge"),
        "reference": lambda net, x: net.Col2Im(x[0], [1 << 17] * 2, [1, 2], strides=[1 << 17] * 2),
        "product": lambda net, x: net.MatMul(*[net.ConstantOfShape([4000, 4000])] * 2),
        "pool": lambda net, x: net.MaxPool(
            net.ConstantOfShape([1, 1, 3000, 3000]), kernel_shape=[1500, 1500]
        ),
        "determinant": lambda net, x: net.Det(net.ConstantOfShape([8000, 8000])),
        "suppression": lambda net, x: net.NonMaxSuppression(
            net.ConstantOfShape([1, 1 << 20, 4]), net.ConstantOfShape([1, 1, 1 << 20]), [1 << 20]
        ),
        "sequence": lambda net, x: net.SequenceLength(net.SplitToSequence(net.input(1 << 20))),
    }
    return {"functions": nested_functions()} | {name: model_of(f) for name, f in makers.items()}


def test_each_is_refused_by_a_limit_within_4_gib_and_20_seconds(tmp_path):
    paths = [str(saved(model, tmp_path, f"{name}.onnx")) for name, model in models().items()]
    errors = refusals_under_cap(paths)
    unlimited = {
        path: errors.get(path) for path in paths if "the limit" not in errors.get(path, "")
    }
    assert not unlimited
