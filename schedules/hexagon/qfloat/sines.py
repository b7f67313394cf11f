"""The sine and the cosine of float32 vectors, to the same absolute error for every argument.

An angle is first made a fraction of a turn, in 32 bits, by Payne and Hanek's reduction: its
mantissa is multiplied by just those 64 bits of 1 / 2 pi that its exponent brings behind the point.
All earlier bits would only add whole turns. A polynomial then covers half a turn.
"""

import numpy as np

from tvm_qcom.schedules.hexagon.builder import Expr
from tvm_qcom.schedules.hexagon.elementwise.words import low_product
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import INFINITY, NAN, SIGN, Floats
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, Curve, Fixed

_TURNS_PER_RADIAN = (0, 0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410)
"""The words of 1 / 2 pi, from 64 bits before its point."""
_LEAST_FIELD = BIAS + 23 - 64
"""The exponent field for which the bits that matter start with the first of those words."""
_QUARTER_TURN = 1 << 30
_LINEAR_BELOW = 2.0**-9
"""Where the angle itself is closer to its sine than the fixed-point value is."""
_ARCH = Curve(lambda square: np.cos(np.pi / 2 * np.sqrt(square)), 5, 30)
"""The sine over half a turn, by the square of the distance from its peak in quarter turns."""


def _turns(f: Fixed, size: Expr) -> Expr:
    """The fraction of a turn that a float which is not negative leaves, as an unsigned Q32."""
    b, mantissa = f.b, f.vor(f.vand(size, (1 << 23) - 1), 1 << 23)
    skipped = f.vmaxw(f.vsubw(b.vlsrw(size, 23), _LEAST_FIELD), 0)
    words: list[Expr] = list(_TURNS_PER_RADIAN[:3])
    for first in range(1, len(_TURNS_PER_RADIAN) - 2):
        is_later = f.vgtw(skipped, 32 * first - 1)
        words = [f.vmux(is_later, _TURNS_PER_RADIAN[first + i], words[i]) for i in range(3)]
    bits = f.vand(skipped, 31)
    high, low = (
        f.vor(f.vaslwv(words[i], bits), f.vlsrwv(b.vlsrw(words[i + 1], 1), f.vsubw(31, bits)))
        for i in range(2)
    )
    return f.vaddw(low_product(b, mantissa, high), f.times(mantissa, b.vlsrw(low, 1)))


def _sine_of_turns(f: Fixed, turns: Expr, size: Expr) -> Expr:
    """It is a NaN where the angle's ``size`` is an infinity or a NaN."""
    from_peak = f.vxor(f.vaddw(turns, turns), SIGN)
    value = f.evaluate(_ARCH, f.times(from_peak, from_peak), 31)
    sine = f.with_sign(f.to_float(f.vmaxw(value, 0), _ARCH.point), turns)
    return f.vmux(f.vgtw(INFINITY, size), sine, NAN)


def sin(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    size = f.magnitude(x)
    sine = _sine_of_turns(f, f.vxor(_turns(f, size), f.vand(x, SIGN)), size)
    return f.vmux(f.vgtw(_LINEAR_BELOW, size), x, sine)


def cos(floats: Floats, x: Expr) -> Expr:
    f = Fixed(floats.b)
    size = f.magnitude(x)
    return _sine_of_turns(f, f.vaddw(_turns(f, size), _QUARTER_TURN), size)
