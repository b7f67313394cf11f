"""ONNX's reductions, scans and rankings."""

import functools
from collections.abc import Sequence

import numpy as np

from tvm_qcom.compiler.frontend.layers import numbers, ranking, scans
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of

_PLAIN = ("Mean", "Sum", "Max", "Min", "Prod")
_OF_SUMS = ("L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_LONGEST_SHAPE = 8


def reduced_axes(op: Op) -> Sequence[int]:
    every = [] if op.attrs.get("noop_with_empty_axes") else range(len(op.x.shape))
    return op.values("axes", 1) or every


def _reduce(b: Builder, op: Op) -> Tensor:
    fn, keep = op.type.removeprefix("Reduce").lower(), bool(op.attrs.get("keepdims", 1))
    x, axes = op.x, reduced_axes(op)
    may_be_a_shape = x.dtype == "int64" and len(x.shape) == 1 and 0 < x.size <= _LONGEST_SHAPE
    if fn == "prod" and may_be_a_shape and list(axes) in ([0], [-1]):
        # PyTorch exports numel() so. On Hexagon, only elementwise products are vector code.
        sizes = b.split(x, range(1, x.size + 1), 0)
        return b.reshape(functools.reduce(functools.partial(b.binary, "mul"), sizes), [1] * keep)
    return numbers.reduce(b, fn, x, axes, keep=keep)


def _function_of_sum(b: Builder, op: Op) -> Tensor:
    """With no axes to reduce, the steps before and after the sum still apply."""
    kind, axes, keep = (
        op.type.removeprefix("Reduce"),
        reduced_axes(op),
        bool(op.attrs.get("keepdims", 1)),
    )
    x = op.x
    if x.dtype == "float16":  # Its squares and exponentials would overflow.
        x = b.cast(x, "float32")
    elif not x.is_float and kind not in ("L1", "SumSquare"):
        x = b.cast(x, "float64")

    def total(terms: Tensor) -> Tensor:
        return numbers.reduce(b, "sum", terms, axes, keep=keep)

    if kind == "L1" or (kind == "L2" and not axes):
        result = total(numbers.unary(b, "abs", x))
    elif kind == "LogSum":
        result = b.unary("log", total(x))
    elif kind == "LogSumExp":
        largest = float(np.finfo(x.dtype).max)  # An infinite shift would make a NaN.
        shift = b.clip(b.reduce("max", x, axes), -largest, largest)
        logs = b.unary("log", total(b.unary("exp", b.binary("sub", x, shift))))
        result = b.binary("add", logs, b.reshape(shift, logs.shape))
    else:
        result = total(numbers.binary(b, "mul", x, x))
        result = b.unary("sqrt", result) if kind == "L2" else result
    return b.cast(result, op.x.dtype)


def _arg_reduce(b: Builder, op: Op) -> Tensor:
    fn, keep = op.type.removeprefix("Arg").lower(), bool(op.attrs.get("keepdims", 1))
    axis = axis_of(op.x, op.attrs.get("axis", 0))
    if not op.attrs.get("select_last_index"):
        return b.arg_reduce(fn, op.x, axis, keep=keep)
    backwards = b.slice(op.x, {axis: slice(None, None, -1)})
    from_the_end = b.arg_reduce(fn, backwards, axis, keep=keep, dtype="int32")
    return b.cast(b.binary("sub", b.constant(op.x.shape[axis] - 1, "int32"), from_the_end), "int64")


def _top_k(b: Builder, op: Op) -> list[Tensor]:
    op.ignore("sorted")  # Without it, any order will do.
    (count,), largest = op.values("k", 1), bool(op.attrs.get("largest", 1))
    values, places = ranking.top_k(b, op.x, count, op.attrs.get("axis", -1), largest=largest)
    return [values, b.cast(places, "int64")]


def _scan(b: Builder, op: Op) -> Tensor:
    (axis,) = op.values("axis", 1)
    exclusive, reverse = (bool(op.attrs.get(name)) for name in ("exclusive", "reverse"))
    return scans.scan(b, op.type.lower(), op.x, axis, exclusive=exclusive, reverse=reverse)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys((f"Reduce{kind}" for kind in _PLAIN), _reduce),
    **dict.fromkeys((f"Reduce{kind}" for kind in _OF_SUMS), _function_of_sum),
    "ArgMax": _arg_reduce,
    "ArgMin": _arg_reduce,
    "CumProd": _scan,
    "CumSum": _scan,
    "TopK": _top_k,
}
