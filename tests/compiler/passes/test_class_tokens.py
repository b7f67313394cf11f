"""A model that reads a few tokens of its last block computes only those."""

import pytest

from tests.helpers.onnx_models import Net, checked_graph


def block(net):
    x = net.input(2, 7, 8)
    heads = net.Transpose(net.Reshape(x, [2, 7, 2, 4]), perm=(0, 2, 1, 3))
    scores = net.MatMul(heads, net.Transpose(heads, perm=(0, 1, 3, 2)))
    mixed = net.MatMul(net.Softmax(net.Add(scores, net.input(7, 7)), axis=-1), heads)
    x = net.Add(net.Reshape(net.Transpose(mixed, perm=(0, 2, 1, 3)), [2, 7, 8]), x)
    hidden = net.Relu(net.MatMul(net.LayerNormalization(x, net.random(8)), net.random(8, 8)))
    return net.Mul(net.Add(hidden, x), net.random(7, 1)), hidden


@pytest.mark.parametrize(
    "read, queries",
    [
        (lambda net, y, hidden: net.Gather(y, 0, axis=1), 1),
        (lambda net, y, hidden: net.Slice(y, [4], [6], [1]), 2),
        (lambda net, y, hidden: net.Slice(y, [0], [7], [1], [2]), 7),
        (lambda net, y, hidden: net.Gather(y, 1, axis=2), 7),
        (lambda net, y, hidden: [net.Gather(y, 0, axis=1), net.Gather(hidden, 3, axis=1)], 7),
    ],
)
def test_only_the_tokens_that_are_read_are_computed(read, queries):
    net = Net()
    read(net, *block(net))
    nodes = {node.op: node for node in checked_graph(net).nodes}
    assert nodes["attention"].output.shape[2] == nodes["dense"].output.shape[1] == queries
