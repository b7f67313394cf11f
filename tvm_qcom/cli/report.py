"""``tvm-qcom report``: how each op runs, and with ``--profile`` what it costs."""

import argparse
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from tvm_qcom import InputError
from tvm_qcom.artifact import Artifact, is_artifact
from tvm_qcom.cli import entries, options, output
from tvm_qcom.support import storage
from tvm_qcom.tools import report
from tvm_qcom.tools.report import page, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser, artifact=True)
    parser.add_argument("--profile", action="store_true", help="run once, and measure each op")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one page")
    entries.add_argument(parser, "all")
    options.add_inputs(parser)


def _refuse_options_of_a_run(args: argparse.Namespace) -> None:
    given = {"--input": args.input}
    if not args.frame:
        given |= {"--mean": args.mean, "--std": args.std, "--bgr": args.bgr}
    given["--device"] = args.device and is_artifact(args.model)  # It steers a model's build.
    if idle := [flag for flag, value in given.items() if value]:
        raise InputError(f"{idle[0]} does nothing here unless the model runs. Add --profile.")


def run(args: argparse.Namespace) -> None:
    options.check_writable(args.html)
    if not args.profile:
        _refuse_options_of_a_run(args)
    options.check_inputs(args)
    artifact, target = options.load_or_build(args)
    built_for = artifact.meta["target"]
    if not args.profile and target not in (built_for, artifact.backend):
        raise InputError(
            f"{args.model} was compiled for {built_for}. Another --target needs --profile, "
            "or the model that it came from."
        )
    ports = {name: entry.inputs for name, entry in artifact.entries.items()}
    described = report.by_entry(artifact.meta)
    reports = [described[name] for name in entries.covered(args, ports)]
    if args.profile:
        reports = _profiled(args, artifact, target, ports)
    if args.html:
        storage.write_atomically(args.html, page.render(reports, Path(args.model).name).encode())
    shown: list[RenderableType] = []
    for facts in reports:
        if len(ports) > 1:
            shown += [""] * bool(shown) + [f"Entry   {facts['entry']}"]
        shown += terminal.render(facts, output.console().width)
    first, *others = map(_with_lists, reports)
    result = first | {"entries": list(ports)} | ({"other_entries": others} if others else {})
    output.show(args, result, *shown)


def _with_lists(facts: dict[str, Any]) -> dict[str, Any]:
    summary = report.summarize(facts)
    return facts | {key: summary[key] for key in ("scalar_ops", "slow_ops")}


def _profiled(
    args: argparse.Namespace, artifact: Artifact, target: str, ports: entries.Inputs
) -> list[dict[str, Any]]:
    """The report of each entry, with the costs of a run that starts from the initial state."""
    inputs = entries.inputs_of_each(args, ports, artifact.meta.get("metadata", {}))
    described, reports = report.by_entry(artifact.meta), []
    steps = 2 * sum(report.step_count(described[name]) for name in inputs)
    with options.network(args, artifact, target, steps) as loaded:
        for name, arrays in inputs.items():
            network = loaded[name]
            network.reset()
            network.run(*arrays)
            stats = network.stats()
            network.reset()
            reports.append(report.with_profile(described[name], network.profile(*arrays), stats))
    for facts in reports:
        for sentence in report.costly_ops(facts):
            output.complain("warning", sentence)
    return reports
