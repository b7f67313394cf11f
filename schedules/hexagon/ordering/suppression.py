"""Non-maximum suppression. A task is one class of one image, which is a *row* of scores.

Boxes are drawn from a row best first, and only those that are drawn are compared, with the boxes
that were kept before them: see ``overlap``. To find the next, a first launch leaves the maximum of
each vector of scores. The best of those names one vector, whose maximum is then replaced by that of
its remaining scores. So a class with no score above the limit costs only that first launch.

Layout: the kept boxes are in scratch memory, 32 to a *tile* of one vector for each field. The spare
lanes of the last tile repeat the last box. A final launch joins the rows' lists.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import SuppressAttrs
from tvm_qcom.graph.definitions.ordering import NO_BOX
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.along_axis import Mover, Source
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.lanes import accumulate, load_vectors, reduce_lanes
from tvm_qcom.schedules.hexagon.layout import plain
from tvm_qcom.schedules.hexagon.ordering import overlap, pyramid
from tvm_qcom.schedules.hexagon.ordering.keys import LANES, WORST_KEY, Order, lane_numbers
from tvm_qcom.schedules.hexagon.ordering.overlap import APART, IN_DOUBT, Box, Screen
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import OPERAND_LIMIT
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets.features import Feature

_FLOATS = Order("float32")
_TILE_VECTORS = len(Box._fields) + 1
"""The last is the screen's share."""


class _Spec(NamedTuple):
    scores: Source
    classes: int
    attrs: SuppressAttrs
    screens: bool


class _Lists(NamedTuple):
    images: int
    classes: int
    most: int
    """The boxes in a row's list."""

    @property
    def vectors(self) -> int:
        """Of one row of the result. A list's last vector may reach past its end."""
        return ceil_div(self.images * self.classes * self.most, LANES) + 1


class Suppress(HexagonFamily[NoKnobs]):
    name = "suppress"
    ops = ("suppress",)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (boxes, scores, limits), attrs = node.inputs, node.attrs_as(SuppressAttrs)
        (images, classes, size), moves = scores.shape, Mover(program)
        rows = pyramid.Level(*moves.read(moves.reshape(scores, (-1, size))), _FLOATS)
        maxima = pyramid.launch_maxima(program, rows, LANES).buffer
        places = Buffer(images * classes * ceil_div(attrs.count, LANES) * VECTOR)
        counts, lanes = Buffer(images * classes * VECTOR), lane_numbers(program)
        reads = [rows.buffer, *(program.read(x, plain(x)) for x in (boxes, limits)), lanes]
        spec = _Spec(rows.source, classes, attrs, Feature.QFLOAT in program.target.features)
        program.launch(Kernel(suppress, spec), reads, [maxima, places, counts])
        lists = _Lists(images, classes, attrs.count)
        result = Buffer(3 * lists.vectors * VECTOR)
        program.launch(Kernel(join_lists, lists), [places, counts, lanes], [result])
        moves.finish(moves.held_in(result, node.output.shape, "int32"), node.output)


def _first_best(b: Builder, keys: Expr, numbers: Expr) -> tuple[Expr, Expr]:
    """The greatest key, and the least number beside it, in all lanes."""
    best = reduce_lanes(b, b.vmaxw, keys, 4)
    return best, reduce_lanes(
        b, b.vminw, b.vmux(b.veqw(keys, best), numbers, b.splat(~WORST_KEY)), 4
    )


