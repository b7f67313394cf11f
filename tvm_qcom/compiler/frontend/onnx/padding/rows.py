"""A tensor whose last rows may be padding."""

import math
from typing import NamedTuple

import numpy as np

from tvm_qcom.compiler.frontend.layers import scans
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder


def marker(dtype: str) -> np.ndarray:
    """What padding holds: NaN, False, or an integer with all its bits set."""
    kind = np.dtype(dtype).kind
    return np.array({"f": math.nan, "b": False}.get(kind, -1)).astype(dtype)


class Rows(NamedTuple):
    values: Tensor
    """Its padding holds what some real row could."""
    axis: int
    is_real: Tensor
    """A flag for each row of the tensor that it stems from, of which it may have only the first."""

    @property
    def capacity(self) -> int:
        return self.values.shape[self.axis]

    def flags(self, b: Builder) -> Tensor:
        """One for each of its own rows."""
        return b.slice(self.is_real, {0: slice(self.capacity)})

    def real_count(self, b: Builder) -> Tensor:
        """On Hexagon, a running sum of int32 is vector code and a sum is not."""
        totals = scans.scan(b, "cumsum", b.cast(self.flags(b), "int32"), 0)
        return b.gather(totals, b.constant(-1, "int32"), 0)

    def filled(self, b: Builder, value: np.ndarray | float) -> Tensor:
        """The tensor with one value in all its padding."""
        x, later_axes = self.values, len(self.values.shape) - 1 - self.axis
        flags = b.reshape(self.flags(b), (-1, *(1,) * later_axes))
        return b.select(flags, x, b.constant(value, x.dtype, x.quant))
