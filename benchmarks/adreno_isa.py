"""Counts what is in the kernels' inner loops, once Mesa has compiled them to Adreno machine code.

    python benchmarks/adreno_isa.py [--mesa FOLDER] [MODEL ...]

This is a proxy. The compiler is Mesa's freedreno, not Qualcomm's, and nothing is run. The first use
unpacks Debian sid's Mesa (80 MB to download) into a private folder. It needs an x86-64 Debian.
Every default kernel of each MODEL is also tested for spills, in both precisions.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import adreno_workloads as workloads
import numpy as np

import tvm_qcom
from tests.helpers import blocks
from tvm_qcom import targets
from tvm_qcom.artifact.adreno import programs_of
from tvm_qcom.compiler.stages import compile_graph
from tvm_qcom.support import storage

GPUS = (660, 740)
LEAST_SHARE = 0.70
_LARGE_TILE = 8
"""A layer gets a smaller tile if it is too small to fill the GPU. Then only spills are judged."""
_DOTS = " -DDOTS=1 -cl-std=CL3.0"
_PLAIN_FMA = "#define fma mad\n"
"""This Mesa fails to link a kernel that calls libclc's fma, as an exact quotient does."""
_LIBRARIES = "usr/lib/x86_64-linux-gnu"


class Loop(NamedTuple):
    """``waves`` is in waves of 64 work-items; Mesa runs some kernels in waves of twice that."""

    multiply_adds: int
    slots: int
    spills: int
    waves: int

    @property
    def share(self) -> float:
        return self.multiply_adds / self.slots

    def __str__(self) -> str:
        share = f"{self.multiply_adds}/{self.slots} = {self.share:.0%}"
        return f"{share:>14}, {self.waves:2} waves, {self.spills} spills"


class Kernel(NamedTuple):
    source: str
    pixels: int
    slices: int
    has_goal: bool = True


def fetch_mesa(root: Path) -> None:
    """Uses an apt state of its own, so the system's packages are not touched."""
    listing = [
        "apt-get",
        "indextargets",
        "--format",
        "$(REPO_URI)",
        "Origin: Debian",
        "Label: Debian",
    ]
    mirror = subprocess.run(listing, check=True, capture_output=True, text=True).stdout.split()[0]
    with tempfile.TemporaryDirectory() as state:
        for folder in ("lists/partial", "archives/partial", "none"):
            Path(state, folder).mkdir(parents=True)
        Path(state, "status").touch()
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        Path(state, "sid").write_text(f"deb [signed-by={keys}] {mirror} sid main\n")
        places = {"Etc::SourceList": "sid", "Etc::SourceParts": "none", "State::status": "status"}
        places |= {"State::Lists": "lists", "Cache": "", "Cache::Archives": "archives"}
        apt = ["apt-get", "-qq", *(f"-oDir::{key}={state}/{name}" for key, name in places.items())]
        Path(state).chmod(0o755)
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "-dy", "--no-install-recommends", "mesa-opencl-icd", "mesa-drm-shim"]
        subprocess.run([*apt, *download], check=True)
        root.mkdir(parents=True, exist_ok=True)
        for package in Path(state).glob("archives/*.deb"):
            subprocess.run(["dpkg", "-x", package, root], check=True)
    driver = (root / _LIBRARIES / "libRusticlOpenCL.so.1").resolve()
    # It looks for libclc at an absolute path. Make that relative to the private folder.
    driver.write_bytes(driver.read_bytes().replace(b"/usr/lib/clc/", b"usr/lib//clc/"))


def disassemble(root: Path, gpu: int, sources: list[str], dots: bool = False) -> list[str]:
    libraries, headers = root / _LIBRARIES, next(root.glob("usr/lib/llvm-*/lib/clang/*/include"))
    environment = {
        **os.environ,
        "FD_GPU_ID": str(gpu),
        "RUSTICL_ENABLE": "freedreno",
        "IR3_SHADER_DEBUG": "cs",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "OCL_ICD_VENDORS": str(libraries / "libRusticlOpenCL.so.1"),
    }
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    loader += ["--preload", libraries / "libfreedreno_noop_drm_shim.so"]
    script = Path(__file__).absolute().with_name("adreno_opencl.py")
    done = subprocess.run(
        [
            *loader,
            sys.executable,
            script,
            f"-cl-mad-enable -DHALVES=1 -DIMAGES=0xffffffffu -I{headers}{_DOTS * dots}",
        ],
        input="\0".join(_PLAIN_FMA + source for source in sources),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        cwd=root,
    )
    if done.returncode:
        sys.exit(done.stdout[-2000:])
    return done.stdout.replace("MESA: info: ", "").split("@program")[1:]


def _issues(line: str, prefixes: str) -> int:
    return 1 + sum(map(int, re.findall(rf"\((?:{prefixes})(\d)\)", line)))


def _native_code(log: str) -> str:
    """That of the variant that Mesa launches."""
    return log.split("Native code")[-1]


def _spills(log: str) -> int:
    return len(re.findall(r"\bstp\b", _native_code(log)))


