"""A language model in NumPy, from Hugging Face's settings and names, with no cache."""

from typing import NamedTuple

import numpy as np

EMBEDDING = "model.embed_tokens.weight"


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def rope_parameters(config):
    """Each pair's radians for a position, and the factor on its cosine and sine."""
    size = int(head_size(config) * config.get("partial_rotary_factor", 1))
    base, scaling = config["rope_theta"], config.get("rope_scaling") or {"rope_type": "default"}
    plain = np.array([base ** (-channel / size) for channel in range(0, size, 2)])
    kind, factor = scaling["rope_type"], scaling.get("factor", 1)
    context = scaling.get("original_max_position_embeddings")
    if kind == "llama3":
        ends = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
        return plain * np.interp(context / (2 * np.pi / plain), ends, [1 / factor, 1]), 1
    if kind == "yarn":
        fast, slow = (
            size * np.log(context / (n * 2 * np.pi)) / (2 * np.log(base)) for n in (32, 1)
        )
        ends = [max(np.floor(fast), 0), min(np.ceil(slow), size - 1)]
        scaled = plain * np.interp(np.arange(size // 2), ends, [1, 1 / factor])
        return scaled, 0.1 * np.log(factor) + 1
    return plain / factor, 1


def logits(model, tokens):
    """A row for each token: the logits of the one after it."""
    config, weights, count = model.config, model.weights, len(tokens)
    speeds, magnitude = rope_parameters(config)
    turns = magnitude * np.exp(1j * np.arange(count)[:, None] * speeds).astype("complex64")
    future = np.triu(np.full((count, count), -np.inf, "float32"), 1)

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        squares = np.mean(x * x, -1, keepdims=True)
        return x / np.sqrt(squares + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def heads(x, layer, part):
        x = linear(x, f"{layer}.{part}_proj").reshape(count, -1, head_size(config)).swapaxes(0, 1)
        if f"{layer}.{part}_norm.weight" in weights:
            x = norm(x, f"{layer}.{part}_norm")
        if part != "v":
            first, second, rest = np.split(x, [len(speeds), 2 * len(speeds)], -1)
            turned = (first + 1j * second) * turns
            x = np.concatenate([turned.real, turned.imag, rest], -1).astype("float32")
        return x.repeat(config["num_attention_heads"] // len(x), 0)

    x = weights[EMBEDDING][tokens]
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        normal = norm(x, f"{layer}.input_layernorm")
        query, key, value = (heads(normal, f"{layer}.self_attn", part) for part in "qkv")
        scores = query @ key.swapaxes(1, 2) * head_size(config) ** -0.5 + future
        mixed = np.exp(log_softmax(scores)) @ value
        x = x + linear(mixed.swapaxes(0, 1).reshape(count, -1), f"{layer}.self_attn.o_proj")
        normal = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (linear(normal, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
        x = x + linear(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{layer}.mlp.down_proj")
    return norm(x, "model.norm") @ weights.get("lm_head.weight", weights[EMBEDDING]).T


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


class Agreement(NamedTuple):
    """Of some rows of logits with the reference's. The divergences are Kullback and Leibler's."""

    mean_divergence: float
    worst_divergence: float
    same_top_token: float
    perplexity_ratio: float


def agreement(actual, expected, next_tokens):
    ours, theirs = (log_softmax(np.asarray(x, "float64")) for x in (actual, expected))
    divergences = (np.exp(theirs) * (theirs - ours)).sum(-1)
    surprise = (theirs - ours)[np.arange(len(ours)), next_tokens].mean()
    same = np.mean(ours.argmax(-1) == theirs.argmax(-1))
    return Agreement(divergences.mean(), divergences.max(), same, np.exp(surprise))
