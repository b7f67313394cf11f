"""The options of a build, declared once for Python and for the command line.

A field of ``BuildOptions`` is a keyword of ``build``, ``load`` and ``tune``. Its ``Flag`` gives it
to every command that builds a model. ``--help`` imports this module, so it must not import TVM.
"""

import contextlib
import dataclasses
import difflib
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from tvm_qcom.errors import InputError
from tvm_qcom.support import sources
from tvm_qcom.support.frames import Frame

Value = TypeVar("Value")
Shape = tuple[int, ...]

PRECISIONS = ("fp32", "fp16")
ROUNDINGS = ("exact", "fast")


class Flag(NamedTuple):
    """How the command line spells an option.

    ``parse`` reads the text of one use. A flag may be repeated if it has ``combine``, which makes
    the option's value from all the uses. One with no ``metavar`` is a switch, and takes no text.
    """

    name: str
    metavar: str
    help: str
    parse: Callable[[str], Any] = str
    combine: Callable[[list[Any]], Any] | None = None
    choices: Sequence[str] | None = None


def _parse_shape(text: str) -> tuple[str, Shape]:
    found = re.fullmatch(r"(.+)[=:] *[\[(]?([1-9]\d*(?:[,xX ]+[1-9]\d*)*),?[\])]? *", text)
    if not found:
        raise InputError(f"{text!r} is not a name and sizes, as in x=1,3,224,224")
    return found[1], tuple(int(size) for size in re.findall(r"\d+", found[2]))


def _pair_shapes(given: Iterable[tuple[str, Shape]]) -> list[dict[str, Shape]]:
    """The n-th shapes of all inputs go together, and an input with only one has it in all."""
    by_input: dict[str, list[Shape]] = {}
    for name, shape in given:
        by_input.setdefault(name, []).append(shape)
    count = max(map(len, by_input.values()), default=1)
    if any(len(shapes) not in (1, count) for shapes in by_input.values()):
        counts = ", ".join(f"{name!r} has {len(shapes)}" for name, shapes in by_input.items())
        raise InputError(
            f"the inputs have different numbers of shapes: {counts}. The n-th shapes of all "
            f"inputs go together, so give each input {count} shapes, or one that serves all."
        )
    return [
        {name: shapes[index if len(shapes) > 1 else 0] for name, shapes in by_input.items()}
        for index in range(count)
    ]


def _parse_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise InputError(f"{text!r} is not a name and a value with = between them")
    return name, value


def _each_once(flag: str, pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} gives the input {name!r} two values. Give it one.")
    return found


def _read_param(name: str, text: str) -> Any:
    """Numbers as they are written, or else the array in the file that the text names."""
    import numpy as np

    try:
        values = json.loads(f"[{text.lower().replace('inf', 'Infinity')}]")
        return values[0] if len(values) == 1 else values
    except ValueError:
        pass
    try:
        return float(text)  # JSON has no such numbers as .5
    except ValueError:
        sources.add(text)
    try:
        return np.array(np.lib.format.open_memmap(text, "r"))
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"--param {name}={text} gives neither numbers nor a .npy file that can be read: {cause}"
        ) from error


