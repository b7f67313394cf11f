"""Ops that only move data.

A work-item makes one texel. It copies a whole one where the op keeps channels in their lanes, and
picks four elements otherwise. Sources are read in whichever layout they have, so the transpose of
an NCHW input is also its conversion to an image.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import AxisAttrs, PadAttrs, SliceAttrs, TransposeAttrs
from tvm_qcom.graph.levels import as_bytes
from tvm_qcom.schedules.adreno.builder import Expr, splat, texel, within
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily, GroupKnobs
from tvm_qcom.schedules.adreno.layout import LANES, Extent, Plain, Texels
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel, temporary
from tvm_qcom.schedules.adreno.quantized import ByteTable
from tvm_qcom.schedules.adreno.view import View, ravel
from tvm_qcom.schedules.family import Family, NoKnobs

Position = Sequence[Expr]
_MOST_PIECES = 8
"""More are joined in rounds, as a kernel's images and arguments are limited."""


class Piece(NamedTuple):
    """``locate`` gives an output position's place in the source, and whether it has one."""

    source: View
    locate: Callable[[Position], tuple[Position, Expr]]


def permuted(at: Position, perm: Sequence[int]) -> Position:
    """Where a position of a transposed tensor is in its source."""
    return [at[perm.index(axis)] for axis in range(len(perm))]


def assemble(
    k: TensorKernel,
    out: View,
    at: tuple[Expr, Expr, Expr],
    pieces: Sequence[Piece],
    aligned: bool,
    fill: float = 0.0,
) -> Expr:
    """A texel of ``out``. ``aligned`` says that its lanes are those of one texel of a source."""
    *pixel, channel = out.position(at[0], at[1], at[2] * LANES)
    background = k.number(fill)

    def pick(position: Position, read: Callable[[View, Position], Expr], start: Expr) -> Expr:
        value = k.variable(start, "value")
        for source, locate in pieces:
            place, present = locate(position)
            with k.when(tirx.convert(present)):
                k.assign(value, read(source, place))
        return value

    if aligned:
        return pick([*pixel, channel], View.texel_at, splat(background))
    last = k.size(out.extent.channels - 1)
    channels = [k.let(tirx.min(channel + i, last), "c") for i in range(LANES)]
    return texel([pick([*pixel, c], View.element_at, background) for c in channels])


def _placed(k: TensorKernel, tensor: Tensor, offsets: dict[int, int]) -> Piece:
    """A source that starts at the given offsets along some axes of the output."""
    bounds = {axis: k.sizes(offset, tensor.shape[axis]) for axis, offset in offsets.items()}

    def locate(at: Position) -> tuple[Position, Expr]:
        place = [i - bounds[axis][0] if axis in bounds else i for axis, i in enumerate(at)]
        return place, tirx.all(True, *(within(place[a], size) for a, (_, size) in bounds.items()))

    return Piece(k.input(tensor), locate)


def _pad(k: TensorKernel, node: Node) -> tuple[list[Piece], bool]:
    x, attrs = node.inputs[0], node.attrs_as(PadAttrs)
    before, after = attrs.before, attrs.after
    offsets = {axis: before[axis] for axis in range(len(before)) if before[axis] or after[axis]}
    # The spare lanes of the source's last texel hold zeros, which will do only as padding of zeros.
    last_texel_fits = not after[-1] or not attrs.value or x.shape[-1] % LANES == 0
    return [_placed(k, x, offsets)], before[-1] % LANES == 0 and last_texel_fits


def _concat(k: TensorKernel, node: Node) -> tuple[list[Piece], bool]:
    axis = node.attrs_as(AxisAttrs).axis % len(node.output.shape)
    starts = [0, *itertools.accumulate(tensor.shape[axis] for tensor in node.inputs[:-1])]
    pieces = [_placed(k, x, {axis: at}) for x, at in zip(node.inputs, starts, strict=True)]
    return pieces, axis < len(node.output.shape) - 1 or not any(at % LANES for at in starts)


