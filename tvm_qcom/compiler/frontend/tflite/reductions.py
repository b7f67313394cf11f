"""Reductions, softmax and the normalizations."""

from typing import Any

import numpy as np
from tvm import te

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.layers import algebra, scans
from tvm_qcom.compiler.frontend.tflite import lookups
from tvm_qcom.compiler.frontend.tflite.op import Op, converts, is_quantized
from tvm_qcom.graph import Tensor, transcendental
from tvm_qcom.graph.builder import axis_of
from tvm_qcom.graph.definitions.scope import pointwise, reduce_rows, wide
from tvm_qcom.graph.fixed_point import rescale

_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_PROD": "prod", "REDUCE_MAX": "max"}
_REDUCTIONS |= {"REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


@converts(*_REDUCTIONS)
def _reduce(op: Op) -> Tensor:
    fn, x, keep = _REDUCTIONS[op.kind], op.x, bool(op.options("Reducer").KeepDims())
    axes = sorted({axis_of(x, axis) for axis in op.numbers(1) if x.shape})
    if fn in ("max", "min") or not is_quantized(x):
        return op.reduce(fn, x, axes, keep=keep)
    if fn == "prod":
        op.in_float()
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    return op.emit("reduce", [x], op.result(shape), fn=fn, axes=tuple(axes))


@converts("ARG_MAX", "ARG_MIN")
def _arg_reduce(op: Op) -> Tensor:
    op.accept_options("output_type")  # It repeats the output's type.
    x = op.cast(op.x, "uint8") if op.x.dtype == "bool" else op.x
    axis = axis_of(x, op.numbers(1)[0])
    output = op.tensor(x.shape[:axis] + x.shape[axis + 1 :], op.out.dtype)
    return op.emit("arg_reduce", [x], output, fn=op.kind.removeprefix("ARG_").lower(), axis=axis)


@converts("CUMSUM")
def _cumsum(op: Op) -> Tensor:
    if is_quantized(op.x):
        raise NotImplementedError("its values are quantized")
    options = op.options("Cumsum")
    exclusive, reverse = bool(options.Exclusive()), bool(options.Reverse())
    return scans.scan(op, "cumsum", op.x, op.numbers(1)[0], exclusive=exclusive, reverse=reverse)


@converts("BUCKETIZE")
def _bucketize(op: Op) -> Tensor:
    """Counts the boundaries that each value is not below."""
    options = op.options("Bucketize")
    boundaries = [options.Boundaries(index) for index in range(options.BoundariesLength())]
    if not boundaries or boundaries != sorted(boundaries):
        raise ValueError("its boundaries do not rise")
    x = op.reshape(op.x if op.x.is_float else op.cast(op.x, "float32"), (*op.x.shape, 1))
    below = op.binary("less", x, op.constant(boundaries, x.dtype))
    return op.reduce("sum", op.cast(op.unary("logical_not", below), "int32"), [-1], keep=False)


def _softmax_16(op: Op, beta: float) -> Tensor:
    """The exponential over [-10, 0] and the reciprocal over [1, 2] both come from tables."""
    step = 2 / 65536
    return op.emit(
        "table_softmax",
        [op.x],
        op.result(op.x.shape),
        powers=lookups.interpolated(np.exp, -10, 0, step, np.float64),
        inverses=lookups.interpolated(lambda x: 1 / (1 + x), 0, 1, step, np.float64),
        positions_per_level=op.x.scale * beta / (10 / 65535),
    )


@converts("SOFTMAX")
def _softmax(op: Op) -> Tensor:
    beta = op.options("Softmax").Beta()
    if not op.x.shape:
        raise ValueError("it is given a scalar")
    if op.x.dtype == op.out.dtype == "int16" and beta >= 0:
        return _softmax_16(op, beta)
    return op.emit("softmax", [op.x], op.result(op.x.shape), beta=beta)


@converts("LOG_SOFTMAX")
def _log_softmax(op: Op) -> Tensor:
    op.in_float(steps=1)
    return op.stored(algebra.log_softmax(op, op.real(op.x), -1), op.out)


@converts("L2_NORMALIZATION")
def _l2_normalization(op: Op) -> Tensor:
    x, zero_point, middle = op.x, op.x.zero_point, 128 * (op.x.dtype == "uint8")
    if not x.shape:
        raise ValueError("it is given a scalar")
    if x.itemsize > 1:
        x = op.real(x)
        length = op.unary("sqrt", op.reduce("sum", op.unary("square", x), [-1]))
        return op.stored(op.binary("div", x, op.clip(length, 1e-6)), op.out)

    def element(value: Any, mantissa: Any, shift: Any) -> Any:
        centred = wide(value) - zero_point
        steps = (
            rescale(centred << 7, mantissa, shift)
            if middle
            else rescale(centred, mantissa, shift + 7)
        )
        return (te.max(te.min(steps, 127), -128) + middle).astype(x.dtype)

    def compute(values: Any) -> Any:
        squares = reduce_rows(
            te.sum, lambda v: (wide(v) - zero_point) * (wide(v) - zero_point), values
        )
        return pointwise(element, values, *transcendental.inverse_sqrt(squares, pointwise))

    return op.custom([x], [op.result(x.shape)], compute)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(op: Op) -> Tensor:
    """The sums over neighbouring channels are a product with a band matrix."""
    options, x = op.options("LocalResponseNormalization"), op.real(op.x)
    band = op.tensor(x.shape[-1:] * 2, "float32")
    limits.check_positions(op.name, band.size)
    channels = np.arange(band.shape[0])
    near = np.abs(channels[:, None] - channels) <= options.Radius()
    weights = op.constant(near * options.Alpha(), "float32")
    bias = op.constant(np.full(channels.size, options.Bias()), "float32")
    sums = algebra.dense(op, op.unary("square", x), weights, bias)
    return op.binary("mul", x, op.binary("pow", sums, -options.Beta()))
