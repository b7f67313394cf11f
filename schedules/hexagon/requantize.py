"""Scales 32-bit sums and narrows them to bytes, with the roundings of ``graph.fixed_point``.

A 32 by 32-bit product takes both multipliers for two packets, so 128 outputs take eight packets,
and everything else fits in the slots beside them. The right shift stops one bit short, giving a
*doubled* value. That last bit is rounded away on 16-bit lanes, by the instruction that also adds
the zero point.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import Bounds, Rounding
from tvm_qcom.graph.fixed_point import limits, stored_range
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import extreme, unsigned_bytes


class Stored(NamedTuple):
    """The integers that a result is stored as."""

    dtype: str
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(cls, node: Node) -> "Stored":
        return cls.within(node.output, node.clamp)

    @classmethod
    def within(cls, tensor: Tensor, clamp: Bounds | None) -> "Stored":
        return cls(tensor.dtype, tensor.zero_point, *stored_range(tensor.dtype, clamp))

    @property
    def has_negatives(self) -> bool:
        """Whether the clamp lets values below the zero point through."""
        return self.low < self.zero_point


class Rescale(NamedTuple):
    """Which steps a multiplication needs."""

    rounding: Rounding
    negatives: bool
    """False if a clamp hides how negative results round."""
    large: bool
    """Whether some multiplier is a half or more, and so shifts its sums left first."""

    @classmethod
    def plan(
        cls,
        mantissa: ArrayLike,
        shift: ArrayLike,
        rounding: Rounding = "twice",
        negatives: bool = True,
    ) -> tuple["Rescale", np.ndarray]:
        """The steps for split multipliers, and their int32 constants, one row for each."""
        mantissa, shift = np.broadcast_arrays(np.asarray(mantissa), np.asarray(shift))
        shift = np.where(mantissa == 0, -1, shift)
        doubled_shift, is_large = shift + 1, shift >= 0
        rows = [mantissa, np.maximum(-doubled_shift, 0)]
        if is_large.any():
            left = np.clip(doubled_shift, 0, 30)
            rows += [left, (1 << (31 - left)) - 1]  # The shift, and the most that survives it.
        if is_large.any() and rounding == "twice":
            # Only a lane that shifts right rounds twice. It gets the half for the first rounding,
            # at the weight of the low product, and a mask that lets its sign through.
            rows += [np.where(is_large, 0, 1 << 14), np.where(is_large, 0, -1)]
        return cls(rounding, negatives, bool(is_large.any())), np.array(rows).astype(np.int32)

    @property
    def constants(self) -> int:
        """How many rows ``plan`` gives."""
        if not self.large:
            return 2
        return 6 if self.rounding == "twice" else 4

    def doubled(self, b: Builder, sums: Expr, constants: Sequence[Expr]) -> Expr:
        """A value ``t`` such that ``(t + 1) >> 1`` is the rounded product."""
        mantissa, right = constants[:2]
        # To round halves away from zero in one step, scale the magnitude and restore the sign.
        by_magnitude = self.rounding == "once" and self.negatives
        x = b.vabsw_sat(sums) if by_magnitude else sums
        if self.large:  # A sum that the shift would overflow saturates the output anyway.
            left, limit = constants[2:4]
            x = b.vaslwv(b.vmaxw(b.vminw(x, limit), b.vnot(limit)), left)

        # The Q31 product takes two instructions: by the mantissa's low half, and by its high half.
        # When rounding twice, one is then taken off negative values, so their halves round down.
        low = b.vmpyewuh(x, mantissa)
        if self.rounding != "twice":
            high = b.vmpyowh_sacc(low, x, mantissa)
            high = b.vxor(high, b.vasrw(sums, 31)) if by_magnitude else high
        elif self.large:
            half, rounds_twice = constants[4:6]
            high = b.vmpyowh_sacc(b.vaddw(low, half), x, mantissa)
            high = b.vaddw(high, b.vand(b.vasrw(high, 31), rounds_twice))
        else:
            high = b.vmpyowh_rnd_sacc(low, x, mantissa)
            high = b.vasrw_acc(high, high, 31) if self.negatives else high
        return b.vasrwv(high, right)

    def apply(self, b: Builder, sums: Expr, constants: Sequence[Expr]) -> Expr:
        """The rounded product, in 32-bit lanes."""
        return b.vavgwrnd(self.doubled(b, sums, constants), b.splat(0))


class Clamp(NamedTuple):
    """Which ends of an 8-bit or 16-bit type's range a node narrows."""

    dtype: str
    low: bool
    high: bool

    @classmethod
    def plan(cls, stored: Stored) -> tuple["Clamp", np.ndarray]:
        """The steps, and one constant vector for each."""
        dtype, ends = stored.dtype, (stored.low, stored.high)
        needed = [bool(end != limit) for end, limit in zip(ends, limits(dtype), strict=True)]
        return cls(dtype, *needed), splats(np.array(ends, dtype)[needed])

    @property
    def constants(self) -> int:
        return self.low + self.high

    def apply(self, b: Builder, values: Expr, constants: Sequence[Expr]) -> Expr:
        if self.low:
            values = extreme(b, "max", self.dtype, values, constants[0])
        return extreme(b, "min", self.dtype, values, constants[-1]) if self.high else values


