"""A few rare operators go through TVM's own TFLite importer, one at a time.

That importer ignores what it does not know, so it gets only the forms in ``FORMS``, each of which
a test compares with LiteRT. It reads the flatbuffer, so it is shown views of the tensors as they
are here: with their actual shapes, and with constants folded.
"""

from typing import Any, NamedTuple

import numpy as np
import tflite

from tvm_qcom.compiler.frontend.tflite.file import integers
from tvm_qcom.compiler.frontend.tflite.op import Op, converts
from tvm_qcom.compiler.frontend.unsupported import reason_for
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Tensor


class Form(NamedTuple):
    """The types of the output, the options that may be set, and how many inputs there may be."""

    dtypes: tuple[str, ...]
    options: tuple[str, ...]
    most_inputs: int


_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
FORMS = {
    "BITWISE_XOR": Form(_INTEGERS, (), most_inputs=2),
    "HASHTABLE_LOOKUP": Form(("float32", "int32"), (), most_inputs=3),
}


class _TensorView:
    """A tensor table of the schema, which is also its own buffer."""

    def __init__(self, index: int, tensor: Tensor) -> None:
        data = np.zeros(0) if tensor.data is None else tensor.data
        raw = np.frombuffer(data.tobytes(), np.uint8)
        self.Name, self.Buffer = lambda: str(index).encode(), lambda: self
        self.Type = lambda: getattr(tflite.TensorType, tensor.dtype.upper())
        self.Shape, self.ShapeLength = tensor.shape.__getitem__, tensor.shape.__len__
        self.ShapeAsNumpy = lambda: np.array(tensor.shape, np.int32)
        self.DataAsNumpy, self.DataLength = lambda: raw if raw.size else 0, lambda: raw.size
        self.Quantization = self.Sparsity = lambda: None


class _ModelView:
    """The model, and the subgraph that holds the operator."""

    def __init__(self, model: Any, tensors: dict[int, Tensor]) -> None:
        self._model = model
        self.Tensors = lambda index: _TensorView(index, tensors[index])
        self.Buffers = lambda key: key if isinstance(key, _TensorView) else model.Buffers(key)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


@converts(*FORMS)
def _convert(op: Op) -> list[Tensor]:
    from tvm.relax.frontend.tflite.tflite_frontend import ExprTable, OperatorConverter

    from tvm_qcom.compiler.frontend.relax import apply_relax

    form = FORMS[op.kind]
    if op.out.dtype not in form.dtypes:
        raise NotImplementedError(f"it gives {op.out.dtype} values")
    if len(op.inputs) > form.most_inputs:
        raise NotImplementedError(f"it has {len(op.inputs)} inputs")
    op.accept_options(*form.options)  # TVM's converter reads them from the file.
    inputs = [x and op.relabel(x, None) for x in map(op.optional, range(len(op.inputs)))]
    places = integers(op.table, "Inputs")
    tensors = {place: x for place, x in zip(places, inputs, strict=True) if x}
    tensors |= zip(integers(op.table, "Outputs"), op.declared, strict=True)
    view = _ModelView(op.model.file.model, tensors)

    def make(builder: Any, *values: Any) -> Any:
        table = ExprTable()
        for index, value, tensor in zip(places, values, inputs, strict=True):
            if tensor and (tensor.data is None or index == places[0]):
                table.set_expr(str(index), value)
        return OperatorConverter(view, view, table, builder).convert_map[op.kind](op=op.table)

    try:
        return apply_relax(op, make, inputs)[: len(op.declared)]
    except InputError:
        raise
    except Exception as error:  # TVM's importer refuses with any type, assertions included.
        lacks_data = "bytes-like" in str(error)
        reason = "one of its inputs is not known until the model runs" if lacks_data else ""
        raise NotImplementedError(reason or reason_for(error) or "TVM refuses it") from error
