"""Lowers a layer to steps, in each of which its pieces move on by one stage.

step       0        1           2           3          4
HVX        stage a  stage b     stage c     finish b   finish c
                                finish a
HMX                 multiply a  multiply b  multiply c
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv.geometry import has_constant_weights
from tvm_qcom.schedules.hexagon.hmx import finishing, multiplying, pieces, readout, staging
from tvm_qcom.schedules.hexagon.hmx.kernel import StepSpec
from tvm_qcom.schedules.hexagon.hmx.pieces import Cut, Piece, Work
from tvm_qcom.schedules.hexagon.hmx.program import MatrixProgram
from tvm_qcom.schedules.hexagon.hmx.runtime_weights import RunTimeWeights
from tvm_qcom.schedules.hexagon.hmx.sheets import (
    TILE_VECTORS,
    VECTOR_PIXELS,
    Sheets,
    unsigned_offset,
)
from tvm_qcom.schedules.hexagon.hmx.weights import ConstantWeights, Weights
from tvm_qcom.schedules.hexagon.hmx.windows import Windows, geometry
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.matrix_unit import TILE_BYTES
from tvm_qcom.schedules.program import Buffer, Space
from tvm_qcom.targets.estimate import CYCLES_PER_PACKET

Operands = dict[str, Buffer]
"""A job's buffers, by their names in ``kernel.Reads`` and ``kernel.Writes``."""


def _input_layout(node: Node, program: MatrixProgram) -> Padded | Sheets:
    """The one that the input has, if staging can read that."""
    x, shape = node.inputs[0], geometry(node)
    layout = program.layout(x)
    if isinstance(layout, Sheets) and (shape.matrices == 1 or layout.shape[:-2] == x.shape[:-2]):
        return layout
    padded = program.padded_layout(x)
    if padded.pitch * shape.strides[1] <= staging.LONGEST_STEP:
        return padded
    return Sheets.of(x.shape[:-1], x.shape[-1])


def lower(node: Node, most_tiles: float, program: MatrixProgram) -> None:
    """For a product or a max pool. ``most_tiles`` limits the outputs of a piece."""
    x, layout = node.inputs[0], _input_layout(node, program)
    windows, source = Windows.of(node, layout), program.read(x, layout)
    residual = program.read(node.inputs[-1], windows.output) if node.fusion.residual else None
    result = program.write_sheets(node.output, windows.output, residual)

    weights: Weights | None = None
    if node.op == "max_pool2d":
        work = pool_work(windows)
    else:
        kind = ConstantWeights if has_constant_weights(node) else RunTimeWeights
        weights = kind(node, windows, program)
        planes, _, finish = weights.readout
        is_tiled = isinstance(layout, Sheets) and source.space is Space.VTCM
        is_direct = readout.only_copies(finish) and result.space is Space.VTCM
        work = Work(
            windows,
            is_staged=not (is_tiled and reads_in_place(windows)),
            blocks=max(len(taps.rows) for taps in weights.taps),
            planes=planes,
            finish_packets=0 if is_direct else finish.spec.packets,
        )
    options = pieces.cuts(work, program.target, fixed_slabs=bool(node.fusion.agreement))
    cut = pieces.best(options, program.target, program.free_vtcm(), most_tiles)
    if node.fusion.is_tied and isinstance(weights, ConstantWeights):
        weights.join_slabs(sorted({piece.chunks for piece in cut.pieces()}, key=min))
    _Pipeline(node, program, cut, weights, _Tensors(source, residual, result)).launch()


def reads_in_place(windows: Windows) -> bool:
    """Whether the unit can read the input's own sheets, if they are in VTCM."""
    return windows.shape.is_pointwise and windows.shape.matrices == 1


def pool_work(windows: Windows) -> Work:
    packets = finishing.COPY_PACKETS + windows.shape.taps
    return Work(windows, is_staged=True, blocks=0, planes=0, finish_packets=packets)


class _Tensors(NamedTuple):
    source: Buffer
    residual: Buffer | None
    result: Buffer


