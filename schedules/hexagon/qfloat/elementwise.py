"""Float ops in which each output depends on one element of each input, as ``flat`` kernels.

float16 is computed as two vectors of float32, and so is rounded only once.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, Tensor, constant
from tvm_qcom.graph.attributes import UnaryAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.flat import NO_CONSTANTS, Flat, Knobs, Limit, Plan, Step
from tvm_qcom.schedules.hexagon.faults import GREATEST_FLOAT16
from tvm_qcom.schedules.hexagon.lanes import resize_items, shuffle
from tvm_qcom.schedules.hexagon.qfloat import curves, functions, gates, scaled_sums
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Bounds, Floats
from tvm_qcom.schedules.hexagon.qfloat.family import FLOATS, FloatFamily, clamp_of, floats_for
from tvm_qcom.schedules.hexagon.qfloat.fixed import Fixed

_CHEAP = ("clip", "add", "sub", "mul", "scale", "maximum", "minimum", "abs", "neg", "square")
_CAST_SOURCES = (*FLOATS, "bool", "uint8", "int8", "uint16", "int16", "int32", "int64")


class Function(NamedTuple):
    name: str
    number: float | None
    dtype: str
    clamp: Bounds
    arithmetic: Arithmetic

    @property
    def packets(self) -> int:
        is_cheap = self.name in _CHEAP and self.arithmetic is not Arithmetic.IEEE
        return 12 if is_cheap else 120

    def start(self, b: Builder, constants: Any) -> Step:
        return lambda *operands: [self._apply(b, values) for values in zip(*operands, strict=True)]

    def _apply(self, b: Builder, values: Sequence[Expr]) -> Expr:
        floats, stored = floats_for(b, self.arithmetic), Floats(b, self.dtype)
        if self.arithmetic is not Arithmetic.QFLOAT:
            results = [floats.clamp(part, self.clamp) for part in self._in_float32(floats, values)]
            return floats.narrow(results, self.dtype)
        if self.name == "clip":
            result = values[0]
        elif self.name == "abs":
            result = b.vand(values[0], b.vnot(stored.vector(-0.0)))
        elif self.dtype == "float16" and self.name in ("add", "sub", "mul"):
            result = _of_halves(b, self.name, *values)
        else:
            result = floats.narrow(self._in_float32(floats, values), self.dtype)
        return stored.clamp(result, self.clamp)

    def _in_float32(self, floats: Floats, values: Sequence[Expr]) -> list[Expr]:
        parts = zip(*(floats.widen(value, self.dtype) for value in values), strict=True)
        return [self._evaluate(floats, part) for part in parts]

    def _evaluate(self, floats: Floats, values: Sequence[Expr]) -> Expr:
        if self.name == "clip":
            return values[0]
        if self.number is not None:
            return functions.WITH_NUMBER[self.name](floats, values[0], self.number)
        if len(values) == 1:
            return functions.UNARY[self.name](floats, values[0])
        return functions.BINARY[self.name](floats, *values)


def _of_halves(b: Builder, name: str, x: Expr, y: Expr) -> Expr:
    """A sum or a product of float16 vectors, which can stay a 32-bit qfloat until it is rounded."""
    if name == "mul":
        return b.vconv_hf_qf32(b.vmpy_qf32_hf(x, y))
    one, combine = b.splat(1.0, "float16"), b.vadd_qf32 if name == "add" else b.vsub_qf32
    even, odd = map(combine, b.halves(b.vmpy_qf32_hf(x, one)), b.halves(b.vmpy_qf32_hf(y, one)))
    return b.vconv_hf_qf32(b.vcombine(odd, even))


class Elementwise(FloatFamily[Knobs], Flat):
    name = "qfloat_elementwise"
    ops = ("add", "sub", "mul", "binary", "unary", "clip")
    tests_for_overflow = True

    def limit(self, node: Node) -> str | None:
        fn = node.fn
        exponent = _scalar(node.inputs[1]) if fn == "pow" else 1.0
        if exponent is None or not math.isfinite(exponent):
            return "a float power needs one constant exponent"
        is_approximate = fn == "log" or not (exponent.is_integer() or abs(exponent) == 0.5)
        if is_approximate and node.fusion.floats.arithmetic is Arithmetic.IEEE:
            return f"a later op needs its last bit, which the vector {fn} does not give"
        known = ("clip", *functions.UNARY, *functions.WITH_NUMBER, *functions.BINARY)
        return None if fn in known else f"no vector schedule for {fn} on floats"

    def absorb(self, node: Node, reader: Node) -> Node | None:
        if reader.op == "quantize" and not node.fusion.epilogue:
            merged = replace(node, outputs=reader.outputs)
            return merged if curves.plan(merged) else None
        return gates.absorb(node, reader)

    def plan(self, node: Node) -> Plan:
        if node.fusion.epilogue:
            return gates.plan(node)
        if node.output.quant and (quantized := curves.plan(node)):
            return quantized
        fn, operands, arithmetic = node.fn, node.inputs, node.fusion.floats.arithmetic
        alpha = float(node.attrs.alpha) if isinstance(node.attrs, UnaryAttrs) else 1.0
        number = alpha if fn in functions.WITH_NUMBER else None
        if fn == "pow":
            operands, number = operands[:1], _scalar(operands[1])
        elif fn == "div" and arithmetic is not Arithmetic.IEEE and _has_inverse(operands[1]):
            x, inverse = operands[0], 1 / np.asarray(operands[1].data, np.float32)
            if inverse.size == 1:
                fn, operands, number = "scale", [x], float(inverse.item())
            elif x.dtype == "float32":
                fn, operands = "mul", [x, constant("inverse", inverse)]
        function = Function(fn, number, node.output.dtype, clamp_of(node), arithmetic)
        return Plan(function, NO_CONSTANTS, operands, _overflow_limit(node))


def _scalar(tensor: Tensor) -> float | None:
    single = tensor.data is not None and tensor.size == 1
    return float(np.asarray(tensor.data).item()) if single else None


def _has_inverse(divisor: Tensor) -> bool:
    """Whether it is a constant whose inverses are normal float32 numbers."""
    if divisor.data is None:
        return False
    sizes = np.abs(divisor.data.astype(np.float32))
    return bool(((sizes >= 2.0**-126) & (sizes <= 2.0**126)).all())


def _overflow_limit(node: Node) -> Limit | None:
    message = node.fusion.floats.overflow
    return Limit(GREATEST_FLOAT16, message) if message else None


class Conversion(NamedTuple):
    source: str
    result: str
    arithmetic: Arithmetic
    packets: int = 24

    def start(self, b: Builder, constants: Any) -> Step:
        floats = floats_for(b, self.arithmetic)

        def step(vectors: Sequence[Expr]) -> Sequence[Expr]:
            singles = _to_float32(floats, vectors, self.source)
            if self.result == "float32":
                return singles
            pairs = zip(singles[::2], singles[1::2], strict=True)
            return [floats.narrow(b.deinterleave(*pair, 4), self.result) for pair in pairs]

        return step


class Cast(FloatFamily[Knobs], Flat):
    name = "qfloat_cast"
    ops = ("cast", "dequantize")

    def applies(self, node: Node) -> bool:
        source = node.inputs[0].dtype
        return (
            source in (_CAST_SOURCES if node.op == "cast" else FLOATS)
            and node.output.dtype in FLOATS
        )

    def absorb(self, node: Node, reader: Node) -> Node | None:
        return scaled_sums.absorb(node, reader)

    def plan(self, node: Node) -> Plan:
        if node.fusion.epilogue:
            return Plan(scaled_sums.ScaledSums(), NO_CONSTANTS, node.inputs)
        types = node.inputs[0].dtype, node.output.dtype
        conversion = Conversion(*types, node.fusion.floats.arithmetic)
        return Plan(conversion, NO_CONSTANTS, node.inputs, _overflow_limit(node))


def _to_float32(floats: Floats, vectors: Sequence[Expr], dtype: str) -> Sequence[Expr]:
    b, f = floats.b, Fixed(floats.b)
    if dtype == "float32":
        return vectors
    if dtype == "float16":
        return [part for x in vectors for part in shuffle(b, floats.widen(x, dtype), 4)]
    if dtype == "int64":
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        return [_from_long(f, *b.deinterleave(*pair, 4)) for pair in pairs]
    return [f.with_sign(f.to_float(b.vabsw(x), 0), x) for x in resize_items(b, vectors, dtype, 4)]


def _from_long(f: Fixed, low: Expr, high: Expr) -> Expr:
    signs = f.b.vasrw(high, 31)
    low = f.vsubw(f.vxor(low, signs), signs)
    upper = f.vsubw(f.vxor(high, signs), f.vmux(f.veqw(low, 0), signs, 0))
    zeros, short = f.vcl0w(upper), f.veqw(upper, 0)
    below = f.vlsrwv(f.b.vlsrw(low, 1), f.vsubw(31, zeros))
    lost = f.vmux(f.veqw(f.vaslwv(low, zeros), 0), 0, 1)
    top = f.vmux(short, low, f.vor(f.vor(f.vaslwv(upper, zeros), below), lost))
    return f.with_sign(f.to_float(top, 0, f.vsubw(32, zeros)), high)
