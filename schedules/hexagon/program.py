"""The program that Hexagon families lower into."""

from typing import cast

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.schedules.hexagon.adaptable import Adaptable, Room
from tvm_qcom.schedules.hexagon.family import AnyHexagonFamily, Destination
from tvm_qcom.schedules.hexagon.layout import Layout, Padded, Tiled, plain
from tvm_qcom.schedules.hexagon.moves import layouts
from tvm_qcom.schedules.hexagon.moves.layouts import Held
from tvm_qcom.schedules.program import Buffer, Launch, Program, Space
from tvm_qcom.targets import Target


class HexagonProgram(Program[Layout]):
    """Buffers are flat bytes, which hold a tensor in a ``Padded`` or a ``Tiled`` layout.

    A family that reads rows of pixels asks for ``padded_layout`` or ``read_padded``, and never
    meets tiles. Only one that can read tiles asks for ``layout``.
    """

    def __init__(self, graph: Graph, target: Target, precision: str) -> None:
        self._placed: dict[Tensor, Held] = {}
        self.views: dict[Tensor, tuple[Buffer, list[int]]] = {}
        """Tensors that have no layout, but only strides in another's buffer. A move reads them."""
        self.adaptables: dict[Launch, Adaptable] = {}
        self.consumers = graph.consumers()
        """Unlike ``readers``, these do not see through a check."""
        super().__init__(graph, target, precision)

    def plain(self, tensor: Tensor) -> Padded:
        return plain(tensor)

    def allocate(self, tensor: Tensor, layout: Layout) -> Buffer:
        data = None if tensor.data is None else layout.arrange(tensor.data)
        space = Space.ARENA if data is None else Space.CONSTANT
        return Buffer(layout.items * tensor.itemsize, layout, data, space=space)

    def convert(self, tensor: Tensor, layout: Layout, source: Buffer, result: Buffer) -> None:
        layouts.convert(self, tensor.itemsize, Held(source, layout), Held(result, result.layout))

    def layout(self, tensor: Tensor) -> Layout:
        return self._placed[tensor].layout if tensor in self._placed else super().layout(tensor)

    def padded_layout(self, tensor: Tensor) -> Padded:
        """The padded layout that is cheapest to read: the one it was written in, unless tiled."""
        layout = self.layout(tensor)
        return layout.untiled(tensor) if isinstance(layout, Tiled) else layout

    def read_padded(self, tensor: Tensor) -> tuple[Buffer, Padded]:
        """The tensor in its ``padded_layout``."""
        layout = self.padded_layout(tensor)
        return self.read(tensor, layout), layout

    def family_of(self, node: Node) -> AnyHexagonFamily:
        return cast(AnyHexagonFamily, self.choices[self._positions[node]].family)

    def launch_adaptable(self, adaptable: Adaptable) -> None:
        """Launch the variant that has no VTCM, which code generation may replace by a better."""
        plainest = adaptable.launch(Room(), self._op)
        self.launch(plainest.kernel, plainest.reads, plainest.writes)
        self.adaptables[self.launches[-1]] = adaptable

    # Writing a tensor straight to where its reader would copy it

    def destination(self, tensor: Tensor, layout: Padded) -> Destination | None:
        """Where the only reader of a tensor, about to be written in that layout, wants it."""
        readers = self.readers.get(tensor, [])
        if len(readers) != 1 or tensor in self.graph.outputs:
            return None
        return self.family_of(readers[0]).destination(readers[0], tensor, layout, self)

    def write_to(self, tensor: Tensor, layout: Padded, destination: Destination) -> Buffer:
        """As ``write``, for a launch that is about to put the tensor at its destination."""
        self._placed[tensor] = Held(destination.buffer, layout)
        return destination.buffer

    def placed(self, tensor: Tensor) -> Buffer | None:
        """The buffer of the destination at which the tensor was written, if it was."""
        return self._placed[tensor].buffer if tensor in self._placed else None

    def reserve(self, tensor: Tensor, layout: Layout) -> Buffer:
        """As ``write``, for a tensor that several nodes fill. Every call gives the same buffer."""
        return self.read(tensor, layout) if tensor in self._copies else self.write(tensor, layout)
