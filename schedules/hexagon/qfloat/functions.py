"""The unary and binary functions, on vectors of float32.

Each takes the arithmetic to use, and is right for infinities and NaNs if that arithmetic is.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from tvm_qcom.schedules.hexagon.builder import Expr
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import INFINITY, NAN, SIGN, Floats
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, ONE, POINT, TWO_OVER, Curve, Fixed
from tvm_qcom.schedules.hexagon.qfloat.ieee import divide, square_root
from tvm_qcom.schedules.hexagon.qfloat.sines import cos, sin

Unary = Callable[[Floats, Expr], Expr]

_LINEAR_BELOW = 2.0**-8
"""Where an odd function's first term is closer than its fixed-point value."""
_ERFC_END = 4

_TWO_OVER_ROOT = Curve(lambda f: 2 / np.sqrt(1 + f), 10, POINT - 1)
_LOG = Curve(np.log1p, 9)
_LOG_OVER = Curve(lambda f: np.log1p(f) / f, 8)
_LOG2_ERFC = Curve(np.vectorize(lambda f: math.log2(math.erfc(f * _ERFC_END))), 11, 26)


def _keeping_nan(function: Unary) -> Unary:
    """For a function in fixed point, which takes a NaN for a large number."""

    @functools.wraps(function)
    def kept(floats: Floats, x: Expr) -> Expr:
        return floats.keep_nan(x, function(floats, x))

    return kept


