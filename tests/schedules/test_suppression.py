"""ONNX's ``NonMaxSuppression`` on the devices, against ONNX Runtime."""

import sys

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import onnx_runs
from tests.helpers.needs import need_program
from tests.helpers.onnx_models import Net, reference
from tests.helpers.ordering import grid_boxes, tied_scores, with_padding
from tvm_qcom import Error
from tvm_qcom.compiler.frontend.onnx import from_onnx


@pytest.mark.parametrize(
    "target", ["hexagon", pytest.param("hexagon-v66", marks=pytest.mark.long), "adreno"]
)
def test_ties_limits_and_extreme_boxes(target, monkeypatch):
    need_program("qemu-hexagon")
    monkeypatch.setenv("TVM_QCOM_GUARD", "1")
    net = Net()
    grid, scores = grid_boxes(net.rng, 2, 150), tied_scores(net.rng, 2, 3, 150)
    limits = net.feed(np.float32([0.5])), net.feed(np.float32([0]))
    net.NonMaxSuppression(net.feed(grid), net.feed(scores), [70], *limits)
    noisy = grid + net.random(*grid.shape)
    calls = [
        *((overlap, 0.2, grid) for overlap in (0.5, 1 / 3, 0, 1)),
        *((0.25, -1, grid * scale) for scale in (0.1, 1e18, 1e-15)),
        (0.3, 0.5, noisy),
        (0.3, 0.5, noisy + 6e5),  # As when each class is moved aside.
        (0.3, 0.95, noisy),  # No box is left.
    ]
    model = net.model()
    with tvm_qcom.load(from_onnx(model), target) as run:
        for overlap, least, boxes in calls:
            inputs = np.float32([overlap]), np.float32([least]), boxes, scores
            (expected,) = reference(model, dict(zip(net.feeds, inputs, strict=True))).values()
            np.testing.assert_array_equal(
                run(*inputs), with_padding(expected, (420, 3)), strict=True
            )
        with pytest.raises(Error, match="iou_threshold outside"):
            run(np.float32([1.5]), *inputs[1:])
        with pytest.raises(Error, match=r"\(suppress\) was given a NaN"):
            run(*inputs[:3], scores * np.nan)


@pytest.mark.long
@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_torchvisions_export_with_its_gathers(target):
    net = Net()
    boxes, scores = net.feed(grid_boxes(net.rng, 1100, side=6)), net.input(1100)
    batches = net.Unsqueeze(boxes, [0]), net.Unsqueeze(scores, [0, 1])
    rows = net.NonMaxSuppression(*batches, [sys.maxsize], [0.3])
    keep = net.Slice(net.Squeeze(net.Gather(rows, [2], axis=1), [1]), [0], [400])
    column = net.Reshape(net.Gather(scores, keep), [-1, 1])
    detections = net.Concat(net.Gather(boxes, keep), column, axis=1)
    count = net.Shape(keep)
    expected = reference(net.model(), net.feeds)
    assert 32 < expected[count] < 400
    ours = onnx_runs.run(net, target)
    np.testing.assert_array_equal(ours[0], with_padding(expected[detections], (400, 5)))
    assert ours[1] == expected[count]
