"""Lets a kernel read a slice or a transpose where its source lies, so that no copy is made.

before: slice(cache), reshape, transpose, attention: two copies of all the keys, on each call
after:  attention, with the start and the strides of the keys within ``cache``

A move gives a view if all that reads its result, through any further moves, can take one.
"""

import operator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import SliceAttrs, TransposeAttrs
from tvm_qcom.schedules.hexagon.layout import Padded

if TYPE_CHECKING:
    from tvm_qcom.schedules.hexagon.program import HexagonProgram

_MOVES = ("slice", "transpose", "reshape")


@dataclass(frozen=True)
class View(Padded):
    """A layout with any start and strides, in bytes. Only a family that asks for one meets one."""

    start: int
    steps: tuple[int, ...]

    def strides(self, itemsize: int) -> list[int]:
        return list(self.steps)


def try_view(node: Node, program: "HexagonProgram") -> bool:
    """Make a move's result a view of its input, if its readers allow. Says whether it did."""
    if node.op not in _MOVES:
        return False
    (x,) = node.inputs
    held = program.padded_layout(x)
    start = held.start if isinstance(held, View) else 0
    view = passed_on(node, View(x.shape, start, tuple(held.strides(x.itemsize))), program)
    if view:
        program.alias(node.output, view, program.read(x, held))
    return view is not None


def passed_on(node: Node, given: View, program: "HexagonProgram") -> View | None:
    """The view of a move's result, from that of its input, if all its readers take it."""
    y, readers = node.output, program.consumers.get(node.output)
    if node.op not in _MOVES or not (readers and y.size) or y in program.graph.outputs:
        return None
    view = _moved(given, node)
    if view and all(program.family_of(r).takes_view(r, y, view, program) for r in readers):
        return view
    return None


def _moved(view: View, node: Node) -> View | None:
    shape = node.output.shape
    if isinstance(node.attrs, TransposeAttrs):
        return View(shape, view.start, tuple(view.steps[axis] for axis in node.attrs.perm))
    if isinstance(node.attrs, SliceAttrs):
        skipped = sum(map(operator.mul, view.steps, node.attrs.begin))
        steps = tuple(map(operator.mul, view.steps, node.attrs.strides))
        return View(shape, view.start + skipped, steps)
    return _reshaped(view, shape)


def _reshaped(view: View, shape: tuple[int, ...]) -> View | None:
    """None if one of the new axes would span several runs of evenly spaced items."""
    runs: list[tuple[int, int]] = []  # The length and the step of each, the outermost first.
    for size, step in zip(view.shape, view.steps, strict=True):
        if size > 1:
            continues = bool(runs) and runs[-1][1] == size * step
            runs.append((size * runs.pop()[0] if continues else size, step))
    steps, length, step = [], 1, 0
    for size in reversed(shape):
        if length == 1 and size > 1:
            length, step = runs.pop()
        if length % size:
            return None
        steps.append(step)
        length, step = length // size, step * size
    return replace(view, shape=shape, steps=tuple(reversed(steps)))
