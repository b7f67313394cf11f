"""From a PrimFunc to LLVM IR with the DSP runtime's calling convention.

int32_t kernel(void* const* args, int32_t begin, int32_t end, void* scratch)
"""

import math
import re
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tvm_qcom.artifact.hexagon import ALIGNMENT
from tvm_qcom.compiler.codegen.hexagon import cells, packets, tally
from tvm_qcom.schedules.hexagon import inline_assembly, tensorized
from tvm_qcom.targets.features import Feature, features_of, first_version, instruction_set

SYMBOL = "tvm_qcom_kernel"
_POINTER_BYTES = 4
_STACK_BUFFER_BYTES = 4096
"""For all of a kernel's local buffers. It is the size of the vector registers."""
_DATA_FIELD = 1  # A DLTensor starts with its data pointer, so this field reads any pointer.


def llvm_target(version: int) -> Any:
    isa = instruction_set(version)
    config = {"kind": "llvm", "mtriple": "hexagon", "mcpu": isa.cpu, "mattr": isa.llvm_attributes}
    return tvm.target.Target({**config, "opt-level": 0})


def _check_features(func: Any, version: int) -> None:
    """The builder notes what its instructions need. LLVM would crash on those that a DSP lacks."""
    needed = Feature(int(func.attrs.get("features", 0)))
    if missing := needed & ~features_of("hexagon", version):
        feature = next(each for each in Feature if each in missing)
        raise ValueError(
            f"it uses {feature.name} instructions, which v{version} lacks. "
            f"Build it for v{first_version(feature)} or later."
        )


class Lowered(NamedTuple):
    llvm: str
    """Unoptimized, and without debug information. It defines ``SYMBOL``."""
    launch: dict[str, int]
    """How the runtime is to call it: those fields of ``objects.Compiled`` that are not defaults."""
    counted: tally.Counted


def to_llvm(func: Any, version: int) -> str:
    return lower(func, version).llvm


def lower(func: Any, version: int) -> Lowered:
    _check_features(func, version)
    from_builder = "hvx" in func.attrs
    launch = {str(key): int(value) for key, value in func.attrs.get("hvx", {}).items()}
    target, scratch = llvm_target(version), tirx.Var("scratch", "handle")
    func = func.with_attr({"target": target, "global_symbol": SYMBOL, "tirx.noalias": True})
    with tvm.transform.PassContext(opt_level=3):
        if not from_builder:
            func = _lower_blocks(func)
            if tensorized.has_product(func.body):
                func, scratch_bytes = tensorized.expand(func, scratch)
                launch = {"scratch_bytes": scratch_bytes, "needs_vtcm": True}
            func = _with_small_buffers_on_the_stack(func)
        elif func.attrs["ordered"]:
            func = func.with_body(packets.order(func.body))
        counted = tally.count(func)
        if from_builder and func.attrs["ordered"]:  # ``Builder`` has given the others their cells.
            func = func.with_body(cells.pass_vectors(func.body))
        module = tvm.IRModule({SYMBOL: _with_calling_convention(func, scratch, from_builder)})
        if not from_builder:
            module = tirx.transform.LowerTVMBuiltin()(module)
        module = tirx.transform.LowerIntrin()(module)
    text = tvm.get_global_func("target.build.llvm")(module, target).inspect_source("ll")
    text = inline_assembly.expand(text)
    # LLVM drops debug information whose version it does not know.
    text = re.sub(r'!"Debug Info Version", i32 \d+', '!"Debug Info Version", i32 0', text)
    return Lowered(text, launch, counted)


def _lower_blocks(func: Any) -> Any:
    """The CPU part of TVM's pipeline, without its packed calling convention."""
    passes = [
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.StmtSimplify(),
        s_tir.transform.InjectSoftwarePipeline(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
        tirx.transform.NarrowDataType(32),
        s_tir.transform.LoopPartition(),
        tirx.transform.VectorizeLoop(),
        tirx.transform.StorageRewrite(),
        tirx.transform.UnrollLoop(),
        s_tir.transform.RenormalizeSplitPattern(),
        tirx.transform.StmtSimplify(),
        tirx.transform.RemoveNoOp(),
        s_tir.transform.RewriteUnsafeSelect(),
    ]
    return tvm.transform.Sequential(passes)(tvm.IRModule({SYMBOL: func}))[SYMBOL]


def _with_small_buffers_on_the_stack(func: Any) -> Any:
    """TVM would call the allocator for a register tile, on every turn of the loops around it."""
    room = _STACK_BUFFER_BYTES

    def placed(allocation: Any) -> Any:
        nonlocal room
        ty = allocation.buffer.ty
        if ty.storage_scope != "local" or not all(isinstance(n, tirx.IntImm) for n in ty.shape):
            return allocation
        nbytes = math.prod(map(int, ty.shape)) * tvm.DataType(str(ty.dtype)).itemsize
        if nbytes > room:
            return allocation
        room -= nbytes
        annotations = {**allocation.annotations, "disable_lower_builtin": tirx.const(1)}
        return tirx.AllocBuffer(allocation.buffer, annotations=annotations)

    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.AllocBuffer, placed)))


def _with_calling_convention(func: Any, scratch: Any, from_builder: bool) -> Any:
    """The function with the parameters above. ``args`` has a pointer to each of its buffers.

    ``Builder`` ends a kernel's parameters with its range of tasks and its scratch. Any other
    PrimFunc has only buffers. It has one task, and scratch only for the matrix unit.
    """
    args = tirx.Var("args", "handle")
    if from_builder:
        *buffers, begin, end, scratch_buffer = func.params
    else:
        buffers, begin, end = func.params, tirx.Var("begin", "int32"), tirx.Var("end", "int32")
    slots = [
        tirx.handle_add_byte_offset(args, _POINTER_BYTES * index) for index in range(len(buffers))
    ]
    pointers = [tirx.tvm_struct_get(slot, 0, _DATA_FIELD, args.ty) for slot in slots]
    bound = list(zip(buffers, pointers, strict=True))
    if from_builder:
        bound.append((scratch_buffer, scratch))
    declarations = [
        tirx.DeclBuffer(buffer, data=tirx.reinterpret(tirx.buffer_data_pointer_type(buffer), data))
        for buffer, data in bound
    ]
    body = tirx.stmt_seq(*declarations, func.body, tirx.Return(tirx.const(0, "int32")))
    for buffer, _ in bound:
        body = tirx.AttrStmt(buffer, "storage_alignment", ALIGNMENT, body)
    # TVM's calls for workspace memory name a device. Type 1 is the CPU.
    for key, value in (("device_id", 0), ("device_type", 1)):
        body = tirx.AttrStmt("default", key, value, body)
    params = [args, begin, end, scratch]
    return tirx.PrimFunc(params, body, tvm.ir.PrimType("int32"), func.attrs)
