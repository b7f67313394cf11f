"""Sums of pixels times weights, which the kernels that sample or filter an image share."""

from collections.abc import Iterable

from tvm_qcom.graph import Node
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import Expr
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Floats
from tvm_qcom.schedules.hexagon.qfloat.family import FloatFamily
from tvm_qcom.schedules.hexagon.qfloat.specials import WithSpecials


class SamplingFamily(FloatFamily[NoKnobs]):
    """Takes float32 images. Importers widen float16 ones, whose positions would be too coarse."""

    takes_float16 = False

    def applies(self, node: Node) -> bool:
        return node.output.dtype == "float32"


def weighted(floats: Floats, pixels: Expr, weights: Expr) -> Expr:
    """A qfloat product. With a weight of zero it is zero, even for an infinity or a NaN."""
    b = floats.b
    if isinstance(floats, WithSpecials):
        pixels = b.vmux(b.veqw(floats.f.magnitude(weights), b.splat(0)), b.splat(0), pixels)
    return floats.product(pixels, weights)


def weighted_sum(floats: Floats, terms: Iterable[tuple[Expr, Expr]], start: Expr = None) -> Expr:
    """The sum of ``start`` and of pixels times weights. It is IEEE, so a loop may carry it."""
    total = None
    for pixels, weights in terms:
        product = weighted(floats, pixels, weights)
        total = product if total is None else floats.join(total, product)
    return floats.ieee(total if start is None else floats.plus(total, start))
