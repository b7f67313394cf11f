"""Packets and sizes of products with block-quantized weights, on the emulated DSP of a QCS6490.

    python benchmarks/hexagon_blocks.py

Prints the tables of docs/block-quantization.md.
"""

from typing import Any

import gguf
import numpy as np
from tables import row, table

import tvm_qcom
from tests.helpers.blocks import GGUF_TYPES, gguf_weights, onnx_weights, product_graph
from tvm_qcom.device.network import Network
from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.schedules.hexagon.blocks.packing import pack
from tvm_qcom.tools import samples

TARGET = "hexagon-qcs6490"
PREFILL_ROWS = 64
SIDE = 1024


def rate(
    remote: Any,
    weights: BlockWeights,
    rows: int,
    rounds_input: bool = True,
    precision: str = "fp32",
) -> str:
    """The multiply-accumulates for each packet of a whole call."""
    graph = product_graph(weights, rows, rounds_input=rounds_input)
    library = tvm_qcom.build(graph, TARGET, precision=precision)
    with Network(remote, library.artifact) as network:
        network.run(*samples.random_inputs(library.artifact.inputs))
        return f"{rows * weights.codes.size / network.stats()['packets']:.0f}"


def stored_bytes(weights: BlockWeights, *, with_fine_scales: bool = False) -> str:
    """For each weight."""
    arrays = pack(weights).arrays(with_fine=with_fine_scales)
    return f"{sum(array.nbytes for array in arrays) / weights.codes.size:.3f}"


def main() -> None:
    rng, both = np.random.default_rng(0), (1, PREFILL_ROWS)
    with tvm_qcom.connect(TARGET, device="emulator") as remote:
        table("Q4_0 layer, outputs by inputs", "One row", f"{PREFILL_ROWS} rows")
        for outputs, inputs in ((1536, 576), (576, 1536), (2048, 2048)):
            weights = gguf_weights(rng, "Q4_0", outputs, inputs)
            row(f"{outputs}x{inputs}", *(rate(remote, weights, rows) for rows in both))

        table("Type", "Bytes a weight: file", "Stored", "One row", f"{PREFILL_ROWS} rows")
        for kind in GGUF_TYPES:
            count, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
            weights = gguf_weights(rng, kind, SIDE, SIDE)
            rates = (rate(remote, weights, rows) for rows in both)
            row(kind, f"{nbytes / count:.3f}", stored_bytes(weights), *rates)

        weights = onnx_weights(rng, SIDE, SIDE)
        file_bytes = f"{1 / 2 + weights.scales.floats.itemsize / weights.block:.3f}"
        for name, rounds_input, precision in (
            ("`accuracy_level` 4 or none", True, "fp32"),
            ("`--precision fp16`", False, "fp16"),
            ("otherwise", False, "fp32"),
        ):
            stored = stored_bytes(weights, with_fine_scales=not rounds_input)
            rates = (rate(remote, weights, rows, rounds_input, precision) for rows in both)
            row(f"`MatMulNBits`, {name}", file_bytes, stored, *rates)


if __name__ == "__main__":
    main()
