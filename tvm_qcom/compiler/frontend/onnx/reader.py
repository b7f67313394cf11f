"""Walks an ONNX graph, keeping its names.

Each node goes to its converter, which folds it if it reads only constants. Where there is none, or
it declines the node's form, ONNX's reference code computes a node of constants, or the node is
expanded into the ops by which ONNX defines it. Failing all three, it is an ``unsupported`` node.
"""

import collections
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.inputs import Params, Shapes, bind, shapes_of
from tvm_qcom.compiler.frontend.onnx import blocks, control, standard, structure
from tvm_qcom.compiler.frontend.onnx.blanks import Blanks
from tvm_qcom.compiler.frontend.onnx.converters import STANDARD_DOMAINS, converter_for
from tvm_qcom.compiler.frontend.onnx.model import (
    declared_inputs,
    declared_shape,
    dtype_of,
    read_model,
    refuse_precompiled,
)
from tvm_qcom.compiler.frontend.onnx.op import Attributes, Inputs, Op, attribute_value, schema_of
from tvm_qcom.compiler.frontend.onnx.padding import Padding
from tvm_qcom.compiler.frontend.unsupported import UNKNOWN_SHAPE, reason_for, stand_in
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Graph, Tensor, constant
from tvm_qcom.graph.ir import Form

_LITERALS = {"value_int": "int64", "value_float": "float32", "value_string": "object"}
"""The attributes in which a Constant may hold one value, or a list under the plural name."""


def from_onnx(
    model: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Shapes | None = None,
    params: Params | None = None,
    *,
    will_be_cut: bool = False,
) -> Graph:
    """The graph of a model. ``shapes`` fixes dynamic inputs by name; a dynamic batch becomes 1.

    If it ``will_be_cut``, an input may keep an unknown shape, since the cut may leave it out.
    """
    name = "the model" if isinstance(model, onnx.ModelProto) else os.fspath(model)
    model = model if isinstance(model, onnx.ModelProto) else read_model(model)
    refuse_precompiled(model)
    shapes = {**shapes_of(params or {}), **(shapes or {})}
    inputs = declared_inputs(model, shapes, may_stay_open=will_be_cut)
    bind(inputs, params or {})  # Now, because a constant may decide a shape or a branch.
    try:
        model = structure.inlined(model)
        reader = _Reader(model, shapes, inputs)
        outputs = reader.read(model.graph)
    except InputError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        RuntimeError,
        onnx.checker.ValidationError,
    ) as error:
        raise InputError(f"{name} is damaged: {reason_for(error)}. Export it again.") from error
    if not all(isinstance(output, Tensor) for output in outputs):
        raise InputError(f"{name} returns a sequence. Export it with tensors as its outputs.")
    notes = list(dict.fromkeys(reader.b.notes))
    return Graph(inputs, outputs, reader.b.nodes, notes, form=Form.QDQ)


