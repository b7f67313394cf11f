"""Keeps track of the values that are padded, or are sizes of such."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from tvm_qcom.compiler.frontend.limits import LimitedBuilder
from tvm_qcom.compiler.frontend.onnx.op import Inputs, Op
from tvm_qcom.compiler.frontend.onnx.padding.rows import Rows, marker
from tvm_qcom.compiler.frontend.onnx.padding.sizes import Sizes
from tvm_qcom.graph import Node, Tensor

MIXES = "it could mix the results of NonMaxSuppression or NonZero with the rows that pad them"
SIZE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Range": 1, "Reshape": 1, "Slice": 2}
SIZE_OPERANDS |= {"Pad": 1, "TopK": 1}
"""The place of the operand that decides the result's shape."""


def with_inputs(op: Op, inputs: Sequence[Any]) -> Op:
    return replace(op, inputs=Inputs(inputs))


def require(condition: object) -> None:
    if not condition:
        raise NotImplementedError(MIXES)


class Tracker:
    def __init__(self, b: LimitedBuilder) -> None:
        self.b = b
        self._known: dict[Tensor, Rows | Sizes] = {}
        self._made: dict[Hashable, tuple[Rows, int, list[Node]]] = {}

    def tracks(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self._known

    def is_padded(self, value: Any) -> bool:
        return self._rows(value) is not None

    def rename(self, old: Tensor, new: Tensor, *, is_input: bool) -> None:
        """A tensor that a cut makes an input has all the rows that its caller gives."""
        if is_input:
            self._known.pop(new, None)
        elif old in self._known:
            self._known[new] = self._known[old]

    def _rows(self, value: Any) -> Rows | None:
        known = self._known[value] if self.tracks(value) else None
        return known if isinstance(known, Rows) else None

    def _sizes(self, value: Any) -> Sizes | None:
        known = self._known[value] if self.tracks(value) else None
        return known if isinstance(known, Sizes) else None

    def _marked(self, rows: Rows) -> Tensor:
        result = rows.filled(self.b, marker(rows.values.dtype))
        if result.size:
            self._known[result] = rows
        return result

    def _once(self, key: Hashable, make: Callable[[], Rows]) -> Rows:
        """The same rows for the same key, so that later ops can see that their operands agree.

        They are made again if their nodes are gone, as those of a refused op are.
        """
        nodes = self.b.nodes
        if key in self._made:
            rows, end, last = self._made[key]
            if nodes[end - 1 : end] == last:
                return rows
        rows = make()
        self._made[key] = rows, len(nodes), nodes[-1:]
        return rows

    def _unmarked(self, op: Op, more_rows: int = 0) -> Op:
        """The op on harmless padding and on the sizes of full tensors, or on blanks with more."""

        def operand(place: int, x: Any) -> Any:
            if rows := self._rows(x):
                shape = [n + more_rows * (axis == rows.axis) for axis, n in enumerate(x.shape)]
                return self.b.tensor(shape, x.dtype, x.quant) if more_rows else rows.values
            if (found := self._sizes(x)) and place == SIZE_OPERANDS.get(op.type):
                return self.b.constant(found.full + more_rows * found.varies, x.dtype)
            return x

        return with_inputs(op, [operand(place, x) for place, x in enumerate(op.inputs.given)])

    def _common_rows(self, op: Op) -> tuple[Tensor, int]:
        """The flags and the capacity, on which all operands must agree."""
        found: set[tuple[Tensor, int | None]] = set()
        for place, x in enumerate(op.inputs.given):
            if rows := self._rows(x):
                found.add((rows.is_real, rows.capacity))
            elif (counts := self._sizes(x)) and place == SIZE_OPERANDS.get(op.type):
                found.add((counts.is_real, counts.capacity()))
        (is_real, capacity), *others = found
        require(capacity and not others)
        return is_real, capacity or 0

    def _first_rows(self, op: Op) -> Rows:
        """Those of the first operand, which alone may be padded."""
        first, *others = map(self._rows, op.inputs.given)
        require(first and not any(others))
        assert first
        return first

    def _require_count(self, x: Tensor, rows: Rows) -> None:
        """If the operand varies, it must be the number of real rows, or that up to a limit."""
        counts = self._sizes(x)
        require(not counts or (counts.is_real is rows.is_real and counts.capacity()))
