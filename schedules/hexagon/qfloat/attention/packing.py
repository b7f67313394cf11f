"""The kernel that turns keys and values into the 16-bit integers that ``shorts`` multiplies.

Each word gets two neighbours along the axis that is summed: two channels of a key, or one channel
of two values. The longest key of a head is scaled to ``LENGTH``, and each channel of the values to
``_PEAK``. A task is a head's, and packs only the keys that a query sees.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.faults import fail_on_overflow, first_magnitudes
from tvm_qcom.schedules.hexagon.lanes import reduce_lanes
from tvm_qcom.schedules.hexagon.qfloat import functions
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.qfloat.attention.matrix import Matrix
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import Spec
from tvm_qcom.schedules.hexagon.qfloat.attention.tile import load_position
from tvm_qcom.schedules.sizes import ceil_div

LENGTH, _PEAK = 32_700.0, 8000.0
_TINY = 2.0**-80
"""Keeps a length or a peak above zero."""
_WITH_7_BITS = 1.5 * 2**16
"""Added to a smaller float, it leaves that float in the low bits, with 7 bits of fraction. That is
the cheapest way from floats to integers that v68 has."""


class PackedMatrix(NamedTuple):
    """In vectors: where it starts, and the steps to the next pair of rows and the next column."""

    start: int
    pair_step: int
    column_step: int

    def place(self, pair: Expr, column: Expr) -> Expr:
        return self.start + pair * self.pair_step + column * self.column_step


class Packed(NamedTuple):
    """One head's part of the packed buffer. The first keys and the first values lie together."""

    keys: PackedMatrix
    values: PackedMatrix
    units: int
    """Where the real size of a step is: one vector for the keys, and those for the channels."""
    end: int

    @classmethod
    def of(cls, spec: Spec) -> "Packed":
        key_vectors, value_vectors = (
            ceil_div(items, spec.lanes) * spec.parts
            for items in (spec.packed_keys, spec.sizes.channels)
        )
        keys = PackedMatrix(0, 1, ceil_div(spec.sizes.depth, 2))
        values = PackedMatrix(keys.column_step * key_vectors, value_vectors, 1)
        units = values.start + ceil_div(spec.packed_keys, 2) * value_vectors
        return cls(keys, values, units, units + 1 + value_vectors)


def pairs(floats: Floats, first: Expr, second: Expr, factor: Expr) -> Expr:
    """Two float vectors times a factor, rounded, as the low and the high halfword of each lane."""
    low, high = (
        floats.b.vsubw(floats.mul_add(x, factor, _WITH_7_BITS), floats.vector(_WITH_7_BITS))
        for x in (first, second)
    )
    return floats.b.vasrwhrndsat(high, low, 7)


def factor_and_unit(floats: Floats, squares: Expr) -> tuple[Expr, Expr]:
    """What scales a vector with that sum of squares to ``LENGTH``, and its inverse."""
    squares = floats.add(squares, _TINY)
    inverse = functions.rsqrt(floats, squares)
    return floats.mul(inverse, LENGTH), floats.mul(floats.mul(squares, inverse), 1 / LENGTH)


def pack(spec: Spec) -> Any:
    """The keys are transposed. Only a float16 cache has no bound, and so is tested."""
    b, sizes = Builder(), spec.sizes
    operands = b.buffers("keys", "values", "starts")
    position, result, fault = b.buffers("position", "packed", "operand_fault")
    with b.tasks(spec.heads) as head:
        used: Expr = spec.packed_keys
        if spec.position_step is not None:
            first = load_position(b, spec, position, b.divmod(head, sizes.key_heads)[0])
            used = b.clamp(first + sizes.queries, 1, spec.packed_keys)
        key_matrix, value_matrix = Matrix.keys_and_values(b, spec, operands, head, used)
        task = _Task(b, spec, result, head)
        task.pack_keys(key_matrix, then=value_matrix)
        task.pack_values(value_matrix)
        if spec.tests_operands:
            fail_on_overflow(b, fault, [(task.greatest.get(), b.splat(-1))])
    return b.finish()


