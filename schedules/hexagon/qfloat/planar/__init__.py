"""Float convolutions and pools with pixels in the lanes, for layers that have few channels.

``choice`` decides which layers become the planar ops, ``sizes`` cuts one into tasks and tiles, and
``kernel`` and ``staging`` have its code.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Node, Tensor, constant
from tvm_qcom.graph.attributes import UnaryAttrs
from tvm_qcom.graph.ir import Arithmetic, EpilogueStep
from tvm_qcom.graph.planar import channels_last
from tvm_qcom.schedules.hexagon import moves
from tvm_qcom.schedules.hexagon.elementwise import check, flat
from tvm_qcom.schedules.hexagon.faults import GREATEST_FLOAT16
from tvm_qcom.schedules.hexagon.layout import Padded, plain
from tvm_qcom.schedules.hexagon.prefetch import WORTH_PREFETCH
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.family import FloatFamily, clamp_of
from tvm_qcom.schedules.hexagon.qfloat.planar import kernel, sizes, staging
from tvm_qcom.schedules.hexagon.qfloat.planar.sizes import Knobs, Layer
from tvm_qcom.schedules.program import Buffer, Kernel, Role
from tvm_qcom.targets import Target

_TILES_TO_TRY = 8


class Planar(FloatFamily[Knobs]):
    name = "qfloat_planar"
    ops = ("planar_conv2d", "planar_max_pool2d")
    hardware_knobs = ("prefetch",)
    tests_for_overflow = True

    def candidates(self, node: Node, target: Target) -> Sequence[Knobs]:
        best = sizes.ranked(Layer.of(channels_last(node)), target.hvx_units)[:_TILES_TO_TRY]
        return [replace(knobs, prefetch=on) for _, knobs in best for on in (True, False)]

    def absorb(self, node: Node, reader: Node) -> Node | None:
        """A convolution takes in a clip, and then a PReLU or a leaky ReLU."""
        plans = node.fusion.floats, reader.fusion.floats
        is_plain = all(plan.arithmetic is Arithmetic.QFLOAT for plan in plans)
        if node.op != "planar_conv2d" or node.fusion.epilogue or not is_plain:
            return None
        if reader.output.shape != node.output.shape:
            return None
        if reader.op == "clip" and not node.clamp:
            return node.with_attrs(clamp=reader.clamp)
        if (slopes := _slopes(reader)) is None:
            return None
        floats = plans[0]._replace(overflow=plans[0].overflow or plans[1].overflow)
        epilogue = (EpilogueStep("prelu", (-1, len(node.inputs))),)
        fusion = replace(node.fusion, epilogue=epilogue, floats=floats)
        return replace(node, inputs=[*node.inputs, slopes], fusion=fusion)

    def lower(self, node: Node, knobs: Knobs, program: HexagonProgram) -> None:
        (x, *operands), y, layer = node.inputs, node.output, Layer.of(channels_last(node))
        task, (source, held) = knobs.task(layer), program.read_padded(x)
        _, plane, row, _ = held.strides(x.itemsize)
        spec = kernel.PlanarSpec(
            task=task,
            channels=knobs.channels,
            vectors=knobs.vectors,
            source=staging.Source(plane, row, knobs.prefetch and x.nbytes >= WORTH_PREFETCH),
            clamp=clamp_of(node),
            has_slopes=bool(node.fusion.epilogue),
        )
        reads = [
            source,
            program.constant(kernel.tap_table(task)),
            program.constant(np.array(layer.phases, np.int32)),
            program.constant(kernel.table(layer, knobs.channels)),
        ]
        if operands:
            reads.append(program.mark_weights(_by_step(program, operands[0])))
            reads += [program.read(tensor, plain(tensor)) for tensor in operands[1:]]
        result = program.write(y, Padded((*y.shape[:2], *task.output_plane)))
        program.launch(Kernel(kernel.qfloat_planar, spec, Role.MAIN), reads, [result])
        if message := node.fusion.floats.overflow:
            limit = flat.Limit(GREATEST_FLOAT16, message)
            test = flat.Plan(check.Unchanged(), flat.NO_CONSTANTS, [y], limit)
            flat.launch_test(program, test, y, y.itemsize)


def _slopes(reader: Node) -> Tensor | None:
    """Each channel's slope, if the node is a PReLU or a leaky ReLU with one for each plane."""
    y = reader.output
    if reader.fn == "leaky_relu":
        slopes = np.array(reader.attrs_as(UnaryAttrs).alpha)
    elif reader.fn == "prelu" and reader.inputs[1].data is not None:
        slopes = reader.inputs[1].data
    else:
        return None
    if slopes.size != (1, 1, 1, *slopes.shape)[-3]:
        return None
    return constant(f"{reader.name}:slopes", np.resize(slopes, y.shape[1]).astype(y.dtype))


def _by_step(program: HexagonProgram, weights: Tensor) -> Buffer:
    """The weights with their output channels last, and no padding."""
    outputs, size = weights.shape[0], weights.itemsize
    if weights.data is not None:
        return program.constant(weights.data.reshape(outputs, -1).T)
    depth, result = weights.size // outputs, Buffer(weights.nbytes)
    axes = [moves.Axis(outputs, depth * size, size), moves.Axis(depth, size, outputs * size)]
    source = program.read(weights, plain(weights))
    moves.transpose(program, source, result, [*axes, moves.Axis(size, 1, 1)])
    return result
