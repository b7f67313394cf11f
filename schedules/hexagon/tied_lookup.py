"""An embedding lookup in the packed weights of a product: see ``schedules.tying``.

Products hold their outputs in the lanes, so a row of the table is scattered in *pieces* of two or
four bytes, one to a vector. The kernel loads each of those vectors, rotates the piece to its start,
and shifts it into the result: two permutes a piece. A token's vectors are prefetched as one box.

The kernel only moves items. Where they are not the table's own, other ops convert them:

before: y:int8 = gather(table:int8, ids), of weights that are packed as unsigned bytes
after:  y = quantize((cast(gather(items:uint8, ids), float32) - zero_point) * scale)
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Graph, Node, Tensor, constant
from tvm_qcom.graph.builder import UNIT
from tvm_qcom.graph.builder import Builder as GraphBuilder
from tvm_qcom.graph.ir import PackedTable
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.layout import Padded, plain
from tvm_qcom.schedules.hexagon.prefetch import LONGEST_STRIDE
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div

_PIECE_PACKETS = 3
"""Its offset, its load and its two permutes."""
_MOST_PREFETCHED = 2048
"""Lines of one token, which fill a unit's 256 KiB of L2."""


def convert_items(graph: Graph) -> Graph:
    """Make each tied lookup give the packed items as they are, and convert them afterwards."""
    b = GraphBuilder()
    for node in graph.nodes:
        table, out = node.fusion.table, node.output
        if table is None or (table.dtype == out.dtype and _has_own_scale(table, out)):
            b.nodes.append(node)
            continue
        b.name, indices = node.name, node.inputs[1]
        items, as_stored = b.tensor(out.shape, table.dtype), table.as_stored()
        inputs, fusion = (
            [constant("", table.items()), indices],
            replace(node.fusion, table=as_stored),
        )
        b.nodes.append(replace(node, inputs=inputs, outputs=[items], fusion=fusion))
        values = _real_values(b, b.cast(items, "float32"), table, indices)
        if out.is_float:
            b.cast(values, out.dtype)
        else:
            b.relabel(b.quantize(values, out.quant or UNIT, out.dtype), out.quant)
        b.nodes[-1].outputs = [out]
    return replace(graph, nodes=b.nodes)


def _has_own_scale(table: PackedTable, out: Tensor) -> bool:
    has_scale = (table.scales == np.float32(out.scale)).all()
    return bool(has_scale and (table.zero_points == out.zero_point).all())


def _real_values(b: GraphBuilder, items: Tensor, table: PackedTable, indices: Tensor) -> Tensor:
    if not table.zero_points.any() and (table.scales == 1).all():
        return items
    numbers = np.broadcast_arrays(table.zero_points, table.scales)
    if len(numbers[0]) == 1:
        zero_points, scales = (b.constant(row[0], "float32") for row in numbers)
    else:
        pairs = b.gather(b.constant(np.hstack(numbers), "float32"), indices, 0)
        zero_points, scales = b.split(pairs, [1, 2], -1)
    return b.binary("mul", b.binary("sub", items, zero_points), scales)


class LookupSpec(NamedTuple):
    tokens: int
    index_bytes: int
    rows: int
    """In the table."""
    vectors: int
    """In one row of the result."""
    piece_bytes: int
    prefetch: tuple[int, int] | None
    """How many pieces to ask for, and their stride, if they are evenly spaced."""


class TiedLookup(HexagonFamily[NoKnobs]):
    name = "tied_lookup"
    ops = ("gather",)

    def applies(self, node: Node) -> bool:
        return node.fusion.table is not None

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        table, indices, out = node.fusion.table, node.inputs[1], node.output
        assert table is not None
        rows, columns = table.rows * out.itemsize, table.columns * out.itemsize
        piece_bytes = _piece_bytes(rows, columns, out.itemsize)
        pieces = columns[:: piece_bytes // out.itemsize]
        vectors = ceil_div(len(columns) * out.itemsize, VECTOR)
        spec = LookupSpec(
            indices.size, indices.itemsize, len(rows), vectors, piece_bytes, _box(pieces)
        )
        pieces = np.pad(pieces, (0, vectors * VECTOR // piece_bytes - len(pieces)), "edge")
        reads = map(program.constant, (table.data, rows.astype("int32"), pieces.astype("int32")))
        layout = Padded((*out.shape[:-1], vectors * VECTOR // out.itemsize))
        program.launch(
            Kernel(tied_lookup, spec),
            [*reads, program.read(indices, plain(indices))],
            [program.write(out, layout)],
        )


def _piece_bytes(rows: np.ndarray, columns: np.ndarray, itemsize: int) -> int:
    """The most bytes of a row that always lie side by side, aligned. It is under a vector."""
    size, in_result = VECTOR // 2, np.arange(len(columns)) * itemsize
    while size > itemsize:
        starts = columns - in_result % size
        firsts = starts[:: size // itemsize].repeat(size // itemsize)[: len(columns)]
        if (starts == firsts).all() and not (starts % size).any() and not (rows % size).any():
            break
        size //= 2
    return size


def _box(pieces: np.ndarray) -> tuple[int, int] | None:
    strides = np.unique(np.diff(pieces))
    is_even = len(strides) == 1 and VECTOR <= strides[0] <= LONGEST_STRIDE
    return (min(len(pieces), _MOST_PREFETCHED), int(strides[0])) if is_even else None


def tied_lookup(spec: LookupSpec) -> tirx.PrimFunc:
    b, per_vector = Builder(), VECTOR // spec.piece_bytes
    weights, rows, pieces, indices, result = b.buffers(
        "weights", "rows", "pieces", "indices", "result"
    )
    packets = spec.tokens * spec.vectors * per_vector * _PIECE_PACKETS
    with tasks_for(b, spec.tokens, packets) as token:
        index = b.load(indices, token * spec.index_bytes, "int32")
        index = b.clamp(index + ((index >> 31) & spec.rows), 0, spec.rows - 1)
        start = b.load(rows, index * 4, "int32")
        if spec.prefetch:
            first = start + b.load(pieces, 0, "int32")
            b.l2fetch(weights, first, spec.piece_bytes, *spec.prefetch)
        with b.loop(spec.vectors) as vector:
            gathered = b.cell(b.splat(0))
            with b.loop(per_vector, vector * per_vector) as piece:
                offset = b.let(start + b.load(pieces, piece * 4, "int32"))
                line = b.load(weights, b.divmod(offset, VECTOR)[0] * VECTOR)
                gathered.set(b.valignb(b.vror(line, offset), gathered.get(), spec.piece_bytes))
            b.store(result, (token * spec.vectors + vector) * VECTOR, gathered.get())
    return b.finish()
