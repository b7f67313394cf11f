"""ONNX's branches and loops. An artifact is a straight line of steps, so they go at import."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import onnx

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import branches, movement
from tvm_qcom.compiler.frontend.layers.operands import known
from tvm_qcom.compiler.frontend.onnx.op import Op
from tvm_qcom.compiler.frontend.unsupported import UNKNOWN_SHAPE
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.ir import Form

_FIX_CONDITION = "Give the input that decides it a value with --param (in Python, params=)"


class ReadGraph(Protocol):
    """Converts a graph that is inside a node, and gives its outputs."""

    def __call__(
        self, graph: onnx.GraphProto, inputs: Mapping[str, Any] = ..., *, is_repeated: bool = ...
    ) -> list[Any]: ...


def branch(
    b: Builder, op: Op, read: ReadGraph, select_padded: Callable[[Tensor, Any, Any], Tensor | None]
) -> list[Any]:
    """``If``. A constant condition keeps one branch. With any other, both run, and it selects."""
    then, otherwise = op.attrs["then_branch"], op.attrs["else_branch"]
    if op.x.data is not None:
        return read(then if op.x.data.all() else otherwise)
    condition, results = b.reshape(op.x, ()), []

    def guarded(graph: onnx.GraphProto, taken: Tensor) -> list[Any]:
        start = len(b.nodes)
        outputs = read(graph)
        branches.guard(b, start, taken, Form.QDQ)
        return outputs

    if_true = guarded(then, condition)
    if_false = guarded(otherwise, b.unary("logical_not", condition))
    for first, second in zip(if_true, if_false, strict=True):
        are_tensors = isinstance(first, Tensor) and isinstance(second, Tensor)
        if are_tensors and (padded := select_padded(condition, first, second)):
            results.append(padded)
            continue
        if not are_tensors or first.shape != second.shape or first.shape == UNKNOWN_SHAPE:
            raise NotImplementedError(
                "its condition is not known until the model runs, and its two branches do not "
                f"give results of one shape. {_FIX_CONDITION}"
            )
        results.append(b.select(condition, first, second))
    return results


def _turn(read: ReadGraph, body: onnx.GraphProto, arguments: Sequence[Any]) -> list[Any]:
    names = [info.name for info in body.input]
    return read(body, dict(zip(names, arguments, strict=True)), is_repeated=True)


def _loop(b: Builder, op: Op, read: ReadGraph) -> list[Any]:
    """The loop unrolled. Its count, and its condition at every turn, must be constants."""
    count, condition, carried = op.input(0), op.input(1), op.inputs[2:]
    body, turns = op.attrs["body"], list[list[Tensor]]()
    most = known(count).item() if count else math.inf
    goes_on = condition or b.constant(True, "bool")
    while len(turns) < most and (condition is None or known(goes_on).all()):
        goes_on, *results = _turn(read, body, [b.constant(len(turns), "int64"), goes_on, *carried])
        carried = results[: len(carried)]
        turns.append(results[len(carried) :])
    return carried + [movement.stack(b, parts, 0) for parts in zip(*turns, strict=True)]


def _scan(b: Builder, op: Op, read: ReadGraph) -> list[Any]:
    """The scan unrolled. A direction of 1 is from the end of an axis to its start."""
    if op.opset < 9:
        raise NotImplementedError("it has the batch axis of opset 8: export with a later opset")
    body, count = op.attrs["body"], op.attrs["num_scan_inputs"]
    carried, scanned = op.inputs[:-count], op.inputs[-count:]

    def places(side: str, tensors: int) -> list[tuple[int, int]]:
        """The axis of each scanned input or output, and its step along that."""
        axes = op.attrs.get(f"scan_{side}_axes", [0] * tensors)
        directions = op.attrs.get(f"scan_{side}_directions", [0] * tensors)
        return [(axis, -1 if back else 1) for axis, back in zip(axes, directions, strict=True)]

    slices, turns = [], []
    for x, (axis, step) in zip(scanned, places("input", count), strict=True):
        limits.check_ops(x.shape[axis])
        slices.append(movement.unstack(b, x, axis)[::step])
    for parts in zip(*slices, strict=True):
        results = _turn(read, body, [*carried, *parts])
        carried = results[: len(carried)]
        turns.append(results[len(carried) :])
    outputs = places("output", len(body.output) - len(carried))
    stacks = zip(zip(*turns, strict=True), outputs, strict=True)
    return carried + [movement.stack(b, parts[::step], axis) for parts, (axis, step) in stacks]


LOOPS: dict[str, Callable[[Builder, Op, ReadGraph], list[Any]]] = {"Loop": _loop, "Scan": _scan}
