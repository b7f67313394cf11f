"""ONNX's recurrent layers against ONNX Runtime, on both backends."""

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import dsp, onnx_runs
from tests.helpers.needs import model_path
from tests.helpers.onnx_models import Net, checked_graph, reference, saved

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
TARGETS = ("hexagon", "adreno")


def add_layer(net, op, steps, batch, size, *, lengths=None, peepholes=False, **attrs):
    directions, features = 1 + (attrs.get("direction") == "bidirectional"), 5
    rows, states = GATES[op] * size, 1 + (op == "LSTM")
    getattr(net, op)(
        net.input(steps, batch, features),
        net.random(directions, rows, features) / 2,
        net.random(directions, rows, size) / size**0.5,
        net.random(directions, 2 * rows) / 2,
        lengths and net.feed(np.array(lengths, "int32")),
        *(net.input(directions, batch, size) for _ in range(states)),
        *[net.random(directions, 3 * size) / 2] * peepholes,
        outputs=1 + states,
        hidden_size=size,
        **attrs,
    )
    return net


@pytest.mark.parametrize("steps", [1, 4])
def test_every_form_of_the_layers(steps):
    net, both = Net(), {"direction": "bidirectional"}
    add_layer(net, "LSTM", steps, 3, 6, lengths=[steps, 0, 1], peepholes=True, clip=0.8, **both)
    hard = {"activation_alpha": [0.3], "activation_beta": [0.4]}
    add_layer(
        net,
        "LSTM",
        steps,
        1,
        3,
        input_forget=1,
        activations=["HardSigmoid", "Tanh", "Relu"],
        **hard,
    )
    add_layer(net, "GRU", steps, 2, 4, direction="reverse", lengths=[steps, (steps + 1) // 2])
    add_layer(net, "GRU", steps, 1, 4, linear_before_reset=1, **both)
    add_layer(net, "RNN", steps, 2, 3, activations=["ScaledTanh"], **hard)
    checked_graph(net)


@pytest.mark.parametrize("target", TARGETS)
def test_kernels(target):
    net = add_layer(Net(), "LSTM", 6, 3, 70, peepholes=True, direction="bidirectional")
    add_layer(net, "GRU", 5, 1, 32, clip=1.5)
    add_layer(net, "GRU", 3, 2, 9, linear_before_reset=1, direction="reverse", lengths=[2, 3])
    add_layer(net, "RNN", 3, 1, 290, activations=["Relu"])
    onnx_runs.check(net, target, 3e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_a_nan_never_becomes_a_number(target, tmp_path):
    net = add_layer(Net(), "RNN", 3, 1, 8)
    net.feeds["x1"][0, 0, 3] = np.nan
    with tvm_qcom.load(saved(net.model(), tmp_path), target) as loaded:
        if target == "hexagon":
            with pytest.raises(tvm_qcom.Error, match=r"RNN_0.*NaN"):
                loaded(*net.feeds.values())
        else:
            assert np.isnan(loaded(*net.feeds.values())[0]).all()


def test_a_longer_sequence_takes_no_more_code_and_runs_near_the_limit(tmp_path):
    def run(steps):
        net = add_layer(Net(), "LSTM", steps, 1, 256)
        ran = dsp.run(saved(net.model(), tmp_path), net.feeds.values(), guard=False)
        return ran, reference(net.model(), net.feeds)

    (short, _), (long, expected) = run(12), run(120)
    assert len(long.assembly) < 1.25 * len(short.assembly)
    assert all(op["vectorized"] for op in long.ops)
    assert 120 * 4 * 256 * 256 / long.packets > 18
    for ours, theirs in zip(long.outputs, expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert dsp.trace(tmp_path / "model.onnx").report["dram_bytes"] < 5_000_000


@pytest.mark.parametrize("target", TARGETS)
def test_silero_vad_streams(target):
    import onnxruntime

    path, rng = model_path("silero_vad.onnx"), np.random.default_rng(0)
    oracle, rate = onnxruntime.InferenceSession(path), np.array(16000)
    # Bursts of a buzz whose pitch glides, as a voice's does, over faint noise.
    time = np.arange(100 * 576) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(5 * time)) / 16000
    buzz = sum(np.sin(k * phase) / k for k in range(1, 20)) * np.maximum(np.sin(7 * time), 0)
    frames = (0.2 * buzz + rng.normal(0, 0.003, time.shape)).astype("float32").reshape(100, 1, 576)
    options = {"params": {"sr": rate}, "state": {"state": "stateN"}}
    shapes = {"input": (1, 576), "state": (2, 1, 128)}
    state, expected = np.zeros(shapes["state"], "float32"), []
    for frame in frames:
        score, state = oracle.run(None, {"input": frame, "state": state, "sr": rate})
        expected.append(score)
    with tvm_qcom.load(path, target, shapes=shapes, **options) as net:
        np.testing.assert_allclose([net(frame) for frame in frames], expected, atol=1e-4)
    assert np.ptp(expected) > 0.05
