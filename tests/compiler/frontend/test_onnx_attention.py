"""ONNX Runtime's fused ops for attention, against its own kernels."""

import functools

import numpy as np
import pytest

import tvm_qcom
from tests.helpers.onnx_models import Net, checked_graph, reference, saved
from tvm_qcom.compiler import frontend
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.tools import samples

MICROSOFT = {"domain": "com.microsoft"}


def count(graph, op):
    return [node.op for node in graph.nodes].count(op)


def test_attention_and_multi_head_attention():
    net = Net()
    x, ints = net.input(2, 3, 8), lambda values: net.feed(np.array(values, "int32"))
    projected = functools.partial(net.Attention, x, net.random(8, 24) / 3, net.random(24))
    projected(ints([3, 2, 0, 1]), num_heads=2, **MICROSOFT)
    projected(None, net.input(2, 2, 2, 4, 4), num_heads=2, unidirectional=1, outputs=2, **MICROSOFT)
    heads = functools.partial(net.MultiHeadAttention, x, num_heads=2, **MICROSOFT)
    mask, bias = ints([[1, 1, 1, 0, 1], [1, 0, 0, 0, 0]]), net.input(1, 2, 3, 5)
    heads(net.input(2, 5, 8), net.input(2, 5, 6), net.random(22), mask, bias, scale=0.3)
    heads(net.input(2, 2, 5, 4), net.input(2, 2, 5, 4), net.random(24), ints([4, 2]))
    pasts = net.input(2, 2, 2, 4), net.input(2, 2, 2, 4)
    heads(x, x, None, None, None, *pasts, unidirectional=1, outputs=3)
    net.SkipSimplifiedLayerNormalization(
        x, net.input(2, 3, 8), net.random(8), net.random(8), outputs=4, **MICROSOFT
    )
    net.nodes[-1].output[1:3] = ["", ""]
    graph = checked_graph(net)
    assert (count(graph, "attention"), count(graph, "softmax")) == (5, 0)


def test_rotary_embeddings():
    net = Net()
    tables, rows = (net.random(9, 4), net.random(9, 4)), net.feed(np.array([[0, 8, 2], [3, 3, 1]]))
    rotate = functools.partial(net.RotaryEmbedding, **MICROSOFT)
    rotate(net.input(2, 3, 16), net.feed(np.array([5])), *tables)
    rotate(net.input(2, 2, 3, 8), rows, *tables, interleaved=1)
    rotate(net.input(2, 3, 24), rows, *tables, num_heads=2, rotary_embedding_dim=8)
    checked_graph(net)


def add_grouped(net, tokens, lengths, capacity, *, packed=False, total=None, extra=(), **attrs):
    """Four query heads of 16 channels share two. ``lengths`` include the new tokens."""
    batch, widths = len(lengths), (128, 0, 0) if packed else (64, 32, 32)
    return net.GroupQueryAttention(
        *(net.input(batch, tokens, width) if width else None for width in widths),
        *(net.input(batch, 2, capacity, 16) if capacity else None for _ in range(2)),
        net.feed(np.array(lengths, "int32") - 1),
        net.feed(np.int32(max(lengths))) if total is None else np.int32(total),
        *extra,
        num_heads=4,
        kv_num_heads=2,
        outputs=3,
        **attrs,
        **MICROSOFT,
    )


def test_group_query_attention():
    net = Net()
    tables = net.random(12, 8), net.random(12, 8)
    add_grouped(net, 1, [7, 3], 10, extra=tables, do_rotary=1)
    add_grouped(net, 3, [8], 10, packed=True, extra=tables, do_rotary=1, rotary_interleaved=1)
    add_grouped(net, 4, [4], 0, total=4, scale=0.1, local_window_size=2)
    bias = None, None, None, net.input(1, 4, 1, 6)
    add_grouped(net, 1, [6], 5, total=6, extra=bias)
    add_grouped(net, 1, [6], 6, extra=bias, softcap=1.5)
    assert count(checked_graph(net), "attention") == 5


@pytest.mark.parametrize("tokens", [1, 3])
def test_the_noise_of_verify_has_lengths_that_onnx_runtime_takes(tokens):
    net = Net()
    add_grouped(net, tokens, [tokens] * 2, 6)
    ports = frontend.load(from_onnx(net.model())).inputs
    net.feeds = dict(zip(net.feeds, samples.random_inputs(ports), strict=True))
    checked_graph(net)


@pytest.mark.parametrize("target", ["hexagon", pytest.param("adreno", marks=pytest.mark.long)])
def test_group_query_attention_updates_its_state_in_place(target, tmp_path):
    net = Net()
    y, *presents = add_grouped(net, 1, [1], 6)
    model, feeds, pasts = net.model(), net.feeds, ("x3", "x4")
    feeds |= {name: feeds[name] * 0 for name in pasts}
    state = dict(zip(pasts, presents, strict=True))
    with tvm_qcom.load(saved(model, tmp_path), target, state=state) as loaded:
        for step in range(4):
            feeds |= {name: net.random(*feeds[name].shape) for name in ("x0", "x1", "x2")}
            feeds |= {"x5": np.int32([step]), "x6": np.array(step + 1, "int32")}
            given = {name: array for name, array in feeds.items() if name not in pasts}
            expected = reference(model, feeds)
            np.testing.assert_allclose(loaded(**given), expected[y], atol=1e-5)
            feeds |= {old: expected[new] for old, new in state.items()}
        with pytest.raises(tvm_qcom.Error, match="longer than its cache of 6"):
            loaded(**given | {"x5": np.int32([6])})
    ops = tvm_qcom.build(tmp_path / "model.onnx", target, state=state).report["ops"]
    assert all(op["vectorized"] for op in ops)
    assert not {"select", "stale rows"} & {op["op"] for op in ops}
