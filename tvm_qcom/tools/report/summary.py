"""The few lines that say what ran, where, and at what cost."""

from collections.abc import Mapping
from typing import Any

Facts = Mapping[str, Any]
"""A JSON object of a report, an op or a run. ``docs/cli.md`` lists the keys."""


def byte_count(size: float) -> str:
    """As in "3.4 MiB"."""
    if size < 1 << 10:
        return f"{size:.0f} B"
    return f"{size / (1 << 10):.1f} KiB" if size < 1 << 20 else f"{size / (1 << 20):.1f} MiB"


def time_range(estimated_ms: Facts) -> str:
    """As in "2.34 to 3.84", with three digits unless those are below a microsecond."""
    high = estimated_ms["high"]
    decimals = 1 if high >= 10 else 2 if high >= 1 else 3
    return f"{estimated_ms['low']:.{decimals}f} to {high:.{decimals}f}"


def time_remark(profiled: Facts) -> str:
    """What an emulated profile's milliseconds are, or why it has none."""
    if "estimated_ms" in profiled:
        return (
            "Milliseconds are estimates from the emulator's counts and published rates, not "
            "measurements. The low one has packets and memory overlap fully, the high one never."
        )
    if "dram_bytes" in profiled:
        return "No time is estimated, as no rates are published for this version of Hexagon."
    return "Memory was not traced, so no time is estimated. That needs a QEMU that takes plugins."


def by_entry(meta: Facts) -> dict[str, dict[str, Any]]:
    """An artifact's description as one for each entry, with the keys that they share in all."""
    own = ("entry", "macs", "notes", "ops", "aliases")
    first = {key: value for key, value in meta.items() if key != "other_entries"}
    shared = {key: value for key, value in first.items() if key not in own}
    others = {report["entry"]: shared | report for report in meta.get("other_entries", [])}
    return {first.get("entry", "main"): first, **others}


def step_count(report: Facts) -> int:
    """How many steps one run of an entry has."""
    return sum(len(op["steps"]) for op in report["ops"])


def state_lines(meta: Facts) -> list[str]:
    """What stays on the device between runs."""
    states = meta.get("states", [])
    return [f"State   {each['name']}: {each['dtype']}{each['shape']}" for each in states]


def slow_ops(meta: Facts) -> list[Facts]:
    """The ops that have vector code, and yet are far below the limit of their unit."""
    return [op for op in meta["ops"] if op["vectorized"] and op["reason"]]


def summarize(meta: Facts) -> dict[str, Any]:
    """An artifact's description, with its ops counted."""
    return {
        **{key: meta[key] for key in ("target", "precision", "macs", "arena_bytes", "notes")},
        "rounding": meta.get("rounding", "exact"),
        "ops": len(meta["ops"]),
        "scalar_ops": [op["name"] for op in meta["ops"] if not op["vectorized"]],
        "slow_ops": [op["name"] for op in slow_ops(meta)],
        "tuning_logs": sorted({op["log"] for op in meta["ops"] if op["log"]}),
    }


def device_line(stats: Facts) -> str:
    """Which device ran the model."""
    says_so = any(word in stats["device"].lower() for word in ("emulat", "standing in"))
    return f"Device  {stats['device']}{' (emulated)' if stats['emulated'] and not says_so else ''}"


def work_line(summary: Facts) -> str:
    """How many ops there are, and how many have no vector code or are slow."""
    scalar = len(summary["scalar_ops"])
    noun = "op" if summary["ops"] == 1 else "ops"
    vectors = f"{scalar} without vector code" if scalar else "all vectorized"
    if slow := len(summary["slow_ops"]):
        vectors += f", {slow} far below the limit"
    return (
        f"Work    {summary['ops']} {noun}, {vectors}; "
        f"{summary['macs']:,} MACs; arena {byte_count(summary['arena_bytes'])}"
    )


def cost_lines(summary: Facts, stats: Facts) -> list[str]:
    """What one inference cost, in the units that the device counts, and the build's notes."""
    lines = []
    if packets := stats.get("packets"):
        lines.append(
            f"Cost    {packets:,} packets, {stats['longest_thread_packets']:,} on the longest "
            f"thread; {summary['macs'] / packets:.1f} MAC/packet"
        )
    elif cycles := stats.get("cycles"):
        lines.append(f"Cost    {cycles:,} cycles")
    lines += _traced_lines(stats)
    if "programs_built" in stats:
        lines.append(f"Cache   {stats['programs_built']} program(s) built from source")
    if summary["rounding"] == "fast":
        lines.append("Round   fast: a layer on the matrix unit may be one level from the exact one")
    lines += [f"Tuned   from {log}" for log in summary["tuning_logs"]]
    return lines + [f"Note    {note}" for note in summary["notes"]]


def _traced_lines(stats: Facts) -> list[str]:
    lines = []
    if "dram_bytes" in stats:
        by_dma = f", {byte_count(stats['dma_bytes'])} of it by DMA" if "dma_bytes" in stats else ""
        lines.append(f"DRAM    {byte_count(stats['dram_bytes'])} per inference{by_dma} (traced)")
    if time := stats.get("estimated_ms"):
        slowest, fastest = (_three_digits(1000 / time[end]) for end in ("high", "low"))
        busy = ", ".join(
            f"{part} {_three_digits(ms)} ms"
            for part, ms in stats["estimated_busy_ms"].items()
            if ms
        )
        rate = f"{slowest} to {fastest} runs a second"
        lines += [f"Time    estimated {time_range(time)} ms, or {rate}", f"Busy    {busy} (est.)"]
    return lines


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
