"""Ops that only move data, of any type.

Each is a nest of strides from the layout that its input has to the one that its readers want, so
it also does the layout change. See ``moves`` for the kernels.
"""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tvm_qcom.graph import Node, Tensor, sampling
from tvm_qcom.graph.attributes import AxisAttrs, PadAttrs, ResizeAttrs, SliceAttrs, TransposeAttrs
from tvm_qcom.schedules import sizes
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon import moves, views
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.family import Destination, HexagonFamily
from tvm_qcom.schedules.hexagon.layout import SMALL_PITCHES, Padded, plain
from tvm_qcom.schedules.hexagon.moves import Axis
from tvm_qcom.schedules.hexagon.moves.column import Column, write_column
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import adopt, deliver, favoured, spread
from tvm_qcom.schedules.hexagon.requantize import splats
from tvm_qcom.schedules.program import Buffer, Kernel


def _start_copy(node: Node, program: HexagonProgram) -> tuple[Buffer, Buffer, list[Axis]]:
    """The buffers of an op that keeps the rank, and the axes of a plain copy between them."""
    (source, held), layout = program.read_padded(node.inputs[0]), favoured(program, node.output)
    axes = moves.between(held.shape, layout.shape, node.output.itemsize)
    return source, program.write(node.output, layout), axes


def _split_strides(reshape: Node, program: HexagonProgram) -> list[int] | None:
    """The output's strides in the input's buffer, if a transpose is to read it from there.

    That is a depth-to-space of narrow, padded pixels. Without their padding they would need a copy,
    and could not be transposed in tiles.
    """
    x, out = reshape.inputs[0], reshape.output
    held, (_, width, channels) = program.padded_layout(x), sizes.as_rows(x.shape)
    readers = [(node.op, program.family_of(node).name) for node in program.readers.get(out, ())]
    if readers != [("transpose", Move.name)] or out in program.graph.outputs:
        return None
    if not channels < held.pitch <= SMALL_PITCHES[-1] or out.shape[-1:] == (channels,):
        return None
    for axis, size in enumerate(out.shape):
        if size == width and math.prod(out.shape[axis + 1 :]) == channels:
            pixel_bytes = held.pitch * x.itemsize
            rows = sizes.strides(out.shape[:axis], held.width * pixel_bytes)
            return [*rows, pixel_bytes, *sizes.strides(out.shape[axis + 1 :], x.itemsize)]
    return None


def reshape(node: Node, program: HexagonProgram) -> None:
    x = node.inputs[0]
    if strides := _split_strides(node, program):
        program.views[node.output] = program.read_padded(x)[0], strides
        return
    source, held = program.read_padded(x)
    if not adopt(program, node.output, source, x.shape, held.strides(x.itemsize)):
        program.alias(node.output, plain(node.output), program.read(x, plain(x)))


def broadcast(node: Node, program: HexagonProgram) -> None:
    out, layout = node.output, favoured(program, node.output)
    program.alias(out, layout, spread(program, node.inputs[0], out.shape, layout))


def slice_(node: Node, program: HexagonProgram) -> None:
    source, result, axes = _start_copy(node, program)
    attrs = node.attrs_as(SliceAttrs)
    begins, steps = attrs.begin, attrs.strides
    read = sum(begin * axis.source for begin, axis in zip(begins, axes, strict=False))
    for i, (size, step) in enumerate(zip(node.output.shape, steps, strict=True)):
        if size != node.inputs[0].shape[i] or step != 1:
            axes[i] = Axis(size, axes[i].source * step, axes[i].result)
    moves.copy(program, source, result, axes, read=read)


def pad(node: Node, program: HexagonProgram) -> None:
    source, result, axes = _start_copy(node, program)
    value = np.array([node.attrs_as(PadAttrs).value]).astype(node.output.dtype)
    moves.fill(program, program.constant(splats(value)), result)
    for i, size in enumerate(node.inputs[0].shape):
        if size != node.output.shape[i]:
            axes[i] = axes[i]._replace(size=size)
    before = node.attrs_as(PadAttrs).before
    write = sum(count * axis.result for count, axis in zip(before, axes, strict=False))
    moves.copy(program, source, result, axes, write=write)


def _concat_axis(node: Node) -> int:
    return node.attrs_as(AxisAttrs).axis % len(node.output.shape)


def concat(node: Node, program: HexagonProgram) -> None:
    out, layout = node.output, favoured(program, node.output)
    result, along, start = program.reserve(out, layout), _concat_axis(node), 0
    for part in node.inputs:
        if not program.placed(part):
            source, held = program.read_padded(part)
            axes = moves.between(held.shape, layout.shape, out.itemsize)
            axes[along] = axes[along]._replace(size=part.shape[along])
            moves.copy(program, source, result, axes, write=start * axes[along].result)
        start += part.shape[along]


def _part_of_concat(node: Node, part: Tensor, program: HexagonProgram) -> Destination:
    """Where an input goes, so that its producer can write it there and save the copy."""
    out, layout, along = node.output, favoured(program, node.output), _concat_axis(node)
    steps = layout.strides(out.itemsize)
    start = sum(earlier.shape[along] for earlier in node.inputs[: node.inputs.index(part)])
    row_axes = zip(np.indices(part.shape[:-2], sparse=True), steps, strict=False)
    row_offsets = np.asarray(start * steps[along] + sum(index * step for index, step in row_axes))
    joins_channels = along == len(out.shape) - 1
    return Destination(program.reserve(out, layout), row_offsets, steps[-2], not joins_channels)


