"""ONNX nodes with random block-quantized weights, and a decoder as onnxruntime-genai writes one."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from tests.helpers.onnx_models import Net

MICROSOFT = {"domain": "com.microsoft"}


def packed(codes, bits):
    """Along the last axis, the lowest bits first."""
    as_bits = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(as_bits.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")


def nbits_operands(net, outputs, depth, bits=4, block=32, dtype="float32", zero_points=None):
    """The weights, scales and zero points of a ``MatMulNBits`` that keeps its input's size."""
    shape = (outputs, -(-depth // block))
    codes = net.rng.integers(0, 2**bits, (*shape, block), "uint8")
    scales = (net.rng.uniform(2, 4, shape) / 2**bits / depth**0.5).astype(dtype)
    zeros = net.rng.uniform(0.3, 0.7, shape) * 2**bits
    zeros = {
        None: None,
        "packed": packed(zeros.astype("uint8"), bits),
        "float": zeros.astype(dtype),
    }
    return packed(codes, bits), scales, zeros[zero_points]


def matmul_nbits(net, x, outputs, depth, bits=4, block=32, *, extra=(), attrs=(), **form):
    """``extra`` are the inputs ``g_idx`` and ``bias``. An attribute that is None is left out."""
    operands = nbits_operands(net, outputs, depth, bits, block, **form)
    sizes = {"N": outputs, "K": depth, "bits": bits, "block_size": block}
    attrs = {"accuracy_level": 1} | dict(attrs)
    given = {name: value for name, value in attrs.items() if value is not None}
    return net.MatMulNBits(x, *operands, *extra, **sizes, **given, **MICROSOFT)


def codes(net, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return net.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def dequantized(net, shape, dtype, axis, block, *, has_zero_points=False, scales="float32"):
    """With ``block`` 0 each index of the axis has a scale."""
    each = [-(-size // block) if i == axis else size for i, size in enumerate(shape) if block]
    each = each or [shape[axis]]
    zeros = codes(net, dtype, *each) if has_zero_points else None
    scale = net.rng.uniform(0.01, 0.02, each).astype(scales)
    return net.DequantizeLinear(
        codes(net, dtype, *shape), scale, zeros, axis=axis, block_size=block
    )


WORDS, WIDTH, HEADS, KEY_HEADS, CONTEXT = 96, 64, 4, 2, 8
_HEAD = WIDTH // HEADS


def genai_decoder(tokens, accuracy_level=0):
    """The model, and the outputs that are the next values of its caches, by the caches' names.

    Its other inputs are the ids, the attention mask and the positions. The first layer has packed
    projections and rotates inside its attention, and the second has ops of its own for both. The
    embedding reads the head's weights.
    """
    net = Net(21)
    ids = net.feed(np.zeros((1, tokens), "int64"))
    mask, positions = net.feed(np.zeros((1, CONTEXT), "int64")), net.feed(net.feeds[ids])
    last = net.Cast(
        net.Sub(net.ReduceSum(mask, np.int64([1])), np.int64([1])), to=TensorProto.INT32
    )
    total = net.Cast(net.Gather(net.Shape(mask), np.int64(1)), to=TensorProto.INT32)
    angles = np.outer(np.arange(CONTEXT), 1e4 ** -np.linspace(0, 1, _HEAD // 2, endpoint=False))
    tables, caches = [net.Identity(table) for table in (np.cos(angles), np.sin(angles))], {}

    def linear(x, outputs, depth=WIDTH):
        return matmul_nbits(net, x, outputs, depth, attrs={"accuracy_level": accuracy_level})

    def normalized(residual, branch):
        gamma = net.random(WIDTH) / 10 + 1
        y, *_, total = net.SkipSimplifiedLayerNormalization(
            residual, branch, gamma, epsilon=1e-5, outputs=4, **MICROSOFT
        )
        net.nodes[-1].output[1:3] = "", ""
        return y, total

    def attention(x, is_packed):
        sizes = (WIDTH, KEY_HEADS * _HEAD, KEY_HEADS * _HEAD)
        if is_packed:
            qkv = [net.Add(linear(x, sum(sizes)), net.random(sum(sizes))), None, None]
        else:
            qkv = [linear(x, size) for size in sizes]
            qkv[:2] = [net.RotaryEmbedding(y, positions, *tables, **MICROSOFT) for y in qkv[:2]]
        pasts = [net.feed(np.zeros((1, KEY_HEADS, CONTEXT, _HEAD), "float32")) for _ in "kv"]
        attrs = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "scale": _HEAD**-0.5}
        attrs |= {"local_window_size": -1, "softcap": 0.0, "rotary_interleaved": 0}
        inputs = [*qkv, *pasts, last, total, *(tables if is_packed else [None, None])]
        y, *presents = net.GroupQueryAttention(
            *inputs, do_rotary=int(is_packed), outputs=3, **attrs, **MICROSOFT
        )
        caches.update(zip(pasts, presents, strict=True))
        return linear(y, WIDTH)

    weights, scales = map(net.Identity, nbits_operands(net, WORDS, WIDTH)[:2])
    table = net.Reshape(weights, np.int64([WORDS, -1]))
    residual = net.GatherBlockQuantized(table, ids, scales, bits=4, block_size=32, **MICROSOFT)
    x = net.SimplifiedLayerNormalization(residual, net.random(WIDTH), axis=-1, stash_type=1)
    for is_packed in (True, False):
        x, residual = normalized(residual, attention(x, is_packed))
        gate = linear(x, 2 * WIDTH)
        gated = net.Mul(net.Mul(gate, net.Sigmoid(gate)), linear(x, 2 * WIDTH))
        x, residual = normalized(residual, linear(gated, WIDTH, 2 * WIDTH))
    head = {"N": WORDS, "K": WIDTH, "block_size": 32, "accuracy_level": accuracy_level}
    logits = net.MatMulNBits(x, weights, scales, **head, **MICROSOFT)
    return net.model(logits, *caches.values()), caches
