"""Running sums and products."""

from tvm_qcom.graph import Tensor
from tvm_qcom.graph.builder import Builder, axis_of


def scan(
    b: Builder, fn: str, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """A "cumsum" or a "cumprod". Narrow types are computed in 32 bits, and integers wrap around."""
    if x.dtype == "bool":
        raise NotImplementedError("it does arithmetic on booleans")
    wide = b.relabel(x, None)
    if x.itemsize < 4:
        wide = b.cast(wide, "float32" if x.is_float else "int32")
    attrs = {"fn": fn, "axis": axis_of(x, axis), "exclusive": exclusive, "reverse": reverse}
    return b.cast(b.emit("scan", [wide], b.tensor(x.shape, wide.dtype), **attrs), x.dtype)
