"""Gives images a border, so that the kernels that slide windows over them have no edge cases.

Layout: the copy keeps the source's pitch. Each row's pixels start on a vector, and the fill value
lies before and after them, so all stores are aligned.
"""

from typing import Any, NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import Conv2dAttrs, PoolAttrs, WindowAttrs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.loops import Axis
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div


class Images(NamedTuple):
    """A node's input with its padding: where that starts, and strides, in bytes."""

    start: int
    image: int
    row: int
    pixel: int

    def output_axes(self, node: Node) -> list[Axis]:
        """How the window moves with the output's image, row and column."""
        down, across = node.attrs_as(WindowAttrs).strides
        steps = (self.image, self.row * down, self.pixel * across)
        return [Axis(n, (step,)) for n, step in zip(node.output.shape[:3], steps, strict=True)]

    def taps(self, node: Node) -> list[Axis]:
        """The window's rows and columns."""
        height, width = window(node)
        down, across = _dilation(node)
        return [Axis(height, (self.row * down,)), Axis(width, (self.pixel * across,))]


class _Border(NamedTuple):
    """``height`` rows become ``rows`` of ``vectors``, with ``lead`` of those before the pixels."""

    dtype: str
    fill: float
    images: int
    height: int
    top: int
    rows: int
    source_row: int
    data_bytes: int
    lead: int
    vectors: int


def window(node: Node) -> tuple[int, ...]:
    return node.attrs.window if isinstance(node.attrs, PoolAttrs) else node.inputs[1].shape[1:3]


def _dilation(node: Node) -> tuple[int, int]:
    return node.attrs.dilation if isinstance(node.attrs, Conv2dAttrs) else (1, 1)


def _padding(node: Node) -> list[int]:
    """Top, left, bottom and right, as far as the windows reach."""
    before, dilation = node.attrs_as(WindowAttrs).padding[:2], _dilation(node)
    after = []
    for axis, size in enumerate(window(node)):
        last = (node.output.shape[axis + 1] - 1) * node.attrs_as(WindowAttrs).strides[axis]
        reach = last + (size - 1) * dilation[axis] + 1
        after.append(max(reach - before[axis] - node.inputs[0].shape[axis + 1], 0))
    return [*before, *after]


def images(node: Node, layout: Padded) -> Images:
    """What ``read`` makes of an input in the given layout."""
    x, (top, left, bottom, right) = node.inputs[0], _padding(node)
    pixel = layout.pitch * x.itemsize
    if not (top or left or bottom or right):
        return Images(0, layout.shape[1] * layout.width * pixel, layout.width * pixel, pixel)
    lead = ceil_div(left * pixel, VECTOR) * VECTOR
    row = lead + ceil_div((x.shape[2] + right) * pixel, VECTOR) * VECTOR
    return Images(lead - left * pixel, (top + x.shape[1] + bottom) * row, row, pixel)


def packets(node: Node) -> float:
    """About what ``read`` takes: two for each vector that it copies."""
    return 2 * node.inputs[0].nbytes / VECTOR * any(_padding(node))


def read(program: HexagonProgram, node: Node, layout: Padded, fill: float = 0.0) -> Buffer:
    """The node's input, with its padding if it has any."""
    x, padding, view = node.inputs[0], _padding(node), images(node, layout)
    source = program.read(x, layout)
    if not any(padding):
        return source
    spec = _Border(
        dtype=x.dtype,
        fill=fill,
        images=x.shape[0],
        height=x.shape[1],
        top=padding[0],
        rows=view.image // view.row,
        source_row=layout.width * view.pixel,
        data_bytes=x.shape[2] * view.pixel,
        lead=(view.start + padding[1] * view.pixel) // VECTOR,
        vectors=view.row // VECTOR,
    )
    result = Buffer(x.shape[0] * view.image)
    program.launch(Kernel(float_border, spec), [source], [result])
    return result


def float_border(spec: _Border) -> Any:
    b = Builder()
    source, result = b.buffers("source", "result")
    fill, rows = b.splat(spec.fill, spec.dtype), spec.images * spec.rows
    full, rest = divmod(spec.data_bytes, VECTOR)

    def start(task: Expr) -> Expr:
        image, row = b.divmod(task, spec.rows)
        return (image * spec.height + row - spec.top) * spec.source_row

    stream = Stream(source, spec.images * spec.height * spec.source_row, start, spec.source_row)
    with tasks_for(b, rows, rows * spec.vectors, [stream]) as task:
        at, row = start(task), b.divmod(task, spec.rows)[1]
        first = task * spec.vectors

        def blank(begin: int, end: int) -> None:
            with b.loop(end - begin, begin) as i:
                b.store(result, (first + i) * VECTOR, fill)

        with b.when(tirx.all(tirx.GE(row, spec.top), tirx.LT(row, spec.top + spec.height))):
            blank(0, spec.lead)
            with b.loop(full) as i:
                b.store(result, (first + spec.lead + i) * VECTOR, b.load(source, at + i * VECTOR))
            if rest:
                last = b.vmux(b.first_bytes(rest), b.load(source, at + full * VECTOR), fill)
                b.store(result, (first + spec.lead + full) * VECTOR, last)
            blank(spec.lead + full + bool(rest), spec.vectors)
        with b.otherwise():
            blank(0, spec.vectors)
    return b.finish()
