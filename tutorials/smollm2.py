"""SmolLM2-135M-Instruct (Hugging Face, Apache-2.0) in Q4_0, as llama.cpp would convert it."""

import json
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 of the weights)
import numpy as np
from gguf import GGMLQuantizationType as Type
from huggingface_hub import cached_assets_path, hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def q4_0_file() -> Path:
    """The first call downloads 270 MB. The result stays in the Hugging Face cache."""
    path = cached_assets_path("tvm_qcom", "tutorials") / "smollm2-135m-instruct-q4_0.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            writer = gguf.GGUFWriter(Path(folder) / path.name, "llama")
            config = read_json("config.json")
            add_settings(writer, config)
            add_weights(writer, config)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            (Path(folder) / path.name).replace(path)
    return path


def read_json(name: str) -> dict:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text("utf-8"))


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = read_json("tokenizer.json")
    ids, special = tokenizer["model"]["vocab"], {x["id"] for x in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType["CONTROL" if i in special else "NORMAL"] for i in range(len(ids))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(read_json("tokenizer_config.json")["chat_template"])


def add_weights(writer: gguf.GGUFWriter, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for own_name, stored in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        name, values = names.get_name(own_name, [".weight"]), stored.astype("float32")
        if name.endswith(("attn_q.weight", "attn_k.weight")):  # RoPE's pairs become neighbours.
            rows = np.arange(len(values)).reshape(-1, 2, head_size // 2)
            values = values[rows.swapaxes(1, 2).ravel()]
        kind = Type.F32 if values.ndim == 1 else Type.Q4_0
        if name == "token_embd.weight":  # It is also the head, which needs more bits.
            kind = Type.Q8_0
        writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)
