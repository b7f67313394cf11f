"""Schedules for float32 and float16, with the qfloat instructions of Hexagon v68 and later."""

from dataclasses import replace

from tvm_qcom.graph import Graph
from tvm_qcom.schedules.hexagon.qfloat.attention import Attention
from tvm_qcom.schedules.hexagon.qfloat.elementwise import Cast, Elementwise
from tvm_qcom.schedules.hexagon.qfloat.grid_sample import GridSample
from tvm_qcom.schedules.hexagon.qfloat.norms import Norm
from tvm_qcom.schedules.hexagon.qfloat.planar import Planar
from tvm_qcom.schedules.hexagon.qfloat.planning import plan_floats
from tvm_qcom.schedules.hexagon.qfloat.products import Product
from tvm_qcom.schedules.hexagon.qfloat.recurrent import Recurrent
from tvm_qcom.schedules.hexagon.qfloat.reductions import Reduce
from tvm_qcom.schedules.hexagon.qfloat.resample import Resample
from tvm_qcom.schedules.hexagon.qfloat.resize import Resize
from tvm_qcom.schedules.hexagon.qfloat.roi_align import RoiAlign
from tvm_qcom.schedules.hexagon.qfloat.rotate import Rotate
from tvm_qcom.schedules.hexagon.qfloat.softmax import Softmax
from tvm_qcom.schedules.hexagon.qfloat.windows import Depthwise, Pool
from tvm_qcom.targets import Target
from tvm_qcom.targets.features import Feature

_ARITHMETIC = (
    Depthwise(),
    Product(),
    Pool(),
    Planar(),
    Elementwise(),
    Reduce(),
    Softmax(),
    Norm(),
    Resize(),
    Resample(),
    GridSample(),
    RoiAlign(),
    Recurrent(),
    Rotate(),
)
FAMILIES = (*_ARITHMETIC, Attention(), Cast())


def prepare(graph: Graph, target: Target, precision: str) -> Graph:
    """Give each float node the type and the arithmetic that it will run in."""
    if Feature.QFLOAT in target.features:
        return plan_floats(graph, _ARITHMETIC, precision)
    note = f"fp16 is ignored: v{target.version} runs floats as scalar code, where it is slower"
    return replace(graph, notes=[*graph.notes, note]) if precision == "fp16" else graph
