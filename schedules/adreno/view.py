"""A kernel's access to a tensor, by texels or by elements, whichever layout it has."""

import functools
import math
from collections.abc import Callable, Sequence

from tvm import tirx

from tvm_qcom.schedules.adreno.builder import (
    Expr,
    KernelBuilder,
    builtin,
    lane,
    lane_at,
    lanes,
    macro,
    splat,
    texel,
    within,
)
from tvm_qcom.schedules.adreno.layout import LANES, Extent, Layout, Shape, Texels
from tvm_qcom.schedules.program import Buffer


def unravel(k: KernelBuilder, index: Expr, shape: Shape) -> list[Expr]:
    """The position of a row-major index along each axis."""
    position = []
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            position.append(tirx.const(0))
        elif math.prod(shape[:axis]) == 1:
            position.append(index)
        else:
            index, rest = k.divide(index, shape[axis])
            position.append(rest)
    return position[::-1]


def ravel(k: KernelBuilder, position: Sequence[Expr], shape: Shape) -> Expr:
    """The row-major index of a position. Axes of size one are broadcast."""
    index = None
    for at, size in zip(position, shape, strict=True):
        if size > 1:
            index = at if index is None else index * k.size(size) + at
    return tirx.const(0) if index is None else index


def broadcast_row(k: KernelBuilder, row: Expr, result: Shape, operand: Shape) -> Expr:
    """The row of an operand that is broadcast to a row of the result."""
    rows = Extent.of(operand).rows
    if rows in (1, Extent.of(result).rows):
        return row if rows > 1 else tirx.const(0)
    return ravel(k, unravel(k, row, result[:-2])[len(result) - len(operand) :], operand[:-2])


def masked(
    k: KernelBuilder,
    extent: Extent,
    slices: Expr,
    slice_index: Expr,
    value: Expr,
    fill: float = 0.0,
) -> Expr:
    """A slice's value, with ``fill`` in the lanes past the last channel."""
    used = extent.channels % LANES
    if not used:
        return value
    values, full = lanes(k.let(value)), slice_index + 1 < slices
    values[used:] = [tirx.Select(full, v, tirx.const(fill, "float32")) for v in values[used:]]
    return k.let(texel(values))


