"""Rotary position embeddings."""

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import RotateAttrs
from tvm_qcom.graph.builder import Builder


def rotate(b: Builder, x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turn pairs of channels by the angles whose cosines and sines are given, for each pair.

    Those broadcast against ``x``. Pairs are neighbours if ``interleaved``, and otherwise one from
    each half of the channels that are turned. Any later channels stay as they are.
    """
    pairs = cos.shape[-1]
    if 2 * pairs > x.shape[-1]:
        raise ValueError(f"{pairs} pairs of channels do not fit heads of {x.shape[-1]}")
    if not (pairs and x.size):
        return x
    tables = [b.with_rank(b.cast(table, x.dtype), len(x.shape)) for table in (cos, sin)]
    y = b.tensor(x.shape, x.dtype)
    node = Node("rotate", [x, *tables], [y], RotateAttrs(interleaved=interleaved), b.name)
    if not node.op_def.fits(node):
        raise ValueError(f"angles of shape {cos.shape} do not fit heads of shape {x.shape}")
    return b.append(node)
