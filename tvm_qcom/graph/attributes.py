"""The typed attributes of the ops. ``ops.OPS`` says which class each op has.

Read them with ``node.attrs_as(Conv2dAttrs).strides``. Code that serves several ops asks for a base
class, such as ``WindowAttrs``. Integer and string fields are part of the workload names in tuning
logs, so a new field of an existing op needs a row in ``tuning_log.workload``.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tvm_qcom.graph.block_weights import BlockWeights
from tvm_qcom.graph.formulas import Formula, Interpolation

Bounds = tuple[float, float]
Pair = tuple[int, int]
Rounding = Literal["twice", "once", "up"]
"""How a fixed-point multiplication rounds: see ``fixed_point``."""
Scaling = Rounding | Literal["short", "double"]
"""How a product's sums are scaled. LiteRT has two further ways for 16-bit data: "short" rounds the
mantissa to 15 bits and halves up, and "double" multiplies in float64, and rounds as "once"."""
Activation = tuple[str, float, float]
"""A function that ``cells`` knows, with its alpha and beta."""
RowGuard = Literal["none", "masked", "nan"]
"""Which rows of a softmax give zeros in place of NaNs: none, those that are all -inf, or all."""


@dataclass(frozen=True, kw_only=True)
class Attrs:
    """The base of all attributes, and the class of the ops that have none."""


@dataclass(frozen=True, kw_only=True)
class ClampAttrs(Attrs):
    clamp: Bounds | None = None
    """The least and the greatest result, in the output's stored values."""


@dataclass(frozen=True, kw_only=True)
class RoundingAttrs(Attrs):
    rounding: Rounding = "twice"


@dataclass(frozen=True, kw_only=True)
class RescaleAttrs(ClampAttrs, RoundingAttrs):
    """Of an op that scales its integer results to the output's ``quant``, and clamps them."""


@dataclass(frozen=True, kw_only=True)
class WindowAttrs(ClampAttrs):
    """Of an op that slides a window over the height and width of an image."""

    strides: Pair
    padding: tuple[int, int, int, int]
    """Top, left, bottom and right. For a transposed convolution, it is what is cropped."""


@dataclass(frozen=True, kw_only=True)
class Conv2dAttrs(WindowAttrs, RescaleAttrs):
    dilation: Pair
    groups: int
    """A depthwise convolution has as many groups as its input has channels."""


@dataclass(frozen=True, kw_only=True)
class Conv2dTransposeAttrs(WindowAttrs, RescaleAttrs):
    pass


@dataclass(frozen=True, kw_only=True)
class PoolAttrs(WindowAttrs):
    window: Pair


@dataclass(frozen=True, kw_only=True)
class AvgPoolAttrs(PoolAttrs):
    count_padding: bool = False
    """Whether the divisor is the whole window, and not only its part inside the image."""


@dataclass(frozen=True, kw_only=True)
class MatmulAttrs(RoundingAttrs):
    transpose_b: bool = False
    """Whether the second operand is ``[..., N, K]``."""


@dataclass(frozen=True, kw_only=True)
class BlockAttrs(Attrs):
    weights: BlockWeights


@dataclass(frozen=True, kw_only=True)
class BlockDenseAttrs(BlockAttrs):
    rounds_input: bool = False
    """Whether a schedule may round the input to int8, with a scale for each 32 values."""


@dataclass(frozen=True, kw_only=True)
class FunctionAttrs(Attrs):
    fn: str
    """Which of the op's functions it computes. ``OpDef.functions`` lists them."""


@dataclass(frozen=True, kw_only=True)
class UnaryAttrs(FunctionAttrs):
    alpha: float = 1.0
    """The factor for negative values in ``leaky_relu`` and ``elu``."""


@dataclass(frozen=True, kw_only=True)
class QuantizeAttrs(Attrs):
    ties: Literal["away", "even"] = "away"


@dataclass(frozen=True, kw_only=True)
class TableAttrs(Attrs):
    formula: Formula | None = field(default=None, repr=False)
    """For a table from 16 bits to 16 bits: what gives the same entries, if that is known."""


