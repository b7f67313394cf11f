"""Running sums and products, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.helpers import dsp, onnx_runs
from tests.helpers.onnx_models import Net, reference
from tvm_qcom.compiler import frontend
from tvm_qcom.compiler.frontend.onnx import from_onnx

each_target = pytest.mark.parametrize(
    "target", ["hexagon", pytest.param("adreno", marks=pytest.mark.long)]
)


@each_target
def test_short_lines_and_integers_are_exact(target):
    net = Net()
    floats = net.random(3, 7, 33)
    floats[0, :, :4], floats[1, 2, :3] = -0.0, (np.inf, -np.inf, np.nan)
    net.CumSum(x := net.feed(floats), 1), net.CumSum(x, -1, exclusive=1, reverse=1)
    net.CumSum(net.input(5, 20, dtype="int64"), 0, reverse=1)
    net.CumSum(net.input(2, 1001, dtype="int32"), 1, exclusive=1, reverse=1)
    expected = reference(net.model(), net.feeds)
    for ours, (name, theirs) in zip(onnx_runs.run(net, target), expected.items(), strict=True):
        np.testing.assert_array_equal(ours, theirs, name, strict=True)
        assert (np.signbit(ours) == np.signbit(theirs))[theirs == 0].all()


@each_target
def test_one_long_line_is_linear_and_as_accurate_as_a_loop(target):
    net = Net()
    net.CumSum(net.feed(values := net.rng.random(20_000, "float32")), 0)
    if target == "hexagon":
        ran = dsp.run(from_onnx(net.model()), [values], guard=False)
        assert ran.packets < 3 * values.size and not ran.scalar_ops
    (ours,) = ran.outputs if target == "hexagon" else onnx_runs.run(net, target)
    exact = values.cumsum(dtype="float64")
    assert np.abs(ours - exact).max() <= np.abs(values.cumsum() - exact).max()


def test_long_constants_are_folded():
    net = Net()
    sums = net.CumSum(
        net.ConstantOfShape([1 << 18], value=numpy_helper.from_array(np.int32([1]))), 0
    )
    net.TopK(sums, [1 << 17], outputs=2)
    values, places = frontend.load(from_onnx(net.model())).outputs
    np.testing.assert_array_equal(values.data, np.arange(1 << 18, 1 << 17, -1))
    np.testing.assert_array_equal(places.data, values.data - 1)
