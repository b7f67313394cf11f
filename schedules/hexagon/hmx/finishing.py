"""The HVX job that turns what the unit has stored into the layer's output.

It works on *runs* of vectors of one sheet, whose channels, and so whose constants, stay the same.
Each kind of first stage has ``start``, which loads those constants and gives the function for one
vector. The job's constants are those that all chunks share, and then those of each chunk.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon import lanes
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.elementwise.adder import Adder
from tvm_qcom.schedules.hexagon.hmx import jobs
from tvm_qcom.schedules.hexagon.matrix_unit import PLANE_SHIFTS
from tvm_qcom.schedules.hexagon.requantize import Clamp, Narrow, Rescale

Load = Callable[[Expr], Expr]
"""Gives the vector that lies so many after the present one."""
Compute = Callable[[Load], Sequence[Expr]]

SUMS_PACKETS, ADD_PACKETS, COPY_PACKETS = 11, 6, 2
"""About what a vector of outputs takes."""


class Run(NamedTuple):
    """All count vectors. The residual lies where the result does."""

    source: Expr
    plane_vectors: Expr
    result: Expr
    constants: Expr
    length: Expr


def _by_byte(b: Builder, channels: Expr, itemsize: int) -> list[Expr]:
    """From a vector that repeats the 32 channels' values, one for each byte of an item.

    Lane ``i`` of vector ``j`` belongs to the channel of byte ``itemsize * i + j`` in a sheet.
    """
    halves = b.deinterleave(channels, channels, itemsize)
    if itemsize == 2:
        return list(halves)
    (first, third), (second, fourth) = (b.deinterleave(half, half, itemsize) for half in halves)
    return [first, second, third, fourth]


def _join_planes(b: Builder, planes: Sequence[Expr], offsets: Sequence[Expr]) -> list[Expr]:
    """The sums of bytes 0, 1, 2 and 3 of each word. ``offsets`` are added to their high halves."""
    low, high = b.halves(b.vshufoeb(planes[1], planes[0])), b.halves(b.vzb(planes[2]))
    if len(planes) > 3:  # Its two low bits are also the third plane's top ones.
        top = (b.vaslh(half, PLANE_SHIFTS[3] - 16) for half in b.halves(b.vzb(planes[3])))
        high = tuple(map(b.vor, high, top))
    even, odd = (b.halves(b.vshufoeh(b.vaddh(high[i], offsets[i]), low[i])) for i in (0, 1))
    return [even[0], odd[0], even[1], odd[1]]


class RawSums(NamedTuple):
    """Stores the 32-bit sums, between the two bounds that are its shared constants."""

    planes: int

    @property
    def shared_constants(self) -> int:
        return 2

    @property
    def packets(self) -> int:
        return SUMS_PACKETS

    def start(self, b: Builder, shared: Sequence[Expr], own: Load, run: Run) -> Compute:
        offsets, (low, high) = _by_byte(b, own(0), 2), shared

        def compute(load: Load) -> Sequence[Expr]:
            planes = [load(plane * run.plane_vectors) for plane in range(self.planes)]
            pixels = lanes.shuffle(b, _join_planes(b, planes, offsets), 4)
            return [b.vminw(b.vmaxw(sums, low), high) for sums in pixels]

        return compute


class Requantized(NamedTuple):
    """LiteRT's arithmetic. A chunk's constants are its offsets, and then those of ``rescale``."""

    planes: int
    rescale: Rescale
    narrow: Narrow

    @property
    def shared_constants(self) -> int:
        return self.narrow.constants

    @property
    def packets(self) -> int:
        return SUMS_PACKETS

    def start(self, b: Builder, shared: Sequence[Expr], own: Load, run: Run) -> Compute:
        offsets = _by_byte(b, own(0), 2)
        rows = [_by_byte(b, own(1 + i), 4) for i in range(self.rescale.constants)]

        def compute(load: Load) -> Sequence[Expr]:
            planes = [load(plane * run.plane_vectors) for plane in range(self.planes)]
            doubled = [
                self.rescale.doubled(b, sums, [row[byte] for row in rows])
                for byte, sums in enumerate(_join_planes(b, planes, offsets))
            ]
            return [self.narrow.apply(b, doubled, shared, dealt=True)]

        return compute


class Largest(NamedTuple):
    """The clamped maximum of the vectors at some distances. That of one vector is a copy."""

    clamp: Clamp
    taps: tuple[int, ...] = (0,)

    @property
    def shared_constants(self) -> int:
        return self.clamp.constants

    @property
    def packets(self) -> int:
        return COPY_PACKETS + len(self.taps) - 1

    def start(self, b: Builder, shared: Sequence[Expr], own: Load, run: Run) -> Compute:
        def compute(load: Load) -> Sequence[Expr]:
            largest, *others = map(load, self.taps)
            for value in others:
                largest = b.vmaxub(largest, value)
            return [self.clamp.apply(b, largest, shared)]

        return compute


class FinishSpec(NamedTuple):
    first: RawSums | Requantized | Largest
    adder: Adder | None = None

    @property
    def packets(self) -> int:
        return self.first.packets + (ADD_PACKETS if self.adder else 0)


class Finish(NamedTuple):
    """A layer's finishing: the steps, and ``int32[..., 32]`` constant vectors."""

    spec: FinishSpec
    shared: np.ndarray
    by_chunk: np.ndarray

    @property
    def constants(self) -> np.ndarray:
        return np.concatenate([self.shared, self.by_chunk.reshape(-1, self.shared.shape[1])])

    def first_constant(self, chunk: int) -> int:
        return len(self.shared) + chunk * self.by_chunk.shape[1]


def job(runs: Sequence[Run], spec: FinishSpec, busy: list[float]) -> np.ndarray:
    """Share runs of equal length among the tasks, cutting them where that evens out the work."""
    length, lists = runs[0].length, []
    for share in jobs.share_out(len(runs) * length, spec.packets, busy):
        own, start = [], share.start
        while start < share.stop:
            number, skipped = divmod(start, length)
            run, count = runs[number], min(length - skipped, share.stop - start)
            source, result = run.source + skipped, run.result + skipped
            own.append(run._replace(source=source, result=result, length=count))
            start += count
        lists.append(own)
    return jobs.by_task(lists)


def emit(
    b: Builder,
    spec: FinishSpec,
    task: Expr,
    runs: tirx.Buffer,
    constants: tirx.Buffer,
    source: tirx.Buffer,
    residual: tirx.Buffer,
    result: tirx.Buffer,
) -> None:
    first, adder = spec
    with jobs.records_of(b, runs, task, Run) as run:
        shared = lanes.load_vectors(b, constants, first.shared_constants)
        addends = adder.load(b, constants, len(shared) * VECTOR) if adder else None
        compute = first.start(b, shared, _loader(b, constants, run.constants), run)
        with b.loop(run.length) as i:
            values = compute(_loader(b, source, run.source + i))
            if adder and addends:
                other = b.load(residual, (run.result + i) * VECTOR)
                values = [adder.apply(b, values[0], other, addends)]
            for j, value in enumerate(values):
                b.store(result, ((run.result + i) * len(values) + j) * VECTOR, value)


def _loader(b: Builder, buffer: tirx.Buffer, first: Expr) -> Load:
    return lambda distance: b.load(buffer, (first + distance) * VECTOR)