@_keeping_nan
def exp(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    return f.scaled(*f.exp(x))


@_keeping_nan
def reciprocal(floats: Floats, x: Expr) -> Expr:
    if floats.rounds_as_ieee:
        return divide(floats.b, floats.vector(1.0), x)
    f = Fixed(floats.b)
    mantissa, field = f.unpack(f.magnitude(x))  # A zero's is so low that the result overflows.
    return f.with_sign(f.scaled(f.evaluate(TWO_OVER, mantissa, 23), f.vsubw(BIAS - 1, field)), x)


def _on_positives(f: Fixed, x: Expr, result: Expr, at_zero: Expr, at_infinity: float) -> Expr:
    """Complete a function that is defined for finite floats above zero."""
    result = f.vmux(f.negative(x), NAN, f.vmux(f.vgtw(INFINITY, x), result, at_infinity))
    return f.vmux(f.veqw(f.magnitude(x), 0), at_zero, result)


def sqrt(floats: Floats, x: Expr) -> Expr:
    return square_root(floats.b, x)


@_keeping_nan
def rsqrt(floats: Floats, x: Expr) -> Expr:
    if floats.rounds_as_ieee:
        return reciprocal(floats, sqrt(floats, x))
    f = Fixed(floats.b)
    mantissa, field = f.unpack(x)
    power, value = f.vsubw(field, BIAS), f.evaluate(_TWO_OVER_ROOT, mantissa, 23)
    value = f.vmux(f.veqw(f.vand(power, 1), 1), f.times(value, 0.5**0.5), value)
    result = f.scaled(f.vaddw(value, value), f.vsubw(-1, f.b.vasrw(power, 1)))
    return _on_positives(f, x, result, f.with_sign(math.inf, x), 0.0)


@_keeping_nan
def log(floats: Floats, x: Expr) -> Expr:
    b, f = floats.b, Fixed(floats.b)
    mantissa, field = f.unpack(x)
    whole = b.vaslw(f.times(b.vaslw(f.vsubw(field, BIAS), 23), math.log(2)), 1)
    part = b.vasrw(f.vaddw(f.evaluate(_LOG, mantissa, 23), 1 << (POINT - 25)), POINT - 24)
    total = f.vaddw(whole, part)
    result = f.with_sign(f.to_float(b.vabsw(total), 24), total)
    return _on_positives(f, x, result, -math.inf, math.inf)


def _of_decay(f: Fixed, x: Expr, curve: Curve) -> tuple[Expr, Expr, Expr]:
    """A curve at ``exp(-|x|)``, then that argument as ``Fixed.exp`` gives it."""
    value, power = f.exp(f.vor(x, SIGN))
    return f.evaluate(curve, f.fraction(value, power), POINT), value, power


@_keeping_nan
def sigmoid(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    (twice, value, power), below = _of_decay(f, x, TWO_OVER), f.negative(x)
    product = f.times(twice, f.vmux(below, value, ONE))
    return f.to_float(product, 2 * POINT - 30, f.vmux(below, power, 0))


def _odd(f: Fixed, x: Expr, value: Expr, near_zero: Expr) -> Expr:
    """An odd function, from its Q29 at ``|x|`` and its first term."""
    result = f.with_sign(f.to_float(f.vmaxw(value, 0), POINT), x)
    return f.vmux(f.vgtw(_LINEAR_BELOW, f.magnitude(x)), near_zero, result)


@_keeping_nan
def tanh(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    doubled = f.vaddw(f.magnitude(x, 32.0), 1 << 23)
    return _odd(f, x, f.vsubw(_of_decay(f, doubled, TWO_OVER)[0], ONE), x)


def _erfc(f: Fixed, z: Expr) -> tuple[Expr, Expr]:
    """Of a Q28 below ``_ERFC_END``, in the form of ``Fixed.exp2``."""
    return f.exp2(f.vminw(f.evaluate(_LOG2_ERFC, z, 30), 0), _LOG2_ERFC.point)


@_keeping_nan
def erf(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    rest = f.fraction(*_erfc(f, f.from_float(f.magnitude(x, _ERFC_END - 0.001), 28)))
    return _odd(f, x, f.vsubw(ONE, rest), floats.mul(x, 2 / math.sqrt(math.pi)))


def gelu(floats: Floats, x: Expr) -> Expr:
    """``max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2``."""
    f = Fixed(floats.b)
    size = f.magnitude(x, (_ERFC_END - 0.001) * 2**0.5)
    value, power = _erfc(f, f.times(f.from_float(size, 28), 0.5**0.5))
    lost = floats.product(f.vor(size, SIGN), f.scaled(value, f.vsubw(power, 1)))
    undefined = f.vmux(f.veqw(x, -math.inf), NAN, 0)  # The usual formula multiplies it by zero.
    return floats.keep_nan(undefined, floats.ieee(floats.plus(lost, floats.max(x, 0.0))))


def gelu_tanh(floats: Floats, x: Expr) -> Expr:
    scale = 2 * math.sqrt(2 / math.pi)
    factor = floats.mul_add(floats.mul(x, x), 0.044715 * scale, scale)
    return floats.mul(x, sigmoid(floats, floats.mul(x, factor)))


def softplus(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    ratio, value, power = _of_decay(f, x, _LOG_OVER)
    return floats.add(floats.max(x, 0.0), f.to_float(f.times(ratio, value), 2 * POINT - 31, power))


def hard_swish(floats: Floats, x: Expr) -> Expr:
    return floats.mul(x, floats.clamp(floats.mul_add(x, 1 / 6, 0.5), (0.0, 1.0)))


def prelu(floats: Floats, x: Expr, slope: Expr) -> Expr:
    return floats.b.vmux(Fixed(floats.b).vgtuw(x, SIGN), floats.mul(x, slope), x)


def elu(floats: Floats, x: Expr, alpha: float) -> Expr:
    f = Fixed(floats.b)
    rest = f.to_float(f.vsubw(ONE, f.fraction(*f.exp(f.vor(x, SIGN)))), POINT)
    return floats.keep_nan(x, f.vmux(f.negative(x), floats.mul(rest, -alpha), x))


@_keeping_nan
def sign(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    return f.vmux(f.veqw(f.magnitude(x), 0), 0, f.with_sign(1.0, x))


def _rounded(floats: Floats, x: Expr, way: str) -> Expr:
    """Add what carries into the units when the magnitude is to go up, and drop the fraction."""
    f = Fixed(floats.b)
    size = f.magnitude(x)
    fraction = f.shift_right(0x7FFFFF, f.vmaxw(f.vsubw(floats.b.vlsrw(size, 23), BIAS), 0))
    if way == "round":
        odd = f.vminw(f.vand(size, f.vaddw(fraction, 1)), f.vand(fraction, 1))
        carry, one_above = f.vaddw(floats.b.vlsrw(fraction, 1), odd), 0.5
    else:
        up = f.negative(x if way == "floor" else f.vxor(x, SIGN))
        carry, one_above = f.vmux(up, fraction, 0), f.vmux(up, 0.0, 1.0)
    large = f.vand(f.vaddw(size, carry), floats.b.vnot(fraction))
    small = f.vmux(f.vgtw(size, one_above), 1.0, 0.0)
    return f.with_sign(f.vmux(f.vgtw(1.0, size), small, large), x)


def power(floats: Floats, x: Expr, exponent: float) -> Expr:
    if not exponent.is_integer():
        f = Fixed(floats.b)
        x = f.vmux(f.veqw_or(f.veqw(x, -0.0), x, -math.inf), f.magnitude(x), x)  # As in C's pow.
        if abs(exponent) == 0.5:
            return (sqrt if exponent > 0 else rsqrt)(floats, x)
        return exp(floats, floats.mul(log(floats, x), exponent))
    if exponent < 0:
        return reciprocal(floats, power(floats, x, -exponent))
    if exponent < 2:
        return x if exponent else floats.vector(1.0)
    half = power(floats, floats.mul(x, x), exponent // 2)
    return floats.mul(half, x) if exponent % 2 else half


def _square(floats: Floats, x: Expr) -> Expr:
    return floats.mul(x, x)


UNARY: dict[str, Unary] = {
    **{fn.__name__: fn for fn in (exp, log, reciprocal, sqrt, rsqrt, sign, sigmoid, tanh, erf)},
    **{fn.__name__: fn for fn in (gelu, gelu_tanh, softplus, hard_swish, sin, cos)},
    "abs": lambda floats, x: Fixed(floats.b).magnitude(x),
    "neg": lambda floats, x: Fixed(floats.b).vxor(x, SIGN),
    "square": _square,
    "silu": lambda floats, x: floats.mul(x, sigmoid(floats, x)),
    "floor": lambda floats, x: _rounded(floats, x, "floor"),
    "ceil": lambda floats, x: _rounded(floats, x, "ceil"),
    "round": lambda floats, x: _rounded(floats, x, "round"),
}
WITH_NUMBER: dict[str, Callable[[Floats, Expr, float], Expr]] = {
    "leaky_relu": prelu,
    "elu": elu,
    "pow": power,
    "scale": lambda floats, x, factor: floats.mul(x, factor),
}
BINARY: dict[str, Callable[[Floats, Expr, Expr], Expr]] = {
    "add": lambda floats, x, y: floats.add(x, y),
    "sub": lambda floats, x, y: floats.sub(x, y),
    "mul": lambda floats, x, y: floats.mul(x, y),
    "div": lambda floats, x, y: divide(floats.b, x, y),
    "maximum": lambda floats, x, y: floats.max(x, y),
    "minimum": lambda floats, x, y: floats.min(x, y),
    "prelu": prelu,
    "squared_difference": lambda floats, x, y: _square(floats, floats.sub(x, y)),
}
