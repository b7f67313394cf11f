"""Hides the definitions of vectors from TVM's analyzer, which would take most of a compile.

While TVM prints LLVM IR, its analyzer expands each variable into its definition, and simplifies
that again. So a chain of vector instructions takes quadratic time or worse, and each link redoes
the addresses of all the loads before it. The analyzer stops at a load from a buffer. So each vector
passes through a cell, which LLVM turns back into a register. This comes after ``packets.order``,
which would take a value in a cell to hold its register to the end.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tvm_qcom.schedules.hexagon.instructions import PAIR, SINGLE


def pass_vectors(body: Any) -> Any:
    """The same statements, with a store and a load wherever a vector is bound to a variable."""
    cells = {
        dtype: tirx.decl_buffer((1,), dtype, "link", scope="local", layout=None)
        for dtype in (SINGLE, PAIR)
    }
    loads = {dtype: tirx.BufferLoad(cell, [0]) for dtype, cell in cells.items()}

    def through_cell(bind: Any) -> Any:
        kind = bind.var.ty
        dtype = str(kind.dtype) if isinstance(kind, tvm.ir.PrimType) else None
        if dtype not in cells:
            return bind
        store = tirx.BufferStore(cells[dtype], bind.value, [0])
        return tirx.SeqStmt([store, tirx.Bind(bind.var, loads[dtype])])

    body = tvm_ffi.structural_map(body, (tirx.Bind, through_cell))
    return tirx.SeqStmt([*map(tirx.AllocBuffer, cells.values()), body])
