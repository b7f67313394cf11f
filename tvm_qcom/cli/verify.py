"""``tvm-qcom verify``: the first layer that differs from LiteRT or ONNX Runtime."""

import argparse
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import RenderableType
from rich.table import Table

import tvm_qcom
from tvm_qcom import Error, InputError, targets
from tvm_qcom.artifact import is_artifact
from tvm_qcom.artifact.signature import function_of
from tvm_qcom.cli import entries, options, output
from tvm_qcom.compiler.options import IMPORT_OPTIONS, BuildOptions
from tvm_qcom.tools import report

if TYPE_CHECKING:
    from tvm_qcom.artifact import Artifact, Entry
    from tvm_qcom.compiler.codegen import Progress
    from tvm_qcom.compiler.frontend.entries import Imported
    from tvm_qcom.device.session import Session
    from tvm_qcom.graph import Graph
    from tvm_qcom.tools.verify import Calls, Comparison, Verdict

_NAME = 60
"""How much of a name the table shows: converters join many into one."""
_FAST_ROUNDING = (
    "Rounding is fast, so each 8-bit convolution or matrix product is held to one step (level) "
    "from the reference, and not to its exact values."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser, artifact=True)
    entries.add_argument(parser, "all")
    options.add_inputs(parser)
    parser.add_argument(
        "--reference",
        metavar="MODEL",
        help="the file that LiteRT or ONNX Runtime runs (default: MODEL; an artifact needs one)",
    )


def _load_model(args: argparse.Namespace) -> list["Imported"]:
    from tvm_qcom.compiler import rounding
    from tvm_qcom.compiler.frontend.entries import load_entries

    given = BuildOptions(**options.build_options(args))
    if args.reference:
        load_entries(args.reference, given)
    imported = load_entries(args.model, given)
    rounding.check(
        given.rounding, (x.graph for x in imported), targets.resolve(options.target(args))
    )
    return imported


def _load_reference(args: argparse.Namespace, artifact: "Artifact", entry: "Entry") -> "Imported":
    """The part of ``--reference`` that one of an artifact's entries was compiled from."""
    from tvm_qcom.compiler import frontend
    from tvm_qcom.compiler.frontend import frames, signatures
    from tvm_qcom.compiler.frontend.entries import Imported

    shapes = {port.name: port.shape for port in entry.inputs}
    metadata = artifact.meta.get("metadata", {})
    frame = next((each for each in metadata.get("frames", []) if each["entry"] == entry.name), None)
    if frame:
        shapes[frame["name"]] = tuple(frame["shape"])
    fitting = [
        name
        for name in signatures.names(args.reference)
        if set(shapes) <= set(signatures.aliases(args.reference, name).values())
    ]
    signature = next(iter(fitting), None)
    if function_of(entry.name) in signatures.names(args.reference):
        signature = function_of(entry.name)
    # Build options are for the first function. TFLite's variables need none, and have no "output".
    is_first = function_of(entry.name) == artifact.entry
    states = [state for state in artifact.meta.get("states", []) if is_first and "output" in state]
    shapes |= {state["name"]: tuple(state["shape"]) for state in states}
    graph, params = frontend.load_with_params(
        args.reference,
        params=options.given_options(args).get("params") if is_first else None,
        shapes=shapes,
        state={state["name"]: state["output"] for state in states},
        start=list(shapes),
        stop=[port.name for port in entry.outputs],
        signature=signature,
    )
    known = {*shapes, *(state.input for state in graph.states)}
    if unbound := [tensor.name for tensor in graph.inputs if tensor.name not in known]:
        raise InputError(
            f"{args.reference} has the input {unbound[0]!r}, which {args.model} lacks. If it was "
            "compiled with a --param, give the same one here."
        )
    framed = frames.restore(frame, graph, metadata.get("normalization", [])) if frame else None
    whole = framed.whole() if framed else graph
    return Imported(entry.name, whole, params, signature, framed=framed)


