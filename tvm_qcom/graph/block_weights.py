"""Block-quantized weights, exactly as a GGUF file or an ONNX model has them.

A matrix has N rows of K weights. Each row is cut into *blocks*, of which the last may be short::

    weight[n, k] = scales[n, block] * (codes[n, k] - zero_points[n, block]) + offsets[n, block]

=========== ==== ===== =========== ========================== ==========================
Type        Bits Block Zero point  Scales                     Offsets
=========== ==== ===== =========== ========================== ==========================
Q4_0, Q5_0  4, 5 32    8, 16       float16
Q8_0        8    32    128         float16
Q4_1, Q5_1  4, 5 32    0           float16                    float16
Q2_K        2    16    0           float16 for 256, times int8 The same, negated
Q3_K, Q6_K  3, 6 16    4, 32       float16 for 256, times int8
Q4_K, Q5_K  4, 5 32    0           float16 for 256, times int8 The same, negated
MatMulNBits 2-8  16-   One, or one float16 or float32
                       for a block
=========== ==== ===== =========== ========================== ==========================
"""

import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

SMALLEST_BLOCK = 16
_CHUNK_WEIGHTS = 2**22
"""Work on whole matrices goes through so many weights at a time, which bounds its memory."""

Rows = slice | np.ndarray


class Structure(NamedTuple):
    """What ``from_arrays`` needs to know besides the arrays."""

    bits: int
    block: int
    zero_point: int | None
    """None if each block has its own."""
    scale_arrays: int
    offset_arrays: int


