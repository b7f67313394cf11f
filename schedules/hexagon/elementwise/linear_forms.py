"""Functions of two bytes as ``(a * A + b * B + C) >> S``, on 16-bit lanes.

The integers are searched at compile time and checked on all 65,536 pairs of bytes. ``A`` and ``B``
are cut into 7-bit digits. One instruction multiplies both bytes by one digit each, and each
*level*'s sum is shifted into the next.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.requantize import splats

BYTES = np.arange(256)
_DIGIT = 7
_SHIFT_WORD = 31


class Form(NamedTuple):
    """``A``, ``B``, ``C`` and ``S``, as the instructions take them. The lowest level is first."""

    digits: list[tuple[int, int]]
    offsets: list[int]
    """The parts of ``C``, for the ``_offset_levels``."""
    shift: int
    """What is left of ``S`` after the shifts between levels."""

    def constants(self) -> np.ndarray:
        """A vector of scalars, and one for each offset."""
        scalars = np.zeros((1, 32), np.int32)
        # A word holds a level's two digits twice, as ``vmpa`` and ``vdmpy`` take them.
        words = np.tile(np.array(self.digits, np.int8), 2).view(np.int32).ravel()
        scalars[0, : len(words)], scalars[0, _SHIFT_WORD] = words, self.shift
        return np.concatenate([scalars, splats(np.array(self.offsets, np.int16))])


class Loaded(NamedTuple):
    """A form in a kernel's registers, with the constant vectors that follow its own."""

    digits: Sequence[Expr]
    offsets: dict[int, Expr]
    shift: Expr
    others: Sequence[Expr]

    @classmethod
    def at(
        cls, b: Builder, buffer: tirx.Buffer, offset: Expr, levels: int, others: int
    ) -> "Loaded":
        *digits, shift = (
            b.load(buffer, offset + 4 * word, "int32") for word in (*range(levels), _SHIFT_WORD)
        )
        own = constant_count(levels)
        vectors = [b.load(buffer, offset + VECTOR * i) for i in range(1, own + others)]
        offsets = dict(zip(_offset_levels(levels), vectors, strict=False))
        return cls(digits, offsets, shift, vectors[own - 1 :])

    def evaluate(self, b: Builder, products: Callable[[Expr], Sequence[Expr]], dtype: str) -> Expr:
        """The results, saturated to bytes of that type.

        ``products`` multiplies by one level's digits, and gives the even and the odd bytes' sums.
        """
        sums: Sequence[Expr] = ()
        for level, digits in enumerate(self.digits):
            carried, sums = sums, products(digits)
            if level in self.offsets:
                sums = [b.vaddh(half, self.offsets[level]) for half in sums]
            if carried:
                sums = [b.vasrh_acc(*pair, _DIGIT) for pair in zip(sums, carried, strict=True)]
        narrow = b.vasrhbsat if dtype == "int8" else b.vasrhubsat
        return narrow(sums[1], sums[0], self.shift)


def constant_count(levels: int) -> int:
    """How many vectors ``Form.constants`` gives."""
    return 1 + len(_offset_levels(levels))


def _offset_levels(levels: int) -> list[int]:
    """Sixteen bits hold two digits of ``C``, so every other level adds none."""
    return sorted({*range(0, levels, 2), levels - 1})


def fit(table: np.ndarray, ratios: tuple[float, float], ends: tuple[int, int]) -> Form | None:
    """The form with the fewest levels that, clamped to ``ends``, gives ``table[a, b]``.

    ``ratios`` are the table's real slopes.
    """
    # The table is monotonic, so the pairs at which a row steps are the ones that bind.
    steps = np.diff(table, axis=1, prepend=-999, append=999) != 0
    rows, columns = np.nonzero(steps[:, :-1] | steps[:, 1:])
    wanted = table[rows, columns]
    for levels, shift in itertools.product((3, 4), range(7, -1, -1)):
        bits = shift + _DIGIT * (levels - 1)
        centre = [round(ratio * 2**bits) for ratio in ratios]
        top_digit = max(map(abs, centre)) >> (bits - shift)
        if top_digit > 126:  # It has to stay a signed byte after any carry from below.
            continue
        for da, db in itertools.product((0, -1, 1), repeat=2):
            slopes = centre[0] + da, centre[1] + db
            # Each pair needs ``C`` from its slack up to one step more, unless it is clamped.
            slack = (wanted << bits) - rows * slopes[0] - columns * slopes[1]
            least = slack[wanted > ends[0]].max(initial=slack.min())
            if (least >= slack[wanted < ends[1]] + (1 << bits)).any():
                continue
            form = _in_digits(slopes, int(least), levels, shift)
            if np.array_equal(np.clip(_simulate(form), *ends), table):
                return form
    return None


def _in_digits(slopes: tuple[int, int], offset: int, levels: int, shift: int) -> Form:
    """Signed digits, with the offset spread so that each level's sums are centred in 16 bits."""
    digits, offsets = [], []
    for level in range(levels - 1):
        first, second = ((slope + 64) % 128 - 64 for slope in slopes)
        digits.append((first, second))
        slopes = (slopes[0] - first) >> _DIGIT, (slopes[1] - second) >> _DIGIT
        if level in _offset_levels(levels):
            span = 1 << _DIGIT * min(2, levels - 1 - level)
            centred = -255 * (first + second) // 2
            offsets.append(centred + (offset - centred + span // 2) % span - span // 2)
            offset -= offsets[-1]
        offset >>= _DIGIT
    return Form([*digits, slopes], [*offsets, (offset + 2**15) % 2**16 - 2**15], shift)


def _simulate(form: Form) -> np.ndarray:
    """What the instructions give for every pair, overflows included."""
    digits, offsets, shift = form
    by_level = dict(zip(_offset_levels(len(digits)), offsets, strict=True))
    sums = np.zeros((256, 256), np.int16)
    for level, (first, second) in enumerate(digits):
        products = BYTES[:, None] * first + BYTES * second
        sums = (products + by_level.get(level, 0) + (sums >> _DIGIT)).astype(np.int16)
    return sums >> shift
