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

K-quants stay *grouped*, which saves bytes. A turn is then a group of 256 columns, with one word for
both chunks' scale and one for their offset. Each step starts with int8 *factors* of those, which
count 128ths: a vector for each part of the scales and of the offsets, with bytes by half, then by
chunk. A block's offset is its group's times the factor, plus the block's scale.
"""

import collections
import math
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.schedules.hexagon.builder import VECTOR, Expr
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.sizes import ceil_div

CHUNKS = 2
STRIP = CHUNKS * CHUNK
STEP, HALF, WORD = 64, 32, 4
STEP_WORDS = STEP // WORD
SCALES, OFFSETS = 0, 1
"""The kinds of value that a block has."""
FINE_BITS, FACTOR_BITS = 15, 7

_EACH_BYTE = 0x01010101
_GROUP = 256
"""The columns of a K-quant's group, and the most that any turn has."""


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
    is_grouped: bool
    turn_steps: int
    turns: int

    @classmethod
    def of(cls, weights: BlockWeights) -> "Form":
        zeros, block = weights.zero_points, weights.block
        is_centred = not isinstance(zeros, np.ndarray) and zeros == 1 << (weights.bits - 1)
        is_grouped = _is_k_quant(weights)
        shared = _GROUP if is_grouped else block
        turn_steps = 1 if shared % STEP else math.gcd(shared // STEP, _GROUP // STEP)
        return cls(
            bits=weights.bits,
            parts=2 if block % HALF else 1,
            has_offsets=bool(weights.offsets) or not is_centred,
            is_grouped=is_grouped,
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
        bits, (octet, code) = self.bits, divmod(word * CHUNKS + chunk, 8)
        first = self.factor_vectors + octet * bits
        whole_codes, spare_bits = divmod(8, bits)
        if code < whole_codes * bits:
            vector, place = divmod(code, whole_codes)
            return [Piece(first + vector, place * bits, (2**bits - 1) * _EACH_BYTE)]
        # The other codes take the spare bits of the eight's stored vectors in turn.
        masks: collections.Counter[tuple[int, int]] = collections.Counter()
        for bit in range(bits):
            vector, place = divmod((code - whole_codes * bits) * bits + bit, spare_bits)
            masks[first + vector, whole_codes * bits + place - bit] += _EACH_BYTE << bit
        return [Piece(*place, mask) for place, mask in masks.items()]

    @property
    def steps(self) -> int:
        return self.turns * self.turn_steps

    @property
    def kinds(self) -> int:
        """Scales, and perhaps offsets."""
        return 2 if self.has_offsets else 1

    @property
    def factor_vectors(self) -> int:
        """Those at the start of a step."""
        return self.kinds * self.parts if self.is_grouped else 0

    @property
    def step_vectors(self) -> int:
        return self.factor_vectors + STRIP * STEP * self.bits // 8 // VECTOR

    @property
    def scale_vectors(self) -> int:
        """Those of a turn's scales and offsets."""
        return self.kinds if self.is_grouped else self.kinds * self.parts * CHUNKS

    @property
    def turn_vectors(self) -> int:
        return self.scale_vectors + self.turn_steps * self.step_vectors

    @property
    def strip_vectors(self) -> int:
        return self.turns * self.turn_vectors

    def scale_vector(self, kind: int, part: int, chunk: Expr) -> Expr:
        """Where a turn has some scales or offsets."""
        return kind if self.is_grouped else (kind * self.parts + part) * CHUNKS + chunk

    def factor_vector(self, kind: int, part: int) -> int:
        """Where a step has their factors, if they are grouped."""
        return kind * self.parts + part


def _is_k_quant(weights: BlockWeights) -> bool:
    """Whether it has groups, and either centred codes or offsets, which count from code zero."""
    zeros, kinds = weights.zero_points, filter(None, (weights.scales, weights.offsets))
    usual_zero = 0 if weights.offsets else 1 << (weights.bits - 1)
    if isinstance(zeros, np.ndarray) or zeros != usual_zero:
        return False
    return all(each.group > 1 and each.group * weights.block == _GROUP for each in kinds)
