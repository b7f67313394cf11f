"""Which nodes can run in sheets, and what work they would be, before any weights are packed."""

import math

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.fixed_point import channel_parameters, limits, output_range
from tvm_qcom.schedules.hexagon import epilogue
from tvm_qcom.schedules.hexagon.conv.geometry import has_constant_weights
from tvm_qcom.schedules.hexagon.hmx import finishing, pieces, pipeline, readout, staging
from tvm_qcom.schedules.hexagon.hmx.pieces import Work
from tvm_qcom.schedules.hexagon.hmx.runtime_weights import sum_factors
from tvm_qcom.schedules.hexagon.hmx.sheets import Sheets
from tvm_qcom.schedules.hexagon.hmx.weights import int8_pieces
from tvm_qcom.schedules.hexagon.hmx.windows import Windows, geometry
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded
from tvm_qcom.schedules.hexagon.matrix_unit import PLANES
from tvm_qcom.targets import Target

PRODUCTS = ("conv2d", "dense", "batch_matmul")
_MOST_POOLED = 25
"""The values in a max pool's window, whose loads are unrolled."""
_USUAL_PLANES = 3


def is_candidate(node: Node) -> bool:
    """Whether the node is an 8-bit product or max pool that has any work to do."""
    if node.op not in (*PRODUCTS, "max_pool2d") or not (node.inputs[0].size and node.output.size):
        return False
    return all(tensor.is_8_bit for tensor in node.inputs[:2])


def refusal(node: Node, target: Target) -> str | None:
    """Why a candidate cannot run in sheets."""
    if node.inputs[0].channel_axis is not None:
        return "its input has a scale for each channel"
    if reason := _product_refusal(node) if node.op in PRODUCTS else _pool_refusal(node):
        return reason
    if geometry(node).strides[1] * CHUNK > staging.LONGEST_STEP:
        return f"its stride is over {staging.LONGEST_STEP // CHUNK}"
    work = expected_work(node, sheets_of_input(node), is_in_vtcm=False)
    if work.blocks:
        blocks = work.blocks * _most_pieces(node)
        work = work._replace(blocks=blocks, planes=len(PLANES), finish_packets=1)
    smallest = min((cut.vtcm_bytes for cut in pieces.cuts(work, target)), default=math.inf)
    if smallest > target.vtcm_bytes // 2:
        return "the windows and weights of one tile of its output are too large for VTCM"
    return None


def _pool_refusal(node: Node) -> str | None:
    is_plain = node.inputs[0].dtype == node.output.dtype and geometry(node).taps <= _MOST_POOLED
    return None if is_plain else "its window is large, or it changes the type"


def _product_refusal(node: Node) -> str | None:
    (x, w, *bias), y = node.inputs[:3], node.output
    if node.op != "conv2d" and (len(y.shape) < 2 or x.shape[:-1] != y.shape[:-1]):
        return "its input is a vector, or is broadcast"
    if not has_constant_weights(node):
        has_constant_bias = all(tensor.data is not None for tensor in bias)
        if node.op == "conv2d" or np.ptp(w.zero_points) or not has_constant_bias:
            return "weights that are not constant need a matmul, one zero point and a constant bias"
    if (
        node.fusion.is_tied
        and len(int8_pieces(w.data - channel_parameters(w)[1].astype("int16"))) > 1
    ):
        return "a lookup shares its weights, which less their zero point are not all int8"
    if readout.widest_sums(node) > readout.WIDEST_SUMS:
        return "its sums can outgrow the 30 bits that the unit reads out"
    return epilogue.refusal(node)


def _most_pieces(node: Node) -> int:
    """How many blocks one block of constant weights may need."""
    w = node.inputs[1]
    extremes = np.subtract.outer(limits(w.dtype), w.zero_points)
    return len(int8_pieces(extremes)) if has_constant_weights(node) else 1


def sheets_of_input(node: Node) -> Sheets:
    x = node.inputs[0]
    return Sheets.of(x.shape[:-1], x.shape[-1])


def expected_work(node: Node, layout: Padded | Sheets, *, is_in_vtcm: bool) -> Work:
    """Without any residual. ``is_in_vtcm`` is said of the input and the output."""
    windows = Windows.of(node, layout)
    if node.op == "max_pool2d":
        return pipeline.pool_work(windows)
    blocks = windows.most_inputs(1) * len(windows.copies) * windows.shape.window[0]
    is_staged = not (is_in_vtcm and isinstance(layout, Sheets) and pipeline.reads_in_place(windows))
    if not has_constant_weights(node):
        blocks *= 1 + len(sum_factors(node))
    elif node.fusion.fast_rounding and node.output.quant:
        is_direct = is_in_vtcm and output_range(node) == limits(node.output.dtype)
        return Work(windows, is_staged, blocks, 0, 0 if is_direct else finishing.COPY_PACKETS)
    return Work(windows, is_staged, blocks, _USUAL_PLANES, finishing.SUMS_PACKETS)
