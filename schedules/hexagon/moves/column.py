"""Writes one column of a table at a position that arrives at run time, as a key cache needs.

The table's lines are whole vectors, so each item goes to the same lanes of its vector. One mask
then serves them all, and an item costs a rotation and a masked store, in one packet.
"""

import math
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder
from tvm_qcom.schedules.hexagon.prefetch import LONGEST_STRIDE

_MOST_UNROLLED = 16


class Column(NamedTuple):
    lines: int
    line_bytes: int
    columns: int
    itemsize: int


def write_column(spec: Column) -> tirx.PrimFunc:
    """A position outside the table takes its nearest column."""
    b = Builder()
    items, position, table = b.buffers("items", "position", "table")
    column = b.clamp(b.load(position, 0, "int32"), 0, spec.columns - 1)
    vector, offset = b.divmod(column * spec.itemsize, VECTOR)
    if max(spec.line_bytes, spec.lines) <= LONGEST_STRIDE:  # A masked store needs the old bytes.
        b.l2fetch(table, vector * VECTOR, VECTOR, spec.lines, spec.line_bytes)
    mask = b.pred_and_n(b.first_bytes(offset + spec.itemsize), b.pred_scalar2(offset))
    unroll = math.gcd(spec.lines, _MOST_UNROLLED)
    place = b.cell(vector * VECTOR)
    with b.loop(spec.lines // unroll) as turn:
        run = b.vror(b.load(items, turn * unroll * spec.itemsize), VECTOR - offset)
        for i in range(unroll):
            b.store_masked(table, place.get(), b.vror(run, i * spec.itemsize), mask)
            place.set(place.get() + spec.line_bytes)
    return b.finish()
