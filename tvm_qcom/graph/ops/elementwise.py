"""Ops whose every result comes from one value of each operand, or from a pair of channels."""

from tvm_qcom.graph import attributes, functions, shapes
from tvm_qcom.graph.attributes import Attrs
from tvm_qcom.graph.definitions import (
    elementwise,
    rotary,
)
from tvm_qcom.graph.ops.op_def import OpDef
from tvm_qcom.graph.traits import Access, Values

TABLE = [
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
]
