"""Tells what a file is by its content."""

import os
import stat
from pathlib import Path

from tvm_qcom.artifact import is_artifact
from tvm_qcom.compiler.frontend import limits
from tvm_qcom.errors import InputError
from tvm_qcom.support import sources

GGUF_MAGIC = b"GGUF"
_CONVERT = "export the model to TFLite or ONNX"
_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` to get the model itself",
    b"<": "an HTML or XML page: download the raw file, not the page that shows it",
    b"{": f"JSON text: {_CONVERT}",
    b"PK\x03\x04": f"a zip archive: unpack it, or if it is a PyTorch or Keras file, {_CONVERT}",
    b"\x1f\x8b": "a gzip archive: unpack it first",
    b"\x89HDF": f"an HDF5 file: {_CONVERT}",
    b"\x89PNG": "a PNG image: give it with --input, and name a model here",
    b"\xff\xd8\xff": "a JPEG image: give it with --input, and name a model here",
    b"\x93NUMPY": "a NumPy array: give it with --input, and name a model here",
    b"\x7fELF": "a program or a shared library: name the TFLite or ONNX file",
}
_ONNX_FIRST_BYTES = b"\x08\x12\x1a\x22\x28\x32\x3a\x42"
"""The tags of the fields of a ModelProto."""


def model_format(path: str | os.PathLike[str]) -> str:
    """``tflite`` or ``onnx``. The error for any other file does not repeat its name."""
    sources.add(path)
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is not a regular file: name a TFLite or ONNX file")
        with Path(path).open("rb") as file:
            head = file.read(256)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    if head.startswith(GGUF_MAGIC):
        raise InputError("it is a language model, which this command does not take")
    limits.check_file(status.st_size)
    if not head:
        raise InputError("the file is empty: download or export the model again")
    if head[4:8] == b"TFL3":
        return "tflite"
    if is_artifact(path):
        raise InputError("it is a compiled artifact: name the model that it was made from")
    for magic, what in _FOREIGN.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(magic):
            raise InputError(f"it is not a model, but {what}")
    if len(head) < 8:
        raise InputError("the file is truncated: download or export the model again")
    if head[8:10] == b'{"' and head[4:8] == bytes(4):  # A header's length, and then its JSON.
        raise InputError("it holds only weights, as safetensors: name the folder that it is in")
    if head[0] not in _ONNX_FIRST_BYTES:
        raise InputError(f"it is neither a TFLite nor an ONNX model: {_CONVERT}")
    return "onnx"
