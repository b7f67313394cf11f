"""Epilogues that join the sums of two byte planes while they are still in registers.

The sums then never reach memory, where they would be four times the size of the output. The
constants are stored as in ``hexagon.epilogue``: for each block, those of its chunks and then the
shared ones.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import JoinAttrs
from tvm_qcom.schedules.hexagon.builder import Builder, Expr
from tvm_qcom.schedules.hexagon.epilogue import (
    Epilogue,
    EpilogueBuffers,
    FinishWord,
    OutputTile,
    ReadAccumulator,
    WordEpilogue,
)
from tvm_qcom.schedules.hexagon.halfwords import products
from tvm_qcom.schedules.hexagon.halfwords.joiner import Joiner
from tvm_qcom.schedules.hexagon.halfwords.multiplier import Value
from tvm_qcom.schedules.hexagon.vectors import Vectors


@dataclass(frozen=True)
class Joined:
    """For a kernel whose ``ReadAccumulator`` gives a pair: the low plane's sums, and the high's."""

    joiner: Joiner

    @property
    def accumulators_per_vector(self) -> int:
        return self.joiner.chunks

    def store(
        self, b: Builder, buffers: EpilogueBuffers, tile: OutputTile, read: ReadAccumulator
    ) -> None:
        """Finish a tile chunk by chunk, so that few constants take registers at once."""
        joiner, result = self.joiner, tile.runs(b, buffers.result)
        steps = _Steps(b, joiner, buffers.constants, tile.block, tile.chunks)

        @functools.cache
        def scaled(chunk: int, pixel: int) -> Value:
            return steps.scaled(read(chunk, pixel), chunk)

        for vector in sorted(tile.vectors, key=lambda vector: vector.accumulators[0]):
            # Where one chunk is left over, it also stands in for the other half of its vector.
            positions = [vector.accumulators[0], vector.accumulators[-1]][: joiner.chunks]
            chunks = [scaled(*position) for position in positions]
            (result[vector.run][vector.index_in_run],) = joiner.finish(b, chunks, steps.shared())

    def in_words(self, b: Builder, constants: tirx.Buffer, block: Expr, chunks: int) -> FinishWord:
        joiner, steps = self.joiner, _Steps(b, self.joiner, constants, block, chunks)

        def finish(sums: Mapping[int, Expr]) -> Expr:
            scaled = [steps.scaled(planes, chunk) for chunk, planes in sums.items()]
            if not joiner.pack:
                return joiner.finish(b, scaled, steps.shared())[0]
            return joiner.pack.apply(b, [scaled[0].high, scaled[-1].high], steps.shared())

        return finish


class _Steps:
    """Those of one block. Constants are loaded when first needed."""

    def __init__(
        self, b: Builder, joiner: Joiner, buffer: tirx.Buffer, block: Expr, chunks: int
    ) -> None:
        first_shared = chunks * joiner.chunk_constants
        self._b, self._joiner = b, joiner
        self._shared = range(first_shared, first_shared + joiner.shared_constants)
        self._constants = Vectors(b, buffer, b.let(block * self._shared.stop))

    def scaled(self, planes: Sequence[Expr], chunk: int) -> Value:
        b, joiner, count = self._b, self._joiner, self._joiner.chunk_constants
        own = [self._constants[chunk * count + i] for i in range(count)]
        return joiner.scaled(b, joiner.terms.total(b, planes, own), own)

    def shared(self) -> list[Expr]:
        return [self._constants[i] for i in self._shared]


@dataclass(frozen=True)
class JoinedLanes:
    """For a kernel that takes each byte as a channel, so the planes take turns in its lanes."""

    joined: Joined

    @property
    def accumulators_per_vector(self) -> int:
        return 2 * self.joined.accumulators_per_vector

    def store(
        self, b: Builder, buffers: EpilogueBuffers, tile: OutputTile, read: ReadAccumulator
    ) -> None:
        def read_planes(chunk: int, pixel: int) -> Expr:
            return b.deinterleave(read(2 * chunk, pixel), read(2 * chunk + 1, pixel), 4)

        vectors = [
            vector._replace(accumulators=[(c // 2, pixel) for c, pixel in vector.accumulators[::2]])
            for vector in tile.vectors
        ]
        halved = tile._replace(chunks=tile.chunks // 2, vectors=vectors)
        self.joined.store(b, buffers, halved, read_planes)


def plan_absorbed(conv: Node, channels: np.ndarray) -> tuple[WordEpilogue, np.ndarray]:
    """As ``hexagon.epilogue.plan``, for a convolution of planes that has absorbed their join."""
    assert conv.fusion.join
    return _plan(conv, conv.fusion.join, np.asarray(conv.inputs[2].data), channels)


def plan_lanes(conv: Node, byte_channels: np.ndarray) -> tuple[Epilogue, np.ndarray]:
    """The same for a 16-bit convolution whose kernel takes each byte as a channel."""
    attrs, bias = products.join_attrs(conv, products.BOTH_SHIFTS), products.unsigned_bias(conv)
    blocks, chunks, lanes = byte_channels.shape
    channels = (byte_channels.ravel()[::2] // 2).reshape(blocks, chunks // 2, lanes)
    joined, constants = _plan(conv, attrs, bias, channels)
    return JoinedLanes(joined), constants


def _plan(
    conv: Node, attrs: JoinAttrs, bias: np.ndarray, channels: np.ndarray
) -> tuple[Joined, np.ndarray]:
    x, w = conv.inputs[:2]
    joiner, own, shared = Joiner.plan(attrs, bias, x.scale * w.scales, conv.output)
    blocks, _, lanes = channels.shape
    by_chunk = np.moveaxis(own.take(channels, axis=1, mode="clip"), 0, 2)
    parts = by_chunk.reshape(blocks, -1, lanes), np.tile(shared, (blocks, 1, 1))
    return Joined(joiner), np.concatenate(parts, axis=1)
