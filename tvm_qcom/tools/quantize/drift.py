"""How far quantizing moved a model's values, measured with ONNX Runtime."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from tvm_qcom.tools.accuracy.agreement import Figures, Tally
from tvm_qcom.tools.accuracy.dataset import Feed

FATAL_ONLY = 4


class Layer(NamedTuple):
    """``added`` is by how much ``error`` exceeds that of the layer's inputs."""

    name: str
    op: str
    error: float
    added: float


def session(model: onnx.ModelProto, optimized: Path | None = None) -> Any:
    """An ONNX Runtime session that runs the model as it is, with no fusions.

    Given the path ``optimized``, it instead folds constants and batch norms, and saves that model.
    """
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_BASIC if optimized else levels.ORT_DISABLE_ALL
    )
    options.optimized_model_filepath = str(optimized or "")
    options.log_severity_level = FATAL_ONLY
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=["MatMulAddFusion"],
    )


def _exposing(model: onnx.ModelProto, names: Iterable[str]) -> Any:
    """A session in which the named tensors are outputs too."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    extra = set(names) - {output.name for output in model.graph.output}
    copy.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, extra))
    return session(copy)


def _counterparts(
    original: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], quantized: onnx.ModelProto
) -> dict[str, str]:
    """For the outputs and the tensors around ``nodes``, their names in the quantized model."""
    old, new = ({name for n in m.graph.node for name in n.output} for m in (original, quantized))
    around = {name for node in nodes for name in (*node.input, *node.output)} & old & new
    results = {name for node in nodes for name in node.output}
    sources = {
        n.output[0]: n.input[0] for n in quantized.graph.node if n.op_type == "QuantizeLinear"
    }
    # A quantized node's result is compared after it has been quantized and dequantized again.
    rounded = {
        sources[node.input[0]]: node.output[0]
        for node in quantized.graph.node
        if node.op_type == "DequantizeLinear" and sources.get(node.input[0]) in results
    }
    return {
        name: name for name in (*around, *(out.name for out in original.graph.output))
    } | rounded


def measure(
    original: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    quantized: onnx.ModelProto,
    feeds: Iterable[Feed],
) -> tuple[list[Figures], list[Layer]]:
    """The drift of each output, and of the quantized ``nodes``, the one that adds most first."""
    names = _counterparts(original, nodes, quantized)
    before, after = _exposing(original, names), _exposing(quantized, names.values())
    output_names = [info.name for info in original.graph.output]
    tallies = {name: Tally(name, counts_choices=name in output_names) for name in names}
    for feed in feeds:
        results = before.run(list(names), feed), after.run(list(names.values()), feed)
        for name, old, new in zip(names, *results, strict=True):
            tallies[name].add(np.asarray(old), np.asarray(new))
    errors = {name: tally.figures().error for name, tally in tallies.items()}
    outputs = [tallies[name].figures() for name in output_names]
    chosen = {node.name for node in nodes}
    layers = (layer for layer in _layers(original, errors) if layer.name in chosen)
    return outputs, sorted(layers, key=lambda layer: -layer.added)


def _layers(model: onnx.ModelProto, errors: Mapping[str, float]) -> Iterable[Layer]:
    """A tensor that was not measured is taken to be as far off as the inputs of its node.

    An activation goes under the name of the layer before it, with which it is quantized.
    """
    known, makers = dict(errors), {name: node for node in model.graph.node for name in node.output}
    for node in model.graph.node:
        incoming = max((known.get(name, 0.0) for name in node.input), default=0.0)
        joined = node.op_type in ("Relu", "Clip") and node.input[0] not in errors
        layer = makers.get(node.input[0], node) if joined else node
        if measured := [errors[name] for name in node.output if name in errors]:
            yield Layer(layer.name, layer.op_type, max(measured), max(measured) - incoming)
        known |= {name: incoming for name in node.output if name not in errors}
