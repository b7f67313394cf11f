"""Relax modules, against stock TVM's build of the same module."""

import numpy as np
import pytest
import tvm
from tvm import relax, te, topi
from tvm.relax import op
from tvm.relax.op import nn

from tests.helpers import host
from tests.helpers.dsp import random_array
from tests.helpers.relax_models import check, module, weights
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.relax import call_graph
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Graph, Node, Quant, Tensor, constant
from tvm_qcom.graph.attributes import RescaleAttrs

RNG = np.random.default_rng(0)


def assert_all_converted(make, *inputs):
    _, graph = check(make, *inputs)
    assert [node.label for node in graph.nodes if node.op == "tir"] == []


def test_convolutions_and_pools():
    def make(x, row):
        nhwc = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
        return [
            nn.conv2d(x, weights(6, 2, 3, 2), (2, 1), (1, 0, 2, 1), (1, 2), groups=2),
            nn.conv2d(x, weights(3, 3, 8, 5), padding=1, **nhwc),
            nn.conv1d(row, weights(5, 4, 3), 2, (1, 2)),
            nn.conv2d_transpose(x, weights(4, 3, 3, 3), 2, 1, output_padding=1),
            nn.conv2d_transpose(x, weights(4, 3, 2, 2), 2, output_padding=1, groups=2),
            nn.conv1d_transpose(row, weights(4, 2, 3), 2, 1),
            nn.max_pool2d(x, (3, 3), (2, 2), 1, ceil_mode=True),
            nn.avg_pool2d(x, (3, 2), (2, 2), 1, layout="NHWC"),
            nn.avg_pool2d(x, (3, 3), (2, 2), 1, ceil_mode=True, count_include_pad=True),
            nn.max_pool1d(row, 3, 2),
            nn.adaptive_avg_pool2d(x, 1),
            nn.adaptive_avg_pool2d(x, (3, 2)),
            op.image.resize2d(x, (12, 11)),
            op.image.resize2d(x, (12, 16), method="nearest_neighbor"),
            op.image.resize2d(x, (5, 9), coordinate_transformation_mode="align_corners"),
        ]

    assert_all_converted(make, ((1, 4, 6, 8), "float32"), ((2, 4, 9), "float32"))


def test_products_and_normalizations():
    def make(x):
        gamma, beta = weights(4), weights(4) * weights(1)
        moments = gamma, beta, gamma, op.abs(beta)
        return [
            op.matmul(x, weights(8, 3)),
            op.matmul(x, op.permute_dims(x, (0, 1, 3, 2))),
            op.matmul(weights(6), x),
            op.einsum([x, weights(4, 8, 3)], "nhik,hkj->hjin"),
            nn.batch_norm(x, *moments, axis=1, training=False)[0],
            nn.layer_norm(x, weights(6, 8), weights(6, 8), [-2, -1]),
            nn.rms_norm(x, weights(8)),
            nn.instance_norm(x, gamma, beta, 1, [2, 3]),
            nn.group_norm(x, gamma, beta, 2, 1, [2, 3]),
            nn.softmax(x, 1),
            nn.log_softmax(x),
            nn.attention(x, x, x, causal_mask="TopLeft"),
            nn.attention(x, x, x, weights(2, 6, 4, 4)),
        ]

    assert_all_converted(make, ((2, 4, 6, 8), "float32"))


