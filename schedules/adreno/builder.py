"""Builds a kernel's TIR one statement at a time, as one work-item sees it.

Sizes are kernel arguments, not literals, so layers that differ only in shape share one program,
and a first launch has few programs to compile.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx

from tvm_qcom.schedules.adreno.layout import LANES, Layout, Texels
from tvm_qcom.schedules.program import Buffer

Expr = Any
Triple = tuple[int, int, int]

GROUP_SHAPES = {"cube": (1, 1, 1), "wide": (32, 1, 4), "deep": (1, 32, 1)}
"""The proportions of a work-group along pixels, slices and rows. Neighbours along any of these read
the same texels, so the default is a cube. Which reads matter more depends on the GPU's caches."""
STATEMENT_COST = 4
"""The issue slots of a typical statement, which works on a texel."""


@dataclass(frozen=True, eq=False)
class Dispatch:
    """A device function, and the ``buffers`` and then ``scalars`` that it is called with.

    ``func`` runs on ``blocks`` blocks of ``threads`` threads. Unless it is ``cooperative`` (it has
    shared memory or barriers), the device may form work-groups as it likes, of ``group`` at most.

    ``work`` estimates the issue slots of one thread. A piece of a long launch starts at
    ``first_block`` of the whole.
    """

    func: Any
    buffers: tuple[Buffer, ...]
    scalars: tuple[int | float, ...]
    blocks: Triple
    group: int
    threads: Triple = (1, 1, 1)
    cooperative: bool = False
    shape: str = "cube"
    work: float = 0
    first_block: Triple | None = None


def lane(texel: Expr, index: int) -> Expr:
    return tirx.Shuffle([texel], [index])


def lanes(texel: Expr) -> list[Expr]:
    return [lane(texel, index) for index in range(LANES)]


def lane_at(texel: Expr, index: Expr) -> Expr:
    """The lane that the low two bits of a run-time index name."""
    a, b, c, d = lanes(texel)
    odd, high = (index & 1) > 0, (index & 2) > 0
    return tirx.Select(high, tirx.Select(odd, d, c), tirx.Select(odd, b, a))


def texel(values: Sequence[Expr]) -> Expr:
    return tirx.Shuffle(list(values), list(range(LANES)))


def splat(value: Expr, dtype: str = "float32") -> Expr:
    scalar = tirx.const(value, dtype) if isinstance(value, int | float) else value
    return tirx.Broadcast(scalar, LANES)


def builtin(name: str, *args: Expr) -> Expr:
    """A function of OpenCL or of ``codegen/opencl/helpers.py``, typed as its first argument."""
    return macro(args[0].ty.dtype, name, *args)


def macro(dtype: str, name: str, *args: Expr) -> Expr:
    """As ``builtin``, with a type of its own."""
    return tirx.call_pure_extern(dtype, name, *args)


