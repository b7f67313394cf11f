"""Packets of the attention op on the emulated DSP.

    python benchmarks/attention.py

Prints the tables of docs/attention.md.
"""

from typing import Any

import numpy as np
from tables import row, table

import tvm_qcom
from tests.helpers import dsp
from tests.helpers.attention import cached_entry, in_integers
from tvm_qcom.device.network import Network
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.attention import attend
from tvm_qcom.graph.builder import Builder
from tvm_qcom.tools import samples

DEPTH = 64


def uncached(queries: int, keys: int, heads: int, dtype: str = "float32") -> Graph:
    """The operands are checked first, which gives them a bound, as a layer before would."""
    b, lengths = Builder("attention"), {"q": queries, "k": keys, "v": keys}
    inputs = [Tensor(name, (1, heads, length, DEPTH), dtype) for name, length in lengths.items()]
    checked = [b.check(x, -100, 100, "out of range") if queries > 1 else x for x in inputs]
    return Graph(inputs, [b.named(attend(b, *checked, DEPTH**-0.5), "y")], b.nodes)


def packets(remote: Any, graph: Graph, position: int | None = None) -> int:
    library = tvm_qcom.build(graph, "hexagon")
    inputs = list(samples.random_inputs(library.artifact.inputs))
    if position is not None:
        inputs[-1] = np.array(position, "int32")
    with Network(remote, library.artifact) as network:
        return sum(step["packets"] for step in network.profile(*inputs))


def main() -> None:
    decode, prefill = cached_entry(1, 2048), cached_entry(64, 2048)
    cases = [  # A name, the graph, a position, and the pairs of a query and a key that it sees.
        ("3 heads, 197 tokens, float32", uncached(197, 197, 3), None, 3 * 197**2),
        ("The same in float16", uncached(197, 197, 3, "float16"), None, 3 * 197**2),
        ("6 heads, one query, 1,500 keys", uncached(1, 1500, 6), None, 6 * 1500),
        ("Cached, 64 tokens from position 0", prefill, 0, 9 * 64 * 65 // 2),
        ("Cached, one token at position 31", decode, 31, 9 * 32),
        ("Cached, one token at position 1,023", decode, 1023, 9 * 1024),
    ]
    table("Attention", "Packets", "MAC/packet")
    with tvm_qcom.connect("hexagon", device="emulator") as remote:
        for name, graph, position, pairs in cases:
            count = packets(remote, graph, position)
            row(name, f"{count:,}", f"{pairs * 2 * DEPTH / count:.1f}")

    table("6 heads, 576 tokens", "Packets", "Scores", "DRAM traffic")
    for dtype in ("int8", "int16"):
        graph = in_integers(np.random.default_rng(0), (6,), 576, 576, DEPTH, (576,), dtype)
        report = dsp.trace(graph).report
        sizes = graph.nodes[0].output.nbytes, report["dram_bytes"]
        row(dtype, f"{report['packets']:,}", *(f"{n / 2**20:.1f} MiB" for n in sizes))


if __name__ == "__main__":
    main()
