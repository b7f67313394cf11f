"""Copies a task's inputs to scratch memory: phase by phase, and between rows of padding.

Every task copies the same number of rows and columns to the same place, so the padding is written
once. A task at an image's edge copies from further inside, and starts to read in the padding.

LLVM's pipeliner may reorder the stores of one row and the next. So where two of them overlap, they
either hold the same values, or are the same instruction.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import deal
from tvm_qcom.schedules.hexagon.moves.pieces import Permute, route
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.qfloat.planar.sizes import Axis, Layer, Task
from tvm_qcom.schedules.sizes import ceil_div

CONTROLS = 2
"""The vectors of ``controls``."""
_UNROLLED_LOADS = 8


class Source(NamedTuple):
    """The input's strides, in bytes."""

    plane: int
    row: int
    prefetches: bool


class Corner(NamedTuple):
    """A task's group, counted through all images, and its first output."""

    group: Expr
    row: Expr
    column: Expr
    part: Expr
    run: Expr
    """Its band's ``Task.run`` or ``Task.low_run``."""


def quotient(b: Builder, value: Expr, divisor: int) -> Expr:
    """For a value with a negative term, on which TVM can fail in ``divmod``'s cast to unsigned."""
    return value // divisor if isinstance(value, int) else b.let(tirx.truncdiv(value, divisor))


def corner(b: Builder, task: Task, number: Expr) -> Corner:
    """The high bands are spread evenly among the low ones, and the last is high."""
    rest, part = b.divmod(number, task.parts)
    rest, segment = b.divmod(rest, task.segments)
    group, band = b.divmod(rest, task.bands)
    column = b.clamp(segment * task.columns, None, task.layer.across.outputs - task.columns)
    if task.high_bands == task.bands:
        return Corner(group, b.let(band * task.rows), column, part, task.run)
    above, through = (quotient(b, n * task.high_bands, task.bands) for n in (band, band + 1))
    run = task.low_run + (through - above) * (task.run - task.low_run)
    return Corner(group, b.let(band * (task.rows - 1) + above), column, part, b.let(run))


@functools.lru_cache(64)
def _closing(layer: Layer) -> tuple[Permute, np.ndarray]:
    """The permute that closes the gaps between the items of a phase."""
    apart = layer.across.stride // layer.dealt * layer.itemsize
    wanted = np.add.outer(np.arange(layer.piece) * apart, np.arange(layer.itemsize)).ravel()
    permute, controls = route(np.pad(wanted, (0, VECTOR - wanted.size), constant_values=-1)[None])
    assert permute is not Permute.VLUT, "a butterfly can close any gaps"
    return permute, controls[0]


def controls(layer: Layer) -> np.ndarray:
    """The control of ``_closing``, and each byte's number."""
    return np.stack([_closing(layer)[1], np.arange(VECTOR, dtype=np.uint8)])


