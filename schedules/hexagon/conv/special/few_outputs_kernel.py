"""The kernel of ``few_outputs``.

Layout: here the pixels are in the lanes. A *slab* of 32 input channels of 32 pixels is transposed
in registers, into 8 vectors of 32 pixels by 4 inputs. The weights come through scalar registers.

Register tile: 32 pixels, with one accumulator for each output channel. So no lane is idle however
few the channels are.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.conv.blocking import PRODUCTS_PER_PACKET
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.epilogue import EpilogueBuffers, Requantized, Requantizer
from tvm_qcom.schedules.hexagon.lanes import shuffle, unsigned_bytes
from tvm_qcom.schedules.hexagon.layout import CHUNK
from tvm_qcom.schedules.hexagon.prefetch import Stream
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.hexagon.vectors import Vectors
from tvm_qcom.schedules.sizes import ceil_div, round_up

TILE_PIXELS = 32

_GATHER_PACKETS = 32 + 24
"""For a slab of pixels that are wider than one: a rotation for each pixel, and 3 selects for 4."""
_PACKETS_PER_LOADED_VECTOR = 2
"""For a slab of narrower pixels, which is loaded as it lies: the load, and its share of deals."""
_OUTPUT_PACKETS = 4
"""For each output channel: two to multiply by the scale, and two to load its constants."""
_TILE_PACKETS = 30
"""Allowance for a tile's addresses, and for turning its results back into pixels."""


class FewOutputsSpec(NamedTuple):
    signed_inputs: bool
    signed_weights: bool
    """If not, one more accumulator makes the input sum for the zero-point correction."""
    runs: int
    run_pixels: int
    source_width: int
    """The input pixels from one run to the next."""
    source_pitch: int
    slabs: int
    slab_words: int
    outputs: int
    pitch: int
    epilogue: Requantized


def tile_packets(channels: int, outputs: int, source_pitch: int) -> float:
    """An estimate for one tile."""
    if source_pitch > CHUNK:
        loading: float = _GATHER_PACKETS * ceil_div(channels, CHUNK)
    else:
        loading = _PACKETS_PER_LOADED_VECTOR * TILE_PIXELS * source_pitch / VECTOR
    per_output = ceil_div(channels, WORD) / PRODUCTS_PER_PACKET + _OUTPUT_PACKETS
    return loading + outputs * per_output + _TILE_PACKETS


def few_outputs(spec: FewOutputsSpec) -> tirx.PrimFunc:
    """A task is one tile."""
    b = Builder(ordered=True)
    source, weights, bias, constants = b.buffers("source", "weights", "bias", "constants")
    residual = b.buffers("residual")[0] if spec.epilogue.adder else None
    (result,) = b.buffers("result")
    tiles, tile_bytes = ceil_div(spec.run_pixels, TILE_PIXELS), TILE_PIXELS * spec.source_pitch
    run_bytes = spec.source_width * spec.source_pitch

    def source_start(task: Expr) -> Expr:
        run, tile = b.divmod(task, tiles)
        return run * run_bytes + tile * tile_bytes

    stream = Stream(source, spec.runs * run_bytes, source_start, tile_bytes)
    each = tile_packets(spec.slabs * spec.slab_words * WORD, spec.outputs, spec.source_pitch)
    with tasks_for(b, spec.runs * tiles, spec.runs * tiles * each, [stream]) as task:
        run, tile = b.divmod(task, tiles) if spec.runs > 1 else (0, task)
        # The last tile steps back. It starts at a whole vector of both the input and the output.
        first = b.let(tirx.min(tile * TILE_PIXELS, spec.run_pixels - TILE_PIXELS))
        b.set_barrier(task)
        start = b.let((run * spec.source_width + first) * spec.source_pitch)
        sums = _multiply(b, spec, source, start, weights, Vectors(b, bias, 0))
        first_vector = b.let(_in_vectors((run * spec.run_pixels + first) * spec.pitch))
        _store(b, spec, EpilogueBuffers(constants, result, residual), sums, first_vector)
    return b.finish()


def _in_vectors(offset: Expr) -> Expr:
    return offset >> (VECTOR.bit_length() - 1)


