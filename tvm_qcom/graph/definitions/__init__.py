"""The unscheduled meaning of every op, on plain row-major buffers."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from tvm_qcom.graph.definitions import elementwise, linear, movement, reductions
from tvm_qcom.graph.definitions.scope import Scope, Stage
from tvm_qcom.graph.ir import Node, Tensor

__all__ = ["define", "operands", "tir_node"]

_DEFINITIONS: dict[str, Callable[..., Stage]] = {
    "conv2d": linear.conv2d,
    "conv2d_transpose": linear.conv2d_transpose,
    "dense": linear.dense,
    "batch_matmul": linear.batch_matmul,
    "add": elementwise.binary,
    "sub": elementwise.binary,
    "mul": elementwise.binary,
    "binary": elementwise.binary,
    "unary": elementwise.unary,
    "select": elementwise.select,
    "clip": elementwise.clip,
    "table": elementwise.table,
    "quantize": elementwise.quantize,
    "dequantize": elementwise.dequantize,
    "requantize": elementwise.requantize,
    "cast": elementwise.cast,
    "max_pool2d": reductions.max_pool2d,
    "avg_pool2d": reductions.avg_pool2d,
    "reduce": reductions.reduce,
    "arg_reduce": reductions.arg_reduce,
    "softmax": reductions.softmax,
    "layer_norm": reductions.layer_norm,
    "pad": movement.pad,
    "concat": movement.concat,
    "slice": movement.slice_,
    "reshape": movement.reshape,
    "broadcast": movement.broadcast,
    "transpose": movement.transpose,
    "gather": movement.gather,
    "resize": movement.resize,
}


def _placeholders(tensors: Sequence[Tensor]) -> list[Stage]:
    return [te.placeholder(t.shape, t.dtype, f"in{i}") for i, t in enumerate(tensors)]


def _trace(node: Node) -> tuple[list[Tensor], list[Stage]]:
    scope, inputs = Scope(node), _placeholders(node.inputs)
    result = _DEFINITIONS[node.op](scope, *inputs)
    return [*node.inputs, *scope.tables], [*inputs, *scope.tables.values(), result]


def operands(node: Node) -> list[Tensor]:
    """What the node's definition reads: the node's inputs, then constant tables."""
    return list(node.inputs) if node.op == "tir" else _trace(node)[0]


def define(node: Node) -> Any:
    """The node as a PrimFunc of its ``operands``, then its outputs."""
    return node.attrs["func"] if node.op == "tir" else te.create_prim_func(_trace(node)[1])


def tir_node(
    label: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], compute: Callable[..., Any]
) -> Node:
    """A node outside the vocabulary. ``compute`` makes its outputs in TE, from its inputs."""
    stages = _placeholders(inputs)
    results = compute(*stages)
    results = results if isinstance(results, list | tuple) else [results]
    attrs = {"func": te.create_prim_func([*stages, *results]), "label": label}
    return Node("tir", list(inputs), list(outputs), attrs, outputs[0].name)
