"""What models compute indices and masks with: int64, division, casts and logic, against NumPy."""

import numpy as np

from tests.helpers import dsp
from tests.helpers.sweep import Sweep

SIZE = 200


def integers(s, dtype):
    """Of every magnitude, and the type's ends."""
    values = dsp.random_array(s.rng, SIZE, dtype)
    values >>= s.rng.integers(0, 8 * values.itemsize, SIZE).astype(dtype)
    values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return s.rng.permutation(values)


def test_int64_arithmetic_and_comparisons():
    s = Sweep()
    a, b = integers(s, "int64"), integers(s, "int64")
    b[:20], b[20:40] = a[:20], a[20:40] ^ 1 << 31
    x, y = s.input(a), s.input(b)
    for op, result in {"add": a + b, "sub": a - b, "mul": a * b}.items():
        s.expect(op, [x, y], result)
    for fn in ("less_equal", "equal"):
        s.expect("binary", [x, y], getattr(np, fn)(a, b), fn=fn)
    s.expect("clip", [x], a.clip(-5, 2**40), clamp=(-5, 2**40))
    s.expect("cast", [x], a != 0)
    s.check()


def test_division_by_a_constant():
    s = Sweep()
    for dtype, fn, divisors in [
        ("int64", "div", (1, 80, 2**15)),
        ("int64", "floor_mod", (2**15 + 1, 2**23)),
        ("int32", "floor_div", (3, 91)),
    ]:
        for divisor in divisors:
            a = integers(s, dtype)
            a[:40] -= a[:40] % divisor * (a[:40] > np.iinfo(dtype).min)
            truncated = a // divisor + ((a < 0) & (a % divisor != 0))
            result = {"div": truncated, "floor_div": a // divisor, "floor_mod": a % divisor}[fn]
            s.expect("binary", [s.input(a), np.array(divisor, dtype)], result, fn=fn)
    s.check()


def test_casts_of_floats_and_logic():
    s = Sweep()
    for dtype in ("int64", "int32"):
        reals = np.float32([*integers(s, dtype) / 7, 0.99, -0.99, -0.0, np.iinfo(dtype).min])
        s.expect("cast", [s.input(reals)], reals.astype(dtype))
    s.expect("cast", [s.input(reals)], reals.clip(-(2**15), 2**15 - 1).astype("int16"))
    s.expect("cast", [s.input(reals)], reals != 0)
    a, b = s.rng.random((2, SIZE)) < 0.5
    for fn in ("logical_and", "logical_or"):
        s.expect("binary", [s.input(a), s.input(b)], getattr(np, fn)(a, b), fn=fn)
    s.check()
