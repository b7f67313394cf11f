"""``update_rows``: its results, its checks, and a key cache that is kept as state."""

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import dsp
from tests.helpers.formulas import Formulas
from tvm_qcom import Error, targets
from tvm_qcom.compiler import passes, stages
from tvm_qcom.device.network import Network
from tvm_qcom.graph import Graph, Quant, State, Tensor
from tvm_qcom.graph.builder import Builder
from tvm_qcom.graph.evaluate import evaluate

pytestmark = pytest.mark.parametrize("target", ["hexagon", "adreno"])
HEADS, DEPTH = 3, 40


def updated(table, rows, positions, axis):
    result = table.copy()
    for sample, start in enumerate(np.broadcast_to(positions, len(table))):
        place = [slice(None)] * table.ndim
        place[axis] = slice(start, start + rows.shape[axis])
        if np.ndim(positions):
            result[sample][tuple(place[1:])] = rows[sample]
        else:
            result[tuple(place)] = rows
    return result


def random_pair(rng, shape, axis, count, dtype):
    fewer = (*shape[:axis], count, *shape[axis + 1 :])
    return dsp.random_array(rng, shape, dtype), dsp.random_array(rng, fewer, dtype)


def test_any_axis_type_and_layout(target):
    f = Formulas()
    cases = [  # The table's shape and type; the axis; how many rows, and where they go.
        ((9,), "int8", 0, 1, np.int32(8)),
        ((5, 3), "uint8", 1, 2, np.int8(1)),
        ((7, 5), "float16", 0, 3, np.int64(4)),
        ((2, 6, 64), "float32", 1, 2, np.int32(3)),
        ((2, 3, 50, 7), "int16", 2, 20, np.int64([30, 0])),
        ((3, 40, 33), "float32", 2, 1, np.int32([32, 0, 7])),
        ((4, 200, 96), "int32", 1, 150, np.int32(13)),
        ((2, 24, 128), "float16", 2, 1, np.int64(127)),
        ((5, 64), "int32", 1, 1, np.int32(32)),
        ((6, 2), "int64", 0, 6, np.int32(0)),
    ]
    for shape, dtype, axis, count, position in cases:
        table, rows = random_pair(f.rng, shape, axis, count, dtype)
        operands = table, rows, np.array(position)
        result = f.b.update_rows(*map(f.input, operands), axis)
        f.expect(result, expected := updated(*operands, axis))
        node = next(node for node in f.b.nodes if node.output is result)
        definition = evaluate(node, [table, rows, np.array(position, node.inputs[2].dtype)])
        np.testing.assert_array_equal(definition[0], expected)

    # Between other ops, the table and the rows are padded on Hexagon, and images on Adreno.
    for axis, position in [(0, 1), (1, [0, 3, 2]), (2, 4), (3, 5)]:
        table, rows = random_pair(f.rng, (3, 5, 7, 18), axis, 2, "float32")
        made = [f.pool("max_pool2d", f.input(x), (1, 1)) for x in (table, rows)]
        result = f.b.update_rows(*made, f.input(np.array(position, "int32")), axis)
        f.expect(f.pool("max_pool2d", result, (1, 1)), updated(table, rows, position, axis))

    # A table that is still needed, a constant one, and a transposed one.
    table, rows = random_pair(f.rng, (6, 5, 4), 1, 2, "float32")
    new, at, expected = f.input(rows), f.input(np.array(3, "int32")), updated(table, rows, 3, 1)
    kept = f.b.unary("neg", f.input(-table))
    f.expect(f.b.concat([f.b.update_rows(kept, new, at, 1), kept], 0), [*expected, *table], 1e-6)
    f.expect(f.b.update_rows(f.b.constant(table, "float32"), new, at, 1), expected)
    turned = f.b.transpose(f.input(table.transpose(1, 2, 0).copy()), (2, 0, 1))
    f.expect(f.b.update_rows(turned, new, at, 1), expected)
    updates = [op for op in f.check(target).ops if op["op"] == "update_rows"]
    assert [op["vectorized"] for op in updates] == [True] * len(f.outputs)


