"""The schedule of last resort: an op's definition, or a user's PrimFunc, under TVM's primitives.

A function that nobody has scheduled is taken apart into nests. If nearly all its work can be
vectorized, each nest becomes a kernel:

``arrangement``  picks the loop that becomes the lanes, and transposes the buffers that need it
``loops``        tiles, threads and vectorizes the nest
``vector_ends``  rewrites the two things that no primitive does well: a last, partial vector, and
                 the sum across a vector's lanes
``floats``       keeps plain qfloat from operands that it would get wrong

Any other function keeps its loops. Those that are unscheduled are split over the threads.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import s_tir, tirx

from tvm_qcom.errors import InputError
from tvm_qcom.graph import Node, Tensor, definitions
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.graph.nests import Nest, dtype_of, lanes, reading, shape_of
from tvm_qcom.graph.ties import has_inputs_first
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.generic import arrangement, floats, loops, vector_ends
from tvm_qcom.schedules.hexagon.layout import plain
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.prim_funcs import (
    KEEPS_LOOPS,
    has_blocks,
    is_bound,
    noted_limit,
    top_blocks,
    without_vector_loops,
)
from tvm_qcom.schedules.program import Kernel, PackedMatrix, Role

_FEWEST_SHARED_TURNS = 2048
_MOST_SCALAR_SHARE = 1 / 16
"""Of a function's turns. With more, it would be reported as vector code, and run as scalar code."""


class Generic(HexagonFamily[NoKnobs]):
    name = "generic"
    ops = ()

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        func, operands = definitions.define(node), definitions.operands(node)
        if is_bound(func.body):
            raise InputError(
                f"{node.name or node.output.name} binds loops to a GPU's threads, which a DSP does "
                "not have. Make those loops parallel, or build it for 'adreno'."
            )
        if limit := noted_limit(func):
            _launch_tuned(node, func, limit, program)
        elif KEEPS_LOOPS in func.attrs or not _lower_as_vectors(node, func, operands, program):
            _launch_as_it_is(func, operands, node.outputs, program)
            if node.fusion.is_tied:
                program.mark_matrix(_plain_weights(node, program))


def _plain_weights(product: Node, program: HexagonProgram) -> PackedMatrix:
    weights = product.inputs[1]
    rows, columns = np.arange(0, weights.size, weights.shape[-1]), np.arange(weights.shape[-1])
    outputs, inputs = (columns, rows) if has_inputs_first(product) else (rows, columns)
    return PackedMatrix(program.read(weights, plain(weights)), weights.dtype, outputs, inputs)


def _launch_as_it_is(
    func: Any, operands: Sequence[Tensor], results: Sequence[Tensor], program: HexagonProgram
) -> None:
    reads = [program.read(tensor, plain(tensor)) for tensor in operands]
    writes = [program.write(tensor, plain(tensor)) for tensor in results]
    program.launch(Kernel(generic, tvm.ir.save_json(func), Role.FROM_SCHEDULE), reads, writes)


def _allows_qfloat(node: Node) -> bool:
    return node.op == "tir" and node.fusion.floats.arithmetic is Arithmetic.QFLOAT


def _launch_tuned(node: Node, func: Any, limit: float, program: HexagonProgram) -> None:
    """A function whose floats MetaSchedule has vectorized, which must not change its results."""
    operands = definitions.operands(node)
    if not _allows_qfloat(node) or not floats.can_be_guarded(limit, operands):
        _launch_as_it_is(without_vector_loops(func), operands, node.outputs, program)
        return
    flags = floats.launch_guard(limit, operands, program)
    reads = [program.read(tensor, plain(tensor)) for tensor in operands]
    writes = [program.write(tensor, plain(tensor)) for tensor in node.outputs]
    spec = _Spec(tvm.ir.save_json(func), bool(flags))
    program.launch(Kernel(tuned, spec, Role.FROM_SCHEDULE), [*flags, *reads], writes)


