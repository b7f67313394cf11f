"""Carries nodes through Relax, whose tensors have no quantization.

Each node is a ``call_tir`` of its definition, so the module builds for any target. An attribute of
the PrimFunc describes the node, and importing the module restores it from that.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvm_qcom.compiler.frontend.relax.conversions import relax_constant, relax_type
from tvm_qcom.graph import Graph, Node, Quant, Tensor
from tvm_qcom.graph.block_weights import BlockWeights, Structure, from_arrays
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.definitions import define, operands
from tvm_qcom.graph.formulas import Interpolation, Logistic, Piece, Spline
from tvm_qcom.graph.ops import OPS

ATTRIBUTE = "tvm_qcom.node.v1"
_FORMULAS: tuple[type, ...] = (Interpolation, Logistic, Piece, Spline)


def call_graph(bb: relax.BlockBuilder, graph: Graph, args: Sequence[relax.Expr]) -> list[relax.Var]:
    """Emit ``graph`` on ``args``, one for each of its inputs, and return its outputs."""
    values = dict(zip(graph.inputs, args, strict=True))

    def value(tensor: Tensor) -> relax.Expr:
        return values[tensor] if tensor in values else relax_constant(tensor)

    for node in graph.nodes:
        func = define(node).without_attr("global_symbol").with_attr(ATTRIBUTE, _describe(node))
        types = [relax_type(tensor) for tensor in node.outputs]
        inputs = [value(tensor) for tensor in operands(node)]
        several = len(types) > 1
        call = relax.call_tir(bb.add_func(func, node.op), inputs, types if several else types[0])
        result = bb.emit(call)
        for index, tensor in enumerate(node.outputs):
            values[tensor] = bb.emit(result[index]) if several else result
    return [bb.emit(value(tensor)) for tensor in graph.outputs]


def _describe(node: Node) -> str:
    attrs = {key: value for key, value in vars(node.attrs).items() if key != "func"}
    if node.label:
        attrs["label"] = node.label
    inputs = [tensor.quant and astuple(tensor.quant) for tensor in node.inputs]
    outputs = [(tensor.name, tensor.quant and astuple(tensor.quant)) for tensor in node.outputs]
    described = [node.op, node.name, node.fused, attrs, inputs, outputs]
    return json.dumps(described, default=_as_json)


def _as_json(value: Any) -> Any:
    """A NumPy number, or a table's formula or a part of one. Block weights' arrays are tables."""
    if isinstance(value, BlockWeights):
        return value.structure
    return {type(value).__name__: vars(value)} if type(value) in _FORMULAS else value.tolist()


def _with_formulas(described: dict[str, Any]) -> Any:
    for kind in _FORMULAS:
        if fields := described.get(kind.__name__):
            return kind(**{name: _frozen(value) for name, value in fields.items()})
    return described


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def restore(
    b: Builder, func: tvm.tirx.PrimFunc, args: Sequence[Tensor], outputs: list[Tensor]
) -> None:
    """Add the node that ``func`` describes, and give ``outputs`` their names and quants."""
    description = json.loads(func.attrs[ATTRIBUTE], object_hook=_with_formulas)
    op, name, fused, attrs, quants, described = description
    attrs = {key: value for key, value in attrs.items() if value is not None}
    label = attrs.pop("label", None)
    if op == "tir":
        attrs["func"] = func.without_attr(ATTRIBUTE)
    if "weights" in attrs:
        arrays = [np.asarray(table.data) for table in args[len(quants) :]]
        attrs["weights"] = from_arrays(Structure(*attrs["weights"]), arrays)
    inputs = [
        b.relabel(tensor, quant and Quant(*_frozen(quant)))
        for tensor, quant in zip(args, quants, strict=False)  # Tables follow the node's inputs.
    ]
    for tensor, (own_name, quant) in zip(outputs, described, strict=True):
        tensor.name, tensor.quant = own_name, quant and Quant(*_frozen(quant))
    b.append(Node(op, inputs, outputs, OPS[op].make_attrs(**attrs), name, fused, label))
