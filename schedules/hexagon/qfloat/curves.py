"""A smooth function of floats whose result is quantized to 8 bits, such as a transformer's GELU.

The float function takes about 45 packets a vector, for digits that the quantization then drops.
Here the two are one curve of ``parabolas``, over the range in which the level changes.

The curve is tried on every place at compile time, and is used only if it is within ``_TOLERANCE``
of the function. So a result is the float function's, or one level off if that is close to a tie.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, fixed_point, functions
from tvm_qcom.graph.attributes import UnaryAttrs
from tvm_qcom.graph.function_traits import Trait, has_trait
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.flat import Plan, Step
from tvm_qcom.schedules.hexagon.qfloat import parabolas

_TOLERANCE = 1 / 16
"""In levels."""
_LEVEL_BITS = 6
"""The bits of fraction of a level, which leave room for the levels from -512 to 511."""
_OPERANDS = np.geomspace(2.0**-12, 2.0**126, 9000)
"""Where the range is searched for, with either sign, in steps of 1%."""


class Parabolas(NamedTuple):
    dtype: str
    packets: int = 24

    def start(self, b: Builder, constants: Any) -> Step:
        curve = parabolas.Curve(b, constants)
        narrow = b.vasrhbrndsat if self.dtype == "int8" else b.vasrhubrndsat

        def step(x: Sequence[Expr]) -> Sequence[Expr]:
            even, odd = curve.values(list(map(curve.raised, x)))
            return [b.vdealb(b.vdealb(narrow(odd, even, _LEVEL_BITS)))]

        return step


def plan(node: Node) -> Plan | None:
    """For a unary node from finite float32 values to 8 bits, if its function is smooth enough."""
    (x, *_), y = node.inputs, node.output
    is_smooth = node.op == "unary" and has_trait(node, Trait.TRANSCENDENTAL)
    is_finite = node.fusion.floats.arithmetic is Arithmetic.QFLOAT
    if not (is_smooth and is_finite and x.dtype == "float32"):
        return None
    if not y.is_8_bit or y.channel_axis is not None:
        return None
    constants = _fit(node.attrs_as(UnaryAttrs), y.scale, y.zero_point, y.dtype)
    return None if constants is None else Plan(Parabolas(y.dtype), constants, [x])


@functools.lru_cache(64)
def _fit(attrs: UnaryAttrs, scale: float, zero_point: int, dtype: str) -> np.ndarray | None:
    """The kernel's constants, or None if the parabolas are too far from the function."""
    ends = fixed_point.limits(dtype)

    def levels(x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return functions.IN_NUMPY[attrs.fn](x, attrs.alpha) / scale + zero_point

    if (changing := _changing_range(lambda x: levels(x).clip(*ends))) is None:
        return None
    operands = parabolas.Range(*changing)
    edges, most = levels(operands.edges()), 2 ** (15 - _LEVEL_BITS) - 1
    if not operands.is_usable or not (np.abs(parabolas.middles(edges)) < most).all():
        return None
    fitted = parabolas.fit(edges * 2**_LEVEL_BITS)
    ours = (parabolas.evaluate(fitted) / 2**_LEVEL_BITS).clip(*ends)
    if max(np.abs(ours - side.clip(*ends)).max() for side in (edges[:-1], edges[1:])) > _TOLERANCE:
        return None
    return operands.constants(fitted)


def _changing_range(levels: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float] | None:
    """The operands outside which a function stays within a small part of a level of its ends."""
    x = np.concatenate([-_OPERANDS[::-1], _OPERANDS])
    y = levels(x)
    after_start, before_end = (
        np.flatnonzero(~(np.abs(y - y[end]) < _TOLERANCE / 4)) for end in (0, -1)
    )
    if not (np.isfinite(y).all() and after_start.size):
        return None
    return float(np.float32(x[after_start[0] - 1])), float(np.float32(x[before_end[-1] + 1]))
