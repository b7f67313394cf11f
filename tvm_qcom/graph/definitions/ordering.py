"""The ops that put values in order: top-k, and non-maximum suppression.

Both compare *keys*: integers of which the greater comes first. Floats are ordered as in ONNX
Runtime and NumPy, where the two zeros are equal, and all NaNs are equal and above infinity. Of
equal values, the one at the lower place comes first.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from tvm_qcom.graph.attributes import SuppressAttrs, TopKAttrs
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, dtype_of, extent, working
from tvm_qcom.graph.definitions.statements import Statements, extern

NO_BOX = -1
"""What fills the columns of ``suppress`` that are past the last box kept."""
NO_KEY = 1 - 2**31
"""Below the key of any float32. One less would be a 64-bit literal in OpenCL C."""

Let = Callable[[Expr], Expr]
"""Gives a value a name, so that it is computed once and rounded on its own."""


def key(value: Expr, largest: bool = True) -> Expr:
    """The key of a number, for an order that starts with the largest or with the smallest."""
    value = value.astype("int32") if dtype_of(value) == "bool" else working(value)
    if (kind := dtype_of(value)).startswith("float"):
        integer = kind.replace("float", "int")
        infinity = tirx.const(int(np.array(np.inf, kind).view(integer)), integer)
        bits = tirx.reinterpret(integer, value)
        size = bits & tirx.const(np.iinfo(integer).max, integer)
        value = tirx.Select(size > infinity, infinity + 1, tirx.Select(bits < 0, -size, size))
    return value if largest else ~value


def top_k(scope: Scope, x: Stage) -> Stage:
    """A merge sort of each line's places, which go back and forth between two rows of ``order``."""
    attrs = scope.node.attrs_as(TopKAttrs)
    size, count = extent(x)[attrs.axis], scope.out.shape[attrs.axis]
    rounds = (size - 1).bit_length()

    def loops(inputs: list[Any], outputs: list[Any]) -> Any:
        code, (values,), (places, order, variables) = Statements(), inputs, outputs
        left, taken = variables[0], variables[1]

        def merge(at: Callable[[Expr], tuple], turn: Expr, slot: Expr) -> None:
            """Fill one slot from the heads of two sorted runs."""
            start = slot >> (turn + 1) << (turn + 1)
            middle, end = (te.min(start + (runs << turn), size) for runs in map(tirx.const, (1, 2)))
            with code.when(tirx.EQ(slot, start)):
                code.assign(left, start)
            right = middle + slot - left
            first, second = (
                key(values[at(order[turn % 2, te.min(head, size - 1)])], attrs.largest)
                for head in (left, right)
            )
            takes_left = tirx.any(right >= end, tirx.all(left < middle, first >= second))
            code.assign(taken, tirx.Select(takes_left, left, right))
            code.assign(order[1 - turn % 2, slot], order[turn % 2, taken])
            code.assign(left, tirx.Select(taken < middle, left + 1, left))

        with code.lines(extent(x), attrs.axis) as at:
            with code.loops(size) as (slot,):
                code.assign(order[0, slot], slot)
            with code.loops(rounds, size) as (turn, slot):
                merge(at, turn, slot)
            with code.loops(count) as (slot,):
                code.assign(places[at(slot)], order[rounds % 2, slot])
        return code.body()

    shapes = [scope.out.shape, (2, size), (2,)]
    return extern("top_k", [x], [(shape, "int32") for shape in shapes], loops)


def corners(numbers: Sequence[Expr], attrs: SuppressAttrs) -> Sequence[Expr]:
    """A box's low corner and its high one, from its four numbers."""
    if not attrs.any_corners:
        return numbers
    return [pick(numbers[axis], numbers[axis + 2]) for pick in (te.min, te.max) for axis in (0, 1)]


def overlaps(
    first: Sequence[Expr],
    second: Sequence[Expr],
    limit: Expr,
    let: Let = lambda value: value,
    divide: Callable[[Expr, Expr], Expr] = operator.truediv,
) -> Expr:
    """Whether the intersection over the union of two boxes' ``corners`` is above a limit."""
    zero = tirx.const(0, "float32")

    def shared(axis: int) -> Expr:
        low, high = te.max(first[axis], second[axis]), te.min(first[axis + 2], second[axis + 2])
        return te.max(high - low, zero)

    one, other = (let((box[2] - box[0]) * (box[3] - box[1])) for box in (first, second))
    both = let(shared(0) * shared(1))
    ratio = let(tirx.Select(te.min(one, other) > zero, divide(both, one + other - both), zero))
    # As keys, since the limit may be a denormal, which a GPU would take for zero.
    return tirx.all(key(ratio) > key(limit), key(ratio) <= key(tirx.const(np.inf, "float32")))


def score_key(score: Expr, limit: Expr, attrs: SuppressAttrs) -> Expr:
    """The key of a box that is in the running, and else ``NO_KEY``."""
    if not attrs.limits_scores:
        return key(score)
    return tirx.Select(key(score) > key(limit), key(score), NO_KEY)


def suppress(scope: Scope, *operands: Stage) -> Stage:
    """Keep the best box that is left, drop those that overlap it, and repeat."""
    attrs, (images, classes, size) = scope.node.attrs_as(SuppressAttrs), extent(operands[1])

    def loops(inputs: list[Any], outputs: list[Any]) -> Any:
        code, (boxes, scores, limits), (kept, keys, variables) = Statements(), inputs, outputs
        column, best = variables[0], variables[1]

        def find_best() -> None:
            code.assign(best, 0)
            with code.loops(size) as (i,), code.when(keys[i] > keys[best]):
                code.assign(best, i)

        def keep_best(image: Expr, kind: Expr) -> None:
            for row, value in enumerate((image, kind, best)):
                code.assign(kept[row, column], value)
            code.assign(column, column + 1)
            code.assign(keys[best], NO_KEY)
            with code.loops(size) as (i,):
                pair = (corners([boxes[image, at, j] for j in range(4)], attrs) for at in (best, i))
                with code.when(overlaps(next(pair), next(pair), limits[0])):
                    code.assign(keys[i], NO_KEY)

        with code.loops(*scope.out.shape) as (row, slot):
            code.assign(kept[row, slot], NO_BOX)
        code.assign(column, 0)
        with code.loops(images, classes) as (image, kind):
            with code.loops(size) as (i,):
                code.assign(keys[i], score_key(scores[image, kind, i], limits[1], attrs))
            find_best()
            with code.loops(attrs.count), code.when(keys[best] > NO_KEY):
                keep_best(image, kind)
                find_best()
        return code.body()

    shapes = [scope.out.shape, (size,), (2,)]
    return extern("suppress", operands, [(shape, "int32") for shape in shapes], loops)
