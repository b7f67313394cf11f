"""The table of ops. Adding an op means adding one entry: see docs/contributing.md.

An op on tensors that have a ``quant`` is an integer op, with the arithmetic of LiteRT's reference
kernels. An integer tensor without one has scale 1 and zero point 0. A bias is always there, as
int32 for integer ops, and an int32 output without a ``quant`` holds the raw sums.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_qcom.graph import attributes, functions, planar, shapes, work
from tvm_qcom.graph.attributes import Attrs
from tvm_qcom.graph.definitions import (
    attention,
    blocks,
    elementwise,
    frames,
    linear,
    movement,
    ordering,
    planes,
    recurrent,
    reductions,
    rotary,
    samplers,
    scans,
    scatter,
    table_softmax,
)
from tvm_qcom.graph.definitions.scope import Stage
from tvm_qcom.graph.ir import Node
from tvm_qcom.graph.traits import Access, Values

_SELECTORS = ("boxes", "condition", "grid", "images", "indices", "position", "table")


@dataclass(frozen=True)
class OpDef:
    """All that is known about an op. No trait has a default, so none can be forgotten."""

    name: str
    operands: tuple[str, ...] | None
    """The names of its inputs, or None if it takes any number."""
    attrs: type[Attrs]
    define: Callable[..., Stage] | None
    """Its meaning in TE, as a function of a ``Scope`` and the inputs."""
    fits: Callable[[Node], bool]
    """Whether a node's shapes are right."""
    macs: Callable[[Node], int] | None
    """Counts its multiply-accumulates. None for an op that sums no products."""
    access: Access
    values: Values
    functions: Collection[str] = ()
    """The values of ``fn``, if it has ``FunctionAttrs``."""

    @property
    def is_product(self) -> bool:
        """Whether it sums the products of its first two inputs."""
        return self.macs is not None and self.access in (Access.IMAGE, Access.MATRIX)

    @property
    def has_bias(self) -> bool:
        """Whether its third input is added to those sums."""
        return self.is_product and "bias" in (self.operands or ())

    @property
    def selectors(self) -> list[int]:
        """The places of the inputs that only say which value to take. The others are its data."""
        names = enumerate(self.operands or ())
        return [index for index, name in names if name in _SELECTORS]

    @property
    def is_elementwise(self) -> bool:
        return self.access in (Access.MAP, Access.ZIP)

    @property
    def keeps_values(self) -> bool:
        """Whether its results need no rounding to the ``quant`` of its data."""
        return self.values in (Values.MOVED, Values.PICKED)

    def make_attrs(self, **values: Any) -> Attrs:
        """Its attributes, with lists as tuples. An unknown or missing one raises TypeError."""
        return self.attrs(**{name: _frozen(value) for name, value in values.items()})


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


def _filter_for_each_output(node: Node) -> int:
    return node.output.size * math.prod(node.inputs[1].shape[1:])


def _all_weights_for_each_pixel(node: Node) -> int:
    return math.prod(node.inputs[0].shape[:3]) * node.inputs[1].size


def _row_for_each_output(node: Node) -> int:
    return node.output.size * node.inputs[0].shape[-1]


def _state_for_each_gate(node: Node) -> int:
    return node.inputs[0].size * node.output.shape[-1]


def _taps_for_each_output(node: Node) -> int:
    return node.output.size * node.inputs[1].shape[0]


