"""Writes the folder that an app needs to run an artifact from C or Python."""

import contextlib
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from tvm_qcom import targets, toolchain
from tvm_qcom.artifact import Artifact, is_artifact
from tvm_qcom.device import routes
from tvm_qcom.errors import Error, InputError
from tvm_qcom.language import stored
from tvm_qcom.support import storage
from tvm_qcom.toolchain import cross

_ARTIFACT, _MODULE = "model.bin", "tvm_qcom_runtime.py"


def check_folder(path: str) -> None:
    """Refuse a folder that cannot be made, or that holds anything but an earlier export."""
    folder = Path(path)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write {path}: it is a file. Name a folder.")
    if folder.exists() and any(folder.iterdir()) and not is_artifact(folder / _ARTIFACT):
        raise InputError(f"cannot write {path}: it holds other files. Name a new folder.")
    place = folder if folder.exists() else folder.parent
    if not place.is_dir() or not os.access(place, os.W_OK):
        raise InputError(f"cannot write {path}: {place} is not a folder that you can write.")


def _skel_name(skel: bytes) -> str:
    """The name under which the core finds a shipped skel: its FNV-1a hash."""
    state = 0xCBF29CE484222325
    for byte in skel:
        state = (state ^ byte) * 0x100000001B3 % (1 << 64)
    return f"libtq_{state:016x}_skel.so"


def _write_emulate(artifact: Artifact, folder: Path) -> None:
    """A script that runs a program against this machine's emulator, if it has one."""
    with contextlib.suppress(Error):
        variables = routes.stand_in(targets.resolve(artifact.meta["target"]), folder.absolute())
        words = shlex.join(f"{name}={value}" for name, value in variables.items())
        modules = f'PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(str(folder.absolute()))}'
        script = f'#!/bin/sh\n# Runs a program on the emulator.\nexec env {words} {modules} "$@"\n'
        storage.write_atomically(folder / "emulate", os.fsencode(script), mode=0o777)


def export(
    artifact: Artifact, path: str, abis: Sequence[str], progress: Callable[[str, int, int], None]
) -> str:
    """Write artifact, skel, header, libraries, module and example. Gives the artifact's path."""
    folder = Path(path)
    files = {_ARTIFACT: artifact.to_bytes(), **stored.files(artifact)}
    files["include/tvm_qcom.h"] = (toolchain.SOURCES / "include" / "tvm_qcom.h").read_bytes()
    files[_MODULE] = (toolchain.SOURCES / "python" / _MODULE).read_bytes()
    for done, name in enumerate(abis):
        progress("building libraries", done, len(abis))
        files[f"lib/{name}/{cross.LIBRARY}"] = cross.library(cross.ABIS[name])
    if skel := artifact.sections.get("skel"):
        files[f"skels/{_skel_name(skel)}"] = skel
    for example in (toolchain.SOURCES / "example").iterdir():
        if not (folder / example.name).exists():  # The user may have edited it.
            files[example.name] = example.read_bytes()
    for name, data in files.items():
        with contextlib.suppress(OSError):  # The write says what is wrong.
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(folder / name, data)
    for old in folder.glob("skels/libtq_*_skel.so"):
        if f"skels/{old.name}" not in files:
            old.unlink()
    _write_emulate(artifact, folder)
    return str(folder / _ARTIFACT)
