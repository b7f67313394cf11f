"""Chooses the type and the arithmetic of each float node, so that no result is wrong in silence.

Plain qfloat is right for finite operands whose results stay in range, and ``bounds`` proves that
for most nodes. For the others:

- An op that costs little handles infinities and NaNs itself (``Arithmetic.SPECIALS``).
- A product, a pool or a norm gets a ``check`` of its operands, which fails the run. That bounds the
  operands, so a network needs only one every ten or twenty layers. Just before a model's own test
  for NaN, such an op handles the specials too.
- float16 has too little range for bounds to prove much, so those kernels fail the run if one of
  their results overflows.

``exactness`` picks the nodes that need IEEE's rounding, and ``squares`` those that need float32's
range. With precision="fp16", inputs and outputs keep their types:

before: dense(x: float32, w: float32)
after:  cast(dense(cast(x, float16), w: float16), float32)
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor, exactness, planar
from tvm_qcom.graph.attributes import CheckAttrs, PadAttrs, TirAttrs
from tvm_qcom.graph.ir import Arithmetic, FloatPlan
from tvm_qcom.graph.jumps import jumps_on_floats
from tvm_qcom.graph.traits import Access, Values
from tvm_qcom.schedules import squares
from tvm_qcom.schedules.hexagon.qfloat import bounds
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import OPERAND_LIMIT, lanes
from tvm_qcom.schedules.hexagon.qfloat.attention.planning import coarse_tensors, plan_attention
from tvm_qcom.schedules.hexagon.qfloat.bounds import UNKNOWN
from tvm_qcom.schedules.hexagon.qfloat.family import FLOATS, FloatFamily
from tvm_qcom.schedules.hexagon.qfloat.versions import Versions
from tvm_qcom.schedules.prim_funcs import has_vector_loops, noted_limit, without_vector_loops

_SHARE_LIMIT = 1.001
"""The same for a softmax's results, which pass it unless they are NaNs."""
_ROOMY = 2.0**110
"""A product's results stay below this, which leaves room for the sums that follow."""
_FLOAT16_LEAST, _FLOAT16_MOST = 2.0**-14, 65_504.0
"""The range of its normal numbers."""
_QF16_MOST = 131_008.0
"""Where a 16-bit qfloat saturates. A sum that gets there could come back into range unnoticed."""
_FLOAT16_PART = lanes("float16")
"""The most products that ``gemm`` adds up between two tests for overflow."""
_ZERO_NOISE = 2.0**-110
"""A qfloat cannot be zero, so a sum of products with zeros is a tiny number. It is below this."""
_MANY_MACS = 1_000_000
_NOT_MINUS_INFINITY = (float(np.finfo("float32").min), UNKNOWN)
"""The clamp of a maximum that comes from TIR, where it starts as the lowest float."""


def plan_floats(graph: Graph, families: Sequence[FloatFamily], precision: str) -> Graph:
    return _Planner(graph, families, precision).run()


