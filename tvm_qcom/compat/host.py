"""Relay-style builds for stock targets such as ``llvm``: Relax's VM, behind a graph's functions."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvm_qcom.artifact import Port
from tvm_qcom.compat.virtual_machine import returns_tuple

_SIGNATURE = "tvm_qcom_signature_v1_{}"
"""A function that gives the inputs and outputs as JSON. Its name ends in a factory's."""


def port(param: Any) -> Port:
    """A Relax function's parameter."""
    return Port(str(param.name), tuple(map(int, param.ty.shape)), str(param.ty.dtype))


def build(mod: tvm.IRModule, target: Any, params: dict[str, np.ndarray], mod_name: str) -> Any:
    """Stock TVM's build, with one more function, which says what the inputs are."""
    mod = relax.transform.BindParams("main", params)(mod)
    inputs = [(p.name, p.shape, p.dtype) for p in map(port, mod["main"].params)]
    fields = range(len(mod["main"].ret_ty.fields)) if returns_tuple(mod) else ()
    outputs = [f"output[{index}]" for index in fields] or ["output"]
    builder = relax.BlockBuilder(mod)
    signature = json.dumps({"inputs": inputs, "outputs": outputs})
    for name in {"default", mod_name}:
        with builder.function(_SIGNATURE.format(name), []):
            builder.emit_func_output(tvm.ir.StringImm(signature))
    built = tvm.compile(builder.get(), target).mod
    built.get_source = lambda fmt="": built.imports[0].inspect_source(fmt)
    return built


def factory(module: Any, name: str) -> Callable[[Any], "HostGraph"] | None:
    """What ``module[name]`` stands for, if ``build`` made the module under that name."""
    try:
        module.get_function("vm_load_executable")().get_function(_SIGNATURE.format(name))
    except AttributeError:
        return None
    return functools.partial(HostGraph, module)


class HostGraph:
    """The functions that ``GraphModule`` calls, by name."""

    def __init__(self, module: Any, device: Any) -> None:
        self._machine = relax.VirtualMachine(module, device)
        signature = json.loads(self._machine[_SIGNATURE.format("default")]())
        ports = [Port(*fields) for fields in signature["inputs"]]
        self._input_names, self._output_names = [p.name for p in ports], signature["outputs"]
        self._inputs = [tvm.runtime.tensor(np.zeros(p.shape, p.dtype), device) for p in ports]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return getattr(self, name)

    def get_num_inputs(self) -> int:
        return len(self._inputs)

    def get_num_outputs(self) -> int:
        return len(self._output_names)

    def get_input_name(self, index: int) -> str:
        return self._input_names[index]

    def get_output_name(self, index: int) -> str:
        return self._output_names[index]

    def get_input(self, index: int) -> Any:
        return self._inputs[index]

    def run(self) -> None:
        self._machine.set_input("main", *self._inputs)  # Over RPC, the VM keeps copies.
        self._machine.invoke_stateful("main")

    def get_output(self, index: int) -> Any:
        outputs = self._machine.get_outputs("main")
        return outputs[index] if isinstance(outputs, tuple) else outputs

    def time_evaluator(self, name: str, device: Any, **options: Any) -> Callable[[], Any]:
        self.run()
        timer = self._machine.module.time_evaluator("invoke_stateful", device, **options)
        return functools.partial(timer, "main")
