"""Reads a Hugging Face folder. Its keys and their defaults are those of Transformers."""

import functools
import json
import math
import re
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 that safetensors asks for)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open

from tvm_qcom.errors import InputError
from tvm_qcom.language import rope
from tvm_qcom.language.checkpoint import (
    DEFAULT_CONTEXT,
    EMBEDDING,
    HEAD,
    Checkpoint,
    Config,
    Rotation,
    Settings,
    Stored,
    check_architecture,
    check_tensors,
    check_weights_fit,
)
from tvm_qcom.language.text import Text, parse_tokenizer
from tvm_qcom.support import sources

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = ("F32", "F16", "BF16")
_QWEN3_HEAD_SIZE, _QWEN_WINDOW = 128, 4096
_OWN_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
"""By GGUF's names."""


def download(name: str) -> Path:
    """The folder of a model in the hub's cache. Its weights come last, if they are of any use."""

    def fetch(*patterns: str) -> Path:
        try:
            return Path(
                snapshot_download(name, allow_patterns=list(patterns), ignore_patterns="*/*")
            )
        except Exception as error:  # The hub's client has no common base for its errors.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"there is no such file or folder, and Hugging Face gives no such model: {cause}"
            ) from error

    folder = fetch("*.json", "chat_template.jinja")
    if not (folder / "config.json").exists():
        raise InputError("it has no config.json. If it holds GGUF files, download and name one.")
    weights = sum(math.prod(shape) for _, shape in _config(folder).shapes())
    check_weights_fit(weights * np.dtype("float16").itemsize, "Use a quantized GGUF file of it.")
    return fetch("*.json", "model*.safetensors")


def read(folder: Path, name: str) -> Checkpoint:
    config, tensors = _config(folder), _tensors(folder)
    is_tied = _json(folder / "config.json").get("tie_word_embeddings")
    if is_tied is False and HEAD not in tensors:
        raise InputError(f"it lacks the tensor {_own_name(HEAD)!r}")
    check_tensors(config, tensors, _own_name)
    if is_tied and HEAD in tensors and _are_equal(tensors[HEAD], tensors[EMBEDDING]):
        del tensors[HEAD]
    return Checkpoint(name, config, tensors, _text(folder))


def _are_equal(first: Stored, second: Stored) -> bool:
    return np.array_equal(first.read_floats(), second.read_floats())


