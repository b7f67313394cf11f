"""Reading GGUF files and Hugging Face folders, and refusing them before anything is compiled."""

import json
import struct
import sys

import gguf
import numpy as np
import pytest

import tvm_qcom
from tests.helpers import language_models as models
from tests.helpers import language_reference as reference
from tests.helpers.language_models import LLAMA3, YARN
from tvm_qcom import language
from tvm_qcom.compiler import stages
from tvm_qcom.language import folder, gguf_blocks

MODEL = models.tiny()
ENDLESS_TEMPLATE = "{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2


@pytest.fixture(autouse=True)
def nothing_is_compiled(monkeypatch):
    monkeypatch.setattr(stages, "compile_entries", lambda *_: pytest.fail("it was not refused"))


@pytest.fixture
def refusal(command):
    def refused(path, *words, prompt="the boat"):
        finished = command("generate", path, "--prompt", prompt, *words)
        assert (finished.status, finished.out) == (2, ""), finished.err
        return finished.err

    return refused


def with_config(**settings):
    return MODEL._replace(config=MODEL.config | settings)


@pytest.mark.parametrize("name", gguf_blocks.TYPES)
def test_blocks_stand_for_the_same_weights(name):
    rng, kind = np.random.default_rng(0), models.Type[name]
    if name.endswith("_K"):
        data = models.random_blocks(rng, (5, 768), kind)
    else:
        data = gguf.quants.quantize(rng.standard_normal((5, 96), np.float32), kind)
    weights = gguf_blocks.unpack(data, name)
    assert weights.bits == int(name[1])
    np.testing.assert_array_equal(weights.dequantize(), gguf.quants.dequantize(data, kind))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rope_scaling": {"rope_type": "linear", "factor": 3.0}},
        {"rope_scaling": YARN},
        {"rope_scaling": YARN | {"original_max_position_embeddings": 4096}, "rope_theta": 1e6},
        {"rope_scaling": LLAMA3},
    ],
)
def test_each_format_gives_the_references_rotation(tmp_path, settings):
    model = with_config(**settings)
    frequencies, magnitude = reference.rope_parameters(model.config)
    newer = {"rope_theta": model.config["rope_theta"], **settings.get("rope_scaling", {})}
    newer = with_config(
        **settings | {"rope_scaling": None, "rope_theta": None}, rope_parameters=newer
    )
    models.write_folder(tmp_path / "old", model)
    models.write_folder(tmp_path / "new", newer)
    models.write_gguf(tmp_path / "gguf", model)
    for path in tmp_path.iterdir():
        rotation = language.read(path).config.rotation
        np.testing.assert_allclose(rotation.frequencies, frequencies, 1e-6, err_msg=path.name)
        assert rotation.magnitude == pytest.approx(magnitude)


