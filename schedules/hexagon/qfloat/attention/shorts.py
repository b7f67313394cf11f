"""A task's attention with products of 16-bit integers, for a result that is rounded anyway.

``vdmpy`` multiplies two halfwords in each lane by two from a scalar register. That is 64 products a
packet on v68, and twice as many on v73, where floats manage 32. So ``packing`` puts the keys and
the values in pairs along the summed axis, and the queries and the weights are read as scalars.

No sum can overflow. A query and a key are scaled to a length below 2**15, which bounds their
product. A row's weights are scaled to a total of 2**18 at most, and the values to below 2**13.

The error of a score is about 1e-5 of its *reach*: the lengths of its query and of the longest key,
times the scale. A task whose reach is too great for that uses floats after all, and so does one
that sees more keys than are packed.
"""

import math
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Expr
from tvm_qcom.schedules.hexagon.faults import bits_of
from tvm_qcom.schedules.hexagon.lanes import reduce_lanes
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import INFINITY
from tvm_qcom.schedules.hexagon.qfloat.attention import exponentials, packing
from tvm_qcom.schedules.hexagon.qfloat.attention.packing import Packed, PackedMatrix
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import BLOCK, LANES
from tvm_qcom.schedules.hexagon.qfloat.attention.tile import Tile
from tvm_qcom.schedules.sizes import ceil_div

GREATEST_OPERAND = 2.0**40
"""Up to this, sums of squares stay in range."""
LEAST_SCALE = 2.0**-20
"""From this on, a score of -inf is still far below the peak after it has been given its unit."""

_TOTAL_BITS = 18
_GREATEST_REACH = 256.0
_WITH_NO_BITS = 1.5 * 2**23
"""A float near this has an integer in its low bits."""
_DROPPED_BITS = 9
"""Without these, a sum fits the low bits of ``_WITH_NO_BITS``."""
_ONE_AND_ONE = 0x00010001


