"""Block-quantized weights, and what the ops on them mean."""

from dataclasses import replace

import numpy as np
import pytest
from tvm import relax

from tests.helpers import host
from tests.helpers.blocks import (
    GGUF_TYPES,
    gguf_weights,
    lookup_graph,
    onnx_weights,
    product_graph,
    real_weights,
)
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.relax import call_graph
from tvm_qcom.graph.block_weights import BlockValues, join_rows
from tvm_qcom.graph.blocks import block_dense, block_gather
from tvm_qcom.graph.builder import Builder


@pytest.mark.parametrize("kind", [*GGUF_TYPES, "uint8", "float32"])
def test_rows_are_joined_and_reordered_without_loss(kind):
    rng = np.random.default_rng(0)
    if kind in GGUF_TYPES:
        parts = [gguf_weights(rng, kind, rows, 512) for rows in (3, 5)]
    else:
        parts = [onnx_weights(rng, rows, 70, zero_points=kind) for rows in (3, 5)]
    order = rng.permutation(8)
    weights = join_rows(parts).take(order)
    expected = np.concatenate([real_weights(part) for part in parts])[order]
    np.testing.assert_allclose(weights.dequantize(), expected, 1e-6, 1e-7)
    assert np.abs(expected).max() <= weights.largest
    assert weights.digest == weights.take(slice(None)).digest != join_rows(parts).digest


def test_weights_that_do_not_fit_are_refused():
    rng = np.random.default_rng(0)
    weights = gguf_weights(rng, "Q4_0", 2, 64)
    for change, message in [
        ({"bits": 3}, "fit their 3 bits"),
        ({"block": 24}, "no multiple of 16"),
        ({"block": 16}, "scales have shape"),
        ({"zero_points": 16}, "zero point 16"),
        ({"scales": BlockValues(np.full((2, 2), np.inf, "float16"))}, "NaN or an infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            replace(weights, **change)
    with pytest.raises(ValueError, match="differ in their format"):
        join_rows([weights, gguf_weights(rng, "Q4_1", 2, 64)])


def test_the_definitions_and_the_folded_ops_equal_numpy():
    rng = np.random.default_rng(1)
    for weights in gguf_weights(rng, "Q4_K", 5, 256), onnx_weights(rng, 5, 40, zero_points="uint8"):
        real, bias, ids = real_weights(weights), rng.normal(size=5), np.array([[4, -5]], "int32")
        x = rng.normal(size=(2, weights.shape[1])).astype("float32")
        b = Builder()
        folded = block_dense(b, b.constant(x, "float32"), weights, b.constant(bias, "float32"))
        (defined,) = host.run(passes.simplify(product_graph(weights, 2, bias)), [x])
        np.testing.assert_allclose([defined, folded.data], [x @ real.T + bias] * 2, atol=1e-5)
        folded = block_gather(b, weights, b.constant(ids, "int32"))
        (defined,) = host.run(lookup_graph(weights, ids.shape), [ids])
        np.testing.assert_allclose([defined, folded.data], [real[ids]] * 2, atol=1e-7)


def test_the_weights_come_back_from_relax_as_they_were():
    weights = gguf_weights(np.random.default_rng(0), "Q2_K", 3, 256)
    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((1, 256), "float32"))
    with bb.function("main", [x]):
        bb.emit_func_output(call_graph(bb, product_graph(weights, 1), [x])[0])
    (node,) = passes.simplify(frontend.load(bb.get())).nodes
    assert node.attrs.weights.digest == weights.digest


def test_a_lookup_gets_a_check_of_its_indices():
    weights = gguf_weights(np.random.default_rng(0), "Q8_0", 5, 32)
    check, lookup = passes.simplify(lookup_graph(weights, (3,))).nodes
    assert (check.attrs.low, check.attrs.high, lookup.op) == (-5, 4, "block_gather")
