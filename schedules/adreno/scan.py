"""Running sums and products. A work-item takes the steps of a plain loop over one line.

Where that leaves too few work-items, a long sum is cut into *parts*. A first launch adds up each
part, and a scan of those totals gives the value from which each part starts.
"""

from dataclasses import replace
from typing import NamedTuple

from tvm import tirx

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import ScanAttrs
from tvm_qcom.graph.definitions.scans import combine, start_of
from tvm_qcom.schedules.adreno.chips import BUSY
from tvm_qcom.schedules.adreno.family import AnyTypeFamily, GroupKnobs
from tvm_qcom.schedules.adreno.lines import Lines
from tvm_qcom.schedules.adreno.program import AdrenoProgram
from tvm_qcom.schedules.lines import lines_of
from tvm_qcom.schedules.sizes import ceil_div

_PART = 64
_LONGEST_WHOLE = 4 * _PART
"""A shorter line would not gain what the two further launches cost."""


class Scan(AnyTypeFamily):
    name = "scan"
    ops = ("scan",)

    def lower(self, node: Node, knobs: GroupKnobs, program: AdrenoProgram) -> None:
        attrs, (outer, size, inner) = node.attrs_as(ScanAttrs), lines_of(node)
        launches = _Launches(program, knobs, outer, inner)
        launches.scan(node.inputs[0], node.output, size, attrs, start_of(attrs))


class _Launches(NamedTuple):
    program: AdrenoProgram
    knobs: GroupKnobs
    outer: int
    inner: int

    def scan(self, x: Tensor, y: Tensor, size: int, attrs: ScanAttrs, start: float) -> None:
        # A part's product could overflow where the line's does not.
        if attrs.fn != "cumsum" or size <= _LONGEST_WHOLE or self.outer * self.inner >= BUSY:
            self._launch(x, y, size, attrs, start, length=size)
            return
        parts = ceil_div(size, _PART)
        totals, starts = (Tensor("", (self.outer, parts, self.inner), x.dtype) for _ in range(2))
        self._launch(x, totals, size, attrs, -0.0, length=_PART, only_totals=True)
        self.scan(totals, starts, parts, replace(attrs, exclusive=True, reverse=False), start)
        self._launch(x, y, size, attrs, starts, length=_PART)

    def _launch(
        self,
        x: Tensor,
        y: Tensor,
        size: int,
        attrs: ScanAttrs,
        start: Tensor | float,
        *,
        length: int,
        only_totals: bool = False,
    ) -> None:
        """Parts are numbered in the order of the scan, which may be from the line's end."""
        parts = ceil_div(size, length)
        with self.program.kernel("scan", self.knobs.group) as k:
            lines = Lines(k, self.outer, parts, self.inner)
            values, results = lines.read(x, size), lines.write(y, parts if only_totals else size)
            if isinstance(start, Tensor):
                total = k.variable(lines.read(start, parts)[lines.index])
            else:
                total = k.variable(k.number(start).astype(x.dtype))
            steps = k.size(length)
            first = k.let(lines.index * steps, "first")
            with k.loop(tirx.min(steps, values.size - first), about=length) as i:
                at = k.let(values.size - 1 - first - i if attrs.reverse else first + i, "at")
                after = k.let(combine(attrs.fn, total, values[at]))
                if not only_totals:
                    results[at] = total if attrs.exclusive else after
                k.assign(total, after)
            if only_totals:
                results[lines.index] = total
