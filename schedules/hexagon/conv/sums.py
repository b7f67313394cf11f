"""Adds up the inputs under each window, times the weights' zero point.

``vrmpy`` takes unsigned weights, so each output needs this sum taken off. One kernel adds each
pixel's channels: ``vrmpy`` by a mask gives 32 partial sums, and a tree of deals turns 32 such
vectors into one. A second adds the pixels of each window, first down and then across.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.layout import CHUNK, NARROW, SLACK, pixels_per_group
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.sizes import ceil_div, round_up

_AT_ONCE = 8
_TAPS_AT_ONCE = 16
_LONGEST_UNROLLED = 8 * VECTOR
_PACKETS_PER_VECTOR, _ROW_PACKETS = 2, 12


class PixelSpec(NamedTuple):
    pixels: int
    pitch: int
    signed: bool


class WindowSpec(NamedTuple):
    """``width`` and ``image`` count the input's pixels.

    A row of the result has ``vectors``, for which ``covered`` vectors of each input row are read.
    """

    images: int
    image: int
    width: int
    rows: int
    stride: int
    window: tuple[int, int]
    dilation: tuple[int, int]
    vectors: int
    covered: int


def _is_unaligned(pitch: int) -> bool:
    """Whether each pixel is loaded from its own first byte, as a group would be too large."""
    return VECTOR % pitch != 0 and pitch % (CHUNK if pitch <= NARROW else VECTOR) != 0


def masks(pitch: int, channels: int, factor: int) -> np.ndarray:
    """For each pixel of a group, ``factor`` on its channels. Pixels that tile a vector share."""
    if _is_unaligned(pitch):
        return np.pad(np.full(channels, factor, np.uint8), (0, round_up(pitch, VECTOR) - channels))
    pixels = pixels_per_group(pitch)
    mask = np.zeros((pixels, pixels, pitch), np.uint8)
    mask[range(pixels), range(pixels), :channels] = factor
    return mask.max(axis=0) if VECTOR % pitch == 0 else mask


def pixel_sums(spec: PixelSpec) -> Any:
    b = Builder(ordered=True)
    source, mask, result = b.buffers("source", "masks", "sums")
    tasks, step = ceil_div(spec.pixels, CHUNK), CHUNK * spec.pitch
    stream = Stream(source, spec.pixels * spec.pitch, lambda task: task * step, step)
    with tasks_for(b, tasks, _PACKETS_PER_VECTOR * stream.nbytes / VECTOR, [stream]) as task:
        first = task * CHUNK
        if step <= SLACK and not _is_unaligned(spec.pitch):  # The last task reads past the end.
            sums = _short_pixels(b, spec, source, mask, task * step)
        elif spec.pitch % VECTOR == 0 and spec.pitch <= _LONGEST_UNROLLED and tasks > 1:
            back = b.let(tirx.min(first, spec.pixels - CHUNK))  # The last task steps back.
            sums = b.vror(
                _short_pixels(b, spec, source, mask, back * spec.pitch), (first - back) * 4
            )
        else:
            parts = range(0, min(spec.pixels, CHUNK), _AT_ONCE)
            partial = [_long_pixels(b, spec, source, mask, first + i) for i in parts]
            sums = _tree(b, (partial * 4)[: CHUNK // _AT_ONCE])
        b.store(result, task * VECTOR, sums)
    return b.finish()


def dot(b: Builder, signed: bool, data: Expr, mask: Expr, total: Expr = None) -> Expr:
    """Products of four inputs and four unsigned weights in each lane, added to any ``total``."""
    name, operands = ("vrmpybusv", (mask, data)) if signed else ("vrmpyubv", (data, mask))
    if total is None:
        return getattr(b, name)(*operands)
    return getattr(b, f"{name}_acc")(total, *operands)


def _short_pixels(b: Builder, spec: PixelSpec, source: Any, mask: Any, start: Expr) -> Expr:
    """The sums of the 32 pixels from ``start``, with no loop."""
    pitch = max(spec.pitch, VECTOR) if VECTOR % spec.pitch == 0 else spec.pitch
    group = pixels_per_group(pitch)
    data = functools.cache(lambda vector: b.load(source, start + vector * VECTOR))
    masks = functools.cache(lambda offset: b.load(mask, offset))

    def partial(pixel: int) -> Expr:
        origin = (pixel % group - pixel // group) * group * pitch
        vectors = range(pixel * pitch // VECTOR, ceil_div((pixel + 1) * pitch, VECTOR))
        # Without an accumulator a product takes one multiplier, and leaves room for the tree.
        products = (dot(b, spec.signed, data(i), masks(origin + i * VECTOR)) for i in vectors)
        return functools.reduce(b.vaddw, products)

    return _tree(b, range(CHUNK * spec.pitch // pitch), partial)


def _long_pixels(b: Builder, spec: PixelSpec, source: Any, mask: Any, first: Expr) -> Expr:
    pixels = [first + i for i in range(min(spec.pixels, _AT_ONCE))]
    if -spec.pixels % CHUNK * spec.pitch > SLACK - VECTOR:
        pixels = [b.let(tirx.min(pixel, spec.pixels - 1)) for pixel in pixels]
    totals = [b.cell(b.splat(0)) for _ in pixels]
    with b.loop(ceil_div(spec.pitch, VECTOR)) as i:
        factors = b.load(mask, i * VECTOR)
        for pixel, total in zip(pixels, totals, strict=True):
            data = b.load(source, pixel * spec.pitch + i * VECTOR)
            total.set(dot(b, spec.signed, data, factors, total.get()))
    return _tree(b, ([total.get() for total in totals] * _AT_ONCE)[:_AT_ONCE])


def _tree(b: Builder, items: Sequence[Any], vector: Callable[[Any], Expr] = lambda x: x) -> Expr:
    """Add neighbouring lanes until the items' vectors fit in one. Each is made when it is due."""
    if (half := len(items) // 2) == 0:
        return vector(items[0])
    sides = _tree(b, items[:half], vector), _tree(b, items[half:], vector)
    return b.vaddw(*b.deinterleave(*sides, 4))


def window_sums(spec: WindowSpec) -> Any:
    b = Builder()
    source, result = b.buffers("sums", "windows")
    reach = ceil_div((spec.window[1] - 1) * spec.dilation[1], CHUNK)
    columns = b.scratch((spec.vectors + reach) * VECTOR)

    def total(buffer: Any, start: Expr, axis: int, step: int) -> Expr:
        def add(value: Expr, first: Expr, taps: range) -> Expr:
            offsets = (start + (first + tap) * spec.dilation[axis] * step for tap in taps)
            return functools.reduce(b.vaddw, (b.load(buffer, at * 4) for at in offsets), value)

        turns, rest = divmod(spec.window[axis] - 1, _TAPS_AT_ONCE)
        value = add(b.load(buffer, start * 4), 1, range(rest))
        if not turns:
            return value
        cell = b.cell(value)
        with b.loop(turns) as turn:
            cell.set(add(cell.get(), 1 + rest + turn * _TAPS_AT_ONCE, range(_TAPS_AT_ONCE)))
        return cell.get()

    loads = spec.covered * spec.window[0] + spec.vectors * spec.window[1]
    tasks = spec.images * spec.rows
    with tasks_for(b, tasks, tasks * (loads + _ROW_PACKETS)) as task:
        image, y = b.divmod(task, spec.rows)
        first = b.let(image * spec.image + y * spec.stride * spec.width)
        with b.loop(spec.covered) as i:
            b.store(columns, i * VECTOR, total(source, first + i * CHUNK, 0, spec.width))
        with b.loop(spec.vectors) as i:
            b.store(result, (task * spec.vectors + i) * VECTOR, total(columns, i * CHUNK, 1, 1))
    return b.finish()
