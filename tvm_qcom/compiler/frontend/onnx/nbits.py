"""ONNX Runtime's ops on block-quantized weights, in the domain com.microsoft."""

import numpy as np

from tvm_qcom.compiler.frontend.layers.operands import floating
from tvm_qcom.compiler.frontend.limits import LimitedBuilder
from tvm_qcom.compiler.frontend.onnx import blocks
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor, constant
from tvm_qcom.graph.block_weights import BlockValues, BlockWeights
from tvm_qcom.graph.blocks import block_dense
from tvm_qcom.graph.builder import Builder, axis_of

_WIDTHS = (2, 4, 8)
_ALLOWS_INT8 = 4
"""The ``accuracy_level`` at which the input may be rounded to int8. The lower ones name floats."""
_NO_LEVEL = (
    "a MatMulNBits names no accuracy_level, so Hexagon rounds its input to int8 in blocks of 32, "
    "as for a GGUF file. Set accuracy_level=1 in the model to keep float32"
)


def _stored(x: Tensor, what: str) -> np.ndarray:
    if x.data is None:
        raise NotImplementedError(f"its {what} are not constants")
    return x.data


def _unpacked(data: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each of the codes that are packed along the last axis, the lowest bits first."""
    if data.dtype != np.uint8:
        raise ValueError(f"its packed values are {data.dtype}, and not uint8")
    codes = data[..., None] >> np.arange(0, 8, bits, dtype="uint8") & (2**bits - 1)
    return codes.reshape(*data.shape[:-1], -1)


def _by_output(x: Tensor, what: str, outputs: int, length: int) -> np.ndarray:
    if x.size != outputs * length:
        raise ValueError(
            f"its {what} have the shape {list(x.shape)}, for {outputs} rows of {length}"
        )
    return _stored(x, what).reshape(outputs, length)


def _zero_points(x: Tensor | None, outputs: int, count: int, bits: int) -> int | np.ndarray:
    if x is None or not x.size:
        return 2 ** (bits - 1)
    if x.is_float:
        each = _by_output(x, "zero points", outputs, count).astype("float32")
    else:
        each = _unpacked(_by_output(x, "zero points", outputs, -(-count * bits // 8)), bits)
    return blocks.simplest_zero_points(each[:, :count], bits)


def _order_of_groups(groups: Tensor, depth: int, block: int) -> np.ndarray:
    """The inputs in an order that brings each block's together. ``groups`` names their blocks."""
    blocks_of_inputs = _stored(groups, "g_idx").ravel()[:depth]
    order = np.argsort(blocks_of_inputs, kind="stable")
    if not np.array_equal(blocks_of_inputs[order], np.arange(depth) // block):
        raise NotImplementedError(f"its g_idx does not give each block {block} inputs")
    return order


def _matmul(b: Builder, op: Op) -> Tensor:
    assert isinstance(b, LimitedBuilder)
    level = op.attrs.get("accuracy_level", None)
    rounds_input = level in (None, _ALLOWS_INT8)
    if level is None:
        b.notes.append(_NO_LEVEL)
    op.choice("weight_prepacked", (0,), 0)
    x, bits, bias = floating(op.x), op.choice("bits", _WIDTHS, 4), op.input(5)
    outputs, depth, block = (op.attrs[name] for name in ("N", "K", "block_size"))
    if min(outputs, depth, block) < 1 or x.shape[-1:] != (depth,):
        raise ValueError(f"N={outputs}, K={depth} and block_size={block} do not fit {x.shape}")
    if not op.inputs[1].size:  # The projection is left out.
        op.ignore(2, 3, 4)
        return b.broadcast(bias or b.constant(0, x.dtype), (*x.shape[:-1], outputs))
    count = -(-depth // block)
    codes = _unpacked(_by_output(op.inputs[1], "weights", outputs, count * block * bits // 8), bits)
    codes = codes[:, :depth]
    if (groups := op.input(4)) and groups.size:
        order = _order_of_groups(groups, depth, block)
        if (order != np.arange(depth)).any():
            x, codes = b.gather(x, b.constant(order, "int32"), -1), codes[:, order]
    scales = BlockValues(_by_output(op.inputs[2], "scales", outputs, count))
    zero_points = _zero_points(op.input(3), outputs, count, bits)
    weights = BlockWeights(np.ascontiguousarray(codes), bits, block, scales, zero_points)
    bias = bias if bias and bias.size else None
    return block_dense(b, x, blocks.one_object(weights), bias, rounds_input=rounds_input)


def _table(op: Op) -> blocks.Packed:
    """The data of a ``GatherBlockQuantized``, with one code in each item."""
    codes, scale, zero_point = op.x, op.inputs[2], op.input(3)
    for x in filter(None, (codes, scale, zero_point)):
        _stored(x, "data, scales or zero points")
    if codes.dtype not in ("int4", "uint4", "uint8") or not scale.is_float:
        raise NotImplementedError(f"its data is {codes.dtype}, and its scales are {scale.dtype}")
    bits = op.choice("bits", _WIDTHS if codes.dtype == "uint8" else (4,), 4)
    axis, block = axis_of(codes, op.attrs.get("quantize_axis", 1)), op.attrs.get("block_size", 128)
    if codes.dtype == "uint8":
        codes = constant(codes.name, _unpacked(np.asarray(codes.data), bits))
        zeros = np.full(scale.shape, 2 ** (bits - 1), "uint8")
        if zero_point:
            zeros = _unpacked(np.asarray(zero_point.data), bits)[..., : scale.shape[-1]]
        zero_point = constant("", zeros)
    table = blocks.Packed(codes, scale, zero_point, axis, block, bits, scale.dtype)
    if block < 1 or not table.has_fitting_scales:
        raise ValueError(f"its scales or zero points do not fit blocks of {block} in {codes.shape}")
    return table


def _gather(b: Builder, op: Op) -> Tensor:
    """An index outside the axis gives zeros."""
    assert isinstance(b, LimitedBuilder)
    table, indices = _table(op), op.inputs[1]
    axis = axis_of(table.codes, op.attrs.get("gather_axis", 0))
    size, later_axes = table.codes.shape[axis], len(table.codes.shape) - 1 - axis
    inside = b.clip(indices, -size, size - 1)
    rows = blocks.gathered(b, table, inside, axis) or b.gather(table.expand(b), inside, axis)
    is_inside = b.reshape(b.binary("equal", inside, indices), indices.shape + (1,) * later_axes)
    return b.select(is_inside, rows, b.constant(0, rows.dtype))


CONVERTERS: dict[str, Converter] = {"GatherBlockQuantized": _gather, "MatMulNBits": _matmul}
