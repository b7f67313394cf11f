"""Estimates the bytes that each step moves between DRAM and L2.

L2 is modelled as a write-back cache of pages that evicts the least recently used. A step goes once
through all its buffers at the same pace: the schedules tile so that what they read twice is still
there. Nothing is left from before the first step.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from tvm_qcom.schedules.sizes import ceil_div

_PAGE = 4096


class Access(NamedTuple):
    """Bytes that a step reads or writes, in a block of memory with the name ``block``."""

    block: Hashable
    start: int
    nbytes: int
    is_write: bool = False

    @property
    def pages(self) -> range:
        return range(self.start // _PAGE, ceil_div(self.start + self.nbytes, _PAGE))


def dram_bytes(steps: Iterable[Sequence[Access]], cache_bytes: int) -> list[int]:
    """The traffic of each step."""
    dirty: OrderedDict[tuple[Hashable, int], bool] = OrderedDict()
    moved = []
    for step in steps:
        touches = [
            (index / len(access.pages), (access.block, page), access.is_write)
            for access in step
            for index, page in enumerate(access.pages)
        ]
        transfers = 0
        for _, page, is_write in sorted(touches, key=lambda touch: touch[0]):
            transfers += page not in dirty and not is_write  # Whole lines are written unread.
            dirty[page] = dirty.pop(page, False) or is_write
            if len(dirty) * _PAGE > cache_bytes:
                transfers += dirty.popitem(last=False)[1]
        moved.append(transfers * _PAGE)
    return moved
