"""Operators that read or write at places which a tensor gives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite
from tvm import te, tirx

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import indexing, movement
from tvm_qcom.compiler.frontend.tflite.op import Op, converts
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import axis_of
from tvm_qcom.graph.definitions.movement import safe_index


def _integers(op: Op, index: int) -> Tensor:
    if "int" not in op.inputs[index].dtype:
        raise ValueError(f"its indices are {op.inputs[index].dtype}")
    return op.relabel(op.inputs[index], None)


def _indices(op: Op, index: int, size: int) -> Tensor:
    """Places along an axis. Unlike in ONNX, none may count from the end."""
    return op.checked(_integers(op, index), 0, size - 1, f"an index outside its axis of {size}")


@converts("GATHER")
def _gather(op: Op) -> Tensor:
    options, x = op.options("Gather"), op.x
    axis, batch = axis_of(x, options.Axis()), options.BatchDims()
    indices = _indices(op, 1, x.shape[axis])
    batch += len(indices.shape) * (batch < 0)
    if not batch:
        return op.gather(x, indices, axis)
    if not 0 < batch <= axis or x.shape[:batch] != indices.shape[:batch]:
        raise ValueError("its batch axes do not match")
    spread = (*x.shape[:batch], *[1] * (axis - batch), *indices.shape[batch:])
    earlier = indexing.counting(op, x.shape[:axis], len(spread))
    return indexing.gather_at(op, x, [*earlier, op.reshape(indices, spread)])


def _coordinates(op: Op, indices: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """Along the last axis of ``indices``, those for the first axes of ``shape``."""
    if not 0 < indices.shape[-1] <= len(shape):
        raise ValueError(f"its indices do not fit shape {list(shape)}")
    return [
        op.checked(along_axis, 0, size - 1, f"an index outside shape {list(shape)}")
        for along_axis, size in zip(movement.unstack(op, indices, -1), shape, strict=False)
    ]


@converts("GATHER_ND")
def _gather_nd(op: Op) -> Tensor:
    return indexing.gather_at(op, op.x, _coordinates(op, _integers(op, 1), op.x.shape))


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(op: Op) -> Tensor:
    table = op.inputs[1]
    rows = _indices(op, 0, table.shape[0])
    return op.gather(op.real(table) if table.dtype != op.out.dtype else table, rows, 0)


@converts("EMBEDDING_LOOKUP_SPARSE")
def _embedding_bags(op: Op) -> Tensor:
    """Each weighted row joins the bag that its coordinates name, all but the last of them."""
    weights, table, combiner = *op.inputs[3:5], op.options("EmbeddingLookupSparse").Combiner()
    bags, shape = op.slice(_integers(op, 1), {1: slice(-1)}), op.numbers(2)[:-1]
    bags = op.checked(bags, 0, math.inf, "a negative coordinate")
    weights = op.reshape(weights, [-1] + [1] * (len(table.shape) - 1))

    def summed(values: Tensor) -> Tensor:
        zeros = _filled(op, 0, values, (*shape, *values.shape[1:]))
        return indexing.scatter_nd(op, zeros, bags, values, "add")

    sums = summed(op.binary("mul", op.gather(table, _indices(op, 0, table.shape[0]), 0), weights))
    if combiner == tflite.CombinerType.SUM:
        return sums
    is_mean = combiner == tflite.CombinerType.MEAN
    divisors = summed(weights) if is_mean else op.unary("sqrt", summed(op.unary("square", weights)))
    is_empty = op.binary("equal", summed(op.broadcast(op.constant(1, "int32"), weights.shape)), 0)
    return op.select(is_empty, sums, op.binary("div", sums, divisors))


@converts("ONE_HOT")
def _one_hot(op: Op) -> Tensor:
    """As in LiteRT, an index that is no class gives a row with no hot value."""
    (depth,), rank = op.numbers(1), len(op.x.shape) + 1
    limits.check_positions(op.name, depth)
    limits.check_tensor(op.name, (*op.x.shape, depth), op.out.itemsize)
    axis, classes = op.options("OneHot").Axis() % rank, op.tensor([depth], op.x.dtype)
    places = op.reshape(op.x, (*op.x.shape[:axis], 1, *op.x.shape[axis:]))
    numbers = np.arange(depth, dtype=classes.dtype).reshape((-1,) + (1,) * (rank - 1 - axis))
    return op.select(op.binary("equal", places, op.constant(numbers, op.x.dtype)), *op.inputs[2:])


@converts("DYNAMIC_UPDATE_SLICE")
def _update_slice(op: Op) -> Tensor:
    """The start is moved so that the update lies within the tensor."""
    x, update, start = op.inputs
    room = np.subtract(x.shape, update.shape).tolist()
    if min(room) < 0 or start.shape != (len(room),) or x.dtype != update.dtype:
        raise ValueError(f"an update of {list(update.shape)} does not fit {list(x.shape)}")
    if np.count_nonzero(room) <= 1:  # As in a key cache. The other starts can only be zero.
        axis = int(np.argmax(room))
        position = op.slice(start, {0: slice(axis, axis + 1)})
        return op.update_rows(x, update, position, axis, clamps_position=True)

    def compute(old: Any, new: Any, start: Any) -> Any:
        def element(*index: Any) -> Any:
            firsts = [te.max(te.min(start[a], n), 0).astype("int32") for a, n in enumerate(room)]
            inner = [i - first for i, first in zip(index, firsts, strict=True)]
            inside = [te.all(i >= 0, i < n) for i, n in zip(inner, update.shape, strict=True)]
            return te.if_then_else(te.all(*inside), new(*inner), old(*index))

        return te.compute(x.shape, element)

    return op.custom(op.inputs, [op.tensor(x.shape, x.dtype, x.quant)], compute)


def _filled(op: Op, value: float, like: Tensor, shape: Sequence[int]) -> Tensor:
    return op.broadcast(op.constant(value, like.dtype, like.quant), shape)


@converts("SCATTER_ND")
def _scatter_nd(op: Op) -> Tensor:
    """Updates of one place are added up."""
    updates, shape = op.inputs[1], op.numbers(2)
    coordinates = _coordinates(op, _integers(op, 0), shape)
    is_boolean = updates.dtype == "bool"
    updates = op.cast(updates, "int32") if is_boolean else updates
    sums = indexing.scatter_at(op, _filled(op, 0, updates, shape), coordinates, updates, "add")
    return op.binary("greater", sums, 0) if is_boolean else sums


@converts("SPARSE_TO_DENSE")
def _sparse_to_dense(op: Op) -> Tensor:
    """Of several values for one place, the last stays."""
    op.accept_options("validate_indices")  # LiteRT ignores it too.
    shape, values, default = op.numbers(1), op.inputs[2], op.inputs[3]
    coordinates = _coordinates(op, op.reshape(_integers(op, 0), (-1, len(shape))), shape)
    defaults = op.broadcast(op.reshape(default, ()), shape)
    return indexing.scatter_at(op, defaults, coordinates, op.reshape(values, [-1]), "update")


@converts("SEGMENT_SUM")
def _segment_sum(op: Op) -> Tensor:
    """The ids decide the output's shape, so they must be constants."""
    x, ids = op.x, op.known(1)
    if ids.shape != x.shape[:1] or not np.isin(np.diff(ids, prepend=0), (0, 1)).all():
        raise ValueError("its ids are not one for each row, counting up")
    zeros = _filled(op, 0, x, (int(ids.max(initial=-1)) + 1, *x.shape[1:]))
    return indexing.scatter_at(op, zeros, [op.constant(ids, "int32")], x, "add")


