"""Puts a ``check`` before each op that would turn a bad operand into a plausible result.

Before: ``gather(table, ids)``, ``cast(x, int32)``
After:  ``gather(table, check(ids, -rows, rows - 1))``, ``cast(check(x, -2**31, 2**31), int32)``

A product whose int32 sums can overflow gets a check after it.

The kernels themselves stay safe on any operand, since a run goes on to its end before it fails.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tvm_qcom.graph import Graph, Node, Tensor, overflow
from tvm_qcom.graph.attributes import AxisAttrs, BlockAttrs, CheckAttrs, TirAttrs, UpdateAttrs
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.evaluate import evaluate
from tvm_qcom.graph.functions import DIVISIONS, is_float_expr
from tvm_qcom.graph.rewrite import needed_nodes

_CHOICES = (tirx.Max, tirx.Min, tirx.LT, tirx.LE, tirx.GT, tirx.GE)


def insert_checks(graph: Graph) -> Graph:
    b = Builder()
    for node in graph.nodes:
        name = node.name or node.output.name
        b.name = f"check for {name}"
        inputs = dict(enumerate(node.inputs)) | dict(_checked_inputs(b, node, repr(name)))
        b.nodes.append(replace(node, inputs=list(inputs.values())))
        if node.op_def.is_product and overflow.can_saturate(node):
            _check_sums(b, node)
    return replace(graph, nodes=_with_each_position_checked_once(b.nodes))


def _with_each_position_checked_once(nodes: Sequence[Node]) -> list[Node]:
    """All the caches of a language model are written at one position, and have one length."""
    checks = {node.output: node for node in nodes if node.op == "check"}
    first: dict[tuple[Tensor, float, float], Tensor] = {}
    merged = []
    for node in nodes:
        if node.op == "update_rows" and (check := checks.get(node.inputs[2])):
            attrs, (position, tested) = check.attrs_as(CheckAttrs), check.inputs
            if position is tested:
                checked = first.setdefault((position, attrs.low, attrs.high), check.output)
                node = replace(node, inputs=[*node.inputs[:2], checked])
        merged.append(node)
    return merged


def _check_sums(b: Builder, node: Node) -> None:
    """Follow the last node, a product, by a check. A sum that left int32 is stored as its end."""
    sums = replace(node.output, name=f"{node.output.name}:unchecked")
    b.nodes[-1].outputs = [sums]
    b.check(sums, -(2**31) + 1, 2**31 - 2, overflow.saturation_message(node))
    b.nodes[-1].outputs = [node.output]


def check_operands(node: Node, arrays: Sequence[np.ndarray]) -> None:
    """Raise the InputError that a run would give for these operands. Folding must not hide it."""
    b = Builder()
    pairs = zip(node.inputs, arrays, strict=True)
    values = {replace(tensor, shape=array.shape, data=None): array for tensor, array in pairs}
    name = repr(node.name or node.output.name)
    checked = dict(_checked_inputs(b, replace(node, inputs=list(values)), name))
    for step in needed_nodes(b.nodes, checked.values()):
        operands = [values[t] if t.data is None else t.data for t in step.inputs]
        (values[step.output],) = evaluate(step, operands)


def _checked_inputs(b: Builder, node: Node, name: str) -> Iterator[tuple[int, Tensor]]:
    """The inputs to replace, each after its place."""
    if node.op == "gather":
        size = node.inputs[0].shape[node.attrs_as(AxisAttrs).axis]
        message = f"{name} (gather) was given an index outside its axis of {size}"
        yield 1, b.check(node.inputs[1], -size, size - 1, message)
    elif node.op == "block_gather":
        size = node.attrs_as(BlockAttrs).weights.shape[0]
        message = f"{name} (block_gather) was given an index outside its {size} rows"
        yield 0, b.check(node.inputs[0], -size, size - 1, message)
    elif isinstance(node.attrs, UpdateAttrs) and not node.attrs.clamps_position:
        size, count = (tensor.shape[node.attrs.axis] for tensor in node.inputs[:2])
        message = (
            f"{name} (update_rows) was given a position outside the range from 0 to "
            f"{size - count}: it writes {count} of {size} rows"
        )
        yield 2, b.check(node.inputs[2], 0, size - count, message)
    elif node.fn in DIVISIONS and not node.output.is_float and not node.output.quant:
        divisor = node.inputs[1]
        is_zero = b.binary("equal", divisor, 0)
        yield 1, b.check(divisor, 0, 0, f"{name} divided an integer by zero", tested=is_zero)
    elif _loses_nans(node):
        limit, what = math.inf, "a NaN"
        if node.op == "cast" and node.output.itemsize >= 4:  # Narrower casts saturate.
            limit = float(np.iinfo(node.output.dtype).max + 1)
            what = f"a NaN, or a value too large for {node.output.dtype}"
        message = f"{name} ({node.label or node.op}) was given {what}, for which it has no result"
        for place, tensor in enumerate(node.inputs):
            if tensor.is_float and tensor.data is None:
                yield place, b.check(tensor, -limit, limit, message)


def _loses_nans(node: Node) -> bool:
    """Whether a NaN among the node's operands could end as an ordinary number."""
    if isinstance(node.attrs, TirAttrs):
        return _chooses_by_floats(node.attrs.func)
    converts = node.op in ("cast", "quantize", "arg_reduce", "suppress")
    makes_integers = converts and "int" in node.output.dtype
    return makes_integers and node.inputs[0].is_float


def _chooses_by_floats(func: Any) -> bool:
    """Whether a PrimFunc orders floats or makes integers of them, and never tests for a NaN."""
    choices, tests = [], []

    visitors = [
        *((kind, lambda choice: choices.append(is_float_expr(choice.a))) for kind in _CHOICES),
        (
            tirx.Cast,
            lambda cast: choices.append(is_float_expr(cast.value) and not is_float_expr(cast)),
        ),
        (ir.Call, lambda call: tests.append(str(getattr(call.op, "name", "")).endswith("isnan"))),
        (tirx.NE, lambda test: tests.append(tvm_ffi.structural_equal(test.a, test.b))),
    ]
    tvm_ffi.structural_walk(func.body, visitors)
    return any(choices) and not any(tests)
