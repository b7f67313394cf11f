"""The op ``resample``, a filter with its own taps for each output: its layout, and 8-bit pixels.

Layout: all that follows the filtered axis is a *line* of whole vectors, so a result's line is a
weighted sum of some of the input's. Where lines would be short, as along an image's width, the
axes before the filtered one are first transposed into them.

Tile, for 8 bits: one vector of a line. Four taps are interleaved, and each weight of 22 bits is cut
into signed bytes, so four taps of 128 pixels take 12 ``vrmpy``, which is six packets.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, sampling
from tvm_qcom.graph.attributes import AxisAttrs
from tvm_qcom.graph.builder import Builder as GraphBuilder
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.lanes import accumulate
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import round_up

_GROUP = 4
"""The taps of one ``vrmpy``."""
_TAP_PACKETS = 2
"""About what a tap takes, for each vector."""
_MOST_PADDING = 1.25
"""If padding the last axis to whole vectors makes it longer than this, the axes are joined."""


def with_long_lines(node: Node) -> list[Node] | None:
    """Nodes that do the same on lines that fill their vectors, unless the node's own do."""
    (x, *taps), b = node.inputs, GraphBuilder(node.name)
    axis = node.attrs_as(AxisAttrs).axis % len(x.shape)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    size, count, last_bytes = x.shape[axis], node.output.shape[axis], x.shape[-1] * x.itemsize
    if axis < len(x.shape) - 1 and round_up(last_bytes, VECTOR) <= _MOST_PADDING * last_bytes:
        return None
    is_transposed = inner * x.itemsize < VECTOR // 2 and outer > inner
    if is_transposed:
        columns = b.transpose(b.reshape(x, (outer, size * inner)), (1, 0))
        lines, shape = b.reshape(columns, (1, size, inner, outer)), [1, count, inner, outer]
    else:
        lines, shape = b.reshape(x, (outer, size, inner)), [outer, count, inner]
    y = b.tensor(shape, x.dtype)
    b.nodes.append(replace(node, inputs=[lines, *taps], outputs=[y]).with_attrs(axis=1))
    if is_transposed:
        y = b.transpose(b.reshape(y, (count * inner, outer)), (1, 0))
    return [*b.nodes, Node("reshape", [y], node.outputs, name=node.name)]


class Lines(NamedTuple):
    """``outer`` times, ``size`` lines become ``outputs``. Each of those has an entry in a table."""

    outer: int
    size: int
    outputs: int
    vectors: int
    taps: int
    entry_words: int
    """Each tap's offset in vectors comes first, and then the kernel's own form of the weights."""


