"""Chooses the height of a chain's bands, from estimates of its packets and its DRAM traffic."""

from collections.abc import Sequence

from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.hexagon.adaptable import dependable_vtcm
from tvm_qcom.schedules.hexagon.bands.chain import Band, Chain, Rows
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry
from tvm_qcom.schedules.hexagon.layout import compact
from tvm_qcom.schedules.hexagon.traffic import Access, dram_bytes
from tvm_qcom.schedules.sizes import ceil_div, round_up
from tvm_qcom.targets import Target
from tvm_qcom.targets.limits import MACS_PER_PACKET

_MOST_PACKET_GROWTH = 1.07
"""Packets are counted and traffic is only estimated, so bands may add at most 7% to the packets."""
_PACKETS_PER_DRAM_BYTE = 0.05
"""An assumption: published rates make a byte worth 0.7 packets, and prefetching hides most."""
_CACHE_SHARE = 0.75
"""Of the memory on the chip. The rest holds scratch, input sums and any copies."""
_SAMPLED_BANDS = 6
"""By then the cache is in a steady state, so each later band moves what the last of these does."""
_PACKETS_PER_VECTOR = 14
"""For each vector of outputs, besides its products: 8 to multiply by the scales, and an allowance
of 6 for its bias, packing and store, and for the depthwise layer's interleaving."""
_LAUNCH_PACKETS = 300
"""Allowance for starting a launch on all threads, and for joining them."""


def choose_bands(chain: Chain, target: Target) -> list[Band]:
    """The bands with the least estimated time. One band means that the layers run whole."""
    height, cache = chain.output.shape[1], on_chip_bytes(target)
    whole = chain.bands(height)
    most_packets = _packets(chain, whole, threads=1) * _MOST_PACKET_GROWTH

    def is_worth_estimating(bands: list[Band]) -> bool:
        is_cheap = _packets(chain, bands, threads=1) <= most_packets
        return is_cheap and _inner_bytes(chain, bands[0]) <= 2 * cache

    def time(bands: list[Band]) -> float:
        waiting = traffic(chain, bands, cache) * _PACKETS_PER_DRAM_BYTE
        return _packets(chain, bands, target.hvx_units) + waiting

    heights = sorted({ceil_div(height, number) for number in range(2, height + 1)}, reverse=True)
    return min([whole, *filter(is_worth_estimating, map(chain.bands, heights))], key=time)


def on_chip_bytes(target: Target) -> int:
    """The room for a band: VTCM, where its tensors will be moved, or else one thread's L2."""
    return int(max(dependable_vtcm(target), target.l2_bytes // target.hvx_units) * _CACHE_SHARE)


def _row_bytes(tensor: Tensor) -> int:
    layout = compact(tensor)
    return layout.width * layout.pitch * tensor.itemsize


def _inner_bytes(chain: Chain, band: Band) -> int:
    *inner, _ = chain.stages(band)
    return sum(stage.outputs.number * _row_bytes(stage.node.output) for stage in inner)


def _packets(chain: Chain, bands: Sequence[Band], threads: int) -> float:
    """The packets of all threads, with those that they spend waiting for the busiest."""
    total = 0.0
    for node, _, (_, rows) in chain.stages(bands[0]):
        if node is chain.depthwise:  # Its threads take whole strips, of two rows at stride 1.
            strip_rows = 2 if Geometry.of(node).strides[0] == 1 else 1
            rows = round_up(rows, threads * strip_rows)
        products = node.macs / node.output.shape[1] / MACS_PER_PACKET["8-bit"]
        vectors = _row_bytes(node.output) / VECTOR
        total += _LAUNCH_PACKETS + rows * (products + vectors * _PACKETS_PER_VECTOR)
    return total * len(bands)


def traffic(chain: Chain, bands: Sequence[Band], cache_bytes: int) -> int:
    """The bytes that the chain moves to and from DRAM."""

    def access(tensor: Tensor, rows: Rows, is_write: bool = False) -> Access:
        if tensor.data is not None:
            return Access(tensor, 0, tensor.nbytes)
        first = 0 if chain.is_inner(tensor) else rows.first  # Each band reuses the same memory.
        size = _row_bytes(tensor)
        return Access(tensor, first * size, rows.number * size, is_write)

    sample = bands[:_SAMPLED_BANDS]
    steps = [
        [*(access(x, inputs) for x in node.inputs), access(node.output, outputs, is_write=True)]
        for band in sample
        for node, inputs, outputs in chain.stages(band)
    ]
    moved = dram_bytes(steps, cache_bytes)
    last_band = sum(moved[-len(chain.nodes) :])
    return sum(moved) + last_band * (len(bands) - len(sample))
