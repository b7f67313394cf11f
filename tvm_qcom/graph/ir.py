"""Tensors, nodes and graphs. Shapes are static and row-major; images are NHWC.

``ops`` has the table of the ops that a node can be.
"""

import enum
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from tvm_qcom.graph.attributes import Attrs, Bounds, ClampAttrs, FunctionAttrs, JoinAttrs, Pair

if TYPE_CHECKING:
    from tvm_qcom.graph.ops.op_def import OpDef

SomeAttrs = TypeVar("SomeAttrs", bound=Attrs)


@dataclass(frozen=True)
class Quant:
    """``real = scale * (stored - zero_point)``, for the tensor or for each index of ``axis``."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


class Levels(NamedTuple):
    """Floats that are ``scale * (byte - zero_point)``, for unsigned bytes.

    Several scales run along one axis, which is not recorded.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]

    @classmethod
    def of(cls, stored: "Tensor") -> "Levels | None":
        """Those of a tensor's dequantized values, if it has 8 bits."""
        if not stored.is_8_bit:
            return None
        zero_points = stored.zero_points - np.iinfo(stored.dtype).min
        return cls(tuple(stored.scales.tolist()), tuple(zero_points.tolist()))


@dataclass(eq=False)
class Tensor:
    """A value in a graph, compared by identity. ``data`` makes it a constant."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    quant: Quant | None = None
    data: np.ndarray | None = field(default=None, repr=False)
    levels: Levels | None = field(default=None, repr=False)
    """Set on floats that were dequantized from 8 bits, so that a backend may store them as bytes.
    For a constant it is only a hint, since a pass may have changed the data since."""
    example: int | None = field(default=None, repr=False)
    """Set on an integer input for which the model would refuse noise: a value that it takes."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_8_bit(self) -> bool:
        return self.dtype in ("int8", "uint8")

    @property
    def is_16_bit(self) -> bool:
        return self.dtype in ("int16", "uint16")

    @property
    def channel_axis(self) -> int | None:
        """The axis that has a scale for each index, if one does."""
        return self.quant.axis if self.quant else None

    @property
    def scales(self) -> np.ndarray:
        """One scale, or one for each channel."""
        return np.array(self.quant.scales if self.quant else (1.0,))

    @property
    def zero_points(self) -> np.ndarray:
        """One zero point, or one for each channel."""
        return np.array(self.quant.zero_points if self.quant else (0,), np.int64)

    @property
    def scale(self) -> float:
        """The scale of a tensor that has only one."""
        return self.quant.scales[0] if self.quant else 1.0

    @property
    def zero_point(self) -> int:
        """The zero point of a tensor that has only one."""
        return self.quant.zero_points[0] if self.quant else 0


def rearranged(tensor: Tensor, data: np.ndarray, rows: np.ndarray) -> Tensor:
    """A constant of ``data``, whose row ``i`` has the scale of row ``rows[i]`` of ``tensor``."""
    quant = tensor.quant
    if quant and quant.axis is not None:
        scales = tuple(quant.scales[row] for row in rows)
        quant = Quant(scales, tuple(quant.zero_points[row] for row in rows), quant.axis)
    return constant(tensor.name, data, quant)


def constant(name: str, data: np.ndarray, quant: Quant | None = None) -> Tensor:
    """A tensor that holds ``data``."""
    return Tensor(name, data.shape, data.dtype.name, quant, data)


class Residual(NamedTuple):
    """An add that a convolution has absorbed. The other operand is the node's last input."""

    dtype: str
    quant: Quant | None
    """The type and quant of the add's own operand, which is no longer stored."""
    clamp: Bounds | None
    """The add's."""


@dataclass(frozen=True)
class AbsorbedTable:
    """A table that a convolution has absorbed. It comes before any ``Residual``."""

    dtype: str
    quant: Quant | None
    """The type and quant of the convolution's own result, which is no longer stored."""
    entries: bytes = field(repr=False)


class EpilogueStep(NamedTuple):
    """One elementwise op of a fused chain: ``fn(*args, *numbers)``.

    An arg is the index of one of the node's inputs, or is negative and counts back through the
    earlier results. All values are floats, those that stand for stored integers and booleans too.
    """

    fn: str
    args: tuple[int, ...]
    numbers: tuple[float, ...] = ()


class Arithmetic(enum.Enum):
    """The ways in which Hexagon computes with floats, the fastest first."""

    QFLOAT = enum.auto()
    """The hardware's own. It is right only for finite operands whose results stay in range."""
    SPECIALS = enum.auto()
    """The same, with IEEE's rules for infinities and NaNs."""
    IEEE = enum.auto()
    """With IEEE's rounding as well."""


