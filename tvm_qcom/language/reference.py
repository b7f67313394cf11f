"""A language model in NumPy and float32, which is the oracle of ``verify``. It keeps no cache."""

from collections.abc import Sequence

import numpy as np

from tvm_qcom.graph import Tensor
from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.language.checkpoint import Checkpoint, Config
from tvm_qcom.language.layers import Layer, Linear, read_layers


def logits(checkpoint: Checkpoint, tokens: Sequence[int], last: int) -> np.ndarray:
    """Those that follow each of the ``last`` tokens."""
    config, layers = checkpoint.config, read_layers(checkpoint)
    table = layers.embedding.take(np.array(tokens)).weights
    x = table.dequantize() if isinstance(table, BlockWeights) else table.astype(np.float32)
    for layer in layers.layers:
        x = x + _multiply(_attention(config, layer, x), layer.attention_output)
        normal = _norm(config, x, layer.feed_forward_norm)
        gate, up = _multiply(normal, layer.gate), _multiply(normal, layer.up)
        x = x + _multiply(gate * np.exp(-np.logaddexp(0, -gate)) * up, layer.down)
    return _multiply(_norm(config, x[-last:], layers.norm), layers.head)


def _multiply(x: np.ndarray, linear: Linear) -> np.ndarray:
    weights = linear.weights
    if isinstance(weights, BlockWeights):
        y = np.hstack([x @ weights.dequantize(rows).T for rows in weights.chunks()])
    else:
        y = x @ weights.T
    return y if linear.bias is None else y + linear.bias


def _norm(config: Config, x: np.ndarray, gains: Tensor) -> np.ndarray:
    return x * gains.data / np.sqrt(np.square(x).mean(-1, keepdims=True) + config.epsilon)


def _rotate(config: Config, heads: np.ndarray) -> np.ndarray:
    """Of [heads, tokens, channels]."""
    cos, sin = config.rotation.tables(heads.shape[1])
    first, second, rest = np.split(heads, [cos.shape[1], 2 * cos.shape[1]], axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def _attention(config: Config, layer: Layer, x: np.ndarray) -> np.ndarray:
    count, normal = len(x), _norm(config, x, layer.attention_norm)
    joined = np.hstack([_multiply(normal, projection) for projection in layer.projections])
    heads = joined.reshape(count, -1, config.head_size).swapaxes(0, 1)
    query, key, value = np.split(heads, [config.heads, config.heads + config.key_heads])
    if layer.head_norms:
        query, key = (_norm(config, *x) for x in zip((query, key), layer.head_norms, strict=True))
    key, value = (part.repeat(config.heads // config.key_heads, 0) for part in (key, value))
    scores = _rotate(config, query) @ _rotate(config, key).swapaxes(1, 2) * config.head_size**-0.5
    scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights @ value / weights.sum(-1, keepdims=True)
    return mixed.swapaxes(0, 1).reshape(count, -1)
