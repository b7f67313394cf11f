"""Tiny random models of each architecture and format, against the NumPy reference."""

import numpy as np
import pytest

from tests.helpers import language_models as models
from tests.helpers import language_reference as reference
from tests.helpers.language_models import LLAMA3, YARN
from tests.helpers.needs import need_program

# The cache's halves leave an error of about 1e-3 in logits of about 1, and activations of 8 bits
# about 2e-2. A wrong rotation, or a lost row of the cache, gives over 0.2.
FLOAT_ERROR, ROUNDED_ERROR = 0.01, 0.1


def llama_in_blocks(folder):
    """Llama 3: a tied head, pairs of neighbours, and its scaling as a tensor."""
    model = models.tiny("llama", rope_scaling=LLAMA3)
    types = {"token_embd": "Q8_0", "": "Q4_0"}
    return folder / "m", models.write_gguf(folder / "m", model, types)


def qwen2_in_mixed_types(folder):
    """Biases, a head of its own, and queries, keys and values of three types.

    The slowest pair of each head has a bias of which float16 would keep little else.
    """
    sizes = {"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 1}
    rotation = {"rope_theta": 1e6, "rope_scaling": YARN}
    model = models.tiny("qwen2", **sizes, **rotation, tie_word_embeddings=False)
    for part, bias in (("q", 20), ("k", 200)):
        model.weights[f"model.layers.0.self_attn.{part}_proj.bias"][31::32] = bias
    types = {"embd": "F16", "_q": "Q4_K", "_k": "Q6_K", "_v": "BF16", "^output": "Q6_K", "": "Q5_1"}
    return folder / "m", models.write_gguf(folder / "m", model, types)


def qwen3_in_shards(folder):
    """Norms of the heads, whose size is its own. No size fills a vector."""
    sizes = {"hidden_size": 40, "intermediate_size": 50, "head_dim": 24, "vocab_size": 271}
    scaling = {"rope_type": "linear", "factor": 2.0}
    model = models.tiny("qwen3", **sizes, num_key_value_heads=1, rope_scaling=scaling)
    return folder, models.write_folder(folder, model, "bfloat16", shards=3)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("write", "target", "precision", "tolerance"),
    [
        (llama_in_blocks, "hexagon-qcs6490", "fp32", ROUNDED_ERROR),
        (qwen2_in_mixed_types, "adreno", "fp32", FLOAT_ERROR),
        (qwen3_in_shards, "hexagon-qcs6490", "fp32", FLOAT_ERROR),
        long(llama_in_blocks, "adreno", "fp32", FLOAT_ERROR),
        long(qwen2_in_mixed_types, "hexagon-qcs6490", "fp32", ROUNDED_ERROR),
        long(qwen3_in_shards, "adreno", "fp32", FLOAT_ERROR),
        long(llama_in_blocks, "hexagon-v81-hmx", "fp16", ROUNDED_ERROR),
        long(llama_in_blocks, "hexagon-v66", "fp32", ROUNDED_ERROR),
        long(qwen3_in_shards, "hexagon-v73", "fp16", ROUNDED_ERROR),
        long(llama_in_blocks, "adreno", "fp16", ROUNDED_ERROR),
    ],
)
def test_the_logits_are_the_references(command, tmp_path, write, target, precision, tolerance):
    """The prompt takes a whole chunk and a padded one."""
    need_program("qemu-hexagon")
    path, model = write(tmp_path)
    prompt = "".join(np.random.default_rng(0).choice(list("0123456789+-*/()"), 70))
    words = "--raw", "--max-tokens", 4, "--target", target, "--output", tmp_path / "out.npz"
    finished = command(
        "generate", path, "--prompt", prompt, *words, "--precision", precision, "--json"
    )
    result, logits = finished.json, np.load(tmp_path / "out.npz")["logits"]
    assert "warning" not in finished.err or target == "hexagon-v66"  # Its floats are scalar code.
    assert result["prompt_tokens"] == model.tokenizer.encode(prompt).ids
    assert (logits.dtype, len(logits), result["calls_per_token"]) == ("float32", 4, 1)
    assert result["tokens"] == logits.argmax(-1).tolist()
    assert result["text"] == model.tokenizer.decode(result["tokens"])
    expected = reference.logits(model, result["prompt_tokens"] + result["tokens"][:-1])[-4:]
    assert abs(logits - expected).max() < tolerance


def test_logits_that_overflow_are_an_error(command, tmp_path):
    """A GPU computes on with NaNs, where the DSP fails the run by itself."""
    model = models.tiny(num_hidden_layers=1)
    model.weights["model.layers.0.self_attn.v_proj.weight"] *= 1e6
    models.write_folder(tmp_path, model)
    finished = command("generate", tmp_path, "--prompt", "a", "--raw", "--target", "adreno")
    assert finished.status == 1 and "logits hold a NaN" in finished.err
