"""Language models of the Llama family: their files, their graphs, and text in and out.

``gguf_file`` and ``folder`` read a ``Checkpoint``, of which ``decoder`` makes the entries
``decode`` and ``prefill``. ``generation`` calls those, with the model's ``Text`` and a ``Sampler``.
The libraries that they need are the extra ``text``, so this module imports none of them.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tvm_qcom.compiler.frontend import blaming
from tvm_qcom.compiler.frontend.formats import GGUF_MAGIC
from tvm_qcom.errors import Error
from tvm_qcom.language.checkpoint import Checkpoint

_FILE_SUFFIXES = (".bin", ".gguf", ".json", ".onnx", ".safetensors", ".so", ".tflite")


@contextlib.contextmanager
def needing_extra() -> Iterator[None]:
    """Around the imports of this package's other modules."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f"language models need the package {error.name}, which the extra `text` installs: "
            "pip install 'tvm-qcom[text]'"
        ) from error


def _is_gguf(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(GGUF_MAGIC)) == GGUF_MAGIC
    except OSError:
        return False


def _is_hub_name(model: object) -> bool:
    """Whether it is OWNER/NAME. What could be a mistyped path is never sent to the hub."""
    if not isinstance(model, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model, re.ASCII):
        return False
    return not model.lower().endswith(_FILE_SUFFIXES) and not os.path.lexists(Path(model).parent)


def is_language_model(model: object) -> bool:
    """Whether it is a GGUF file, a Hugging Face folder or name, or what ``read`` made of one."""
    if not isinstance(model, str | os.PathLike):
        return isinstance(model, Checkpoint)
    has_config = os.path.lexists(Path(model) / "config.json")
    return has_config or _is_gguf(Path(model)) or _is_hub_name(model)


def read(model: str | os.PathLike[str] | Checkpoint) -> Checkpoint:
    """All but the weights' values, which are read when they are needed."""
    if isinstance(model, Checkpoint):
        return model
    with needing_extra():
        from tvm_qcom.language import folder, gguf_file

    with blaming(model):
        if _is_gguf(Path(model)):
            return gguf_file.read(model)
        name = os.fspath(model)
        return folder.read(folder.download(name) if _is_hub_name(model) else Path(model), name)
