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

MACS_PER_PACKET = {"8-bit": 256, "16-bit": 128, "16-bit by 16-bit": 64, "fp16": 64, "fp32": 32}
"""HVX's limits: two ``vrmpy`` of 128 bytes in a packet, on each byte of a 16-bit value, or one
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


def macs_per_packet(dtypes: Iterable[str]) -> int:
    """HVX's limit for a product whose operands have these types.

    A 16-bit integer operand is multiplied a byte at a time, so it halves the limit of 8-bit ones.
    """
    names = set(dtypes)
    if names & {"int16", "uint16"}:
        return MACS_PER_PACKET["16-bit"]
    if names & {"int8", "uint8"}:
        return MACS_PER_PACKET["8-bit"]
    return MACS_PER_PACKET["fp16" if "float16" in names else "fp32"]


def hvx_limit(op: Op) -> int:
    """The limit of an op with MACs. An artifact of format 1 has only its operands' types."""
    return op.get("limit") or macs_per_packet(tensor["dtype"] for tensor in op["inputs"][:2])


def shortfall(op: Op, thread_packets: float, target: Target) -> str | None:
    """How far below its unit's limit an op is, if far, given its longest thread's packets."""
    if thread_packets < _FEWEST_PACKETS:
        return None
    packets = thread_packets * target.hvx_units  # An idle thread counts as a loss.
    if op.get("unit") == "hmx":
        return _of_the_matrix_unit(op, thread_packets, target)
    if op["macs"]:
        share = op["macs"] / (packets * hvx_limit(op))
        return f"{_percent(share)} of HVX's MACs" if share < _LOW_SHARE_OF_MACS else None
    share = sum(map(_bytes, (*op["inputs"], *op["outputs"]))) / (packets * _BYTES_PER_PACKET)
    return f"{_percent(share)} of a vector a packet" if share < _LOW_SHARE_OF_BYTES else None


def _of_the_matrix_unit(op: Op, thread_packets: float, target: Target) -> str | None:
    rates = rates_of(target.version, target.hvx_units)
    if rates is None:
        return None
    byte_products = MACS_PER_PACKET["8-bit"] / hvx_limit(op)
    needed = op["macs"] * byte_products / _MACS_PER_HMX_MULTIPLY * rates.multiply_cycles
    issued = op.get("hmx_multiplies", 0) * rates.multiply_cycles
    share = needed / max(issued, thread_packets * CYCLES_PER_PACKET)
    return f"{_percent(share)} of the matrix unit's MACs" if share < _LOW_SHARE_OF_MACS else None


def _bytes(tensor: Mapping[str, Any]) -> int:
    return math.prod(tensor["shape"]) * np.dtype(tensor["dtype"]).itemsize


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
