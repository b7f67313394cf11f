"""A language model's gate, whose sigmoid is approximate if the next product rounds its input."""

import numpy as np
import pytest

from tests.helpers import dsp
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.block_weights import BlockValues, BlockWeights
from tvm_qcom.graph.blocks import block_dense
from tvm_qcom.graph.builder import Builder

ROWS, WIDTH = 512, 64


def diagonal(scale):
    scales = BlockValues(np.full((WIDTH, WIDTH // 32), scale / 8, "float16"))
    return BlockWeights(8 * np.eye(WIDTH, dtype="uint8"), 4, 32, scales)


def gated(*, rounds_input):
    """``silu(x) * 2 * u``, through products that change nothing else."""
    b, inputs = Builder("gate"), [Tensor(name, (ROWS, WIDTH), "float32") for name in "xu"]
    x, u = (b.check(tensor, -1e6, 1e6, "out of range") for tensor in inputs)
    gate, up = block_dense(b, x, diagonal(1)), block_dense(b, u, diagonal(2))
    product = b.binary("mul", b.unary("silu", gate), up)
    y = block_dense(b, product, diagonal(1), rounds_input=rounds_input)
    return Graph(inputs, [b.named(y, "y")], b.nodes)


@pytest.mark.parametrize("rounds_input", [True, False])
def test_a_gate_is_as_accurate_as_its_reader_needs(rounds_input):
    """A row's gates are alike in size, so that none hides behind the others' rounding."""
    rng = np.random.default_rng(0)
    sizes = np.concatenate([np.geomspace(1e-6, 1e5, 128), np.linspace(0.1, 13, 128)])
    x = np.concatenate([sizes, -sizes])[:, None] * rng.uniform(0.9, 1, (ROWS, WIDTH))
    u = rng.choice([-0.5, 0.5], x.shape) * rng.uniform(0.9, 1, x.shape)
    ran = dsp.run(gated(rounds_input=rounds_input), [x.astype("float32"), u.astype("float32")])
    expected = x * np.exp(-np.logaddexp(0, -x)) * 2 * u
    peaks = abs(expected).max(1, keepdims=True)
    allowed = peaks / 160 + 3e-4 * np.minimum(abs(x), 12) if rounds_input else peaks / 1800 + 1e-30
    assert (abs(ran.outputs[0] - expected) / allowed).max() <= 1
    assert ("mul" in [op["op"] for op in ran.ops]) != rounds_input
