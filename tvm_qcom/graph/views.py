"""What a chain of transposes and reshapes does to a tensor, without doing it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder


class Run(NamedTuple):
    """``size`` elements of the base, which lie ``stride`` elements apart."""

    size: int
    stride: int


@dataclass(frozen=True)
class View:
    """The elements of ``base`` in another arrangement.

    Each axis is a nest of runs, outermost first. For a base of shape (2, 3, 4):

    ========================= ============================================
    the base itself           (Run(2, 12),), (Run(3, 4),), (Run(4, 1),)
    transposed by (2, 0, 1)   (Run(4, 1),), (Run(2, 12),), (Run(3, 4),)
    that, reshaped to (8, 3)  (Run(4, 1), Run(2, 12)), (Run(3, 4),)
    ========================= ============================================

    An axis of size 1 has no run. ``order`` lists the axes as they best match the base's memory,
    and ``name`` is that of the last node in the chain.
    """

    base: Tensor
    axes: tuple[tuple[Run, ...], ...]
    order: tuple[int, ...]
    name: str = ""

    @classmethod
    def of(cls, base: Tensor) -> "View":
        axes = tuple(
            (Run(size, math.prod(base.shape[axis + 1 :])),) if size > 1 else ()
            for axis, size in enumerate(base.shape)
        )
        return cls(base, axes, tuple(range(len(axes))))

    def runs(self, order: Iterable[int]) -> list[Run]:
        """The runs of the given axes, with neighbours in memory joined."""
        joined: list[Run] = []
        for size, stride in (run for axis in order for run in self.axes[axis]):
            if joined and joined[-1].stride == size * stride:
                size *= joined.pop().size
            joined.append(Run(size, stride))
        return joined

    def shape(self, order: Iterable[int]) -> tuple[int, ...]:
        return tuple(math.prod(run.size for run in self.axes[axis]) for axis in order)

    @property
    def is_transposition(self) -> bool:
        """Whether the base is the view with its axes in ``order``."""
        return len(self.runs(self.order)) <= 1 and self.shape(self.order) == self.base.shape

    def with_leading_axes(self, count: int) -> "View":
        """The view with that many more axes of size 1 in front, as broadcasting adds them."""
        order = (*range(count), *(axis + count for axis in self.order))
        return replace(self, axes=((),) * count + self.axes, order=order)

    def transposed(self, perm: Sequence[int]) -> "View":
        order = tuple(perm.index(axis) for axis in self.order)
        return replace(self, axes=tuple(self.axes[axis] for axis in perm), order=order)

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """Each new axis takes the next runs, and may split the last. None if that is not even."""
        runs, axes = self.runs(range(len(self.axes))), []
        for size in shape:
            taken = []
            while size > 1:
                run = runs.pop(0)
                part = min(run.size, size)
                if max(run.size, size) % part:
                    return None
                rest = run.size // part
                taken.append(Run(part, run.stride * rest))
                if rest > 1:
                    runs.insert(0, Run(rest, run.stride))
                size //= part
            axes.append(tuple(taken))

        def main_stride(axis: int) -> float:
            """That of the axis's longest run. An axis of size 1 counts as the outermost."""
            return max(axes[axis]).stride if axes[axis] else math.inf

        order = sorted(range(len(axes)), key=main_stride, reverse=True)
        return replace(self, axes=tuple(axes), order=tuple(order))

    def realize(self, b: Builder, order: Sequence[int]) -> Tensor:
        """A tensor with the view's axes in the given order, by one transpose at most."""
        runs = self.runs(order)
        if len(runs) <= 1:
            return b.reshape(self.base, self.shape(order))
        if self.is_transposition:
            return b.transpose(self.base, [self.order.index(axis) for axis in order])
        # Give each run an axis of its own, put those in order, and join them again.
        stored = sorted(runs, key=lambda run: -run.stride)
        split = b.reshape(self.base, [run.size for run in stored])
        return b.reshape(b.transpose(split, list(map(stored.index, runs))), self.shape(order))
