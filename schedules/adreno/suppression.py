"""Non-maximum suppression. A work-group takes one class of one image, which is a *row* of scores.

Each work-item has some of the row's boxes. In each turn it drops those that overlap the box which
was kept last, and offers the best of the rest, through local memory. The best offer is kept. Two
further steps join the rows' lists: a running sum of their lengths, and a work-item for each slot.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import ScanAttrs, SuppressAttrs
from tvm_qcom.graph.definitions import ordering
from tvm_qcom.graph.definitions.ordering import NO_BOX, NO_KEY
from tvm_qcom.schedules.adreno.builder import Expr, builtin
from tvm_qcom.schedules.adreno.family import AnyTypeFamily, GroupKnobs
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.scan import Scan
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_GROUP = 64
"""One wave, which every Adreno grants to a kernel however many registers it needs."""


class Suppress(AnyTypeFamily):
    name = "suppress"
    ops = ("suppress",)

    def candidates(self, node: Node, target: Target) -> Sequence[GroupKnobs]:
        return [GroupKnobs(_GROUP)]

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        (images, classes, _), most = node.inputs[1].shape, node.attrs_as(SuppressAttrs).count
        places = Tensor("", (images * classes, most), "int32")
        counts, ends = (Tensor("", (images * classes,), "int32") for _ in range(2))
        with program.kernel(self.name, knobs.group) as k:
            _Row(k, node).select(places, counts)
        Scan().lower(Node("scan", [counts], [ends], ScanAttrs(fn="cumsum", axis=0)), knobs, program)
        with program.kernel("join_lists", knobs.group) as k:
            _join_lists(k, node, places, counts, ends)


class _Row:
    def __init__(self, k: TensorKernel, node: Node) -> None:
        self.k, self.attrs, plain = k, node.attrs_as(SuppressAttrs), k.program.plain
        images, classes, size = node.inputs[1].shape
        (self.row, _, _), self.thread = k.work_groups(images * classes, 1, 1)
        self.boxes, self.scores, self.limits = (k.input(x, plain(x)) for x in node.inputs)
        keys = Tensor("", node.inputs[1].shape, "int32")
        self.keys = k.output(keys, plain(keys))
        self.size, self.turns = k.sizes(size, ceil_div(size, _GROUP))
        self.first_key = k.let(self.row * self.size, "first_key")
        self.first_box = k.let(k.divide(self.row, k.size(classes))[0] * self.size, "first_box")
        self.offers = k.local_array(2 * _GROUP, "int32", "offers")

    def _for_own_boxes(self, body: Callable[[Expr], None]) -> None:
        with self.k.loop(self.turns, "turn") as turn:
            place = self.k.let(turn * _GROUP + self.thread, "place")
            with self.k.when(place < self.size):
                body(place)

    def _corners(self, place: Expr) -> list[Expr]:
        numbers = [self.k.let(self.boxes.item(4 * (self.first_box + place) + i)) for i in range(4)]
        return [self.k.let(number) for number in ordering.corners(numbers, self.attrs)]

    def _enter(self, place: Expr) -> None:
        score, limit = map(
            self.k.let, (self.scores.item(self.first_key + place), self.limits.item(1))
        )
        self.keys.set_item(self.first_key + place, ordering.score_key(score, limit, self.attrs))

    def _offer(self, last: Expr) -> None:
        """``last`` is the place of the box that was kept last, or negative at first."""
        k, kept = self.k, self._corners(tirx.max(last, 0))
        best, best_place = k.variable(tirx.const(NO_KEY), "best"), k.variable(tirx.const(0), "at")
        limit, divide = k.let(self.limits.item(0)), partial(builtin, "exact_divide")

        def visit(place: Expr) -> None:
            key = k.variable(self.keys.item(self.first_key + place, "int32"), "key")
            with k.when(tirx.all(key > NO_KEY, last >= 0)):
                overlaps = ordering.overlaps(kept, self._corners(place), limit, k.let, divide)
                with k.when(tirx.any(tirx.EQ(place, last), overlaps)):
                    k.assign(key, tirx.const(NO_KEY))
                    self.keys.set_item(self.first_key + place, key)
            with k.when(key > best):
                k.assign(best, key)
                k.assign(best_place, place)

        self._for_own_boxes(visit)
        for half, value in enumerate((best, best_place)):
            k.emit(tirx.BufferStore(self.offers, value, [half * _GROUP + self.thread]))

    def _take_best_offer(self, last: Expr) -> None:
        """It leaves a negative place if there is none."""
        k, best = self.k, self.k.variable(tirx.const(NO_KEY), "best")
        k.assign(last, tirx.const(NO_BOX))
        with k.loop(_GROUP) as i:
            key, place = (k.let(tirx.BufferLoad(self.offers, [at])) for at in (i, _GROUP + i))
            with k.when(tirx.any(key > best, tirx.all(tirx.EQ(key, best), place < last))):
                k.assign(best, key)
                k.assign(last, place)

    def select(self, places: Tensor, counts: Tensor) -> None:
        k, most = self.k, self.k.size(self.attrs.count)
        lists, lengths = (k.output(tensor, k.program.plain(tensor)) for tensor in (places, counts))
        count, last = k.variable(tirx.const(0), "count"), k.variable(tirx.const(NO_BOX), "last")
        goes_on = k.variable(tirx.const(1), "goes_on")
        self._for_own_boxes(self._enter)
        with k.loop_while(goes_on > 0, about=self.attrs.count):
            for part in (self._offer, self._take_best_offer):
                part(last)
                k.call("local_barrier")
            with k.when(tirx.all(last >= 0, self.thread < 1)):
                lists.set_item(self.row * most + count, last)
            k.assign(count, count + (last >= 0).astype("int32"))
            k.assign(goes_on, tirx.all(last >= 0, count < most).astype("int32"))
        with k.when(self.thread < 1):
            lengths.set_item(self.row, count)


def _join_lists(k: TensorKernel, node: Node, *tensors: Tensor) -> None:
    """The lists' empty slots take the columns after all boxes, also in their order."""
    rows, most = tensors[0].shape
    slot, row, _ = k.grid(most, rows, 1)
    places, counts, ends = (k.input(tensor) for tensor in tensors)
    result, columns = k.output(node.output, k.program.plain(node.output)), k.size(rows * most)
    count, end = (k.let(view.item(row, "int32")) for view in (counts, ends))
    own, total = k.let(row * k.size(most) + slot), ends.item(k.size(rows - 1), "int32")
    column = k.variable(total + own - end, "column")
    fields = [k.variable(tirx.const(NO_BOX), "field") for _ in range(3)]
    with k.when(slot < count):
        k.assign(column, end - count + slot)
        image, kind = k.divide(row, k.size(node.inputs[1].shape[1]))
        for field, value in zip(fields, (image, kind, places.item(own, "int32")), strict=True):
            k.assign(field, value)
    for i, field in enumerate(fields):
        result.set_item(i * columns + column, field)
