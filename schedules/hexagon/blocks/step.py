"""One step of a product: 64 columns of a strip, for each row of a register tile.

For either half of the step, 8 vector-by-scalar ``vrmpy`` give a chunk's sums of codes times levels.
Both halves' sums go into one vector as halfwords, and the centre's share is subtracted. One
``vdmpy`` then multiplies them by their scales and adds them up, and a shift adds that to the total.
With the product of the weights' scales and the input's, the multipliers take 9.5 packets for 2,048
weights, which is a limit of 215 a packet.

With 4 bits, a byte holds a code of each chunk. We multiply the whole bytes, and their low nibbles:
the difference is 16 times the sum of the high nibbles. So one ``vand`` unpacks 256 codes. With more
bits, a sum outgrows a halfword, and its lowest bits take a ``vdmpy`` of their own.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tvm_qcom.schedules.hexagon.blocks import record as records
from tvm_qcom.schedules.hexagon.blocks.form import (
    CHUNKS,
    FINE_BITS,
    OFFSETS,
    SCALES,
    STEP,
    STEP_WORDS,
    WORD,
    Form,
    Piece,
)
from tvm_qcom.schedules.hexagon.blocks.record import Record
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.vectors import Vectors

_NIBBLE = 4
_LOAD_BYTES = 8


class _Words:
    """The words from an offset in a buffer. They are loaded in pairs, when first asked for."""

    def __init__(self, b: Builder, buffer: Any, start: Expr) -> None:
        self._pair_at = functools.cache(lambda byte: b.load(buffer, start + byte, "int64"))

    def __getitem__(self, index: int) -> Expr:
        pair, byte = divmod(index * WORD, _LOAD_BYTES)
        return (self._pair_at(pair * _LOAD_BYTES) >> 8 * byte).astype("int32")


class Inputs:
    """One step of the record that begins at ``start``."""

    def __init__(self, b: Builder, record: Record, buffer: Any, start: Expr, step: Expr) -> None:
        self.b, self.record = b, record
        self.header = _Words(b, buffer, start + record.header_offset(step))
        self.planes = [
            _Words(b, buffer, start + step * STEP + plane * record.plane_bytes)
            for plane in range(record.planes)
        ]
        self.spread_word = functools.cache(lambda word: b.splat(self.header[word]))

    def add_to(self, total: Expr, value: Expr) -> Expr:
        """A total, plus a value that is in the step's own units."""
        b, shift = self.b, self.header[records.SHIFT]
        if self.record.rounds_shifts:
            return b.vaddw(total, b.vavgwrnd(b.vasrw(value, shift), b.vd0()))
        return b.vasrw_acc(total, value, shift)


class Weights(NamedTuple):
    """One step of a strip. Each run of vectors is counted from the start of a turn."""

    form: Form
    scales: Vectors
    codes: Vectors
    """It is shifted by the steps that come before in the turn."""
    fine_scales: Vectors | None


class _Term(NamedTuple):
    """Words that are worth ``value / 2**shift``."""

    value: Expr
    shift: int


class _Line(NamedTuple):
    row: int
    plane: int


