"""``tvm-qcom run``: one inference of a model or an artifact."""

import argparse
import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_qcom import InputError
from tvm_qcom.artifact import Artifact, Entry
from tvm_qcom.artifact.signature import function_of
from tvm_qcom.cli import entries, options, output, predictions
from tvm_qcom.support import storage
from tvm_qcom.tools import labels, report, samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser, artifact=True)
    entries.add_argument(parser, "the first function")
    options.add_inputs(parser)
    parser.add_argument("--output", metavar="OUT.npz", help="store the outputs under their names")
    parser.add_argument(
        "--labels", metavar="FILE", help="class names, as lines or JSON (default: the model's own)"
    )
    parser.add_argument(
        "--repeat",
        type=options.count,
        metavar="N",
        help="run N more times, and give the median and the 99th percentile",
    )
    options.add_power(parser)


def run(args: argparse.Namespace) -> None:
    options.check_writable(args.output)
    options.check_inputs(args)
    given_labels = labels.read(args.labels) if args.labels else None
    artifact, target = options.load_or_build(args)
    if args.shared_buffers and artifact.backend != "hexagon":
        raise InputError("--shared-buffers is for Hexagon targets. Leave it out.")
    ports = {name: entry.inputs for name, entry in artifact.entries.items()}
    entry = artifact.entries[entries.chosen(args, ports)]
    inputs = options.inputs(args, entry.inputs, artifact.meta.get("metadata", {}))
    predict = _reader(artifact, entry, given_labels)
    facts = report.by_entry(artifact.meta)[entry.name]
    summary = report.summarize(facts)
    session = {"power": args.power, "shared_buffers": args.shared_buffers}
    needs_profile = report.may_have_costly_ops(facts)
    steps = report.step_count(facts) * (1 + (args.repeat or 0) + needs_profile)
    with options.network(args, artifact, target, steps, **session) as loaded:
        network = loaded[entry.name]
        arrays, stats = network.run(*inputs), network.stats()
        if args.repeat:
            stats["repeat"] = network.repeat(args.repeat)
        if needs_profile:
            network.reset()
            profiled = report.with_profile(facts, network.profile(*inputs), stats)
            for sentence in report.costly_ops(profiled):
                output.complain("warning", sentence)
    top = predict(arrays)
    if args.output:
        storage.write_atomically(args.output, _npz(entry.outputs, arrays))
    outputs = [{"name": p.name, "shape": p.shape, "dtype": p.dtype} for p in entry.outputs]
    output.show(
        args,
        {**summary, **stats, "entry": entry.name, "outputs": outputs, "top": top},
        *([f"Entry   {entry.name}, of {', '.join(ports)}"] if len(ports) > 1 else []),
        *map(_output_line, entry.outputs, arrays),
        *map(_class_line, top),
        report.device_line(stats),
        report.work_line(summary),
        *report.state_lines(facts),
        *report.cost_lines(summary, stats),
        *_repeat_lines(stats),
    )


def _reader(artifact: Artifact, entry: Entry, given: labels.Labels | None) -> predictions.Reader:
    """With the labels that were given, else with the model's own if they fit it."""
    if not given and function_of(entry.name) == artifact.entry:
        for packed in artifact.meta.get("metadata", {}).get("labels", []):
            try:
                own = labels.parse(packed["text"], "the model's own label file")
                return predictions.reader(entry.outputs, own, packed["name"])
            except InputError as error:
                output.complain("warning", f"{error} It is not used; --labels gives another.")
    return predictions.reader(entry.outputs, given)


def _repeat_lines(stats: dict[str, Any]) -> list[str]:
    if "repeat" not in stats:
        return []

    def spread(name: str) -> str:
        figures = stats["repeat"][name]
        median, p99 = (
            f"{value:,} packets" if figures["unit"] == "packets" else f"{value / 1e6:.3f} ms"
            for value in (figures["median"], figures["p99"])
        )
        label = " (emulated; it predicts no device's time)" if stats["emulated"] else ""
        return f"median {median}, 99th percentile {p99}{label}"

    return [
        f"Repeat  {stats['repeat']['count']:,} runs: {spread('run')}",
        f"        transfer of inputs and outputs: {spread('transfer')}",
    ]


def _npz(ports: Sequence[Any], arrays: Sequence[np.ndarray]) -> bytes:
    """What ``numpy.savez`` would write, if it took any name and the same one twice."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for index, (port, array) in enumerate(zip(ports, arrays, strict=True)):
            taken = f"{port.name}.npy" in archive.namelist()
            name = f"{port.name}_{index}" if taken else port.name
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return data.getvalue()


def _output_line(port: Any, array: np.ndarray) -> str:
    if array.size <= 8:
        values = np.array2string(array.ravel(), precision=5)
    else:
        numbers = array[~np.isnan(array)]  # A detector's padding is NaN.
        parts = [f"from {numbers.min():.5g} to {numbers.max():.5g}"] if numbers.size else []
        if nans := array.size - numbers.size:
            parts.append(f"{nans:,} NaN")
        values = ", and ".join(parts)
    return f"Output  {port.name}: {samples.describe(port)}, {values}"


def _class_line(entry: predictions.Prediction) -> str:
    measure = f"{entry['share']:.1%}" if "share" in entry else f"{entry['score']:.4f}"
    name = f"{entry['label']} ({entry['index']})" if entry["label"] else f"class {entry['index']}"
    return f"{measure:>14}  {name}"
