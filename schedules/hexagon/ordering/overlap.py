"""Whether a box overlaps any of those that were kept, of which a vector holds 32.

The intersection over the union must round as IEEE's does, since boxes on a grid often meet their
limit exactly. That takes about 140 packets a vector. So where there is qfloat, ``Screen`` first
estimates it in about 8, and the exact test runs only for a box whose estimate is too close to call.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.ordering.keys import Order
from tvm_qcom.schedules.hexagon.qfloat import ieee
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import OPERAND_LIMIT, Floats
from tvm_qcom.schedules.hexagon.qfloat.fixed import Fixed

APART, IN_DOUBT, OVERLAPS = range(3)
"""The verdicts on two boxes. The greatest over all kept boxes is the verdict on the new one."""

_FLOATS = Order("float32")
_ERROR = 2.0**-18
"""A qfloat difference is off by up to 2**-22 of its larger operand. This leaves room for all of the
screen's roundings, and for IEEE's own."""
_NOISE = 2.0**-100
"""Above what a qfloat has in place of a zero."""


class Box(NamedTuple):
    """Vectors of float32."""

    top: Expr
    left: Expr
    bottom: Expr
    right: Expr
    area: Expr


def _sorted(b: Builder, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The smaller float of each lane, and the larger."""
    return b.halves(b.vswap(b.vgtw(_FLOATS.rising(b, x), _FLOATS.rising(b, y)), y, x))


def box_of(b: Builder, numbers: Sequence[Expr], any_corners: bool) -> Box:
    top, left, bottom, right = numbers
    if any_corners:
        (top, bottom), (left, right) = _sorted(b, top, bottom), _sorted(b, left, right)
    exact = ieee.Ieee(b)
    return Box(top, left, bottom, right, exact.mul(exact.sub(bottom, top), exact.sub(right, left)))


def exact_verdicts(b: Builder, box: Box, kept: Box, limit: Expr) -> Expr:
    """As ``graph.definitions.ordering.overlaps``. Floats above zero compare as integers do."""
    exact, f = ieee.Ieee(b), Fixed(b)

    def shared(axis: int) -> Expr:
        _, low = _sorted(b, box[axis], kept[axis])
        high, _ = _sorted(b, box[axis + 2], kept[axis + 2])
        return f.vmaxw(exact.sub(high, low), 0)

    both = exact.mul(shared(0), shared(1))
    ratio = ieee.divide(b, both, exact.sub(exact.add(box.area, kept.area), both))
    ratio = f.vmux(f.vgtw(f.vminw(box.area, kept.area), 0), ratio, 0)
    is_above = b.vgtw(_FLOATS.rising(b, ratio), _FLOATS.rising(b, limit))
    return f.vmux(b.pred_and_n(is_above, f.is_nan(ratio)), OVERLAPS, APART)


class Screen:
    """``I / (A + B - I) > t`` is ``I - s * B > s * A``, where ``s = t / (1 + t)``.

    ``s * B`` is a box's *share*, and the left side is a kept box's *excess*.
    """

    def __init__(self, b: Builder, limit: Expr) -> None:
        self.b, self.f, self.floats = b, Fixed(b), Floats(b)
        self.factor = ieee.divide(b, limit, ieee.Ieee(b).add(limit, 1.0))
        self.limit = limit

    def share(self, box: Box) -> Expr:
        return self.floats.mul(self.f.vmaxw(box.area, 0), self.factor)

    def reach(self, box: Box) -> Expr:
        """The greatest magnitude among a box's coordinates."""
        return functools.reduce(self.b.vmaxw, map(self.f.magnitude, box[:4]))

    def excess(self, box: Box, kept: Box, kept_share: Expr) -> Expr:
        floats = self.floats

        def shared(axis: int) -> Expr:
            low, high = floats.max(box[axis], kept[axis]), floats.min(box[axis + 2], kept[axis + 2])
            return floats.max(floats.sub(high, low), 0.0)

        return floats.sub(floats.mul(shared(0), shared(1)), kept_share)

    def verdicts(self, box: Box, excess: Expr, farthest: Expr) -> Expr:
        """``farthest`` is the greatest ``reach`` of any box so far, which qfloat may not hold.

        An intersection lies within the new box, so that box's size and reach bound its error.
        """
        b, f, floats = self.b, self.f, self.floats
        height, width = (f.magnitude(floats.sub(box[i + 2], box[i])) for i in (0, 1))
        side_error = floats.mul(self.reach(box), _ERROR)
        sides = floats.add(floats.add(height, width), side_error)
        margin, gap = floats.mul_add(side_error, sides, _NOISE), floats.sub(excess, self.share(box))
        is_clear = b.vgtw(f.magnitude(gap), margin)
        # Without its sign, a negative limit is huge.
        is_unfit = f.vgtuw_or(f.vgtw(farthest, OPERAND_LIMIT), self.limit, 1.0)
        verdicts = f.vmux(f.negative(gap), APART, OVERLAPS)
        return f.vmux(b.pred_and_n(is_clear, is_unfit), verdicts, IN_DOUBT)
