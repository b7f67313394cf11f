"""all-MiniLM-L6-v2, as Xenova exported it to ONNX, from the Hugging Face hub or its cache."""

import json

import numpy as np
import onnx

from tests.helpers import hub, onnx_models

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FLOAT, QUANTIZED = "onnx/model.onnx", "onnx/model_quantized.onnx"
_WORDS = "[CLS] the small boat left the harbour before the storm reached the coast . [SEP]"


def fetch(name):
    return hub.fetch(REPOSITORY, name)


def feeds(tokens):
    """One sentence, padded to so many tokens."""
    vocabulary = json.loads(fetch("tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    ids = np.zeros((1, tokens), "int64")
    ids[0, : len(_WORDS.split())] = [vocabulary[word] for word in _WORDS.split()]
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}


def shapes(given):
    return {name: array.shape for name, array in given.items()}


def cosine_to_onnx_runtime(path, given, states):
    """Of the sentence embedding: the mean of the unmasked tokens' last states."""
    (expected,) = onnx_models.reference(onnx.load(path), given).values()
    ours, theirs = (s[given["attention_mask"] > 0].mean(0, float) for s in (states, expected))
    return float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
