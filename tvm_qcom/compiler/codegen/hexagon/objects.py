"""Compiles kernels to object files, in child processes and through the disk cache."""

import base64
import json
import os
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import tvm

from tvm_qcom import toolchain
from tvm_qcom.artifact.hexagon import Arg, Need, Step
from tvm_qcom.compiler.codegen import Progress
from tvm_qcom.compiler.codegen.hexagon import accesses, clang, lookahead, lowering
from tvm_qcom.compiler.codegen.hexagon.tally import Counted, Tally
from tvm_qcom.errors import Error
from tvm_qcom.schedules.hexagon import inline_assembly
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.support import storage
from tvm_qcom.targets.features import instruction_set
from tvm_qcom.toolchain import skel

_IN_TVM = threading.Lock()
"""Threads take turns to build and print TIR. Only their clang processes run side by side."""


class Compiled(NamedTuple):
    """One kernel's code, and how the runtime is to call it."""

    symbol: str
    assembly: str
    code: bytes
    stall_share: float
    has_vector_access: bool
    counted: Counted
    tasks: int = 1
    scratch_bytes: int = 0
    vtcm: int = 0
    needs_vtcm: bool = False
    """Whether its scratch must be in VTCM. With ``vtcm``, it is only there if that has room."""
    snippets: Sequence[str] = ()
    """The names of its inline assembly, which tell the units that it uses."""

    @property
    def needs(self) -> Need:
        return inline_assembly.needs(self.snippets) | (
            Need.VTCM if self.needs_vtcm else Need.NOTHING
        )

    def step(self, number: int, args: Sequence[Arg], needs: Need = Need.NOTHING) -> Step:
        """A call of it as a skel's kernel ``number``, which also has these needs."""
        needs |= self.needs
        return Step(number, self.tasks, args, self.scratch_bytes, bool(self.vtcm), needs)


def compile_all(
    kernels: dict[Kernel, str], version: int, progress: Progress
) -> dict[Kernel, Compiled]:
    """Compile kernels side by side. Each comes with the name of an op, for errors."""

    def compile_one(kernel: Kernel) -> Compiled:
        try:
            return _cached(kernel, version)
        except (RuntimeError, ValueError) as error:
            raise Error(f"cannot compile {kernels[kernel]!r} for Hexagon: {error}") from error

    done: dict[Kernel, Compiled] = {}
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        for kernel, compiled in zip(kernels, pool.map(compile_one, kernels), strict=True):
            done[kernel] = compiled
            progress("compiling kernels", len(done), len(kernels))
    finally:
        pool.shutdown(cancel_futures=True)
    return done


def link(kernels: Collection[Compiled], version: int) -> bytes:
    """The skel that has these kernels, in this order."""
    return skel.link([each.code for each in kernels], [each.symbol for each in kernels], version)


def accesses_of(kernel: Kernel) -> accesses.Accesses:
    """How a kernel uses memory. Building its TIR is slow, so this too is cached on disk."""

    def make() -> bytes:
        with _IN_TVM:
            return json.dumps(accesses.of(accesses.prim_func(kernel))).encode()

    return accesses.Accesses(*json.loads(storage.cached("kernels", _key(kernel, "accesses"), make)))


def _key(kernel: Kernel, purpose: str) -> str:
    return storage.digest(
        storage.source_digest("graph", "schedules", "compiler/codegen/hexagon"),
        tvm.__version__ + toolchain.version(),
        f"{kernel.make.__module__}.{kernel.make.__qualname__}",
        repr((kernel.spec, kernel.unprefetched)),
        purpose,
    )


def _cached(kernel: Kernel, version: int) -> Compiled:
    def make() -> bytes:
        with _IN_TVM:
            func = accesses.prim_func(kernel)
            text, launch, counted = lowering.lower(func, version)
        ordered, is_built = bool(func.attrs.get("ordered")), "hvx" in func.attrs
        converts = bool(func.attrs.get("keeps_conversions"))
        parsed, estimate = clang.to_assembly(
            text, version, ordered=ordered, pipelined=is_built, converts=converts
        )
        ahead = int(func.attrs.get("ahead", 0))
        assembly = lookahead.insert(parsed, ahead) if ahead else parsed.text
        assembly = assembly.replace(lowering.SYMBOL, symbol)
        entry = {
            "assembly": assembly,
            "code": base64.b64encode(clang.to_object(assembly, version)).decode(),
            "stall_share": estimate.stall_share,
            "has_vector_access": parsed.has_vector_access,
            "counted": counted,
            "snippets": inline_assembly.used_in(text),
            **launch,
        }
        return json.dumps(entry).encode()

    key = _key(kernel, repr(instruction_set(version)))
    symbol = f"{kernel.make.__name__}_{key[:12]}"
    entry = json.loads(storage.cached("kernels", key, make))
    tally, most_threads = entry.pop("counted")
    code = base64.b64decode(entry.pop("code"))
    return Compiled(symbol, code=code, counted=Counted(Tally(*tally), most_threads), **entry)
