"""Gathers of rows that are at most half a vector long, such as single values.

Layout: plain. The table is ``[outer, size, row]``, and the result ``[outer, picks, row]``.

Tile: a task turns 128 indices into byte offsets, in vectors. It then collects the rows into a
register, at two packets each, and stores that when it is full.
"""

import math
from typing import Any, NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import AxisAttrs
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon import moves
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.indexed.collect import collect
from tvm_qcom.schedules.hexagon.lanes import load_vectors, power_of_two, resize_items
from tvm_qcom.schedules.hexagon.layout import plain
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div

ROW_PACKETS = 2.5
"""For each row, with its share of the offsets and the stores."""
_BLOCK = 128
"""The indices of a task. With rows of one byte, they fill a vector."""
_MOST_PLANNED_PICKS = 1024
"""A move can plan so many constant picks as one pattern, however small and irregular they are."""
_MANY_TABLES, _FEW_INDICES = 8, 32
"""With both, a move is faster: it has one loop over all the tables for each index."""


class Shape(NamedTuple):
    outer: int
    size: int
    picks: int
    row_bytes: int
    index_type: str
    index_bytes: int

    @classmethod
    def of(cls, node: Node) -> "Shape":
        x, indices = node.inputs
        axis = node.attrs_as(AxisAttrs).axis % len(x.shape)
        outer, row_bytes = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]) * x.itemsize
        return cls(outer, x.shape[axis], indices.size, row_bytes, indices.dtype, indices.itemsize)


def picks_short_rows(node: Node) -> bool:
    """Whether a gather takes short rows, in no pattern that the compiler could plan as a move."""
    if not node.output.size or Shape.of(node).row_bytes > VECTOR // 2:
        return False
    if (picks := node.inputs[1].data) is None:
        return True
    if picks.size <= _MOST_PLANNED_PICKS:
        return False
    axes, _ = moves.simplify([moves.Axis(picks.size, 1, 1, tuple(picks.ravel().tolist()))])
    return any(axis.size > _MOST_PLANNED_PICKS and not axis.regular for axis in axes)


class Gather(HexagonFamily[NoKnobs]):
    name = "gather"
    ops = ("gather",)

    def applies(self, node: Node) -> bool:
        shape = Shape.of(node)
        suits_a_move = shape.outer >= _MANY_TABLES and shape.picks < _FEW_INDICES
        return not suits_a_move and picks_short_rows(node)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        reads = [program.read(tensor, plain(tensor)) for tensor in node.inputs]
        result = program.write(node.output, plain(node.output))
        program.launch(Kernel(gather, Shape.of(node)), reads, [result])


def gather(shape: Shape) -> Any:
    b, (outer, size, count, row_bytes, index_type, index_bytes) = Builder(), shape
    x, indices, y = b.buffers("x", "indices", "y")
    offsets, blocks = b.scratch(4 * _BLOCK, vtcm=False), ceil_div(count, _BLOCK)
    # The rows that share a register. A power of two divides a block.
    group = min(power_of_two(VECTOR // row_bytes + 1) // 2, power_of_two(count))
    group_bytes, block_bytes = group * row_bytes, _BLOCK * index_bytes
    fills_vectors = group_bytes == VECTOR and (outer == 1 or count % group == 0)

    def start(task: Any) -> Any:
        return b.divmod(task, blocks)[1] * block_bytes

    stream = Stream(indices, count * index_bytes, start, block_bytes, passes=outer)
    with tasks_for(b, outer * blocks, outer * count * ROW_PACKETS, [stream]) as task:
        table, block = b.divmod(task, blocks)
        given = load_vectors(b, indices, index_bytes, block * index_bytes)
        for i, index in enumerate(resize_items(b, given, index_type, 4)):
            index = b.vaddw(index, b.vand(b.vasrw(index, 31), b.splat(size)))
            index = b.vminw(b.vmaxw(index, b.splat(0)), b.splat(size - 1))
            table_start = b.lvsplatw(table * (size * row_bytes))
            b.store(offsets, i * VECTOR, b.vmpyiwub_acc(table_start, index, row_bytes * 0x01010101))
        left = b.clamp(count - block * _BLOCK, 1, _BLOCK)
        with b.loop(b.divmod(left + group - 1, group)[0]) as turn:
            rows = collect(b, x, offsets, turn * group, group, row_bytes)
            if fills_vectors:
                first = table * (count // group) + block * (_BLOCK // group)
                b.store(y, (first + turn) * VECTOR, rows)
            else:
                used = b.first_bytes(b.clamp(left - turn * group, None, group) * row_bytes)
                at = b.let((table * count + block * _BLOCK + turn * group) * row_bytes)
                b.store_anywhere(y, at, rows, b.vandqrt(used, -1))
    return b.finish()
