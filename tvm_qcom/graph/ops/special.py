"""Ops that stand for no fixed arithmetic: a check, a PrimFunc, and what cannot run."""

from tvm_qcom.graph import attributes, shapes, work
from tvm_qcom.graph.definitions import (
    elementwise,
)
from tvm_qcom.graph.ops.op_def import OpDef
from tvm_qcom.graph.traits import Access, Values

TABLE = [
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
