"""The one packed form of block-quantized weights, which every product and lookup reads.

A *strip* is 64 rows of the matrix, as two *chunks* of 32 lanes. A *step* is 64 of its columns, as
two *halves* of 32. A word of a vector holds one row's codes for four neighbouring columns, as
``vrmpy`` wants them, so a strip's step is 32 vectors of bytes: by word, then by chunk.

Eight of those share as many stored vectors as a code has bits, so no bit is wasted. A stored byte
has as many whole codes as fit, which one mask unpacks, and above them *pieces* of the remaining
codes. With 4 bits, it thus holds a code of each chunk.

Every type is brought to one form, in which ``centre`` is half the codes' range::

    weight = scale * (code - centre) + offset * centre

A scale or an offset is an int16, in units of a power of two that its row has. Their *fine* parts,
a further 15 bits, are stored apart. They are for the readers that need more than int8's accuracy.

A word of scales has that of each half of the step. With blocks of 16, a step has two *parts*, each
with 16 columns of either half and a word of its own. A strip is a run of *turns*: the scales and
any offsets, each by part and then by chunk, and the codes of the steps that share them.
"""

import collections
import itertools
import math
import weakref
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.sizes import ceil_div

CHUNKS = 2
STRIP = CHUNKS * CHUNK
STEP, HALF, WORD = 64, 32, 4
STEP_WORDS = STEP // WORD
FINE_BITS = 15

_EACH_BYTE = 0x01010101
_MOST_STEPS_IN_A_TURN = 4
_SCALE_BITS = 15
_GREATEST_UNITS = 32_760
"""A block's scale and offset add up to at most this, which leaves room for their rounding."""


class Piece(NamedTuple):
    """Neighbouring bits of the codes in one vector of bytes."""

    vector: int
    """The stored vector that has them, among those of a step."""
    shift: int
    """From their place in its bytes down to their place in the codes. It is never negative."""
    mask: int
    """Their bits in a word of four codes."""


