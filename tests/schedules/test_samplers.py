"""Grid sampling, RoiAlign, filtered resizing and sines, against ONNX Runtime and stock TVM."""

import itertools

import numpy as np
import pytest
from tvm.relax import op

import tvm_qcom
from tests.helpers import dsp, host, onnx_runs
from tests.helpers.onnx_models import Net
from tests.helpers.onnx_runs import HEXAGON_THEN_ALL
from tests.helpers.relax_models import module
from tvm_qcom.compiler import frontend, passes


def grid(net, *shape):
    """Points in and far around the image. A third lie on eighths, so some are ties and edges."""
    values = net.random(*shape) * net.rng.choice([0.7, 0.7, 4], shape)
    on_eighths = net.rng.random(shape) < 1 / 3
    return net.feed(np.where(on_eighths, np.round(values * 8) / 8, values).astype("float32"))


def boxes(net, count):
    """In pixels of a quarter. Some are whole bins of whole pixels, huge, empty or outside."""
    corners = net.rng.uniform(-8, 40, (count, 2))
    drawn = np.hstack([corners, corners + net.rng.uniform(1, 50, (count, 2))])
    edges = [[0, 4, 84, 88], [-300, -200, 900, 700], [8, 8, 8, 8], [-90, 2, -40, 30]]
    return np.vstack([drawn, edges]).astype("float32")


@pytest.mark.parametrize(("target", "thorough"), HEXAGON_THEN_ALL)
def test_grid_sampling(target, thorough):
    net = Net(opset=20)
    forms = [("linear", "zeros", 0), ("nearest", "reflection", 0), ("cubic", "reflection", 1)]
    images = [(3, 70, 8, 5), (2, 3, 8, 4), (1, 1, 6, 9), (1, 20, 1, 7), (2, 8, 5, 3)]
    if thorough:
        methods, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
        forms = itertools.product(methods, paddings, (0, 1))
    for (mode, padding, corners), shape in zip(forms, itertools.cycle(images)):
        shape = (1, 20, 2, 7) if corners and shape[2] == 1 else shape  # The oracle divides by 0.
        points = grid(net, shape[0], 3, 15 if shape[0] == 2 else 7, 2)
        net.GridSample(
            net.input(*shape), points, mode=mode, padding_mode=padding, align_corners=corners
        )
    if thorough:
        net.GridSample(net.input(2, 2, 3, 4, 5), grid(net, 2, 2, 3, 4, 3), padding_mode="border")
    onnx_runs.check(net, target)


@pytest.mark.parametrize(("target", "thorough"), HEXAGON_THEN_ALL)
def test_roi_align(target, thorough):
    net = Net(opset=20)
    forms = [("avg", 0, "half_pixel"), ("max", 2, "output_half_pixel")]
    if thorough:
        forms = itertools.product(("avg", "max"), (0, 2, 3), ("half_pixel", "output_half_pixel"))
    given, images = net.feed(boxes(net, 5)), net.feed(net.rng.integers(0, 2, 9))
    for (mode, ratio, convention), channels in zip(forms, itertools.cycle([5, 150, 64, 1, 33])):
        attrs = {"sampling_ratio": ratio, "coordinate_transformation_mode": convention}
        bins = {"output_height": 7, "output_width": 3, "spatial_scale": 0.25}
        net.RoiAlign(net.input(2, channels, 23, 12), given, images, mode=mode, **attrs, **bins)
    onnx_runs.check(net, target)


def test_wild_coordinates_read_only_the_image_and_a_nan_fails_the_run():
    net, far = Net(opset=20), np.float32([np.inf, -np.inf, 3e38, -1e30, 5e9, -3e9])
    x = net.feed(np.ones((1, 2, 4, 4), "float32"))
    points = net.feed(np.stack(np.meshgrid(far, far), -1)[None])
    net.GridSample(x, points), net.GridSample(x, points, padding_mode="reflection")
    net.RoiAlign(x, net.feed(far.take([[1, 1, 0, 0], [3, 5, 2, 4], [0, 2, 1, 3]])), [0, 0, 0])
    outside, reflected, bins = onnx_runs.run(net)
    np.testing.assert_allclose(reflected, 1, 1e-6)
    assert max(abs(outside).max(), abs(bins).max()) < 1e-12
    net.feeds[points][0, 2, 3, 1] = np.nan
    with pytest.raises(tvm_qcom.Error, match=r"GridSample_0.*NaN"):
        onnx_runs.run(net)


@pytest.mark.long
def test_a_nan_that_the_model_tests_for_reaches_only_the_points_that_read_it():
    net = Net(opset=20)
    x = net.random(1, 3, 5, 6)
    x[0, 1, 0, 0] = np.nan
    y = net.GridSample(net.feed(x), net.feed(net.random(1, 9, 9, 2)))
    net.Where(net.IsNaN(y), 7.0, y)
    onnx_runs.check(net)


