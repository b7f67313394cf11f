"""The ``attention`` op against NumPy: its definition, and its kernels on both backends."""

import itertools

import numpy as np
import pytest

import tvm_qcom
from tests.helpers import attention, host
from tests.helpers.attention import Case
from tests.helpers.formulas import Formulas
from tvm_qcom import targets
from tvm_qcom.compiler import passes, stages
from tvm_qcom.compiler.frontend.layers import rotary
from tvm_qcom.device.network import Network
from tvm_qcom.graph.attention import attend

TARGETS = ("hexagon", "adreno")


def hidden_rows(value):
    """A mask for 3 queries and 40 keys. The second query sees none."""
    mask = np.zeros((1, 1, 3, 40), "float32")
    mask[..., 25:] = mask[..., 1, :] = value
    return mask


def test_the_definition():
    f = Formulas()
    cases = [
        Case(3, 9, 5, 7, (4, 2), 2, "float16", (2, 1, 3, 9), [1, 5], causal=True, transposed=True),
        Case(3, 40, mask=hidden_rows(-np.inf), position=30, softcap=1.5),
        Case(3, 40, mask=hidden_rows(-np.inf), guard="masked"),
        Case(3, 40, mask=hidden_rows(np.nan), guard="nan", position=20),
    ]
    for case in cases:
        f.expect(*case.add_to(f), atol=1e-5)
    f.compare(host.run(f.graph(), f.arrays))
    assert f.b.nodes[0].macs == 2 * 4 * (1 + 2 + 3) * (5 + 7)


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_a_cache_is_filled_by_one_entry_and_extended_by_another(target):
    rng, counts, capacity, depth = np.random.default_rng(0), {"prefill": 8, "decode": 1}, 72, 24
    graphs = {
        name: passes.simplify(attention.cached_entry(count, capacity, (4, 2), depth))
        for name, count in counts.items()
    }
    library = stages.compile_entries(graphs, targets.resolve(target), "fp32")
    cache = np.zeros((2, 1, 2, capacity, depth), "float16")
    calls = [("prefill", 0), ("prefill", 5), ("decode", 13), ("prefill", 60), ("decode", 71)]
    with tvm_qcom.connect(target, device="emulator") as remote:
        network = Network(remote, library.artifact)
        for name, position in [*calls, ("decode", 0)]:
            query = rng.standard_normal((1, 4, counts[name], depth), "float32")
            new = rng.standard_normal((2, 1, 2, counts[name], depth), "float32")
            cache[..., position : position + counts[name], :] = new
            (y,) = network[name].run(query, *new, np.array(position, "int32"))
            expected = attention.reference(query, *cache, depth**-0.5, 0, position, causal=True)
            np.testing.assert_allclose(y, expected, atol=3e-3)


KERNEL_CASES = [
    Case(37, 70, 40, 33, (2, 2), 2, mask=(2, 1, 1, 70)),
    Case(1, 75, 72, 64, (3, 3)),
    Case(9, 9, 16, 16, guard="nan"),  # Each product is a single register tile.
    Case(1, 200, 64, 64, (6, 2), 2, "float16", (1, 6, 1, 200), [64, 150], softcap=30.0),
    Case(5, 128, 64, 40, (4, 2), dtype="float16", position=62, causal=True, transposed=True),
    Case(9, 136, 25, 80, (4, 2), 2, "float16", position=[127, 58], causal=True, softcap=0.7),
    Case(3, 40, mask=hidden_rows(-np.inf), guard="masked", position=30, transposed=True),
]


@pytest.mark.parametrize("target", TARGETS)
def test_kernels(target):
    f = Formulas()
    for case in KERNEL_CASES:
        f.expect(*case.add_to(f), atol=3e-6 if case.dtype == "float32" else 1e-3)
    assert not f.check(target).scalar_ops


