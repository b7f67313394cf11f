"""TOPK_V2, non-maximum suppression and SSD's TFLite_Detection_PostProcess."""

from typing import Any, NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from tvm_qcom.compiler.frontend.layers import movement
from tvm_qcom.compiler.frontend.layers.ranking import suppress, top_k
from tvm_qcom.compiler.frontend.tflite.op import Op, converts
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.definitions.ordering import NO_BOX


@converts("TOPK_V2")
def _topk_v2(op: Op) -> list[Tensor]:
    values, places = top_k(op, op.x, op.numbers(1)[0])
    return [values, op.cast(places, op.declared[1].dtype)]


class _Limits(NamedTuple):
    """A box needs a score above the first, and no overlap above the second."""

    score: np.float32
    overlap: np.float32


def _just_below(limit: float) -> np.float32:
    """Turns a test for being above a limit into one for reaching it."""
    return np.nextafter(np.float32(limit), np.float32(-np.inf))


class _Kept(NamedTuple):
    """For each slot, whether a box took it. If none did, its class and its place are 0."""

    found: Tensor
    classes: Tensor
    places: Tensor


def _suppress(
    op: Op,
    boxes: Tensor,
    scores: Tensor,
    count: int,
    limits: _Limits,
    *,
    least_slots: int,
    any_corners: bool = False,
) -> _Kept:
    """Up to ``count`` boxes for each row of scores, as one list."""
    if count < 1:
        raise ValueError(f"it keeps {count} boxes")
    score, overlap = (op.constant(limit, "float32") for limit in limits)
    batches = op.with_rank(boxes, 3), op.with_rank(scores, 3)
    kept = suppress(op, *batches, count, overlap, score, any_corners=any_corners)
    kept = op.pad(kept, (0, 0), (0, max(least_slots - kept.shape[1], 0)), NO_BOX)
    images, classes, places = movement.unstack(op, kept, 0)
    return _Kept(op.binary("greater", images, NO_BOX), op.clip(classes, 0), op.clip(places, 0))


def _count(op: Op, found: Tensor, dtype: str, *, keep: bool) -> Tensor:
    return op.reduce("sum", op.cast(found, dtype), [0], keep=keep)


def _or_zero(op: Op, found: Tensor, x: Tensor) -> Tensor:
    found = op.reshape(found, found.shape + (1,) * (len(x.shape) - 1))
    return op.select(found, x, op.constant(0, x.dtype))


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(op: Op) -> list[Tensor]:
    """Unlike SSD's, it needs a score above its limit and an overlap below its own."""
    with_scores = op.kind.endswith("5")
    if with_scores and op.known(5).item() > 0:
        raise NotImplementedError("it is soft")
    limits = _Limits(np.float32(op.known(4).item()), _just_below(op.known(3).item()))
    scores, count = op.reshape(op.inputs[1], [-1]), op.numbers(2)[0]
    found, _, places = _suppress(
        op, op.x, scores, count, limits, least_slots=count, any_corners=True
    )
    scored = [_or_zero(op, found, op.gather(scores, places, 0))] if with_scores else []
    return [places, *scored, _count(op, found, "int32", keep=False)]


def _decode_boxes(op: Op, options: dict[str, Any]) -> Tensor:
    """Corners, from the offsets of centres and the logarithms of sizes, relative to anchors."""
    codes = op.real(op.slice(op.reshape(op.x, op.x.shape[1:]), {1: slice(4)}))
    scales = op.constant([options[f"{name}_scale"] for name in "yxhw"], "float32")
    offsets, growth = op.split(op.binary("div", codes, scales), [2, 4], 1)
    centres, sizes = op.split(op.real(op.inputs[2]), [2, 4], 1)
    centres = op.binary("add", op.binary("mul", offsets, sizes), centres)
    halves = op.binary("mul", op.unary("exp", growth), op.binary("mul", sizes, 0.5))
    return op.concat([op.binary("sub", centres, halves), op.binary("add", centres, halves)], 1)


class _Detections(NamedTuple):
    """For each slot, whether a box took it, and which; and a row of classes, with their scores."""

    found: Tensor
    places: Tensor
    classes: Tensor
    scores: Tensor


def _best_of_each_class(
    op: Op, boxes: Tensor, scores: Tensor, options: dict[str, Any], limits: _Limits
) -> _Detections:
    count, by_class = options["max_detections"], op.real(op.transpose(scores, (1, 0)))
    each = min(options.get("detections_per_class", 100), count)
    kept = _suppress(op, boxes, by_class, each, limits, least_slots=count)
    flat = op.binary("add", op.binary("mul", kept.places, scores.shape[1]), kept.classes)
    values = op.real(op.gather(op.reshape(scores, [-1]), flat, 0))
    best, order = top_k(op, op.select(kept.found, values, op.constant(-np.inf, "float32")), count)
    found, classes, places = (op.gather(x, order, 0) for x in kept)
    return _Detections(found, places, *(op.reshape(x, (count, 1)) for x in (classes, best)))


def _best_of_any_class(
    op: Op, boxes: Tensor, scores: Tensor, options: dict[str, Any], limits: _Limits
) -> _Detections:
    count, tops = options["max_detections"], op.real(op.reduce("max", scores, [1], keep=False))
    found, _, places = _suppress(op, boxes, tops, count, limits, least_slots=count)
    kept = op.real(op.gather(scores, places, 0))
    values, classes = top_k(op, kept, min(options["max_classes_per_detection"], kept.shape[1]))
    return _Detections(found, places, classes, values)


@converts("TFLite_Detection_PostProcess")
def _detection_post_process(op: Op) -> list[Tensor]:
    """Rows past the number of detections are zero."""
    options, scores = flexbuffers.Loads(op.custom_options()), op.inputs[1]
    scores = op.reshape(scores, scores.shape[1:])
    scores = op.slice(scores, {1: slice(-options["num_classes"], None)})
    boxes, regular = _decode_boxes(op, options), options.get("use_regular_nms")
    choose = _best_of_each_class if regular else _best_of_any_class
    limits = _Limits(
        _just_below(options["nms_score_threshold"]), np.float32(options["nms_iou_threshold"])
    )
    found, places, classes, values = choose(op, boxes, scores, options, limits)
    (count, used), per_box = values.shape, options["max_classes_per_detection"]

    def laid_out(x: Tensor) -> Tensor:
        """From [detection, class, ...] to the operator's rows."""
        rest = (0,) * (len(x.shape) - 2)
        spare = (count * (per_box - 1), 0) if regular else (0, per_box - used)
        x = op.pad(_or_zero(op, found, x), (0, 0, *rest), (*spare, *rest))
        return op.reshape(x, (1, -1, *x.shape[2:]))

    corners = op.gather(boxes, op.concat([op.reshape(places, (count, 1))] * used, 1), 0)
    rows = [laid_out(x) for x in (corners, op.cast(classes, "float32"), values)]
    return [*rows, _count(op, found, "float32", keep=True)]
