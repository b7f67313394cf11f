"""Sees a narrow convolution as a product of words, with pixels in the lanes.

A *bundle* is the one, two or four neighbouring output pixels that a lane computes: the fewest whose
inputs and outputs both advance by whole words. So an input row is a run of lanes of some words
each, and *strand* ``j`` is word ``j`` of every lane. Each word that a window covers is then one
vector of a strand, a few lanes or rows on. Multiplying by it is a *step*.

A step's weights are zero for the bytes that are outside an output's window. Strides, dilations,
groups and padding therefore change only which steps there are, and their weights.
"""

import functools
from typing import NamedTuple

import numpy as np

from tvm_qcom.schedules.hexagon.conv.geometry import WORD, Geometry
from tvm_qcom.schedules.sizes import ceil_div

LANES = 32


class Block(NamedTuple):
    """The sums that stay in registers together, for one window of any fused pool."""

    channels: np.ndarray
    """The output channel of each sum."""
    steps: np.ndarray
    """For each step, its row of the window, and its word from the start of the lane's margin."""
    step_of: np.ndarray
    """For ``[sum][y][x][input channel]``, the step that has that input."""
    byte_of: np.ndarray
    """The same for its place in the word."""


class Bundles(NamedTuple):
    shape: Geometry
    pitch: int
    """The input's."""
    output_pitch: int
    itemsize: int
    """The output's."""

    @property
    def pixels(self) -> int:
        """In a bundle."""
        advances = self._pixel_step * self.pitch, self.output_pitch * self.itemsize
        return next(n for n in (1, 2, WORD) if not any(n * each % WORD for each in advances))

    @property
    def _pixel_step(self) -> int:
        """The input pixels from one output pixel to the next."""
        return self.shape.strides[1] * self.shape.pool[1]

    # Along an input row

    @property
    def lane_bytes(self) -> int:
        return self.pixels * self._pixel_step * self.pitch

    @property
    def input_words(self) -> int:
        """In a lane."""
        return self.lane_bytes // WORD

    @property
    def margin(self) -> int:
        """The lanes of padding before a row."""
        return ceil_div(self.shape.padding[1] * self.pitch, self.lane_bytes)

    @property
    def reach(self) -> int:
        """How many lanes further on than its own a bundle's last input is, with the margin."""
        shape = self.shape
        last_window = (self.pixels * shape.pool[1] - 1) * shape.strides[1]
        last_pixel = last_window + (shape.window[1] - 1) * shape.dilation[1] - shape.padding[1]
        return self.margin + (last_pixel * self.pitch + shape.channels - 1) // self.lane_bytes

    @property
    def row_bytes(self) -> int:
        """Those of an input row that any window covers."""
        covered = self.shape.reach - self.shape.padding[1]
        return max(min(self.shape.size[1], covered), 1) * self.pitch

    @property
    def data_lanes(self) -> int:
        return ceil_div(self.row_bytes, self.lane_bytes)

    # Down the image

    @property
    def row_step(self) -> int:
        """The input rows from one output row to the next."""
        return self.shape.strides[0] * self.shape.pool[0]

    @property
    def _window_rows(self) -> list[int]:
        shape = self.shape
        taps = np.ndindex(shape.pool[0], shape.window[0])
        return [window * shape.strides[0] + y * shape.dilation[0] for window, y in taps]

    @property
    def phases(self) -> list[int]:
        """The remainders, by ``row_step``, of the rows that windows cover."""
        return sorted({row % self.row_step for row in self._window_rows})

    @property
    def halo(self) -> int:
        """How many more rows of each phase a band reads than it has output rows."""
        return max(self._window_rows) // self.row_step

    # The output

    @property
    def height(self) -> int:
        return self.shape.output_size[0] // self.shape.pool[0]

    @property
    def output_lanes(self) -> int:
        """In a row."""
        return ceil_div(self.shape.output_size[1] // self.shape.pool[1], self.pixels)

    @property
    def output_words(self) -> int:
        """In a lane, with the padding."""
        return self.pixels * self.output_pitch * self.itemsize // WORD

    @property
    def live_words(self) -> list[int]:
        """Those that hold any channel."""
        first_items = np.arange(self.output_words) * (WORD // self.itemsize)
        return np.flatnonzero(first_items % self.output_pitch < self.shape.outputs).tolist()

    @property
    def word_sums(self) -> int:
        """How many items of each live word are computed."""
        per_word = WORD // self.itemsize
        return per_word if self.output_pitch < per_word else min(per_word, self.shape.outputs)


@functools.lru_cache(maxsize=32)
def blocks(bundles: Bundles, words: int) -> list[list[Block]]:
    """By block of so many live words, and by window. The last word fills the last block up."""
    live, per_word = np.array(bundles.live_words), WORD // bundles.itemsize
    filled = live.take(np.arange(ceil_div(len(live), words) * words), mode="clip")
    items = np.add.outer(filled * per_word, np.arange(bundles.word_sums))
    return [
        [_block(bundles, own, window) for window in np.ndindex(bundles.shape.pool)]
        for own in items.reshape(-1, words * bundles.word_sums)
    ]


def _block(bundles: Bundles, items: np.ndarray, window: tuple[int, ...]) -> Block:
    shape = bundles.shape
    pixels, channels = np.divmod(items, bundles.output_pitch)
    channels, depth = channels.clip(max=shape.outputs - 1), shape.channels // shape.groups
    item, y, x, channel = np.ogrid[: len(items), : shape.window[0], : shape.window[1], :depth]

    row = window[0] * shape.strides[0] + y * shape.dilation[0]
    first_column = (pixels[item] * shape.pool[1] + window[1]) * shape.strides[1] - shape.padding[1]
    first_channel = channels[item] // (shape.outputs // shape.groups) * depth
    byte = (first_column + x * shape.dilation[1]) * bundles.pitch + first_channel + channel
    word, byte_of = np.divmod(byte + bundles.margin * bundles.lane_bytes, WORD)

    row_words = (bundles.reach + 1) * bundles.input_words
    places = row * row_words + word
    steps, step_of = np.unique(places, return_inverse=True)
    in_order = np.stack(np.divmod(steps, row_words), axis=1)
    return Block(channels, in_order, step_of.reshape(places.shape), byte_of)
