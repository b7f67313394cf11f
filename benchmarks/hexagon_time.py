"""Memory traffic and estimated time on the emulated DSP, beside stock TVM and the limits.

    python benchmarks/hexagon_time.py [networks] [layers]

Prints the tables of "Traffic and time" in docs/benchmarks.md. The networks are those in
TVM_QCOM_MODELS.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import hexagon_stock
import numpy as np
from tables import row, table

import tvm_qcom
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.targets import estimate
from tvm_qcom.targets.limits import MACS_PER_PACKET
from tvm_qcom.targets.rates import rates_of
from tvm_qcom.tools import bench_kernels, samples
from tvm_qcom.tools.report import emulated, time_range
from tvm_qcom.tools.report.summary import Facts

RESNET, MOBILENET = "resnet50_int8.tflite", "tf2_mobilenet_v2_1.0_224_ptq.tflite"
BOARD, PHONE = "hexagon-qcs6490", "hexagon-sm8550"
LAYERS = ((7, 512, 3), (14, 256, 3), (7, 2048, 1))
"""Size, channels and window of convolutions whose weights do not fit a thread's share of L2."""
COLUMNS = ("Packets", "Traffic", "Estimated ms")


def traced(model: Any, target: str, oracle: Any = None, **options: Any) -> Facts:
    """The profile of a model with default schedules."""
    artifact = tvm_qcom.build(model, target, **options).artifact
    inputs = samples.random_inputs(artifact.inputs)
    outputs, report, _ = emulated.trace(artifact, inputs)
    if oracle:
        np.testing.assert_array_equal(outputs[0], oracle(*inputs))
    return report


def cells(report: Facts) -> tuple[str, ...]:
    """Those of ``COLUMNS``."""
    packets, traffic = millions(report["packets"]), megabytes(report["dram_bytes"])
    return packets, traffic, time_range(report["estimated_ms"])


def millions(count: float) -> str:
    return f"{count / 1e6:.2f}M"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


def weight_bytes(model: Path) -> int:
    constants = {t for node in stages.load(model).nodes for t in node.inputs if t.data is not None}
    return sum(tensor.nbytes for tensor in constants)


def least_milliseconds(packets: float, target_name: str) -> float:
    """For so many packets, shared evenly and with no stall. The call itself is left out."""
    target = targets.resolve(target_name)
    rates = rates_of(target.version, target.hvx_units)
    assert rates
    step = {"longest_thread_packets": round(packets / target.hvx_units)}
    return estimate.step_time(step, 0, rates).low


def networks(folder: Path) -> None:
    table("Network", "Target", *COLUMNS, "Limit: packets", "Limit: traffic", "Limit: ms")
    for name in (RESNET, MOBILENET):
        weights = weight_bytes(folder / name)
        for target in (BOARD, PHONE):
            report = traced(folder / name, target)
            packets = report["macs"] / MACS_PER_PACKET["8-bit"]
            time = least_milliseconds(packets, target)
            limits = millions(packets), megabytes(weights), f"{time:.3g}"
            row(f"`{name}`", f"`{target}`", *cells(report), *limits)


def layers() -> None:
    """Stock TVM's figures are those of its schedule with the least low estimate."""
    stock_columns = (f"Stock TVM: {title.lower()}" for title in COLUMNS)
    table(f"Layer, on `{BOARD}`", *COLUMNS, *stock_columns, "Low estimate, relative to stock TVM")
    for size, channels, window in LAYERS:
        ours = traced(bench_kernels.conv(size, channels, window), BOARD)
        func = hexagon_stock.convolution((size, size), channels, channels, window)
        candidates = [
            traced(scheduled, BOARD, hexagon_stock.reference)
            for _, scheduled in hexagon_stock.schedules(func, threaded=True)
        ]
        stock = min(candidates, key=lambda report: report["estimated_ms"]["low"])
        ratio = ours["estimated_ms"]["low"] / stock["estimated_ms"]["low"]
        title = f"{window}x{window} conv {size}x{size}x{channels}"
        row(title, *cells(ours), *cells(stock), f"{ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="networks, layers (default: both)")
    wanted = set(parser.parse_args().tables) or {"networks", "layers"}
    if unknown := wanted - {"networks", "layers"}:
        parser.error(f"there is no table {unknown.pop()!r}")
    if "networks" in wanted and (folder := os.environ.get("TVM_QCOM_MODELS")):
        networks(Path(folder))
    if "layers" in wanted:
        layers()


if __name__ == "__main__":
    main()
