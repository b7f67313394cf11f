"""``tvm_qcom.tune``."""

import contextlib
import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

from tvm_qcom.compiler import stages
from tvm_qcom.compiler.options import BuildOptions
from tvm_qcom.compiler.tuning_log.log import Log
from tvm_qcom.device import listeners, routes
from tvm_qcom.device.session import connect
from tvm_qcom.errors import InputError
from tvm_qcom.schedules.program import Program
from tvm_qcom.targets import Target
from tvm_qcom.tools.tuning.job import Job
from tvm_qcom.tools.tuning.measure import Rig

DEFAULT_TRIALS, DEFAULT_TIMEOUT = 200, 120


def tune(
    model: Any,
    target: Any = "hexagon",
    *,
    trials: int | None = None,
    seconds: float | None = None,
    device: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    progress: Callable[[dict[str, Any]], None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Search for the best knobs of a model's kernels on a device. Later builds use them.

    It measures ``trials`` new candidates or for ``seconds``, whichever ends first, and goes on from
    what the device's log, or ``log``, already holds. ``timeout`` is the most that one trial may
    take. ``progress`` is called with the result so far. The other options are those of ``build``.

    >>> tune("mobilenet.tflite", "hexagon", trials=100)["trials_run"]  # doctest: +SKIP
    100
    """
    if (trials or 0) < 0 or not timeout > 0 or not (seconds is None or seconds > 0):
        raise InputError("trials cannot be negative, and times must be more than zero")
    given = BuildOptions.from_keywords(options)
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    resolved = stages.target_of(target, device)
    programs = untuned_programs(model, resolved, given)
    with contextlib.ExitStack() as sessions:
        rigs = open_rigs(sessions, resolved, device, timeout, given.precision)
        job = Job(programs, rigs, Log.create(rigs[0].device, given.log), seed)
        changed = (lambda: progress(job.summary())) if progress else lambda: None
        changed()
        job.run(trial_budget(trials, seconds), deadline, changed)
        return job.summary()


def untuned_programs(model: Any, target: Target, options: BuildOptions) -> list[Program[Any]]:
    """Each of the model's entries, with the default knobs."""
    graphs = stages.simplified(stages.import_model(model, options), target, options)
    return [stages.schedule(graph, target, options.precision) for graph in graphs.values()]


def trial_budget(trials: int | None, seconds: float | None) -> float:
    """How many trials to run at most. A time alone leaves that open."""
    if trials is not None:
        return trials
    return DEFAULT_TRIALS if seconds is None else math.inf


def open_rigs(
    sessions: contextlib.ExitStack,
    target: Target,
    device: str | None,
    timeout: float,
    precision: str,
) -> list[Rig]:
    """One for the device, or one for each like device that a tracker has free."""
    uri = device or routes.default_uri(target)
    rigs: list[Rig] = []
    for _ in range(listeners.free_devices(uri)):
        rig = Rig(target.backend, functools.partial(connect, target, uri), timeout, precision)
        sessions.callback(rig.close)
        if rigs and rig.device != rigs[0].device:
            warnings.warn(
                f"not using '{rig.device.title}': it needs a log of its own", stacklevel=3
            )
        else:
            rigs.append(rig)
    return rigs