class _Task:
    def __init__(self, b: Builder, spec: Spec, result: Any, head: Expr) -> None:
        self.b, self.spec, self.floats, self.packed = b, spec, Floats(b), Packed.of(spec)
        self.result, self.start = result, head * self.packed.end
        self.greater = b.vmaxw if spec.itemsize == 4 else b.vmaxh
        self.greatest = b.cell(b.splat(0))
        """The magnitudes of the keys and values so far."""

    def _store(self, place: Expr, vector: Expr) -> None:
        self.b.store(self.result, (self.start + place) * VECTOR, vector)

    def _vectors(self, matrix: Matrix) -> Expr:
        return self.b.divmod(matrix.columns + self.spec.lanes - 1, self.spec.lanes)[0]

    def _used_magnitudes(self, matrix: Matrix, vector: Expr) -> Expr:
        itemsize = self.spec.itemsize
        return first_magnitudes(self.b, matrix.columns * itemsize - vector * VECTOR, itemsize)

    def _in_float32(self, first: Expr, second: Expr) -> list[Sequence[Expr]]:
        """Two stored vectors, as two float32 vectors for each 32 of their lanes."""
        if self.spec.parts == 1:
            return [(first, second)]
        return [self.floats.widen(x, "float16") for x in self.b.interleave(first, second, 2)]

    def _pack_rows(
        self, matrix: Matrix, vector: Expr, factors: Sequence[Expr], packed: PackedMatrix
    ) -> None:
        """An odd last row is paired with itself. A zero will multiply the copy."""
        b = self.b
        with b.loop(b.divmod(matrix.rows + 1, 2)[0]) as pair:
            second = b.clamp(2 * pair + 1, None, matrix.rows - 1)
            parts = self._in_float32(matrix.load(2 * pair, vector), matrix.load(second, vector))
            for k, (low, high) in enumerate(parts):
                words = pairs(self.floats, low, high, factors[k])
                self._store(packed.place(pair, vector * self.spec.parts + k), words)

    def pack_keys(self, keys: Matrix, then: Matrix) -> None:
        """A cache is not in L2, so this fetches ahead, also for the values that come ``then``."""
        b, spec, floats = self.b, self.spec, self.floats
        longest = b.cell(b.splat(0))
        with b.loop(self._vectors(keys)) as vector:
            if spec.is_cached:
                for row in range(0, keys.rows, spec.lanes):
                    keys.fetch(row, vector, 1)
                then.fetch(vector * spec.lanes, 0, None)
            used = self._used_magnitudes(keys, vector)
            squares = [b.cell(b.splat(0)) for _ in range(spec.parts)]
            with b.loop(keys.rows) as row:
                size = b.vand(keys.load(row, vector), used)
                self.greatest.set(self.greater(self.greatest.get(), size))
                for total, square in zip(squares, keys.products(size, size), strict=True):
                    total.set(floats.ieee(floats.plus(square, total.get())))
            for total in squares:
                longest.set(b.vmaxw(longest.get(), total.get()))
        factor, unit = factor_and_unit(floats, reduce_lanes(b, b.vmaxw, longest.get(), 4))
        self._store(self.packed.units, unit)
        with b.loop(self._vectors(keys)) as vector:
            self._pack_rows(keys, vector, [factor] * spec.parts, self.packed.keys)

    def pack_values(self, values: Matrix) -> None:
        b, floats = self.b, self.floats
        with b.loop(self._vectors(values)) as vector:
            used, peak = self._used_magnitudes(values, vector), b.cell(b.splat(0))
            with b.loop(values.rows) as row:
                peak.set(self.greater(peak.get(), b.vand(values.load(row, vector), used)))
            self.greatest.set(self.greater(self.greatest.get(), peak.get()))
            peaks = [first for first, _ in self._in_float32(peak.get(), peak.get())]
            units = [floats.mul(floats.max(each, _TINY), 1 / _PEAK) for each in peaks]
            for k, unit in enumerate(units):
                self._store(self.packed.units + 1 + vector * self.spec.parts + k, unit)
            factors = [functions.reciprocal(floats, unit) for unit in units]
            self._pack_rows(values, vector, factors, self.packed.values)