def test_a_gguf_file_may_turn_a_part_of_each_head(tmp_path):
    model = models.write_gguf(tmp_path / "m", with_config(partial_rotary_factor=0.5))
    frequencies, _ = reference.rope_parameters(model.config)
    np.testing.assert_allclose(
        language.read(tmp_path / "m").config.rotation.frequencies, frequencies
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metadata": {"llama.expert_count": 8}}, "llama.expert_count to 8"),
        ({"metadata": {"llama.attention.causal": False}}, "attention.causal"),
        ({"metadata": {"llama.attention.sliding_window": 16}}, "sliding window of 16"),
        ({"metadata": {"llama.attention.value_length": 8}}, "value_length"),
        ({"metadata": {"llama.attention.head_count_kv": [2, 1]}}, "head_count_kv is [2, 1]"),
        ({"metadata": {"llama.attention.head_count_kv": 3}}, "cannot share 3 key heads"),
        ({"metadata": {"llama.rope.scaling.type": "longrope"}}, "longrope"),
        ({"metadata": {"llama.rope.dimension_count": 18}}, "18 channels"),
        ({"metadata": {"llama.block_count": None}}, "lacks the setting llama.block_count"),
        ({"metadata": {"llama.block_count": 3}}, "lacks the tensor 'blk.2.attn_norm.weight'"),
        ({"metadata": {"llama.block_count": 1}}, "has the tensor 'blk.1."),
        ({"metadata": {"llama.feed_forward_length": 64}}, "has the shape [96, 64]"),
        ({"metadata": {"split.count": 3}}, "split into 3 files"),
        ({"metadata": {"tokenizer.ggml.pre": "viking"}}, "pre-tokenizer is 'viking'"),
        ({"metadata": {"tokenizer.ggml.model": "t5"}}, "tokenizer.ggml.model to 't5'"),
        ({"metadata": {"tokenizer.ggml.model": "none"}}, "has no tokenizer"),
        ({"metadata": {"tokenizer.chat_template": "{{ ''.__class__.__mro__ }}"}}, "unsafe"),
        ({"metadata": {"tokenizer.chat_template": "{{ raise_exception('No!') }}"}}, "No!"),
        ({"metadata": {"tokenizer.chat_template": ENDLESS_TEMPLATE}}, "runs for too long"),
        ({"metadata": {"tokenizer.chat_template": "{{ 'a' * 2**32 }}"}}, "too much memory"),
        ({"metadata": {"tokenizer.chat_template": "{{ 'a' * 2**21 }}"}}, "2,097,152 characters"),
        ({"tensors": {"blk.0.attn_q_norm.weight": np.ones(16, "f")}}, "blk.0.attn_q_norm.weight"),
        ({"tensors": {"output_norm.weight": np.full(64, np.nan, "f")}}, "holds a NaN"),
        ({"tensors": {"rope_freqs.weight": np.zeros(8, "f")}}, "8 numbers above zero"),
        ({"types": {"ffn_up": "MXFP4"}}, "'blk.0.ffn_up.weight' has the quantization type MXFP4"),
    ],
)
def test_a_gguf_file_is_refused_by_name(refusal, tmp_path, changes, words):
    models.write_gguf(tmp_path / "m.gguf", MODEL, **changes)
    assert words in refusal(tmp_path / "m.gguf")


