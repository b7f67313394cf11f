"""Reading and writing at places that a tensor gives.

A negative index counts from the end. One outside its axis fails the run, or the build if it is a
constant. Each op turns its indices into places in a flattened tensor, then gathers or scatters.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import movement
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of


def checked(b: Builder, x: Tensor, low: int, high: int, *, tested: Tensor | None = None) -> Tensor:
    """``x``, having checked that its indices, or those of ``tested``, lie in a range."""
    problem = f"{b.name!r} is given an index outside the range from {low} to {high}"
    return b.check(x, low, high, problem, tested=tested)


def within(b: Builder, indices: Tensor, low: int, high: int) -> Tensor:
    """The indices as int32, having checked that they lie from ``low`` to ``high``."""
    if "int" not in indices.dtype:
        raise ValueError(f"its indices are {indices.dtype}")
    return b.cast(checked(b, b.relabel(indices, None), low, high), "int32")


def counting(b: Builder, shape: Sequence[int], rank: int) -> list[Tensor]:
    """For each axis of ``shape`` its indices, along that axis of a tensor of the given rank."""
    limits.check_positions(b.name, max(shape, default=0))
    return [
        b.constant(np.arange(size).reshape((size,) + (1,) * (rank - 1 - axis)), "int32")
        for axis, size in enumerate(shape)
    ]


def _from_start(b: Builder, indices: Tensor, size: int) -> Tensor:
    indices = within(b, indices, -size, size - 1)
    return b.select(b.binary("less", indices, 0), b.binary("add", indices, size), indices)


def _flat_places(b: Builder, coordinates: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """The row-major places of broadcast coordinates, one tensor for each of the axes."""
    shape, terms = np.broadcast_shapes(*(indices.shape for indices in coordinates)), []
    for axis, (indices, size) in enumerate(zip(coordinates, sizes, strict=True)):
        term, stride = _from_start(b, indices, size), math.prod(sizes[axis + 1 :])
        if term.data is None or term.data.any():
            terms.append(term if stride == 1 else b.binary("mul", term, stride))
    terms.sort(key=lambda term: term.data is None)  # The constants come first, and so are folded.
    places = functools.reduce(functools.partial(b.binary, "add"), terms or [b.constant(0, "int32")])
    return b.broadcast(places, shape)


def _element_coordinates(b: Builder, x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """The coordinates of each index's own position, with that along ``axis`` replaced by it.

    Models expand their indices along the last axes to pick whole rows. Those axes are left out.
    """
    axis = axis_of(x, axis)
    others = [pair for i, pair in enumerate(zip(indices.shape, x.shape, strict=True)) if i != axis]
    if any(own > size for own, size in others):
        raise ValueError(f"indices of shape {indices.shape} do not fit shape {x.shape}")
    distinct, depth = b.before_broadcast.get(indices, indices), len(x.shape)
    while depth - 1 > axis and indices.shape[depth - 1] == x.shape[depth - 1]:
        if not _is_repeated(distinct, depth - 1):
            break
        depth -= 1
    firsts = b.slice(distinct, dict.fromkeys(range(depth, len(x.shape)), slice(1)))
    coordinates = counting(b, indices.shape[:depth], depth)
    coordinates[axis] = b.broadcast(b.reshape(firsts, firsts.shape[:depth]), indices.shape[:depth])
    return coordinates


def _is_repeated(x: Tensor, axis: int) -> bool:
    """Whether all the slices along an axis are known to be equal."""
    if x.data is None or not x.size:
        return x.shape[axis] == 1
    return bool((x.data == x.data.take([0], axis)).all())


def gather_elements(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's ``take_along_axis``."""
    return gather_at(b, x, _element_coordinates(b, x, indices, axis))


