"""A checkpoint's tensors, read once and in the form in which both entries use them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvm_qcom.compiler.frontend.layers import algebra
from tvm_qcom.graph import Tensor, constant
from tvm_qcom.graph.block_weights import BlockWeights, join_rows
from tvm_qcom.graph.blocks import block_dense, block_gather
from tvm_qcom.graph.builder import Builder
from tvm_qcom.language.checkpoint import (
    DEFAULT_CONTEXT,
    EMBEDDING,
    HEAD,
    Checkpoint,
    Config,
    Stored,
)


class Linear(NamedTuple):
    """A matrix, in blocks or as floats, and its bias."""

    name: str
    weights: BlockWeights | np.ndarray
    bias: np.ndarray | None = None

    @property
    def outputs(self) -> int:
        return self.weights.shape[0]

    def multiply(self, b: Builder, x: Tensor) -> Tensor:
        b.name = self.name
        bias = None if self.bias is None else constant(f"{self.name}.bias", self.bias)
        if isinstance(self.weights, BlockWeights):
            return block_dense(b, x, self.weights, bias, rounds_input=True)
        return algebra.dense(b, x, constant(f"{self.name}.weight", self.weights), bias)

    def look_up(self, b: Builder, rows: Tensor) -> Tensor:
        b.name = self.name
        if isinstance(self.weights, BlockWeights):
            return block_gather(b, self.weights, rows)
        return b.cast(b.gather(constant(f"{self.name}.weight", self.weights), rows, 0), "float32")

    def take(self, rows: np.ndarray) -> "Linear":
        given = self.weights
        weights = given.take(rows) if isinstance(given, BlockWeights) else given[rows]
        return Linear(self.name, weights, None if self.bias is None else self.bias[rows])


class Layer(NamedTuple):
    name: str
    attention_norm: Tensor
    projections: Sequence[Linear]
    """Of the queries, the keys and the values: one matrix for all, if they are of one type."""
    head_norms: Sequence[Tensor]
    """Those of each query and each key, in Qwen 3."""
    key_centre: Tensor | None
    """What to subtract from each rotated key, as [key heads, channels]."""
    attention_output: Linear
    feed_forward_norm: Tensor
    gate: Linear
    up: Linear
    down: Linear


class Layers(NamedTuple):
    embedding: Linear
    layers: Sequence[Layer]
    norm: Tensor
    head: Linear


def read_layers(checkpoint: Checkpoint) -> Layers:
    config, tensors = checkpoint.config, checkpoint.tensors
    if HEAD in tensors:
        table = tensors[EMBEDDING].read()
        if isinstance(table, np.ndarray) and table.dtype != np.float16:
            table = table.astype(np.float32, copy=False)
        embedding, head = Linear("token_embd", table), _linear(tensors, "output")
    else:
        embedding = _linear(tensors, "token_embd")
        head = embedding._replace(name="output")
    layers = [_layer(config, tensors, f"blk.{index}") for index in range(config.layers)]
    return Layers(embedding, layers, _gains(tensors, "output_norm"), head)


def _gains(tensors: Mapping[str, Stored], name: str) -> Tensor:
    return constant(name, tensors[f"{name}.weight"].read_floats())


def _linear(tensors: Mapping[str, Stored], name: str) -> Linear:
    matrix, bias = tensors[f"{name}.weight"], tensors.get(f"{name}.bias")
    weights = matrix.read() if matrix.block_bytes else matrix.read_floats()
    return Linear(name, weights, bias.read_floats() if bias else None)


def _layer(config: Config, tensors: Mapping[str, Stored], name: str) -> Layer:
    query, key, value = (_linear(tensors, f"{name}.attn_{part}") for part in "qkv")
    if config.rotation.interleaved:
        query, key = _with_pairs_in_halves(config, query), _with_pairs_in_halves(config, key)
    norm_names = [f"{name}.attn_{part}_norm" for part in "qk"]
    head_norms = [_gains(tensors, norm) for norm in norm_names if f"{norm}.weight" in tensors]
    return Layer(
        name,
        _gains(tensors, f"{name}.attn_norm"),
        _joined(f"{name}.attn_qkv", [query, key, value]),
        head_norms,
        None if head_norms else _key_centre(config, key),
        _linear(tensors, f"{name}.attn_output"),
        _gains(tensors, f"{name}.ffn_norm"),
        *(_linear(tensors, f"{name}.ffn_{part}") for part in ("gate", "up", "down")),
    )


def _with_pairs_in_halves(config: Config, projection: Linear) -> Linear:
    """Moves the pairs that RoPE turns from neighbouring channels to the halves of each head.

    The rotation then needs no shuffle. Scores stay as they are if queries and keys move alike.
    """
    turned = 2 * len(config.rotation.frequencies)
    order = [*range(0, turned, 2), *range(1, turned, 2), *range(turned, config.head_size)]
    rows = np.arange(projection.outputs).reshape(-1, config.head_size)
    return projection.take(rows[:, order].ravel())


def _key_centre(config: Config, key: Linear) -> Tensor | None:
    """The keys' bias, in the channels that RoPE turns by under a radian in a usual context.

    A bias may be far larger than the differences between keys, which the cache's float16 would then
    round away. To subtract one vector from all keys changes no softmax.
    """
    if key.bias is None:
        return None
    rotation = config.rotation
    is_slow = np.tile(rotation.frequencies * DEFAULT_CONTEXT < 1, 2)
    shares = np.ones(config.head_size, np.float32)
    shares[: len(is_slow)] = is_slow * rotation.magnitude
    return constant(f"{key.name}.centre", key.bias.reshape(-1, config.head_size) * shares)


def _joined(name: str, parts: Sequence[Linear]) -> Sequence[Linear]:
    """One product with the outputs of all, or else the parts as they are."""
    in_blocks = [part.weights for part in parts if isinstance(part.weights, BlockWeights)]
    floats = [part.weights for part in parts if isinstance(part.weights, np.ndarray)]
    if (in_blocks and floats) or not all(a.can_join(b) for a, b in itertools.pairwise(in_blocks)):
        return parts
    weights = join_rows(in_blocks) if in_blocks else np.concatenate(floats)
    if all(part.bias is None for part in parts):
        return [Linear(name, weights)]
    biases = [np.zeros(x.outputs, np.float32) if x.bias is None else x.bias for x in parts]
    return [Linear(name, weights, np.concatenate(biases))]
