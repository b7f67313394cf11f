"""Orders straight-line HVX code so that its packets are full and do not stall.

LLVM's scheduler, short of registers, tends to put a load or a product right before the multiply,
shift or permute that reads it, and a device then waits. This list scheduler fills one packet at a
time from the next few instructions of the source, within the machine's units and registers. LLVM
is told to keep the order, and still allocates the registers and forms the packets.

It moves only statements whose effects it knows. Any other, such as a loop or a call that is not in
the table of instructions, is a barrier: nothing moves across it.
"""

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from tvm_qcom.schedules.hexagon import instructions
from tvm_qcom.schedules.hexagon.instructions import PACKET, Instruction, Unit

_WINDOW = 48
"""How many instructions of the source a later one may overtake."""
_REGISTERS = 31
"""Of the 32 vector registers, one is left to LLVM."""
_OVERTAKEN_PER_REGISTER = 6
"""An instruction must leave one register free for each so many that it overtakes."""
_OVERTAKEN_BY_SCALARS = 16
"""Scalar registers are not counted, so a scalar load may move only this far."""

_REGISTERS_OF_TYPE = {instructions.SINGLE: 1, instructions.PAIR: 2}
_LLVM_CALL = "tirx.call_llvm_intrin"
_READS_STATE = 2
"""The last of TVM's CallEffectKind values that changes nothing."""

Key = int
"""Identifies a variable or a buffer."""


class _Operation(NamedTuple):
    """What the scheduler knows of one statement."""

    unit: Unit
    reads: dict[Key, int]
    """The variables and buffers that it uses, each with the vector registers that it takes."""
    writes: Key
    registers: int = 0
    """Those that its result takes."""
    early: frozenset[Key] = frozenset()
    """The values that must be ready a packet sooner than the others."""


def order(body: Any) -> Any:
    """The same statements, with each run between two barriers in the order of its packets."""
    if isinstance(body, tirx.For):
        head = body.loop_var, body.min, body.extent, body.kind
        return tirx.For(*head, order(body.body), annotations=body.annotations)
    if isinstance(body, tirx.IfThenElse):
        other = None if body.else_case is None else order(body.else_case)
        return tirx.IfThenElse(body.condition, order(body.then_case), other)
    if not isinstance(body, tirx.SeqStmt):
        return body
    result: list[Any] = []
    run: list[tuple[Any, _Operation]] = []
    for statement in body.seq:
        if operation := _describe(statement):
            run.append((statement, operation))
        else:
            result += [*_in_packet_order(run), order(statement)]
            run = []
    return tirx.SeqStmt([*result, *_in_packet_order(run)])


def _in_packet_order(run: Sequence[tuple[Any, _Operation]]) -> list[Any]:
    indices = _Scheduler([operation for _, operation in run]).run()
    return [run[index][0] for index in indices]


def _describe(statement: Any) -> _Operation | None:
    """None for a barrier."""
    if isinstance(statement, tirx.AllocBuffer):
        return _Operation(Unit.FREE, {}, _key(statement.buffer))
    is_simple = isinstance(statement, tirx.Bind | tirx.BufferStore | tirx.Evaluate)
    if not is_simple or _has_hidden_effect(statement):
        return None
    used = tirx.analysis.undefined_vars(statement)
    reads = {_key(variable): _registers(variable) for variable in used}
    # A cell is a buffer in TIR, but lives in a register.
    memory = [_key(var) for var in used if tirx.is_buffer_var(var) and var.scope() != "local"]

    def access(vector_unit: Unit, is_vector: bool) -> Unit:
        return Unit.FREE if not memory else vector_unit if is_vector else Unit.SCALAR_ACCESS

    if isinstance(statement, tirx.BufferStore):
        return _Operation(access(Unit.STORE, any(reads.values())), reads, _key(statement.buffer))
    instruction = instruction_of(statement.value)
    if isinstance(statement, tirx.Evaluate):
        unit = instruction.unit if instruction else Unit.FREE
        if unit is not Unit.STORE:
            return _Operation(unit, reads, _key(statement))  # Nothing depends on it.
        return _Operation(unit, reads, memory[0]) if len(memory) == 1 else None
    key, registers = _key(statement.var), _registers(statement.var)
    if instruction is None:
        return _Operation(access(Unit.LOAD, registers > 0), reads, key, registers)
    early: frozenset[Key] = frozenset()
    if instruction.unit.reads_early:
        # The call's first argument is the intrinsic's number.
        inputs = list(statement.value.args)[2 if instruction.accumulates else 1 :]
        early = frozenset(_key(operand) for operand in inputs if _registers(operand))
    return _Operation(instruction.unit, reads, key, registers, early)


def _has_hidden_effect(statement: Any) -> bool:
    """Whether it makes a call that may change something, other than a store in the table."""
    calls: list[Any] = []
    tvm_ffi.structural_walk(statement, (tvm.ir.Call, calls.append))
    for call in calls:
        if instruction := instruction_of(call):
            is_whole = isinstance(statement, tirx.Evaluate) and call.same_as(statement.value)
            if instruction.result is None and not is_whole:
                return True
        elif not _changes_nothing(call.op):
            return True
    return False


@functools.cache
def _changes_nothing(op: Any) -> bool:
    effect = op.get_attr("TCallEffectKind") if isinstance(op, tvm.ir.Op) else None
    return effect is not None and int(effect) <= _READS_STATE


