"""Unpacks GGUF's block-quantized types into ``BlockWeights``, with every code and scale as it is.

Each type has a record that lists the fields of one block, and a function that unpacks an array
[rows, blocks] of those records. A K-quant's record is a *super-block* of 256 weights, whose blocks
have small integers for scales, under one float.
"""

from collections.abc import Callable

import numpy as np

from tvm_qcom.graph.block_weights import BlockValues, BlockWeights


def _fields(packed: np.ndarray, bits: int, run: int) -> np.ndarray:
    """The numbers in the bytes [rows, blocks, bytes], as [rows, numbers].

    Each ``run`` of bytes holds its first numbers in their lowest bits, and the next ones above.
    """
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    numbers = packed.reshape(*packed.shape[:2], -1, 1, run) >> shifts
    numbers &= (1 << bits) - 1
    return numbers.reshape(len(packed), -1)


def _with_high_bits(low: np.ndarray, shift: int, high: np.ndarray) -> np.ndarray:
    high <<= shift
    low |= high
    return low


def _floats(blocks: np.ndarray, field: str) -> np.ndarray:
    return blocks[field].copy()


def _scales(blocks: np.ndarray, factors: np.ndarray) -> BlockValues:
    return BlockValues(_floats(blocks, "scale"), factors.astype(np.int8).reshape(len(blocks), -1))


def _offsets(blocks: np.ndarray, factors: np.ndarray) -> BlockValues:
    """A K-quant stores what it subtracts."""
    return BlockValues(-blocks["minimum"], factors.astype(np.int8).reshape(len(blocks), -1))


def _q4_or_q5(blocks: np.ndarray) -> BlockWeights:
    fields, scales = blocks.dtype.names or (), BlockValues(_floats(blocks, "scale"))
    codes, bits = _fields(blocks["low"], 4, 16), 4
    if "high" in fields:
        codes, bits = _with_high_bits(codes, 4, _fields(blocks["high"], 1, 1)), 5
    if "offset" in fields:
        return BlockWeights(codes, bits, 32, scales, 0, BlockValues(_floats(blocks, "offset")))
    return BlockWeights(codes, bits, 32, scales, 2 ** (bits - 1))


def _q8_0(blocks: np.ndarray) -> BlockWeights:
    codes = (blocks["signed"] ^ 128).reshape(len(blocks), -1)
    return BlockWeights(codes, 8, 32, BlockValues(_floats(blocks, "scale")), 128)


def _q2_k(blocks: np.ndarray) -> BlockWeights:
    scales, offsets = (
        _scales(blocks, blocks["factors"] & 15),
        _offsets(blocks, blocks["factors"] >> 4),
    )
    return BlockWeights(_fields(blocks["low"], 2, 32), 2, 16, scales, 0, offsets)


def _q3_k(blocks: np.ndarray) -> BlockWeights:
    codes = _with_high_bits(_fields(blocks["low"], 2, 32), 2, _fields(blocks["high"], 1, 32))
    low, high = _fields(blocks["low_factors"], 4, 8), _fields(blocks["high_factors"], 2, 4)
    factors = _with_high_bits(low, 4, high).astype(np.int8) - 32
    return BlockWeights(codes, 3, 16, _scales(blocks, factors), 4)


def _q4_or_q5_k(blocks: np.ndarray) -> BlockWeights:
    """Its 8 scales and 8 minima have 6 bits. The first four of each have a byte to themselves,
    whose top bits are the high bits of the last four. The low bits of those share four bytes."""
    codes, bits = _fields(blocks["low"], 4, 32), 4
    if "high" in (blocks.dtype.names or ()):
        codes, bits = _with_high_bits(codes, 4, _fields(blocks["high"], 1, 32)), 5
    scales, minima, shared = np.split(blocks["factors"], 3, axis=-1)

    def all_eight(first: np.ndarray, low_bits: np.ndarray) -> np.ndarray:
        return np.concatenate([first & 63, (first >> 6 << 4) | low_bits], axis=-1)

    scales, minima = all_eight(scales, shared & 15), all_eight(minima, shared >> 4)
    return BlockWeights(codes, bits, 32, _scales(blocks, scales), 0, _offsets(blocks, minima))


def _q6_k(blocks: np.ndarray) -> BlockWeights:
    codes = _with_high_bits(_fields(blocks["low"], 4, 64), 4, _fields(blocks["high"], 2, 32))
    return BlockWeights(codes, 6, 16, _scales(blocks, blocks["factors"]), 32)


_HALF = "<f2"


def _record(**fields: str | int) -> np.dtype:
    """A number stands for so many bytes."""
    return np.dtype([(name, f"{x}u1" if isinstance(x, int) else x) for name, x in fields.items()])


TYPES: dict[str, tuple[np.dtype, Callable[[np.ndarray], BlockWeights]]] = {
    "Q4_0": (_record(scale=_HALF, low=16), _q4_or_q5),
    "Q4_1": (_record(scale=_HALF, offset=_HALF, low=16), _q4_or_q5),
    "Q5_0": (_record(scale=_HALF, high=4, low=16), _q4_or_q5),
    "Q5_1": (_record(scale=_HALF, offset=_HALF, high=4, low=16), _q4_or_q5),
    "Q8_0": (_record(scale=_HALF, signed=32), _q8_0),
    "Q2_K": (_record(factors=16, low=64, scale=_HALF, minimum=_HALF), _q2_k),
    "Q3_K": (_record(high=32, low=64, low_factors=8, high_factors=4, scale=_HALF), _q3_k),
    "Q4_K": (_record(scale=_HALF, minimum=_HALF, factors=12, low=128), _q4_or_q5_k),
    "Q5_K": (_record(scale=_HALF, minimum=_HALF, factors=12, high=32, low=128), _q4_or_q5_k),
    "Q6_K": (_record(low=128, high=64, factors=16, scale=_HALF), _q6_k),
}


def unpack(data: np.ndarray, kind: str) -> BlockWeights:
    """From the bytes [rows, bytes of a row] of a matrix of one of the ``TYPES``."""
    record, function = TYPES[kind]
    return function(np.atleast_2d(data).view(record))
