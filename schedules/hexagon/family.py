"""The base of the Hexagon families, and the questions that a family is asked before it lowers.

Each node gets its family once. From then on, whatever depends on that family is a method here, so
neither the passes nor other families need to know which family it is. In the order of asking:

``rewrite``      before any fusion: should the node become other nodes?
``absorb``       can it take in the op that reads its output?
``fit_output``   after fusion: should it store its output differently, for these readers?
``band_role``    before lowering: can it be run a band of rows at a time?
``destination``  while its producer is being lowered: where would it copy this input to?
``takes_view``   while a slice or a transpose is being lowered: can it do without that copy?

The first three give their answers as nodes, whose ``fusion`` holds the decision.
"""

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tvm_qcom.graph import Node, Tensor
from tvm_qcom.schedules.family import Family, KnobsT
from tvm_qcom.schedules.hexagon.layout import Padded
from tvm_qcom.schedules.hexagon.views import View
from tvm_qcom.schedules.program import Buffer

if TYPE_CHECKING:
    from tvm_qcom.schedules.hexagon.program import HexagonProgram


class BandRole(enum.Enum):
    """The part that a node can play in a chain of ``bands``."""

    POINTWISE = enum.auto()
    """Each output row needs only the same row of its inputs."""
    DEPTHWISE = enum.auto()
    """The chain's middle. It slides a window, and one kernel serves any padding above the image."""


class Destination(NamedTuple):
    """A place in a larger buffer where a reader wants its input, such as its part of a concat."""

    buffer: Buffer
    row_offsets: np.ndarray
    """The byte at which each row starts."""
    pixel_bytes: int
    """From one pixel to the next."""
    owns_pixels: bool
    """Whether all of those bytes may be written. If not, other data follows the channels."""


class HexagonFamily(Family[KnobsT, "HexagonProgram"]):
    """By default a family takes its nodes as they are, and fuses nothing."""

    def rewrite(self, node: Node) -> list[Node] | None:
        """Nodes that give the same output faster. Each is assigned a family of its own."""
        return None

    def absorb(self, node: Node, reader: Node) -> Node | None:
        """One node, for this family, that also does the work of its output's only reader."""
        return None

    def fit_output(self, node: Node, readers: Sequence[Node], is_model_output: bool) -> Node:
        """The node, with any decision about the layout of its output."""
        return node

    def band_role(self, node: Node) -> BandRole | None:
        """What the node can be in a chain, if ``lower`` takes any band of its rows too."""
        return None

    def destination(
        self, node: Node, tensor: Tensor, layout: Padded, program: "HexagonProgram"
    ) -> Destination | None:
        """Where the node would copy an input to, if that arrived in the given layout.

        The input's producer may write it there in the first place. ``program.placed`` then tells
        ``lower`` that no copy is needed.
        """
        return None

    def takes_view(self, node: Node, tensor: Tensor, view: View, program: "HexagonProgram") -> bool:
        """Whether ``lower`` reads an input as it is, if ``program.layout`` gives this for it."""
        return False


AnyHexagonFamily = HexagonFamily[Any]
