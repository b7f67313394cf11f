"""``tvm-qcom compile``: a model becomes one artifact file."""

import argparse
from pathlib import Path
from typing import Any

import tvm_qcom
from tvm_qcom import targets
from tvm_qcom.artifact import Entry
from tvm_qcom.cli import options, output
from tvm_qcom.errors import InputError
from tvm_qcom.toolchain import cross, java
from tvm_qcom.tools import report, samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="ARTIFACT", help="the file to write, as net.so"
    )
    parser.add_argument(
        "--emit",
        type=str.lower,
        choices=("artifact", "c", "aar"),
        default="artifact",
        help="c makes -o a folder, for programs in C or Python; aar makes it an Android library",
    )
    parser.add_argument(
        "--abi",
        action="append",
        choices=cross.ABIS,
        help="with --emit, a library to build; may be repeated (default: all, or Android's two)",
    )
    parser.add_argument(
        "--precompile",
        action="store_true",
        help="Adreno: add the device's compiled programs, for a fast first launch",
    )


def run(args: argparse.Namespace) -> None:
    from tvm_qcom.tools import aar, export

    if args.emit == "c":
        export.check_folder(args.output)
    elif args.abi and args.emit == "artifact":
        raise InputError("--abi is for --emit c and aar. An artifact is the same for every ABI.")
    else:
        options.check_writable(args.output)
    jdk = java.Jdk.find() if args.emit == "aar" else None
    if args.precompile and targets.resolve(options.target(args)).backend != "adreno":
        raise InputError("--precompile is for Adreno targets. Hexagon code is always compiled.")
    artifact, precompiled = options.build(args), {}
    if args.precompile:
        from tvm_qcom.device.precompile import precompile

        with tvm_qcom.connect(options.target(args), args.device) as remote:
            artifact = precompile(remote, artifact)
            precompiled = {"precompiled_for": remote.info["device"]}
    if args.emit == "c":
        with output.progress() as progress:
            file = export.export(artifact, args.output, args.abi or list(cross.ABIS), progress)
    elif jdk:
        with output.progress() as progress:
            aar.export(artifact, file := args.output, args.abi or aar.ANDROID_ABIS, jdk, progress)
    else:
        artifact.save(file := args.output)
    size = Path(file).stat().st_size
    summary = report.summarize(artifact.meta)
    reports, work = report.by_entry(artifact.meta), []
    for name, entry in artifact.entries.items():
        if len(reports) > 1:
            inputs = ", ".join(f"{port.name}: {samples.describe(port)}" for port in entry.inputs)
            work.append(f"Entry   {name}({inputs})")
        work.append(report.work_line(report.summarize(reports[name])))
    described = {
        "entries": list(reports),
        "signatures": [_signature(x, reports[x.name]) for x in artifact.entries.values()],
        "states": artifact.meta.get("states", []),
    }
    output.show(
        args,
        {"artifact": file, "bytes": size, **summary, **described, **precompiled},
        f"Wrote {args.output} ({report.byte_count(size)}) for {summary['target']}",
        *work,
        *report.state_lines(artifact.meta),
        *(f"It holds program binaries for {device}" for device in precompiled.values()),
    )


def _signature(entry: Entry, facts: dict[str, Any]) -> dict[str, Any]:
    inputs, outputs = (
        [{"name": port.name, "shape": port.shape, "dtype": port.dtype} for port in ports]
        for ports in (entry.inputs, entry.outputs)
    )
    summary = report.summarize(facts)
    work = {key: summary[key] for key in ("macs", "ops", "scalar_ops", "slow_ops", "notes")}
    return {"entry": entry.name, "inputs": inputs, "outputs": outputs, **work}
