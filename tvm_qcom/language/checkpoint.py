"""A language model as its files describe it, whichever format they have.

Tensors go by GGUF's names. A matrix has a row for each output.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tvm_qcom.artifact.container import MAX_BYTES
from tvm_qcom.errors import InputError
from tvm_qcom.graph.block_weights import BlockWeights

if TYPE_CHECKING:
    from tvm_qcom.language.text import Text

ARCHITECTURES = ("llama", "qwen2", "qwen3")
EMBEDDING, HEAD = "token_embd.weight", "output.weight"
DEFAULT_CONTEXT = 2048
_MOST = 1 << 24
"""No size of a real model comes near this."""

Weights = BlockWeights | np.ndarray


class Settings:
    """A file's keys and values. It knows which of them have been read."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix
        self._read: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(self._prefix + key)
        value = self._values.get(self._prefix + key)
        return default if value is None else value

    def _refuse(self, key: str, wanted: str) -> InputError:
        if (value := self.get(key)) is None:
            return InputError(f"it lacks the setting {self._prefix}{key}")
        return InputError(f"its {self._prefix}{key} is {value!r:.60}, and must be {wanted}")

    def count(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 0 < value <= _MOST:
            raise self._refuse(key, f"one whole number from 1 to {_MOST:,}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self._refuse(key, "one number above zero")
        return float(value)

    def require(self, key: str, *implemented: Any) -> None:
        """The setting may be absent, or have one of these values."""
        if self.get(key) not in (None, *implemented):
            raise self._unimplemented(self._prefix + key)

    def refuse_unread(self) -> None:
        """Any other setting may change the results, unless it is zero or empty."""
        for key, value in self._values.items():
            if key.startswith(self._prefix) and key not in self._read and value:
                raise self._unimplemented(key)

    def _unimplemented(self, key: str) -> InputError:
        return InputError(f"it sets {key} to {self._values[key]!r:.60}, which is not implemented")


def check_architecture(name: object) -> str:
    if name not in ARCHITECTURES:
        raise InputError(
            f"its architecture is {name!r:.60}, and only {', '.join(ARCHITECTURES)} are implemented"
        )
    return str(name)


def check_weights_fit(nbytes: int, remedy: str) -> None:
    if nbytes > MAX_BYTES:
        raise InputError(
            f"it is too large for the device's address space: its weights need {nbytes / 2**30:.2f}"
            f" GiB or more, and an artifact holds 2 GiB. {remedy}"
        )


class Rotation(NamedTuple):
    """RoPE. It turns pairs of a head's first channels, one pair for each frequency."""

    frequencies: np.ndarray
    """In radians for each position."""
    magnitude: float = 1.0
    interleaved: bool = False
    """Whether a pair is two neighbours, and not one channel from each half."""

    def tables(self, positions: int) -> list[np.ndarray]:
        """The cosines and the sines, as [positions, pairs]."""
        angles = np.outer(np.arange(positions), self.frequencies)
        return [(wave(angles) * self.magnitude).astype(np.float32) for wave in (np.cos, np.sin)]


@dataclass(frozen=True)
class Config:
    architecture: str
    layers: int
    vocabulary: int
    width: int
    """Of a token's embedding, and of the residual stream."""
    hidden: int
    """Of the feed-forward layers."""
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    rotation: Rotation
    trained_context: int
    window: int | None
    """The number of keys that a query sees, if attention has a sliding window."""

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise InputError(f"its {self.heads} heads cannot share {self.key_heads} key heads")

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The tensors that it must have. It may also have a head, and a bias for each matrix."""
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        layer: dict[str, tuple[int, ...]] = {
            "attn_norm": (self.width,),
            "attn_q": (queries, self.width),
            "attn_k": (keys, self.width),
            "attn_v": (keys, self.width),
            "attn_output": (self.width, queries),
            "ffn_norm": (self.width,),
            "ffn_gate": (self.hidden, self.width),
            "ffn_up": (self.hidden, self.width),
            "ffn_down": (self.width, self.hidden),
        }
        if self.architecture == "qwen3":
            layer |= {"attn_q_norm": (self.head_size,), "attn_k_norm": (self.head_size,)}
        yield EMBEDDING, (self.vocabulary, self.width)
        yield "output_norm.weight", (self.width,)
        for index in range(self.layers):
            yield from ((f"blk.{index}.{name}.weight", shape) for name, shape in layer.items())


class Stored(NamedTuple):
    """A tensor in a file. ``name`` is the file's own, and ``load`` gives blocks or floats."""

    name: str
    shape: tuple[int, ...]
    load: Callable[[], Weights]
    block_bytes: int | None = None
    """Its size, if it is block-quantized."""

    def read(self) -> Weights:
        try:
            values = self.load()
            if isinstance(values, np.ndarray) and not np.isfinite(values).all():
                raise ValueError("it holds a NaN or an infinity")
        except ValueError as error:
            raise InputError(f"its tensor {self.name!r} is damaged: {error}") from error
        return values

    def read_floats(self) -> np.ndarray:
        values = self.read()
        if isinstance(values, BlockWeights):
            values = values.dequantize()
        return values.astype(np.float32, copy=False).reshape(self.shape)


@dataclass(frozen=True)
class Checkpoint:
    """``name`` is what the user called it. ``text`` is None if it has no tokenizer."""

    name: str
    config: Config
    tensors: Mapping[str, Stored]
    text: "Text | None"

    def context(self, wanted: int | None) -> int:
        """The number of positions to build for."""
        return wanted or min(self.config.trained_context, DEFAULT_CONTEXT)


def check_tensors(
    config: Config, tensors: Mapping[str, Stored], own_name: Callable[[str], str] = str
) -> None:
    """Refuse a missing tensor, a wrong shape, and a tensor that nothing would read."""
    allowed: dict[str, tuple[int, ...]] = {}
    for name, shape in config.shapes():
        if name not in tensors:
            raise InputError(f"it lacks the tensor {own_name(name)!r}")
        allowed[name] = shape
    allowed[HEAD] = allowed[EMBEDDING]
    for name, shape in list(allowed.items()):
        if len(shape) == 2 and name != EMBEDDING and name in tensors:
            allowed[name.replace(".weight", ".bias")] = shape[:1]
    for name, stored in tensors.items():
        if name not in allowed:
            raise InputError(
                f"it has the tensor {stored.name!r}, for which the architecture "
                f"{config.architecture} with {config.layers} layers has no use"
            )
        if stored.shape != allowed[name]:
            raise InputError(
                f"its tensor {stored.name!r} has the shape {list(stored.shape)}, but its settings "
                f"ask for {list(allowed[name])}"
            )