class Stager:
    """Emits the copies. ``phases`` has two words for each of the layer's phases."""

    def __init__(self, b: Builder, task: Task, source: Source, x: Any, phases: Any, table: Any):
        self.b, self.task, self.layer, self.source = b, task, task.layer, source
        self.x, self.phases, self.table = x, phases, table
        self.scratch = b.scratch(task.scratch_bytes)
        self.fill = b.splat(-math.inf if self.layer.is_pool else 0.0, self.layer.dtype)

    def start(self) -> None:
        """Before a thread's first task: ask for its first channel, and write the padding."""
        if self.source.prefetches:
            self._prefetch(self.b.task_range(self.task.total)[0] * self.layer.inputs)
        if self.task.has_padding:
            self.b.fill(self.scratch, 0, range(self.task.scratch_bytes // VECTOR), self.fill)

    def stage(self, number: Expr, at: Corner) -> Expr:
        """Copy a task's inputs. Gives the byte from which its ``tap_offsets`` count."""
        b, task, layer = self.b, self.task, self.layer
        row, column = self._first_held(at)
        with b.loop(layer.inputs) as channel:
            if self.source.prefetches:
                self._prefetch(number * layer.inputs + channel + 1)
            with b.loop(len(layer.phases)) as phase:
                read = (at.group * layer.inputs + channel) * self.source.plane
                plane = channel * task.channel_planes + phase * layer.dealt
                start = plane * task.plane + layer.down.lead * task.pitch + layer.across.lead
                self._copy_plane(phase, row, column, read, start * layer.itemsize)
        return b.let(((at.row - row) * task.pitch + at.column - column) * layer.itemsize)

    def _first_held(self, at: Corner) -> tuple[Expr, Expr]:
        """The first row and column of each phase that a task copies."""

        def first(axis: Axis, output: Expr, held: int) -> Expr:
            last = axis.length - held
            return self.b.clamp(output - axis.lead, 0, last) if last else 0

        (rows, columns), layer = self.task.held, self.layer
        return first(layer.down, at.row, rows), first(layer.across, at.column, columns)

    def _prefetch(self, turn: Expr) -> None:
        """Ask for one channel of one task, both counted by ``turn``."""
        b, layer, source, (rows, columns) = self.b, self.layer, self.source, self.task.held
        nbytes = layer.images * layer.groups * layer.inputs * source.plane
        down, across = layer.down.stride * source.row, layer.across.stride * layer.itemsize

        def start(turn: Expr) -> Expr:
            number, channel = b.divmod(turn, layer.inputs)
            at = corner(b, self.task, number)
            row, column = self._first_held(at)
            return (at.group * layer.inputs + channel) * source.plane + row * down + column * across

        height = min(rows * layer.down.stride, layer.down.inputs)
        Stream(self.x, nbytes, start, columns * across, height, source.row).fetch(b, turn, turn, 0)

    def _copy_plane(self, phase: Expr, row: Expr, column: Expr, read: Expr, write: Expr) -> None:
        """One phase of the rows, with the phases of the columns that are dealt together."""
        b, layer, (rows, columns) = self.b, self.layer, self.task.held
        down, across, pitch = layer.down, layer.across, self.task.pitch * layer.itemsize
        row_phase, column_phase = (
            b.load(self.phases, phase * 8 + 4 * i, "int32") if axis.stride > 1 else 0
            for i, axis in enumerate((down, across))
        )
        read += (row * down.stride + row_phase) * self.source.row
        read = b.let(read + (column * across.stride + column_phase) * layer.itemsize)
        write, masks = b.let(write), self._masks(column_phase, column)
        present = self._present(down, row_phase, row, rows)
        with b.loop(present) as i:
            self._copy_row(read + i * (down.stride * self.source.row), write + i * pitch, masks)
        if down.inputs % down.stride:
            with b.when(present < rows), b.loop(ceil_div(columns, layer.lanes)) as i:
                for place in self._places(write + (rows - 1) * pitch + i * VECTOR):
                    b.store(self.scratch, place, self.fill)

    def _present(self, axis: Axis, phase: Expr, first: Expr, held: int) -> Expr:
        """How many of the held items a phase has. It may lack the last."""
        if axis.inputs % axis.stride == 0:
            return held
        length = quotient(self.b, axis.inputs + axis.stride - 1 - phase, axis.stride)
        return self.b.clamp(length - first, None, held)

    def _masks(self, phase: Expr, first: Expr) -> list[Expr]:
        """For each dealt phase, the inputs in a row's last vector. Empty if all lanes are."""
        b, layer, columns = self.b, self.layer, self.task.held[1]
        if columns >= layer.lanes and layer.across.inputs % layer.across.stride == 0:
            return []
        numbers, before = b.load(self.table, VECTOR), max(columns - layer.lanes, 0)
        counts = (
            self._present(layer.across, phase + i, first, columns) for i in range(layer.dealt)
        )
        return [b.vgtub(b.splat((n - before) * layer.itemsize, "uint8"), numbers) for n in counts]

    def _places(self, write: Expr) -> list[Expr]:
        """The same place in each dealt phase."""
        apart = self.task.plane * self.layer.itemsize
        return [write + i * apart for i in range(self.layer.dealt)]

    def _copy_row(self, read: Expr, write: Expr, masks: list[Expr]) -> None:
        """The last vector moves back, to end with the row."""
        b, layer, columns = self.b, self.layer, self.task.held[1]

        def copy(first: Expr, masks: list[Expr]) -> None:
            vectors = self._gather(read + first * (layer.across.stride * layer.itemsize))
            for i, place in enumerate(self._places(write + first * layer.itemsize)):
                value = b.vmux(masks[i], vectors[i], self.fill) if masks else vectors[i]
                b.store(self.scratch, place, value)

        whole = ceil_div(columns, layer.lanes) - 1
        if whole * layer.across.stride > _UNROLLED_LOADS:
            with b.loop(whole) as turn:
                copy(turn * layer.lanes, [])
        else:
            for i in range(whole):
                copy(i * layer.lanes, [])
        copy(max(columns - layer.lanes, 0), masks)

    def _gather(self, read: Expr) -> list[Expr]:
        """A vector of each dealt phase. Each piece is shifted in at the top of those before it."""
        b, layer = self.b, self.layer
        if layer.piece >= min(self.task.held[1], layer.lanes):
            return self._pieces(read)
        joined, count = [self.fill] * layer.dealt, min(self.task.held[1], layer.lanes)
        for first in range(0, count, layer.piece):
            pieces = self._pieces(read + first * layer.across.stride * layer.itemsize)
            shift = layer.piece if first + layer.piece < count else layer.lanes - first
            pairs = zip(pieces, joined, strict=True)
            joined = [b.valignb(new, old, shift * layer.itemsize) for new, old in pairs]
        return joined

    def _pieces(self, read: Expr) -> list[Expr]:
        """For each dealt phase, a vector that starts with a piece of it."""
        b, layer, permute = self.b, self.layer, _closing(self.layer)[0]
        loaded = [b.load(self.x, read + i * VECTOR) for i in range(layer.dealt)]
        pieces = deal(b, loaded, layer.itemsize)
        if permute is Permute.NONE:
            return pieces
        close = b.vdelta if permute is Permute.VDELTA else b.vrdelta
        return [close(piece, b.load(self.table, 0)) for piece in pieces]
