"""The kernel of 8-bit convolutions and matmuls: the loops of a plan, around a ``tile``."""

import contextlib
from collections.abc import Iterator

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.late_table import LateTable
from tvm_qcom.schedules.hexagon.conv.spec import ConvSpec, Operand, Sharing
from tvm_qcom.schedules.hexagon.conv.tile import Block, Operands, SideWork, Tile, span_start
from tvm_qcom.schedules.hexagon.epilogue import OutputTile, Requantized
from tvm_qcom.schedules.hexagon.panels.walk import Patch, Walk, divide
from tvm_qcom.schedules.hexagon.prefetch import LONGEST_STRIDE
from tvm_qcom.schedules.hexagon.vectors import Vectors
from tvm_qcom.schedules.sizes import ceil_div, round_up

_STAGED_IN_A_TURN = 16
"""Vectors. One base address reaches so many."""
_LEAST_TILES_FOR_LATE_TABLE = 4
"""The last tile's look-ups then run alone, which costs about what three other tiles save."""


def conv(spec: tuple[ConvSpec, Sharing]) -> tirx.PrimFunc:
    return _ConvKernel(*spec).build()


class _ConvKernel:
    def __init__(self, spec: ConvSpec, sharing: Sharing) -> None:
        self.spec, self.sharing, self.plan = spec, sharing, sharing.plan
        self.blocking, self.b = spec.blocking, Builder(ordered=True)
        names = [operand.name.lower() for operand in spec.operands]
        *buffers, result = self.b.buffers(*names, "result")
        self.operands = Operands(dict(zip(spec.operands, buffers, strict=True)), result)
        workspace = self.b.buffers("workspace")[0] if self.plan.workspace_bytes else None
        weights = self.operands.buffers[Operand.WEIGHTS]
        prefetch = Operand.WEIGHTS in sharing.prefetched
        self.walk = Walk(self.b, self.plan, weights, workspace, prefetch=prefetch)

    def build(self) -> tirx.PrimFunc:
        spec, b, blocking = self.spec, self.b, self.blocking
        for operand, nbytes in self.sharing.prefetched_first:
            b.prefetch(self.operands.buffers[operand], 0, nbytes)
        with self.walk.patches() as patch:
            operands = self._fetch_inputs(patch)
            with self.walk.blocks(patch) as number:
                if self._last_block_differs():
                    with b.when(number < blocking.blocks - 1):
                        self._block(patch, operands, number, blocking.chunks)
                    with b.otherwise():
                        self._block(patch, operands, blocking.blocks - 1, blocking.last_chunks)
                else:
                    self._block(patch, operands, number, blocking.chunks)
        if spec.prefetch:  # Into L1: further along the loop or, without a loop, in the next tile.
            next_tile = spec.tile * blocking.span_pixels * spec.stride * spec.pitch
            b.look_ahead(VECTOR if spec.input_loops.loops else next_tile)
        return b.finish()

    def _last_block_differs(self) -> bool:
        """Whether it needs code of its own, because it is shorter or ends within a vector."""
        blocking = self.blocking
        ends_in_vector = blocking.tight and blocking.span_bytes % VECTOR > 0
        return blocking.blocks > 1 and (blocking.last_chunks < blocking.chunks or ends_in_vector)

    def _block(self, patch: Patch, operands: Operands, number: Expr, chunks: int) -> None:
        """Compute one block of channels for the patch's tiles."""
        block = Block(number, self.b.let(patch.matrix * self.blocking.blocks + number), chunks)
        self.walk.compute(patch, number, lambda: self._tiles(patch, operands, block))

    @contextlib.contextmanager
    def _tiles(self, patch: Patch, operands: Operands, block: Block) -> Iterator[tuple[Expr, Tile]]:
        """The loop over a patch's tiles, each with its number among them."""
        spec, b = self.spec, self.b
        # Each tile works out the next one's span and barrier, in the idle slots at its own end.
        next_span = b.cell(self._step_back(patch.first_tile * spec.tile))
        b.set_barrier(-1 - patch.first_tile)  # A counter that is known to be 0 would hide nothing.
        next_barrier = b.cell(b.barrier)
        late = self._late_table(patch, operands, block, next_span.get())
        with b.loop(patch.tiles) as index:
            span, b.barrier = next_span.get(), next_barrier.get()
            first_span = b.let(b.opaque(patch.matrix * self.blocking.spans + span))
            yield index, Tile(b, spec, operands, first_span, block, late)
            next_span.set(self._step_back(span + spec.tile))
            b.set_barrier(span)
            next_barrier.set(b.barrier)
        if late:
            SideWork(late.store_waiting()).emit_all_that_remain()

    def _late_table(
        self, patch: Patch, operands: Operands, block: Block, span: Expr
    ) -> LateTable | None:
        """If the epilogue has a table, and enough tiles have unrolled products to hide it."""
        spec, b = self.spec, self.b
        if not isinstance(spec.epilogue, Requantized) or not spec.epilogue.table_entries:
            return None
        if spec.input_loops.loops or self.plan.share_tiles < _LEAST_TILES_FOR_LATE_TABLE:
            return None

        def outputs(first_span: Expr) -> OutputTile:
            return Tile(b, spec, operands, first_span, block).outputs()

        first_span = b.let(patch.matrix * self.blocking.spans + span)
        return LateTable(b, spec.epilogue, operands.of_epilogue, outputs, first_span)

    def _step_back(self, span: Expr) -> Expr:
        """The last tile steps back to end with the last span, so no tile is partial."""
        return self.b.clamp(span, None, self.blocking.spans - self.spec.tile)

    # Bringing inputs in

    def _fetch_inputs(self, patch: Patch) -> Operands:
        """Stage or prefetch what the patch reads, and say where its tiles find that."""
        spec, b, sharing, operands = self.spec, self.b, self.sharing, self.operands
        if Operand.RESIDUAL in sharing.prefetched:
            self._prefetch_residual(patch)
        if not sharing.is_staged and Operand.SOURCE not in sharing.prefetched:
            return operands
        span = patch.matrix * self.blocking.spans + self._step_back(patch.first_tile * spec.tile)
        first, _ = divide(b, span_start(b, spec, operands, span) * spec.pitch, VECTOR)
        first = b.clamp(first, None, sharing.source_vectors - sharing.input_vectors)
        source = operands.buffers[Operand.SOURCE]
        if not sharing.is_staged:
            with self.walk.when_share_starts(patch):
                b.prefetch(source, first * VECTOR, sharing.input_vectors * VECTOR)
            return operands
        staged = b.scratch(round_up(sharing.input_vectors, _STAGED_IN_A_TURN) * VECTOR, vtcm=False)
        with self.walk.when_share_starts(patch):
            self._stage(source, first, staged)
        buffers = {**operands.buffers, Operand.SOURCE: staged}
        return Operands(buffers, operands.result, shift=first * -VECTOR)

    def _stage(self, source: tirx.Buffer, first: Expr, staged: tirx.Buffer) -> None:
        b = self.b
        with b.loop(ceil_div(self.sharing.input_vectors, _STAGED_IN_A_TURN)) as turn:
            b.set_barrier(turn)
            offset = turn * _STAGED_IN_A_TURN
            original, copy = Vectors(b, source, first + offset), Vectors(b, staged, offset)
            for i in range(_STAGED_IN_A_TURN):
                copy[i] = original[i]

    def _prefetch_residual(self, patch: Patch) -> None:
        """Ask for the panel's channels, in each span of the share."""
        spec, b, plan, blocking = self.spec, self.b, self.plan, self.blocking
        residual, stride = self.operands.buffers[Operand.RESIDUAL], blocking.span_bytes
        spans = min(plan.share_tiles * spec.tile, blocking.spans)
        start = b.clamp(patch.first_tile * spec.tile, None, blocking.spans - spans) * stride
        if plan.panels == 1:
            b.prefetch(residual, start, spans * stride)
        elif max(stride, spans) <= LONGEST_STRIDE:
            width = min(plan.panel_blocks * VECTOR, stride)  # A block's outputs are one vector.
            column = b.clamp(patch.panel * width, None, stride - width)
            b.l2fetch(residual, start + column, width, spans, stride)
