"""From LLVM IR to assembly and objects. Clang is a child process, so its crash is an error."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tvm_qcom.codegen.hexagon import lowering, qfloat, stalls
from tvm_qcom.toolchain import zig

# The schedules decide what is unrolled and vectorized.
_OPTIMIZE = ("-O2", "-fno-unroll-loops", "-fno-vectorize", "-fno-slp-vectorize", "-fPIC", "-G0")
_ALWAYS = (
    # A loop that carries many accumulators becomes a hardware loop only if it is rotated.
    "-rotation-max-header-size=256",
    # This pass sinks loads to their uses, and can replace one that feeds a phi by `undef`.
    "-hexagon-vector-combine=false",
)
# This pass drops conversions from qfloat, which our schedules have placed on purpose.
_OWN_QFLOAT = "-disable-qfp-opt"
# Each keeps fewer values in flight than the one before.
_EVER_PLAINER = (
    (),
    ("-enable-pipeliner=false",),
    ("-enable-pipeliner=false", "-enable-misched=false"),
)
# The kernel's own order or LLVM's, and whether LLVM may draw loads to the packets that use them.
_ORDERINGS = (
    ("-enable-misched=false", "-enable-cur-sched=false"),
    (),
    ("-enable-cur-sched=false",),
)
_FEW_STALLS = 0.05


def to_assembly(text: str, version: int, *, ordered: bool, pipelined: bool = False) -> str:
    """Compile in the first way that is known to be sound, else in the plainest."""
    if ordered:
        return _cheapest(text, version)
    always = (*_ALWAYS, _OWN_QFLOAT) if "@llvm.hexagon.V6.vconv" in text else _ALWAYS
    for way in _EVER_PLAINER[not pipelined :]:
        assembly = _optimize(text, version, (*always, *way))
        if not qfloat.moved_qfloats(assembly) and (way or not _has_conditional_loop(assembly)):
            break
    return assembly


def _cheapest(text: str, version: int) -> str:
    """The way of ordering a kernel with the fewest estimated packets and stalls."""
    tried: list[str] = []
    for way in _ORDERINGS:
        tried.append(_optimize(text, version, (*_ALWAYS, "-enable-pipeliner=false", *way)))
        best = min(tried, key=stalls.cost)
        if len(tried) > 1 and stalls.stall_share(best) < _FEW_STALLS:
            break
    return best


def _has_conditional_loop(assembly: str) -> bool:
    """LLVM's pipeliner can make such a loop test its condition one iteration late."""
    bodies = re.findall(r"Inner Loop Header((?:(?!\.LBB\w+:).)*?):endloop0", assembly, re.DOTALL)
    return any(re.search(r"\bp[0-3]\b", body) for body in bodies)


def to_object(assembly: str, version: int) -> bytes:
    return _clang("kernel.s", assembly, *lowering.llvm_flags(version), "-c")


def _optimize(text: str, version: int, options: Sequence[str]) -> str:
    flags = [*_OPTIMIZE, *(word for option in options for word in ("-mllvm", option))]
    return _clang("kernel.ll", text, *lowering.llvm_flags(version), *flags, "-w", "-S").decode()


def _clang(name: str, text: str, *flags: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tvm_qcom-") as folder:
        Path(folder, name).write_text(text)
        return zig("clang", *flags, "-fno-crash-diagnostics", name, "-o", "-", cwd=folder)
