"""``tvm-qcom generate``: a language model's reply to a prompt."""

import argparse
import contextlib
import io
import itertools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

import tvm_qcom
from tvm_qcom import InputError
from tvm_qcom.artifact import is_artifact
from tvm_qcom.cli import options, output
from tvm_qcom.support import storage
from tvm_qcom.support.text import printable
from tvm_qcom.tools import report

if TYPE_CHECKING:
    from tvm_qcom.artifact import Artifact
    from tvm_qcom.language.generation import Generation, Request

_SAMPLING = ("temperature", "top_k", "top_p", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a GGUF file, a Hugging Face folder or name, or a compiled artifact"
    parser.add_argument("model", metavar="MODEL", help=kinds)
    parser.add_argument("--prompt", required=True, metavar="TEXT", help="the user's message")
    parser.add_argument("--raw", action="store_true", help="skip the model's chat template")
    parser.add_argument(
        "--max-tokens",
        type=options.count,
        metavar="N",
        help="stop after N tokens (default: at a stop token, or when the context is full)",
    )
    parser.add_argument("--output", metavar="OUT.npz", help="store the logits of each token")
    options.add_target(parser)
    sampling = parser.add_argument_group("sampling")
    sampling.add_argument(
        "--temperature", type=float, metavar="T", help="0, the default, takes the likeliest token"
    )
    sampling.add_argument(
        "--top-k", type=int, metavar="K", help="keep the K likeliest, or all for 0 (default: 40)"
    )
    sampling.add_argument(
        "--top-p", type=float, metavar="P", help="then keep this share of those (default: 1)"
    )
    sampling.add_argument("--seed", type=int, metavar="N", help="of the draws (default: 0)")
    building = parser.add_argument_group("building")
    for name in ("context", "precision", "rounding", "log"):
        options.add_option(building, name)


def _prepare(args: argparse.Namespace) -> tuple["Request", "Artifact", str]:
    """Also gives the target. What is wrong with the prompt is found before the build."""
    from tvm_qcom.language.generation import make_request
    from tvm_qcom.language.sampling import Sampler
    from tvm_qcom.tools import generate

    given = {name: getattr(args, name) for name in _SAMPLING if getattr(args, name) is not None}
    idle = [name for name in ("top_k", "top_p") if name in given and "temperature" not in given]
    if idle:
        flag = "--" + idle[0].replace("_", "-")
        raise InputError(f"{flag} does nothing at the default temperature of 0. Add --temperature.")
    sampler, artifact = Sampler(**given), None
    if is_artifact(args.model):
        artifact, target = options.load_artifact(args)
        vocabulary = generate.vocabulary_of_artifact(artifact, args.model)
    else:
        target, checkpoint = options.target(args), generate.read_checkpoint(args.model)
        vocabulary = generate.vocabulary_of_checkpoint(checkpoint, args.context)
    request = make_request(vocabulary, args.prompt, args.raw, args.max_tokens, sampler)
    if not args.raw and not request.text.chat_template:
        output.complain("note", "the model has no chat template, so it continues the prompt")
    return request, artifact or options.build(args, checkpoint), target


def run(args: argparse.Namespace) -> None:
    from tvm_qcom.device.network import Network
    from tvm_qcom.language.generation import Generation
    from tvm_qcom.tools.token_costs import MeasuringRunner

    options.check_writable(args.output)
    request, artifact, target = _prepare(args)
    with contextlib.ExitStack() as cleanup:
        with output.progress() as progress:
            progress("loading", 0, 1)
            remote = cleanup.enter_context(tvm_qcom.connect(target, device=args.device))
            network = cleanup.enter_context(Network(remote, artifact))
        runner = MeasuringRunner(network, keeps_logits=bool(args.output))
        reply = Generation(runner, request)
        _stream(args, reply)
        costs = runner.costs()
    if args.output:
        logits = io.BytesIO()
        np.savez(logits, logits=np.stack(runner.kept_logits))
        storage.write_atomically(args.output, logits.getvalue())
    if reply.stop_reason == "context_full":
        full = f"the context of {request.context:,} tokens is full, so the text ends here"
        output.complain("note", f"{full}. A larger --context lets it go on.")
    keys = ("text", "prompt_tokens", "tokens", "stop_reason")
    result = {key: getattr(reply, key) for key in keys} | {"context": request.context}
    result |= {"target": artifact.meta["target"], **costs}
    if args.json:
        output.show(args, result)
    else:
        for line in _cost_lines(result):
            output.console(stderr=True).print(line, soft_wrap=True)


def _stream(args: argparse.Namespace, reply: "Generation") -> None:
    """Print the text as it comes. A progress bar would run through it, so that ends first."""
    with options.run_progress() as progress:
        progress("generating", 0, 1)
        first = list(itertools.islice(reply, None if args.json else 1))
    if not args.json:
        for piece in itertools.chain(first, reply, ["\n"]):
            sys.stdout.write(printable(piece, keep="\n\t"))
            sys.stdout.flush()


def _cost_lines(result: dict[str, Any]) -> list[str]:
    prompt, each = [f"{len(result['prompt_tokens']):,} tokens"], []
    if result["packets_per_token"]:
        prompt.append(f"{result['prefill_packets']:,} packets")
        each.append(f"{result['packets_per_token']:,} packets")
    if "dram_bytes_per_token" in result:
        each.append(f"{report.byte_count(result['dram_bytes_per_token'])} of traffic (traced)")
    each.append(f"{result['calls_per_token']:g} call")
    lines = [
        report.device_line(result),
        f"Prompt  {', '.join(prompt)}",
        f"Reply   {len(result['tokens']):,} tokens, each {', '.join(each)}",
    ]
    if rate := result.get("estimated_tokens_per_second"):
        lines.append(f"Speed   estimated {rate['low']:,.1f} to {rate['high']:,.1f} tokens a second")
    if rate := result.get("tokens_per_second"):
        lines.append(f"Speed   {rate:,.1f} tokens a second")
    return lines
