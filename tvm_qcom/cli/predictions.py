"""What a model's outputs predict: the best classes, the first detections, or a map's shares."""

import functools
from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from tvm_qcom.artifact import Port
from tvm_qcom.errors import InputError
from tvm_qcom.tools.labels import Labels, Names
from tvm_qcom.tools.samples import describe

_SHOWN = 5
# Where an SSD detector has its boxes, classes, scores and count. TensorFlow 1 and 2 differ.
_SSD_ORDERS = ((0, 1, 2, 3), (1, 3, 0, 2))


class Prediction(TypedDict):
    """A class with its ``score``, or with its ``share`` of a map."""

    index: int
    label: str | None
    score: NotRequired[float]
    share: NotRequired[float]


Reader = Callable[[Sequence[np.ndarray]], list[Prediction]]
"""Takes all the outputs of a run, and gives the best predictions, the best first."""


def reader(ports: Sequence[Port], labels: Labels | None, owner: str | None = None) -> Reader:
    """How to read these outputs. Labels that fit none are refused here, before the model runs.

    ``owner`` names the output that the labels are for, if that is known.
    """
    if order := _ssd_order(ports):
        return functools.partial(_detections, order, labels.of_detections() if labels else {})
    if not labels:
        is_vector = len(ports) == 1 and sum(size > 1 for size in ports[0].shape) == 1
        if is_vector and _holds_scores(ports[0]):
            return lambda arrays: _best_scores(ports[0], arrays[0], {})
        return lambda arrays: []
    places = [place for place, port in enumerate(ports) if owner in (None, port.name)]
    scores = [place for place in places if _holds_scores(ports[place])]
    axes = [(place, axis) for place in scores for axis in _class_axes(ports[place].shape)]
    for place, axis in axes:
        if names := labels.exactly(ports[place].shape[axis]):
            return functools.partial(_classes, ports[place], place, axis, names)
    if indices := [place for place in places if place not in scores]:
        index_names = labels.of_indices()
        return lambda arrays: _largest_shares(arrays[indices[0]], index_names)
    for place, axis in axes:
        if names := labels.nearly(ports[place].shape[axis]):
            return functools.partial(_classes, ports[place], place, axis, names)
    raise InputError(
        f"the {len(labels)} labels of {labels.source} fit none of the outputs "
        f"({', '.join(map(describe, ports))}). The file needs one name for each class."
    )


def _ssd_order(ports: Sequence[Port]) -> tuple[int, ...] | None:
    for order in _SSD_ORDERS if len(ports) == 4 else ():
        boxes, classes, scores, count = (tuple(ports[place].shape) for place in order)
        if boxes == (*classes, 4) and scores == classes and count == (1,):
            return order
    return None


def _holds_scores(port: Port) -> bool:
    return bool(port.scale) or port.dtype not in ("int32", "int64")


def _class_axes(shape: tuple[int, ...]) -> list[int]:
    """Classes come last, or else after the batch."""
    return [axis for axis in (len(shape) - 1, 1) if 0 <= axis < len(shape) and shape[axis] > 1]


def _detections(
    order: Sequence[int], names: Names, arrays: Sequence[np.ndarray]
) -> list[Prediction]:
    _, classes, scores, count = (np.nan_to_num(arrays[place].ravel()) for place in order)
    found = range(min(_SHOWN, int(count[0]), len(classes)))
    return [_scored(int(classes[i]), names, scores[i]) for i in found]


def _classes(
    port: Port, place: int, axis: int, names: Names, arrays: Sequence[np.ndarray]
) -> list[Prediction]:
    array = arrays[place]
    if array.size == array.shape[axis]:
        return _best_scores(port, array, names)
    return _largest_shares(array.argmax(axis), names)


def _best_scores(port: Port, array: np.ndarray, names: Names) -> list[Prediction]:
    scores = (array.ravel().astype(np.float64) - (port.zero_point or 0)) * (port.scale or 1)
    best = np.argsort(-scores, kind="stable")[:_SHOWN]
    return [_scored(int(i), names, scores[i]) for i in best if np.isfinite(scores[i])]


def _scored(index: int, names: Names, score: float) -> Prediction:
    return Prediction(index=index, label=names.get(index) or None, score=float(score))


def _largest_shares(classes: np.ndarray, names: Names) -> list[Prediction]:
    classes = classes[classes >= 0]  # A detector's padding is -1.
    found, counts = np.unique(classes, return_counts=True)
    shares = [(int(found[i]), counts[i] / classes.size) for i in np.argsort(-counts, kind="stable")]
    return [
        Prediction(index=index, label=names.get(index) or None, share=float(share))
        for index, share in shares[:_SHOWN]
    ]
