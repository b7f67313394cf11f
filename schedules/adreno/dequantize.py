"""Turns ops on quantized and float16 tensors into float32 ops.

Before:  b:int8 = conv2d(a:int8, w:int8, bias:int32);  c:int8 = max_pool2d(b)
After:   b = quantize(conv2d(dequantize(a), w', bias'));  c = quantize(max_pool2d(dequantize(b)))

Inputs and outputs keep their types. Each computed value is still rounded to its scale, which keeps
the result close to the integer model's, and costs little once it is fused into an epilogue. Floats
that stand for 8-bit values keep their ``levels``, by which they are stored and multiplied as bytes.
Only kernels that load and store halves meet float16, since a driver need not compute in them.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor, constant, fixed_point
from tvm_qcom.graph.attributes import Attrs, PadAttrs, QuantizeAttrs, RescaleAttrs
from tvm_qcom.graph.ir import Levels
from tvm_qcom.graph.traits import Values
from tvm_qcom.schedules.adreno.epilogue import elementwise_step, is_quantized
from tvm_qcom.schedules.adreno.raw_sums import takes_raw_sums
from tvm_qcom.schedules.adreno.real_sums import scale_sums_to_real

NOTE = (
    "The quantized ops run dequantized: each result is scaled in floating point, and then rounded. "
    "Outputs keep their types, but are not bit-exact."
)


def _is_real(tensor: Tensor) -> bool:
    """Whether the tensor stands for real numbers, and can be converted to float32."""
    is_quantized_constant = tensor.data is not None and tensor.quant is not None
    return is_quantized_constant or tensor.dtype in ("float16", "float32") or is_quantized(tensor)


def _has_integer_bias(node: Node) -> bool:
    if not node.op_def.has_bias:
        return False
    return node.inputs[2].data is not None and node.inputs[2].dtype.startswith("int")


def _data(node: Node) -> list[Tensor]:
    """The inputs that have a real meaning of their own. An integer bias has their scales."""
    return node.inputs[:2] if _has_integer_bias(node) else node.data_inputs


def _converts(node: Node) -> bool:
    """Whether the node works on real numbers, some of which are not float32."""
    if node.op_def.values in (Values.CONVERTED, Values.UNKNOWN) or node.fusion.epilogue is not None:
        return False
    discrete = node.op in ("arg_reduce", "top_k") or node.output.dtype == "bool"
    reals = _data(node) if discrete else [*_data(node), node.output]
    return all(map(_is_real, reals)) and any(tensor.dtype != "float32" for tensor in reals)


def _computes_in_halves(node: Node) -> bool:
    """Whether the node mixes float16 with other types, as a cast to an integer does."""
    if node.op == "tir" or node.fusion.epilogue is not None or elementwise_step(node):
        return False
    return any(tensor.dtype == "float16" for tensor in (*node.inputs, node.output))


def _levels(tensor: Tensor) -> Levels | None:
    return Levels.of(tensor) if tensor.quant else None


def _real_constant(tensor: Tensor) -> Tensor:
    data = np.asarray(tensor.data)
    values = fixed_point.dequantize(data, tensor) if tensor.quant else data.astype(np.float32)
    return Tensor(
        tensor.name, tensor.shape, "float32", None, values.reshape(tensor.shape), _levels(tensor)
    )


def _real_bias(node: Node) -> Tensor:
    x, weights, bias = node.inputs
    scales = x.scale * weights.scales
    return constant(bias.name, np.asarray(bias.data * scales, np.float32))


def _with_real_attrs(node: Node) -> Node:
    """The node with its clamp, or its padding's value, as real numbers."""
    out = node.output
    if node.clamp:
        return node.with_attrs(
            clamp=tuple((end - out.zero_point) * out.scale for end in node.clamp)
        )
    if isinstance(node.attrs, PadAttrs):
        return node.with_attrs(value=(node.attrs.value - out.zero_point) * out.scale)
    return node