def _multiply(
    b: Builder,
    spec: FewOutputsSpec,
    source: tirx.Buffer,
    start: Expr,
    weights: tirx.Buffer,
    bias: Vectors,
) -> list[Expr]:
    """The sums of each output channel, for the pixels from the byte ``start``."""
    cells = [b.cell(bias[channel]) for channel in range(spec.outputs)]
    if not spec.signed_weights:
        cells.append(b.cell(b.splat(0)))
    vrmpy = b.vrmpybus_acc if spec.signed_weights else b.vrmpyub_acc
    channel_bytes = round_up(spec.slab_words, 2) * WORD
    with b.loop(spec.slabs) as slab:
        sums = [cell.get() for cell in cells]
        first_weight = b.let((slab + b.opaque(0)) * len(cells) * channel_bytes)
        vectors = _load_slab(b, spec, source, start + slab * CHUNK)
        vectors = [unsigned_bytes(b, vector, spec.signed_inputs) for vector in vectors]
        for word, pair in _word_pairs(b, vectors, range(0, len(vectors), 2)):
            if word >= spec.slab_words:  # These are the pixels' padding.
                continue
            for channel in range(len(cells)):
                offset = first_weight + (channel * channel_bytes + word * WORD)
                two_words = b.load(weights, offset, "int64")
                for half, vector in enumerate(pair[: spec.slab_words - word]):
                    factors = (two_words >> 32 * half).astype("int32")
                    sums[channel] = vrmpy(sums[channel], vector, factors)
        for cell, total in zip(cells, sums, strict=True):
            cell.set(total)
    sums = [cell.get() for cell in cells]
    return sums if spec.signed_weights else [b.vsubw(total, sums[-1]) for total in sums[:-1]]


def _load_slab(b: Builder, spec: FewOutputsSpec, source: tirx.Buffer, start: Expr) -> list[Expr]:
    """The tile's pixels in order, with at most 32 channels each."""
    pitch = spec.source_pitch
    if pitch <= CHUNK:
        run = Vectors(b, source, _in_vectors(start))
        return [run[i] for i in range(TILE_PIXELS * pitch // VECTOR)]
    # A vector takes the slabs of four pixels, each rotated into its quarter. Every fourth pixel is
    # whole vectors further on, so four rotations serve the tile.
    starts = [b.let(start + pixel * pitch) for pixel in range(4)]
    runs = [Vectors(b, source, _in_vectors(first)) for first in starts]
    rotations = [b.let(first - pixel * CHUNK) for pixel, first in enumerate(starts)]
    vectors = []
    for pixel in range(0, TILE_PIXELS, 4):
        index = pixel * pitch // VECTOR
        parts = [b.vror(run[index], by) for run, by in zip(runs, rotations, strict=True)]
        low = b.vmux(b.first_bytes(CHUNK), parts[0], parts[1])
        high = b.vmux(b.first_bytes(3 * CHUNK), parts[2], parts[3])
        vectors.append(b.vmux(b.first_bytes(2 * CHUNK), low, high))
    return vectors


def _word_pairs(
    b: Builder, vectors: Sequence[Expr], even_words: range
) -> Iterator[tuple[int, Sequence[Expr]]]:
    """Transpose a slab. Gives each even word's number, with the vectors of it and of the next."""
    if len(vectors) == 1:
        yield even_words[0], vectors
    elif len(vectors) == 2:
        yield even_words[0], b.deinterleave(vectors[0], vectors[1], WORD)
    else:
        neighbours = zip(vectors[::2], vectors[1::2], strict=True)
        dealt = [b.deinterleave(first, second, 2 * WORD) for first, second in neighbours]
        for side in (0, 1):
            yield from _word_pairs(b, [pair[side] for pair in dealt], even_words[side::2])


def _store(
    b: Builder, spec: FewOutputsSpec, buffers: EpilogueBuffers, sums: Sequence[Expr], first: Expr
) -> None:
    """Requantize, and turn vectors of channels back into pixels."""
    steps = Requantizer(b, spec.epilogue, buffers.constants, 0, len(sums))
    words = []  # Each has four channels of all the pixels. The first stands in for missing ones.
    for start in range(0, len(sums), WORD):
        channels = range(start, min(start + WORD, len(sums)))
        words.append(steps.word({channel: sums[channel] for channel in channels}))
    result = Vectors(b, buffers.result, first)
    residual = Vectors(b, buffers.residual, first) if spec.epilogue.adder else None
    for i, value in enumerate(shuffle(b, (words * 2)[: spec.pitch // WORD], WORD)):
        result[i] = steps.added(value, residual[i]) if residual else value
