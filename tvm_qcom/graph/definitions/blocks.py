"""The ops on block-quantized weights, which ``graph.block_weights`` describes."""

from collections.abc import Callable

import numpy as np
from tvm import te

from tvm_qcom.graph.attributes import BlockAttrs
from tvm_qcom.graph.block_weights import BlockValues
from tvm_qcom.graph.definitions.movement import safe_index
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, extent

Reader = Callable[[Expr, Expr], Expr]


def _block_reader(scope: Scope, values: BlockValues) -> Reader:
    """Gives the float32 value of a row and a block."""
    floats, *factors = (scope.table(array) for array in values.arrays)

    def value(row: Expr, block: Expr) -> Expr:
        shared = floats[row, block // values.group].astype("float32")
        return shared * factors[0][row, block].astype("float32") if factors else shared

    return value


def _weight_reader(scope: Scope) -> Reader:
    """Gives the weight in a row and a column. The tables are the weights' ``arrays``, in order."""
    weights = scope.node.attrs_as(BlockAttrs).weights
    codes, scale = scope.table(weights.codes), _block_reader(scope, weights.scales)
    zeros = weights.zero_points
    zero_points = scope.table(zeros) if isinstance(zeros, np.ndarray) else None
    offset = _block_reader(scope, weights.offsets) if weights.offsets else None

    def weight(row: Expr, column: Expr) -> Expr:
        block = column // weights.block
        zero = float(zeros) if zero_points is None else zero_points[row, block].astype("float32")
        scaled = (codes[row, column].astype("float32") - zero) * scale(row, block)
        return scaled + offset(row, block) if offset else scaled

    return weight


def block_dense(scope: Scope, x: Stage, bias: Stage) -> Stage:
    weight, k = _weight_reader(scope), te.reduce_axis((0, extent(x)[-1]), "k")
    sums = te.compute(scope.out.shape, lambda *i: te.sum(x(*i[:-1], k) * weight(i[-1], k), k))
    return scope.result(lambda *i: sums(*i) + bias[i[-1]])


def block_gather(scope: Scope, indices: Stage) -> Stage:
    weight, rows = _weight_reader(scope), scope.node.attrs_as(BlockAttrs).weights.shape[0]
    return scope.result(lambda *i: weight(safe_index(indices(*i[:-1]), rows), i[-1]))