def run(args: argparse.Namespace) -> int:
    from tvm_qcom.compiler.frontend import metadata
    from tvm_qcom.graph.subgraph import caller_ports
    from tvm_qcom.language import is_language_model

    if is_language_model(args.reference or args.model):
        return _verify_language_model(args)
    options.check_inputs(args)
    if not is_artifact(args.model):
        artifact, subjects, target = None, _load_model(args), options.target(args)
        names = [tensor.name for tensor in subjects[0].graph.inputs]
        recorded = metadata.read(args.model, names, args.signature)
        recorded["frames"] = [each.framed.record(each.name) for each in subjects if each.framed]
    elif args.reference:
        artifact, target = options.load_artifact(args, allowed=["params"])
        subjects = [_load_reference(args, artifact, entry) for entry in artifact.entries.values()]
        recorded = artifact.meta.get("metadata", {})
    else:
        raise InputError(f"{args.model} is an artifact: name its model with --reference")
    ports = {subject.name: caller_ports(subject.graph)[0] for subject in subjects}
    inputs = entries.inputs_of_each(args, ports, recorded)
    with options.run_progress() as progress, tvm_qcom.connect(target, device=args.device) as remote:
        progress("running", 0, 1)
        checker = _Checker(args, artifact, target, remote, progress)
        verdicts = {x.name: checker.check(x, inputs[x.name]) for x in subjects if x.name in inputs}
    return _show(args, verdicts, remote.info, names_entries=len(subjects) > 1)


def _verify_language_model(args: argparse.Namespace) -> int:
    from tvm_qcom import language
    from tvm_qcom.tools.verify.language import verify

    if args.input or args.entry:
        raise InputError("--input and --entry do not apply: a language model gets seeded tokens")
    checkpoint = language.read(args.reference or args.model)
    artifact, target = options.load_or_build(args)
    rebuild = None if args.reference else functools.partial(options.build, args)
    with tvm_qcom.connect(target, device=args.device) as remote:
        verdict = verify(checkpoint, remote, artifact, rebuild)
    return _show(args, {artifact.entry: verdict}, remote.info, names_entries=False)


@dataclass
class _Checker:
    """Verifies entries on one device. ``artifact`` is MODEL, if that is one."""

    args: argparse.Namespace
    artifact: "Artifact | None"
    target: str
    remote: "Session"
    progress: "Progress"
    parts_built: int = 0

    @property
    def precision(self) -> str:
        return self.artifact.meta["precision"] if self.artifact else options.precision(self.args)

    @property
    def rounding(self) -> str:
        given = self.artifact.meta.get("rounding") if self.artifact else self.args.rounding
        return given or BuildOptions.rounding

    def check(self, subject: "Imported", inputs: Sequence[np.ndarray]) -> "Verdict":
        from tvm_qcom.tools.verify import verify

        artifact = self.artifact
        return verify(
            subject.graph,
            Path(self.args.reference or self.args.model),
            inputs,
            functools.partial(self._build_and_run, self.precision),
            precision=self.precision,
            rounding=self.rounding,
            in_float=targets.resolve(self.target).backend == "adreno",
            signature=subject.signature,
            params=subject.params,
            framed=subject.framed,
            run_artifact=functools.partial(self._run, artifact, subject.name) if artifact else None,
            run_in_fp32=functools.partial(self._build_and_run, "fp32"),
        )

    def _run(self, artifact: "Artifact", entry: str, calls: "Calls") -> "Calls":
        from tvm_qcom.device.network import Network
        from tvm_qcom.tools.verify import FailedRunError

        with Network(self.remote, artifact) as network:
            try:
                return [network[entry].run(*arrays) for arrays in calls]
            except Error as error:
                raise FailedRunError(str(error)) from error

    def _build_and_run(self, precision: str, part: "Graph", calls: "Calls") -> "Calls":
        from tvm_qcom.compiler.rounding import is_affected

        self.parts_built += 1
        rounding = self.rounding if any(map(is_affected, part.nodes)) else BuildOptions.rounding
        stage = f"checking part {self.parts_built}"
        given = options.given_options(self.args)
        keywords = {name: given[name] for name in given if name not in IMPORT_OPTIONS}
        built = tvm_qcom.build(
            part,
            self.target,
            device=self.args.device,
            progress=lambda _, done, total: self.progress(stage, done, total),
            **keywords | {"precision": precision, "rounding": rounding},
        )
        return self._run(built.artifact, "main", calls)


