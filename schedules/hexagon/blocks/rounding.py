"""Rounds a product's float32 input to the planes of a ``record``, in integer instructions.

A step's two halves lie in the even and the odd halfwords of a vector. The greatest magnitudes and
the sums of a *batch* of steps are found together, each step's in one word of a vector.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon import lanes
from tvm_qcom.schedules.hexagon.blocks.form import HALF, STEP, WORD
from tvm_qcom.schedules.hexagon.blocks.record import DIGIT_BITS, SHIFT, UNIT_EXPONENT, Record
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS, Fixed
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.hexagon.vectors import Vectors
from tvm_qcom.schedules.sizes import ceil_div

_LIMIT_EXPONENT = 60
INPUT_LIMIT = 2.0**_LIMIT_EXPONENT
"""A row passes only if its steps' peaks average less. Any row within ``OPERAND_LIMIT`` does."""

_FRACTION_BITS = 5
"""A peak is a float with a float32's exponent, and so many bits after the point."""
_LEAST_EXPONENT, _GREATEST_EXPONENT = 32, 255
"""Exponent fields. With the least, the hidden bit of a zero is shifted out."""
_LEAST_MANTISSA, _MANTISSA_SHIFT = 0x4100, 9
"""A scale's mantissa is half a unit of the peak's above that, so that the peak stays below 127."""
_WIDEST_GAP = 8
"""Between the exponents of a step's halves. The mantissas end in so many zeros."""
_BATCH, _LEAST_LAST_BATCH = 8, 4
"""The last batch has the steps that are left over too, and all of a turn that is partly padding."""
_STEP_PACKETS, _ROW_PACKETS = 14, 80
"""Estimates: for each plane of a step, and for a row besides."""


class RoundingSpec(NamedTuple):
    rows: int
    depth: int
    record: Record


def reciprocals() -> np.ndarray:
    """The kernel's table: the low bytes of ``2**29 / mantissa``, and then the high bytes."""
    mantissas = _LEAST_MANTISSA + (np.arange(1 << _FRACTION_BITS) << _MANTISSA_SHIFT)
    values = np.rint(2**29 / mantissas).astype(np.uint16)
    entries = values.view(np.uint8).reshape(-1, 2).T.ravel()
    return lanes.pack_table(np.pad(entries, (0, 256 - len(entries))))[0]


