"""The most that Hexagon's units can do, and whether an op is far below that."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tvm_qcom.targets import Target
from tvm_qcom.targets.estimate import CYCLES_PER_PACKET
from tvm_qcom.targets.rates import rates_of

Op = Mapping[str, Any]
"""An op as the report describes it."""

MACS_PER_PACKET = {"8-bit": 256, "16-bit": 128, "fp16": 64, "fp32": 32}
"""HVX's limits: two ``vrmpy`` of 128 bytes in a packet, on both bytes of a 16-bit value, or one
multiply and one add of floats."""
DEPENDS_ON_DATA = "its loops follow its data, such as its values, indices or a table of pieces"

_MACS_PER_HMX_MULTIPLY = 64 * 32 * 32
_BYTES_PER_PACKET = 128
"""One vector. It is the limit of an op that sums no products."""
_LOW_SHARE_OF_MACS = 0.1
_LOW_SHARE_OF_BYTES = 0.02
"""A function such as exp takes tens of packets for a vector, however well it is written."""
_FEWEST_PACKETS = 2000
"""On the longest thread. A shorter op consists largely of starting its kernels."""


def macs_per_packet(op: str, dtypes: Iterable[str], precision: str) -> int:
    """HVX's limit for a product of operands of these types. The narrower one decides, but for
    16-bit activations. Block-quantized weights are no operand, and are multiplied as bytes."""
    names = set(dtypes)
    if names & {"int16", "uint16"}:
        return MACS_PER_PACKET["16-bit"]
    if names & {"int8", "uint8"} or op == "block_dense":
        return MACS_PER_PACKET["8-bit"]
    return MACS_PER_PACKET[precision if names & {"float16", "float32"} else "fp32"]


def hvx_limit(op: Op, precision: str) -> int:
    """``macs_per_packet`` for an op's first two inputs."""
    return macs_per_packet(op["op"], (tensor["dtype"] for tensor in op["inputs"][:2]), precision)


def shortfall(op: Op, thread_packets: float, target: Target, precision: str) -> str | None:
    """How far below its unit's limit an op is, if far, given its longest thread's packets."""
    if thread_packets < _FEWEST_PACKETS:
        return None
    packets = thread_packets * target.hvx_units  # An idle thread counts as a loss.
    if op.get("unit") == "hmx":
        return _of_the_matrix_unit(op, thread_packets, target)
    if op["macs"]:
        share = op["macs"] / (packets * hvx_limit(op, precision))
        return f"{_percent(share)} of HVX's MACs" if share < _LOW_SHARE_OF_MACS else None
    share = sum(map(_bytes, (*op["inputs"], *op["outputs"]))) / (packets * _BYTES_PER_PACKET)
    return f"{_percent(share)} of a vector a packet" if share < _LOW_SHARE_OF_BYTES else None


def _of_the_matrix_unit(op: Op, thread_packets: float, target: Target) -> str | None:
    rates = rates_of(target.version, target.hvx_units)
    if rates is None:
        return None
    needed = op["macs"] / _MACS_PER_HMX_MULTIPLY * rates.multiply_cycles
    issued = op.get("hmx_multiplies", 0) * rates.multiply_cycles
    share = needed / max(issued, thread_packets * CYCLES_PER_PACKET)
    return f"{_percent(share)} of the matrix unit's MACs" if share < _LOW_SHARE_OF_MACS else None


def _bytes(tensor: Mapping[str, Any]) -> int:
    return math.prod(tensor["shape"]) * np.dtype(tensor["dtype"]).itemsize


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
