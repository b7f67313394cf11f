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
    steps: Steps
    head: Expr
    rows: Expr
    columns: Expr

    @classmethod
    def of_keys(cls, b: Builder, spec: Spec, buffer: Any, head: Expr, used: Expr) -> "Matrix":
        depth = spec.sizes.depth
        shape = (depth, used) if spec.attrs.transposed_keys else (used, depth)
        return cls(b, spec, buffer, spec.keys, head, *shape)

    @classmethod
    def of_values(cls, b: Builder, spec: Spec, buffer: Any, head: Expr, used: Expr) -> "Matrix":
        return cls(b, spec, buffer, spec.values, head, used, spec.sizes.channels)

    def _offset(self, row: Expr, vector: Expr) -> Expr:
        return self.head * self.steps.head + row * self.steps.row + vector * VECTOR

    def load(self, row: Expr, vector: Expr) -> Expr:
        return self.b.load(self.buffer, self._offset(row, vector))

    def products(self, x: Expr, y: Expr) -> Sequence[Expr]:
        """Of two vectors of its type, as 32-bit qfloats: for float16, the even and odd lanes."""
        if self.spec.parts == 1:
            return [Floats(self.b).product(x, y)]
        return self.b.halves(self.b.vmpy_qf32_hf(x, y))

    def fetch(self, row: Expr, vector: Expr, vectors: int | None) -> None:
        """Ask for a vector's worth of rows from a place on: so many vectors of each, or all."""
        head_bytes, step = self.steps
        if step > LONGEST_STRIDE:
            return
        rows = min(self.spec.lanes, head_bytes // step)
        width = min(vectors * VECTOR, step) if vectors else step
        last_start = self.spec.heads * head_bytes - (rows - 1) * step - width
        start = self.b.clamp(self._offset(row, vector), None, last_start)
        self.b.l2fetch(self.buffer, start, width, rows, step)
