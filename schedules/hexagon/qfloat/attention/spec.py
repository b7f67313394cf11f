"""What an attention kernel is built from, and how its tiles are chosen."""

import itertools
from typing import NamedTuple

from tvm_qcom.graph.attributes import AttentionAttrs
from tvm_qcom.graph.definitions.attention import Sizes
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import lanes
from tvm_qcom.schedules.sizes import ceil_div

LANES = lanes("float32")
BLOCK = lanes("float16")
"""The keys whose weights fill one vector of 16-bit values."""
MOST_ROWS = 8
MOST_PACKED_KEYS = 4096
"""For 16-bit integers. Rounding each weight may add 1.5 to a row's total, and the packed values
leave room for so many."""

_ACCUMULATORS, _REGISTERS = 16, 24
_FEW_SUMS = 4
"""With no more, a step is too short for LLVM to hide the wait for its loads."""
_TYPICAL_KEYS = 64
"""The keys in use for which the tiles are chosen, if their number is known only at run time."""
_TILE_PACKETS = 20
"""Allowance for starting a register tile's loops."""
_SOFTMAX_PACKETS = 25
"""For one vector of scores."""
_TASK_PACKETS = 250
"""Allowance for the serial steps of a task: joining lanes, and a reciprocal."""


class Steps(NamedTuple):
    """The bytes from one sequence's matrices to the next, from one head's, and from one row."""

    sequence: int
    head: int
    row: int


class Spec(NamedTuple):
    sizes: Sizes
    attrs: AttentionAttrs
    """Its ``transposed_keys`` is about the buffer that the kernel is given."""
    dtype: str
    """That of the keys and the values."""
    keys: Steps
    values: Steps
    mask: tuple[int, int, int] | None
    """The vectors from one sequence, head and query to the next."""
    position_step: int | None
    """The bytes from one sequence's position to the next. None if each query sees every key."""
    is_cached: bool
    """Whether the position arrives at run time."""
    tests_operands: bool
    has_views: bool
    """Whether the keys and the values may start within their buffers."""
    rows: int = 1
    """The queries of a task."""
    prefetch: bool = False

    @property
    def in_integers(self) -> bool:
        """Whether a task tries the 16-bit products of ``shorts`` first."""
        return self.attrs.approximate

    @property
    def lanes(self) -> int:
        """The keys or the values in a vector."""
        return lanes(self.dtype)

    @property
    def itemsize(self) -> int:
        return VECTOR // self.lanes

    @property
    def parts(self) -> int:
        """The float32 vectors that one vector of keys or values gives."""
        return self.lanes // LANES

    @property
    def tiles(self) -> int:
        """The tasks for each key head."""
        return ceil_div(self.sizes.rows, self.rows)

    @property
    def heads(self) -> int:
        return self.sizes.batch * self.sizes.key_heads

    @property
    def expected_keys(self) -> int:
        return min(self.sizes.keys, _TYPICAL_KEYS) if self.is_cached else self.sizes.keys

    @property
    def packed_keys(self) -> int:
        """The most keys that a task takes in integers."""
        return min(self.sizes.keys, MOST_PACKED_KEYS)

    @property
    def short_vectors(self) -> int:
        """The room for a row of 16-bit integers. It is odd, so that rows share no cache sets."""
        return ceil_div(max(self.packed_keys, self.sizes.depth), BLOCK) | 1

    def score_tile(self) -> "RegisterTile":
        vectors = ceil_div(self.expected_keys, self.lanes)
        return self._best_tile(vectors, self.sizes.depth)

    def value_tile(self) -> "RegisterTile":
        vectors = ceil_div(self.sizes.channels, self.lanes)
        return self._best_tile(vectors, self.expected_keys)

    def _best_tile(self, vectors: int, depth: int) -> "RegisterTile":
        """Each accumulator takes a packet, and so does each load or spread beside them."""
        tiles = []
        for rows, columns in itertools.product(range(1, self.rows + 1), range(1, vectors + 1)):
            sums = rows * columns * self.parts
            tests = (columns + 1) * self.tests_operands
            fits = sums <= _ACCUMULATORS and sums + rows + columns + tests <= _REGISTERS
            if fits and self.rows % rows == 0:
                step = max(sums, rows + columns + 1) + 1
                count = self.rows // rows * ceil_div(vectors, columns)
                packets = count * (step * depth + 3 * sums + _TILE_PACKETS)
                tiles.append(RegisterTile(packets, rows, columns, 4 if sums <= _FEW_SUMS else 1))
        return min(tiles)

    def packets(self) -> int:
        """An estimate for the whole kernel, with float products."""
        softmax = self.rows * ceil_div(self.expected_keys, LANES) * _SOFTMAX_PACKETS
        task = self.score_tile().packets + softmax + self.value_tile().packets + _TASK_PACKETS
        return self.heads * self.tiles * task


class RegisterTile(NamedTuple):
    packets: int
    rows: int
    columns: int
    """Vectors of the right operand."""
    unroll: int
    """The steps in a turn of its loop."""
