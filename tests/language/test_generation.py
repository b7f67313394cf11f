"""What ``generate`` and the other commands do with one tiny model, which is compiled once."""

import json
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import language_models as models
from tests.helpers import language_reference as reference
from tests.helpers.needs import need_program
from tvm_qcom import cli, language
from tvm_qcom.artifact import Artifact
from tvm_qcom.support import process
from tvm_qcom.support.text import printable
from tvm_qcom.tools.verify import language as verifier

TARGET, CONTEXT, PROMPT = "hexagon-qcs6490", 128, "the small boat"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Its ``net`` is the folder for an app."""
    need_program("qemu-hexagon")
    folder = tmp_path_factory.mktemp("tiny model")
    path, net = folder / "tiny.gguf", folder / "net"
    model = models.write_gguf(path, models.tiny(), {"token_embd": "Q8_0", "": "Q4_0"})
    words = "--target", TARGET, "--emit", "c", "--abi", "linux-x86_64", "-o", str(net)
    assert not cli.main(["compile", str(path), *words])
    return SimpleNamespace(model=model, path=path, net=net, artifact=net / "model.bin")


@pytest.fixture(scope="module")
def net(tiny):
    with tvm_qcom.load(tiny.artifact) as loaded:
        yield loaded


def reply(model, prompt=PROMPT, **options):
    generation = tvm_qcom.generate(model, prompt, **{"max_tokens": 8} | options)
    assert "".join(generation) == generation.text
    return generation


def with_settings(tiny, path, **settings):
    artifact = Artifact.load(tiny.artifact)
    changed = json.loads(artifact.sections["generation.json"]) | settings
    artifact.sections["generation.json"] = json.dumps(changed).encode()
    artifact.save(path)
    return path


def test_the_command_streams_the_text_of_its_python_twin(command, tiny):
    expected = reply(tiny.artifact)
    assert tiny.model.tokenizer.decode(expected.prompt_tokens) == f"user\n{PROMPT}\nassistant\n"
    assert (len(expected.tokens), expected.stop_reason) == (8, "max_tokens")
    finished = command("generate", tiny.artifact, "--prompt", PROMPT, "--max-tokens", 8)
    assert finished.out == printable(expected.text, keep="\n\t") + "\n"
    assert all(words in finished.err for words in ("packets", "traffic", "tokens a second"))
    assert (
        "already compiled"
        in command("generate", tiny.artifact, "--prompt", "a", "--context", 9).err
    )


@pytest.mark.parametrize("length", [1, 3, 4, 64, 65, CONTEXT])
def test_a_prompt_of_any_length_is_read_whatever_came_before(tiny, net, length):
    prompt = "".join(np.random.default_rng(length).choice(list("0123456789+-*/()"), length))
    generation = reply(net, prompt, raw=True, max_tokens=1)
    (first,), tokens = generation.tokens, generation.prompt_tokens
    expected = reference.logits(tiny.model, tokens)[-1]
    assert len(tokens) == length and expected[first] > expected.max() - 0.1
    top_tokens, top_logits, logits = net["decode"](tokens[-1], length - 1)
    assert abs(logits - expected).max() < 0.1
    np.testing.assert_array_equal(top_tokens, np.argsort(-logits, kind="stable")[:40])
    np.testing.assert_array_equal(top_logits, logits[top_tokens])


def test_a_full_context_and_a_stop_token_end_the_text(command, tiny, tmp_path):
    words = "--raw", "--prompt", "1" * (CONTEXT - 3), "--json"
    finished = command("generate", tiny.artifact, *words)
    tokens = finished.json["tokens"]
    assert (len(tokens), finished.json["stop_reason"]) == (3, "context_full")
    assert f"the context of {CONTEXT} tokens is full" in finished.err

    stopping = with_settings(tiny, tmp_path / "m.so", stop_tokens=[2, tokens[0]], later_key=1)
    result = command("generate", stopping, *words).json
    assert (result["tokens"], result["text"]) == (tokens[:1], "")
    assert result["stop_reason"] == "stop_token" and result["packets_per_token"] > 0


def test_sampling_is_seeded_and_may_reach_beyond_the_devices_top_tokens(net):
    def ranks(**options):
        generation = tvm_qcom.generate(net, "1", raw=True, max_tokens=1, temperature=9, **options)
        list(generation)
        logits = net["decode"](generation.prompt_tokens[0], 0)[-1]
        return (logits > logits[generation.tokens[0]]).sum()

    first, again, other = (reply(net, temperature=1, seed=seed).tokens for seed in (1, 1, 2))
    assert first == again != other
    assert reply(net, temperature=1, top_k=1).tokens == reply(net).tokens
    assert 10 < max(ranks(seed=seed) for seed in range(10)) < 40
    assert max(ranks(seed=seed, top_k=0) for seed in range(10)) > 100


def test_a_model_serves_one_reply_at_a_time_and_outlives_a_failure(net):
    expected, earlier = reply(net).tokens, tvm_qcom.generate(net, PROMPT)
    next(earlier)
    assert reply(net).tokens == expected
    with pytest.raises(tvm_qcom.Error, match="one at a time"):
        next(earlier)
    with pytest.raises(tvm_qcom.Error, match="outside"):
        net["decode"](0, 10 * CONTEXT)
    with pytest.raises(tvm_qcom.Error, match="reset"):
        reply(net)
    assert reply(net).tokens == expected
    with pytest.raises(tvm_qcom.InputError, match="already loaded"):
        reply(net, context=9)


def test_an_app_runs_the_loop_of_the_manual(tiny, net):
    manual = (Path(__file__).parents[2] / "docs/language-models.md").read_text()
    loop = manual.partition("## In an app")[2].partition("```python\n")[2].partition("```")[0]
    before = """
        import json, tokenizers, tvm_qcom_runtime
        prompt = tokenizers.Tokenizer.from_file("net/tokenizer.json").encode("1+2" * 40).ids
        settings, reply = json.load(open("net/generation.json")), []
        context, stop_tokens = settings["context"], settings["stop_tokens"]
    """
    script = f"{textwrap.dedent(before)}{loop}json.dump(reply, open('reply.json', 'w'))"
    process.run(["net/emulate", sys.executable, "-c", script], cwd=tiny.net.parent, timeout=200)
    expected = reply(net, "1+2" * 40, raw=True).tokens
    assert json.loads((tiny.net.parent / "reply.json").read_text()) == expected


def test_report_and_run_take_it(command, tiny):
    result = command("report", tiny.artifact, "--profile", "--json").json
    assert result["entries"] == ["decode", "prefill"] and result["packets"] > 0
    assert command("run", tiny.artifact, "--json").json["calls"] == 1


@pytest.mark.long
def test_tune_takes_it(command, tiny, tmp_path):
    words = "--target", TARGET, "--trials", 1, "--log", tmp_path / "log", "--json"
    assert command("tune", tiny.path, *words).json["trials_run"] == 1


def test_verify_finds_the_layer_that_differs(command, tiny, monkeypatch):
    assert command("verify", tiny.artifact, "--reference", tiny.path, "--json").json["ok"]
    stored = language.read(tiny.path).tensors
    right = verifier.reference.logits

    def with_another_second_layer(checkpoint, *arguments):
        swapped = {"blk.1.ffn_up.weight": stored["blk.0.ffn_up.weight"]}
        return right(replace(checkpoint, tensors=stored | swapped), *arguments)

    monkeypatch.setattr(verifier.reference, "logits", with_another_second_layer)
    finished = command("verify", tiny.path, "--target", TARGET)
    assert finished.status == 1 and "differs from NumPy is blk.1" in finished.out
