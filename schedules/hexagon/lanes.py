"""Steps on the lanes of a few vectors, which several kernels share."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from tvm_qcom.graph.fixed_point import limits
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.sizes import ceil_div

SUFFIX = {"bool": "ub", "uint8": "ub", "int8": "b", "uint16": "uh", "int16": "h", "int32": "w"}
"""What instructions such as ``vmax`` call each type."""
TABLE_PART = 32
"""The entries of a table that one ``vlut32`` matches."""


def power_of_two(value: int) -> int:
    """The least one that is not below the value."""
    return 1 << (value - 1).bit_length()


def shuffle(b: Builder, vectors: Sequence[Expr], nbytes: int) -> list[Expr]:
    """Take ``nbytes`` from each of 1, 2, 4, ... vectors in turn."""
    half = len(vectors) // 2
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [vector for pair in pairs for vector in b.interleave(*pair, nbytes)]
    return list(vectors)


def deal(b: Builder, vectors: Sequence[Expr], nbytes: int) -> list[Expr]:
    """Undo ``shuffle``."""
    for _ in range(len(vectors).bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        evens, odds = zip(*(b.deinterleave(*pair, nbytes) for pair in pairs), strict=True)
        vectors = [*evens, *odds]
    return list(vectors)


def unsigned_bytes(b: Builder, x: Expr, is_signed: bool) -> Expr:
    """Each byte's distance from its type's least value."""
    return b.vxor(x, b.splat(0x80, "uint8")) if is_signed else x


def look_up(
    b: Builder, indices: Expr, table: Sequence[Expr], entries: int = 256, *, shifter: bool = True
) -> Expr:
    """Bytes from a table of one or two vectors, at a packet for each 32 of its first entries.

    The instruction that also merges those parts takes the ``shifter``. A kernel that is short of
    that unit has any other merge them.
    """
    found = b.vlutvvbi(indices, table[0], 0)
    for part in range(1, min(4 * len(table), ceil_div(entries, TABLE_PART))):
        if shifter:
            found = b.vlutvvb_oracci(found, indices, table[part // 4], part)
        else:
            found = b.vor(found, b.vlutvvbi(indices, table[part // 4], part))
    return found


def pack_table(entries: np.ndarray) -> np.ndarray:
    """256 entries of any size as tables for ``look_up``, one for each of an entry's bytes."""
    planes = np.ascontiguousarray(entries).view(np.uint8).reshape(256, -1).T
    return planes.reshape(-1, 2, VECTOR // 2).transpose(0, 2, 1).reshape(-1, VECTOR)


def look_up_wide(b: Builder, indices: Expr, table: Sequence[Expr]) -> list[Expr]:
    """128 whole entries from what ``pack_table`` made."""
    return shuffle(b, [look_up(b, indices, table[i : i + 2]) for i in range(0, len(table), 2)], 1)


def load_vectors(b: Builder, buffer: tirx.Buffer, count: int, first: Expr = 0) -> list[Expr]:
    return [b.load(buffer, (first + i) * VECTOR) for i in range(count)]


def resize_items(b: Builder, vectors: Sequence[Expr], dtype: str, itemsize: int) -> list[Expr]:
    """Integers at another size, as C converts them."""
    size = np.dtype(dtype).itemsize
    if itemsize <= size:
        ratio = size // itemsize
        return [deal(b, vectors[i : i + ratio], itemsize)[0] for i in range(0, len(vectors), ratio)]
    widened, zero = [], b.splat(0)
    for vector in vectors:
        sign = zero
        if dtype.startswith("int"):
            sign = b.vandqrt(getattr(b, f"vgt{SUFFIX[dtype]}")(zero, vector), -1)
        widened += shuffle(b, [vector, *[sign] * (itemsize // size - 1)], size)
    return widened


def reduce_lanes(
    b: Builder, combine: Callable[[Expr, Expr], Expr], vector: Expr, period: int
) -> Expr:
    """Combine all the lanes that are a multiple of ``period`` bytes apart, into each of them."""
    while period < VECTOR:
        vector, period = combine(vector, b.vror(vector, period)), period * 2
    return vector


def accumulate(
    b: Builder,
    count: int,
    state: Sequence[Expr],
    step: Callable[[Expr, Sequence[Expr]], Sequence[Expr]],
    unroll: int = 4,
) -> Sequence[Expr]:
    """``state = step(i, state)`` for ``count`` values of ``i``."""
    looped = count // unroll * unroll if count >= 2 * unroll else 0
    if looped:
        cells = [b.cell(value) for value in state]
        with b.loop(looped // unroll) as i:
            state = [cell.get() for cell in cells]
            for j in range(unroll):
                state = step(i * unroll + j, state)
            for cell, value in zip(cells, state, strict=True):
                cell.set(value)
        state = [cell.get() for cell in cells]
    for i in range(looped, count):
        state = step(i, state)
    return state


def extreme(b: Builder, fn: str, dtype: str, first: Expr, second: Expr) -> Expr:
    """The "max" or "min" of each lane."""
    return getattr(b, f"v{fn}{SUFFIX[dtype]}")(first, second)


def splat_items(b: Builder, value: Expr, itemsize: int) -> Expr:
    """A vector with a scalar's low bytes in every item of 1, 2 or 4 bytes."""
    return getattr(b, "lvsplat" + {1: "b", 2: "h", 4: "w"}[itemsize])(value)


def worst(b: Builder, fn: str, dtype: str) -> Expr:
    """The 8-bit or 16-bit value that changes no "max" or "min"."""
    return splat_items(b, int(limits(dtype)[fn == "min"]), np.dtype(dtype).itemsize)


def dot(b: Builder, signed: bool, inputs: Expr, weights: Expr, total: Expr = None) -> Expr:
    """In each lane, four inputs times four unsigned weights, added to any ``total``."""
    if signed:
        begin, add, operands = b.vrmpybusv, b.vrmpybusv_acc, (weights, inputs)
    else:
        begin, add, operands = b.vrmpyubv, b.vrmpyubv_acc, (inputs, weights)
    return begin(*operands) if total is None else add(total, *operands)


def high_multiply(b: Builder, x: Expr, y: Expr) -> Expr:
    """The rounded product of two Q31 numbers."""
    return b.vmpyowh_rnd_sacc(b.vmpyewuh(x, y), x, y)
