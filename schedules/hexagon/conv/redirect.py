"""Has a convolution write its result where the next op would have copied it to.

That is inside the border of the next convolution's input, or among the channels of a concat.
"""

import numpy as np

from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.hexagon.conv import kernel
from tvm_qcom.schedules.hexagon.conv.spec import Spec
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.repitch import as_written
from tvm_qcom.schedules.program import Buffer
from tvm_qcom.schedules.sizes import as_rows


def redirect(
    program: HexagonProgram,
    x: Tensor,
    result: Buffer,
    rows: np.ndarray,
    pitch: int,
    whole_pixels: bool,
) -> bool:
    """Whether ``x`` is now written at the byte offsets ``rows``, a pixel every ``pitch`` bytes.

    It is if a convolution makes it for one reader alone, and it falls on whole vectors or is
    tight. Unless it gets ``whole_pixels``, other data lies right beside its channels.
    """
    if x.data is not None or len(program.readers.get(x, ())) != 1 or x in program.graph.outputs:
        return False
    source, layout = as_written(program, x)
    _, width, own_pitch = as_rows(layout)
    users = [
        i for i, launch in enumerate(program.launches) if source in launch.reads + launch.writes
    ]
    if len(users) != 1 or (launch := program.launches[users[0]]).kernel.make is not kernel.conv:
        return False
    spec = launch.kernel.spec
    assert isinstance(spec, Spec)
    pixels, unit = spec.blocks.group_bytes // (own_pitch * x.itemsize), spec.blocks.unit
    is_dense = pixels == 1 and own_pitch == x.shape[-1]
    fits = width == x.shape[-2] and (is_dense or (whole_pixels and pitch == own_pitch * x.itemsize))
    if program.graph.nodes[launch.op].output is not x or "residual" in spec.reads or not fits:
        return False
    places = (rows.reshape(-1, 1) + np.arange(0, width, pixels) * pitch).ravel()
    if (places % unit).any():
        return False
    program.launches[users[0]] = launch._replace(
        kernel=launch.kernel._replace(spec=spec._replace(reads=(*spec.reads, "places"))),
        reads=(*launch.reads, program.constant((places // unit).astype(np.int32))),
        writes=(result,),
    )
    return True
