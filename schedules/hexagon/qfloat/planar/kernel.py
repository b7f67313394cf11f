"""The kernel of planar convolutions and max pools.

Layout: images are NCHW, so the lanes hold neighbouring pixels of one channel. A task first stages
its inputs in scratch memory (``staging``), where each tap then reads one run for all of its rows.
The results for the padding between two rows are stored too, as the padding of the output's rows.

Tile: ``channels`` by ``vectors`` accumulators. A step is one tap of one input channel. It loads the
pixels from that tap's offset, which a table gives, and the weights of the tile's channels, which
``vdelta`` spreads over a vector each. As in ``gemm_kernel``, a packet holds one multiply and one
add, which is the limit, and leaves one unit for those loads and spreads. float16 is summed in 32
bits, so a multiply has two adds.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.qfloat import functions, gemm
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Bounds
from tvm_qcom.schedules.hexagon.qfloat.family import floats_for
from tvm_qcom.schedules.hexagon.qfloat.planar import staging
from tvm_qcom.schedules.hexagon.qfloat.planar.sizes import Layer, Task
from tvm_qcom.schedules.hexagon.tasks import tasks_for

_MIDDLE = 8 * VECTOR
"""Addresses point this far into a tile, since an instruction reaches 8 vectors to either side."""


class PlanarSpec(NamedTuple):
    task: Task
    channels: int
    vectors: int
    source: staging.Source
    clamp: Bounds
    has_slopes: bool
    """Whether a PReLU follows the clamp."""


class _Operands(NamedTuple):
    """What a convolution reads beside its input. Each has a value for every output channel."""

    weights: Any
    bias: Any
    slopes: Any = None


def table(layer: Layer, channels: int) -> np.ndarray:
    """The controls of the staging, and then those that spread each channel's weight."""
    return np.concatenate([staging.controls(layer), gemm.table(layer.dtype)[:channels]])


def tap_table(task: Task) -> np.ndarray:
    return (task.tap_offsets() * task.layer.itemsize + _MIDDLE).astype(np.int32)


def qfloat_planar(spec: PlanarSpec) -> Any:
    b, task, layer = Builder(), spec.task, spec.task.layer
    x, taps, phases, controls = b.buffers("x", "taps", "phases", "table")
    names = _Operands._fields[: 2 + spec.has_slopes]
    operands = None if layer.is_pool else _Operands(*b.buffers(*names))
    (y,) = b.buffers("y")
    stager = staging.Stager(b, task, spec.source, x, phases, controls)
    pixels = _Pixels(b, spec, stager.scratch, taps)
    output_plane = math.prod(task.output_plane) * layer.itemsize
    packets = task.total * layer.outputs / task.parts * layer.depth * task.run / layer.lanes
    stager.start()
    packets += task.total * task.staging_packets
    with tasks_for(b, task.total, math.inf if spec.source.prefetches else packets) as number:
        at = staging.corner(b, task, number)
        origin = stager.stage(number, at)
        y_at = b.let((at.row * task.output_plane[1] + at.column) * layer.itemsize)
        blocks = task.blocks(spec.channels)
        with b.loop(blocks, at.part * blocks) as block:
            first = b.clamp(block * spec.channels, None, layer.outputs - spec.channels)
            with b.loop(staging.quotient(b, at.run + pixels.span - 1, pixels.span)) as tile:
                start = b.clamp(tile * pixels.span, None, task.run - pixels.span) * layer.itemsize
                read = b.let(origin + start)
                # LLVM would otherwise keep the first weights in registers, and spill the sums.
                b.set_barrier(b.let(tile + block + number + first))
                if operands:
                    channel = b.divmod(at.group, layer.groups)[1] * layer.outputs + first
                    results = _Filter(pixels, operands, controls, b.opaque(channel)).results(read)
                else:
                    results = _maxima(pixels, read)
                write = b.let((at.group * layer.outputs + first) * output_plane + y_at + start)
                bases = [b.opaque(write + c * output_plane + _MIDDLE) for c in range(spec.channels)]
                places = itertools.product(map(b.let, bases), pixels.offsets)
                for (base, offset), result in zip(places, results, strict=True):
                    b.store(y, base + offset, result)
    return b.finish()


