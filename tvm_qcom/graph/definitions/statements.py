"""Loops for the ops that TE cannot express, because each step depends on the one before."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import te, tirx

from tvm_qcom.graph.definitions.scope import Expr, Stage

Body = Callable[[list[Any], list[Any]], Any]
"""Gives the statement that computes the buffers of the outputs from those of the inputs."""


def extern(
    name: str, inputs: Sequence[Stage], outputs: Sequence[tuple[Sequence[int], str]], body: Body
) -> Stage:
    """The first of the outputs, each given by its shape and type. The others are scratch memory.

    TE's own buffers would start at an unknown offset, which no kernel of ours is given.
    """
    reads = [tirx.decl_buffer(x.shape, x.dtype, x.op.name, layout=None) for x in inputs]
    writes = [tirx.decl_buffer(shape, dtype, name, layout=None) for shape, dtype in outputs]
    shapes = [shape for shape, _ in outputs]
    made = te.extern(shapes, list(inputs), body, name, in_buffers=reads, out_buffers=writes)
    return made[0] if len(outputs) > 1 else made


class Statements:
    """Collects the body of an ``extern``. Its variables are elements of the scratch memory."""

    def __init__(self) -> None:
        self._current: list[Any] = []

    def body(self) -> Any:
        return tirx.stmt_seq(*self._current)

    def assign(self, element: Expr, value: Expr) -> None:
        """``element`` is written as it would be read: ``buffer[i, j]``."""
        element = tirx.convert(element)
        self._current.append(tirx.BufferStore(element.source, tirx.convert(value), element.indices))

    @contextlib.contextmanager
    def _inside(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        outer, self._current = self._current, []
        yield
        self._current = [*outer, wrap(self.body())]

    @contextlib.contextmanager
    def loops(self, *counts: int) -> Iterator[Sequence[Expr]]:
        """A nest of loops, the outermost first."""
        indices = [tirx.Var("i", "int32") for _ in counts]

        def wrap(body: Any) -> Any:
            for index, count in zip(reversed(indices), reversed(counts), strict=True):
                body = tirx.For(index, 0, count, tirx.ForKind.SERIAL, body)
            return body

        with self._inside(wrap):
            yield indices

    @contextlib.contextmanager
    def lines(self, shape: Sequence[int], axis: int) -> Iterator[Callable[[Expr], tuple]]:
        """Loops over the other axes. It gives the whole index for a place along ``axis``."""
        axis %= len(shape)
        with self.loops(*shape[:axis], *shape[axis + 1 :]) as others:
            yield lambda place: (*others[:axis], place, *others[axis:])

    def when(self, condition: Expr) -> contextlib.AbstractContextManager[None]:
        return self._inside(lambda body: tirx.IfThenElse(condition, body, None))
