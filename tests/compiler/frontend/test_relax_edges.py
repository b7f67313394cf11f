"""Relax ops at their edges: attributes that TVM overlooks, indices, and misread PyTorch ops."""

import sys

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op
from tvm.relax.op import nn

from tests.helpers import host
from tests.helpers.relax_models import check, module, weights
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.relax import reader
from tvm_qcom.errors import InputError

IMAGE = ((1, 4, 6, 7), "float32")


def results(make, *arrays):
    mod = module(make, *((array.shape, array.dtype.name) for array in arrays))
    return host.run(passes.simplify(frontend.load(mod)), arrays)


def test_a_converter_that_passes_over_an_attribute_is_not_used(monkeypatch):
    monkeypatch.setitem(reader._CONVERTERS, "nn.leakyrelu", lambda b, attrs, x: b.clip(x, 0))
    assert check(lambda x: [nn.leakyrelu(x, 0.3)], IMAGE)[0] != ["clip"]


def test_cubic_resizing_is_a_filter_along_each_axis():
    def make(x):
        return [op.image.resize2d(x, (9, 4), method="cubic", cubic_exclude=n) for n in (0, 1)]

    assert check(make, IMAGE)[0].count("resample") == 4


def test_center_and_scale_switch_beta_and_gamma_off():
    def make(x):
        gamma, beta, ones, zeros = weights(4), weights(1) + weights(4), *map(relax.const, neutral)
        norms = (
            lambda *operands, **flags: nn.layer_norm(x, *operands, [1], **flags),
            lambda *operands, **flags: nn.group_norm(x, *operands, 2, 1, [2, 3], **flags),
            lambda *operands, **flags: nn.instance_norm(x, *operands, 1, [2, 3], **flags),
        )
        return [norm(gamma, beta, center=False, scale=False) - norm(ones, zeros) for norm in norms]

    neutral = np.ones(4, "float32"), np.zeros(4, "float32")
    for difference in results(make, weights(1, 4, 3, 3).value.numpy()):
        assert not difference.any()


def test_nearest_resizing_takes_the_pixels_that_tvm_takes():
    def make(x):
        forms = [("half_pixel", "round"), ("half_pixel", "round_prefer_floor"), ("asymmetric", "")]
        nearest = {"method": "nearest_neighbor"}
        return [
            op.image.resize2d(
                x, (31, 9), **nearest, coordinate_transformation_mode=mode, rounding_method=rounding
            )
            for mode, rounding in forms
        ]

    check(make, ((1, 1, 28, 6), "float32"), tolerance=0)


def test_indexing_equals_numpy_and_checks_its_indices():
    def make(x, at):
        rows = op.reshape(at, (2, 1))
        return [
            op.take(x, at * relax.const(5, "int64"), 1, mode="wrap"),
            op.gather_elements(x, rows, 1),
            op.index_tensor(x, [at, at]),
            op.scatter_nd(x, rows, op.ones((2, 4), "float32"), "add"),
            op.index_put(x, [at, at], op.zeros((2,), "float32")),
        ]

    x, at = np.arange(12, dtype="float32").reshape(3, 4), np.int64([-1, 1])
    added, cleared = x.copy(), x.copy()
    added[at] += 1
    cleared[at, at] = 0
    expected = [x.take(at * 5, 1, mode="wrap"), x[[0, 1], at][:, None], x[at, at], added, cleared]
    for ours, theirs in zip(results(make, x, at), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    for beyond in (
        lambda x: [op.gather_nd(x, relax.const([[0, 4]], "int64"))],
        lambda x: [nn.nll_loss(x, relax.const([0, -100, 4], "int64"))],
    ):
        with pytest.raises(InputError, match="index outside"):
            results(beyond, x)


def test_tests_for_nan_and_infinity_are_comparisons():
    mod = module(lambda x: [op.isnan(x), op.isinf(x), op.isfinite(x)], ((4,), "float32"))
    graph, x = passes.simplify(frontend.load(mod)), np.float32([np.nan, np.inf, -np.inf, 3e38])
    assert {node.op for node in graph.nodes} == {"binary", "select"}
    np.testing.assert_array_equal(host.run(graph, [x]), [np.isnan(x), np.isinf(x), np.isfinite(x)])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda x: op.image.grid_sample(x, weights(1, 5, 5, 2)), "grid_sample"),
        (lambda x: nn.batch_norm(x, *[weights(4)] * 4, 1, 0.1, momentum=0.0)[0], "batch_norm"),
        (lambda x: relax.const(-1.6732632) * nn.relu(relax.const(1.0) - op.exp(x)), "selu"),
        (lambda x: op.image.resize2d(x, (8, 9), method="nearest_neighbor"), "nearest interpolate"),
    ],
)
def test_what_the_pytorch_importer_misreads_is_refused(make, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm.relax.frontend.torch", object())
    with pytest.raises(InputError, match=f"misreads {name}"):
        frontend.load(module(lambda x: [make(x)], IMAGE))
