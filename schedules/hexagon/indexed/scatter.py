"""The op ``scatter``, which changes its table in place.

Layout: plain. Updates must be applied in order, so a task is a strip of columns of one table, and
goes through all of that table's updates. Threads then never write the same byte.

Tile: up to four vectors of one update. What is left of a row, or all of a short one, is written
with a mask. A row that cannot straddle two vectors is rotated to its place, and needs one store.

Sums of floats that may be infinite or NaN cost several times as much. So a pass over the operands
first sets a flag if there is such a value, and the kernel has a loop for either case.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import ScatterAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise import longs
from tvm_qcom.schedules.hexagon.elementwise.words import low_product
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.generic.floats import can_be_guarded, launch_guard
from tvm_qcom.schedules.hexagon.lanes import accumulate
from tvm_qcom.schedules.hexagon.layout import plain
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.bounds import SAFE
from tvm_qcom.schedules.hexagon.qfloat.family import floats_for, lacks_qfloat
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_STRIP_VECTORS = (4, 3, 2, 1)
_VECTOR_PACKETS = 4
"""About what one vector of an update takes."""
_FUNCTIONS = {"max": "maximum", "min": "minimum"}

Combine = Callable[[Expr, Expr], Expr]


class _Spec(NamedTuple):
    tables: int
    rows: int
    updates: int
    row_bytes: int
    dtype: str
    reduction: str
    arithmetic: Arithmetic
    is_guarded: bool
    """Whether its first buffer is a flag, which is all zeros if plain qfloat will do."""


class Scatter(HexagonFamily[NoKnobs]):
    name = "scatter"
    ops = ("scatter",)

    def refusal(self, node: Node, target: Target) -> str | None:
        dtype, reduction = node.output.dtype, node.attrs_as(ScatterAttrs).reduction
        if reduction == "update" or dtype in ("int32", "int64"):
            return None
        if dtype == "float32":
            return lacks_qfloat(target)
        return f"no vector schedule for a scatter's {reduction} on {dtype}"

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (x, places, updates), reduction = node.inputs, node.attrs_as(ScatterAttrs).reduction
        (tables, rows, width), count = x.shape, places.shape[1]
        arithmetic, limit, flags = node.fusion.floats.arithmetic, SAFE / (count + 1), []
        may_be_special = x.is_float and reduction == "add" and arithmetic is Arithmetic.SPECIALS
        if may_be_special and can_be_guarded(limit, [x, updates]):
            flags = launch_guard(limit, [x, updates], program)
        reads = [*flags, *(program.read(tensor, plain(tensor)) for tensor in (places, updates))]
        result = program.update(x, node.output, plain(x))
        shape = tables, rows, count, width * x.itemsize
        spec = _Spec(*shape, x.dtype, reduction, arithmetic, bool(flags))
        program.launch(Kernel(scatter, spec), reads, [result])


def _combine_longs(b: Builder, fn: str, old: Expr, new: Expr) -> Expr:
    (x,), (y,) = (longs.split(b, [vector, vector]) for vector in (old, new))
    return longs.joined(b, [longs.FUNCTIONS[fn](b, x, y)])[0]


def _combiner(b: Builder, spec: _Spec, arithmetic: Arithmetic) -> Combine:
    if spec.reduction == "update":
        return lambda _, new: new
    if spec.dtype == "float32":
        combine: Combine = getattr(floats_for(b, arithmetic), spec.reduction)
        return combine
    if spec.dtype == "int64":
        return functools.partial(_combine_longs, b, _FUNCTIONS.get(spec.reduction, spec.reduction))
    if spec.reduction == "mul":
        return lambda old, new: low_product(b, old, new)
    return getattr(b, f"v{spec.reduction}w")


def scatter(spec: _Spec) -> Any:
    # An ordered kernel's loops are not pipelined, which could swap two stores to one place.
    b, row_bytes = Builder(ordered=True), spec.row_bytes
    flags = b.buffers(*["flag"] * spec.is_guarded)
    places, updates, y = b.buffers("places", "updates", "y")
    whole, rest = divmod(row_bytes, VECTOR)
    strip = next(vectors for vectors in _STRIP_VECTORS if whole % vectors == 0)
    strips = whole // strip + bool(rest)
    # The offsets of rows of whole vectors are multiplied last, so that TVM sees their alignment.
    unit = 1 if rest else VECTOR

    def write_strip(combine: Combine, source: Expr, result: Expr) -> None:
        starts = [(source * unit + i * VECTOR, result * unit + i * VECTOR) for i in range(strip)]
        values = [combine(b.load(y, old), b.load(updates, new)) for new, old in starts]
        for (_, at), value in zip(starts, values, strict=True):
            b.store(y, at, value)

    def write_rest(combine: Combine, source: Expr, result: Expr) -> None:
        chosen = b.vandqrt(b.first_bytes(rest), -1)
        if VECTOR % row_bytes:
            value = combine(b.load(y, result), b.load(updates, source))
            b.store_anywhere(y, result, value, chosen)
            return
        new = b.vror(b.load(updates, (source >> 7) * VECTOR), source - result)
        value = combine(b.load(y, (result >> 7) * VECTOR), new)
        b.store_masked(y, result, value, b.vandvrt(b.vlalignb(chosen, chosen, result), -1))

    def apply_all(task: Expr, write: Callable[..., None], arithmetic: Arithmetic) -> None:
        (table, column), combine = b.divmod(task, strips), _combiner(b, spec, arithmetic)
        first = b.let(table * spec.updates)
        start = b.let(column * (strip * VECTOR // unit))
        table_start = b.let(start + table * (spec.rows * row_bytes // unit))

        def apply(turn: Expr, _: Any) -> list[Expr]:
            row = b.clamp(b.load(places, (first + turn) * 4, "int32"), 0, spec.rows - 1)
            source = b.let(start + (first + turn) * (row_bytes // unit))
            write(combine, source, b.let(table_start + row * (row_bytes // unit)))
            return []

        is_short = spec.dtype != "float32" or spec.reduction == "update"
        accumulate(
            b, spec.updates, [], apply, 4 if is_short or arithmetic is Arithmetic.QFLOAT else 1
        )

    def run(task: Expr, arithmetic: Arithmetic) -> None:
        if whole and rest:
            with b.when(b.divmod(task, strips)[1] < strips - 1):
                apply_all(task, write_strip, arithmetic)
            with b.otherwise():
                apply_all(task, write_rest, arithmetic)
        else:
            apply_all(task, write_rest if rest else write_strip, arithmetic)

    words = [b.load(flag, at, "int32") for flag in flags for at in range(0, VECTOR, 4)]
    is_ordinary = b.let(functools.reduce(operator.or_, words)) == 0 if flags else None
    packets = spec.tables * spec.updates * ceil_div(row_bytes, VECTOR) * _VECTOR_PACKETS
    with tasks_for(b, spec.tables * strips, packets) as task:
        if flags:
            with b.when(is_ordinary):
                run(task, Arithmetic.QFLOAT)
            with b.otherwise():
                run(task, spec.arithmetic)
        else:
            run(task, spec.arithmetic)
    return b.finish()
