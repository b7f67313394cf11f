"""The real model, in Q4_0."""

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import language_reference as reference
from tests.helpers import smollm2
from tests.helpers.needs import need_program

LAYER_WEIGHTS = 30 * 576 * (960 + 576 + 3 * 1536)


def test_it_answers_within_its_budgets(command, tmp_path):
    need_program("qemu-hexagon")
    path, artifact, stored = smollm2.q4_0_file(), tmp_path / "chat.so", tmp_path / "out.npz"
    built = command("compile", path, "--target", "hexagon-qcs6490", "-o", artifact, "--json").json
    assert built["bytes"] < 1.1 * path.stat().st_size
    prompt = "What is the capital of France?"
    result = command("generate", artifact, "--prompt", prompt, "--output", stored, "--json").json
    assert (result["text"], result["stop_reason"]) == (
        "The capital of France is Paris.",
        "stop_token",
    )
    assert result["calls_per_token"] == 1
    assert result["packets_per_token"] < 1_150_000
    assert result["dram_bytes_per_token"] < 1.05 * path.stat().st_size
    assert 64 * LAYER_WEIGHTS / result["prefill_packets"] > 150

    tokens, logits = result["tokens"], np.load(stored)["logits"]
    expected = reference.logits(smollm2.q4_0_model(), result["prompt_tokens"] + tokens[:-1])
    assert reference.agreement(logits, expected[-len(tokens) :], tokens).worst_divergence < 0.05


@pytest.mark.long
@pytest.mark.parametrize("target", ["hexagon-qcs6490", "adreno"])
def test_its_logits_on_prose_are_as_close_as_llama_cpps(target):
    """llama.cpp rounds its activations to 8 bits too, and has a mean divergence of 0.003."""
    with tvm_qcom.load(smollm2.q4_0_file(), target) as net:
        agreement = smollm2.agreement_on_prose(net)
    assert agreement.mean_divergence < 0.006
    assert agreement.worst_divergence < 0.15
    assert agreement.same_top_token >= 0.9
    assert agreement.perplexity_ratio == pytest.approx(1, abs=0.02)
