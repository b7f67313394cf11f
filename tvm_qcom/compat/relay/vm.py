"""``relay.vm``. Shapes are static, so it builds what ``relay.build`` does."""

from typing import Any

from tvm_qcom.compat.modules import uncovered
from tvm_qcom.compat.relay.build_module import GraphExecutorFactoryModule, build

__all__ = ["compile"]
__getattr__ = uncovered(__name__)


def compile(
    mod: Any, target: Any = None, target_host: Any = None, params: Any = None
) -> GraphExecutorFactoryModule:
    """What ``tvm.runtime.vm.VirtualMachine`` runs. Its ``mod`` exports."""
    return build(mod, target, target_host, params=params)
