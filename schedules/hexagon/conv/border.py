"""Surrounds images with their zero point, so that the multiplying loop has no edge cases.

Rows stay aligned: the margin before each row is whole vectors, and is also the right border of the
row above. A convolution before this one writes the rows in place. Otherwise they are copied, at one
packet for each vector, which a 3x3 layer then spends some hundreds of packets on.
"""

from typing import Any, NamedTuple

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.tasks import tasks_for

_ROW_PACKETS = 12


class Spec(NamedTuple):
    """The margin and ``row`` count vectors; ``valid`` counts the bytes of a row that are data.

    Rows are copied from a source that has them ``source_row`` bytes apart, if that is not zero.
    """

    images: int
    height: int
    top: int
    padded_height: int
    margin: int
    row: int
    valid: int
    source_row: int


def border(spec: Spec) -> Any:
    b = Builder()
    copies = bool(spec.source_row)
    constants, *source, result = b.buffers("zero_point", *["source"] * copies, "result")
    fill, step = b.load(constants, 0), spec.margin + spec.row
    whole, rest = divmod(spec.valid, VECTOR)
    rows, size = spec.images * spec.padded_height + 1, spec.source_row

    def row_start(task: Expr) -> Expr:
        image, y = b.divmod(task, spec.padded_height)
        return (image * spec.height + y - spec.top) * size

    streams = [Stream(x, spec.images * spec.height * size, row_start, size) for x in source]
    packets = rows * (_ROW_PACKETS + spec.margin + spec.row * copies)
    with tasks_for(b, rows, packets, streams) as task:
        image, padded_y = b.divmod(b.let(task), spec.padded_height)
        y, start = b.let(padded_y - spec.top), b.let(task * step)
        with b.when((y >= 0) & (y < spec.height) & (image < spec.images)):
            row = b.let(image * spec.height + y)
            for margin in (range(spec.margin), range(spec.margin + whole + bool(rest), step)):
                b.fill(result, start, margin, fill)
            for buffer in source:
                with b.loop(whole) as i:
                    value = b.load(buffer, row * size + i * VECTOR)
                    b.store(result, (start + spec.margin + i) * VECTOR, value)
                if rest:
                    last = b.load(buffer, row * size + whole * VECTOR)
                    last = b.vmux(b.first_bytes(rest), last, fill)
                    b.store(result, (start + spec.margin + whole) * VECTOR, last)
        with b.otherwise(), b.loop(step) as i:
            b.store(result, (start + i) * VECTOR, fill)
    return b.finish()
