"""Attention in NumPy, and graphs of the op."""

from typing import NamedTuple

import numpy as np

from tvm_qcom.compiler.frontend.tflite import lookups
from tvm_qcom.graph import Graph, Quant, State, Tensor
from tvm_qcom.graph.attention import Cache, attend, attend_cached, cache_shapes
from tvm_qcom.graph.builder import Builder


def reference(
    query, keys, values, scale, mask=0, position=None, causal=False, guard="none", softcap=None
):
    """Keys and values are [batch, head, position, channel]. Only those that are seen are read."""
    (batch, heads, queries, _), length = query.shape, keys.shape[2]
    first = np.broadcast_to(length - queries if position is None else position, batch)
    mask = np.broadcast_to(np.float32(mask), (batch, heads, queries, length))
    result = np.zeros((batch, heads, queries, values.shape[3]))
    for n, h, t in np.ndindex(batch, heads, queries):
        seen = slice(max(int(first[n]) + (t + 1 if causal else queries), 0))
        k, v = (x[n, h * keys.shape[1] // heads, seen].astype(float) for x in (keys, values))
        with np.errstate(all="ignore"):
            scores = k @ query[n, h, t] * scale
            scores = softcap * np.tanh(scores / softcap) if softcap else scores
            scores = np.float32(scores) + mask[n, h, t, seen]
            powers = np.exp(scores.astype(float) - scores.max(initial=-np.inf))
            row = powers @ v / powers.sum()
        is_cleared = {"masked": (scores == -np.inf).all(), "nan": not powers.sum() > 0}
        result[n, h, t] = 0 if is_cleared.get(guard) else row
    return result


def rotated(x, cos, sin, interleaved):
    """Each pair of channels is a complex number."""
    pairs, result = cos.shape[-1], x.astype(float)
    parts = slice(pairs), slice(pairs, 2 * pairs)
    real, imaginary = (slice(i, 2 * pairs, 2) for i in (0, 1)) if interleaved else parts
    turned = (result[..., real] + 1j * result[..., imaginary]) * (cos + 1j * sin.astype(float))
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


class Case(NamedTuple):
    """``mask`` is an array, or the shape of a random one. A position is an input."""

    queries: int
    keys: int
    depth: int = 8
    channels: int = 8
    heads: tuple = (2, 2)
    batch: int = 1
    dtype: str = "float32"
    mask: object = None
    position: object = None
    causal: bool = False
    transposed: bool = False
    guard: str = "none"
    softcap: object = None

    def operands(self, rng):
        """The query, keys and values. What lies past the position is NaN."""
        (heads, key_heads), batch = self.heads, self.batch
        query = rng.standard_normal((batch, heads, self.queries, self.depth), "float32")
        keys, values = (
            rng.standard_normal((batch, key_heads, self.keys, size)).astype(self.dtype)
            for size in (self.depth, self.channels)
        )
        if self.position is not None:
            for n, first in enumerate(np.broadcast_to(self.position, batch)):
                stale = slice(max(int(first) + self.queries, 0), None)
                keys[n, :, stale] = values[n, :, stale] = np.nan
        return query, keys, values

    def add_to(self, f, operands=None):
        """Add the op to some ``Formulas``. Gives its result, and the values that it should have."""
        query, keys, values = operands or self.operands(f.rng)
        mask = self.mask
        if isinstance(mask, tuple):
            mask = f.rng.standard_normal(mask, "float32")
        stored_keys = keys.swapaxes(2, 3).copy() if self.transposed else keys
        scale = self.depth**-0.5
        options = {"causal": self.causal, "guard": self.guard, "softcap": self.softcap}
        y = attend(
            f.b,
            *map(f.input, (query, stored_keys, values)),
            scale,
            mask=None if mask is None else f.input(mask),
            position=None if self.position is None else f.input(np.array(self.position, "int32")),
            transposed_keys=self.transposed,
            **options,
        )
        mask = 0 if mask is None else mask
        return y, reference(query, keys, values, scale, mask, self.position, **options)


def cached_entry(tokens, capacity, heads=(9, 3), depth=64):
    """One layer's attention in a language model: from a query, keys, values and a position."""
    b = Builder("attention")
    shapes = cache_shapes(1, heads[1], capacity, depth)
    cache = Cache(Tensor("keys", shapes[0], "float16"), Tensor("values", shapes[1], "float16"))
    counts = {"q": heads[0], "k": heads[1], "v": heads[1]}
    new = [Tensor(name, (1, count, tokens, depth), "float32") for name, count in counts.items()]
    position = Tensor("position", (), "int32")
    y, after = attend_cached(b, *new, cache, position, depth**-0.5)
    outputs = list(map(b.named, (y, *after), ("y", "next_keys", "next_values")))
    states = State("keys", "next_keys"), State("values", "next_values")
    return Graph([*new, position, *cache], outputs, b.nodes, states=states)


def in_integers(rng, leading, queries, keys, depth, mask_shape, dtype="int8", constants=()):
    """With LiteRT's softmax, whose fixed-point arithmetic is defined to the bit.

    ``constants`` names those of the keys, the values and the mask that are no inputs.
    """
    b, least = Builder("attention"), np.iinfo(dtype).min

    def levels(shape, scale, zero_point=3):
        """The scale is that of 8 bits, and more bits divide it."""
        return b.tensor(shape, dtype, Quant((scale * -128 / least,), (zero_point,)))

    inputs = [levels((*leading, length, depth), 0.02) for length in (queries, keys, keys)]
    shape, mask = (*leading, queries, keys), levels(mask_shape, 0.05)
    for name, x in {"keys": inputs[1], "values": inputs[2], "mask": mask}.items():
        if name in constants:
            x.data = rng.integers(least, -least, x.shape, dtype)
    scores = b.emit("batch_matmul", inputs[:2], levels(shape, 0.02 * depth**0.5), transpose_b=True)
    masked = b.emit("add", [scores, mask], levels(shape, 0.25))
    if dtype == "int8":
        weights = b.emit("softmax", [masked], levels(shape, 1 / 256, -128))
    else:
        weights = b.emit(
            "table_softmax",
            [masked],
            levels(shape, 1 / 128, 0),
            powers=lookups.interpolated(np.exp, -10, 0, 2**-15, np.float64),
            inverses=lookups.interpolated(lambda x: 1 / (1 + x), 0, 1, 2**-15, np.float64),
            positions_per_level=masked.scale * 65535 / 10,
        )
    y = b.emit("batch_matmul", [weights, inputs[2]], levels(inputs[0].shape, 0.02))
    return Graph([x for x in (*inputs, mask) if x.data is None], [y], b.nodes)