_TABLE = [
    # w is [O, KH, KW, I / groups].
    OpDef(
        "conv2d",
        operands=("x", "w", "bias"),
        attrs=attributes.Conv2dAttrs,
        define=linear.conv2d,
        fits=shapes.convolution,
        macs=_filter_for_each_output,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # w is [O, KH, KW, I].
    OpDef(
        "conv2d_transpose",
        operands=("x", "w", "bias"),
        attrs=attributes.Conv2dTransposeAttrs,
        define=linear.conv2d_transpose,
        fits=shapes.convolution,
        macs=_all_weights_for_each_pixel,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
    # A float conv2d and max_pool2d of NCHW images.
    OpDef(
        "planar_conv2d",
        operands=("x", "w", "bias"),
        attrs=attributes.Conv2dAttrs,
        define=planar.define,
        fits=planar.fits,
        macs=_filter_for_each_output,
        access=Access.IMAGE,
        values=Values.COMPUTED,
    ),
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
    # x is [..., K] and w is [N, K].
    OpDef(
        "dense",
        operands=("x", "w", "bias"),
        attrs=attributes.RescaleAttrs,
        define=linear.dense,
        fits=shapes.dense,
        macs=_filter_for_each_output,
        access=Access.MATRIX,
        values=Values.COMPUTED,
    ),
    # a is [..., M, K] and b is [..., K, N]. The leading axes are broadcast.
    OpDef(
        "batch_matmul",
        operands=("a", "b"),
        attrs=attributes.MatmulAttrs,
        define=linear.batch_matmul,
        fits=shapes.batch_matmul,
        macs=_row_for_each_output,
        access=Access.MATRIX,
        values=Values.COMPUTED,
    ),
    # As dense, in float32. Its block-quantized weights are an attribute: see ``graph.blocks``.
    OpDef(
        "block_dense",
        operands=("x", "bias"),
        attrs=attributes.BlockDenseAttrs,
        define=blocks.block_dense,
        fits=shapes.block_dense,
        macs=_row_for_each_output,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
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
    # The low or the high bytes of a 16-bit image, or both, as one uint8 image.
    OpDef(
        "byte_planes",
        operands=("x",),
        attrs=attributes.PlanesAttrs,
        define=planes.byte_planes,
        fits=shapes.image,
        macs=None,
        access=Access.IMAGE,
        values=Values.CONVERTED,
    ),
    # A product's output, from the int32 sums of its planes. The last input is an int64 bias, whose
    # scales are those of the totals.
    OpDef(
        "join_sums",
        operands=None,
        attrs=attributes.JoinAttrs,
        define=planes.join_sums,
        fits=shapes.join_sums,
        macs=None,
        access=Access.IMAGE,
        values=Values.CONVERTED,
    ),
    *(
        OpDef(
            name,
            operands=("a", "b"),
            attrs=attributes.RescaleAttrs,
            define=elementwise.binary,
            fits=shapes.zipped,
            macs=None,
            access=Access.ZIP,
            values=Values.COMPUTED,
        )
        for name in ("add", "sub", "mul")
    ),
    # The other functions of two values, comparisons among them.
    OpDef(
        "binary",
        operands=("a", "b"),
        attrs=attributes.FunctionAttrs,
        define=elementwise.binary,
        fits=shapes.zipped,
        macs=None,
        access=Access.ZIP,
        values=Values.COMPUTED,
        functions=elementwise.BINARY.keys() - {"add", "sub", "mul"},
    ),
    # A function of an 8-bit tensor is a table instead.
    OpDef(
        "unary",
        operands=("x",),
        attrs=attributes.UnaryAttrs,
        define=elementwise.unary,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.COMPUTED,
        functions=functions.IN_NUMPY.keys(),
    ),
    # a where the condition holds, else b.
    OpDef(
        "select",
        operands=("condition", "a", "b"),
        attrs=Attrs,
        define=elementwise.select,
        fits=shapes.zipped,
        macs=None,
        access=Access.ZIP,
        values=Values.PICKED,
    ),
    OpDef(
        "clip",
        operands=("x",),
        attrs=attributes.ClampAttrs,
        define=elementwise.clip,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.PICKED,
    ),
    # The table is indexed by the bits of x, read as an unsigned number.
    OpDef(
        "table",
        operands=("x", "table"),
        attrs=attributes.TableAttrs,
        define=elementwise.table,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.CONVERTED,
    ),
    OpDef(
        "quantize",
        operands=("x",),
        attrs=attributes.QuantizeAttrs,
        define=elementwise.quantize,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.CONVERTED,
    ),
    OpDef(
        "dequantize",
        operands=("x",),
        attrs=Attrs,
        define=elementwise.dequantize,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.CONVERTED,
    ),
    # The same real numbers under another quant.
    OpDef(
        "requantize",
        operands=("x",),
        attrs=attributes.RescaleAttrs,
        define=elementwise.requantize,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.COMPUTED,
    ),
    # It converts stored values, so a cast to the same type only changes the quant.
    OpDef(
        "cast",
        operands=("x",),
        attrs=Attrs,
        define=elementwise.cast,
        fits=shapes.same,
        macs=None,
        access=Access.MAP,
        values=Values.CONVERTED,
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
    # softmax(query @ keys * scale + mask) @ values, on floats: see ``graph.attention``.
    OpDef(
        "attention",
        operands=("query", "keys", "values", "mask", "position"),
        attrs=attributes.AttentionAttrs,
        define=attention.attention,
        fits=shapes.attention,
        macs=attention.count_macs,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
    # Turns pairs of x's channels by angles, for each pair, whose other axes are broadcast. Any
    # channels past the pairs stay as they are.
    OpDef(
        "rotate",
        operands=("x", "cos", "sin"),
        attrs=attributes.RotateAttrs,
        define=rotary.rotate,
        fits=shapes.rotate,
        macs=None,
        access=Access.ANY,
        values=Values.COMPUTED,
    ),
    # The loop over time of an RNN, a GRU or an LSTM, in float32: see ``cells``. With D directions,
    # N sequences, T steps, G gates, S slots and a hidden size of H, the inputs are [D, N, T, G, H],
    # the weights [D, G, H in, H out], the offsets [D, G, H], the peepholes [D, 3, H] and the
    # initial state [D, N, S, H]. It gives that state and each phase's: [D, N, states, S, H].
    OpDef(
        "recurrent",
        operands=("inputs", "weights", "offsets", "peepholes", "initial"),
        attrs=attributes.RecurrentAttrs,
        define=recurrent.recurrent,
        fits=shapes.recurrent,
        macs=_state_for_each_gate,
        access=Access.ANY,
        values=Values.COMPUTED,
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
    # It gives x, and fails the run if a value of the tested tensor is outside a range. That tensor
    # is often x itself. Only the backends can fail a run, so the definition is a plain copy.
    OpDef(
        "check",
        operands=("x", "tested"),
        attrs=attributes.CheckAttrs,
        define=elementwise.check,
        fits=shapes.same,
        macs=None,
        access=Access.ANY,
        values=Values.UNKNOWN,
    ),
    # Anything else, as a PrimFunc. The node's label says what the model calls it.
    OpDef(
        "tir",
        operands=None,
        attrs=attributes.TirAttrs,
        define=None,
        fits=shapes.unchecked,
        macs=work.macs_of_function,
        access=Access.ANY,
        values=Values.UNKNOWN,
    ),
    # What an importer leaves for an op that cannot run. ``frontend.load`` never returns one.
    OpDef(
        "unsupported",
        operands=None,
        attrs=attributes.UnsupportedAttrs,
        define=None,
        fits=shapes.unchecked,
        macs=None,
        access=Access.ANY,
        values=Values.UNKNOWN,
    ),
]
OPS = {op.name: op for op in _TABLE}
