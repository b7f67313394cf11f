"""A shape, or a few other integers, that depend on how many rows of a padded tensor are real.

Exporters compute a reshape's target, the k of a ``TopK`` and the widths of a ``Pad`` from that
number. So such a value is worked out at compile time for a few *trials* of it. The ops that may do
so only move, add and take minima, so the trials show whether an entry is that number itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Tensor

MOVES = ("Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
"""Only their first operand may vary."""
COMBINATIONS = ("Add", "Concat", "Min", "ReduceMin", "Sub", "Where")


def trials(is_real: Tensor) -> list[int]:
    """The numbers of real rows that are tried, from none to all."""
    most = is_real.size
    return sorted({0, 1, most // 2, most - 1, most})


class Sizes(NamedTuple):
    tried: Sequence[np.ndarray]
    """The value in each of the ``trials``."""
    is_real: Tensor

    @property
    def full(self) -> np.ndarray:
        """The value when no row is padding."""
        return self.tried[-1]

    @property
    def varies(self) -> np.ndarray:
        return np.any([value != self.full for value in self.tried], 0)

    def capacity(self) -> int | None:
        """If each entry that varies counts the real rows among the first so many, that number."""
        most = int(self.full[self.varies].max())
        pairs = zip(trials(self.is_real), self.tried, strict=True)
        counts = all((value[self.varies] == min(count, most)).all() for count, value in pairs)
        return most if counts else None

    def fills_up(self, capacity: int) -> bool:
        """Whether what varies, plus the real rows among the first ``capacity``, is constant."""
        pairs = zip(trials(self.is_real), self.tried, strict=True)
        sums = [value[self.varies] + min(count, capacity) for count, value in pairs]
        return bool(np.ptp(sums) == 0)