class _Queue:
    """The boxes of one row that have not been drawn yet."""

    def __init__(
        self, b: Builder, source: Source, buffers: tuple[tirx.Buffer, ...], row: Expr, lanes: Expr
    ) -> None:
        self.b, self.source, self.row, self.lanes = b, source, row, lanes
        self.scores, self.maxima = buffers
        self.vectors = ceil_div(source.shape[1], LANES * LANES)
        self.last_key, self.last_place = b.cell(b.splat(WORST_KEY)), b.cell(b.splat(0))

    def peek(self, floor: Expr) -> tuple[Expr, Expr]:
        """The best key, and the number of its vector of scores: -1 unless it is above a floor."""
        b = self.b

        def step(i: Expr, state: Sequence[Expr]) -> Sequence[Expr]:
            keys, (best, where) = b.load(self.maxima, (self.row * self.vectors + i) * VECTOR), state
            return b.vmaxw(keys, best), b.vmux(b.vgtw(keys, best), b.splat(i * LANES), where)

        keys, starts = accumulate(b, self.vectors, [b.splat(WORST_KEY), b.splat(0)], step)
        best, group = _first_best(b, keys, b.vaddw(starts, self.lanes))
        return best, b.extractw(b.vmux(b.vgtw(best, floor), group, b.splat(-1)), 0)

    def pop(self, best: Expr, group: Expr) -> Expr:
        """The place of the box that ``peek`` found, in all lanes."""
        b, lanes, nothing = self.b, self.lanes, self.b.splat(WORST_KEY)
        start = b.let(group * LANES)
        places = b.vaddw(b.splat(start), lanes)
        keys = _FLOATS.keys(b, b.load(self.scores, self.row * self.source.strides[0] + 4 * start))
        keys = b.vmux(b.vgtw(b.splat(self.source.shape[1]), places), keys, nothing)
        # Equal scores are drawn in the order of their places, so those up to the last are gone.
        gone = b.vmux(b.veqw(best, self.last_key.get()), self.last_place.get(), b.splat(-1))
        tied = b.veqw(keys, best)
        is_waiting = b.vgtw_and(tied, places, gone)
        place = reduce_lanes(b, b.vminw, b.vmux(is_waiting, places, b.splat(~WORST_KEY)), 4)
        is_left = b.vgtw_or(b.vgtw_and(tied, places, place), best, keys)
        rest = reduce_lanes(b, b.vmaxw, b.vmux(is_left, keys, nothing), 4)
        vector, lane = b.divmod(group, LANES)
        at = (self.row * self.vectors + vector) * VECTOR
        b.store_masked(self.maxima, at, rest, b.veqw(lanes, b.splat(lane)))
        self.last_key.set(best)
        self.last_place.set(place)
        return place


class _Kept:
    """The boxes of one row that were kept."""

    def __init__(self, b: Builder, tiles: tirx.Buffer, limit: Expr, screen: Screen | None) -> None:
        self.b, self.tiles, self.limit, self.screen = b, tiles, limit, screen
        self.count, self.farthest = b.cell(0), b.cell(b.splat(0))

    def _greatest(
        self, start: Expr, measure: Callable[[Box, Expr], Expr], larger: Callable
    ) -> Expr:
        """In each lane, the greatest measure of a kept box and its share."""
        b, greatest = self.b, self.b.cell(start)
        with b.loop(b.divmod(self.count.get() + LANES - 1, LANES)[0]) as tile:
            *fields, share = load_vectors(b, self.tiles, _TILE_VECTORS, tile * _TILE_VECTORS)
            greatest.set(larger(greatest.get(), measure(Box(*fields), share)))
        return greatest.get()

    def verdict(self, box: Box) -> Expr:
        """A scalar, which is ``APART`` unless the box overlaps one of them."""
        b, screen, verdict = self.b, self.screen, self.b.cell(IN_DOUBT)

        def conclude(verdicts: Expr) -> None:
            verdict.set(b.extractw(reduce_lanes(b, b.vmaxw, verdicts, 4), 0))

        def exactly(kept: Box, _: Expr) -> Expr:
            return overlap.exact_verdicts(b, box, kept, self.limit)

        if screen:
            self.farthest.set(b.vmaxw(self.farthest.get(), screen.reach(box)))
            lowest = b.splat(-OPERAND_LIMIT, "float32")
            excess = self._greatest(lowest, partial(screen.excess, box), screen.floats.max)
            conclude(screen.verdicts(box, excess, self.farthest.get()))
        with b.when(tirx.EQ(verdict.get(), IN_DOUBT)):
            conclude(self._greatest(b.splat(APART), exactly, b.vmaxw))
        return verdict.get()

    def add(self, box: Box, lanes: Expr) -> tuple[Expr, Expr]:
        """Gives the number of the box's tile, and the mask of its lanes there."""
        b = self.b
        tile, lane = b.divmod(self.count.get(), LANES)
        from_here_on = b.vgtw(lanes, b.splat(b.let(lane - 1)))
        for i, field in enumerate([*box, *([self.screen.share(box)] if self.screen else [])]):
            b.store_masked(self.tiles, (tile * _TILE_VECTORS + i) * VECTOR, field, from_here_on)
        self.count.set(self.count.get() + 1)
        return tile, from_here_on