def gather_at(b: Builder, x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """NumPy's ``x[i, j, ...]``, with one tensor of indices for each of the leading axes."""
    depth = len(coordinates)
    if not 0 < depth <= len(x.shape):
        raise ValueError(f"{depth} indices do not fit shape {x.shape}")
    rows = b.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    return b.gather(rows, _flat_places(b, coordinates, x.shape[:depth]), 0)


def gather_nd(b: Builder, x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    """The last axis of ``indices`` holds the coordinates. Both tensors share their batch axes."""
    rank = len(indices.shape) - 1
    if not 0 <= batch_axes <= rank or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise ValueError("its batch axes do not match")
    batch = counting(b, x.shape[:batch_axes], rank)
    return gather_at(b, x, [*batch, *movement.unstack(b, indices, -1)])


def scatter_elements(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    """NumPy's ``put_along_axis``, on a copy. ``reduction`` is one of the op ``scatter``'s."""
    updates = b.slice(updates, dict(enumerate(map(slice, indices.shape))))
    coordinates, axis = _element_coordinates(b, x, indices, axis), axis_of(x, axis)
    is_batched = indices.data is None and indices.shape[:axis] == x.shape[:axis]
    batch_axes = axis if is_batched else 0
    return scatter_at(b, x, coordinates[batch_axes:], updates, reduction, batch_axes)


def scatter_at(
    b: Builder,
    x: Tensor,
    coordinates: Sequence[Tensor],
    updates: Tensor,
    reduction: str,
    batch_axes: int = 0,
) -> Tensor:
    """NumPy's ``x[i, j, ...] = updates``, on a copy. All tensors share their batch axes."""
    depth = batch_axes + len(coordinates)
    if not batch_axes < depth <= len(x.shape):
        raise ValueError(f"{depth} indices do not fit shape {x.shape}")
    places = _flat_places(b, coordinates, x.shape[batch_axes:depth])
    updates = b.broadcast(updates, places.shape + x.shape[depth:])
    if not updates.size:
        return x
    tables, width = math.prod(x.shape[:batch_axes]), math.prod(x.shape[depth:])
    old, new = (b.reshape(tensor, (tables, -1, width)) for tensor in (x, updates))
    return b.reshape(_scatter(b, old, b.reshape(places, (tables, -1)), new, reduction), x.shape)


def scatter_nd(b: Builder, x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """The last axis of ``indices`` holds the coordinates."""
    return scatter_at(b, x, movement.unstack(b, indices, -1), updates, reduction)


def _scatter(b: Builder, x: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """The op ``scatter``, or a move that does the same. The places are already checked."""
    if x.dtype != updates.dtype:
        raise ValueError(f"it writes {updates.dtype} into {x.dtype}")
    if x.dtype == "bool" and reduction != "update":
        raise NotImplementedError("it does arithmetic on booleans")
    tables, rows, _ = x.shape
    if places.data is not None and tables == 1 and reduction == "update":
        limits.check_positions(b.name, rows)
        sources = np.arange(rows)
        np.maximum.at(sources, places.data.ravel(), rows + np.arange(places.size))
        return b.gather(b.concat([x, updates], 1), b.constant(sources, "int32"), 1)
    if places.size == 1 and reduction == "update":
        return b.update_rows(x, updates, places, 1, clamps_position=True)
    working = x.dtype
    if reduction != "update" and x.itemsize < 4:  # Integers wrap around when they are cast back.
        working = "float32" if x.is_float else "int32"
    old, new = (b.cast(b.relabel(tensor, None), working) for tensor in (x, updates))
    y = b.emit("scatter", [old, places, new], b.tensor(x.shape, working), reduction=reduction)
    return b.relabel(b.cast(y, x.dtype), x.quant if x.quant == updates.quant else None)


def one_hot(b: Builder, indices: Tensor, depth: int, axis: int) -> Tensor:
    """Booleans along a new axis. All are false for an index that is not from 0 to ``depth - 1``."""
    limits.check_positions(b.name, depth)
    indices = movement.expand_dims(b, indices, [axis])
    trailing = len(indices.shape) - 1 - axis_of(indices, axis)
    classes = b.constant(np.arange(depth).reshape((-1,) + (1,) * trailing), "int32")
    return b.binary("equal", b.cast(b.clip(indices, -1, depth), "int32"), classes)
