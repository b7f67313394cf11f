"""A smooth function of floats, as 32 parabolas in 16-bit fixed point.

The operand is clamped to a range, and becomes a 16-bit *place* in that range. The top 5 bits pick
one of the parabolas, whose coefficients ``vlut16`` looks up, and the others say where on it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import load_vectors
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.requantize import splats

_PLACES, _PIECES = 2**16, 32
_PIECE_BITS = 11
"""The bits of a place that lie within one piece."""
_WITHIN = np.linspace(-1, 1, 2**_PIECE_BITS, endpoint=False)
_FIRST_PLACE = 1.5 * 2**19
"""A float near this has 4 bits of fraction, so the bits above those are a whole place."""
_FRACTION_BITS = 4
_SPARE_PLACES = 2
"""At each end, so that a rounding error cannot carry a place around."""


class Range(NamedTuple):
    """The operands that the places cover."""

    low: float
    high: float

    @property
    def gain(self) -> np.float32:
        return np.float32((_PLACES - 2 * _SPARE_PLACES) / (self.high - self.low))

    @property
    def offset(self) -> np.float32:
        return np.float32(_FIRST_PLACE + _SPARE_PLACES - self.low * self.gain)

    @property
    def is_usable(self) -> bool:
        """A narrow range that is far from zero would lose the bits of its places."""
        return bool(abs(self.offset) <= 2 * _FIRST_PLACE)

    def edges(self) -> np.ndarray:
        """The operand at which each place starts, and that at which the last one ends."""
        return (np.arange(_PLACES + 1) + _FIRST_PLACE - float(self.offset)) / float(self.gain)

    def constants(self, coefficients: np.ndarray) -> np.ndarray:
        """What a ``Curve`` loads. ``vlut16`` finds entry i in the even halfword of word i."""
        tables = (coefficients.astype(np.int32) & 0xFFFF).astype(np.int32)
        numbers = np.array([self.low, self.high, self.gain, self.offset]).astype(np.float32)
        return np.concatenate([tables, splats(numbers.view(np.int32))])


def middles(at_edges: np.ndarray) -> np.ndarray:
    """From a function's values at the ``edges``, that of each place."""
    return (at_edges[:-1] + at_edges[1:]) / 2


def fit(at_edges: np.ndarray) -> np.ndarray:
    """The coefficients [3, pieces], the highest power first, for values that fit 16 bits."""
    return np.rint(np.polyfit(_WITHIN, middles(at_edges).reshape(_PIECES, -1).T, 2))


def evaluate(coefficients: np.ndarray) -> np.ndarray:
    """What a ``Curve`` gives at each place."""
    values = coefficients[0, :, None]
    for coefficient in coefficients[1:]:
        values = np.floor(values * _WITHIN + 0.5) + coefficient[:, None]
    return values.ravel()


class Curve:
    """Emits the function, from a buffer with the ``constants`` of its range."""

    def __init__(self, b: Builder, constants: Any) -> None:
        self.b, self.floats = b, Floats(b)
        *self._tables, self._low, self._high, self._gain, self._offset = load_vectors(
            b, constants, 7
        )
        self._signs = b.splat(np.iinfo(np.int16).min, "int16")

    def raised(self, x: Expr) -> Expr:
        """``x``, or the start of the range if that is more."""
        return self.floats.max(x, self._low)

    def values(self, raised: Sequence[Expr]) -> list[Expr]:
        """Of four vectors: the halfwords of the first and the third in turn, and of the others."""
        b = self.b
        even, odd = self._places(raised[0], raised[2]), self._places(raised[1], raised[3])
        pieces = b.vlsrb(b.vshuffob(odd, even), _PIECE_BITS - 8)
        found = (
            b.halves(b.vlutvwh_oracci(b.vlutvwhi(pieces, table, 0), pieces, table, 1))
            for table in self._tables
        )
        values = []
        for place, (value, *others) in zip((even, odd), zip(*found, strict=True), strict=True):
            within = b.vxor(b.vaslh(place, 16 - _PIECE_BITS), self._signs)
            for coefficient in others:
                value = b.vaddhsat(b.vmpyhvsrs(value, within), coefficient)
            values.append(value)
        return values

    def _places(self, even: Expr, odd: Expr) -> Expr:
        clamped = (self.floats.min(x, self._high) for x in (odd, even))
        shifted = (self.floats.mul_add(x, self._gain, self._offset) for x in clamped)
        return self.b.vasrwh(*shifted, _FRACTION_BITS)
