"""What the float families have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.family import KnobsT
from tvm_qcom.schedules.hexagon.builder import Builder
from tvm_qcom.schedules.hexagon.family import HexagonFamily
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import Bounds, Floats, lanes
from tvm_qcom.schedules.hexagon.qfloat.ieee import Ieee
from tvm_qcom.schedules.hexagon.qfloat.specials import WithSpecials
from tvm_qcom.schedules.program import Buffer
from tvm_qcom.schedules.sizes import ceil_div, round_up
from tvm_qcom.targets import Target
from tvm_qcom.targets.features import Feature, first_version

FLOATS = ("float32", "float16")


def lacks_qfloat(target: Target) -> str | None:
    """The reason to refuse a float node, if the DSP is too old for them."""
    if Feature.QFLOAT in target.features:
        return None
    first = first_version(Feature.QFLOAT)
    return f"v{target.version} has no vector floats; qfloat came with v{first}"


class FloatFamily(HexagonFamily[KnobsT]):
    """Takes nodes whose tensors are all float32 or all float16."""

    takes_float16: ClassVar[bool] = True
    """If not, its nodes stay in float32 whatever the precision is."""
    tests_for_overflow: ClassVar[bool] = False
    """Whether its float16 kernels can fail the run, as ``FloatPlan.overflow`` asks."""
    sums_in_float16: ClassVar[bool] = False
    """Whether they also add up their products in 16 bits."""

    def applies(self, node: Node) -> bool:
        dtype = node.output.dtype
        return dtype in FLOATS and all(tensor.dtype == dtype for tensor in node.inputs)

    def refusal(self, node: Node, target: Target) -> str | None:
        return lacks_qfloat(target) or self.limit(node)

    def limit(self, node: Node) -> str | None:
        """Why a DSP that has qfloat cannot run the node with this family."""
        return None


@dataclass(frozen=True)
class Prefetch:
    prefetch: bool


class StreamingFamily(FloatFamily[Prefetch]):
    """One whose only choice is whether to prefetch a large input."""

    hardware_knobs = ("prefetch",)

    def candidates(self, node: Node, target: Target) -> Sequence[Prefetch]:
        return [Prefetch(True), Prefetch(False)]


def floats_for(b: Builder, arithmetic: Arithmetic, dtype: str = "float32") -> Floats:
    """The instructions of a kind of arithmetic. Only plain qfloat has any for float16."""
    if arithmetic is Arithmetic.QFLOAT:
        return Floats(b, dtype)
    return Ieee(b) if arithmetic is Arithmetic.IEEE else WithSpecials(b)


def overflow_faults(node: Node, program: HexagonProgram) -> list[Buffer]:
    """The last buffer of a kernel that tests for overflow; none if the node cannot overflow."""
    message = node.fusion.floats.overflow
    return [program.fault(message)] if message else []


def vectors_of(tensor: Tensor) -> int:
    """How many vectors the last axis takes."""
    return ceil_div((1, *tensor.shape)[-1], lanes(tensor.dtype))


def whole(tensor: Tensor) -> Padded:
    """The layout whose last axis is whole vectors."""
    last = tuple(round_up(size, lanes(tensor.dtype)) for size in tensor.shape[-1:])
    return Padded(tensor.shape[:-1] + last)


def clamp_of(node: Node) -> Bounds:
    bounds = node.clamp
    return (float(bounds[0]), float(bounds[1])) if bounds else None