class _Planner:
    """Bounds belong to the tensors of the given graph, whichever types they are held in."""

    def __init__(self, graph: Graph, families: Sequence[FloatFamily], precision: str) -> None:
        self.graph, self.families, self.precision = graph, families, precision
        self.exact = exactness.exact_nodes(graph)
        self.before_jumps = exactness.sums_before_jumps(graph)
        self.float32 = squares.float32_nodes(graph) | self.before_jumps
        wide_ops = {op for family in families if not family.takes_float16 for op in family.ops}
        self.float32 |= {node for node in graph.nodes if node.op in wide_ops}
        self.before_nan_tests = exactness.nodes_before_nan_tests(graph)
        self.score_sums = _score_sums(graph)
        self.coarse = coarse_tensors(graph)
        self.shares = {node.output for node in graph.nodes if node.op == "softmax"}
        self.versions, self.notes = Versions(), list(graph.notes)
        self.bounds: dict[Tensor, float] = {}

    def run(self) -> Graph:
        for node in self.graph.nodes:
            if node.op == "check":
                self._keep_check(node)
            elif node.op == "attention":
                self._plan_attention(node)
            elif node.op == "block_dense":
                self._plan_block_product(node)
            elif isinstance(node.attrs, TirAttrs) and _has_unguarded_vectors(node.attrs.func):
                self._plan_vector_loops(node)
            elif family := self._family_of(node):
                self._plan_arithmetic(node, family)
            else:
                self._plan_other(node)
        outputs = [self.versions.read(tensor, tensor.dtype) for tensor in self.graph.outputs]
        return replace(self.graph, nodes=self.versions.nodes, outputs=outputs, notes=self.notes)

    def _bound(self, tensor: Tensor) -> float:
        if tensor not in self.bounds:
            self.bounds[tensor] = bounds.of_source(tensor)
        return self.bounds[tensor]

    def _bound_in_own_type(self, tensor: Tensor) -> float:
        """A float16 tensor that was made as float32 may overflow only when it is converted."""
        bound = self._bound(tensor)
        return _held_in(tensor.dtype, bound) if tensor.is_float else bound

    def _result_bound(self, node: Node) -> float:
        return bounds.of_result(node, [self._bound(tensor) for tensor in node.inputs])

    def _family_of(self, node: Node) -> FloatFamily | None:
        """The one that will run the node, once its tensors are all of one type."""
        if not all(tensor.dtype in FLOATS for tensor in (*node.data_inputs, *node.outputs)):
            return None
        inputs = [replace(tensor, dtype=node.output.dtype) for tensor in node.inputs]
        uniform = replace(node, inputs=inputs)
        takers = (f for f in self.families if node.op in f.ops and f.applies(uniform))
        return next((family for family in takers if not family.limit(uniform)), None)

    def _keep_check(self, node: Node) -> None:
        """Unless the bounds show that it cannot fail."""
        (x, tested), attrs = node.inputs, node.attrs_as(CheckAttrs)
        bound = self._bound_in_own_type(tested)
        cannot_fail = bound < UNKNOWN and attrs.low <= -bound and bound <= attrs.high
        if cannot_fail and node.output not in self.graph.outputs:
            self.versions.share(node.output, x)
        else:
            self.versions.add(node, None)
        if x is tested:
            self.bounds[x] = min(bound, max(-attrs.low, attrs.high))
        self.bounds[node.output] = self._bound(x)

    def _plan_other(self, node: Node) -> None:
        """A move, a conversion, or an op that runs as scalar code."""
        dtype = None
        if node.op_def.values is Values.MOVED or node.op in ("select", "resize"):
            moved = [t for t in node.data_inputs if t.data is None and t.dtype in FLOATS]
            held = {self.versions.first_type(tensor) for tensor in moved}
            dtype = "float16" if held == {"float16"} and _constants_fit(node) else None
            dtype = "float32" if held == {"float32"} else dtype
        if node.op == "cast" and node.output.dtype == "float32":
            dtype = "float32" if self.versions.first_type(node.inputs[0]) == "float32" else None
        plan = FloatPlan()
        if node.output.is_float and node.op_def.values is not Values.UNKNOWN:
            operands = list(map(self._bound if dtype else self._bound_in_own_type, node.inputs))
            bound = _held_in(dtype or node.output.dtype, bounds.of_result(node, operands))
            self.bounds[node.output] = bounds.clamped(node, bound)
            plan = FloatPlan(Arithmetic.QFLOAT) if bound < UNKNOWN else plan
            if node.op == "scatter" and node in self.exact:
                plan = FloatPlan(Arithmetic.IEEE)
        elif isinstance(node.attrs, TirAttrs):
            # The generic schedule may then vectorize it. It tests the operands itself.
            needs_ieee = node in self.exact or node in self.score_sums
            if not needs_ieee and not jumps_on_floats(node.attrs.func):
                plan = FloatPlan(Arithmetic.QFLOAT)
        self.versions.add(_planned(node, plan), dtype)

    def _plan_attention(self, node: Node) -> None:
        """It tests its own operands, since a check would read all of a cache."""
        y, operands = node.output, [self._bound_in_own_type(tensor) for tensor in node.inputs]
        is_coarse = self.precision == "fp16" or y.dtype == "float16" or y in self.coarse
        self.bounds[y] = plan_attention(node, operands, self.versions, is_coarse=is_coarse)

    def _plan_block_product(self, node: Node) -> None:
        """It sums integers, and needs a check only so that its result has a bound."""
        if self._result_bound(node) > _ROOMY and node not in self.before_nan_tests:
            self._bound_operands(node)
        self._plan_other(node)

    def _plan_vector_loops(self, node: Node) -> None:
        """A user's PrimFunc. LLVM makes plain qfloat of the floats in its vectorized loops."""
        func, cause = node.attrs_as(TirAttrs).func, self.exact.get(node)
        if cause or jumps_on_floats(func):
            why = "it rounds floats, compares them or takes their roots, so their last bit matters"
            why = f"{_title(cause)} needs the last bit of its results" if cause else why
            self.notes.append(f"{_title(node)} runs without its vectorized loops: {why}")
            self.versions.add(node.with_attrs(func=without_vector_loops(func)), None)
            return
        self._bound_operands(node)
        self.versions.add(node, None)
        message = f"{_title(node)} made a NaN, or overflowed in a vectorized loop"
        no_nan = CheckAttrs(low=-UNKNOWN, high=UNKNOWN, message=message)  # An overflow leaves one.
        for tensor in node.outputs:
            if tensor.dtype in FLOATS:
                self.versions.check(tensor, tensor.dtype, no_nan, _check_name(node))

    def _plan_arithmetic(self, node: Node, family: FloatFamily) -> None:
        arithmetic = self._choose_arithmetic(node)
        if node.clamp == _NOT_MINUS_INFINITY and self._result_bound(node) < UNKNOWN:
            node = node.with_attrs(clamp=None)  # It would keep the node out of float16.
        plan, dtype = FloatPlan(arithmetic), "float32"
        bound = self._result_bound(node)
        if arithmetic is not Arithmetic.QFLOAT:
            self._note_if_slow(node)
            if self._is_native_float16(node):
                dtype, bound = "float16", _held_in("float16", bound)
        elif self._wants_float16(node) and (bound <= _FLOAT16_MOST or family.tests_for_overflow):
            for tensor in node.inputs:
                self._halve(tensor, node)
            if family.sums_in_float16:
                self._bound_partial_sums(node)
            dtype, bound = "float16", self._result_bound(node)
            if bound > _FLOAT16_MOST:
                message = f"{_title(node)} overflowed float16. {self._remedy(node)}"
                plan, bound = FloatPlan(arithmetic, overflow=message), _FLOAT16_MOST
        self.bounds[node.output] = bounds.clamped(node, bound)
        self.versions.add(_planned(node, plan), dtype)
        if node in self.before_jumps and arithmetic is Arithmetic.QFLOAT:
            name = f"zeros of {node.name or node.output.name}"
            self.versions.flush(node.output, _ZERO_NOISE, name)

    def _choose_arithmetic(self, node: Node) -> Arithmetic:
        """A costly node first gets the checks that let it do with plain qfloat."""
        if node in self.exact:
            return Arithmetic.IEEE
        if exactness.is_costly(node) and node not in self.before_nan_tests:
            constants = [self._bound(t) for t in node.inputs if t.data is not None]
            is_norm = node.op_def.access is Access.ROWS  # It may yet turn out to need float32.
            if not is_norm and self._wants_float16(node) and UNKNOWN not in constants:
                for tensor in node.inputs:
                    self._halve(tensor, node)
            if self._result_bound(node) > _ROOMY:
                self._bound_operands(node)
        is_plain = self._result_bound(node) < UNKNOWN and node not in self.score_sums
        return Arithmetic.QFLOAT if is_plain else Arithmetic.SPECIALS

    def _is_native_float16(self, node: Node) -> bool:
        """Whether the model itself asks for this elementwise op on float16, infinities and all."""
        types = {node.output.dtype, *map(self.versions.first_type, node.inputs)}
        return types == {"float16"} and node.op_def.is_elementwise and node not in self.float32

    def _wants_float16(self, node: Node) -> bool:
        """A node gains nothing if its channels fit one vector, or if a cast costs as much as it."""
        if node in self.float32:
            return False
        if node.op.startswith(planar.PREFIX):  # Its sums have 32 bits in any case.
            return node.output.dtype == "float16"
        if node.fusion.agreement and node.fusion.agreement.dtype == "float32":
            return False  # Another entry needs the same weights in float32.
        operands = [t for t in node.inputs if t.data is None]
        is_halved = any(self.versions.first_type(t) == "float16" for t in operands)
        if not (is_halved or node.op_def.is_product):
            return False
        is_wide = (1, *node.output.shape)[-1] > lanes("float32")
        is_asked = node.output.dtype == "float16" or (self.precision == "fp16" and is_wide)
        return is_asked and _constants_fit(node)

    def _halve(self, tensor: Tensor, reader: Node) -> None:
        """Have the tensor as finite float16 values, or fail the run."""
        if tensor.data is not None or self._bound(tensor) <= _FLOAT16_MOST:
            self.versions.read(tensor, "float16", FloatPlan(Arithmetic.QFLOAT))
            return
        message = (
            f"{_title(reader)} was given a NaN, an infinity, or a value too large for float16. "
            f"{self._remedy(reader)}"
        )
        if self.versions.has(tensor, "float16"):
            self._check(tensor, _FLOAT16_MOST, reader, message, "float16")
        self.versions.read(tensor, "float16", FloatPlan(Arithmetic.QFLOAT, message))
        self.bounds[tensor] = _SHARE_LIMIT if tensor in self.shares else _FLOAT16_MOST

    def _bound_operands(self, node: Node) -> None:
        message = (
            f"{_title(node)} was given a NaN, an infinity, or a value beyond {OPERAND_LIMIT:.1e}, "
            "which Hexagon's vector floats cannot carry through it"
        )
        for tensor in node.data_inputs:
            if tensor.data is None and tensor.dtype in FLOATS:
                # The check must be of the version that the node reads, or nothing would keep it.
                dtype = tensor.dtype if node.op == "tir" else "float32"
                limit = _SHARE_LIMIT if tensor in self.shares else OPERAND_LIMIT
                self._check(tensor, limit, node, message, dtype)

    def _bound_partial_sums(self, node: Node) -> None:
        """Fail the run unless every part of a float16 product's sums is sure to stay in range."""
        x, weights, *bias = node.inputs
        message = f"{_title(node)} could overflow float16 in its sums. {self._remedy(node)}"
        room = _QF16_MOST - sum(map(self._bound, bias))
        terms = min(bounds.depth(node), _FLOAT16_PART)
        if weights.data is not None:
            self._check(x, room / _heaviest_part(node, terms), node, message, "float16")
        elif 0 < self._bound(x) <= _SHARE_LIMIT:
            self._check(weights, room / terms / self._bound(x), node, message, "float16")
        elif terms * self._bound(x) * self._bound(weights) > room:
            attrs = CheckAttrs(low=-room / terms, high=room / terms, message=message)
            self.versions.check_peaks(x, weights, attrs, _check_name(node))

    def _check(self, tensor: Tensor, limit: float, reader: Node, message: str, dtype: str) -> None:
        if self._bound(tensor) > limit:
            limit = min(limit, float(np.finfo(dtype).max))
            attrs = CheckAttrs(low=-limit, high=limit, message=message)
            self.versions.check(tensor, dtype, attrs, _check_name(reader))
            self.bounds[tensor] = limit

    @staticmethod
    def _remedy(node: Node) -> str:
        if node.output.dtype == "float16":
            return "Give the model float32 tensors there, or scale its values down."
        return "Build with --precision fp32 (precision='fp32' in Python)."

    def _note_if_slow(self, node: Node) -> None:
        if node.macs >= _MANY_MACS:
            cause = self.exact.get(node)
            why = f"{_title(cause)} needs its last bit" if cause else "it must carry NaNs"
            self.notes.append(f"{_title(node)} runs at a tenth of its usual speed or less: {why}")


