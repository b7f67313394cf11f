"""How much work a node is, for those whose work can be far greater than their tensors are."""

import functools
import math
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tvm_qcom.graph.attributes import PoolAttrs, SuppressAttrs, TirAttrs
from tvm_qcom.graph.ir import Node
from tvm_qcom.graph.nests import Load, found_in, operands

MACS_ANNOTATION = "tvm_qcom.macs"
"""On the block of a tensor intrinsic: the multiply-accumulates of the loops that it replaces."""
_LOOSE_BOUND = 1 << 24
"""A bound above this, on an extent that is not constant, comes from its type and says nothing."""


def operations(node: Node) -> int:
    """Its multiplications, the values in its windows, or the turns of its innermost loop."""
    if isinstance(node.attrs, PoolAttrs):
        return node.output.size * math.prod(map(int, node.attrs.window))
    if isinstance(node.attrs, SuppressAttrs):
        return node.inputs[1].size * node.attrs.count
    if node.op == "top_k":
        return node.inputs[0].size * node.inputs[0].size.bit_length()
    if isinstance(node.attrs, TirAttrs):
        return _turns(node.attrs.func.body)
    return node.macs


def macs_of_function(node: Node) -> int:
    """How often a ``tir`` node adds a product to a running sum."""
    return _macs_of_body(node.attrs_as(TirAttrs).func.body)


@functools.lru_cache(maxsize=256)
def _macs_of_body(body: tirx.Stmt) -> int:
    return _macs(body)


def _macs(statement: Any) -> int:
    match statement:
        case tirx.For():
            return _extent(statement) * _macs(statement.body)
        case tirx.SeqStmt():
            return sum(map(_macs, statement.seq))
        case tirx.IfThenElse():
            return max(_macs(statement.then_case), _macs(statement.else_case))
        case s_tir.SBlockRealize():
            block = statement.block
            return int(block.annotations.get(MACS_ANNOTATION, 0)) or _macs(block.body)
        case tirx.BufferStore() if _adds_product(statement):
            return int(tvm.DataType(str(statement.value.ty.dtype)).lanes)
    return _macs(statement.body) if hasattr(statement, "body") else 0


def _adds_product(store: tirx.BufferStore) -> bool:
    """Whether it is ``total = total + a * b``, with the product perhaps cast or guarded."""
    if not isinstance(store.value, tirx.Add | tirx.Sub):
        return False
    for total, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
        if isinstance(total, Load) and tvm_ffi.structural_equal(total, _target_of(store)):
            return _has_product(term)
    return False


def _target_of(store: tirx.BufferStore) -> Any:
    return tirx.BufferLoad(store.buffer, store.indices)


def _has_product(term: Any) -> bool:
    """Whether it multiplies two values that it loads. A constant factor is only a scale."""
    if isinstance(term, tirx.Mul) and all(found_in(factor, Load) for factor in operands(term)):
        return True
    return any(map(_has_product, operands(term)))


def _turns(statement: tirx.Stmt) -> int:
    """How often the body of the busiest loop in the statement may run."""
    turns: dict[tirx.Var, int] = {}
    for loop in _loops(statement):
        inner = (turns[nested.loop_var] for nested in _loops(loop.body))
        turns[loop.loop_var] = _extent(loop) * max(inner, default=1)
    return max(turns.values(), default=1)


def _loops(statement: tirx.Stmt) -> list[tirx.For]:
    """Each loop comes after those inside it."""
    found: list[tirx.For] = []
    tvm_ffi.structural_walk(statement, (tirx.For, found.append), order="post")
    return found


def _extent(loop: tirx.For) -> int:
    bound = tvm.sym.Analyzer().const_int_bound(loop.extent)
    is_known = bound.min_value == bound.max_value or bound.max_value <= _LOOSE_BOUND
    return int(bound.max_value) if is_known else 1
