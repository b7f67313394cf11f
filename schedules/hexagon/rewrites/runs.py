"""Turns a gather of a few long runs, such as a reflection padding of a signal, into slices.

before: gather(x, [2, 1, 0, 1, ..., 4095, 4094, 4093])
after:  concat(slice(x, 2:0:-1), x, slice(x, 4094:4092:-1))

A gather of so many small items would pick each by itself.
"""

from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.attributes import Attrs, AxisAttrs
from tvm_qcom.graph.builder import Builder, axis_of
from tvm_qcom.schedules.hexagon.builder import VECTOR

_FEWEST_PICKS = 1024
"""Up to this many, a move plans all picks as one pattern."""
_MOST_RUNS = 5


def slice_long_runs(graph: Graph) -> Graph:
    return replace(graph, nodes=[part for node in graph.nodes for part in _rewrite(node)])


def _rewrite(node: Node) -> list[Node]:
    if node.op != "gather":
        return [node]
    (x, indices), b = node.inputs, Builder(node.name)
    axis = axis_of(x, node.attrs_as(AxisAttrs).axis)
    if indices.data is None or len(indices.shape) != 1 or indices.size <= _FEWEST_PICKS:
        return [node]
    item_bytes = np.prod(x.shape[axis + 1 :]) * x.itemsize
    if not x.size or item_bytes >= VECTOR or x.channel_axis is not None:
        return [node]
    if not (runs := _runs(indices.data.astype(np.int64) % x.shape[axis])):
        return [node]
    y = b.concat([_part(b, x, axis, run) for run in runs], axis)
    b.nodes.append(replace(node, op="reshape", inputs=[y], attrs=Attrs()))
    return b.nodes


def _runs(picks: np.ndarray) -> list[np.ndarray] | None:
    """The picks in parts that each have one step, if few will do. The longest is cut out first."""
    steps = np.diff(picks)
    bounds = np.flatnonzero(np.diff(steps, prepend=np.nan, append=np.nan))
    if len(bounds) > 2 * _MOST_RUNS:
        return None
    if len(bounds) <= 2:
        return [picks] if picks.size else []
    longest = np.diff(bounds).argmax()
    start, end = bounds[longest], bounds[longest + 1] + 1
    return [*(_runs(picks[:start]) or []), picks[start:end], *(_runs(picks[end:]) or [])]


def _part(b: Builder, x: Tensor, axis: int, run: np.ndarray) -> Tensor:
    first, last = int(run[0]), int(run[-1])
    if step := (last - first) // max(len(run) - 1, 1):
        end = last + step
        return b.slice(x, {axis: slice(first, end if end >= 0 else None, step)})
    edge = b.slice(x, {axis: slice(first, first + 1)})
    shape = (*x.shape[:axis], len(run), *x.shape[axis + 1 :])
    return b.emit("broadcast", [edge], b.tensor(shape, x.dtype, x.quant))