class Step:
    """Emits the products of some rows with one strip."""

    def __init__(self, b: Builder, weights: Weights, rows: Sequence[Inputs]) -> None:
        self.b, self.weights, self.form, self.rows = b, weights, weights.form, rows
        self.record = rows[0].record
        places = itertools.product(range(len(rows)), range(self.record.planes))
        self.lines = list(itertools.starmap(_Line, places))
        self._block_values = functools.cache(self._make_block_values)

    def values(self) -> dict[tuple[int, int], Expr]:
        """What the step adds for each row and chunk, in its own units."""
        b, values = self.b, dict[tuple[int, int], Expr]()
        for part in range(self.form.parts):
            halves = self._sums(0, part), self._sums(1, part)
            for line, chunk in itertools.product(self.lines, range(CHUNKS)):
                first, second = (sums[line][chunk] for sums in halves)
                for value, shift in self._terms(line, part, chunk, first, second):
                    if (earlier := values.get((line.row, chunk))) is None:
                        values[line.row, chunk] = value  # The first term has no shift.
                    elif shift:
                        values[line.row, chunk] = b.vasrw_acc(earlier, value, shift)
                    else:
                        values[line.row, chunk] = b.vaddw(earlier, value)
        return values

    def _sums(self, half: int, part: int) -> dict[_Line, list[Expr]]:
        """Each chunk's sums of codes times levels. With 4 bits, the second's are 16 times that."""
        b, words = self.b, STEP_WORDS // 2 // self.form.parts
        first_word = (half * self.form.parts + part) * words
        sums: dict[_Line, list[Expr]] = {line: [None] * CHUNKS for line in self.lines}
        for word in range(first_word, first_word + words):
            # The second chunk goes first: with 4 bits, its bytes need no unpacking.
            for chunk in reversed(range(CHUNKS)):
                codes = self._codes(word, chunk)
                for line, totals in sums.items():
                    levels = self.rows[line.row].planes[line.plane][word]
                    if word == first_word:
                        totals[chunk] = b.vrmpybus(codes, levels)
                    else:
                        totals[chunk] = b.vrmpybus_acc(totals[chunk], codes, levels)
        if self.form.bits == _NIBBLE:
            return {line: [low, b.vsubw(both, low)] for line, (low, both) in sums.items()}
        return sums

    def _codes(self, word: int, chunk: int) -> Expr:
        """One in each byte. With 4 bits, those of the second chunk still have the first's below."""
        b, form = self.b, self.form

        def unpacked(piece: Piece) -> Expr:
            stored = self.weights.codes[form.scale_vectors + piece.vector]
            if form.bits == 8 or (form.bits == _NIBBLE and chunk):
                return stored
            if piece.mask & 0xFF == 0xFF >> piece.shift:  # The shift leaves nothing else.
                return b.vlsrb(stored, piece.shift)
            shifted = b.vlsrw(stored, piece.shift) if piece.shift else stored
            return b.vand(shifted, b.splat(piece.mask))

        return functools.reduce(b.vor, map(unpacked, form.pieces(word, chunk)))

    def _terms(
        self, line: _Line, part: int, chunk: int, first: Expr, second: Expr
    ) -> Iterator[_Term]:
        """The sums of the first half and of the second, times their scales, plus the offsets."""
        b, form, record, inputs = self.b, self.form, self.record, self.rows[line.row]
        shift, excess = line.plane * records.DIGIT_BITS, form.excess_bits
        dropped = _NIBBLE * chunk if form.bits == _NIBBLE else excess
        # A sum may wrap around in its halfword. Less the centre's share, it is sure to fit.
        sums = b.vasrwh(second, first, dropped) if dropped else b.vshufeh(second, first)
        sums = b.vsubh(sums, inputs.spread_word(record.sum_word(line.plane, part)))

        def plus_offsets(value: Expr, of_kind: Callable[[int], Expr]) -> Expr:
            if not form.has_offsets:
                return value
            input_sums = inputs.header[record.offset_word(line.plane, part)]
            return b.vdmpyhsat_acc(value, of_kind(OFFSETS), input_sums)

        def coarse(kind: int) -> Expr:
            return self._block_values(kind, part, chunk)

        scales = coarse(SCALES)
        if record.planes == 1:
            scales = b.vmpyhsrs(scales, inputs.header[records.MANTISSAS])
        yield _Term(plus_offsets(b.vdmpyhvsat(sums, scales), coarse), shift)
        if excess:
            lowest = b.vand(b.vshufeh(second, first), b.splat((1 << excess) - 1, "int16"))
            yield _Term(b.vdmpyhvsat(lowest, scales), shift + excess)
        if (stored := self.weights.fine_scales) and line.plane == 0:

            def fine(kind: int) -> Expr:
                return stored[form.scale_vector(kind, part, chunk)]

            yield _Term(plus_offsets(b.vdmpyhvsat(sums, fine(SCALES)), fine), FINE_BITS)

    def _make_block_values(self, kind: int, part: int, chunk: int) -> Expr:
        """The scales or the offsets of both halves."""
        b, form = self.b, self.form
        stored = self.weights.scales[form.scale_vector(kind, part, chunk)]
        if not form.is_grouped:
            return stored
        both = self.weights.codes[form.scale_vectors + form.factor_vector(kind, part)]
        if chunk:
            group, factors = b.vshufoh(stored, stored), b.vand(both, b.splat(-256, "int16"))
        else:
            group, factors = b.vshufeh(stored, stored), b.vaslh(both, 8)
        values = b.vmpyhvsrs(group, factors)
        if kind == OFFSETS:
            return b.vaddh(values, self._block_values(SCALES, part, chunk))
        return values
