"""Converts the ops that read a padded tensor, or a size of one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend.layers import ranking
from tvm_qcom.compiler.frontend.limits import LimitedBuilder
from tvm_qcom.compiler.frontend.onnx import elementwise, reductions
from tvm_qcom.compiler.frontend.onnx.op import Inputs, Op
from tvm_qcom.compiler.frontend.onnx.padding import sizes
from tvm_qcom.compiler.frontend.onnx.padding.rows import Rows, marker
from tvm_qcom.compiler.frontend.onnx.padding.sizes import Sizes
from tvm_qcom.graph import Tensor, fixed_point
from tvm_qcom.graph.builder import axis_of

Convert = Callable[[Op], Sequence[Any]]
"""Converts the node as if nothing were padded."""

NOTE = (
    "NonMaxSuppression gives a row for each box that it could keep, as do the ops after it. "
    "The rows past the last box hold -1, or NaN in floats."
)
_MIXES = "it could mix the boxes of NonMaxSuppression with the rows that pad them to a fixed number"

_SCANS = ("CumProd", "CumSum")
_ROW_BY_ROW = {
    *elementwise.CONVERTERS,
    *(name for name in reductions.CONVERTERS if name not in _SCANS),
    *("Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"),
    *("Transpose", "Unsqueeze", "Gather", "GatherElements", "GatherND", "OneHot", "Gemm", "MatMul"),
    *("ConstantOfShape", "Range", "QuantizeLinear", "DequantizeLinear", "LogSoftmax", "Softmax"),
}
"""If one more row gives such an op's result one more, each of its rows stems from one row."""
_SAMPLE_BY_SAMPLE = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool"),
    *("GlobalMaxPool", "GridSample", "MaxPool", "Resize", "RoiAlign"),
}
"""The same holds for these, if the rows are the samples of their batch."""
_SIZE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Range": 1, "Reshape": 1, "Slice": 2}
_SIZE_OPERANDS |= {"Pad": 1, "TopK": 1}
"""The place of the operand that decides the result's shape."""


def _on(op: Op, inputs: Sequence[Any]) -> Op:
    return replace(op, inputs=Inputs(inputs))


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError(_MIXES)


