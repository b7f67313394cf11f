"""What the two oracles share. Each is a module with ``consult(question) -> Answers``."""

import importlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tvm_qcom.errors import Error, InputError

Arrays = Mapping[str, np.ndarray]
"""The values of tensors in one call of a model, by name."""


class Carried(NamedTuple):
    """An input that takes the value which an output had in the call before."""

    input: str
    output: str
    initial: np.ndarray


@dataclass(frozen=True)
class Question:
    """Asks for the ``wanted`` tensors, in the part of a model between its inputs and outputs."""

    path: Path
    calls: Sequence[Arrays]
    """The inputs of each call."""
    outputs: Sequence[str]
    wanted: Sequence[str]
    states: Sequence[Carried] = ()
    signature: str | None = None
    imposed: Sequence[Arrays] = ()
    """For each call, values that operators read in place of those that the oracle computes.

    The answer still has the oracle's own value of such a tensor.
    """
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Ours, of the wanted tensors. Padded ones have room for more rows."""

    @property
    def imposed_names(self) -> list[str]:
        return list(self.imposed[0]) if self.imposed else []


@dataclass(frozen=True)
class Answers:
    oracle: str
    calls: Sequence[Arrays]
    steps: int
    """How many steps a quantized layer may be from these values."""
    inexact: Mapping[str, int | None] = field(default_factory=dict)
    """The tensors that we compute in another way, with the steps that they may be off, if known."""
    saturates: bool = False
    """Whether it gives the largest float where IEEE's result is an infinity."""
    padded: Container[str] = ()
    """The tensors that it gave fewer rows than ``Question.shapes``, and that were then padded."""


class RefusedInputError(Error):
    """The oracle loaded the model, and then failed on these inputs."""

    def __init__(self, oracle: str, reason: str) -> None:
        super().__init__(f"{oracle} says: {reason}")
        self.oracle = oracle


def library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"verifying this model needs {package}: pip install {package}") from error


def check_names(path: Path, names: Sequence[str], present: Container[str]) -> None:
    if missing := [name for name in names if name not in present]:
        raise InputError(f"{path} has no tensors called {missing}: it is not the same network")
