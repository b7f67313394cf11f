"""Adds a run's measurements to an artifact's description."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm_qcom import targets
from tvm_qcom.targets import estimate, limits
from tvm_qcom.tools.report.traced import with_trace

UNITS = ("packets", "cycles", "nanoseconds")
_PACKETS_PER_UNIT = {"packets": 1, "cycles": 1 / estimate.CYCLES_PER_PACKET}
"""Cycles are summed over threads, and a thread issues a vector packet every second one at best."""
_REAL_SHARE = 0.05
"""The share of a run from which a scalar or slow op earns a warning."""
_UNFORESEEN = 4
"""An op that costs so many times what its code suggests is limited by something else."""
_WAITS = "its code needs far fewer cycles, so it mostly waits, as for memory"


def with_profile(
    meta: Mapping[str, Any], steps: Sequence[Mapping[str, Any]], stats: Mapping[str, Any]
) -> dict[str, Any]:
    """``meta`` with the run's ``stats``, its ``unit``, and each op's cost in that unit."""
    unit = next((unit for unit in UNITS if any(step.get(unit) for step in steps)), UNITS[0])
    total = sum(step.get(unit, 0) for step in steps) or 1
    counters = [unit] if unit == "nanoseconds" else [unit, f"longest_thread_{unit}"]
    ops = []
    for op in meta["ops"]:
        cost = {key: sum(steps[index].get(key, 0) for index in op["steps"]) for key in counters}
        most = _peak(op, unit) * cost[unit]
        limit_share = op["macs"] / most if op["macs"] and most else None
        ops.append({**op, **cost, "share": cost[unit] / total, "limit_share": limit_share})
    report = {**meta, **stats, "unit": unit, "ops": ops}
    if estimate.is_traced(steps):
        report = with_trace(report, steps)
    if unit in _PACKETS_PER_UNIT:
        built_for = targets.resolve(report["target"])
        ran_on = built_for._replace(hvx_units=report.get("hvx_units", built_for.hvx_units))
        report["ops"] = [op | {"reason": _reason(op, unit, ran_on)} for op in report["ops"]]
    return report


def _reason(op: Mapping[str, Any], unit: str, ran_on: targets.Target) -> str | None:
    """Why an op is scalar, or why its measured cost is far below its unit's limit."""
    if not op["vectorized"]:
        return str(op["reason"])
    packets = op[f"longest_thread_{unit}"] * _PACKETS_PER_UNIT[unit]
    shortfall = limits.shortfall(op, packets, ran_on)
    if shortfall is None or "limited_by" not in op:  # An artifact of format 1 has no causes.
        return shortfall
    if op.get("unit") != "hmx" and packets > _UNFORESEEN * op["estimated_thread_packets"]:
        return f"{shortfall}: {_WAITS if unit == 'cycles' else limits.DEPENDS_ON_DATA}"
    return f"{shortfall}: {op['limited_by']}"


def _peak(op: Mapping[str, Any], unit: str) -> float:
    """The most multiply-accumulates that HVX can do per ``unit`` on this op, or else 0."""
    if op.get("unit") == "hmx":
        return 0
    return limits.hvx_limit(op) * _PACKETS_PER_UNIT.get(unit, 0)


def least_cost(meta: Mapping[str, Any], unit: str) -> float:
    """What a model's products would cost at the limit of HVX, or 0 if that limit does not apply."""
    peaks = [(op["macs"], _peak(op, unit)) for op in meta["ops"] if op["macs"]]
    return sum(macs / peak for macs, peak in peaks) if all(peak for _, peak in peaks) else 0


def may_have_costly_ops(meta: Mapping[str, Any]) -> bool:
    """Whether to profile a run: an op is scalar, or a slow one seems to take a real share."""
    if not all(op["vectorized"] for op in meta["ops"]):
        return True
    packets = [(op.get("estimated_thread_packets", 0), op["reason"]) for op in meta["ops"]]
    least = _REAL_SHARE * sum(count for count, _ in packets)
    return any(reason and count >= least for count, reason in packets)


def costly_ops(profiled: Mapping[str, Any]) -> list[str]:
    """A sentence for each scalar or slow op that takes a real share of the run."""
    sentences = []
    for op in profiled["ops"]:
        if op["reason"] and op["share"] >= _REAL_SHARE:
            how = ", at" if op["vectorized"] else " as scalar code:"
            takes = f"{op['name']!r} takes {op['share']:.0%} of the run"
            sentences.append(f"{takes}{how} {op['reason']}")
    return sentences
