"""Has an embedding lookup read the packed weights of the product that it is tied to.

The product keeps the packing that is fastest for it, and says where each weight lies: a
``PackedMatrix``. The lookup's ``fusion.table`` then has it pick its few rows from there. That takes
a cache line for each item or two, which is little beside a product that reads the whole matrix.

Before a lookup is changed, its whole table is read back from the packing and compared.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Graph, Node, constant, exactness
from tvm_qcom.graph.attributes import AxisAttrs
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.ir import PackedTable
from tvm_qcom.graph.levels import as_bytes
from tvm_qcom.graph.ties import Tie, real_values
from tvm_qcom.schedules.program import PackedMatrix

_HALF = np.finfo(np.float16)


def packed_table(tie: Tie, matrices: Iterable[PackedMatrix], graph: Graph) -> PackedTable | None:
    """The lookup's table in the first packing that holds it. ``graph`` is the lookup's."""
    may_round = tie.lookup.output not in exactness.magnified_tensors(graph)
    for matrix in matrices:
        if (table := _as_table(tie, matrix)) and _holds(table, tie, may_round=may_round):
            picks_inputs = tie.is_transposed != bool(_axis(tie.lookup))
            return table.transposed() if picks_inputs else table
    return None


def _axis(lookup: Node) -> int:
    return lookup.attrs_as(AxisAttrs).axis % 2


def _as_table(tie: Tie, matrix: PackedMatrix) -> PackedTable | None:
    """With a row for each of the product's outputs."""
    (outputs, inputs), buffer = tie.table.shape, matrix.buffer
    rows, columns = matrix.outputs[:outputs], matrix.inputs[:inputs]
    assert buffer.data is not None
    items = buffer.data.reshape(-1).view(matrix.dtype)
    if (len(rows), len(columns)) != tie.table.shape or rows.max() + columns.max() >= items.size:
        return None  # The family has packed other weights, which it made from these.
    zero_points, scales = np.zeros(1), matrix.scales[:outputs]
    if items.itemsize == 1:
        stored = as_bytes(tie.table, axis=0) or as_bytes(tie.weights, axis=0)
        if stored is None:
            return None
        # A family may add a number to each output's bytes, as it does to make them unsigned.
        added = items[rows + columns[0]].astype("int16") - stored.data[:, 0]
        zero_points, scales = stored.zero_points + added, stored.scales
    zero_points, scales = (_as_column(values) for values in (zero_points, scales))
    return PackedTable(buffer.data, buffer.layout, matrix.dtype, rows, columns, zero_points, scales)


def _as_column(values: np.ndarray) -> np.ndarray:
    """One number if all are equal."""
    return (values[:1] if (values == values[0]).all() else values).astype("float32")[:, None]


def _holds(table: PackedTable, tie: Tie, *, may_round: bool) -> bool:
    """With precision="fp16" a product may have made halves, which the lookup may use too."""
    found, expected = (table.items() - table.zero_points) * table.scales, real_values(tie.table)
    if may_round and table.dtype == "float16":
        least = float(_HALF.smallest_subnormal) * table.scales.max()
        return np.allclose(found, expected, rtol=float(_HALF.eps), atol=least)
    return np.array_equal(found, expected)


def with_packed_tables(graph: Graph, tables: Mapping[Node, PackedTable]) -> Graph:
    """The graph in which these lookups read those tables, all along their first axis."""
    b = Builder()
    for node in graph.nodes:
        if node not in tables:
            b.nodes.append(node)
            continue
        (table, indices), out, b.name = node.inputs, node.output, node.name
        indices = b.cast(indices, "int32") if indices.itemsize < 4 else indices
        fusion = replace(node.fusion, table=tables[node])
        lookup = replace(node, inputs=[table, indices], fusion=fusion)
        if _axis(node) == 0:
            b.nodes.append(lookup)
            continue
        turned = constant(table.name, np.asarray(table.data).T, table.quant)
        rows = b.tensor((*indices.shape, table.shape[0]), out.dtype, out.quant)
        b.nodes.append(replace(lookup, inputs=[turned, indices], outputs=[rows]).with_attrs(axis=0))
        rank = len(indices.shape)
        b.emit("transpose", [rows], out, perm=(rank, *range(rank)))
    return replace(graph, nodes=b.nodes)
