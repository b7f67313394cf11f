"""Top-k of any type and along any axis, and the arg max and arg min that ``reduce`` leaves.

A line starts as sorted *runs* of one value each. Each launch merges groups of runs, and keeps only
the first ``k`` entries of each, until one run is left. A work-item takes one entry. It counts those
that come before it in the other runs, by bisection, and so knows where to store it. That needs no
local memory, and is stable. Where only one place is wanted, a work-item scans a whole group.
"""

from typing import NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.definitions import ordering
from tvm_qcom.graph.definitions.scope import dtype_of
from tvm_qcom.schedules.adreno.builder import Expr
from tvm_qcom.schedules.adreno.chips import BUSY
from tvm_qcom.schedules.adreno.family import AnyTypeFamily, GroupKnobs
from tvm_qcom.schedules.adreno.lines import Lines
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel
from tvm_qcom.schedules.lines import Ranking
from tvm_qcom.schedules.sizes import ceil_div

_MERGED_RUNS = 16
_SCANNED_VALUES = 256
"""More of either make fewer launches, and longer work-items."""


class _Runs(NamedTuple):
    """Lines of ``size`` entries, in sorted runs of ``length``. The last run may be shorter."""

    keys: Tensor | None
    """At first the values themselves, and at the end none."""
    places: Tensor | None
    """None at first."""
    size: int
    length: int


class _Round:
    """One launch, which turns each ``span`` entries into one run."""

    def __init__(
        self, k: TensorKernel, ranking: Ranking, old: _Runs, new: _Runs, span: int
    ) -> None:
        (outer, _, inner), self.largest = ranking.shape, ranking.largest
        self.k, self.old, self.new, self.span = k, old, new, k.size(span)
        self.lines = Lines(k, outer, new.size if ranking.wanted == 1 else old.size, inner)
        assert old.keys and new.places
        self.keys = self.lines.read(old.keys, old.size)
        self.places = old.places and self.lines.read(old.places, old.size)
        self.new_keys = new.keys and self.lines.write(new.keys, new.size)
        self.new_places = self.lines.write(new.places, new.size)

    def key(self, slot: Expr) -> Expr:
        value = self.keys[slot]
        return value if self.places else self.k.let(ordering.key(value, self.largest), "key")

    def move(self, slot: Expr, key: Expr, new_slot: Expr) -> None:
        self.new_places[new_slot] = self.places[slot] if self.places else slot
        if self.new_keys:
            self.new_keys[new_slot] = key

    def pick_best(self, about: int) -> None:
        k, first = self.k, self.k.let(self.lines.index * self.span, "first")
        best, slot = k.variable(self.key(first), "best"), k.variable(first, "slot")
        with k.loop(tirx.min(self.span, self.keys.size - first), about=about) as i:
            key = self.key(first + i)
            with k.when(key > best):
                k.assign(best, key)
                k.assign(slot, first + i)
        self.move(slot, best, self.lines.index)

    def merge(self) -> None:
        k, slot = self.k, self.lines.index
        length, kept = k.sizes(self.old.length, self.new.length)
        group, offset = k.divide(slot, self.span)
        own_run, own_rank = k.divide(offset, length)
        key, rank = self.key(slot), k.variable(own_rank, "rank")
        with k.loop(_MERGED_RUNS) as run:
            first = k.let(group * self.span + run * length, "first")
            end = k.let(tirx.min(first + length, self.keys.size), "end")
            with k.when(tirx.all(tirx.NE(run, own_run), rank < kept)):
                k.assign(rank, rank + self._count_before(key, first, end, run < own_run))
        with k.when(rank < kept):
            self.move(slot, key, group * kept + rank)

    def _count_before(self, key: Expr, first: Expr, end: Expr, wins_ties: Expr) -> Expr:
        k, steps = self.k, self.k.size(self.old.length.bit_length())
        count = k.variable(tirx.const(0), "count")
        with k.loop(steps) as step:
            more = k.let(count + (tirx.const(1) << (steps - 1 - step)), "more")
            with k.when(first + more <= end):
                other = self.key(first + more - 1)
                with k.when(tirx.any(other > key, tirx.all(wins_ties, tirx.EQ(other, key)))):
                    k.assign(count, more)
        return count


class TopK(AnyTypeFamily):
    name = "top_k"
    ops = ("top_k", "arg_reduce")

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        ranking, x = Ranking.of(node), node.inputs[0]
        (outer, size, inner), wanted = ranking.shape, ranking.wanted
        key_type = dtype_of(ordering.key(tirx.Var("value", x.dtype)))
        old = _Runs(x, None, size, 1)
        while old.keys:
            span = _MERGED_RUNS * old.length
            if wanted == 1:
                span = old.size if outer * inner >= BUSY else _SCANNED_VALUES
            full, length = ceil_div(old.size, span) - 1, min(span, wanted)
            size = full * length + min(old.size - full * span, length)
            keys, places = (Tensor("", (outer, size, inner), kind) for kind in (key_type, "int32"))
            new = (
                _Runs(keys, places, size, length) if full else _Runs(None, node.output, size, size)
            )
            with program.kernel(self.name, knobs.group) as k:
                step = _Round(k, ranking, old, new, span)
                if wanted == 1:
                    step.pick_best(min(span, old.size))
                else:
                    step.merge()
            old = new
