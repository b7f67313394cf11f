"""Bounds, known at compile time, on the magnitude of each float tensor's values.

A finite bound says that the tensor holds no infinity and no NaN, and that the op which makes it
cannot overflow on the way. Such an op needs nothing but plain qfloat. ``UNKNOWN`` says nothing.
Bounds are loose: a product's is the worst that its weights allow.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvm_qcom.graph import Node, Tensor, fixed_point
from tvm_qcom.graph.attributes import (
    AxisAttrs,
    BlockAttrs,
    MatmulAttrs,
    NormAttrs,
    PadAttrs,
    PoolAttrs,
    RecurrentAttrs,
    RmsNormAttrs,
    ScatterAttrs,
    SoftmaxAttrs,
    UnaryAttrs,
)
from tvm_qcom.graph.cells import CELLS, CellMath, Step
from tvm_qcom.graph.traits import Values

UNKNOWN = math.inf
SAFE = 2.0**126
"""Below this, the rounding errors that the bounds leave out cannot carry a float32 out of range."""
_TINY = 2.0**-100
"""An epsilon below this may be lost, which leaves a division by zero."""
_SAMPLE_GAIN = 2.0
"""The magnitudes of a sample's weights add up to less. A bicubic one's can reach 1.9."""

_UNARY: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("abs", "neg", "silu", "gelu", "gelu_tanh", "hard_swish"), lambda x, _: x),
    **dict.fromkeys(("sign", "sin", "cos", "erf", "tanh", "sigmoid"), lambda x, _: 1.0),
    **dict.fromkeys(("floor", "ceil", "round", "softplus"), lambda x, _: x + 1),
    "square": lambda x, _: x * x,
    "exp": lambda x, _: math.exp(min(x, 100)),
    "leaky_relu": lambda x, alpha: x * max(1, abs(alpha)),
    "elu": lambda x, alpha: max(x, abs(alpha)),
}
"""From the operand's bound and alpha. The others have poles, or negative numbers make them NaN."""

_BINARY: dict[str, Callable[[float, float], float]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x + y,
    "mul": lambda x, y: x * y,
    "maximum": max,
    "minimum": max,
    "prelu": lambda x, slope: x * max(1, slope),
    "squared_difference": lambda x, y: (x + y) * (x + y),
}


def of_source(tensor: Tensor) -> float:
    """The bound of a constant, an input or an integer tensor, in stored values."""
    if tensor.data is not None and tensor.size:
        ends = float(tensor.data.min()), float(tensor.data.max())
    elif tensor.size:
        ends = fixed_point.limits(tensor.dtype)
    else:
        return 0.0
    return _largest(*ends)


def of_result(node: Node, inputs: Sequence[float]) -> float:
    """The bound of a node's float result before its clamp, from those of its inputs."""
    if node.op in ("grid_sample", "roi_align"):  # Their kernels take any coordinates.
        return _in_range(inputs[0] * _SAMPLE_GAIN)
    if UNKNOWN in inputs:
        return UNKNOWN
    bound = _of_finite(node, inputs)
    is_copy = node.op_def.keeps_values or node.op == "cast"
    return bound if bound < SAFE or is_copy else UNKNOWN


def clamped(node: Node, bound: float) -> float:
    """The bound after the node's clamp, which does not remove a NaN."""
    if not node.clamp or bound == UNKNOWN:
        return bound
    return _largest(*np.clip([-bound, bound], *node.clamp))


def weights_by_output(node: Node) -> np.ndarray:
    """The magnitudes of a product's constant weights: a row for each sum, in the sum's order."""
    weights = np.abs(np.asarray(node.inputs[1].data))
    if not isinstance(node.attrs, MatmulAttrs):
        return weights.reshape(len(weights), -1)
    weights = weights if node.attrs.transpose_b else weights.swapaxes(-1, -2)
    return weights.reshape(-1, weights.shape[-1])


def depth(node: Node) -> int:
    """The number of products in each of a product's sums."""
    x, weights = node.inputs[:2]
    return x.shape[-1] if node.op == "batch_matmul" else math.prod(weights.shape[1:])


def _largest(*numbers: float) -> float:
    return UNKNOWN if any(map(math.isnan, numbers)) else float(max(map(abs, numbers)))


