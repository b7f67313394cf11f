"""The ``recurrent`` op. TE cannot express a recurrence, so its loops are written in TIR."""

import operator
from collections.abc import Callable
from typing import Any

from tvm import tirx

from tvm_qcom.graph import functions
from tvm_qcom.graph.attributes import RecurrentAttrs
from tvm_qcom.graph.cells import CELLS, CellMath, Phase, Step
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage
from tvm_qcom.graph.definitions.statements import extern

_MATH: CellMath[Expr] = CellMath(
    number=lambda value: tirx.const(value, "float32"),
    add=operator.add,
    sub=operator.sub,
    mul=operator.mul,
    clip=lambda x, low, high: functions.smaller(functions.larger(x, low), high),
    unary=lambda fn, x: functions.IN_TIR[fn](x, 1.0),
)


def _loop(count: int, body: Callable[[Expr], list[Any]]) -> Any:
    index = tirx.Var("i", "int32")
    return tirx.For(index, 0, count, tirx.ForKind.SERIAL, tirx.stmt_seq(*body(index)))


def recurrent(scope: Scope, *operands: Stage) -> Stage:
    attrs = scope.node.attrs_as(RecurrentAttrs)
    cell, (directions, batch, steps, _, size) = CELLS[attrs.cell], scope.node.inputs[0].shape

    def loops(inputs: list[Any], outputs: list[Any]) -> Any:
        gates, weights, offsets, peepholes, initial = inputs
        states, sums = outputs

        def add_product(phase: Phase, d: Expr, n: Expr, row: Expr, j: Expr, k: Expr) -> list[Any]:
            value = states[d, n, row, phase.slot, k]
            return [
                tirx.BufferStore(sums, sums[g] + value * weights[d, g, k, j], [g])
                for g in phase.gates
            ]

        def element(phase: Phase, d: Expr, n: Expr, t: Expr, row: Expr, j: Expr) -> list[Any]:
            step = Step(
                attrs,
                _MATH,
                inputs={g: gates[d, n, t, g, j] for g in phase.gates},
                sums={g: sums[g] for g in phase.gates},
                state=[states[d, n, row, slot, j] for slot in range(cell.slots)],
                peephole=lambda g: peepholes[d, g, j],
            )
            results = enumerate(phase.update(step))
            return [
                *(tirx.BufferStore(sums, offsets[d, g, j], [g]) for g in phase.gates),
                _loop(size, lambda k: add_product(phase, d, n, row, j, k)),
                *(tirx.BufferStore(states, y, [d, n, row + 1, slot, j]) for slot, y in results),
            ]

        def run_phase(index: int, d: Expr, n: Expr, t: Expr) -> Any:
            row = t * len(cell.phases) + index
            return _loop(size, lambda j: element(cell.phases[index], d, n, t, row, j))

        def sequence(d: Expr, n: Expr) -> list[Any]:
            def start(j: Expr) -> list[Any]:
                slots = range(cell.slots)
                return [
                    tirx.BufferStore(states, initial[d, n, s, j], [d, n, 0, s, j]) for s in slots
                ]

            phases = range(len(cell.phases))
            over_time = _loop(steps, lambda t: [run_phase(index, d, n, t) for index in phases])
            return [_loop(size, start), over_time]

        return _loop(directions, lambda d: [_loop(batch, lambda n: sequence(d, n))])

    outputs = [(scope.out.shape, "float32"), ((cell.gates,), "float32")]
    return extern("recurrent", operands, outputs, loops)
