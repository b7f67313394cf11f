"""Float layers with pixels in the lanes: their kernel, the choice of them, and whole networks."""

import itertools

import numpy as np
import pytest

from tests.helpers import dsp, host, oracle
from tests.helpers.float_sweep import DTYPES, FloatSweep
from tests.helpers.onnx_models import Net, reference, saved
from tests.helpers.sweep import ROUNDS
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.errors import Error
from tvm_qcom.graph.planar import TO_PIXELS, TO_PLANES
from tvm_qcom.schedules.hexagon.qfloat.planar import Planar, choice, sizes
from tvm_qcom.schedules.hexagon.qfloat.planar.cut import best_choice


def add_conv(s, shape, outputs, window, groups=1, constant=True, **attrs):
    attrs = {"strides": (1, 1), "dilation": (1, 1), "padding": (0, 0, 0, 0)} | attrs
    (x, xs), (bias, biases) = s.operand(*shape), s.operand(outputs, constant=constant)
    w, ws = s.operand(outputs, *window, shape[1] // groups, constant=constant)
    expected = oracle.conv2d(xs.transpose(TO_PIXELS), ws, biases, groups=groups, **attrs)
    attrs |= {"groups": groups, "clamp": s.pick(None, (-1.0, 6.0))}
    s.near("planar_conv2d", [x, w, bias], expected.transpose(TO_PLANES), **attrs)


def add_pool(s, shape, **attrs):
    x, xs = s.operand(*shape)
    expected = np.nanmax(oracle.windows(xs.transpose(TO_PIXELS), **attrs, fill=np.nan), (4, 5))
    s.near("planar_max_pool2d", [x], expected.transpose(TO_PLANES), atol=0, clamp=None, **attrs)


def add_random_layer(s):
    window = s.pick(1, 2, 3), s.pick(1, 2, 3, 5, 19)
    strides = s.pick(1, 1, 2, 3), s.pick(1, 1, 1, 2, 2, 3, 4, 6, 8, 37)
    padding = tuple(int(s.rng.integers(window[i % 2])) for i in range(4))
    dilation, groups = (s.pick(1, 1, 2), s.pick(1, 1, 3)), s.pick(1, 1, 3)
    extra = s.pick(0, 3, 10), s.pick(0, 9, 31, 64, 150, 700)
    size = [(k - 1) * d + 1 + more for k, d, more in zip(window, dilation, extra, strict=True)]
    shape = (s.pick(1, 2), groups * s.pick(1, 2, 5), *size)
    if s.pick(False, False, False, True):
        add_pool(s, shape, window=window, strides=strides, padding=padding)
    else:
        attrs = {"strides": strides, "dilation": dilation, "padding": padding}
        add_conv(s, shape, groups * s.pick(1, 3, 7), window, groups, s.pick(True, False), **attrs)


def any_knobs(s):
    """Tuning tries only the best cut for each tile, but any may be the best on another DSP."""

    def candidates(family, node, target):
        layer = sizes.Layer.of(choice.planar.channels_last(node))
        task = s.pick(*sizes._tasks(layer, target.hvx_units))
        fitting = [tile for tile in sizes._tiles(layer) if (tile[1] - 1) * layer.lanes < task.run]
        return [sizes.Knobs(*s.pick(*fitting), task.bands, task.columns, s.pick(1, task.parts, 2))]

    return candidates


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_layers_with_any_knobs(dtype, monkeypatch):
    s = FloatSweep(dtype, seed=DTYPES.index(dtype))
    for _ in range(4 * ROUNDS):
        add_random_layer(s)
    monkeypatch.setattr(Planar, "candidates", any_knobs(s))
    s.check()


def test_the_edges_of_a_task():
    s = FloatSweep("float32")
    # Phases that lack their last row and column, in bands of two heights.
    add_conv(s, (1, 2, 21, 67), 3, (3, 3), strides=(2, 2), padding=(1, 1, 1, 1))
    # A causal filter, whose padding is longer than the parts of its row.
    add_conv(s, (1, 2, 1, 900), 2, (1, 3), dilation=(1, 200), padding=(0, 400, 0, 0))
    # Large enough to be prefetched, and with an odd stride.
    add_conv(s, (1, 1, 1, 40_001), 1, (1, 4), strides=(1, 3), padding=(0, 2, 0, 2))
    add_pool(s, (2, 2, 5, 3), window=(3, 3), strides=(2, 1), padding=(1, 1, 1, 1))
    s.check()


def narrow_network(channels, height, width):
    net = Net()
    x = y = net.input(1, 1, height, width)
    for inputs in (1, channels):
        y = net.PRelu(net.conv(y, inputs, channels, 3), net.random(channels, 1, 1))
    net.DepthToSpace(net.Add(net.conv(y, channels, 4, 3), x), blocksize=2)
    return net


def reflected_filter(taps, stride):
    net = Net()
    x = net.Pad(net.input(1, 1, 5000), [0, 0, taps // 2] * 2, mode="reflect")
    net.Conv(x, net.random(1, 1, taps), strides=[stride])
    return net


def assert_matches(net, folder, tolerance=1e-5, **options):
    model = net.model()
    ran = dsp.run(saved(model, folder), net.feeds.values(), **options)
    assert not ran.scalar_ops
    for result, expected in zip(ran.outputs, reference(model, net.feeds).values(), strict=True):
        np.testing.assert_allclose(result, expected, 0, tolerance * np.abs(expected).max())
    return ran


@pytest.mark.parametrize("net", [narrow_network(6, 40, 70), reflected_filter(201, 2)])
def test_narrow_models_are_near_the_limit(net, tmp_path):
    ran = assert_matches(net, tmp_path, guard=False)
    assert sum(op["macs"] for op in ran.ops) / ran.packets > 20
    assert sum(op["op"] == "transpose" for op in ran.ops) <= 1


def mixed_network():
    """Each kind of layer and of op between layers, and a signal that stands in a column."""
    net = Net()
    x = net.LeakyRelu(net.conv(net.input(2, 3, 13, 22), 3, 4, 3, 2), alpha=0.2)
    pool = {"kernel_shape": [3, 3], "pads": [1] * 4}
    y = net.Concat(net.MaxPool(x, **pool), net.Relu(net.AveragePool(x, **pool)), axis=1)
    y = net.AveragePool(net.conv(y, 8, 8, 3, groups=8), kernel_shape=[2, 2], strides=[2, 2])
    y = net.Resize(y, None, [1.0, 1.0, 2.0, 3.0])
    net.ConvTranspose(y, net.random(8, 2, 3, 3), net.random(2), strides=[2, 2])
    column = net.Conv(net.input(1, 2, 90, 1), net.random(3, 2, 5, 1), pads=[2, 0, 1, 0])
    net.MaxPool(net.Relu(column), kernel_shape=[3, 1], strides=[2, 1])
    return net


def test_the_rewritten_graph_means_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_MARGIN", -1e9)
    net = mixed_network()
    graph = stages.load(saved(net.model(), tmp_path))
    graph = choice.choose_planar_layers(graph, targets.resolve("hexagon"), "fp32")
    assert not {node.op for node in graph.nodes} & {"conv2d", "max_pool2d", "avg_pool2d"}
    results = host.run(graph, net.feeds.values())
    for result, expected in zip(results, reference(net.model(), net.feeds).values(), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def schedules(net, folder, target="hexagon"):
    graph = stages.load(saved(net.model(), folder))
    program = stages.schedule(graph, targets.resolve(target), "fp32")
    nodes = zip(program.graph.nodes, program.choices, strict=True)
    return [each.family.name for node, each in nodes if node.macs]


def test_the_form_follows_the_channels(tmp_path):
    net = Net()
    x = net.input(1, 3, 40, 40)
    for inputs, outputs in itertools.pairwise([3, 9, 128, 128, 2]):
        x = net.conv(x, inputs, outputs, 3)
    first, _, wide, last = schedules(net, tmp_path)
    assert (first, wide, last) == ("qfloat_planar", "qfloat_gemm", "qfloat_planar")
    assert "qfloat_planar" not in schedules(net, tmp_path, "hexagon-v66")


def test_the_cut_is_the_best_of_all():
    rng, things = np.random.default_rng(0), range(7)
    for _ in range(20):
        gains = dict(enumerate(rng.integers(-9, 10, len(things)).tolist()))
        links = rng.integers(0, len(things), (9, 3)).tolist()

        def profit(chosen, gains=gains, links=links):
            prices = sum(price for a, b, price in links if (a in chosen) != (b in chosen))
            return sum(gains[thing] for thing in chosen) - prices

        every = (set(itertools.compress(things, m)) for m in itertools.product((0, 1), repeat=7))
        assert profit(best_choice(gains, links)) == max(map(profit, every))


def test_float16_overflow_and_nans_fail_the_run(tmp_path):
    """A window across the ends of two rows would overflow too, but is no result."""
    net, image = Net(), np.zeros((1, 1, 8, 40), "float16")
    image[0, 0, 2, -1] = image[0, 0, 3, 0] = 30_000
    slope = np.array([0.5], "float16")
    net.PRelu(net.Conv(net.feed(image), np.full((1, 1, 1, 2), 1.3, "float16")), slope)
    ran = assert_matches(net, tmp_path, 1e-3)
    assert "qfloat_planar" in [op["schedule"] for op in ran.ops]
    for value, message in ((30_000, "overflowed float16"), (np.nan, "NaN")):
        image[0, 0, 3, 1] = value
        with pytest.raises(Error, match=message):
            dsp.run(tmp_path / "model.onnx", [image])


def test_sums_whose_last_bit_matters_are_exact(tmp_path):
    net = Net()
    x = net.feed(net.rng.integers(-9, 9, (1, 1, 300)).astype("float32"))
    net.Floor(net.AveragePool(net.Conv(x, [[[1.0, 2.0, 1.0]]]), kernel_shape=[3], pads=[1, 1]))
    ran = assert_matches(net, tmp_path, 0)
    assert [op["schedule"] for op in ran.ops].count("qfloat_planar") == 2


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_a_long_signal_is_padded_by_slices(mode, tmp_path):
    net = Net(opset=19)
    net.Pad(net.input(2, 1500), [0, 1100, 0, 2], mode=mode)
    assert_matches(net, tmp_path, 0)