@pytest.mark.parametrize("target", TARGETS)
def test_masks_and_nans(target):
    f, case = Formulas(), KERNEL_CASES[-1]._replace(guard="none", mask=hidden_rows(0))
    query, keys, values = case.operands(f.rng)
    values[:, :, 25:33] = 1e10  # These are hidden by the mask, and so must get a weight of zero.
    f.expect(*case.add_to(f, (query, keys, values)))
    with f.loaded(target) as network:

        def run(place, array):
            return network.run(*f.arrays[:place], array, *f.arrays[place + 1 :])[0]

        for hidden in (np.finfo("float32").min, -1e9, -1e4):
            mask = hidden_rows(hidden)
            expected = attention.reference(query, keys, values, 8**-0.5, mask, case.position)
            np.testing.assert_allclose(run(3, mask), expected, 2e-3, 1e-6)
        spoiled = [(3, hidden_rows(-np.inf), "hides every key")]
        for place, array in enumerate(f.arrays[:4]):
            spoiled.append((place, array.copy(), "NaN"))
            spoiled[-1][1][0, 0, 2, 5] = np.nan
        for place, array, cause in spoiled:
            if target == "hexagon":
                with pytest.raises(tvm_qcom.Error, match=f"'op' .*{cause}"):
                    run(place, array)
            else:
                assert np.isnan(run(place, array)).any()


def test_keys_and_values_are_read_where_they_lie():
    """As Whisper's decoder has them: layers, then positions, then the heads of both."""
    f = Formulas()
    query, audio = (f.rng.standard_normal(s, "float32") for s in ((2, 2, 1, 32), (2, 2, 45, 128)))
    b, expected_heads = f.b, audio[1].reshape(2, 45, 4, 32).swapaxes(1, 2)
    layer = b.reshape(b.slice(f.input(audio), {0: slice(1, 2)}), (2, 45, 4, 32))
    keys, values = (b.transpose(half, (0, 2, 1, 3)) for half in b.split(layer, [2, 4], 2))
    expected = attention.reference(query, *np.split(expected_heads, 2, 1), 0.2)
    f.expect(attend(b, f.input(query), keys, values, 0.2), expected, atol=3e-6)
    assert [op["op"] for op in f.check("hexagon").ops if op["steps"]] == ["attention"]


def test_a_prompt_is_tested_and_may_outgrow_the_integers():
    """The first task sees 4,096 keys, and takes 16-bit products. The second takes floats."""
    f = Formulas()
    case = Case(
        16, 4160, 8, 8, (1, 1), dtype="float16", position=4088, causal=True, transposed=True
    )
    f.expect(*case.add_to(f), atol=6e-4)
    with f.loaded("hexagon") as network:
        f.compare(network.run(*f.arrays))
        for place, special in itertools.product(range(3), (np.nan, -np.inf)):
            arrays = [array.copy() for array in f.arrays[:3]]
            arrays[place][0, 0, 2, 5] = special
            with pytest.raises(tvm_qcom.Error, match="a NaN"):
                network.run(*arrays, np.array(3, "int32"))


@pytest.mark.parametrize("target", TARGETS)
def test_rotation(target):
    f = Formulas()
    for channels, pairs, interleaved, dtype in [
        (64, 32, False, "float32"),
        (100, 40, False, "float32"),
        (75, 35, True, "float32"),
        (80, 40, False, "float16"),
    ]:
        x = f.rng.standard_normal((2, 3, 2, channels)).astype(dtype)
        tables = f.rng.uniform(-1, 1, (2, 3, 1, pairs)).astype(dtype)
        bounded = [f.b.check(f.input(each), -9, 9, "too large") for each in (x, *tables)]
        y = rotary.rotate(f.b, *bounded, interleaved=interleaved)
        expected = attention.rotated(x, *tables, interleaved)
        f.expect(y, expected, atol=2e-6 if dtype == "float32" else 4e-3)
    assert not f.check(target).scalar_ops


def test_a_token_costs_only_the_positions_in_use():
    new = [np.ones((1, heads, 1, 64), "float32") for heads in (9, 3, 3)]
    library = tvm_qcom.build(attention.cached_entry(1, 8192), "hexagon")
    with tvm_qcom.connect("hexagon", device="emulator") as remote:
        network = Network(remote, library.artifact)
        short, long = (
            sum(step["packets"] for step in network.profile(*new, np.array(position, "int32")))
            for position in (20, 511)
        )
    assert short < 3300
    assert f"position that it holds adds {9 * 2 * 64:,} to a call" in library.report["notes"][0]
    assert 9 * 512 * 2 * 64 / long > 24
