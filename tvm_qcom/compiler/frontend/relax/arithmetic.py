"""Relax's elementwise ops, reductions, matrix products and normalizations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_qcom.compiler.frontend.layers import algebra, numbers, ranking, scans
from tvm_qcom.compiler.frontend.layers.operands import floating, known, quant_of
from tvm_qcom.compiler.frontend.relax.op import Converter, factors, variants
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of, inverse
from tvm_qcom.graph.definitions.elementwise import COMPARISONS

_UNARY = {
    **{fn: fn for fn in ("abs", "sign", "square", "sqrt", "rsqrt", "exp", "log", "erf")},
    **{fn: fn for fn in ("sin", "cos", "tan", "floor", "ceil", "round", "sigmoid", "tanh")},
    **{f"nn.{fn}": fn for fn in ("gelu", "gelu_tanh", "silu")},
    "negative": "neg",
}
_BINARY = {
    **{fn: fn for fn in ("add", "maximum", "minimum", *COMPARISONS)},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow"},
    "floor_divide": "floor_div",
}


def _unary(fn: str, b: Builder, _: Any, x: Tensor) -> Tensor:
    return numbers.unary(b, fn, x)


def _logical_not(b: Builder, _: Any, x: Tensor) -> Tensor:
    if x.dtype != "bool":
        raise NotImplementedError(f"it works on {x.dtype}")
    return b.unary("logical_not", x)


def _operands(b: Builder, left: Tensor | float, right: Tensor | float) -> tuple[Tensor, Tensor]:
    """Either may be a number, which takes the other's type."""
    dtype = next((x.dtype for x in (left, right) if isinstance(x, Tensor)), None)
    if dtype is None:
        raise NotImplementedError("both of its operands are numbers")
    first, second = (x if isinstance(x, Tensor) else b.constant(x, dtype) for x in (left, right))
    return first, second


def _binary(fn: str, b: Builder, _: Any, left: Tensor | float, right: Tensor | float) -> Tensor:
    return numbers.binary(b, fn, *_operands(b, left, right))


def _remainder(op: str, b: Builder, _: Any, left: Tensor | float, right: Tensor | float) -> Tensor:
    return numbers.remainder(b, *_operands(b, left, right), floored=op == "floor_mod")


def _shift(side: str, b: Builder, _: Any, left: Tensor | float, right: Tensor | float) -> Tensor:
    return numbers.shift(b, *_operands(b, left, right), left=side == "left")


def _is_finite(b: Builder, _: Any, x: Tensor) -> Tensor:
    below = b.binary("less", floating(x), math.inf)
    return b.select(below, b.binary("greater", x, -math.inf), below)


def _axes(attrs: Any, x: Tensor) -> Sequence[int]:
    return range(len(x.shape)) if attrs.axis is None else attrs.axis


def _reduce(fn: str, b: Builder, attrs: Any, x: Tensor) -> Tensor:
    return numbers.reduce(b, fn, x, _axes(attrs, x), keep=attrs.keepdims)


def _variance(b: Builder, attrs: Any, x: Tensor) -> Tensor:
    centred = b.binary("sub", x, b.reduce("mean", floating(x), _axes(attrs, x)))
    return _reduce("mean", b, attrs, b.binary("mul", centred, centred))


def _arg_reduce(fn: str, b: Builder, attrs: Any, x: Tensor) -> Tensor:
    if attrs.axis is None:
        flat = b.arg_reduce(fn, b.reshape(x, [-1]), 0, keep=False)
        return b.with_rank(flat, len(x.shape) * attrs.keepdims)
    return b.arg_reduce(fn, x, attrs.axis, keep=attrs.keepdims)


def _top_k(b: Builder, attrs: Any, x: Tensor) -> Tensor | list[Tensor]:
    count = attrs.k if attrs.k > 0 else x.shape[attrs.axis]
    values, places = ranking.top_k(b, x, count, attrs.axis, largest=bool(attrs.largest))
    places = b.cast(places, str(attrs.dtype))
    if attrs.ret_type == "both":
        return [values, places]
    return values if attrs.ret_type == "values" else places


def _sorted(b: Builder, attrs: Any, x: Tensor) -> list[Tensor]:
    return ranking.top_k(b, x, x.shape[attrs.axis], attrs.axis, largest=bool(attrs.descending))


def _scan(fn: str, b: Builder, attrs: Any, x: Tensor) -> Tensor:
    x = b.cast(b.reshape(x, [-1]) if attrs.axis is None else x, str(attrs.dtype or x.dtype))
    return scans.scan(b, fn, x, attrs.axis or 0, exclusive=bool(attrs.exclusive))


