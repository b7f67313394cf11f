"""Everything that a depthwise kernel is made from, and the sizes that follow from it."""

from dataclasses import dataclass
from typing import NamedTuple

from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry
from tvm_qcom.schedules.hexagon.epilogue import Epilogue
from tvm_qcom.schedules.hexagon.layout import CHUNK, pixels_per_group
from tvm_qcom.schedules.sizes import ceil_div


@dataclass(frozen=True)
class Knobs:
    """``tile`` groups of pixels are computed together, from a band of at most ``scratch_kib``."""

    tile: int
    scratch_kib: int = 64
    prefetch: bool = True


class Spec(NamedTuple):
    """A *column* is ``fold`` pixels, in ``pitch`` bytes. An input row has ``width`` columns.

    An output row has ``groups`` of columns that fill whole vectors. ``pieces`` signed bytes add up
    to one weight. The padding above the image is data, so that bands of it share a kernel.
    """

    shape: Geometry
    signed: bool
    fold: int
    pitch: int
    width: int
    groups: int
    pieces: int
    epilogue: Epilogue
    knobs: Knobs
    threads: int

    @property
    def quads(self) -> int:
        """How many sets of four rows cover a window."""
        return ceil_div(self.shape.window[0], 4)

    @property
    def rows(self) -> int:
        """How many output rows those serve: a *strip*. Each thread is to have one."""
        shape = self.shape
        spare = 4 * self.quads - shape.window[0] if shape.dilation[0] == 1 else 0
        share = ceil_div(shape.images * shape.output_size[0], self.threads)
        return min(spare // shape.strides[0] + 1, shape.output_size[0], max(share, 2))

    @property
    def group(self) -> int:
        """How many columns a group has."""
        return pixels_per_group(self.pitch)

    @property
    def phases(self) -> int:
        """How many vectors a group has."""
        return self.group * self.pitch // VECTOR

    @property
    def planes(self) -> int:
        """With two, a line's columns take turns in holding the even pixels and the odd ones."""
        return self.shape.strides[1] if self.fold > 1 else 1

    @property
    def margin(self) -> int:
        """The columns of a line that come before the image."""
        return ceil_div(self.shape.padding[1], self.fold * self.planes) * self.planes

    def tap(self, x: int) -> tuple[int, int]:
        """The column that the first output reads for a window's ``x``, and the pixel within it."""
        pixel, plane = divmod(x * self.shape.dilation[1] - self.shape.padding[1], self.planes)
        column, within = divmod(pixel, self.fold)
        return self.margin + column * self.planes + plane, within

    def reach(self, outputs: int) -> int:
        """The columns of a line that so many columns of output read."""
        taps = map(self.tap, range(self.shape.window[1]))
        last = max(column + self.planes * bool(within) for column, within in taps)
        return (outputs - 1) * self.shape.strides[1] + last + 1

    @property
    def columns(self) -> int:
        """The vectors that each chunk has in a line."""
        return max(self.reach(self.groups * self.group), self.margin + self.width)

    @property
    def line(self) -> int:
        """The vectors of four interleaved rows."""
        return self.columns * self.pitch // CHUNK
