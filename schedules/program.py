"""A graph after scheduling: kernel launches on buffers that have no addresses yet."""

import abc
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.schedules.family import Choice
from tvm_qcom.targets import Target

Layout = TypeVar("Layout", bound=Hashable)


@dataclass(eq=False)
class Buffer:
    """Device memory. ``data`` makes it a constant; ``layout`` is the one that it was made for.

    One that is ``within`` another is the part of it from that offset.
    """

    nbytes: int
    layout: Any = None
    data: np.ndarray | None = field(default=None, repr=False)
    within: "tuple[Buffer, int] | None" = None

    @property
    def whole(self) -> "Buffer":
        return self.within[0] if self.within else self


class Kernel(NamedTuple):
    """The PrimFunc ``make(spec)``. Equal kernels are built once, so ``spec`` says everything."""

    make: Callable[[Any], Any]
    spec: Hashable


class Launch(NamedTuple):
    """One call of a kernel, on behalf of the node with the index ``op``."""

    kernel: Kernel
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    op: int


class Program(abc.ABC, Generic[Layout]):
    """What families lower nodes into. It changes a tensor's layout when a reader needs that."""

    def __init__(self, graph: Graph, target: Target, precision: str) -> None:
        self.graph, self.target, self.precision = graph, target, precision
        self.readers = graph.consumers()
        self.launches: list[Launch] = []
        self.choices: list[Choice] = []
        self._copies: dict[Tensor, dict[Layout, Buffer]] = {}
        self.inputs = [self.write(tensor, self.plain(tensor)) for tensor in graph.inputs]
        self.outputs: list[Buffer] = []
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._op = 0

    @abc.abstractmethod
    def plain(self, tensor: Tensor) -> Layout:
        """The dense row-major layout, which inputs and outputs have."""

    @abc.abstractmethod
    def allocate(self, tensor: Tensor, layout: Layout) -> Buffer:
        """A buffer for the tensor, filled if it is a constant."""

    @abc.abstractmethod
    def convert(self, tensor: Tensor, layout: Layout, source: Buffer, result: Buffer) -> None:
        """Launch a copy of the tensor from ``source``, read in ``layout``, to ``result``."""

    def layout(self, tensor: Tensor) -> Layout:
        """The layout in which the tensor was written."""
        return next(iter(self._copies.get(tensor) or [self.plain(tensor)]))

    def read(self, tensor: Tensor, layout: Layout) -> Buffer:
        """A buffer that holds the tensor in the given layout."""
        copies = self._copies.setdefault(tensor, {})
        if layout not in copies:
            result = self.allocate(tensor, layout)
            if tensor.data is None:
                self.convert(tensor, *next(iter(copies.items())), result)
            copies[layout] = result
        return copies[layout]

    def write(self, tensor: Tensor, layout: Layout) -> Buffer:
        """The buffer that a launch is about to fill with the tensor."""
        buffer = self.allocate(tensor, layout)
        self.alias(tensor, layout, buffer)
        return buffer

    def alias(self, tensor: Tensor, layout: Layout, buffer: Buffer) -> None:
        """Say that a buffer, read in the given layout, already holds the tensor."""
        self._copies[tensor] = {layout: buffer}

    def constant(self, data: np.ndarray) -> Buffer:
        """A buffer that is filled at compile time."""
        return Buffer(data.nbytes, data=np.ascontiguousarray(data))

    def launch(self, kernel: Kernel, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        """Call a kernel, whose parameters are ``reads`` and then ``writes``."""
        self.launches.append(Launch(kernel, tuple(reads), tuple(writes), self._op))

    def work_on(self, node: Node) -> None:
        """Count the launches that follow as this node's."""
        self._op = self._positions[node]

    def lower_node(self, node: Node, part: Node | None = None) -> None:
        """Add the launches of a node, or of a ``part`` that does some of its work."""
        self.work_on(node)
        choice = self.choices[self._op]
        choice.family.lower(part or node, choice.knobs, self)

    def lower_nodes(self) -> None:
        for node in self.graph.nodes:
            self.lower_node(node)

    def lower(self, choose: Callable[[Node], Choice]) -> None:
        """Lower every node, and leave each output in a plain buffer of its own."""
        self.choices = [choose(node) for node in self.graph.nodes]
        self.lower_nodes()
        producers = self.graph.producers()
        divided = {
            b.whole for launch in self.launches for b in (*launch.reads, *launch.writes) if b.within
        }
        for tensor in self.graph.outputs:
            if tensor in producers:
                self.work_on(producers[tensor])
            buffer = self.read(tensor, self.plain(tensor))
            if buffer.data is not None or buffer in {*self.inputs, *self.outputs, *divided}:
                source, buffer = buffer, Buffer(tensor.nbytes, self.plain(tensor))
                self.convert(tensor, buffer.layout, source, buffer)
            self.outputs.append(buffer)

    def lifetimes(self) -> dict[Buffer, tuple[int, int]]:
        """The first and last launch that use each buffer that is no input, output or constant."""
        spans: dict[Buffer, tuple[int, int]] = {}
        for index, launch in enumerate(self.launches):
            for buffer in (part.whole for part in (*launch.reads, *launch.writes)):
                if buffer.data is None and buffer not in self.inputs and buffer not in self.outputs:
                    spans[buffer] = (spans.get(buffer, (index,))[0], index)
        return spans
