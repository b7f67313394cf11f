"""ONNX's branches, loops and Fourier transforms."""

import numpy as np
import onnx.parser
import pytest

from tests.helpers import host
from tests.helpers.onnx_models import Net, checked_graph, reference
from tvm_qcom import InputError
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import from_onnx

BRANCH = """
m (float[4] x, bool flag) => (float[N] y) {{
    y = If (flag) <
        then_branch = a () => (float[4] first) {{ first = Sqrt (x) }},
        else_branch = b () => (float[N] second) {{ second = {} }}
    >
}}"""
GUARDED = """
m (int64[4] x, int64 i) => (int64 y) {
    size = Size (x)
    inside = Less (i, size)
    y = If (inside) <
        then_branch = a () => (int64 first) { first = Gather (x, i) },
        else_branch = b () => (int64 second) { second = Div (size, i) }
    >
}"""
SCAN = """
m (float[3] start, float[3, 5] x, float[5, 3] z) => (float[3] end, float[3, 5] y) {
    end, y = Scan (start, x, z) <
        num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
        scan_output_axes = [1], scan_output_directions = [1],
        body = turn (float[3] old, float[3] a, float[3] b) => (float[3] new, float[3] shown) {
            scaled = Mul (old, a)
            new = Add (scaled, b)
            shown = Neg (new)
        }
    >
}"""


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')


def assert_matches(model, **feeds):
    graph = passes.simplify(frontend.load(from_onnx(model)))
    expected = reference(model, feeds).values()
    for ours, theirs in zip(host.run(graph, feeds.values()), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_on_an_input_selects(flag):
    x = np.array([4, -1, 9, 0], "float32")
    assert_matches(parsed(BRANCH.format("Neg (x)")), x=x, flag=np.array(flag))


def test_a_branch_that_is_not_taken_fails_no_run():
    graph, x = frontend.load(from_onnx(parsed(GUARDED))), np.array([5, 6, 7, 8])
    assert [host.run_nodes(graph, [x, np.array(i)])[0].item() for i in (0, 4)] == [5, 1]
    with pytest.raises(InputError, match="an index outside an axis of 4"):
        host.run_nodes(graph, [x, np.array(-5)])


def test_branches_of_two_shapes_need_a_constant_condition():
    model = parsed(BRANCH.format("Concat <axis = 0> (x, x)"))
    with pytest.raises(InputError, match="--param"):
        frontend.load(from_onnx(model))
    assert frontend.load(from_onnx(model, params={"flag": False})).outputs[0].shape == (8,)


def test_a_scan_with_axes_and_directions():
    random = Net().random
    assert_matches(parsed(SCAN), start=random(3), x=random(3, 5), z=random(5, 3))


def test_short_time_transforms():
    net = Net()
    net.STFT(net.input(2, 100, 1), 7, np.hanning(20))
    net.STFT(net.input(1, 40, 1), 8, net.input(16), 16, onesided=0)
    net.STFT(net.input(2, 50), 6, np.hanning(15), 15)  # As PyTorch exports it.
    checked_graph(net)


def test_frames_are_overlapped_and_added():
    net = Net(opset=18)
    net.Col2Im(net.input(2, 16, 5), [1, 32], [1, 16], strides=[1, 4])
    net.Col2Im(net.input(1, 10, 4), [14], [5], strides=[3], pads=[1, 0])
    moves = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 0, 1]}
    net.Col2Im(net.input(2, 18, 6), [7, 7], [2, 3], **moves)
    checked_graph(net)


def test_transforms_equal_numpys():
    net = Net(opset=20)
    real, pairs = net.input(2, 10, 3, 1), net.input(2, 7, 2)
    x, z = net.feeds[real][..., 0], net.feeds[pairs] @ np.array([1, 1j])
    expected = {
        net.DFT(real, 15, 1, onesided=1): np.fft.rfft(x, 15, 1),
        net.DFT(real): np.fft.fft(x),
        net.DFT(pairs, 5, inverse=1): np.fft.ifft(z, 5),
        net.DFT(pairs, inverse=1, onesided=1): np.fft.irfft(z),
        net.DFT(pairs, 9, inverse=1, onesided=1): np.fft.irfft(z, 9),
    }
    graph = passes.simplify(frontend.load(from_onnx(net.model())))
    for ours, theirs in zip(host.run(graph, net.feeds.values()), expected.values(), strict=True):
        np.testing.assert_allclose(ours @ np.array([1, 1j][: ours.shape[-1]]), theirs, atol=1e-5)
