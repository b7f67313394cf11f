"""An IR builder for HVX kernels.

    b = Builder()
    source, result = b.buffers("source", "result")
    with b.tasks(vectors) as i:
        x = b.load(source, i * VECTOR)
        b.store(result, i * VECTOR, b.vaddw(x, x))
    func = b.finish()

Buffers are bytes and offsets count bytes. An access is aligned when TVM can prove it from the
offset, so keep run-time values in units and multiply last. ``b.vNAME(...)`` emits that row of
the table in ``instructions.py``. Every result is bound to a variable.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from tvm_qcom.schedules.hexagon import inline_assembly
from tvm_qcom.schedules.hexagon.instructions import INSTRUCTIONS, MASK, SINGLE, Instruction
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets.features import NO_FEATURES

Expr = Any
"""A TIR expression, or a Python number."""

VECTOR = 128
STACK_ALIGNMENT = 16
"""TVM gives a buffer on the stack no more."""
USUAL_TURNS = "tvm_qcom.usual_turns"
"""A loop's annotation, which has no effect on its code."""

_MOST_EXPANDED = 24
_MOST_FILLED_INLINE = 32


class Cell:
    """A variable that a loop carries. It lives in a register."""

    def __init__(self, builder: "Builder", initial: Expr) -> None:
        initial = _expr(initial)
        self._builder = builder
        self._buffer = tirx.decl_buffer((1,), initial.ty.dtype, "cell", scope="local", layout=None)
        builder.emit(tirx.AllocBuffer(self._buffer))
        self.set(initial)

    def get(self) -> Expr:
        return self._builder.let(self.unbound)

    @property
    def unbound(self) -> Expr:
        """An expression that reads the cell each time that it is evaluated."""
        return tirx.BufferLoad(self._buffer, [0])

    def set(self, value: Expr) -> None:
        self._builder.emit(tirx.BufferStore(self._buffer, _expr(value), [0]))


