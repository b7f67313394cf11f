"""The kernel that looks up rows of block-quantized weights, in the strips of ``packing``.

A row is one lane of its strip. So scalar loads collect a step's codes, and vectors then make
weights of them, 32 at a time. That is in fixed point, with the scales' fine parts.
"""

import functools
import operator
from typing import Any, NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon import lanes
from tvm_qcom.schedules.hexagon.blocks import conversion
from tvm_qcom.schedules.hexagon.blocks.packing import (
    FINE_BITS,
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
    return word - (word >> 31 << 32)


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

        def item(buffer: Any, vector: Expr, offset: int = 0, dtype: str = "int32") -> Expr:
            """From the row's lane."""
            return b.load(buffer, vector * VECTOR + lane * WORD + offset, dtype).astype("int32")

        def collect(first_vector: Expr, own_chunk: int) -> None:
            for word in range(STEP_WORDS):
                pieces = (
                    (item(weights, first_vector + piece.vector) >> piece.shift)
                    & _signed(piece.mask)
                    for piece in form.pieces(word, own_chunk)
                )
                b.store(collected, word * WORD, functools.reduce(operator.or_, pieces))

        def scales(turn: Expr, half: int, *, of_offsets: bool = False) -> Expr:
            """Those of each column of a half, or its offsets, with their fine parts."""
            parts = []
            for part in range(form.parts):
                vector = form.scale_vector(part, of_offsets=of_offsets) + chunk
                value = item(weights, turn * form.turn_vectors + vector, 2 * half, "int16")
                value <<= FINE_BITS
                for buffer in fine:
                    value += item(buffer, turn * form.scale_vectors + vector, 2 * half, "int16")
                parts.append(b.splat(b.let(value)))
            return b.vmux(b.first_bytes(VECTOR // 2), *parts) if len(parts) > 1 else parts[0]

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
                value = lanes.high_multiply(b, scales(turn, half), fraction)
                if form.has_offsets:
                    value = b.vaddw(value, scales(turn, half, of_offsets=True))
                vector = (task * form.steps + own_turn * form.turn_steps + step) * 2 + half
                b.store(y, vector * VECTOR, conversion.as_floats(b, value, unit))
    return b.finish()
