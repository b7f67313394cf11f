"""The verdict of ``eval`` and ``quantize`` neither flatters nor cries wolf."""

import numpy as np
import pytest

from tvm_qcom.tools.accuracy.agreement import Tally, damage_to


def figures(expected, actual):
    tally = Tally("y")
    for pair in zip(expected, actual, strict=True):
        tally.add(*pair)
    return tally.figures()


def noisy(values, deviation):
    return figures(values, values + np.random.default_rng(1).normal(0, deviation, values.shape))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize(
    ("values", "deviation"),
    [
        pytest.param(normal(100, 1, 384), 0.12, id="embedding"),
        pytest.param(np.sin(np.arange(20_000) / 9).reshape(20, 1, -1), 0.01, id="waveform"),
        pytest.param(normal(4, 1, 1, 9, 9) + normal(4, 1, 3, 9, 9) ** 5 / 200, 0.002, id="image"),
    ],
)
def test_values_that_are_no_scores_are_not_damaged_by_their_order(values, deviation):
    result = noisy(values, deviation)
    assert result.top1_agreement < 0.9
    assert result.damage is None
    assert "among close values" in str(result)


@pytest.mark.parametrize("mask", [0, -1e9])
def test_scores_with_an_offset_are_damaged_by_their_order(mask):
    scores = normal(4, 1, 16, 2000) + 30 * normal(4, 1, 16, 1) - 100
    scores[..., :100] += mask
    result = noisy(scores, 0.3)
    assert result.cosine > 0.9999
    assert "picks another class" in damage_to([noisy(normal(4, 1, 9, 4), 0.01), result])


@pytest.mark.parametrize(("misses", "is_damaged"), [(1, False), (2, True)])
def test_one_miss_in_a_few_samples_may_be_chance(misses, is_damaged):
    expected = np.tile([0.52, 0.48, 0, 0, 0, 0, 0, 0], (4, 1, 1))
    actual = expected.copy()
    actual[:misses, 0, :2] = 0.48, 0.52
    result = figures(expected, actual)
    assert (bool(result.damage), bool(result.doubt)) == (is_damaged, not is_damaged)


def test_the_distance_between_indices_does_not_count():
    expected = np.ones((1, 100), "int64")
    result = figures(expected, np.where(np.arange(100) == 0, 20, expected))
    assert result.cosine < 0.9
    assert result.damage is None


def test_what_a_cosine_hides():
    values = normal(20, 1, 1)
    assert "error of 50%" in figures(values, values / 2).damage
    assert "vary so little" in figures(values + 100, np.full_like(values, 100)).doubt
    assert "shape differs" in figures(normal(2, 5, 4), normal(2, 6, 4)).doubt


def test_the_padding_of_a_detector_makes_no_choice():
    scores, boxes = -abs(normal(3, 20)), normal(3, 20, 4)
    scores[:, 5:] = boxes[:, 5:] = np.nan
    same = figures(scores, scores)
    assert (same.top1_agreement, same.damage) == (1, None)
    assert figures(boxes, -boxes).top1_agreement == 0
