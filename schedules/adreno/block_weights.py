"""Block-quantized weights on the GPU: one packing, for every tile and for the embedding lookup.

Each of the weights' arrays is an image of its own, transposed: ``x`` is a slice of four outputs,
one in each lane, and ``y`` runs along the inputs. So neighbouring work-items read neighbouring
texels.

integers  Codes, and each block's factor or zero point, are packed into 32-bit words, the first in
          the lowest bits. A width that does not divide 32 is cut into *planes* that do: 5 bits are
          an image of nibbles and one of single bits. No bit is wasted.
floats    They keep their type. Adreno reads a subnormal half as zero, and a K-quant's scales often
          are subnormal, so an image of halves that has any is stored times 1024.
"""

import weakref
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_qcom.graph.block_weights import BlockValues, BlockWeights
from tvm_qcom.schedules.adreno.builder import Expr, macro, splat
from tvm_qcom.schedules.adreno.layout import LANES, Extent, Texels
from tvm_qcom.schedules.adreno.program import TensorKernel
from tvm_qcom.schedules.adreno.view import View
from tvm_qcom.schedules.program import Buffer, Space

WORD_BITS = 32
"""Rows of integers are padded to a multiple of so many, which fill whole words in every plane."""
_PLANE_WIDTHS = (8, 4, 2, 1)
_HALF = np.finfo(np.float16)
_SUBNORMAL_LIFT = float(_HALF.smallest_normal / _HALF.smallest_subnormal)


class _Integers(NamedTuple):
    """Each is ``least`` plus its bits. ``planes`` has an image for each width, low bits first."""

    planes: dict[int, Buffer]
    least: int = 0


class _Floats(NamedTuple):
    """Each is ``unit`` times what the image holds."""

    image: Buffer
    unit: float = 1.0


class _Values(NamedTuple):
    """A ``BlockValues``, in which ``group`` blocks share a float."""

    floats: _Floats
    factors: _Integers | None
    group: int


class _Packed(NamedTuple):
    codes: _Integers
    scales: _Values
    zero_points: int | _Integers | _Floats
    offsets: _Values | None


def _image(matrix: np.ndarray) -> Buffer:
    """[outputs, columns] as an image with a row for each column."""
    padded = np.pad(matrix, ((0, -len(matrix) % LANES), (0, 0)))
    data = np.ascontiguousarray(padded.T).reshape(matrix.shape[1], -1, LANES)
    layout = Texels(Extent(*data.shape), data.dtype.name, has_zeros=False)
    return Buffer(data.nbytes, layout, data, space=Space.CONSTANT)