class FloatPlan(NamedTuple):
    """How a float node runs on Hexagon."""

    arithmetic: Arithmetic = Arithmetic.SPECIALS
    overflow: str | None = None
    """The error for a float16 result that is out of range, if one can be."""
    is_gate: bool = False
    """Whether it is a gate's product, whose readers only take it rounded to 8 bits."""


class FloatNeeds(NamedTuple):
    """What a float node needs on Adreno. The first three matter only with precision="fp16"."""

    float32_operands: bool = False
    """Its weights, and any image that it makes of an operand, are float32."""
    float32_sums: bool = False
    float32_result: bool = False
    exact_sums: bool = False
    """It adds up the products themselves, so that a sum of integers is an integer."""
    exact_division: bool = False
    """Its quotients and roots are rounded as IEEE's are."""
    exact_nans: bool = False
    """The model tests its result for NaN, so a NaN must reach only the elements that read it."""


class Agreement(NamedTuple):
    """How all the nodes that share some weights pack them: as their leader does."""

    family: str
    knobs: object
    dtype: str
    """The type in which the leader holds the weights."""


class SharedWeights(NamedTuple):
    """Weights that other entries, or a lookup, use too. See ``schedules.sharing``."""

    key: str
    """It is equal for equal weights."""
    agreement: Agreement | None = None
    """None if each node's own choice already gives the same packing."""
    is_tied: bool = False
    """Whether a lookup is to read them, so that the family should say where each one lies."""


@dataclass(frozen=True, eq=False)
class PackedTable:
    """A lookup's table, inside the packed weights of a product. See ``schedules.tying``.

    ``data`` and ``layout`` are those of the product's buffer. Counted in items of ``dtype``, the
    table's item [i, j] is at ``rows[i] + columns[j]``. It stands for ``(item - zero_point) *
    scale``, and both of those broadcast to the table's shape.
    """

    data: np.ndarray = field(repr=False)
    layout: object = field(repr=False)
    dtype: str
    rows: np.ndarray = field(repr=False)
    columns: np.ndarray = field(repr=False)
    zero_points: np.ndarray = field(repr=False)
    scales: np.ndarray = field(repr=False)

    def items(self) -> np.ndarray:
        stored = self.data.reshape(-1).view(self.dtype)
        return np.stack([stored[row + self.columns] for row in self.rows])

    def transposed(self) -> "PackedTable":
        zero_points, scales = self.zero_points.T, self.scales.T
        return replace(
            self, rows=self.columns, columns=self.rows, zero_points=zero_points, scales=scales
        )

    def as_stored(self) -> "PackedTable":
        """The table whose values are the items themselves."""
        return replace(self, zero_points=np.zeros((1, 1)), scales=np.ones((1, 1)))


class UnitChoice(NamedTuple):
    """Where a node runs, on a Hexagon whose matrix unit is in use."""

    in_sheets: bool
    """Whether it works in that unit's layout by default. A product is then on the unit."""
    is_tuned: bool
    """Whether a tuning log may move it to the other unit."""


@dataclass(frozen=True)
class Fusion:
    """What a backend's rewrites have decided for a node, beyond what its op says."""

    absorbed_table: AbsorbedTable | None = None
    """Hexagon: a function of one 8-bit value that follows the convolution."""
    residual: Residual | None = None
    """Hexagon: an add that follows the convolution."""
    pool: Pair | None = None
    """Hexagon: the window, and stride, of a max pool that follows the convolution."""
    join: JoinAttrs | None = None
    """Hexagon: the ``join_sums`` that follows the convolution, whose bias it has taken."""
    tight: bool = False
    """Hexagon: the convolution writes its output with no padding between pixels."""
    unit: UnitChoice | None = None
    """Hexagon: None for a node that the matrix unit has nothing to do with."""
    fast_rounding: bool = False
    """Hexagon: a product on the matrix unit may be a level off. It is set before the rewrites."""
    floats: FloatPlan = FloatPlan()  # noqa: RUF009 (it is a tuple)
    """Hexagon: the arithmetic of a float op."""
    epilogue: tuple[EpilogueStep, ...] | None = None
    """Adreno: the steps that each result passes before it is stored, bias and clamp included."""
    depthwise: "Node | None" = None
    """Adreno: a depthwise convolution that this 1x1 convolution first applies to its input."""
    needs: FloatNeeds = FloatNeeds()  # noqa: RUF009 (it is a tuple)
    """Adreno: where a float op must give up speed to be right."""
    macs: int | None = None
    """The multiply-accumulates of the model's op, if a rewrite has changed the shapes."""
    byte_products: int = 1
    """Hexagon: how many products of bytes each of those takes, if the model's op has 16 bits."""
    shared: SharedWeights | None = None
    """Set before the backend's rewrites, which must hand it on with the weights."""
    table: PackedTable | None = None
    """Where a gather finds its table. It is set before the rewrites too."""

    @property
    def is_tied(self) -> bool:
        return bool(self.shared and self.shared.is_tied)

    @property
    def agreement(self) -> Agreement | None:
        """If there is one, the packing of the node's weights must not depend on its size."""
        return self.shared.agreement if self.shared else None


