"""The values of an ONNX model's tensors, as ONNX Runtime computes them with no op fused."""

from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np
import onnx

from tvm_qcom.compiler.frontend.onnx.padding.rows import marker
from tvm_qcom.graph.rewrite import needed_nodes
from tvm_qcom.tools.verify.block_products import make_block_products_exact
from tvm_qcom.tools.verify.exact_sums import graphs_in, make_products_unsigned
from tvm_qcom.tools.verify.oracle import (
    Answers,
    Arrays,
    Question,
    RefusedInputError,
    check_names,
    library,
)
from tvm_qcom.tools.verify.transforms import widen_transforms

_NAME = "ONNX Runtime"
_FATAL_ONLY = 4  # It would print errors, with the names in them unescaped, as well as raise them.


def consult(question: Question) -> Answers:
    runtime, model = library("onnxruntime", "onnxruntime"), onnx.load(question.path, "protobuf")
    graph = model.graph
    state = {each.input: each.initial for each in question.states}
    inputs = {**question.calls[0], **state}
    made = {name for node in graph.node for name in node.output}
    sources = {tensor.name for tensor in (*graph.input, *graph.initializer)}
    check_names(question.path, [*inputs, *question.outputs], made | sources)
    wanted = [name for name in question.wanted if name in made | sources and name not in inputs]
    _cut(graph, inputs, wanted)
    _declare_inputs(graph, inputs)
    model.ir_version = max(model.ir_version, 4)  # Before it, every initializer was an input too.
    make_products_unsigned(model)
    make_block_products_exact(model)
    widen_transforms(model)
    given = {name: f"{name}:given" for name in question.imposed_names}
    for node in (node for each in graphs_in(graph) for node in each.node):
        node.input[:] = [given.get(name, name) for name in node.input]
    _declare_inputs(graph, {given[name]: question.imposed[0][name] for name in given})

    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = _FATAL_ONLY
    providers = ["CPUExecutionProvider"]
    session = runtime.InferenceSession(model.SerializeToString(), settings, providers)
    results: list[Arrays] = []
    padded: dict[str, np.ndarray] = {}
    for number, call in enumerate(question.calls):
        imposed = question.imposed[number] if given else {}
        fed = {**call, **state, **{given[name]: array for name, array in imposed.items()}}
        try:
            values = dict(zip(wanted, session.run(wanted, fed), strict=True))
        except Exception as error:  # Its errors have no base class of their own.
            raise RefusedInputError(_NAME, str(error).strip()) from error
        lengthened = _padded(values, question.shapes)
        padded |= lengthened
        results.append({**call, **state, **values, **lengthened})
        read = {**results[-1], **imposed}
        state = {each.input: read[each.output] for each in question.states}
    return Answers(_NAME, results, steps=1, padded=padded.keys())


def _padded(values: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Those of the values that lack some rows along one axis, filled up as our importer does."""
    found = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray) and len(shape := shapes.get(name, ())) == value.ndim:
            missing = np.subtract(shape, value.shape)
            if np.count_nonzero(missing) == 1 and missing.max() > 0:
                widths = [(0, count) for count in missing]
                found[name] = np.pad(value, widths, constant_values=marker(value.dtype.name))
    return found


def _cut(graph: onnx.GraphProto, inputs: Iterable[str], outputs: Sequence[str]) -> None:
    """Keep only what computes the outputs from the inputs, which are left to be declared."""
    links = [SimpleNamespace(inputs=_reads(n), outputs=n.output, node=n) for n in graph.node]
    kept = [link.node for link in needed_nodes(links, outputs, inputs)]
    for node in kept:  # An op that has several outputs may still make one of the inputs.
        node.output[:] = [f"{name}:unused" if name in inputs else name for name in node.output]
    graph.ClearField("node")
    graph.ClearField("input")
    graph.ClearField("output")
    graph.ClearField("value_info")
    graph.node.extend(kept)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


def _declare_inputs(graph: onnx.GraphProto, arrays: Arrays) -> None:
    for name, array in arrays.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))


def _reads(node: onnx.NodeProto) -> list[str]:
    """An ONNX node's inputs, and what the graphs among its attributes read."""
    inner = (child for attribute in node.attribute for child in attribute.g.node)
    return [*node.input, *(name for child in inner for name in _reads(child))]
