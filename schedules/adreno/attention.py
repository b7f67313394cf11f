"""Attention as one launch, whose scores stay in registers and local memory.

Data: the *rows* are the queries of one key head, so those that share a head share its reads. A
texel of scores has four rows in its lanes. All operands are read in the layouts that they have.

A work-group takes some rows through their keys in *stages*, up to the last key that one of them
sees. ``across`` work-items serve each four rows. In a stage, each of those first scores four keys,
and shares their weights through local memory. Then it adds up the weighted values for its slice of
the channels. The sums are rescaled whenever a row's greatest score grows: an online softmax.
Tile: 4 rows by 4 keys, and 4 rows by 4 channels. Everything is summed in float32.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import AttentionAttrs
from tvm_qcom.graph.definitions.attention import Sizes, has_mask
from tvm_qcom.schedules.adreno.builder import Expr, builtin, lane, lanes, macro, splat, texel
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily
from tvm_qcom.schedules.adreno.layout import LANES
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.view import ravel
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_GROUPS, _ACROSS = (64, 128), (8, 16, 32, 64, 128)
_LOWEST = float(np.finfo(np.float32).min)
"""A row's peak starts finite, so that scores of -inf get a weight of zero and not NaN."""


@dataclass(frozen=True)
class Knobs:
    group: int
    across: int


class Attention(FloatFamily[Knobs]):
    name = "attention"
    ops = ("attention",)

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        """By default a work-item has one slice of channels, and a group has no idle rows."""
        sizes = Sizes.of(node)
        quads, slices = ceil_div(sizes.rows, LANES), ceil_div(sizes.channels, LANES)
        wanted = max(slices, _GROUPS[0] / quads)
        every = [Knobs(group, across) for group in _GROUPS for across in _ACROSS if across <= group]
        return sorted(every, key=lambda knobs: (knobs.group, abs(math.log(knobs.across / wanted))))

    def lower(self, node: Node, knobs: Knobs, program: AdrenoProgram) -> None:
        with program.kernel(self.name, knobs.group) as k:
            _Kernel(k, node, knobs).run()


def _transposed(texels: Sequence[Expr]) -> list[Expr]:
    return [texel([lane(each, i) for each in texels]) for i in range(LANES)]


def _each_lane(fn: Callable[..., Expr], *texels: Expr) -> Expr:
    return texel([fn(*values) for values in zip(*map(lanes, texels), strict=True)])