def _show(
    args: argparse.Namespace,
    verdicts: dict[str, "Verdict"],
    device: dict[str, Any],
    *,
    names_entries: bool,
) -> int:
    shown: list[RenderableType] = []
    for name, verdict in verdicts.items():
        if names_entries:
            shown += [""] * bool(shown) + [f"Entry   {name}"]
        shown += [_table(verdict), report.device_line(device)]
        shown += [_FAST_ROUNDING] * (verdict.rounding == "fast") + [_conclusion(verdict)]
    results = [{"entry": name, **_as_json(verdict)} for name, verdict in verdicts.items()]
    result = {key: device[key] for key in ("device", "emulated")} | results[0]
    if failed := [each for each in results if not each["ok"]]:
        result |= {"ok": False, "first_difference": failed[0]["first_difference"]}
        if len(results) > 1:
            shown += ["", f"Entries that differ: {', '.join(each['entry'] for each in failed)}"]
    if others := results[1:]:
        result["other_entries"] = others
    output.show(args, result, *shown)
    return 1 if failed else 0


def _as_json(verdict: "Verdict") -> dict[str, Any]:
    def entry(each: "Comparison") -> dict[str, Any]:
        error = each.error if math.isfinite(each.error) else None
        return each._asdict() | {"error": error, "ok": each.ok}

    return {
        "ok": verdict.ok,
        "oracle": verdict.oracle,
        "calls": verdict.calls,
        "rounding": verdict.rounding,
        "first_difference": verdict.culprit.name if verdict.culprit else None,
        "layers": list(map(entry, verdict.frame_and_layers)),
        "chain": list(map(entry, verdict.chain)),
        "logits": list(map(entry, verdict.logits)),
        "outputs": list(map(entry, verdict.outputs)),
    }


def _table(verdict: "Verdict") -> Table:
    table = Table("Op", "Type", "Error", "Allowed", "", "Layer", box=None)
    sections = {
        "": verdict.frame_and_layers,
        "in the chain": [link for link in verdict.chain if not link.ok],
        "logits": verdict.logits,
        "whole model": verdict.outputs,
    }
    for kind, rows in sections.items():
        for row in rows:
            cells = kind or row.op, row.dtype, f"{row.error:.3g}", f"{row.allowed:.3g}"
            remark = "DIFFERS" if not row.ok else f"{row.ties} ties" if row.ties else ""
            table.add_row(*cells, remark, row.name[:_NAME])
    return table


def _conclusion(verdict: "Verdict") -> str:
    if (frame := verdict.frame) and not frame.ok:
        return (
            f"The frame's pixels differ from NumPy's: {frame.differing} of {frame.size} values, "
            f"the worst by {frame.error:.3g} levels."
        )
    if culprit := verdict.culprit:
        unit = "" if culprit.dtype.startswith("float") else " levels"
        context = " It agrees alone, and differs after the layers before it."
        return (
            f"The first layer that differs from {verdict.oracle} is "
            f"{culprit.name} ({culprit.op}): {culprit.differing} of "
            f"{culprit.size} values, the worst by {culprit.error:.3g}{unit}."
            f"{'' if verdict.differs_alone else context}"
        )
    if verdict.oracle == "NumPy":  # It gives no layers.
        return f"The logits {'agree with' if verdict.ok else 'differ from'} NumPy's."
    agreement = f"All {len(verdict.layers)} layers agree with {verdict.oracle}"
    if verdict.frame:
        agreement = f"The frame's pixels agree with NumPy. {agreement} on those pixels"
    if not verdict.ok:
        return f"{agreement}, but the whole model differs."
    if verdict.calls > 1:
        agreement += f" over {verdict.calls} calls"
    if verdict.chain:
        return (
            f"{agreement}. Their allowed differences grow from layer to layer, so the whole model "
            "was judged against the device's own layers, chained, and agrees with those."
        )
    exact = not any(each.error or each.ties for each in verdict.comparisons)
    return f"{agreement}{', bit for bit' if exact else ''}, and so does the whole model."
