"""Computes what a quantize node gives by integer ops alone, working back from it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.compiler.passes import curves
from tvm_qcom.compiler.passes.qdq import ranges, splines, weights
from tvm_qcom.compiler.passes.qdq.forms import (
    Forms,
    integer_twin,
    kind,
    picks_from_first,
    without_clamp,
)
from tvm_qcom.graph import Graph, Node, Quant, Tensor, fixed_point, sampling, tables
from tvm_qcom.graph.attributes import ClampAttrs, TableAttrs
from tvm_qcom.graph.builder import Builder, axis_last, inverse

_PAIRWISE = ("add", "sub", "mul", "maximum", "minimum", "prelu")
_RESCALING = ("avg_pool2d", "mean", "sum", "softmax", "bilinear")
_POINTWISE = {"strides": (1, 1), "dilation": (1, 1), "padding": (0, 0, 0, 0)}
_OPEN = (-math.inf, math.inf)

Bounds = tuple[float, float]


class _Line(NamedTuple):
    """``x * scale + shift``, of a quantized ``x`` and two constants."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray


def _shared_tensors(graph: Graph) -> set[Tensor]:
    """Those that have more than one use. Quantizing twice in the same way is one."""

    def use(node: Node) -> object:
        return (node.output.dtype, node.output.quant) if node.op == "quantize" else node

    readers = graph.consumers().items()
    return {*graph.outputs, *(t for t, nodes in readers if len(set(map(use, nodes))) > 1)}


