"""What a prompt and each generated token cost, in the units that the device counts."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_qcom.device.network import Network
from tvm_qcom.language.generation import Runner
from tvm_qcom.tools import report

_MS_PER_SECOND = 1000


class MeasuringRunner(Runner):
    """Keeps the device's figures of each call and, if asked, the logits of each token."""

    def __init__(self, network: Network, *, keeps_logits: bool = False) -> None:
        super().__init__(network)
        self.kept_logits: list[np.ndarray] = []
        self._keeps_logits = keeps_logits
        self._calls: list[dict[str, Any]] = []
        self._prompt_calls = 0
        self._last_token, self._last_position = 0, 0

    def prefill(self, tokens: Sequence[int]) -> None:
        super().prefill(tokens)
        self._prompt_calls = len(self._calls)
        self._after(tokens[-1], len(tokens) - 1)

    def decode(self, token: int, position: int) -> None:
        super().decode(token, position)
        self._after(token, position)

    def _after(self, token: int, position: int) -> None:
        self._last_token, self._last_position = token, position
        if self._keeps_logits:
            self.kept_logits.append(self.logits())

    def _call(self, entry: str, *inputs: int | np.ndarray) -> None:
        start = time.perf_counter()
        super()._call(entry, *inputs)
        seconds = time.perf_counter() - start
        self._calls.append(self.network[entry].stats() | {"seconds": seconds})

    def costs(self) -> dict[str, Any]:
        """The JSON keys of ``generate``. Where a figure needs it, the last token runs again."""
        if len(self._calls) == self._prompt_calls:
            self._call("decode", self._last_token, self._last_position)
        prompt, tokens = self._calls[: self._prompt_calls], self._calls[self._prompt_calls :]
        stats = tokens[-1]
        costs = {
            "device": stats["device"],
            "emulated": stats["emulated"],
            "packets_per_token": None,
            "prefill_packets": None,
            # The GPU counts no calls: a run is one queue of kernels, and one wait.
            "calls_per_token": statistics.mean(call.get("calls", 1) for call in tokens),
        }
        if not stats["emulated"]:
            costs["tokens_per_second"] = len(tokens) / sum(call["seconds"] for call in tokens)
        elif "packets" in stats:
            costs["packets_per_token"] = round(statistics.mean(call["packets"] for call in tokens))
            costs["prefill_packets"] = sum(call["packets"] for call in prompt)
            costs |= self._traced(stats)
        return costs

    def _traced(self, stats: dict[str, Any]) -> dict[str, Any]:
        steps = self.network["decode"].profile(
            np.int32(self._last_token), np.int32(self._last_position)
        )
        facts = report.by_entry(self.network.artifact.meta)["decode"]
        profile, traced = report.with_profile(facts, steps, stats), {}
        if "dram_bytes" in profile:
            traced["dram_bytes_per_token"] = profile["dram_bytes"]
        if ms := profile.get("estimated_ms"):
            rates = {"low": _MS_PER_SECOND / ms["high"], "high": _MS_PER_SECOND / ms["low"]}
            traced["estimated_tokens_per_second"] = rates
        return traced
