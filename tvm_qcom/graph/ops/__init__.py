"""The table of ops. Adding an op means adding one entry: see docs/contributing.md.

An op on tensors that have a ``quant`` is an integer op, with the arithmetic of LiteRT's reference
kernels. An integer tensor without one has scale 1 and zero point 0. A bias is always there, as
int32 for integer ops, and an int32 output without a ``quant`` holds the raw sums.
"""

from tvm_qcom.graph.ops import elementwise, movement, products, reductions, special
from tvm_qcom.graph.ops.op_def import OpDef

_KINDS = (products, elementwise, reductions, movement, special)
OPS: dict[str, OpDef] = {op.name: op for kind in _KINDS for op in kind.TABLE}
