"""AutoTVM's ``Task``, and those of a model."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from tvm_qcom.compat import executable, targets
from tvm_qcom.compat.autotvm import space
from tvm_qcom.compat.autotvm.space import ConfigEntity
from tvm_qcom.compat.relay.build_module import as_module, weights_of
from tvm_qcom.compiler.options import BuildOptions
from tvm_qcom.errors import InputError
from tvm_qcom.schedules.program import Program
from tvm_qcom.targets import Target
from tvm_qcom.tools.tuning import task as ours
from tvm_qcom.tools.tuning.tune import untuned_programs

_OUR_OPS = {"matmul": ("dense", "batch_matmul"), "conv1d": ("conv2d",)}
"""Ours for those of Relay's ops that have no namesake, without their "nn." or "qnn."."""


@dataclass(eq=False)
class Task:
    """``for_tuner(emulated, trials)`` gives the task of our tuner that this one stands for."""

    name: str
    args: Sequence[Any]
    workload: str
    target: Any
    flop: float
    precision: str
    config_space: Any
    for_tuner: Callable[[bool, int], ours.Task]

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, workload={self.workload})"


def require_ours(target: Any) -> Target:
    if found := targets.ours_in_relay(target):
        return found
    raise InputError(
        f"only Hexagon and Adreno can be tuned this way, not {tvm.target.Target(target).kind.name}."
        " For other targets use tvm.s_tir.meta_schedule."
    )


def tunable(mod: Any, params: Any, target: Any) -> tuple[tvm.IRModule, Target, dict[str, Any]]:
    """The module, the target and the build options that ``relay.build`` would use."""
    mod = as_module(mod)
    weights = weights_of(mod["main"], params or {})
    return mod, require_ours(target), {"params": weights, "precision": executable.precision_of(mod)}


def extract_from_program(
    mod: Any, params: Any, target: Any, target_host: Any = None, ops: Iterable[str] | None = None
) -> list[Task]:
    """A task for each workload of the named ops; by default, of convolutions and matmuls."""
    return extract_from_multiple_program([mod], [params], target, target_host, ops)


def extract_from_multiple_program(
    mods: Sequence[Any],
    params: Sequence[Any],
    target: Any,
    target_host: Any = None,
    ops: Iterable[str] | None = None,
) -> list[Task]:
    names = [op.removeprefix("q").removeprefix("nn.") for op in ops or ()]
    wanted = {own for name in names for own in _OUR_OPS.get(name, (name,))}
    tasks: dict[str, Task] = {}
    for mod, weights in zip(mods, params, strict=True):
        module, resolved, options = tunable(mod, weights, target)
        for program in untuned_programs(module, resolved, BuildOptions(**options)):
            for task in ours.all_tasks(program, emulated=False):
                node = task.recipe.node
                if (node.label or node.op) in wanted or (node.macs and not wanted):
                    tasks.setdefault(task.workload, _model_task(program, task))
    return list(tasks.values())


def _model_task(program: Program[Any], task: ours.Task) -> Task:
    def for_tuner(emulated: bool, trials: int) -> ours.Task:
        tasks = ours.all_tasks(program, emulated=emulated)
        return next(each for each in tasks if each.workload == task.workload)

    node, settings = task.recipe.node, map(dataclasses.asdict, task.candidates.values())
    return Task(
        name=f"{node.op}.{program.target.backend}",
        args=tuple(("TENSOR", tensor.shape, tensor.dtype) for tensor in node.inputs),
        workload=task.workload,
        target=tvm.target.Target(program.target.name),
        flop=2 * node.macs,
        precision=program.precision,
        config_space=space.ListedSpace(ConfigEntity(knobs, i) for i, knobs in enumerate(settings)),
        for_tuner=for_tuner,
    )
