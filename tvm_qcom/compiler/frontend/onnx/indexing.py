"""ONNX ops that read or write at places which a tensor gives."""

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import indexing, movement, ranking
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of


def _reduction(op: Op) -> str:
    name = op.choice("reduction", ("none", "add", "mul", "max", "min"), "none")
    return "update" if name == "none" else name


def _gather(b: Builder, op: Op) -> Tensor:
    x, indices = op.inputs
    return b.gather(x, indices, op.attrs.get("axis", 0))


def _gather_elements(b: Builder, op: Op) -> Tensor:
    x, indices = op.inputs
    return indexing.gather_elements(b, x, indices, op.attrs.get("axis", 0))


def _gather_nd(b: Builder, op: Op) -> Tensor:
    x, indices = op.inputs
    return indexing.gather_nd(b, x, indices, op.attrs.get("batch_dims", 0))


def _scatter_elements(b: Builder, op: Op) -> Tensor:
    x, indices, updates = op.inputs
    return indexing.scatter_elements(
        b, x, indices, updates, op.attrs.get("axis", 0), _reduction(op)
    )


def _scatter_nd(b: Builder, op: Op) -> Tensor:
    x, indices, updates = op.inputs
    return indexing.scatter_nd(b, x, indices, updates, _reduction(op))


def _tensor_scatter(b: Builder, op: Op) -> Tensor:
    """Each sample of the batch has its own position."""
    (cache, rows), positions = op.inputs[:2], op.input(2) or b.constant(0, "int32")
    axis = axis_of(cache, op.attrs.get("axis", -2))
    if axis == 0 or len(rows.shape) != len(cache.shape) or rows.shape[axis] > cache.shape[axis]:
        raise ValueError(f"it cannot write {rows.shape} into {cache.shape} along axis {axis}")
    if op.choice("mode", ("linear", "circular"), "linear") == "linear":
        return b.update_rows(cache, rows, positions, axis)
    size, count = cache.shape[axis], rows.shape[axis]
    positions = b.cast(b.binary("floor_mod", positions, size), "int32")
    if count <= 1:
        return b.update_rows(cache, rows, positions, axis, clamps_position=True)
    # Several rows may wrap around the cache's end.
    later_axes = (1,) * (len(cache.shape) - 1 - axis)
    steps = b.constant(np.arange(count).reshape(-1, *later_axes), "int32")
    starts = b.reshape(positions, (-1, *(1,) * axis, *later_axes))
    places = b.broadcast(b.binary("floor_mod", b.binary("add", starts, steps), size), rows.shape)
    return indexing.scatter_elements(b, cache, places, rows, axis, "update")


def _one_hot(b: Builder, op: Op) -> Tensor:
    """Since opset 11, a negative index counts from the end."""
    (depth,), (off, on) = map(int, op.values("depth", 1)), movement.unstack(b, op.inputs[2], 0)
    indices = op.x if op.x.dtype == "int32" else b.cast(op.x, "int64")
    if op.opset >= 11:
        from_the_end = b.binary("add", indices, depth)
        indices = b.select(b.binary("less", indices, 0), from_the_end, indices)
    return b.select(indexing.one_hot(b, indices, depth, op.attrs.get("axis", -1)), on, off)


def _non_zero(b: Builder, op: Op) -> Tensor:
    """Its columns as int32, then columns of -1. ``padding`` makes the model's tensor of them."""
    x = op.x
    if x.data is not None or not x.shape:  # ONNX's reference code then takes a constant.
        raise NotImplementedError("its input is a scalar")
    flags = x if x.dtype == "bool" else b.binary("not_equal", x, 0)
    is_found, rest = ranking.top_k(b, b.reshape(flags, [-1]), x.size)
    coordinates: list[Tensor] = []
    for size in x.shape[:0:-1]:
        coordinates.insert(0, b.binary("floor_mod", rest, size))
        rest = b.binary("floor_div", rest, size)
    places = movement.stack(b, [rest, *coordinates], 0)
    return b.select(is_found, places, b.constant(-1, "int32"))


def _triangle(b: Builder, op: Op) -> Tensor:
    rows, columns = op.x.shape[-2:]
    limits.check_positions(b.name, max(rows, columns))
    diagonal = b.reshape(op.input(1) or b.constant(0, "int64"), ())
    diagonal = b.cast(b.clip(diagonal, -rows, columns), "int32")
    crossings = b.binary("add", b.constant(np.arange(rows)[:, None], "int32"), diagonal)
    side = "greater_equal" if op.attrs.get("upper", 1) else "less_equal"
    kept = b.binary(side, b.constant(np.arange(columns), "int32"), crossings)
    return b.select(kept, op.x, b.constant(0, op.x.dtype))


CONVERTERS: dict[str, Converter] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
    "Trilu": _triangle,
}