def _slice(k: TensorKernel, node: Node) -> tuple[list[Piece], bool]:
    attrs = node.attrs_as(SliceAttrs)
    begin, strides = attrs.begin, attrs.strides
    lines = [k.sizes(*line) for line in zip(begin, strides, strict=True)]

    def locate(at: Position) -> tuple[Position, Expr]:
        return [start + i * stride for i, (start, stride) in zip(at, lines, strict=True)], True

    return [Piece(k.input(node.inputs[0]), locate)], begin[-1] % LANES == 0 and strides[-1] == 1


def _transpose(k: TensorKernel, node: Node) -> tuple[list[Piece], bool]:
    perm = node.attrs_as(TransposeAttrs).perm
    piece = Piece(k.input(node.inputs[0]), lambda at: (permuted(at, perm), True))
    return [piece], perm[-1] == len(perm) - 1


def safe_index(k: TensorKernel, index: Expr, size: Expr) -> Expr:
    """A negative index counts from the end, and one outside the axis takes the nearest entry."""
    index = k.let(index)
    return k.let(tirx.min(tirx.max(tirx.Select(index < 0, index + size, index), 0), size - 1))


def _gather(k: TensorKernel, node: Node) -> tuple[list[Piece], bool]:
    x, indices = node.inputs[:2]
    axis = node.attrs_as(AxisAttrs).axis % len(x.shape)
    end, size, table = axis + len(indices.shape), k.size(x.shape[axis]), k.input(indices)

    def locate(at: Position) -> tuple[Position, Expr]:
        index = table.item(ravel(k, at[axis:end], indices.shape), "int32")
        return [*at[:axis], safe_index(k, index, size), *at[end:]], True

    if stored := as_bytes(x, axis=0):
        source: View = ByteTable(k, stored)
    else:
        source = k.input(x, None if x.data is None else Plain(k.program.operand_type(x)))
    return [Piece(source, locate)], axis < len(x.shape) - 1


# For each op: the pieces of its output, and whether they are aligned, as ``assemble`` means it.
_SOURCES = {
    "pad": _pad,
    "concat": _concat,
    "slice": _slice,
    "transpose": _transpose,
    "gather": _gather,
}


class Movement(FloatFamily[GroupKnobs]):
    name = "movement"
    ops = tuple(_SOURCES)

    def applies(self, node: Node) -> bool:
        return super().applies(node) and bool(node.output.shape)

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        while node.op == "concat" and len(node.inputs) > _MOST_PIECES:
            starts = range(0, len(node.inputs), _MOST_PIECES)
            runs = [node.inputs[start : start + _MOST_PIECES] for start in starts]
            joined = [self._join(run, node, knobs, program) for run in runs]
            node = replace(node, inputs=joined)
        with program.kernel(node.op, knobs.group) as k:
            (pieces, aligned), result = _SOURCES[node.op](k, node), Result(k, node)
            at = result.view.each_texel()
            fill = node.attrs.value if isinstance(node.attrs, PadAttrs) else 0.0
            result.write(*at, assemble(k, result.view, at, pieces, aligned, fill))

    def _join(
        self, run: list[Tensor], concat: Node, knobs: GroupKnobs, program: AdrenoProgram
    ) -> Tensor:
        shape, axis = list(concat.output.shape), concat.attrs_as(AxisAttrs).axis
        shape[axis] = sum(tensor.shape[axis] for tensor in run)
        joined = temporary(tuple(shape))
        self.lower(Node("concat", run, [joined], concat.attrs), knobs, program)
        return joined


class Reshape(Family[NoKnobs, AdrenoProgram]):
    """Free, unless an image's last two axes change: then it is a copy to a plain buffer."""

    name = "reshape"
    ops = ("reshape",)
    fuses = False

    def lower(self, node: Node, knobs: NoKnobs, program: AdrenoProgram) -> None:
        x, layout = node.inputs[0], program.layout(node.inputs[0])
        if isinstance(layout, Texels) and layout.extent != Extent.of(node.output.shape):
            layout = program.plain(x)
        program.alias(node.output, layout, program.read(x, layout))
