"""The ``tvm-qcom`` command line.

Each command is the module of its name, with ``add_arguments(parser)`` and ``run(args)``, which
returns the exit status, or None for 0. Only the chosen command's module is imported, and it leaves
TVM alone until ``run``, so that ``--help`` is quick.
"""

import argparse
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from tvm_qcom import Error, InputError, __version__

__all__ = ["main"]

COMMANDS = {
    "run": "run a model or an artifact, and show its outputs",
    "compile": "compile a model into an artifact",
    "report": "show how each op runs, and why",
    "verify": "name the first layer that differs from LiteRT or ONNX Runtime",
    "tune": "search for the best schedules on a device; later builds use them",
    "logs": "list, show, export and merge tuning logs",
    "bench": "measure the standard kernels and any models, beside the limit",
    "quantize": "turn a float ONNX model into an int8 one",
    "deploy": "put the agent on a phone or a board, and try it",
    "serve": "start an RPC server for this machine's DSP and GPU",
    "doctor": "find out why a device does not work, or what a log means",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 1 when a check or run failed, 2 for bad input."""
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        args = _parser(argv[0] if argv else None).parse_args(argv)
    except SystemExit as stop:  # After the help, the version or a usage error.
        return int(stop.code or 0)
    from tvm_qcom.cli.output import complain

    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            status = args.run(args) or 0
            sys.stdout.flush()
        except Error as error:
            complain("error", error)
            return 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt:
            complain("error", "interrupted")
            return 128 + signal.SIGINT
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
    return status


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tvm-qcom",
        description="Compile and run models on Qualcomm Hexagon DSPs and Adreno GPUs.",
        epilog="Exit status: 0 done, 1 a check or run failed, 2 bad input.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        sentence = f"{summary[0].upper()}{summary[1:]}."
        # A later flag would break the scripts that had come to rely on an abbreviation.
        command = commands.add_parser(name, help=summary, description=sentence, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.set_defaults(run=module.run)
    return parser
