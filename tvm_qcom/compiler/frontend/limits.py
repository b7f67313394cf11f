"""How large a model may be. Past a limit it is refused before the memory is allocated."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tvm_qcom.errors import InputError
from tvm_qcom.graph import Graph, Node, Quant, Tensor
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.dtypes import DTYPES
from tvm_qcom.graph.work import operations

FILE_BYTES = (1 << 31) - 1
TENSOR_BYTES = 1 << 30
OPS = 50_000
DEVICE_BYTES = (1 << 32) - 1
"""For all constants, and again for the arena: an artifact holds their offsets in 32 bits."""
POSITIONS = 1 << 24
"""For an axis that the importer makes a table along, as it does to resize, tile or count."""
FOLDED_BYTES = 1 << 29
FOLDED_BYTES_PER_STORED_BYTE = 64
"""Importing may compute ``FOLDED_BYTES`` of constants, and this many more for each in the file."""
FOLDED_OPERATIONS = 1 << 32
"""For one op of constants, such as a product's multiplications or a pool's comparisons."""
REFERENCE_VALUES = 1 << 22
"""The constants that one op may read in ONNX's reference code, whose work cannot be counted."""


def check_file(size: int) -> None:
    if size > FILE_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit for a model is {FILE_BYTES:,}")


def check_ops(count: int) -> None:
    if count > OPS:
        raise InputError(f"it has over {OPS:,} ops, which is the limit: split the model")


def check_tensor(name: str, shape: Sequence[int], itemsize: int) -> None:
    sizes = list(map(int, shape))
    if math.prod(max(size, 1) for size in sizes) * itemsize > TENSOR_BYTES:
        raise InputError(
            f"tensor {name!r} of shape {sizes} is over the limit of {TENSOR_BYTES:,} bytes"
        )


def check_positions(name: str, count: int) -> None:
    if count > POSITIONS:
        raise InputError(f"{name!r} has {count:,} positions, over the limit of {POSITIONS:,}")


class ConstantBudget:
    """The bytes of constants that importing one model may still compute."""

    def __init__(self, stored_bytes: int = 0) -> None:
        self.limit, self.spent = FOLDED_BYTES, 0
        self.add_stored(stored_bytes)

    def add_stored(self, nbytes: int) -> None:
        """Allow for constants that the model's file holds."""
        self.limit += FOLDED_BYTES_PER_STORED_BYTE * nbytes

    def spend(self, name: str, nbytes: int) -> None:
        self.spent += nbytes
        if self.spent > self.limit:
            raise InputError(
                f"at {name!r}, the constants that it computes are over the limit of "
                f"{self.limit:,} bytes for a model of its size: export it with its constants folded"
            )


class LimitedBuilder(Builder):
    """A builder that checks each tensor, and each folded constant, before it is computed."""

    def __init__(self, name: str = "", budget: ConstantBudget | None = None) -> None:
        super().__init__(name)
        self.budget = budget or ConstantBudget()
        self.notes: list[str] = []
        """For the report, such as which weights had to be expanded."""
        self._folded_later: set[Tensor] = set()

    def reserve(self, name: str, shape: Sequence[int], itemsize: int) -> None:
        """Count a constant that is about to be computed."""
        check_tensor(name, shape, itemsize)
        self.budget.spend(name, math.prod(shape) * itemsize)

    def tensor(self, shape: Sequence[int], dtype: str, quant: Quant | None = None) -> Tensor:
        check_tensor(self.name, shape, np.dtype(dtype).itemsize)
        return super().tensor(shape, dtype, quant)

    def constant(self, values: ArrayLike, dtype: str, quant: Quant | None = None) -> Tensor:
        self.reserve(self.name, np.shape(values), np.dtype(dtype).itemsize)
        return super().constant(values, dtype, quant)

    def append(self, node: Node) -> Tensor:
        check_ops(len(self.nodes) + 1)
        if not any(output.size for output in node.outputs):  # There is nothing to compute.
            for output in node.outputs:
                output.data = np.zeros(output.shape, output.dtype)
            return node.output
        is_fixed = all(x.data is not None or x in self._folded_later for x in node.inputs)
        if is_fixed:
            self.budget.spend(node.name, sum(output.nbytes for output in node.outputs))
            if (count := operations(node)) > FOLDED_OPERATIONS:
                raise InputError(
                    f"{node.name!r} takes {count:,} operations on constants, over the limit of "
                    f"{FOLDED_OPERATIONS:,}: export the model with its constants folded"
                )
        result = super().append(node)
        if is_fixed and result.data is None:
            self._folded_later.update(node.outputs)
        return result


def check_graph(graph: Graph) -> None:
    check_ops(len(graph.nodes))
    for tensor in (*graph.inputs, *graph.outputs, *(t for n in graph.nodes for t in n.outputs)):
        if tensor.dtype not in DTYPES:
            raise InputError(
                f"tensor {tensor.name!r} holds {tensor.dtype} values, which no device does: "
                "leave it out with --from or --to"
            )
        check_tensor(tensor.name, tensor.shape, tensor.itemsize)
    for node in graph.nodes:
        if empty := [tensor for tensor in (*node.inputs, *node.outputs) if not tensor.size]:
            raise InputError(
                f"tensor {empty[0].name!r} of shape {list(empty[0].shape)} is empty, and "
                f"{node.name!r} cannot work on that"
            )
    read = (*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs))
    constants = {id(tensor.data): tensor for tensor in read if tensor.data is not None}.values()
    for tensor in constants:
        check_tensor(tensor.name, tensor.shape, tensor.itemsize)  # It may be a broadcast.
    if (total := sum(tensor.nbytes for tensor in constants)) > DEVICE_BYTES:
        raise InputError(
            f"its constants have {total:,} bytes, over the limit of {DEVICE_BYTES:,}: split it"
        )
    _check_arena(graph)


def _check_arena(graph: Graph) -> None:
    """The arena holds at least the tensors that are alive at one time."""
    last_readers = {tensor: node for node in graph.nodes for tensor in node.inputs}
    varying, ports = set(graph.inputs), {*graph.inputs, *graph.outputs}
    alive = 0
    for node in graph.nodes:
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        alive += sum(tensor.nbytes for tensor in node.outputs if tensor not in ports)
        if alive > DEVICE_BYTES:
            raise InputError(
                f"at {node.name!r} it needs {alive:,} bytes of tensors at once, over the limit of "
                f"{DEVICE_BYTES:,}: give it smaller inputs, or split it"
            )
        for tensor in {*node.inputs, *node.outputs}:
            if tensor in varying and tensor not in ports and last_readers.get(tensor, node) is node:
                alive -= tensor.nbytes
