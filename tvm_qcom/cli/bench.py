"""``tvm-qcom bench``: the standard kernels and any models, beside the machine's limit."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from rich.table import Table

import tvm_qcom
from tvm_qcom import InputError, targets
from tvm_qcom.cli import options, output
from tvm_qcom.tools import report
from tvm_qcom.tools.report.columns import columns

_TIMED_RUNS = 9
_TRACED_KEYS = ("dram_bytes", "estimated_ms", "bound_by")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="TFLite or ONNX files")
    options.add_target(parser)
    options.add_option(parser, "precision")
    parser.add_argument("--no-kernels", action="store_true", help="measure only the models")


def run(args: argparse.Namespace) -> None:
    from tvm_qcom.tools import bench_kernels

    if args.no_kernels and not args.models:
        raise InputError("--no-kernels leaves nothing to measure. Name a model.")
    for model in args.models:  # Refuse a wrong path now, and not after the kernels.
        if not Path(model).is_file():
            raise InputError(f"there is no file {model}. Name a TFLite or ONNX model.")
    target = targets.resolve(options.target(args))
    precision = options.precision(args)
    if args.no_kernels:
        options.check_precision(args, args.models)
    work: list[tuple[str, Any]] = []
    if not args.no_kernels:
        for dtype in ("int8", "float32") if target.backend == "hexagon" else ("float32",):
            work += [(title, make()) for title, make in bench_kernels.standard(dtype).items()]
    work += [(Path(model).name, model) for model in args.models]
    rows = []
    with options.run_progress() as progress, tvm_qcom.connect(target, device=args.device) as remote:
        for done, (title, model) in enumerate(work):
            progress("measuring", done, len(work))
            library = tvm_qcom.build(model, target, precision=precision, device=args.device)
            rows.append({"name": title, **_measure(remote, library.artifact)})
        facts = {"target": target.name, "precision": precision, **remote.info}
    remarks = [report.time_remark(rows[0])] if rows[0]["unit"] == "packets" else []
    output.show(args, {**facts, "results": rows}, report.device_line(facts), _table(rows), *remarks)


def _measure(remote: Any, artifact: Any) -> dict[str, Any]:
    """The cost of one run: counted on the emulator, else the median after a first run."""
    from tvm_qcom.device.network import Network
    from tvm_qcom.tools import samples

    inputs, runs = samples.random_inputs(artifact.inputs), []
    with Network(remote, artifact) as network:
        network.run(*inputs)
        first = network.stats()
        unit = next(unit for unit in report.UNITS if unit in first)
        for _ in range(0 if unit == "packets" else _TIMED_RUNS):
            network.run(*inputs)
            runs.append(network.stats()[unit])
        profiled = {}
        if unit == "packets":
            network.reset()
            profiled = report.with_profile(artifact.meta, network.profile(*inputs), first)
    meta, cost = artifact.meta, statistics.median(runs or [first[unit]])
    floor = report.least_cost(meta, unit)
    return {
        "macs": meta["macs"],
        "unit": unit,
        unit: cost,
        "macs_per_unit": meta["macs"] / max(cost, 1),
        "limit": meta["macs"] / floor if floor else None,
        "longest_thread_packets": first.get("longest_thread_packets"),
        "scalar_ops": report.summarize(meta)["scalar_ops"],
        **{key: profiled[key] for key in _TRACED_KEYS if key in profiled},
    }


def _table(rows: list[dict[str, Any]]) -> Table:
    unit = rows[0]["unit"]
    table = Table("Work", box=None)
    for title in (unit.capitalize(), f"MAC/{unit[:-1]}", "Limit", "Share", "Longest thread"):
        table.add_column(title, justify="right")
    traced = [column for column in columns({"ops": rows}) if column.key in _TRACED_KEYS]
    for column in traced:
        table.add_column(column.title, justify="right", no_wrap=True)
    for row in rows:
        rate, limit, longest = row["macs_per_unit"], row["limit"], row["longest_thread_packets"]
        beside = (f"{limit:.0f}", f"{rate / limit:.0%}") if limit else ("", "")
        cells = f"{row[unit]:,.0f}", f"{rate:.1f}", *beside, f"{longest:,}" if longest else ""
        table.add_row(row["name"], *cells, *(column.text(row) for column in traced))
    return table
