"""A model's inputs, from the files that users have: NumPy arrays and images."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tvm_qcom.errors import InputError
from tvm_qcom.support import sources
from tvm_qcom.support.frames import PIXEL_BYTES, Frame
from tvm_qcom.support.pixels import ImageLayout, Pixels
from tvm_qcom.tools import images

StrPath = str | os.PathLike[str]

_RAW_SUFFIXES = (".yuv", *(f".{name}" for name in PIXEL_BYTES))
"""A frame's bare bytes have no mark of their own, so such a file is known by its name."""


def describe(tensor: Any) -> str:
    """An array's or a port's type, as in ``uint8[1, 224, 224, 3]``."""
    return f"{tensor.dtype}{[int(size) for size in tensor.shape]}"


def open_sample(path: StrPath) -> np.ndarray | Image.Image:
    """The array or the upright image in a file, told apart by content."""
    name = os.fspath(path)
    sources.add(path)
    try:
        with Path(path).open("rb") as file:
            is_array = file.read(6) == b"\x93NUMPY"
        if is_array:
            return np.load(name, mmap_mode="r")
        if name.lower().endswith(_RAW_SUFFIXES):
            return np.memmap(name, np.uint8, "r")
        return images.open_image(name)
    except Image.UnidentifiedImageError as error:
        raise InputError(
            f"{name} is neither a .npy file nor an image that Pillow reads. Save the input with "
            "numpy.save, or as a PNG or JPEG."
        ) from error
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the input {name}: {cause}") from error


def read_input(path: StrPath, port: Any, pixels: Pixels | None = None) -> np.ndarray:
    """The file's contents in the shape and type of ``port``, an artifact's or a graph's input."""
    return _fit(open_sample(path), port, pixels or Pixels(), os.fspath(path))


def _fit(sample: np.ndarray | Image.Image, port: Any, pixels: Pixels, name: str) -> np.ndarray:
    if isinstance(sample, np.ndarray):
        return fit_array(sample, port, name)
    return _fit_image(sample, port, pixels, name)


def read_inputs(
    paths: Sequence[StrPath],
    ports: Sequence[Any],
    pixels: Pixels | None = None,
    frames: Mapping[str, Frame] = {},
) -> list[np.ndarray]:
    """One array for each of a model's inputs, from one file each.

    ``frames`` has the inputs that take a camera's frame, by name.
    """
    if len(paths) != len(ports):
        wanted = ", ".join(f"{port.name!r} {describe(port)}" for port in ports) or "none"
        raise InputError(
            f"{len(paths)} input file(s) given, but the model has {len(ports)} input(s): "
            f"{wanted}. Give one file for each, in this order."
        )
    pixels = pixels or Pixels()
    arrays, image_ports = [], []
    for path, port in zip(paths, ports, strict=True):
        name, sample = os.fspath(path), open_sample(path)
        if port.name in frames:
            arrays.append(_fit_frame(sample, port, frames[port.name], name))
            continue
        arrays.append(_fit(sample, port, pixels, name))
        if isinstance(sample, Image.Image):
            image_ports.append(port)
    if not frames:  # A frame's conversion has a use for them.
        pixels.check_used(image_ports)
    return arrays


def random_inputs(ports: Sequence[Any], seed: int = 0) -> list[np.ndarray]:
    """Seeded noise. Integers that may be indices or masks are 0 or 1, or a tensor's ``example``."""
    rng = np.random.default_rng(seed)
    arrays = []
    for port in ports:
        dtype = np.dtype(port.dtype)
        if (example := getattr(port, "example", None)) is not None:
            values = np.full(port.shape, example)
        elif dtype.kind == "f":
            values = rng.random(port.shape)
        elif dtype.kind in "iu" and dtype.itemsize <= 2:
            values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, port.shape)
        else:
            values = rng.integers(0, 2, port.shape)
        arrays.append(np.asarray(values, dtype))
    return arrays


def fits(shape: tuple[int, ...], port: Any) -> bool:
    """Whether an array has the input's shape, with or without a batch of 1."""
    return tuple(port.shape) in (shape, (1, *shape))


def closeness(sample: np.ndarray | Image.Image, port: Any) -> int:
    """2 if a sample has the input's size, 1 if it takes that size when it is read, else 0."""
    if isinstance(sample, np.ndarray):
        return (sample.shape == tuple(port.shape)) + fits(sample.shape, port)
    layout = ImageLayout.of(port.shape)
    return 1 + bool(layout and sample.size == (layout.width, layout.height))


def fit_array(array: np.ndarray, port: Any, name: str) -> np.ndarray:
    """The array as ``port`` needs it. It may lack a batch of 1, and be float64 for any float."""
    problem = f"{name} holds {describe(array)}, but the input {port.name!r} is {describe(port)}."
    if not fits(array.shape, port):
        raise InputError(f"{problem} Save an array of that shape, in the model's own layout.")
    narrows = array.dtype.name == "float64" and port.dtype.startswith("float")
    if array.dtype.name != port.dtype and not narrows:
        remedy = f"Convert it with astype({port.dtype!r})."
        if array.dtype.kind == "f" and np.dtype(port.dtype).kind in "iu" and port.scale:
            remedy = f"Quantize it: round(x / {port.scale:.8g}) + {port.zero_point}."
        raise InputError(f"{problem} {remedy}")
    return np.array(array, port.dtype, order="C").reshape(port.shape)


def _image_layout(port: Any, name: str) -> ImageLayout:
    if layout := ImageLayout.of(port.shape):
        return layout
    raise InputError(
        f"{name} is an image, but the input {port.name!r} is {describe(port)}, which is neither "
        "NHWC nor NCHW with 1, 3 or 4 channels. Give a .npy file of that shape."
    )


def _fit_image(image: Image.Image, port: Any, pixels: Pixels, name: str) -> np.ndarray:
    height, width, channels, channels_first = _image_layout(port, name)
    values = images.pixels(image, height, width, channels)
    if pixels.bgr and channels > 1:
        values = values[..., [2, 1, 0, 3][:channels]]
    values = pixels.stored(values, port)
    if np.dtype(port.dtype).kind in "iu":
        values = values.clip(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
    values = values.transpose(2, 0, 1) if channels_first else values
    batch = int(np.prod(port.shape)) // values.size
    return np.tile(values.ravel(), batch).astype(port.dtype).reshape(port.shape)


def _fit_frame(sample: np.ndarray | Image.Image, port: Any, frame: Frame, name: str) -> np.ndarray:
    """An image becomes the frame that a camera would give. An array may be the bare bytes."""
    if isinstance(sample, Image.Image):
        return images.as_frame(sample, frame)
    if sample.dtype == np.uint8 and sample.ndim == 1:
        if sample.size != (wanted := math.prod(frame.shape)):
            raise InputError(
                f"{name} has {sample.size:,} bytes, but a frame of {frame} has {wanted:,}. Give "
                "one frame of that size, with no padding between its rows."
            )
        sample = sample.reshape(frame.shape)
    return fit_array(sample, port, name)