class ShortTask:
    """Making one measures the queries, for ``is_accurate``."""

    def __init__(self, tile: Tile, buffer: Any) -> None:
        self.tile, self.b, self.f, self.floats = tile, tile.b, tile.f, tile.floats
        self.buffer, self.packed = buffer, Packed.of(tile.spec)
        self.start = tile.head * self.packed.end
        b, floats, depth = self.b, self.floats, tile.spec.sizes.depth
        squares = [b.cell(b.splat(0)) for _ in tile.rows]
        with b.loop(ceil_div(depth, LANES)) as i:
            for r, total in enumerate(squares):
                x = tile.query(i, r)
                total.set(floats.mul_add(x, x, total.get()))
        self.squares = tile.fold(floats.add, [total.get() for total in squares])
        self.query_factors, units = packing.factor_and_unit(floats, self.squares)
        scale = tile.spec.attrs.scale * 2**_DROPPED_BITS
        self.score_units = floats.mul(floats.mul(units, scale), self._unit(0))

    def _unit(self, index: Expr) -> Expr:
        return self.b.load(self.buffer, (self.start + self.packed.units + index) * VECTOR)

    def is_accurate(self) -> Expr:
        """A query that is a NaN, or huge, is left to the floats too, which fail the run."""
        b, f, spec, units = self.b, self.f, self.tile.spec, self.f.magnitude(self.score_units)
        if spec.tests_operands:
            units = f.vmux(f.vgtw(f.magnitude(self.squares), GREATEST_OPERAND**2), INFINITY, units)
        greatest = b.extractw(reduce_lanes(b, b.vmaxw, units, 4), 0)
        limit = bits_of(_GREATEST_REACH * 2**_DROPPED_BITS / packing.LENGTH**2, "float32")
        return tirx.all(greatest <= limit, tirx.convert(self.tile.keys <= spec.packed_keys))

    def run(self) -> None:
        b, tile, floats, packed = self.b, self.tile, self.floats, self.packed
        depth, places = tile.spec.sizes.depth, tile.places
        factors = tile.spread(self.query_factors)
        with b.loop(ceil_div(depth, BLOCK)) as i:
            for r, factor in enumerate(factors):
                halves = tile.query(2 * i, r), tile.query(2 * i + 1, r)
                words = packing.pairs(floats, *halves, factor)
                b.store(tile.scratch, self._at(r, i), b.vdealh(words))
        self._multiply(packed.keys, tile.count(tile.keys, LANES), depth, places.scores)
        blocks = tile.count(tile.keys, BLOCK)
        if tile.spec.mask or tile.spec.attrs.softcap:
            units, rates = tile.spread(self.score_units), [math.log2(math.e)] * len(tile.rows)
            peaks = tile.find_peaks(2 * blocks, lambda r, sums: self._to_float(sums, units[r]))
        else:  # Only the differences of scores matter, so their unit can wait.
            peaks = tile.find_peaks(2 * blocks, lambda r, sums: self._with_offset(sums))
            rates = tile.spread(floats.mul(self.score_units, math.log2(math.e)))
        totals = self._normalize(blocks, self._exponentiate(blocks, peaks, rates))
        inverses = tile.invert(peaks, self.f.to_float(totals, _DROPPED_BITS))
        vectors = ceil_div(tile.spec.sizes.channels, LANES)
        self._multiply(packed.values, vectors, tile.keys, places.narrow)
        tile.write(inverses, lambda i, sums: self._to_float(sums, self._unit(1 + i)))

    def _at(self, row: int, vector: Expr) -> Expr:
        return (self.tile.places.shorts + row * self.tile.spec.short_vectors + vector) * VECTOR

    def _with_offset(self, sums: Expr) -> Expr:
        """Sums without their ``_DROPPED_BITS``, as floats that are ``_WITH_NO_BITS`` too large."""
        return self.b.vasrw_acc(self.floats.vector(_WITH_NO_BITS), sums, _DROPPED_BITS)

    def _to_float(self, sums: Expr, unit: Expr) -> Expr:
        return self.floats.mul(self.floats.sub(self._with_offset(sums), _WITH_NO_BITS), unit)

    def _multiply(self, matrix: PackedMatrix, vectors: Expr, depth: Expr, result: int) -> None:
        """The 16-bit rows times the first vectors of a packed matrix."""
        b, tile = self.b, self.tile

        def multiply(column: Expr, columns: int) -> None:
            sums = [[b.cell(b.splat(0)) for _ in range(columns)] for _ in tile.rows]
            with b.loop(tile.count(depth, 2)) as pair:
                places = (self.start + matrix.place(pair, column + c) for c in range(columns))
                right = [b.load(self.buffer, place * VECTOR) for place in places]
                for r, totals in enumerate(sums):
                    left = b.load(tile.scratch, self._at(r, 0) + 4 * pair, "int32")
                    for total, vector in zip(totals, right, strict=True):
                        total.set(b.vdmpyhsat_acc(total.get(), vector, left))
            for r, totals in enumerate(sums):
                for c, total in enumerate(totals):
                    tile.store(result, column + c, r, total.get())

        pairs, is_odd = b.divmod(vectors, 2)
        with b.loop(pairs) as i:
            multiply(2 * i, 2)
        with b.when(is_odd == 1):
            multiply(vectors - 1, 1)

    def _exponentiate(self, blocks: Expr, peaks: Expr, rates: Sequence[Expr]) -> Expr:
        """Store the weights, and give each row's total with 15 bits of fraction."""
        b, tile, scores = self.b, self.tile, self.tile.places.scores
        tops, totals = tile.spread(peaks), [b.cell(b.splat(0)) for _ in tile.rows]
        with b.loop(blocks) as i:
            rows = [[tile.load(scores, 2 * i + k, r) for k in (0, 1)] for r in tile.rows]
            for r, (row, top, total) in enumerate(zip(rows, tops, totals, strict=True)):
                weights = exponentials.as_fractions(b, row, top, rates[r])
                b.store(tile.scratch, self._at(r, i), weights)
                halved = b.vavguh(weights, b.splat(0))
                total.set(b.vdmpyhsat_acc(total.get(), halved, _ONE_AND_ONE))
        return tile.fold(b.vaddw, [total.get() for total in totals])

    def _normalize(self, blocks: Expr, totals: Expr) -> Expr:
        """Round each row's weights to a total of ``_TOTAL_BITS`` bits at most, and give it."""
        b, f, tile = self.b, self.f, self.tile
        excess = f.vmaxw(f.vsubw(32 - _TOTAL_BITS, b.vcl0w(totals)), 0)
        shifts = tile.spread(b.vshufeh(excess, excess))
        rounded_totals = [b.cell(b.splat(0)) for _ in tile.rows]
        with b.loop(blocks) as i:
            rows = [b.load(tile.scratch, self._at(r, i)) for r in tile.rows]
            for r, (row, shift, total) in enumerate(zip(rows, shifts, rounded_totals, strict=True)):
                weights = b.vavguhrnd(b.vlsrhv(row, shift), b.splat(0))
                b.store(tile.scratch, self._at(r, i), weights)
                total.set(b.vdmpyhsat_acc(total.get(), weights, _ONE_AND_ONE))
        return tile.fold(b.vaddw, [total.get() for total in rounded_totals])
