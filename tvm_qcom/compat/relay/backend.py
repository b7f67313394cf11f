"""``relay.backend``. Every executor and runtime gives the same file, with its weights inside."""

from typing import Any

from tvm_qcom.compat.modules import uncovered
from tvm_qcom.errors import InputError

__all__ = ["Executor", "Runtime"]
__getattr__ = uncovered(__name__)


class _Choice(dict):
    names: tuple[str, ...]

    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        if name not in self.names:
            raise InputError(f"unknown {type(self).__name__} {name!r}. Use one of {self.names}.")
        super().__init__(options or {})
        self.name = name


class Executor(_Choice):
    """``Executor("graph")`` or ``Executor("aot")``."""

    names = ("graph", "aot")


class Runtime(_Choice):
    """``Runtime("cpp")`` or ``Runtime("crt")``."""

    names = ("cpp", "crt")
