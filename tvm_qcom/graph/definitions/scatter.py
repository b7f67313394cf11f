"""Writing rows at places that a tensor gives, in order, since several may name the same place."""

import operator
from collections.abc import Callable
from typing import Any

from tvm_qcom.graph.attributes import ScatterAttrs
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, extent
from tvm_qcom.graph.definitions.statements import Statements, extern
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


def scatter(scope: Scope, x: Stage, indices: Stage, updates: Stage) -> Stage:
    combine = REDUCTIONS[scope.node.attrs_as(ScatterAttrs).reduction]

    def statements(inputs: list[Any], outputs: list[Any]) -> Any:
        (old, places, new), (result,), code = inputs, outputs, Statements()
        with code.loops(*extent(x)) as index:
            code.assign(result[tuple(index)], old[tuple(index)])
        with code.loops(*extent(updates)) as (table, turn, column):
            element = result[table, whole_index(places[table, turn], extent(x)[1]), column]
            code.assign(element, combine(element, new[table, turn, column]))
        return code.body()

    return extern("scatter", [x, indices, updates], [(extent(x), scope.out.dtype)], statements)
