"""The sizes of a planar layer, the ways to cut it into tasks and tiles, and their packets."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import Conv2dAttrs, WindowAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.qfloat import border
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import lanes
from tvm_qcom.schedules.hexagon.tasks import WORTH_THREADS
from tvm_qcom.schedules.sizes import ceil_div, round_up

_ACCUMULATORS = 16
_REGISTERS = 21
"""For a tile's sums, and two for each of its channels. LLVM fails to pipeline more."""
_SCRATCH_BYTES = 128 << 10
"""What a thread stages at once. It is half of a unit's L2, and a small part of any VTCM."""
_SEGMENT_VECTORS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
"""The lengths that are tried for the parts of a long row."""
_MOST_DEALT = 8
_MOST_BANDS = 1 << 15
"""The kernel multiplies two such numbers."""

# Allowances for addresses, and for starting and ending loops, read from the kernels' assembly.
_TASK_PACKETS, _PLANE_PACKETS, _TILE_PACKETS = 30, 12, 24


@dataclass(frozen=True)
class Knobs:
    """A task is one of an image's ``bands`` of rows. A single row may be cut into ``columns``.

    Where the pixels are too few for all threads, a group's output channels are cut into ``parts``.
    """

    channels: int
    vectors: int
    bands: int
    columns: int
    parts: int = 1
    prefetch: bool = True

    def task(self, layer: "Layer") -> "Task":
        return Task(layer, self.bands, self.columns, self.parts)


class Axis(NamedTuple):
    """How a window moves along the rows or the columns.

    The inputs that are a stride apart make a *phase*. For neighbouring outputs, a tap reads
    neighbours in one phase, at its *shift* from the outputs' own places.
    """

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int

    @property
    def shifts_and_phases(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.arange(self.taps) * self.dilation - self.before, self.stride)

    @property
    def length(self) -> int:
        """Of the longest phase. Another may be shorter by one."""
        return ceil_div(self.inputs, self.stride)

    @property
    def lead(self) -> int:
        """The padding before a phase, which is also minus the first tap's shift."""
        return ceil_div(self.before, self.stride)

    @property
    def last_shift(self) -> int:
        return ((self.taps - 1) * self.dilation - self.before) // self.stride

    @property
    def trail(self) -> int:
        """The padding after a phase."""
        return max(self.outputs + self.last_shift - self.length, 0)

    def held(self, outputs: int) -> int:
        """How much of each phase a task with so many outputs copies."""
        return min(outputs + self.lead + self.last_shift, self.length)


