"""Makes the ops on block-quantized weights: the product ``block_dense``, and ``block_gather``.

The weights are an attribute of the node, and no tensor. So no pass can expand them to floats, and
the float analyses never scan them. Both ops work in float32.
"""

import numpy as np

from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.ir import Tensor


def block_dense(
    b: Builder,
    x: Tensor,
    weights: BlockWeights,
    bias: Tensor | None = None,
    *,
    rounds_input: bool = False,
) -> Tensor:
    """``x @ weights.T + bias``, from [..., K] to [..., N], in the type of ``x``.

    With ``rounds_input``, a schedule may round ``x`` to int8 in blocks of 32, as llama.cpp does.
    """
    outputs, depth = weights.shape
    if not x.is_float or x.shape[-1:] != (depth,):
        raise ValueError(f"it multiplies {x.dtype}{list(x.shape)} by {outputs} rows of {depth}")
    if bias and bias.shape != (outputs,):
        raise ValueError(f"its bias has shape {bias.shape}, and it has {outputs} outputs")
    shape = (*x.shape[:-1], outputs)
    if not x.size:
        return b.constant(np.zeros(shape), x.dtype)
    bias = bias or b.constant(np.zeros(outputs), "float32")
    operands = [b.cast(x, "float32"), b.cast(bias, "float32")]
    y = b.tensor(shape, "float32")
    b.emit("block_dense", operands, y, weights=weights, rounds_input=rounds_input)
    return b.cast(y, x.dtype)


def block_gather(b: Builder, weights: BlockWeights, indices: Tensor) -> Tensor:
    """The rows at some indices, as float32 [..., K]. Negative indices count from the end."""
    rows, depth = weights.shape
    if "int" not in indices.dtype:
        raise ValueError(f"its indices are {indices.dtype}")
    if indices.data is not None and ((indices.data < -rows) | (indices.data >= rows)).any():
        raise ValueError(f"an index is outside an axis of {rows}")
    shape = (*indices.shape, depth)
    if not indices.size:
        return b.constant(np.zeros(shape), "float32")
    if indices.itemsize < 4:
        indices = b.cast(indices, "int32")
    return b.emit("block_gather", [indices], b.tensor(shape, "float32"), weights=weights)
