"""A quantized mul on 16-bit lanes, in about eight packets for 128 outputs.

The magnitudes of both operands are bytes, so their product fits a halfword. Scaling it is a
function of that halfword's two bytes, and nearly always one of the ``linear_forms``: ``vdmpy``
multiplies both by one digit each. The sign is restored on the result's bytes.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node, fixed_point
from tvm_qcom.graph.arithmetic import mul_multiplier, pairwise_rounding
from tvm_qcom.graph.attributes import Rounding
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise import linear_forms
from tvm_qcom.schedules.hexagon.elementwise.linear_forms import BYTES, Form, Loaded
from tvm_qcom.schedules.hexagon.lanes import unsigned_bytes
from tvm_qcom.schedules.hexagon.requantize import FromMagnitudes, Stored, splats

_LARGEST = 255
"""Any greater magnitude saturates the output as this one does."""


class Magnitudes(NamedTuple):
    """The shape of the computation. Its numbers are data, so that layers share a kernel."""

    signed: tuple[bool, ...]
    """Whether each operand is int8."""
    negatives: tuple[bool, ...]
    """Whether each has values below its zero point."""
    levels: int
    result: FromMagnitudes

    @classmethod
    def plan(cls, node: Node) -> tuple["Magnitudes", np.ndarray] | None:
        """The steps and their constant vectors, or None if no such form is exact."""
        if node.op != "mul":
            return None
        zero_points = [x.zero_point - fixed_point.limits(x.dtype)[0] for x in node.inputs]
        negatives = tuple(bool(point) for point in zero_points)
        if not (form := _search(mul_multiplier(node), pairwise_rounding(node), any(negatives))):
            return None
        result, last = FromMagnitudes.plan(Stored.of(node))
        signed = tuple(x.dtype == "int8" for x in node.inputs)
        constants = [form.constants(), splats(np.array(zero_points, np.uint8)), last]
        return cls(signed, negatives, len(form.digits), result), np.concatenate(constants)

    def load(self, b: Builder, buffer: tirx.Buffer, offset: Expr) -> Loaded:
        return Loaded.at(b, buffer, offset, self.levels, 2 + self.result.constants)

    def apply(self, b: Builder, x: Expr, y: Expr, form: Loaded) -> Expr:
        sizes, is_negative = [], None
        for i, operand in enumerate((x, y)):
            value, zero_point = unsigned_bytes(b, operand, self.signed[i]), form.others[i]
            sizes.append(b.vabsdiffub(value, zero_point) if self.negatives[i] else value)
            if self.negatives[i] and is_negative is None:
                is_negative = b.vgtub(zero_point, value)
            elif self.negatives[i]:
                is_negative = b.vgtub_xor(is_negative, zero_point, value)
        halves = b.halves(b.vmpyubv(*sizes))

        def products(digits: Expr) -> Sequence[Expr]:
            return [b.vdmpybus(half, digits) for half in halves]

        scaled = form.evaluate(b, products, "uint8")
        return self.result.apply(b, scaled, is_negative, form.others[2:])


@functools.lru_cache(maxsize=256)
def _search(multiplier: float, rounding: Rounding, has_negatives: bool) -> Form | None:
    """The form that scales a product, from its low byte and its high byte."""
    products = 256 * BYTES[:, None] + BYTES
    table = fixed_point.multiply(products, multiplier, rounding).clip(max=_LARGEST)
    negated = fixed_point.multiply(-products, multiplier, rounding).clip(min=-_LARGEST)
    if has_negatives and (negated != -table).any():  # Some exact half is rounded up.
        return None
    form = linear_forms.fit(table.astype(np.int64), (256 * multiplier, multiplier), (0, _LARGEST))
    return form and form._replace(digits=[(low, high) for high, low in form.digits])
