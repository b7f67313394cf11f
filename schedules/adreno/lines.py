"""Work-items for an op that works along the middle axis of a plain ``[outer, size, inner]`` tensor.

A *line* is the values along that axis. Neighbouring work-items take neighbouring lines.
"""

from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.adreno.builder import Expr
from tvm_qcom.schedules.adreno.program import TensorKernel
from tvm_qcom.schedules.adreno.view import View


class Lines:
    """Launches ``count`` work-items for each line. This one is number ``index`` of its line."""

    def __init__(self, k: TensorKernel, outer: int, count: int, inner: int) -> None:
        self.k, self.inner = k, k.size(inner)
        item, _, _ = k.grid(outer * count * inner, 1, 1)
        rest, self.across = k.divide(item, self.inner)
        self.batch, self.index = k.divide(rest, k.size(count))

    def read(self, tensor: Tensor, size: int) -> "Line":
        """This work-item's line of a tensor whose lines have that size."""
        return Line(self, self.k.input(tensor, self.k.program.plain(tensor)), size)

    def write(self, tensor: Tensor, size: int) -> "Line":
        return Line(self, self.k.output(tensor, self.k.program.plain(tensor)), size)


class Line:
    def __init__(self, lines: Lines, view: View, size: int) -> None:
        k = lines.k
        self.view, self.stride, self.size = view, lines.inner, k.size(size)
        self.start = k.let(lines.batch * self.size * self.stride + lines.across, "line")

    def __getitem__(self, place: Expr) -> Expr:
        value = self.view.item(self.start + place * self.stride, self.view.layout.dtype)
        return self.view.k.let(value)

    def __setitem__(self, place: Expr, value: Expr) -> None:
        self.view.set_item(self.start + place * self.stride, value)
