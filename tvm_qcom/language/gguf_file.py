"""Reads a GGUF file. Its keys and their defaults are those of llama.cpp."""

import functools
import os
import struct
from typing import Any

import gguf
import numpy as np

from tvm_qcom.errors import InputError
from tvm_qcom.language import gguf_blocks, gguf_tokenizer, rope
from tvm_qcom.language.checkpoint import (
    DEFAULT_CONTEXT,
    EMBEDDING,
    Checkpoint,
    Config,
    Rotation,
    Settings,
    Stored,
    check_architecture,
    check_tensors,
)
from tvm_qcom.support import sources

_FLOATS = ("F32", "F16", "BF16")
_TYPE_NAMES = {kind.value: kind.name for kind in gguf.GGMLQuantizationType}
_ARRAY_HEAD, _STRING_HEAD = struct.Struct("<IQ"), struct.Struct("<Q")
_ROPE_DIVISORS = "rope_freqs.weight"
_TRUNCATED = "the file is truncated: download it again"


class _Reader(gguf.GGUFReader):
    """Notices the file's end, and reads an array at once.

    ``gguf`` itself makes NumPy views of every item, which takes seconds for a vocabulary.
    """

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if self.byte_order != "I":
            raise InputError("it is big-endian. Convert it with gguf-convert-endian.")
        if offset + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise InputError(_TRUNCATED)
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """An array's only part is the list of its items."""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, count = _ARRAY_HEAD.unpack(self._get(orig_offs, np.uint8, _ARRAY_HEAD.size))
        start = orig_offs + _ARRAY_HEAD.size
        if kind == gguf.GGUFValueType.STRING:
            items, end = self._strings(start, count)
        else:
            numbers = self._get(start, self.gguf_scalar_to_np[gguf.GGUFValueType(kind)], count)
            items, end = numbers.tolist(), start + numbers.nbytes
        return end - orig_offs, [items], [0], [gguf.GGUFValueType.ARRAY]

    def _strings(self, start: int, count: int) -> tuple[list[str], int]:
        """Also gives where they end."""
        data, strings = self.data.data, []
        if start + count * _STRING_HEAD.size > len(data):
            raise InputError(_TRUNCATED)
        for _ in range(count):
            first = start + _STRING_HEAD.size
            if first > len(data):
                raise InputError(_TRUNCATED)
            start = first + _STRING_HEAD.unpack_from(data, start)[0]
            if start > len(data):
                raise InputError(_TRUNCATED)
            strings.append(str(data[first:start], "utf-8", "replace"))
        return strings, start

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """The type of each is known by now, which ``gguf`` could not say for a new one."""
        check_architecture(self.values().get("general.architecture"))
        for field in fields:
            number = int(field.parts[-2][0])
            name = _TYPE_NAMES.get(number, f"number {number}")
            if name not in (*_FLOATS, *gguf_blocks.TYPES):
                raise InputError(
                    f"its tensor {field.name!r} has the quantization type {name}, and only "
                    f"{', '.join([*_FLOATS, *gguf_blocks.TYPES])} are implemented. Download "
                    "another file of the model, such as Q4_0 or Q4_K_M."
                )
        super()._build_tensors(start_offs, fields)

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        """Only the first part of a split file names its architecture, so this test comes first."""
        if (parts := self.values().get("split.count", 1)) not in (0, 1):
            raise InputError(
                f"it is one part of a model that is split into {parts} files. Join them with "
                "llama.cpp's `llama-gguf-split --merge`."
            )
        return super()._build_tensor_info(offs, count)

    def values(self) -> dict[str, Any]:
        return {
            key: field.parts[-1] if isinstance(field.parts[-1], list) else field.contents()
            for key, field in self.fields.items()
        }


