"""Brings a tensor into the form that a kernel needs, for an op that works along one axis.

Such a tensor is seen as ``[outer, size, inner]``, and a *line* is the ``size`` values that are
worked on together. A kernel takes lines that lie side by side, one in each lane, or as rows.
"""

import math
from typing import NamedTuple

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.builder import Builder
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.movement import Move
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import deliver
from tvm_qcom.schedules.program import Buffer
from tvm_qcom.schedules.sizes import ceil_div

TRANSPOSE_PACKETS = 5
"""For each vector of 32-bit items: see ``moves.tiles.Tiling.packets``, and one for its padding."""


class Source(NamedTuple):
    """Where a kernel finds a tensor. The stride of an axis of one index is zero."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    nbytes: int


def vectors_across(shape: tuple[int, int, int], lanes: int) -> tuple[int, bool]:
    """How many vectors hold one value of each line, and whether that takes a transpose.

    One pays if it saves over half of them.
    """
    outer, _, inner = shape
    as_given, packed = outer * ceil_div(inner, lanes), ceil_div(outer * inner, lanes)
    return (packed, True) if 2 * packed < as_given else (as_given, False)


class Mover(Builder):
    """A builder of moves, which launches each at once as a part of the node being lowered."""

    def __init__(self, program: HexagonProgram) -> None:
        super().__init__()
        self.program = program

    def append(self, node: Node) -> Tensor:
        Move().lower(node, NoKnobs(), self.program)
        return node.output

    def read(self, x: Tensor) -> tuple[Buffer, Source]:
        buffer, layout = self.program.read_padded(x)
        steps = zip(x.shape, layout.strides(x.itemsize), strict=True)
        strides = tuple(stride * (size > 1) for size, stride in steps)
        return buffer, Source(x.shape, x.dtype, strides, buffer.nbytes)

    def held_in(self, buffer: Buffer, shape: tuple[int, ...], dtype: str) -> Tensor:
        """The tensor that a kernel has written, with its last axis padded to fill the buffer."""
        x, pitch = self.tensor(shape, dtype), buffer.nbytes // math.prod(shape[:-1])
        strides = [pitch * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1)]
        deliver(self.program, x, buffer, [*strides, x.itemsize])
        return x

    def finish(self, x: Tensor, output: Tensor) -> None:
        """Make a tensor the node's output, which may have another shape."""
        self.append(Node("reshape", [x], [output]))

    def as_rows(self, x: Tensor) -> Tensor:
        """From ``[outer, size, inner]`` to ``[lines, size]``."""
        return self.reshape(self.transpose(x, (0, 2, 1)), (-1, x.shape[1]))

    def from_rows(self, rows: Tensor, like: Tensor) -> Tensor:
        """Undo ``as_rows(like)``, for lines that may have another size."""
        return self.transpose(self.reshape(rows, (like.shape[0], like.shape[2], -1)), (0, 2, 1))

    def side_by_side(self, x: Tensor) -> Tensor:
        """From ``[outer, size, inner]`` to ``[1, size, lines]``."""
        return self.reshape(self.transpose(x, (1, 0, 2)), (1, x.shape[1], -1))

    def from_side_by_side(self, lines: Tensor, like: Tensor) -> Tensor:
        """Undo ``side_by_side(like)``, for lines that may have another size."""
        return self.transpose(self.reshape(lines, (-1, like.shape[0], like.shape[2])), (1, 0, 2))
