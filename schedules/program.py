"""A graph after scheduling: kernel launches on buffers that have no addresses yet."""

import abc
import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tvm_qcom.artifact.hexagon import Need
from tvm_qcom.artifact.states import FAULT_BYTES
from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.schedules import states
from tvm_qcom.schedules.family import Choice
from tvm_qcom.targets import Target

Layout = TypeVar("Layout", bound=Hashable)
SpecT = TypeVar("SpecT", bound=Hashable)


class Space(enum.Enum):
    """Where a buffer is, which decides who fills it and how long it lasts."""

    ARENA = "arena"
    """Between the launches of one run. It shares memory with buffers that are dead by then."""
    CONSTANT = "constant"
    """Filled at compile time. Equal constants are stored once, for all entries."""
    INPUT = "input"
    OUTPUT = "output"
    STATE = "state"
    """Kept from one run to the next, and shared between entries by name."""
    VTCM = "vtcm"
    """Like the arena, but in Hexagon's on-chip memory. The model does not run without it."""
    FAULT = "fault"
    """Zero when a run starts. The run fails if it is not zero at the end."""


@dataclass(eq=False)
class Buffer:
    """``layout`` is the one that the buffer was made for, and ``data`` is a constant's contents.

    A buffer that is ``within`` another is the part of it from that offset, and is in the other's
    space. ``label`` is a state's name, or a fault's message. In VTCM, the address is a multiple of
    ``alignment``.
    """

    nbytes: int
    layout: Any = None
    data: np.ndarray | None = field(default=None, repr=False)
    within: "tuple[Buffer, int] | None" = None
    space: Space = Space.ARENA
    label: str = ""
    alignment: int = 1

    def __post_init__(self) -> None:
        if (self.data is not None) != (self.space is Space.CONSTANT):
            raise ValueError("a buffer has data exactly if its space is Space.CONSTANT")

    @property
    def whole(self) -> "Buffer":
        return self.within[0] if self.within else self


class PackedMatrix(NamedTuple):
    """Where a product's weights lie in a constant buffer, counted in items of ``dtype``.

    The weight of output ``n`` and input ``k`` is at ``outputs[n] + inputs[k]``. Both may go on
    past the matrix. Floats are to be multiplied by ``scales``: one, or one for each output.
    """

    buffer: Buffer
    dtype: str
    outputs: np.ndarray
    inputs: np.ndarray
    scales: np.ndarray = np.ones(1)


class Role(enum.Enum):
    """What the report needs to know about a kernel."""

    HELPER = enum.auto()
    MAIN = enum.auto()
    """It does an op's multiplications, so the op's stalls are reported from it."""
    FROM_SCHEDULE = enum.auto()
    """It is a scheduled PrimFunc, perhaps a user's. Only its code shows whether it has vectors."""


class Kernel(NamedTuple, Generic[SpecT]):
    """The PrimFunc ``make(spec)``. Equal kernels are built once, so ``spec`` says everything."""

    make: Callable[[SpecT], Any]
    spec: SpecT
    role: Role = Role.HELPER
    unprefetched: tuple[int, ...] = ()
    """The positions of parameters whose prefetches are dropped, because they are in VTCM."""


class Launch(NamedTuple):
    """One call of a kernel, on behalf of the node with the index ``op``."""

    kernel: Kernel
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    op: int
    needs: Need = Need.NOTHING

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (*self.reads, *self.writes)