@dataclass(frozen=True, kw_only=True)
class PlanesAttrs(Attrs):
    """The output's rows are *runs* of the padded image's rows. Each run is there for each plane."""

    planes: tuple[int, ...]
    """(0,), (1,) or (0, 1)."""
    top: int
    left: int
    """The padding, which holds the zero point. The output's shape says where the image ends."""
    run: int
    """The rows in a run."""
    step: int
    """From the first row of one run to that of the next."""


@dataclass(frozen=True, kw_only=True)
class JoinAttrs(ClampAttrs):
    shifts: tuple[int, ...]
    """The left shift of each term. An operand with several terms has their rows in turns."""
    scaling: Scaling | None
    """None if the totals are stored as they are."""
    is_long: bool
    """Whether a total can leave int32."""


@dataclass(frozen=True, kw_only=True)
class TableSoftmaxAttrs(Attrs):
    powers: Interpolation = field(repr=False)
    """The exponential, up to 0, in Q15."""
    inverses: Interpolation = field(repr=False)
    """The reciprocal from 1 to 2, in Q15."""
    positions_per_level: float
    """How far one level of the input moves in the table of ``powers``."""


@dataclass(frozen=True, kw_only=True)
class SoftmaxAttrs(Attrs):
    beta: float = 1.0
    """The inputs are multiplied by it."""
    zero_masked_rows: bool = False
    """Whether a row that is all -inf gives zeros, as in PyTorch's attention, and not NaN."""


@dataclass(frozen=True, kw_only=True)
class AttentionAttrs(Attrs):
    scale: float
    """The products of queries and keys are multiplied by it."""
    softcap: float | None = None
    """A scaled product ``x`` becomes ``softcap * tanh(x / softcap)``, before it gets the mask."""
    causal: bool = False
    transposed_keys: bool = False
    """Whether the keys' last axis counts their positions, and not their channels."""
    guard: RowGuard = "none"
    replace_below: float | None = None
    """A mask's values up to this take the place of their scores, and are not added to them."""
    approximate: bool = False
    """Whether a schedule may multiply 16-bit operands, because the result is rounded anyway."""


@dataclass(frozen=True, kw_only=True)
class RotateAttrs(Attrs):
    interleaved: bool
    """Whether a pair is two neighbours, and not one channel from each half of those that turn."""


@dataclass(frozen=True, kw_only=True)
class NormAttrs(Attrs):
    epsilon: float
    """It is added under the square root."""


@dataclass(frozen=True, kw_only=True)
class RmsNormAttrs(NormAttrs):
    floor: float = 0.0
    """The least value under the square root. L2 norms avoid a division by zero that way."""


@dataclass(frozen=True, kw_only=True)
class AlongAxesAttrs(Attrs, abc.ABC):
    """Of an op that can work along any axes, and names them here."""

    @abc.abstractmethod
    def permuted(self, order: Sequence[int]) -> "AlongAxesAttrs":
        """The attributes for the same work on an input whose axis ``i`` was ``order[i]``."""


@dataclass(frozen=True, kw_only=True)
class AxisAttrs(AlongAxesAttrs):
    axis: int
    """It may count from the end."""

    def permuted(self, order: Sequence[int]) -> "AxisAttrs":
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True, kw_only=True)
class ArgReduceAttrs(AxisAttrs, FunctionAttrs):
    pass


@dataclass(frozen=True, kw_only=True)
class TopKAttrs(AxisAttrs):
    """The output's size along the axis says how many places are wanted."""

    largest: bool = True
    """Whether the largest values come first, or the smallest."""


@dataclass(frozen=True, kw_only=True)
class ScanAttrs(AxisAttrs, FunctionAttrs):
    exclusive: bool = False
    """Whether a result leaves out the value at its own place."""
    reverse: bool = False
    """Whether it starts at the end of the axis."""


@dataclass(frozen=True, kw_only=True)
class SuppressAttrs(Attrs):
    count: int
    """The most boxes that are kept of one class of one image."""
    any_corners: bool
    """Whether a box is any two opposite corners, and not its low one and then its high one."""
    limits_scores: bool
    """Whether the second limit counts."""