def read(path: str | os.PathLike[str]) -> Checkpoint:
    sources.add(path)
    try:
        reader = _Reader(path)
        values = reader.values()
    except InputError:
        raise
    except (ValueError, LookupError, OverflowError) as error:
        raise InputError(f"it is damaged, or of an unknown version of GGUF: {error}") from error
    tensors = {tensor.name: _stored(tensor) for tensor in reader.tensors}
    if EMBEDDING not in tensors:
        raise InputError(f"it lacks the tensor {EMBEDDING!r}")
    config = _config(values, tensors[EMBEDDING].shape[0], tensors.pop(_ROPE_DIVISORS, None))
    check_tensors(config, tensors)
    return Checkpoint(os.fspath(path), config, tensors, gguf_tokenizer.read(values))


def _stored(tensor: gguf.ReaderTensor) -> Stored:
    kind, data = tensor.tensor_type, np.asarray(tensor.data)
    shape = tuple(reversed(tensor.shape.tolist())) or (1,)
    if kind.name == "BF16":
        return Stored(tensor.name, shape, functools.partial(gguf.quants.dequantize, data, kind))
    if kind.name in _FLOATS:
        return Stored(tensor.name, shape, data.copy)
    unpack = functools.partial(gguf_blocks.unpack, data, kind.name)
    return Stored(tensor.name, shape, unpack, tensor.n_bytes)


def _config(values: dict[str, Any], vocabulary: int, divisors: Stored | None) -> Config:
    architecture = values["general.architecture"]
    settings = Settings(values, f"{architecture}.")
    width, heads = settings.count("embedding_length"), settings.count("attention.head_count")
    head_size = settings.count("attention.key_length", width // heads)
    trained_context = settings.count("context_length", DEFAULT_CONTEXT)
    has_window = settings.get("attention.sliding_window")
    config = Config(
        architecture=architecture,
        layers=settings.count("block_count"),
        vocabulary=vocabulary,
        width=width,
        hidden=settings.count("feed_forward_length"),
        heads=heads,
        key_heads=settings.count("attention.head_count_kv", heads),
        head_size=head_size,
        epsilon=settings.number("attention.layer_norm_rms_epsilon"),
        rotation=_rotation(settings, head_size, trained_context, divisors)._replace(
            interleaved=architecture == "llama"
        ),
        trained_context=trained_context,
        window=settings.count("attention.sliding_window") if has_window else None,
    )
    settings.require("attention.value_length", head_size)
    settings.require("attention.causal", True)
    for without_effect in ("vocab_size", "tensor_data_layout", "rope.scaling.finetuned"):
        settings.get(without_effect)
    settings.refuse_unread()
    return config


def _rotation(
    settings: Settings, head_size: int, context: int, divisors: Stored | None
) -> Rotation:
    """Llama 3's scaling comes as a tensor, with a divisor for each frequency."""
    base = settings.number("rope.freq_base", rope.DEFAULT_BASE)
    channels = settings.count("rope.dimension_count", head_size)
    frequencies = rope.frequencies(base, channels, head_size)
    if divisors:
        if divisors.shape != frequencies.shape or not (divisors.read_floats() > 0).all():
            raise InputError(f"its {_ROPE_DIVISORS} must be {len(frequencies)} numbers above zero")
        frequencies = frequencies / divisors.read_floats()

    settings.require("rope.scaling.type", "none", "linear", "yarn")
    scaling = settings.get("rope.scaling.type", "linear")
    stated = [key for key in ("rope.scaling.factor", "rope.scale_linear") if settings.get(key)]
    factor = settings.number(stated[0]) if stated and scaling != "none" else 1.0
    magnitude = settings.number("rope.scaling.attn_factor", 1.0)
    context = settings.count("rope.scaling.original_context_length", context)
    if scaling != "yarn":
        return Rotation(frequencies / factor, magnitude)
    turns = (
        settings.number("rope.scaling.yarn_beta_fast", rope.YARN_FAST_TURNS),
        settings.number("rope.scaling.yarn_beta_slow", rope.YARN_SLOW_TURNS),
    )
    frequencies = rope.yarn(frequencies, factor, context, base, turns)
    return Rotation(frequencies, magnitude * rope.yarn_magnitude(factor))