def transpose(node: Node, program: HexagonProgram) -> None:
    out, perm = node.output, node.attrs_as(TransposeAttrs).perm
    if view := program.views.get(node.inputs[0]):
        source, strides = view
        deliver(program, out, source, [strides[axis] for axis in perm])
        return
    (source, held), layout = program.read_padded(node.inputs[0]), favoured(program, out)
    steps = [held.strides(out.itemsize)[axis] for axis in perm]
    if adopt(program, out, source, out.shape, steps):
        return
    axes = moves.between([held.shape[axis] for axis in perm], layout.shape, out.itemsize)
    axes[:-1] = (axis._replace(source=step) for axis, step in zip(axes, steps, strict=False))
    moves.transpose(program, source, program.write(out, layout), axes)


def gather(node: Node, program: HexagonProgram) -> None:
    (x, indices), out = node.inputs, node.output
    along, rank = node.attrs_as(AxisAttrs).axis % len(x.shape), len(indices.shape)
    (source, held), layout = program.read_padded(x), favoured(program, out)
    if sum(size > 1 for size in indices.shape) > 1 and along + rank >= len(out.shape) - 1:
        layout = plain(out)  # The indices' axes are walked as one, so none of them may be padded.
    reads, writes = held.strides(x.itemsize), layout.strides(x.itemsize)
    step = min((writes[along + i] for i in range(rank) if indices.shape[i] > 1), default=0)
    picked, limit, dynamic = Axis(indices.size, reads.pop(along), step), x.shape[along], None
    del writes[along : along + rank]
    if indices.data is None:
        buffer = program.read(indices, plain(indices))
        dynamic = moves.RunTimeIndices(buffer, indices.itemsize, picked.source, limit)
        picked = picked._replace(indexed=True, result=step or out.nbytes)
    else:
        picks = indices.data.astype(np.int64).ravel()
        picks = np.where(picks < 0, picks + limit, picks).clip(0, limit - 1)
        picked = picked._replace(picks=tuple(picks.tolist()))
    others = map(Axis, x.shape[:along] + x.shape[along + 1 :], reads, writes)
    axes = [picked, *others, Axis(x.itemsize, 1, 1)]
    moves.copy(program, source, program.write(out, layout), axes, indices=dynamic)


def update_rows(node: Node, program: HexagonProgram) -> None:
    """Moves only the rows, into the table's own buffer and layout. A launch serves a position."""
    (table, rows, position), along = node.inputs, node.attrs_as(AxisAttrs).axis
    along %= len(table.shape)
    layout, positions = program.padded_layout(table), program.read(position, plain(position))
    line_bytes = layout.pitch * table.itemsize
    is_column = along == len(table.shape) - 1 and rows.shape[along] == position.size == 1
    has_even_lines = layout.shape[:-1] == table.shape[:-1] and line_bytes % VECTOR == 0
    if is_column and has_even_lines:
        spec = Column(rows.size, line_bytes, table.shape[along], table.itemsize)
        reads = [program.read(rows, plain(rows)), positions]
        program.launch(
            Kernel(write_column, spec), reads, [program.update(table, node.output, layout)]
        )
        return
    source, held = program.read_padded(rows)
    result = program.update(table, node.output, layout)
    axes = moves.between(held.shape, layout.shape, table.itemsize)
    axes[along] = axes[along]._replace(size=rows.shape[along])
    samples = axes.pop(0) if position.shape else Axis(1, 0, 0)
    step, starts = layout.strides(table.itemsize)[along], table.shape[along] - rows.shape[along] + 1
    axes.append(Axis(1, 0, step, indexed=True))
    for i in range(position.size):
        start = moves.RunTimeIndices(positions, position.itemsize, step, starts, i, in_result=True)
        read, write = i * samples.source, i * samples.result
        moves.copy(program, source, result, axes, read=read, write=write, indices=start)


def _resize_picks(node: Node) -> list[np.ndarray] | None:
    """The rows and the columns that a resize copies, unless it blends some."""
    if node.attrs_as(ResizeAttrs).method == "nearest":
        return [sampling.nearest_sources(node, axis) for axis in (1, 2)]
    taps = [sampling.bilinear_taps(node, axis) for axis in (1, 2)]
    rounded = node.output.itemsize == 1  # A float blended with itself may change its last bit.
    copies = all(((t.weight == 0) | (rounded & (t.lower == t.upper))).all() for t in taps)
    return [t.lower for t in taps] if copies else None


def resize(node: Node, program: HexagonProgram) -> None:
    source, result, axes = _start_copy(node, program)
    for axis, picks in enumerate(_resize_picks(node) or (), 1):
        axes[axis] = axes[axis]._replace(size=len(picks), picks=tuple(picks.tolist()))
    moves.copy(program, source, result, axes)


class Move(HexagonFamily[NoKnobs]):
    name = "move"
    _LOWERINGS: ClassVar[dict[str, Callable[[Node, HexagonProgram], None]]] = {
        "broadcast": broadcast,
        "concat": concat,
        "gather": gather,
        "pad": pad,
        "reshape": reshape,
        "resize": resize,
        "slice": slice_,
        "transpose": transpose,
        "update_rows": update_rows,
    }
    ops = tuple(_LOWERINGS)

    def applies(self, node: Node) -> bool:
        if node.op != "resize":
            return True
        return node.inputs[0].quant == node.output.quant and _resize_picks(node) is not None

    def destination(
        self, node: Node, tensor: Tensor, layout: Padded, program: HexagonProgram
    ) -> Destination | None:
        if node.op != "concat" or len(tensor.shape) < 2:
            return None
        return _part_of_concat(node, tensor, program)

    def takes_view(
        self, node: Node, tensor: Tensor, view: views.View, program: HexagonProgram
    ) -> bool:
        return views.passed_on(node, view, program) is not None

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        if not views.try_view(node, program):
            self._LOWERINGS[node.op](node, program)
