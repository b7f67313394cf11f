"""The heads of public detection models: all their ops have vector schedules, and are right."""

import pytest

from tests.helpers import onnx_runs
from tests.helpers.detectors import DETECTORS
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.compiler.frontend.onnx import from_onnx

SCALAR = {"mask_rcnn": ["Log_8"]}
"""A floor follows this logarithm of each box's size, and needs its last bit."""


@pytest.mark.parametrize("name", DETECTORS)
def test_each_op_has_a_vector_schedule(name):
    graph = stages.load(from_onnx(DETECTORS[name]().model()))
    program = stages.schedule(graph, targets.resolve("hexagon"), "fp32")
    chosen = zip(program.graph.nodes, program.choices, strict=True)
    assert [node.name for node, choice in chosen if choice.reason] == SCALAR.get(name, [])


@pytest.mark.long
@pytest.mark.parametrize("target", ["hexagon", "adreno"])
@pytest.mark.parametrize("name", DETECTORS)
def test_results_are_those_of_onnx_runtime(name, target):
    onnx_runs.check(DETECTORS[name](), target, 2e-4, scalar=SCALAR.get(name, []))
