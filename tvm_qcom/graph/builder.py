"""Appends nodes to a list, working out their shapes and folding those that read only constants."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tvm_qcom.errors import InputError
from tvm_qcom.graph import fixed_point, functions
from tvm_qcom.graph.attributes import CheckAttrs, UpdateAttrs
from tvm_qcom.graph.definitions.elementwise import COMPARISONS
from tvm_qcom.graph.evaluate import fold, passes_check
from tvm_qcom.graph.ir import Node, Quant, Tensor, constant
from tvm_qcom.graph.ops import OPS

UNIT = Quant((1.0,), (0,))
_serial = itertools.count()


def is_draft(tensor: Tensor) -> bool:
    """Whether a builder named the tensor, and not the model."""
    return re.search(r"#\d+$", tensor.name) is not None


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    """The transposition that undoes ``perm``."""
    return tuple(perm.index(axis) for axis in range(len(perm)))


def axis_last(x: Tensor, axis: int) -> tuple[int, ...]:
    """The transposition that moves an axis of ``x`` to the end."""
    axis = axis_of(x, axis)
    return (*(other for other in range(len(x.shape)) if other != axis), axis)


def axis_of(x: Tensor, axis: int) -> int:
    """An axis that may count from the end, counted from the start."""
    if not -len(x.shape) <= axis < len(x.shape):
        raise ValueError(f"a tensor of shape {x.shape} has no axis {axis}")
    return int(axis) % len(x.shape)


class Builder:
    """Makes ``nodes``, all called ``name``. Operands that do not fit an op raise ValueError.

    Arithmetic works on stored values: it drops the ``quant`` of its operands first.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.nodes: list[Node] = []
        self.before_broadcast: dict[Tensor, Tensor] = {}
        self._unnamed: set[Tensor] = set()

    def draft_name(self) -> str:
        return f"{self.name}#{next(_serial)}"

    def tensor(self, shape: Sequence[int], dtype: str, quant: Quant | None = None) -> Tensor:
        tensor = Tensor(self.draft_name(), tuple(map(int, shape)), dtype, quant)
        self._unnamed.add(tensor)
        return tensor

    def constant(self, values: ArrayLike, dtype: str, quant: Quant | None = None) -> Tensor:
        return constant(self.draft_name(), np.asarray(values, dtype), quant)

    def append(self, node: Node) -> Tensor:
        """Add a node, or compute it now. Quantized weights stay so, for integer ops to find."""
        is_weights = node.op == "dequantize" and _may_be_weights(node.inputs[0])
        if is_weights or _has_no_result(node) or not fold(node):
            self.nodes.append(node)
        return node.output

    def emit(self, op: str, inputs: Sequence[Tensor], output: Tensor, **attrs: Any) -> Tensor:
        """Add a node of any op in the table, with the fields of its attributes as keywords."""
        return self.append(Node(op, list(inputs), [output], OPS[op].make_attrs(**attrs), self.name))

    def named(self, x: Tensor, name: str) -> Tensor:
        """``x`` under a name of the model's. A tensor that already has one is copied."""
        if x.data is not None:
            return replace(x, name=name)
        if x not in self._unnamed or not is_draft(x):
            x = self.emit("reshape", [x], self.tensor(x.shape, x.dtype, x.quant))
        self._unnamed.remove(x)
        x.name = name
        return x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        known = math.prod(size for size in shape if size != -1)
        shape = tuple(x.size // max(known, 1) if size == -1 else int(size) for size in shape)
        if math.prod(shape) != x.size or min(shape, default=0) < 0:
            raise ValueError(f"shape {x.shape} cannot be reshaped to {shape}")
        if shape == x.shape:
            return x
        return self.emit("reshape", [x], self.tensor(shape, x.dtype, _reshaped(x, shape)))

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """``x`` with the leading axes that broadcasting would give it."""
        return self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        perm = tuple(axis_of(x, axis) for axis in perm)
        if sorted(perm) != list(range(len(x.shape))):
            raise ValueError(f"{perm} is no order of the axes of shape {x.shape}")
        if list(perm) == sorted(perm):
            return x
        quant = x.quant
        if quant and quant.axis is not None:
            quant = replace(quant, axis=perm.index(quant.axis))
        output = self.tensor([x.shape[axis] for axis in perm], x.dtype, quant)
        return self.emit("transpose", [x], output, perm=perm)

    def slice(self, x: Tensor, parts: dict[int, slice]) -> Tensor:
        """``x`` cut along the given axes, as Python's slices cut."""
        parts = {axis_of(x, axis): part for axis, part in parts.items()}
        kept = [range(size)[parts.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
        if kept == [range(size) for size in x.shape]:
            return x
        output = self.tensor([len(part) for part in kept], x.dtype, x.quant)
        if not output.size:
            return self.constant(np.zeros(output.shape), x.dtype, x.quant)
        begin = tuple(part.start for part in kept)
        strides = tuple(part.step if len(part) > 1 else 1 for part in kept)
        return self.emit("slice", [x], output, begin=begin, strides=strides)

    def split(self, x: Tensor, ends: Sequence[int], axis: int) -> list[Tensor]:
        return [self.slice(x, {axis: slice(*part)}) for part in itertools.pairwise([0, *ends])]

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.size] or parts[:1]
        if len({part.quant for part in parts}) > 1:
            parts = [self.relabel(part, None) for part in parts]
        first, axis = parts[0], axis_of(parts[0], axis)
        if len({(p.dtype, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
            raise ValueError(f"shapes {[part.shape for part in parts]} cannot be joined")
        if len(parts) == 1:
            return first
        shape = (*first.shape[:axis], sum(p.shape[axis] for p in parts), *first.shape[axis + 1 :])
        return self.emit("concat", parts, self.tensor(shape, first.dtype, first.quant), axis=axis)

    def pad(
        self, x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0
    ) -> Tensor:
        """``x`` with a border. A negative width crops."""
        widths = list(zip(x.shape, map(int, before), map(int, after), strict=True))
        crops = [slice(max(-low, 0), size + min(high, 0)) for size, low, high in widths]
        x = self.slice(x, dict(enumerate(crops)))
        shape = tuple(map(sum, widths))
        if shape == x.shape:
            return x
        before, after = (tuple(max(int(width), 0) for width in side) for side in (before, after))
        output = self.tensor(shape, x.dtype, x.quant)
        value = np.array(value).astype(x.dtype).item()
        return self.emit("pad", [x], output, before=before, after=after, value=value)

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        axis = axis_of(x, axis)
        shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        if indices.data is not None:
            size = x.shape[axis]
            if ((indices.data < -size) | (indices.data >= size)).any():
                raise ValueError(f"an index is outside an axis of {size}")
            indices = self.constant(indices.data % max(size, 1), "int32")
            if indices.size == 1:
                index = np.asarray(indices.data).item()
                return self.reshape(self.slice(x, {axis: slice(index, index + 1)}), shape)
        return self.emit("gather", [x, indices], self.tensor(shape, x.dtype, x.quant), axis=axis)

    def update_rows(
        self, x: Tensor, rows: Tensor, position: Tensor, axis: int, *, clamps_position: bool = False
    ) -> Tensor:
        """``x`` with the stored values of ``rows`` in place of its own, from ``position`` on."""
        axis = axis_of(x, axis)
        if x.dtype != rows.dtype or "int" not in position.dtype:
            raise ValueError(
                f"it writes {rows.dtype} into {x.dtype} at a {position.dtype} position"
            )
        if not rows.size:
            return x
        position = self.relabel(self.reshape(position, () if position.size == 1 else [-1]), None)
        output = self.tensor(x.shape, x.dtype, x.quant)
        attrs = UpdateAttrs(axis=axis, clamps_position=clamps_position)
        node = Node("update_rows", [x, rows, position], [output], attrs, self.name)
        if not node.op_def.fits(node):
            raise ValueError(
                f"rows of shape {rows.shape} do not fit shape {x.shape} on axis {axis}"
            )
        room = x.shape[axis] - rows.shape[axis]
        if position.itemsize < 4:
            position = self.cast(position, "int32")
        elif clamps_position and position.dtype != "int32":  # Kernels read only 32 bits of it.
            position = self.cast(self.clip(position, 0, room), "int32")
        known = position.data
        if (
            known is not None
            and not clamps_position
            and not 0 <= known.min() <= known.max() <= room
        ):
            raise ValueError(f"its position is outside the range from 0 to {room}")
        return self.append(replace(node, inputs=[x, self.relabel(rows, x.quant), position]))

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """``x`` repeated to a shape. A constant's array is only viewed so, and not copied."""
        shape = np.broadcast_shapes(x.shape, tuple(shape))
        result = x = self.with_rank(x, len(shape))
        if x.data is not None:
            result = self.tensor(shape, x.dtype, x.quant)
            result.data = np.broadcast_to(x.data, shape)
        for axis, size in enumerate(shape):
            if result.shape[axis] != size:
                result = self.gather(result, self.constant(np.zeros(size), "int32"), axis)
        self.before_broadcast[result] = x
        return result

    def check(
        self, x: Tensor, low: float, high: float, message: str, *, tested: Tensor | None = None
    ) -> Tensor:
        """``x``, after a test that fails the run unless all its values are in a range.

        ``tested`` is another tensor to test in its place. A constant is tested now.
        """
        tested, attrs = tested or x, CheckAttrs(low=low, high=high, message=message)
        if tested.data is not None and not passes_check(attrs, tested.data):
            raise InputError(message)
        least, greatest = fixed_point.limits(tested.dtype)
        always_passes = not tested.is_float and low <= least and greatest <= high
        if tested.data is not None or always_passes or not tested.size:
            return x
        output = self.tensor(x.shape, x.dtype, x.quant)
        return self.append(Node("check", [x, tested], [output], attrs, self.name))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.emit("cast", [x], self.tensor(x.shape, dtype))

    def relabel(self, x: Tensor, quant: Quant | None) -> Tensor:
        """The stored values of ``x``, with another meaning.

        ``UNIT`` is not the same as no quant: it makes the tensor's readers quantized ops.
        """
        if x.quant == quant:
            return x
        if x.data is not None:
            return replace(x, quant=quant)
        return self.emit("cast", [x], self.tensor(x.shape, x.dtype, quant))

    def quantize(self, x: Tensor, quant: Quant, dtype: str) -> Tensor:
        output = self.tensor(x.shape, dtype, quant)
        return self.emit("quantize", [self.cast(x, "float32")], output, ties="even")

    def dequantize(self, x: Tensor, quant: Quant) -> Tensor:
        return self.emit("dequantize", [self.relabel(x, quant)], self.tensor(x.shape, "float32"))

    def select(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if condition.dtype != "bool" or a.dtype != b.dtype:
            raise ValueError(f"it chooses between {a.dtype} and {b.dtype} by {condition.dtype}")
        if a.quant != b.quant:
            a, b = self.relabel(a, None), self.relabel(b, None)
        shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
        return self.emit("select", [condition, a, b], self.tensor(shape, a.dtype, a.quant))

    def binary(self, fn: str, a: Tensor, b: Tensor | float) -> Tensor:
        """``add``, ``sub``, ``mul`` or any function of the ``binary`` op."""
        b = b if isinstance(b, Tensor) else self.constant(b, a.dtype)
        if a.dtype != b.dtype:
            raise ValueError(f"{fn} is given {a.dtype} and {b.dtype}")
        if fn == "pow" and b.shape == () and b.data == 2:
            fn, b = "mul", a
        operands = [self.relabel(a, None), self.relabel(b, None)]
        shape = np.broadcast_shapes(a.shape, b.shape)
        output = self.tensor(shape, "bool" if fn in COMPARISONS else a.dtype)
        if fn in ("add", "sub", "mul"):
            return self.emit(fn, operands, output, clamp=None)
        return self.emit("binary", operands, output, fn=fn)

    def unary(self, fn: str, x: Tensor, alpha: float = 1.0) -> Tensor:
        if x.data is not None:  # Folding the node would compile it.
            with np.errstate(all="ignore"):
                return self.constant(functions.IN_NUMPY[fn](x.data, alpha), x.dtype)
        return self.emit("unary", [x], self.tensor(x.shape, x.dtype), fn=fn, alpha=alpha)

    def clip(self, x: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
        if np.issubdtype(x.dtype, np.integer):
            limits = np.iinfo(x.dtype)
            low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
        output = self.tensor(x.shape, x.dtype, x.quant)
        return self.emit("clip", [x], output, clamp=(min(low, high), high))

    def reduce(self, fn: str, x: Tensor, axes: Sequence[int], *, keep: bool = True) -> Tensor:
        """The ``reduce`` op over ``axes``, which stay with one index if ``keep``."""
        axes = tuple(sorted({axis_of(x, axis) for axis in axes}))
        if not axes:
            return x
        x = x if fn in ("max", "min") else self.relabel(x, None)
        output = self.tensor(_reduced(x, axes, keep), x.dtype, x.quant)
        return self.emit("reduce", [x], output, fn=fn, axes=axes)

    def arg_reduce(
        self, fn: str, x: Tensor, axis: int, *, keep: bool, dtype: str = "int64"
    ) -> Tensor:
        axis = axis_of(x, axis)
        output = self.tensor(_reduced(x, [axis], keep), dtype)
        return self.emit("arg_reduce", [x], output, fn=fn, axis=axis)


def _may_be_weights(x: Tensor) -> bool:
    """A single 16-bit number is folded, since converters need the value of a bound or a fill."""
    return x.itemsize == 1 or (x.is_16_bit and x.size > 1)


def _has_no_result(node: Node) -> bool:
    """Whether a constant operand leaves the node without an integer result.

    Such a node stays in the graph, where it is an error if an output needs it.
    """
    if "int" not in node.output.dtype or not node.inputs or node.inputs[-1].data is None:
        return False
    if node.op == "top_k":  # It ranks NaNs too.
        return False
    last, values = node.inputs[-1], node.inputs[-1].data
    if last.is_float:
        return bool(np.isnan(values).any())
    divides = node.fn in functions.DIVISIONS and not last.quant
    return divides and not values.all()


def _reduced(x: Tensor, axes: Sequence[int], keep: bool) -> list[int]:
    return [1 if i in axes else size for i, size in enumerate(x.shape) if keep or i not in axes]


def _reshaped(x: Tensor, shape: tuple[int, ...]) -> Quant | None:
    """The quant of ``x`` in a new shape, which must leave a per-channel axis whole."""
    if x.quant is None or x.quant.axis is None:
        return x.quant
    place = (math.prod(x.shape[: x.quant.axis]), x.shape[x.quant.axis])
    for axis, size in enumerate(shape):
        if (math.prod(shape[:axis]), size) == place:
            return replace(x.quant, axis=axis)
    raise ValueError(f"shape {shape} splits an axis that has a scale for each index")
