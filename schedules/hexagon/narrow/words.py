"""Transposes between 32 lanes of some words, as they lie in memory, and a vector for each word.

A power of two takes perfect shuffles. With an odd count, every vector has a given word in other
places, so selects gather them in one vector, and one permute puts them in order.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon import lanes
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.moves.pieces import Permute, route
from tvm_qcom.schedules.hexagon.narrow.bundles import LANES

_MOST_WORDS, _MOST_ODD = 32, 5
"""There are 32 vector registers, and four masks for the selects."""


def _odd_part(words: int) -> int:
    return words // (words & -words)


def can_transpose(words: int) -> bool:
    return words <= _MOST_WORDS and _odd_part(words) <= _MOST_ODD


def permutes(words: int) -> float:
    """The packets for which each vector takes the permute unit."""
    odd = _odd_part(words)
    return math.log2(words // odd) / 2 + (odd > 1)


def constants(words: int, *, deals: bool) -> np.ndarray:
    """For a ``Transposer``: each lane's number modulo the odd part, and a control for each word."""
    odd, lane = _odd_part(words), np.arange(LANES)
    sources = (odd * lane + np.arange(odd)[:, None]) % LANES
    sources = sources if deals else sources.argsort(axis=1)
    permute, controls = route(np.add.outer(WORD * sources, np.arange(WORD)).reshape(odd, VECTOR))
    assert odd == 1 or permute is Permute.VDELTA, "a butterfly routes every affine map"
    return np.concatenate([[lane % odd], controls.view(np.int32)]).astype(np.int32)


class Transposer:
    """It goes in the one direction that its buffer's ``constants`` are for."""

    def __init__(self, b: Builder, words: int, buffer: tirx.Buffer) -> None:
        self._b, self._odd, self._buffer = b, _odd_part(words), buffer
        self._even = words // self._odd

    def deal(self, vectors: Sequence[Expr]) -> list[Expr]:
        """From the order in memory to a vector for each word."""
        b, odd, even = self._b, self._odd, self._even
        groups = [lanes.deal(b, vectors[i * even : (i + 1) * even], WORD) for i in range(odd)]
        if odd == 1:
            return groups[0]
        by_word = []
        for word in range(odd):
            # In a group, the lanes that hold the word are those with this remainder.
            remainders = [(word - LANES * i) % odd for i in range(odd)]
            for parts in zip(*groups, strict=True):
                by_word.append(self._permute(self._select(remainders, parts), word))
        return by_word

    def shuffle(self, by_word: Sequence[Expr]) -> list[Expr]:
        """Undo ``deal``."""
        b, odd, even = self._b, self._odd, self._even
        if odd == 1:
            return lanes.shuffle(b, by_word, WORD)
        groups: list[list[Expr]] = [[] for _ in range(odd)]
        for first in range(even):
            parts = [self._permute(by_word[first + word * even], word) for word in range(odd)]
            for i, group in enumerate(groups):
                remainders = [(word - LANES * i) % odd for word in range(odd)]
                group.append(self._select(remainders, parts))
        return [vector for group in groups for vector in lanes.shuffle(b, group, WORD)]

    def _permute(self, vector: Expr, word: int) -> Expr:
        return self._b.vdelta(vector, self._b.load(self._buffer, (1 + word) * VECTOR))

    def _select(self, remainders: Sequence[int], parts: Sequence[Expr]) -> Expr:
        """From each part, the lanes whose number leaves its remainder."""
        b, by_remainder = self._b, dict(zip(remainders, parts, strict=True))

        def take(chosen: Expr, remainder: int) -> Expr:
            is_own = b.veqw(b.load(self._buffer, 0), b.splat(remainder))
            return b.vmux(is_own, by_remainder[remainder], chosen)

        return functools.reduce(take, range(1, self._odd), by_remainder[0])
