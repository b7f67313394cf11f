"""Compares a model on its device with LiteRT or ONNX Runtime, layer by layer and as a whole.

1. Each layer runs alone on the oracle's inputs, so a rounding step in one is not blamed on another.
2. The whole model runs as it is built for users, which adds the fusions and the layouts.
3. If it ends in a softmax or the like, it is built once more with the logits as outputs.

An allowed step, or a tie that falls the other way, can grow in the layers after it. So where 2 or
3 differs from the oracle, it is judged against the chain: the device's own layers, run one after
another, with every value that may jump taken out. The oracle is given those values, and so checks
each link of the chain.

The oracles know nothing of a camera's frame. So its conversion first runs alone and is compared
with NumPy, and the oracle's input is the pixels that the device made.
"""

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tvm_qcom.compiler.frontend.formats import model_format
from tvm_qcom.compiler.frontend.frames import Framed
from tvm_qcom.compiler.passes.constants import fold_constants
from tvm_qcom.errors import Error, InputError
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.builder import is_draft
from tvm_qcom.graph.rewrite import copy_graph
from tvm_qcom.graph.subgraph import KEPT_SUFFIX, caller_ports, initial_value, subgraph
from tvm_qcom.schedules import squares
from tvm_qcom.tools.verify import frames
from tvm_qcom.tools.verify.judge import Comparison, Judge
from tvm_qcom.tools.verify.layers import Layers
from tvm_qcom.tools.verify.oracle import Answers, Arrays, Carried, Question, RefusedInputError

Calls = Sequence[Sequence[np.ndarray]]
"""The inputs, or the outputs, of each call of a model."""
Runner = Callable[[Graph, Calls], Calls]
"""Compiles a graph, loads it on the device and calls it in turn. Raises ``FailedRunError``."""

_CALLS_WITH_STATE = 4
_LAYERS_AT_ONCE = 48
_FLOAT16_MOST = float(np.finfo("float16").max)


class FailedRunError(Error):
    """The device loaded a graph, and then failed a call of it."""


@dataclass
class Verdict:
    oracle: str
    calls: int
    layers: list[Comparison]
    outputs: list[Comparison]
    logits: list[Comparison] = field(default_factory=list)
    chain: list[Comparison] = field(default_factory=list)
    """The links of the chain, if it was needed."""
    culprit: Comparison | None = None
    """The first layer that differs."""
    frame: Comparison | None = None
    """The conversion of a frame, if the model takes one."""
    rounding: str = "exact"

    @property
    def frame_and_layers(self) -> list[Comparison]:
        return [self.frame, *self.layers] if self.frame else self.layers

    @property
    def comparisons(self) -> list[Comparison]:
        """Those with the oracle."""
        return [*self.layers, *self.chain, *self.logits, *self.outputs]

    @property
    def ok(self) -> bool:
        return all(each.ok for each in (*self.frame_and_layers, *self.comparisons))

    @property
    def differs_alone(self) -> bool:
        """Whether a layer differs even on the oracle's inputs."""
        return not all(layer.ok for layer in self.layers)


def verify(
    graph: Graph,
    reference: Path,
    inputs: Sequence[np.ndarray],
    run: Runner,
    *,
    precision: str = "fp32",
    rounding: str = "exact",
    in_float: bool = False,
    signature: str | None = None,
    params: Arrays | None = None,
    framed: Framed | None = None,
    run_artifact: Callable[[Calls], Calls] | None = None,
    run_in_fp32: Runner | None = None,
) -> Verdict:
    """Check a graph from ``frontend.load`` against the model file ``reference``.

    ``in_float`` says that the device computes quantized layers in floats. ``params`` are the
    reference's inputs that are constants in the graph. ``run_artifact`` calls an artifact, whose
    outputs are then judged in place of the whole graph's. ``run_in_fp32`` builds with that
    precision, whichever ``run`` has. If the graph takes a frame, ``framed`` says how.
    """
    graph = fold_constants(copy_graph(graph))
    run_whole = run_artifact or functools.partial(run, graph)
    if framed:
        graph = fold_constants(copy_graph(framed.model))
    _, outputs = caller_ports(graph)
    count = _CALLS_WITH_STATE if graph.states else 1
    # Rotated values differ from call to call, and are still in range if they are indices.
    calls = [[np.roll(array, shift) for array in inputs] for shift in range(count)]
    converted, frame = frames.convert(framed, calls, run) if framed else (calls, None)
    question = question_about(graph, reference, converted, signature, params or {})
    answers, results = _run_both(question, lambda: run_whole(calls))
    whole = _by_name(outputs, results)

    judge = Judge(Layers(graph, answers.calls[0]), answers, precision, in_float, rounding)
    check = _Check(judge, question, run)
    verdict = Verdict(answers.oracle, count, check.each_layer_alone(run_in_fp32 or run), [])
    verdict.rounding = rounding
    verdict.outputs = [check.in_context(tensor, whole) for tensor in outputs]
    if not run_artifact and (logits := judge.layers.logits()):
        values = check.run_up_to(logits)
        verdict.logits = [check.in_context(tensor, values) for tensor in logits]
    verdict.chain = check.links
    verdict.frame = frame
    verdict.culprit = next((layer for layer in verdict.frame_and_layers if not layer.ok), None)
    if not verdict.ok and not verdict.culprit and not run_artifact:
        verdict.culprit = check.first_in_context()
    return verdict


