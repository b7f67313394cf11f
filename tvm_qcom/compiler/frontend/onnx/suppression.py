"""ONNX's ``NonMaxSuppression``."""

from tvm_qcom.compiler.frontend.layers import ranking
from tvm_qcom.compiler.frontend.layers.operands import known
from tvm_qcom.compiler.frontend.onnx.op import Converter, Op
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder


def _corners(b: Builder, boxes: Tensor) -> Tensor:
    """From centres and sizes."""
    centres, sizes = b.split(boxes, [2, 4], -1)
    halves = b.binary("mul", sizes, 0.5)
    return b.concat([b.binary("sub", centres, halves), b.binary("add", centres, halves)], -1)


def _non_max_suppression(b: Builder, op: Op) -> Tensor:
    """Its rows as int32, and then rows of -1. ``padding`` makes the model's tensor of them."""
    (boxes, scores), has_centres = op.inputs[:2], op.choice("center_point_box", (0, 1), 0)
    count, overlap, score_limit = (x if x and x.size else None for x in map(op.input, (2, 3, 4)))
    problem = f"{b.name!r} is given an iou_threshold outside the range from 0 to 1"
    kept = ranking.suppress(
        b,
        _corners(b, boxes) if has_centres else boxes,
        scores,
        int(known(count).item()) if count else 0,
        b.check(overlap or b.constant(0, "float32"), 0, 1, problem),
        score_limit,
        any_corners=not has_centres,
    )
    return b.transpose(kept, (1, 0))


CONVERTERS: dict[str, Converter] = {"NonMaxSuppression": _non_max_suppression}