class Padding:
    """Knows which of the reader's values are padded, or are sizes of such."""

    def __init__(self, b: LimitedBuilder) -> None:
        self.b = b
        self._known: dict[Tensor, Rows | Sizes] = {}
        self._rules: dict[str, Callable[[Op, Convert], Sequence[Tensor]]] = {
            **dict.fromkeys(("Gather", "GatherElements"), self._gather),
            **dict.fromkeys(("LogSoftmax", "Softmax"), self._softmax),
            **dict.fromkeys(("Shape", "Size"), self._shape),
            "Concat": self._concat,
            "Pad": self._pad,
            "Slice": self._slice,
            "TopK": self._top_k,
        }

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

    def convert(self, op: Op, convert: Convert) -> Sequence[Any]:
        """The op's results, by ``convert`` alone unless padding has to do with it."""
        given = op.inputs.given
        if any(map(self.is_padded, given)):
            return self._rules.get(op.type, self._row_by_row)(op, convert)
        if op.type == "NonMaxSuppression":
            return [self._start(convert(op)[0])]
        if not any(map(self.tracks, given)):
            return convert(op)
        place = _SIZE_OPERANDS.get(op.type, len(given))
        if place < len(given) and self.tracks(given[place]):
            return self._row_by_row(op, convert)
        return self._of_sizes(op, convert)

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

    def _start(self, kept: Tensor) -> Tensor:
        """``kept`` has -1 in its padding. As int32, it has vector code for what follows."""
        b, result = self.b, self.b.cast(kept, "int64")
        if kept.size:
            is_real = b.reshape(b.binary("greater_equal", b.slice(kept, {1: slice(1)}), 0), [-1])
            self._known[result] = Rows(b.cast(b.clip(kept, 0), "int64"), 0, is_real)
            b.notes.append(NOTE)
        return result

    def _unmarked(self, op: Op, more_rows: int = 0) -> Op:
        """The op on harmless padding and on the sizes of full tensors, or on blanks with more."""

        def operand(place: int, x: Any) -> Any:
            if rows := self._rows(x):
                shape = [n + more_rows * (axis == rows.axis) for axis, n in enumerate(x.shape)]
                return self.b.tensor(shape, x.dtype, x.quant) if more_rows else rows.values
            if (found := self._sizes(x)) and place == _SIZE_OPERANDS.get(op.type):
                return self.b.constant(found.full + more_rows * found.varies, x.dtype)
            return x

        return _on(op, [operand(place, x) for place, x in enumerate(op.inputs.given)])

    def _common_rows(self, op: Op) -> tuple[Tensor, int]:
        """The flags and the capacity, on which all operands must agree."""
        found: set[tuple[Tensor, int | None]] = set()
        for place, x in enumerate(op.inputs.given):
            if rows := self._rows(x):
                found.add((rows.is_real, rows.capacity))
            elif (counts := self._sizes(x)) and place == _SIZE_OPERANDS.get(op.type):
                found.add((counts.is_real, counts.capacity()))
        (is_real, capacity), *others = found
        _require(capacity and not others)
        return is_real, capacity or 0

    def _row_by_row(self, op: Op, convert: Convert) -> list[Tensor]:
        """A second conversion, with one more row, shows which axis of each result has them."""
        padded = [rows for rows in map(self._rows, op.inputs.given) if rows]
        is_batch = op.type in _SAMPLE_BY_SAMPLE and not any(rows.axis for rows in padded)
        _require(op.type in _ROW_BY_ROW or is_batch)
        is_real, capacity = self._common_rows(op)
        results, first = convert(self._unmarked(op)), len(self.b.nodes)
        try:
            longer = convert(self._unmarked(op, more_rows=1))
        except ValueError as error:
            raise NotImplementedError(_MIXES) from error
        finally:
            del self.b.nodes[first:]
        marked = []
        for y, other in zip(results, longer, strict=True):
            _require(len(y.shape) == len(other.shape))
            axes = [axis for axis, size in enumerate(y.shape) if size != other.shape[axis]]
            _require([(y.shape[a], other.shape[a]) for a in axes] == [(capacity, capacity + 1)])
            if op.type in ("Flatten", "Reshape") and padded:
                before = padded[0].values.shape[: padded[0].axis]
                _require(math.prod(before) == math.prod(y.shape[: axes[0]]))
            marked.append(self._marked(Rows(y, axes[0], is_real)))
        return marked

    def _first_rows(self, op: Op) -> Rows:
        """Those of the first operand, which alone may be padded."""
        first, *others = map(self._rows, op.inputs.given)
        _require(first and not any(others))
        assert first
        return first

    def _require_count(self, x: Tensor, rows: Rows) -> None:
        """If the operand varies, it must be the number of real rows, or that up to a limit."""
        counts = self._sizes(x)
        _require(not counts or (counts.is_real is rows.is_real and counts.capacity()))

    def _gather(self, op: Op, convert: Convert) -> list[Tensor]:
        """Padded indices may pick among real rows, as those of a ``TopK`` do."""
        (x, given), axis = op.inputs.given, op.attrs.get("axis", 0)
        data, indices = self._rows(x), self._rows(given)
        if not (data and indices and data.axis == axis_of(x, axis)):
            return self._row_by_row(op, convert)
        problem = f"{self.b.name!r} is given a negative index into rows that end in padding"
        checked = self.b.check(data.values, 0, math.inf, problem, tested=indices.values)
        return self._row_by_row(_on(op, [checked, given]), convert)

    def _softmax(self, op: Op, convert: Convert) -> list[Tensor]:
        axis = axis_of(op.x, op.attrs.get("axis", -1 if op.opset >= 13 else 1))
        _require(self._first_rows(op).axis < axis)
        return self._row_by_row(op, convert)

    def _slice(self, op: Op, convert: Convert) -> list[Tensor]:
        """Only the first rows may be taken."""
        rows, plain = self._first_rows(op), self._unmarked(op)
        starts, ends = plain.values("starts", 1), plain.values("ends", 2)
        axes = [axis_of(op.x, axis) for axis in plain.values("axes", 3, range(len(starts)))]
        if rows.axis not in axes:
            return self._row_by_row(op, convert)
        at, steps = axes.index(rows.axis), plain.values("steps", 4, [1] * len(starts))
        _require((starts[at], steps[at]) == (0, 1) and ends[at] >= 0)
        if counts := self._sizes(op.input(2)):
            _require(np.flatnonzero(counts.varies).tolist() == [at])
            self._require_count(op.input(2), rows)
        return [self._marked(rows._replace(values=convert(plain)[0]))]

    def _top_k(self, op: Op, convert: Convert) -> list[Tensor]:
        """The padding gets the worst value, and loses any tie since it comes last."""
        b, rows = self.b, self._first_rows(op)
        if axis_of(op.x, op.attrs.get("axis", -1)) != rows.axis:
            return self._row_by_row(op, convert)
        self._require_count(op.input(1), rows)
        least, greatest = fixed_point.limits(op.x.dtype)
        last_of_all = math.nan if op.x.is_float else greatest
        ranked = rows.filled(b, least if op.attrs.get("largest", 1) else last_of_all)
        values, places = convert(_on(op, [ranked, *self._unmarked(op).inputs.given[1:]]))
        harmless = rows._replace(values=values).filled(b, 0)
        return [self._marked(rows._replace(values=y)) for y in (harmless, places)]

    def _concat(self, op: Op, convert: Convert) -> list[Tensor]:
        """Where it joins lists of rows, the real ones are sorted to the front."""
        b, axis = self.b, axis_of(op.x, op.attrs.get("axis", 1))
        parts = [(x, self._rows(x)) for x in op.inputs.given]
        if any(rows and rows.axis != axis for _, rows in parts):
            return self._row_by_row(op, convert)
        (joined,) = convert(self._unmarked(op))
        flags = [r.flags(b) if r else b.constant(np.ones(x.shape[axis]), "bool") for x, r in parts]
        is_real, order = ranking.top_k(b, b.concat(flags, 0), joined.shape[axis])
        return [self._marked(Rows(b.gather(joined, order, axis), axis, is_real))]

    def _pad(self, op: Op, convert: Convert) -> Sequence[Tensor]:
        """The model itself pads the rows to a fixed number, so its result is not padded here."""
        rows, widths, plain = self._first_rows(op), self._sizes(op.input(1)), self._unmarked(op)
        _require(widths and widths.is_real is rows.is_real and not op.input(3))
        assert widths
        end = len(op.x.shape) + rows.axis
        _require(np.flatnonzero(widths.varies).tolist() == [end] and widths.fills_up(rows.capacity))
        _require(op.attrs.get("mode", "constant") == "constant")
        filled = rows.filled(self.b, (plain.values("value", 2) or [0])[0])
        return convert(_on(op, [filled, *plain.inputs.given[1:]]))

    def _shape(self, op: Op, convert: Convert) -> list[Tensor]:
        b, rows = self.b, self._first_rows(op)

        def value_for(count: int) -> np.ndarray:
            shape = [*op.x.shape[: rows.axis], count, *op.x.shape[rows.axis + 1 :]]
            return np.asarray(convert(_on(op, [b.tensor(shape, op.x.dtype)]))[0].data)

        count = b.reduce("sum", b.cast(rows.flags(b), "int32"), [0], keep=False)
        fixed, each = (b.constant(y, "int32") for y in (value_for(0), value_for(1) - value_for(0)))
        result = b.cast(b.binary("add", b.binary("mul", count, each), fixed), "int64")
        tried = [value_for(min(count, rows.capacity)) for count in sizes.trials(rows.is_real)]
        return [self._with_trials(result, Sizes(tried, rows.is_real))]

    def _with_trials(self, result: Tensor, found: Sizes) -> Tensor:
        if not found.varies.any():
            return self.b.constant(found.full, result.dtype)
        self._known[result] = found
        return result

    def _of_sizes(self, op: Op, convert: Convert) -> Sequence[Any]:
        """Any op can compute with the actual sizes. Some are followed through the trials too."""
        given, results = op.inputs.given, convert(op)
        varying = {place: found for place, x in enumerate(given) if (found := self._sizes(x))}
        sources = {found.is_real for found in varying.values()}
        others = (x for place, x in enumerate(given) if x and place not in varying)
        if len(sources) > 1 or not all(
            isinstance(x, Tensor) and x.data is not None for x in others
        ):
            return results
        (is_real,) = sources

        def value_in(trial: int) -> np.ndarray:
            inputs = list(given)
            for place, found in varying.items():
                inputs[place] = self.b.constant(found.tried[trial], given[place].dtype)
            return np.asarray(convert(_on(op, inputs))[0].data)

        is_followed = op.type in sizes.COMBINATIONS or (
            op.type in sizes.MOVES and [*varying] == [0]
        )
        # PyTorch's export of an expand compares its shape with -1, which no size is.
        if op.type == "Equal" and [*varying] == [0]:
            is_followed = np.min(varying[0].tried) >= 0 and (given[1].data < 0).all()
        elif results[0].dtype not in ("int32", "int64"):
            is_followed = False
        if not is_followed:
            return results
        tried = [value_in(trial) for trial in range(len(sizes.trials(is_real)))]
        return [self._with_trials(results[0], Sizes(tried, is_real))]
