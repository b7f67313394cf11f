"""``verify`` allows for an input rounded to int8, where the model does, and for nothing more."""

import numpy as np
import pytest

from tests.helpers.block_sums import exact_product
from tests.helpers.onnx_blocks import matmul_nbits
from tests.helpers.onnx_models import Net, saved
from tvm_qcom.compiler import frontend
from tvm_qcom.graph.evaluate import evaluate
from tvm_qcom.tools.verify import verify


def rounding_device(lost_columns, planes=1):
    """Rounds every product's input as Hexagon does, and may leave out its last columns."""

    def run(graph, calls):
        values = dict(zip(graph.inputs, calls[0], strict=True))
        for node in graph.nodes:
            x, *others = (values.get(tensor, tensor.data) for tensor in node.inputs)
            if node.op == "block_dense":
                kept = x * (np.arange(x.shape[1]) < x.shape[1] - lost_columns)
                values[node.output] = exact_product(kept, node.attrs.weights, planes)
            else:
                (values[node.output],) = evaluate(node, [x, *others])
        return [[values[tensor] for tensor in graph.outputs]]

    return run


@pytest.mark.parametrize(
    ("level", "lost_columns", "is_right"), [(4, 0, True), (4, 1, False), (0, 0, False)]
)
def test_only_the_rounding_that_the_model_allows_passes(level, lost_columns, is_right, tmp_path):
    net = Net(21)
    x = net.input(4, 512)
    for _ in range(3):
        x = net.Relu(matmul_nbits(net, x, 512, 512, attrs={"accuracy_level": level}))
    path = saved(net.model(), tmp_path)
    verdict = verify(
        frontend.load(path), path, list(net.feeds.values()), rounding_device(lost_columns)
    )
    assert verdict.ok == is_right


@pytest.mark.parametrize(("planes", "is_right"), [(3, True), (2, False)])
def test_a_huge_input_excuses_only_the_last_of_21_bits(planes, is_right, tmp_path):
    """Some rows have a weight of zero there, so their results are small."""
    net = Net(21)
    matmul_nbits(net, net.input(1, 512), 512, 512)
    (x,), path = net.feeds.values(), saved(net.model(), tmp_path)
    x[0, 7] = 24_000
    assert verify(frontend.load(path), path, [x], rounding_device(0, planes)).ok == is_right
