"""Writes language models as Hugging Face folders and, as llama.cpp's converter does, as GGUF."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.helpers import language_reference as reference
from tests.helpers.language_reference import EMBEDDING, head_size

Type = gguf.GGMLQuantizationType
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_CORPUS = ["the small boat left the harbour before the storm reached the coast"] * 2
_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# Where a block's float16 factors are, and a size for them that gives weights of about one.
_FACTORS = {
    Type.Q4_0: {0: 1 / 4.6},
    Type.Q2_K: {80: 1 / 12, 82: 1 / 8},
    Type.Q3_K: {108: 1 / 43},
    Type.Q4_K: {0: 1 / 250, 2: 1 / 33},
    Type.Q5_K: {0: 1 / 500, 2: 1 / 33},
    Type.Q6_K: {208: 1 / 1400},
}


class Model(NamedTuple):
    """``config`` and the names of the ``weights`` are Hugging Face's."""

    config: dict
    weights: dict
    tokenizer: Tokenizer
    chat_template: str | None = CHAT_TEMPLATE


def tiny_tokenizer():
    """Byte-level BPE with 3 special tokens, 256 bytes and 8 merges."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=267,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return tokenizer


def tiny(architecture="llama", seed=0, **settings):
    """A random model whose every part, the rotation too, has a clear effect on its logits."""
    config = {
        "model_type": architecture,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": 267,
        "max_position_embeddings": 128,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500.0,
        "tie_word_embeddings": True,
        "eos_token_id": 2,
    } | settings
    rng = np.random.default_rng(seed)

    def draw(name, shape):
        values = rng.standard_normal(shape, np.float32)
        if len(shape) == 2:
            return values / np.float32(np.sqrt(shape[1]))
        return values * np.float32(0.3) + name.endswith("norm.weight")

    weights = {name: draw(name, shape) for name, shape in shapes(config).items()}
    return Model(config, weights, tiny_tokenizer())


def shapes(config):
    """Those of all the tensors of a model."""
    width, hidden, size = config["hidden_size"], config["intermediate_size"], head_size(config)
    queries, keys = (config[f"num_{kind}_heads"] * size for kind in ("attention", "key_value"))
    layer = {
        "input_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (queries, width),
        "self_attn.k_proj.weight": (keys, width),
        "self_attn.v_proj.weight": (keys, width),
        "self_attn.o_proj.weight": (width, queries),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (hidden, width),
        "mlp.up_proj.weight": (hidden, width),
        "mlp.down_proj.weight": (width, hidden),
    }
    if config["model_type"] == "qwen2":
        layer |= {f"self_attn.{x}_proj.bias": (queries if x == "q" else keys,) for x in "qkv"}
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{x}_norm.weight": (size,) for x in "qk"}
    if config.get("attention_bias"):
        layer |= {
            f"self_attn.{x}_proj.bias": layer[f"self_attn.{x}_proj.weight"][:1] for x in "qkvo"
        }
    found = {EMBEDDING: (config["vocab_size"], width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        found["lm_head.weight"] = found[EMBEDDING]
    for index in range(config["num_hidden_layers"]):
        found |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return found


def write_folder(folder, model, dtype="float32", shards=1):
    """Gives the model with its weights as they were stored."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    dtype = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    stored = {name: values.astype(dtype) for name, values in model.weights.items()}
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    places = {name: files[index % shards] for index, name in enumerate(stored)}
    for file in files:
        part = {name: values for name, values in stored.items() if places[name] == file}
        safetensors.numpy.save_file(part, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(model.config))
    model.tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": model.chat_template, "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model._replace(weights={name: x.astype("float32") for name, x in stored.items()})


def random_blocks(rng, shape, kind, size=1.0):
    """The bytes of a matrix whose weights have about that size."""
    weights, nbytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (shape[0], shape[1] // weights, nbytes), np.uint8)
    for offset, factor in _FACTORS[kind].items():
        factors = rng.uniform(0.9, 1.1, (*blocks.shape[:2], 1)) * factor * size
        blocks[..., offset : offset + 2] = factors.astype("float16").view(np.uint8)
    return blocks.reshape(shape[0], -1)


def _with_pairs_as_neighbours(rows, size):
    """Hugging Face pairs channels from the halves of a head, and GGUF's ``llama`` neighbours."""
    return rows.reshape(-1, 2, size // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def gguf_metadata(model, pre_tokenizer="gpt-2"):
    config, architecture = model.config, model.config["model_type"]
    own = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config.get("head_dim"),
        "attention.value_length": config.get("head_dim"),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
    }
    scaling = config.get("rope_scaling") or {}
    if scaling.get("rope_type") in ("linear", "yarn"):
        own["rope.scaling.type"] = scaling["rope_type"]
        own["rope.scaling.factor"] = float(scaling["factor"])
        own["rope.scaling.original_context_length"] = scaling.get(
            "original_max_position_embeddings"
        )
    if "partial_rotary_factor" in config:
        own["rope.dimension_count"] = int(head_size(config) * config["partial_rotary_factor"])
    description = json.loads(model.tokenizer.to_str())
    tokens = [model.tokenizer.id_to_token(i) or f"[PAD{i}]" for i in range(config["vocab_size"])]
    kinds = [
        gguf.TokenType.UNUSED if t.startswith("[PAD") else gguf.TokenType.NORMAL for t in tokens
    ]
    for added in description["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    return {f"{architecture}.{key}": value for key, value in own.items()} | {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre_tokenizer,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": list(map(int, kinds)),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in description["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": model.chat_template,
    }


def save_gguf(path, architecture, metadata, tensors):
    """``tensors`` has each one's bytes or floats, and its type. A value of None is left out."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            is_count = kind is gguf.GGUFValueType.INT32 and value >= 0
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else kind)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path, model, types=None, metadata=None, tensors=None):
    """Gives the model with the weights that the file stands for.

    ``types`` maps patterns of GGUF's names to types, and the first that a matrix matches holds.
    ``metadata`` and ``tensors`` are added to the model's own, or replace them.
    """
    architecture, rng = model.config["model_type"], np.random.default_rng(1)
    names = gguf.get_tensor_name_map(_ARCHITECTURES[architecture], 100)
    stored, meant = {}, {}
    for name, values in model.weights.items():
        own_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        matches = (kind for text, kind in (types or {}).items() if re.search(text, own_name))
        kind = Type[next(matches, "F32") if values.ndim == 2 else "F32"]
        if kind.name.endswith("_K"):  # `gguf` cannot write these.
            data = random_blocks(rng, values.shape, kind, values.std())
        else:
            data = gguf.quants.quantize(values, kind)
        meant[name] = gguf.quants.dequantize(data, kind)
        if architecture == "llama" and re.search(r"[qk]_proj", name):
            data = _with_pairs_as_neighbours(data, head_size(model.config))
        stored[own_name] = data, kind
    if (model.config.get("rope_scaling") or {}).get("rope_type") == "llama3":
        plain, _ = reference.rope_parameters(model.config | {"rope_scaling": None})
        scaled, _ = reference.rope_parameters(model.config)
        stored["rope_freqs.weight"] = (plain / scaled).astype("float32"), Type.F32
    stored |= {name: (values, Type.F32) for name, values in (tensors or {}).items()}
    save_gguf(path, architecture, gguf_metadata(model) | (metadata or {}), stored)
    return model._replace(weights=meant)
