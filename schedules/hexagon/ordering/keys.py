"""Values of any type as vectors of 32 keys, which are int32: see ``graph.definitions.ordering``."""

from typing import NamedTuple

import numpy as np

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import SUFFIX
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import INFINITY, MAGNITUDE, SIGN
from tvm_qcom.schedules.program import Buffer

LANES = VECTOR // 4
WORST_KEY = -(2**31)
"""Only a 32-bit integer can have it. It fills the lanes that have no value."""
TYPES = (*SUFFIX, "uint32", "float16", "float32")
_INFINITIES = {"float32": INFINITY, "float16": 0x7C00 << 16}
"""A float16 is compared as the high half of a word."""


def lane_numbers(program: HexagonProgram) -> Buffer:
    """A vector that has 0 to 31 in its lanes."""
    return program.constant(np.arange(LANES, dtype=np.int32))


class Order(NamedTuple):
    """A type, and whether its largest values come first.

    A key is made in two steps, so that a kernel can leave the second until it has picked the best
    of many values.
    """

    dtype: str
    largest: bool = True

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def keys(self, b: Builder, items: Expr) -> Expr:
        """Those of the first 32 items of a vector."""
        return self.finish(b, self.rising(b, items))

    def rising(self, b: Builder, items: Expr) -> Expr:
        """Words that rise as the first 32 items do. NaNs are on top, but are not yet all equal."""
        words = self._widened(b, items)
        if self.dtype not in _INFINITIES:
            return b.vxor(words, b.lvsplatw(SIGN)) if self.dtype == "uint32" else words
        # As signed words, the floats from -0 to -inf are the lowest. Negative NaNs follow them.
        is_negative = b.vgtw(b.lvsplatw(SIGN + _INFINITIES[self.dtype] + 1), words)
        minus_size = b.vsubw(b.lvsplatw(SIGN), words)
        return b.vmux(is_negative, minus_size, b.vand(words, b.lvsplatw(MAGNITUDE)))

    def better(self, b: Builder, first: Expr, second: Expr) -> Expr:
        """Of two results of ``rising``."""
        return b.vmaxw(first, second) if self.largest else b.vminw(first, second)

    def finish(self, b: Builder, rising: Expr) -> Expr:
        if self.dtype in _INFINITIES:
            rising = b.vminw(rising, b.lvsplatw(_INFINITIES[self.dtype] + 1))
        return rising if self.largest else b.vnot(rising)

    def _widened(self, b: Builder, items: Expr) -> Expr:
        if self.itemsize == 4:
            return items
        if self.dtype == "float16":
            return b.interleave(b.splat(0), items, 2)[0]
        is_signed = self.dtype.startswith("int")
        if self.itemsize == 1:
            items = b.lo(b.vunpackb(items) if is_signed else b.vunpackub(items))
        return b.lo(b.vunpackh(items) if is_signed else b.vunpackuh(items))
