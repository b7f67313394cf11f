"""The sweeps of ``adreno_sweeps`` for top-k, scans and non-maximum suppression."""

import numpy as np

from tests.helpers.onnx_models import Net, reference
from tests.helpers.ordering import best_places, grid_boxes, tied_scores, tied_values, with_padding


def top_k(c):
    for shape, axis, count, dtype, largest in (
        ((2, 270), 1, 20, "float32", True),
        ((2, 19, 3), 1, 19, "int64", False),
        ((1, 3), 0, 1, "uint8", True),
    ):
        values = tied_values(c.rng, shape, dtype)
        places = best_places(values, count, axis, largest)
        c.op("top_k", [c.feed(values)], places, axis=axis, largest=largest, dtype="int32")
    x = c.in_image(c.feed(tied_scores(c.rng, 300, 3)))
    c.op("arg_reduce", [x], c[x].argmin(0), fn="min", axis=0, dtype="int64")


def scan(c):
    x = c.in_image(c.input(2, 5, 6))
    c.op("scan", [x], c[x].cumprod(1), fn="cumprod", axis=1)
    x = c.feed(c.rng.integers(-(2**31), 2**31, (2, 300, 2), "int32"))
    after = np.flip(np.flip(c[x], 1).cumsum(1, "int32"), 1) - c[x]
    c.op("scan", [x], after, fn="cumsum", axis=1, exclusive=True, reverse=True, dtype="int32")


def suppress(c):
    net, limits = Net(), np.float32([1 / 3, 0.8])
    boxes, scores = grid_boxes(c.rng, 2, 70, side=5), tied_scores(c.rng, 2, 2, 70)
    net.NonMaxSuppression(net.feed(boxes), net.feed(scores), [8], limits[:1], limits[1:])
    (rows,) = reference(net.model(), net.feeds).values()
    inputs = [c.feed(boxes), c.feed(scores), c.constant(limits)]
    attrs = {"count": 8, "any_corners": True, "limits_scores": True}
    c.op("suppress", inputs, with_padding(rows, (32, 3)).T, dtype="int32", **attrs)