def _contents(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        contents = path.read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise InputError(f"its {path.name} cannot be read: {error}") from error
    sources.add(path)
    return contents


def _json(path: Path) -> dict[str, Any]:
    """It is empty if there is no such file."""
    contents = _contents(path)
    try:
        values = {} if contents is None else json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise InputError(f"its {path.name} is damaged: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"its {path.name} is no JSON object")
    return values


def _config(folder: Path) -> Config:
    settings = Settings(_json(folder / "config.json"))
    architecture = check_architecture(settings.get("model_type"))
    settings.require("hidden_act", "silu", "swish")
    settings.require("rope_interleaved", False)
    settings.require("is_causal", True)
    for unimplemented in ("quantization_config", "dual_chunk_attention_config"):
        settings.require(unimplemented)
    for experts in ("num_experts", "num_local_experts"):
        settings.require(experts, 0)
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    usual_size = _QWEN3_HEAD_SIZE if architecture == "qwen3" else width // heads
    head_size = settings.count("head_dim", usual_size)
    trained_context = settings.count("max_position_embeddings", DEFAULT_CONTEXT)
    has_window = settings.get("sliding_window")
    if architecture != "llama":  # Qwen's files state a window, and do not use it.
        has_window = settings.get("use_sliding_window")
    return Config(
        architecture=architecture,
        layers=settings.count("num_hidden_layers"),
        vocabulary=settings.count("vocab_size"),
        width=width,
        hidden=settings.count("intermediate_size"),
        heads=heads,
        key_heads=settings.count("num_key_value_heads", heads),
        head_size=head_size,
        epsilon=settings.number("rms_norm_eps", 1e-6),
        rotation=_rotation(settings, head_size, trained_context),
        trained_context=trained_context,
        window=settings.count("sliding_window", _QWEN_WINDOW) if has_window else None,
    )


def _rotation(outer: Settings, head_size: int, context: int) -> Rotation:
    """Transformers 5 keeps in ``rope_parameters`` what Transformers 4 has in three places."""
    key = "rope_scaling" if outer.get("rope_scaling") else "rope_parameters"
    if not isinstance(given := outer.get(key, {}), dict):
        raise InputError(f"its {key} is no JSON object")
    values = {name: outer.get(name) for name in ("rope_theta", "partial_rotary_factor")} | given
    settings = Settings({f"{key}.{name}": value for name, value in values.items()}, f"{key}.")
    base = settings.number("rope_theta", rope.DEFAULT_BASE)
    # Transformers saves this for these architectures and ignores it, where other programs obey it.
    settings.require("partial_rotary_factor", 1)
    frequencies, magnitude = rope.frequencies(base, head_size, head_size), 1.0
    for name in ("rope_type", "type"):
        settings.require(name, "default", "linear", "llama3", "yarn")
    scaling = settings.get("rope_type", settings.get("type", "default"))
    factor = settings.number("factor", 1.0 if scaling == "default" else None)
    context = settings.count("original_max_position_embeddings", context)
    if scaling == "default":
        settings.require("factor", 1)
    elif scaling == "linear":
        frequencies = frequencies / factor
    elif scaling == "llama3":
        low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
        frequencies = rope.llama3(frequencies, factor, context, low, high)
    else:
        turns = (
            settings.number("beta_fast", rope.YARN_FAST_TURNS),
            settings.number("beta_slow", rope.YARN_SLOW_TURNS),
        )
        whole_pairs = bool(settings.get("truncate", True))
        frequencies = rope.yarn(frequencies, factor, context, base, turns, whole_pairs=whole_pairs)
        magnitude = settings.number("attention_factor", rope.yarn_magnitude(factor))
    settings.refuse_unread()
    return Rotation(frequencies, magnitude)


def _own_name(name: str) -> str:
    """Hugging Face's name for one of GGUF's."""
    *layer, part, kind = name.split(".")
    return ".".join([*(["model.layers", layer[1]] if layer else []), _OWN_NAMES[part], kind])


def _gguf_name(name: str) -> str:
    """The inverse. A name that GGUF lacks stays as it is."""
    found = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.+)\.(weight|bias)", name)
    parts = {own: part for part, own in _OWN_NAMES.items()}
    if not found or found[2] not in parts:
        return name
    return ".".join([*(["blk", found[1]] if found[1] else []), parts[found[2]], found[3]])


def _weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).exists():
        return [folder / _WEIGHTS]
    places = _json(folder / _INDEX).get("weight_map")
    if not places or not isinstance(places, dict):
        raise InputError(f"it has neither {_WEIGHTS} nor {_INDEX}: weights must be safetensors")
    names = sorted(set(map(str, places.values())))
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise InputError(f"it lacks the file {name!r}, which its {_INDEX} names")
    return [folder / name for name in names]


def _tensors(folder: Path) -> dict[str, Stored]:
    tensors = {}
    for path in _weight_files(folder):
        sources.add(path)
        try:
            file = safe_open(path, "numpy")
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"its {path.name} is truncated or damaged: download it again ({error})"
            ) from error
        for name in file.keys():  # noqa: SIM118 (it is no dict)
            if name.endswith(".rotary_emb.inv_freq"):  # Transformers computes these anew too.
                continue
            header = file.get_slice(name)
            if header.get_dtype() not in _FLOATS:
                raise InputError(
                    f"its tensor {name!r} has the type {header.get_dtype()}, and only "
                    f"{', '.join(_FLOATS)} are implemented. A quantized model must be a GGUF file."
                )
            load = functools.partial(file.get_tensor, name)
            tensors[_gguf_name(name)] = Stored(name, tuple(header.get_shape()), load)
    return tensors


def _text(folder: Path) -> Text | None:
    if (description := _contents(folder / "tokenizer.json")) is None:
        return None
    tokenizer = parse_tokenizer(description)
    settings = _json(folder / "tokenizer_config.json")
    special = {}
    for key, token in [*_json(folder / "special_tokens_map.json").items(), *settings.items()]:
        content = token.get("content") if isinstance(token, dict) else token
        if key.endswith("_token") and isinstance(content, str):
            special[key] = content
    stops = [tokenizer.token_to_id(special["eos_token"])] if "eos_token" in special else []
    for name in ("config.json", "generation_config.json"):
        stated = _json(folder / name).get("eos_token_id")
        stops += stated if isinstance(stated, list) else [stated]
    template = _contents(folder / "chat_template.jinja") or settings.get("chat_template")
    if isinstance(template, list):  # Others are for tools or documents.
        named = [each for each in template if isinstance(each, dict)]
        template = next((x.get("template") for x in named if x.get("name") == "default"), None)
    stop_tokens = sorted({index for index in stops if isinstance(index, int)})
    return Text(tokenizer, template, special, stop_tokens)
