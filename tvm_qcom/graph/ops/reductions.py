"""Ops over a window or an axis: pools, reductions, rankings, scans and normalizations."""

from tvm_qcom.graph import attributes, planar, shapes
from tvm_qcom.graph.definitions import (
    ordering,
    reductions,
    scans,
    table_softmax,
)
from tvm_qcom.graph.ops.op_def import OpDef
from tvm_qcom.graph.traits import Access, Values

TABLE = [
    OpDef(
        "planar_max_pool2d",
        operands=("x",),
        attrs=attributes.PoolAttrs,
        define=planar.define,
        fits=planar.fits,
        macs=None,
        access=Access.IMAGE,
        values=Values.PICKED,
    ),
    OpDef(
        "max_pool2d",
        operands=("x",),
        attrs=attributes.PoolAttrs,
        define=reductions.max_pool2d,
        fits=shapes.image,
        macs=None,
        access=Access.IMAGE,
        values=Values.PICKED,
    ),
    OpDef(
        "avg_pool2d",
        operands=("x",),
        attrs=attributes.AvgPoolAttrs,
        define=reductions.avg_pool2d,
        fits=shapes.image,
        macs=None,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    OpDef(
        "reduce",
        operands=("x",),
        attrs=attributes.ReduceAttrs,
        define=reductions.reduce,
        fits=shapes.reduce,
        macs=None,
        access=Access.AXES,
        values=Values.COMPUTED,
        functions=("mean", "sum", "max", "min", "prod"),
    ),
    # The first index of the greatest or the least value.
    OpDef(
        "arg_reduce",
        operands=("x",),
        attrs=attributes.ArgReduceAttrs,
        define=reductions.arg_reduce,
        fits=shapes.arg_reduce,
        macs=None,
        access=Access.AXES,
        values=Values.COMPUTED,
        functions=("max", "min"),
    ),
    # The places of the best values along an axis, in order, as int32: see ``ordering``.
    OpDef(
        "top_k",
        operands=("x",),
        attrs=attributes.TopKAttrs,
        define=ordering.top_k,
        fits=shapes.top_k,
        macs=None,
        access=Access.AXES,
        values=Values.COMPUTED,
    ),
    # Non-maximum suppression, in float32. Boxes are [images, N, 4] and scores [images, classes, N].
    # A box is dropped if its intersection over union with a better one that was kept is above the
    # first limit, or if its score is not above the second. The int32 result has a column for each
    # kept box, with its image, its class and its place: by image, then by class, then best first.
    # The columns that are left over hold -1.
    OpDef(
        "suppress",
        operands=("boxes", "scores", "limits"),
        attrs=attributes.SuppressAttrs,
        define=ordering.suppress,
        fits=shapes.suppress,
        macs=None,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
    # Running sums or products along an axis, of plain values of 32 or 64 bits.
    OpDef(
        "scan",
        operands=("x",),
        attrs=attributes.ScanAttrs,
        define=scans.scan,
        fits=shapes.same,
        macs=None,
        access=Access.AXES,
        values=Values.COMPUTED,
        functions=scans.FUNCTIONS.keys(),
    ),
    OpDef(
        "softmax",
        operands=("x",),
        attrs=attributes.SoftmaxAttrs,
        define=reductions.softmax,
        fits=shapes.rows,
        macs=None,
        access=Access.ROWS,
        values=Values.COMPUTED,
    ),
    # The softmax of int16 values as LiteRT has it, which is further from the true one.
    OpDef(
        "table_softmax",
        operands=("x",),
        attrs=attributes.TableSoftmaxAttrs,
        define=table_softmax.table_softmax,
        fits=shapes.rows,
        macs=None,
        access=Access.ROWS,
        values=Values.CONVERTED,
    ),
    # (x - mean) / sqrt(variance + epsilon) * gamma + beta
    OpDef(
        "layer_norm",
        operands=("x", "gamma", "beta"),
        attrs=attributes.NormAttrs,
        define=reductions.layer_norm,
        fits=shapes.rows,
        macs=None,
        access=Access.ROWS,
        values=Values.COMPUTED,
    ),
    # x / sqrt(max(mean(x * x) + epsilon, floor)) * gamma
    OpDef(
        "rms_norm",
        operands=("x", "gamma"),
        attrs=attributes.RmsNormAttrs,
        define=reductions.rms_norm,
        fits=shapes.rows,
        macs=None,
        access=Access.ROWS,
        values=Values.COMPUTED,
    ),
]
