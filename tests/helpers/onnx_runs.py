"""Runs the nets of ``onnx_models`` on an emulated device, and compares them with ONNX Runtime."""

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import dsp, gpu
from tests.helpers.float_sweep import assert_right_on_devices
from tests.helpers.onnx_models import reference
from tvm_qcom.compiler.frontend.onnx import from_onnx

HEXAGON_THEN_ALL = [
    pytest.param("hexagon", False, id="hexagon"),
    *(
        pytest.param(target, True, id=f"{target}-all", marks=pytest.mark.long)
        for target in ("hexagon", "adreno")
    ),
]
"""Values of ``target, thorough``. CI runs a few cases, since Adreno's families have sweeps too."""


def run(net, target="hexagon", scalar=(), **options):
    """The outputs. On Hexagon, all ops but the ``scalar`` ones must be vector code."""
    graph, inputs = from_onnx(net.model()), list(net.feeds.values())
    if target == "adreno":
        with gpu.connect() as remote:
            return gpu.run(remote, tvm_qcom.build(graph, target, **options).artifact, inputs)[0]
    ran = dsp.run(graph, inputs, target, **options)
    assert list(ran.scalar_ops) == list(scalar), ran.scalar_ops
    assert_right_on_devices(ran.assembly)
    return ran.outputs


def check(net, target="hexagon", tolerance=1e-5, **options):
    """Integers must be equal, and floats within an absolute and a relative tolerance."""
    expected, wrong = reference(net.model(), net.feeds), {}
    for ours, (name, theirs) in zip(run(net, target, **options), expected.items(), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        close = ours == theirs
        if ours.dtype.kind == "f":
            limit = max(tolerance, np.finfo(ours.dtype).eps)
            close = np.isclose(ours, theirs, limit, limit, equal_nan=True)
        if not close.all():
            wrong[name] = f"{np.sum(~close)} such as {ours[~close][:3]} for {theirs[~close][:3]}"
    assert not wrong, "\n".join(map(str, wrong.items()))


def packets(net):
    """Those of a whole call on Hexagon."""
    return dsp.run(from_onnx(net.model()), list(net.feeds.values()), guard=False).packets
