"""From a prompt to tokens, and from tokens to text."""

import datetime
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from tvm_qcom.errors import InputError

Message = Mapping[str, Any]
"""One turn of a chat, with a ``role`` and its ``content``."""
Prompt = str | Sequence[Message]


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
        """The template comes with the model, so it gets no access to Python."""
        if not self.chat_template:
            raise InputError("the model has no chat template, so the prompt must be a string")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # Transformers gives templates these three.
        sandbox.filters["tojson"] = _to_json
        sandbox.globals["raise_exception"] = _raise_exception
        sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
        variables = {"messages": messages, "tools": None, "documents": None}
        try:
            template = sandbox.from_string(self.chat_template)
            return template.render(self.special_tokens, add_generation_prompt=True, **variables)
        except Exception as error:  # A template can raise anything.
            raise InputError(
                f"the model's chat template failed: {error}. --raw (raw=True in Python) skips it."
            ) from error


def _check_messages(messages: Sequence[Message], raw: bool) -> None:
    def is_message(item: object) -> bool:
        return isinstance(item, Mapping) and "role" in item and "content" in item

    if not (isinstance(messages, Sequence) and messages and all(map(is_message, messages))):
        raise InputError("a prompt is a string, or a list of dicts with a 'role' and a 'content'")
    if raw:
        raise InputError("a raw prompt is a string, and not a list of messages")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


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
