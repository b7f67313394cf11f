"""Finds the integer ops in a graph whose format has no quantized tensors, as ONNX and Relax.

``frontend.load`` runs this once, before it cuts the graph. No node is dropped for being unread, so
that a cut can still name any tensor of the model.
"""

from dataclasses import replace

from tvm_qcom.compiler.passes.epilogues import fuse_epilogues
from tvm_qcom.compiler.passes.qdq import fold_qdq
from tvm_qcom.compiler.passes.quants import attach_quants
from tvm_qcom.graph import Graph
from tvm_qcom.graph.ir import Form
from tvm_qcom.graph.rewrite import Pass, run_passes
from tvm_qcom.graph.transposes import sink_transposes

_PASSES: dict[Form, list[Pass]] = {
    Form.FINAL: [],
    Form.SCALES_AT_USES: [attach_quants],
    Form.QDQ: [attach_quants, fold_qdq],
    Form.QDQ_WITH_BIAS_OPS: [attach_quants, sink_transposes, fuse_epilogues, fold_qdq],
}


def find_integer_ops(graph: Graph) -> Graph:
    passes = _PASSES[graph.form]
    if sink_transposes in passes and any(node.op == "unsupported" for node in graph.nodes):
        passes = [attach_quants]  # Sinking renames tensors, and the error suggests cuts by name.
    return replace(run_passes(graph, passes, drop_dead=False), form=Form.FINAL)
