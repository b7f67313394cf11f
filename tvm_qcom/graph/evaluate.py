"""Runs a node on the host, to fold constants: in NumPy where that is simple, else with LLVM."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tvm

from tvm_qcom.errors import InputError
from tvm_qcom.graph import arithmetic, fixed_point, tables
from tvm_qcom.graph.attributes import (
    AxisAttrs,
    BlockAttrs,
    CheckAttrs,
    QuantizeAttrs,
    ReduceAttrs,
    SliceAttrs,
    TransposeAttrs,
)
from tvm_qcom.graph.definitions import define, operands
from tvm_qcom.graph.ir import Levels, Node
from tvm_qcom.graph.traits import Values

_PLAIN = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_BINARY = {
    **{fn: getattr(np, fn) for fn in ("maximum", "minimum", "logical_and", "logical_or")},
    **{fn: getattr(np, fn) for fn in ("equal", "not_equal", "less", "less_equal")},
    **{fn: getattr(np, fn) for fn in ("greater", "greater_equal")},
}
_OF_FLOATS = {"div": np.divide, "pow": np.power}
_DIVISIONS: dict[str, Callable[..., np.ndarray]] = {
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "floor_div": np.floor_divide,
    "floor_mod": np.mod,
}
"""Of integers."""


def _slice(node: Node, x: np.ndarray) -> np.ndarray:
    attrs = node.attrs_as(SliceAttrs)
    starts = zip(attrs.begin, attrs.strides, strict=True)
    to_the_end = x[tuple(slice(begin, None, stride) for begin, stride in starts)]
    return to_the_end[tuple(slice(size) for size in node.output.shape)]


def _gather(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis, places = node.attrs_as(AxisAttrs).axis, indices.astype(np.int64)
    if ((places < -x.shape[axis]) | (places >= x.shape[axis])).any():
        raise InputError(f"{node.name!r} is given an index outside an axis of {x.shape[axis]}")
    return x.take(places, axis)


def _block_dense(node: Node, x: np.ndarray, bias: np.ndarray) -> np.ndarray:
    weights = node.attrs_as(BlockAttrs).weights
    return np.concatenate([x @ weights.dequantize(rows).T for rows in weights.chunks()], -1) + bias


def _block_gather(node: Node, indices: np.ndarray) -> np.ndarray:
    weights = node.attrs_as(BlockAttrs).weights
    rows, places = weights.shape[0], indices.astype(np.int64).ravel()
    if ((places < -rows) | (places >= rows)).any():
        raise InputError(f"{node.name!r} is given an index outside an axis of {rows}")
    return weights.dequantize(places).reshape(node.output.shape)


def _pairwise(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    if any(tensor.quant for tensor in (*node.inputs, node.output)):
        narrow = node.output.itemsize <= 2 and a.itemsize <= 2
        return arithmetic.combine(node, a, b) if narrow else None
    if a.itemsize <= 2 and not node.output.is_float:
        return None  # The op saturates, where NumPy would wrap around.
    return np.clip(_PLAIN[node.op](a, b), *fixed_point.output_range(node))


def _binary(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    if any(tensor.quant for tensor in (*node.inputs, node.output)):
        return None
    if node.fn in _BINARY:
        return _BINARY[node.fn](a, b)
    if node.output.is_float:
        return _OF_FLOATS[node.fn](a, b) if node.fn in _OF_FLOATS else None
    if node.fn in _DIVISIONS and not b.all():
        raise InputError(f"{node.name!r} divides an integer by zero")
    return _DIVISIONS[node.fn](a, b) if node.fn in _DIVISIONS and a.itemsize > 2 else None


def _reduce(node: Node, x: np.ndarray) -> np.ndarray | None:
    """Those whose result does not depend on the order of the values."""
    if not x.size:
        low, high = fixed_point.limits(node.output.dtype)
        mean = np.nan if node.output.is_float else 0
        identity = {"sum": 0, "prod": 1, "max": low, "min": high, "mean": mean}[node.fn]
        return np.full(node.output.shape, identity, node.output.dtype)
    is_wide_integer = not node.output.is_float and x.itemsize > 2
    is_exact = node.fn in ("max", "min") or (is_wide_integer and node.fn in ("sum", "prod"))
    if not is_exact or node.inputs[0].quant or node.output.quant:
        return None
    return getattr(np, node.fn)(x, node.attrs_as(ReduceAttrs).axes).reshape(node.output.shape)


def _select(_: Node, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b)


def _cast(node: Node, x: np.ndarray) -> np.ndarray | None:
    if x.dtype.kind != "f" or "int" not in node.output.dtype or not x.size:
        return x
    low, high = fixed_point.limits(node.output.dtype)
    return x if low <= x.min().item() <= x.max().item() <= high else None


def passes_check(attrs: CheckAttrs, tested: np.ndarray) -> bool:
    return not tested.size or attrs.low <= tested.min().item() <= tested.max().item() <= attrs.high


def _check(node: Node, x: np.ndarray, tested: np.ndarray) -> np.ndarray:
    if not passes_check(node.attrs_as(CheckAttrs), tested):
        raise InputError(node.attrs_as(CheckAttrs).message)
    return x


_NUMPY: dict[str, Callable[..., np.ndarray | None]] = {
    "reshape": lambda node, x: x.reshape(node.output.shape),
    "transpose": lambda node, x: x.transpose(node.attrs_as(TransposeAttrs).perm),
    "concat": lambda node, *parts: np.concatenate(parts, node.attrs_as(AxisAttrs).axis),
    "slice": _slice,
    "gather": _gather,
    "block_dense": _block_dense,
    "block_gather": _block_gather,
    "cast": _cast,
    "check": _check,
    "binary": _binary,
    "reduce": _reduce,
    "select": _select,
    "table": lambda _, x, table: tables.look_up(table, x),
    "clip": lambda node, x: np.clip(x, *fixed_point.output_range(node)),
    "dequantize": lambda node, x: fixed_point.dequantize(x, node.inputs[0]),
    "quantize": lambda node, x: fixed_point.quantize(
        x, node.output, node.attrs_as(QuantizeAttrs).ties
    ),
    **dict.fromkeys(_PLAIN, _pairwise),
}
"""Each gives None for a form that it leaves to the definition."""


class Evaluator:
    """Gives a node's outputs for given inputs. It compiles the definition at most once."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @functools.cached_property
    def _compiled(self) -> Callable[..., None]:
        return tvm.tirx.build(define(self.node).with_attr("global_symbol", "main"), "llvm")

    def _run_definition(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not any(tensor.size for tensor in self.node.outputs):
            return [np.zeros(tensor.shape, tensor.dtype) for tensor in self.node.outputs]
        if self.node.op != "pad" and not all(array.size for array in arrays):
            raise ValueError("an input is empty")  # TVM would leave a sum of nothing unwritten.
        constants = [tensor.data for tensor in operands(self.node)[len(arrays) :]]
        inputs = [tvm.runtime.tensor(np.array(x, order="C")) for x in (*arrays, *constants)]
        outputs = [tvm.runtime.empty(tensor.shape, tensor.dtype) for tensor in self.node.outputs]
        self._compiled(*inputs, *outputs)
        return [output.numpy() for output in outputs]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        node = self.node
        with np.errstate(all="ignore"):
            result = _NUMPY[node.op](node, *arrays) if node.op in _NUMPY else None
            if result is not None:
                return [np.array(result, order="C").astype(node.output.dtype, copy=False)]
        return self._run_definition(arrays)


def evaluate(node: Node, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The node's outputs for the given inputs."""
    return Evaluator(node)(arrays)


def fold(node: Node) -> bool:
    """Make the outputs constants if all the inputs are. Says whether it did."""
    arrays = [tensor.data for tensor in node.inputs if tensor.data is not None]
    if len(arrays) < len(node.inputs) or node.op == "unsupported":
        return False
    for tensor, data in zip(node.outputs, evaluate(node, arrays), strict=True):
        tensor.data = data
    if node.op == "dequantize":
        node.output.levels = Levels.of(node.inputs[0])
    elif node.op_def.values is Values.MOVED:
        node.output.levels = node.inputs[0].levels
    return True