def _of_finite(node: Node, inputs: Sequence[float]) -> float:
    op, x = node.op_def, inputs[0]
    if op.is_product:
        return _of_product(node, inputs)
    if isinstance(node.attrs, BlockAttrs):
        weights = node.attrs.weights
        is_product = node.op == "block_dense"
        return x * weights.shape[1] * weights.largest + inputs[1] if is_product else weights.largest
    if isinstance(node.attrs, RecurrentAttrs):
        return _of_recurrence(node, node.attrs, inputs)
    if isinstance(node.attrs, ScatterAttrs):
        count, new = node.inputs[1].shape[1], inputs[2]
        return {"add": x + count * new, "mul": UNKNOWN}.get(node.attrs.reduction, max(x, new))
    if node.op == "resample":
        return x * node.inputs[2].shape[0] * inputs[2]
    if node.op == "rotate":
        return x * max(inputs[1] + inputs[2], 1.0)
    if op.keeps_values or node.op == "resize":
        data = [bound for place, bound in enumerate(inputs) if place not in op.selectors]
        return _largest(*data, node.attrs.value if isinstance(node.attrs, PadAttrs) else 0)
    if op.values is Values.CONVERTED:
        return _of_conversion(node, inputs)
    if isinstance(node.attrs, UnaryAttrs):
        return _UNARY[node.fn](x, node.attrs.alpha) if node.fn in _UNARY else UNKNOWN
    if op.is_elementwise:
        return _of_pair(node, *inputs)
    return _of_many(node, inputs)


def _of_product(node: Node, inputs: Sequence[float]) -> float:
    x, weights, *bias = inputs
    gain = depth(node) * weights
    if node.inputs[1].data is not None and node.inputs[1].size:
        gain = float(weights_by_output(node).sum(1, np.float64).max())
    return x * gain + sum(bias)


def _in_range(bound: float) -> float:
    return bound if bound < SAFE else UNKNOWN


_CELL_BOUNDS: CellMath[float] = CellMath(
    number=abs,
    add=lambda x, y: _in_range(x + y),
    sub=lambda x, y: _in_range(x + y),
    mul=lambda x, y: _in_range(x * y),
    clip=lambda x, low, high: min(x, max(-low, high)) if x < UNKNOWN else x,
    unary=lambda fn, x: _UNARY[fn](x, 1.0) if x < UNKNOWN else x,
)


def _of_recurrence(node: Node, attrs: RecurrentAttrs, inputs: Sequence[float]) -> float:
    """Run the cell on bounds, for all its steps. An LSTM's cell may grow by one in each."""
    x, weights, offsets, peepholes, initial = inputs
    cell, (_, _, steps, _, size) = CELLS[attrs.cell], node.inputs[0].shape
    state, greatest = [initial] * cell.slots, initial
    for phase in cell.phases * steps:
        sums = dict.fromkeys(phase.gates, _in_range(state[phase.slot] * size * weights + offsets))
        products = dict.fromkeys(phase.gates, x)
        state = phase.update(Step(attrs, _CELL_BOUNDS, products, sums, state, lambda _: peepholes))
        greatest = max(greatest, *state)
    return greatest


def _of_conversion(node: Node, inputs: Sequence[float]) -> float:
    source = node.inputs[0]
    if node.op == "table":
        return inputs[1]
    if node.op == "dequantize":
        return float((inputs[0] + np.abs(source.zero_points).max()) * np.abs(source.scales).max())
    return inputs[0]


def _of_pair(node: Node, x: float, y: float) -> float:
    if node.fn in _BINARY:
        return _BINARY[node.fn](x, y)
    second = node.inputs[1].data
    if node.fn == "div" and second is not None and second.size and second.all():
        return x / float(np.abs(second).min())
    if node.fn == "pow" and second is not None and np.isin(second, range(8)).all():
        return max(x, 1.0) ** int(second.max(initial=0))
    return UNKNOWN


def _of_many(node: Node, inputs: Sequence[float]) -> float:
    """For the ops that combine a window, a row or some axes. Their sums must stay in range."""
    (x, *others), source = inputs, node.inputs[0]
    if isinstance(node.attrs, NormAttrs):
        length = source.shape[-1]
        floor = node.attrs.floor if isinstance(node.attrs, RmsNormAttrs) else 0
        is_defined = max(node.attrs.epsilon, floor) > _TINY and length * 4 * x * x < SAFE
        return math.sqrt(length) * others[0] + sum(others[1:]) if is_defined else UNKNOWN
    if isinstance(node.attrs, SoftmaxAttrs):
        return 1.0 if 2 * x * max(abs(node.attrs.beta), 1) < SAFE else UNKNOWN
    if isinstance(node.attrs, PoolAttrs):
        return x if x * math.prod(node.attrs.window) < SAFE else UNKNOWN
    if node.fn == "cumsum":
        return x * source.shape[node.attrs_as(AxisAttrs).axis]
    if node.op != "reduce" or not source.size:
        return UNKNOWN
    count = source.size // node.output.size
    if node.fn == "prod":
        return 1.0 if x <= 1 else UNKNOWN
    if node.fn == "mean":
        return x if x * count < SAFE else UNKNOWN
    return x * count if node.fn == "sum" else x
