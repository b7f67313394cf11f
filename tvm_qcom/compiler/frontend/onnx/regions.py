"""ONNX ops that sample an image at places which a tensor gives."""

import numpy as np
from tvm import relax

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import algebra, regions
from tvm_qcom.compiler.frontend.layers.windows import from_layout, to_layout
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.compiler.frontend.relax import apply_relax
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder

_ROI_MODES = {"avg": "average", "max": "max_corner"}


def _grid_sample(b: Builder, op: Op) -> Tensor:
    return regions.grid_sample(
        b,
        *op.inputs,
        method=regions.GRID_METHODS[op.choice("mode", regions.GRID_METHODS, "linear")],
        padding=op.choice("padding_mode", regions.GRID_PADDINGS, "zeros"),
        align_corners=bool(op.attrs.get("align_corners")),
    )


def _affine_grid(b: Builder, op: Op) -> Tensor:
    theta, (batch, _, *sizes) = op.x, op.values("size", 1)
    limits.check_positions(b.name, int(np.prod(sizes, dtype=float)))
    inset = not op.attrs.get("align_corners")
    centres = [np.linspace(inset / size - 1, 1 - inset / size, size) for size in sizes]
    points = np.stack([*np.meshgrid(*centres, indexing="ij")[::-1], np.ones(sizes)], -1)
    rows = b.constant(points.reshape(-1, len(sizes) + 1), theta.dtype)
    grid = algebra.matmul(b, rows, b.transpose(theta, (0, 2, 1)))
    return b.reshape(grid, (batch, *sizes, len(sizes)))


def _roi_align(b: Builder, op: Op) -> Tensor:
    default = "half_pixel" if op.opset >= 16 else "output_half_pixel"
    convention = op.choice(
        "coordinate_transformation_mode", (default, "output_half_pixel"), default
    )
    x, boxes, images = op.inputs
    y = regions.roi_align(
        b,
        from_layout(b, x, "NCHW"),
        boxes,
        images,
        (op.attrs.get("output_height", 1), op.attrs.get("output_width", 1)),
        mode=_ROI_MODES[op.choice("mode", _ROI_MODES, "avg")],
        samples=max(op.attrs.get("sampling_ratio", 0), 0),
        scale=op.attrs.get("spatial_scale", 1.0),
        shift=0.5 if convention == "half_pixel" else 0.0,
        at_least_one_pixel=convention != "half_pixel",
    )
    return to_layout(b, y, "NCHW")


def _roi_pool(b: Builder, op: Op) -> Tensor:
    options = tuple(op.attrs["pooled_shape"]), op.attrs.get("spatial_scale", 1.0)
    inputs = list(op.inputs)
    return apply_relax(b, lambda _, *args: relax.op.vision.roi_pool(*args, *options), inputs)[0]


CONVERTERS: dict[str, Converter] = {
    "AffineGrid": _affine_grid,
    "GridSample": _grid_sample,
    "MaxRoiPool": _roi_pool,
    "RoiAlign": _roi_align,
}