@dataclass(frozen=True, eq=False)
class BlockValues:
    """A number for each block: a float that a *group* of blocks shares, times a small integer."""

    floats: np.ndarray
    """[N, groups], float16 or float32."""
    factors: np.ndarray | None = None
    """[N, blocks], int8. Without them, each block has a float of its own."""

    @property
    def group(self) -> int:
        """The blocks that share a float."""
        return 1 if self.factors is None else self.factors.shape[1] // self.floats.shape[1]

    @property
    def format(self) -> str:
        name = self.floats.dtype.name
        return name if self.factors is None else f"{name}/{self.group}*int8"

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.floats] if self.factors is None else [self.floats, self.factors]

    def values(self, rows: Rows = slice(None)) -> np.ndarray:
        """[rows, blocks], as float32. That holds a float16 times an int8 exactly."""
        floats = self.floats[rows].astype(np.float32)
        return floats if self.factors is None else floats.repeat(self.group, 1) * self.factors[rows]

    def check(self, name: str, shape: tuple[int, int]) -> None:
        """Raise ValueError unless these are finite numbers for [N, blocks]."""
        if self.floats.dtype not in (np.float16, np.float32) or self.floats.ndim != 2:
            raise ValueError(f"its {name} are not a matrix of float16 or float32")
        if self.factors is not None and (self.factors.dtype, self.factors.shape) != ("int8", shape):
            raise ValueError(f"the factors of its {name} are not int8{list(shape)}")
        if (len(self.floats), self.floats.shape[1] * self.group) != shape:
            raise ValueError(f"its {name} have shape {self.floats.shape}, for blocks of {shape}")
        if not np.isfinite(self.floats).all():
            raise ValueError(f"one of its {name} is a NaN or an infinity")


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """A matrix [N, K]. Its arrays are never changed. What does not fit raises ValueError.

    Give every node that uses a matrix the same object: its packing is then worked out once.
    """

    codes: np.ndarray = field(repr=False)
    """[N, K], uint8: one code in each byte, below ``2**bits``."""
    bits: int
    block: int
    """The weights in a block: a multiple of 16."""
    scales: BlockValues = field(repr=False)
    zero_points: int | np.ndarray = field(default=0, repr=False)
    """One for all blocks, or [N, blocks] as uint8 or float32."""
    offsets: BlockValues | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.codes.dtype != np.uint8 or self.codes.ndim != 2 or not self.codes.size:
            raise ValueError("its codes are not a matrix of uint8, or there are none")
        if not 2 <= self.bits <= 8 or self.codes.max() >= 2**self.bits:
            raise ValueError(f"its codes must fit their {self.bits} bits, of which 2 to 8 work")
        if self.block <= 0 or self.block % SMALLEST_BLOCK:
            raise ValueError(f"its blocks of {self.block} are no multiple of {SMALLEST_BLOCK}")
        shape, zeros = (self.shape[0], self.blocks), self.zero_points
        self.scales.check("scales", shape)
        if self.offsets:
            self.offsets.check("offsets", shape)
        if not isinstance(zeros, np.ndarray):
            if not 0 <= zeros < 2**self.bits:
                raise ValueError(f"its zero point {zeros} does not fit {self.bits} bits")
        elif zeros.shape != shape or zeros.dtype not in (np.uint8, np.float32):
            raise ValueError(f"its zero points are not {list(shape)}, as uint8 or float32")
        elif not np.isfinite(zeros).all():
            raise ValueError("one of its zero points is a NaN or an infinity")

    def __repr__(self) -> str:
        return f"<{list(self.shape)} {self.format}>"

    @property
    def shape(self) -> tuple[int, int]:
        rows, depth = self.codes.shape
        return rows, depth

    @property
    def blocks(self) -> int:
        """In one row."""
        return -(-self.shape[1] // self.block)

    @property
    def format(self) -> str:
        """All but the shape and the values. Tuning logs store it, so its form never changes."""
        zeros = self.zero_points
        zero = zeros.dtype.name if isinstance(zeros, np.ndarray) else zeros
        offsets = f",offsets:{self.offsets.format}" if self.offsets else ""
        return f"{self.bits}x{self.block},zero:{zero},scales:{self.scales.format}{offsets}"

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that it holds, each with N rows."""
        zeros = [self.zero_points] if isinstance(self.zero_points, np.ndarray) else []
        offsets = self.offsets.arrays if self.offsets else []
        return [self.codes, *self.scales.arrays, *zeros, *offsets]

    @property
    def structure(self) -> Structure:
        zero_point = None if isinstance(self.zero_points, np.ndarray) else int(self.zero_points)
        offset_arrays = len(self.offsets.arrays) if self.offsets else 0
        return Structure(self.bits, self.block, zero_point, len(self.scales.arrays), offset_arrays)

    @functools.cached_property
    def digest(self) -> str:
        """It is equal for equal weights."""
        hashed = hashlib.sha256(repr(self).encode())
        for array in self.arrays:
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()

    @functools.cached_property
    def largest(self) -> float:
        """A bound on the magnitude of every weight, which needs no look at the codes."""

        def peak(part: BlockValues) -> float:
            return max(float(np.abs(part.values(rows)).max()) for rows in self.chunks())

        zeros = np.asarray(self.zero_points)
        reach = max(2**self.bits - 1 - float(zeros.min()), float(zeros.max()))
        return peak(self.scales) * reach + (peak(self.offsets) if self.offsets else 0)

    def chunks(self, multiple: int = 1) -> Iterator[slice]:
        """All rows, a few million weights at a time. Each part starts at a ``multiple``."""
        rows, depth = self.shape
        step = max(_CHUNK_WEIGHTS // depth // multiple, 1) * multiple
        return (slice(start, min(start + step, rows)) for start in range(0, rows, step))

    def dequantize(self, rows: Rows = slice(None)) -> np.ndarray:
        """Some rows as float32, computed as llama.cpp and ONNX Runtime do."""

        def spread(values: np.ndarray) -> np.ndarray:
            return values.repeat(self.block, 1)[:, : self.shape[1]]

        zeros = self.zero_points
        weights = self.codes[rows].astype(np.float32)
        weights -= spread(zeros[rows]) if isinstance(zeros, np.ndarray) else zeros
        weights *= spread(self.scales.values(rows))
        return weights + spread(self.offsets.values(rows)) if self.offsets else weights

    def take(self, rows: Rows) -> "BlockWeights":
        """The matrix of these rows, in their order."""
        return from_arrays(self.structure, [array[rows] for array in self.arrays])

    def can_join(self, other: "BlockWeights") -> bool:
        return (self.format, self.shape[1]) == (other.format, other.shape[1])


def join_rows(parts: Sequence[BlockWeights]) -> BlockWeights:
    """One matrix with the rows of all the parts, which must pass ``can_join``."""
    if not all(parts[0].can_join(part) for part in parts):
        raise ValueError(f"the weights {list(parts)} differ in their format or their rows' length")
    if len(parts) == 1:
        return parts[0]
    alike = zip(*(part.arrays for part in parts), strict=True)
    return from_arrays(parts[0].structure, [np.concatenate(arrays) for arrays in alike])


def from_arrays(structure: Structure, arrays: Sequence[np.ndarray]) -> BlockWeights:
    """The weights that have this ``structure`` and these ``arrays``."""
    left = iter(arrays)
    codes = next(left)
    scales = BlockValues(*itertools.islice(left, structure.scale_arrays))
    zeros = next(left) if structure.zero_point is None else structure.zero_point
    offsets = BlockValues(*left) if structure.offset_arrays else None
    return BlockWeights(codes, structure.bits, structure.block, scales, zeros, offsets)
