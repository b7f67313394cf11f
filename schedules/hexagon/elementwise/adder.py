"""A quantized add or sub on 16-bit lanes, in about six packets for 128 outputs.

LiteRT rounds three times, but its result is nearly always one of the ``linear_forms``. ``vmpa``
multiplies both operands by one digit each.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, Quant, Tensor
from tvm_qcom.graph.arithmetic import combine, pairwise_rounding
from tvm_qcom.graph.attributes import Bounds, RescaleAttrs
from tvm_qcom.graph.fixed_point import limits
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise import linear_forms
from tvm_qcom.schedules.hexagon.elementwise.linear_forms import BYTES, Form, Loaded
from tvm_qcom.schedules.hexagon.lanes import unsigned_bytes
from tvm_qcom.schedules.hexagon.requantize import Clamp, Stored


class Adder(NamedTuple):
    """The shape of the computation. Its numbers are data, so that layers share a kernel."""

    signed: tuple[bool, bool]
    levels: int
    clamp: Clamp

    @classmethod
    def plan(cls, node: Node) -> tuple["Adder", np.ndarray] | None:
        """The steps and their constant vectors, or None if no such form is exact."""
        if node.op not in ("add", "sub") or pairwise_rounding(node) != "twice":
            return None
        first, second = node.inputs
        return cls.plan_for(node.op, first, second, node.output, node.clamp)

    @classmethod
    def plan_for(
        cls, op: str, x: Tensor, y: Tensor, output: Tensor, bounds: Bounds | None
    ) -> tuple["Adder", np.ndarray] | None:
        """As ``plan``, for an "add" or "sub" that is not a node of its own."""
        stored = Stored.within(output, bounds)
        types = tuple((tensor.dtype, tensor.quant) for tensor in (x, y, output))
        if not (form := _search(op, types, (stored.low, stored.high))):
            return None
        clamp, ends = Clamp.plan(stored)
        adder = cls((x.dtype == "int8", y.dtype == "int8"), len(form.digits), clamp)
        return adder, np.concatenate([form.constants(), ends])

    @property
    def constants(self) -> int:
        return linear_forms.constant_count(self.levels) + self.clamp.constants

    def load(self, b: Builder, buffer: tirx.Buffer, offset: Expr) -> Loaded:
        return Loaded.at(b, buffer, offset, self.levels, self.clamp.constants)

    def apply(self, b: Builder, x: Expr, y: Expr, form: Loaded) -> Expr:
        x, y = (unsigned_bytes(b, *operand) for operand in zip((x, y), self.signed, strict=True))
        operands = b.vcombine(y, x)
        sums = form.evaluate(b, lambda by: b.halves(b.vmpabus(operands, by)), self.clamp.dtype)
        return self.clamp.apply(b, sums, form.others)


@functools.lru_cache(maxsize=256)
def _search(
    op: str, tensors: tuple[tuple[str, Quant | None], ...], ends: tuple[int, int]
) -> Form | None:
    """The form with the fewest levels that gives LiteRT's result for every pair of bytes."""
    a, b, output = (Tensor("", (), *tensor) for tensor in tensors)
    node = Node(op, [a, b], [replace(output)], RescaleAttrs(clamp=ends))
    table = combine(node, BYTES[:, None] + limits(a.dtype)[0], BYTES + limits(b.dtype)[0])
    table = table.astype(np.int64)
    ratios = a.scale / output.scale, (-1 if op == "sub" else 1) * b.scale / output.scale
    return linear_forms.fit(table, ratios, ends)
