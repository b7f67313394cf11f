"""An embedding lookup in the packed weights of a product: see ``schedules.tying``.

A work-item makes one texel, from four items that may each lie in another texel of the weights.
"""

import numpy as np
from tvm import tirx

from tvm_qcom.graph import Node
from tvm_qcom.graph.ir import PackedTable
from tvm_qcom.schedules.adreno.builder import Expr, builtin, lane_at, macro, texel
from tvm_qcom.schedules.adreno.epilogue import Result
from tvm_qcom.schedules.adreno.family import FloatFamily, GroupKnobs
from tvm_qcom.schedules.adreno.layout import LANES, Texels
from tvm_qcom.schedules.adreno.movement import safe_index
from tvm_qcom.schedules.adreno.program import AdrenoProgram, TensorKernel
from tvm_qcom.schedules.adreno.quantized import SIGN_BIT
from tvm_qcom.schedules.adreno.view import View
from tvm_qcom.schedules.program import Buffer, Space


class _TableReader:
    """Gives the table's real values, as float32."""

    def __init__(self, k: TensorKernel, table: PackedTable) -> None:
        assert isinstance(table.layout, Texels)
        self._k, self._layout = k, table.layout
        buffer = Buffer(table.data.nbytes, table.layout, table.data, space=Space.CONSTANT)
        self._image = View(k, buffer, table.layout, table.layout.extent)
        self._rows, self._columns = (
            k.table(offsets.astype("int32")) for offsets in (table.rows, table.columns)
        )
        self._zero_points, self._scales = k.table(table.zero_points), k.table(table.scales)

    def value(self, row: Expr, column: Expr) -> Expr:
        def of_item(numbers: View) -> Expr:
            rows, columns = numbers.shape
            return numbers.item(row if rows > 1 else column if columns > 1 else 0)

        offset = self._rows.item(row, "int32") + self._columns.item(column, "int32")
        return (self._item(self._k.let(offset)) - of_item(self._zero_points)) * of_item(
            self._scales
        )

    def _item(self, offset: Expr) -> Expr:
        k, image, dtype = self._k, self._image, self._layout.dtype
        y, x = k.divide(offset >> 2, image.width)
        item = k.variable(lane_at(image.fetch(x, y), offset), "item")
        if "int" in dtype:  # The texture unit has divided it by the largest byte.
            k.assign(item, builtin("rint", item * float(np.iinfo(dtype).max)))
        if self._layout.in_words:
            with k.when(macro("int32", "has_dots") > 0):
                word = lane_at(k.let(image.fetch_words(x >> 2, y)), x).astype("int32")
                byte = word >> (offset & 3) * 8 & 0xFF
                byte = (byte ^ SIGN_BIT) - SIGN_BIT if dtype == "int8" else byte
                k.assign(item, byte.astype("float32"))
        return item


class TiedLookup(FloatFamily[GroupKnobs]):
    name = "tied_lookup"
    ops = ("gather",)

    def applies(self, node: Node) -> bool:
        return node.fusion.table is not None

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        table = node.fusion.table
        assert table is not None
        with program.kernel(self.name, knobs.group) as k:
            reader, indices, result = (
                _TableReader(k, table),
                k.input(node.inputs[1]),
                Result(k, node),
            )
            row, x, slice_index = result.view.each_texel()
            given = indices.item(row * result.view.width + x, "int32")
            index, last = safe_index(k, given, k.size(len(table.rows))), len(table.columns) - 1
            columns = (tirx.min(slice_index * LANES + i, k.size(last)) for i in range(LANES))
            values = [k.let(reader.value(index, k.let(column))) for column in columns]
            result.write(row, x, slice_index, texel(values))