class Builder:
    """Collects the statements of one kernel.

    An ``ordered`` kernel's packets follow the source, as closely as ``codegen.hexagon.packets``
    can fill them, and its loops are not pipelined. That suits long, unrolled bodies.
    """

    def __init__(self, *, ordered: bool = False) -> None:
        self._params: list[Any] = []
        self._blocks: list[list[Any]] = [[]]
        self._range = [tirx.Var("begin", "int32"), tirx.Var("end", "int32")]
        self._scratch = _bytes("scratch")
        self._attrs: dict[str, int] = {"tasks": 1, "scratch_bytes": 0, "vtcm": 0}
        self._ordered, self._ahead = ordered, 0
        self._features = NO_FEATURES
        # By id: a value, which is kept so that its id is not reused, and its size when expanded.
        self._expanded: dict[int, tuple[Expr, int]] = {}
        self.barrier: Expr = None
        """What ``set_barrier`` last made. A loop may carry it from one turn to the next."""

    def buffers(self, *names: str) -> list[Any]:
        """The next parameters: first what the launch reads, then what it writes."""
        made = [_bytes(name) for name in names]
        self._params += made
        return made

    def scratch(self, nbytes: int, *, vtcm: bool = True) -> Any:
        """The thread's own memory. For scalar loads, which are slow from VTCM, turn that off."""
        self._attrs.update(scratch_bytes=nbytes, vtcm=int(vtcm))
        return self._scratch

    def stack_buffer(self, nbytes: int) -> Any:
        """Bytes on the thread's stack, aligned to ``STACK_ALIGNMENT``, until this block ends."""
        shape, alignment = (nbytes,), STACK_ALIGNMENT
        buffer = tirx.decl_buffer(shape, "uint8", "stack", data_alignment=alignment, layout=None)
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    def body(self) -> Any:
        """The statements so far, as one."""
        return _sequence(self._blocks[0])

    def finish(self) -> Any:
        """The kernel as a PrimFunc of its buffers, its range of tasks and its scratch memory."""
        params = [*self._params, *self._range, self._scratch]
        func = tirx.PrimFunc(params, self.body())
        options = {"ordered": self._ordered, "ahead": self._ahead, "features": self._features.value}
        return func.with_attr({"hvx": self._attrs, **options})

    # Control flow

    def emit(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    @contextlib.contextmanager
    def _nested(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        self._blocks.append([])
        outer_barrier = self.barrier
        yield
        self.barrier = outer_barrier
        body = _sequence(self._blocks.pop())
        self.emit(wrap(body))

    @contextlib.contextmanager
    def loop(self, count: Expr, start: Expr = 0, *, usual: int | None = None) -> Iterator[Expr]:
        """Run the body for ``count`` values from ``start``. It is not unrolled.

        If the count comes from a table, its ``usual`` value lets the report estimate the packets.
        """
        if isinstance(count, int) and count == 1:
            yield start
            return
        index = tirx.Var("i", "int32")
        bounds = _expr(0), self.let(_expr(count))
        serial, notes = tirx.ForKind.SERIAL, {} if usual is None else {USUAL_TURNS: usual}
        with self._nested(lambda body: tirx.For(index, *bounds, serial, body, annotations=notes)):
            yield index if isinstance(start, int) and start == 0 else self.let(index + start)

    @contextlib.contextmanager
    def loop_while(self, condition: Callable[[], Expr]) -> Iterator[None]:
        """Run the body for as long as a condition holds, which the function emits each time."""
        holds = self.cell(_expr(condition()).astype("int32"))
        with self._nested(lambda body: tirx.While(holds.unbound != 0, body)):
            yield
            holds.set(_expr(condition()).astype("int32"))

    @property
    def is_first_thread(self) -> Expr:
        """Whether this thread has task 0. It is the one that serves the call, in every step."""
        return self._range[0] == 0

    def task_range(self, count: int) -> tuple[Expr, Expr]:
        """Split ``count`` tasks over the threads; gives this thread's first and past-the-last."""
        self._attrs["tasks"] = count
        return (self._range[0], self._range[1]) if count > 1 else (0, 1)

    def tasks(self, count: int) -> contextlib.AbstractContextManager[Expr]:
        """The loop over this thread's share of ``count`` tasks. A kernel has one."""
        begin, end = self.task_range(count)
        return self.loop(end - begin, begin)

    def when(self, condition: Expr) -> contextlib.AbstractContextManager[None]:
        """Run the body if the condition holds."""
        return self._nested(lambda body: tirx.IfThenElse(_expr(condition), body, None))

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        """Run the body if the ``when`` just before did not."""
        first = self._blocks[-1].pop()
        return self._nested(lambda body: tirx.IfThenElse(first.condition, first.then_case, body))

    def require(self, condition: Expr, message: str) -> None:
        """Unless the condition holds, end the kernel, and fail the run with the message."""
        kind, text = tvm.ir.StringImm("RuntimeError"), tvm.ir.StringImm(message)
        # The constructor in C++ takes this order, whatever its Python names say.
        self.emit(tirx.AssertStmt(_expr(condition), kind, [text]))

    # Values

    def let(self, value: Expr) -> Expr:
        """Compute a value once."""
        if isinstance(value, int | tirx.IntImm | tirx.Var):
            return value
        name = tirx.Var("t", value.ty)
        self.emit(tirx.Bind(name, value))
        return name

    def cell(self, initial: Expr) -> Cell:
        return Cell(self, initial)

    def divmod(self, value: Expr, divisor: int) -> tuple[Expr, Expr]:
        """Quotient and remainder of a value that is not negative."""
        if isinstance(value, int):
            return divmod(value, divisor)
        if divisor == 1:
            return value, 0
        unsigned = tirx.truncdiv(value.astype("uint32"), tirx.const(divisor, "uint32"))
        quotient = self.let(unsigned.astype("int32"))
        return quotient, self.let(value - quotient * divisor)

    def clamp(self, value: Expr, low: Expr | None, high: Expr) -> Expr:
        """The nearest scalar within the bounds."""
        value = tirx.min(_expr(value), _expr(high))
        return self.let(value if low is None else tirx.max(value, _expr(low)))

    def load(self, buffer: Any, offset: Expr, dtype: str = SINGLE) -> Expr:
        """A vector, or a scalar of the given type, from a byte offset."""
        value = tirx.BufferLoad(buffer, [_span(offset, dtype)])
        return self.let(tirx.reinterpret(dtype, value))

    def store(self, buffer: Any, offset: Expr, value: Expr) -> None:
        """Write a vector or a scalar at a byte offset."""
        dtype = _expr(value).ty.dtype
        if isinstance(value, int) and value == 0:  # TVM takes a reinterpreted 0 for a pointer.
            raw = tirx.Broadcast(tirx.const(0, "uint8"), _size(dtype))
        else:
            raw = tirx.reinterpret(f"uint8x{_size(dtype)}".removesuffix("x1"), _expr(value))
        self.emit(tirx.BufferStore(buffer, raw, [_span(offset, dtype)]))

    def fill(self, buffer: Any, first: Expr, vectors: range, value: Expr) -> None:
        """Write one value to a run of vectors, counted from vector number ``first``."""
        if len(vectors) > _MOST_FILLED_INLINE:
            with self.loop(len(vectors), vectors.start) as i:
                self.store(buffer, (first + i) * VECTOR, value)
        else:
            for i in vectors:
                self.store(buffer, (first + i) * VECTOR, value)

    def store_masked(self, buffer: Any, offset: Expr, value: Expr, mask: Expr) -> None:
        """Write the bytes that the mask selects. The offset's low seven bits are ignored."""
        self.vS32b_qpred_ai(mask, self.address(buffer, offset), value)

    def store_anywhere(self, buffer: Any, offset: Expr, value: Expr, chosen: Expr) -> None:
        """Write, at any offset, the bytes whose top bit is set in the vector ``chosen``."""
        shift = self.let(offset & (VECTOR - 1))  # LLVM turns a shift of exactly 128 the wrong way.
        value, zero = self.vlalignb(value, value, shift), self.splat(0)
        for start, pair in ((offset, (chosen, zero)), (offset + VECTOR, (zero, chosen))):
            self.store_masked(buffer, start, value, self.vgtb(zero, self.vlalignb(*pair, shift)))

    def prefetch(self, buffer: Any, offset: Expr, nbytes: int) -> None:
        """Start to bring a range into L2, in the background."""
        if rows := min(ceil_div(nbytes, VECTOR), 0xFFFF):
            self.l2fetch(buffer, offset, VECTOR, rows, VECTOR)

    def l2fetch(self, buffer: Any, offset: Expr, width: Expr, rows: Expr, stride: Expr) -> None:
        """Like ``prefetch``, for rows of ``width`` bytes. All three are from 1 to 65,535."""
        width, rows, stride = (_expr(field).astype("int64") for field in (width, rows, stride))
        self._call("l2fetch", self.address(buffer, offset), stride << 32 | width << 16 | rows)

    def look_ahead(self, nbytes: int) -> None:
        """Have L1 fetch this far ahead of the kernel's scalar loads, where a slot is free."""
        self._ahead = nbytes

    def address(self, buffer: Any, offset: Expr) -> Expr:
        """A pointer, for an instruction that reaches memory."""
        return tirx.address_of(tirx.BufferLoad(buffer, [_expr(offset)]))

    def asm(self, name: str, *operands: Expr) -> Expr:
        """Emit a snippet of ``inline_assembly.py``, and give its result if it has one."""
        call = inline_assembly.call(name, *map(_expr, operands))
        if inline_assembly.SNIPPETS[name].has_result:
            return self.cell(call).get()
        self.emit(tirx.Evaluate(call))
        return None

    # Optimization barriers

    def set_barrier(self, counter: Expr) -> None:
        """Until this block ends, make LLVM believe that ``opaque`` values change with ``counter``.

        The barrier is a zero that LLVM cannot prove to be one: the counter, masked by the sign of
        the task range's end, which is never negative.
        """
        self.barrier = self.let(counter & (self._range[1] >> 31))

    def opaque(self, index: Expr, barrier: Expr | None = None) -> Expr:
        """The same index, with its arithmetic hidden from LLVM. Call ``set_barrier`` first.

        LLVM then cannot hoist a load at this index out of the counter's loop, where the value
        would only be spilled. Nor can it fold the index into other addresses.
        """
        barrier = self._current_barrier() if barrier is None else barrier
        return barrier if isinstance(index, int) and index == 0 else barrier ^ index

    def separate_barrier(self, buffer: Any, copy: int = 0) -> Expr:
        """A barrier for ``opaque`` that LLVM cannot relate to that of another buffer or copy."""
        buffers = (*self._params, self._scratch)
        position = next(i for i, own in enumerate(buffers) if own is buffer)
        return self.let((self._current_barrier() << copy) >> position)

    def _current_barrier(self) -> Expr:
        if self.barrier is None:
            raise ValueError("an opaque index needs set_barrier(), in its block or an outer one")
        return self.barrier

    # HVX

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        _instruction(name)
        return functools.partial(self._call, name)

    def _call(self, name: str, *args: Expr) -> Expr:
        """Emit an instruction, and give its result if it has one."""
        instruction = _instruction(name)
        self._features |= instruction.needs
        if instruction.result is None:
            self.emit(tirx.Evaluate(intrinsic(name, *args)))
            return None
        value = self.let(intrinsic(name, *args))
        # TVM's analyzer expands each variable into its definition, which takes exponential time
        # on a long chain. It stops at a cell, so a value with a large expansion goes through one.
        # An ordered kernel gets its cells later, from ``codegen.hexagon.cells``.
        size = 1 + sum(self._expanded[id(arg)][1] for arg in args if id(arg) in self._expanded)
        if size > _MOST_EXPANDED and not self._ordered and instruction.result != MASK:
            return self.cell(value).get()
        self._expanded[id(value)] = value, size
        return value

    def splat(self, value: Expr, dtype: str = "int32") -> Expr:
        """A vector with the value in every lane of the given type."""
        if isinstance(value, int | float):
            lanes = np.full(4 // np.dtype(dtype).itemsize, np.array(value).astype(dtype))
            return self.lvsplatw(int(lanes.view(np.int32)[0]))
        return getattr(self, "lvsplat" + {1: "b", 2: "h", 4: "w"}[np.dtype(dtype).itemsize])(value)

    def halves(self, pair: Expr) -> tuple[Expr, Expr]:
        """The low and the high vector of a pair."""
        return self.lo(pair), self.hi(pair)

    def interleave(self, first: Expr, second: Expr, nbytes: int) -> tuple[Expr, Expr]:
        """Two vectors that take ``nbytes`` from the first, then from the second, and so on."""
        return self.halves(self.vshuffvdd(second, first, -nbytes))

    def deinterleave(self, first: Expr, second: Expr, nbytes: int) -> tuple[Expr, Expr]:
        """The even and the odd runs of ``nbytes`` in two vectors."""
        return self.halves(self.vdealvdd(second, first, -nbytes))

    def first_bytes(self, count: Expr) -> Expr:
        """A mask of the first 1 to 128 bytes."""
        return self.pred_scalar2v2(count)


def intrinsic(name: str, *args: Expr) -> Expr:
    """A call of an instruction in the table."""
    dtype = _instruction(name).result or "void"
    return tirx.call_llvm_intrin(dtype, _llvm_number(name), *map(_expr, args))


def _instruction(name: str) -> Instruction:
    if name not in INSTRUCTIONS:
        raise AttributeError(f"{name!r} is not in the table of schedules/hexagon/instructions.py")
    return INSTRUCTIONS[name]


@functools.cache
def _llvm_number(name: str) -> int:
    return int(tvm.target.codegen.llvm_lookup_intrinsic_id(INSTRUCTIONS[name].intrinsic))


def _expr(value: Expr) -> Expr:
    if isinstance(value, bool):
        return tirx.const(value, "bool")
    if isinstance(value, int | np.integer):
        return tirx.IntImm("int32", (int(value) + 2**31) % 2**32 - 2**31)
    return value.asobject() if hasattr(value, "asobject") else value


def _bytes(name: str) -> Any:
    return tirx.decl_buffer((2**31 - 1,), "uint8", name, data_alignment=VECTOR, layout=None)


def _size(dtype: Any) -> int:
    parsed = tvm.DataType(dtype)
    return int(parsed.bits * parsed.lanes // 8)


def _span(offset: Expr, dtype: Any) -> Expr:
    size = _size(dtype)
    return tirx.Ramp(_expr(offset), _expr(1), _expr(size)) if size > 1 else _expr(offset)


def _sequence(statements: Sequence[Any]) -> Any:
    return tirx.SeqStmt([*statements, tirx.Evaluate(0)]) if statements else tirx.Evaluate(0)
