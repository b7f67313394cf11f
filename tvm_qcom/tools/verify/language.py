"""Compares a language model's logits on its device with NumPy's, from the same weights.

A seeded prompt goes through ``prefill``, and some more tokens through ``decode``. If the logits
differ, the model is built with fewer layers, to find the first that is at fault.
"""

import bisect
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tvm_qcom.artifact import Artifact
from tvm_qcom.device.network import Network
from tvm_qcom.device.session import Session
from tvm_qcom.errors import InputError
from tvm_qcom.language import reference, stored
from tvm_qcom.language.checkpoint import Checkpoint
from tvm_qcom.language.generation import Runner
from tvm_qcom.tools.verify import Verdict
from tvm_qcom.tools.verify.judge import Comparison

_PROMPT_TOKENS, _LATER_TOKENS = 60, 8
"""Together they cross the end of a vector of the key cache, which holds 64 positions."""
_FLOAT_ERROR, _ROUNDED_ERROR = 0.02, 0.25
"""What a row of logits may be off, as a share of their standard deviation. The first allows for
the cache's halves, and the second for activations of 8 or 16 bits. Unrelated logits give 1.4."""


def verify(
    checkpoint: Checkpoint,
    remote: Session,
    artifact: Artifact,
    build: Callable[[Checkpoint], Artifact] | None,
) -> Verdict:
    """``build`` compiles as ``artifact`` was compiled, if that is known."""
    outputs = _compare(checkpoint, remote, artifact)
    verdict = Verdict("NumPy", 1 + _LATER_TOKENS, layers=[], outputs=outputs)
    if verdict.ok or not build:
        return verdict
    layers = checkpoint.config.layers
    failures = {layers: _first_failure(outputs)}

    def differs(count: int) -> bool:
        shorter = replace(checkpoint, config=replace(checkpoint.config, layers=count))
        failures[count] = _first_failure(_compare(shorter, remote, build(shorter)))
        return failures[count] is not None

    count = 1 + bisect.bisect_left(range(1, layers), True, key=differs)
    if failure := failures[count]:
        verdict.culprit = failure._replace(name=f"blk.{count - 1}", op=failure.name)
    return verdict


def _first_failure(comparisons: list[Comparison]) -> Comparison | None:
    return next((each for each in comparisons if not each.ok), None)


def _compare(checkpoint: Checkpoint, remote: Session, artifact: Artifact) -> list[Comparison]:
    context, _ = stored.read(artifact, "the artifact")
    vocabulary = checkpoint.config.vocabulary
    if artifact.outputs[-1].shape != (vocabulary,):
        raise InputError(f"the artifact was not compiled from {checkpoint.name}")
    if context <= 2 * _LATER_TOKENS:
        raise InputError(f"verifying a model needs a context of over {2 * _LATER_TOKENS} tokens")
    count = min(_PROMPT_TOKENS + _LATER_TOKENS, context)
    tokens = np.random.default_rng(0).integers(vocabulary, size=count).tolist()
    with Network(remote, artifact) as network:
        runner = Runner(network)
        runner.prefill(tokens[:-_LATER_TOKENS])
        rows = [runner.logits()]
        for position in range(count - _LATER_TOKENS, count):
            runner.decode(tokens[position], position)
            rows.append(runner.logits())
    expected = reference.logits(checkpoint, tokens, len(rows))
    errors = (np.stack(rows) - expected).std(-1) / expected.std(-1)
    has_blocks = any(tensor.block_bytes for tensor in checkpoint.tensors.values())
    rounds = (has_blocks and artifact.backend == "hexagon") or artifact.meta["precision"] == "fp16"
    allowed = _ROUNDED_ERROR if rounds else _FLOAT_ERROR

    def compared(entry: str, errors: np.ndarray) -> Comparison:
        differing, worst = int((~(errors <= allowed)).sum()), float(errors.max())
        return Comparison(entry, "logits", "float32", len(errors), differing, 0, worst, allowed)

    return [compared("prefill", errors[:1]), compared("decode", errors[1:])]