def suppress(spec: _Spec) -> tirx.PrimFunc:
    (source, classes, attrs, screens), b = spec, Builder()
    scores, boxes, limits, numbers = b.buffers("scores", "boxes", "limits", "lane_numbers")
    maxima, places, counts = b.buffers("maxima", "places", "counts")
    (rows, size), list_vectors = source.shape, ceil_div(attrs.count, LANES)
    tiles, lanes = b.scratch(list_vectors * _TILE_VECTORS * VECTOR), b.load(numbers, 0)

    def splats(buffer: tirx.Buffer, first: Expr, count: int) -> list[Expr]:
        return [b.splat(b.load(buffer, 4 * (first + i), "int32")) for i in range(count)]

    most_overlap, score_limit = splats(limits, 0, 2)
    floor = _FLOATS.keys(b, score_limit) if attrs.limits_scores else b.splat(WORST_KEY)
    screen = Screen(b, most_overlap) if screens else None
    with b.tasks(rows) as row:
        queue = _Queue(b, source, (scores, maxima), row, lanes)
        kept, is_empty = _Kept(b, tiles, most_overlap, screen), b.cell(0)
        first_box = b.let(b.divmod(row, classes)[0] * size)
        with b.loop_while(lambda: tirx.all(is_empty.get() < 1, kept.count.get() < attrs.count)):
            best, group = queue.peek(floor)
            is_empty.set((group < 0).astype("int32"))
            with b.when(group >= 0):
                place = queue.pop(best, group)
                corners = splats(boxes, 4 * (first_box + b.extractw(place, 0)), 4)
                box = overlap.box_of(b, corners, attrs.any_corners)
                with b.when(tirx.EQ(kept.verdict(box), APART)):
                    vector, mask = kept.add(box, lanes)
                    b.store_masked(places, (row * list_vectors + vector) * VECTOR, place, mask)
        b.store(counts, row * VECTOR, b.splat(kept.count.get()))
    return b.finish()


def join_lists(lists: _Lists) -> tirx.PrimFunc:
    """Each list starts where the one before it ends, and writes over that one's spare lanes."""
    b = Builder()
    places, counts, numbers, result = b.buffers("places", "counts", "lane_numbers", "result")
    lanes, nothing, column = b.load(numbers, 0), b.splat(NO_BOX), b.cell(0)
    b.fill(result, 0, range(3 * lists.vectors), nothing)
    with b.loop(lists.images * lists.classes) as row:
        count, start = b.load(counts, row * VECTOR, "int32"), column.get()
        image, kind = (b.splat(number) for number in b.divmod(row, lists.classes))
        with b.loop(b.divmod(count + LANES - 1, LANES)[0]) as i:
            is_box = b.vgtw(b.splat(b.let(count - i * LANES)), lanes)
            found = b.load(places, (row * ceil_div(lists.most, LANES) + i) * VECTOR)
            for field, vector in enumerate((image, kind, found)):
                at = 4 * start + (field * lists.vectors + i) * VECTOR
                b.store(result, at, b.vmux(is_box, vector, nothing))
        column.set(start + count)
    return b.finish()