class _Pixels:
    """A tile's vectors. If the run is shorter than they are, the last two overlap."""

    def __init__(self, b: Builder, spec: PlanarSpec, scratch: Any, taps: Any) -> None:
        self.b, self.spec, self.layer = b, spec, spec.task.layer
        self.scratch, self.taps = scratch, taps
        self.span = min(spec.vectors * self.layer.lanes, spec.task.run)
        last = self.span * self.layer.itemsize - VECTOR
        self.offsets = [min(i * VECTOR, last) - _MIDDLE for i in range(spec.vectors)]

    def load(self, read: Expr, step: Expr) -> list[Expr]:
        """The inputs of one step."""
        at = self.b.let(read + self.b.load(self.taps, step * 4, "int32"))
        return [self.b.load(self.scratch, at + offset) for offset in self.offsets]


def _maxima(pixels: _Pixels, read: Expr) -> list[Expr]:
    b, layer = pixels.b, pixels.layer
    floats = floats_for(b, layer.arithmetic, layer.dtype)
    maxima = [b.cell(value) for value in pixels.load(read, 0)]
    with b.loop(layer.depth - 1, 1) as step:
        for greatest, value in zip(maxima, pixels.load(read, step), strict=True):
            greatest.set(floats.max(greatest.get(), value))
    return [floats.clamp(greatest.get(), pixels.spec.clamp) for greatest in maxima]


class _Filter:
    """Emits one tile of a convolution, whose first output channel is ``channel``."""

    def __init__(self, pixels: _Pixels, operands: _Operands, table: Any, channel: Expr) -> None:
        self.pixels, self.operands, self.table = pixels, operands, table
        self.b, self.spec, self.layer = pixels.b, pixels.spec, pixels.layer
        self.floats = floats_for(self.b, self.layer.arithmetic)
        self.channel_at = self.b.let(channel * self.layer.itemsize)

    def _spread(self, buffer: Any, offset: Expr = 0) -> list[Expr]:
        """For each of the tile's channels, a vector of its value."""
        b, at, bits = self.b, self.channel_at + offset, f"int{8 * self.layer.itemsize}"
        if self.spec.channels == 1:  # The loads of the pixels keep the permute unit busy.
            return [b.splat(b.load(buffer, at, bits).astype("int32"), bits)]
        values = b.load(buffer, at)
        numbers = range(staging.CONTROLS, staging.CONTROLS + self.spec.channels)
        return [b.vdelta(values, b.load(self.table, number * VECTOR)) for number in numbers]

    def _in_float32(self, buffer: Any) -> list[Expr]:
        return [self.floats.widen(value, self.layer.dtype)[0] for value in self._spread(buffer)]

    def _products(self, x: Expr, weight: Expr) -> Sequence[Expr]:
        if self.layer.dtype == "float32":
            return [self.floats.product(x, weight)]
        return self.b.halves(self.b.vmpy_qf32_hf(x, weight))

    def results(self, read: Expr) -> list[Expr]:
        """The vectors to store, channel by channel. The first step starts the sums."""
        b, floats, layer = self.b, self.floats, self.layer
        places = list(itertools.product(range(self.spec.channels), range(self.spec.vectors)))
        bias, weights = self._in_float32(self.operands.bias), self._spread(self.operands.weights)
        inputs = self.pixels.load(read, 0)
        sums = {
            (c, v): [b.cell(floats.plus(p, bias[c])) for p in self._products(inputs[v], weights[c])]
            for c, v in places
        }
        with b.loop(layer.depth - 1, 1) as step:
            row = layer.groups * layer.outputs * layer.itemsize
            weights = self._spread(self.operands.weights, step * row)
            for v, x in enumerate(self.pixels.load(read, step)):
                for c, weight in enumerate(weights):
                    for total, product in zip(sums[c, v], self._products(x, weight), strict=True):
                        total.set(floats.join(total.get(), product))
        slopes = self._in_float32(self.operands.slopes) if self.spec.has_slopes else None
        results = []
        for c, v in places:
            parts = [floats.clamp(floats.ieee(cell.get()), self.spec.clamp) for cell in sums[c, v]]
            if slopes:
                parts = [functions.prelu(floats, part, slopes[c]) for part in parts]
            results.append(floats.narrow(parts, layer.dtype))
        return results
