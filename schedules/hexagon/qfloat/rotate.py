"""The op ``rotate``, as ``x * cosines + partners * signed sines``.

Layout: each head is whole vectors, and a turn of the loop takes all of one. Its pairs' partners and
its rows of the tables are lined up in registers, which costs nothing if 32 divides the pairs.
float16 is computed as float32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import RotateAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.family import NoKnobs
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder, Expr
from tvm_qcom.schedules.hexagon.lanes import shuffle
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat import loops
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import SIGN, lanes
from tvm_qcom.schedules.hexagon.qfloat.family import FloatFamily, floats_for, whole
from tvm_qcom.schedules.program import Kernel
from tvm_qcom.schedules.sizes import ceil_div

_LANES, _WORD = lanes("float32"), 4
_LONGEST_HEAD = 512
"""The kernel's loop is unrolled over a head."""
_VECTOR_PACKETS = 5


class Spec(NamedTuple):
    axes: tuple[loops.Axis, ...]
    """Over the heads, with the strides of ``x`` and of the tables."""
    channels: int
    pairs: int
    interleaved: bool
    dtype: str
    arithmetic: Arithmetic


class Rotate(FloatFamily[NoKnobs]):
    name = "qfloat_rotate"
    ops = ("rotate",)

    def limit(self, node: Node) -> str | None:
        is_long = node.output.shape[-1] > _LONGEST_HEAD
        return f"its heads have more than {_LONGEST_HEAD} channels" if is_long else None

    def lower(self, node: Node, knobs: NoKnobs, program: HexagonProgram) -> None:
        (x, cos, _), y = node.inputs, node.output
        *axes, _ = loops.axes_of(x.shape, *((whole(t).shape, t.itemsize) for t in (x, cos)))
        spec = Spec(
            loops.merge(axes, 2),
            x.shape[-1],
            cos.shape[-1],
            node.attrs_as(RotateAttrs).interleaved,
            y.dtype,
            node.fusion.floats.arithmetic,
        )
        reads = [program.read(tensor, whole(tensor)) for tensor in node.inputs]
        program.launch(Kernel(qfloat_rotate, spec), reads, [program.write(y, whole(y))])


def qfloat_rotate(spec: Spec) -> Any:
    b = Builder()
    floats, (x, cos, sin, y) = floats_for(b, spec.arithmetic), b.buffers("x", "cos", "sin", "y")

    def load(buffer: Any, start: Expr, items: int) -> list[Expr]:
        vectors = range(ceil_div(items, lanes(spec.dtype)))
        stored = (b.load(buffer, start + i * VECTOR) for i in vectors)
        return [part for v in stored for part in shuffle(b, floats.widen(v, spec.dtype), _WORD)]

    outer, inner = spec.axes[:-1] or spec.axes, spec.axes[1:][-1:]
    packets = loops.turns(inner) * ceil_div(spec.channels, _LANES) * _VECTOR_PACKETS
    with loops.tasks(b, outer, packets, []) as starts, loops.nest(b, inner, starts) as (at, row):
        head = load(x, at, spec.channels)
        tables = load(cos, row, spec.pairs), load(sin, row, spec.pairs)
        line_up = _neighbours if spec.interleaved else _halves
        results = list(head)
        for i in range(ceil_div(2 * spec.pairs, _LANES)):
            partners, cosines, sines = line_up(b, i * _LANES, spec.pairs, head, *tables)
            turned = floats.plus_product(floats.product(head[i], cosines), partners, sines)
            results[i] = _first_lanes(b, 2 * spec.pairs - i * _LANES, floats.ieee(turned), head[i])
        if spec.dtype == "float16":
            pairs = zip(results[::2], results[1::2], strict=True)
            results = [floats.narrow(b.deinterleave(*pair, _WORD), spec.dtype) for pair in pairs]
        for i, result in enumerate(results):
            b.store(y, at + i * VECTOR, result)
    return b.finish()


def _first_lanes(b: Builder, count: int, first: Expr, others: Expr) -> Expr:
    if not 0 < count < _LANES:
        return first if count > 0 else others
    return b.vmux(b.first_bytes(count * _WORD), first, others)


def _lanes_from(b: Builder, vectors: Sequence[Expr], start: int) -> Expr:
    """One vector of a row's lanes. Those that are outside the row hold anything."""
    index, offset = divmod(start, _LANES)
    low, high = (vectors[min(max(i, 0), len(vectors) - 1)] for i in (index, index + 1))
    return b.valignb(high, low, offset * _WORD) if offset else low


Row = Sequence[Expr]


def _halves(b: Builder, start: int, pairs: int, head: Row, cos: Row, sin: Row) -> Row:
    """The partners, the cosines and the signed sines of the channels from ``start`` on."""
    negated = b.vxor(_lanes_from(b, sin, start), b.splat(SIGN, "uint32"))
    in_first_half = _lanes_from(b, head, start + pairs), _lanes_from(b, cos, start), negated
    in_second_half = (_lanes_from(b, row, start - pairs) for row in (head, cos, sin))
    choices = zip(in_first_half, in_second_half, strict=True)
    return [_first_lanes(b, pairs - start, *choice) for choice in choices]


def _neighbours(b: Builder, start: int, pairs: int, head: Row, cos: Row, sin: Row) -> Row:
    """The same for interleaved pairs."""
    cosines, sines = (_lanes_from(b, table, start // 2) for table in (cos, sin))
    return [
        b.vdelta(head[start // _LANES], b.splat(_WORD, "uint8")),  # It swaps neighbouring words.
        b.interleave(cosines, cosines, _WORD)[0],
        b.interleave(b.vxor(sines, b.splat(SIGN, "uint32")), sines, _WORD)[0],
    ]
