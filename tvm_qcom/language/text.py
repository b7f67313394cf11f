"""From a prompt to tokens, and from tokens to text."""

import json
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer

from tvm_qcom.errors import InputError
from tvm_qcom.language import template_child
from tvm_qcom.support import process

Message = Mapping[str, Any]
"""One turn of a chat, with a ``role`` and its ``content``."""
Prompt = str | Sequence[Message]

_MOST_QUOTED = 500


def parse_tokenizer(description: str) -> Tokenizer:
    """From the contents of a ``tokenizer.json``."""
    try:
        tokenizer = Tokenizer.from_str(description)
    except Exception as error:  # The library raises no type of its own.
        raise InputError(f"its tokenizer.json cannot be read: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


@dataclass(frozen=True)
class Text:
    """All that a model says about text. An artifact stores the fields under their names."""

    tokenizer: Tokenizer
    chat_template: str | None
    special_tokens: Mapping[str, str]
    """The template's variables, such as ``bos_token``."""
    stop_tokens: Sequence[int]
    first_token: int | None = None
    """It is put before any prompt that does not start with it."""

    def encode(self, prompt: Prompt, *, raw: bool) -> list[int]:
        """A string is the user's message, unless it is ``raw`` or the model has no template."""
        if not isinstance(prompt, str):
            _check_messages(prompt, raw)
            text, is_chat = self._render(prompt), True
        elif raw or not self.chat_template:
            text, is_chat = prompt, False
        else:
            text, is_chat = self._render([{"role": "user", "content": prompt}]), True
        try:
            text.encode()  # A command's argument may hold bytes that are no UTF-8.
            # A template writes its own special tokens.
            tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=not is_chat).ids
        except Exception as error:
            raise InputError(f"the prompt cannot be tokenized: {error}") from error
        if self.first_token is not None and tokens[:1] != [self.first_token]:
            tokens.insert(0, self.first_token)
        return tokens

    def detokenizer(self, prompt: Sequence[int]) -> "Detokenizer":
        """For the tokens that follow those of a prompt."""
        return Detokenizer(self.tokenizer, prompt)

    def _render(self, messages: Sequence[Message]) -> str:
        if not self.chat_template:
            raise InputError("the model has no chat template, so the prompt must be a string")
        variables = {
            **self.special_tokens,
            "messages": list(map(dict, messages)),
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
        }
        try:
            request = json.dumps([self.chat_template, variables]).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"a message must hold only what JSON can: {error}") from error
        child = [sys.executable, "-P", template_child.__file__]
        done = process.run(child, stdin=request, check=False)
        if not done.returncode:
            return str(json.loads(done.stdout))
        reason = done.stderr.decode(errors="replace").strip()[:_MOST_QUOTED].rstrip(".")
        if done.returncode == -signal.SIGPROF:
            reason = "it runs for too long"
        raise InputError(
            f"the model's chat template failed: {reason or process.describe_exit(done.returncode)}."
            " --raw (raw=True in Python) skips it."
        )


def _check_messages(messages: Sequence[Message], raw: bool) -> None:
    def is_message(item: object) -> bool:
        return isinstance(item, Mapping) and "role" in item and "content" in item

    if not (isinstance(messages, Sequence) and messages and all(map(is_message, messages))):
        raise InputError("a prompt is a string, or a list of dicts with a 'role' and a 'content'")
    if raw:
        raise InputError("a raw prompt is a string, and not a list of messages")


class Detokenizer:
    """Gives the text of tokens as they arrive, in whole characters. Special tokens have none.

    A token may end inside a character, and is then held back. Its text may also depend on whether
    it comes first, so it is decoded behind the tokens that last gave some.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer, self._before = tokenizer, list(prompt)
        self._held: list[int] = []

    def add(self, token: int) -> str:
        self._held.append(token)
        return "" if self._pending().endswith("\N{REPLACEMENT CHARACTER}") else self.flush()

    def flush(self) -> str:
        """What is held back. Bytes that are no character become U+FFFD."""
        text = self._pending()
        if text:
            self._before, self._held = self._held, []
        return text

    def _pending(self) -> str:
        before = self._tokenizer.decode(self._before)
        both: str = self._tokenizer.decode(self._before + self._held)
        # One bad byte makes a SentencePiece decoder replace all the bytes next to it too.
        is_intact = both.startswith(before)
        return both[len(before) :] if is_intact else str(self._tokenizer.decode(self._held))