def test_elementwise_ops_reductions_and_moves():
    def make(x):
        unary = (nn.relu, nn.gelu, nn.gelu_tanh, nn.silu, nn.leakyrelu, op.sigmoid, op.negative)
        return [
            *(fn(x) for fn in unary),
            op.clip(x - weights(5) / weights(4, 1), -1, 0.5),
            op.astype(op.greater(x, weights(5)), "int32"),
            nn.prelu(x, weights(4)),
            op.mean(x, [0, 2]),
            op.variance(x, 1, keepdims=True),
            op.max(x),
            op.argmin(x, 1),
            op.argmax(x, keepdims=True),
            nn.pad(x, (0, 1, 2, 0, 1, 1), pad_value=2.0),
            op.strided_slice(x, [1, 2], [3, 1], [0, 99], [-2, 2]),
            op.concat([op.split(x, [1], 1)[1], op.flip(x, 2)], 1),
            op.split(x, 2, 2)[1],
            op.stack([x, x], 2),
            op.take(x, relax.const([[3, 0], [1, 1]]), 1),
            op.take(x, relax.const([-2, 9]), 2, mode="clip"),
            op.tile(x, (2, 1, 1, 3)),
            *(nn.pad(x, (0, 0, 2, 1, 1, 3), mode) for mode in ("reflect", "replicate", "circular")),
            op.where(op.logical_not(x > weights(5)), x, op.ones_like(x)),
            op.full((2, 3), op.max(x)),
            op.squeeze(op.expand_dims(op.flatten(x), 0)),
        ]

    assert_all_converted(make, ((3, 4, 5), "float32"))


def test_pixel_shuffle():
    x = random_array(RNG, (1, 8, 3, 5), "float32")
    graph = frontend.load(module(lambda x: [nn.pixel_shuffle(x, 2)], (x.shape, "float32")))
    np.testing.assert_array_equal(host.run(graph, [x])[0][:, :, 1::2, ::2], x[:, [2, 6]])


def test_8_bit_products_give_their_sums():
    def make(x, w):
        return [
            nn.conv2d(x, w, padding=1, out_dtype="int32"),
            nn.conv2d(x, weights(5, 4, 1, 1, dtype="int8"), out_dtype="int32"),
            op.matmul(x, op.permute_dims(op.reshape(w, (9, 8))), "int32"),
        ]

    ops, _ = check(make, ((1, 4, 6, 8), "uint8"), ((2, 4, 3, 3), "int8"), tolerance=0)
    assert [name for name in ops if name not in ("transpose", "reshape")] == ["conv2d"] * 2 + [
        "dense"
    ]


