"""The two entries of a language model, which share its weights and its key cache.

=======  =========================  ============================================================
decode   token, position            One token, at a position that counts from 0
prefill  tokens, position, last     ``CHUNK`` tokens from a position on. Those after the index
                                    ``last`` are padding, whose keys a later call writes over
=======  =========================  ============================================================

Both give ``top_tokens`` and ``top_logits``, the likeliest next tokens in order, and all ``logits``.
Each layer adds ``attention(norm(x))`` to its input, and then ``down(silu(gate(n)) * up(n))``, where
``n`` is the norm of that sum. All tensors are float32, and the cache is float16.
"""

import itertools
import math
import warnings
from collections.abc import Sequence

import numpy as np

from tvm_qcom.compiler.frontend import blaming, limits
from tvm_qcom.compiler.frontend.entries import Imported
from tvm_qcom.compiler.frontend.layers import algebra, ranking, rotary
from tvm_qcom.compiler.options import FLAGS, IMPORT_OPTIONS, BuildOptions
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Graph, State, Tensor, constant
from tvm_qcom.graph.attention import Cache, attend_cached, cache_shapes
from tvm_qcom.graph.builder import Builder
from tvm_qcom.language import stored
from tvm_qcom.language.checkpoint import Checkpoint, Config, check_weights_fit
from tvm_qcom.language.layers import Layer, Layers, read_layers
from tvm_qcom.schedules.sizes import round_up

CHUNK = 64
TOP_K = 40
"""That of llama.cpp's default sampler."""
_HALF_BYTES, _FLOAT_BYTES = 2, 4
_ADDRESS_SPACE = 3000 << 20
"""What llama.cpp finds that one process on a DSP can map."""


def load_entries(checkpoint: Checkpoint, options: BuildOptions) -> list[Imported]:
    config, context = checkpoint.config, checkpoint.context(options.context)
    # A chunk may start at any position of the context, and its padding needs rows too.
    capacity = round_up(context + CHUNK - 1, CHUNK)
    with blaming(checkpoint.name):
        _check_options(config, options, context)
        _check_size(checkpoint, capacity, options.precision)
        layers = read_layers(checkpoint)
        tables = list(map(constant, ("rope.cos", "rope.sin"), config.rotation.tables(capacity)))
        decode, prefill = (_Entry(config, tables, count).graph(layers) for count in (1, CHUNK))
        limits.check_graph(prefill)
    sections = stored.sections(context, checkpoint.text)
    return [Imported("decode", decode, sections=sections), Imported("prefill", prefill)]


def _check_options(config: Config, options: BuildOptions, context: int) -> None:
    if idle := [name for name in IMPORT_OPTIONS if name != "context" and getattr(options, name)]:
        raise InputError(f"{FLAGS[idle[0]].name} does not apply to a language model")
    if config.window and config.window < context:
        raise InputError(
            f"its attention has a sliding window of {config.window:,} tokens, which is not "
            f"implemented. It has no effect with --context {config.window}."
        )
    if context > config.trained_context:
        warnings.warn(
            f"the model was trained for a context of {config.trained_context:,} tokens, and may "
            "write nonsense beyond that",
            stacklevel=2,
        )


def _check_size(checkpoint: Checkpoint, capacity: int, precision: str) -> None:
    """Before any weight is read."""
    config, tensors = checkpoint.config, checkpoint.tensors.values()
    in_blocks = sum(tensor.block_bytes or 0 for tensor in tensors)
    floats = sum(math.prod(tensor.shape) for tensor in tensors if not tensor.block_bytes)
    weights = in_blocks + floats * (_HALF_BYTES if precision == "fp16" else _FLOAT_BYTES)
    remedy = "Use a smaller model, or a file with fewer bits."
    if floats > in_blocks and precision != "fp16":
        remedy = "Use a quantized GGUF file of it, or --precision fp16, which halves its size."
    check_weights_fit(weights, remedy)
    cache = 2 * config.layers * config.key_heads * config.head_size * capacity * _HALF_BYTES
    if weights + cache > _ADDRESS_SPACE:
        raise InputError(
            f"it is too large for the device's address space of {_ADDRESS_SPACE >> 20:,} MiB: its "
            f"weights need {weights >> 20:,} MiB, and its key cache {cache >> 20:,} MiB. Give a "
            "smaller --context."
        )
    rope_tables = 2 * capacity * len(config.rotation.frequencies) * _FLOAT_BYTES
    check_weights_fit(weights + rope_tables, "Give a smaller --context.")


