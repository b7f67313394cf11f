"""The ways to run a narrow layer, and their estimated packets.

Each estimate counts the instructions that bound a loop, plus round allowances for the code around
it. They choose among the forms, and between this family and the others.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import weights
from tvm_qcom.schedules.hexagon.conv.blocking import PRODUCTS_PER_PACKET
from tvm_qcom.schedules.hexagon.conv.geometry import WORD, Geometry
from tvm_qcom.schedules.hexagon.layout import Padded, compact, with_pitch
from tvm_qcom.schedules.hexagon.narrow import words
from tvm_qcom.schedules.hexagon.narrow.bundles import LANES, Bundles, blocks
from tvm_qcom.schedules.hexagon.narrow.tasks import Division, flat_row_lanes
from tvm_qcom.schedules.sizes import ceil_div

_ACCUMULATORS = 20
"""Of the 32 vector registers. The rest hold the inputs of two steps."""
_MOST_VECTORS = 4
"""In a tile."""
_MOST_SCRATCH_BYTES = 256 << 10
"""A thread's share of L2."""
_MASKS = 4
"""HVX's predicate registers."""
_MOST_UNROLLED = 640
"""A tile with at most so many products has no loop. It is a bound on the code, and is halved for a
tile of over two vectors, which gains little from being so long."""
_TURN_PRODUCTS = 200
"""The most in a turn of the loop over steps."""

SLOTS = 3.6
"""Of a packet's four, those that the compiler fills."""
_TURN_PACKETS = 5
"""Allowance for the loads with which a turn starts."""
_BLOCK_PACKETS = 12
"""Allowance, in a loop over blocks, for the half-empty packets at the start and end of each."""
_TILE_PACKETS = 14
"""The same for a tile."""
SUM_PACKETS = 2.3
"""For each sum: two to multiply by the scale, and a little for what does not fit beside that."""
_RUN_PACKETS = 14
"""Allowance for reading a run from its table, and starting its loops."""
_TASK_PACKETS = 60
COPY_PACKETS = 2.5
"""For each vector that a move brings into another layout."""