def _title(node: Node) -> str:
    return f"{node.name or node.output.name!r} ({node.label or node.fn})"


def _check_name(reader: Node) -> str:
    return f"check for {reader.name or reader.output.name}"


def _planned(node: Node, plan: FloatPlan) -> Node:
    return replace(node, fusion=replace(node.fusion, floats=plan))


def _held_in(dtype: str, bound: float) -> float:
    """The bound of results that become infinities if they are too large for their type."""
    return bound if bound <= float(np.finfo(dtype).max) else UNKNOWN


def _heaviest_part(node: Node, terms: int) -> float:
    """The greatest sum of the magnitudes of so many consecutive weights of one output."""
    sums = np.pad(bounds.weights_by_output(node), ((0, 0), (1, 0))).cumsum(1, np.float64)
    return float((sums[:, terms:] - sums[:, :-terms]).max(initial=_FLOAT16_LEAST))


def _has_unguarded_vectors(func: Any) -> bool:
    """The generic schedule guards those that MetaSchedule has made with our rules."""
    return has_vector_loops(func) and noted_limit(func) is None


def _score_sums(graph: Graph) -> set[Node]:
    """The adds just before a softmax. One operand may be a mask, which must absorb the other."""
    scores: set[Tensor] = set()
    found = set()
    for node in reversed(graph.nodes):
        is_scores = node.output in scores
        if is_scores and node.op in ("add", "sub", "tir"):
            found.add(node)
        if node.op == "softmax" or node in found or (is_scores and node.op_def.keeps_values):
            scores.update(node.inputs)
        if node.op == "attention":
            scores.add(node.inputs[3])
    return found


def _constants_fit(node: Node) -> bool:
    """Whether the greatest value of each of the node's constants is a normal float16."""
    arrays = [t.data for t in node.inputs if t.data is not None and t.dtype == "float32"]
    fill = node.attrs.value if isinstance(node.attrs, PadAttrs) else 0
    for array in (*arrays, *map(np.array, [*(node.clamp or ()), fill])):
        largest = np.abs(array).max(initial=0, where=np.isfinite(array))
        if largest > _FLOAT16_MOST or 0 < largest < _FLOAT16_LEAST:
            return False
    return True
