"""Tensor intrinsics for ``Schedule.tensorize``: four for HVX, and ``hmx_u8_i8`` for HMX.

Importing this module registers those for HVX. Each computes ``C[i] += A[k] * B[i, k]`` for 32 int32
sums and 4 bytes, and is named for the types of ``A`` and ``B``. ``C`` has the scope "local", as
``cache_write`` gives it, which keeps it in a register. With an unsigned ``B``, ``A`` stays in a
scalar register and two issue in a packet. A signed ``B`` needs ``A`` in a vector too, which halves
the rate.
"""

import functools
from typing import Any

from tvm import s_tir, tirx
from tvm.script import tirx as T

from tvm_qcom.errors import InputError
from tvm_qcom.graph.work import MACS_ANNOTATION
from tvm_qcom.schedules.hexagon import tensorized
from tvm_qcom.schedules.hexagon.builder import intrinsic

__all__ = ["VRMPY_I8_I8", "VRMPY_I8_U8", "VRMPY_U8_I8", "VRMPY_U8_U8", "hmx_u8_i8"]


def _vrmpy(a_type: str, b_type: str, sums: Any, scalars: Any, vector: Any) -> Any:
    word, vector = tirx.reinterpret("int32", scalars), tirx.reinterpret("int32x32", vector)
    if b_type == "uint8":
        name = "vrmpybus_acc" if a_type == "int8" else "vrmpyub_acc"
        return intrinsic(name, sums, vector, word)
    name = "vrmpybv_acc" if a_type == "int8" else "vrmpybusv_acc"
    return intrinsic(name, sums, intrinsic("lvsplatw", word), vector)


def _register(a_type: str, b_type: str) -> str:
    @T.prim_func(s_tir=True)
    def meaning(a: T.handle, b: T.handle, c: T.handle) -> None:
        A = T.match_buffer(a, (4,), a_type, offset_factor=1, align=1)
        B = T.match_buffer(b, (32, 4), b_type, offset_factor=1, align=1)
        C = T.match_buffer(c, (32,), "int32", offset_factor=1, align=4, scope="local")
        with T.sblock("root"):
            T.reads(C[0:32], A[0:4], B[0:32, 0:4])
            T.writes(C[0:32])
            for lane, byte in T.grid(32, 4):
                with T.sblock("sum"):
                    i, k = T.axis.remap("SR", [lane, byte])
                    C[i] = C[i] + T.cast(A[k], "int32") * T.cast(B[i, k], "int32")

    @T.prim_func(s_tir=True)
    def instruction(a: T.handle, b: T.handle, c: T.handle) -> None:
        A = T.match_buffer(a, (4,), a_type, offset_factor=1, align=1)
        B = T.match_buffer(b, (32, 4), b_type, offset_factor=1, align=1, strides=(4, 1))
        C = T.match_buffer(c, (32,), "int32", offset_factor=1, align=4, scope="local")
        with T.sblock("root"):
            T.reads(C[0:32], A[0:4], B[0:32, 0:4])
            T.writes(C[0:32])
            T.sblock_attr({MACS_ANNOTATION: 32 * 4})
            C[T.ramp(0, 1, 32)] = _vrmpy(
                a_type, b_type, C[T.ramp(0, 1, 32)], A[T.ramp(0, 1, 4)], B[0, T.ramp(0, 1, 128)]
            )

    name = f"tvm_qcom.vrmpy_{a_type}_{b_type}"
    s_tir.TensorIntrin.register(name, meaning, instruction, override=True)
    return name


VRMPY_I8_U8 = _register("int8", "uint8")
VRMPY_U8_U8 = _register("uint8", "uint8")
VRMPY_U8_I8 = _register("uint8", "int8")
VRMPY_I8_I8 = _register("int8", "int8")


@functools.cache
def hmx_u8_i8(depth: int) -> str:
    """Register the matrix unit's intrinsic for sums of ``depth`` products, and give its name.

    It computes ``C[i, j] += A[t, i, k] * B[t, k // 4, j, k % 4]``, for 64 ``i``, 32 ``j``,
    ``depth / 32`` of ``t`` and 32 ``k``, in loops of that order. ``A`` is uint8 and ``B`` is int8,
    and both are in the scope "global.vtcm". ``C`` is int32. The target must end in ``-hmx``.
    """
    if depth % 32 or not 64 <= depth <= tensorized.DEEPEST:
        raise InputError(
            f"the depth is a multiple of 32 from 64 to {tensorized.DEEPEST}, not {depth}"
        )
    tiles, vtcm = depth // 32, {"scope": tensorized.SCOPE, "offset_factor": 1}

    @T.prim_func(s_tir=True)
    def meaning(a: T.handle, b: T.handle, c: T.handle) -> None:
        A = T.match_buffer(a, (tiles, 64, 32), "uint8", **vtcm)
        B = T.match_buffer(b, (tiles, 8, 32, 4), "int8", **vtcm)
        C = T.match_buffer(c, (64, 32), "int32", offset_factor=1, align=4)
        with T.sblock("root"):
            T.reads(C[0:64, 0:32], A[0:tiles, 0:64, 0:32], B[0:tiles, 0:8, 0:32, 0:4])
            T.writes(C[0:64, 0:32])
            for row, column, tile, byte in T.grid(64, 32, tiles, 32):
                with T.sblock("sum"):
                    i, j, t, k = T.axis.remap("SSRR", [row, column, tile, byte])
                    C[i, j] = C[i, j] + T.cast(A[t, i, k], "int32") * T.cast(
                        B[t, k // 4, j, k % 4], "int32"
                    )

    @T.prim_func(s_tir=True)
    def instructions(a: T.handle, b: T.handle, c: T.handle) -> None:
        stride = T.int32()
        A = T.match_buffer(a, (tiles, 64, 32), "uint8", strides=(2048, 32, 1), **vtcm)
        B = T.match_buffer(b, (tiles, 8, 32, 4), "int8", strides=(1024, 128, 4, 1), **vtcm)
        C = T.match_buffer(c, (64, 32), "int32", offset_factor=1, align=4, strides=(stride, 1))
        with T.sblock("root"):
            T.reads(C[0:64, 0:32], A[0:tiles, 0:64, 0:32], B[0:tiles, 0:8, 0:32, 0:4])
            T.writes(C[0:64, 0:32])
            T.sblock_attr({MACS_ANNOTATION: 64 * 32 * depth})
            T.evaluate(_product(A[0, 0, 0], B[0, 0, 0, 0], C[0, 0], stride, tiles))

    name = f"tvm_qcom.hmx_uint8_int8_{depth}"
    s_tir.TensorIntrin.register(name, meaning, instructions, override=True)
    return name


def _product(a: Any, b: Any, c: Any, stride: Any, tiles: int) -> Any:
    addresses = map(tirx.address_of, (a, b, c))
    return tirx.call_extern("void", tensorized.PRODUCT, *addresses, stride, tiles)
