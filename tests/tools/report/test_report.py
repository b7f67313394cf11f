"""The report's figures, table and page, from a description written by hand."""

import io
from html.parser import HTMLParser

import pytest
from rich.console import Console

from tvm_qcom.support.text import printable
from tvm_qcom.tools import report
from tvm_qcom.tools.report import page, terminal

NAME = '"><img src=x onerror=alert(1)>[bold]\x1b[2J'


def op(name, dtype, macs, steps, **more):
    tensor = {"name": name, "shape": [1, 8, 8, 32], "dtype": dtype}
    known = {"op": "conv2d", "fused": [], "schedule": "conv", "knobs": {"rows": 4}, "log": None}
    given = {"name": name, "inputs": [tensor], "outputs": [tensor], "macs": macs, "steps": steps}
    return {**known, **given, "vectorized": "reason" not in more, "reason": None, **more}


META = {
    "target": "hexagon-qcs6490",
    "precision": "fp32",
    "macs": 12_800 + 800,
    "arena_bytes": 4096,
    "notes": ["<b>a note</b>"],
    "ops": [
        op("first", "int8", 12_800, [0, 1], log="/logs/board.jsonl", estimated_stall_share=0.125),
        op("second", "float32", 800, [2]),
        op(NAME, "int32", 0, [3], reason="no <vector> schedule", fused=[NAME]),
    ],
}
STEPS = [{"packets": n, "longest_thread_packets": n // 2} for n in (20, 80, 100, 200)]
STATS = {"device": "QEMU", "emulated": True, "packets": 420, "longest_thread_packets": 220}
PROFILED = report.with_profile(META, STEPS, STATS)


def printed(facts, width):
    console = Console(file=io.StringIO(), width=width, markup=False)
    for part in terminal.render(facts, width):
        console.print(part)
    return console.file.getvalue()


def test_costs_are_summed_over_an_ops_steps_and_compared_with_its_limit():
    keys = "packets", "longest_thread_packets", "share", "limit_share"
    figures = [tuple(op[key] for key in keys) for op in PROFILED["ops"]]
    assert figures == [(100, 50, 0.25, 0.5), (100, 50, 0.25, 0.25), (200, 100, 0.5, None)]
    ops = [op("halves", "float16", 800, [2]), op("planes", "uint8", 800, [2], limit=128)]
    others = report.with_profile({**META, "ops": ops}, STEPS, STATS)
    assert [op["limit_share"] for op in others["ops"]] == [800 / 6400, 800 / 12_800]
    (warning,) = report.costly_ops(PROFILED)
    assert "50% of the run" in warning


def test_a_thread_can_issue_a_packet_every_second_cycle():
    measured = report.with_profile(META, [{"cycles": 100}] * 4, {"device": "a", "emulated": False})
    assert measured["ops"][0]["limit_share"] == pytest.approx(12_800 / (200 * 128))
    assert "Packets" not in printed(measured, 300)


def test_a_stand_in_drivers_times_are_not_called_adrenos():
    timed = report.with_profile(
        META, [{"nanoseconds": 5000}] * 4, {"device": "a", "emulated": True}
    )
    assert "say nothing about Adreno" in printed(timed, 300)
    assert "Of limit" not in printed(timed, 300)


def test_the_table_shows_everything_and_labels_estimates():
    text = printed(PROFILED, 300)
    expected = (
        "int8 1x8x8x32",
        "no: no <vector> schedule",
        "board.jsonl",
        "Stalls (est.)",
        "12.5%",
    )
    for words in (*expected, "QEMU (emulated)", "a note", "[bold]\\x1b", "not times"):
        assert words in text
    assert "\x1b" not in text


def test_a_narrow_terminal_keeps_the_costs_and_says_what_it_left_out():
    text = printed(PROFILED, 80)
    assert "Too narrow for Inputs" in text
    assert "50.0%" in text
    assert "…" not in text


@pytest.mark.parametrize("facts", [META, PROFILED])
def test_the_page_stands_alone_and_keeps_names_as_text(facts):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attrs: tags.append((tag, dict(attrs)))
    parser.handle_data = texts.append
    parser.feed(page.render([facts], NAME))
    assert not {tag for tag, _ in tags} & {"img", "script", "link", "b", "vector"}
    bars = [attrs for tag, attrs in tags if tag == "a"]
    assert [bar["href"] for bar in bars] == ["#op0", "#op1", "#op2"]
    assert "height:100.00%" in bars[2 if facts is PROFILED else 0]["style"]
    assert printable(NAME) in texts