def inner_loop(log: str) -> Loop:
    """The smallest loop that has the most multiply-adds. One in halves goes before its fallback."""
    code = _native_code(log)
    lines, loops, kind = code.splitlines(), [], "mad.f16" if "mad.f16" in code else "mad.f32"
    for end, line in enumerate(lines):
        if (jump := re.search(r"#(l\d+)", line)) and f"{jump[1]}:" in lines[:end]:
            body = [x for x in lines[lines.index(f"{jump[1]}:") : end + 1] if not x.endswith(":")]
            multiply_adds = sum(_issues(x, "rpt") for x in body if kind in x)
            loops.append((multiply_adds, sum(_issues(x, "rpt|nop") for x in body)))
    waves, doubled = map(int, re.findall(r"(\d+) max_waves, (\d) double", code)[0])
    return Loop(*max(loops, key=lambda n: (n[0], -n[1])), _spills(log), waves << doubled)


def kernels(gpu: int) -> dict[str, Kernel]:
    """The multiply-add kernel that each layer gets by default."""
    layers = (*workloads.RESNET_18, workloads.Layer(56, 24, 144, 1, 1))
    graphs = {str(layer): workloads.conv_graph(layer) for layer in layers}
    for m, k, n in ((512, 512, 512), (1024, 1024, 1024), (128, 384, 1536)):
        graphs[f"gemm {m}x{k}x{n}"] = workloads.gemm_graph(m, k, n)
    cases = [(p, p, name, graph) for p in ("fp32", "fp16") for name, graph in graphs.items()]
    for dtype, layer in itertools.product(("int8", "uint8"), (layers[1], layers[-1])):
        cases.append((dtype, "fp32", str(layer), workloads.conv_graph(layer, dtype)))
    found = {}
    for kind, precision, name, graph in cases:
        artifact = compile_graph(graph, targets.resolve(f"adreno-{gpu}"), precision).artifact
        sources = (text for text in programs_of(artifact) if re.search(r"tq_(conv|matmul)\(", text))
        knobs = artifact.meta["ops"][-1]["knobs"]
        found[f"{kind} {name}"] = Kernel(next(sources), knobs["pixels"], knobs["slices"])
    return found


def block_kernels(gpu: int) -> dict[str, Kernel]:
    """Those for block-quantized weights. Unpacking takes slots, so they have no goal."""
    found, target = {}, targets.resolve(f"adreno-{gpu}")
    for kind, rows in itertools.product(("Q4_0", "Q4_K", "Q6_K", "Q8_0"), (1, 64)):
        weights = blocks.gguf_weights(np.random.default_rng(0), kind, 2048, 2048)
        artifact = compile_graph(blocks.product_graph(weights, rows), target).artifact
        source = next(text for text in programs_of(artifact) if "tq_block_matmul(" in text)
        knobs = artifact.meta["ops"][-1]["knobs"]
        found[f"{kind} {rows}x2048x2048"] = Kernel(source, knobs["pixels"], knobs["slices"], False)
    return found


def spilling_kernels(root: Path, gpu: int, models: list[Path]) -> int:
    """Prints how many of the models' kernels spill, with and without dot products."""
    libraries = (
        tvm_qcom.build(model, f"adreno-{gpu}", precision=precision)
        for model, precision in itertools.product(models, ("fp32", "fp16"))
    )
    sources = sorted({text for library in libraries for text in programs_of(library.artifact)})
    logs = disassemble(root, gpu, sources)
    logs += disassemble(root, gpu, [text for text in sources if "DOTS" in text], dots=True)
    count = sum(_spills(log) > 0 for log in logs)
    print(f"Of the models' {len(logs)} kernels, {count} spill on Adreno {gpu}")
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mesa", type=Path, default=storage.cache_folder() / "mesa")
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    args = parser.parse_args()
    root = args.mesa.absolute()
    if not (root / _LIBRARIES).exists():
        fetch_mesa(root)
    stock = workloads.wrap_stock(*workloads.gemm(512, 512, 512).stock()["TVM"])[1]
    rows: dict[str, list[str]] = {}
    short = []
    for gpu in GPUS:
        ours = kernels(gpu) | block_kernels(gpu)
        sources = list(dict.fromkeys([*(kernel.source for kernel in ours.values()), stock]))
        loops = dict(zip(sources, map(inner_loop, disassemble(root, gpu, sources)), strict=True))
        for name, (source, pixels, slices, has_goal) in ours.items():
            rows.setdefault(name, []).append(f"{pixels}x{slices} {loops[source]}")
            is_large = has_goal and pixels * slices == _LARGE_TILE
            if loops[source].spills or (is_large and loops[source].share < LEAST_SHARE):
                short.append(f"{name} on {gpu}")
        rows.setdefault("stock TVM, fp32 gemm 512x512x512", []).append(f"    {loops[stock]}")
    print("A proxy from Mesa's compiler, not a timing: multiply-adds over issue slots, inner loop")
    print(f"{'':34}", *(f"{f'Adreno {gpu}':>38}" for gpu in GPUS))
    for name, cells in rows.items():
        print(f"{name:34}", *cells)
    print(f"Spilling, or large and under {LEAST_SHARE:.0%}:", "; ".join(short) or "none")
    spilling = sum(spilling_kernels(root, gpu, args.models) for gpu in GPUS if args.models)
    return int(bool(short or spilling))


if __name__ == "__main__":
    sys.exit(main())