def _opset(model: onnx.ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    versions = [each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS]
    if (opset := max(versions, default=newest)) > newest:
        raise InputError(
            f"it has opset {opset}, and the installed onnx package knows the ops only up to "
            f"{newest}: upgrade that package, or export the model with an older opset"
        )
    return opset


def _last_output(node: onnx.NodeProto) -> int:
    return max(place for place, name in enumerate(node.output) if name)


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    """Those among the values, and those in the sequences among them."""
    return [x for value in values for x in (value if isinstance(value, list) else [value]) if x]


class _Reader:
    """``unknown_sizes`` are the tensors that would be constants, if all shapes were known."""

    def __init__(self, model: onnx.ModelProto, shapes: Shapes, inputs: Sequence[Tensor]) -> None:
        self.b, self.shapes, self.opset = limits.LimitedBuilder(), shapes, _opset(model)
        self.values = collections.ChainMap[str, Any]({tensor.name: tensor for tensor in inputs})
        for empty in (tensor for tensor in inputs if not tensor.size):  # It has only one value.
            self.values[empty.name] = constant(empty.name, np.zeros(empty.shape, empty.dtype))
        self.blanks, self.padding = Blanks(model, shapes, self.opset), Padding(self.b)
        self.foreign_inputs = {x for x in inputs if x.dtype not in limits.DTYPES}
        self.unknown_sizes: set[Tensor] = set()
        self.ops_read = self.loop_depth = 0

    def read(self, graph: onnx.GraphProto) -> list[Any]:
        self.ops_read += max(len(graph.node), 1)
        limits.check_ops(self.ops_read)
        for weights in graph.initializer:
            self.values[weights.name] = self._stored(weights.name, numpy_helper.to_array(weights))
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = self._dense(sparse)
        for node in structure.in_order(graph.node):
            self._node(node)
        return [self._value(output.name) for output in graph.output]

    def _stored(self, name: str, data: np.ndarray) -> Tensor:
        """A constant of the file. One inside a loop is read again at every turn."""
        if self.loop_depth:
            self.b.budget.spend(name, data.nbytes)
        else:
            self.b.budget.add_stored(data.nbytes)
        return constant(name, data)

    def _dense(self, sparse: onnx.SparseTensorProto) -> Tensor:
        name, shape = sparse.values.name, tuple(sparse.dims)
        values, places = (numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
        self.b.budget.add_stored(values.nbytes)
        self.b.reserve(name, shape, values.itemsize)
        data = np.zeros(shape, values.dtype)
        data.put(places if places.ndim == 1 else np.ravel_multi_index(places.T, shape), values)
        return constant(name, data)

    def _value(self, name: str, *, may_be_packed: bool = False) -> Any:
        if name not in self.values:
            raise ValueError(f"nothing in it makes the tensor {name!r}")
        value = self.values[name]
        if isinstance(value, blocks.Packed) and not may_be_packed:
            return self.b.named(value.expand(self.b), name)
        return value

    def _op(self, node: onnx.NodeProto, *, may_be_packed: bool = False) -> Op:
        inputs = [self._value(x, may_be_packed=may_be_packed) if x else None for x in node.input]
        attrs = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
        count = len(node.output) if node.op_type == "Split" else _last_output(node) + 1
        schema = schema_of(node.op_type, self.opset) if node.domain in STANDARD_DOMAINS else None
        return Op(node.op_type, Inputs(inputs), Attributes(attrs), self.opset, count, schema)

    def _keeps_weights_packed(self, node: onnx.NodeProto) -> bool:
        """Convert a node that makes or reads packed weights, if they can stay packed."""
        convert = blocks.PACKED_CONVERTERS.get(node.op_type)
        if convert is None or node.domain not in (*STANDARD_DOMAINS, "com.microsoft"):
            return False
        op, first = self._op(node, may_be_packed=True), len(self.b.nodes)
        if any(map(self.padding.tracks, op.inputs.given)):
            return False
        is_known = all(getattr(x, "shape", None) != UNKNOWN_SHAPE for x in op.inputs.given)
        try:
            if not is_known or op.outputs > 1 or (result := convert(self.b, op)) is None:
                return False
            op.check_all_read()
        except InputError:
            raise
        except Exception:  # The node's usual converter will say what is wrong with it.
            del self.b.nodes[first:]
            return False
        name = node.output[0]
        self.values[name] = self._named(result, name) if isinstance(result, Tensor) else result
        return True

    def _node(self, node: onnx.NodeProto) -> None:
        if not any(node.output):
            return
        if len(self.values.maps) == 1:  # Inside a node, all goes by that node's name.
            self.b.name = node.name or node.output[_last_output(node)]
        if self._keeps_weights_packed(node):
            return
        op = self._op(node)
        # A graph inside the node may be able to leave the weights that it reads packed.
        values = (self._value(name, may_be_packed=True) for name in structure.names_read(node))
        read = _tensors([value for value in values if not isinstance(value, blocks.Packed)])
        first = len(self.b.nodes)
        try:
            results = self.padding.convert(op, lambda op: self._convert(node, op))
        except InputError:
            raise
        except Exception as error:  # A damaged node can make a converter fail in any way.
            del self.b.nodes[first:]
            results = self._unsupported(node, op, read, self._reason(node, op, read, error))
        else:
            results = [
                self._named(result, output) if output and isinstance(result, Tensor) else result
                for output, result in zip(node.output, results, strict=False)
            ]
        varying = {x for x in read if x.data is None}
        if op.type in ("Shape", "Size") or (varying and varying <= self.unknown_sizes):
            unknown = (x for x in _tensors(results) if x.data is None)
            self.unknown_sizes.update(x for x in unknown if not self.padding.tracks(x))
        self.values.update(zip(node.output, results, strict=False))

    def _named(self, result: Tensor, name: str) -> Tensor:
        """The result under the model's name, and in the shape that ``--from`` is to give it."""
        shape = tuple(self.shapes.get(name, result.shape))
        if shape == result.shape:
            named = self.b.named(result, name)
            self.padding.rename(result, named, is_input=name in self.shapes)
            return named
        resized = replace(result, name=name, shape=shape, data=None)
        self.b.nodes.append(stand_in(self.b.name, "Reshape", None, [result], [resized]))
        return resized

    def _convert(self, node: onnx.NodeProto, op: Op) -> Sequence[Any]:
        """Only NotImplementedError leads to the next way: any other error is final."""
        if any(x.shape == UNKNOWN_SHAPE for x in _tensors(op.inputs.given)):
            raise NotImplementedError("the shape of its input is not known")
        refusals, first = [], len(self.b.nodes)
        for way in self._ways(node, op):
            try:
                return _checked(way(), op)
            except NotImplementedError as refusal:
                del self.b.nodes[first:]
                refusals.append(refusal)
        raise refusals[0]

    def _ways(self, node: onnx.NodeProto, op: Op) -> list[Callable[[], Any]]:
        """The ways in which the node may be converted, best first."""
        ways = [lambda: self._converted(node, op)]
        if standard.can_evaluate(op):
            ways.append(lambda: self._computed(node, op))
        if standard.has_body(op):
            ways.append(lambda: self._expanded(node, op))
        return ways

    def _converter(self, node: onnx.NodeProto, op: Op) -> Callable[[Any, Op], Any]:
        if op.schema and op.type == "Constant":
            return lambda _, op: self._constant(op)
        if op.schema and op.type == "If":
            return partial(control.branch, read=self._nested, select_padded=self.padding.select)
        if op.schema and op.type in control.LOOPS:
            return lambda b, op: control.LOOPS[op.type](b, op, self._loop_body)
        return converter_for(node.domain, op)

    def _converted(self, node: onnx.NodeProto, op: Op) -> Any:
        results = self._converter(node, op)(self.b, op)
        op.check_all_read()
        return results

    def _computed(self, node: onnx.NodeProto, op: Op) -> list[Tensor]:
        for name, info in standard.infer(node, op).items():
            # A size that only the values decide is at most the size of the inputs.
            sizes = [size for size in declared_shape(info) or () if isinstance(size, int)]
            self.b.reserve(name, sizes, np.dtype(dtype_of(info) or "float32").itemsize)
        self.b.reserve(self.b.name, [sum(x.nbytes for x in _tensors(op.inputs.given))], 1)
        return [constant(self.b.draft_name(), y) for y in standard.evaluate(node, op)]

    def _expanded(self, node: onnx.NodeProto, op: Op) -> list[Any]:
        """The ops that define the node. They compute float16 in float32, so it is rounded once."""
        given = dict(zip(node.input, op.inputs.given, strict=True))
        halves = [
            name for name, x in given.items() if isinstance(x, Tensor) and x.dtype == "float16"
        ]
        types = (
            {name: dtype_of(info) for name, info in standard.infer(node, op).items()}
            if halves
            else {}
        )
        if not halves or not all(types.values()):
            return self._nested(standard.body(node, op), given)
        given |= {name: self.b.cast(given[name], "float32") for name in halves}
        body = standard.body(node, replace(op, inputs=Inputs([given[name] for name in node.input])))
        results = zip(body.output, self._nested(body, given), strict=True)
        return [self.b.cast(y, types.get(info.name) or y.dtype) for info, y in results]

    def _constant(self, op: Op) -> Tensor:
        (form,) = op.attrs
        value = op.attrs[form]
        if form == "sparse_value":
            return self._dense(value)
        if form == "value":
            return self._stored(self.b.draft_name(), numpy_helper.to_array(value))
        return self._stored(self.b.draft_name(), np.array(value, _LITERALS[form.removesuffix("s")]))

    def _loop_body(self, *args: Any, **options: Any) -> list[Any]:
        """As ``_nested``. Stacking padded results would lose track of them."""
        outputs = self._nested(*args, **options)
        if any(map(self.padding.is_padded, _tensors(outputs))):
            raise NotImplementedError("it hands on a padded result of NonMaxSuppression or NonZero")
        return outputs

    def _nested(
        self, graph: onnx.GraphProto, inputs: Mapping[str, Any] = {}, *, is_repeated: bool = False
    ) -> list[Any]:
        """The outputs of a graph inside the current node, whose own names stay inside it."""
        outer, count = self.values, len(self.b.nodes)
        self.values = outer.new_child(dict(inputs))
        self.loop_depth += is_repeated
        try:
            outputs = self.read(graph)
        finally:
            self.loop_depth -= is_repeated
            self.values = outer
        for node in self.b.nodes[count:]:
            for tensor in node.outputs:
                tensor.name = self.b.draft_name()
        return outputs

    def _reason(
        self, node: onnx.NodeProto, op: Op, read: Sequence[Tensor], error: Exception
    ) -> str | None:
        """None for a node that would be converted, if only the shapes before it were known."""
        if foreign := [x.name for x in read if x in self.foreign_inputs]:
            return f"the input {foreign[0]!r} is no tensor of numbers that a device has"
        if not any(x.shape == UNKNOWN_SHAPE or x in self.unknown_sizes for x in read):
            return reason_for(error)
        try:
            self._converter(node, op)
        except NotImplementedError as refusal:
            return None if standard.has_body(op) else reason_for(refusal)
        return None

    def _unsupported(
        self, node: onnx.NodeProto, op: Op, read: Sequence[Tensor], reason: str | None
    ) -> list[Tensor]:
        inferred = standard.infer(node, op)
        outputs = [self.blanks.tensor(name, op.type, inferred) for name in node.output]
        self.b.nodes.append(stand_in(self.b.name, op.type, reason, read, outputs))
        return outputs


def _checked(results: Any, op: Op) -> Sequence[Any]:
    results = [results] if isinstance(results, Tensor) else results
    if len(results) < op.outputs:
        raise NotImplementedError(f"only {len(results)} of its outputs can be computed")
    for x in results:
        if isinstance(x, Tensor) and x.data is None and x.dtype not in limits.DTYPES:
            raise NotImplementedError(f"devices have no type {x.dtype}")
    return results