def test_a_position_outside_the_table_fails_the_run_unless_it_is_clamped(target):
    f = Formulas()
    table, rows = random_pair(f.rng, (3, 10, 5), 1, 4, "float32")
    x, new = f.input(table), f.input(rows)
    strict, lax = f.input(np.array(6)), f.input(np.array([-(2**32), 2**32 + 1, 7]))
    f.expect(f.named("cache").update_rows(x, new, strict, 1), updated(table, rows, 6, 1))
    clamped = f.named("lax").update_rows(x, new, lax, 1, clamps_position=True)
    f.expect(clamped, updated(table, rows, [0, 6, 6], 1))
    with f.loaded(target) as network:  # With guards, so a stray write would give another error.
        for position in (7, -1, 2**32 + 1, 2**31 - 1, -(2**31)):
            with pytest.raises(Error, match=r"'cache' .* outside the range from 0 to 6"):
                network.run(table, rows, np.array(position), f.arrays[3])
        f.compare(network.run(*f.arrays))
    with pytest.raises(ValueError, match="outside the range from 0 to 6"):
        f.b.update_rows(x, new, f.b.constant(7, "int32"), 1)
    with pytest.raises(ValueError, match="do not fit"):
        f.b.update_rows(x, new, strict, 2)


def cache_entry(length, count, dtype="float32", quant=None, scores=False):
    """Writes ``count`` keys at a position. It may give their products with all the keys."""
    b = Builder("keys")
    cache = Tensor("cache", (1, HEADS, length, DEPTH), dtype, quant)
    keys = Tensor("keys", (1, HEADS, count, DEPTH), dtype, quant)
    position = Tensor("position", (), "int32")
    after = b.named(b.update_rows(cache, keys, position, 2), "after")
    shown = b.binary("add", position, count)
    if scores:
        shown = b.tensor((1, HEADS, count, length), dtype)
        b.emit("batch_matmul", [keys, after], shown, transpose_b=True)
    outputs, states = [b.named(shown, "shown"), after], (State("cache", "after"),)
    return passes.simplify(Graph([keys, position, cache], outputs, b.nodes, states=states))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.1)])
def test_a_key_cache_is_filled_by_one_entry_and_extended_by_another(target, precision, tolerance):
    rng, cache = np.random.default_rng(0), np.zeros((1, HEADS, 40, DEPTH), "float32")
    counts = {"prefill": 8, "decode": 1}
    graphs = {name: cache_entry(40, count, scores=True) for name, count in counts.items()}
    library = stages.compile_entries(graphs, targets.resolve(target), precision)
    calls = [("prefill", 0), ("prefill", 8), ("decode", 16), ("decode", 17), ("decode", 39)]
    with tvm_qcom.connect(target, device="emulator") as remote:
        network = Network(remote, library.artifact)
        for name, position in calls:
            keys = rng.standard_normal((1, HEADS, counts[name], DEPTH), "float32")
            cache = updated(cache, keys, position, 2)
            (scores,) = network[name].run(keys, np.array(position, "int32"))
            np.testing.assert_allclose(scores, keys @ cache.swapaxes(2, 3), atol=tolerance)
        with pytest.raises(Error, match="outside the range from 0 to 39"):
            network["decode"].run(keys, np.array(40, "int32"))


def test_an_update_costs_the_same_however_long_the_cache_is(target):
    types = [("float32", None), ("float16", None), ("int8", Quant((0.1,), (3,)))]
    graphs = {
        f"{dtype} {length}": cache_entry(length, 1, dtype, quant)
        for dtype, quant in types
        for length in (32, 8192)
    }
    with tvm_qcom.connect(target, device="emulator") as remote:
        for name, graph in graphs.items():
            program = stages.schedule(graph, targets.resolve(target), "fp32")
            if target == "adreno":
                assert sum(np.prod(each.blocks) for each in program.dispatches) < 2 * HEADS * DEPTH
                continue
            with Network(remote, stages.assemble(program).artifact) as network:
                keys = np.ones((1, HEADS, 1, DEPTH), graph.inputs[0].dtype)
                steps = network.profile(keys, np.array(31, "int32"))
                assert sum(step["packets"] for step in steps) < 500, name
