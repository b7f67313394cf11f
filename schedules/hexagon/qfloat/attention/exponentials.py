"""A softmax's exponentials in 16 bits, 64 at a time, for products that take 16-bit weights.

A weight is ``2 ** -distance``, where the distance is ``rate * (peak - score)``. Its whole part is
a shift or an exponent, and its fraction goes through a polynomial in halfwords. That takes a third
of the packets of float32's exponential.
"""

from collections.abc import Sequence

import numpy as np

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.qfloat.fixed import Curve, Fixed, coefficients

_WITH_16_BITS = 2.0**7
"""Added to a smaller float, it leaves that float in the low bits, with 16 bits of fraction."""
_HALVING = Curve(lambda f: 2**-f, 4, 15)
_MANTISSA_BITS, _GREATEST_FIELD = 10, 30
"""Those of a float16, and the exponent field of its greatest numbers."""


def _halfwords(b: Builder, value: int) -> Expr:
    return b.splat(value, "int16")


def _split(
    b: Builder, scores: Sequence[Expr], peak: Expr, rate: Expr, farthest: int
) -> tuple[Expr, Expr]:
    """For two vectors of scores: each distance's whole part, and ``2 ** -fraction`` as a Q15.

    A distance beyond ``farthest``, which is 31 at most, counts as that. So does a NaN.
    """
    f, floats = Fixed(b), Floats(b)

    def distance(score: Expr) -> Expr:
        offset = floats.mul_add(floats.sub(peak, score), rate, _WITH_16_BITS)
        return f.vmaxw(f.magnitude(offset, _WITH_16_BITS + farthest), _WITH_16_BITS)

    low, high = map(distance, scores)
    halvings = b.vand(b.vpackoh(high, low), _halfwords(b, 0x1F))
    fraction = b.vxor(b.vpackeh(high, low), _halfwords(b, np.iinfo(np.int16).min))
    power, *rest = (_halfwords(b, coefficient) for coefficient in coefficients(_HALVING))
    for coefficient in rest:
        power = b.vaddhsat(b.vmpyhvsrs(power, fraction), coefficient)
    return halvings, power


def as_fractions(b: Builder, scores: Sequence[Expr], peak: Expr, rate: Expr) -> Expr:
    """The weights as unsigned halfwords that are all fraction."""
    halvings, power = _split(b, scores, peak, rate, farthest=17)
    shifted = b.vlsrhv(b.vaddh(power, power), halvings)
    return b.vandvqv(b.vgth(_halfwords(b, 16), halvings), shifted)


def as_float16(b: Builder, scores: Sequence[Expr], peak: Expr, rate: Expr) -> Expr:
    """The weights times 2 ** 15, which puts 29 halvings in float16's normal range."""
    halvings, power = _split(b, scores, peak, rate, farthest=_GREATEST_FIELD)
    # The power, from a half to one, becomes a mantissa that adds one or two to the exponent field.
    dropped = _HALVING.point - _MANTISSA_BITS - 1
    mantissa = b.vlsrh(b.vaddh(power, _halfwords(b, 1 << (dropped - 1))), dropped)
    unhalved = b.vaddh(mantissa, _halfwords(b, (_GREATEST_FIELD - 2) << _MANTISSA_BITS))
    return b.vsubuhsat(unhalved, b.vaslh(halvings, _MANTISSA_BITS))
