"""The op ``rotate``: a work-item turns the four channels of one texel.

It fetches its partners and their angles as whole texels, if the pairs are halves that four divides.
Otherwise it fetches them one by one.
"""

from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import RotateAttrs
from tvm_qcom.graph.definitions.rotary import pairing
from tvm_qcom.schedules.adreno.builder import lane, splat, texel
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily, GroupKnobs
from tvm_qcom.schedules.adreno.layout import LANES
from tvm_qcom.schedules.adreno.program import AdrenoProgram


class Rotate(FloatFamily[GroupKnobs]):
    name = "rotate"
    ops = ("rotate",)

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        interleaved, count = node.attrs_as(RotateAttrs).interleaved, node.inputs[1].shape[-1]
        with program.kernel(self.name, knobs.group) as k:
            (source, *tables), result = map(k.input, node.inputs[:3]), Result(k, node)
            row, x, slice_index = result.view.each_texel()
            *head, first = source.position(row, x, k.let(slice_index * LANES))
            sizes = tables[0].shape[:-1]
            angles = [i if size > 1 else tirx.const(0) for i, size in zip(head, sizes, strict=True)]
            own, pairs = k.let(source.read(row, x, slice_index)), k.size(count)
            if count % LANES == 0 and not interleaved:
                partner, pair, sign = map(k.let, pairing(first, pairs, interleaved=False))
                cos, sin = (table.texel_at([*angles, pair]) for table in tables)
                value, partners = k.variable(own, "value"), source.texel_at([*head, partner])
                with k.when(first < 2 * pairs):
                    k.assign(value, own * cos + partners * sin * splat(sign))
            else:
                values = []
                for i in range(LANES):
                    partner, pair, sign = map(
                        k.let, pairing(first + i, pairs, interleaved=interleaved)
                    )
                    cos, sin = (table.element_at([*angles, pair]) for table in tables)
                    turned = lane(own, i) * cos + source.element_at([*head, partner]) * sin * sign
                    values.append(k.let(tirx.Select(first + i < 2 * pairs, turned, lane(own, i))))
                value = texel(values)
            result.write(row, x, slice_index, value)
