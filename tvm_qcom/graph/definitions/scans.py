"""Running sums and products."""

import operator
from typing import Any

from tvm import tirx

from tvm_qcom.graph.attributes import ScanAttrs
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, dtype_of, extent
from tvm_qcom.graph.definitions.statements import Statements, extern

FUNCTIONS = {"cumsum": operator.add, "cumprod": operator.mul}


def start_of(attrs: ScanAttrs) -> float:
    """The total of no values. Where a sum does not show it, -0 keeps the first value's sign."""
    if attrs.fn == "cumprod":
        return 1.0
    return 0.0 if attrs.exclusive else -0.0


def combine(fn: str, total: Expr, value: Expr) -> Expr:
    """Integers wrap around, which compilers allow only if they are unsigned."""
    kind = dtype_of(total)
    if not kind.startswith("int"):
        return FUNCTIONS[fn](total, value)
    return FUNCTIONS[fn](total.astype(f"u{kind}"), value.astype(f"u{kind}")).astype(kind)


def scan(scope: Scope, x: Stage) -> Stage:
    attrs, dtype = scope.node.attrs_as(ScanAttrs), scope.out.dtype
    size, start = extent(x)[attrs.axis], start_of(attrs)

    def loops(inputs: list[Any], outputs: list[Any]) -> Any:
        code, (values,), (totals, variables) = Statements(), inputs, outputs
        total = tirx.convert(variables[0])
        with code.lines(extent(x), attrs.axis) as at:
            code.assign(total, tirx.const(start if scope.out.is_float else int(start), dtype))
            with code.loops(size) as (step,):
                index = at(size - 1 - step if attrs.reverse else step)
                next_total = combine(attrs.fn, total, values[index])
                code.assign(totals[index], total if attrs.exclusive else next_total)
                code.assign(total, next_total)
        return code.body()

    return extern("scan", [x], [(scope.out.shape, dtype), ((1,), dtype)], loops)
