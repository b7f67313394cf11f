"""Finds the ops that will be slow, before anything has run."""

import math
from collections.abc import Sequence
from typing import Any

from tvm_qcom.targets import Target, limits

# A rough cost model, right only in its orders of magnitude. Scalar code takes about a packet for a
# MAC, and ten for an output's indices, loads, rounding and store. A vector holds 32 to 128 values.
_SCALAR_PACKETS_PER_OUTPUT, _VECTOR_SPEED_UP = 10, 100
# A scalar or slow op earns a warning if it takes this share of the model, and this many packets.
_COSTLY_SHARE, _COSTLY_PACKETS = 0.25, 1_000_000


def with_reason(op: dict[str, Any], target: Target) -> dict[str, Any]:
    """An op's description, with a ``reason`` if its vector code is far below its unit's limit."""
    packets = op.get("estimated_thread_packets", 0)
    if op["vectorized"] and (shortfall := limits.shortfall(op, packets, target)):
        return op | {"reason": f"an estimated {shortfall}: {op['limited_by']}"}
    return op


def warnings(ops: Sequence[dict[str, Any]], target: Target) -> list[str]:
    """A sentence for each scalar or slow op that seems to take much of the model's time."""

    def packets(op: dict[str, Any]) -> float:
        values = sum(math.prod(output["shape"]) for output in op["outputs"])
        as_scalar_code = op["macs"] + _SCALAR_PACKETS_PER_OUTPUT * values
        if not op["vectorized"]:
            return as_scalar_code
        if "estimated_thread_packets" in op:
            return op["estimated_thread_packets"] * target.hvx_units
        return as_scalar_code / _VECTOR_SPEED_UP

    least = max(_COSTLY_SHARE * sum(map(packets, ops)), _COSTLY_PACKETS)
    return [
        f"{op['name']!r} will run {'at' if op['vectorized'] else 'as slow scalar code:'} "
        + op["reason"]
        for op in ops
        if op["reason"] and packets(op) >= least
    ]
