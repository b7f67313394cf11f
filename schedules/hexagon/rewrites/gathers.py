"""Gives gathers the forms that their kernels are fast for.

before: gather(x, indices: int8)          after: gather(x, cast(indices, int32))
before: gather(x[R,N], indices, axis=1)   after: transpose(gather(transpose(x), indices, axis=0))

The second moves whole vectors in place of single values, where that pays for the transposes.
"""

from dataclasses import replace

from tvm_qcom.graph import Graph, Node
from tvm_qcom.graph.builder import Builder
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.indexed.gather import ROW_PACKETS, Shape, picks_short_rows

# As counted on the emulator.
_TRANSPOSE_PACKETS = 6
"""For each vector of the table and of the result."""
_INDEX_PACKETS = 48
"""What a move takes to start on a row."""
_LAUNCH_PACKETS = 1000
"""For the two transposes."""


def shape_gathers(graph: Graph) -> Graph:
    b = Builder()
    for node in graph.nodes:
        b.name = node.name
        if node.op == "gather" and node.inputs[1].itemsize < 4:
            node = replace(node, inputs=[node.inputs[0], b.cast(node.inputs[1], "int32")])
        if node.op == "gather" and _gains_from_transposes(node):
            _gather_transposed(b, node)
        else:
            b.nodes.append(node)
    return replace(graph, nodes=b.nodes)


def _gains_from_transposes(node: Node) -> bool:
    x, shape = node.inputs[0], Shape.of(node)
    if x.channel_axis is not None or shape.outer * shape.row_bytes < VECTOR:
        return False
    vectors = (x.nbytes + node.output.nbytes) / VECTOR
    packets = vectors * _TRANSPOSE_PACKETS + shape.picks * _INDEX_PACKETS + _LAUNCH_PACKETS
    return packets < shape.outer * shape.picks * ROW_PACKETS and picks_short_rows(node)


def _gather_transposed(b: Builder, node: Node) -> None:
    (x, indices), shape = node.inputs, Shape.of(node)
    if shape.row_bytes == x.itemsize:
        table, order = b.reshape(x, (shape.outer, shape.size)), [1, 0]
    else:
        table, order = b.reshape(x, (shape.outer, shape.size, -1)), [1, 0, 2]
    rows = b.gather(b.transpose(table, order), b.reshape(indices, [-1]), 0)
    b.nodes.append(Node("reshape", [b.transpose(rows, order)], node.outputs, name=node.name))
