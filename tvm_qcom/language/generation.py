"""Generates text: the prompt in chunks, and then one call of the device for each token."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tvm_qcom.compiler.options import as_count
from tvm_qcom.device.network import Network
from tvm_qcom.errors import Error, InputError
from tvm_qcom.language.sampling import Sampler

if TYPE_CHECKING:
    from tvm_qcom.language.text import Prompt, Text

_FEW_TOKENS = 3
"""A chunk takes about as long as three or four single tokens, which wait for the weights."""
_TOP_TOKENS, _TOP_LOGITS, _LOGITS = range(3)
_CACHE_OWNERS: weakref.WeakKeyDictionary[Network, object] = weakref.WeakKeyDictionary()
"""A model has one key cache, which belongs to the runner that last read a prompt."""


class Request(NamedTuple):
    """What to generate. ``make_request`` has checked it."""

    text: "Text"
    context: int
    prompt_tokens: list[int]
    max_tokens: int | None
    sampler: Sampler


class Vocabulary(NamedTuple):
    """What must be known of a model to check a prompt, which needs no build."""

    name: str
    text: "Text | None"
    size: int
    context: int


def make_request(
    model: Vocabulary, prompt: "Prompt", raw: bool, max_tokens: int | None, sampler: Sampler
) -> Request:
    if max_tokens is not None:
        max_tokens = as_count("max_tokens", max_tokens, least=1)
    if model.text is None:
        raise InputError(
            f"{model.name} has no tokenizer, so it cannot read a prompt. A folder needs a "
            "tokenizer.json, and a GGUF file a vocabulary."
        )
    tokens = model.text.encode(prompt, raw=raw)
    if not tokens:
        raise InputError("the prompt has no tokens")
    if max(tokens) >= model.size:
        raise InputError(
            f"{model.name} has {model.size:,} embeddings, but its tokenizer gives the token "
            f"{max(tokens):,}"
        )
    if len(tokens) > model.context:
        raise InputError(
            f"the prompt has {len(tokens):,} tokens, which is beyond the context of "
            f"{model.context:,}. Shorten it, or compile the model with a larger --context."
        )
    return Request(model.text, model.context, tokens, max_tokens, sampler)


class Runner:
    """Calls the entries of a loaded model. Outputs cross to the host only when they are read."""

    def __init__(self, network: Network) -> None:
        self.network = self._last_called = network
        self._identity = object()

    def prefill(self, tokens: Sequence[int]) -> None:
        _CACHE_OWNERS[self.network] = self._identity
        (size,) = self.network["prefill"].entry.inputs[0].shape
        for start in range(0, len(tokens), size):
            chunk = tokens[start : start + size]
            if len(chunk) > _FEW_TOKENS:
                self._call("prefill", np.pad(chunk, (0, size - len(chunk))), start, len(chunk) - 1)
            else:
                for position, token in enumerate(chunk, start):
                    self._call("decode", token, position)

    def decode(self, token: int, position: int) -> None:
        self._call("decode", token, position)

    def _call(self, entry: str, *inputs: int | np.ndarray) -> None:
        if _CACHE_OWNERS.get(self.network) is not self._identity:
            raise Error("a later generation has taken over the model, which serves one at a time")
        self._last_called = self.network[entry]
        try:
            self._last_called.execute(*(np.asarray(x, np.int32) for x in inputs))
        except Error:
            with contextlib.suppress(Error):  # Until then, every later call would fail too.
                self.network.reset()
            raise

    def logits(self) -> np.ndarray:
        return self._last_called.output(_LOGITS)

    def likeliest(self, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        """At least so many tokens, or all, in order and with their logits."""
        top_logits = self._last_called.output(_TOP_LOGITS)
        if not np.isfinite(top_logits[0]):  # Top-k takes a NaN for the largest.
            raise Error(
                "the model's logits hold a NaN or an infinity. Its weights are damaged, or a value "
                "is too large for float16, which the key cache and --precision fp16 use."
            )
        if count and count <= len(top_logits):
            return self._last_called.output(_TOP_TOKENS), top_logits
        logits = self.logits()
        tokens = np.argsort(-logits, kind="stable")
        return tokens, logits[tokens]


class Generation:
    """An iterator over the pieces of a reply. Its attributes grow as it is read.

    ``stop_reason`` is None until it ends, and then "stop_token", "max_tokens" or "context_full".
    """

    def __init__(
        self, runner: Runner, request: Request, release: Callable[[], None] = lambda: None
    ) -> None:
        self.prompt_tokens = list(request.prompt_tokens)
        self.tokens: list[int] = []
        self.text = ""
        self.stop_reason: str | None = None
        self._runner, self._request, self._release = runner, request, release
        self._detokenizer = request.text.detokenizer(request.prompt_tokens)
        self._is_open = True

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> str:
        try:
            while self._is_open:
                if piece := self._step():
                    return piece
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def close(self) -> None:
        """End it, and unload the model if ``generate`` loaded it."""
        self._is_open = False
        self._release()

    def _step(self) -> str:
        """Generate one token, and give the text that it completes."""
        runner, request = self._runner, self._request
        with runner.network.turn():
            if self.tokens:
                runner.decode(self.tokens[-1], len(request.prompt_tokens) + len(self.tokens) - 1)
            else:
                runner.prefill(request.prompt_tokens)
            token = request.sampler.pick(*runner.likeliest(request.sampler.candidates))
        self.tokens.append(token)
        self.stop_reason = self._reason_to_stop()
        piece = "" if self.stop_reason == "stop_token" else self._detokenizer.add(token)
        if self.stop_reason:
            piece += self._detokenizer.flush()
            self.close()
        self.text += piece
        return piece

    def _reason_to_stop(self) -> str | None:
        request = self._request
        if self.tokens[-1] in request.text.stop_tokens:
            return "stop_token"
        if len(self.tokens) == request.max_tokens:
            return "max_tokens"
        is_full = len(request.prompt_tokens) + len(self.tokens) >= request.context
        return "context_full" if is_full else None