def _by_name(ports: Sequence[Tensor], calls: Calls) -> list[Arrays]:
    names = [tensor.name for tensor in ports]
    return [dict(zip(names, call, strict=True)) for call in calls]


def question_about(
    graph: Graph,
    reference: Path,
    calls: Calls,
    signature: str | None,
    params: Arrays,
    *,
    inner: bool = True,
) -> Question:
    """Asks for the outputs and, if ``inner``, all tensors that have the model's own names."""
    inputs, outputs = caller_ports(graph)
    computed = [t for node in graph.nodes for t in node.outputs if inner and not is_draft(t)]
    shapes = {tensor.name: tensor.shape for tensor in (*computed, *graph.outputs)}
    states = [
        Carried(state.input, state.output.replace(KEPT_SUFFIX, ""), initial_value(graph, state))
        for state in graph.states
    ]
    names = [tensor.name for tensor in outputs]
    given = [{**call, **params} for call in _by_name(inputs, calls)]
    return Question(reference, given, names, list(shapes), states, signature, shapes=shapes)


def consult(question: Question) -> Answers:
    """The answers of LiteRT or ONNX Runtime, whichever runs the question's file."""
    if model_format(question.path) == "tflite":
        from tvm_qcom.tools.verify.litert import consult as ask
    else:
        from tvm_qcom.tools.verify.onnx_runtime import consult as ask
    try:
        return ask(question)
    except Error:
        raise
    except Exception as error:  # Both libraries raise types of their own.
        reason = str(error).strip()
        raise Error(f"{question.path} cannot be run for comparison: {reason}") from error


def _run_both(question: Question, run_whole: Callable[[], Calls]) -> tuple[Answers, Calls]:
    """The oracle's values and the device's outputs. If either fails, the error says which."""
    try:
        answers = consult(question)
    except RefusedInputError as refusal:
        try:
            run_whole()
        except FailedRunError as failure:
            raise InputError(
                f"the device and {refusal.oracle} both refuse this input, so nothing was compared. "
                f"Give another with --input.\nThe device says: {failure}\n{refusal}"
            ) from None
        raise Error(
            f"{refusal.oracle} refuses this input, but the device gives a result, which is "
            f"therefore unchecked.\n{refusal}"
        ) from None
    try:
        return answers, run_whole()
    except FailedRunError as failure:
        raise Error(
            f"the device fails on this input, for which {answers.oracle} can give a result."
            f"\nThe device says: {failure}"
        ) from None


class _Chain(NamedTuple):
    """``values`` are the device's where it showed them, and else the oracle's after those."""

    values: list[Arrays]
    links: list[Comparison]