class Narrow(NamedTuple):
    """Turns four vectors of doubled values into one of a node's stored bytes."""

    clamp: Clamp

    @classmethod
    def plan(cls, stored: Stored) -> tuple["Narrow", np.ndarray]:
        """The steps, and their constant vectors."""
        clamp, ends = Clamp.plan(stored)
        zero_point = splats(np.array([2 * stored.zero_point], np.int16))
        return cls(clamp), np.concatenate([zero_point, ends])

    @property
    def constants(self) -> int:
        return 1 + self.clamp.constants

    def apply(
        self, b: Builder, doubled: Sequence[Expr], constants: Sequence[Expr], *, dealt: bool = False
    ) -> Expr:
        """The bytes of the first vector, then of the second, and so on.

        If the four are ``dealt``, they take turns: the first gives bytes 0, 4, 8 and so on.
        """
        if not dealt:
            low, high = (self.half(b, doubled[i], doubled[i + 1], constants) for i in (0, 2))
            return self.join(b, low, high, constants)
        low, high = (b.vavghrnd(b.vsatwh(doubled[i + 2], doubled[i]), constants[0]) for i in (0, 1))
        packed = b.vasrhbsat(high, low, 0) if self.clamp.dtype == "int8" else b.vsathub(high, low)
        return self.clamp.apply(b, packed, constants[1:])

    def half(self, b: Builder, first: Expr, second: Expr, constants: Sequence[Expr]) -> Expr:
        """Two vectors of doubled values, as one of 16-bit results."""
        return b.vavghrnd(b.vpackwh_sat(second, first), constants[0])

    def join(self, b: Builder, low: Expr, high: Expr, constants: Sequence[Expr]) -> Expr:
        """Two vectors of 16-bit results, as one of clamped bytes."""
        pack = b.vpackhb_sat if self.clamp.dtype == "int8" else b.vpackhub_sat
        return self.clamp.apply(b, pack(high, low), constants[1:])


class FromMagnitudes(NamedTuple):
    """Turns bytes that are distances from the zero point into a node's stored bytes."""

    clamp: Clamp

    @classmethod
    def plan(cls, stored: Stored) -> tuple["FromMagnitudes", np.ndarray]:
        """The steps, and their constant vectors."""
        clamp, ends = Clamp.plan(stored)
        zero_point = np.array([stored.zero_point - limits(stored.dtype)[0]], np.uint8)
        return cls(clamp), np.concatenate([splats(zero_point), ends])

    @property
    def constants(self) -> int:
        return 1 + self.clamp.constants

    def apply(
        self, b: Builder, sizes: Expr, is_negative: Expr | None, constants: Sequence[Expr]
    ) -> Expr:
        """``is_negative`` is a mask, or None if no value is."""
        value = b.vaddubsat(constants[0], sizes)
        if is_negative is not None:
            value = b.vmux(is_negative, b.vsububsat(constants[0], sizes), value)
        stored = unsigned_bytes(b, value, self.clamp.dtype == "int8")  # It undoes itself.
        return self.clamp.apply(b, stored, constants[1:])


def splats(values: np.ndarray) -> np.ndarray:
    """One constant vector for each value, as rows of int32."""
    lanes = np.repeat(values.reshape(-1, 1), VECTOR // values.itemsize, axis=1)
    return lanes.view(np.int32)
