"""Top-k of any type of up to 32 bits, and the arg max and arg min that ``reductions`` leaves.

A few values of many lines are found by ``insertion``, and all others by a ``pyramid`` of sorts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon.along_axis import TRANSPOSE_PACKETS, Mover, vectors_across
from tvm_qcom.schedules.hexagon.elementwise import flat
from tvm_qcom.schedules.hexagon.elementwise.convert import Cast
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.ordering import insertion, keys, pyramid
from tvm_qcom.schedules.hexagon.ordering.keys import LANES, Order
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.lines import Ranking
from tvm_qcom.targets import Target


@dataclass(frozen=True)
class Knobs:
    group: int
    """The size of a pyramid's groups, or 0 for insertion."""


def _packets(node: Node, knobs: Knobs) -> float:
    shape, count, _ = Ranking.of(node)
    outer, size, inner = shape
    transposing = node.inputs[0].size / LANES * TRANSPOSE_PACKETS
    if knobs.group:
        return pyramid.packets(outer * inner, size, count, knobs.group) + transposing * (inner > 1)
    vectors, transposes = vectors_across(shape, LANES)
    return vectors * insertion.packets(size, count) + transposing * transposes


class TopK(HexagonFamily[Knobs]):
    name = "top_k"
    ops = ("top_k", "arg_reduce")

    def applies(self, node: Node) -> bool:
        x = node.inputs[0]
        return x.dtype in keys.TYPES and x.size > 0 and x.channel_axis is None

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        groups = (
            (*pyramid.GROUPS, 0) if Ranking.of(node).wanted <= insertion.MOST else pyramid.GROUPS
        )
        return sorted(map(Knobs, groups), key=lambda knobs: _packets(node, knobs))

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (shape, count, largest), moves, out = Ranking.of(node), Mover(program), node.output
        x = moves.reshape(node.inputs[0], shape)
        order = Order(x.dtype, largest)
        if knobs.group:
            rows = moves.as_rows(x)
            level = pyramid.Level(*moves.read(rows), order)
            found = pyramid.launch(program, level, count, knobs.group)
            places = moves.from_rows(moves.held_in(found, (rows.shape[0], count), "int32"), x)
        else:
            _, transposes = vectors_across(shape, LANES)
            lines = moves.side_by_side(x) if transposes else x
            found = insertion.launch(program, *moves.read(lines), order, count)
            places = moves.held_in(found, (lines.shape[0], count, lines.shape[2]), "int32")
            places = moves.from_side_by_side(places, x) if transposes else places
        if out.dtype == "int32":
            moves.finish(places, out)
        else:
            moves.finish(places, narrow := replace(out, dtype="int32"))
            Cast().lower(Node("cast", [narrow], [out]), flat.Knobs(unroll=1), program)
