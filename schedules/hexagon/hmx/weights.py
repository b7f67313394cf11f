"""Packs constant weights into the unit's blocks of 32 inputs by 32 outputs.

A *slab* is the blocks and the tables of some chunks of the output, which DMA brings into VTCM
together. Blocks of zeros are left out, which is all that a grouped or a depthwise layer needs.

The unit takes int8 weights with no zero point. A weight less its zero point may be up to 255, so a
block that has such a weight is followed by another with what is left over. Trained weights are
seldom that far out, and few blocks need it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.fixed_point import channel_parameters, limits
from tvm_qcom.schedules.hexagon import matrix_unit
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.conv.weights import input_offsets
from tvm_qcom.schedules.hexagon.hmx import readout
from tvm_qcom.schedules.hexagon.hmx.readout import Readout
from tvm_qcom.schedules.hexagon.hmx.windows import Windows
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer, PackedMatrix


class Taps(NamedTuple):
    """What each block of a chunk multiplies."""

    rows: np.ndarray
    """The row of the window."""
    copies: np.ndarray
    """The copy, counted through the input chunks that this one reads."""


class Slab(NamedTuple):
    """The lists have, for each chunk, the offsets of its first block and of its first table."""

    source: Buffer
    weights: Sequence[int]
    tables: Sequence[int]


class Weights(Protocol):
    """A layer's weights, whether they are constant or arrive at run time."""

    readout: Readout
    taps: Sequence[Taps]
    """For each chunk of the output."""

    def slab(self, matrix: int, chunks: range) -> Slab: ...


def int8_pieces(values: np.ndarray) -> list[np.ndarray]:
    """At most three int8 arrays that add up to the values, which are within 255 of zero."""
    pieces = [values.clip(*limits("int8"))]
    while (values := values - pieces[-1]).any():
        pieces.append(values.clip(*limits("int8")))
    return [piece.astype(np.int8) for piece in pieces]


class ConstantWeights:
    def __init__(self, node: Node, windows: Windows, program: HexagonProgram) -> None:
        w, shape = node.inputs[1], windows.shape
        centred = np.asarray(w.data, np.int16) - channel_parameters(w)[1].astype(np.int16)
        centred = centred.reshape(shape.outputs, *shape.window, -1)
        native = readout.native(node, centred) if node.fusion.fast_rounding else None
        self.readout, centred = native or (readout.exact(node, centred), centred)
        packed = [
            _pack_chunk(centred, windows, chunk, keeps_zeros=node.fusion.is_tied)
            for chunk in range(windows.chunks)
        ]
        self._blocks = [blocks for blocks, _ in packed]
        self.taps: Sequence[Taps] = [taps for _, taps in packed]
        self._program, self._slabs = program, dict[range, Slab]()

    def slab(self, matrix: int, chunks: range) -> Slab:
        if chunks not in self._slabs:
            slab = self._pack_slab(chunks)
            if not self._slabs:  # If the first slabs of two layers are equal, so are the others.
                self._program.mark_weights(slab.source)
            self._slabs[chunks] = slab
        return self._slabs[chunks]

    def join_slabs(self, cuts: Iterable[range]) -> None:
        """Make these slabs, in order, the parts of one buffer, which a lookup can read too."""
        slabs = {chunks: self._pack_slab(chunks) for chunks in cuts}
        joined = np.concatenate([np.asarray(slab.source.data) for slab in slabs.values()])
        whole, start, chunk_starts = self._program.constant(joined), 0, []
        for chunks, slab in slabs.items():
            part = Buffer(slab.source.nbytes, within=(whole, start))
            self._slabs[chunks] = slab._replace(source=part)
            chunk_starts += [start + offset for offset in slab.weights]
            start += part.nbytes
        outputs = np.add.outer(chunk_starts, np.arange(CHUNK) * WORD).ravel()
        inputs = input_offsets(len(self._blocks[0]) * CHUNK, CHUNK)
        self._program.mark_weights(whole)
        self._program.mark_matrix(PackedMatrix(whole, "int8", outputs, inputs))

    def _pack_slab(self, chunks: range) -> Slab:
        """The tables come last, so that no block crosses a line of VTCM."""
        parts = [self._blocks[i] for i in chunks] + [self.readout.tables[i] for i in chunks]
        starts = np.cumsum([0, *(part.nbytes for part in parts)]).tolist()
        source = self._program.constant(np.concatenate([p.view(np.int8).ravel() for p in parts]))
        return Slab(source, starts[: len(chunks)], starts[len(chunks) : -1])


def _pack_chunk(
    centred: np.ndarray, windows: Windows, chunk: int, *, keeps_zeros: bool
) -> tuple[np.ndarray, Taps]:
    shape, inputs = windows.shape, windows.inputs(range(chunk, chunk + 1))
    own = centred[chunk * CHUNK : (chunk + 1) * CHUNK]
    _, height, width, group_channels = own.shape
    copies = len(inputs) * len(windows.copies)

    # Give each weight its place among the staged bytes of its row of the window.
    by_place = np.zeros((height, copies * CHUNK, CHUNK), np.int16)
    groups = (chunk * CHUNK + np.arange(len(own))) // (shape.outputs // shape.groups)
    columns = np.arange(width)[:, None]
    for group in np.unique(groups):
        channels = group * group_channels + np.arange(group_channels) - inputs.start * CHUNK
        if windows.is_folded:
            places = columns * windows.column_bytes + channels
        else:
            places = (channels // CHUNK * width + columns) * CHUNK + channels % CHUNK
        first, end = np.searchsorted(groups, [group, group + 1])
        by_place[:, places, first:end] = own[first:end].transpose(1, 2, 3, 0)

    pieces = np.stack(int8_pieces(by_place.reshape(height, copies, CHUNK, CHUNK)))
    is_kept = np.asarray(pieces.any((3, 4)))
    is_kept[0] |= keeps_zeros
    is_kept[0, 0, 0] |= not is_kept.any()  # No device is known to store without a multiply.
    _, rows, kept_copies = np.nonzero(is_kept)
    return matrix_unit.pack_weights(pieces[is_kept]), Taps(rows, kept_copies)
