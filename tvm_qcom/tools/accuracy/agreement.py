"""How close a model's values are to a reference's, over many samples.

A cosine alone flatters. Scores that share a large offset, as a language model's do, keep a cosine
near 1 while their order changes. So the share of equal winners, the top-1 agreement, goes with it.

That alone cries wolf. An embedding looks just like scores, and its greatest values are so close
that the least noise swaps them. So other winners are damage only if they are clearly worse ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LEAST_COSINE = 0.98
_LARGEST_ERROR = 0.2
"""That of noise at the least cosine. Unlike the cosine, it also shows a wrong scale."""
_LEAST_AGREEMENT = 0.9
"""Sound 8-bit classifiers agree on about 95% or more."""
_LARGEST_REGRET = 0.04
"""About that of normally distributed values at the least cosine."""
_LARGEST_ERROR_OF_VARIATION = 0.5


class Figures(NamedTuple):
    """``error`` is the root mean square of the differences, divided by that of the reference."""

    name: str
    error: float
    cosine: float
    largest_difference: float
    top1_agreement: float | None
    """None if the tensor has no axis of classes."""
    damage: str | None
    """What is wrong, if anything is."""
    doubt: str | None
    """What may be wrong, where the figures cannot tell."""

    def __str__(self) -> str:
        agreement = self.top1_agreement
        return (
            f"{self.name}: error {self.error:.1%}, cosine {self.cosine:.4f}, "
            + ("" if agreement is None else f"top-1 agreement {agreement:.1%}, ")
            + f"largest difference {self.largest_difference:.3g}"
            + (f"\n    Note: {self.doubt}." if self.doubt else "")
        )


def class_axis(shape: Sequence[int]) -> int | None:
    """The last axis with a choice. In an image, the shorter of NCHW's and NHWC's channel axes."""
    is_image = len(shape) == 4 and sum(size > 1 for size in shape[1:]) > 1
    if is_image:
        axis = 1 if shape[1] < shape[3] else 3
        return axis if shape[axis] > 1 else None
    if len(shape) == 3 and shape[2] == 1:  # One score for each anchor or time step.
        return None
    axes = range(1 if len(shape) > 1 else 0, len(shape))
    return next((axis for axis in reversed(axes) if shape[axis] > 1), None)


def _nan_last(scores: np.ndarray) -> np.ndarray:
    """With a value below all others in place of each NaN."""
    is_nan = np.isnan(scores)
    return np.where(is_nan, scores[~is_nan].min(initial=0) - 1, scores)


class _Choices:
    """Counts how often two tensors of scores, or of indices, pick the same class."""

    def __init__(self) -> None:
        self.count = self.misses = 0
        self.are_indices = False
        self._lost = self._squared_spreads = 0.0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        if expected.dtype.kind != "f":
            self.are_indices = True
            missed = expected != actual
        elif (axis := class_axis(expected.shape)) is not None and expected.size:
            # A detector's padding is NaN. It never wins, and where both have only that, none picks.
            scores = np.nan_to_num(_nan_last(expected)).astype("float64")
            chosen = np.take_along_axis(scores, _nan_last(actual).argmax(axis, keepdims=True), axis)
            picks = ~(np.isnan(expected) & np.isnan(actual)).all(axis, keepdims=True)
            lost = (scores.max(axis, keepdims=True) - chosen)[picks]
            missed = lost > 0  # Where the reference has a tie, either of its winners will do.
            self._lost += float(lost.sum())
            # The deviation of the upper half of the scores, since a mask may have lowered others.
            above = np.maximum(scores - np.median(scores, axis, keepdims=True), 0)
            self._squared_spreads += 2 * float(np.square(above).mean(axis).sum())
        else:
            return
        self.count += missed.size
        self.misses += int(missed.sum())

    @property
    def agreement(self) -> float | None:
        return 1 - self.misses / self.count if self.count else None

    @property
    def are_close(self) -> bool:
        """Whether the regret is small: the mean by which the reference's score for our choice is
        below its best, in units of the scores' spread."""
        spread = math.sqrt(self._squared_spreads / self.count)
        return not self.are_indices and self._lost / self.count < _LARGEST_REGRET * spread

    def verdict(self) -> tuple[str | None, str | None]:
        """The damage, and the doubt."""
        if self.agreement is None or self.agreement >= _LEAST_AGREEMENT:
            return None, None
        picks = f"it picks another class {1 - self.agreement:.0%} of the time"
        if self.are_close:
            return None, (
                f"{picks}, but among close values. That does an embedding or a regression no "
                "harm. If these are scores, measure the accuracy, or try 16-bit activations"
            )
        standard_error = math.sqrt(_LEAST_AGREEMENT * (1 - _LEAST_AGREEMENT) / self.count)
        if self.agreement >= _LEAST_AGREEMENT - standard_error:
            return None, f"{picks}, which in {self.count} choices may be chance. Give more samples"
        return picks, None


