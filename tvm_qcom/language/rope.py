"""The frequencies of rotary position embeddings, and the scalings that stretch a context."""

import math

import numpy as np

from tvm_qcom.errors import InputError

DEFAULT_BASE = 10_000.0
YARN_FAST_TURNS, YARN_SLOW_TURNS = 32.0, 1.0


def frequencies(base: float, channels: int, head_size: int) -> np.ndarray:
    """One for each pair of the channels that are turned."""
    if channels % 2 or not 0 < channels <= head_size:
        raise InputError(f"RoPE cannot turn {channels} channels of a head of {head_size} in pairs")
    if base <= 1:
        raise InputError(f"the base of its RoPE is {base:g}, and must be above 1")
    return base ** -(np.arange(0, channels, 2) / channels)


def _blend(plain: np.ndarray, factor: float, slowed_share: np.ndarray) -> np.ndarray:
    """Each frequency, between its plain value and that over ``factor``."""
    share = slowed_share.clip(0, 1)
    return plain * (1 - share) + plain / factor * share


def llama3(plain: np.ndarray, factor: float, context: int, low: float, high: float) -> np.ndarray:
    """Slows the pairs that turn under ``low`` times in a context, and not those over ``high``."""
    if high <= low:
        raise InputError("the high_freq_factor of its RoPE must be above the low_freq_factor")
    turns = plain * context / math.tau
    return _blend(plain, factor, (high - turns) / (high - low))


def yarn(
    plain: np.ndarray,
    factor: float,
    context: int,
    base: float,
    turns: tuple[float, float],
    *,
    whole_pairs: bool = True,
) -> np.ndarray:
    """As ``llama3`` for the fast and the slow ``turns``, but linear in a pair's index between."""
    pairs = len(plain)
    first, last = (pairs * math.log(context / (count * math.tau), base) for count in turns)
    if whole_pairs:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return _blend(plain, factor, (np.arange(pairs) - first) / max(last - first, 1e-3))


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    """What YaRN multiplies queries and keys by, to sharpen attention over a longer context."""
    return 1 + 0.1 * weight * math.log(max(factor, 1))
