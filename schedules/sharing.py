"""Has the entries of an artifact pack each weight alike, so that it is stored once.

The artifact's pool merges equal constants. But the fastest packing of a weight depends on the
layer's size and knobs, so one row and 64 rows would each get their own. Here every entry is first
scheduled as if it were alone. Where the packed bytes of a weight then differ, its nodes get an
``Agreement``, and their entries are scheduled again. An agreement decides three things:

knobs  All follow one *leader*, through ``Family.follow``. It is the node with the most work, if the
       others can follow it.
form   A family that picks a form by the size of the image picks one that suits every size.
type   If any of them holds the weights as float32, that one leads, and none makes halves of them.

A changed form may change the layout that the next layer meets, and so its packing. Hence the loop.

Once the packings are settled, each embedding lookup whose table is a product's weights is pointed
at those, and its entry is scheduled once more: see ``tying``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.ir import Agreement, PackedTable, SharedWeights
from tvm_qcom.graph.ties import Tie, find_ties
from tvm_qcom.schedules import tying
from tvm_qcom.schedules.family import Choice
from tvm_qcom.schedules.program import AnyProgram
from tvm_qcom.support import storage
from tvm_qcom.targets import Target


class _User(NamedTuple):
    """A scheduled node that reads shared weights."""

    entry: int
    node: Node
    choice: Choice
    packed: list[np.ndarray]


def schedule_entries(
    graphs: Sequence[Graph], schedule: Callable[[Graph], AnyProgram]
) -> list[AnyProgram]:
    """A program for each graph. Weights that still have several packings get a note."""
    ties = find_ties(graphs)
    keys = _shared_weights(graphs, {tie.product for tie in ties})
    agreements: dict[str, Agreement] = {}
    programs = [schedule(_marked(graph, keys, agreements)) for graph in graphs]
    while True:
        disputes = {key: users for key, users in _users(programs).items() if _differ(users)}
        new = {key: users for key, users in disputes.items() if key not in agreements}
        if not new:
            break
        agreements |= {key: _agree(users, programs[0].target) for key, users in new.items()}
        for entry in {user.entry for users in new.values() for user in users}:
            programs[entry] = schedule(_marked(graphs[entry], keys, agreements))
    notes = [
        f"the weights of {_name(users[0].node)!r} are stored more than once: the layers that use "
        "them have no packing in common"
        for users in disputes.values()
    ]
    tables: dict[Node, PackedTable] = {}
    for entry, graph in enumerate(graphs):
        if own := _packed_tables(graph, ties, keys, programs):
            tied = tying.with_packed_tables(_marked(graph, keys, agreements), own)
            programs[entry], tables = schedule(tied), tables | own
    notes += dict.fromkeys(
        f"the table of {_name(tie.lookup)!r} is stored beside the equal weights of "
        f"{_name(tie.product)!r}: it cannot be read from their packing"
        for tie in ties
        if not _is_stored_once(tie, tables.get(tie.lookup), keys[tie.product].key, programs)
    )
    programs[0].graph = replace(programs[0].graph, notes=programs[0].graph.notes + notes)
    return programs


def _name(node: Node) -> str:
    return node.name or node.output.name


def _weights(node: Node) -> Tensor | None:
    """A product's constant factor."""
    factors = node.inputs[:2] if node.op_def.is_product else []
    return next((tensor for tensor in reversed(factors) if tensor.data is not None), None)


def _shared_weights(graphs: Sequence[Graph], tied: set[Node]) -> dict[Node, SharedWeights]:
    """Names each weight that several graphs use by its values, since each has its own tensors.

    Those of the ``tied`` products are named in any case.
    """
    keys: dict[Node, str] = {}
    entries: dict[str, set[int]] = {}
    for entry, graph in enumerate(graphs):
        for node in graph.nodes:
            if (len(graphs) > 1 or node in tied) and (weights := _weights(node)):
                values = storage.digest(np.asarray(weights.data).tobytes())
                keys[node] = f"{weights.dtype} {weights.shape} {values}"
                entries.setdefault(keys[node], set()).add(entry)
    return {
        node: SharedWeights(key, is_tied=node in tied)
        for node, key in keys.items()
        if len(entries[key]) > 1 or node in tied
    }


def _marked(
    graph: Graph, keys: dict[Node, SharedWeights], agreements: dict[str, Agreement]
) -> Graph:
    def mark(node: Node) -> Node:
        shared = keys[node]._replace(agreement=agreements.get(keys[node].key))
        return replace(node, fusion=replace(node.fusion, shared=shared))

    return replace(graph, nodes=[mark(node) if node in keys else node for node in graph.nodes])


def _readers(key: str, programs: Sequence[AnyProgram]) -> Iterator[tuple[AnyProgram, int]]:
    """The scheduled nodes that have some shared weights, each as its program and its index."""
    for program in programs:
        for index, node in enumerate(program.graph.nodes):
            if node.fusion.shared and node.fusion.shared.key == key:
                yield program, index


def _packed_tables(
    graph: Graph,
    ties: Sequence[Tie],
    keys: dict[Node, SharedWeights],
    programs: Sequence[AnyProgram],
) -> dict[Node, PackedTable]:
    """For those of a graph's lookups that can read a product's weights."""
    tables = {}
    for tie in ties:
        if tie.lookup in graph.nodes and tie.lookup not in tables:
            readers = _readers(keys[tie.product].key, programs)
            matrices = (program.packed_matrices.get(index) for program, index in readers)
            if table := tying.packed_table(tie, filter(None, matrices), graph):
                tables[tie.lookup] = table
    return tables


def _is_stored_once(
    tie: Tie, table: PackedTable | None, key: str, programs: Sequence[AnyProgram]
) -> bool:
    """Whether a product still reads the bytes that the lookup does."""
    read = np.asarray(table.data if table else tie.lookup.inputs[0].data)
    constants = {
        buffer.whole
        for program, index in _readers(key, programs)
        for launch in program.launches
        for buffer in launch.reads
        if launch.op == index and buffer.whole.nbytes == read.nbytes
    }
    return any(
        each.data is not None and each.data.tobytes() == read.tobytes() for each in constants
    )


def _users(programs: Sequence[AnyProgram]) -> dict[str, list[_User]]:
    users: dict[str, list[_User]] = {}
    for entry, program in enumerate(programs):
        for index, packed in program.packed_weights.items():
            node = program.graph.nodes[index]
            if shared := node.fusion.shared:
                user = _User(entry, node, program.choices[index], packed)
                users.setdefault(shared.key, []).append(user)
    return users


def _differ(users: Sequence[_User]) -> bool:
    """Whether the pool would hold more than one packing. Bytes compare NaNs as equal too."""
    first, *others = (packed for user in users for packed in user.packed)
    expected = first.tobytes()
    return any(other.tobytes() != expected for other in others)


def _agree(users: Sequence[_User], target: Target) -> Agreement:
    def can_follow(user: _User, leader: _User) -> bool:
        family, knobs = user.choice.family, user.choice.knobs
        if family is not leader.choice.family:
            return True  # They differ in form, and have no knobs in common.
        return family.follow(user.node, knobs, leader.choice.knobs, target) is not None

    def rank(leader: _User) -> tuple[bool, bool, int]:
        is_followed = all(can_follow(user, leader) for user in users)
        return leader.packed[0].dtype == "float32", is_followed, leader.node.macs

    leader = max(users, key=rank)
    return Agreement(leader.choice.family.name, leader.choice.knobs, leader.packed[0].dtype.name)
