"""``relay.testing``: the helpers that tests of single ops use, and none of its networks."""

import math
import sys

import numpy as np

from tvm_qcom.compat.modules import uncovered
from tvm_qcom.errors import InputError

__all__ = ["Xavier"]
__getattr__ = uncovered(__name__)
__path__: list[str] = []  # For `import tvm.relay.testing.init`.

init = sys.modules[__name__]

_FILLS = {"bias": 0, "beta": 0, "mean": 0, "gamma": 1, "var": 1}


class Xavier:
    """Fills an array by the end of its name: weights with noise, and others with 0 or 1."""

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        if rnd_type != "uniform" or factor_type not in ("avg", "in", "out"):
            raise InputError("Xavier's noise is 'uniform', and its factor 'avg', 'in' or 'out'.")
        self._factor_type, self._magnitude = factor_type, magnitude

    def __call__(self, desc: str, arr: np.ndarray) -> None:
        if desc.endswith("weight"):
            outputs, inputs, *window = arr.shape
            channels = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}
            bound = math.sqrt(self._magnitude / channels[self._factor_type] / math.prod(window))
            arr[:] = np.random.uniform(-bound, bound, arr.shape)
        elif fills := [fill for end, fill in _FILLS.items() if desc.endswith(end)]:
            arr[:] = fills[0]
        else:
            raise InputError(f"{desc!r} must end in weight or in one of {', '.join(_FILLS)}.")
