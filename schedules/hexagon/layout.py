"""How tensors lie in the DSP's memory.

A layout is the row-major shape in which a tensor is stored. It differs from the tensor's own shape
at most in the last two axes, the ``width`` (pixels) and the ``pitch`` (channels), which are padded.
What the padding holds is undefined.

The blocked layout, which is kept from layer to layer, pads the pitch to chunks of 32 channels (one
vector of 32-bit sums) and the width so that each row is whole vectors. Up to 192 channels, 1, 2 or
4 pixels together fill whole vectors; beyond that, or where rounding the width up would cost over a
tenth, each pixel does. So vector accesses are aligned, and a tensor with a multiple of 128 channels
is blocked as it stands.
"""

import math

from tvm_qcom.artifact.hexagon import OVERREAD_BYTES
from tvm_qcom.graph import Tensor
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.sizes import as_rows, round_up

Layout = tuple[int, ...]

CHUNK = 32
NARROW = 6 * CHUNK
SMALL_PITCHES = (4, 8, 16)
SLACK = OVERREAD_BYTES


def pixels_per_group(pitch_bytes: int) -> int:
    """The fewest pixels that fill whole vectors."""
    return VECTOR // math.gcd(pitch_bytes, VECTOR)


def small_pitch(channels: int) -> int | None:
    """The least pitch at which several pixels fill a chunk, if so few channels allow one."""
    return next((pitch for pitch in SMALL_PITCHES if pitch >= channels), None)


def with_pitch(tensor: Tensor, pitch: int) -> Layout:
    """The layout with the given pitch whose rows are whole vectors."""
    if len(tensor.shape) < 2:
        return (pitch,) * len(tensor.shape)
    width = round_up(tensor.shape[-2], pixels_per_group(pitch * tensor.itemsize))
    return (*tensor.shape[:-2], width, pitch)


def blocked(tensor: Tensor) -> Layout:
    channels = tensor.shape[-1] if tensor.shape else 1
    narrow = with_pitch(tensor, round_up(channels, CHUNK))
    wastes_pixels = channels > 2 * CHUNK and as_rows(narrow)[1] > 1.1 * as_rows(tensor.shape)[1]
    if channels <= NARROW and not wastes_pixels:
        return narrow
    return with_pitch(tensor, round_up(channels, max(CHUNK, VECTOR // tensor.itemsize)))


def compact(tensor: Tensor) -> Layout:
    """The blocked layout, or that of a small pitch."""
    pitch = small_pitch(as_rows(tensor.shape)[2])
    return with_pitch(tensor, pitch) if pitch else blocked(tensor)


def aligned(tensor: Tensor, layout: Layout) -> Layout:
    """The blocked layout, unless the given one's pitch serves as well."""
    pitch = as_rows(layout)[2]
    serves = pitch % (CHUNK if pitch <= NARROW else VECTOR) == 0
    return with_pitch(tensor, pitch) if serves else blocked(tensor)


def in_vectors(tensor: Tensor, layout: Layout) -> Layout:
    """Like ``aligned``, but few channels get a small pitch unless they already fill chunks."""
    return compact(tensor) if layout[-1] % CHUNK else aligned(tensor, layout)
