"""Arithmetic on sizes, for both backends."""

import math
from collections.abc import Sequence


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def as_rows(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The rows, width and channels of a shape of any rank. All other axes are rows."""
    *outer, width, channels = (1, 1, *shape)
    return math.prod(outer), width, channels


def strides(shape: Sequence[int], itemsize: int) -> list[int]:
    """The bytes from one index of each axis to the next, in a row-major array."""
    return [math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))]


def even_shares(total: int, count: int) -> list[int]:
    """So many whole numbers that add up to the total, and differ by one at most."""
    return [(total + index) // count for index in range(count)]