class _Entry:
    """Builds the graph for ``count`` tokens. ``tables`` has each position's cosines and sines."""

    def __init__(self, config: Config, tables: Sequence[Tensor], count: int) -> None:
        self.b, self.config, self.count = Builder("rope"), config, count
        self.capacity = tables[0].shape[0]
        self.position = Tensor("position", (), "int32")
        steps = self.b.constant(np.arange(count), "int32")
        positions = self.position if count == 1 else self.b.binary("add", steps, self.position)
        self.cos, self.sin = (
            self.b.reshape(self.b.gather(table, positions, 0), (1, count, 1, -1))
            for table in tables
        )
        self.caches: list[tuple[Tensor, Tensor]] = []
        """Each state, with its next value."""

    def graph(self, layers: Layers) -> Graph:
        b, is_chunk = self.b, self.count > 1
        tokens = (
            Tensor("tokens", (self.count,), "int32") if is_chunk else Tensor("token", (), "int32")
        )
        last = Tensor("last", (), "int32")
        x = layers.embedding.look_up(b, b.reshape(tokens, [self.count]))
        for layer in layers.layers:
            mixed = self._attention(layer, x)
            if is_chunk and layer is layers.layers[-1]:  # No later key needs the other tokens.
                b.name = "last"
                x, mixed = (b.with_rank(b.gather(rows, last, 0), 2) for rows in (x, mixed))
            x = b.binary("add", layer.attention_output.multiply(b, mixed), x)
            x = b.binary("add", self._feed_forward(layer, x), x)
        logits = layers.head.multiply(b, self._norm(x, layers.norm))
        b.name = "top_k"
        top_logits, top_tokens = ranking.top_k(b, logits, min(TOP_K, self.config.vocabulary))
        results = {"top_tokens": top_tokens, "top_logits": top_logits, "logits": logits}
        outputs = [b.named(b.reshape(rows, [-1]), name) for name, rows in results.items()]
        inputs = [tokens, self.position, last] if is_chunk else [tokens, self.position]
        return Graph(
            inputs + [old for old, _ in self.caches],
            outputs + [new for _, new in self.caches],
            b.nodes,
            states=tuple(State(old.name, new.name) for old, new in self.caches),
        )

    def _norm(self, x: Tensor, gains: Tensor) -> Tensor:
        self.b.name = gains.name
        return algebra.rms_norm(self.b, x, gains, [len(x.shape) - 1], self.config.epsilon)

    def _feed_forward(self, layer: Layer, x: Tensor) -> Tensor:
        b, x = self.b, self._norm(x, layer.feed_forward_norm)
        gate, up = layer.gate.multiply(b, x), layer.up.multiply(b, x)
        b.name = f"{layer.name}.ffn_swiglu"
        return layer.down.multiply(b, b.binary("mul", b.unary("silu", gate), up))

    def _heads(self, layer: Layer, x: Tensor) -> list[Tensor]:
        """The rotated queries and keys, and the values, as [1, tokens, heads, channels]."""
        b, config, x = self.b, self.config, self._norm(x, layer.attention_norm)
        shape = (1, self.count, -1, config.head_size)
        parts = [b.reshape(each.multiply(b, x), shape) for each in layer.projections]
        ends = itertools.accumulate([config.heads, config.key_heads, config.key_heads])
        query, key, value = b.split(parts[0], list(ends), 2) if len(parts) == 1 else parts
        if layer.head_norms:
            query, key = map(self._norm, (query, key), layer.head_norms)
        b.name = f"{layer.name}.rope"
        query, key = (rotary.rotate(b, heads, self.cos, self.sin) for heads in (query, key))
        return [query, b.binary("sub", key, layer.key_centre) if layer.key_centre else key, value]

    def _attention(self, layer: Layer, x: Tensor) -> Tensor:
        """Its result before the output's projection, as [tokens, channels of all heads]."""
        b, config = self.b, self.config
        query, key, value = self._heads(layer, x)
        b.name = f"{layer.name}.attention"
        shapes = cache_shapes(1, config.key_heads, self.capacity, config.head_size)
        names = (f"{layer.name}.{part}" for part in Cache._fields)
        cache = Cache(
            *(Tensor(n, shape, "float16") for n, shape in zip(names, shapes, strict=True))
        )
        query, key, value = (b.transpose(heads, (0, 2, 1, 3)) for heads in (query, key, value))
        y, after = attend_cached(b, query, key, value, cache, self.position, config.head_size**-0.5)
        for old, new in zip(cache, after, strict=True):
            self.caches.append((old, b.named(new, f"{old.name}:next")))
        return b.reshape(b.transpose(y, (0, 2, 1, 3)), (self.count, -1))