class _Rewriter:
    """Keeps each tensor in its stored form, its real form or both, and converts on demand."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._reals: dict[Tensor, Tensor] = {}
        self._only_real: set[Tensor] = set()
        self._centred: dict[Tensor, Tensor] = {}

    def real(self, tensor: Tensor) -> Tensor:
        if tensor.dtype == "float32":
            return tensor
        if tensor not in self._reals and tensor.data is not None:
            self._reals[tensor] = _real_constant(tensor)
        elif tensor not in self._reals:
            self._reals[tensor] = Tensor(
                tensor.name, tensor.shape, "float32", levels=_levels(tensor)
            )
            op = "dequantize" if tensor.quant else "cast"
            self.nodes.append(Node(op, [tensor], [self._reals[tensor]]))
        return self._reals[tensor]

    def stored(self, tensor: Tensor) -> Tensor:
        if tensor in self._only_real:
            self._only_real.remove(tensor)
            op, attrs = ("quantize", QuantizeAttrs()) if tensor.quant else ("cast", Attrs())
            self.nodes.append(Node(op, [self._reals[tensor]], [tensor], attrs))
        return tensor

    def convert(self, node: Node) -> None:
        data, out = _data(node), node.output
        inputs = [self.real(t) if t in data else self.stored(t) for t in node.inputs]
        if _has_integer_bias(node):
            inputs[2] = _real_bias(node)
        # The clip keeps the requantize's rounding, unused, since workload names include it.
        op = "clip" if node.op == "requantize" else node.op
        result = self._real_result(out) if _is_real(out) else out
        self.nodes.append(
            dataclasses.replace(_with_real_attrs(node), op=op, inputs=inputs, outputs=[result])
        )
        needs_no_rounding = node.op_def.keeps_values and all(t.quant == out.quant for t in data)
        if result is not out and needs_no_rounding:
            result.levels = _levels(out)
        elif result is not out and out.quant:
            self.stored(out)
            del self._reals[out]  # Readers dequantize the rounded values.

    def centred(self, tensor: Tensor) -> Tensor:
        """An 8-bit tensor less its zero point, as floats."""
        if tensor in self._centred:
            return self._centred[tensor]
        levels = Levels.of(tensor)
        assert levels is not None
        result = Tensor(tensor.name, tensor.shape, "float32")
        result.levels = levels._replace(scales=(1.0,) * len(levels.scales))
        _, zero_points = fixed_point.channel_parameters(tensor)
        if tensor.data is not None:
            result.data = (tensor.data - zero_points).astype("float32")
        else:
            widened = Tensor(tensor.name, tensor.shape, "float32")
            self.nodes.append(Node("cast", [self.stored(tensor)], [widened]))
            zero_point = constant("", zero_points.astype("float32"))
            self.nodes.append(Node("sub", [widened, zero_point], [result], RescaleAttrs()))
        return self._centred.setdefault(tensor, result)

    def centre_operands(self, node: Node) -> None:
        inputs = [*map(self.centred, node.inputs[:2]), *map(self.stored, node.inputs[2:])]
        self.nodes.append(dataclasses.replace(node, inputs=inputs))

    def keep(self, node: Node) -> None:
        inputs = [self.stored(tensor) for tensor in node.inputs]
        self.nodes.append(dataclasses.replace(node, inputs=inputs))

    def widen_halves(self, node: Node, kept: Sequence[Tensor] = ()) -> None:
        widened = {tensor for tensor in node.inputs if tensor.dtype == "float16"} - set(kept)
        inputs = [self.real(t) if t in widened else self.stored(t) for t in node.inputs]
        out = self._real_result(node.output) if node.output.dtype == "float16" else node.output
        self.nodes.append(dataclasses.replace(node, inputs=inputs, outputs=[out]))

    def _real_result(self, tensor: Tensor) -> Tensor:
        """The float32 tensor that a node writes in its place."""
        if tensor.dtype == "float32":
            return tensor
        self._reals[tensor] = Tensor(tensor.name, tensor.shape, "float32")
        self._only_real.add(tensor)
        return self._reals[tensor]


def dequantize(graph: Graph) -> Graph:
    graph = scale_sums_to_real(graph)
    rewriter, notes = _Rewriter(), list(graph.notes)
    for node in graph.nodes:
        if node.op == "update_rows":  # Converting the table would cost more than the op.
            rewriter.keep(node)
        elif node.op == "attention" and node.inputs[4].data is None:  # So would a cache.
            rewriter.widen_halves(node, kept=node.inputs[1:3])
        elif takes_raw_sums(node):
            rewriter.centre_operands(node)
        elif _converts(node):
            rewriter.convert(node)
            if NOTE not in notes and any(tensor.quant for tensor in node.inputs):
                notes.append(NOTE)
        elif _computes_in_halves(node):
            rewriter.widen_halves(node)
        else:
            rewriter.keep(node)
    outputs = [rewriter.stored(tensor) for tensor in graph.outputs]
    return dataclasses.replace(graph, outputs=outputs, nodes=rewriter.nodes, notes=notes)