class View:
    """A tensor in one buffer. Values are float32, however they are stored.

    A texel is named by its ``row``, its ``x`` and its ``slice_index``, as in ``layout.Extent``.
    """

    def __init__(self, k: KernelBuilder, buffer: Buffer, layout: Layout, shape: Shape) -> None:
        self.k, self.layout, self.shape, self.extent = k, layout, shape, Extent.of(shape)
        self._pointer = k.memory(buffer, layout)
        self.width, self.slices = k.sizes(self.extent.width, self.extent.slices)
        self.levels = layout.levels if isinstance(layout, Texels) else None
        self.scale = self.levels.scales[0] if self.levels else 1.0
        """What a fetched value must be multiplied by."""
        if self.levels:
            self._zero_point = k.number(self.levels.zero_points[0])
        if not isinstance(layout, Texels):
            self._channels = k.size(self.extent.channels)
            self._flat = tirx.decl_buffer((2**31 - 1,), layout.dtype, "plain", layout=None)
            k.emit(tirx.DeclBuffer(self._flat, data=self._pointer))

    def _access(self, dtype: str, how: str, *args: Expr) -> Expr:
        """One of the macros of ``codegen/opencl/texels.py``."""
        return macro(dtype, f"{self._pointer.name}_{how}", *args)

    @property
    def zeros(self) -> Expr:
        """The column of zeros."""
        return self._access("int32", "zeros")

    @functools.cached_property
    def _step(self) -> Expr:
        return splat(self.k.number(self.scale))

    @functools.cached_property
    def _steps_per_unit(self) -> Expr:
        return splat(self.k.number(1 / self.scale))

    def column(self, x: Expr) -> Expr:
        """``x`` if it is inside the image, else the column of zeros."""
        x = self.k.let(x, "x")
        return self.k.let(tirx.Select(within(x, self.width), x, self.zeros), "x")

    def fetch(self, x: Expr, y: Expr, dtype: str = "float32") -> Expr:
        """The texel at image coordinates, in the given type, and in units of ``scale``."""
        if self.levels:
            return self.k.let(self._access("float32x4", "read_levels", x, y, self._zero_point), "t")
        how = "read" if dtype == "float32" else "read_summand"
        return self.k.let(self._access(f"{dtype}x{LANES}", how, x, y), "t")

    def fetcher(self, y: Expr, dtype: str = "float32") -> Callable[[Expr], Expr]:
        """Fetches along one row of the image, each column's variable only once."""
        fetched: dict[int, Expr] = {}

        def fetch(column: Expr) -> Expr:
            if id(column) not in fetched:
                fetched[id(column)] = self.fetch(column, y, dtype)
            return fetched[id(column)]

        return fetch

    def fetch_word(self, x: Expr, y: Expr) -> Expr:
        """On a device with dot products: the four bytes of a texel of levels."""
        return self._access("uint32", "read_word", x, y)

    def fetch_words(self, x: Expr, y: Expr) -> Expr:
        """A texel of words. Of weights ``in_words``, on a device with dot products, that is the
        bytes of four texels from ``4 * x`` on.
        """
        return self._access("uint32x4", "read_words", x, y)

    def item(self, index: Expr, dtype: str = "float32") -> Expr:
        """An element of a plain buffer, by its row-major index."""
        if self.layout.dtype == "float16":
            return tirx.call_pure_extern("float32", "vload_half", index, self._pointer)
        return tirx.BufferLoad(self._flat, [index]).astype(dtype)

    def set_item(self, index: Expr, value: Expr) -> None:
        if self.layout.dtype == "float16":
            self.k.call("vstore_half", value, index, self._pointer)
        else:
            self.k.emit(tirx.BufferStore(self._flat, value.astype(self.layout.dtype), [index]))

    def _start(self, row: Expr, x: Expr, slice_index: Expr) -> Expr:
        return self.k.let((row * self.width + x) * self._channels + slice_index * LANES, "at")

    def _has_whole_texels(self) -> bool:
        return self.layout.dtype == "float32" and self.extent.channels % LANES == 0

    def masked(self, slice_index: Expr, value: Expr, fill: float = 0.0) -> Expr:
        return masked(self.k, self.extent, self.slices, slice_index, value, fill)

    def read(self, row: Expr, x: Expr, slice_index: Expr) -> Expr:
        """The four channels of one slice."""
        if isinstance(self.layout, Texels):
            value = self.fetch(x, row * self.slices + slice_index)
            return value * self._step if self.levels else value
        start = self._start(row, x, slice_index)
        if self._has_whole_texels():
            return self.k.let(macro("float32x4", "load_texel", start >> 2, self._pointer), "t")
        if self.layout.dtype == "float16" and self.extent.channels % LANES == 0:
            return self.k.let(macro("float32x4", "vload_half4", start >> 2, self._pointer), "t")
        return self.masked(slice_index, self._items(start, slice_index, "float32"))

    def read_integers(self, row: Expr, x: Expr, slice_index: Expr) -> Expr:
        """A slice of a plain buffer as int32. The lanes past the last channel repeat it."""
        return self._items(self._start(row, x, slice_index), slice_index, "int32")

    def _items(self, start: Expr, slice_index: Expr, dtype: str) -> Expr:
        last = self._channels - 1 - slice_index * LANES
        values = [self.item(start + tirx.min(i, last), dtype) for i in range(LANES)]
        return self.k.let(texel(values), "t")

    def write(self, row: Expr, x: Expr, slice_index: Expr, value: Expr) -> None:
        if isinstance(self.layout, Texels):
            y, value = row * self.slices + slice_index, self.masked(slice_index, value)
            if self.levels:
                steps = builtin("rint", value * self._steps_per_unit)
                self.k.call(f"{self._pointer.name}_write_levels", x, y, steps, self._zero_point)
            else:
                self.k.call(f"{self._pointer.name}_write", x, y, value)
            return
        start, value = self._start(row, x, slice_index), self.k.let(value)
        if self._has_whole_texels():
            self.k.call("store_texel", value, start >> 2, self._pointer)
            return
        for i in range(LANES):
            with self.k.when(slice_index * LANES + i < self._channels):
                self.set_item(start + i, lane(value, i))

    def _pixel(self, position: Sequence[Expr]) -> tuple[Expr, Expr]:
        x = position[-2] if len(position) > 1 else tirx.const(0)
        return ravel(self.k, position[:-2], self.shape[:-2]), x

    def texel_at(self, position: Sequence[Expr]) -> Expr:
        """The texel that starts at a position, whose channel is a multiple of four."""
        return self.read(*self._pixel(position), position[-1] >> 2)

    def element_at(self, position: Sequence[Expr]) -> Expr:
        if not isinstance(self.layout, Texels):
            return self.item(ravel(self.k, position, self.shape))
        channel = self.k.let(position[-1], "c")
        return lane_at(self.read(*self._pixel(position), channel >> 2), channel)

    def each_texel(self) -> tuple[Expr, Expr, Expr]:
        """Launch a work-item for each texel, and give its row, x and slice."""
        x, slice_index, row = self.k.grid(self.extent.width, self.extent.slices, self.extent.rows)
        return row, x, slice_index

    def position(self, row: Expr, x: Expr, channel: Expr) -> list[Expr]:
        """The index along each axis."""
        full = [*unravel(self.k, row, self.shape[:-2]), x, channel]
        return full[len(full) - len(self.shape) :]
