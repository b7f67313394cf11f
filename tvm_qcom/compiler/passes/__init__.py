"""Rewrites of a graph. ``simplify`` runs those that every backend gains from."""

import functools

from tvm_qcom.compiler.passes.activations import fuse_activations
from tvm_qcom.compiler.passes.attention import fuse_attention
from tvm_qcom.compiler.passes.batch_norms import fold_batch_norms
from tvm_qcom.compiler.passes.caches import keep_stale_rows, note_cached_macs
from tvm_qcom.compiler.passes.checks import insert_checks
from tvm_qcom.compiler.passes.clamps import fuse_clamps
from tvm_qcom.compiler.passes.class_tokens import keep_read_tokens
from tvm_qcom.compiler.passes.constants import fold_constants
from tvm_qcom.compiler.passes.epilogues import fuse_epilogues
from tvm_qcom.compiler.passes.identities import drop_identities
from tvm_qcom.compiler.passes.norms import fuse_norms
from tvm_qcom.compiler.passes.padding import absorb_padding
from tvm_qcom.compiler.passes.selections import lower_selections
from tvm_qcom.compiler.passes.tables import make_tables
from tvm_qcom.graph import Graph
from tvm_qcom.graph.rewrite import Pass, copy_graph, drop_dead_nodes, run_passes
from tvm_qcom.graph.transposes import sink_transposes

PASSES: list[Pass] = [
    fold_constants,
    keep_stale_rows,
    drop_identities,
    fuse_norms,
    fold_batch_norms,
    fuse_activations,
    lower_selections,
    drop_identities,
    fuse_attention,
    sink_transposes,
    functools.partial(fuse_norms, several_axes=True),
    drop_identities,
    fuse_epilogues,
    fuse_clamps,
    make_tables,
    keep_read_tokens,
    drop_identities,
    absorb_padding,
    insert_checks,
    note_cached_macs,
]
"""In order."""


def simplify(graph: Graph) -> Graph:
    """An equal graph with fewer nodes. Integer results do not change by a single bit."""
    return run_passes(drop_dead_nodes(copy_graph(graph)), PASSES)
