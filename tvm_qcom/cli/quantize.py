"""``tvm-qcom quantize``: a float ONNX model and some samples become an int8 model."""

import argparse
import shlex
from pathlib import Path

from tvm_qcom.cli import options, output
from tvm_qcom.support import storage
from tvm_qcom.tools import report

_LAYERS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a float ONNX file")
    options.add_samples(parser, "several inputs have a subfolder each")
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT.onnx", help="the file to write"
    )
    options.add_option(parser, "shapes")
    parser.add_argument(
        "--keep-float",
        action="append",
        default=[],
        metavar="LAYER",
        help="leave this layer in float; may be repeated",
    )
    parser.add_argument(
        "--activations",
        type=int,
        choices=(8, 16),
        default=8,
        help="their bits; 16 suits models that 8 would damage (default: 8)",
    )
    options.add_pixels(parser)


def run(args: argparse.Namespace) -> None:
    from tvm_qcom.tools.accuracy.agreement import Summary, damage_to
    from tvm_qcom.tools.quantize import quantize

    options.check_writable(args.output)
    pixels = options.pixels(args)
    with output.progress() as progress:
        result = quantize(
            args.model,
            args.samples,
            options.shapes(args),
            pixels,
            args.keep_float,
            progress,
            args.activations,
        )
    output.note_skipped(result.skipped)
    storage.write_atomically(args.output, result.model.SerializeToString())
    size = Path(args.output).stat().st_size
    summary, damage = Summary.of(result.outputs), damage_to(result.outputs)
    judges = f"{result.held_out} sample(s) held out from calibration"
    output.show(
        args,
        {
            "model": args.output,
            "bytes": size,
            "samples": result.samples,
            "held_out": result.held_out,
            **summary._asdict(),
            "damaged": bool(damage),
            "skipped": [each._asdict() for each in result.skipped],
            "outputs": [each._asdict() for each in result.outputs],
            "layers": [each._asdict() for each in result.layers],
        },
        f"Wrote {args.output} ({report.byte_count(size)}), from {result.samples} sample(s)",
        "How far the outputs moved from the float model's, on "
        + (f"{judges}:" if result.held_out else "the only sample, which flatters the result:"),
        *(f"  {each}" for each in result.outputs),
        "The layers that moved most (--keep-float leaves one in float):",
        *(
            f"  {each.added:+7.1%} to {each.error:5.1%}  {each.name} ({each.op})"
            for each in result.layers[:_LAYERS_SHOWN]
        ),
    )
    if damage:
        worst = f"--keep-float {shlex.quote(result.layers[0].name)}" if result.layers else ""
        wider = "--activations 16" if args.activations == 8 else ""
        remedies = [wider, worst, "more samples, like the model's real inputs"]
        output.complain(
            "warning",
            f"the quantized model is damaged: {damage}. Check --mean and --std for images, "
            f"and then try: {'; '.join(filter(None, remedies))}.",
        )
