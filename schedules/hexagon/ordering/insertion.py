"""The few best values of many lines, each of which has a lane of its own.

Layout: lines lie side by side, so a vector holds one value of each of 32. Tile: the best keys so
far and their places, in order, in two registers for each. A new value moves those that it beats
one register on, at five instructions for each register of keys.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.along_axis import Source
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import accumulate
from tvm_qcom.schedules.hexagon.ordering.keys import LANES, WORST_KEY, Order
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.tasks import ROW_PACKETS, tasks_for
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div

MOST = 10
"""So many keys and places leave enough of the 32 registers for making a key."""


class _Spec(NamedTuple):
    source: Source
    order: Order
    wanted: int


def packets(size: int, count: int) -> float:
    """For one vector of lines."""
    return ROW_PACKETS + size * (1.5 + 1.5 * count)


def launch(
    program: HexagonProgram, buffer: Buffer, source: Source, order: Order, count: int
) -> Buffer:
    """From ``[outer, size, inner]`` to places of ``[outer, count, inner]``, in whole vectors."""
    outer, _, inner = source.shape
    result = Buffer(outer * count * ceil_div(inner, LANES) * VECTOR)
    program.launch(Kernel(insert_in_lanes, _Spec(source, order, count)), [buffer], [result])
    return result


def insert_in_lanes(spec: _Spec) -> tirx.PrimFunc:
    (source, order, count), b = spec, Builder()
    values, result = b.buffers("values", "result")
    (outer, size, inner), (outer_stride, stride, _) = source.shape, source.strides
    across, zero = ceil_div(inner, LANES), b.splat(0)
    # Only a 32-bit integer's key can equal that of an empty register, which it must still fill.
    marks_empty = count > 1 and order.dtype in ("int32", "uint32")

    def start(task: Expr) -> Expr:
        batch, vector = b.divmod(task, across)
        return batch * outer_stride + vector * (LANES * order.itemsize)

    def insert(key: Expr, place: Expr, state: Sequence[Expr]) -> list[Expr]:
        """What loses its register goes on to the next, if the new value has beaten that too."""
        keys, places, moving = [], [], (key, place)
        for old_key, old_place in zip(state[:count], state[count:], strict=True):
            wins = b.vgtw(key, old_key)
            wins = b.vgtw_or(wins, zero, old_place) if marks_empty else wins
            keys.append(b.vmaxw(moving[0], old_key))
            places.append(b.vmux(wins, moving[1], old_place))
            moving = b.vminw(key, old_key), b.vmux(wins, old_place, place)
        return [*keys, *places]

    stream = Stream(values, source.nbytes, start, VECTOR, size, stride)
    with tasks_for(b, outer * across, outer * across * packets(size, count), [stream]) as task:
        first = start(task)

        def step(i: Expr, state: Sequence[Expr]) -> list[Expr]:
            return insert(order.keys(b, b.load(values, first + i * stride)), b.splat(i), state)

        empty = [b.splat(WORST_KEY)] * count + [b.splat(-1 if marks_empty else 0)] * count
        state = accumulate(b, size, empty, step, unroll=max(4 // count, 1))
        batch, vector = b.divmod(task, across)
        for rank, places in enumerate(state[count:]):
            b.store(result, ((batch * count + rank) * across + vector) * VECTOR, places)
    return b.finish()