@pytest.mark.long
@pytest.mark.parametrize("target", ["hexagon-v73-hmx", "adreno"])
def test_positions_stay_float32_in_fp16(target):
    net = Net(opset=20)
    x = net.conv(net.input(1, 8, 2, 900), 8, 40, 1)
    net.GridSample(x, net.Add(net.feed(net.random(1, 4, 9, 2) / 3), net.feed(np.float32(0.1))))
    net.Resize(x, None, [1, 1, 1, 0.1], mode="cubic", antialias=1)
    onnx_runs.check(net, target, 2e-2, precision="fp16")


@pytest.mark.long
def test_a_dsp_without_vector_floats_runs_the_definitions():
    net = Net(opset=20)
    x = net.input(2, 3, 9, 8)
    net.GridSample(x, grid(net, 2, 3, 4, 2), mode="cubic", padding_mode="reflection")
    net.RoiAlign(x, net.feed(boxes(net, 2)), [0, 1] * 3, output_height=7, spatial_scale=0.25)
    net.ScatterND(x, net.feed([[1, 2], [1, -1]]), net.input(2, 9, 8), reduction="max")
    net.Resize(x, None, [1, 1, 0.4, 1], mode="linear", antialias=1)
    onnx_runs.check(net, "hexagon-v66", scalar=[node.name for node in net.nodes])


@pytest.mark.long
def test_relax_samplers_become_the_same_ops_and_equal_stock_tvm():
    net = Net()
    rows = np.hstack([net.rng.integers(0, 2, (7, 1)).astype("float32"), boxes(net, 3)])
    arrays = [net.random(2, 6, 7, 3), net.random(2, 2, 3, 4), np.delete(rows, 5, 0)]

    def make(x, points, rows):
        return [
            op.image.grid_sample(x, points, "bilinear", padding_mode="border", align_corners=True),
            op.vision.roi_align(x, rows, (2, 3), 0.25, layout="NHWC", mode="max"),
        ]

    mod = module(make, *((array.shape, "float32") for array in arrays))
    ran = dsp.run(mod, arrays)
    assert not ran.scalar_ops
    assert {"grid_sample", "roi_align"} <= {n.op for n in passes.simplify(frontend.load(mod)).nodes}
    for ours, theirs in zip(ran.outputs, host.run_module(mod, arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)


@pytest.mark.parametrize(("target", "thorough"), HEXAGON_THEN_ALL)
def test_antialiased_resizing(target, thorough):
    net = Net(opset=20)
    forms = [
        ("float32", "cubic", (1, 2, 21, 140), [1, 1, 0.3, 1]),
        ("uint8", "cubic", (1, 30, 41, 3), [1, 1, 0.2, 1]),
    ]
    if thorough:
        shapes = [((2, 3, 40, 150), [1, 1, 0.3, 0.45]), ((1, 19, 70, 3), [1, 1.6, 0.1, 1])]
        kinds = itertools.product(("float32", "uint8"), ("linear", "cubic"), shapes)
        forms = [(dtype, mode, *shape) for dtype, mode, shape in kinds]
    for dtype, mode, shape, scales in forms:
        net.Resize(net.input(*shape, dtype=dtype), None, scales, mode=mode, antialias=1)
    onnx_runs.check(net, target)


@pytest.mark.long
def test_signed_pixels_are_filtered_as_unsigned_ones():
    """ONNX Runtime clamps signed pixels at zero, so it is no oracle for them."""
    net = Net(opset=20)
    pixels = net.random(9, 128, dtype="uint8")
    for x in (pixels, (pixels ^ 0x80).view("int8")):
        net.Resize(net.feed(x), None, [0.5, 1], mode="cubic", antialias=1)
    unsigned, signed = onnx_runs.run(net)
    np.testing.assert_array_equal(signed, unsigned.astype(int) - 128)


def test_sines_are_as_accurate_for_every_argument():
    net = Net()
    sizes = np.geomspace(1e-38, 3e38, 3000) * net.rng.choice([-1, 1], 3000)
    special = [0, -0.0, np.inf, -np.inf, np.nan]
    angles = np.float32([*special, *sizes, *np.arange(999) * np.pi / 2])
    x, frequencies = net.feed(angles), 1e4 ** -np.linspace(0, 1, 32, dtype="float32")
    net.Sin(x), net.Cos(x)
    positions = np.arange(100_000, 100_040, dtype="float32")[:, None]
    net.Sin(net.Mul(net.feed(positions), frequencies))
    net.Cos(net.MatMul(net.feed(positions), frequencies[None]))
    sines, cosines, *rotary = onnx_runs.run(net)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(sines, np.sin(angles.astype(float)), 6e-7, 1e-8)
        np.testing.assert_allclose(cosines, np.cos(angles.astype(float)), 6e-7, 1e-8)
    assert (sines[:2].tobytes(), cosines[0]) == (angles[:2].tobytes(), 1)
    for ours, function in zip(rotary, (np.sin, np.cos), strict=True):
        np.testing.assert_allclose(ours, function(positions * frequencies), 0, 3e-7)


def test_packets_of_deformable_attention_s_sampling():
    net = Net(opset=20)
    net.GridSample(net.input(1, 32, 20, 20), grid(net, 1, 100, 4, 2))
    assert onnx_runs.packets(net) < 16_000
