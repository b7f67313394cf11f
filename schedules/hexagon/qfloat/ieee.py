"""IEEE 754 float32 arithmetic, rounded to the nearest even, in HVX's integer instructions.

A qfloat result may be one step off where IEEE's is exact. That is harmless until it reaches a
floor, a comparison or a cast, so the ops before those use this instead: see ``exactness``. A sum
or a product takes about 15 packets a vector, where qfloat takes one.

Each operation makes a fixed-point value with a few more bits than a mantissa, and sets the lowest
bit if anything below it was lost (a *sticky* bit). ``_rounded`` makes the float from that.
"""

import numpy as np

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.words import low_product
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import INFINITY, NAN, SIGN
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, POINT, TWO_OVER, Curve, Fixed
from tvm_qcom.schedules.hexagon.qfloat.specials import WithSpecials

_ROOT = Curve(lambda f: np.sqrt(1 + f), 9)
_GREATEST_FIELD = 254


class Ieee(WithSpecials):
    rounds_as_ieee = True

    def finite_sum(self, x: Expr, y: Expr) -> Expr:
        b, f = self.b, self.f
        x_size, y_size = f.magnitude(x), f.magnitude(y)
        large, field = _aligned(f, f.vmaxw(x_size, y_size))
        small, small_field = _aligned(f, f.vminw(x_size, y_size))
        small = _sticky_shift(f, small, f.vsubw(field, small_field))
        total = f.vmux(f.negative(b.vxor(x, y)), f.vsubw(large, small), f.vaddw(large, small))
        larger = f.vmux(f.vgtw(y_size, x_size), y, x)
        signs = f.vmux(f.veqw(total, 0), b.vand(x, y), larger)  # x - x is +0.
        return f.with_sign(_rounded(f, total, POINT, field), signs)

    def finite_product(self, x: Expr, y: Expr) -> Expr:
        b, f = self.b, self.f
        x_size, y_size = f.magnitude(x), f.magnitude(y)
        (first, x_field), (second, y_field) = f.unpack(x_size), f.unpack(y_size)
        wide_first, wide_second = b.vaslw(first, 7), b.vaslw(second, 7)
        high = b.vmpyowh_sacc(b.vmpyewuh(wide_first, wide_second), wide_first, wide_second)
        lost = f.vand(low_product(b, first, second), (1 << 17) - 1)  # Of 48 bits, 31 are kept.
        field = f.vsubw(f.vaddw(x_field, y_field), BIAS)
        has_zero = f.veqw(f.vminw(x_size, y_size), 0)
        value = f.vmux(has_zero, 0, f.vor(high, f.vminw(lost, 1)))
        return f.with_sign(_rounded(f, value, POINT, field), b.vxor(x, y))

    def share(self, total: Expr, count: Expr, inverse: Expr) -> Expr:
        return divide(self.b, total, self.vector(count))


def divide(b: Builder, x: Expr, y: Expr) -> Expr:
    """A polynomial gives the mantissas' quotient within a unit, and the remainder says which way
    it is off."""
    f = Fixed(b)
    x_size, y_size = f.magnitude(x), f.magnitude(y)
    (top, x_field), (bottom, y_field) = f.unpack(x_size), f.unpack(y_size)
    estimate = f.times(f.evaluate(TWO_OVER, bottom, 23), b.vaslw(top, 7))  # A Q29.
    quotient = b.vlsrw(f.vaddw(estimate, 8), 4)  # A Q25.
    remainder = b.vsubw(b.vaslw(top, 25), low_product(b, quotient, bottom))
    field = f.vaddw(f.vsubw(x_field, y_field), BIAS)
    result = _rounded(f, _corrected(f, quotient, remainder), 26, field)
    vanishes = f.veqw_or(f.veqw(x_size, 0), y_size, INFINITY)
    explodes = f.veqw_or(f.veqw(y_size, 0), x_size, INFINITY)
    result = f.with_sign(f.vmux(vanishes, 0, f.vmux(explodes, INFINITY, result)), b.vxor(x, y))
    undefined = f.vgtw_or(f.pred_and(vanishes, explodes), f.vmaxw(x_size, y_size), INFINITY)
    return f.vmux(undefined, NAN, result)


def square_root(b: Builder, x: Expr) -> Expr:
    """As in ``divide``, a polynomial and then the remainder."""
    f = Fixed(b)
    size = f.magnitude(x)
    mantissa, field = f.unpack(size)
    power = f.vsubw(field, BIAS)
    is_odd, estimate = f.veqw(f.vand(power, 1), 1), f.evaluate(_ROOT, mantissa, 23)
    estimate = f.vmux(is_odd, f.vaddw(estimate, f.times(estimate, 2**0.5 - 1)), estimate)
    root = b.vlsrw(f.vaddw(estimate, 16), 5)  # A Q24.
    square = f.vmux(is_odd, b.vaslw(mantissa, 26), b.vaslw(mantissa, 25))
    value = _corrected(f, root, b.vsubw(square, low_product(b, root, root)))
    result = _rounded(f, value, 25, f.vaddw(b.vasrw(power, 1), BIAS))
    is_its_own_root = f.vgtw_or(f.veqw(size, 0), size, INFINITY - 1)
    return f.vmux(f.vgtuw(x, SIGN), NAN, f.vmux(is_its_own_root, x, result))


def _aligned(f: Fixed, size: Expr) -> tuple[Expr, Expr]:
    """A magnitude's mantissa as a Q29, and its exponent field. A denormal's field counts as 1."""
    field = f.vmaxw(f.b.vlsrw(size, 23), 1)
    mantissa = f.vsubw(size, f.b.vaslw(f.vsubw(field, 1), 23))
    return f.b.vaslw(mantissa, POINT - 23), field


def _corrected(f: Fixed, estimate: Expr, remainder: Expr) -> Expr:
    """An estimate that is off by less than a unit, with a sticky bit below it."""
    return f.vaddw(f.vaddw(estimate, estimate), f.vmaxw(f.vminw(remainder, 1), -1))


def _sticky_shift(f: Fixed, value: Expr, bits: Expr) -> Expr:
    bits = f.vminw(bits, 31)
    kept = f.vlsrwv(value, bits)
    return f.vor(kept, f.vminw(f.vsubw(value, f.vaslwv(kept, bits)), 1))


def _rounded(f: Fixed, value: Expr, point: int, field: Expr) -> Expr:
    """The float nearest to a fixed-point value below 2**31, times ``2 ** (field - BIAS)``."""
    b, zeros = f.b, f.vcl0w(value)
    top = f.vaslwv(value, f.vsubw(zeros, 1))  # 24 bits of mantissa, and 7 more.
    fields_below = f.vsubw(f.vaddw(field, 30 - point), zeros)  # The leading bit will add one.
    top = _sticky_shift(f, top, f.vmaxw(f.vsubw(0, fields_below), 0))  # For a denormal.
    mantissa = b.vlsrw(f.vaddw(f.vaddw(top, 0x3F), f.vand(b.vlsrw(top, 7), 1)), 7)
    bits = b.vaslw_acc(mantissa, f.vmaxw(fields_below, 0), 23)
    bits = f.vmux(f.vgtw(_GREATEST_FIELD, fields_below), bits, INFINITY)
    return f.vmux(f.veqw(value, 0), 0, bits)
