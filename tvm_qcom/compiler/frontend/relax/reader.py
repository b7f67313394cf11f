"""Walks a Relax function, turning each call into nodes.

An op that has no converter is legalized by TVM, and its PrimFunc is imported as any other is.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvm_qcom.compiler.frontend import tir
from tvm_qcom.compiler.frontend.layers.operands import known
from tvm_qcom.compiler.frontend.relax import arithmetic, carry, indexing, movement, pytorch, spatial
from tvm_qcom.compiler.frontend.relax.conversions import (
    is_static,
    relax_constant,
    relax_type,
    static_shape,
)
from tvm_qcom.compiler.frontend.relax.op import Attributes
from tvm_qcom.compiler.frontend.unsupported import UNKNOWN_SHAPE, reason_for, stand_in
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder

_CONVERTERS = arithmetic.CONVERTERS | indexing.CONVERTERS | movement.CONVERTERS | spatial.CONVERTERS
_SIDE_EFFECTS = ("assert_op", "print")
_PASS_THROUGH = ("to_vdevice", "hint_on_device", "wrap_param", "builtin.stop_lift_params")
_QDQ = ("quantize", "dequantize")
_DYNAMIC = "the shape of its result is not known until the model runs"


def apply_relax(
    b: Builder, make: Callable[..., Any], inputs: Sequence[Tensor | None]
) -> list[Tensor]:
    """Add the nodes for ``make(block_builder, *inputs)`` in Relax, and give its results."""
    free = {x: relax.Var("x", relax_type(x)) for x in inputs if x and x.data is None}
    args = [x and (free[x] if x in free else relax_constant(x)) for x in inputs]
    results = _applied(b, lambda bb: make(bb, *args), {var: x for x, var in free.items()})
    return [x if isinstance(x, Tensor) else b.constant(x, "int64") for x in flattened(results)]


def _applied(b: Builder, make: Callable[[Any], Any], values: Mapping[relax.Var, Any]) -> Any:
    """The value of the expression that ``make`` builds from the given variables."""
    bb = relax.BlockBuilder()
    with bb.function("main", list(values)):
        result = relax.Tuple([])
        try:
            result = bb.normalize(make(bb))
        finally:  # TVM prints a warning about a function that is left open.
            bb.emit_func_output(result)
    mod = bb.get()
    return Reader(b, mod).call_function(mod["main"], list(values.values()))


class _Shape(tuple):
    """The value of a Relax shape: unlike a tuple's items, its sizes are not separate results."""


def flattened(value: Any) -> list[Any]:
    """The leaves of nested tuples."""
    if isinstance(value, tuple | list) and not isinstance(value, _Shape):
        return [leaf for item in value for leaf in flattened(item)]
    return [value]