@dataclass(frozen=True, kw_only=True)
class UpdateAttrs(AxisAttrs):
    clamps_position: bool = False
    """Whether rows that would leave the table are moved back into it, and do not fail the run."""


@dataclass(frozen=True, kw_only=True)
class ReduceAttrs(AlongAxesAttrs, FunctionAttrs):
    axes: tuple[int, ...]
    """Sorted, and counted from the start. The output either keeps them with size 1 or has none."""

    def permuted(self, order: Sequence[int]) -> "ReduceAttrs":
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


@dataclass(frozen=True, kw_only=True)
class PadAttrs(AlongAxesAttrs):
    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float
    """A stored value, so an integer for an integer tensor."""

    def permuted(self, order: Sequence[int]) -> "PadAttrs":
        return replace(self, before=_pick(self.before, order), after=_pick(self.after, order))


@dataclass(frozen=True, kw_only=True)
class SliceAttrs(AlongAxesAttrs):
    begin: tuple[int, ...]
    strides: tuple[int, ...]
    """They may be negative. The output's shape says where the slice ends."""

    def permuted(self, order: Sequence[int]) -> "SliceAttrs":
        return replace(self, begin=_pick(self.begin, order), strides=_pick(self.strides, order))


@dataclass(frozen=True, kw_only=True)
class TransposeAttrs(Attrs):
    perm: tuple[int, ...]
    """Axis ``i`` of the output is axis ``perm[i]`` of the input."""


@dataclass(frozen=True, kw_only=True)
class ResizeAttrs(Attrs):
    method: Literal["nearest", "bilinear"]
    align_corners: bool = False
    half_pixel: bool = False


@dataclass(frozen=True, kw_only=True)
class GridSampleAttrs(Attrs):
    method: Literal["nearest", "linear", "cubic"]
    padding: Literal["zeros", "border", "reflection"]
    """What lies outside the image."""
    align_corners: bool
    """Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges."""


@dataclass(frozen=True, kw_only=True)
class RoiAlignAttrs(Attrs):
    mode: Literal["average", "max", "max_corner"]
    """How a bin joins its samples. The last is ONNX's maximum: of each pixel times its weight."""
    samples: int
    """Those of a bin along each axis. With 0, it has one for each pixel of its length."""
    scale: float
    shift: float
    """A box's edge lies at ``edge * scale - shift`` pixels."""
    at_least_one_pixel: bool
    """Whether a smaller box is made that large."""


@dataclass(frozen=True, kw_only=True)
class ScatterAttrs(Attrs):
    reduction: Literal["update", "add", "mul", "max", "min"]
    """How the value at a place is combined with a new one."""


@dataclass(frozen=True, kw_only=True)
class FrameAttrs(Attrs):
    format: Literal["nv12", "nv21", "rgb", "rgba"]
    bgr: bool
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    """Each of the output's channels stores ``pixel * gain + offset``, rounded."""
    signed: bool
    """Whether that is clamped as int8 or as uint8. A fused op may change the output's own type."""


@dataclass(frozen=True, kw_only=True)
class RecurrentAttrs(Attrs):
    cell: str
    """One of ``cells.CELLS``."""
    activations: tuple[Activation, ...]
    """Of the gates, then of the update, then of an LSTM's cell. A plain RNN has only one."""
    limit: float | None = None
    """The greatest magnitude that a gate's activation is given."""
    has_peepholes: bool = False
    couples_gates: bool = False
    """Whether an LSTM forgets as much as it takes in, and so needs no forget gate."""


@dataclass(frozen=True, kw_only=True)
class CheckAttrs(Attrs):
    low: float
    high: float
    """The least and the greatest stored value that pass. A NaN never does."""
    message: str
    """The error's text. It names the model's op, and says what was wrong."""


@dataclass(frozen=True, kw_only=True)
class TirAttrs(Attrs):
    func: Any = field(repr=False)
    """A PrimFunc whose parameters are the node's inputs, then its outputs."""


@dataclass(frozen=True, kw_only=True)
class UnsupportedAttrs(Attrs):
    reason: str | None
    """Why it cannot run. None for an op that only follows another that cannot."""


def _pick(values: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)