def _gamma_and_beta(b: Builder, attrs: Any, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """``scale`` and ``center`` switch them off. Most of TVM's own loop nests overlook that."""
    gamma = gamma if attrs.scale else b.constant(np.ones(gamma.shape), gamma.dtype)
    return gamma, beta if attrs.center else b.constant(np.zeros(beta.shape), beta.dtype)


def _batch_norm(b: Builder, attrs: Any, x: Tensor, *operands: Tensor) -> list[Tensor]:
    if attrs.training:
        raise NotImplementedError("it trains")
    attrs.ignore("momentum")
    gamma, beta, *statistics = operands
    moments = [*_gamma_and_beta(b, attrs, gamma, beta), *statistics]
    return [algebra.batch_norm(b, x, moments, attrs.axis, attrs.epsilon), *statistics]


def _layer_norm(b: Builder, attrs: Any, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    axes = [axis_of(x, axis) for axis in attrs.axes]
    perm = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    gamma, beta = _gamma_and_beta(b, attrs, gamma, beta)
    rows = algebra.layer_norm(b, b.transpose(x, perm), gamma, beta, attrs.epsilon)
    return b.transpose(rows, inverse(perm))


def _rms_norm(b: Builder, attrs: Any, x: Tensor, gamma: Tensor) -> Tensor:
    return algebra.rms_norm(b, x, b.cast(gamma, x.dtype), attrs.axes, attrs.epsilon)


def _instance_norm(b: Builder, attrs: Any, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    normal = algebra.standardize(b, x, attrs.axes, attrs.epsilon)
    return algebra.affine(b, normal, *_gamma_and_beta(b, attrs, gamma, beta), attrs.channel_axis)


def _group_norm(b: Builder, attrs: Any, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    channel = axis_of(x, attrs.channel_axis)
    groups = b.reshape(x, (*x.shape[:channel], attrs.num_groups, -1, *x.shape[channel + 1 :]))
    axes = [axis + (axis > channel) for axis in (axis_of(x, axis) for axis in attrs.axes)]
    normal = algebra.standardize(b, groups, [channel + 1, *axes], attrs.epsilon)
    return algebra.affine(
        b, b.reshape(normal, x.shape), *_gamma_and_beta(b, attrs, gamma, beta), channel
    )


def _attention(
    b: Builder, attrs: Any, query: Tensor, key: Tensor, value: Tensor, *bias: Tensor
) -> Tensor:
    masks = list(bias)
    (_, queries, _, features), keys = query.shape, key.shape[1]
    if attrs.window_size is not None:
        raise NotImplementedError("it has a sliding window")
    if attrs.causal_mask:
        reach = abs(keys - queries) if attrs.causal_mask == "BottomRight" else 0
        hidden = np.triu(np.full((queries, keys), -np.inf), reach + 1)
        masks.append(b.constant(hidden, query.dtype))
    scale = 1 / math.sqrt(features) if attrs.scale is None else float(attrs.scale)
    return algebra.attention(b, (query, key, value), masks, scale)


def _quantize(b: Builder, attrs: Any, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    if "int" not in str(attrs.out_dtype):
        raise NotImplementedError(f"it gives {attrs.out_dtype}")
    quant = quant_of(x, known(scale), known(zero_point), attrs.axis)
    return b.quantize(x, quant, str(attrs.out_dtype))


def _dequantize(b: Builder, attrs: Any, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    quant = quant_of(x, known(scale), known(zero_point), attrs.axis)
    return b.cast(b.dequantize(x, quant), str(attrs.out_dtype))


def _softplus(b: Builder, attrs: Any, x: Tensor) -> Tensor:
    if attrs.beta != 1 or attrs.threshold < 20:
        raise NotImplementedError("it has its own beta or threshold")
    return b.unary("softplus", x)


CONVERTERS: dict[str, Converter] = {
    **variants(_unary, _UNARY),
    **variants(_binary, _BINARY),
    **variants(_reduce, {fn: fn for fn in ("mean", "sum", "max", "min", "prod")}),
    **variants(_arg_reduce, {"argmax": "max", "argmin": "min"}),
    **variants(_remainder, {op: op for op in ("mod", "floor_mod")}),
    **variants(_shift, {"left_shift": "left", "right_shift": "right"}),
    **variants(_scan, {op: op for op in ("cumprod", "cumsum")}),
    "argsort": lambda b, attrs, x: b.cast(_sorted(b, attrs, x)[1], str(attrs.dtype)),
    "astype": lambda b, attrs, x: b.cast(x, str(attrs.dtype)),
    "clip": lambda b, _, x, low, high: b.clip(x, low, high),
    "dequantize": _dequantize,
    "einsum": lambda b, attrs, xs: algebra.einsum(b, attrs.subscripts, list(map(floating, xs))),
    "ewise_fma": lambda b, _, x, y, z: b.binary("add", b.binary("mul", floating(x), y), z),
    "isfinite": _is_finite,
    "isinf": lambda b, _, x: numbers.is_infinite(b, x),
    "isnan": lambda b, _, x: numbers.is_nan(b, x),
    "logical_not": _logical_not,
    "matmul": lambda b, attrs, x, y: algebra.matmul(b, *factors(b, attrs, x, y)),
    "nn.attention": _attention,
    "nn.attention_bias": _attention,
    "nn.batch_norm": _batch_norm,
    "nn.group_norm": _group_norm,
    "nn.instance_norm": _instance_norm,
    "nn.layer_norm": _layer_norm,
    "nn.leakyrelu": lambda b, attrs, x: b.unary("leaky_relu", floating(x), attrs.alpha),
    "nn.log_softmax": lambda b, attrs, x: algebra.log_softmax(b, x, attrs.axis),
    "nn.prelu": lambda b, attrs, x, a: b.binary("prelu", x, algebra.along(b, a, x, attrs.axis)),
    "nn.relu": lambda b, _, x: b.clip(x, 0),
    "nn.rms_norm": _rms_norm,
    "nn.softmax": lambda b, attrs, x: algebra.softmax(b, x, attrs.axis),
    "nn.softplus": _softplus,
    "quantize": _quantize,
    "sort": lambda b, attrs, x: _sorted(b, attrs, x)[0],
    "topk": _top_k,
    "variance": _variance,
}
