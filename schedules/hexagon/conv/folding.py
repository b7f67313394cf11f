"""Fills the vectors of a convolution with 16 output channels or fewer.

Two, four or eight neighbouring pixels are computed as one pixel of 32 channels, by a wider window
with a longer stride. The result is the same tensor, stored with a pitch of 16, 8 or 4.
"""

from dataclasses import replace

import numpy as np

from tvm_qcom.graph import Node
from tvm_qcom.graph.fixed_point import channel_parameters
from tvm_qcom.graph.ir import rearranged
from tvm_qcom.schedules.hexagon.conv.geometry import has_constant_weights
from tvm_qcom.schedules.hexagon.layout import (
    CHUNK,
    SMALL_PITCHES,
    Layout,
    blocked,
    ceil_div,
    with_pitch,
)


def fold(node: Node) -> tuple[Node, Layout]:
    """The node to compute, and the layout in which it leaves the given node's output."""
    output, attrs = node.output, node.attrs
    pitch = next((pitch for pitch in SMALL_PITCHES if pitch >= output.shape[-1]), CHUNK)
    count = CHUNK // pitch
    if attrs.get("tight"):
        return node, output.shape
    is_plain = node.op == "conv2d" and attrs["groups"] == attrs["dilation"][1] == 1
    if count == 1 or not is_plain or not output.quant or not has_constant_weights(node):
        return node, blocked(output)
    if output.shape[2] < 4 * count:
        return node, blocked(output)
    (x, w, bias, *rest), stride = node.inputs, attrs["strides"][1]
    channels = np.tile(np.arange(pitch).clip(max=w.shape[0] - 1), count)
    wide = np.empty((CHUNK, w.shape[1], w.shape[2] + (count - 1) * stride, w.shape[3]), w.dtype)
    wide[:] = channel_parameters(w)[1].take(channels, mode="clip").reshape(-1, 1, 1, 1)
    for lane, channel in enumerate(channels):
        wide[lane, :, lane // pitch * stride :][:, : w.shape[2]] = np.asarray(w.data)[channel]
    inputs = [
        x,
        rearranged(w, wide, channels),
        rearranged(bias, np.asarray(bias.data)[channels], channels),
    ]
    folded = replace(output, shape=(*output.shape[:2], ceil_div(output.shape[2], count), CHUNK))
    attrs = attrs | {"strides": (attrs["strides"][0], stride * count)}
    return Node(node.op, [*inputs, *rest], [folded], attrs), with_pitch(output, pitch)
