"""Names what a node asks of a schedule. Logs store these names, so their form never changes."""

import json
from typing import SupportsIndex

import tvm

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.graph.fixed_point import limits, output_range
from tvm_qcom.support import storage

_LEFT_OUT = ("clamp", "zero_masked_rows")
"""Attributes that are never part of a name. A clamp shows only as which ends it limits."""
_UNNAMED: list[tuple[str, str, object]] = [
    ("add", "rounding", "twice"),
    ("sub", "rounding", "twice"),
    ("mul", "rounding", "twice"),
    ("quantize", "ties", "away"),
]
"""Values that a name leaves out, each with its op and attribute.

When an op gains an attribute, its default goes here, so that the names in old logs still match.
"""


def workload(node: Node, precision: str) -> str:
    """The op, its shapes, types and integer attrs. Weights, scales and bounds are left out.

    As in ``dense(int8[1,64], const int8[10,64], const int32[10]) -> int8[1,10] rounding="once"``.
    """
    fusion = node.fusion  # A residual add shows as a fourth input.
    values = vars(node.attrs) | {
        "label": node.label,
        "pool": fusion.pool,
        "tight": fusion.tight or None,
        "hmx": fusion.unit and ("fast" if fusion.fast_rounding else "exact"),
        "tail": fusion.epilogue,  # The key that released logs have.
        "depthwise": fusion.depthwise and workload(fusion.depthwise, precision),
    }
    attrs = {
        key: _as_json(value)
        for key, value in values.items()
        if key not in _LEFT_OUT and (node.op, key, value) not in _UNNAMED
    }
    if node.clamp is not None:
        ends = zip(output_range(node), limits(node.output.dtype), strict=True)
        clamped = [bool(end != limit) for end, limit in ends]
        attrs["clamped"] = clamped if any(clamped) else None
    if any(tensor.dtype.startswith("float") for tensor in (*node.inputs, *node.outputs)):
        attrs["precision"] = precision
    facts = (
        f" {key}={json.dumps(value, separators=(',', ':'))}"
        for key, value in sorted(attrs.items())
        if value is not None
    )
    inputs, outputs = (", ".join(map(_tensor, side)) for side in (node.inputs, node.outputs))
    return f"{node.op}({inputs}) -> {outputs}{''.join(facts)}"


def _tensor(tensor: Tensor) -> str:
    kind = "" if tensor.data is None else "const "
    return f"{kind}{tensor.dtype}[{','.join(map(str, tensor.shape))}]"


def _as_json(value: object) -> object:
    """An attribute as JSON. Floats and quantizations, which steer no schedule, become None."""
    if isinstance(value, tuple | list):
        return [_as_json(item) for item in value]
    if isinstance(value, tvm.tirx.PrimFunc):
        return storage.digest(value.script())
    if isinstance(value, BlockWeights):
        return [*value.shape, value.format]
    if isinstance(value, str | bool):
        return value
    return int(value) if isinstance(value, SupportsIndex) else None