class Reader:
    """Evaluates Relax expressions to tensors, numbers and tuples of them.

    If ``tolerant``, a call that cannot be converted becomes an ``unsupported`` node. ``restored``
    are the outputs of nodes that ``carry`` wrote, and ``quantizes`` says if it met a QDQ op.
    """

    def __init__(self, b: Builder, mod: tvm.IRModule, *, tolerant: bool = False) -> None:
        self.b, self.mod, self.tolerant = b, mod, tolerant
        self.values: dict[relax.Var, Any] = {}
        self.restored: set[Tensor] = set()
        self.quantizes = False
        self.notes: dict[str, None] = {}
        self.calls = 0

    def call_function(self, func: relax.Function, args: Sequence[Any]) -> Any:
        self.values.update(zip(func.params, args, strict=True))
        return self.value(func.body)

    def value(self, expr: Any) -> Any:
        match expr:
            case tvm.ir.Var() if expr in self.values:
                return self.values[expr]
            case tvm.ir.GenericConst():
                data = expr.value.numpy()
                return self.b.constant(data, data.dtype.name)
            case tvm.tirx.IntImm() | tvm.tirx.FloatImm() | tvm.ir.StringImm():
                return expr.value
            case relax.ShapeExpr():
                return _Shape(map(self.value, expr.values))
            case relax.Tuple():
                return tuple(map(self.value, expr.fields))
            case relax.TupleGetItem():
                return self.value(expr.tuple_value)[expr.index]
            case relax.SeqExpr():
                for binding in (binding for block in expr.blocks for binding in block.bindings):
                    self.values[binding.var] = self._bound(binding)
                return self.value(expr.body)
            case relax.If():
                taken = np.all(known(self.value(expr.cond)))
                return self.value(expr.true_branch if taken else expr.false_branch)
            case relax.Call():
                return self._call(expr)
            case relax.GlobalVar():
                return self.mod[expr]
            case relax.Function():
                return expr
        raise NotImplementedError("it needs a value that is not known until the model runs")

    def _bound(self, binding: relax.Binding) -> Any:
        expr = binding.value
        if not self.tolerant or not isinstance(expr, relax.Call | relax.If):
            return self.value(expr)
        label = _label(expr)
        self.b.name = f"{label}_{self.calls}"
        self.calls += 1
        inputs = flattened([self.values.get(var) for var in relax.analysis.free_vars(expr)])
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        reason = None
        if not any(x.shape == UNKNOWN_SHAPE for x in tensors):
            try:
                return self.value(expr)
            except InputError:
                raise
            except Exception as error:  # TVM's legalizers raise errors of every kind.
                reason = reason_for(error)
        result = self._blank(binding.var.ty)
        if outputs := flattened(result):
            self.b.nodes.append(stand_in(self.b.name, label, reason, tensors, outputs))
        return result

    def _blank(self, ty: Any) -> Any:
        if isinstance(ty, relax.TupleType):
            return tuple(map(self._blank, ty.fields))
        shape = static_shape(ty)
        if shape is None:
            return self.b.tensor(UNKNOWN_SHAPE, "float32")
        return self.b.tensor(shape, str(ty.dtype))

    def _call(self, call: relax.Call) -> Any:
        if not isinstance(call.op, tvm.ir.Op):
            return self.call_function(self.value(call.op), list(map(self.value, call.args)))
        op = call.op.name.removeprefix("relax.")
        if op in _SIDE_EFFECTS:
            self.notes[f"the model's calls of {op} are left out: a device cannot make them"] = None
            return ()
        if op in ("call_pure_packed", "call_dps_packed"):
            raise NotImplementedError("it calls a function of the host")
        args = list(map(self.value, call.args))
        self.quantizes |= op in _QDQ
        if op in _PASS_THROUGH:
            return args[0]
        if op == "call_tir":
            return self._call_tir(call, args[0], args[1])
        if op == "shape_of":
            return _Shape(args[0].shape)
        if op == "tensor_to_shape":
            return _Shape(known(args[0]).tolist())
        if op == "shape_to_tensor":
            return self.b.constant(args[0], "int64")
        call = self._specialized(call, args)
        if op in movement.RESHAPES:
            return self.b.reshape(args[0], static_shape(call.ty) or ())
        if self.tolerant:  # Only a whole module can have come from PyTorch.
            pytorch.refuse_misread(op, call.attrs, args)
        if op in _CONVERTERS and (result := self._converted(op, Attributes(call.attrs), args)):
            return _of_type(self.b, result, call.ty)
        if op in indexing.CHECKS:
            args[1] = indexing.CHECKS[op](self.b, call.attrs, *args[:2])
            call = self._specialized(call, args)
        return _of_type(self.b, self._legalized(call, op), call.ty)

    def _converted(self, op: str, attrs: Attributes, args: Sequence[Any]) -> Any:
        """The converter's result, or None if it declines the call."""
        first = len(self.b.nodes)
        try:
            result = _CONVERTERS[op](self.b, attrs, *args)
            attrs.check_all_read()
        except NotImplementedError:
            del self.b.nodes[first:]
            return None
        return result

    def _specialized(self, call: relax.Call, args: Sequence[Any]) -> relax.Call:
        """The call on fresh variables of the operands' actual shapes, and on literal numbers."""

        def operand(expr: Any, value: Any) -> Any:
            if isinstance(value, _Shape):
                return relax.ShapeExpr(list(value))
            if isinstance(value, tuple):
                fields = expr.fields if isinstance(expr, relax.Tuple) else [None] * len(value)
                return relax.Tuple(list(map(operand, fields, value)))
            if not isinstance(value, Tensor) or isinstance(expr, tvm.ir.GenericConst):
                return expr
            var = relax.Var("x", relax_type(value))
            self.values[var] = value
            return var

        operands = list(map(operand, call.args, args))
        return relax.BlockBuilder().normalize(
            relax.Call(call.op, operands, call.attrs, call.ty_args)
        )

    def _legalized(self, call: relax.Call, op: str) -> Any:
        legalize = call.op.get_attr("FLegalize")

        def make(bb: relax.BlockBuilder) -> relax.Expr:
            if legalize is None or (result := legalize(bb, call)).same_as(call):
                raise NotImplementedError(
                    "TVM has no loop nest for it" if is_static(call.ty) else _DYNAMIC
                )
            return result

        return _applied(self.b, make, {v: self.values[v] for v in relax.analysis.free_vars(call)})

    def _call_tir(self, call: relax.Call, func: Any, args: Sequence[Any]) -> Any:
        result = self._blank(call.ty)
        outputs = flattened(result)
        if any(x.shape == UNKNOWN_SHAPE for x in outputs):
            raise NotImplementedError(_DYNAMIC)
        if carry.ATTRIBUTE in func.attrs:
            carry.restore(self.b, func, args, outputs)
            self.restored.update(outputs)
            return result
        func = tir.specialized(func, [*args, *outputs])
        inputs = [x for x in args if isinstance(x, Tensor)]
        earlier = len(self.b.nodes)
        outputs = tir.apply(self.b, func, inputs, outputs, _label(call))
        self.quantizes |= any(node.op in _QDQ for node in self.b.nodes[earlier:])
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _of_type(b: Builder, result: Any, ty: Any) -> Any:
    """The result in the call's own type, which some of TVM's loop nests do not keep to."""
    if isinstance(ty, relax.TupleType):
        return tuple(_of_type(b, *pair) for pair in zip(result, ty.fields, strict=True))
    if not isinstance(result, Tensor) or (shape := static_shape(ty)) is None:
        return result
    if result.shape != shape:
        raise ValueError(f"its type has the shape {list(shape)}, but it gives {list(result.shape)}")
    return b.cast(result, str(ty.dtype))


def _label(expr: Any) -> str:
    """What the report calls a call: its op, or the function that it names."""
    if isinstance(expr, relax.If):
        return "if"
    if not isinstance(expr.op, tvm.ir.Op):
        return str(getattr(expr.op, "name_hint", "call"))
    op = expr.op.name.removeprefix("relax.")
    return expr.args[0].name_hint if op == "call_tir" else op