class _Pipeline:
    """The methods for the three stages add the packets of their jobs to each task's in ``busy``."""

    def __init__(
        self, node: Node, program: MatrixProgram, cut: Cut, weights: Weights | None, own: _Tensors
    ) -> None:
        self.program, self.cut, self.weights, self.tensors = program, cut, weights, own
        self.work, self.windows = cut.work, cut.work.windows
        x, work = node.inputs[0], cut.work
        if work.is_staged:
            sign = 0 if isinstance(own.source.layout, Sheets) else unsigned_offset(x)
            padding = readout.input_zero_point(node) if weights else 0
            is_in_cache = own.source.space is not Space.VTCM
            self.stager = staging.Stager(
                self.windows, cut.sheet_bytes, sign, padding, is_in_cache=is_in_cache
            )
            self.masks = program.constant(self.stager.constants)
        self.sheet_bytes = cut.sheet_bytes if work.is_staged else self.windows.source.chunk
        self.copy_bytes = len(self.windows.phases) * self.sheet_bytes
        self.row_offsets = np.array(self.windows.row_offsets(self.sheet_bytes))
        if weights:
            self.finishing = weights.readout.finish
        else:
            copies = np.arange(len(self.windows.copies)) * self.copy_bytes
            taps = np.add.outer(copies, self.row_offsets).ravel() // VECTOR
            self.finishing = readout.clamped(node.output, node.clamp, tuple(taps.tolist()))
        self.constants = program.constant(self.finishing.constants)
        self.staged: dict[Hashable, Buffer] = {}
        self.slabs: dict[Hashable, Buffer] = {}
        self.stored: dict[Piece, Buffer] = {}

    def launch(self) -> None:
        work, tasks = self.work, self.program.target.hvx_units
        whole = StepSpec(
            tasks,
            staging.Gather.of(self.windows) if work.is_staged else None,
            multiplying.ProductsSpec(work.shifts, work.planes) if work.blocks else None,
            self.finishing.spec if work.finish_packets else None,
        )
        in_order = list(self.cut.pieces())
        stages = zip((self.stage, self.multiply, self.finish), whole[1:], strict=True)
        used = [stage for stage, spec in stages if spec]
        for step in range(len(in_order) + len(used) - 1):
            due = {
                stage: in_order[step - delay]
                for delay, stage in enumerate(used)
                if 0 <= step - delay < len(in_order)
            }
            # The unit's job can go only to task 0, and finishing divides most finely.
            busy, operands = [0.0] * tasks, Operands()
            for stage in (self.multiply, self.stage, self.finish):
                operands |= stage(due[stage], busy) if stage in due else {}
            has_hvx_job = "boxes" in operands or "runs" in operands
            spec = whole if has_hvx_job else StepSpec(products=whole.products)
            self.program.launch_step(spec, operands, CYCLES_PER_PACKET * max(busy))

    def staging_key(self, piece: Piece) -> Hashable:
        """It is equal for pieces that read the same staged sheets."""
        return piece.tiles if self.cut.shares_staging else piece

    def stage(self, piece: Piece, busy: list[float]) -> Operands:
        if (key := self.staging_key(piece)) in self.staged:
            return {}
        chunks = self.windows.inputs(piece.chunks)
        nbytes = len(chunks) * self.windows.sheets_per_chunk * self.sheet_bytes
        alignment = self.sheet_bytes if self.work.shifts else TILE_BYTES
        self.staged[key] = Buffer(nbytes, space=Space.VTCM, alignment=alignment)
        return {
            "boxes": self.program.constant(self.stager.job(piece.tiles, chunks, busy)),
            "masks": self.masks,
            "image": self.tensors.source,
            "staged": self.staged[key],
        }

    def multiply(self, piece: Piece, busy: list[float]) -> Operands:
        assert self.weights
        work, windows, program = self.work, self.windows, self.program
        slab = self.weights.slab(piece.matrix, piece.chunks)
        key = (piece.matrix, piece.chunks) if self.cut.keeps_weights else piece
        if key not in self.slabs:
            self.slabs[key] = program.fetch(slab.source)

        band_bytes, band_start = len(piece.tiles) * TILE_BYTES, piece.tiles.start * TILE_BYTES
        chunk_bytes = len(windows.copies) * self.copy_bytes
        if work.is_staged:
            inputs = self.staged[self.staging_key(piece)]
            origin = -windows.inputs(piece.chunks).start * chunk_bytes
        else:
            inputs, origin = self.tensors.source, band_start
        plane_bytes = len(piece.chunks) * band_bytes
        if work.stored_tiles:
            stored = self.stored[piece] = Buffer(work.stored_tiles * plane_bytes, space=Space.VTCM)
            places = [i * band_bytes for i in range(len(piece.chunks))]
        else:
            stored = self.tensors.result
            places = [chunk * windows.output.sheet_bytes + band_start for chunk in piece.chunks]

        starts = (
            origin + windows.inputs(range(i, i + 1)).start * chunk_bytes for i in piece.chunks
        )
        chunks = list(map(multiplying.Chunk, starts, places, slab.weights, slab.tables))
        taps = (self.weights.taps[chunk] for chunk in piece.chunks)
        offsets = [copies * self.copy_bytes + self.row_offsets[rows] for rows, copies in taps]
        rates = pieces.rates(program.target)
        cycles = sum(multiplying.tile_cycles(len(own), work.planes, rates) for own in offsets)
        busy[0] += len(piece.tiles) * cycles / CYCLES_PER_PACKET
        job = program.constant(multiplying.job(len(piece.tiles), plane_bytes, chunks, offsets))
        return {"products": job, "inputs": inputs, "slab": self.slabs[key], "stored": stored}

    def finish(self, piece: Piece, busy: list[float]) -> Operands:
        windows, spec = self.windows, self.finishing.spec
        if self.weights:
            unfinished, chunk_vectors = self.stored.pop(piece), len(piece.tiles) * TILE_VECTORS
        else:
            unfinished = self.staged[self.staging_key(piece)]
            chunk_vectors = len(windows.copies) * self.copy_bytes // VECTOR
        first = piece.tiles.start * TILE_VECTORS
        end = min(piece.tiles.stop * TILE_VECTORS, windows.pixels // VECTOR_PIXELS)
        runs = [
            finishing.Run(
                source=number * chunk_vectors,
                plane_vectors=len(piece.chunks) * chunk_vectors,
                result=chunk * windows.output.sheet_bytes // VECTOR + first,
                constants=self.finishing.first_constant(chunk),
                length=end - first,
            )
            for number, chunk in enumerate(piece.chunks)
        ]
        operands = {
            "runs": self.program.constant(finishing.job(runs, spec, busy)),
            "constants": self.constants,
            "unfinished": unfinished,
            "result": self.tensors.result,
        }
        return operands | ({"residual": self.tensors.residual} if self.tensors.residual else {})