def test_other_ops_run_as_tvm_defines_them():
    def make(x, small):
        return [
            op.where(op.less(x, weights(5)), x, op.tril(x)),
            small + small,  # It wraps around.
            op.cumsum(x, 1),
            op.sort(x, 0),
            op.argsort(x, descending=True),
            op.topk(x, 2)[1],
            op.topk(x, 3, 0, "values"),
            op.topk(x, 2, largest=False)[0],
            relax.BlockBuilder.current().emit_te(topi.atan, x),
        ]

    mod = module(make, ((4, 5), "float32"), ((9,), "int8"))
    x, small = random_array(RNG, (4, 5), "float32"), random_array(RNG, (9,), "int8")
    graph = passes.simplify(frontend.load(mod))
    chosen = np.where(x < weights(5).value.numpy(), x, np.tril(x))
    order = np.argsort(-x)
    expected = [
        chosen,
        small + small,
        x.cumsum(1),
        np.sort(x, 0),
        order,
        order[:, :2],
        -np.sort(-x, 0)[:3],
        np.sort(x)[:, :2],
        np.arctan(x),
    ]
    for ours, theirs in zip(host.run(graph, [x, small]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert {"top_k", "cumsum", "atan"} <= {node.label or node.fn for node in graph.nodes}


def test_a_called_primfunc_of_any_size_is_compiled_for_the_size_at_hand():
    def make(x):
        rows = te.var("rows", "int64")
        left, right = te.placeholder((rows, 6)), te.placeholder((4, 6))
        func = te.create_prim_func([left, right, topi.nn.dense(left, right)])
        name = relax.BlockBuilder.current().add_func(func.without_attr("global_symbol"), "product")
        return [relax.call_tir(name, [x, weights(4, 6)], relax.TensorType((5, 4), "float32"))]

    assert check(make, ((5, 6), "float32"))[0] == ["dense"]


def test_quantize_and_dequantize_around_a_layer_make_it_an_integer_op():
    def real(x, scale, zero_point=0, axis=-1):
        zeros = relax.const(np.full(np.shape(scale), zero_point), "int8")
        return op.dequantize(x, relax.const(scale, "float32"), zeros, axis)

    def make(x):
        w = real(weights(3, 4, 3, 3, dtype="int8"), [0.01, 0.02, 0.015], axis=0)
        y = nn.relu(nn.conv2d(real(x, 0.05, 3), w, padding=1) + weights(3, 1, 1))
        return [op.quantize(y, relax.const(0.5), relax.const(-20, "int8"))]

    ops, graph = check(make, ((1, 4, 6, 8), "int8"), tolerance=1)
    assert ops == ["transpose", "conv2d", "transpose"]
    assert graph.inputs[0].zero_point == 3


def test_a_graph_is_carried_through_relax_without_loss():
    x = Tensor("x", (2, 8), "int8", Quant((0.1,), (3,)))
    y = Tensor('y "quoted"', (2, 3), "int8", Quant((7.0,), (-5,)))
    w = constant("w", random_array(RNG, (3, 8), "int8"), Quant((0.1, 0.2, 0.3), (0, 0, 0), 0))
    bias, attrs = (
        constant("b", np.arange(3, dtype="int32")),
        RescaleAttrs(clamp=(-5, 99), rounding="once"),
    )
    graph = Graph([x], [y], [Node("dense", [x, w, bias], [y], attrs, "layer", ["relu"])])

    def make(flat):
        return call_graph(relax.BlockBuilder.current(), graph, [op.reshape(flat, x.shape)])

    mod, data = module(make, ((16,), "int8")), random_array(RNG, (16,), "int8")
    np.testing.assert_array_equal(
        host.run_module(mod, [data]), host.run(graph, [data.reshape(2, 8)])
    )
    reshape, node = frontend.load(mod).nodes
    assert (node.op, node.name, node.fused, node.attrs) == ("dense", "layer", ["relu"], attrs)
    assert [t.quant for t in (*node.inputs, node.output)] == [x.quant, w.quant, None, y.quant]
    assert (reshape.inputs[0].quant, node.output.name) == (x.quant, y.name)
    np.testing.assert_array_equal(node.inputs[1].data, w.data)


def test_params_become_constants():
    mod = module(lambda x, w: [op.matmul(x, w)], ((2, 3), "float32"), ((3, 4), "float32"))
    w = random_array(RNG, (3, 4), "float32")
    (node,) = frontend.load(mod, params={"x1": tvm.runtime.tensor(w)}).nodes
    np.testing.assert_array_equal(node.inputs[1].data, w.T)
    with pytest.raises(InputError, match=r"'x1' is float32\[4, 3\], but must be float32\[3, 4\]"):
        frontend.load(mod, params={"x1": w.T})


def test_one_error_lists_all_that_cannot_run():
    mod = module(lambda x: [op.exp(op.unique(x)), op.nonzero(x)], ((5,), "float32"))
    with pytest.raises(InputError, match=r"(?s)2 of its ops.*unique.*nonzero"):
        frontend.load(mod)


def test_a_symbolic_size_is_given_for_one_input_and_holds_for_all():
    n = tvm.tirx.Var("n", "int64")
    mod = module(lambda x, y: [op.reshape(x + y, (n * 2, 2))], *[((n, 4), "float32")] * 2)
    assert frontend.load(mod, shapes={"x1": (3, 4)}).outputs[0].shape == (6, 2)
    with pytest.raises(InputError, match=r"fixed shape.*shapes="):
        frontend.load(mod)
    with pytest.raises(InputError, match=r"'x1' is fixed at \[3, 4\]"):
        frontend.load(mod, shapes={"x1": (3, 5)})
