"""Passes for key caches. The first leaves the rows past the position as they are, in a state.

Before: ``next_keys = select(is_in_use, update_rows(keys, new, position), 0)``
After:  ``next_keys = update_rows(keys, new, position)``

Only the selects of ``clear_stale_rows`` go. Nothing reads those rows, and no caller sees a state.
"""

from dataclasses import replace

from tvm_qcom.graph import Graph, Node
from tvm_qcom.graph.attention import CLEARS_STALE_ROWS
from tvm_qcom.graph.definitions.attention import macs_per_position
from tvm_qcom.graph.subgraph import caller_ports


def keep_stale_rows(graph: Graph) -> Graph:
    hidden = set(graph.outputs) - set(caller_ports(graph)[1]) - set(graph.consumers())

    def kept(node: Node) -> Node:
        if node.label == CLEARS_STALE_ROWS and node.output in hidden:
            return Node("reshape", [node.inputs[1]], node.outputs, name=node.name)
        return node

    return replace(graph, nodes=list(map(kept, graph.nodes)))


def note_cached_macs(graph: Graph) -> Graph:
    """Say how the work grows with a position that arrives at run time, which no count can show."""
    cached = [n for n in graph.nodes if n.op == "attention" and n.inputs[4].data is None]
    if not cached:
        return graph
    note = (
        "the MACs are those with an empty key cache. Each position that it holds adds "
        f"{sum(map(macs_per_position, cached)):,} to a call"
    )
    return replace(graph, notes=list(dict.fromkeys([*graph.notes, note])))