class Layer(NamedTuple):
    """``inputs`` and ``outputs`` are the channels of one group. A pool has a group for each."""

    is_pool: bool
    dtype: str
    arithmetic: Arithmetic
    images: int
    groups: int
    inputs: int
    outputs: int
    down: Axis
    across: Axis

    @classmethod
    def of(cls, node: Node) -> "Layer":
        """That of a node on NHWC images."""
        x, y, attrs = node.inputs[0], node.output, node.attrs_as(WindowAttrs)
        dilation, groups = (1, 1), x.shape[3]
        if isinstance(attrs, Conv2dAttrs):
            dilation, groups = attrs.dilation, attrs.groups
        sizes = x.shape[1:3], y.shape[1:3], border.window(node)
        fields = zip(*sizes, attrs.strides, dilation, attrs.padding[:2], strict=True)
        down, across = (Axis(*map(int, axis)) for axis in fields)
        kind = node.op == "max_pool2d", y.dtype, node.fusion.floats.arithmetic
        channels = x.shape[3] // groups, y.shape[3] // groups
        return cls(*kind, x.shape[0], groups, *channels, down, across)

    @property
    def lanes(self) -> int:
        return lanes(self.dtype)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def depth(self) -> int:
        return self.down.taps * self.across.taps * self.inputs

    @property
    def sum_vectors(self) -> int:
        """The registers for the sums of one vector. float16 is summed in 32 bits."""
        return 2 if self.dtype == "float16" and not self.is_pool else 1

    @property
    def dealt(self) -> int:
        """The phases of the columns that are copied together, by dealing as many vectors apart."""
        return math.gcd(self.across.stride, _MOST_DEALT)

    @property
    def piece(self) -> int:
        """The items of a phase that one load, or one deal, gives."""
        return ceil_div(self.lanes, self.across.stride // self.dealt)

    @property
    def phases(self) -> list[tuple[int, int]]:
        """The phases that the taps read: each of the rows, with the first of those dealt."""
        return _phases(self.down, self.across, self.dealt)


@functools.lru_cache(64)
def _phases(down: Axis, across: Axis, dealt: int) -> list[tuple[int, int]]:
    rows, columns = down.shifts_and_phases[1], across.shifts_and_phases[1] // dealt * dealt
    return list(itertools.product(np.unique(rows).tolist(), np.unique(columns).tolist()))


class Task(NamedTuple):
    """Some outputs of one group, and how their inputs lie in scratch memory. Sizes count items.

    Each phase of each input channel is a *plane* there, with its padding. The padding after one
    row is that before the next, so a tap reads one run of a plane for all the task's rows.
    """

    layer: Layer
    bands: int
    columns: int
    parts: int = 1

    @property
    def rows(self) -> int:
        """Those of the highest band. Others may have one less."""
        return ceil_div(self.layer.down.outputs, self.bands)

    @property
    def high_bands(self) -> int:
        return self.layer.down.outputs - self.bands * (self.rows - 1)

    @property
    def held(self) -> tuple[int, int]:
        return self.layer.down.held(self.rows), self.layer.across.held(self.columns)

    @property
    def pitch(self) -> int:
        """From one row of a plane to the next."""
        across = self.layer.across
        padded = self.held[1] + max(across.lead, across.trail)
        return max(padded, self.columns, ceil_div(self.layer.lanes, self.rows))

    @property
    def plane(self) -> int:
        """With room for the last row's padding, and for a whole vector past that."""
        layer = self.layer
        rows = layer.down.lead + self.held[0] + layer.down.trail
        margins = layer.across.lead + layer.across.trail + layer.lanes
        return round_up(rows * self.pitch + margins, layer.lanes)

    @property
    def channel_planes(self) -> int:
        return len(self.layer.phases) * self.layer.dealt

    @property
    def scratch_bytes(self) -> int:
        return self.layer.inputs * self.channel_planes * self.plane * self.layer.itemsize

    @property
    def has_padding(self) -> bool:
        return any(axis.lead or axis.trail for axis in (self.layer.down, self.layer.across))

    @property
    def run(self) -> int:
        """The items from a channel's first output to its last, but at least a vector.

        The only band of an image runs on into rows of padding, to fill its last vector.
        """
        items, lanes = (self.rows - 1) * self.pitch + self.columns, self.layer.lanes
        return round_up(items, lanes) if self.bands == 1 < self.rows else max(items, lanes)

    @property
    def low_run(self) -> int:
        """The same for a band with one row less."""
        return (self.rows - 2) * self.pitch + self.columns

    @property
    def output_plane(self) -> tuple[int, int]:
        """The padded height and width of the output."""
        height, width = self.layer.down.outputs, self.layer.across.outputs
        if self.rows == 1:
            return height, max(width, self.layer.lanes)
        return max(height, ceil_div(self.run, self.pitch)), self.pitch

    @property
    def segments(self) -> int:
        """The tasks across an image. The last moves back, so that all are whole."""
        return ceil_div(self.layer.across.outputs, self.columns)

    @property
    def total(self) -> int:
        return self.layer.images * self.layer.groups * self.bands * self.segments * self.parts

    def blocks(self, channels: int) -> int:
        """How many tiles of so many channels cover its part of the output channels."""
        return ceil_div(self.layer.outputs, channels * self.parts)

    def tap_offsets(self) -> np.ndarray:
        """For each tap and input channel, in the weights' order: its place from the first's."""
        layer, numbers = self.layer, {pair: i for i, pair in enumerate(self.layer.phases)}
        rows = zip(*layer.down.shifts_and_phases, strict=True)
        columns = zip(*layer.across.shifts_and_phases, strict=True)
        taps = []
        for (down, row_phase), (across, phase) in itertools.product(rows, columns):
            member = phase % layer.dealt
            plane = numbers[row_phase, phase - member] * layer.dealt + member
            place = (down + layer.down.lead) * self.pitch + across + layer.across.lead
            taps.append(plane * self.plane + place)
        channels = np.arange(layer.inputs) * self.channel_planes * self.plane
        return np.add.outer(taps, channels).ravel()

    @property
    def staging_packets(self) -> float:
        """Each unaligned access takes a packet, as does each deal, permute and shift."""
        layer, (rows, columns) = self.layer, self.held
        pieces = ceil_div(min(columns, layer.lanes), layer.piece)
        permutes = 0 if layer.piece == layer.lanes else 2
        vector = layer.dealt * (pieces * (1 + math.log2(layer.dealt) / 2 + permutes) + 1)
        row = ceil_div(columns, layer.lanes) * vector + 1
        return layer.inputs * len(layer.phases) * (_PLANE_PACKETS + rows * row)


def _tile_packets(layer: Layer, channels: int, vectors: int) -> float:
    """A step is bound by its adds, or else by its loads and spreads."""
    sums = channels * vectors * layer.sum_vectors
    step = max(sums + 1, vectors + 2 if channels == 1 else channels + vectors + 2)
    return step * layer.depth + 2 * sums + _TILE_PACKETS


def _tiles(layer: Layer) -> list[tuple[int, int]]:
    """The channels and vectors of each register tile that fits."""
    if layer.arithmetic is not Arithmetic.QFLOAT:  # A step is long, so a tile would save nothing.
        return [(1, 2), (1, 1)]
    shapes = itertools.product(range(1, min(layer.outputs, 8) + 1), range(1, _ACCUMULATORS + 1))
    sums = {(c, v): c * v * layer.sum_vectors for c, v in shapes}
    return [tile for tile, n in sums.items() if n <= min(_ACCUMULATORS, _REGISTERS - 2 * tile[0])]


def _tasks(layer: Layer, threads: int) -> list[Task]:
    """The cuts that fit the scratch memory. A long filter gets what it needs."""
    height, width = layer.down.outputs, layer.across.outputs

    def counts(size: int, parts: Iterable[int]) -> list[int]:
        """How many parts of each length make the size, and as many as suit the threads."""
        fewest = {ceil_div(size, part) for part in parts}
        return sorted(fewest | {round_up(count, threads) for count in fewest})

    bands = [n for n in counts(height, range(2, height + 1)) if n < min(height, _MOST_BANDS)]
    segments = counts(width, (vectors * layer.lanes for vectors in _SEGMENT_VECTORS))
    widths = [ceil_div(width, n) for n in segments if n > 1 and n * layer.lanes <= width]
    tasks = [Task(layer, count, width) for count in (*bands, height)]
    tasks += [Task(layer, height, columns) for columns in widths]
    parts = range(2, min(threads, layer.outputs) + 1)
    tasks += [task._replace(parts=n) for task in tasks if task.total < threads for n in parts]
    room = max(_SCRATCH_BYTES, 2 * min(task.scratch_bytes for task in tasks))
    return [task for task in tasks if task.scratch_bytes <= room]


@functools.lru_cache(256)
def ranked(layer: Layer, threads: int) -> list[tuple[float, Knobs]]:
    """For each tile, the best cut and its packets, the fewest first. An idle thread's count too."""
    best: dict[tuple[int, int], tuple[float, Knobs]] = {}
    tiles = {tile: _tile_packets(layer, *tile) for tile in _tiles(layer)}
    for task in _tasks(layer, threads):
        start, total = _TASK_PACKETS + task.staging_packets, task.total
        clearing = task.has_padding * task.scratch_bytes / VECTOR
        length, low_length = (ceil_div(run, layer.lanes) for run in (task.run, task.low_run))
        high = task.high_bands / task.bands
        for (channels, vectors), tile in tiles.items():
            along = high * ceil_div(length, vectors) + (1 - high) * ceil_div(low_length, vectors)
            each = start + task.blocks(channels) * along * tile
            packets = total * each + clearing
            if packets > WORTH_THREADS:
                packets = round_up(total, threads) * each + threads * clearing
            if vectors <= length and packets < best.get((channels, vectors), (math.inf,))[0]:
                best[channels, vectors] = (
                    packets,
                    Knobs(channels, vectors, task.bands, task.columns, task.parts),
                )
    return sorted(best.values(), key=lambda option: option[0])