def larger(a: Expr, b: Expr) -> Expr:
    """The maximum of floats or of texels. Unlike ``fmax``, it is a NaN if either operand is."""
    return builtin("larger", a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    return builtin("smaller", a, b)


def within(index: Expr, size: Expr) -> Expr:
    """One comparison, as a negative index becomes a huge one."""
    return tirx.convert(index).astype("uint32") < tirx.convert(size).astype("uint32")


class KernelBuilder:
    """Collects statements, and the arguments that they use."""

    def __init__(self, name: str, group: int, shape: str) -> None:
        self._name, self._group, self._shape = name, group, shape
        self._memories: dict[Buffer, tuple[Expr, Layout]] = {}
        self._scalars: list[tuple[Expr, int | float]] = []
        self._axes: list[tuple[Expr, Expr, int]] = []
        self._thread: Expr | None = None
        self._scopes: list[list[Any]] = [[]]
        self._work = 0.0
        self.written: list[Buffer] = []

    def memory(self, buffer: Buffer, layout: Layout) -> Expr:
        """The pointer argument for a buffer."""
        if buffer not in self._memories:
            kind = tvm.ir.PointerType(tvm.ir.PrimType(layout.dtype), "global")
            self._memories[buffer] = (tirx.Var(f"m{len(self._memories)}", kind), layout)
        return self._memories[buffer][0]

    def _scalar(self, value: int | float, dtype: str) -> Expr:
        self._scalars.append((tirx.Var(f"n{len(self._scalars)}", dtype), value))
        return self._scalars[-1][0]

    def size(self, value: int) -> Expr:
        """An integer that is given at launch."""
        return self._scalar(int(value), "int32")

    def sizes(self, *values: int) -> list[Expr]:
        return [self.size(value) for value in values]

    def number(self, value: float) -> Expr:
        """A float that is given at launch."""
        return self._scalar(float(value), "float32")

    def grid(self, x: int, y: int, z: int) -> list[Expr]:
        """Launch that many independent work-items, and give this one's position."""
        for name, count in zip("xyz", (x, y, z), strict=True):
            self._axes.append((tirx.Var(name, "int32"), self.size(count), count))
        return [position for position, _, _ in self._axes]

    def work_groups(self, x: int, y: int, z: int) -> tuple[list[Expr], Expr]:
        """Launch that many work-groups, whose work-items may share local memory.

        It gives this group's position, and the work-item's number in the group.
        """
        self._thread = tirx.Var("thread", "int32")
        return self.grid(x, y, z), self._thread

    def local_array(self, count: int, dtype: str, name: str) -> Expr:
        """An array that a work-group shares."""
        array = tirx.decl_buffer((count,), dtype, name, scope="shared", layout=None)
        self.emit(tirx.AllocBuffer(array))
        return array

    def local_texels(self, count: int, name: str) -> Expr:
        return self.local_array(count, f"float32x{LANES}", name)

    def emit(self, statement: Any) -> None:
        self._work += STATEMENT_COST
        self._scopes[-1].append(statement)

    def call(self, name: str, *args: Expr) -> None:
        """Call a function or a macro for its effect."""
        self.emit(tirx.Evaluate(tirx.call_extern("int32", name, *args)))

    def let(self, value: Expr, name: str = "v") -> Expr:
        value = tirx.convert(value)
        self.emit(tirx.Bind(variable := tirx.Var(name, value.ty), value))
        return variable

    def divide(self, index: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        """The quotient and remainder of an index that is not negative."""
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            # A compiler would allow for a negative index, which costs several instructions.
            index, bits = tirx.convert(index), divisor.bit_length() - 1
            return self.let(index >> bits, "q"), self.let(index & (divisor - 1), "r")
        quotient = self.let(tirx.truncdiv(index, divisor), "q")
        return quotient, self.let(index - quotient * divisor, "r")

    def variable(self, start: Expr, name: str = "sum") -> Expr:
        """A value in registers, which ``assign`` changes."""
        cell = tirx.decl_buffer((1,), start.ty.dtype, name, scope="local", layout=None)
        self.emit(tirx.AllocBuffer(cell))
        self.assign(current := tirx.BufferLoad(cell, [0]), start)
        return current

    def assign(self, variable: Expr, value: Expr) -> None:
        self.emit(tirx.BufferStore(variable.source, value, [0]))

    @contextlib.contextmanager
    def _nested(self, wrap: Callable[[Any], Any], runs: float) -> Iterator[None]:
        self._scopes.append([])
        before = self._work
        yield
        self._work = before + runs * (self._work - before)
        self.emit(wrap(tirx.stmt_seq(*self._scopes.pop())))

    @contextlib.contextmanager
    def loop(
        self, count: Expr, name: str = "i", first: Expr = 0, about: float | None = None
    ) -> Iterator[Expr]:
        """If the kernel computes ``count``, ``about`` estimates it, for the length of a launch."""
        index = tirx.Var(name, "int32")
        if about is None:
            given = (value for variable, value in self._scalars if variable is count)
            about = count if isinstance(count, int) else next(given, 1)

        def wrap(body: Any) -> Any:
            return tirx.For(index, first, count, tirx.ForKind.SERIAL, body)

        with self._nested(wrap, about):
            yield index

    def loop_while(self, condition: Expr, about: float) -> contextlib.AbstractContextManager[None]:
        """``about`` estimates its turns, for the length of a launch."""
        return self._nested(lambda body: tirx.While(condition, body), about)

    def when(self, condition: Expr, *, share: float = 1) -> contextlib.AbstractContextManager[None]:
        """``share`` is how much of the branch counts towards the length of a launch."""
        return self._nested(lambda body: tirx.IfThenElse(condition, body, None), share)

    def finish(self) -> Dispatch:
        body = tirx.stmt_seq(*self._scopes.pop())
        bound = [
            (position, count, f"blockIdx.{position.name}") for position, count, _ in self._axes
        ]
        if self._thread is not None:
            bound.append((self._thread, tirx.const(self._group), "threadIdx.x"))
        for position, count, tag in reversed(bound):
            axis = tirx.IterVar((0, count), position, tirx.IterVar.ThreadIndex, tag)
            body = tirx.AttrStmt(axis, "thread_extent", count, body)
        images = {
            pointer.name: ["write" if buffer in self.written else "read", layout.kind]
            for buffer, (pointer, layout) in self._memories.items()
            if isinstance(layout, Texels)
        }
        params = [variable for variable, _ in (*self._memories.values(), *self._scalars)]
        x, y, z = (count for _, _, count in self._axes)
        return Dispatch(
            tirx.PrimFunc(params, body).with_attr({"label": self._name, "images": images}),
            buffers=tuple(self._memories),
            scalars=tuple(value for _, value in self._scalars),
            blocks=(x, y, z),
            group=self._group,
            threads=(1 if self._thread is None else self._group, 1, 1),
            cooperative=self._thread is not None,
            shape=self._shape,
            work=self._work,
        )
