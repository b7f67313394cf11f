"""The command line, called in this process, and a small model to give it."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tvm_qcom import cli

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
JSON_KEYS = set(re.findall(r"`(\w+)`", MANUAL.partition("## JSON")[2]))


def keys(value):
    """Every key at any depth, but for the names of knobs."""
    if isinstance(value, dict):
        return set(value).union(*(keys(item) for key, item in value.items() if key != "knobs"))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        result = json.loads(self.out)
        assert not keys(result) - JSON_KEYS, "docs/cli.md must list every JSON key"
        return result


@pytest.fixture
def command(capsys):
    def call(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return call


class Model(NamedTuple):
    """``hidden = x @ weight`` in integers, and ``result = hidden % 7``, which is scalar code."""

    path: object
    weight: np.ndarray
    input: str = "in 'put\" $(x)"
    hidden: str = "file"
    result: str = '<script>alert("[/red]")</script>/é'


@pytest.fixture(scope="session")
def odd_model(tmp_path_factory):
    """A model with a dynamic batch, whose file and tensors have awkward names."""
    weight = np.random.default_rng(0).integers(-128, 128, (64, 32), np.int8)
    model = Model(tmp_path_factory.mktemp("models") / "my model; $(rm) & 'co'.ONNX", weight)
    nodes = [
        helper.make_node("MatMulInteger", [model.input, "w"], [model.hidden], "product"),
        helper.make_node("Mod", [model.hidden, "seven"], [model.result], model.result),
    ]
    outputs = [model.result, model.hidden]
    sevens = np.full(32, 7, "int32")  # A single constant divisor would have vector code.
    graph = helper.make_graph(
        nodes,
        "odd",
        [helper.make_tensor_value_info(model.input, TensorProto.UINT8, ["batch", 64])],
        [helper.make_tensor_value_info(n, TensorProto.INT32, ["batch", 32]) for n in outputs],
        [numpy_helper.from_array(weight, "w"), numpy_helper.from_array(sevens, "seven")],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    model.path.write_bytes(proto.SerializeToString())
    return model
