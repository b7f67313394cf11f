"""Estimates of a layer's cycles on either unit, by which ``units`` chooses.

They follow the formula of docs/time.md. That for HVX errs on the low side, so that a doubtful layer
stays there.
"""

import math
from collections.abc import Iterable

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv.geometry import WORD, has_constant_weights
from tvm_qcom.schedules.hexagon.depthwise import is_depthwise
from tvm_qcom.schedules.hexagon.hmx import limits, passing, pieces
from tvm_qcom.schedules.hexagon.hmx.pieces import STEP_PACKETS, Time
from tvm_qcom.schedules.hexagon.hmx.program import TENSOR_SHARE
from tvm_qcom.schedules.hexagon.hmx.sheets import Sheets
from tvm_qcom.schedules.hexagon.hmx.windows import geometry
from tvm_qcom.schedules.hexagon.layout import CHUNK, Padded, compact
from tvm_qcom.schedules.sizes import ceil_div, round_up
from tvm_qcom.targets import Target
from tvm_qcom.targets.estimate import CYCLES_PER_PACKET
from tvm_qcom.targets.limits import MACS_PER_PACKET

_REQUANTIZE_PACKETS, _DEPTHWISE_TAP_PACKETS, _POOL_TAP_PACKETS = 12, 1.4, 2
"""For a vector of outputs on HVX, as the emulator counts them in MobileNet and ResNet."""
_PREPARE_PACKETS = 2.5
"""For a vector of inputs that HVX puts in a border, or interleaves for a depthwise layer."""
_CONVERT_PACKETS = 5
"""For a vector that enters or leaves sheets: a transposition, and perhaps a flip of its signs."""


def on_hvx(node: Node, target: Target) -> float:
    shape, vectors = geometry(node), compact(node.output).items / VECTOR
    preparing = compact(node.inputs[0]).items / VECTOR * _PREPARE_PACKETS
    if node.op == "max_pool2d":
        return _launch_cycles(vectors * shape.taps * _POOL_TAP_PACKETS, target)
    if node.op == "conv2d" and is_depthwise(node):
        products = shape.taps * _DEPTHWISE_TAP_PACKETS
    else:
        # Each lane of a chunk meets the inputs of all the groups that the chunk has outputs of.
        groups_met = min(ceil_div(CHUNK, shape.outputs // shape.groups), shape.groups)
        row_inputs = shape.window[1] * shape.channels // shape.groups * groups_met
        products = shape.window[0] * round_up(row_inputs, WORD) * VECTOR / MACS_PER_PACKET["8-bit"]
        preparing *= any(shape.padding)
    computing = _launch_cycles(preparing + vectors * (products + _REQUANTIZE_PACKETS), target)
    return max(computing, node.inputs[1].nbytes / pieces.dma_bytes_per_cycle(target))


def in_sheets(node: Node, layout: Padded | Sheets, target: Target) -> Time:
    """For an input in the given layout, and without any residual."""
    sizes = layout.items, _sheet_bytes(node.output)
    spilling = _spill_cycles(sizes, target)
    work = limits.expected_work(node, layout, is_in_vtcm=not spilling)
    room = max(target.vtcm_bytes - sum(sizes), (1 - TENSOR_SHARE) * target.vtcm_bytes)
    time = pieces.best(pieces.cuts(work, target), target, int(room), math.inf).time(target)
    computing = max(time.computing, spilling) + min(time.computing, spilling) / 2
    if work.blocks and not has_constant_weights(node):  # Packing them takes one more pass.
        nbytes = work.windows.shape.matrices * work.windows.chunks * work.chunk_bytes
        computing += _launch_cycles(nbytes / VECTOR * _CONVERT_PACKETS, target) + time.fetching
    return time._replace(computing=computing)


def passing_on(node: Node, target: Target) -> tuple[float, float]:
    """For a node that ``passing`` takes: outside sheets, and in them."""
    packets, y = passing.vector_packets(node), node.output
    in_rows, tiled = (nbytes / VECTOR * packets for nbytes in (y.nbytes, _sheet_bytes(y)))
    spilling = _spill_cycles([_sheet_bytes(y)] * 2, target)
    return _launch_cycles(in_rows, target), _launch_cycles(tiled, target) + spilling


def conversion(tensor: Tensor, target: Target) -> float:
    """For a tensor that enters or leaves sheets, which takes about two launches and two copies."""
    nbytes = _sheet_bytes(tensor)
    computing = 2 * _launch_cycles(nbytes / VECTOR * _CONVERT_PACKETS / 2, target)
    # A spilled copy is written, and read again.
    return computing + 2 * _spill_cycles([nbytes] * 3, target)


def _sheet_bytes(tensor: Tensor) -> int:
    return Sheets.of(tensor.shape[:-1], tensor.shape[-1]).items * tensor.itemsize


def _launch_cycles(packets: float, target: Target) -> float:
    return CYCLES_PER_PACKET * (packets / target.hvx_units + STEP_PACKETS)


def _spill_cycles(sizes: Iterable[int], target: Target) -> float:
    """The time in which tensors pass through DRAM, as far as VTCM cannot hold them together."""
    rates, room, spilled = pieces.rates(target), TENSOR_SHARE * target.vtcm_bytes, 0
    for nbytes in sizes:
        if nbytes <= room:
            room -= nbytes
        else:
            spilled += nbytes
    return spilled * rates.gigahertz / rates.load_gigabytes_per_second
