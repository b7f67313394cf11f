"""The knobs of a product with block-quantized weights, and its plan from ``panels``."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvm_qcom.schedules.hexagon.adaptable import Adaptable, Room, Variant, dependable_vtcm
from tvm_qcom.schedules.hexagon.blocks.form import CHUNKS, STEP_WORDS
from tvm_qcom.schedules.hexagon.blocks.product import Product, ProductSpec, block_product
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.panels import search
from tvm_qcom.schedules.hexagon.panels.cost import traffic
from tvm_qcom.schedules.hexagon.panels.plan import Input, Level, Problem, Work
from tvm_qcom.schedules.hexagon.prefetch import BLOCK_BYTES, WORTH_PREFETCH
from tvm_qcom.schedules.hexagon.tasks import WORTH_THREADS
from tvm_qcom.schedules.program import Buffer, Kernel, Role
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_MOST_LINES = 4
"""A tile's rows, times its planes, times its strips. Each takes up to six vector registers."""
_MOST_UNPACKED_STRIPS = 2
"""With other codes than nibbles, LLVM pipelines the loop of a wider tile badly."""
_INPUT_SLOTS = 12
"""For a step of one plane: its scalar loads, their addresses and the spreading of its sums."""
_FILLED_SLOTS = 3.7
"""Of a packet's four, in the loops that LLVM makes."""
_RESULT_PACKETS, _TILE_PACKETS = 5, 20
"""Allowances: for each vector of results, and for a tile's addresses and the start of its loop."""


@dataclass(frozen=True)
class Knobs:
    rows: int
    strips: int
    prefetch: bool = True
    cache_kib: int = 128
    """How much of L2 one thread may count on, for the operands that it reads again."""
    dma: bool = False
    """Whether the weights may come into VTCM by DMA, where that is estimated to be faster."""


def candidates(product: Product, target: Target) -> list[Knobs]:
    """Those with the tile that takes the fewest packets come first."""
    strip_bytes = product.form.strip_vectors * VECTOR
    caches = search.cache_sizes(target)
    dma = search.dma_settings(target, product.strips * strip_bytes)
    # A block of several strips is fetched whole. Two must fit a thread's part of L2 or of VTCM.
    room = dependable_vtcm(target) // 2 if dma[0] else target.l2_bytes
    most_strips = max(room // target.hvx_units // 2 // strip_bytes, 1)
    if product.strips * strip_bytes + product.rows * product.record.nbytes <= min(caches) << 10:
        caches = caches[:1]  # Any would give the same plan.

    def packets(tile: tuple[int, int]) -> float:
        rows, strips = tile
        count = ceil_div(product.rows, rows) * (product.strips // strips)
        return count * _tile_packets(product, rows, strips)

    tiles = sorted((tile for tile in _tiles(product) if tile[1] <= most_strips), key=packets)
    settings = itertools.product(tiles, (True, False), caches, dma)
    return [Knobs(*tile, prefetch, kib, uses_dma) for tile, prefetch, kib, uses_dma in settings]


def _tiles(product: Product) -> list[tuple[int, int]]:
    """The rows and the strips that fit the registers."""
    most = max(_MOST_LINES // product.record.planes, 1)
    most_strips = most if product.form.bits == 4 else min(most, _MOST_UNPACKED_STRIPS)
    row_counts, strip_counts = range(1, min(product.rows, most) + 1), range(1, most_strips + 1)
    return [
        (rows, strips)
        for rows, strips in itertools.product(row_counts, strip_counts)
        if rows * strips <= most and product.strips % strips == 0
    ]


def _tile_packets(product: Product, rows: int, strips: int) -> float:
    """A step is bound by the multipliers, by its vector loads, or by all the slots."""
    form, planes = product.form, product.record.planes
    lines, code_vectors = rows * planes, STEP_WORDS * CHUNKS
    sums = lines * form.parts * CHUNKS  # In a strip. Each is packed, centred, scaled and added.
    dots = sums * (1 + form.has_offsets + (form.excess_bits > 0))
    scalings = form.factor_vectors * CHUNKS + (sums if planes == 1 else 0)
    multiplier_packets = strips * ((lines * code_vectors + dots) / 2 + scalings)

    loads = form.step_vectors + form.scale_vectors
    # A piece takes a shift, a mask and an OR. A whole code takes a mask, if anything.
    pieces = sum(len(form.pieces(word, chunk)) for word, chunk in np.ndindex(STEP_WORDS, CHUNKS))
    unpacking = {4: code_vectors // 2, 8: 0}.get(form.bits, 3 * pieces - 2 * code_vectors)
    strip_slots = lines * code_vectors + loads + unpacking + 2 * (sums + dots) + scalings
    slots = strips * strip_slots + lines * _INPUT_SLOTS
    step = max(multiplier_packets + lines / 2, strips * loads, slots / _FILLED_SLOTS)
    return form.steps * step + rows * strips * CHUNKS * _RESULT_PACKETS + _TILE_PACKETS


def adaptable(
    product: Product, knobs: Knobs, reads: Sequence[Buffer], y: Buffer, threads: int
) -> Adaptable:
    """The result and the addends, which are the last of the ``reads``, may be in VTCM."""
    records, weights = reads[:2]
    addends = reads[len(reads) - len(product.addends) :]

    def variant(room: Room) -> Variant:
        with_rows = [y, *itertools.compress(addends, product.addends)]
        in_l2 = sum(not room.holds(buffer) for buffer in with_rows)
        problem = _problem(product, knobs, threads, in_l2, room.free_bytes)
        plan = search.choose(problem)
        share_bytes = min(plan.share_tiles * knobs.rows, product.rows) * product.record.nbytes
        streams_input = records.nbytes >= WORTH_PREFETCH and share_bytes <= 2 * problem.cache_bytes
        spec = ProductSpec(
            product=product,
            rows=knobs.rows,
            strips=knobs.strips,
            plan=plan,
            prefetches_weights=knobs.prefetch and weights.nbytes >= BLOCK_BYTES,
            prefetched_input_bytes=share_bytes if knobs.prefetch and streams_input else 0,
        )
        kernel = Kernel(block_product, spec, Role.MAIN)
        return Variant(kernel, sum(traffic(problem, plan)), plan.workspace_bytes)

    return Adaptable(tuple(reads), (y,), (*addends, y), variant)


def _problem(
    product: Product, knobs: Knobs, threads: int, results_in_l2: int, vtcm_bytes: int
) -> Problem:
    """``results_in_l2`` counts the tensors of the result's size that are not in VTCM."""
    form = product.form
    work = Work(
        matrices=1,
        blocks=product.strips // knobs.strips,
        tiles=ceil_div(product.rows, knobs.rows),
        block_vectors=knobs.strips * form.strip_vectors,
        # A pass must be one run of the weights, so a block of several strips cannot be cut.
        depth=(Level(form.turns, form.turn_vectors),) if knobs.strips == 1 else (),
        accumulators=knobs.rows * knobs.strips * CHUNKS,
    )
    packets = _tile_packets(product, knobs.rows, knobs.strips)
    return Problem(
        work=work,
        tile_packets=packets,
        last_block=1,
        input=Input.THROUGH_L2,
        input_bytes=product.rows * product.record.nbytes,
        halo_bytes=0,
        taps=1,
        output_bytes=results_in_l2 * work.accumulators * VECTOR,
        weights_in_vtcm=False,
        threads=threads if work.blocks * work.tiles * packets > WORTH_THREADS else 1,
        cache_bytes=knobs.cache_kib << 10,
        vtcm_bytes=vtcm_bytes,
        may_use_dma=knobs.dma,
    )
