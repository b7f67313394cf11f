"""The kernel of a product with block-quantized weights.

Layout: the weights are the strips of ``form``, and the inputs the rows of ``record``.

Register tile: a few rows by a few strips, with a 32-bit total for each row and chunk. Rows share
the loads and the unpacking of the weights, and strips the loads of the inputs. Either frees slots
for the multipliers, whose limit ``step`` explains. LLVM pipelines the loop over the steps.

``panels`` orders the tiles. Its *block* is a tile's strips.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tvm_qcom.schedules.hexagon.blocks import conversion
from tvm_qcom.schedules.hexagon.blocks.form import CHUNKS, Form
from tvm_qcom.schedules.hexagon.blocks.record import UNIT_EXPONENT, Record
from tvm_qcom.schedules.hexagon.blocks.step import Inputs, Step, Weights
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.panels.plan import Plan
from tvm_qcom.schedules.hexagon.panels.walk import Pass, Patch, Place, Turns, Walk
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.vectors import Vectors

_LOOK_AHEAD = 128
"""The bytes of two steps of a plane."""


class Product(NamedTuple):
    rows: int
    strips: int
    form: Form
    record: Record
    has_fine_scales: bool
    addends: tuple[bool, ...]
    """For each tensor that is added to the result, whether it has rows, or is one for all."""


class ProductSpec(NamedTuple):
    product: Product
    rows: int
    strips: int
    plan: Plan
    prefetches_weights: bool
    prefetched_input_bytes: int
    """For each share."""


class _Buffers(NamedTuple):
    records: Any
    weights: Any
    exponents: Any
    fine: Any
    addends: list[Any]
    y: Any


def block_product(spec: ProductSpec) -> Any:
    b, product, plan = Builder(), spec.product, spec.plan
    b.look_ahead(_LOOK_AHEAD)
    records, weights, exponents = b.buffers("records", "weights", "exponents")
    fine = b.buffers("fine")[0] if product.has_fine_scales else None
    *addends, y = b.buffers(*["addend"] * len(product.addends), "y")
    buffers = _Buffers(records, weights, exponents, fine, addends, y)
    workspace = b.buffers("workspace")[0] if plan.workspace_bytes else None
    walk = Walk(b, plan, weights, workspace, prefetch=spec.prefetches_weights)

    @contextlib.contextmanager
    def tiles_of(patch: Patch, block: Expr) -> Iterator[tuple[Expr, "_Tile"]]:
        with b.loop(patch.tiles if plan.share_tiles > 1 else 1) as index:
            yield index, _Tile(b, spec, buffers, b.let(patch.first_tile + index), block)

    with walk.patches() as patch:
        if nbytes := spec.prefetched_input_bytes:
            with walk.when_share_starts(patch):
                start = patch.first_tile * spec.rows * product.record.nbytes
                last_start = product.rows * product.record.nbytes - nbytes
                b.prefetch(records, b.clamp(start, None, last_start), nbytes)
        with walk.blocks(patch) as block:
            if product.has_fine_scales and spec.prefetches_weights:
                nbytes = spec.strips * product.form.turns * product.form.scale_vectors * VECTOR
                b.prefetch(fine, block * nbytes, nbytes)
            walk.compute(patch, block, lambda: tiles_of(patch, block))
    return b.finish()


class _Tile:
    """Emits the code of one register tile. It is a ``panels.walk.Tile``.

    Its totals are listed by row, then by strip, then by chunk.
    """

    def __init__(
        self, b: Builder, spec: ProductSpec, buffers: _Buffers, tile: Expr, block: Expr
    ) -> None:
        self.b, self.spec, self.buffers = b, spec, buffers
        self.form, self.record = spec.product.form, spec.product.record
        self.columns = spec.strips * CHUNKS
        # The last tile moves back to overlap the one before, so that all are whole.
        self.row = b.clamp(tile * spec.rows, None, spec.product.rows - spec.rows)
        self.strip = b.let(block * spec.strips)
        b.set_barrier(tile + block)

    def compute(self, only_pass: Pass) -> None:
        self._store_results(self._sum(self._zeros(), only_pass))

    def start(self, waiting: Place) -> None:
        self._store_totals(waiting, self._zeros())

    def add(self, waiting: Place, this_pass: Pass) -> None:
        self._store_totals(waiting, self._sum(self._load_totals(waiting), this_pass))

    def finish(self, waiting: Place) -> None:
        self._store_results(self._load_totals(waiting))

    def _zeros(self) -> list[Expr]:
        return [self.b.vd0()] * (self.spec.rows * self.columns)

    def _load_totals(self, waiting: Place) -> list[Expr]:
        stored = Vectors(self.b, *waiting)
        return [stored[index] for index in range(self.spec.rows * self.columns)]

    def _store_totals(self, waiting: Place, totals: Sequence[Expr]) -> None:
        stored = Vectors(self.b, *waiting)
        for index, total in enumerate(totals):
            stored[index] = total

    def _sum(self, initial: list[Expr], this_pass: Pass) -> list[Expr]:
        """The totals, after the steps of a pass."""
        b, spec, form = self.b, self.spec, self.form
        (turns,) = this_pass.turns or [Turns(0, form.turns)]
        buffer, first_vector = this_pass.weights
        first_vector += turns.first * form.turn_vectors
        strips = [
            Vectors(b, buffer, first_vector + i * form.strip_vectors) for i in range(spec.strips)
        ]
        for strip in strips:
            strip.prepare(form.scale_vectors + form.step_vectors)
        cells = [b.cell(value) for value in initial]
        with b.loop(turns.number) as own_turn, b.loop(form.turn_steps) as own_step:
            turn, passed_vectors = turns.first + own_turn, own_turn * form.turn_vectors
            rows = [
                self._inputs(row, turn * form.turn_steps + own_step) for row in range(spec.rows)
            ]
            for number, strip in enumerate(strips):
                scales = strip.shifted(passed_vectors)
                codes = strip.shifted(passed_vectors + own_step * form.step_vectors)
                weights = Weights(form, scales, codes, self._fine_scales(number, turn))
                for (row, chunk), value in Step(b, weights, rows).values().items():
                    total = cells[row * self.columns + number * CHUNKS + chunk]
                    total.set(rows[row].add_to(total.get(), value))
        return [cell.get() for cell in cells]

    def _inputs(self, row: int, step: Expr) -> Inputs:
        start = (self.row + row) * self.record.nbytes
        return Inputs(self.b, self.record, self.buffers.records, start, step)

    def _fine_scales(self, strip: int, turn: Expr) -> Vectors | None:
        if not self.spec.product.has_fine_scales:
            return None
        first = ((self.strip + strip) * self.form.turns + turn) * self.form.scale_vectors
        return Vectors(self.b, self.buffers.fine, first)

    def _store_results(self, totals: Sequence[Expr]) -> None:
        """Make floats of the totals, and add the addends."""
        b, spec, buffers, floats = self.b, self.spec, self.buffers, Floats(self.b)
        pitch, column = spec.product.strips * CHUNKS, self.strip * CHUNKS
        exponents = Vectors(b, buffers.exponents, column)
        for row in range(spec.rows):
            at = (self.row + row) * self.record.nbytes + self.record.exponent_offset
            exponent = b.load(buffers.records, at, "int32")
            power = exponent + (UNIT_EXPONENT + self.form.excess_bits)
            unit, first = conversion.unit(b, power), (self.row + row) * pitch + column
            for i in range(self.columns):
                units = b.vaddw(unit, exponents[i])
                result = conversion.as_floats(b, totals[row * self.columns + i], units)
                addends = [
                    b.load(addend, ((first if has_rows else column) + i) * VECTOR)
                    for addend, has_rows in zip(buffers.addends, spec.product.addends, strict=True)
                ]
                if addends:
                    total = floats.sum(result, addends[0])
                    result = floats.ieee(functools.reduce(floats.plus, addends[1:], total))
                b.store(buffers.y, (first + i) * VECTOR, result)
