"""Options that several commands share, and what they stand for."""

import argparse
import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tvm_qcom
from tvm_qcom import InputError, targets
from tvm_qcom.cli import output
from tvm_qcom.compiler.options import FLAGS, PIXEL_OPTIONS, BuildOptions
from tvm_qcom.support import sources
from tvm_qcom.support.frames import Frame

if TYPE_CHECKING:
    import numpy as np

    from tvm_qcom.artifact import Artifact
    from tvm_qcom.compiler.codegen import Progress
    from tvm_qcom.compiler.frontend.metadata import Metadata
    from tvm_qcom.device.network import Network
    from tvm_qcom.support.pixels import Pixels


def add_device(parser: argparse.ArgumentParser) -> None:
    """``--device``."""
    parser.add_argument(
        "--device",
        metavar="URI",
        help="emulator, local, opencl, adb[:SERIAL], ssh://USER@HOST, rpc://HOST:PORT or "
        "tracker://HOST:PORT/KEY (default: $TVM_QCOM_DEVICE, else this machine's own hardware, "
        "else the emulator)",
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    """``--target`` and ``--device``."""
    parser.add_argument(
        "--target",
        metavar="T",
        help="hexagon (the default), hexagon-v73, hexagon-qcs6490, adreno, adreno-740, ...",
    )
    add_device(parser)


def add_option(parser: argparse._ActionsContainer, name: str) -> None:
    """The flag of one of the build options. Its value stays None unless it is given."""
    flag = FLAGS[name]
    if not flag.metavar:
        parser.add_argument(flag.name, dest=name, action="store_const", const=True, help=flag.help)
        return

    def parse(text: str) -> Any:
        try:
            return flag.parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    parser.add_argument(
        flag.name,
        dest=name,
        type=parse,
        action="append" if flag.combine else "store",
        choices=flag.choices,
        metavar=flag.metavar,
        help=flag.help + ("; may be repeated" if flag.combine else ""),
    )


def add_build(parser: argparse.ArgumentParser, *, artifact: bool = False) -> None:
    """The model, and everything that steers its build."""
    kinds = "a TFLite or ONNX file, or a language model" + (
        ", or a compiled artifact" if artifact else ""
    )
    parser.add_argument("model", metavar="MODEL", help=kinds)
    add_target(parser)
    group = parser.add_argument_group("building")
    for name in FLAGS:
        if name not in PIXEL_OPTIONS:
            add_option(group, name)
    add_pixels(parser)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """``--input``. ``add_build`` has the options for how images become tensors."""
    parser.add_argument(
        "--input",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="a .npy file or an image for each input, in the model's order (default: noise)",
    )


def add_samples(parser: argparse.ArgumentParser, about_subfolders: str) -> None:
    """``--samples``."""
    text = f"typical inputs, as images, .npy or .npz files; {about_subfolders}"
    parser.add_argument("--samples", required=True, metavar="FOLDER", help=text)


def add_pixels(parser: argparse.ArgumentParser) -> None:
    """``--mean``, ``--std`` and ``--bgr``."""
    group = parser.add_argument_group(
        "images and frames",
        "With --mean or --std, the real value is (pixel - mean) / std. Otherwise a TFLite model's "
        "metadata says; failing that, an 8-bit input gets its whole range, and a float one 0 to 1.",
    )
    for name in PIXEL_OPTIONS:
        add_option(group, name)


def add_power(parser: argparse._ActionsContainer) -> None:
    """``--power`` and ``--shared-buffers``."""
    parser.add_argument(
        "--power",
        type=str.lower,
        choices=targets.POWER_MODES,
        help="the clocks to ask the device for (default: performance)",
    )
    parser.add_argument(
        "--shared-buffers",
        action="store_true",
        help="Hexagon: map inputs and outputs into the DSP, which by default gets copies",
    )


def target(args: argparse.Namespace) -> str:
    """The name of the target to build for. A device gives a bare one its version."""
    from tvm_qcom.device import detect

    if "completed_target" not in args:
        given = "hexagon" if args.target is None else args.target
        args.completed_target = detect.target_of(given, args.device).name
    return str(args.completed_target)


def backends(args: argparse.Namespace) -> list[str]:
    """Both, or only that of ``--target``."""
    return [targets.resolve(args.target).backend] if args.target else ["hexagon", "adreno"]


def _given_names(args: argparse.Namespace) -> list[str]:
    """With no ``--frame``, the options for pixels are for the images that a command reads."""
    reads_images = ("input" in args or "samples" in args) and not getattr(args, "frame", None)
    names = (name for name in FLAGS if not (reads_images and name in PIXEL_OPTIONS))
    return [name for name in names if getattr(args, name, None) is not None]


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    """The build options that the command was given, as keywords of ``tvm_qcom.build``."""
    given = ((name, FLAGS[name].combine, getattr(args, name)) for name in _given_names(args))
    return {name: combine(value) if combine else value for name, combine, value in given}


def shapes(args: argparse.Namespace) -> dict[str, tuple[int, ...]]:
    """``--shape``, by input, for a command that makes no entries."""
    first, *others = BuildOptions(**given_options(args)).shape_sets
    if lost := [name for other in others for name in other if other[name] != first[name]]:
        raise InputError(f"--shape gives the input {lost[0]!r} two shapes. Give it one.")
    return first


def precision(args: argparse.Namespace) -> str:
    """``--precision``, or its default."""
    return str(args.precision or BuildOptions.precision)


def check_precision(args: argparse.Namespace, models: Sequence[str]) -> None:
    """Refuse fp16 where there are no floats. Adreno computes 8-bit ops in floats too."""
    from tvm_qcom.compiler.frontend.entries import load_entries
    from tvm_qcom.language import is_language_model

    if args.precision != "fp16" or targets.resolve(target(args)).backend != "hexagon":
        return
    if any(map(is_language_model, models)):
        return
    given = BuildOptions(**given_options(args))
    nodes = (n for model in models for e in load_entries(model, given) for n in e.graph.nodes)
    if not any(t.dtype.startswith("float") for n in nodes for t in (*n.inputs, *n.outputs)):
        raise InputError("--precision fp16 is for float tensors, and there are none. Leave it out.")


def build_options(args: argparse.Namespace) -> dict[str, Any]:
    """``given_options``, once it is known that MODEL has a use for them."""
    check_precision(args, [args.model])
    return given_options(args)


def build(args: argparse.Namespace, opened: Any = None) -> "Artifact":
    """Compile MODEL, showing progress. ``opened`` is that, if the command has read it already."""
    name, keywords = target(args), build_options(args)
    with output.progress() as progress:
        library = tvm_qcom.build(
            opened or args.model, name, device=args.device, progress=progress, **keywords
        )
    return library.artifact


def load_or_build(args: argparse.Namespace) -> tuple["Artifact", str]:
    """The artifact that MODEL is or compiles to, and the target to connect to for it."""
    from tvm_qcom.artifact import is_artifact

    return load_artifact(args) if is_artifact(args.model) else (build(args), target(args))


def load_artifact(args: argparse.Namespace, allowed: Sequence[str] = ()) -> tuple["Artifact", str]:
    """MODEL and its target. Of the build options, it takes those it has, and ``allowed``."""
    from tvm_qcom.device.model import artifact_of
    from tvm_qcom.tools import loading

    taken = ("precision", "rounding", *allowed)
    idle = [FLAGS[name].name for name in _given_names(args) if name not in taken]
    loading.refuse_build_options(args.model, idle)
    artifact = artifact_of(args.model)
    if "frames" in artifact.meta.get("metadata", {}):
        for_pixels = [FLAGS[name].name for name in PIXEL_OPTIONS if getattr(args, name)]
        loading.refuse_build_options(args.model, for_pixels)
    if args.precision not in (None, built_in := artifact.meta["precision"]):
        raise InputError(
            f"{args.model} was compiled in {built_in}. Give the model that it came from."
        )
    if args.rounding not in (None, built_with := artifact.meta.get("rounding", "exact")):
        raise InputError(
            f"{args.model} was compiled with {built_with} rounding. Give the model that it came "
            "from."
        )
    return artifact, loading.target_for(artifact, args.model, args.target).name


def run_progress(steps: int | None = None) -> contextlib.AbstractContextManager["Progress"]:
    """``output.progress``, with what the emulator runs from now on, out of ``steps`` if known."""
    from tvm_qcom.device.server import emulator_progress

    before = emulator_progress()

    def detail() -> str:
        if not (done := emulator_progress()):
            return ""
        total = f" of {steps:,}" if steps else ""
        finished = done.steps - (before.steps if before else 0)
        return f"{finished:,}{total} steps and {done.packets:,} packets emulated"

    return output.progress(detail)


@contextlib.contextmanager
def network(
    args: argparse.Namespace, artifact: "Artifact", target: str, steps: int, **session: Any
) -> Iterator["Network"]:
    """The artifact, loaded on ``--device``.

    The progress expects that many ``steps``. ``session`` holds keywords of ``connect``.
    """
    from tvm_qcom.device.network import Network

    with contextlib.ExitStack() as cleanup:
        with output.progress() as progress:  # The steps of self-tests are not the model's.
            progress("loading", 0, 1)
            remote = cleanup.enter_context(tvm_qcom.connect(target, device=args.device, **session))
            loaded = cleanup.enter_context(Network(remote, artifact))
        with run_progress(steps) as progress:
            progress("running", 0, 1)
            yield loaded


def pixels(args: argparse.Namespace) -> "Pixels":
    """``--mean``, ``--std`` and ``--bgr``."""
    from tvm_qcom.support.pixels import Pixels

    return Pixels(args.mean, args.std, bool(args.bgr))


def check_inputs(args: argparse.Namespace) -> None:
    """Refuse an unreadable ``--input``, or options for images without one, before a long build."""
    import numpy as np

    from tvm_qcom.tools import samples

    given = [samples.open_sample(path) for path in args.input]
    if not args.frame and all(isinstance(sample, np.ndarray) for sample in given):
        pixels(args).check_used([])


def inputs(
    args: argparse.Namespace, ports: Sequence[Any], metadata: "Metadata"
) -> list["np.ndarray"]:
    """The arrays that ``add_inputs``'s options stand for."""
    from tvm_qcom.tools import samples

    if args.input:
        how = pixels(args)._replace(recorded=metadata.get("normalization", []))
        frames = {each["name"]: Frame.parse(each["frame"]) for each in metadata.get("frames", [])}
        return samples.read_inputs(args.input, ports, how, frames)
    output.complain("note", "no --input was given, so the model runs on seeded noise")
    return samples.random_inputs(ports)


def check_writable(path: str | None) -> None:
    """Refuse an output file now if it cannot be written, or later as soon as it is read."""
    if path is None:
        return
    file = Path(path)
    if file.is_dir() or path.endswith(os.sep):
        raise InputError(f"cannot write {path}: it is a folder. Name a file.")
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {path}: {file.parent} is not a folder that you can write.")
    sources.plan_output(path)


def count(text: str) -> int:
    """An argument that is a whole number from 1 to a million."""
    if not (text.isdecimal() and 1 <= int(text) <= 1_000_000):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1000000")
    return int(text)