def instruction_of(value: Any) -> Instruction | None:
    is_intrinsic = isinstance(value, tvm.ir.Call) and getattr(value.op, "name", "") == _LLVM_CALL
    return _instruction_numbered(int(value.args[0])) if is_intrinsic else None


@functools.cache
def _instruction_numbered(number: int) -> Instruction | None:
    return instructions.BY_INTRINSIC.get(str(tvm.target.codegen.llvm_get_intrinsic_name(number)))


def _key(node: Any) -> Key:
    return int(node.__chandle__())


def _registers(value: Any) -> int:
    kind = value.ty
    return _REGISTERS_OF_TYPE.get(str(kind.dtype), 0) if isinstance(kind, tvm.ir.PrimType) else 0


class _Scheduler:
    """Schedules one run of operations, which it refers to by their indices."""

    def __init__(self, code: Sequence[_Operation]) -> None:
        self.code, self.predecessors = code, _predecessors(code)
        self.needs = [each.unit.value for each in code]
        own = {each.writes for each in code}
        outer = {key: size for each in code for key, size in each.reads.items() if key not in own}
        # Values from outside the run, and those that it leaves in cells, stay in their registers.
        # One more use keeps them from ever being freed.
        to_cells = [each for each in code if each.unit is Unit.FREE and not each.registers]
        lasting = [*outer, *(key for each in to_cells for key in each.reads)]
        self.uses_left = Counter([*(key for each in code for key in each.reads), *lasting])
        self.live_registers = sum(outer.values())
        self.packet_of: dict[int, int] = {}

    def run(self) -> list[int]:
        """The indices, packet by packet."""
        waiting, packet = list(range(len(self.code))), 0
        while waiting:
            window = dict(self.window(waiting))
            free: Sequence[int] = PACKET
            for index in (*self.multiplies(window, packet), *window):
                needs = self.needs[index]
                fits = all(map(operator.le, needs, free))
                if fits and self.can_place(index, packet, window[index]):
                    free = list(map(operator.sub, free, needs))
                    self.place(index, packet)
            waiting = [index for index in waiting if index not in self.packet_of]
            packet += 1
        return list(self.packet_of)

    def window(self, waiting: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The operations to choose from, each with the number that it would overtake."""
        overtaken = 0
        for index in waiting:
            yield index, overtaken
            overtaken += self.needs[index].slots
            if overtaken > _WINDOW:
                return

    def multiplies(self, window: dict[int, int], packet: int) -> list[int]:
        """The multipliers are the limit, so they go first: two narrow products, or a wide one."""
        products = (index for index in window if self.needs[index].multiply)
        ready = [index for index in products if self.can_place(index, packet, window[index])]
        narrow = [index for index in ready if self.needs[index].multiply == 1]
        return ready if len(narrow) > 1 else [index for index in ready if index not in narrow]

    def can_place(self, index: int, packet: int, overtaken: int) -> bool:
        is_waiting = index not in self.packet_of
        return is_waiting and self.is_ready(index, packet) and self.has_room(index, overtaken)

    def is_ready(self, index: int, packet: int) -> bool:
        needs, early = self.needs[index], self.code[index].early
        # A store takes a result in the packet that makes it, and a free operation takes no time.
        usual_wait = 0 if needs.stores or not needs.slots else 1
        for other in self.predecessors[index]:
            wait = 2 if self.code[other].writes in early else usual_wait
            if other not in self.packet_of or self.packet_of[other] + wait > packet:
                return False
        return True

    def growth(self, index: int) -> int:
        """How many more registers are live once the operation has run."""
        this = self.code[index]
        freed = sum(size for key, size in this.reads.items() if self.uses_left[key] == 1)
        return (this.registers if self.uses_left[this.writes] else 0) - freed

    def has_room(self, index: int, overtaken: int) -> bool:
        """The more instructions one overtakes, the more registers it must leave for them."""
        unit = self.code[index].unit
        if unit is Unit.SCALAR_ACCESS:
            return overtaken <= _OVERTAKEN_BY_SCALARS
        if not overtaken or unit is Unit.FREE:
            return True
        growth, reserved = self.growth(index), overtaken // _OVERTAKEN_PER_REGISTER
        return growth <= 0 or self.live_registers + growth + reserved <= _REGISTERS

    def place(self, index: int, packet: int) -> None:
        self.live_registers += self.growth(index)
        self.uses_left.subtract(self.code[index].reads.keys())
        if self.code[index].unit is Unit.FREE:
            # Its value is as old as its inputs. With none, it is old enough for any first packet.
            packet = max((self.packet_of[other] for other in self.predecessors[index]), default=-2)
        self.packet_of[index] = packet


def _predecessors(code: Sequence[_Operation]) -> list[set[int]]:
    """For each operation, those that must come before it.

    They are the last writer of whatever it touches, and the earlier readers of what it writes.
    """
    writer: dict[Key, int] = {}
    readers: dict[Key, list[int]] = {}
    predecessors = []
    for index, operation in enumerate(code):
        touched = (*operation.reads, operation.writes)
        writers = {writer[key] for key in touched if key in writer}
        predecessors.append(writers | set(readers.pop(operation.writes, ())))
        for key in operation.reads:
            readers.setdefault(key, []).append(index)
        writer[operation.writes] = index
    return predecessors
