"""Constants that stay bytes on the GPU."""

import numpy as np
from tvm import tirx

from tvm_qcom.graph import constant
from tvm_qcom.graph.levels import Bytes
from tvm_qcom.schedules.adreno.builder import Expr
from tvm_qcom.schedules.adreno.layout import Plain
from tvm_qcom.schedules.adreno.program import TensorKernel
from tvm_qcom.schedules.adreno.view import View

SIGN_BIT = 0x80
"""Flipping it turns an unsigned byte into the signed one that is 128 less."""


class ByteTable(View):
    """A constant that a kernel reads as floats from a plain buffer of bytes, such as embeddings.

    Its scales may run along its first axis.
    """

    def __init__(self, k: TensorKernel, stored: Bytes) -> None:
        tensor, layout = constant("", stored.data), Plain("uint8")
        super().__init__(k, k.program.read(tensor, layout), layout, tensor.shape)
        pairs = np.stack(np.broadcast_arrays(stored.scales, stored.zero_points), axis=-1)
        self._pairs = k.table(pairs.astype("float32"))
        self._share = k.size(tensor.size // len(pairs))

    def item(self, index: Expr, dtype: str = "float32") -> Expr:
        pair = self.k.let(2 * tirx.truncdiv(index, self._share), "pair")
        scale, zero_point = self._pairs.item(pair), self._pairs.item(pair + 1)
        return (super().item(index) - zero_point) * scale
