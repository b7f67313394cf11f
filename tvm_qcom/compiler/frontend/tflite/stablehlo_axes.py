"""The StableHLO operators whose options give each axis a role, or that have a body."""

from collections.abc import Sequence

import numpy as np

from tvm_qcom.compiler.frontend.layers import algebra, indexing, numbers, ranking, windows
from tvm_qcom.compiler.frontend.layers.pooling import Pool
from tvm_qcom.compiler.frontend.tflite.file import integers
from tvm_qcom.compiler.frontend.tflite.op import Op, converts
from tvm_qcom.compiler.frontend.tflite.schema import Generated, Options
from tvm_qcom.compiler.frontend.tflite.stablehlo import comparison, plain
from tvm_qcom.compiler.frontend.tflite.subgraphs import Operator, Subgraph
from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import inverse

_REDUCERS = {
    "STABLEHLO_ADD": ("add", "sum", "add"),
    "STABLEHLO_MULTIPLY": ("mul", "prod", "mul"),
    "STABLEHLO_MAXIMUM": ("maximum", "max", "max"),
    "STABLEHLO_MINIMUM": ("minimum", "min", "min"),
}
"""The names of each as a function of two values, in a reduction and in a scatter."""
_DOT_ROLES = ("Batching", "Contracting")


def _body(op: Op, index: int) -> Operator:
    """The one operator of a subgraph that applies it to its two inputs."""
    body = Subgraph(op.model.file, index)
    first = body.operators[0] if len(body.operators) == 1 else None
    if not first or (first.inputs, first.outputs) != (body.inputs, body.outputs):
        raise NotImplementedError("its body is not one operator on its inputs")
    return first


def _reducer(op: Op, index: int) -> tuple[str, str, str]:
    if (kind := _body(op, index).kind) not in _REDUCERS:
        raise NotImplementedError(f"its body is {kind}")
    return _REDUCERS[kind]


def _or_ones(options: Generated, field: str, count: int) -> list[int]:
    return integers(options, field) or [1] * count


def _padding(options: Generated, count: int) -> list[int]:
    """All the starts and then all the ends. The file has a pair for each axis."""
    pairs = integers(options, "Padding") or [0, 0] * count
    return pairs[::2] + pairs[1::2]


def _clamped(op: Op, starts: Tensor, last: int) -> Tensor:
    """StableHLO moves a slice so that it lies within its tensor."""
    return op.cast(op.clip(starts, 0, last), "int32")


def _sliced(op: Op, x: Tensor, start: Tensor, size: int, axis: int) -> Tensor:
    if size == (whole := x.shape[axis]):
        return x
    if size > whole:
        raise ValueError(f"a slice of {size} does not fit an axis of {whole}")
    first = _clamped(op, op.reshape(start, [1]), whole - size)
    return op.gather(x, op.binary("add", first, op.constant(np.arange(size), "int32")), axis)


@converts("STABLEHLO_BROADCAST_IN_DIM")
def _broadcast(op: Op) -> Tensor:
    axes = integers(op.options("StablehloBroadcastInDim"), "BroadcastDimensions")
    sizes = dict(zip(axes, op.x.shape, strict=True))
    ordered = op.transpose(op.x, np.argsort(axes).tolist())
    shape = [sizes.get(axis, 1) for axis in range(len(op.out.shape))]
    return op.broadcast(op.reshape(ordered, shape), op.out.shape)


@converts("STABLEHLO_IOTA")
def _iota(op: Op) -> Tensor:
    axis, shape = op.options("StablehloIota").IotaDimension(), op.out.shape
    op.reserve(op.name, shape, op.out.itemsize)
    counts = np.arange(shape[axis]).reshape([-1] + [1] * (len(shape) - 1 - axis))
    return op.broadcast(op.constant(counts, op.out.dtype), shape)


@converts("STABLEHLO_DYNAMIC_SLICE")
def _dynamic_slice(op: Op) -> Tensor:
    (x, *starts), sizes = op.inputs, integers(op.options("StablehloDynamicSlice"), "SliceSizes")
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = _sliced(op, x, start, size, axis)
    return x