class Form(NamedTuple):
    """All that a kernel needs to know of the weights, but for their number of rows."""

    bits: int
    parts: int
    has_offsets: bool
    turn_steps: int
    turns: int

    @classmethod
    def of(cls, weights: BlockWeights) -> "Form":
        zeros, block = weights.zero_points, weights.block
        is_centred = not isinstance(zeros, np.ndarray) and zeros == 1 << (weights.bits - 1)
        turn_steps = 1 if block % STEP else math.gcd(block // STEP, _MOST_STEPS_IN_A_TURN)
        return cls(
            bits=weights.bits,
            parts=2 if block % HALF else 1,
            has_offsets=bool(weights.offsets) or not is_centred,
            turn_steps=turn_steps,
            turns=ceil_div(weights.shape[1], turn_steps * STEP),
        )

    @property
    def centre(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def excess_bits(self) -> int:
        """By how much a sum of 32 centred codes, each times an int8, can outgrow an int16."""
        return max(self.bits - 4, 0)

    def pieces(self, word: int, chunk: int) -> list[Piece]:
        """Where a step has a chunk's codes for the columns of a word."""
        bits, (group, code) = self.bits, divmod(word * CHUNKS + chunk, 8)
        whole_codes, spare_bits = divmod(8, bits)
        if code < whole_codes * bits:
            vector, place = divmod(code, whole_codes)
            return [Piece(group * bits + vector, place * bits, (2**bits - 1) * _EACH_BYTE)]
        # The other codes take the spare bits of the group's vectors in turn.
        masks: collections.Counter[tuple[int, int]] = collections.Counter()
        for bit in range(bits):
            vector, place = divmod((code - whole_codes * bits) * bits + bit, spare_bits)
            masks[group * bits + vector, whole_codes * bits + place - bit] += _EACH_BYTE << bit
        return [Piece(*place, mask) for place, mask in masks.items()]

    @property
    def steps(self) -> int:
        return self.turns * self.turn_steps

    @property
    def step_vectors(self) -> int:
        return STRIP * STEP * self.bits // 8 // VECTOR

    @property
    def scale_vectors(self) -> int:
        """Those of a turn's scales and offsets."""
        return self.parts * CHUNKS * (2 if self.has_offsets else 1)

    @property
    def turn_vectors(self) -> int:
        return self.scale_vectors + self.turn_steps * self.step_vectors

    @property
    def strip_vectors(self) -> int:
        return self.turns * self.turn_vectors

    def scale_vector(self, part: int, *, of_offsets: bool = False) -> int:
        """Where a turn has the first chunk's scales, or its offsets, for a part."""
        return (part + self.parts * of_offsets) * CHUNKS


class Packed(NamedTuple):
    """Each array has whole strips."""

    strips: np.ndarray
    exponents: np.ndarray
    """int32. For each row, the power of two that is the unit of its scales and offsets."""
    fine: np.ndarray | None
    """As ``strips`` without the codes. None if they would all be zero."""


_packed: weakref.WeakKeyDictionary[BlockWeights, Packed] = weakref.WeakKeyDictionary()


def pack(weights: BlockWeights) -> Packed:
    """The packed weights, which are made once for all the nodes and entries that use them."""
    if weights not in _packed:
        _packed[weights] = _pack(weights, Form.of(weights))
    return _packed[weights]


def centred(weights: BlockWeights, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """The scales and the offsets of some rows in the common form, as float64 [rows, blocks]."""
    centre, zeros = Form.of(weights).centre, weights.zero_points
    zero_points = zeros[rows].astype(np.float64) if isinstance(zeros, np.ndarray) else zeros
    scales = weights.scales.values(rows).astype(np.float64)
    offsets = scales * (centre - zero_points)
    if weights.offsets:
        offsets += weights.offsets.values(rows)
    return scales, offsets / centre


def _pack(weights: BlockWeights, form: Form) -> Packed:
    count, head = ceil_div(weights.shape[0], STRIP), form.scale_vectors
    strips = np.empty((count, form.turns, form.turn_vectors, CHUNK), np.uint32)
    fine = np.empty((count, form.turns, head, CHUNK), np.uint32)
    exponents = np.zeros(count * STRIP, np.int32)
    for rows in weights.chunks(STRIP):
        own = slice(rows.start // STRIP, ceil_div(rows.stop, STRIP))
        scales, offsets = centred(weights, rows)
        peaks = (np.abs(scales) + np.abs(offsets)).max(1)
        exponents[rows] = np.frexp(peaks * (2**_SCALE_BITS / _GREATEST_UNITS))[1] - _SCALE_BITS
        values = np.stack([scales, offsets] if form.has_offsets else [scales])
        fixed = np.rint(np.ldexp(values, FINE_BITS - exponents[rows, None])).astype(np.int32)
        coarse = (fixed + (1 << (FINE_BITS - 1))) >> FINE_BITS
        strips[own, :, :head] = _arrange_scales(coarse, form, weights.block)
        fine[own] = _arrange_scales(fixed - (coarse << FINE_BITS), form, weights.block)
        strips[own, :, head:] = _arrange_codes(weights.codes[rows], form)
    return Packed(strips, exponents, fine if fine.any() else None)


def _arrange_scales(values: np.ndarray, form: Form, block: int) -> np.ndarray:
    """From [scales and offsets, rows, blocks] to the words of [strips, turns, vectors, lanes]."""
    kinds, rows, blocks = values.shape
    padded = np.pad(values.astype(np.int16), ((0, 0), (0, -rows % STRIP), (0, 1)))
    turn, part, half = np.ogrid[: form.turns, : form.parts, :2]
    first_columns = turn * form.turn_steps * STEP + half * HALF + part * (HALF // 2)
    picked = padded.take(np.minimum(first_columns // block, blocks), 2)
    by_lane = picked.reshape(kinds, -1, CHUNKS, CHUNK, form.turns, form.parts, 2)
    in_order = np.ascontiguousarray(by_lane.transpose(1, 4, 0, 5, 2, 3, 6))
    return in_order.view(np.uint32).reshape(-1, form.turns, form.scale_vectors, CHUNK)


def _arrange_codes(codes: np.ndarray, form: Form) -> np.ndarray:
    """From [rows, columns] to the words of [strips, turns, vectors, lanes]."""
    rows, columns = codes.shape
    padded = np.pad(codes, ((0, -rows % STRIP), (0, form.steps * STEP - columns)))
    words = np.ascontiguousarray(padded).view(np.uint32)
    by_lane = words.reshape(-1, CHUNKS, CHUNK, form.steps, STEP_WORDS)
    vectors = np.ascontiguousarray(by_lane.transpose(0, 3, 4, 1, 2))
    stored = np.zeros((len(vectors), form.steps, form.step_vectors, CHUNK), np.uint32)
    for word, chunk in itertools.product(range(STEP_WORDS), range(CHUNKS)):
        for piece in form.pieces(word, chunk):
            stored[:, :, piece.vector] |= (vectors[:, :, word, chunk] & piece.mask) << piece.shift
    return stored.reshape(len(vectors), form.turns, -1, CHUNK)
