"""Brings block-quantized weights into the ``form`` that the kernels read, a few rows at a time."""

import itertools
import weakref
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph.block_weights import BlockValues, BlockWeights
from tvm_qcom.schedules.hexagon.blocks.form import (
    CHUNKS,
    FACTOR_BITS,
    FINE_BITS,
    HALF,
    STEP,
    STEP_WORDS,
    STRIP,
    Form,
)
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.sizes import ceil_div

_SCALE_BITS = 15
_GREATEST_UNITS = 32_760
"""A block's scale and offset add up to at most this, which leaves room for their rounding."""


class Packed(NamedTuple):
    """Each array has whole strips."""

    strips: np.ndarray
    exponents: np.ndarray
    """int32. For each row, the power of two that is the unit of its scales and offsets."""
    fine: np.ndarray | None
    """For the scales and offsets at the start of each turn. None if they would all be zero."""

    def arrays(self, *, with_fine: bool) -> list[np.ndarray]:
        """In the order of the kernels' parameters."""
        fine = [self.fine] if with_fine and self.fine is not None else []
        return [self.strips, self.exponents, *fine]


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
        steps = _arrange_codes(weights.codes[rows], form)
        values = np.stack(centred(weights, rows)[: form.kinds])
        peaks = np.abs(values).sum(0).max(1)
        if form.is_grouped:
            values, factors = _groups(weights, rows, form)
            peaks = np.maximum(peaks, np.abs(values).max((0, 2)))
            steps[:, :, : form.factor_vectors] = _arrange_factors(factors, form, weights.block)
        exponents[rows] = np.frexp(peaks * (2**_SCALE_BITS / _GREATEST_UNITS))[1] - _SCALE_BITS
        fixed = np.rint(np.ldexp(values, FINE_BITS - exponents[rows, None])).astype(np.int32)
        coarse = (fixed + (1 << (FINE_BITS - 1))) >> FINE_BITS
        strips[own, :, :head] = _arrange_scales(coarse, form, weights.block)
        strips[own, :, head:] = steps.reshape(len(steps), form.turns, -1, CHUNK)
        fine[own] = _arrange_scales(fixed - (coarse << FINE_BITS), form, weights.block)
    return Packed(strips, exponents, fine if fine.any() else None)


def _groups(weights: BlockWeights, rows: slice, form: Form) -> tuple[np.ndarray, np.ndarray]:
    """The values [kinds, rows, groups], and their factors [kinds, rows, blocks] in 128ths.

    Each group's factors are doubled for as long as they fit, so that its value wastes no bits.
    """

    def lifted(values: BlockValues, divisor: int) -> tuple[np.ndarray, np.ndarray]:
        assert values.factors is not None
        floats = values.floats[rows].astype(np.float64) / divisor
        factors = values.factors[rows].reshape(*floats.shape, -1)
        bits = np.frexp(np.maximum(factors, ~factors).max(2))[1]
        doubled = factors << (FACTOR_BITS - bits)[..., None]
        return np.ldexp(floats, bits) * factors.any(2), doubled.reshape(len(floats), -1)

    kinds = [lifted(weights.scales, 1)]
    if weights.offsets:
        kinds.append(lifted(weights.offsets, form.centre))
    return np.stack([values for values, _ in kinds]), np.stack([factors for _, factors in kinds])


def _by_lane(values: np.ndarray, dtype: str) -> np.ndarray:
    """From [kinds, rows, n] to [kinds, strips, chunks, lanes, n + 1], with zeros added."""
    padded = np.pad(values.astype(dtype), ((0, 0), (0, -values.shape[1] % STRIP), (0, 1)))
    return padded.reshape(len(values), -1, CHUNKS, CHUNK, padded.shape[2])


def _by_half(by_lane: np.ndarray, steps: range, form: Form, block: int) -> np.ndarray:
    """In place of the last axis, the blocks: [some steps, parts, halves]."""
    step, part, half = np.ix_(steps, range(form.parts), range(2))
    first_columns = step * STEP + half * HALF + part * (HALF // 2)
    return by_lane.take(first_columns // block, -1, mode="clip")


def _as_vectors(items: np.ndarray) -> np.ndarray:
    """From [strips, turns or steps, ...] to words, as [strips, turns or steps, vectors, lanes]."""
    flat = np.ascontiguousarray(items).reshape(*items.shape[:2], -1)
    return flat.view(np.uint32).reshape(*items.shape[:2], -1, CHUNK)


def _arrange_scales(values: np.ndarray, form: Form, block: int) -> np.ndarray:
    """The start of each turn, from [kinds, rows, blocks or groups]."""
    by_lane = _by_lane(values, "int16")
    if form.is_grouped:
        return _as_vectors(np.einsum("ksclt->stklc", by_lane[..., :-1]))
    by_half = _by_half(by_lane, range(0, form.steps, form.turn_steps), form, block)
    return _as_vectors(np.einsum("kscltph->stkpclh", by_half))


def _arrange_factors(factors: np.ndarray, form: Form, block: int) -> np.ndarray:
    """The start of each step, from [kinds, rows, blocks]."""
    by_half = _by_half(_by_lane(factors, "int8"), range(form.steps), form, block)
    return _as_vectors(np.einsum("kscltph->stkplhc", by_half))


def _arrange_codes(codes: np.ndarray, form: Form) -> np.ndarray:
    """From [rows, columns] to the words of [strips, steps, vectors, lanes], without factors."""
    rows, columns = codes.shape
    padded = np.pad(codes, ((0, -rows % STRIP), (0, form.steps * STEP - columns)))
    words = np.ascontiguousarray(padded).view(np.uint32)
    by_lane = words.reshape(-1, CHUNKS, CHUNK, form.steps, STEP_WORDS)
    vectors = np.ascontiguousarray(by_lane.transpose(0, 3, 4, 1, 2))
    stored = np.zeros((len(vectors), form.steps, form.step_vectors, CHUNK), np.uint32)
    for word, chunk in itertools.product(range(STEP_WORDS), range(CHUNKS)):
        for piece in form.pieces(word, chunk):
            stored[:, :, piece.vector] |= (vectors[:, :, word, chunk] & piece.mask) << piece.shift
    return stored
