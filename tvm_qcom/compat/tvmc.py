"""``tvm.driver.tvmc.transform``, with which the Adreno tutorial asks for half precision."""

import sys
from collections.abc import Mapping
from typing import Any

from tvm_qcom.compat.modules import uncovered
from tvm_qcom.compat.relay.transform import ToMixedPrecision

__all__ = ["apply_graph_transforms"]
__getattr__ = uncovered(__name__)
__path__: list[str] = []  # This module is its own parent package.

transform = sys.modules[__name__]


def apply_graph_transforms(mod: Any, args: Mapping[str, Any] | None) -> Any:
    """Of ``args``, only the precision matters: the build chooses layouts."""
    if not args or not args.get("mixed_precision"):
        return mod
    dtype = args.get("mixed_precision_calculation_type") or "float16"
    return mod if dtype == "float32" else ToMixedPrecision(dtype)(mod)
