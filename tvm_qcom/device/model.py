"""What ``tvm_qcom.load`` and ``remote.load`` give: a model that is called like a function."""

import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tvm_qcom.artifact import Artifact, Port
from tvm_qcom.artifact.signature import entries_called, entry_that_fits, function_of
from tvm_qcom.compiler.library import Library
from tvm_qcom.device.network import Network
from tvm_qcom.device.session import Session
from tvm_qcom.errors import InputError
from tvm_qcom.support import sources
from tvm_qcom.support.arrays import to_array


def library_in(built: Any) -> Library | None:
    """The library in the result of ``build``, ``tvm.compile`` or ``relay.build``."""
    library = getattr(built, "mod", built)
    return library if isinstance(library, Library) else None


def artifact_of(compiled: Any) -> Artifact:
    """That of a library, or that in a file."""
    if library := library_in(compiled):
        return library.artifact
    if not isinstance(compiled, str | os.PathLike):
        raise InputError(
            "give the result of a build for Hexagon or Adreno, or the path of an artifact, not an "
            f"object of the type {type(compiled).__name__}"
        )
    sources.add(compiled)
    return Artifact.load(compiled)


class Model:
    """A model on its device, where its weights and its state stay until ``close()``.

    A call runs the model's first function, in the entry whose shapes fit the arrays.
    ``model[name]`` is the same model, but calls another function. Threads may share it.
    """

    def __init__(self, network: Network, entries: Sequence[str], session: Session | None) -> None:
        self._network, self._session = network, session
        self._candidates = {name: network[name] for name in entries}
        self._first = self._candidates[entries[0]].entry

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        def spelled(ports: Sequence[Port]) -> str:
            return ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in ports)

        return f"<Model {self._first.name}({spelled(self.inputs)}) -> ({spelled(self.outputs)})>"

    @property
    def entries(self) -> list[str]:
        """The names that ``model[name]`` takes."""
        return list(self._network.artifact.entries)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has ``name``, ``shape`` and ``dtype``, and ``scale`` and ``zero_point`` or None."""
        return tuple(self._first.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """In the form of ``inputs``."""
        return tuple(self._first.outputs)

    def __getitem__(self, name: str) -> "Model":
        return Model(self._network, entries_called(name, self.entries), self._session)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Run once, and return the output as a NumPy array, or a tuple of all the outputs."""
        given = self._by_input(arrays, named)
        values = [
            to_array(value, port.dtype, f"input {port.name!r}")
            for port, value in zip(self.inputs, given, strict=True)
        ]
        outputs = self._entry_for(values).run(*values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """Give the state its initial value."""
        self._network.reset()

    def close(self) -> None:
        """Unload all the model's entries, and end the session if ``tvm_qcom.load`` opened it."""
        if self._session:
            self._session.close()
        self._network.close()

    def _by_input(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """A call's arguments, in the order of the inputs."""
        names = [port.name for port in self.inputs]
        takes = f"{function_of(self._first.name)} takes {len(names)} input(s), {names}"
        if len(arrays) > len(names):
            raise InputError(f"{takes}, but was given {len(arrays)}")
        given, aliases = dict(enumerate(arrays)), self._aliases()
        for keyword, value in named.items():
            if (name := aliases.get(keyword, keyword)) not in names:
                raise InputError(f"there is no input {keyword!r}: {takes}")
            if names.index(name) in given:
                raise InputError(f"the input {keyword!r} is given twice")
            given[names.index(name)] = value
        if missing := [name for index, name in enumerate(names) if index not in given]:
            raise InputError(f"the input {missing[0]!r} is missing: {takes}")
        return [given[index] for index in range(len(names))]

    def _aliases(self) -> dict[str, str]:
        """The inputs, by the names that a TFLite signature has for them."""
        meta = self._network.artifact.meta
        reports = (meta, *meta.get("other_entries", []))
        report = reports[self.entries.index(self._first.name)]
        return {alias["name"]: alias["input"] for alias in report.get("aliases", [])}

    def _entry_for(self, arrays: Sequence[np.ndarray]) -> Network:
        if len(self._candidates) == 1:
            return self._candidates[self._first.name]
        shapes = {
            name: {port.name: port.shape for port in network.entry.inputs}
            for name, network in self._candidates.items()
        }
        given = {port.name: array.shape for port, array in zip(self.inputs, arrays, strict=True)}
        return self._candidates[entry_that_fits(shapes, given)]


def network_of(model: Model) -> Network:
    """For this package's own use, which is why it is no method."""
    return model._network


def load_model(remote: Session, artifact: Artifact, *, owns_session: bool = False) -> Model:
    """A model that ``owns_session`` ends it when it is closed, or is no longer referred to."""
    network = Network(remote, artifact)
    if owns_session:
        weakref.finalize(network, remote.close)
    entries = entries_called(artifact.entry, artifact.entries)
    return Model(network, entries, remote if owns_session else None)
