"""The op ``scatter``, which changes its table in place, in a plain buffer.

Updates must be applied in order, so a work-item has one column of one table, and goes through all
of that table's updates.
"""

from tvm_qcom.graph import Node, Tensor, points
from tvm_qcom.graph.attributes import ScatterAttrs
from tvm_qcom.graph.definitions.scatter import REDUCTIONS
from tvm_qcom.schedules.adreno.layout import Plain
from tvm_qcom.schedules.adreno.program import AdrenoProgram
from tvm_qcom.schedules.adreno.view import View
from tvm_qcom.schedules.family import Family, NoKnobs
from tvm_qcom.schedules.program import Buffer


class Scatter(Family[NoKnobs, AdrenoProgram]):
    name = "scatter"
    ops = ("scatter",)
    fuses = False

    def lower(self, node: Node, knobs: NoKnobs, program: AdrenoProgram) -> None:
        (x, places, updates), reduction = node.inputs, node.attrs_as(ScatterAttrs).reduction
        # Values that are only moved are words, so that their own type needs no support.
        items = Plain(f"uint{8 * x.itemsize}" if reduction == "update" else x.dtype)

        def read(tensor: Tensor) -> Buffer:
            return program.read(tensor, program.plain(tensor))

        given, new = read(places), read(updates)
        updated = program.update(x, node.output, program.plain(x))
        with program.kernel(self.name) as k:
            indices = View(k, given, program.plain(places), places.shape)
            source, result = (
                View(k, new, items, updates.shape),
                k.destination(updated, items, x.shape),
            )
            column, table, _ = k.grid(x.shape[2], x.shape[0], 1)
            rows, width, count = k.sizes(*x.shape[1:], places.shape[1])
            with k.loop(count) as turn:
                update = k.let(table * count + turn, "update")
                row = points.whole_index(indices.item(update, "int32"), rows)
                at = k.let((table * rows + row) * width + column, "at")
                value = k.let(source.item(update * width + column, items.dtype))
                result.set_item(at, REDUCTIONS[reduction](result.item(at, items.dtype), value))
