"""Packets of any models on the emulated DSP, with default schedules, beside the limit of HVX.

    python benchmarks/hexagon_cases.py [--target hexagon-qcs6490] MODEL...

The inputs are seeded noise. ``tvm-qcom report --profile`` shows one model op by op.
"""

import argparse
from pathlib import Path

from tables import row, table

import tvm_qcom
from tvm_qcom.device.network import Network
from tvm_qcom.tools import report, samples
from tvm_qcom.tools.report.summary import Facts


def profile(model: Path, target: str) -> Facts:
    """Its total is that of a plain run, without the packets that time each step."""
    artifact = tvm_qcom.build(model, target).artifact
    inputs = samples.random_inputs(artifact.inputs)
    with tvm_qcom.connect(target, device="emulator") as remote, Network(remote, artifact) as net:
        net.run(*inputs)
        stats = net.stats()
        net.reset()
        return report.with_profile(artifact.meta, net.profile(*inputs), stats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="hexagon")
    args = parser.parse_args()
    table("Model", "Packets", "MAC/packet", "Of limit", "Scalar ops", "Slow ops")
    for model in args.models:
        profiled = profile(model, args.target)
        packets, macs, summary = profiled["packets"], profiled["macs"], report.summarize(profiled)
        at_limit = report.least_cost(profiled, "packets")
        rates = (f"{macs / packets:.1f}", f"{at_limit / packets:.0%}") if at_limit else ("", "")
        counts = (str(len(summary[key])) for key in ("scalar_ops", "slow_ops"))
        row(model.name, f"{packets:,}", *rates, *counts)


if __name__ == "__main__":
    main()
