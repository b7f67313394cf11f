"""Ops that move values, or sample an image at other places."""

from tvm_qcom.graph import attributes, shapes
from tvm_qcom.graph.attributes import Attrs
from tvm_qcom.graph.definitions import (
    blocks,
    frames,
    movement,
    samplers,
    scatter,
)
from tvm_qcom.graph.ir import Node
from tvm_qcom.graph.ops.op_def import OpDef
from tvm_qcom.graph.traits import Access, Values


def _taps_for_each_output(node: Node) -> int:
    return node.output.size * node.inputs[1].shape[0]


TABLE = [
    # Rows of such weights, as float32. Negative indices count from the end.
    OpDef(
        "block_gather",
        operands=("indices",),
        attrs=attributes.BlockAttrs,
        define=blocks.block_gather,
        fits=shapes.block_gather,
        macs=None,
        access=Access.ANY,
        values=Values.CONVERTED,
    ),
    OpDef(
        "pad",
        operands=("x",),
        attrs=attributes.PadAttrs,
        define=movement.pad,
        fits=shapes.pad,
        macs=None,
        access=Access.AXES,
        values=Values.MOVED,
    ),
    OpDef(
        "concat",
        operands=None,
        attrs=attributes.AxisAttrs,
        define=movement.concat,
        fits=shapes.concat,
        macs=None,
        access=Access.AXES,
        values=Values.MOVED,
    ),
    # It keeps the rank.
    OpDef(
        "slice",
        operands=("x",),
        attrs=attributes.SliceAttrs,
        define=movement.slice_,
        fits=shapes.slice_,
        macs=None,
        access=Access.AXES,
        values=Values.MOVED,
    ),
    OpDef(
        "reshape",
        operands=("x",),
        attrs=Attrs,
        define=movement.reshape,
        fits=shapes.reshape,
        macs=None,
        access=Access.ANY,
        values=Values.MOVED,
    ),
    # To the output's shape, as in NumPy.
    OpDef(
        "broadcast",
        operands=("x",),
        attrs=Attrs,
        define=movement.broadcast,
        fits=shapes.broadcast,
        macs=None,
        access=Access.BROADCAST,
        values=Values.MOVED,
    ),
    OpDef(
        "transpose",
        operands=("x",),
        attrs=attributes.TransposeAttrs,
        define=movement.transpose,
        fits=shapes.transpose,
        macs=None,
        access=Access.ANY,
        values=Values.MOVED,
    ),
    # Negative indices count from the end.
    OpDef(
        "gather",
        operands=("x", "indices"),
        attrs=attributes.AxisAttrs,
        define=movement.gather,
        fits=shapes.gather,
        macs=None,
        access=Access.AXES,
        values=Values.MOVED,
    ),
    # x, with the rows in place of those from the position on, along an axis. The position has 32 or
    # 64 bits: a scalar, or one for each index of the first axis. Backends do it in place.
    OpDef(
        "update_rows",
        operands=("x", "rows", "position"),
        attrs=attributes.UpdateAttrs,
        define=movement.update_rows,
        fits=shapes.update_rows,
        macs=None,
        access=Access.AXES,
        values=Values.MOVED,
    ),
    # x is [B, R, W], the indices [B, N] and the updates [B, N, W]. Each of the B tables takes its
    # N rows of updates in turn. Importers check the indices, of which none is negative.
    OpDef(
        "scatter",
        operands=("x", "indices", "updates"),
        attrs=attributes.ScatterAttrs,
        define=scatter.scatter,
        fits=shapes.scatter,
        macs=None,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
    # Along an axis, output i is the sum over k of weights[k, i] * x[indices[k, i]]. Both tables are
    # constants. 8-bit values have int32 weights, of ``sampling.FILTER_BITS``, and are rounded.
    OpDef(
        "resample",
        operands=("x", "indices", "weights"),
        attrs=attributes.AxisAttrs,
        define=samplers.resample,
        fits=shapes.resample,
        macs=_taps_for_each_output,
        access=Access.AXES,
        values=Values.COMPUTED,
    ),
    # x is a float image or volume with its channels last. The grid has the output's shape, but its
    # last axis holds a point's coordinates, from x's last axis to its first: see ``graph.points``.
    OpDef(
        "grid_sample",
        operands=("x", "grid"),
        attrs=attributes.GridSampleAttrs,
        define=samplers.grid_sample,
        fits=shapes.grid_sample,
        macs=None,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # For each box (left, top, right, bottom) in one of the float images, an image of its bins.
    OpDef(
        "roi_align",
        operands=("x", "boxes", "images"),
        attrs=attributes.RoiAlignAttrs,
        define=samplers.roi_align,
        fits=shapes.roi_align,
        macs=None,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # To the output's height and width.
    OpDef(
        "resize",
        operands=("x",),
        attrs=attributes.ResizeAttrs,
        define=movement.resize,
        fits=shapes.image,
        macs=None,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # From a camera's bytes to one 8-bit image of the output's size, with 1 or 3 channels.
    OpDef(
        "frame",
        operands=("data",),
        attrs=attributes.FrameAttrs,
        define=frames.frame,
        fits=shapes.frame,
        macs=None,
        access=Access.ANY,
        values=Values.CONVERTED,
    ),
]
