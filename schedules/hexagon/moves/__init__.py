"""Copies that rearrange bytes: the common part of layout changes and all ops that move data."""

from collections.abc import Iterable, Sequence

from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.layout import Layout
from tvm_qcom.schedules.hexagon.moves import strided, tiles
from tvm_qcom.schedules.hexagon.moves.axes import Axis, offsets, simplify
from tvm_qcom.schedules.hexagon.moves.plan import plan
from tvm_qcom.schedules.hexagon.moves.strided import RunTimeIndices
from tvm_qcom.schedules.program import Buffer, Program
from tvm_qcom.schedules.sizes import ceil_div, round_up, strides

__all__ = ["Axis", "RunTimeIndices", "between", "copy", "fill", "offsets", "simplify", "transpose"]


def between(source: Sequence[int], result: Sequence[int], itemsize: int) -> list[Axis]:
    """An axis for each of two row-major shapes' axes, then one for an item's bytes.

    Padding that both have is copied too, which lets axes merge.
    """
    steps = zip(strides(source, itemsize), strides(result, itemsize), strict=True)
    sizes = map(min, source, result)
    return [*(Axis(n, *pair) for n, pair in zip(sizes, steps, strict=True)), Axis(itemsize, 1, 1)]


def copy(
    program: Program[Layout],
    source: Buffer,
    result: Buffer,
    axes: Iterable[Axis],
    *,
    read: int = 0,
    write: int = 0,
    indices: RunTimeIndices | None = None,
) -> None:
    """Launch a move from the offset ``read`` to ``write``. It changes no other byte."""
    simple, start = simplify(axes)
    if all(axis.size for axis in simple):
        strided.launch(program, plan(simple, read + start, write), source, result, indices)


def fill(program: Program[Layout], vector: Buffer, result: Buffer) -> None:
    """Launch a move that repeats one vector all over the result."""
    copy(
        program,
        vector,
        result,
        [Axis(VECTOR, 1, 1), Axis(ceil_div(result.nbytes, VECTOR), 0, VECTOR)],
    )


def transpose(
    program: Program[Layout], source: Buffer, result: Buffer, axes: Iterable[Axis]
) -> None:
    """Like ``copy``, for a move that fills the result and may change the contiguous axis."""
    simple, _ = simplify(axes)
    # The bytes that stay together are one item. The source's contiguous axis has the columns.
    has_item_axis = bool(simple) and simple[0].source == simple[0].result == 1
    item, rest = (simple[:1], simple[1:]) if has_item_axis else ((), simple)
    itemsize = item[0].size if item else 1
    columns = next((axis for axis in rest[1:] if axis.source == itemsize), None)
    if columns is None or (VECTOR // 2) % itemsize or not result.nbytes:
        copy(program, source, result, simple)
        return

    # The tiled transpose pads its result to whole tiles, so a second move may have to follow.
    rows, batch = rest[0], [axis for axis in rest[1:] if axis is not columns]
    tiling = tiles.tiling(itemsize, rows, columns, batch)
    steps = zip((rows, columns, *batch), tiles.result_strides(tiling, batch), strict=True)
    unpad, _ = simplify([*item, *(axis._replace(source=step) for axis, step in steps)])
    fits = tiling.nbytes <= round_up(result.nbytes, VECTOR)
    needs_unpad = not fits or any(axis.source != axis.result for axis in unpad)
    tiled_packets = tiling.packets + (plan(unpad, 0, 0).packets if needs_unpad else 0)
    if plan(simple, 0, 0).packets < tiled_packets:
        copy(program, source, result, simple)
    elif needs_unpad:
        padded = Buffer(tiling.nbytes)
        tiles.launch(program, tiling, batch, source, padded)
        copy(program, padded, result, unpad)
    else:
        tiles.launch(program, tiling, batch, source, result)
