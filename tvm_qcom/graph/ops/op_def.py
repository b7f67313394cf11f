"""What the table says about each op."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_qcom.graph.attributes import Attrs
from tvm_qcom.graph.definitions.scope import Stage
from tvm_qcom.graph.ir import Node
from tvm_qcom.graph.traits import Access, Values

_SELECTORS = ("boxes", "condition", "grid", "images", "indices", "position", "table")


@dataclass(frozen=True)
class OpDef:
    """All that is known about an op. No trait has a default, so none can be forgotten."""

    name: str
    operands: tuple[str, ...] | None
    """The names of its inputs, or None if it takes any number."""
    attrs: type[Attrs]
    define: Callable[..., Stage] | None
    """Its meaning in TE, as a function of a ``Scope`` and the inputs."""
    fits: Callable[[Node], bool]
    """Whether a node's shapes are right."""
    macs: Callable[[Node], int] | None
    """Counts its multiply-accumulates. None for an op that sums no products."""
    access: Access
    values: Values
    functions: Collection[str] = ()
    """The values of ``fn``, if it has ``FunctionAttrs``."""

    @property
    def is_product(self) -> bool:
        """Whether it sums the products of its first two inputs."""
        return self.macs is not None and self.access in (Access.IMAGE, Access.MATRIX)

    @property
    def has_bias(self) -> bool:
        """Whether its third input is added to those sums."""
        return self.is_product and "bias" in (self.operands or ())

    @property
    def selectors(self) -> list[int]:
        """The places of the inputs that only say which value to take. The others are its data."""
        names = enumerate(self.operands or ())
        return [index for index, name in names if name in _SELECTORS]

    @property
    def is_elementwise(self) -> bool:
        return self.access in (Access.MAP, Access.ZIP)

    @property
    def keeps_values(self) -> bool:
        """Whether its results need no rounding to the ``quant`` of its data."""
        return self.values in (Values.MOVED, Values.PICKED)

    def make_attrs(self, **values: Any) -> Attrs:
        """Its attributes, with lists as tuples. An unknown or missing one raises TypeError."""
        return self.attrs(**{name: _frozen(value) for name, value in values.items()})


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value