@converts(*(f"UNSORTED_SEGMENT_{fn}" for fn in ("SUM", "PROD", "MAX", "MIN")))
def _unsorted_segments(op: Op) -> Tensor:
    """A row with a negative id goes to a spare last segment, which is dropped."""
    x, (count,) = op.x, op.numbers(2)
    ids = op.checked(_integers(op, 1), -math.inf, count - 1, f"an id past its {count} segments")
    if ids.shape != x.shape[: len(ids.shape)] or ids.dtype != "int32":
        raise ValueError(f"its {ids.dtype} ids do not fit shape {list(x.shape)}")
    ends = np.finfo(x.dtype) if x.is_float else np.iinfo(x.dtype)
    reduction, neutral = {
        "SUM": ("add", 0),
        "PROD": ("mul", 1),
        "MAX": ("max", np.asarray(ends.min).item()),
        "MIN": ("min", np.asarray(ends.max).item()),
    }[op.kind.rpartition("_")[2]]
    empty = _filled(op, neutral, x, (count + 1, *x.shape[len(ids.shape) :]))
    segments = indexing.scatter_at(op, empty, [op.clip(ids, low=-1)], x, reduction)
    return op.slice(segments, {0: slice(count)})


@converts("REVERSE_SEQUENCE")
def _reverse_sequence(op: Op) -> Tensor:
    options, x = op.options("ReverseSequence"), op.x
    time, batch = axis_of(x, options.SeqDim()), axis_of(x, options.BatchDim())
    size = x.shape[time]
    lengths = op.checked(_integers(op, 1), 0, size, f"a length outside 0 to {size}")
    if time == batch or lengths.shape != (x.shape[batch],):
        raise ValueError(f"its lengths do not fit shape {list(x.shape)}")

    def compute(values: Any, lengths: Any) -> Any:
        def element(*i: Any) -> Any:
            length = lengths[i[batch]].astype("int32")
            source = tirx.Select(i[time] < length, safe_index(length - 1 - i[time], size), i[time])
            return values(*i[:time], source, *i[time + 1 :])

        return te.compute(x.shape, element)

    return op.custom([x, lengths], [op.tensor(x.shape, x.dtype, x.quant)], compute)


@converts("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(op: Op) -> Tensor:
    square = op.kind == "MATRIX_DIAG"
    diagonal = op.inputs[0 if square else 1]
    size = diagonal.shape[-1]
    rest = op.constant(0, diagonal.dtype) if square else op.x
    mask = op.tensor((size, size) if square else rest.shape[-2:], "bool")
    along = (1, size) if mask.shape[1] == size else (size, 1)
    limits.check_positions(op.name, mask.size)
    values = op.reshape(diagonal, diagonal.shape[:-1] + along)
    return op.select(
        op.constant(np.eye(mask.shape[0], mask.shape[1], dtype=bool), "bool"), values, rest
    )
