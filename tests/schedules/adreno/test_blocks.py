"""Block-quantized weights: every type against NumPy, stored once and at about the file's size."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from tests.helpers import blocks, gpu
from tests.helpers.adreno_cases import Cases
from tests.helpers.adreno_sweeps import block_layers
from tvm_qcom import targets
from tvm_qcom.artifact.adreno import memories_of
from tvm_qcom.compiler import stages
from tvm_qcom.graph.block_weights import BlockValues

ADRENO = targets.resolve("adreno")


def check(cases):
    """On Oclgrind, which compiles so many kernels far sooner than PoCL."""
    with gpu.oclgrind() as remote:
        outputs, _ = gpu.run(remote, cases.build(), cases.feeds())
    cases.check(outputs, 2e-6)
    return outputs


def test_every_gguf_type():
    c = Cases()
    for kind in blocks.GGUF_TYPES:
        depth = 512 if kind.endswith("K") else 96
        weights = blocks.gguf_weights(c.rng, kind, c.between(5, 12), depth)
        block_layers(c, weights, (1,), {"slices": 1, "unroll": 2, "split": 2})
    lookups = check(c)[1::2]
    for node, rows in zip(c.nodes[1::2], lookups, strict=True):
        expected = node.attrs.weights.dequantize()[c[node.inputs[0]]]
        np.testing.assert_array_equal(rows, expected, node.attrs.weights.format)


def test_onnx_types_and_every_kind_of_tile():
    c = Cases(1)
    for form, depth, rows, knobs in (
        ((2, 16, "float16", "uint8"), 37, (3,), {"pixels": 2, "slices": 2, "unroll": 4}),
        ((4, 128, "float32", "float32"), 200, (2, 9), {"pixels": 8, "unroll": 2, "split": 4}),
        ((8, 64, "float32", "uint8"), 65, (5,), {"pixels": 4, "slices": 1, "unroll": 4}),
    ):
        block_layers(c, blocks.onnx_weights(c.rng, 10, depth, *form), rows, knobs)
    check(c)


@pytest.mark.parametrize("largest", [1e-5, 1000])
def test_no_scale_is_stored_as_a_subnormal_half(largest):
    """Adreno would read it as zero."""
    c = Cases(2)
    weights = blocks.gguf_weights(c.rng, "Q4_0", 8, 64)
    scales = np.float16(c.rng.uniform(-1e-5, 1e-5, (8, 2)))
    scales[1:3, 0] = largest, 2.0**-24
    weights = replace(weights, scales=BlockValues(scales))
    c.op("block_gather", [c.feed(np.arange(8))], blocks.real_weights(weights), weights=weights)
    (rows,) = check(c)
    np.testing.assert_array_equal(rows, weights.dequantize())
    for memory in memories_of(c.build()):
        sizes = np.abs(np.frombuffer(memory.data if memory.kind == "float16" else b"", "float16"))
        assert not ((sizes > 0) & (sizes < 2.0**-14)).any()


@pytest.mark.parametrize("kind", blocks.GGUF_TYPES)
def test_decode_prefill_and_lookup_share_one_copy_of_about_the_file_s_size(kind):
    weights = blocks.gguf_weights(np.random.default_rng(0), kind, 64, 1024)
    graphs = [blocks.product_graph(weights, rows) for rows in (1, 64)]
    programs = [stages.schedule(graph, ADRENO, "fp32") for graph in graphs]
    programs.append(stages.schedule(blocks.lookup_graph(weights, (3,)), ADRENO, "fp32"))
    buffers = {b for program in programs for launch in program.launches for b in launch.buffers}
    block, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    stored = sum(buffer.nbytes for buffer in buffers if buffer.data is not None)
    assert stored <= 1.04 * weights.codes.size // block * block_bytes


def test_one_row_is_split_and_many_rows_are_short_launches():
    weights = blocks.gguf_weights(np.random.default_rng(0), "Q4_0", 2048, 2048)
    decode, prefill = (
        stages.schedule(blocks.product_graph(weights, rows), ADRENO, "fp32") for rows in (1, 1024)
    )
    assert decode.choices[0].knobs.split >= 8
    assert (prefill.choices[0].knobs.pixels, prefill.choices[0].knobs.split) == (8, 1)
    assert sum(d.func.attrs["label"] == "block_matmul" for d in prefill.dispatches) > 1
