"""Picks the next token from a model's logits."""

import math

import numpy as np

from tvm_qcom.compiler.options import as_count
from tvm_qcom.errors import InputError
from tvm_qcom.language.decoder import TOP_K


class Sampler:
    """At temperature 0 it takes the likeliest token, and the first of equals.

    Otherwise it keeps the ``top_k`` likeliest, or all for 0, and divides their logits by the
    temperature. It draws from the fewest of those whose share of them reaches ``top_p``.
    """

    def __init__(
        self, temperature: float = 0.0, top_k: int = TOP_K, top_p: float = 1.0, seed: int = 0
    ) -> None:
        if not isinstance(temperature, int | float | np.number) or not 0 <= temperature < math.inf:
            raise InputError(f"the temperature is a number of at least 0, not {temperature!r}")
        if not isinstance(top_p, int | float | np.number) or not 0 < top_p <= 1:
            raise InputError(f"top_p is a number above 0 and at most 1, not {top_p!r}")
        top_k, seed = as_count("top_k", top_k, least=0), as_count("the seed", seed, least=0)
        self._temperature, self._top_p = temperature, top_p
        self.candidates = 1 if temperature == 0 else top_k or None
        """The number of likeliest tokens that it may pick, or None for all."""
        self._random = np.random.default_rng(seed)

    def pick(self, tokens: np.ndarray, logits: np.ndarray) -> int:
        """From at least the ``candidates``, with the likeliest first."""
        if self.candidates == 1:
            return int(tokens[0])
        logits = logits[: self.candidates].astype(np.float64)
        with np.errstate(over="ignore"):  # A tiny temperature rightly leaves weights of zero.
            sums = np.exp((logits - logits[0]) / self._temperature).cumsum()
        last = np.searchsorted(sums, self._top_p * sums[-1])
        return int(tokens[np.searchsorted(sums, self._random.random() * sums[last])])