class _Check:
    """Runs parts of one graph on the device, and has them judged."""

    def __init__(self, judge: Judge, question: Question, run: Runner) -> None:
        self.judge, self.layers, self.graph = judge, judge.layers, judge.layers.graph
        self.question, self.run = question, run
        self._chain: _Chain | None = None

    @property
    def links(self) -> list[Comparison]:
        """Those of the chain, if it has been run."""
        return self._chain.links if self._chain else []

    def _run_part(self, part: Graph, arrays: Sequence[Arrays], run: Runner) -> list[Arrays]:
        inputs, outputs = caller_ports(part)
        try:
            results = run(part, [[call[t.name] for t in inputs] for call in arrays])
        except FailedRunError as failure:
            raise Error(
                "the device runs the whole model, but fails when some of its layers run apart."
                f"\nThe device says: {failure}"
            ) from None
        return _by_name(outputs, results)

    def run_up_to(self, tensors: Sequence[Tensor]) -> list[Arrays]:
        """Build all that computes the tensors as one graph, and run it on the model's inputs."""
        return self._run_part(subgraph(self.graph, tensors), self.question.calls, self.run)

    def _beyond_float16(self) -> set[Tensor]:
        """The layers that hold squares, masks or the like.

        An fp16 build keeps those in float32 because of the ops around them, so it would not do so
        for the layer alone.
        """
        if self.judge.precision != "fp16":
            return set()
        wide, calls = squares.float32_nodes(self.graph), self.judge.answers.calls

        def is_too_large(tensor: Tensor) -> bool:
            values = (call[tensor.name] for call in calls if tensor.name in call)
            return tensor.is_float and not all((abs(x) <= _FLOAT16_MOST).all() for x in values)

        def is_beyond(layer: Tensor) -> bool:
            nodes = self.layers.nodes(layer)
            tensors = [layer, *(tensor for node in nodes for tensor in node.inputs)]
            return not wide.isdisjoint(nodes) or any(map(is_too_large, tensors))

        return set(filter(is_beyond, self.layers.tensors))

    def each_layer_alone(self, run_in_fp32: Runner) -> list[Comparison]:
        """Many layers run side by side in one graph, each reading inputs of its own."""
        graph, layers = self.graph, self.layers.tensors
        twins = {tensor: replace(tensor, name=f"{tensor.name}:given") for tensor in layers}
        nodes = [replace(n, inputs=[twins.get(t, t) for t in n.inputs]) for n in graph.nodes]
        apart = replace(graph, inputs=[*graph.inputs, *twins.values()], nodes=nodes)
        arrays = [
            {**call, **{twin.name: call[tensor.name] for tensor, twin in twins.items()}}
            for call in self.judge.answers.calls
        ]
        results: dict[Tensor, Comparison] = {}
        wide = self._beyond_float16()
        for is_wide, run in ((False, self.run), (True, run_in_fp32)):
            group = [layer for layer in layers if (layer in wide) == is_wide]
            for first in range(0, len(group), _LAYERS_AT_ONCE):
                batch = group[first : first + _LAYERS_AT_ONCE]
                actual = self._run_part(subgraph(apart, batch), arrays, run)
                results |= {layer: self.judge.compare(layer, actual) for layer in batch}
        return [results[layer] for layer in layers]

    def in_context(self, tensor: Tensor, actual: Sequence[Arrays]) -> Comparison:
        """Judge a result of a fused build: by the oracle, or failing that by the chain."""
        comparison = self.judge.compare(tensor, actual)
        if comparison.ok or not (jumps := self._jumps()):
            return comparison
        self._chain = self._chain or self._run_chain(jumps)
        if any(link.name == tensor.name and not link.ok for link in self.links):
            return comparison
        return self.judge.compare(tensor, actual, self._chain.values, self._chain.values)

    def _jumps(self) -> set[Tensor]:
        """The layers that may be a step off, and the floats that decide on which side they are."""
        jumps = set(filter(self.judge.may_jump, self.layers.tensors))
        deciding = filter(self.judge.has_discontinuity, jumps)
        floats = {x for layer in deciding for x in self.layers.operands(layer) if x.is_float}
        return jumps | (floats - self._approximated())

    def _approximated(self) -> set[Tensor]:
        """The floats that the chain must not show, or it would compute them more exactly."""
        ends = filter(self.layers.ends_approximation, self.layers.tensors)
        return {x for layer in ends for x in self.layers.operands(layer) if x.is_float}

    def _run_chain(self, jumps: set[Tensor]) -> _Chain:
        logits = set(self.layers.logits()) - self._approximated()
        ends = {*caller_ports(self.graph)[1], *logits}
        shown = [layer for layer in self.layers.tensors if layer in jumps or layer in ends]
        actual = self.run_up_to(shown)
        # The oracle would take padding for boxes.
        names = [tensor.name for tensor in jumps if tensor.name not in self.judge.answers.padded]
        imposed = [{name: call[name] for name in names} for call in actual]
        expected = consult(replace(self.question, imposed=imposed)).calls
        values: list[Arrays] = [{**a, **b} for a, b in zip(expected, actual, strict=True)]
        return _Chain(values, [self.judge.compare(t, actual, expected, values) for t in shown])

    def first_in_context(self) -> Comparison | None:
        """Bisects for the first layer that differs when all before it run as one graph."""
        found = {link.name: link for link in self.links if not link.ok}

        def differs(layer: Tensor) -> bool:
            if not (comparison := self.in_context(layer, self.run_up_to([layer]))).ok:
                found[layer.name] = comparison
            return not comparison.ok

        bisect.bisect_left(self.layers.tensors, True, key=differs)
        return next((found[t.name] for t in self.layers.tensors if t.name in found), None)