@dataclass(eq=False)
class Node:
    """One op. ``name`` is what the model calls it; ``fused`` names the ops that it has absorbed."""

    op: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attrs: Attrs = field(default_factory=Attrs)
    name: str = ""
    fused: list[str] = field(default_factory=list)
    label: str | None = None
    """The kind of op that a ``tir`` or ``unsupported`` node is in the model, such as "cumsum"."""
    fusion: Fusion = field(default_factory=Fusion)

    def __str__(self) -> str:
        from tvm_qcom.graph.text import format_node

        return format_node(self)

    @property
    def op_def(self) -> "OpDef":
        """The op's entry in the table, which holds its traits."""
        from tvm_qcom.graph.ops import OPS  # The table's definitions import this module.

        return OPS[self.op]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def data_inputs(self) -> list[Tensor]:
        """The inputs that hold values, and not indices, a condition or a table."""
        selectors = self.op_def.selectors
        return [tensor for index, tensor in enumerate(self.inputs) if index not in selectors]

    def attrs_as(self, kind: type[SomeAttrs]) -> SomeAttrs:
        """The attributes, which must be of that class."""
        if not isinstance(self.attrs, kind):
            raise TypeError(f"{self.op} has no {kind.__name__}")
        return self.attrs

    def with_attrs(self, **changes: object) -> "Node":
        """A copy with some attributes changed. One that the op lacks raises TypeError."""
        return replace(self, attrs=replace(self.attrs, **changes))

    @property
    def fn(self) -> str:
        """The function of an op that has several, such as "exp" or "mean"; else the op."""
        return self.attrs.fn if isinstance(self.attrs, FunctionAttrs) else self.op

    @property
    def clamp(self) -> Bounds | None:
        """The bounds of the stored results, if the op has any."""
        return self.attrs.clamp if isinstance(self.attrs, ClampAttrs) else None

    @property
    def macs(self) -> int:
        """The multiply-accumulates that the model's op asks for."""
        if self.fusion.macs is not None:
            return self.fusion.macs
        count = self.op_def.macs
        return count(self) if count else 0


@dataclass(frozen=True, eq=False)
class State:
    """A value that stays on the device from one call to the next.

    To passes and schedules it is one of the graph's inputs and one of its outputs, here by name:
    each call reads what the call before wrote. ``initial`` is None for (quantized) zeros.
    """

    input: str
    output: str
    initial: np.ndarray | None = field(default=None, repr=False)


class Form(enum.Enum):
    """How an importer's graph states its quantization. ``frontend.load`` makes it ``FINAL``."""

    FINAL = enum.auto()
    """Tensors have their ``quant``, and the ops on them are integer ops."""
    SCALES_AT_USES = enum.auto()
    """An integer tensor gets a ``quant`` from a cast, at each use."""
    QDQ = enum.auto()
    """Besides that, float ops between dequantize and quantize nodes stand for integer ops."""
    QDQ_WITH_BIAS_OPS = enum.auto()
    """Besides that, a layer's bias is an add of its own, perhaps behind a transpose."""


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. ``notes`` are remarks for the report."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]
    notes: list[str] = field(default_factory=list)
    states: tuple[State, ...] = ()
    form: Form = Form.FINAL

    def __str__(self) -> str:
        from tvm_qcom.graph.text import format_graph

        return format_graph(self)

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def consumers(self) -> dict[Tensor, list[Node]]:
        """The nodes that read each tensor, once for each time that they name it."""
        found: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in node.inputs:
                found.setdefault(tensor, []).append(node)
        return found

    def sole_consumers(self) -> dict[Tensor, Node]:
        """The reader of each tensor that is read once and is no output, and so may be fused."""
        readers = self.consumers().items()
        return {t: nodes[0] for t, nodes in readers if len(nodes) == 1 and t not in self.outputs}
