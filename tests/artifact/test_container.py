import contextlib
import random
import struct
import zlib

import pytest

from tvm_qcom import InputError
from tvm_qcom.artifact import Artifact, Port, is_artifact

ARTIFACT = Artifact(
    "adreno",
    660,
    "main",
    [Port('a "b" <é>', (1, 3, 0), "uint8", 0.1, 128), Port("flag", (), "bool")],
    [Port("y", (2,), "float16")],
    {"macs": 1 << 40, "notes": ["ü"]},
    {"empty": b"", "odd": b"12345", "whole": b"1234"},
    ("y", "flag", "unused", 'a "b" <é>'),
)
DATA = ARTIFACT.to_bytes()


def test_round_trip(tmp_path):
    path = tmp_path / "my $model;.SO"
    ARTIFACT.save(path)
    assert Artifact.load(path) == ARTIFACT
    assert is_artifact(path) and not is_artifact(__file__) and not is_artifact(tmp_path)


def with_body(body):
    return DATA[:16] + struct.pack("<I", zlib.crc32(body)) + body


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (DATA[:5], "is truncated"),
        (DATA[:-1], "is truncated"),
        (DATA + b"\n", "is damaged"),
        (DATA[:-4] + b"\1" + DATA[-3:], "is damaged: its checksum"),
        (DATA[:8] + b"\7" + DATA[9:], "has artifact format 7, and this tvm_qcom reads format 1"),
        (with_body(DATA[20:].replace(b"whole", b"empty")), "is damaged: its sections"),
        (b"<!DOCTYPE html>", "is not a tvm_qcom artifact"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is not a tvm_qcom artifact"),
    ],
    ids=range(9),
)
def test_bad_files_are_named_with_their_cause(tmp_path, data, cause):
    (tmp_path / "net.so").write_bytes(data)
    with pytest.raises(InputError, match=rf"net\.so {cause}"):
        Artifact.load(tmp_path / "net.so")


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*net\.so: No such file"):
        Artifact.load(tmp_path / "net.so")


@pytest.mark.parametrize("port", [Port("x", (1,) * 17, "int8"), Port("x", (1,), "complex64")])
def test_ports_that_cannot_be_stored(port):
    with pytest.raises(InputError, match="rank 16 at most"):
        Artifact("hexagon", 68, "main", [port], [], {}, {}).to_bytes()


def test_mutations_under_a_right_checksum_raise_nothing_else():
    rng, accepted = random.Random(0), 0
    for _ in range(3000):
        body = bytearray(DATA[20:])
        body[rng.randrange(len(body))] = rng.choice([0, 1, 0x7F, 0xFF])
        with contextlib.suppress(InputError):
            Artifact.from_bytes(with_body(body))
            accepted += 1
    assert 0 < accepted < 3000
