"""Schedules for Adreno, and for any other OpenCL 1.2 device."""

from functools import partial

from tvm_qcom.graph import Graph, Node
from tvm_qcom.graph.rewrite import run_passes
from tvm_qcom.schedules.adreno.attention import Attention
from tvm_qcom.schedules.adreno.block_ops import BlockGather, BlockMatmul
from tvm_qcom.schedules.adreno.check import Check, drop_checks_for_quantize
from tvm_qcom.schedules.adreno.conv import Conv, TransposedConv
from tvm_qcom.schedules.adreno.depthwise import Depthwise
from tvm_qcom.schedules.adreno.dequantize import dequantize
from tvm_qcom.schedules.adreno.elementwise import Elementwise
from tvm_qcom.schedules.adreno.frame import CameraFrame
from tvm_qcom.schedules.adreno.fusion import attach_epilogues
from tvm_qcom.schedules.adreno.generic import Generic
from tvm_qcom.schedules.adreno.matmul import Matmul
from tvm_qcom.schedules.adreno.movement import Movement, Reshape
from tvm_qcom.schedules.adreno.needs import mark_needs
from tvm_qcom.schedules.adreno.normalize import LayerNorm, RmsNorm, Softmax
from tvm_qcom.schedules.adreno.pool import Pool
from tvm_qcom.schedules.adreno.program import AdrenoProgram
from tvm_qcom.schedules.adreno.ranking import TopK
from tvm_qcom.schedules.adreno.recurrent import Recurrent
from tvm_qcom.schedules.adreno.reduce import ArgReduce, Reduce
from tvm_qcom.schedules.adreno.resize import Resize
from tvm_qcom.schedules.adreno.rotate import Rotate
from tvm_qcom.schedules.adreno.samplers import GridSample, Resample, RoiAlign
from tvm_qcom.schedules.adreno.scan import Scan
from tvm_qcom.schedules.adreno.scatter import Scatter
from tvm_qcom.schedules.adreno.separable import Separable, fuse_separable
from tvm_qcom.schedules.adreno.suppression import Suppress
from tvm_qcom.schedules.adreno.tied_lookup import TiedLookup
from tvm_qcom.schedules.adreno.update import UpdateRows
from tvm_qcom.schedules.family import AnyFamily, Tuner, assign, choose
from tvm_qcom.targets import Target

FAMILIES: list[AnyFamily] = [
    Separable(),
    Depthwise(),
    Conv(),
    TransposedConv(),
    Matmul(),
    BlockMatmul(),
    BlockGather(),
    Pool(),
    Resize(),
    Resample(),
    GridSample(),
    RoiAlign(),
    CameraFrame(),
    Reduce(),
    ArgReduce(),
    TopK(),
    Scan(),
    Suppress(),
    Attention(),
    Rotate(),
    Softmax(),
    LayerNorm(),
    RmsNorm(),
    Recurrent(),
    TiedLookup(),
    Movement(),
    Reshape(),
    UpdateRows(),
    Scatter(),
    Elementwise(),
    Check(),
]
GENERIC = Generic()


def lower(
    graph: Graph, target: Target, *, precision: str = "fp32", tuner: Tuner | None = None
) -> AdrenoProgram:
    """Schedule a graph. The nodes of a program's own graph may be lowered again, unchanged."""

    def takes_epilogues(node: Node) -> bool:
        family, reason = assign(node, target, FAMILIES, GENERIC)
        return family.fuses and not reason

    def is_tuned(node: Node) -> bool:
        return choose(node, target, FAMILIES, GENERIC, tuner).log is not None

    graph = run_passes(
        graph,
        [
            dequantize,
            drop_checks_for_quantize,
            partial(mark_needs, precision=precision),
            partial(attach_epilogues, is_scheduled=takes_epilogues),
            partial(fuse_separable, is_tuned=is_tuned),
        ],
    )
    program = AdrenoProgram(graph, target, precision)
    program.lower(lambda node: choose(node, target, FAMILIES, GENERIC, tuner))
    return program
