"""Fuses a depthwise convolution with the 1x1 convolutions around it, a band of rows at a time.

before: expand(all rows), depthwise(all rows), project(all rows)
after:  expand(rows 0-28), depthwise(0-13), project(0-13), expand(28-56), depthwise(14-27), ...

The wide tensors in between then never exist whole, and stay in L2. Rows that two bands share are
expanded twice, which ``cost`` weighs against the DRAM traffic. All bands of a chain have one size,
so each layer still has one kernel.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.attributes import WindowAttrs
from tvm_qcom.schedules.hexagon.bands.chain import Band, Chain, Rows, find_chains
from tvm_qcom.schedules.hexagon.bands.cost import choose_bands
from tvm_qcom.schedules.hexagon.family import Destination
from tvm_qcom.schedules.hexagon.layout import Layout, Padded, vector_rows
from tvm_qcom.schedules.hexagon.score_tiles import TiledProgram
from tvm_qcom.schedules.program import Buffer, Space
from tvm_qcom.targets import Target


class _Cut(NamedTuple):
    chain: Chain
    bands: Sequence[Band]


class _Part(NamedTuple):
    """Some rows of an image."""

    whole: Tensor
    rows: Rows


class BandedProgram(TiledProgram):
    """Lowers the nodes of a chain together, in the place of its last.

    Each band is lowered as a small layer of its own. The buffers of its outer inputs and of its
    output are views of the whole images.
    """

    def __init__(self, graph: Graph, target: Target, precision: str) -> None:
        self._cuts: dict[Node, _Cut] = {}
        self._output_parts: dict[Tensor, _Part] = {}
        super().__init__(graph, target, precision)

    def lower_nodes(self) -> None:
        for chain in find_chains(self.graph, lambda node: self.family_of(node).band_role(node)):
            if len(bands := choose_bands(chain, self.target)) > 1:
                self._cuts |= dict.fromkeys(chain.nodes, _Cut(chain, bands))
        for node in self.graph.nodes:
            if node not in self._cuts:
                self.lower_node(node)
            elif node is self._cuts[node].chain.nodes[-1]:
                self._lower_chain(*self._cuts[node])

    def destination(self, tensor: Tensor, layout: Padded) -> Destination | None:
        """A chain reads whole images, and so offers none."""
        is_banded = any(reader in self._cuts for reader in self.readers.get(tensor, ()))
        return None if is_banded else super().destination(tensor, layout)

    def write(self, tensor: Tensor, layout: Layout, space: Space = Space.ARENA) -> Buffer:
        """A band of a chain's output is written within the whole, which takes the same layout."""
        if tensor not in self._output_parts:
            return super().write(tensor, layout, space)
        if not isinstance(layout, Padded):
            raise TypeError("a family with a band role must write padded rows")
        whole, rows = self._output_parts[tensor]
        image = self.reserve(whole, Padded((*whole.shape[:2], layout.width, layout.pitch)))
        return self._view(tensor, image, layout, rows)

    def _lower_chain(self, chain: Chain, bands: Sequence[Band]) -> None:
        self.work_on(chain.nodes[0])
        inputs = dict.fromkeys(x for node in chain.nodes for x in node.inputs if x.data is None)
        images = {x: self._read_divisible(x) for x in inputs if not chain.is_inner(x)}
        for band in bands:
            parts: dict[Tensor, Tensor] = {}
            for node, read, written in chain.stages(band):
                for x in (x for x in node.inputs if x in images):
                    parts[x] = _rows_of(x, read)
                    self._view(parts[x], *images[x], read)
                output = parts[node.output] = _rows_of(node.output, written)
                if node.output is chain.output:
                    self._output_parts[output] = _Part(chain.output, written)
                small = replace(
                    node, inputs=[parts.get(x, x) for x in node.inputs], outputs=[output]
                )
                if node is chain.depthwise:
                    _, *other_sides = node.attrs_as(WindowAttrs).padding
                    small = small.with_attrs(padding=(band.top_padding, *other_sides))
                self.lower_node(node, small)

    def _read_divisible(self, tensor: Tensor) -> tuple[Buffer, Padded]:
        """The tensor with aligned rows, in the arena: a step takes a model's input only whole."""
        layout = vector_rows(tensor, self.padded_layout(tensor))
        buffer = self.read(tensor, layout)
        if buffer.space is not Space.ARENA:
            source, buffer = buffer, self.allocate(tensor, layout)
            self.convert(tensor, layout, source, buffer)
        return buffer, layout

    def _view(self, part: Tensor, image: Buffer, layout: Padded, rows: Rows) -> Buffer:
        """Say that ``part`` is those rows of an image, whose width and pitch ``layout`` has."""
        own = Padded((1, rows.number, layout.width, layout.pitch))
        row_bytes = layout.width * layout.pitch * part.itemsize
        buffer = Buffer(rows.number * row_bytes, own, within=(image, rows.first * row_bytes))
        self.alias(part, own, buffer)
        return buffer


def _rows_of(tensor: Tensor, rows: Rows) -> Tensor:
    return replace(tensor, shape=(1, rows.number, *tensor.shape[2:]))