def _pack_integers(values: np.ndarray, bits: int, least: int = 0) -> _Integers:
    """``values`` are uint8, and below ``2**bits``."""
    values = np.pad(values, ((0, 0), (0, -values.shape[1] % WORD_BITS)))
    planes, lowest_bit = {}, 0
    for width in (width for width in _PLANE_WIDTHS if bits & width):
        per_byte = 8 // width
        packed = np.zeros((len(values), values.shape[1] // per_byte), np.uint8)
        for i in range(per_byte):
            packed |= (values[:, i::per_byte] >> lowest_bit & (2**width - 1)) << (i * width)
        planes[width] = _image(packed.view("<u4"))
        lowest_bit += width
    return _Integers(planes, least)


def _pack_small_integers(values: np.ndarray) -> _Integers:
    """One for each block, as nibbles if they fit, and else as bytes."""
    least = -128 if values.min() < 0 else 0
    unsigned = (values.astype(np.int16) - least).astype(np.uint8)
    return _pack_integers(unsigned, 4 if unsigned.max() < 2**4 else 8, least)


def _pack_floats(values: np.ndarray) -> _Floats:
    sizes = np.abs(values.astype(np.float32))
    if values.dtype != np.float16 or not ((sizes > 0) & (sizes < _HALF.smallest_normal)).any():
        return _Floats(_image(values))
    lifted = values.astype(np.float32) * _SUBNORMAL_LIFT
    fits = sizes.max() * _SUBNORMAL_LIFT <= _HALF.max
    return _Floats(_image(lifted.astype(np.float16) if fits else lifted), 1 / _SUBNORMAL_LIFT)


def _pack_values(values: BlockValues) -> _Values:
    factors = None if values.factors is None else _pack_small_integers(values.factors)
    return _Values(_pack_floats(values.floats), factors, values.group)


def _pack_zero_points(zeros: int | np.ndarray) -> int | _Integers | _Floats:
    if not isinstance(zeros, np.ndarray):
        return int(zeros)
    return _pack_small_integers(zeros) if zeros.dtype == np.uint8 else _pack_floats(zeros)


_packings = weakref.WeakKeyDictionary[BlockWeights, _Packed]()


def _packed(weights: BlockWeights) -> _Packed:
    """Every node that has these weights gets the same buffers."""
    if weights not in _packings:
        _packings[weights] = _Packed(
            _pack_integers(weights.codes, weights.bits),
            _pack_values(weights.scales),
            _pack_zero_points(weights.zero_points),
            _pack_values(weights.offsets) if weights.offsets else None,
        )
    return _packings[weights]


class Block(NamedTuple):
    """For a slice of outputs: a weight is ``scale * (code - zero_point) + offset``."""

    scale: Expr
    zero_point: Expr
    offset: Expr | None


class BlockReader:
    """Gives a kernel texels of floats, each of one input and a slice of outputs."""

    def __init__(self, k: TensorKernel, weights: BlockWeights) -> None:
        self._k, self._weights, self._packed = k, weights, _packed(weights)
        self._views: dict[Buffer, View] = {}

    def codes(self, slice_index: Expr, first: Expr, count: int) -> list[Expr]:
        """Those of ``count`` inputs from ``first`` on, which is a multiple of that power of two."""
        return self._integers(self._packed.codes, slice_index, first, count)

    def block_at(self, slice_index: Expr, input_index: Expr) -> Block:
        """The block that an input is in."""
        k, (_, scales, zeros, offsets) = self._k, self._packed
        is_one_block = self._weights.blocks == 1
        block = tirx.const(0) if is_one_block else k.divide(input_index, self._weights.block)[0]
        if isinstance(zeros, int):
            zero_point = splat(k.number(zeros))
        elif isinstance(zeros, _Floats):
            zero_point = self._float(zeros, slice_index, block)
        else:
            (zero_point,) = self._integers(zeros, slice_index, block, 1)
        offset = self._value(offsets, slice_index, block) if offsets else None
        return Block(self._value(scales, slice_index, block), zero_point, offset)

    def _view(self, image: Buffer) -> View:
        if image not in self._views:
            self._views[image] = View(self._k, image, image.layout, image.layout.extent)
        return self._views[image]

    def _value(self, values: _Values, slice_index: Expr, block: Expr) -> Expr:
        if values.factors is None:
            return self._float(values.floats, slice_index, block)
        group, _ = self._k.divide(block, values.group)
        (factor,) = self._integers(values.factors, slice_index, block, 1)
        return self._k.let(self._float(values.floats, slice_index, group) * factor)

    def _float(self, floats: _Floats, slice_index: Expr, index: Expr) -> Expr:
        stored = self._view(floats.image).fetch(slice_index, index)
        return self._k.let(stored * splat(self._k.number(floats.unit)))

    def _integers(self, integers: _Integers, slice_index: Expr, first: Expr, count: int) -> list:
        k, lowest_bit = self._k, 0
        totals: list[Expr] = []
        for width, image in integers.planes.items():
            per_word, view = WORD_BITS // width, self._view(image)
            y, place = k.divide(first, per_word)
            rows = range(max(count // per_word, 1))
            words = [k.let(view.fetch_words(slice_index, y + row), "w") for row in rows]
            if count < per_word:
                words = [k.let(macro("uint32x4", "bits_from", words[0], place * width), "w")]
            fields = [
                macro("uint32x4", "field", words[i // per_word], i % per_word, width, lowest_bit)
                for i in range(count)
            ]
            totals = [a | b for a, b in zip(totals, fields, strict=True)] if totals else fields
            lowest_bit += width
        floats = [total.astype("float32x4") for total in totals]
        return [value + splat(integers.least) for value in floats] if integers.least else floats