def _lower_as_vectors(
    node: Node, func: Any, operands: Sequence[Tensor], program: HexagonProgram
) -> bool:
    """Launch a kernel for each nest, and say whether it did."""
    found = reading.read_function(func, len(operands))
    if found is None:
        return False
    tensors = dict(zip(func.params, operands, strict=False))
    tensors |= zip(found.results, node.outputs, strict=True)
    for buffer in (buffer for nest in found.nests for buffer in nest.writes):
        tensors.setdefault(buffer, Tensor(buffer.name, shape_of(buffer), dtype_of(buffer)))

    def is_safe(nest: Nest) -> bool:
        reads = [tensors[buffer] for buffer in nest.reads]
        return _allows_qfloat(node) and floats.can_be_guarded(floats.operand_limit(nest), reads)

    chosen = {nest: arrangement.cheapest(nest) for nest in found.nests}
    vectors = {n: c for n, c in chosen.items() if c and (not lanes.has_floats(n) or is_safe(n))}
    scalar_turns = sum(nest.turns for nest in found.nests if nest not in vectors)
    if scalar_turns > _MOST_SCALAR_SHARE * sum(nest.turns for nest in found.nests):
        return False
    for nest in found.nests:
        reads, writes = ([tensors[b] for b in buffers] for buffers in (nest.reads, nest.writes))
        if nest in vectors:
            _launch_vectorized(vectors[nest], reads, writes[0], program)
        else:
            _launch_as_it_is(nest.as_function(), reads, writes, program)
    return True


class _Spec(NamedTuple):
    definition: str
    is_guarded: bool
    """Whether its first buffer is the flag of ``floats.launch_guard``."""


def _launch_vectorized(
    chosen: arrangement.Arrangement, operands: list[Tensor], result: Tensor, program: HexagonProgram
) -> None:
    flags = floats.launch_guard(floats.operand_limit(chosen.nest) or 0, operands, program)
    spec = _Spec(tvm.ir.save_json(chosen.nest.as_function()), bool(flags))
    with arrangement.arranged(chosen, operands, result, program) as (reads, write):
        program.launch(Kernel(vectorized, spec, Role.FROM_SCHEDULE), [*flags, *reads], [write])


def vectorized(spec: _Spec) -> tirx.PrimFunc:
    """A function of one nest, under its default tile."""
    func = tvm.ir.load_json(spec.definition)
    schedule = s_tir.Schedule(func)
    (block,) = top_blocks(schedule)
    loops.vectorize_block(schedule, block, loops.tiles(schedule, block)[0])
    fast = vector_ends.rewrite(_function_of(schedule))
    if spec.is_guarded:
        fast = floats.guarded(fast, _threaded(s_tir.renew_defs(func)))
    return floats.with_ieee_factors(fast)


def tuned(spec: _Spec) -> tirx.PrimFunc:
    """A function that has its tiles already."""
    func = tvm.ir.load_json(spec.definition)
    fast = generic(spec.definition)
    if spec.is_guarded:
        fast = floats.guarded(fast, without_vector_loops(s_tir.renew_defs(func)))
    return floats.with_ieee_factors(fast)


def generic(definition: str) -> tirx.PrimFunc:
    """A function with the loops that it has."""
    return vector_ends.rewrite(_threaded(tvm.ir.load_json(definition)))


def _function_of(schedule: Any) -> tirx.PrimFunc:
    return next(iter(schedule.mod.functions.values()))


def _threaded(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Run the outermost long loop of each unscheduled block on all threads."""
    if not has_blocks(func):
        return func
    schedule = s_tir.Schedule(func)
    for block in top_blocks(schedule):
        handles = schedule.get_loops(block)
        around = [schedule.get(handle) for handle in handles]
        axes = schedule.get(block).iter_vars
        unscheduled = len(around) == len(axes) and all(
            loop.kind == tirx.ForKind.SERIAL and isinstance(loop.extent, tirx.IntImm)
            for loop in around
        )
        if not unscheduled or math.prod(int(loop.extent) for loop in around) < _FEWEST_SHARED_TURNS:
            continue
        long = next((i for i, loop in enumerate(around) if int(loop.extent) >= 4), 0)
        try:
            schedule.parallel(handles[long])
        except s_tir.ScheduleError:
            continue  # Its iterations depend on each other.
    return _function_of(schedule)
