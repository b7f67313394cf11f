"""What an 8-bit convolution takes over from the ops around it. Decisions go in ``node.fusion``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import AxisAttrs, JoinAttrs, PoolAttrs
from tvm_qcom.graph.fixed_point import output_range
from tvm_qcom.graph.ir import AbsorbedTable, Residual
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import tiling
from tvm_qcom.schedules.hexagon.conv.blocking import Blocking
from tvm_qcom.schedules.hexagon.conv.geometry import Geometry, has_constant_weights
from tvm_qcom.schedules.hexagon.elementwise.adder import Adder
from tvm_qcom.schedules.hexagon.elementwise.pairwise import is_quantized_bytes
from tvm_qcom.schedules.hexagon.elementwise.table import Lookup, plan_table
from tvm_qcom.schedules.hexagon.family import BandRole
from tvm_qcom.schedules.hexagon.layout import CHUNK, chunked, plain, small_pitch
from tvm_qcom.schedules.hexagon.repitch import wants_plain

_DEEP = 512
"""A window of so many inputs takes 64 packets a chunk, beside which an unaligned store is small."""


def _has_absorbed(conv: Node) -> bool:
    return bool(conv.fusion.residual or conv.fusion.pool)


def absorb_table(conv: Node, table: Node) -> Node | None:
    """Look each output up in the epilogue, on the units that multiplying leaves idle.

    before: table(conv2d(x, w, bias))
    after:  conv2d(x, w, bias), with an ``absorbed_table``
    """
    own = conv.output
    if table.op != "table" or table.inputs[1].data is None or table.inputs[0] is not own:
        return None
    if conv.fusion.absorbed_table or conv.fusion.residual or not (own.quant and table.output.quant):
        return None
    if conv.fusion.unit or table.fusion.unit:  # The matrix unit's epilogue has no table.
        return None
    entries = np.asarray(table.inputs[1].data)
    if not (own.is_8_bit and table.output.is_8_bit and isinstance(plan_table(entries)[0], Lookup)):
        return None
    absorbed = AbsorbedTable(own.dtype, own.quant, entries.tobytes())
    return replace(conv, fusion=replace(conv.fusion, absorbed_table=absorbed))


def absorb_residual(conv: Node, add: Node) -> Node | None:
    """Add another tensor in the epilogue, which saves a store and a load.

    before: add(conv2d(x, w, bias), y)
    after:  conv2d(x, w, bias, y), with a ``residual``
    """
    if conv.op not in ("conv2d", "dense") or add.op != "add" or _has_absorbed(conv):
        return None
    if not is_quantized_bytes(add) or not has_constant_weights(conv):
        return None
    if Geometry.of(conv).groups > 1:
        return None
    if len(conv.output.shape) == 1:  # Its output will be tight, and the epilogue adds only padded.
        return None
    own, other = add.inputs if add.inputs[0] is conv.output else add.inputs[::-1]
    if not own.quant or not own.shape == other.shape == add.output.shape:
        return None
    if not Adder.plan(replace(add, inputs=[own, other])):
        return None
    fusion = replace(conv.fusion, residual=Residual(own.dtype, own.quant, add.clamp))
    return replace(conv, inputs=[*conv.inputs, other], fusion=fusion)


def with_pool(conv: Node, pool: Node) -> Node | None:
    """Take a max pool whose windows do not overlap on the sums, so that fewer are requantized.

    before: max_pool2d(conv2d(x, w, bias), window=2, strides=2)
    after:  conv2d(x, w, bias), with ``pool=(2, 2)``
    """
    if (conv.op, pool.op) != ("conv2d", "max_pool2d") or _has_absorbed(conv):
        return None
    if conv.fusion.absorbed_table:  # The greatest sum need not have the greatest entry.
        return None
    attrs, before, after = pool.attrs_as(PoolAttrs), conv.output, pool.output
    window = attrs.window
    is_inside = all(after.shape[axis] * window[axis - 1] <= before.shape[axis] for axis in (1, 2))
    if window != attrs.strides or any(attrs.padding[:2]) or not is_inside:
        return None
    if before.quant != after.quant:
        return None
    low, high = output_range(pool)
    clamp = tuple(min(max(bound, low), high) for bound in output_range(conv))
    fusion = replace(conv.fusion, pool=window, macs=conv.macs)
    return replace(conv, outputs=pool.outputs, fusion=fusion).with_attrs(clamp=clamp)


def absorb_pool(conv: Node, pool: Node) -> Node | None:
    """As ``with_pool``, if the main path can hold the sums of a pool's windows."""
    if not (both := with_pool(conv, pool)):
        return None
    if small_pitch(conv.output.shape[3]):  # ``merged_pixels`` gains more, and excludes a pool.
        return None
    if conv.fusion.agreement and conv.output.shape[3] > VECTOR:
        return None  # The pool would decide the blocks, by which the weights are packed.
    fits_registers = tiling.most_spans(Geometry.of(both), Blocking.of(both)) > 0
    return both if fits_registers else None


def absorb_join(conv: Node, join: Node) -> Node | None:
    """Join the sums of a 16-bit input's two planes. Their rows take turns, as those of a pool do.

    before: join_sums(conv2d(planes, w, zeros), bias)
    after:  conv2d(planes, w, bias), with ``pool=(2, 1)`` and a ``join``
    """
    (sums, *others), attrs = join.inputs, join.attrs_as(JoinAttrs)
    has_both_planes = len(others) == 1 and sums.size == 2 * join.output.size
    if not has_both_planes or join.output.itemsize > sums.itemsize:
        return None
    fusion = replace(conv.fusion, pool=(2, 1), join=attrs)
    return replace(conv, inputs=[*conv.inputs[:2], *others], fusion=fusion)


def tighten(conv: Node, readers: Sequence[Node], is_model_output: bool) -> Node:
    """Write a *tight* output, with no padding, where the padding would only be copied away.

    That is at the model's outputs, before ops that read plain rows, and among the channels of a
    concat. Stores are then unaligned, which with few channels and inputs costs more than the copy.
    """
    if conv.fusion.residual or not _gains_from_tight(conv, readers, is_model_output):
        return conv
    return replace(conv, fusion=replace(conv.fusion, tight=True))


def _gains_from_tight(conv: Node, readers: Sequence[Node], is_model_output: bool) -> bool:
    y = conv.output
    if len(y.shape) == 1:  # It has no width to pad, so its chunked layout is not whole vectors.
        return True
    longest_copied = CHUNK if Geometry.of(conv).depth >= _DEEP else VECTOR - CHUNK
    if y.shape[-1] * y.itemsize <= longest_copied:
        return False
    if len(readers) == 1 and not is_model_output and _joins_channels(readers[0]):
        # If every part is whole vectors, a padded output goes straight into the concat too.
        return any(part.shape[-1] * y.itemsize % VECTOR for part in readers[0].inputs)
    return all(map(wants_plain, readers)) and chunked(y) != plain(y)


def _joins_channels(node: Node) -> bool:
    return node.op == "concat" and node.attrs_as(AxisAttrs).axis in (-1, len(node.output.shape) - 1)


def band_role(conv: Node) -> BandRole | None:
    """A 1x1 convolution can run in bands, if all that it reads row by row comes at run time."""
    if conv.op != "conv2d" or conv.fusion.tight or not has_constant_weights(conv):
        return None
    if any(tensor.data is not None for tensor in (conv.inputs[0], *conv.inputs[3:])):
        return None
    return BandRole.POINTWISE if Geometry.of(conv).is_pointwise else None
