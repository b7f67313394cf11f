"""An artifact loaded on a device, with NumPy arrays in and out."""

import contextlib
import copy
import json
import os
import threading
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from tvm_qcom.artifact import Artifact, Port
from tvm_qcom.device.session import Session, explained
from tvm_qcom.errors import Error, InputError


def _checked(port: Port, given: Any) -> np.ndarray:
    array = np.asarray(given)
    if array.shape != tuple(port.shape) or array.dtype.name != port.dtype:
        raise InputError(
            f"input {port.name!r} must be {port.dtype} of shape {tuple(port.shape)}, "
            f"but is {array.dtype.name} of shape {array.shape}"
        )
    return np.asarray(array, port.dtype, order="C")


class Network:
    """Uploads and loads an artifact. Its weights and its state stay there until ``close()``.

    It runs the artifact's first entry, and ``network[name]`` runs another. Threads may share it:
    each ``run`` or ``profile`` sets the inputs and gets the results with no other call between.
    """

    def __init__(self, remote: Session, artifact: Artifact | str | os.PathLike[str]) -> None:
        self.artifact = artifact if isinstance(artifact, Artifact) else Artifact.load(artifact)
        self.entry = self.artifact.first_entry
        self._remote = remote
        self._lock = threading.RLock()
        name = f"{uuid.uuid4().hex}.so"
        remote.upload(self.artifact.to_bytes(), name)
        with explained(remote):
            try:
                executor = remote.load_module(name)["default"](remote.accelerator())
            finally:
                remote.remove(name)
            self._executors: dict[str, Any] = {self.entry.name: executor}
            for other in self.artifact.other_entries:
                self._executors[other.name] = executor["get_entry"](other.name)

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> "Network":
        """The entry of this name. It shares the weights and the state, and closes with the rest."""
        entries = self.artifact.entries
        if name == "main" and len(entries) == 1:
            return self
        if name not in entries:
            known = ", ".join(map(repr, entries))
            raise InputError(f"the model has no entry {name!r}; it has {known}")
        other = copy.copy(self)
        other.entry = entries[name]
        return other

    @property
    def module(self) -> Any:
        """The entry's executor, a TVM module."""
        self._check_open()
        return self._executors[self.entry.name]

    def _check_open(self) -> None:
        if not self._executors:
            raise Error("the model is closed. Load it again.")

    def close(self) -> None:
        self._executors.clear()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other threads out, and explains the failures of remote calls."""
        self._check_open()
        with self._lock, explained(self._remote):
            yield

    def _call_model(self, name: str, *arguments: int) -> Any:
        """Call a function that runs the model, and so may be interrupted while the server is busy.

        The variable keeps the function until Ctrl-C has closed the session. Freeing it is a remote
        call too, which would wait for the run to end and hold the GIL meanwhile.
        """
        function = self.module[name]
        return function(*arguments)

    def set_inputs(self, *arrays: Any) -> None:
        ports = self.entry.inputs
        if len(arrays) != len(ports):
            names = ", ".join(repr(port.name) for port in ports)
            raise InputError(f"the model takes {len(ports)} inputs ({names}), not {len(arrays)}")
        checked = [_checked(port, array) for port, array in zip(ports, arrays, strict=True)]
        with self.turn():
            for index, array in enumerate(checked):
                if array.size:
                    self.module["get_input"](index).copyfrom(array)

    def outputs(self) -> list[np.ndarray]:
        """Those of the last run."""
        with self.turn():
            return [self.output(index) for index in range(len(self.entry.outputs))]

    def output(self, index: int) -> np.ndarray:
        """One of them."""
        port = self.entry.outputs[index]
        with self.turn():
            if not port.nbytes:
                return np.empty(port.shape, port.dtype)
            return np.asarray(self.module["get_output"](index).numpy())

    def execute(self, *arrays: Any) -> None:
        """Run, and leave the outputs on the device's side of the session."""
        with self.turn():
            self.set_inputs(*arrays)
            self._call_model("run")

    def run(self, *arrays: Any) -> list[np.ndarray]:
        with self.turn():
            self.execute(*arrays)
            return self.outputs()

    def reset(self) -> None:
        """Give the state of all entries its initial value."""
        with self.turn():
            self.module["reset"]()

    def profile(self, *arrays: Any) -> list[dict[str, Any]]:
        """Run, and return the figures of each step."""
        with self.turn():
            self.set_inputs(*arrays)
            return list(json.loads(self._call_model("profile")))

    def repeat(self, count: int) -> dict[str, Any]:
        """Run on the last inputs, and return the device's figures of ``run`` and ``transfer``."""
        with self.turn():
            return dict(json.loads(self._call_model("repeat", count)))

    def stats(self) -> dict[str, Any]:
        """The device, and the figures of the last run."""
        with self.turn():
            return dict(json.loads(self.module["stats"]()))