def _read_params(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    return {name: _read_param(name, text) for name, text in _each_once("--param", pairs).items()}


def _parse_numbers(text: str) -> list[float]:
    with contextlib.suppress(ValueError):
        numbers = [float(number) for number in text.split(",")]
        if all(map(math.isfinite, numbers)):
            return numbers
    raise InputError(f"{text!r} is not numbers with commas between")


def _as_numbers(name: str, given: Any) -> list[float]:
    """A Python caller's number, or sequence of them."""
    with contextlib.suppress(TypeError, ValueError):
        numbers = [float(x) for x in (given if isinstance(given, Iterable) else [given])]
        if numbers and all(map(math.isfinite, numbers)) and not isinstance(given, str):
            return numbers
    raise InputError(f"{name} is a finite number, or one for each channel, not {given!r}")


def as_count(name: str, given: object, *, least: int) -> int:
    """A Python caller's whole number."""
    if not isinstance(given, Integral) or int(given) < least:
        raise InputError(f"{name} is a whole number of at least {least}, not {given!r}")
    return int(given)


def split_frame(text: str) -> tuple[str | None, Frame]:
    """The input that the option ``frame`` names, if any, and the frame."""
    if not isinstance(text, str):
        raise InputError(f"frame is a string such as '640x480:nv12', not {text!r}")
    name, _, frame = text.rpartition("=")
    return name or None, Frame.parse(frame)


def _check_frame(text: str) -> str:
    split_frame(text)
    return text


def _parse_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise InputError(f"{text!r} is not a whole number above 0")
    return int(text)


def _option(default: Any, flag: Flag) -> Any:
    return dataclasses.field(default=default, metadata={"flag": flag})


def _cut_flag(name: str, role: str) -> Flag:
    return Flag(name, "TENSOR", f"cut the graph, making this tensor {role}", combine=list)


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """``docs/api.md`` describes each of them."""

    shapes: Mapping[str, Sequence[int]] | Sequence[Mapping[str, Sequence[int]]] | None = _option(
        None,
        Flag(
            "--shape",
            "NAME=1,3,224,224",
            "the shape of an input that has dynamic dimensions",
            _parse_shape,
            _pair_shapes,
        ),
    )
    params: Mapping[str, Any] | None = _option(
        None,
        Flag(
            "--param",
            "NAME=VALUE",
            "make an input a constant: a number, numbers with commas between, or FILE.npy",
            _parse_pair,
            _read_params,
        ),
    )
    state: Mapping[str, str | Mapping[str, str]] | None = _option(
        None,
        Flag(
            "--state",
            "INPUT=OUTPUT",
            "keep an output on the device, as that input of the next call; it starts as zeros",
            _parse_pair,
            lambda pairs: _each_once("--state", pairs),
        ),
    )
    start: Sequence[str] = _option((), _cut_flag("--from", "an input"))
    stop: Sequence[str] = _option((), _cut_flag("--to", "an output"))
    signature: str | None = _option(
        None, Flag("--signature", "NAME", "one of a TFLite file's (default: serving_default)")
    )
    frame: str | None = _option(
        None,
        Flag(
            "--frame",
            "640x480:nv12",
            "take a camera's frame (nv12, nv21, rgb or rgba), and convert it on the device",
            _check_frame,
        ),
    )
    mean: Sequence[float] | None = _option(
        None, Flag("--mean", "M[,M,M]", "what to subtract from pixels", _parse_numbers)
    )
    std: Sequence[float] | None = _option(
        None, Flag("--std", "S[,S,S]", "what to divide them by", _parse_numbers)
    )
    bgr: bool = _option(False, Flag("--bgr", "", "put the blue channel first"))
    context: int | None = _option(
        None,
        Flag(
            "--context",
            "N",
            "the most tokens that a language model holds (default: its own, up to 2048)",
            _parse_count,
        ),
    )
    precision: str = _option(
        "fp32",
        Flag(
            "--precision",
            "{fp32,fp16}",
            "how float tensors are stored and computed (default: fp32)",
            str.lower,
            choices=PRECISIONS,
        ),
    )
    rounding: str = _option(
        "exact",
        Flag(
            "--rounding",
            "{exact,fast}",
            "fast lets the matrix unit round: a layer may be one level off (default: exact)",
            str.lower,
            choices=ROUNDINGS,
        ),
    )
    log: str | os.PathLike[str] | None = _option(  # noqa: RUF009 (it makes a field)
        None, Flag("--log", "FILE", "the tuning log to use")
    )

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"the precision is 'fp32' or 'fp16', not {self.precision!r}")
        if self.rounding not in ROUNDINGS:
            raise InputError(f"the rounding is 'exact' or 'fast', not {self.rounding!r}")
        if self.context is not None:
            object.__setattr__(self, "context", as_count("context", self.context, least=1))
        for name in ("params", "state"):
            if not isinstance(value := getattr(self, name), Mapping | None):
                raise InputError(f"{name} is a dict by input name, not a {type(value).__name__}")
        for name in ("mean", "std"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_numbers(name, value))
        if self.frame is not None:
            split_frame(self.frame)
        elif idle := [name for name in PIXEL_OPTIONS if getattr(self, name)]:
            raise InputError(
                f"{FLAGS[idle[0]].name} ({idle[0]}= in Python) changes a build only together with "
                "--frame. Add that, or leave it out."
            )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "BuildOptions":
        """The options that a caller gave. A name that is not one is an ``InputError``."""
        for name in keywords:
            if name not in FLAGS:
                near = difflib.get_close_matches(name, FLAGS, 1)
                hint = f" Did you mean {near[0]!r}?" if near else ""
                raise InputError(
                    f"there is no option {name!r}.{hint} The build options are {', '.join(FLAGS)}."
                )
        return cls(**keywords)

    @property
    def shape_sets(self) -> list[dict[str, Shape]]:
        """The shapes of the inputs, for each entry that a function becomes."""
        shapes = self.shapes or {}
        try:
            sets = [shapes] if isinstance(shapes, Mapping) else shapes
            given = [(x, tuple(map(int, shape))) for each in sets for x, shape in each.items()]
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                f"shapes is a dict such as {{'x': (1, 64)}}, or a list of them, not {self.shapes!r}"
            ) from None
        return _pair_shapes(given)


FLAGS: dict[str, Flag] = {
    field.name: field.metadata["flag"] for field in dataclasses.fields(BuildOptions)
}
"""The flag of each option."""

PIXEL_OPTIONS = ("mean", "std", "bgr")
"""Those for a frame. On the command line they are also for images that the host reads."""

IMPORT_OPTIONS = (
    "shapes",
    "params",
    "state",
    "start",
    "stop",
    "signature",
    "frame",
    *PIXEL_OPTIONS,
    "context",
)
"""Those that decide which graphs a model becomes. The others decide how a graph is compiled."""
