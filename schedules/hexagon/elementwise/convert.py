"""Casts, clips and requantization of wider integers, and quantization of floats.

All of it is integer arithmetic, which is exact and which every HVX has. The quotient of a float's
magnitude is estimated from below and from above. Where the two round differently, the float is a
few units in the last place from the one at which the result changes, so the low byte of that one,
from a table, decides. That takes about 25 packets for 128 values.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Quant, Tensor, fixed_point
from tvm_qcom.graph.arithmetic import requantize_multipliers
from tvm_qcom.graph.attributes import QuantizeAttrs, RoundingAttrs
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Knobs, Plan, Step
from tvm_qcom.schedules.hexagon.elementwise.table import Clip
from tvm_qcom.schedules.hexagon.faults import bits_of
from tvm_qcom.schedules.hexagon.lanes import (
    SUFFIX,
    high_multiply,
    load_vectors,
    look_up,
    pack_table,
    resize_items,
)
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.requantize import FromMagnitudes, Rescale, Stored, splats
from tvm_qcom.targets import Target

_INFINITY = 0x7F800000
_MANTISSA_BITS = 23
_FRACTION_BITS = 23
"""Those of a quotient, whose 8 other bits count levels."""
_SURE_BITS = 19
"""Both estimates are off by about ``2**-19`` of the quotient: four times its rounding errors, and
at most 40 units in the last place of the float, so that a byte can tell the side."""
_MOST_LEVELS = 255.25
"""Greater floats count as this one, which saturates and is far from any change of result."""
_LEAST_SCALE = 2.0**-100


class Resized(NamedTuple):
    dtype: str
    itemsize: int
    packets: int = 6

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        return lambda x: resize_items(b, x, self.dtype, self.itemsize)


class Cast(Flat):
    name = "cast"
    ops = ("cast",)

    def applies(self, node: Node) -> bool:
        x, out = node.inputs[0], node.output
        integers = "int" in out.dtype and ("int" in x.dtype or x.dtype == "bool")
        return x.dtype == out.dtype or (integers and max(x.itemsize, out.itemsize) > 1)

    def plan(self, node: Node) -> Plan:
        formula = Resized(node.inputs[0].dtype, node.output.itemsize)
        return Plan(formula, NO_CONSTANTS, node.inputs)

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        x, layout = node.inputs[0], program.layout(node.inputs[0])
        if x.itemsize == node.output.itemsize:
            program.alias(node.output, layout, program.read(x, layout))
        else:
            super().lower(node, knobs, program)


class WideClip(Flat):
    name = "clip"
    ops = ("clip",)

    def applies(self, node: Node) -> bool:
        return node.output.dtype in SUFFIX and node.output.dtype == node.inputs[0].dtype

    def plan(self, node: Node) -> Plan:
        bounds = np.array(fixed_point.output_range(node), node.output.dtype)
        return Plan(Clip(node.output.dtype), splats(bounds), node.inputs)


class Rescaled(NamedTuple):
    """The operands after the first are its zero points, then the multiplier's constants."""

    dtype: str
    itemsize: int
    rescale: Rescale
    packets: int = 24

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        zero_point, low, high = load_vectors(b, constants, 3)

        def word(x: Expr, centre: Expr, *factors: Expr) -> Expr:
            scaled = self.rescale.apply(b, b.vsubwsat(x, centre), factors)
            return b.vminw(b.vmaxw(b.vaddw(scaled, zero_point), low), high)

        def step(x: Sequence[Expr], *rest: Sequence[Expr]) -> Sequence[Expr]:
            words = list(map(word, resize_items(b, x, self.dtype, 4), *rest))
            return resize_items(b, words, "int32", self.itemsize)

        return step


class Requantize(Flat):
    name = "requantize"
    ops = ("requantize",)

    def applies(self, node: Node) -> bool:
        return node.inputs[0].dtype in SUFFIX and node.output.itemsize <= 2

    def refusal(self, node: Node, target: Target) -> str | None:
        x = node.inputs[0]
        if x.channel_axis is not None and x.channel_axis % len(x.shape) < len(x.shape) - 1:
            return "its scales vary along an axis other than the last"
        return None

    def plan(self, node: Node) -> Plan:
        x, out = node.inputs[0], node.output
        split = fixed_point.split_multiplier(requantize_multipliers(node))
        rounding = node.attrs_as(RoundingAttrs).rounding
        rescale, factors = Rescale.plan(*split, rounding, Stored.of(node).has_negatives)
        centres = x.zero_points.astype(np.int32)
        constants = splats(np.array([out.zero_point, *fixed_point.output_range(node)], np.int32))
        return Plan(Rescaled(x.dtype, out.itemsize, rescale), constants, [x, centres, *factors])


