"""A task's attention with float products.

Both products have the register tile of ``gemm``: ``vdelta`` spreads one value of each row, which
multiplies whole vectors of keys or of values. float16 operands are multiplied into float32, 64 at
a time, but their sums take two packets, so the limit is 32 products a packet for either type.

Keys whose channels lie in the lanes are multiplied as they are, and the lanes of 32 such products
are then added up together. That takes about twice the packets, but needs no transposing.
"""

import functools
import math
from collections.abc import Sequence

from tvm import tirx

from tvm_qcom.schedules.hexagon.builder import VECTOR, Cell, Expr
from tvm_qcom.schedules.hexagon.faults import bits_of, fail_above, magnitude_mask
from tvm_qcom.schedules.hexagon.lanes import shuffle
from tvm_qcom.schedules.hexagon.qfloat import functions
from tvm_qcom.schedules.hexagon.qfloat.arithmetic import MAGNITUDE, OPERAND_LIMIT, SIGN
from tvm_qcom.schedules.hexagon.qfloat.attention import exponentials
from tvm_qcom.schedules.hexagon.qfloat.attention.matrix import Matrix
from tvm_qcom.schedules.hexagon.qfloat.attention.spec import LANES, RegisterTile
from tvm_qcom.schedules.hexagon.qfloat.attention.tile import (
    OWN_CONTROLS,
    Tile,
    fold_each,
    without_padding,
)
from tvm_qcom.schedules.sizes import ceil_div


def operand_limit(dtype: str) -> float:
    """The greatest magnitude of a key, a value or a scaled query, for keys of that type."""
    return OPERAND_LIMIT if dtype == "float32" else 65_504.0


