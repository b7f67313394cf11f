"""Fills a vector with pieces from anywhere in a buffer."""

from collections.abc import Sequence
from typing import Any

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import accumulate

_UNROLL = 16


def collect(b: Builder, source: Any, offsets: Any, first: Expr, count: int, nbytes: int) -> Expr:
    """A vector that starts with ``count`` pieces of ``nbytes``, which is at most half a vector.

    Their byte offsets are words in the buffer ``offsets``, from word number ``first``. Each piece
    is an unaligned load, and a ``valign`` that shifts it in at the top. Both need the permute unit,
    so that takes two packets.
    """

    def shift_in(i: Expr, collected: Sequence[Expr]) -> list[Expr]:
        piece = b.load(source, b.load(offsets, (first + i) * 4, "int32"))
        return [b.valignb(piece, collected[0], nbytes)]

    (pieces,) = accumulate(b, count, [b.splat(0)], shift_in, _UNROLL)
    unused = VECTOR - count * nbytes
    return b.vror(pieces, unused) if unused else pieces
