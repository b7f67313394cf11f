"""Gets a convolution's input ready: its layout, border and sums, and where each pixel starts."""

from typing import NamedTuple

import numpy as np

from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import border, sums
from tvm_qcom.schedules.hexagon.conv.geometry import Blocks, Geometry
from tvm_qcom.schedules.hexagon.conv.redirect import redirect
from tvm_qcom.schedules.hexagon.layout import (
    CHUNK,
    SLACK,
    Layout,
    in_vectors,
    pixels_per_group,
    with_pitch,
)
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import as_rows, ceil_div, round_up


class Source(NamedTuple):
    """Images of ``height`` by ``width`` pixels. The first window starts at pixel ``origin``."""

    buffer: Buffer
    height: int
    width: int
    pitch: int
    origin: int = 0


def _layouts(program: HexagonProgram, x: Tensor, blocks: Blocks) -> list[Layout]:
    """The layouts to read the input in, the cheapest first. Only the last can take a border."""
    given, channels = program.layout(x), x.shape[-1]
    # Loading four bytes at a time takes slots that only a wide tile has to spare.
    unit = 4 if blocks.chunks > 3 and blocks.sums == "lane" else 8
    last = in_vectors(x, given)
    if given[-1] % unit == 0 and (channels > 2 * CHUNK or blocks.sums != "buffer"):
        return [given, last]
    if given == x.shape and channels > VECTOR:
        return [with_pitch(x, round_up(channels, VECTOR)), last]
    return [last]


def _overhang(shape: Geometry, blocks: Blocks, width: int, pitch: int) -> int:
    """How many columns past a stored row's end the windows reach."""
    # The pixels that pad the output's rows have windows too. They may read whatever follows.
    spare = -shape.output_size[1] % (blocks.valid * shape.pool[1]) * shape.strides[1]
    return shape.reach - shape.padding[1] - width + (spare if spare * pitch > SLACK // 2 else 0)


def prepare(program: HexagonProgram, x: Tensor, shape: Geometry, blocks: Blocks) -> Source:
    """The input as it is if scalar loads can read that, else in whole vectors with any border."""
    for layout in _layouts(program, x, blocks):
        _, width, pitch = as_rows(layout)
        right = _overhang(shape, blocks, width, pitch)
        if not any(shape.padding) and right <= 0:
            return Source(program.read(x, layout), shape.size[0], width, pitch)
    top, left, bottom, _ = shape.padding
    margin = round_up(max(left, right), pixels_per_group(pitch))
    height, step = top + shape.size[0] + bottom, margin + width
    padded = Buffer((shape.images * height + 1) * step * pitch)
    image, y = np.ogrid[: shape.images, top : top + shape.size[0]]
    rows = ((image * height + y) * step + margin) * pitch
    is_there = layout == program.layout(x) and redirect(
        program, x, padded, rows, pitch, whole_pixels=True
    )
    given = program.layout(x) if program.layout(x)[-1] == pitch else layout
    spec = border.Spec(
        images=shape.images,
        height=shape.size[0],
        top=top,
        padded_height=height,
        margin=margin * pitch // VECTOR,
        row=width * pitch // VECTOR,
        valid=shape.size[1] * pitch,
        source_row=0 if is_there else as_rows(given)[1] * pitch,
    )
    reads = [program.constant(np.full(VECTOR, x.zero_point, x.dtype))]
    reads += [] if is_there else [program.read(x, given)]
    program.launch(Kernel(border.border, spec), reads, [padded])
    return Source(padded, height, step, pitch, margin - left)


def window_sums(
    program: HexagonProgram, x: Tensor, shape: Geometry, source: Source, factor: int
) -> Buffer:
    """``factor`` times the sum of each window, as int32."""
    pixels = source.buffer.nbytes // source.pitch
    result = Buffer(round_up(pixels, CHUNK) * 4)
    kernel = Kernel(sums.pixel_sums, sums.PixelSpec(pixels, source.pitch, x.dtype == "int8"))
    masks = program.constant(sums.masks(source.pitch, shape.channels, factor))
    program.launch(kernel, [source.buffer, masks], [result])
    if shape.taps == 1:
        return result
    spec = sums.WindowSpec(
        images=shape.images,
        image=source.height * source.width,
        width=source.width,
        rows=shape.output_size[0],
        stride=shape.strides[0],
        window=shape.window,
        dilation=shape.dilation,
        vectors=_row_vectors(shape, source),
        covered=ceil_div(source.origin + shape.reach, CHUNK),
    )
    windows = Buffer(spec.images * spec.rows * spec.vectors * VECTOR)
    program.launch(Kernel(sums.window_sums, spec), [result], [windows])
    return windows


def starts(shape: Geometry, blocks: Blocks, source: Source) -> np.ndarray | None:
    """For each group of outputs, its first input pixel and its first sum.

    None if both are the number of the group's own first pixel.
    """
    image, y, x = np.ogrid[
        : shape.images,
        : shape.output_size[0] : shape.pool[0],
        : shape.output_size[1] : blocks.pixels * shape.pool[1],
    ]
    column = source.origin + x * shape.strides[1]
    pixel = (image * source.height + y * shape.strides[0]) * source.width + column
    row = (image * shape.output_size[0] + y) * _row_vectors(shape, source) * CHUNK
    table = np.stack([pixel, pixel if shape.taps == 1 else row + column], -1).reshape(-1, 2)
    own = np.arange(len(table))[:, None] * blocks.pixels
    return None if (table == own).all() else table.astype(np.int32)


def pooled(shape: Geometry, source: Source) -> tuple[tuple[int, int], ...]:
    """For each window that one output is the largest of, how far on its pixel and its sum are."""
    down, across = shape.strides[0] * source.width, shape.strides[1]
    below = down if shape.taps == 1 else _row_vectors(shape, source) * CHUNK
    return tuple((y * down + x * across, y * below + x * across) for y, x in np.ndindex(shape.pool))


def _row_vectors(shape: Geometry, source: Source) -> int:
    """The vectors of sums for a row: one sum for each column at which a window may start."""
    return ceil_div(source.origin + (shape.output_size[1] - 1) * shape.strides[1] + 1, CHUNK)
