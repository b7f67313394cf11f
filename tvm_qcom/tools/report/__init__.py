"""How each op of an artifact runs and what it costs: as data, as a table and as a page."""

from tvm_qcom.tools.report.profile import (
    UNITS,
    costly_ops,
    least_cost,
    may_have_costly_ops,
    with_profile,
)
from tvm_qcom.tools.report.summary import (
    by_entry,
    byte_count,
    cost_lines,
    device_line,
    state_lines,
    step_count,
    summarize,
    time_range,
    time_remark,
    work_line,
)

__all__ = [
    "UNITS",
    "by_entry",
    "byte_count",
    "cost_lines",
    "costly_ops",
    "device_line",
    "least_cost",
    "may_have_costly_ops",
    "state_lines",
    "step_count",
    "summarize",
    "time_range",
    "time_remark",
    "with_profile",
    "work_line",
]
