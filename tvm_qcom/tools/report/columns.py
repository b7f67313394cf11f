"""The report's columns and remarks, which the terminal and the page share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tvm_qcom.support.text import printable
from tvm_qcom.targets.limits import MACS_PER_PACKET
from tvm_qcom.tools.report.summary import (
    Facts,
    byte_count,
    cost_lines,
    device_line,
    slow_ops,
    state_lines,
    summarize,
    time_range,
    time_remark,
    work_line,
)


class Column(NamedTuple):
    """``text(op)`` fills a cell. The column is shown if some op has a value under ``key``."""

    title: str
    key: str
    text: Callable[[Facts], str]
    numeric: bool = True


def _shapes(tensors: list[Facts]) -> str:
    return ", ".join(f"{t['dtype']} {'x'.join(map(str, t['shape'])) or '()'}" for t in tensors)


def op_name(op: Facts) -> str:
    """TFLite's converter joins the names of all that it fuses with ";": a long list is cut."""
    first, _, rest = op["name"].partition(";")
    name = f"{first};..." if len(rest) > 30 else op["name"]
    return printable(name) + (f" (+{len(op['fused'])} fused)" if op["fused"] else "")


def _vectorized(op: Facts) -> str:
    if op["vectorized"]:
        return "yes, but slow" if op["reason"] else "yes"
    return f"no: {printable(op['reason'])}"


def _formatted(title: str, key: str, form: Callable[[Any], str]) -> Column:
    return Column(title, key, lambda op: form(op[key]) if op.get(key) is not None else "")


_WHOLE, _PERCENT = "{:,.0f}".format, "{:.1%}".format
_COLUMNS = (
    Column("Name", "name", op_name, numeric=False),
    Column("Op", "op", lambda op: printable(op["op"]), numeric=False),
    Column("Inputs", "inputs", lambda op: _shapes(op["inputs"][:2]), numeric=False),
    Column("Outputs", "outputs", lambda op: _shapes(op["outputs"]), numeric=False),
    Column("Schedule", "schedule", lambda op: op["schedule"], numeric=False),
    Column("Unit", "unit", lambda op: op["unit"].upper(), numeric=False),
    Column("Vectorized", "schedule", _vectorized, numeric=False),
    Column(
        "Tuned from", "log", lambda op: printable((op["log"] or "").split("/")[-1]), numeric=False
    ),
    _formatted("MACs", "macs", _WHOLE),
    _formatted("Packets", "packets", _WHOLE),
    _formatted("Longest thread", "longest_thread_packets", _WHOLE),
    _formatted("Cycles", "cycles", _WHOLE),
    _formatted("Longest thread", "longest_thread_cycles", _WHOLE),
    _formatted("Time (us)", "nanoseconds", lambda time: _WHOLE(time / 1000)),
    _formatted("Share", "share", _PERCENT),
    _formatted("Of limit", "limit_share", _PERCENT),
    _formatted("Stalls (est.)", "estimated_stall_share", _PERCENT),
    _formatted("HMX multiplies", "hmx_multiplies", _WHOLE),
    _formatted("DRAM", "dram_bytes", byte_count),
    _formatted("ms (est.)", "estimated_ms", time_range),
    Column("Bound by", "bound_by", lambda op: op["bound_by"] or "", numeric=False),
)


def columns(report: Facts) -> list[Column]:
    """The columns that have something to show."""
    return [c for c in _COLUMNS if any(op.get(c.key) is not None for op in report["ops"])]


def headline(report: Facts) -> list[str]:
    """The report's totals, and its slow ops."""
    summary = summarize(report)
    lines = [f"Target  {report['target']}", work_line(summary), *state_lines(report)]
    if "unit" in report:
        lines.insert(1, device_line(report))
    slow = [f"Slow    {op_name(op)} runs at {op['reason']}" for op in slow_ops(report)]
    return lines + cost_lines(summary, report) + slow


def remarks(report: Facts) -> list[str]:
    """What a reader must know about the figures."""
    shown = {column.key for column in columns(report)}
    said = []
    if "packets" in shown:
        said.append("Packets are counted on an emulator, summed over threads. They are not times.")
    if "nanoseconds" in shown and report["emulated"]:
        said.append("Times are those of a stand-in OpenCL driver. They say nothing about Adreno.")
    if "limit_share" in shown:
        rates = ", ".join(f"{rate} for {kind}" for kind, rate in MACS_PER_PACKET.items())
        said.append(f"The limit, in MAC/packet, is {rates}.")
    if "estimated_stall_share" in shown:
        said.append("Stalls are estimated from the code.")
    if "packets" in shown:
        said.append(time_remark(report))
    return said