@converts("STABLEHLO_DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(op: Op) -> Tensor:
    """The update is widened to the whole tensor one axis at a time, with the values around it."""
    x, update, *starts = op.inputs
    spans = list(zip(starts, update.shape, x.shape, strict=True))
    parts = [x]  # Each is cut to the update's window along one more axis.
    for axis, (start, size, _) in enumerate(spans[:-1]):
        parts.append(_sliced(op, parts[-1], start, size, axis))
    for axis, (start, size, whole) in reversed(list(enumerate(spans))):
        if size != whole:
            position = op.reshape(_clamped(op, start, whole - size), ())
            update = op.update_rows(parts[axis], update, position, axis, clamps_position=True)
    return update


@converts("STABLEHLO_GATHER")
def _gather(op: Op) -> Tensor:
    """Only the form that is NumPy's ``take``."""
    options, (x, indices) = op.options("StablehloGather"), op.inputs
    op.accept_options("indices_are_sorted")  # A promise, which changes no result.
    axes, depth = integers(options, "StartIndexMap"), len(indices.shape) - 1
    axis = axes[0] if axes else 0
    is_take = (
        axes == integers(options, "CollapsedSliceDims") == [axis]
        and integers(options, "SliceSizes") == [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
        and (options.IndexVectorDim(), indices.shape[-1:]) == (depth, (1,))
        and integers(options, "OffsetDims")
        == [*range(axis), *range(axis + depth, len(x.shape) - 1 + depth)]
    )
    if not is_take:
        raise NotImplementedError("it does not take whole slices along one axis")
    places = op.reshape(indices, indices.shape[:-1])
    return op.gather(x, _clamped(op, places, x.shape[axis] - 1), axis)


@converts("STABLEHLO_SCATTER")
def _scatter(op: Op) -> Tensor:
    """Only the form that updates single values. One whose place is outside is left out."""
    options, (x, indices, updates) = op.options("StablehloScatter"), op.inputs
    op.accept_options("indices_are_sorted", "unique_indices")  # Promises, as above.
    every_axis = list(range(len(x.shape)))
    is_pointwise = (
        not integers(options, "UpdateWindowDims")
        and integers(options, "InsertedWindowDims") == every_axis
        and integers(options, "ScatterDimsToOperandDims") == every_axis
        and options.IndexVectorDim() == len(indices.shape) - 1
    )
    if not is_pointwise:
        raise NotImplementedError("it does not update single values")
    reduction = _reducer(op, options.UpdateComputationSubgraphIndex())[2]
    # The tensor grows by one place along each axis, for the updates that are left out.
    ends = op.constant(x.shape, indices.dtype)
    places = op.select(op.binary("less", indices, 0), ends, op.binary("minimum", indices, ends))
    grown = op.pad(plain(x), [0] * len(x.shape), [1] * len(x.shape))
    result = indexing.scatter_nd(op, grown, places, updates, reduction)
    return op.slice(result, dict(enumerate(map(slice, x.shape))))


@converts("STABLEHLO_REDUCE")
def _reduce(op: Op) -> Tensor:
    options, (x, initial) = op.options("StablehloReduce"), op.inputs
    combine, fn, _ = _reducer(op, options.BodySubgraphIndex())
    result = numbers.reduce(op, fn, plain(x), integers(options, "Dimensions"), keep=False)
    return numbers.binary(op, combine, result, op.reshape(initial, ()))


@converts("STABLEHLO_REDUCE_WINDOW")
def _reduce_window(op: Op) -> Tensor:
    """The maxima of windows. The padding holds the initial value."""
    options, (x, initial) = op.options("StablehloReduceWindow"), op.inputs
    rank, kernel = len(x.shape), integers(options, "WindowDimensions")
    is_dilated = set(_or_ones(options, "BaseDilations", rank)) != {1}
    if _reducer(op, options.BodySubgraphIndex())[1] != "max" or is_dilated:
        raise NotImplementedError("it is no max pool")
    strides, dilation = (
        _or_ones(options, field, rank) for field in ("WindowStrides", "WindowDilations")
    )
    window = windows.Window(strides, dilation, _padding(options, rank))
    maxima = Pool(op, op.with_rank(plain(x), rank + 2), kernel, window, ceil_mode=False).maxima()
    return op.binary("maximum", op.reshape(maxima, maxima.shape[2:]), op.reshape(initial, ()))


@converts("STABLEHLO_SORT")
def _sort(op: Op) -> Tensor:
    options, x = op.options("StablehloSort"), plain(op.x)
    op.accept_options("is_stable")  # With one operand, equal values cannot be told apart.
    body = _body(op, options.ComparatorSubgraphIndex())
    is_comparison = body.kind == "STABLEHLO_COMPARE"
    order = comparison(Options(body.table).get("StablehloCompare")) if is_comparison else None
    if order not in ("less", "greater"):
        raise NotImplementedError("its body is neither < nor >")
    axis = options.Dimension() % len(x.shape)
    return ranking.top_k(op, x, x.shape[axis], axis, largest=order == "greater")[0]


def _accept_precision(op: Op) -> None:
    op.accept_options("precision_config")  # It only allows less precision than float32's.
    if not all(x.is_float for x in op.inputs):
        raise NotImplementedError(f"it works on {op.x.dtype} values")


@converts("STABLEHLO_DOT_GENERAL")
def _dot(op: Op) -> Tensor:
    options, (left, right) = op.options("StablehloDotGeneral"), op.inputs
    _accept_precision(op)
    batch, summed = (integers(options, f"Lhs{role}Dimensions") for role in _DOT_ROLES)
    paired = [axis for role in _DOT_ROLES for axis in integers(options, f"Rhs{role}Dimensions")]
    shared = dict(zip(paired, batch + summed, strict=True))
    first = list(range(len(left.shape)))
    second = [shared.get(axis, len(first) + axis) for axis in range(len(right.shape))]
    free = [axis for axis in first + second if axis not in shared.values()]
    return algebra.contraction(op, left, right, [first, second, batch + free])


def _axes(options: Generated, first: str, spatial: str, last: str) -> Sequence[int]:
    ends = (getattr(options, f"{role}Dimension")() for role in (first, last))
    return [next(ends), *integers(options, f"{spatial}SpatialDimensions"), next(ends)]


@converts("STABLEHLO_CONVOLUTION")
def _convolution(op: Op) -> Tensor:
    options, (x, w) = op.options("StablehloConvolution"), op.inputs
    _accept_precision(op)
    is_reversed = any(integers(options, "WindowReversal"))
    is_dilated = set(_or_ones(options, "LhsDilation", 2)) != {1}
    if len(x.shape) != 4 or is_reversed or is_dilated or options.BatchGroupCount() != 1:
        raise NotImplementedError("it is no plain 2-D convolution")
    x = op.transpose(x, _axes(options, "InputBatch", "Input", "InputFeature"))
    w = op.transpose(w, _axes(options, "KernelOutputFeature", "Kernel", "KernelInputFeature"))
    strides, dilation = (_or_ones(options, field, 2) for field in ("WindowStrides", "RhsDilation"))
    window = windows.Window(strides, dilation, _padding(options, 2))
    result = windows.convolution(op, x, w, None, window, options.FeatureGroupCount())
    return op.transpose(result, inverse(_axes(options, "OutputBatch", "Output", "OutputFeature")))
