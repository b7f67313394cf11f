"""One head's keys or values, in the buffer that the op was given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.prefetch import LONGEST_STRIDE
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import Spec, Steps


class Matrix(NamedTuple):
    """The first ``rows`` by ``columns`` items are in use. The others may hold anything."""

    b: Builder
    spec: Spec
    buffer: Any
    start: Expr
    step: int
    """The bytes from one row to the next."""
    shape: tuple[int, int]
    rows: Expr
    columns: Expr

    @classmethod
    def keys_and_values(
        cls, b: Builder, spec: Spec, buffers: Sequence[Any], head: Expr, used: Expr
    ) -> tuple["Matrix", "Matrix"]:
        """``buffers`` are the keys, the values, and the vector at which each of the two starts."""
        (keys, values, starts), sizes = buffers, spec.sizes
        sequence, key_head = b.divmod(head, sizes.key_heads) if sizes.batch > 1 else (0, head)

        def start(place: int, steps: Steps) -> Expr:
            first = b.load(starts, 4 * place, "int32") * VECTOR if spec.has_views else 0
            return first + sequence * steps.sequence + key_head * steps.head

        key_sizes: tuple[tuple[int, int], Expr, Expr] = (sizes.keys, sizes.depth), used, sizes.depth
        if spec.attrs.transposed_keys:
            key_sizes = (sizes.depth, sizes.keys), sizes.depth, used
        value_sizes = (sizes.keys, sizes.channels), used, sizes.channels
        return (
            cls(b, spec, keys, start(0, spec.keys), spec.keys.row, *key_sizes),
            cls(b, spec, values, start(1, spec.values), spec.values.row, *value_sizes),
        )

    def load(self, row: Expr, vector: Expr) -> Expr:
        return self.b.load(self.buffer, self.start + row * self.step + vector * VECTOR)

    def products(self, x: Expr, y: Expr) -> Sequence[Expr]:
        """Of two vectors of its type, as 32-bit qfloats: for float16, the even and odd lanes."""
        if self.spec.parts == 1:
            return [Floats(self.b).product(x, y)]
        return self.b.halves(self.b.vmpy_qf32_hf(x, y))

    def fetch(self, row: Expr, vector: Expr, vectors: int | None) -> None:
        """Ask for a vector's worth of rows from a place on: so many vectors of each, or all."""
        b, row_bytes = self.b, self.shape[1] * self.spec.itemsize
        if not 0 < self.step <= LONGEST_STRIDE:
            return
        rows = min(self.spec.lanes, self.shape[0])
        width = min(vectors * VECTOR, row_bytes) if vectors else row_bytes
        first_row = b.clamp(row, None, self.shape[0] - rows)
        first_byte = b.clamp(vector * VECTOR, None, row_bytes - width)
        start = self.start + first_row * self.step + first_byte
        b.l2fetch(self.buffer, start, width, rows, self.step)