def round_blocks(spec: RoundingSpec) -> Any:
    b, record = Builder(), spec.record
    x, table, records, fault = b.buffers("x", "reciprocals", "records", "fault")
    row_vectors = ceil_div(spec.depth, HALF)
    row_bytes = row_vectors * VECTOR
    stream = Stream(x, spec.rows * row_bytes, lambda row: row * row_bytes, row_bytes)
    packets = spec.rows * (record.steps * record.planes * _STEP_PACKETS + _ROW_PACKETS)
    looped = max(record.steps - _LEAST_LAST_BATCH, 0) // _BATCH
    with tasks_for(b, spec.rows, packets, [stream]) as row:

        def batch(number: Expr, steps: int, columns: int) -> None:
            b.set_barrier(row + number)
            first = row * row_vectors + number * (_BATCH * STEP // HALF)
            # Each value is read twice, since the registers cannot keep a batch.
            once, again = (_halves(b, Vectors(b, x, first, i), steps, columns) for i in (0, 1))
            rounded = _Batch(b, record, steps, b.load(table, 0))
            rounded.emit(once, again, records, row * record.nbytes, number)

        if looped:
            with b.loop(looped) as number:
                batch(number, _BATCH, _BATCH * STEP)
        batch(looped, record.steps - looped * _BATCH, spec.depth - looped * _BATCH * STEP)
        _set_shifts(b, record, records, row * record.nbytes, fault)
    return b.finish()


Halves = tuple[Expr, Expr]


def _halves(b: Builder, x: Vectors, steps: int, columns: int) -> Iterator[Halves]:
    """Each step's two vectors, loaded when they are asked for. Past ``columns`` they are zero."""

    def half(index: int) -> Expr:
        left = columns - index * HALF
        if left <= 0:
            return b.splat(0)
        return x[index] if left >= HALF else b.vandvqv(b.first_bytes(left * WORD), x[index])

    return ((half(2 * step), half(2 * step + 1)) for step in range(steps))


def _set_shifts(b: Builder, record: Record, records: Any, start: Expr, fault: Any) -> None:
    """Each header has its step's power of two, as a float, in the place of its shift.

    The row's power of two is the next above their sum. A NaN or an infinity makes that infinite.
    """

    def place(step: Expr) -> Expr:
        return start + record.header_offset(step) + SHIFT * WORD

    def add(step: Expr, total: Sequence[Expr]) -> list[Expr]:
        return [b.let(total[0] + b.load(records, place(step), "float32"))]

    (total,) = lanes.accumulate(b, record.steps, [tirx.const(0, "float32")], add, _BATCH)
    exponent = b.let((tirx.reinterpret("int32", total) >> 23) + 1)
    b.store(records, start + record.exponent_offset, exponent)
    with b.when(exponent >= BIAS + _LIMIT_EXPONENT + record.steps.bit_length() - 1):
        b.store(fault, 0, exponent)

    def shift(step: Expr, nothing: Sequence[Expr]) -> Sequence[Expr]:
        gap = exponent - (b.load(records, place(step), "int32") >> 23)
        b.store(records, place(step), b.clamp(gap - int(record.rounds_shifts), None, 31))
        return nothing

    lanes.accumulate(b, record.steps, [], shift, _BATCH)


class _Batch:
    """Emits the planes and the headers of up to 16 steps."""

    def __init__(self, b: Builder, record: Record, steps: int, table: Expr) -> None:
        self.b, self.record, self.steps, self.table = b, record, steps, table
        self.halfwords = functools.cache(lambda value: b.splat(value, "int16"))

    def emit(
        self,
        for_peaks: Iterator[Halves],
        for_levels: Iterator[Halves],
        records: Any,
        start: Expr,
        number: Expr,
    ) -> None:
        b, record = self.b, self.record
        own, shared, fractions = self._peaks(for_peaks)
        if record.planes == 1:
            mantissas = b.vaddh(
                b.vaslh(fractions, _MANTISSA_SHIFT), self.halfwords(_LEAST_MANTISSA)
            )
            mantissas = b.vlsrhv(mantissas, b.vsubh(shared, own))
            scales = map(self._spread, (own, self._reciprocals(fractions)))
            levels = map(self._one_plane, for_levels, *scales)
        else:
            mantissas = shared  # The product does not read them.
            levels = map(self._digits, for_levels, self._spread(b.vlsrw(shared, 16)))

        by_step: list[list[Expr]] = []
        for step, planes in enumerate(levels):
            by_step.append(planes)
            if step % 2 or step == self.steps - 1:  # Two steps fill a vector.
                first = step - step % 2
                at = start + (number * _BATCH + first) * STEP
                for plane, pair in enumerate(zip(by_step[first], planes, strict=True)):
                    packed = b.vpackeb(b.vdealh(pair[1]), b.vdealh(pair[0]))
                    b.store(records, at + plane * record.plane_bytes, packed)

        sums = [part for plane in zip(*by_step, strict=True) for part in self._sums(plane)]
        scaled = [b.vmpyhvsrs(each, mantissas) for each in sums] if record.has_scaled_sums else []
        words = [mantissas, b.vaslw(shared, 23), *sums, *scaled]
        words += words[-1:] * (record.header_bytes // WORD - len(words))
        headers = lanes.shuffle(b, words, WORD)
        for i in range(ceil_div(self.steps * record.header_bytes, VECTOR)):
            b.store(records, start + record.header_offset(number * _BATCH) + i * VECTOR, headers[i])

    def _peaks(self, halves: Iterator[Halves]) -> tuple[Expr, Expr, Expr]:
        """The exponent of each half's peak, the greater of its step's two, and its fraction."""
        b, splat = self.b, self.halfwords
        tops = (b.vand(b.vshufoh(second, first), splat(0x7FFF)) for first, second in halves)
        peaks = b.vaddh(b.vlsrh(self._gather(tops, b.vmaxh), 7 - _FRACTION_BITS), splat(1))
        peaks = b.vmaxh(peaks, splat(_LEAST_EXPONENT << _FRACTION_BITS))
        own = b.vminh(b.vlsrh(peaks, _FRACTION_BITS), splat(_GREATEST_EXPONENT))
        shared = b.vmaxh(b.vshufeh(own, own), b.vshufoh(own, own))
        own = b.vmaxh(own, b.vsubh(shared, splat(_WIDEST_GAP)))
        return own, shared, b.vand(peaks, splat((1 << _FRACTION_BITS) - 1))

    def _reciprocals(self, fractions: Expr) -> Expr:
        b, entries = self.b, 1 << _FRACTION_BITS
        indices = b.vor(b.vshuffeb(fractions, fractions), self.halfwords(entries << 8))
        return lanes.look_up(b, indices, [self.table], 2 * entries)

    def _one_plane(self, halves: Halves, exponents: Expr, reciprocal: Expr) -> list[Expr]:
        """From the top 15 bits of each mantissa."""
        b, splat, (first, second) = self.b, self.halfwords, halves
        tops = b.vshufoh(second, first)
        gaps = b.vsubh(exponents, b.vlsrh(b.vand(tops, splat(0x7FFF)), 7))
        mantissas = b.vor(b.vand(b.vasrwh(second, first, 9), splat(0x3FFF)), splat(0x4000))
        fixed = b.vlsrhv(mantissas, b.vminh(gaps, splat(15)))
        sizes = b.vlsrh(b.vaddh(b.vmpyhvsrs(fixed, reciprocal), splat(64)), 7)
        return [b.vmux(b.vgth(splat(0), tops), b.vsubh(splat(0), sizes), sizes)]

    def _digits(self, halves: Halves, exponent: Expr) -> list[Expr]:
        """The most significant first. All others are from -64 to 63."""
        b, f, lower = self.b, Fixed(self.b), self.record.planes - 1
        unrounded_bits = 23 + BIAS + UNIT_EXPONENT - lower * DIGIT_BITS - 1

        def digits(x: Expr) -> Iterator[Expr]:
            gap = f.vsubw(f.vaddw(exponent, unrounded_bits), b.vlsrw(f.magnitude(x), 23))
            mantissa = f.vor(f.vand(x, (1 << 23) - 1), 1 << 23)
            size = f.vavgwrnd(f.shift_right(mantissa, gap), 0)
            value = f.vmux(f.negative(x), f.vsubw(0, size), size)
            for _ in range(lower):
                higher = b.vasrw(f.vaddw(value, 1 << (DIGIT_BITS - 1)), DIGIT_BITS)
                yield b.vsubw(value, b.vaslw(higher, DIGIT_BITS))
                value = higher
            yield value

        pairs = zip(*map(digits, halves), strict=True)
        return [b.vshufeh(second, first) for first, second in pairs][::-1]

    def _sums(self, levels: Sequence[Expr]) -> list[Expr]:
        """For each part, its sums times the centre."""
        b, parts = self.b, [levels]
        if self.record.parts == 2:
            is_first = b.first_bytes(VECTOR // 2)
            parts = [[keep(is_first, x) for x in levels] for keep in (b.vandvqv, b.vandvnqv)]
        sums = (self._gather(iter(part), b.vaddh) for part in parts)
        return [b.vaslh(each, self.record.centre_bits) for each in sums]

    def _gather(self, vectors: Iterator[Expr], combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Combine all the words of each step's vector, into the word with the step's number."""
        b, span = self.b, lanes.power_of_two(self.steps)

        def merged(first: int, count: int) -> Expr:
            if count == 1:
                return next(vectors)
            half = count // 2
            low = merged(first, half)
            high = merged(first + half, half) if first + half < self.steps else low
            return combine(*b.interleave(low, high, half * WORD))

        return lanes.reduce_lanes(b, combine, merged(0, span), span * WORD)

    def _spread(self, gathered: Expr) -> Iterator[Expr]:
        """For each step, a vector with that step's word in every lane."""

        def parted(vector: Expr, first: int, count: int) -> Iterator[Expr]:
            if count == 1:
                yield vector
                return
            half = count // 2
            low, high = self.b.deinterleave(vector, vector, half * WORD)
            yield from parted(low, first, half)
            if first + half < self.steps:
                yield from parted(high, first + half, half)

        return parted(gathered, 0, lanes.power_of_two(self.steps))
