"""Values and boxes that are hard to put in order."""

import numpy as np

from tests.helpers import dsp


def tied_values(rng, shape, dtype, *, nans=True):
    """Half are noise. The rest repeat the type's ends and zeros, and NaNs of either sign."""
    values = dsp.random_array(rng, shape, dtype)
    if values.dtype.kind == "f":
        tiny, nan = np.finfo(dtype).smallest_subnormal, [np.nan, -np.nan] * nans
        special = np.array([0.0, -0.0, 1.5, -1.5, tiny, -tiny, np.inf, -np.inf, *nan], dtype)
    else:
        special = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    odds = rng.dirichlet(np.full(len(special), 0.3))  # Some are rare, so that noise ranks too.
    return np.where(rng.random(shape) < 0.5, values, rng.choice(special, shape, p=odds))


def best_places(values, count, axis, largest):
    """By NumPy's stable sort, in which NaNs are the largest values."""
    if not largest:
        return np.argsort(values, axis, kind="stable").take(range(count), axis)
    from_the_end = np.argsort(np.flip(values, axis), axis, kind="stable")
    return values.shape[axis] - 1 - np.flip(from_the_end, axis).take(range(count), axis)


def grid_boxes(rng, *shape, side=12):
    """Corners in any order, on a grid so coarse that many overlaps are exactly 1/2, 1/3 or 0."""
    corners = rng.integers(0, side, (*shape, 2))
    return np.concatenate([corners, corners + rng.integers(-4, 5, (*shape, 2))], -1).astype("f")


def tied_scores(rng, *shape):
    return (rng.integers(-3, 20, shape) / 20).astype("float32")


def with_padding(array, shape):
    """ONNX Runtime's result as the manual says that ours is."""
    widths = [(0, size - own) for size, own in zip(shape, array.shape, strict=True)]
    fill = np.nan if array.dtype.kind == "f" else -1
    return np.pad(array, widths, constant_values=fill) if array.ndim else array
