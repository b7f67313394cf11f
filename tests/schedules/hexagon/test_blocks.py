"""Products and lookups with block-quantized weights, on the emulated DSP."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

import tvm_qcom
from tests.helpers import dsp
from tests.helpers.block_sums import exact_product
from tests.helpers.blocks import (
    GGUF_TYPES,
    gguf_weights,
    lookup_graph,
    onnx_weights,
    product_graph,
    real_weights,
)
from tvm_qcom import targets
from tvm_qcom.compiler import passes, stages
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.block_weights import BlockValues
from tvm_qcom.graph.blocks import block_dense, block_gather
from tvm_qcom.graph.builder import Builder
from tvm_qcom.schedules.hexagon.blocks import tiling
from tvm_qcom.schedules.hexagon.blocks.form import Form
from tvm_qcom.schedules.hexagon.blocks.packing import pack

CHIP = "hexagon-qcs6490"
ERRORS = {1: 1e-2, 2: 2e-4, 3: 2e-6}
"""For each number of planes: how far a result may be off, in root mean square, as a share."""


def together(graphs):
    """One graph of them all, whose ports have names of their own."""
    for number, graph in enumerate(graphs):
        for port in (*graph.inputs, *graph.outputs):
            port.name += str(number)
    return dsp.side_by_side(graphs)


def activations(rng, rows, depth):
    """Each block of 32 has a size of its own."""
    sizes = rng.lognormal(size=(rows, -(-depth // 32))).repeat(32, 1)[:, :depth]
    return (rng.normal(size=(rows, depth)) * sizes).astype("float32")


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def check_products(cases, planes, target="hexagon"):
    """Each case is weights and their input. It must be exact, and close to the true product."""
    graphs = [product_graph(weights, len(x), rounds_input=planes == 1) for weights, x in cases]
    precision = "fp16" if planes == 2 else "fp32"
    ran = dsp.run(together(graphs), [x for _, x in cases], target, precision=precision)
    assert [op["op"] for op in ran.ops].count("block_dense") == len(cases), "a matrix was split"
    for (weights, x), y in zip(cases, ran.outputs, strict=True):
        np.testing.assert_array_equal(y, exact_product(x, weights, planes), repr(weights))
        assert relative_error(y, x @ real_weights(weights).T) < ERRORS[planes], weights
    assert not ran.scalar_ops
    return ran


def lower(graph, target=CHIP):
    return stages.schedule(passes.simplify(graph), targets.resolve(target), "fp32")


def test_every_gguf_type_is_exact():
    rng = np.random.default_rng(0)
    check_products(
        [(gguf_weights(rng, t, 50, 256), activations(rng, 1, 256)) for t in GGUF_TYPES], 1
    )


def test_any_shape_is_exact():
    """Tiles of several rows and strips, a last tile that overlaps, and several batches of steps."""
    rng = np.random.default_rng(1)
    cases = [
        (gguf_weights(rng, "Q4_0", 100, 800), activations(rng, 2, 800)),
        (onnx_weights(rng, 1, 5, bits=2, block=16), activations(rng, 5, 5)),
        (onnx_weights(rng, 130, 300, block=256, zero_points="uint8"), activations(rng, 1, 300)),
    ]
    check_products(cases, 1, "hexagon-v66")


@pytest.mark.parametrize(
    ("planes", "options"),
    [
        (3, {"block": 128, "zero_points": "uint8"}),
        (3, {"bits": 8, "scales": "float16"}),
        (2, {"bits": 2, "block": 16, "zero_points": "float32"}),
    ],
)
def test_an_input_that_may_not_be_rounded_keeps_more_planes(planes, options):
    rng = np.random.default_rng(2)
    check_products([(onnx_weights(rng, 70, 200, **options), activations(rng, 3, 200))], planes)


@pytest.mark.parametrize(("kind", "target"), [("Q4_0", f"{CHIP}-nodma"), ("Q8_0", "hexagon-v73")])
def test_extreme_inputs_neither_overflow_nor_spoil_other_blocks(kind, target):
    """The weights are too large for one pass. The first rows give the greatest sums there are."""
    rng, depth = np.random.default_rng(3), 64 * 260
    weights = gguf_weights(rng, kind, 64, depth)
    weights.codes[0], weights.scales.floats[0] = 0, -2047 / 2048
    x = rng.normal(size=(7, depth)).astype("float32")
    x[0], x[1], x[2, 64:], x[3, 100] = np.nextafter(np.float32(63 / 32), 0), 0, 0, 24_000
    x[4] *= 1e15
    x[5] *= 1e-20
    weights.codes[1:, 100] = weights.zero_points  # These rows do not see the outlier.
    (y,) = check_products([(weights, x)], 1, target).outputs
    expected = x @ real_weights(weights).T
    assert not y[1].any()
    assert max(relative_error(y[row], expected[row]) for row in (0, 2, 4, 5, 6)) < ERRORS[1]
    # The outlier's block is lost, as in any int8 form. That is 32 of the terms.
    assert relative_error(y[3, 1:], expected[3, 1:]) < 2 * np.sqrt(32 / depth)


def test_k_quants_keep_their_precision_for_an_input_that_is_not_rounded():
    weights = gguf_weights(np.random.default_rng(0), "Q4_K", 8, 256)
    (product,) = (n for n in lower(product_graph(weights, 1)).graph.nodes if n.macs)
    assert not Form.of(product.attrs.weights).is_grouped
    np.testing.assert_array_equal(product.attrs.weights.dequantize(), weights.dequantize())


def test_each_type_is_stored_about_as_small_as_in_its_file():
    for kind in GGUF_TYPES:
        count, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
        stored = pack(gguf_weights(np.random.default_rng(0), kind, 64, 256)).strips.nbytes
        assert stored <= 64 * 256 // count * nbytes * (1.2 if kind == "Q2_K" else 1.04), kind


@pytest.mark.parametrize("target", ["hexagon", "hexagon-v66"])
def test_a_nan_or_an_infinity_fails_the_run(target):
    rng = np.random.default_rng(4)
    weights, x = gguf_weights(rng, "Q4_0", 50, 256), activations(rng, 1, 256)
    with tvm_qcom.load(
        product_graph(weights, 1, rounds_input=True), target, device="emulator"
    ) as net:
        for value in (np.nan, -np.inf, 3e38, 1e19):
            with pytest.raises(tvm_qcom.Error, match=r"'layer'.*NaN, an infinity"):
                net(np.where(np.arange(256) == 200, np.float32(value), x))
        np.testing.assert_array_equal(net(x), exact_product(x, weights, 1))


def test_scales_that_range_widely_are_split():
    """Each row of the input meets only blocks of one size."""
    rng = np.random.default_rng(5)
    weights, sizes = onnx_weights(rng, 50, 256), np.repeat(np.float32([1e4, 1, -1e-4, 1e-8]), 2)
    scales = rng.uniform(1, 2, (50, 8)).astype("float32") * sizes
    weights = replace(weights, scales=BlockValues(scales))
    library = tvm_qcom.build(product_graph(weights, 1, rounds_input=True), "hexagon")
    assert "stored and multiplied 4 times" in library.report["notes"][0]
    with tvm_qcom.connect("hexagon", device="emulator") as remote:
        net = remote.load(library)
        for chosen in np.eye(4, dtype="float32"):
            x = activations(rng, 1, 256) * chosen.repeat(64)
            assert relative_error(net(x), x @ real_weights(weights).T) < ERRORS[1]


def test_lookups_give_the_rows():
    rng, ids = np.random.default_rng(6), np.array([[0, 33], [-1, 64]])
    matrices = [gguf_weights(rng, kind, 70, 256) for kind in ("Q8_0", "Q4_0", "Q5_0", "Q3_K")]
    matrices += [gguf_weights(rng, kind, 70, 256) for kind in ("Q6_K", "Q2_K")]
    matrices.append(onnx_weights(rng, 70, 300, bits=7, block=128, zero_points="uint8"))
    ran = dsp.run(together([lookup_graph(w, ids.shape, "int64") for w in matrices]), [ids] * 7)
    for number, (weights, y) in enumerate(zip(matrices, ran.outputs, strict=True)):
        expected = real_weights(weights)[ids]
        np.testing.assert_allclose(y, expected, 2e-7, 1e-8 * np.abs(expected).max())
        if number < 2:
            np.testing.assert_array_equal(y, expected)
    assert not ran.scalar_ops


def test_a_layer_shares_its_rounding_and_its_weights_and_absorbs_its_adds():
    rng, b, ids = np.random.default_rng(7), Builder("layer"), Tensor("ids", (2,), "int32")
    table, other = (gguf_weights(rng, "Q4_0", 64, 64) for _ in range(2))
    bias, x = rng.normal(size=64).astype("float32"), block_gather(b, table, ids)
    first = block_dense(b, x, table, b.constant(bias, "float32"), rounds_input=True)
    outputs = [b.binary("add", x, first), block_dense(b, x, other, rounds_input=True)]
    graph = Graph([ids], [b.named(y, name) for y, name in zip(outputs, "yz", strict=True)], b.nodes)
    launches = lower(graph).launches
    names = [launch.kernel.make.__name__ for launch in launches[1:]]  # After the indices' check.
    assert names == ["block_lookup", "round_blocks", "block_product", "block_product"]
    assert launches[1].reads[1].data is launches[3].reads[1].data

    y, z = dsp.run(graph, [np.array([5, 9], "int32")], "hexagon-hmx").outputs
    rows = table.dequantize(np.array([5, 9]))
    np.testing.assert_allclose(y, exact_product(rows, table, 1) + bias + rows, 1e-6, 1e-6)
    np.testing.assert_array_equal(z, exact_product(rows, other, 1))


def test_a_product_that_is_tested_for_nan_is_listed_as_scalar():
    graph = product_graph(onnx_weights(np.random.default_rng(8), 8, 64), 1)
    b = Builder("test")
    is_nan = b.named(b.binary("not_equal", graph.outputs[0], graph.outputs[0]), "is_nan")
    program = lower(Graph(graph.inputs, [is_nan], graph.nodes + b.nodes))
    assert program.choices[0].reason == "the model tests its result for NaN"


@pytest.mark.parametrize(("rows", "outputs", "rate"), [(1, 1536, 145), (64, 576, 155)])
def test_packets_and_traffic(rows, outputs, rate):
    rng = np.random.default_rng(9)
    weights, x = gguf_weights(rng, "Q4_0", outputs, 576), activations(rng, rows, 576)
    graph, file_bytes = product_graph(weights, rows, rounds_input=True), outputs * 576 * 18 // 32
    ran = dsp.run(graph, [x], CHIP, guard=False)
    np.testing.assert_array_equal(ran.outputs[0][-2:], exact_product(x[-2:], weights, 1))
    assert rows * outputs * 576 / ran.packets >= rate
    assert pack(weights).strips.nbytes == file_bytes
    traffic = dsp.trace(graph, [x], CHIP).report["dram_bytes"]
    assert traffic < 1.1 * file_bytes + 2 * (x.nbytes + ran.outputs[0].nbytes)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20))
def test_random_shapes_types_and_knobs(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rows, outputs = rng.choice([1, 2, 3, 9]), rng.choice([64, 128, 192, 512]) - rng.integers(40)
    depth, planes = int(rng.choice([512, 768, 8192])), 1
    if seed % 2:
        weights = gguf_weights(rng, list(GGUF_TYPES)[seed // 2], outputs, depth)
    else:
        depth, planes = depth - int(rng.integers(256)), int(rng.integers(1, 4))
        bits, block = int(rng.integers(2, 9)), int(rng.choice([16, 32, 48, 64, 128, 192, 1024]))
        types = rng.choice(["float16", "float32"]), rng.choice([None, "uint8", "float32"])
        weights = onnx_weights(rng, outputs, depth, bits, block, *types)
    candidates = tiling.candidates
    monkeypatch.setattr(tiling, "candidates", lambda *args: rng.permutation(candidates(*args)))
    target = rng.choice([CHIP, "hexagon-v66", "hexagon-v73-hmx", "hexagon-v81"])
    check_products([(weights, activations(rng, rows, depth))], planes, str(target))
