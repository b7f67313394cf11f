"""What old tests take from ``tvm.testing`` and from ``tvm.contrib.hexagon.pytest_plugin``."""

from typing import Any

import pytest

__all__ = ["HEXAGON_AOT_LLVM_TARGET", "aot_host_target", "aot_target", "requires_hexagon_toolchain"]

HEXAGON_AOT_LLVM_TARGET = "llvm -keys=hexagon,cpu -mtriple=hexagon -mcpu=hexagonv68"


@pytest.fixture
def aot_target() -> str:
    return HEXAGON_AOT_LLVM_TARGET


@pytest.fixture
def aot_host_target() -> str:
    return HEXAGON_AOT_LLVM_TARGET


def _requires(test: Any = None, **options: Any) -> Any:
    """A mark, with or without a call, that skips nothing: the emulators stand in."""
    return _requires if test is None else test


def _parametrize_targets(*targets: str) -> Any:
    return pytest.mark.parametrize("target", targets)


requires_hexagon_toolchain = _requires

MARKS = {
    "requires_hexagon": _requires,
    "requires_llvm": _requires,
    "requires_opencl": _requires,
    "parametrize_targets": _parametrize_targets,
}
"""Those that are added to ``tvm.testing``."""
