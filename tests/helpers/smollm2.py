"""SmolLM2-135M-Instruct in Q4_0, and how far a device's logits are from the float reference's."""

import json

import gguf
import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 of the weights)
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer

from tests.helpers import hub
from tests.helpers import language_reference as reference
from tests.helpers.language_models import Model, Type
from tutorials import smollm2
from tutorials.smollm2 import REPOSITORY

PROSE = """\
It is a truth universally acknowledged, that a single man in possession of a good fortune, must be \
in want of a wife.

However little known the feelings or views of such a man may be on his first entering a \
neighbourhood, this truth is so well fixed in the minds of the surrounding families, that he is \
considered the rightful property of some one or other of their daughters.

"My dear Mr. Bennet," said his lady to him one day, "have you heard that Netherfield Park is let \
at last?"

Mr. Bennet replied that he had not.

"But it is," returned she; "for Mrs. Long has just been here, and she told me all about it."

Mr. Bennet made no answer.

"Do you not want to know who has taken it?" cried his wife impatiently.

"You want to tell me, and I have no objection to hearing it."

This was invitation enough.

"Why, my dear, you must know, Mrs. Long says that Netherfield is taken by a young man of large \
fortune from the north of England; that he came down on Monday in a chaise and four to see the \
place, and was so much delighted with it, that he agreed with Mr. Morris immediately; that he is \
to take possession before Michaelmas, and some of his servants are to be in the house by the end \
of next week."
"""
"""The opening of Jane Austen's Pride and Prejudice (1813), which is in the public domain."""


def tokenizer():
    return Tokenizer.from_file(str(hub.fetch(REPOSITORY, "tokenizer.json")))


def q4_0_file():
    hub.fetch(REPOSITORY, "model.safetensors")  # Without it the test fails or skips, saying why.
    return smollm2.q4_0_file()


def q4_0_model():
    """The model with the weights that ``q4_0_file`` stands for."""
    weights = safetensors.numpy.load_file(hub.fetch(REPOSITORY, "model.safetensors"))
    for name, stored in weights.items():
        weights[name] = stored.astype("float32")
        if stored.ndim == 2:
            kind = Type.Q8_0 if name == reference.EMBEDDING else Type.Q4_0
            weights[name] = gguf.quants.dequantize(gguf.quants.quantize(weights[name], kind), kind)
    config = json.loads(hub.fetch(REPOSITORY, "config.json").read_text("utf-8"))
    return Model(config, weights, tokenizer())


def agreement_on_prose(net):
    """The first 64 tokens are one chunk, and each of the others is decoded."""
    tokens = tokenizer().encode(PROSE).ids
    rows = [net["prefill"](tokens[:64], 0, 63)[-1]]
    rows += [net["decode"](tokens[at], at)[-1] for at in range(64, len(tokens) - 1)]
    expected = reference.logits(q4_0_model(), tokens[:-1])[63:]
    return reference.agreement(np.stack(rows), expected, tokens[64:])
