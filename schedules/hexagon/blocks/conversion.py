"""From fixed point to float32, in integer instructions. Bits that do not fit are cut off."""

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, Fixed

_LEADING_BIT = 30
"""Where ``vnormamt`` puts it."""
_FRACTION_BITS = 23


def unit(b: Builder, power: Expr) -> Expr:
    """What ``as_floats`` takes for units of ``2**power``. Lanes may add powers of their own."""
    return b.splat(b.let(power + (BIAS + _LEADING_BIT - 1)))  # The leading bit will add one.


def as_floats(b: Builder, value: Expr, units: Expr) -> Expr:
    """Words as floats, which must not overflow. Those below the normal range become zero."""
    f, size = Fixed(b), b.vabsw_sat(value)
    lift = b.vnormamtw(size)
    field = b.vsubw(units, lift)
    exponent, mantissa = b.vaslw(field, _FRACTION_BITS), b.vaslwv(size, lift)
    bits = b.vasrw_acc(exponent, mantissa, _LEADING_BIT - _FRACTION_BITS)
    is_normal = f.vgtw_and(f.vgtw(size, 0), field, -1)
    return b.vandvqv(is_normal, f.with_sign(bits, value))
