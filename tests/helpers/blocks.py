"""Random block-quantized weights of every type, and small graphs of the ops on them."""

import numpy as np

from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.block_weights import BlockValues, BlockWeights
from tvm_qcom.graph.blocks import block_dense, block_gather
from tvm_qcom.graph.builder import Builder

# Bits, block, zero point, the range of the factors, and whether it has offsets.
GGUF_TYPES = {
    "Q4_0": (4, 32, 8, None, False),
    "Q4_1": (4, 32, 0, None, True),
    "Q5_0": (5, 32, 16, None, False),
    "Q5_1": (5, 32, 0, None, True),
    "Q8_0": (8, 32, 128, None, False),
    "Q2_K": (2, 16, 0, (0, 16), True),
    "Q3_K": (3, 16, 4, (-32, 32), False),
    "Q4_K": (4, 32, 0, (0, 64), True),
    "Q5_K": (5, 32, 0, (0, 64), True),
    "Q6_K": (6, 16, 32, (-128, 128), False),
}
SUPER_BLOCK = 256


def gguf_weights(rng, kind, rows, depth):
    """Weights of about 0.05, with scales of both signs. A K-quant needs whole super-blocks."""
    bits, block, zero_point, factors, has_offsets = GGUF_TYPES[kind]

    def values(size):
        if factors is None:
            return BlockValues(rng.normal(0, size, (rows, -(-depth // block))).astype("float16"))
        floats = rng.normal(0, size / factors[1], (rows, depth // SUPER_BLOCK)).astype("float16")
        return BlockValues(floats, rng.integers(*factors, (rows, depth // block), "int8"))

    codes = rng.integers(0, 2**bits, (rows, depth), "uint8")
    offsets = values(0.05) if has_offsets else None
    return BlockWeights(codes, bits, block, values(0.2 / 2**bits), zero_point, offsets)


def onnx_weights(rng, rows, depth, bits=4, block=32, scales="float32", zero_points=None):
    """As ``MatMulNBits`` has them. ``zero_points`` is their type, if each block has one."""
    shape = (rows, -(-depth // block))
    zeros = rng.uniform(0, 2**bits, shape).astype(zero_points) if zero_points else 2 ** (bits - 1)
    floats = rng.normal(0, 0.2 / 2**bits, shape).astype(scales)
    codes = rng.integers(0, 2**bits, (rows, depth), "uint8")
    return BlockWeights(codes, bits, block, BlockValues(floats), zeros)


def real_weights(weights):
    """The matrix in float64, worked out apart from the holder's own methods."""
    blocks = np.arange(weights.shape[1]) // weights.block

    def of_columns(values):
        if values.factors is None:
            return values.floats.astype("float64")[:, blocks]
        groups = blocks * values.floats.shape[1] // values.factors.shape[1]
        return values.floats.astype("float64")[:, groups] * values.factors[:, blocks]

    zeros = weights.zero_points[:, blocks] if np.ndim(weights.zero_points) else weights.zero_points
    offsets = of_columns(weights.offsets) if weights.offsets else 0
    return (weights.codes.astype("float64") - zeros) * of_columns(weights.scales) + offsets


def product_graph(weights, rows, bias=None, **attrs):
    """From ``x`` [rows, K] to ``y``."""
    b, x = Builder("layer"), Tensor("x", (rows, weights.shape[1]), "float32")
    bias = None if bias is None else b.constant(bias, "float32")
    y = b.named(block_dense(b, x, weights, bias, **attrs), "y")
    return Graph([x], [y], b.nodes)


def lookup_graph(weights, shape, dtype="int32"):
    """From ``ids`` to ``y``."""
    b, ids = Builder("embedding"), Tensor("ids", shape, dtype)
    y = b.named(block_gather(b, weights, ids), "y")
    return Graph([ids], [y], b.nodes)
