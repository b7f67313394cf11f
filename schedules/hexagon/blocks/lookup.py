"""The kernel that looks up rows of block-quantized weights, in the strips of ``form``.

A row is one lane of its strip. So scalar loads collect a step's codes, and vectors then make
weights of them, 32 at a time. That is in fixed point, with the scales' fine parts.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon import lanes
from tvm_qcom.schedules.hexagon.blocks import conversion
from tvm_qcom.schedules.hexagon.blocks.form import (
    CHUNKS,
    FACTOR_BITS,
    FINE_BITS,
    OFFSETS,
    SCALES,
    STEP_WORDS,
    STRIP,
    WORD,
    Form,
)
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import SIGN
from tvm_qcom.schedules.hexagon.tasks import tasks_for

_STEP_PACKETS = 60
"""An estimate."""


class LookupSpec(NamedTuple):
    lookups: int
    index_bytes: int
    rows: int
    form: Form
    has_fine_scales: bool


def _signed(word: int) -> int:
    return int(np.uint32(word).view(np.int32))


def block_lookup(spec: LookupSpec) -> Any:
    b, form = Builder(), spec.form
    indices, weights, exponents = b.buffers("indices", "weights", "exponents")
    *fine, y = b.buffers(*["fine"] * spec.has_fine_scales, "y")
    collected = b.scratch(VECTOR, vtcm=False)
    with tasks_for(b, spec.lookups, spec.lookups * form.steps * _STEP_PACKETS) as task:
        index = b.load(indices, task * spec.index_bytes, "int32")
        row = b.clamp(tirx.Select(index < 0, index + spec.rows, index), 0, spec.rows - 1)
        strip, place = b.divmod(b.cell(row).get(), STRIP)
        chunk, lane = b.divmod(b.cell(place).get(), CHUNK)
        power = b.load(exponents, row * WORD, "int32") + (form.bits - 1 - FINE_BITS)
        unit = conversion.unit(b, power)
        strip_bytes = form.strip_vectors * VECTOR
        b.prefetch(weights, strip * strip_bytes, strip_bytes)

        def item(buffer: Any, vector: Expr, offset: Expr = 0, dtype: str = "int32") -> Expr:
            """From the row's lane."""
            return b.load(buffer, vector * VECTOR + lane * WORD + offset, dtype).astype("int32")

        def collect(first_vector: Expr, own_chunk: int) -> None:
            for word in range(STEP_WORDS):
                pieces = (
                    (item(weights, first_vector + vector) >> shift) & _signed(mask)
                    for vector, shift, mask in form.pieces(word, own_chunk)
                )
                b.store(collected, word * WORD, functools.reduce(operator.or_, pieces))

        def block_value(turn: Expr, first_vector: Expr, kind: int, part: int, half: int) -> Expr:
            """A scale or an offset, with its fine part."""
            vector = form.scale_vector(kind, part, chunk)
            byte = 2 * (chunk if form.is_grouped else half)
            value = item(weights, turn * form.turn_vectors + vector, byte, "int16") << FINE_BITS
            for buffer in fine:
                value += item(buffer, turn * form.scale_vectors + vector, byte, "int16")
            if not form.is_grouped:
                return b.let(value)
            vector = first_vector + form.factor_vector(kind, part)
            factor = item(weights, vector, CHUNKS * half + chunk, "int8").astype("int64")
            value = (value.astype("int64") * factor >> FACTOR_BITS).astype("int32")
            if kind == OFFSETS:
                value += block_value(turn, first_vector, SCALES, part, half)
            return b.let(value)

        def of_columns(turn: Expr, first_vector: Expr, kind: int, half: int) -> Expr:
            parts = range(form.parts)
            values = (block_value(turn, first_vector, kind, part, half) for part in parts)
            first, *second = map(b.splat, values)
            return b.vmux(b.first_bytes(VECTOR // 2), first, *second) if second else first

        with b.loop(form.turns) as own_turn, b.loop(form.turn_steps) as step:
            turn = b.let(strip * form.turns + own_turn)
            first = b.let(turn * form.turn_vectors + form.scale_vectors + step * form.step_vectors)
            with b.when(chunk < 1):
                collect(first, 0)
            with b.otherwise():
                collect(first, 1)
            halves = b.halves(b.vunpackuh(b.lo(b.vunpackub(b.load(collected, 0)))))
            for half, code in enumerate(halves):
                # The code less the centre, over the centre, as a Q31.
                fraction = b.vxor(b.vaslw(code, 32 - form.bits), b.lvsplatw(SIGN))
                value = lanes.high_multiply(b, of_columns(turn, first, SCALES, half), fraction)
                if form.has_offsets:
                    value = b.vaddw(value, of_columns(turn, first, OFFSETS, half))
                vector = (task * form.steps + own_turn * form.turn_steps + step) * 2 + half
                b.store(y, vector * VECTOR, conversion.as_floats(b, value, unit))
    return b.finish()