class FloatTask:
    def __init__(self, tile: Tile) -> None:
        self.tile, self.b, self.spec, self.floats = tile, tile.b, tile.spec, tile.floats
        self.itemsize = self.spec.itemsize
        self.magnitudes = self.b.splat(magnitude_mask(self.itemsize), f"int{8 * self.itemsize}")
        self.greatest = self.b.cell(self.b.splat(0))
        """The magnitudes of the keys and values so far, if they are tested."""

    def run(self) -> None:
        tile, spec, places = self.tile, self.spec, self.tile.places
        buffers = tile.operands.keys, tile.operands.values, tile.operands.starts
        keys, values = Matrix.keys_and_values(self.b, spec, buffers, tile.head, tile.keys)
        self._fetch(keys, 0, 0, spec.score_tile().columns if spec.attrs.transposed_keys else None)
        self._scale_queries()
        if spec.attrs.transposed_keys:
            self._multiply(places.narrow, keys, places.scores, spec.score_tile())
        else:
            self._multiply_along_lanes(keys)
        self._fetch(values, 0, 0, spec.value_tile().columns)
        vectors = tile.count(tile.keys, spec.lanes)
        peaks = tile.find_peaks(vectors * spec.parts, lambda row, score: score)
        exponentiate = self._exponentiate if spec.parts == 1 else self._exponentiate_to_halves
        inverses = tile.invert(peaks, exponentiate(vectors, peaks))
        self._multiply(places.scores, values, places.narrow, spec.value_tile())
        tile.write(inverses, lambda vector, total: total)
        if spec.tests_operands:
            limit = bits_of(operand_limit(spec.dtype), spec.dtype)
            tested = [(self.greatest.get(), self.magnitudes)]
            fail_above(self.b, tile.results.operand_fault, tested, limit, self.itemsize)

    def _narrowed(self, parts: Sequence[Expr]) -> Expr:
        """Consecutive float32 vectors, as one of the keys' type."""
        if len(parts) == 1:
            return parts[0]
        return self.b.vdealh(self.floats.narrow(parts, self.spec.dtype))

    def _scale_queries(self) -> None:
        b, tile, spec, scale = self.b, self.tile, self.spec, self.spec.attrs.scale
        with b.loop(ceil_div(spec.sizes.depth, spec.lanes)) as i:
            rows = [
                [tile.query(i * spec.parts + k, r) for k in range(spec.parts)] for r in tile.rows
            ]
            for r, parts in enumerate(rows):
                scaled = [self.floats.mul(part, scale) for part in parts]
                tile.store(tile.places.narrow, i, r, self._narrowed(scaled))
            if spec.tests_operands:
                tested = [(part, b.splat(MAGNITUDE)) for parts in rows for part in parts]
                limit = bits_of(operand_limit(spec.dtype) / max(abs(scale), 1), "float32")
                fail_above(b, tile.results.operand_fault, tested, limit, 4)

    def _exponentiate(self, vectors: Expr, peaks: Expr) -> Expr:
        """Replace the scores by weights, and give each row's total.

        The exponentials need all the registers, so they have a loop to themselves.
        """
        b, tile, floats = self.b, self.tile, self.floats
        scores, tops = tile.places.scores, tile.spread(peaks)
        with b.loop(vectors) as i:
            below = [floats.sub(tile.load(scores, i, r), top) for r, top in enumerate(tops)]
            for r, each in enumerate(below):
                tile.store(scores, i, r, functions.exp(floats, tile.f.vor(each, SIGN)))
        totals = [b.cell(b.splat(0)) for _ in tile.rows]
        with b.loop(vectors) as i:
            for r, total in enumerate(totals):
                total.set(floats.add(total.get(), tile.load(scores, i, r)))
        return tile.fold(floats.add, [total.get() for total in totals])

    def _exponentiate_to_halves(self, vectors: Expr, peaks: Expr) -> Expr:
        """The same for float16 values. Two vectors of scores give one of weights."""
        b, tile, floats = self.b, self.tile, self.floats
        scores, tops = tile.places.scores, tile.spread(peaks)
        totals, ones = [b.cell(b.splat(0)) for _ in tile.rows], b.splat(1.0, "float16")
        with b.loop(vectors) as i:
            rows = [[tile.load(scores, 2 * i + k, r) for k in (0, 1)] for r in tile.rows]
            for r, (row, top, total) in enumerate(zip(rows, tops, totals, strict=True)):
                weights = exponentials.as_float16(b, row, top, math.log2(math.e))
                tile.store(scores, i, r, weights)
                both = floats.join(*b.halves(b.vmpy_qf32_hf(weights, ones)))
                total.set(floats.ieee(floats.plus(both, total.get())))
        return tile.fold(floats.add, [total.get() for total in totals])

    # Products

    def _test(self, vector: Expr, mask: Expr) -> None:
        if self.spec.tests_operands:
            greater = self.b.vmaxw if self.itemsize == 4 else self.b.vmaxh
            self.greatest.set(greater(self.greatest.get(), self.b.vand(vector, mask)))

    def _used_magnitudes(self, matrix: Matrix, vector: Expr) -> Expr:
        """The mask for ``_test`` that leaves out a vector's unused columns."""
        b = self.b
        if isinstance(matrix.columns, int) and matrix.columns % self.spec.lanes == 0:
            return self.magnitudes
        nbytes = matrix.columns * self.itemsize - vector * VECTOR
        used = b.first_bytes(b.clamp(nbytes, 1, VECTOR))
        return b.vand(
            self.magnitudes, b.vandqrt(used, tirx.Select(tirx.convert(nbytes > 0), -1, 0))
        )

    def _fetch(self, matrix: Matrix, row: Expr, vector: Expr, vectors: int | None) -> None:
        if self.spec.prefetch:
            matrix.fetch(row, vector, vectors)

    def _multiply(self, source: int, matrix: Matrix, result: int, shape: RegisterTile) -> None:
        """The rows in one part of the scratch memory times a matrix, into another part."""
        b, tile, spec = self.b, self.tile, self.spec
        vectors = tile.count(matrix.columns, spec.lanes)
        tiles = tile.count(vectors, shape.columns)
        with b.loop(tiles) as i, b.loop(spec.rows // shape.rows) as j:
            last = tirx.max(vectors - shape.columns, 0)  # The last tile moves back to be whole.
            column, row = b.let(tirx.min(i * shape.columns, last)), j * shape.rows
            with b.when(i + 1 < tiles):
                self._fetch(matrix, 0, column + shape.columns, shape.columns)
            # With one tile each, both products would share their zeros but for ``result``.
            counter = tile.head + i + j + result
            sums = self._zeros(shape.rows * shape.columns * spec.parts, counter)
            self._accumulate(sums, source, matrix, row, column, shape)
            totals = iter(sums)
            for r in range(shape.rows):
                for c in range(shape.columns):
                    parts = [self.floats.ieee(next(totals).get()) for _ in range(spec.parts)]
                    in_order = shuffle(b, parts, 4)
                    for k, part in enumerate(in_order):
                        tile.store(result, (column + c) * spec.parts + k, row + r, part)

    def _zeros(self, count: int, counter: Expr) -> list[Cell]:
        """As in ``gemm``, each is made from a zero that LLVM cannot see through."""
        b = self.b
        b.set_barrier(counter)
        first = b.let(OWN_CONTROLS + self.spec.lanes + b.opaque(0))
        zeros = (b.load(self.tile.operands.table, (first + i) * VECTOR) for i in range(count))
        return [b.cell(self.floats.sum(zero, 0.0)) for zero in zeros]

    def _accumulate(
        self,
        sums: Sequence[Cell],
        source: int,
        matrix: Matrix,
        row: Expr,
        column: Expr,
        shape: RegisterTile,
    ) -> None:
        """Steps past the matrix's last row repeat it. The rows have zeros there."""
        b, tile, lanes = self.b, self.tile, self.spec.lanes
        masks = [self._used_magnitudes(matrix, column + c) for c in range(shape.columns)]
        chunks, unroll = tile.count(matrix.rows, lanes), shape.unroll
        is_even = unroll == 1 or (isinstance(matrix.rows, int) and matrix.rows % unroll == 0)

        def step(runs: Sequence[Expr], lane: Expr, depth: Expr) -> None:
            control = b.load(tile.operands.table, (OWN_CONTROLS + lane) * VECTOR)
            depth = depth if is_even else b.clamp(depth, None, matrix.rows - 1)
            right = [matrix.load(depth, column + c) for c in range(shape.columns)]
            left = [b.vdelta(run, control) for run in runs]
            products = (each for x in left for y in right for each in matrix.products(x, y))
            for total, product in zip(sums, products, strict=True):
                total.set(self.floats.join(total.get(), product))
            for vector, mask in zip(right, masks, strict=True):
                self._test(vector, mask)

        with b.loop(chunks) as chunk:
            with b.when(chunk + 1 < chunks):
                self._fetch(matrix, (chunk + 1) * lanes, column, shape.columns)
            runs = [tile.load(source, chunk, row + r) for r in range(shape.rows)]
            left_over = b.clamp(matrix.rows - chunk * lanes, 1, lanes)
            with b.loop(tile.count(left_over, unroll)) as turn:
                for lane in (turn * unroll + i for i in range(unroll)):
                    step(runs, lane, chunk * lanes + lane)

    def _multiply_along_lanes(self, keys: Matrix) -> None:
        """The scores for keys that are not transposed. Those past the last in use repeat it."""
        b, tile, spec = self.b, self.tile, self.spec
        nbytes = spec.sizes.depth * self.itemsize
        vectors = range(ceil_div(nbytes, VECTOR))

        def dot(query: Sequence[Expr], key: Expr) -> Expr:
            products: list[Expr] = []
            for i in vectors:
                vector = keys.load(b.clamp(key, None, keys.rows - 1), i)
                vector = without_padding(b, vector, nbytes - i * VECTOR)
                self._test(vector, self.magnitudes)
                products += keys.products(query[i], vector)
            return self.floats.ieee(functools.reduce(self.floats.join, products))

        with b.loop(tile.count(keys.rows, LANES)) as block:
            with b.when((block + 1) * LANES < keys.rows):
                self._fetch(keys, (block + 1) * LANES, 0, None)
            with b.loop(spec.rows) as row:
                query = [tile.load(tile.places.narrow, i, row) for i in vectors]
                scores = fold_each(
                    b, self.floats.add, lambda k: dot(query, block * LANES + k), LANES
                )
                tile.store(tile.places.scores, block, row, scores)
