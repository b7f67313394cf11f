"""Arithmetic on sizes, for both backends."""

import math


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def as_rows(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The rows, width and channels of a shape or layout of any rank. All other axes are rows."""
    *outer, width, channels = (1, 1, *shape)
    return math.prod(outer), width, channels
