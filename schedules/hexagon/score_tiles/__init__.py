"""Runs quantized attention a tile of its scores at a time, so that they stay on the chip.

before: scores(all heads), softmax(all heads), weighted sums(all heads)
after:  scores(head 0), softmax(head 0), weighted sums(head 0), scores(head 1), ...

A tile is some heads, or some query rows of one head. Each node keeps its family, its arithmetic and
its row in the report, so the results are the same. The other operands and the result are small
beside the scores, and each tile copies its part of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.schedules.hexagon import moves
from tvm_qcom.schedules.hexagon.adaptable import dependable_vtcm
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.family import Destination
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import favoured
from tvm_qcom.schedules.hexagon.score_tiles.chain import Chain, find_chains, matrices
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_TILES_IN_L2 = 4
"""The scores, the weights, a copy in another layout, and as much again for all else. A product
reads the weights as scalars, so VTCM cannot hold them."""
_FEWEST_ROWS = 32
"""Each tile packs its head's keys and values again, so fewer rows would not pay."""


class Tile(NamedTuple):
    """The matrices are numbered through all leading axes: the sequences and their heads."""

    matrices: range
    rows: range


def choose_tiles(chain: Chain, target: Target) -> list[Tile]:
    """As few as fit the chip. A softmax takes a vector of rows at once, if they are short."""
    count, (rows, keys) = matrices(chain.scores), chain.scores.shape[-2:]
    height = max(_most_scores(chain, target) // keys, _FEWEST_ROWS)
    together = _even_part(count, max(height // rows, 1))
    if height < rows:
        lanes = VECTOR // chain.scores.itemsize
        height = height // lanes * lanes or _even_part(rows, height)
    return [
        Tile(range(count)[first : first + together], range(rows)[start : start + height])
        for first in range(0, count, together)
        for start in range(0, rows, height)
    ]


def _most_scores(chain: Chain, target: Target) -> int:
    """How many a tile has room for.

    Only vectors touch the planes' sums, so they may also take half of VTCM. The other half is for
    what they are joined into, and for the kernels' scratch memory.
    """
    room = target.l2_bytes // _TILES_IN_L2
    most = room // max(tensor.itemsize for tensor in chain.inner if tensor not in chain.plane_sums)
    if not chain.plane_sums:
        return most
    sum_bytes = sum(tensor.itemsize for tensor in chain.plane_sums)
    return min(most, (room + dependable_vtcm(target) // 2) // sum_bytes)


def _even_part(total: int, most: int) -> int:
    """The size of as few equal parts as it takes. The last may be smaller."""
    return ceil_div(total, ceil_div(total, most))


class TiledProgram(HexagonProgram):
    """Lowers the nodes of a chain together, in the place of its last: see ``join_chains``."""

    def __init__(self, graph: Graph, target: Target, precision: str) -> None:
        super().__init__(graph, target, precision)
        large = (chain for chain in find_chains(graph) if len(choose_tiles(chain, target)) > 1)
        self._score_chains = {node: chain for chain in large for node in chain.nodes}
        self._operand_parts: dict[tuple[Tensor, tuple[int, ...], range], Tensor] = {}

    def lower_node(self, node: Node, part: Node | None = None) -> None:
        chain = self._score_chains.get(node)
        if chain is None:
            super().lower_node(node, part)
        elif node is chain.nodes[-1]:
            for tile in choose_tiles(chain, self.target):
                self._lower_tile(chain, tile)

    def destination(self, tensor: Tensor, layout: Padded) -> Destination | None:
        """A tile copies its part from the whole operand, and so offers none."""
        is_tiled = any(reader in self._score_chains for reader in self.readers.get(tensor, ()))
        return None if is_tiled else super().destination(tensor, layout)

    def _lower_tile(self, chain: Chain, tile: Tile) -> None:
        parts: dict[Tensor, Tensor] = {}
        for node in chain.nodes:
            self.work_on(node)
            inputs = [
                parts.get(x) or self._operand(node, place, tile)
                for place, x in enumerate(node.inputs)
            ]
            y = node.output
            parts[y] = _part(y, len(tile.matrices), len(tile.rows))
            if y is not chain.output:
                self.readers[parts[y]] = self.readers[y]
            small = replace(node, inputs=inputs, outputs=[parts[y]])
            family, knobs = self.choices[self._op][:2]
            candidates = family.candidates(small, self.target)
            is_tuned = self.choices[self._op].log is not None and knobs in candidates
            family.lower(small, knobs if is_tuned else candidates[0], self)
        self._write_result(chain.output, parts[chain.output], tile)

    def _operand(self, node: Node, place: int, tile: Tile) -> Tensor:
        """The part of an outer operand that a tile reads. It stays broadcast where it can."""
        x = node.inputs[place]
        if len(x.shape) < 2:
            return x
        numbers = np.arange(matrices(x)).reshape(x.shape[:-2])
        picked = np.broadcast_to(numbers, node.output.shape[:-2]).ravel()[tile.matrices]
        picks = tuple(picked.tolist()) if numbers.size > 1 else (0,)
        is_second_factor = node.op == "batch_matmul" and place == 1
        rows = range(x.shape[-2]) if is_second_factor or x.shape[-2] == 1 else tile.rows
        key = x, picks, rows
        if key in self._operand_parts:
            return self._operand_parts[key]
        part = _part(x, len(picks), len(rows))
        self.readers[part] = [node]
        if x.data is not None:
            whole = x.data.reshape(1, -1, *x.shape[-2:])
            part.data = whole[:, list(picks), rows.start : rows.stop]
        else:
            self._copy_part(x, part, picks, rows)
        if node.op == "batch_matmul":  # Other planes read it too, or the next rows of its head.
            self._operand_parts[key] = part
        return part

    def _copy_part(self, x: Tensor, part: Tensor, picks: tuple[int, ...], rows: range) -> None:
        (source, held), layout = self.read_padded(x), favoured(self, part)
        axes = _axes(part, held, layout)
        axes[0] = axes[0]._replace(picks=picks)
        moves.copy(self, source, self.write(part, layout), axes, read=rows.start * axes[1].source)

    def _write_result(self, y: Tensor, part: Tensor, tile: Tile) -> None:
        (source, held), layout = self.read_padded(part), favoured(self, y)
        axes = _axes(part, held, layout)
        start = tile.matrices.start * axes[0].result + tile.rows.start * axes[1].result
        moves.copy(self, source, self.reserve(y, layout), axes, write=start)


def _part(tensor: Tensor, count: int, rows: int) -> Tensor:
    """So many matrices of so many rows, with the four axes that ``byte_planes`` takes."""
    return replace(tensor, shape=(1, count, rows, tensor.shape[-1]))


def _axes(part: Tensor, source: Padded, result: Padded) -> list[moves.Axis]:
    """Those of a copy of so many matrices and rows as the part has, between two layouts."""
    read, written = ((matrices(part), layout.width, layout.pitch) for layout in (source, result))
    axes = moves.between(read, written, part.itemsize)
    axes[1] = axes[1]._replace(size=part.shape[-2])
    return axes
