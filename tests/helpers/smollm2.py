"""SmolLM2-135M-Instruct, from the Hugging Face hub or its cache, and a Q4_0 file made of it."""

import json
from pathlib import Path

import gguf
import safetensors.numpy
from filelock import FileLock
from tokenizers import Tokenizer

from tests.helpers import hub, language_models
from tvm_qcom.support import storage

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q4_0 = {"token_embd": "Q8_0", "": "Q4_0"}
"""What llama.cpp calls Q4_0 for a model whose head is its embedding."""


def tokenizer():
    return Tokenizer.from_file(str(hub.fetch(REPOSITORY, "tokenizer.json")))


def model(layers=None):
    """The float model, or its first layers."""
    config, settings = (
        json.loads(hub.fetch(REPOSITORY, name).read_text("utf-8"))
        for name in ("config.json", "tokenizer_config.json")
    )
    config["num_hidden_layers"] = layers or config["num_hidden_layers"]
    stored = safetensors.numpy.load_file(hub.fetch(REPOSITORY, "model.safetensors"))
    weights = {name: stored[name].astype("float32") for name in language_models.shapes(config)}
    return language_models.Model(config, weights, tokenizer(), settings["chat_template"])


def q4_0_file(layers=None) -> Path:
    """It is made once, and kept in the cache folder."""
    path = storage.cache_folder() / "test-models" / f"smollm2-{layers or 'all'}-q4_0.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            metadata = {"tokenizer.ggml.pre": "smollm", "tokenizer.ggml.bos_token_id": 1}
            language_models.write_gguf(path.with_suffix(".part"), model(layers), Q4_0, metadata)
            path.with_suffix(".part").rename(path)
    return path


def q4_0_model(layers=None):
    """The model with the weights that ``q4_0_file`` stands for."""
    original = model(layers)
    for name, values in original.weights.items():
        if values.ndim == 2:
            kind = language_models.Type["Q8_0" if name == language_models.EMBEDDING else "Q4_0"]
            values[:] = gguf.quants.dequantize(gguf.quants.quantize(values, kind), kind)
    return original
