"""Builds a model's tokenizer from the vocabulary in its GGUF file.

The file names its pre-tokenizer, and does not describe it. The names, the defaults and the tokens
that end a text are those of llama.cpp.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tvm_qcom.errors import InputError
from tvm_qcom.language.checkpoint import Settings
from tvm_qcom.language.text import Text

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
"""SentencePiece's mark for a space."""
_SPECIAL = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED)
_ENDINGS = (
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<EOT>"),
    *("<|endoftext|>", "<|end_of_text|>", "</s>"),
)
"""A file has one ``eos_token_id``, where many models also end on these special tokens."""


class _Splitter(NamedTuple):
    """How byte-level BPE cuts a text into words, inside which it merges."""

    patterns: Sequence[str]
    """Each cuts the pieces that the one before it left."""
    keeps_known_words: bool = False
    """Whether a word that is in the vocabulary is one token, whatever the merges would give."""
    adds_bos: bool = False
    composes: bool = False
    """Whether the text is first brought into Unicode's form NFC."""


_CONTRACTIONS = r"'s|'t|'re|'ve|'m|'ll|'d"
_GPT2 = _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LINES_AND_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"{_BEFORE_WORD}{_UPPER}*{_LOWER}+|{_BEFORE_WORD}{_UPPER}+{_LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _LINES_AND_SPACES
)


def _gpt4_pattern(number: str) -> str:
    """Llama 3 and Qwen have it, and differ in the digits that make one word."""
    letters, signs = _BEFORE_WORD + r"\p{L}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*"
    return "|".join([f"(?i:{_CONTRACTIONS})", letters, number, signs, _LINES_AND_SPACES])


_LLAMA3 = _Splitter([_gpt4_pattern(r"\p{N}{1,3}")], keeps_known_words=True, adds_bos=True)
_SPLITTERS = {
    "default": _Splitter([r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]"]),
    "gpt-2": _Splitter([_GPT2]),
    **dict.fromkeys(("smollm", "starcoder", "refact"), _Splitter([r"\p{N}", _GPT2])),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "falcon3"), _LLAMA3),
    **dict.fromkeys(("dbrx", "smaug-bpe"), _Splitter(_LLAMA3.patterns)),
    **dict.fromkeys(
        ("qwen2", "deepseek-r1-qwen"), _Splitter([_gpt4_pattern(r"\p{N}")], composes=True)
    ),
    "tekken": _Splitter([_TEKKEN], keeps_known_words=True, adds_bos=True),
}


def read(values: Mapping[str, Any]) -> Text | None:
    """None for a file without a vocabulary."""
    settings = Settings(values, "tokenizer.ggml.")
    settings.require("model", "gpt2", "llama", "none", "no_vocab")
    tokens = _items(settings, "tokens", str)
    if not tokens or settings.get("model") in ("none", "no_vocab"):
        return None
    kinds = _items(settings, "token_type", int, len(tokens)) or [TokenType.NORMAL] * len(tokens)
    default_ids: dict[str, int] = {}
    if settings.get("model") == "llama":
        default_ids, adds_bos = {"unknown": 0, "bos": 1, "eos": 2}, True
    else:
        adds_bos = _splitter(settings).adds_bos
    roles = ("unknown", "bos", "eos", "eot", "eom")
    stated = {role: settings.get(f"{role}_token_id", default_ids.get(role)) for role in roles}
    ids = {role: index for role, index in stated.items() if index in range(len(tokens))}
    special = {index for index, kind in enumerate(kinds) if kind in _SPECIAL}
    if not settings.get("token_type"):
        special = set(ids.values())

    if settings.get("model") == "llama":
        tokenizer = _sentence_piece(settings, tokens, special, ids.get("unknown"))
    else:
        tokenizer = _byte_level(settings, tokens)
    added = [i for i, kind in enumerate(kinds) if i in special or kind == TokenType.USER_DEFINED]
    tokenizer.add_tokens(
        [AddedToken(tokens[i], special=i in special, normalized=False) for i in added]
    )
    stops = {ids[role] for role in ("eos", "eot", "eom") if role in ids}
    return Text(
        tokenizer,
        chat_template=values.get("tokenizer.chat_template"),
        special_tokens={f"{r}_token": tokens[ids[r]] for r in ("bos", "eos") if r in ids},
        stop_tokens=sorted(stops | {index for index in added if tokens[index] in _ENDINGS}),
        first_token=ids.get("bos") if settings.get("add_bos_token", adds_bos) else None,
    )


def _items(settings: Settings, key: str, kind: type, count: int | None = None) -> list[Any]:
    """An array, which is empty if the file lacks it."""
    items = settings.get(key, [])
    is_list = isinstance(items, list) and all(isinstance(item, kind) for item in items[:1])
    if not is_list or (items and count not in (None, len(items))):
        raise InputError(f"its tokenizer.ggml.{key} has the wrong type or length")
    return list(items)


def _splitter(settings: Settings) -> _Splitter:
    name = settings.get("pre") or "default"
    if not isinstance(name, str) or name not in _SPLITTERS:
        raise InputError(
            f"its pre-tokenizer is {name!r:.60}, and only {', '.join(_SPLITTERS)} are implemented"
        )
    return _SPLITTERS[name]


def _byte_level(settings: Settings, tokens: list[str]) -> Tokenizer:
    splitter, ids = _splitter(settings), {token: index for index, token in enumerate(tokens)}
    pairs = (merge.partition(" ")[::2] for merge in _items(settings, "merges", str))
    merges = [(a, b) for a, b in pairs if a in ids and b in ids and a + b in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=splitter.keeps_known_words))
    if splitter.composes:
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitter.patterns]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_piece(
    settings: Settings, tokens: list[str], special: set[int], unknown: int | None
) -> Tokenizer:
    """It joins the two neighbours that make the token with the best score, over the whole text.

    That is BPE with a merge for every way to cut a token in two, in the order of the scores.
    """
    scores = _items(settings, "scores", float, len(tokens)) or [0.0] * len(tokens)
    ids = {token: index for index, token in enumerate(tokens)}
    ordinary = [index for index in ids.values() if index not in special]
    merges = []
    for token in (tokens[index] for index in sorted(ordinary, key=lambda index: -scores[index])):
        halves = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
        merges += [(left, right) for left, right in halves if left in ids and right in ids]
    unknown_token = None if unknown is None else tokens[unknown]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown_token, byte_fallback=True))
    steps: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE)]
    undone = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if settings.get("add_space_prefix", True):
        steps.append(normalizers.Prepend(_SPACE))
        undone.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.decoder = decoders.Sequence(undone)
    return tokenizer
