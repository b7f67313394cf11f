"""Converts the ops that read a padded tensor, or a size of one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend.layers import ranking
from tvm_qcom.compiler.frontend.limits import LimitedBuilder
from tvm_qcom.compiler.frontend.onnx import elementwise, reductions
from tvm_qcom.compiler.frontend.onnx.op import Op
from tvm_qcom.compiler.frontend.onnx.padding import sizes
from tvm_qcom.compiler.frontend.onnx.padding.rows import Rows
from tvm_qcom.compiler.frontend.onnx.padding.sizes import Sizes
from tvm_qcom.compiler.frontend.onnx.padding.tracker import (
    MIXES,
    SIZE_OPERANDS,
    Tracker,
    require,
    with_inputs,
)
from tvm_qcom.graph import Tensor, fixed_point
from tvm_qcom.graph.builder import axis_of

Convert = Callable[[Op], Sequence[Any]]
"""Converts the node as if nothing were padded."""

_NOTE = (
    "{} gives a row for each result that it could have, as do the ops after it. "
    "The rows past the last result hold -1, or NaN in floats."
)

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


class Padding(Tracker):
    """Has a rule for each op that may take padding. Those without their own go row by row."""

    def __init__(self, b: LimitedBuilder) -> None:
        super().__init__(b)
        self._rules: dict[str, Callable[[Op, Convert], Sequence[Tensor]]] = {
            **dict.fromkeys(("Gather", "GatherElements", "GatherND"), self._gather),
            **dict.fromkeys(("LogSoftmax", "Softmax"), self._softmax),
            **dict.fromkeys(("Shape", "Size"), self._shape),
            **dict.fromkeys(("ReduceMax", "ReduceMin"), self._extreme),
            "Concat": self._concat,
            "NonMaxSuppression": self._suppress,
            "NonZero": self._non_zero,
            "Pad": self._pad,
            "Slice": self._slice,
            "TopK": self._top_k,
        }

    def convert(self, op: Op, convert: Convert) -> Sequence[Any]:
        """The op's results, by ``convert`` alone unless padding has to do with it."""
        given = op.inputs.given
        if op.type in ("NonMaxSuppression", "NonZero") or any(map(self.is_padded, given)):
            return self._rules.get(op.type, self._row_by_row)(op, convert)
        if not any(map(self.tracks, given)):
            return convert(op)
        place = SIZE_OPERANDS.get(op.type, len(given))
        if place < len(given) and self.tracks(given[place]):
            return self._row_by_row(op, convert)
        return self._of_sizes(op, convert)

    def select(self, condition: Tensor, first: Tensor, second: Tensor) -> Tensor | None:
        """An ``If``'s result, or None unless a branch gives padding. The other must give no rows.

        That is how torchvision's ``batched_nms`` treats an empty list of boxes.
        """
        b, rows = self.b, self._rows(first) or self._rows(second)
        if not rows:
            return None
        other = second
        if not self.is_padded(first):
            other, condition = first, b.unary("logical_not", condition)
        no_rows = tuple(n * (axis != rows.axis) for axis, n in enumerate(rows.values.shape))
        require((other.shape, other.dtype) == (no_rows, rows.values.dtype))
        is_real = b.binary("logical_and", rows.flags(b), condition)
        return self._marked(rows._replace(is_real=is_real))

    def _start(self, op: Op, indices: Tensor, axis: int) -> Rows:
        """From a matrix with -1 in its padding. As int32, it has vector code for what follows."""
        b = self.b
        firsts = b.slice(indices, {1 - axis: slice(1)})
        is_real = b.reshape(b.binary("greater_equal", firsts, 0), [-1])
        b.notes.append(_NOTE.format(op.type))
        return Rows(b.cast(b.clip(indices, 0), "int64"), axis, is_real)

    def _non_zero(self, op: Op, convert: Convert) -> Sequence[Tensor]:
        """PyTorch writes the op again for each tensor that one mask filters."""
        if op.x.data is not None:
            return convert(op)

        def find() -> Rows:
            rows = self._rows(op.x)
            (places,) = convert(with_inputs(op, [rows.filled(self.b, 0)]) if rows else op)
            return self._start(op, places, 1)

        return [self._marked(self._once(op.x, find))]

    def _suppress(self, op: Op, convert: Convert) -> list[Tensor]:
        if any(map(self.is_padded, op.inputs.given)):
            op = with_inputs(op, self._with_losing_padding(op))
        (kept,) = convert(op)
        return [self._marked(self._start(op, kept, 0)) if kept.size else self.b.cast(kept, "int64")]

    def _with_losing_padding(self, op: Op) -> list[Tensor | None]:
        """A suppression's operands, with a score of -inf for padding, which passes no threshold."""
        b, (boxes, scores, *others) = self.b, map(self._rows, op.inputs.given)
        require(boxes and scores and (boxes.axis, scores.axis) == (1, 2) and not any(others))
        assert boxes and scores
        self._common_rows(op)
        count, overlap, score_limit = map(op.input, (2, 3, 4))
        if not (score_limit and score_limit.size):  # Then a real score of -inf must still pass.
            given, score_limit = scores.values, b.constant(-math.inf, "float32")
            lowest = b.constant(np.finfo(given.dtype).min, given.dtype)
            raised = b.select(b.binary("equal", given, -math.inf), lowest, given)
            scores = scores._replace(values=raised)
        return [boxes.filled(b, 0), scores.filled(b, -math.inf), count, overlap, score_limit]

    def _extreme(self, op: Op, convert: Convert) -> Sequence[Tensor]:
        """A maximum or minimum over the rows is that of the real ones."""
        rows, axes = self._first_rows(op), reductions.reduced_axes(op)
        if rows.axis not in [axis_of(op.x, axis) for axis in axes]:
            return self._row_by_row(op, convert)
        least, greatest = fixed_point.limits(op.x.dtype)
        filled = rows.filled(self.b, least if op.type == "ReduceMax" else greatest)
        return convert(with_inputs(op, [filled, *op.inputs.given[1:]]))

    def _row_by_row(self, op: Op, convert: Convert) -> list[Tensor]:
        """A second conversion, with one more row, shows which axis of each result has them."""
        padded = [rows for rows in map(self._rows, op.inputs.given) if rows]
        is_batch = op.type in _SAMPLE_BY_SAMPLE and not any(rows.axis for rows in padded)
        require(op.type in _ROW_BY_ROW or is_batch)
        is_real, capacity = self._common_rows(op)
        results, first = convert(self._unmarked(op)), len(self.b.nodes)
        try:
            longer = convert(self._unmarked(op, more_rows=1))
        except ValueError as error:
            raise NotImplementedError(MIXES) from error
        finally:
            del self.b.nodes[first:]
        marked = []
        for y, other in zip(results, longer, strict=True):
            require(len(y.shape) == len(other.shape))
            axes = [axis for axis, size in enumerate(y.shape) if size != other.shape[axis]]
            require([(y.shape[a], other.shape[a]) for a in axes] == [(capacity, capacity + 1)])
            if op.type in ("Flatten", "Reshape") and padded:
                before = padded[0].values.shape[: padded[0].axis]
                require(math.prod(before) == math.prod(y.shape[: axes[0]]))
            marked.append(self._marked(Rows(y, axes[0], is_real)))
        return marked

    def _gather(self, op: Op, convert: Convert) -> list[Tensor]:
        """Padded indices may pick among real rows, as those of a ``TopK`` do."""
        x, given = op.inputs.given
        if op.type == "GatherND":
            first = op.attrs.get("batch_dims", 0)
            indexed = range(first, first + given.shape[-1])
        else:
            first = axis_of(x, op.attrs.get("axis", 0))
            indexed = range(first, first + 1)
        data, indices = self._rows(x), self._rows(given)
        if not (data and indices and data.axis in indexed):
            return self._row_by_row(op, convert)
        problem = f"{self.b.name!r} is given a negative index into rows that end in padding"
        checked = self.b.check(data.values, 0, math.inf, problem, tested=indices.values)
        return self._row_by_row(with_inputs(op, [checked, given]), convert)

    def _softmax(self, op: Op, convert: Convert) -> list[Tensor]:
        axis = axis_of(op.x, op.attrs.get("axis", -1 if op.opset >= 13 else 1))
        require(self._first_rows(op).axis < axis)
        return self._row_by_row(op, convert)

    def _slice(self, op: Op, convert: Convert) -> list[Tensor]:
        """Only the first rows may be taken."""
        rows, plain = self._first_rows(op), self._unmarked(op)
        starts, ends = plain.values("starts", 1), plain.values("ends", 2)
        axes = [axis_of(op.x, axis) for axis in plain.values("axes", 3, range(len(starts)))]
        if rows.axis not in axes:
            return self._row_by_row(op, convert)
        at, steps = axes.index(rows.axis), plain.values("steps", 4, [1] * len(starts))
        require((starts[at], steps[at]) == (0, 1) and ends[at] >= 0)
        if counts := self._sizes(op.input(2)):
            require(np.flatnonzero(counts.varies).tolist() == [at])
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
        values, places = convert(with_inputs(op, [ranked, *self._unmarked(op).inputs.given[1:]]))
        harmless = rows._replace(values=values).filled(b, 0)
        return [self._marked(rows._replace(values=y)) for y in (harmless, places)]

    def _concat(self, op: Op, convert: Convert) -> list[Tensor]:
        """Where it joins lists of rows, the real ones are sorted to the front."""
        b, axis = self.b, axis_of(op.x, op.attrs.get("axis", 1))
        parts = [(x, self._rows(x)) for x in op.inputs.given]
        if any(rows and rows.axis != axis for _, rows in parts):
            return self._row_by_row(op, convert)
        (joined,) = convert(self._unmarked(op))
        lists = tuple((x.shape[axis], rows and rows.is_real) for x, rows in parts)
        if len(lists) == 1:
            return [self._marked(self._first_rows(op)._replace(values=joined))]

        def sort() -> Rows:
            flags = [
                rows.flags(b) if rows else b.constant(np.ones(x.shape[axis]), "bool")
                for x, rows in parts
            ]
            is_real, places = ranking.top_k(b, b.concat(flags, 0), joined.shape[axis])
            return Rows(places, 0, is_real)

        order = self._once(lists, sort)
        return [self._marked(Rows(b.gather(joined, order.values, axis), axis, order.is_real))]

    def _pad(self, op: Op, convert: Convert) -> Sequence[Tensor]:
        """The model itself pads the rows to a fixed number, so its result is not padded here."""
        rows, widths, plain = self._first_rows(op), self._sizes(op.input(1)), self._unmarked(op)
        require(widths and widths.is_real is rows.is_real and not op.input(3))
        assert widths
        end = len(op.x.shape) + rows.axis
        require(np.flatnonzero(widths.varies).tolist() == [end] and widths.fills_up(rows.capacity))
        require(op.attrs.get("mode", "constant") == "constant")
        filled = rows.filled(self.b, (plain.values("value", 2) or [0])[0])
        return convert(with_inputs(op, [filled, *plain.inputs.given[1:]]))

    def _shape(self, op: Op, convert: Convert) -> list[Tensor]:
        b, rows = self.b, self._first_rows(op)

        def value_for(count: int) -> np.ndarray:
            shape = [*op.x.shape[: rows.axis], count, *op.x.shape[rows.axis + 1 :]]
            return np.asarray(convert(with_inputs(op, [b.tensor(shape, op.x.dtype)]))[0].data)

        count = rows.real_count(b)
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
            return np.asarray(convert(with_inputs(op, inputs))[0].data)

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
