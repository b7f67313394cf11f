"""Sessions with a device."""

import contextlib
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any

import tvm
from tvm import rpc

from tvm_qcom import targets
from tvm_qcom.errors import Error, InputError
from tvm_qcom.ffi_version import check_ffi
from tvm_qcom.runtime import routes, timing

_REMOTE_ERROR = re.compile(r"Error caught from RPC call:\n(bad input: )?(.*)", re.DOTALL)
_OPEN: "weakref.WeakValueDictionary[tuple[str, str], Session]" = weakref.WeakValueDictionary()


class Session(rpc.RPCSession):
    """A ``tvm.rpc.RPCSession`` that ends, with all that was started for it, on ``close()``.

    ``info`` describes the device: at least its name, ``device``, and whether it is ``emulated``.
    """

    def __init__(self, request: routes.Request) -> None:
        self.target, self.uri, self._cleanup = request.target, request.uri, request.cleanup
        stock, self._server = routes.open_link(request)
        super().__init__(stock._sess)
        self._hang_up = self.get_function("CloseRPCConnection")
        with self.explained():
            try:
                self.info = routes.describe(self, request)
            except AttributeError as error:
                raise Error(
                    f"the server of {self.uri} has no tvm_qcom runtime. Install tvm-qcom beside "
                    "its TVM, or start it with `tvm-qcom serve`."
                ) from error
        _OPEN[self.target.backend, self.uri] = self

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._server:  # Stopping it first ends any call that another thread waits in.
            self._server.stop()
        if self._hang_up:
            with contextlib.suppress(RuntimeError):
                self._hang_up()
        # TVM has room for 32 sessions, and frees a place with the last reference.
        self._hang_up = self._sess = None
        self._remote_funcs.clear()
        self._cleanup.close()

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the failure of a remote call into an ``Error`` that says only what happened."""
        if not self._hang_up:
            raise Error(f"the session with {self.uri} is closed. Open another with `connect`.")
        try:
            yield
        except Error:
            raise
        except RuntimeError as error:
            raise self._explain(str(error)) from None

    def _explain(self, text: str) -> Error:
        if found := _REMOTE_ERROR.search(text):
            return (InputError if found[1] else Error)(found[2].strip())
        fate = self._server and self._server.fate()
        if "RPCSessionTimeoutError" in text or (self._server and self._server.timed_out):
            return Error(f"the session with {self.uri} timed out. Give it a longer `timeout`.")
        cause = f"its server {fate}" if fate else text.strip().splitlines()[-1]
        return Error(f"the connection to {self.uri} was lost: {cause}. Open a new session.")

    def upload(self, data: Any, target: str | None = None) -> None:
        with self.explained():
            super().upload(bytearray(data) if isinstance(data, bytes) else data, target)

    def load_module(self, path: str | os.PathLike[str]) -> Any:
        name = os.fspath(path)
        if self._server and name.endswith((".o", ".tar")):
            name = self._server.link(name)
        with self.explained():
            module = super().load_module(name)
        hexagon = self.target.backend == "hexagon"
        is_host_code = hexagon and not module.implements_function("profile")
        if is_host_code or not self.info["emulated"]:
            return module
        return timing.EmulatedModule(
            module, self.info["device"], "packets" if hexagon else "seconds"
        )

    def accelerator(self) -> tvm.runtime.Device:
        """``hexagon(0)`` or ``cl(0)``, whichever the session's target is."""
        return self.hexagon(0) if self.target.backend == "hexagon" else self.cl(0)


def already_open(backend: str, uri: str) -> Session | None:
    """A session that this process has with the device."""
    found = _OPEN.get((backend, uri))
    return found if found and found._hang_up else None


def connect(
    target: Any = "hexagon",
    device: str | None = None,
    *,
    timeout: float | None = None,
    power: str | None = None,
    shared_buffers: bool = False,
) -> Session:
    """Open an RPC session with a device that runs ``target``.

    ``device`` is ``emulator``, ``local``, ``adb[:SERIAL]``, ``ssh://USER@HOST``,
    ``rpc://HOST:PORT`` or ``tracker://HOST:PORT/KEY``. The default is ``TVM_QCOM_DEVICE``, else
    this machine's own hardware, else the emulator. After ``timeout`` seconds the server ends the
    session. ``power`` is ``performance``, ``balanced`` or ``saver``. ``shared_buffers`` maps
    tensors into the DSP, which by default gets copies.

    >>> with connect("hexagon", "emulator") as remote:
    ...     remote.info["device"], remote.hexagon(0).exist
    ('Hexagon v68 emulator (QEMU)', True)
    """
    check_ffi()
    resolved = targets.resolve(target)
    if power not in (None, *targets.POWER_MODES):
        raise InputError(f"the power mode is {' or '.join(targets.POWER_MODES)}, not {power!r}")
    uri = (device or routes.default_uri(resolved)).strip()
    with contextlib.ExitStack() as on_failure:
        cleanup = on_failure.enter_context(contextlib.ExitStack())
        session = Session(routes.Request(uri, resolved, timeout, cleanup, power, shared_buffers))
        on_failure.pop_all()
    return session