class Tally:
    """Adds up one tensor's comparisons. It holds scores if it is float, and else indices."""

    def __init__(self, name: str, *, counts_choices: bool = True) -> None:
        self._name, self._largest = name, 0.0
        self._choices, self._counts_choices = _Choices(), counts_choices
        self._products = np.zeros((2, 2))
        """The dot products of the reference's values and ours, each with each."""
        self._values, self._total = 0, 0.0
        """The number and the sum of the reference's values."""
        self._other_shapes = 0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        if expected.shape != actual.shape:  # A list of detections may change its length.
            self._other_shapes += 1
            return
        pair = np.nan_to_num(np.reshape([expected, actual], (2, -1))).astype("float64")
        self._products += pair @ pair.T
        self._largest = max(self._largest, float(np.abs(pair[0] - pair[1]).max(initial=0)))
        self._values += expected.size
        self._total += float(pair[0].sum())
        if self._counts_choices:
            self._choices.add(expected, actual)

    def figures(self) -> Figures:
        (theirs, mixed), (_, ours) = self._products.tolist()
        squared_differences = max(theirs - 2 * mixed + ours, 0)
        error = math.sqrt(squared_differences / (theirs or 1))
        lengths = math.sqrt(theirs) * math.sqrt(ours)
        cosine = mixed / lengths if lengths else float(theirs == ours)  # Zeros agree with zeros.
        damage, doubt = self._choices.verdict()
        if not self._choices.are_indices:  # How far one index is from another means nothing.
            damage = damage or _damage_to_values(self._name, cosine, error)
            doubt = self._hidden_by_offset(squared_differences) or doubt
        if self._other_shapes:
            doubt = f"its shape differs in {self._other_shapes} sample(s), which are left out"
        agreement, doubt = self._choices.agreement, None if damage else doubt
        return Figures(self._name, error, cosine, self._largest, agreement, damage, doubt)

    def _hidden_by_offset(self, squared_differences: float) -> str | None:
        """Values that vary little about their mean have a good cosine, however wrong they are."""
        squared_deviations = self._products[0, 0] - self._total**2 / max(self._values, 1)
        if self._values < 2 or squared_deviations <= 0:
            return None
        share = math.sqrt(squared_differences / squared_deviations)
        if share <= _LARGEST_ERROR_OF_VARIATION:
            return None
        return f"its values vary so little that the error is {share:.0%} of their deviation"


def _damage_to_values(name: str, cosine: float, error: float) -> str | None:
    if cosine < _LEAST_COSINE:
        return f"the output {name!r} has a cosine of only {cosine:.3f}"
    return f"the output {name!r} has an error of {error:.0%}" if error > _LARGEST_ERROR else None


class Summary(NamedTuple):
    """A model's least cosine, and the agreement of its first output that has classes."""

    cosine: float
    top1_agreement: float | None

    @classmethod
    def of(cls, outputs: Sequence[Figures]) -> "Summary":
        agreements = (each.top1_agreement for each in outputs if each.top1_agreement is not None)
        return cls(min(each.cosine for each in outputs), next(agreements, None))


def damage_to(outputs: Sequence[Figures]) -> str | None:
    """What is wrong with the first output that is damaged."""
    return next((each.damage for each in outputs if each.damage), None)
