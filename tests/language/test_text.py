"""Tokenizers from GGUF's vocabularies, chat templates, streamed text and sampling."""

import json

import numpy as np
import pytest
from gguf import TokenType

from tests.helpers import language_models as models
from tests.helpers import smollm2
from tvm_qcom import language
from tvm_qcom.language import gguf_tokenizer
from tvm_qcom.language.sampling import Sampler

FRAGMENTS = [
    *(
        "the",
        " boat",
        "DON'T",
        "it's",
        "1234567",
        " 3.14",
        "  ",
        "\n\n",
        "\r\n",
        "\t",
        " ",
        "...?!",
    ),
    *("é", "e\N{COMBINING ACUTE ACCENT}", "日本語", "🦙", "x=y/2;\n", "<|im_end|>", "<|im_"),
]
PIECES = ["▁", *"thebao", "▁t", "he", "▁the", "▁b", "oa", "oat", "▁boat", "th", "▁▁", "at", "▁a"]
"""A SentencePiece vocabulary, with the best score first."""


def random_texts(fragments, count=200):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(fragments, rng.integers(1, 12))) for _ in range(count)]


def read(**settings):
    return gguf_tokenizer.read({f"tokenizer.ggml.{key}": x for key, x in settings.items()})


def sentence_piece(**settings):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
    kinds = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.BYTE] * 256]
    kinds += [TokenType.NORMAL] * len(PIECES)
    scores = [-float(index) for index in range(len(tokens))]
    return tokens, read(model="llama", tokens=tokens, token_type=kinds, scores=scores, **settings)


def test_a_gguf_vocabulary_gives_the_tokens_of_the_models_own_tokenizer():
    own = smollm2.tokenizer()
    model = models.Model(models.tiny(vocab_size=49152, hidden_size=4).config, {}, own)
    text = gguf_tokenizer.read(models.gguf_metadata(model, "smollm"))
    for sample in random_texts(FRAGMENTS):
        tokens = text.encode(sample, raw=True)
        assert tokens == own.encode(sample).ids, sample
        assert text.tokenizer.decode(tokens) == own.decode(tokens)
    assert text.stop_tokens == [0, 2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-2", "DON|'|T| openAI| 12345|.|\n\n| x|+=|1"),
        ("smollm", "DON|'|T| openAI| |1|2|3|4|5|.|\n\n| x|+=|1"),
        ("llama-bpe", "DON|'T| openAI| |123|45|.\n\n| x|+=|1"),
        ("qwen2", "DON|'T| openAI| |1|2|3|4|5|.\n\n| x|+=|1"),
        ("tekken", "DON|'T| open|AI| |1|2|3|4|5|.\n\n| x|+=|1"),
        (None, "DON|'|T| openAI| |123|45|.|\n\n| x|+=|1"),
    ],
)
def test_a_pre_tokenizer_cuts_its_own_words(name, words):
    sample, cutter = words.replace("|", ""), read(model="gpt2", tokens=["a"], pre=name).tokenizer
    spans = (span for _, span in cutter.pre_tokenizer.pre_tokenize_str(sample))
    assert "|".join(sample[start:end] for start, end in spans) == words


def test_llama_3_keeps_known_words_and_starts_with_one_bos():
    kinds = [TokenType.CONTROL, *[TokenType.NORMAL] * 3]
    settings = {"model": "gpt2", "tokens": ["<s>", "a", "b", "ab"], "token_type": kinds}
    llama, other = (read(**settings, bos_token_id=0, pre=name) for name in ("llama-bpe", "gpt-2"))
    assert llama.encode("ab", raw=True) == llama.encode("<s>ab", raw=True) == [0, 3]
    assert other.encode("ab", raw=True) == [1, 2]


def test_an_ending_stops_the_text_even_if_the_file_calls_it_user_defined():
    kinds = [TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.USER_DEFINED]
    text = read(model="gpt2", tokens=["</s>", "<|im_end|>", "<think>"], token_type=kinds)
    assert text.stop_tokens == [1]


