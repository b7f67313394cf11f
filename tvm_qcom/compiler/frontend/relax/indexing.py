"""Relax ops that read or write at places which a tensor gives. TVM itself does not check them."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm_qcom.compiler.frontend.layers import indexing, regions
from tvm_qcom.compiler.frontend.layers.windows import from_layout, to_layout
from tvm_qcom.compiler.frontend.relax.op import Converter
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of
from tvm_qcom.graph.definitions.scatter import REDUCTIONS


def _take(b: Builder, attrs: Any, x: Tensor, indices: Tensor | int) -> Tensor:
    axis = axis_of(x, attrs.axis or 0)
    indices = indices if isinstance(indices, Tensor) else b.constant(indices, "int64")
    size = x.shape[axis]
    if attrs.mode == "clip":
        indices = b.clip(indices, 0, size - 1)
    elif attrs.mode == "wrap":
        indices = b.binary("floor_mod", b.cast(indices, "int64"), size)
    elif attrs.mode != "fast":
        raise NotImplementedError(f"its mode is {attrs.mode}")
    return b.gather(x, indices, axis)


def _reduction(attrs: Any) -> str:
    if (name := str(attrs.reduction)) not in REDUCTIONS:
        raise ValueError(f"its reduction {name!r} is not covered")
    return name


def _scatter_elements(b: Builder, attrs: Any, x: Tensor, indices: Tensor, new: Tensor) -> Tensor:
    if attrs.reduction == "mean":
        raise NotImplementedError("it averages")
    return indexing.scatter_elements(b, x, indices, new, attrs.axis, _reduction(attrs))


def _scatter_nd(b: Builder, attrs: Any, x: Tensor, indices: Tensor, new: Tensor) -> Tensor:
    return indexing.scatter_nd(b, x, indices, new, _reduction(attrs))


def _slice_scatter(
    b: Builder, attrs: Any, x: Tensor, new: Tensor, start: int, end: int, step: int
) -> Tensor:
    axis = axis_of(x, attrs.axis)
    places = range(x.shape[axis])[start:end:step]
    if step != 1 or len(places) != new.shape[axis]:
        raise NotImplementedError("it does not replace adjacent rows")
    return b.update_rows(x, new, b.constant(places.start, "int32"), axis)


def _index_put(
    b: Builder, attrs: Any, x: Tensor, indices: Tensor | Sequence[Tensor], new: Tensor
) -> Tensor:
    coordinates = [indices] if isinstance(indices, Tensor) else indices
    return indexing.scatter_at(b, x, coordinates, new, "add" if attrs.accumulate else "update")


def _grid_sample(b: Builder, attrs: Any, x: Tensor, grid: Tensor) -> Tensor:
    """The grid has the coordinates in its axis 1."""
    method, padding = regions.GRID_METHODS.get(attrs.method), str(attrs.padding_mode)
    if attrs.layout not in ("NCHW", "NCDHW") or not method or padding not in regions.GRID_PADDINGS:
        raise NotImplementedError("its layout, method or padding is not covered")
    grid = b.transpose(grid, (0, *range(2, len(grid.shape)), 1))
    corners = bool(attrs.align_corners)
    return regions.grid_sample(b, x, grid, method=method, padding=padding, align_corners=corners)


def _roi_align(b: Builder, attrs: Any, x: Tensor, rows: Tensor) -> Tensor:
    """Each row is the index of an image, and then a box. TVM's ``aligned`` shifts no box."""
    images, boxes = b.split(rows, [1, rows.shape[1]], 1)
    y = regions.roi_align(
        b,
        from_layout(b, x, attrs.layout),
        boxes,
        b.reshape(images, [images.size]),
        list(map(int, attrs.pooled_size)),
        mode={"avg": "average", "max": "max"}[attrs.mode],
        samples=max(int(attrs.sample_ratio), 0),
        scale=float(attrs.spatial_scale),
        shift=0.0,
        at_least_one_pixel=not attrs.aligned,
    )
    return to_layout(b, y, attrs.layout)


CONVERTERS: dict[str, Converter] = {
    "gather_elements": lambda b, attrs, x, at: indexing.gather_elements(b, x, at, attrs.axis),
    "gather_nd": lambda b, attrs, x, at: indexing.gather_nd(b, x, at, int(attrs.batch_dims)),
    "image.grid_sample": _grid_sample,
    "index_put": _index_put,
    "index_tensor": lambda b, _, x, coordinates: indexing.gather_at(b, x, coordinates),
    "scatter_elements": _scatter_elements,
    "scatter_nd": _scatter_nd,
    "slice_scatter": _slice_scatter,
    "take": _take,
    "vision.roi_align": _roi_align,
}


def _checked_targets(b: Builder, attrs: Any, scores: Tensor, targets: Tensor) -> Tensor:
    classes = scores.shape[min(1, len(scores.shape) - 1)]
    is_ignored = b.binary("equal", targets, attrs.ignore_index)
    used = b.select(is_ignored, b.constant(0, targets.dtype), targets)
    return indexing.checked(b, targets, 0, classes - 1, tested=used)


def _checked_regions(b: Builder, attrs: Any, images: Tensor, rows: Tensor) -> Tensor:
    """Each region starts with the index of its image."""
    firsts = b.slice(rows, {1: slice(1)})
    return indexing.checked(b, rows, 0, images.shape[0] - 1, tested=firsts)


def _checked_places(b: Builder, attrs: Any, x: Tensor, indices: Tensor) -> Tensor:
    size = x.shape[attrs.axis]
    return indexing.checked(b, indices, -size, size - 1)


CHECKS: dict[str, Callable[[Builder, Any, Tensor, Tensor], Tensor]] = {
    "nn.nll_loss": _checked_targets,
    "scatter_elements": _checked_places,
    "vision.roi_align": _checked_regions,
    "vision.roi_pool": _checked_regions,
}
"""For ops that run as TVM's loop nests: the second operand, having checked the indices in it."""