class Form(NamedTuple):
    division: Division
    block_words: int
    steps: int
    """Those of the block and window that has most, counting each piece of the weights."""
    source: Padded
    result: Padded

    @property
    def bundles(self) -> Bundles:
        return self.division.bundles

    @property
    def blocks(self) -> int:
        return ceil_div(len(self.bundles.live_words), self.block_words)

    @property
    def block_sums(self) -> int:
        return self.block_words * self.bundles.word_sums

    @property
    def is_unrolled(self) -> bool:
        passes = self.blocks * math.prod(self.bundles.shape.pool)
        products = passes * self.steps * self.block_sums * self.division.tile
        return products <= (_MOST_UNROLLED if self.division.tile <= 2 else _MOST_UNROLLED // 2)

    @property
    def turns(self) -> int:
        """Those of the loop over a block's steps. Steps of zeros fill the last one up."""
        if self.is_unrolled:
            return 1
        step_products = self.block_sums * self.division.tile
        fewest = ceil_div(self.steps, max(_TURN_PRODUCTS // step_products, 1))

        def packets(turns: int) -> float:
            each = ceil_div(self.steps, turns) * step_products / PRODUCTS_PER_PACKET
            return turns * (each + _TURN_PACKETS)

        return min(range(fewest, 2 * fewest + 1), key=packets)

    @property
    def turn_steps(self) -> int:
        return ceil_div(self.steps, self.turns)

    @property
    def packets(self) -> float:
        return self.division.tiles * self._tile_packets + self._copying_packets

    @property
    def _tile_packets(self) -> float:
        bundles, vectors, sums = self.bundles, self.division.tile, self.block_sums
        # A step has its products, a scalar load for two sums, an address, and for each vector an
        # unaligned load, which takes both of a packet's memory slots. Unrolled blocks share those.
        accesses = sums / 2 + vectors * (1 if self.is_unrolled and self.blocks > 1 else 2)
        slots = sums * vectors + accesses + (1 if self.is_unrolled else 2)
        slots += vectors / 2 if self.division.wraps else 0  # About half the steps have a select.
        step = max(sums * vectors / PRODUCTS_PER_PACKET, accesses / 2, slots / SLOTS)
        around = 0 if self.is_unrolled else self.turns * _TURN_PACKETS
        block = math.prod(bundles.shape.pool) * (self.turns * self.turn_steps * step + around)
        # A sum also loads its bias and the two constants of its scale, one in a packet.
        block += sums * max(vectors * SUM_PACKETS, 3) + (0 if self.is_unrolled else _BLOCK_PACKETS)
        stores = vectors * bundles.output_words * max(words.permutes(bundles.output_words), 1)
        return self.blocks * block + stores + _TILE_PACKETS

    @property
    def _copying_packets(self) -> float:
        division, bundles = self.division, self.bundles
        rows = bundles.height + division.bands * (bundles.halo + division.is_flat)
        runs = bundles.shape.images * division.columns * len(bundles.phases) * rows
        lanes = min(bundles.data_lanes, division.row_lanes - 1)
        # A load and a store each take a packet, if they are unaligned.
        each = bundles.input_words * (2 + words.permutes(bundles.input_words))
        return (
            runs * (_RUN_PACKETS + ceil_div(lanes, LANES) * each) + division.tasks * _TASK_PACKETS
        )


def cheapest(node: Node, given: Padded, threads: int) -> tuple[float, Form] | None:
    """The best form for an input in the given layout, and its packets with those of any copies."""
    x, y = node.inputs[0], node.output

    def packets(form: Form) -> float:
        # A reader other than a layer of this family would copy an output with longer rows.
        is_usual = form.result == with_pitch(y, form.result.pitch)
        copied = 0 if is_usual else form.result.items * y.itemsize
        copied += 0 if form.source == given else max(form.source.items, given.items)
        return form.packets + copied / VECTOR * COPY_PACKETS

    pieces = len(weights.signed_pieces(weights.centred(node.inputs[1])))
    sources = dict.fromkeys([given, Padded(x.shape), compact(x)])
    forms = [
        form
        for source, pitch in itertools.product(sources, _output_pitches(node))
        for form in _forms(node, source, pitch, pieces, threads)
    ]
    return min(((packets(form), form) for form in forms), key=lambda pair: pair[0], default=None)


def _output_pitches(node: Node) -> list[int]:
    """The compact one. A filter with so few channels that they need no padding may have none."""
    usual, channels = compact(node.output).pitch, node.output.shape[3]
    return [usual, channels] if channels < WORD and not Geometry.of(node).is_pointwise else [usual]


def _forms(node: Node, source: Padded, pitch: int, pieces: int, threads: int) -> Iterator[Form]:
    y, shape = node.output, Geometry.of(node)
    usual = with_pitch(y, pitch)
    if shape.is_pointwise and source.width == usual.width:  # All rows are one.
        size = (1, usual.rows * usual.width)
        shape = shape._replace(images=1, size=size, output_size=size)
    bundles = Bundles(shape, source.pitch, pitch, y.itemsize)
    if not all(map(words.can_transpose, (bundles.input_words, bundles.output_words))):
        return

    # The lanes of a row of the output, and whether tiles are flat. A 1x1 layer may run in bands,
    # whose layout is the usual one.
    usual_lanes = usual.items // (shape.images * bundles.height * bundles.pixels * pitch)
    ways = [(usual_lanes, False)]
    if bundles.height > 1 and usual_lanes >= bundles.data_lanes:
        ways.append((usual_lanes, True))
    if bundles.height > 1 and not shape.is_pointwise:
        ways.append((flat_row_lanes(bundles), True))

    sums_of_word = bundles.word_sums * min(math.prod(shape.pool), 2)  # A pool keeps its greatest.
    most_words = min(len(bundles.live_words), _ACCUMULATORS // sums_of_word)
    for block_words in range(1, most_words + 1):
        steps = pieces * max(len(b.steps) for row in blocks(bundles, block_words) for b in row)
        most_vectors = min(_ACCUMULATORS // (block_words * sums_of_word), _MOST_VECTORS)
        for tile, (lanes, is_flat) in itertools.product(range(1, most_vectors + 1), ways):
            division = Division.of(bundles, tile, threads, lanes, is_flat=is_flat)
            if not division or _scratch_bytes(division) > _MOST_SCRATCH_BYTES:
                continue
            longer = Padded((*y.shape[:2], lanes * bundles.pixels, pitch))
            result = usual if lanes == usual_lanes else longer
            form = Form(division, block_words, steps, source, result)
            # Only unrolled steps know how far they reach. Each distance takes a mask for a vector.
            if not division.wraps or (form.is_unrolled and bundles.reach * tile <= _MASKS):
                yield form


def _scratch_bytes(division: Division) -> int:
    return division.strand_vectors * VECTOR * division.bundles.input_words
