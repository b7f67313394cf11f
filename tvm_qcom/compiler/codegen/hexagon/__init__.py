"""Compiles the kernels of Hexagon programs, links them into one skel and writes the plan."""

from collections.abc import Sequence
from typing import Any

from tvm_qcom.artifact import states
from tvm_qcom.artifact.hexagon import Need, sections
from tvm_qcom.compiler.codegen import Emitted, Progress
from tvm_qcom.compiler.codegen.hexagon import (
    accesses,
    limiters,
    lowering,
    memory,
    objects,
    self_tests,
)
from tvm_qcom.errors import InputError
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.program import Launch, Role
from tvm_qcom.targets import Target
from tvm_qcom.targets.features import Feature


def emit(programs: Sequence[HexagonProgram], progress: Progress) -> Emitted:
    target, version = programs[0].target, programs[0].target.version
    placement = memory.place(programs)
    programs = placement.programs
    names = {
        launch.kernel: program.graph.nodes[launch.op].name if program.graph.nodes else "copy"
        for program in programs
        for launch in program.launches
    }
    compiled = objects.compile_all(names, version, progress)
    numbers = {kernel: number for number, kernel in enumerate(compiled)}
    steps = []
    for launch in (launch for program in programs for launch in program.launches):
        code, args = compiled[launch.kernel], tuple(map(placement.arg, launch.buffers))
        _check_units(code.needs, target, names[launch.kernel])
        steps.append(code.step(numbers[launch.kernel], args, launch.needs))
    tests = self_tests.needed({name for code in compiled.values() for name in code.snippets})
    table = compiled | self_tests.compile_kernels(tests.values(), version)
    progress("linking", 0, 1)
    linked = objects.link(table.values(), version)

    def source(kind: str) -> str:
        if kind in ("", "asm", "s"):
            return "\n".join(code.assembly for code in compiled.values())
        if kind == "ll":
            return "\n".join(lowering.to_llvm(accesses.prim_func(k), version) for k in compiled)
        if kind == "tir":
            return "\n".join(accesses.prim_func(kernel).script() for kernel in compiled)
        raise InputError(f"Hexagon code comes as 'asm', 'll' or 'tir', not as {kind!r}")

    def describe(number: int, indices: Sequence[int]) -> dict[str, Any]:
        program, launches = programs[number], programs[number].launches
        used = [launches[i].kernel for i in indices]
        main = max((launches[i] for i in indices), key=_importance, default=None)
        stall_share = 0.0 if main is None else compiled[main.kernel].stall_share
        entry: dict[str, Any] = {"estimated_stall_share": round(stall_share, 3)}
        if target.uses_hmx:
            needs = (compiled[kernel].needs for kernel in used)
            entry["unit"] = "hmx" if any(Need.MATRIX_UNIT in each for each in needs) else "hvx"
        if main and program.graph.nodes:
            counted = [compiled[kernel].counted for kernel in used]
            packets = limiters.thread_packets(counted, target.hvx_units)
            entry["estimated_thread_packets"] = round(packets)
            if (node := program.graph.nodes[main.op]).macs:
                entry["limit"] = limiters.limit_of(node)
            entry["limited_by"] = (
                limiters.ON_THE_MATRIX_UNIT
                if entry.get("unit") == "hmx"
                else limiters.limiter(program, main.op, counted, compiled[main.kernel].counted)
            )
        # Only its assembly shows whether a generic or a user's kernel has vector code.
        if scheduled := [kernel for kernel in used if kernel.role is Role.FROM_SCHEDULE]:
            reason = (
                program.choices[launches[indices[0]].op].reason or "its schedule has no vectors"
            )
            is_vector = any(compiled[kernel].has_vector_access for kernel in scheduled)
            entry |= {"vectorized": is_vector, "reason": None if is_vector else reason}
        return entry

    stored = sections(
        linked,
        steps,
        placement.constants,
        placement.arena_bytes,
        state_bytes=placement.state_bytes,
        fault_count=len(placement.faults),
        entry_steps=[len(program.launches) for program in programs],
    )
    stored |= states.sections(placement.states, [fault.label for fault in placement.faults])
    stored |= self_tests.sections(tests, table, target)
    return Emitted(stored, placement.arena_bytes, source, describe)


def _check_units(needs: Need, target: Target, op: str) -> None:
    if Need.MATRIX_UNIT in needs and not target.uses_hmx:
        raise InputError(
            f"{op!r} uses the matrix unit, which {target.name} leaves off. Use a target that ends "
            "in -hmx."
        )
    if Need.DMA in needs and Feature.DMA not in target.features:
        raise InputError(f"{op!r} uses the DMA engine, which {target.name} does not have")


def _importance(launch: Launch) -> tuple[bool, int]:
    """An op's main kernel is the one that multiplies, else the one with the largest buffers."""
    nbytes = sum(buffer.nbytes for buffer in launch.buffers)
    return launch.kernel.role is Role.MAIN, nbytes
