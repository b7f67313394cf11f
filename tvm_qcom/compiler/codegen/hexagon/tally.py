"""Counts from a kernel's TIR about how many packets it runs, so that a report needs no run.

A loop's body is counted once, at its middle turn, and multiplied by its turns. What depends on the
data is taken at its cheapest: such a loop has one turn, unless it says how many are usual, and such
a branch goes the shorter way. All packets are taken to be full, so the count is usually below the
emulator's.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from tvm_qcom.compiler.codegen.hexagon.packets import instruction_of
from tvm_qcom.graph.nests import Load, found_in, operands
from tvm_qcom.schedules.hexagon.builder import USUAL_TURNS, VECTOR
from tvm_qcom.schedules.hexagon.instructions import PACKET, Resources, Unit
from tvm_qcom.schedules.sizes import ceil_div

_WIDEST_SCALAR_BYTES = 8
# What loop bounds and conditions are made of.
# A turn that the kernel would skip may divide by zero, which must not fail here.
_INTEGER_FUNCTIONS: dict[Any, Callable[..., int]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    **dict.fromkeys((tirx.Div, tirx.FloorDiv), lambda a, b: a // (b or 1)),
    **dict.fromkeys((tirx.Mod, tirx.FloorMod), lambda a, b: a % (b or 1)),
    tirx.Min: min,
    tirx.Max: max,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
    tirx.And: operator.and_,
    tirx.Or: operator.or_,
    tirx.Not: operator.not_,
    tirx.Select: lambda condition, a, b: a if condition else b,
    tirx.BitwiseAnd: operator.and_,
    tirx.BitwiseOr: operator.or_,
    tirx.BitwiseXor: operator.xor,
    tirx.LShift: lambda a, b: a << b % 64,
    tirx.RShift: lambda a, b: a >> b % 64,
}


class Tally(NamedTuple):
    """Packets, summed over threads."""

    packets: float = 0
    multiplying: float = 0
    """As many as its vector multiplies would fill by themselves."""
    scalar: float = 0
    """Those of the loops that have no vector instruction."""

    def plus(self, other: "Tally", times: int = 1) -> "Tally":
        return Tally(*(own + times * more for own, more in zip(self, other, strict=True)))


class Counted(NamedTuple):
    tally: Tally
    most_threads: int
    """How many threads can share the work."""


def count(func: Any) -> Counted:
    """``func`` is a kernel of ``Builder``, or a PrimFunc whose blocks have been lowered."""
    if "hvx" in func.attrs:
        tasks = int(func.attrs["hvx"]["tasks"])
        *_, begin, end, _scratch = func.params
        return Counted(_Walk({begin: 0, end: tasks}).block(func.body), tasks)
    walk = _Walk({})
    tally = walk.block(func.body)
    return Counted(tally, walk.most_parallel_turns)


class _Walk:
    def __init__(self, known: dict[Any, int | None]) -> None:
        self.values = known
        """Those of the integer variables and cells, where they do not depend on the data."""
        self.most_parallel_turns = 1

    def block(self, body: Any) -> Tally:
        """One run of a loop's or a branch's body."""
        straight: list[Resources] = []
        nested = Tally()
        waiting = [body]
        while waiting:
            match statement := waiting.pop():
                case tirx.Bind():
                    self.values[statement.var] = self.number(statement.value)
                    straight += _needs(statement)
                case tirx.BufferStore() if statement.buffer.scope() == "local":
                    self.values[statement.buffer] = self.number(statement.value)
                    straight += _needs(statement)
                case tirx.BufferStore() | tirx.Evaluate():
                    straight += _needs(statement)
                case tirx.SeqStmt():
                    waiting += reversed(statement.seq)
                case tirx.For():
                    turns = self.enter(statement)
                    nested = nested.plus(self.block(statement.body), turns)
                case tirx.IfThenElse():
                    nested = nested.plus(self.branch(statement))
                case _ if hasattr(statement, "body"):
                    waiting.append(statement.body)
        return nested.plus(_packed(straight))

    def enter(self, loop: Any) -> int:
        """Go to the middle turn of a loop, and give the number of its turns."""
        extent = self.number(loop.extent)
        turns = int(loop.annotations.get(USUAL_TURNS, 1)) if extent is None else max(extent, 0)
        self.values[loop.loop_var] = (self.number(loop.min) or 0) + (turns - 1) // 2
        if loop.kind == tirx.ForKind.PARALLEL:
            self.most_parallel_turns = max(self.most_parallel_turns, turns)
        return turns

    def branch(self, statement: Any) -> Tally:
        holds = self.number(statement.condition)
        ways = [statement.then_case, statement.else_case]
        if holds is not None:
            ways = ways[:1] if holds else ways[1:]
        return min(Tally() if way is None else self.block(way) for way in ways)

    def number(self, expr: Any) -> int | None:
        """The value of an integer expression, unless it depends on the data."""
        match expr:
            case tirx.IntImm():
                return int(expr.value)
            case tvm.ir.Var():
                return self.values.get(expr)
            case Load():
                return self.values.get(expr.source)
            case tirx.Cast():
                return self.number(expr.value)
        function = _INTEGER_FUNCTIONS.get(type(expr))
        numbers = [self.number(operand) for operand in operands(expr)] if function else []
        return None if function is None or None in numbers else int(function(*numbers))


def _needs(statement: Any) -> list[Resources]:
    """Those of a statement's instruction, or else of its loads and stores."""
    is_store = isinstance(statement, tirx.BufferStore)
    if not is_store and (instruction := instruction_of(statement.value)):
        return [instruction.unit.value]
    needs = []
    for load in found_in(statement.value, Load):
        needs += _access(load.source, load, Unit.LOAD)
    if is_store:
        needs += _access(statement.buffer, statement.value, Unit.STORE)
    return needs


def _access(buffer: Any, value: Any, vector_unit: Unit) -> list[Resources]:
    if buffer.scope() == "local":  # It is in registers.
        return []
    dtype = tvm_ffi.dtype(str(value.ty.dtype))
    nbytes = dtype.bits * dtype.lanes // 8
    if nbytes <= _WIDEST_SCALAR_BYTES:
        return [Unit.SCALAR_ACCESS.value]
    return [vector_unit.value] * ceil_div(nbytes, VECTOR)


def _packed(instructions: list[Resources]) -> Tally:
    """Straight-line code takes as many packets as its busiest resource needs."""
    if not instructions:
        return Tally()
    total = Resources(*map(sum, zip(*instructions, strict=True)))
    packets = max(needed / offered for needed, offered in zip(total, PACKET, strict=True))
    if not total.vector:
        # Each scalar access comes with arithmetic on its address and its value, which is not seen.
        return Tally(packets=total.memory, scalar=total.memory)
    return Tally(packets, multiplying=total.multiply / PACKET.multiply)
