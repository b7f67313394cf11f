"""The ``tvm-qcom`` command line.

Each command is the module of its name, with ``add_arguments(parser)`` and ``run(args)``, which
returns the exit status, or None for 0. Only the chosen command's module is imported, and it leaves
TVM alone until ``run``, so that ``--help`` is quick.
"""

import argparse
import contextlib
import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tvm_qcom import Error, InputError, __version__
from tvm_qcom.cli import interrupts
from tvm_qcom.support import sources, text

__all__ = ["main"]

COMMANDS = {
    "run": "run a model or an artifact, and show its outputs",
    "generate": "stream a language model's reply to a prompt",
    "compile": "compile a model into an artifact",
    "report": "show how each op runs, and why",
    "verify": "name the first layer that differs from LiteRT or ONNX Runtime",
    "eval": "measure a model's accuracy on a folder of samples",
    "tune": "search for the best schedules on a device; later builds use them",
    "logs": "list, show, export and merge tuning logs",
    "bench": "measure the standard kernels and any models, beside the limit",
    "quantize": "turn a float ONNX model into an int8 one",
    "deploy": "put the agent on a phone or a board, and try it",
    "serve": "start an RPC server for this machine's DSP and GPU",
    "doctor": "find out why a device does not work, or what a log means",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 1 when a check or run failed, 2 for bad input.

    After Ctrl-C it is 130. Without ``argv`` this is the program itself, which Ctrl-C always ends.
    """
    try:
        with interrupts.watched() if argv is None else contextlib.nullcontext():
            status = _parse_and_run(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        return interrupts.STATUS
    return interrupts.STATUS if interrupts.happened.is_set() else status


def _parse_and_run(argv: list[str]) -> int:
    try:
        args = _parser(argv[0] if argv else None).parse_args(argv)
        if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the locale's encoding.
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings(), sources.guarded():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            status: int = args.run(args) or 0
        sys.stdout.flush()
        return status
    except SystemExit as stop:  # After the help, the version or a usage error.
        return int(stop.code or 0)
    except Exception as error:
        if interrupts.happened.is_set():
            raise KeyboardInterrupt from error
        return _report(error)


def _report(error: Exception) -> int:
    """Say why a command failed, and give its exit status."""
    from tvm_qcom.support import disk, storage

    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has seen enough.
        return 1
    shortage = disk.shortage(disk.temporary_root(), storage.cache_folder())
    if evidence := disk.evidence(error):
        names_a_place = "/" in evidence
        _complain("error", disk.DiskFull(evidence if names_a_place else shortage or evidence))
        return 1
    is_expected = isinstance(error, Error | OSError)
    _complain("error", error if is_expected else "".join(traceback.format_exception(error)))
    if isinstance(error, InputError):
        return 2
    if shortage:
        _complain("note", disk.DiskFull(shortage))
    return 1


def _complain(kind: str, message: object) -> None:
    from tvm_qcom.cli import output

    output.complain(kind, message)


class _OneValue(argparse.Action):
    """Stores an option's value, and refuses a second one, which would replace it in silence."""

    _first: object = None

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if self._first not in (None, values):
            raise argparse.ArgumentError(
                self, "it is given twice, with different values. Give one."
            )
        self._first = values
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # A later flag would break the scripts that had come to rely on an abbreviation.
        super().__init__(allow_abbrev=False, **keywords)
        for name in (None, "store"):
            self.register("action", name, _OneValue)

    def error(self, message: str) -> NoReturn:
        super().error(text.printable(message))

    def parse_args(self, *arguments: Any, **keywords: Any) -> Any:
        """Also refuses an empty value, as an unset shell variable gives: it would be ignored."""
        args = super().parse_args(*arguments, **keywords)
        for name, value in vars(args).items():
            values = value if isinstance(value, list) else [value]
            if "" in values and name != "key":  # A server may have no key.
                self.error(f"the value of {name} is empty. Give it one.")
        return args


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tvm-qcom",
        description="Compile and run models on Qualcomm Hexagon DSPs and Adreno GPUs.",
        epilog="Exit status: 0 done, 1 a check or run failed, 2 bad input, 130 Ctrl-C.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        sentence = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=sentence)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.set_defaults(run=module.run)
    return parser
