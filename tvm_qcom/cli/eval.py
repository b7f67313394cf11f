"""``tvm-qcom eval``: a model's accuracy on a folder of samples."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import tvm_qcom
from tvm_qcom import InputError
from tvm_qcom.artifact import is_artifact
from tvm_qcom.cli import options, output
from tvm_qcom.compiler.options import BuildOptions
from tvm_qcom.tools import labels, report

if TYPE_CHECKING:
    from tvm_qcom.tools.accuracy.evaluation import Reference

_FOR_THE_REFERENCE = ("shapes", "params", "state")
"""The build options that an artifact's reference may need."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_build(parser, artifact=True)
    options.add_samples(parser, "subfolders may be named after their classes")
    parser.add_argument(
        "--reference",
        metavar="MODEL",
        help="the file that LiteRT or ONNX Runtime runs, such as the float model (default: MODEL)",
    )
    parser.add_argument(
        "--labels", metavar="FILE", help="the class names that the subfolders of samples have"
    )


def _reference(args: argparse.Namespace, path: str) -> "Reference":
    from tvm_qcom.compiler.frontend import metadata
    from tvm_qcom.compiler.frontend.entries import load_entries
    from tvm_qcom.graph.subgraph import caller_ports
    from tvm_qcom.tools.accuracy.dataset import Samples
    from tvm_qcom.tools.accuracy.evaluation import Reference

    imported = load_entries(path, BuildOptions(**options.given_options(args)))[0]
    inputs = caller_ports(imported.graph)[0]
    recorded = metadata.read(path, [tensor.name for tensor in inputs], args.signature)
    pixels = options.pixels(args)._replace(recorded=recorded.get("normalization", []))
    return Reference(Path(path), imported, Samples(args.samples, inputs, pixels))


def run(args: argparse.Namespace) -> None:
    from tvm_qcom.device.network import Network
    from tvm_qcom.tools.accuracy import classes, evaluation
    from tvm_qcom.tools.accuracy.agreement import Summary, damage_to
    from tvm_qcom.tools.accuracy.dataset import Samples

    given_labels = labels.read(args.labels) if args.labels else None
    is_compiled = is_artifact(args.model)
    path = args.reference or (None if is_compiled else args.model)
    if is_compiled:
        artifact, target = options.load_artifact(args, _FOR_THE_REFERENCE if path else ())
    if args.frame or (is_compiled and "frames" in artifact.meta.get("metadata", {})):
        raise InputError("samples are no camera frames. Evaluate the model without --frame.")
    reference = _reference(args, path) if path else None  # Before a long build: it reads a sample.
    if not is_compiled:
        artifact, target = options.build(args), options.target(args)

    entry, recorded = artifact.first_entry, artifact.meta.get("metadata", {})
    pixels = options.pixels(args)._replace(recorded=recorded.get("normalization", []))
    dataset = Samples(args.samples, entry.inputs, pixels)
    output.note_skipped(dataset.skipped)
    if reference:
        evaluation.check_comparable(entry.outputs, len(dataset), reference)
        reference.samples.normalize_like(dataset)
        dataset.normalize_like(reference.samples)
    answers = None
    if count := evaluation.class_count(entry.outputs):
        answers = classes.true_classes(dataset.root, dataset.files, count, given_labels)
    elif given_labels:
        raise InputError("--labels is for a model whose first output is one vector of scores.")
    if not reference and not answers:
        raise InputError(
            f"{args.model} is an artifact, so there is nothing to compare it with. Name a model "
            "with --reference, or put the samples in a subfolder for each class, with --labels."
        )

    with (
        output.progress() as progress,
        tvm_qcom.connect(target, device=args.device) as remote,
        Network(remote, artifact) as network,
    ):
        result = evaluation.evaluate(network, dataset, reference, answers, progress)
        stats = network.stats()
    figures: dict[str, object] = {"samples": len(dataset), "device": stats["device"]}
    figures["skipped"] = [each._asdict() for each in dataset.skipped]
    lines = [report.device_line(stats), f"Samples {len(dataset):,}"]
    if reference:
        summary, damage = Summary.of(result.outputs), damage_to(result.outputs)
        outputs = [each._asdict() for each in result.outputs]
        figures |= {**summary._asdict(), "damaged": bool(damage), "outputs": outputs}
        lines += [f"Beside  {reference.path}", *(f"  {each}" for each in result.outputs)]
        if damage:
            output.complain("warning", f"the model is damaged: {damage}. {_advice(args)}")
    if result.top1 is not None:
        figures |= {"top1": result.top1, "reference_top1": result.reference_top1}
        theirs = f"; the reference has {result.reference_top1:.1%}" if reference else ""
        lines.append(f"Top-1   {result.top1:.1%}{theirs}")
    output.show(args, figures, *lines)


def _advice(args: argparse.Namespace) -> str:
    if args.reference:
        return (
            "If it is a quantized copy of the reference, check --mean and --std, and then quantize "
            "it again with --activations 16, or with --keep-float for the layers that move most."
        )
    return "`tvm-qcom verify` names the first layer that differs."