class Program(abc.ABC, Generic[Layout]):
    """What families lower nodes into. It changes a tensor's layout when a reader needs that."""

    def __init__(self, graph: Graph, target: Target, precision: str) -> None:
        self.graph, self.target, self.precision = graph, target, precision
        self.readers, self._producers = _readers(graph), graph.producers()
        self.launches: list[Launch] = []
        self.choices: list[Choice] = []
        self.packed_weights: dict[int, list[np.ndarray]] = {}
        """By the index of a node: what ``mark_weights`` was given for it."""
        self.packed_matrices: dict[int, PackedMatrix] = {}
        """The same for ``mark_matrix``."""
        self._copies: dict[Tensor, dict[Layout, Buffer]] = {}
        inputs, self._output_tensors, self.states = states.interface(graph)
        self.inputs = [self.write(tensor, self.plain(tensor), Space.INPUT) for tensor in inputs]
        self._state_buffers: dict[str, Buffer] = {}
        for name, (old, _, _) in self.states.items():
            self._state_buffers[name] = self.write(old, self.plain(old), Space.STATE)
            self._state_buffers[name].label = name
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

    def write(self, tensor: Tensor, layout: Layout, space: Space = Space.ARENA) -> Buffer:
        """The buffer that a launch is about to fill with the tensor."""
        buffer = self.allocate(tensor, layout)
        if buffer.space is not Space.CONSTANT:
            buffer.space = space
        self.alias(tensor, layout, buffer)
        return buffer

    def update(self, old: Tensor, new: Tensor, layout: Layout) -> Buffer:
        """A buffer that holds ``old``, which a launch is about to change in part to give ``new``.

        The launch lists it among its writes. It is ``old``'s own buffer if nothing needs ``old``
        afterwards, so a state in its plain layout is updated where it is. Otherwise it is a copy.
        """
        buffer = self.read(old, layout)
        is_writable = buffer.whole.space in (Space.ARENA, Space.STATE, Space.VTCM)
        if not is_writable or self._has_other_readers(buffer):
            buffer = self._copy(old, layout, buffer, Buffer(buffer.nbytes, layout))
        self.alias(new, layout, buffer)
        return buffer

    def alias(self, tensor: Tensor, layout: Layout, buffer: Buffer) -> None:
        """Say that a buffer, read in the given layout, already holds the tensor."""
        self._copies[tensor] = {layout: buffer}

    def constant(self, data: np.ndarray) -> Buffer:
        """A buffer that is filled at compile time."""
        return Buffer(data.nbytes, data=np.ascontiguousarray(data), space=Space.CONSTANT)

    def mark_weights(self, buffer: Buffer) -> Buffer:
        """Say that a buffer, if it is a constant, is the present node's packed weights.

        A family does so if their packing depends on the node's size, type or knobs, so that
        ``sharing`` can compare it between entries. It gives the same buffer.
        """
        if buffer.data is not None:
            self.packed_weights.setdefault(self._op, []).append(buffer.data)
        return buffer

    def mark_matrix(self, matrix: PackedMatrix) -> None:
        """Say where the present node's weights lie, if ``fusion.is_tied``, for a lookup to read."""
        self.packed_matrices[self._op] = matrix

    def fault(self, message: str) -> Buffer:
        """128 bytes that are zero when a run starts, for launches to list among their writes.

        A non-zero byte stored anywhere in them fails the run with ``message``, unless an earlier
        launch has a fault too. Kernels must not store zeros there, which could undo another
        thread's store. The launches after a fault still run, so they must stay within bounds
        whatever the faulty one has written.
        """
        words = Tensor("fault", (FAULT_BYTES // 4,), "int32")
        return Buffer(FAULT_BYTES, self.plain(words), space=Space.FAULT, label=message)

    def launch(
        self,
        kernel: Kernel,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        needs: Need = Need.NOTHING,
    ) -> None:
        """Call a kernel, whose parameters are ``reads`` and then ``writes``."""
        self.launches.append(Launch(kernel, tuple(reads), tuple(writes), self._op, needs))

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
        """Lower every node, and leave each output and each state's next value in its place."""
        self.choices = [choose(node).delegated(node, self.target) for node in self.graph.nodes]
        self.lower_nodes()
        self._place_outputs()
        self._place_states()

    def lifetimes(self, space: Space) -> dict[Buffer, tuple[int, int]]:
        """The first and last launch that use each whole buffer of a space."""
        spans: dict[Buffer, tuple[int, int]] = {}
        for index, launch in enumerate(self.launches):
            for buffer in (part.whole for part in launch.buffers):
                if buffer.space is space:
                    first, _ = spans.get(buffer, (index, index))
                    spans[buffer] = (first, index)
        return spans

    def bytes_in_use(self, space: Space) -> np.ndarray:
        """For each launch, the sum of the buffers in a space that are alive."""
        in_use = np.zeros(len(self.launches), np.int64)
        for buffer, (first, last) in self.lifetimes(space).items():
            in_use[first : last + 1] += buffer.nbytes
        return in_use

    def _copy(self, tensor: Tensor, layout: Layout, source: Buffer, result: Buffer) -> Buffer:
        self.convert(tensor, layout, source, result)
        return result

    def _has_other_readers(self, buffer: Buffer) -> bool:
        """Whether more than one operand of the present node still needs the buffer's contents."""
        holders = [
            tensor
            for tensor, copies in self._copies.items()
            if any(copy.whole is buffer.whole for copy in copies.values())
        ]
        readers = (node for tensor in holders for node in self.readers.get(tensor, ()))
        reads_left = sum(self._positions[node] >= self._op for node in readers)
        return reads_left > 1 or any(tensor in self.graph.outputs for tensor in holders)

    def _work_on_producer(self, tensor: Tensor) -> None:
        if tensor in self._producers:
            self.work_on(self._producers[tensor])

    def _final_value(self, tensor: Tensor) -> Buffer:
        """A plain buffer that holds one of the graph's outputs."""
        self._work_on_producer(tensor)
        return self.read(tensor, self.plain(tensor))

    def _place_outputs(self) -> None:
        """Each output needs a buffer of its own, which launches use only whole."""
        divided = {b.whole for launch in self.launches for b in launch.buffers if b.within}
        for tensor in self._output_tensors:
            buffer, plain = self._final_value(tensor), self.plain(tensor)
            if buffer.space is not Space.ARENA or buffer.within or buffer in divided:
                buffer = self._copy(tensor, plain, buffer, Buffer(tensor.nbytes, plain))
            buffer.space = Space.OUTPUT
            self.outputs.append(buffer)

    def _place_states(self) -> None:
        """Have each next value written straight into its state, or else copy it there last."""
        next_values: dict[str, Buffer] = {}
        for name, (_, new, _) in self.states.items():
            buffer, plain = self._final_value(new), self.plain(new)
            if buffer is self._state_buffers[name] or not new.nbytes:
                continue  # It is unchanged, or was updated in place.
            if buffer.whole.space is Space.STATE:  # That state may be replaced first.
                buffer = self._copy(new, plain, buffer, Buffer(new.nbytes, plain))
            next_values[name] = buffer

        spans = self.lifetimes(Space.ARENA) | self.lifetimes(Space.STATE)
        for name, buffer in next_values.items():
            state, new = self._state_buffers[name], self.states[name].new
            can_move = buffer.space is Space.ARENA and buffer in spans
            old_is_dead = can_move and (state not in spans or spans[state][1] < spans[buffer][0])
            if old_is_dead and buffer.nbytes <= state.nbytes:
                buffer.space, buffer.label = Space.STATE, name
            else:
                self._work_on_producer(new)
                self.convert(new, self.plain(new), buffer, state)


AnyProgram = Program[Any]
"""A program of either backend."""


def _readers(graph: Graph) -> dict[Tensor, list[Node]]:
    """The nodes that read each tensor's buffer. A check hands it on, and takes any layout."""
    readers = graph.consumers()
    for node in reversed(graph.nodes):
        if node.op == "check":
            others = [reader for reader in readers[node.inputs[0]] if reader is not node]
            readers[node.inputs[0]] = others + readers.get(node.output, [])
    return readers
