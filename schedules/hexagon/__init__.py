"""Schedules for Hexagon: its vector units, and in ``hmx`` its matrix unit."""

from functools import partial

from tvm_qcom.graph import Graph
from tvm_qcom.graph.rewrite import Pass, run_passes
from tvm_qcom.schedules.family import Tuner, assign, choose_knobs
from tvm_qcom.schedules.hexagon import (
    blocks,
    conv,
    depthwise,
    generic,
    hmx,
    movement,
    narrow,
    qfloat,
    tied_lookup,
)
from tvm_qcom.schedules.hexagon.assignment import Assignments
from tvm_qcom.schedules.hexagon.bands import BandedProgram
from tvm_qcom.schedules.hexagon.blocks.splitting import split_products
from tvm_qcom.schedules.hexagon.conv.special.few_outputs import FewOutputs
from tvm_qcom.schedules.hexagon.elementwise import (
    check,
    conditions,
    convert,
    division,
    longs,
    pairwise,
    selection,
    table,
    truncation,
    words,
)
from tvm_qcom.schedules.hexagon.family import AnyHexagonFamily
from tvm_qcom.schedules.hexagon.halfwords import families as halfwords
from tvm_qcom.schedules.hexagon.halfwords.products import split_into_planes
from tvm_qcom.schedules.hexagon.indexed import gather, scatter
from tvm_qcom.schedules.hexagon.ordering.suppression import Suppress
from tvm_qcom.schedules.hexagon.ordering.top_k import TopK
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.gates import mark_gates
from tvm_qcom.schedules.hexagon.qfloat.planar.choice import choose_planar_layers
from tvm_qcom.schedules.hexagon.reductions import pool, reduce, softmax
from tvm_qcom.schedules.hexagon.resize import bilinear, bilinear_float, frame, resample
from tvm_qcom.schedules.hexagon.rewrites import (
    gathers,
    operands,
    runs,
    segmentation,
    shuffles,
    transposed_conv,
)
from tvm_qcom.schedules.hexagon.scan import Scan
from tvm_qcom.schedules.hexagon.score_tiles.chain import join_chains
from tvm_qcom.targets import Target

FAMILIES: list[AnyHexagonFamily] = [
    depthwise.Depthwise(),
    narrow.Narrow(),
    FewOutputs(),
    conv.Conv(),
    pairwise.Pairwise(),
    words.Words(),
    tied_lookup.TiedLookup(),
    gather.Gather(),
    scatter.Scatter(),
    movement.Move(),
    convert.Cast(),
    table.Table(),
    convert.WideClip(),
    convert.Requantize(),
    convert.Quantize(),
    selection.Selection(),
    conditions.Compare(),
    conditions.Logic(),
    conditions.Select(),
    longs.Longs(),
    division.Division(),
    truncation.Truncation(),
    check.Check(),
    reduce.Reduce(),
    TopK(),
    Suppress(),
    Scan(),
    pool.Pool(),
    softmax.Softmax(),
    bilinear.Bilinear(),
    bilinear_float.BilinearFloat(),
    resample.Resample(),
    frame.CameraFrame(),
    blocks.BlockProduct(),
    blocks.BlockLookup(),
    *halfwords.FAMILIES,
    *qfloat.FAMILIES,
]
GENERIC: AnyHexagonFamily = generic.Generic()


def lower(
    graph: Graph, target: Target, *, precision: str = "fp32", tuner: Tuner | None = None
) -> HexagonProgram:
    """Give each node of a simplified graph a family and its knobs, and list the launches."""
    assignments = Assignments(
        lambda node: hmx.with_unit(node, assign(node, target, FAMILIES, GENERIC))
    )
    passes: list[Pass] = [
        # These bring nodes into the forms that the families take.
        transposed_conv.split_phases,
        split_products,
        tied_lookup.convert_items,
        partial(choose_planar_layers, target=target, precision=precision),
        runs.slice_long_runs,
        partial(qfloat.prepare, target=target, precision=precision),
        mark_gates,
        shuffles.gather_shuffles,
        gathers.shape_gathers,
        segmentation.resize_in_planes,
        split_into_planes,
        operands.shape_operands,
        partial(hmx.choose_units, target=target),
        # These ask the families.
        assignments.assign_families,
        assignments.absorb_readers,
        assignments.fit_outputs,
        join_chains,
    ]
    graph = run_passes(graph, passes)
    choices = {
        node: choose_knobs(node, target, assignments.of(node), tuner) for node in graph.nodes
    }
    if target.uses_hmx:
        return hmx.lower(graph, target, precision, choices.__getitem__)
    program = BandedProgram(graph, target, precision)
    program.lower(choices.__getitem__)
    return program