class Thresholds(NamedTuple):
    result: FromMagnitudes
    negatives: bool
    """If False, negative floats are all stored as zero is."""
    truncates: bool
    packets: int = 25

    def start(self, b: Builder, constants: tirx.Buffer) -> Step:
        *table, inverse, least, most = load_vectors(b, constants, 5)
        last = load_vectors(b, constants, self.result.constants, 5)
        zero, sizes, one = map(b.splat, (0, 2**31 - 1, 1 << _MANTISSA_BITS))
        fraction = b.splat((1 << _MANTISSA_BITS) - 1)
        narrow = b.vasrhubsat if self.truncates else b.vasrhubrndsat

        def estimates(bits: Expr) -> tuple[Expr, Expr]:
            """The two quotients, in fixed point."""
            size = b.vand(bits, sizes) if self.negatives else b.vmaxw(bits, zero)
            size = b.vminw(b.vsubuwsat(size, least), most)  # Its exponent counts from ``least``.
            product = high_multiply(b, b.vor(b.vand(size, fraction), one), inverse)
            low = b.vaslwv(product, b.vasrw(size, _MANTISSA_BITS))
            return low, b.vaddw(low, b.vasrw(low, _SURE_BITS - 1))

        # Bytes are taken from the four vectors in turns, and dealt into their order at the end.
        def high_halves(words: Sequence[Expr]) -> list[Expr]:
            return [b.vshufoh(words[i + 2], words[i]) for i in (1, 0)]

        def step(x: Sequence[Expr]) -> Sequence[Expr]:
            quotients = zip(*map(estimates, x), strict=True)
            low, high = (narrow(*high_halves(words), _FRACTION_BITS - 16) for words in quotients)
            low_bytes = b.vshuffeb(b.vshufeh(x[3], x[1]), b.vshufeh(x[2], x[0]))
            is_past = b.vgtb(b.vsubb(low_bytes, look_up(b, low, table)), zero)
            is_negative = b.vgtb(zero, b.vshuffob(*high_halves(x))) if self.negatives else None
            stored = self.result.apply(b, b.vmux(is_past, high, low), is_negative, last)
            return [b.vdealb(b.vdealb(stored))]

        return step


def _last_floats(levels: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The bits of the greatest float that has at most each of 256 levels, by bisection."""
    low, high = np.zeros(256, np.int64), np.full(256, _INFINITY + 1)
    for _ in range(31):
        middle = (low + high) // 2
        below = levels(middle.astype(np.uint32).view(np.float32)) <= np.arange(256)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low


class Quantize(Flat):
    name = "quantize"
    ops = ("quantize", "cast")

    def applies(self, node: Node) -> bool:
        return node.inputs[0].dtype == "float32" and node.output.is_8_bit

    def refusal(self, node: Node, target: Target) -> str | None:
        out = node.output
        if out.channel_axis is not None:
            return "it has a scale for each channel"
        return None if out.scale > _LEAST_SCALE else "its scale is too small"

    def plan(self, node: Node) -> Plan:
        casts, stored = node.op == "cast", Stored.of(node)
        scale = 1.0 if casts else node.output.scale
        if casts:
            stored = stored._replace(zero_point=0)

        def levels(sizes: np.ndarray) -> np.ndarray:
            ties = node.attrs.ties if isinstance(node.attrs, QuantizeAttrs) else "away"
            unsigned = Tensor("", (), "uint8", Quant((scale,), (0,)))
            with np.errstate(all="ignore"):
                return np.trunc(sizes) if casts else fixed_point.quantize(sizes, unsigned, ties)

        # A mantissa times the Q31 ``inverse`` is the quotient of a float with the exponent of
        # ``least``, an eighth of ``2**exponent``. So ``least`` itself is at most a quarter level.
        fraction, exponent = math.frexp(scale)
        inverse = round(2**31 / 8 / fraction * (1 - 2.0**-_SURE_BITS))
        eighth = bits_of(1 / 8, "float32")
        least = eighth + (exponent << _MANTISSA_BITS)
        most = bits_of(_MOST_LEVELS * fraction, "float32") - eighth
        result, last = FromMagnitudes.plan(stored)
        table = pack_table(_last_floats(levels).astype(np.uint8)).view(np.int32)
        constants = [table, splats(np.array([inverse, least, most], np.int32)), last]
        formula = Thresholds(result, stored.has_negatives, casts)
        return Plan(formula, np.concatenate(constants), node.inputs)
