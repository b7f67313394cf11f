"""Everything that a convolution's kernel is made from."""

from typing import NamedTuple

from tvm_qcom.schedules.hexagon.conv.geometry import Blocks
from tvm_qcom.schedules.hexagon.conv.products import Reduction
from tvm_qcom.schedules.hexagon.epilogue import Epilogue
from tvm_qcom.schedules.hexagon.layout import CHUNK


class Spec(NamedTuple):
    """``reads`` names the buffers, among which are those that only some kernels need:

    starts       each group's first input pixel and first sum, from ``source.starts``
    sums         the sum of each window's inputs
    sum_lane     the control with which ``vrdelta`` copies the lane of sums to all
    firsts       each block's first input channel, in a grouped convolution
    zero_points  the weights' zero point for each channel
    tail         the weights of the last ``tail`` channels
    residual     what the epilogue adds
    places       where each group's outputs go, from ``redirect``

    A task is a block of channels for one of ``bands`` runs of tiles; a tile is ``tile`` groups.
    ``streams`` has the name and size of each buffer of which a band prefetches its share.
    ``pooled`` comes from ``source.pooled``.
    """

    reads: tuple[str, ...]
    signed: bool
    pitch: int
    stride: int
    reduction: Reduction
    words: int
    matrices: int
    blocks: Blocks
    tail: int
    epilogue: Epilogue
    tile: int
    bands: int
    weights_outer: bool
    prefetch: bool
    streams: tuple[tuple[str, int], ...]
    pooled: tuple[tuple[int, int], ...]

    @property
    def tail_vectors(self) -> int:
        """The vectors of inputs that the tail takes. Any more are left to its chunk."""
        return len(self.reduction.body) // CHUNK if self.tail else 0
