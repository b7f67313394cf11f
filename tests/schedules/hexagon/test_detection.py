"""Non-maximum suppression on the DSP."""

import numpy as np
import pytest

from tests.helpers import dsp
from tests.helpers.tflite_cases import Var, given, single


@pytest.mark.parametrize(("size", "least_score"), [(5000, -1.0), (1, -1.0)])
def test_suppression_compares_only_the_best_boxes(size, least_score, tmp_path):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 1, (size, 2))
    boxes = np.hstack([corners, corners + rng.uniform(0.1, 0.4, (size, 2))])
    scores = given(rng.permutation(size) / size, "float32")
    operands = [given(boxes, "float32"), scores, 40, 0.4, least_score]
    case = single("NON_MAX_SUPPRESSION_V4", operands, [Var("int32")] * 2)
    ran = dsp.run(case.model.save(tmp_path / "boxes.tflite"), case.inputs, guard=False)
    case.check(ran.outputs)
    assert ran.packets < 25_000