class Lowering:
    """Finds a quantized tensor that stands for a float one.

    ``lower`` tries each way in turn. A way's result is clipped to the real values ``bounds``, and
    has the type and the quant of ``like``. It is None if that way does not apply.
    """

    def __init__(self, b: Builder, forms: Forms, graph: Graph) -> None:
        self.b, self.forms, self.shared = b, forms, _shared_tensors(graph)

    def lower(self, tensor: Tensor, like: Tensor, bounds: Bounds = _OPEN) -> Tensor | None:
        if x := self.forms.activation(tensor):
            return self._requantized(x, like, bounds)
        if (node := self.forms.producers.get(tensor)) is None or tensor.dtype != "float32":
            return None
        inner = tuple(np.clip(node.clamp or _OPEN, *bounds))
        alone = tensor not in self.shared
        if node.op == "clip" and alone and (result := self.lower(node.inputs[0], like, inner)):
            if self.b.nodes and (last := self.b.nodes[-1]).name != node.name:
                last.fused = [*last.fused, node.name]
            return result
        return (
            self._curve(tensor, like, bounds)
            or self._integer_op(node, like, inner)
            or self._scaled_channels(node, like, inner)
            or (self._before_move(node, like, inner) if alone else None)
        )

    def _requantized(self, x: Tensor, like: Tensor, bounds: Bounds) -> Tensor:
        clamp = _clamp(bounds, like)
        if (x.dtype, x.quant) == (like.dtype, like.quant):
            return self.b.clip(x, *clamp) if clamp else x
        if x.is_8_bit:
            return self._table(x, like, lambda reals: np.clip(reals, *bounds), [self.b.name])
        output = self.b.tensor(x.shape, like.dtype, like.quant)
        return self.b.emit("requantize", [x], output, clamp=clamp, rounding="once")

    def _curve(self, tensor: Tensor, like: Tensor, bounds: Bounds) -> Tensor | None:
        """Any elementwise function of one quantized tensor is a table."""
        forms = self.forms
        curve = curves.trace(tensor, forms.producers, forms.held.__contains__, forms.value)
        sources = {forms.activation(source) for source in curve.sources} if curve else set()
        if not curve or len(sources) > 1 or not (x := sources.pop()):
            return None
        names = [node.name for node in curve.nodes]
        make = self._table if x.is_8_bit else self._spline
        return make(x, like, lambda reals: np.clip(curve(reals), *bounds), names)

    def _table(self, x: Tensor, like: Tensor, fn: tables.Function, names: list[str]) -> Tensor:
        reals = fixed_point.dequantize(tables.stored_values(x.dtype), x).astype("float64")
        with np.errstate(all="ignore"):
            results = fn(reals)
            entries = self.b.constant(fixed_point.quantize(results, like, "even"), like.dtype)
        if np.isnan(results).any():
            flags = self.b.constant(np.isnan(results), "uint8")
            is_nan = self.b.emit("table", [x, flags], self.b.tensor(x.shape, "uint8"))
            message = f"{names[0]!r} made a NaN, which its quantized result cannot hold"
            x = self.b.check(x, 0, 0, message, tested=is_nan)
        return self._look_up(x, entries, like, TableAttrs(), names)

    def _spline(
        self, x: Tensor, like: Tensor, fn: tables.Function, names: list[str]
    ) -> Tensor | None:
        """A 16-bit table, if the function is smooth enough for a formula, and gives no NaN."""
        if not like.is_16_bit:
            return None
        reals = fixed_point.dequantize(np.sort(tables.stored_values(x.dtype)), x).astype("float64")
        levels = np.clip(fn(reals) / like.scale + like.zero_point, *fixed_point.limits(like.dtype))
        if np.isnan(levels).any() or (spline := splines.fit(levels)) is None:
            return None
        entries = self.b.constant(tables.of_formula(spline, x, like), like.dtype)
        return self._look_up(x, entries, like, TableAttrs(formula=spline), names)

    def _look_up(
        self, x: Tensor, entries: Tensor, like: Tensor, attrs: TableAttrs, names: list[str]
    ) -> Tensor:
        name, *fused = dict.fromkeys(names)
        output = self.b.tensor(x.shape, like.dtype, like.quant)
        return self.b.append(Node("table", [x, entries], [output], attrs, name, fused))

    def _integer_op(self, node: Node, like: Tensor, bounds: Bounds) -> Tensor | None:
        if (inputs := self._integer_inputs(node, like)) is None:
            return None
        if kind(node) == "bilinear":
            return self._bilinear(node, inputs[0], like, bounds)
        if node.op_def.is_product:
            node = node.with_attrs(**_rounding(like))
        if isinstance(node.attrs, ClampAttrs):
            return integer_twin(self.b, node, inputs, like, clamp=_clamp(bounds, like))
        return self._requantized(integer_twin(self.b, node, inputs, like), like, bounds)

    def _integer_inputs(self, node: Node, like: Tensor) -> list[Tensor] | None:
        if node.op_def.is_product:
            if node.output in self.shared or (factors := self.forms.factors(node)) is None:
                return None
            if node.op == "batch_matmul":
                return list(factors) if ranges.fits("product", factors, like) else None
            bias = self.forms.value(node.inputs[2])
            return None if bias is None else self._layer_inputs(*factors, bias, like)
        inputs = [x for x in map(self.forms.activation, node.inputs) if x]
        if len(inputs) < len(node.inputs) or kind(node) not in _PAIRWISE + _RESCALING:
            return None
        return inputs if ranges.fits(kind(node), inputs, like) else None

    def _bilinear(self, node: Node, x: Tensor, like: Tensor, bounds: Bounds) -> Tensor:
        """An 8-bit resize has vector code only if it keeps its scale, so that changes afterwards.
        The blends are then held in 16 bits, or they would be rounded twice."""
        widens = x.is_8_bit and (x.dtype, x.quant) != (like.dtype, like.quant)
        if widens or _has_coarse_taps(node, x):
            gain = 2**8 if widens else 1
            zero_point = (x.zero_point - fixed_point.limits(x.dtype)[0]) * gain
            quant = Quant((x.scale / gain,), (zero_point,))
            unsigned = self.b.tensor((), "uint16" if widens else f"u{x.dtype}", quant)
            x = self._requantized(x, unsigned, _OPEN)
        blends = integer_twin(self.b, node, [x], x if like.is_8_bit else like)
        return self._requantized(blends, like, bounds)

    def _layer_inputs(
        self, x: Tensor, w: Tensor, bias: np.ndarray, like: Tensor
    ) -> list[Tensor] | None:
        inputs = weights.with_bias(self.b, x, w, bias)
        return inputs if inputs and ranges.layer_fits(inputs, bias, like) else None

    def _line(self, node: Node | None) -> _Line | None:
        """A chain of arithmetic with constants that starts at a quantized tensor, as one line."""
        if node is None or kind(node) not in ("add", "sub", "mul", "div"):
            return None
        fn, (first, second) = kind(node), node.inputs
        if fn in ("add", "mul") and self.forms.value(second) is None:
            first, second = second, first
        if (value := self.forms.value(second)) is None or first.shape != node.output.shape:
            return None
        x, earlier = self.forms.activation(first), self.forms.producers.get(first)
        line = _Line(x, np.array(1.0), np.array(0.0)) if x else self._line(earlier)
        clamped = earlier and earlier.clamp
        if line is None or clamped or (fn == "div" and not value.all()):
            return None
        apply = curves.BINARY[fn]
        scale = apply(line.scale, value) if fn in ("mul", "div") else line.scale
        return _Line(line.x, scale, apply(line.shift, value))

    def _scaled_channels(self, node: Node, like: Tensor, bounds: Bounds) -> Tensor | None:
        """A scale and a shift for each channel, as in a batch norm, are a 1x1 convolution."""
        if (line := self._line(node)) is None:
            return None
        b, x = self.b, line.x
        _, scale, shift = np.broadcast_arrays(np.zeros((1,) * len(x.shape)), line.scale, line.shift)
        axes = [axis for axis, size in enumerate(scale.shape) if size > 1]
        if len(axes) != 1 or not np.isfinite([scale, shift]).all():
            return None
        inputs = self._layer_inputs(x, weights.diagonal(b, scale.ravel()), shift.ravel(), like)
        if inputs is None:
            return None
        b.name, perm = node.name, axis_last(x, axes[0])
        x = b.transpose(x, perm)
        image = x if len(x.shape) == 4 else b.reshape(x, (1, 1, -1, scale.size))
        attrs = {
            **_POINTWISE,
            **_rounding(like),
            "groups": scale.size,
            "clamp": _clamp(bounds, like),
        }
        y = b.emit(
            "conv2d", [image, *inputs[1:]], b.tensor(image.shape, like.dtype, like.quant), **attrs
        )
        return b.transpose(b.reshape(y, x.shape), inverse(perm))

    def _before_move(self, node: Node, like: Tensor, bounds: Bounds) -> Tensor | None:
        """Quantize the inputs of an op that only picks among them, if that folds anything."""
        if node.op == "concat":
            parts = [
                self.lower(x, like, bounds) or self._by_quantize_op(x, like, bounds)
                for x in node.inputs
            ]
            return integer_twin(self.b, node, parts, like)
        if not picks_from_first(node) or (node.op == "pad" and bounds != _OPEN):
            return None
        x = self.lower(node.inputs[0], like, bounds)
        return x and integer_twin(self.b, without_clamp(node), [x, *node.inputs[1:]], like)

    def _by_quantize_op(self, x: Tensor, like: Tensor, bounds: Bounds) -> Tensor:
        output = self.b.tensor(x.shape, like.dtype, like.quant)
        return self._requantized(self.b.emit("quantize", [x], output, ties="even"), like, bounds)


def _rounding(like: Tensor) -> dict[str, str]:
    """A 16-bit product needs all 31 bits of its multiplier, of which LiteRT's way keeps 15."""
    return {"rounding": "up"} if like.is_16_bit else {}


def _has_coarse_taps(resize: Node, x: Tensor) -> bool:
    """A signed image is resized with weights of a few bits, and an unsigned one with floats."""
    return x.dtype.startswith("int") and any(
        not np.array_equal(
            sampling.bilinear_taps(replace(resize, inputs=[x]), axis).weight,
            sampling.bilinear_taps(resize, axis).weight * 2**sampling.WEIGHT_BITS,
        )
        for axis in (1, 2)
    )


def _clamp(bounds: Bounds, like: Tensor) -> tuple[int, int] | None:
    with np.errstate(over="ignore"):
        low, high = fixed_point.quantize(bounds, like, "even").tolist()
    return None if (low, high) == fixed_point.limits(like.dtype) else (low, high)
