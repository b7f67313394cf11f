"""Tables in the epilogues of 8-bit products, against NumPy."""

import numpy as np

from tests.helpers import int8_layers as layers
from tests.helpers.int8_graphs import check, conv, dense


def test_a_table_is_absorbed_by_every_family_and_before_an_add():
    rng = np.random.default_rng(0)
    depthwise = {"window": (5, 5), "padding": (2, 1, 2, 2), "groups": 136, "dtype": "uint8"}
    products = {
        "conv_vrmpy": conv(rng, (1, 7, 15, 20), 128, relu=True),  # It looks up in the next tile.
        "conv_pixels_vrmpy": dense(rng, 64, 24, 4),
        "conv_narrow_vrmpy": conv(rng, (1, 9, 32, 4), 4, (3, 3), dtype="uint8"),
        "depthwise_vrmpy": conv(rng, (1, 5, 4, 136), 136, **depthwise),
    }
    flat_ends = (0, 0), (70, 0), (100, 120), (0, 33)
    graphs = [
        layers.with_table(rng, *pair) for pair in zip(products.values(), flat_ends, strict=True)
    ]
    graphs[0] = layers.with_add(rng, graphs[0])
    ran = check(graphs, rng)
    assert [op["schedule"] for op in ran.ops] == list(products)
    assert all(len(np.unique(output)) > 8 for output in ran.outputs)
