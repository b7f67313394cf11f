"""Looks a tile's outputs up in their table among the products of the next tile.

A look-up takes the permute unit for six to eight packets. The epilogue needs that unit itself, and
ends with nothing else to do, but products leave it idle.
"""

from collections.abc import Callable, Iterator

from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.epilogue import (
    EpilogueBuffers,
    OutputTile,
    ReadAccumulator,
    Requantized,
    Requantizer,
)


class LateTable:
    """What a loop over tiles carries. ``outputs`` says where the tile at some span is stored.

    The first tile has none before it. It stores zeros' entries in its own place, and the next tile
    replaces them.
    """

    def __init__(
        self,
        b: Builder,
        epilogue: Requantized,
        buffers: EpilogueBuffers,
        outputs: Callable[[Expr], OutputTile],
        first_span: Expr,
    ) -> None:
        self._b, self._epilogue, self._buffers, self._outputs = b, epilogue, buffers, outputs
        self._span = b.cell(first_span)
        self._waiting = [b.cell(b.splat(0)) for _ in outputs(first_span).vectors]

    @property
    def vectors(self) -> int:
        return len(self._waiting)

    def store_waiting(self) -> Iterator[None]:
        """The steps of ``SideWork`` that finish the tile before, a vector in each."""
        tile = self._outputs(self._span.get())
        store = self._steps(tile).storer(self._buffers, tile, shifter=True)
        for vector, cell in zip(tile.vectors, self._waiting, strict=True):
            store(vector, cell.get())
            yield

    def keep(self, span: Expr, read: ReadAccumulator) -> None:
        """Requantize the tile at that span, and have its bytes wait."""
        tile = self._outputs(span)
        for vector, value in self._steps(tile).narrowed(tile, read):
            self._waiting[tile.vectors.index(vector)].set(value)
        self._span.set(span)

    def _steps(self, tile: OutputTile) -> Requantizer:
        buffer = self._buffers.constants
        return Requantizer(self._b, self._epilogue, buffer, tile.block, tile.chunks)
