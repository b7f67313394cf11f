"""The converter for each ONNX op, by its domain."""

from tvm_qcom.compiler.frontend import limits
from tvm_qcom.compiler.frontend.onnx import (
    attention,
    constants,
    elementwise,
    fused,
    indexing,
    movement,
    nbits,
    normalizations,
    products,
    quantized,
    recurrent,
    reductions,
    regions,
    resize,
    sequences,
    spatial,
    spectra,
    suppression,
)
from tvm_qcom.compiler.frontend.onnx.op import NEWEST_OPSET, Converter, Op
from tvm_qcom.graph import Tensor

STANDARD_DOMAINS = ("", "ai.onnx")
STANDARD = {
    **constants.CONVERTERS,
    **elementwise.CONVERTERS,
    **indexing.CONVERTERS,
    **movement.CONVERTERS,
    **normalizations.CONVERTERS,
    **products.CONVERTERS,
    **quantized.CONVERTERS,
    **recurrent.CONVERTERS,
    **reductions.CONVERTERS,
    **regions.CONVERTERS,
    **resize.CONVERTERS,
    **sequences.CONVERTERS,
    **spatial.CONVERTERS,
    **spectra.CONVERTERS,
    **suppression.CONVERTERS,
}
MICROSOFT = {
    **attention.CONVERTERS,
    **fused.CONVERTERS,
    **nbits.CONVERTERS,
    **quantized.MICROSOFT_CONVERTERS,
    # ONNX Runtime had these before they became standard.
    **{name: STANDARD[name] for name in ("GatherND", "GridSample", "Trilu")},
}
_TAKE_ANY_TYPE = ("DequantizeLinear", "GatherBlockQuantized", "Identity", "Shape", "Size")


def converter_for(domain: str, op: Op) -> Converter:
    """Raises NotImplementedError if there is none for the op, for its version or for its types."""
    table = MICROSOFT if domain == "com.microsoft" else STANDARD
    if op.type not in table or domain not in (*STANDARD_DOMAINS, "com.microsoft"):
        raise NotImplementedError("there is no converter for it")
    if op.schema and op.schema.since_version > NEWEST_OPSET:
        raise NotImplementedError(
            f"it changed in opset {op.schema.since_version}: export with {NEWEST_OPSET} or less"
        )
    for x in op.inputs.given:
        if isinstance(x, Tensor) and x.dtype not in limits.DTYPES and op.type not in _TAKE_ANY_TYPE:
            raise NotImplementedError(f"devices have no type {x.dtype}")
    return table[op.type]