def padded_taps(node: Node, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The sources and the weights, with a row for each output, and whole groups of taps."""
    sources, weights = (np.asarray(tensor.data).T for tensor in node.inputs[1:])
    widths = (0, 0), (0, -sources.shape[1] % group)
    return np.pad(sources, widths, "edge"), np.pad(weights, widths)


def prepare_lines(
    node: Node, sources: np.ndarray, weights: np.ndarray, program: HexagonProgram
) -> tuple[Lines, list[Buffer], list[Buffer]]:
    """A kernel's lines, what it reads and what it writes. ``weights`` has words for each output."""
    x, y = node.inputs[0], node.output
    axis, layout = node.attrs_as(AxisAttrs).axis % len(x.shape), program.padded_layout(x)
    is_padded_alike = layout.shape[: axis + 1] == x.shape[: axis + 1]
    if not is_padded_alike or layout.strides(x.itemsize)[axis] % VECTOR:
        layout = Padded((*x.shape[:-1], round_up(x.shape[-1], VECTOR // x.itemsize)))
    vectors = layout.strides(x.itemsize)[axis] // VECTOR
    table = np.hstack([sources * vectors, weights.view("int32")]).astype("int32")
    outer, (count, taps) = math.prod(x.shape[:axis]), sources.shape
    lines = Lines(outer, x.shape[axis], count, vectors, taps, table.shape[1])
    reads = [program.read(x, layout), program.constant(table)]
    return lines, reads, [program.write(y, Padded(y.shape[: axis + 1] + layout.shape[axis + 1 :]))]


@contextlib.contextmanager
def each_line(b: Builder, lines: Lines, x: Any, table: Any) -> Iterator[tuple[Expr, Expr, Expr]]:
    """The loop over the result's lines: the input's first vector, the entry, the result's first."""
    image_vectors, tasks = lines.size * lines.vectors, lines.outer * lines.outputs

    def place(task: Expr) -> tuple[Expr, Expr]:
        image, line = b.divmod(task, lines.outputs)
        return b.let(image * image_vectors), b.let(line * (4 * lines.entry_words))

    def start(task: Expr) -> Expr:
        first, entry = place(task)
        return (first + b.load(table, entry, "int32")) * VECTOR

    work = lines.taps * lines.vectors
    stream = Stream(x, lines.outer * image_vectors * VECTOR, start, work * VECTOR)
    with tasks_for(b, tasks, tasks * work * _TAP_PACKETS, [stream]) as task:
        yield *place(task), b.let(task * lines.vectors)


class _Spec(NamedTuple):
    lines: Lines
    limbs: int
    is_signed: bool


class Resample(HexagonFamily[NoKnobs]):
    name = "resample"
    ops = ("resample",)

    def applies(self, node: Node) -> bool:
        return node.output.is_8_bit

    def rewrite(self, node: Node) -> list[Node] | None:
        return with_long_lines(node)

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        """Signed pixels are raised by 128, which the start of each sum takes away again."""
        (sources, weights), is_signed = padded_taps(node, _GROUP), node.output.dtype == "int8"
        starts = (1 << (sampling.FILTER_BITS - 1)) - 128 * is_signed * weights.sum(axis=1)
        limbs = _limbs(weights)
        words = np.hstack(
            [*(limb.view("int32") for limb in limbs), starts[:, None].astype("int32")]
        )
        lines, reads, writes = prepare_lines(node, sources, words, program)
        program.launch(Kernel(resample, _Spec(lines, len(limbs), is_signed)), reads, writes)


def _limbs(weights: np.ndarray) -> list[np.ndarray]:
    """The digits of the weights in base 256, as signed bytes, from the lowest."""
    limbs, rest = list[np.ndarray](), weights.astype("int64")
    while not limbs or rest.any():
        limbs.append(rest.astype("int8", order="C"))
        rest = (rest - limbs[-1]) >> 8
    return limbs


def _in_quads(b: Builder, taps: Sequence[Expr]) -> list[Expr]:
    """Four vectors whose words hold the four taps of the bytes 4i, 4i + 2, 4i + 1 and 4i + 3."""
    first, second = (b.halves(b.vshufoeb(taps[i + 1], taps[i])) for i in (0, 2))
    pairs = zip(first, second, strict=True)
    return [quad for low, high in pairs for quad in b.halves(b.vshufoeh(high, low))]


def resample(spec: _Spec) -> Any:
    b, (lines, limbs, is_signed) = Builder(), spec
    x, table, y = b.buffers("x", "table", "y")
    groups = lines.taps // _GROUP
    with each_line(b, lines, x, table) as (first, entry, result), b.loop(lines.vectors) as vector:

        def word(index: Expr) -> Expr:
            return b.load(table, entry + index * 4, "int32")

        def add_group(group: Expr, sums: Sequence[Expr]) -> list[Expr]:
            offsets = (word(group * _GROUP + i) for i in range(_GROUP))
            taps = [b.load(x, (first + offset + vector) * VECTOR) for offset in offsets]
            taps = [b.vxor(tap, b.splat(0x80, "uint8")) for tap in taps] if is_signed else taps
            digits = [word(lines.taps + limb * groups + group) for limb in range(limbs)]
            quads = _in_quads(b, taps)
            terms = [(quad, digit) for digit in digits for quad in quads]
            return [b.vrmpybus_acc(total, *term) for total, term in zip(sums, terms, strict=True)]

        starts = [b.splat(word(lines.entry_words - 1))] * 4 + [b.splat(0)] * (4 * limbs - 4)
        sums = accumulate(b, groups, starts, add_group, 2)
        totals = list(sums[:4])
        for i, higher in enumerate(sums[4:], 4):
            totals[i % 4] = b.vaslw_acc(totals[i % 4], higher, 8 * (i // 4))
        even, odd = b.vshufoh(totals[1], totals[0]), b.vshufoh(totals[3], totals[2])
        narrow = b.vasrhbsat if is_signed else b.vasrhubsat
        b.store(y, (result + vector) * VECTOR, narrow(odd, even, sampling.FILTER_BITS - 16))
    return b.finish()
