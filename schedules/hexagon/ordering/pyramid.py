"""The best values of long rows, found by sorting few of them.

The best ``k`` values of a row lie in the ``k`` *groups* of neighbours that have the best maxima.
So a pyramid is built, in which each level has the maxima of the groups of the level below. Its top
is sorted. On the way down, each level gathers the ``k`` groups that the one above has chosen, and
sorts just those. No step depends on the values, so ties and sorted rows cost nothing more.

Only the first level reads every value, at two packets a vector: a load, four instructions for a
float's key, and one deal and one maximum.
"""

from collections.abc import Callable
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.along_axis import Source
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.ordering import network
from tvm_qcom.schedules.hexagon.ordering.keys import LANES, WORST_KEY, Order, lane_numbers
from tvm_qcom.schedules.hexagon.ordering.network import BLOCK
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div, round_up

GROUPS = (32, 8)
"""Small groups leave less to sort on each level, but make more levels."""
_MAXIMA_PACKETS = 2.5
"""For each vector that is read, with its share of the loop."""
_GROUP_PACKETS = 4
"""To gather one: a scalar load, an unaligned one, and two shifts into place."""
_LEVEL_PACKETS = 300
"""Allowance for a level's three launches."""


class Level(NamedTuple):
    buffer: Buffer
    source: Source
    """Of the shape ``[rows, size]``."""
    order: Order


def _sizes(size: int, count: int, group: int) -> list[int]:
    """Those of the levels, from the row itself up. A level must at least halve what is sorted."""
    sizes = [size]
    while sizes[-1] > 2 * max(count * group, BLOCK):
        sizes.append(ceil_div(sizes[-1], group))
    return sizes


def packets(rows: int, size: int, count: int, group: int) -> float:
    *lower, top = _sizes(size, count, group)
    gathered = count * _GROUP_PACKETS + network.packets(count * group, count)
    each = sum(ceil_div(size, LANES) * _MAXIMA_PACKETS + gathered for size in lower)
    return rows * (each + network.packets(top, count)) + len(lower) * _LEVEL_PACKETS


def launch(program: HexagonProgram, base: Level, count: int, group: int) -> Buffer:
    """Gives rows of whole blocks, which start with the places of the best values."""
    (rows, size), levels = base.source.shape, [base]
    for _ in _sizes(size, count, group)[1:]:
        levels.append(launch_maxima(program, levels[-1], group))
    chosen = None
    for buffer, source, order in reversed(levels):
        slots = round_up(count * group if chosen else source.shape[1], BLOCK)
        keys, places = Buffer(4 * rows * slots), Buffer(4 * rows * slots)
        if chosen:
            spec = _Gather(source, order, slots, group, chosen.nbytes // rows)
        else:
            spec = _Gather(source, order, slots, LANES, None)
        reads = [buffer, lane_numbers(program), *([chosen] if chosen else [])]
        program.launch(Kernel(gather_groups, spec), reads, [keys, places])
        network.launch(program, keys, places, rows, count)
        chosen = places
    return places


class _Maxima(NamedTuple):
    source: Source
    order: Order
    group: int


def launch_maxima(program: HexagonProgram, level: Level, group: int) -> Level:
    """The level above. Its rows are padded to whole vectors, with keys that beat no other."""
    rows, size = level.source.shape
    pitch = ceil_div(size, LANES * group) * VECTOR
    result = Buffer(rows * pitch)
    kernel = Kernel(group_maxima, _Maxima(level.source, level.order, group))
    program.launch(kernel, [level.buffer], [result])
    shape, strides = (rows, ceil_div(size, group)), (pitch, 4)
    return Level(result, Source(shape, "int32", strides, result.nbytes), Order("int32"))


def group_maxima(spec: _Maxima) -> tirx.PrimFunc:
    """A task makes one vector of maxima, from ``group`` vectors of values."""
    (source, order, group), b = spec, Builder()
    values, result = b.buffers("values", "result")
    (rows, size), width = source.shape, LANES * order.itemsize
    per_row, (whole, rest) = ceil_div(size, LANES * group), divmod(size, LANES * group)

    def start(task: Expr) -> Expr:
        row, part = b.divmod(task, per_row) if rows > 1 else (0, task)
        return row * source.strides[0] + part * (group * width)

    def maxima(load: Callable[[int], Expr], vectors: range) -> Expr:
        """Each level of this tree halves the lanes that a group has."""
        if len(vectors) == 1:
            return load(vectors[0])
        middle = len(vectors) // 2
        first, second = maxima(load, vectors[:middle]), maxima(load, vectors[middle:])
        return order.better(b, *b.deinterleave(first, second, 4))

    stream = Stream(values, source.nbytes, start, group * width)
    with tasks_for(b, rows * per_row, rows * size / LANES * _MAXIMA_PACKETS, [stream]) as task:
        first = start(task)

        def store(count: int) -> None:
            worst = b.splat(WORST_KEY if order.largest else ~WORST_KEY)

            def load(i: int) -> Expr:
                if i * LANES >= count:
                    return worst
                words, left = order.rising(b, b.load(values, first + i * width)), count - i * LANES
                return words if left >= LANES else b.vmux(b.first_bytes(4 * left), words, worst)

            b.store(result, task * VECTOR, order.finish(b, maxima(load, range(group))))

        if whole and rest:
            with b.when(b.divmod(task, per_row)[1] < whole):
                store(LANES * group)
            with b.otherwise():
                store(rest)
        else:
            store(rest or LANES * group)
    return b.finish()


class _Gather(NamedTuple):
    source: Source
    order: Order
    slots: int
    """The entries that it makes of each row."""
    group: int
    chosen_pitch: int | None
    """The bytes from one row's chosen groups to the next. None if it takes all, in their order."""


def gather_groups(spec: _Gather) -> tirx.PrimFunc:
    """A task makes one vector of keys and one of places. Those past a row's end are the worst."""
    (source, order, slots, group, chosen_pitch), b = spec, Builder()
    values, lanes = b.buffers("values", "lane_numbers")
    chosen = None if chosen_pitch is None else b.buffers("chosen")[0]
    keys, places = b.buffers("keys", "places")
    (rows, size), per_row, per_vector = source.shape, slots // LANES, LANES // group
    in_group = b.vand(b.load(lanes, 0), b.splat(group - 1))
    with tasks_for(b, rows * per_row, rows * slots / group * _GROUP_PACKETS) as task:
        row, vector = b.divmod(task, per_row) if rows > 1 else (0, task)
        items = starts = None
        for i in range(per_vector):
            number = vector * per_vector + i
            if chosen_pitch:  # To fill a block, it may take groups that are only padding.
                number = b.load(chosen, row * chosen_pitch + 4 * number, "int32")
                number = b.clamp(number, None, ceil_div(size, group))
            loaded = b.load(values, row * source.strides[0] + number * (group * order.itemsize))
            start = b.splat(b.let(number * group))
            if per_vector > 1:  # Each group comes in at the top, and moves the earlier ones down.
                loaded = b.valignb(loaded, items if i else loaded, group * order.itemsize)
                start = b.valignb(start, starts if i else start, group * 4)
            items, starts = loaded, start
        if per_vector > 1 and order.itemsize < 4:
            items = b.vror(items, VECTOR - LANES * order.itemsize)
        numbers = b.vaddw(starts, in_group)
        is_inside = b.vgtw(b.splat(size), numbers)
        b.store(keys, task * VECTOR, b.vmux(is_inside, order.keys(b, items), b.splat(WORST_KEY)))
        b.store(places, task * VECTOR, numbers)
    return b.finish()
