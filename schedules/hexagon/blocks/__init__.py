"""Products and lookups with block-quantized weights, in integer instructions, for every version.

docs/block-quantization.md describes their arithmetic. In the order of the work:

``splitting``  takes the bias, and scales that range too widely, out of a product
``packing``    stores the weights once, in one ``form`` for all that read them
``rounding``   makes a ``record`` of each row of a product's input
``tiling``     has the knobs, and divides the work
``product``    emits the loops over tiles, and ``step`` what is inside them
``lookup``     reads single rows
"""

import weakref
from collections.abc import Sequence
from dataclasses import replace

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import BlockAttrs, BlockDenseAttrs
from tvm_qcom.graph.ir import Arithmetic, EpilogueStep
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.blocks import rounding, tiling
from tvm_qcom.schedules.hexagon.blocks.form import STEP, STRIP, Form
from tvm_qcom.schedules.hexagon.blocks.lookup import LookupSpec, block_lookup
from tvm_qcom.schedules.hexagon.blocks.packing import pack
from tvm_qcom.schedules.hexagon.blocks.product import Product
from tvm_qcom.schedules.hexagon.blocks.record import Record
from tvm_qcom.schedules.hexagon.blocks.rounding import RoundingSpec
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.layout import Padded, plain
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import OPERAND_LIMIT
from tvm_qcom.schedules.hexagon.qfloat.bounds import SAFE
from tvm_qcom.schedules.hexagon.qfloat.family import whole
from tvm_qcom.schedules.program import Buffer, Kernel
from tvm_qcom.schedules.sizes import ceil_div
from tvm_qcom.targets import Target
from tvm_qcom.targets.features import Feature

_PLANES = {"fp32": 3, "fp16": 2}
"""By the precision, for an input that may not be rounded to int8."""
_MOST_ADDENDS = 2
_LONGEST_ROW = 1 << 18
"""A 32-bit total leaves each step of a longer row too few bits."""

_rounded: weakref.WeakKeyDictionary[HexagonProgram, dict[tuple[Tensor, Record], Buffer]]
_rounded = weakref.WeakKeyDictionary()
"""The inputs that each program has rounded so far."""


class BlockProduct(HexagonFamily[tiling.Knobs]):
    """Its nodes have been through ``splitting``, so their bias is zero."""

    name = "block_vrmpy"
    ops = ("block_dense",)
    hardware_knobs = ("prefetch",)

    def refusal(self, node: Node, target: Target) -> str | None:
        weights = node.attrs_as(BlockAttrs).weights
        if weights.shape[1] > _LONGEST_ROW:
            return f"its sums have over {_LONGEST_ROW:,} terms"
        if weights.largest * weights.shape[1] * rounding.INPUT_LIMIT >= SAFE:
            return "its weights are so large that a result could overflow"
        is_planned = Feature.QFLOAT in target.features
        if is_planned and node.fusion.floats.arithmetic is not Arithmetic.QFLOAT:
            return "the model tests its result for NaN"
        return None

    def absorb(self, node: Node, reader: Node) -> Node | None:
        """An add in plain qfloat, of a bias or of a tensor of the result's shape."""
        steps, y = node.fusion.epilogue or (), node.output
        if reader.op != "add" or reader.clamp or len(steps) == _MOST_ADDENDS:
            return None
        (other,) = (tensor for tensor in reader.inputs if tensor is not y)
        fits = other.shape == y.shape or other.shape[-1:] == y.shape[-1:] == (other.size,)
        if not fits or reader.output.shape != y.shape or reader.output.dtype != "float32":
            return None
        if reader.fusion.floats.arithmetic is not Arithmetic.QFLOAT:
            return None
        add = EpilogueStep("add", (-1, len(node.inputs)))
        fusion = replace(node.fusion, epilogue=(*steps, add))
        return replace(node, inputs=[*node.inputs, other], fusion=fusion)

    def candidates(self, node: Node, target: Target) -> Sequence[tiling.Knobs]:
        """Those that fit three planes fit two."""
        return tiling.candidates(_product(node, "fp32"), target)

    def lower(self, node: Node, knobs: tiling.Knobs, program: HexagonProgram) -> None:
        product, packed = _product(node, program.precision), pack(node.attrs_as(BlockAttrs).weights)
        has_fine_scales = product.record.planes > 1 and packed.fine is not None
        product = product._replace(has_fine_scales=has_fine_scales)
        constants = packed.arrays(with_fine=has_fine_scales)
        pitch = product.strips * STRIP
        reads = [
            _records(node, product, program),
            *map(program.constant, constants),
            *(program.read(addend, _with_pitch(addend, pitch)) for addend in node.inputs[2:]),
        ]
        y = program.write(node.output, _with_pitch(node.output, pitch))
        threads = program.target.hvx_units
        program.launch_adaptable(tiling.adaptable(product, knobs, reads, y, threads))


class BlockLookup(HexagonFamily[NoKnobs]):
    name = "block_lookup"
    ops = ("block_gather",)

    def refusal(self, node: Node, target: Target) -> str | None:
        is_safe = node.attrs_as(BlockAttrs).weights.largest < SAFE
        return None if is_safe else "its weights could overflow"

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (indices,), weights = node.inputs, node.attrs_as(BlockAttrs).weights
        form, packed = Form.of(weights), pack(weights)
        has_fine_scales = packed.fine is not None
        spec = LookupSpec(indices.size, indices.itemsize, weights.shape[0], form, has_fine_scales)
        constants = map(program.constant, packed.arrays(with_fine=True))
        reads = [program.read(indices, plain(indices)), *constants]
        y = program.write(node.output, _with_pitch(node.output, form.steps * STEP))
        program.launch(Kernel(block_lookup, spec), reads, [y])


def _with_pitch(tensor: Tensor, pitch: int) -> Padded:
    return Padded((*tensor.shape[:-1], pitch))


def _product(node: Node, precision: str) -> Product:
    attrs, y = node.attrs_as(BlockDenseAttrs), node.output
    form, outputs = Form.of(attrs.weights), y.shape[-1]
    return Product(
        rows=y.size // outputs,
        strips=ceil_div(outputs, STRIP),
        form=form,
        record=Record.for_weights(form, 1 if attrs.rounds_input else _PLANES[precision]),
        has_fine_scales=False,
        addends=tuple(addend.size > outputs for addend in node.inputs[2:]),
    )


def _records(node: Node, product: Product, program: HexagonProgram) -> Buffer:
    """The node's input, rounded. An earlier product may have done that."""
    x, known = node.inputs[0], _rounded.setdefault(program, {})
    if (x, product.record) not in known:
        records = known[x, product.record] = Buffer(product.rows * product.record.nbytes)
        fault = program.fault(
            f"{node.name or node.output.name!r} (block_dense) was given a NaN, an infinity, or a "
            f"value beyond {OPERAND_LIMIT:.1e}, which its integer sums cannot carry"
        )
        spec = RoundingSpec(product.rows, x.shape[-1], product.record)
        reads = [program.read(x, whole(x)), program.constant(rounding.reciprocals())]
        program.launch(Kernel(rounding.round_blocks, spec), reads, [records, fault])
    return known[x, product.record]
