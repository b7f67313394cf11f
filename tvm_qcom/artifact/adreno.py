"""The sections of an Adreno artifact: programs, memories, the launch plan and program binaries."""

import dataclasses
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tvm_qcom.artifact import Artifact
from tvm_qcom.artifact.words import Reader, blob, counted, words

# The kinds of memory in the order of their numbers, each with the most bytes that an element takes.
# A texel has four channels.
_ELEMENT_BYTES = {
    "bytes": 1,
    "float32": 16,
    "float16": 8,
    "int8": 4,
    "uint8": 4,
    "int8 words": 4,
    "uint8 words": 4,
    "levels": 8,
    "uint32": 16,
}
_KINDS = tuple(_ELEMENT_BYTES)
_SPACES = ("memory", "port", "scalar", "fault")


class Memory(NamedTuple):
    """``width`` bytes, or ``width`` x ``height`` texels, which with no ``data`` are zeros."""

    kind: str
    width: int
    height: int = 1
    data: bytes = b""

    @property
    def nbytes(self) -> int:
        return self.width * self.height * _ELEMENT_BYTES[self.kind]


class Arg(NamedTuple):
    """A memory, a port (inputs, then outputs) or a fault by its index, or a 32-bit scalar."""

    space: Literal["memory", "port", "scalar", "fault"]
    value: int | float


class Step(NamedTuple):
    """One launch. Unless it is ``fixed``, the runtime may shrink ``group`` and pad ``items``."""

    program: int
    items: tuple[int, ...]
    group: tuple[int, ...]
    fixed: bool
    args: Sequence[Arg]


def _encode(arg: Arg) -> bytes:
    value = struct.pack("<f" if isinstance(arg.value, float) else "<i", arg.value)
    return words(_SPACES.index(arg.space)) + value


def sections(
    programs: Sequence[str],
    memories: Sequence[Memory],
    steps: Sequence[Step],
    *,
    entry_steps: Sequence[int] = (),
) -> dict[str, bytes]:
    """Each program holds one kernel. ``entry_steps`` shares the steps among several entries."""
    plan = [
        words(s.program, *s.items, *s.group, s.fixed, len(s.args)) + b"".join(map(_encode, s.args))
        for s in steps
    ]
    stored = [words(_KINDS.index(m.kind), m.width, m.height) + blob(m.data) for m in memories]
    entries = counted([words(count) for count in entry_steps or [len(steps)]])
    return {
        "programs": counted([blob(source) for source in programs]),
        "memories": counted(stored),
        "plan": counted(plan) + entries,
    }


def programs_of(artifact: Artifact) -> list[str]:
    """The source of each program."""
    reader = Reader(artifact.sections["programs"])
    return [reader.blob().decode() for _ in range(reader.word())]


def memories_of(artifact: Artifact) -> list[Memory]:
    reader = Reader(artifact.sections["memories"])
    return [
        Memory(_KINDS[reader.word()], reader.word(), reader.word(), reader.blob())
        for _ in range(reader.word())
    ]


def with_binaries(artifact: Artifact, compiled: bytes) -> Artifact:
    """The artifact with one device's compiled programs, ahead of any that it has for others."""
    binaries = compiled + artifact.sections.get("binaries", b"").replace(compiled, b"")
    return dataclasses.replace(artifact, sections={**artifact.sections, "binaries": binaries})
