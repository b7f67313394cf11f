"""Rewrites ``MatMulNBits`` nodes, so that ONNX Runtime computes what they are defined to.

- ``accuracy_level`` lets it round the input to 8 bits, which is off by more than a device may be.
- With a ``g_idx``, its CPU kernel (1.32) takes packed zero points for 8. It reads float ones.
"""

import numpy as np
import onnx
from onnx import numpy_helper

from tvm_qcom.tools.verify.exact_sums import graphs_in

_SCALES, _ZERO_POINTS, _G_IDX = 2, 3, 4


def make_block_products_exact(model: onnx.ModelProto) -> None:
    """Change the model in place. Every tensor keeps its name and type."""
    for graph in graphs_in(model.graph):
        for node in (node for node in graph.node if node.op_type == "MatMulNBits"):
            for attribute in node.attribute:
                if attribute.name == "accuracy_level":
                    attribute.i = 0
            if len(node.input) > _G_IDX and node.input[_G_IDX]:
                _unpack_zero_points(node, graph)


def _unpack_zero_points(node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    if not {node.input[_SCALES], node.input[_ZERO_POINTS]} <= stored.keys():
        return
    scales, packed = (numpy_helper.to_array(stored[node.input[i]]) for i in (_SCALES, _ZERO_POINTS))
    sizes = {attribute.name: attribute.i for attribute in node.attribute}
    if packed.dtype != np.uint8 or sizes.get("bits", 4) != 4 or not packed.size:
        return
    nibbles = np.stack([packed & 0xF, packed >> 4], -1).reshape(sizes["N"], -1)
    zero_points = nibbles[:, : scales.size // sizes["N"]].astype(scales.dtype)
    node.input[_ZERO_POINTS] = name = f"{node.output[0]}:zero points"
    graph.initializer.append(numpy_helper.from_array(zero_points, name))