class _Kernel:
    """One work-item. Rows and keys past the last repeat it, and their results are not used."""

    def __init__(self, k: TensorKernel, node: Node, knobs: Knobs) -> None:
        self.k, self.node, self.across = k, node, knobs.across
        self.attrs, self.sizes = node.attrs_as(AttentionAttrs), Sizes.of(node)
        sizes, block = self.sizes, LANES * knobs.group // knobs.across
        self.shared = k.local_texels(knobs.group, "shared")
        self.weights = k.local_texels(LANES * knobs.group, "weights")
        self.query, self.keys, self.values = map(k.input, node.inputs[:3])
        groups = ceil_div(sizes.rows, block), sizes.key_heads, sizes.batch
        (x, key_head, self.sequence), self.thread = k.work_groups(*groups)
        quad, self.place = k.divide(self.thread, knobs.across)
        self.first_thread = k.let(quad * knobs.across)
        """The first of those that have the same rows."""
        self.key_head = k.let(self.sequence * k.size(sizes.key_heads) + key_head)
        self.row_count, self.queries, self.group = k.sizes(sizes.rows, sizes.queries, sizes.group)
        self.rows = [k.let(x * block + quad * LANES + i) for i in range(LANES)]
        self.members, self.times = zip(*map(self._member_and_time, self.rows), strict=True)
        self.own_heads = [key_head * self.group + member for member in self.members]

        position = node.inputs[4]
        first = k.input(position).item(self.sequence if position.shape else tirx.const(0), "int32")
        self.length = k.size(sizes.keys)
        self.position = k.let(tirx.min(first, self.length))
        self.limits = [self._keys_seen_at(time) for time in self.times]
        ends = [self._member_and_time(x * block + row) for row in (0, block - 1)]
        (first_member, _), (last_member, last_time) = ends
        latest = tirx.Select(tirx.EQ(first_member, last_member), last_time, self.queries - 1)
        self.used = self._keys_seen_at(latest)
        """The keys that the work-group reads."""

    def _member_and_time(self, row: Expr) -> tuple[Expr, Expr]:
        """Which of the key head's query heads a row belongs to, and which query of that it is."""
        return self.k.divide(tirx.min(row, self.row_count - 1), self.queries)

    def _keys_seen_at(self, time: Expr) -> Expr:
        reach = time + 1 if self.attrs.causal else self.queries
        return self.k.let(tirx.max(tirx.min(self.position + reach, self.length), 0))

    def _head(self, row: int) -> Expr:
        return self.key_head * self.group + self.members[row]

    def _products(self, key_slice: Expr) -> list[Expr]:
        """For each of four keys, its products with the four rows."""
        k, sums = self.k, [self.k.variable(splat(0)) for _ in range(LANES)]
        with k.loop(self.query.slices, "d") as d:
            rows = [self.query.read(self._head(i), self.times[i], d) for i in range(LANES)]
            along = d if self.attrs.transposed_keys else key_slice
            places = [tirx.min(along * LANES + i, self.keys.width - 1) for i in range(LANES)]
            if self.attrs.transposed_keys:
                keys = _transposed([self.keys.read(self.key_head, x, key_slice) for x in places])
            else:
                keys = [self.keys.read(self.key_head, x, d) for x in places]
            for total, key in zip(sums, map(k.let, keys), strict=True):
                k.assign(total, total + texel([macro("float32", "dot", row, key) for row in rows]))
        return sums

    def _scores(self, first_key: Expr) -> list[Expr]:
        k, threshold = self.k, self.attrs.replace_below
        key_slice = k.let(tirx.min(first_key, self.used - 1) >> 2)
        scale = splat(k.number(self.attrs.scale))
        scores = [k.let(total * scale) for total in self._products(key_slice)]
        if softcap := self.attrs.softcap:
            cap, inverse = splat(k.number(softcap)), splat(k.number(1 / softcap))
            ratios = [k.let(score * inverse) for score in scores]
            scores = [k.let(_each_lane(tirx.tanh, ratio) * cap) for ratio in ratios]
        if has_mask(self.node):
            mask = k.input(self.node.inputs[3])
            rows = [
                mask.read(
                    ravel(k, (self.sequence, head), mask.shape[:2]),
                    time if mask.shape[2] > 1 else tirx.const(0),
                    key_slice,
                )
                for head, time in zip(self.own_heads, self.times, strict=True)
            ]
            below = None if threshold is None else k.number(threshold)

            def masked(score: Expr, bias: Expr) -> Expr:
                total = score + bias
                return total if below is None else tirx.Select(bias <= below, bias, total)

            biases = map(k.let, _transposed(rows))
            scores = [k.let(_each_lane(masked, *pair)) for pair in zip(scores, biases, strict=True)]
        hidden = tirx.const(-math.inf, "float32")

        def seen(key: Expr, score: Expr) -> Expr:
            pairs = zip(self.limits, lanes(score), strict=True)
            return k.let(texel([tirx.Select(key < limit, value, hidden) for limit, value in pairs]))

        return [seen(first_key + i, score) for i, score in enumerate(scores)]

    def _combined(self, own: Expr, combine: Callable[[Expr, Expr], Expr], step: int = 1) -> Expr:
        """A texel's reduction over the rows' work-items that are a multiple of ``step`` apart.

        A barrier must follow before the next one.
        """
        k = self.k
        if step == self.across:
            return own
        k.emit(tirx.BufferStore(self.shared, own, [self.thread]))
        k.call("local_barrier")
        first = k.let(self.first_thread + (self.place & (step - 1)))
        result = k.variable(tirx.BufferLoad(self.shared, [first]))
        with k.loop(self.across // step - 1) as i:
            other = tirx.BufferLoad(self.shared, [first + (i + 1) * step])
            k.assign(result, combine(result, other))
        return k.let(result)

    def _summed(self, own: Expr, step: int = 1) -> Expr:
        self.k.call("local_barrier")
        return self._combined(own, lambda a, b: a + b, step)

    def run(self) -> None:
        """With fewer slices than work-items, these also divide a stage's keys into ``parts``."""
        k, stage_keys = self.k, LANES * self.across
        slices = ceil_div(self.sizes.channels, LANES)
        width = min(1 << (slices - 1).bit_length(), self.across)
        parts, (part, first_slice) = self.across // width, k.divide(self.place, width)
        own_slices = [k.let(first_slice + start) for start in range(0, slices, width)]
        sums = [[k.variable(splat(0)) for _ in range(LANES)] for _ in own_slices]
        peak, total = k.variable(splat(k.number(_LOWEST)), "peak"), k.variable(splat(0), "total")

        def larger(a: Expr, b: Expr) -> Expr:
            return builtin("fmax", a, b)  # A NaN still reaches the sums, through its weight.

        stages, _ = k.divide(self.used + stage_keys - 1, stage_keys)
        with k.loop(stages, "stage", about=ceil_div(self.sizes.keys, stage_keys)) as stage:
            start = k.let(stage * stage_keys)
            scores = self._scores(k.let(start + self.place * LANES))
            greatest = larger(larger(*scores[:2]), larger(*scores[2:]))
            new_peak = k.let(larger(peak, self._combined(greatest, larger)))
            decay = k.let(builtin("exp", peak - new_peak))
            weights = [k.let(builtin("exp", score - new_peak)) for score in scores]
            for i, weight in enumerate(weights):
                k.emit(tirx.BufferStore(self.weights, weight, [self.thread * LANES + i]))
            k.assign(peak, new_peak)
            k.assign(total, sum(weights, total * decay))
            for row_sums in sums:
                for row, value in enumerate(row_sums):
                    k.assign(value, value * splat(lane(decay, row)))
            k.call("local_barrier")
            count, _ = k.divide(tirx.min(self.used - start, stage_keys) - part + parts - 1, parts)
            with k.loop(count, "turn", about=stage_keys // parts) as turn:
                key = k.let(turn * parts + part)
                weight = k.let(tirx.BufferLoad(self.weights, [self.first_thread * LANES + key]))
                for own_slice, row_sums in zip(own_slices, sums, strict=True):
                    own_slice = tirx.min(own_slice, self.values.slices - 1)
                    values = self.values.read(self.key_head, start + key, own_slice)
                    for row, value in enumerate(row_sums):
                        k.assign(value, value + values * splat(lane(weight, row)))

        totals, result = lanes(self._summed(k.let(total))), Result(k, self.node)
        for own_slice, row_sums in zip(own_slices, sums, strict=True):
            for row, value in enumerate(row_sums):
                value = self._summed(value, width) if parts > 1 else value
                is_own = tirx.all(tirx.EQ(part, 0), own_slice < self.values.slices)
                with k.when(tirx.all(is_own, self.rows[row] < self.row_count)):
                    share = self._share(value, totals[row])
                    result.write(self._head(row), self.times[row], own_slice, share)

    def _share(self, value: Expr, total: Expr) -> Expr:
        """A row's total is zero if all its scores are -inf, and otherwise NaN or at least one."""
        quotient = self.k.variable(value * splat(1 / total))
        if self.attrs.guard != "none":
            is_cleared = (
                tirx.any(total <= 0, tirx.isnan(total)) if self.attrs.guard == "nan" else total <= 0
            )
            with self.k.when(is_cleared):
                self.k.assign(quotient, splat(0))
        return quotient
