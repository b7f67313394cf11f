"""Writing rows at places that a tensor gives, in order, since several may name the same place."""

import operator
from collections.abc import Callable
from typing import Any

from tvm import te, tirx

from tvm_qcom.graph.attributes import ScatterAttrs
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, extent
from tvm_qcom.graph.functions import larger, smaller
from tvm_qcom.graph.points import whole_index

REDUCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "update": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": larger,
    "min": smaller,
}
"""How a scatter combines the value at a place with a new one."""


def _loops(shape: tuple[int, ...], body: Callable[..., Any]) -> Any:
    index = [tirx.Var("i", "int32") for _ in shape]
    statement = body(*index)
    for variable, size in zip(index[::-1], shape[::-1], strict=True):
        statement = tirx.For(variable, 0, size, tirx.ForKind.SERIAL, statement)
    return statement


def scatter(scope: Scope, x: Stage, indices: Stage, updates: Stage) -> Stage:
    combine = REDUCTIONS[scope.node.attrs_as(ScatterAttrs).reduction]

    def statements(inputs: list[Any], outputs: list[Any]) -> Any:
        (old, places, new), (result,) = inputs, outputs

        def copy(*index: Expr) -> Any:
            return tirx.BufferStore(result, tirx.BufferLoad(old, index), index)

        def apply(table: Expr, turn: Expr, column: Expr) -> Any:
            row = whole_index(tirx.BufferLoad(places, [table, turn]), extent(x)[1])
            index, value = [table, row, column], tirx.BufferLoad(new, [table, turn, column])
            return tirx.BufferStore(result, combine(tirx.BufferLoad(result, index), value), index)

        return tirx.SeqStmt([_loops(extent(x), copy), _loops(extent(updates), apply)])

    return te.extern(
        [extent(x)], [x, indices, updates], statements, "scatter", dtype=scope.out.dtype
    )
