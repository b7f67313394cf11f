"""How far a tensor is from the oracle's, and how far it may be."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_qcom.compiler.rounding import is_affected
from tvm_qcom.graph import Node, Tensor
from tvm_qcom.graph.attributes import BlockDenseAttrs
from tvm_qcom.graph.rewrite import needed_nodes
from tvm_qcom.tools.verify.layers import Layers, is_discontinuous
from tvm_qcom.tools.verify.oracle import Answers, Arrays
from tvm_qcom.tools.verify.replay import LAST_BITS, Replay
from tvm_qcom.tools.verify.rounded_inputs import fixed_point_bound, int8_bounds

_SHARE = {"fp32": 1e-4, "fp16": 2e-2}
"""How far a float may be off, as a share of the numbers that it was computed from."""
_NEGLIGIBLE = {"fp32": 1e-6, "fp16": 1e-4}
"""The absolute error of a function such as tanh; in float16, the least normal number."""
_VANISHING = 2.0**-110
"""A device may give this for a zero, as Hexagon does for a sum of products with zeros."""
_ABSOLUTELY_ACCURATE = ("log", "tanh", "erf", "gelu", "gelu_tanh", "elu", "hard_swish")
"""Functions whose float32 error is absolute, so that it stays however small all results are."""
_INEXACT_SHARE = 5e-2
"""For a layer that LiteRT computes in 8 bits, and we in floats."""
_NOISE_MARGIN = 4
"""A few trials with noise may all happen to move a value by less than their deviation."""


class Comparison(NamedTuple):
    """``error`` and ``allowed`` are those of the worst value, in steps for integers."""

    name: str
    op: str
    dtype: str
    size: int
    differing: int
    """How many values are further off than they may be."""
    ties: int
    """How many are on the other side of a discontinuity, which is no error."""
    error: float
    allowed: float

    @property
    def ok(self) -> bool:
        return not self.differing


def _errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The distances. A NaN or an infinity on one side only is infinitely far off."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected)
    if actual.dtype.kind != "f":  # Large 64-bit integers may differ and yet be the same float.
        errors = np.maximum(errors, 1)
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))


def _magnitudes(values: np.ndarray, zero_point: int = 0) -> np.ndarray:
    """Absolute values, with 0 for a NaN or an infinity."""
    return np.abs(np.where(np.isfinite(values), values.astype(np.float64) - zero_point, 0))


def _quantile_of_nonzero(magnitudes: np.ndarray, quantile: float) -> float:
    distinct = np.unique(magnitudes[magnitudes > 0])  # A mask repeats one huge value.
    return float(np.quantile(distinct, quantile, method="lower")) if distinct.size else 0.0


class Judge:
    """``in_float`` says that the device computes quantized layers in floats."""

    def __init__(
        self,
        layers: Layers,
        answers: Answers,
        precision: str,
        in_float: bool,
        rounding: str = "exact",
    ) -> None:
        self.layers, self.answers = layers, answers
        self.precision, self.in_float, self.rounding = precision, in_float, rounding
        self._after_halves = {t for t in layers.graph.inputs if t.dtype == "float16"}
        for node in layers.graph.nodes:
            if node.output.dtype == "float16" or not self._after_halves.isdisjoint(node.inputs):
                self._after_halves.update(node.outputs)

    def _precision_of(self, tensor: Tensor) -> str:
        return "fp16" if tensor in self._after_halves else self.precision

    def may_jump(self, layer: Tensor) -> bool:
        """Whether a right device can be a whole step off here, which later layers may enlarge."""
        if layer.name in self.answers.inexact or self.has_discontinuity(layer):
            return True
        if self._integer_products(layer):
            return True
        return not layer.is_float and self._steps(layer, self.answers.calls[0][layer.name]) > 0

    def has_discontinuity(self, layer: Tensor) -> bool:
        return any(map(is_discontinuous, self.layers.nodes(layer)))

    def _integer_products(self, layer: Tensor) -> list[Node]:
        """Those with block-quantized weights, if the device makes integers of their input."""
        nodes = () if self.in_float else self.layers.nodes(layer)
        return [node for node in nodes if node.op == "block_dense"]

    def _rounding_bounds(self, layer: Tensor, expected: np.ndarray, known: Arrays) -> np.ndarray:
        """What those products add to the bounds. Only a cast follows one that rounds to int8."""
        bounds = np.zeros(())
        for node in self._integer_products(layer):
            x = node.inputs[0]
            replay = Replay(needed_nodes(self.layers.nodes(layer), [x]), x, known)
            if (values := replay.run() if replay.is_possible else known.get(x.name)) is None:
                continue
            if node.attrs_as(BlockDenseAttrs).rounds_input:
                bounds = bounds + int8_bounds(node, values).reshape(layer.shape)
            else:
                most = _SHARE[self.precision] * _magnitudes(expected).max(initial=0)
                bounds = bounds + min(fixed_point_bound(node, values, self.precision), most)
        return bounds

    def _steps(self, layer: Tensor, expected: np.ndarray) -> int:
        """How far an integer may be off."""
        nodes = self.layers.nodes(layer)
        quantizes = any(node.op == "quantize" for node in nodes)
        if layer.quant is None and not quantizes:
            return 0
        if not self.in_float and all(node.op_def.keeps_values for node in nodes):
            return 0
        largest = float(_magnitudes(expected, layer.zero_point).max(initial=0))
        if layer.name in self.answers.inexact:
            return self.answers.inexact[layer.name] or max(round(largest * _INEXACT_SHARE), 1)
        precision = self._precision_of(layer)
        if self.in_float or (quantizes and precision == "fp16"):
            return max(round(largest * _SHARE[precision]), 1)
        is_rounded_fast = self.rounding == "fast" and any(map(is_affected, nodes))
        has_softmax = any(node.op == "softmax" for node in nodes)
        is_approximate = has_softmax or self.layers.ends_approximation(layer)
        return max(self.answers.steps, is_rounded_fast, is_approximate)

    def _float_bounds(
        self, layer: Tensor, expected: np.ndarray, errors: np.ndarray, known: Arrays
    ) -> np.ndarray:
        """How far each float may be off, so that a huge value does not excuse the small ones.

        A value may be off by a share of its own size, or of a small value of its tensor. One that
        is the difference of large numbers may be further off, and noise on the operands shows how
        far. None may be off by more than that share of the tensor's largest value, except by what
        the last bits of its operands explain: all of a tensor may be such differences.
        """
        sizes, precision = _magnitudes(expected), self._precision_of(layer)
        share, largest = _SHARE[precision], float(sizes.max(initial=0))
        if layer.name in self.answers.inexact:
            bulk = min(largest, 20 * _quantile_of_nonzero(sizes, 0.5))
            return _INEXACT_SHARE * np.maximum(sizes, bulk)
        small = min(_quantile_of_nonzero(sizes, 0.25), 1.0)
        is_absolute = any(node.fn in _ABSOLUTELY_ACCURATE for node in self.layers.nodes(layer))
        most = max(share * largest, _NEGLIGIBLE["fp32"] if is_absolute else _VANISHING)
        bounds = plain = np.minimum(share * (sizes + small) + _NEGLIGIBLE[precision], most)
        if not ((errors > bounds) & np.isfinite(errors)).any():
            return bounds
        tail = self.layers.since_last_products([layer])
        nodes = list(dict.fromkeys(node for each in tail for node in self.layers.nodes(each)))
        if not (replay := Replay(nodes, layer, known)).is_possible:
            return np.maximum(bounds, min(most, share * 20 * _quantile_of_nonzero(sizes, 0.5)))
        for change in replay.changes_under_noise(share):
            bounds = np.maximum(bounds, np.minimum(plain + _NOISE_MARGIN * change, most))
            bounds = np.maximum(bounds, change * LAST_BITS[precision] / share)
            if (errors <= bounds).all():
                break
        return bounds

    def _ties(
        self,
        layer: Tensor,
        pair: Sequence[np.ndarray],
        allowed: np.ndarray,
        known: Arrays,
    ) -> np.ndarray:
        """Where both values of the ``pair`` are among the results that last bits could give."""
        replay = Replay(self.layers.nodes(layer), layer, known)
        if not self.has_discontinuity(layer) or not replay.is_possible:
            return np.zeros(layer.shape, bool)
        outcomes = replay.outcomes_of_ties(self._precision_of(layer))
        possible = [np.any([_errors(x, each) <= allowed for each in outcomes], 0) for x in pair]
        return np.all(possible, 0)

    def _compare_call(
        self, layer: Tensor, actual: np.ndarray, expected: np.ndarray, known: Arrays
    ) -> Comparison:
        about = layer.name, self.layers.op(layer), layer.dtype, layer.size
        if actual.shape != expected.shape or actual.dtype != expected.dtype:
            return Comparison(*about, differing=layer.size, ties=0, error=np.inf, allowed=0)
        errors = _errors(actual, expected)
        if layer.is_float:
            if self.answers.saturates:
                clamped = np.clip(actual, np.finfo(actual.dtype).min, np.finfo(actual.dtype).max)
                errors = np.where(clamped == expected, 0, errors)
            rounding = self._rounding_bounds(layer, expected, known)
            allowed = np.asarray(
                self._float_bounds(layer, expected, errors - rounding, known) + rounding
            )
        else:
            allowed = np.full(errors.shape, self._steps(layer, expected))
        ties = np.asarray(errors > allowed)
        if ties.any():
            ties &= self._ties(layer, (actual, expected), allowed, known)
            errors = np.where(ties, 0, errors)
        with np.errstate(all="ignore"):
            worst = np.argmax(np.where(errors > 0, errors / allowed, 0))
        if not allowed.flat[worst]:  # All such ratios are infinite.
            worst = np.argmax(np.where(allowed == 0, errors, 0))
        counts = int((errors > allowed).sum()), int(ties.sum())
        return Comparison(*about, *counts, float(errors.flat[worst]), allowed.flat[worst].item())

    def compare(
        self,
        layer: Tensor,
        actual: Sequence[Arrays],
        expected: Sequence[Arrays] | None = None,
        known: Sequence[Arrays] | None = None,
    ) -> Comparison:
        """The worst call's comparison. ``known`` has the layer's operands in each call.

        Both ``expected`` and ``known`` are the oracle's values, unless others are given.
        """
        calls = zip(
            actual, expected or self.answers.calls, known or self.answers.calls, strict=True
        )
        each = [
            self._compare_call(layer, ours[layer.name], theirs[layer.name], operands)
            for ours, theirs, operands in calls
        ]
        return max(each, key=lambda one: (one.differing, one.error, one.ties))
