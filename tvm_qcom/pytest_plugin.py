"""pytest fixtures that give a test a Hexagon or Adreno session.

pytest loads this file in every project that has the package installed, so it imports TVM only when
a test asks for a session.
"""

import os
from collections.abc import Iterator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvm-qcom")
    group.addoption(
        "--qcom-device",
        metavar="URI",
        help="the device behind hexagon_session and adreno_session, as for tvm_qcom.connect",
    )
    for backend in ("hexagon", "adreno"):
        text = f"the value of {backend}_target (default: {backend})"
        group.addoption(f"--{backend}-target", metavar="T", default=backend, help=text)


@pytest.fixture(scope="session")
def hexagon_target(pytestconfig: pytest.Config) -> str:
    """The target to build for ``hexagon_session``."""
    return pytestconfig.getoption("hexagon_target")


@pytest.fixture(scope="session")
def adreno_target(pytestconfig: pytest.Config) -> str:
    """The target to build for ``adreno_session``."""
    return pytestconfig.getoption("adreno_target")


@pytest.fixture
def hexagon_launcher(pytestconfig: pytest.Config) -> Iterator[Any]:
    """A ``HexagonLauncher``, for a test that opens its own sessions."""
    from tvm_qcom.compat.launcher import HexagonLauncher

    launcher = HexagonLauncher(_device(pytestconfig))
    yield launcher
    launcher.stop_server()


@pytest.fixture(scope="module")
def hexagon_session(hexagon_target: str, pytestconfig: pytest.Config) -> Iterator[Any]:
    """An open session with a DSP, shared by the tests of a file."""
    yield from _session(hexagon_target, pytestconfig)


@pytest.fixture(scope="module")
def adreno_session(adreno_target: str, pytestconfig: pytest.Config) -> Iterator[Any]:
    """An open session with a GPU, shared by the tests of a file."""
    yield from _session(adreno_target, pytestconfig)


def _device(config: pytest.Config) -> str | None:
    """The option, else the variable with which TVM's own Hexagon tests named a device."""
    from tvm_qcom.compat.launcher import device_uri

    serials = os.environ.get("ANDROID_SERIAL_NUMBER", "")
    return config.getoption("qcom_device") or device_uri(serials.split(",")[0].strip())


def _session(target: str, config: pytest.Config) -> Iterator[Any]:
    from tvm_qcom.compat.launcher import Session

    with Session(target, _device(config)) as session:
        yield session
