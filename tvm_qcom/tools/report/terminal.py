"""The report as a table for a terminal."""

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tvm_qcom.tools.report.columns import Column, columns, headline, remarks
from tvm_qcom.tools.report.summary import Facts

_LEAST_NEEDED_FIRST = (
    "Inputs",
    "Stalls (est.)",
    "MACs",
    "Longest thread",
    "HMX multiplies",
    "Op",
    "Outputs",
    "Tuned from",
)
_LESS_NEEDED_THAN_AN_ESTIMATE = ("Of limit", "Share", "DRAM", "Schedule")
_CELL_WIDTH = 24  # The characters that a name needs. Other cells may wrap beyond this.


def render(report: Facts, width: int) -> list[RenderableType]:
    """One row for each op, then the totals. A narrow terminal loses the least needed columns."""
    name, *shown = columns(report)
    left_out = []
    further = _LESS_NEEDED_THAN_AN_ESTIMATE if "estimated_ms" in report else ()
    for title in (*_LEAST_NEEDED_FIRST, *further):
        if _room(shown, report, width) < _CELL_WIDTH:
            left_out += [column.title for column in shown if column.title == title]
            shown = [column for column in shown if column.title != title]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(name.title, no_wrap=True)
    for column in shown:
        if column.numeric:
            table.add_column(column.title, justify="right", no_wrap=True)
        else:
            table.add_column(column.title, overflow="fold")
    room = max(_room(shown, report, width), _CELL_WIDTH // 2)
    for op in report["ops"]:
        cells = _end_of(name.text(op), room), *(column.text(op) for column in shown)
        table.add_row(*map(Text, cells), style="yellow" if op["reason"] else None)
    hint = f"Too narrow for {', '.join(left_out)}: see --html or --json."
    return [table, "", *headline(report), *remarks(report), *([hint] if left_out else [])]


def _room(others: list[Column], report: Facts, width: int) -> int:
    """The width that the other columns, and two characters beside each, leave for the names."""
    longest = (max(map(len, [c.title, *map(c.text, report["ops"])])) for c in others)
    return width - sum(min(length, _CELL_WIDTH) + 2 for length in longest)


def _end_of(name: str, room: int) -> str:
    """Names tend to differ at their ends, so a long one loses its start."""
    kept = room - len("...")
    return name if len(name) <= room else f"...{name[-kept:]}"
