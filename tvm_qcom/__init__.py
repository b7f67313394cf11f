"""Apache TVM backends for Qualcomm Hexagon DSPs and Adreno GPUs.

``import tvm`` imports this package, so it imports nothing heavy, and not ``tvm``, until a name is
used. ``docs/api.md`` says what is public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tvm_qcom.errors import Error, InputError

if TYPE_CHECKING:
    from tvm_qcom import intrinsics
    from tvm_qcom.compiler.stages import build
    from tvm_qcom.device.session import connect
    from tvm_qcom.schedules.custom import register_schedule
    from tvm_qcom.tools.generate import generate
    from tvm_qcom.tools.loading import load
    from tvm_qcom.tools.tuning.tune import tune

__version__ = "0.2.0"
__all__ = [
    "Error",
    "InputError",
    "build",
    "connect",
    "generate",
    "intrinsics",
    "load",
    "register_schedule",
    "tune",
]

_HOMES = {
    "build": "compiler.stages",
    "connect": "device.session",
    "generate": "tools.generate",
    "load": "tools.loading",
    "register_schedule": "schedules.custom",
    "tune": "tools.tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name == "intrinsics":
        return importlib.import_module(f"{__name__}.intrinsics")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
