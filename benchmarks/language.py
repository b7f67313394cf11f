"""SmolLM2-135M-Instruct in Q4_0 on the emulated QCS6490, and a random model of a billion weights.

    python benchmarks/language.py [--only speed|context|accuracy|large]

Prints the tables of docs/language-models.md.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tables import row, table

import tvm_qcom
from tests.helpers import language_models, smollm2
from tests.helpers.language_models import Type
from tvm_qcom.device.network import Network
from tvm_qcom.tools import report

TARGET, SHORT_CONTEXT = "hexagon-qcs6490", 31
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 2048,
}
"""The sizes of Llama 3.2 1B."""


def measure(network: Network, entry: str, *inputs: Any) -> dict[str, Any]:
    """The keys of ``report --profile``, for a call on these inputs."""
    arrays, called = [np.asarray(x, "int32") for x in inputs], network[entry]
    called.run(*arrays)
    stats, facts = called.stats(), report.by_entry(network.artifact.meta)[entry]
    return report.with_profile(facts, called.profile(*arrays), stats)


def rate(measured: dict[str, Any], tokens: int = 1) -> str:
    ms = measured["estimated_ms"]
    return f"{1000 * tokens / ms['high']:,.0f} to {1000 * tokens / ms['low']:,.0f}"


def speed() -> None:
    path, tokens = smollm2.q4_0_file(), smollm2.tokenizer().encode(smollm2.PROSE).ids
    artifact, size = tvm_qcom.build(path, TARGET).artifact, path.stat().st_size
    with tvm_qcom.connect(TARGET, "emulator") as remote, Network(remote, artifact) as network:
        prefill = measure(network, "prefill", tokens[:64], 0, 63)
        decode = measure(network, "decode", tokens[SHORT_CONTEXT], SHORT_CONTEXT)
    table("Measure", "Value")
    row(f"A token at position {SHORT_CONTEXT}, packets", f"{decode['packets']:,}")
    row("Its FastRPC calls", str(decode["calls"]))
    row("Its traffic, over the file's size", f"{decode['dram_bytes'] / size:.3f}")
    row("Estimated tokens a second", rate(decode))
    row("A prompt of 64 tokens, packets", f"{prefill['packets']:,}")
    row("Its MAC/packet", f"{prefill['macs'] / prefill['packets']:.0f}")
    row("Its estimated tokens a second", rate(prefill, 64))
    row("The artifact, over the file's size", f"{len(artifact.to_bytes()) / size:.3f}")


def context() -> None:
    """Nothing fills the cache, whose zeros cost as much as any keys."""
    table(
        "Context", "Build, CPU seconds", "Position", "Packets of its ops", "Of those, not attention"
    )
    for size in (512, 5120):
        for _ in range(2):  # The second build finds its kernels in the cache.
            start = time.process_time()
            artifact = tvm_qcom.build(smollm2.q4_0_file(), TARGET, context=size).artifact
            seconds = time.process_time() - start
        with tvm_qcom.connect(TARGET, "emulator") as remote, Network(remote, artifact) as network:
            for position in (SHORT_CONTEXT, size - 1):
                steps = network.profile(np.int32(0), np.int32(position))
                ops = report.with_profile(artifact.meta, steps, network.stats())["ops"]
                total = sum(op["packets"] for op in ops)
                others = sum(op["packets"] for op in ops if op["op"] != "attention")
                row(f"{size:,}", f"{seconds:.1f}", f"{position:,}", f"{total:,}", f"{others:,}")


def accuracy() -> None:
    table("Target", "Mean KL", "Worst KL", "Same top token", "Perplexity, over the reference's")
    for target in (TARGET, "adreno"):
        with tvm_qcom.load(smollm2.q4_0_file(), target) as net:
            mean, worst, same, perplexity = smollm2.agreement_on_prose(net)
        row(f"`{target}`", f"{mean:.2g}", f"{worst:.2g}", f"{same:.0%}", f"{perplexity:.3f}")


def write_large_model(path: Path) -> None:
    """Its embedding is Q6_K and the rest Q4_0, as in llama.cpp's files of that model."""
    model, rng = language_models.tiny(), np.random.default_rng(0)
    model = model._replace(config=model.config | LLAMA_1B)
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 16), {}
    for name, shape in language_models.shapes(model.config).items():
        kind = Type.Q6_K if name == language_models.EMBEDDING else Type.Q4_0
        if len(shape) == 1:
            data, kind = np.ones(shape, "float32"), Type.F32
        else:
            data = language_models.random_blocks(rng, shape, kind, shape[1] ** -0.5)
        tensors[names.get_name(name, [".weight"])] = data, kind
    language_models.save_gguf(path, "llama", language_models.gguf_metadata(model), tensors)


def large() -> None:
    """The peak is that of this process, which the other parts stay far below."""
    with tempfile.TemporaryDirectory() as folder:
        write_large_model(path := Path(folder) / "large.gguf")
        size, start = path.stat().st_size, time.process_time()
        library = tvm_qcom.build(path, TARGET)
        library.export_library(exported := Path(folder) / "large.so")
        seconds, ratio = time.process_time() - start, exported.stat().st_size / size
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tvm_qcom.connect(TARGET, "emulator") as remote, Network(remote, library.artifact) as net:
        decode = measure(net, "decode", 0, SHORT_CONTEXT)
    table("Measure", "Value")
    row("The file", report.byte_count(size))
    row("The build's peak memory", f"{peak_kib / 2**20:.1f} GiB")
    row("The build's CPU seconds", f"{seconds:.0f}")
    row("The artifact, over the file's size", f"{ratio:.3f}")
    row(f"A token at position {SHORT_CONTEXT}, packets", f"{decode['packets']:,}")
    row("Its traffic, over the file's size", f"{decode['dram_bytes'] / size:.3f}")
    row("Estimated tokens a second", rate(decode))


def main() -> None:
    parts = {part.__name__: part for part in (speed, context, accuracy, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for part in [parts[only]] if only else parts.values():
        part()


if __name__ == "__main__":
    main()
