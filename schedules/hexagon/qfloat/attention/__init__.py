"""Attention as one kernel, whose scores never leave a thread's scratch memory.

A task takes a few queries of one key head through all four steps: their scores, the greatest of
those, the exponentials, and the weighted sum of the values. It reads only the keys that its queries
see, and the queries that share a key head share those reads. The scores are always float32.

``tile`` has what the two kinds of product share, and ``floats`` and ``shorts`` have one each.
``packing`` is the kernel that runs before ``shorts``. ``matrix`` reads the keys and the values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import AttentionAttrs
from tvm_qcom.graph.definitions.attention import Sizes, has_mask
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder
from tvm_qcom.schedules.hexagon.layout import Padded, plain
from tvm_qcom.schedules.hexagon.prefetch import WORTH_PREFETCH
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat import weights
from tvm_qcom.schedules.hexagon.qfloat.attention import packing, shorts
from tvm_qcom.schedules.hexagon.qfloat.attention.floats import FloatTask, operand_limit
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import MOST_ROWS, Spec, Steps
from tvm_qcom.schedules.hexagon.qfloat.attention.tile import Operands, Results, Tile, lane_table
from tvm_qcom.schedules.hexagon.qfloat.family import FloatFamily, whole
from tvm_qcom.schedules.hexagon.qfloat.loops import axes_of
from tvm_qcom.schedules.hexagon.tasks import tasks_for
from tvm_qcom.schedules.hexagon.views import View
from tvm_qcom.schedules.program import Buffer, Kernel, Role
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target

_FEW_ROWS = 4
"""For so few queries of a key head, transposing its keys would cost more than it saves."""
_DEEPEST_IN_LANES = 256
"""The product along the lanes is unrolled, so longer keys are transposed in any case."""


@dataclass(frozen=True)
class Knobs:
    rows: int
    prefetch: bool


class Attention(FloatFamily[Knobs]):
    name = "qfloat_attention"
    ops = ("attention",)
    hardware_knobs = ("prefetch",)

    def applies(self, node: Node) -> bool:
        return True  # ``planning`` gives its operands the types that the kernel takes.

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        """Prefetching pays if one task reads a head, since the others find it in the cache."""
        spec = _describe(node, whole(node.inputs[1]), whole(node.inputs[2]))
        counts = range(min(spec.sizes.rows, MOST_ROWS), 0, -1)
        if spec.in_integers:
            ranked = list(counts)
        elif spec.sizes.queries == 1:  # Then a head is read from memory as seldom as can be.
            ranked = sorted(counts, key=lambda rows: (ceil_div(spec.sizes.rows, rows), rows))
        else:
            ranked = sorted(counts, key=lambda rows: spec._replace(rows=rows).packets())
        is_cold = spec.is_cached or node.inputs[1].nbytes >= WORTH_PREFETCH
        prefetch = is_cold and spec.sizes.rows <= MOST_ROWS
        return [Knobs(rows, fetch) for rows in ranked for fetch in (prefetch, not prefetch)]

    def takes_view(self, node: Node, tensor: Tensor, view: View, program: HexagonProgram) -> bool:
        """Keys and values that are read only a few times are not worth a copy."""
        query, keys, _, *others = node.inputs
        if tensor in (query, *others) or (tensor is keys and _transposes_keys(node)):
            return False
        has_rows = view.steps[-1] == tensor.itemsize and min(view.steps) >= 0
        return has_rows and view.start % VECTOR == 0 and _has_few_reads(node)

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        query, keys, values, mask, position = node.inputs
        if _transposes_keys(node):
            key_layout = weights.matrix_layout(keys, 2)
            key_buffer = weights.matrix(program, keys, 2)
        else:
            key_layout = _layout_of(node, keys, program)
            key_buffer = program.read(keys, key_layout)
        value_layout = _layout_of(node, values, program)
        value_buffer = program.read(values, value_layout)
        spec = _describe(node, key_layout, value_layout)
        spec = spec._replace(rows=knobs.rows, prefetch=knobs.prefetch)
        offsets = [
            each.start if isinstance(each, View) else 0 for each in (key_layout, value_layout)
        ]
        starts = program.constant(np.array(offsets, np.int32) // VECTOR)
        position_buffer = program.read(position, plain(position))
        reads = [
            program.read(query, whole(query)),
            key_buffer,
            value_buffer,
            starts,
            program.read(mask, whole(mask)),
            position_buffer,
            program.constant(lane_table(spec.dtype)),
        ]
        row_fault, operand_fault = _faults(node, program)
        if spec.in_integers:
            packed = Buffer(spec.heads * packing.Packed.of(spec).end * VECTOR)
            unpacked = [key_buffer, value_buffer, starts, position_buffer]
            program.launch(Kernel(packing.pack, spec), unpacked, [packed, operand_fault])
            reads.append(packed)
        writes = [program.write(node.output, whole(node.output)), row_fault, operand_fault]
        program.launch(Kernel(qfloat_attention, spec, Role.MAIN), reads, writes)


def _has_few_reads(node: Node) -> bool:
    """Whether a copy of the keys or the values would cost about as much as the op itself."""
    sizes = Sizes.of(node)
    is_decoding = node.inputs[4].data is None and sizes.queries == 1
    return is_decoding or sizes.rows <= _FEW_ROWS


def _transposes_keys(node: Node) -> bool:
    """Constant keys are transposed at compile time."""
    if node.attrs_as(AttentionAttrs).transposed_keys:
        return False
    is_deep = Sizes.of(node).depth > _DEEPEST_IN_LANES
    return node.inputs[1].data is not None or is_deep or not _has_few_reads(node)


def _layout_of(node: Node, tensor: Tensor, program: HexagonProgram) -> Padded:
    """Rows of whole vectors load faster, but a cache is read where it is."""
    is_cached = node.inputs[4].data is None
    is_read_in_place = tensor.data is None and (is_cached or _has_few_reads(node))
    return program.padded_layout(tensor) if is_read_in_place else whole(tensor)


def _describe(node: Node, key_layout: Padded, value_layout: Padded) -> Spec:
    _, keys, _, mask, position = node.inputs
    sizes, attrs, plan = Sizes.of(node), node.attrs_as(AttentionAttrs), node.fusion.floats
    least_reach = 1 if attrs.causal else sizes.queries
    sees_all = position.data is not None and np.min(position.data) + least_reach >= sizes.keys
    mask_axes = axes_of(mask.shape, (whole(mask).shape, mask.itemsize))
    by_sequence, by_head, by_query, _ = (axis.strides[0] // VECTOR for axis in mask_axes)
    return Spec(
        sizes,
        replace(attrs, transposed_keys=attrs.transposed_keys or _transposes_keys(node)),
        keys.dtype,
        keys=Steps(*key_layout.strides(keys.itemsize)[:3]),
        values=Steps(*value_layout.strides(keys.itemsize)[:3]),
        mask=(by_sequence, by_head, by_query) if has_mask(node) else None,
        position_step=None if sees_all else position.itemsize * len(position.shape),
        is_cached=position.data is None,
        tests_operands=plan.arithmetic is not Arithmetic.QFLOAT,
        has_views=isinstance(key_layout, View) or isinstance(value_layout, View),
    )


def _faults(node: Node, program: HexagonProgram) -> list[Buffer]:
    title = f"{node.name or node.output.name!r} (attention)"
    return [
        program.fault(
            f"{title} made a NaN: its mask holds one or +inf, or hides every key from a query"
        ),
        program.fault(
            f"{title} was given a NaN, an infinity, or a value beyond "
            f"{operand_limit(node.inputs[1].dtype):.1e}, which Hexagon's vector floats cannot "
            "carry through it"
        ),
    ]


def qfloat_attention(spec: Spec) -> Any:
    b = Builder()
    operands = Operands(*b.buffers(*Operands._fields))
    packed = b.buffers(*["packed"] * spec.in_integers)
    results = Results(*b.buffers(*Results._fields))
    with tasks_for(b, spec.heads * spec.tiles, spec.packets()) as task:
        tile = Tile(b, spec, operands, results, task)
        if spec.in_integers:
            in_integers = shorts.ShortTask(tile, *packed)
            with b.when(in_integers.is_accurate()):
                in_integers.run()
            with b.otherwise():
                FloatTask(tile).run()
        else:
            FloatTask(tile).run()
    return b.finish()
