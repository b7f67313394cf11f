"""From a model to an artifact."""

import dataclasses
import importlib
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tvm_qcom import language, targets
from tvm_qcom.artifact import Artifact, Entry, Port
from tvm_qcom.compiler import frontend, passes, rounding, slow_ops
from tvm_qcom.compiler.codegen import Emitted, Progress
from tvm_qcom.compiler.frontend import metadata, signatures
from tvm_qcom.compiler.frontend.entries import Imported, load_entries
from tvm_qcom.compiler.library import Library
from tvm_qcom.compiler.options import BuildOptions
from tvm_qcom.compiler.tuning_log import database, lookup
from tvm_qcom.device import detect
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.language import decoder
from tvm_qcom.schedules import sharing, states
from tvm_qcom.schedules.family import Tuner
from tvm_qcom.schedules.program import Program
from tvm_qcom.support import sources
from tvm_qcom.support.ffi_version import check_ffi

_CODEGEN = {"hexagon": "hexagon", "adreno": "opencl"}


class _Scheduled(NamedTuple):
    """One entry. ``source`` is its program's graph as it was before the backend's passes."""

    name: str
    source: Graph
    program: Program[Any]
    arguments: Sequence[str] = ()


def build(
    model: Any,
    target: Any = "hexagon",
    *,
    device: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Library:
    """Compile a TFLite or ONNX file, a language model, a Relax or Relay module, or a PrimFunc.

    The ``options`` are ``shapes``, ``params``, ``state`` and the others of ``docs/api.md``.
    ``device`` picks the tuning log, and gives a bare ``hexagon`` or ``adreno`` its version.

    >>> build("mobilenet.tflite", "hexagon-qcs6490").export_library("net.so")  # doctest: +SKIP
    """
    given = BuildOptions.from_keywords(options)
    resolved = target_of(target, device)
    with sources.guarded() as files_read:
        found, notes = lookup.find(resolved, device, given.log)
        if progress:
            progress("importing", 0, 1)
        steered, database_notes = database.steer(model, resolved)
        imported, notes = import_model(steered, given), notes + database_notes
    tuner = lookup.Tuned(found, resolved, given.precision) if found else None
    graphs = simplified(imported, resolved, given)
    graphs = {name: dataclasses.replace(g, notes=g.notes + notes) for name, g in graphs.items()}
    arguments = {entry.name: entry.arguments for entry in imported}
    library = compile_entries(graphs, resolved, given.precision, tuner, progress, arguments)
    library._built_from = files_read
    library.artifact.sections |= imported[0].sections
    if not imported[0].sections:  # Only a language model has any, and it needs no other record.
        _record_source(library.artifact, model, imported, given)
    for report in (library.report, *library.report.get("other_entries", [])):
        for warning in slow_ops.warnings(report["ops"], resolved):
            warnings.warn(warning, stacklevel=2)
    if found and tuner and tuner.stale:
        stale = f"{len(tuner.stale)} record(s) of {found.path} fit no schedule of this release"
        warnings.warn(f"{stale}. They are skipped, and kept.", stacklevel=2)
    return library


def import_model(model: Any, options: BuildOptions) -> list[Imported]:
    """The entries of any kind of model. The first is the default one."""
    if language.is_language_model(model):
        return decoder.load_entries(language.read(model), options)
    return load_entries(model, options)


def simplified(
    entries: Sequence[Imported], target: targets.Target, options: BuildOptions
) -> dict[str, Graph]:
    """The entries' graphs, by name, as ``schedule`` takes them."""
    rounding.check(options.rounding, (entry.graph for entry in entries), target)
    return {e.name: rounding.apply(options.rounding, passes.simplify(e.graph)) for e in entries}


def _record_source(
    artifact: Artifact, model: Any, entries: Sequence[Imported], options: BuildOptions
) -> None:
    """Add to ``meta`` what callers and ``verify`` need to know of the model's file."""
    meta, first = artifact.meta, entries[0].graph
    ports = [port.name for port in (*first.inputs, *first.outputs)]
    if recorded := metadata.read(model, ports, options.signature):
        meta["metadata"] = recorded
    if frames := [entry.framed.record(entry.name) for entry in entries if entry.framed]:
        meta["metadata"] = {**recorded, "frames": frames}
    for entry, report in zip(entries, (meta, *meta.get("other_entries", [])), strict=True):
        inputs = {port.name for port in artifact.entries[entry.name].inputs}
        aliases = signatures.aliases(model, entry.signature).items()
        if named := [{"name": alias, "input": name} for alias, name in aliases if name in inputs]:
            report["aliases"] = named
    if options.state and isinstance(model, str | os.PathLike):
        alias = signatures.aliases(model, options.signature)
        pairs = {alias.get(old, old): new for old, new in options.state.items()}
        for state in meta.get("states", []):
            if state["name"] in pairs:
                state["output"] = pairs[state["name"]]


def target_of(target: Any, device: str | None) -> targets.Target:
    """What to build for, once it is known that the installed TVM can."""
    check_ffi()
    return detect.target_of(target, device)


def load(model: Any, **options: Any) -> Graph:
    """Import and simplify."""
    return passes.simplify(frontend.load(model, **options))


def schedule(
    graph: Graph, target: targets.Target, precision: str, tuner: Tuner | None = None
) -> Program[Any]:
    backend = importlib.import_module(f"tvm_qcom.schedules.{target.backend}")
    program: Program[Any] = backend.lower(graph, target, precision=precision, tuner=tuner)
    return program


def compile_graph(
    graph: Graph,
    target: targets.Target,
    precision: str = "fp32",
    tuner: Tuner | None = None,
    progress: Progress | None = None,
) -> Library:
    """Schedule and compile a simplified graph, as the entry ``main``."""
    return compile_entries({"main": graph}, target, precision, tuner, progress)


def compile_entries(
    graphs: Mapping[str, Graph],
    target: targets.Target,
    precision: str = "fp32",
    tuner: Tuner | None = None,
    progress: Progress | None = None,
    arguments: Mapping[str, Sequence[str]] = {},
) -> Library:
    """Compile simplified graphs into one artifact, with an entry of the given name for each.

    The entries share their weights, and states of one name. The first is the default one.
    ``arguments`` has the order of the parameters of those that are PrimFuncs.
    """
    if not graphs:
        raise InputError("there is no function to compile")
    programs = sharing.schedule_entries(
        list(graphs.values()), lambda graph: schedule(graph, target, precision, tuner)
    )
    entries = [
        _Scheduled(name, graph, program, arguments.get(name, ()))
        for (name, graph), program in zip(graphs.items(), programs, strict=True)
    ]
    return _link(entries, progress)


def assemble(*programs: Program[Any], names: Sequence[str] = ("main",)) -> Library:
    """Generate the code of programs that are already scheduled, as entries with these names."""
    return _link([_Scheduled(n, p.graph, p) for n, p in zip(names, programs, strict=True)], None)


def _link(entries: Sequence[_Scheduled], progress: Progress | None) -> Library:
    programs = [entry.program for entry in entries]
    target = programs[0].target
    first, *others = map(_signature, entries)
    codegen = importlib.import_module(f"tvm_qcom.compiler.codegen.{_CODEGEN[target.backend]}")
    emitted = codegen.emit(programs, progress or (lambda stage, done, total: None))
    first_report, *other_reports = (
        {
            "entry": entry.name,
            "macs": sum(node.macs for node in entry.source.nodes),
            "notes": entry.program.graph.notes,
            "ops": [
                slow_ops.with_reason(op, target)
                for op in _describe_ops(entry.program, emitted, number)
            ],
        }
        for number, entry in enumerate(entries)
    )
    meta = {
        "target": target.name,
        "precision": programs[0].precision,
        "rounding": rounding.of(entry.source for entry in entries),
        "arena_bytes": emitted.arena_bytes,
        **first_report,
    }
    if other_reports:
        meta["other_entries"] = other_reports
    kept = {name: pair.old for program in programs for name, pair in program.states.items()}
    if kept:
        meta["states"] = [_describe_tensor(tensor) for tensor in kept.values()]
    artifact = Artifact(
        target.backend,
        target.version,
        first.name,
        first.inputs,
        first.outputs,
        meta,
        emitted.sections,
        first.arguments,
        tuple(others),
    )
    return Library(artifact, emitted.source)


def _signature(entry: _Scheduled) -> Entry:
    inputs, outputs, kept = states.interface(entry.source)
    assert kept.keys() == entry.program.states.keys(), "a backend's pass has lost a state"
    return Entry(entry.name, tuple(map(_port, inputs)), tuple(map(_port, outputs)), entry.arguments)


def _port(tensor: Tensor) -> Port:
    quant = (tensor.scale, tensor.zero_point) if tensor.quant else ()
    return Port(tensor.name, tensor.shape, tensor.dtype, *quant)


def _describe_tensor(tensor: Tensor) -> dict[str, Any]:
    return {"name": tensor.name, "shape": list(tensor.shape), "dtype": tensor.dtype}


def _describe_ops(program: Program[Any], emitted: Emitted, number: int) -> list[dict[str, Any]]:
    steps: dict[int, list[int]] = {}
    for index, launch in enumerate(program.launches):
        steps.setdefault(launch.op, []).append(index)
    return [
        {
            "name": node.name or node.output.name,
            "op": node.label or node.op,
            "fused": node.fused,
            "inputs": [{"shape": list(t.shape), "dtype": t.dtype} for t in node.inputs],
            "outputs": [_describe_tensor(tensor) for tensor in node.outputs],
            "schedule": choice.family.name,
            "knobs": dataclasses.asdict(choice.knobs),
            "vectorized": choice.reason is None,
            "reason": choice.reason,
            "macs": node.macs,
            "log": choice.log,
            "steps": steps.get(index, []),
            **emitted.describe(number, steps.get(index, [])),
        }
        for index, (node, choice) in enumerate(
            zip(program.graph.nodes, program.choices, strict=True)
        )
    ]