def test_an_unknown_or_damaged_gguf_file_is_refused(refusal, tmp_path):
    path = tmp_path / "m.gguf"
    models.save_gguf(path, "mamba", {}, {})
    assert "its architecture is 'mamba'" in refusal(path)
    models.write_gguf(path, MODEL)
    whole = path.read_bytes()
    for length in (4, 10, 30, 700, 2000, 4000, 6000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert "m.gguf: the file is truncated" in refusal(path)

    def patched(after, skipped, replacement):
        start = whole.index(after) + len(after) + skipped
        path.write_bytes(whole[:start] + replacement + whole[start + len(replacement) :])
        return refusal(path)

    assert "unknown version" in patched(b"GGUF", 0, struct.pack("<I", 9))
    assert "big-endian" in patched(b"GGUF", 0, struct.pack(">I", 3))
    assert "truncated" in patched(b"ggml.token_type", 8, struct.pack("<Q", 1 << 60))
    assert "type number 999" in patched(b"token_embd.weight", 20, struct.pack("<I", 999))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "gemma"}, "its architecture is 'gemma'"),
        ({"hidden_act": "gelu"}, "hidden_act to 'gelu'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor to 0.5"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.type to 'dynamic'"),
        ({"rope_scaling": YARN | {"mscale": 0.7}}, "rope_scaling.mscale"),
        ({"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 9}, "window of 9"),
        ({"model_type": "qwen3", "head_dim": 16}, "'model.layers.0.self_attn.q_norm.weight'"),
        ({"tie_word_embeddings": False}, "lacks the tensor 'lm_head.weight'"),
        ({"hidden_size": "64"}, "hidden_size is '64'"),
    ],
)
def test_a_folder_is_refused_by_name(refusal, tmp_path, settings, words):
    models.write_folder(tmp_path, with_config(**settings))
    assert words in refusal(tmp_path)


def test_a_damaged_folder_is_refused(refusal, command, tmp_path):
    models.write_folder(tmp_path, MODEL, shards=2)
    for source in ("config.json", "tokenizer.json", "model-00002-of-00002.safetensors"):
        assert "reads it" in refusal(tmp_path, "--output", tmp_path / source)
    shard = tmp_path / "model-00002-of-00002.safetensors"
    assert "name the folder" in command("report", shard).err
    (tmp_path / "tokenizer.json").write_text("{}")
    assert "its tokenizer.json cannot be read" in refusal(tmp_path)
    shard.write_bytes(shard.read_bytes()[:-1])
    assert f"{shard.name} is truncated" in refusal(tmp_path)
    shard.unlink()
    assert f"lacks the file '{shard.name}'" in refusal(tmp_path)
    (tmp_path / "config.json").write_text("{")
    assert "its config.json is damaged" in refusal(tmp_path)


def test_a_tied_head_that_is_stored_too_is_read_once(tmp_path):
    embedding = MODEL.weights[models.EMBEDDING]
    for head, is_kept in ((embedding, False), (-embedding, True)):
        models.write_folder(
            tmp_path, MODEL._replace(weights=MODEL.weights | {"lm_head.weight": head})
        )
        assert ("output.weight" in language.read(tmp_path).tensors) == is_kept


def test_what_does_not_fit_is_refused(refusal, tmp_path):
    path = tmp_path / "m.gguf"
    models.write_gguf(path, MODEL)
    assert "21 tokens, which is beyond the context of 20" in refusal(
        path, "--raw", "--context", 20, prompt="1" * 21
    )
    assert "beyond the context of 128" in refusal(path, prompt="1" * 120)
    assert "its key cache 4,882 MiB" in refusal(path, "--context", 20_000_000)

    # The embedding comes first, so with more rows it only reaches into a hole after the others.
    whole, rows = path.read_bytes(), 9_000_000
    start = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 12
    with path.open("r+b") as file:
        file.seek(start)
        file.write(struct.pack("<Q", rows))
        file.truncate(len(whole) + rows * 64 * 4)
    assert "too large for the device's address space" in refusal(path)


def test_options_that_do_not_apply_are_refused(refusal, command, odd_model, tmp_path):
    models.write_gguf(path := tmp_path / "m.gguf", MODEL)
    assert "--state does not apply" in command("report", path, "--state", "a=b").err
    assert "is for language models" in command("report", odd_model.path, "--context", 9).err
    assert "is no language model" in refusal(odd_model.path)
    assert "Add --temperature" in refusal(path, "--top-k", 5)
    assert "temperature is a number" in refusal(path, "--temperature", "nan")
    assert "top_p is a number" in refusal(path, "--temperature", 1, "--top-p", 0)
    assert "cannot be tokenized" in refusal(path, prompt="\udcff")
    with pytest.raises(tvm_qcom.InputError, match="a list of dicts"):
        tvm_qcom.generate(path, [1, 2])
    with pytest.raises(tvm_qcom.InputError, match="only what JSON can"):
        tvm_qcom.generate(path, [{"role": "user", "content": np.zeros(1)}])


def test_only_a_hub_name_goes_to_the_hub_and_its_weights_come_last(refusal, tmp_path, monkeypatch):
    asked = []

    def download(name, allow_patterns, ignore_patterns):
        asked.append((name, any("safetensors" in pattern for pattern in allow_patterns)))
        return tmp_path / "cache"

    monkeypatch.setattr(folder, "snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    models.write_folder("cache", MODEL)
    for path in ("cache/model", "models/m.gguf", "model", "./a/b"):
        assert "does not exist" in refusal(path)
    assert language.read("Qwen/Qwen2.5-0.5B").config.layers == 2
    assert asked == [("Qwen/Qwen2.5-0.5B", False), ("Qwen/Qwen2.5-0.5B", True)]
    (tmp_path / "cache/config.json").write_text(json.dumps(MODEL.config | {"hidden_size": 32768}))
    assert "too large" in refusal("big/model")
    assert asked[2:] == [("big/model", False)]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    models.write_gguf(tmp_path / "m.gguf", MODEL)
    monkeypatch.delitem(sys.modules, "tvm_qcom.language.folder")
    monkeypatch.delattr(language, "folder")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(tvm_qcom.Error, match="safetensors, which the extra `text` installs"):
        language.read(tmp_path / "m.gguf")