def test_sentence_piece_joins_the_best_pair_first_and_falls_back_to_bytes():
    tokens, text = sentence_piece()

    def pieces_of(part):
        pieces = list(f" {part}".replace(" ", "▁")) if part else []
        while joins := [
            (PIECES.index(joined), place)
            for place in range(len(pieces) - 1)
            if (joined := pieces[place] + pieces[place + 1]) in PIECES
        ]:
            _, place = min(joins)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        as_bytes = ([p] if p in PIECES else [f"<0x{x:02X}>" for x in p.encode()] for p in pieces)
        return [piece for each in as_bytes for piece in each]

    for sample in random_texts(["the", " boat", " ", "at", "oath", "é", "🦙", "\n", "</s>"]):
        first, *others = map(pieces_of, sample.split("</s>"))
        expected = ["<s>", *first, *(piece for part in others for piece in ["</s>", *part])]
        ids = text.encode(sample, raw=True)
        assert [tokens[index] for index in ids] == expected, sample
        assert others or text.tokenizer.decode(ids) == sample
    _, bare = sentence_piece(add_space_prefix=False, add_bos_token=False)
    assert [tokens[index] for index in bare.encode("the", raw=True)] == ["t", "he"]


@pytest.mark.parametrize("kind", ["bytes", "sentence piece"])
def test_streamed_text_comes_in_whole_characters(kind):
    text = gguf_tokenizer.read(models.gguf_metadata(models.tiny()))
    text = text if kind == "bytes" else sentence_piece()[1]
    prompt, rng = text.encode("the", raw=True), np.random.default_rng(0)

    def streamed(tokens):
        detokenizer = text.detokenizer(prompt)
        return [*map(detokenizer.add, tokens), detokenizer.flush()]

    pieces = streamed(text.encode("the boat 🦙é  日", raw=True)[len(prompt) :])
    assert "".join(pieces) == " boat 🦙é  日" and "🦙" in pieces and not pieces[-1]
    assert streamed(text.encode("the🦙", raw=True)[len(prompt) : -1])[-1].startswith("\ufffd")
    for tokens in rng.integers(0, 267, (50, 20)).tolist():  # What a random model would say.
        said = "".join(streamed(tokens))
        assert said if kind != "bytes" else said == text.tokenizer.decode(tokens)


def test_a_folder_gives_its_template_and_all_its_stop_tokens(tmp_path):
    model = models.write_folder(tmp_path, models.tiny())
    chat = [{"role": "system", "content": "{{ 7 * 7 }}"}, {"role": "user", "content": "<é>"}]

    def rendered(prompt):
        tokens = language.read(tmp_path).text.encode(prompt, raw=False)
        return model.tokenizer.decode(tokens, skip_special_tokens=False)

    assert rendered("Hi") == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert rendered(chat).startswith("<|im_start|>system\n{{ 7 * 7 }}<|im_end|>\n<|im_start|>user")
    template = "{% for m in messages|reverse %}\n{{ m.content|tojson }}{% break %}{% endfor %}"
    ending = "{% generation %}{{ eos_token }}{% endgeneration %}"
    (tmp_path / "chat_template.jinja").write_text(template + ending)
    assert rendered(chat) == '"<é>"<|im_end|>'
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, 9]}))
    assert language.read(tmp_path).text.stop_tokens == [0, 2, 9]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 1e-320}, [1, 0, 0, 0]),
        ({"temperature": 1, "top_k": 0}, [4, 3, 2, 1]),
        ({"temperature": 0.5}, [16, 9, 4, 1]),
        ({"temperature": 1, "top_k": 3}, [4, 3, 2, 0]),
        ({"temperature": 1, "top_p": 0.75}, [4, 3, 2, 0]),
        ({"temperature": 1, "top_p": 0.75, "top_k": 3}, [4, 3, 0, 0]),
    ],
)
def test_draws_have_the_shares_that_the_settings_ask_for(settings, weights):
    sampler, tokens, logits = Sampler(**settings), np.arange(4), np.log([4, 3, 2, 1]) + 1000
    counts = np.bincount([sampler.pick(tokens, logits) for _ in range(3000)], minlength=4)
    assert ((counts > 0) == np.greater(weights, 0)).all()
    np.testing.assert_allclose(counts / counts.sum(), np.divide(weights, sum(weights)), atol=0.03)
