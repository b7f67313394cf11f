"""The op ``resample`` on floats, in the lines of ``resize/resample.py``.

Tile: up to four vectors of a line, which share the splat of each weight. Each tap of a vector is a
load and a product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import accumulate
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.family import floats_for
from tvm_qcom.schedules.hexagon.qfloat.weighted import SamplingFamily, weighted_sum
from tvm_qcom.schedules.hexagon.resize.resample import (
    Lines,
    each_line,
    padded_taps,
    prepare_lines,
    with_long_lines,
)
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div

_TILE = 4
_MOST_UNROLLED_TAPS = 8


class _Spec(NamedTuple):
    lines: Lines
    group: int
    """The taps of one turn of the inner loop."""
    arithmetic: Arithmetic


class Resample(SamplingFamily):
    name = "qfloat_resample"
    ops = ("resample",)

    def rewrite(self, node: Node) -> list[Node] | None:
        return with_long_lines(node)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        taps, arithmetic = node.inputs[1].shape[0], node.fusion.floats.arithmetic
        turns = ceil_div(taps, _MOST_UNROLLED_TAPS) if arithmetic is Arithmetic.QFLOAT else taps
        group = ceil_div(taps, turns)
        lines, reads, writes = prepare_lines(node, *padded_taps(node, group), program)
        program.launch(Kernel(qfloat_resample, _Spec(lines, group, arithmetic)), reads, writes)


def qfloat_resample(spec: _Spec) -> Any:
    b, (lines, group, arithmetic) = Builder(), spec
    x, table, y = b.buffers("x", "table", "y")
    floats, tile = floats_for(b, arithmetic), min(_TILE, lines.vectors)
    with (
        each_line(b, lines, x, table) as (first, entry, result),
        b.loop(ceil_div(lines.vectors, tile)) as turn,
    ):
        vector = b.clamp(turn * tile, None, lines.vectors - tile)  # The last tile may overlap.

        def add_group(index: Expr, totals: Sequence[Expr]) -> list[Expr]:
            taps = []
            for at in (entry + (index * group + i) * 4 for i in range(group)):
                offset = b.let((first + vector + b.load(table, at, "int32")) * VECTOR)
                taps.append((offset, b.splat(b.load(table, at + 4 * lines.taps, "int32"))))
            return [
                weighted_sum(floats, ((b.load(x, at + i * VECTOR), w) for at, w in taps), total)
                for i, total in enumerate(totals)
            ]

        starts = [None if lines.taps == group else b.splat(0)] * tile
        for i, total in enumerate(accumulate(b, lines.taps // group, starts, add_group, 1)):
            b.store(y, (result + vector + i) * VECTOR, total)
    return b.finish()
