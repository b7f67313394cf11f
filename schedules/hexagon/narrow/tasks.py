"""Cuts the output into tiles and tasks, and lists what each task copies and computes.

A tile is some vectors of 32 neighbouring lanes. There are two ways to lay them over an image:

by rows  Tiles stay within a row, and its last one steps back. A task is a rectangle.
flat     Tiles run on from row to row, so short rows leave no lane idle. The output's rows are then
         as long as those of the strands, with their border. A task is a run of tiles.

Flat rows may also *wrap*: they have no room for a border, so the steps that reach past a row's end
select the zero point in those lanes. The output then needs no longer rows than usual.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvm_qcom.schedules.hexagon.builder import VECTOR, Expr
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.layout import pixels_per_span
from tvm_qcom.schedules.hexagon.narrow.bundles import LANES, Bundles
from tvm_qcom.schedules.hexagon.narrow.strands import Run
from tvm_qcom.schedules.sizes import ceil_div, round_up

_SCRATCH_BYTES = 48 << 10
"""What a task's strands should take. It is about what the lines of a depthwise layer take."""
_ROWS_PER_HALO_ROW = 3
"""A wide image is cut into columns, until bands have so many rows for each that they share."""


class Division(NamedTuple):
    bundles: Bundles
    tile: int
    """Its vectors."""
    is_flat: bool
    output_lanes: int
    """From one row of the output to the next."""
    bands: int
    columns: int
    """An image's tasks lie in so many bands and columns."""

    @classmethod
    def of(
        cls, bundles: Bundles, tile: int, threads: int, output_lanes: int, *, is_flat: bool
    ) -> "Division | None":
        """Tasks whose strands are small enough, or None if the image does not fill a tile."""
        one = cls(bundles, tile, is_flat, output_lanes, bands=1, columns=1)
        if one.run_lanes < tile * LANES:
            return None
        room = _SCRATCH_BYTES // (bundles.lane_bytes * len(bundles.phases))  # In lanes.
        images, height, halo = bundles.shape.images, bundles.height, bundles.halo
        least_rows = min(height, _ROWS_PER_HALO_ROW * halo + 1)
        if not is_flat:
            lanes = max(room // (least_rows + halo) - bundles.reach - LANES, bundles.reach)
            columns = ceil_div(one.run_tiles, max(lanes // (tile * LANES), 1))
            if images * height < threads:
                columns = round_up(columns, threads)
            one = one._replace(columns=min(columns, one.run_tiles))
        bands = ceil_div(height, max(room // one.row_lanes - halo - is_flat, least_rows))
        bands = round_up(bands, threads // np.gcd(threads, images * one.columns).item())
        return one._replace(bands=min(bands, one.run_tiles if is_flat else height))

    @property
    def wraps(self) -> bool:
        return self.is_flat and self.output_lanes < _bordered_lanes(self.bundles)

    @property
    def run_lanes(self) -> int:
        """Those that tiles run along: a row or, up to a whole vector of the output, an image."""
        if not self.is_flat:
            return self.output_lanes
        span = pixels_per_span(self.bundles.output_words * WORD)
        return round_up(self.bundles.height * self.output_lanes, span)

    @property
    def run_tiles(self) -> int:
        return ceil_div(self.run_lanes, self.tile * LANES)

    @property
    def tiles(self) -> int:
        runs = self.bundles.shape.images * (1 if self.is_flat else self.bundles.height)
        return runs * self.run_tiles

    @property
    def tasks(self) -> int:
        return self.bundles.shape.images * self.bands * self.columns

    @property
    def row_lanes(self) -> int:
        """From one row of a strand to the next. By rows, there is room for a run's extra lane."""
        if self.is_flat:
            return self.output_lanes
        lanes = ceil_div(self.run_tiles, self.columns) * self.tile * LANES
        return round_up(lanes + self.bundles.reach + 1, LANES)

    @property
    def phase_rows(self) -> int:
        """The most that a task has of each phase."""
        if not self.is_flat:
            return ceil_div(self.bundles.height, self.bands) + self.bundles.halo
        lanes = ceil_div(self.run_tiles, self.bands) * self.tile * LANES
        return min(ceil_div(lanes, self.row_lanes) + 1, self.bundles.height) + self.bundles.halo

    @property
    def strand_vectors(self) -> int:
        """With room for the lanes before the first row, and for those that idle lanes read."""
        lanes = len(self.bundles.phases) * self.phase_rows * self.row_lanes
        return ceil_div(lanes + max(self.bundles.reach, self.bundles.margin), LANES) + 2


def _bordered_lanes(bundles: Bundles) -> int:
    """Those of a flat row with its border. Its margin is the right border of the row before."""
    with_data = bundles.margin + bundles.data_lanes
    return max(with_data, bundles.output_lanes + max(bundles.reach - bundles.margin, 0))


def flat_row_lanes(bundles: Bundles) -> int:
    """The shortest flat rows that do not wrap."""
    lanes = _bordered_lanes(bundles)
    if bundles.shape.images == 1:
        return lanes
    return round_up(lanes, pixels_per_span(bundles.output_words * WORD))  # Each starts aligned.


class Header(NamedTuple):
    """A task's row in the table: its first byte of the source, and its part of the other tables."""

    source: Expr
    first_border: Expr
    borders: Expr
    first_run: Expr
    runs: Expr
    first_tile: Expr
    tiles: Expr


class Tables(NamedTuple):
    headers: np.ndarray
    borders: np.ndarray
    """The vectors of a strand that are filled with the zero point."""
    runs: np.ndarray
    """Each is a ``Run``, in bytes."""
    tiles: np.ndarray
    """Each tile's first byte in a strand, its first vector of the output, and its first lane."""


class _Task(NamedTuple):
    image: int
    rows: range
    lanes: range
    tiles: np.ndarray
    """The row and the lane at which each starts."""


def _tasks(division: Division) -> Iterator[_Task]:
    bundles, size = division.bundles, division.tile * LANES
    starts = np.minimum(np.arange(division.run_tiles) * size, division.run_lanes - size)
    for image in range(bundles.shape.images):
        if division.is_flat:
            for own in np.array_split(starts, division.bands):
                last_row = min((own[-1] + size - 1) // division.row_lanes, bundles.height - 1)
                rows = range(own[0] // division.row_lanes, last_row + 1)
                tiles = np.stack(np.divmod(own, division.row_lanes), axis=1)
                yield _Task(image, rows, range(bundles.output_lanes), tiles)
            continue
        bands = np.array_split(np.arange(bundles.height), division.bands)
        for band, own in itertools.product(bands, np.array_split(starts, division.columns)):
            lanes = range(own[0], min(own[-1] + size, bundles.output_lanes))
            tiles = np.stack(np.meshgrid(band, own, indexing="ij"), axis=2).reshape(-1, 2)
            yield _Task(image, range(band[0], band[-1] + 1), lanes, tiles)


def tables(division: Division, source_row_bytes: int) -> Tables:
    bundles, headers = division.bundles, []
    borders, runs, tiles = list[int](), list[Run](), list[list[int]]()
    for task in _tasks(division):
        # By rows, the first lane of each run is at the start of a vector.
        before = max(bundles.margin - task.lanes.start, 0)
        origin = 0 if division.is_flat else -before % LANES
        own_borders, own_runs = _copies(division, task, origin, source_row_bytes)
        first_source = min((run.source for run in own_runs), default=0)
        parts = len(borders), len(own_borders), len(runs), len(own_runs)
        headers.append(Header(first_source, *parts, len(tiles), len(task.tiles)))
        borders += own_borders
        runs += own_runs

        row, lane = task.tiles.T
        place = origin + (row - task.rows.start) * division.row_lanes + lane - task.lanes.start
        output = (task.image * bundles.height + row) * division.output_lanes + lane
        first_vector = output * bundles.output_words * WORD // VECTOR
        tiles += np.stack([place * WORD, first_vector, lane], axis=1).tolist()
    # A table that nothing reads still needs a buffer.
    filled = headers, borders or [0], runs or [Run(0, 0, 0, 0)], tiles
    return Tables(*(np.array(rows, np.int64) for rows in filled))


def _copies(
    division: Division, task: _Task, origin: int, source_row_bytes: int
) -> tuple[list[int], list[Run]]:
    """The vectors of border and the runs that give a task all the lanes that it reads."""
    bundles, shape, runs = division.bundles, division.bundles.shape, []
    start, read = task.lanes.start - bundles.margin, len(task.lanes) + bundles.reach
    first, end = max(start, 0), min(start + read, bundles.data_lanes)
    if end < bundles.data_lanes and bundles.row_bytes % bundles.lane_bytes:
        end += 1  # Every run's last lane is cut as the row's is, so this one must be spare.
    is_read, is_copied = np.zeros((2, division.strand_vectors * LANES), bool)
    for (i, phase), row in itertools.product(
        enumerate(bundles.phases), range(len(task.rows) + bundles.halo)
    ):
        place = origin + (i * division.phase_rows + row) * division.row_lanes
        is_read[place : place + read] = True
        y = (task.rows.start + row) * bundles.row_step + phase - shape.padding[0]
        if 0 <= y < shape.size[0] and first < end:
            place += first - start
            whole_vectors, last_lane = divmod(end - first - 1, LANES)
            is_copied[place : place + (whole_vectors + 1) * LANES] = True
            source = (task.image * shape.size[0] + y) * source_row_bytes
            source += first * bundles.lane_bytes
            runs.append(Run(source, place * WORD, whole_vectors, last_lane * WORD))
    is_border = (is_read & ~is_copied).reshape(-1, LANES).any(axis=1)
    return np.flatnonzero(is_border).tolist(), runs
