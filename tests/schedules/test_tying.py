"""An embedding lookup and a product with the same values read one stored copy of them."""

import numpy as np
import pytest
from tvm.relax import op as R

import tvm_qcom
from tests.helpers import dsp, gpu, onnx_models, relax_models, tflite_models
from tests.helpers.onnx_models import Net
from tests.helpers.tflite_models import options
from tvm_qcom import targets
from tvm_qcom.compiler import stages
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.schedules.program import Space
from tvm_qcom.schedules.sharing import schedule_entries

WORDS, WIDTH = 299, 70
"""Neither fills whole vectors, words or texels."""
IDS = np.int64([[0, WORDS - 1, -2, 131, 260]])


def float32_transposed(net):
    table = net.Identity(net.random(WORDS, WIDTH))
    rows = net.Gather(table, net.feed(IDS))
    return rows, net.Mul(net.MatMul(net.Tanh(rows), net.Transpose(table)), 0.125)


def float16_twice(net):
    table = net.random(WORDS, WIDTH, dtype="float16") / 8
    rows = net.Gather(table, net.feed(IDS))
    return rows, net.Gemm(net.input(3, WIDTH, dtype="float16"), table, transB=1)


def columns_of_the_product(net):
    matrix = net.random(WIDTH, WORDS)
    return net.Gather(matrix, net.feed(IDS), axis=1), net.MatMul(net.input(2, WIDTH), matrix)


def inputs_of_the_product(net):
    table = net.random(WORDS, WIDTH)
    return net.Gather(table, net.feed(IDS)), net.MatMul(net.input(2, WORDS), table)


def _quantized_head(net, table, rows=2):
    scale, zero = np.float32(0.02), np.uint8(120)
    x = net.DequantizeLinear(net.input(rows, WIDTH, dtype="uint8"), scale, zero)
    return net.MatMul(x, net.Transpose(table))


def int8_for_each_row(net):
    scales = net.rng.uniform(0.01, 0.02, WORDS)
    table = net.DequantizeLinear(net.random(WORDS, WIDTH, dtype="int8"), scales, axis=0)
    return net.Gather(table, net.feed(IDS)), _quantized_head(net, table)


def uint8_for_all(net):
    table = net.DequantizeLinear(net.random(WORDS, WIDTH, dtype="uint8"), 0.01, np.uint8(100))
    return net.Gather(table, net.feed(IDS)), _quantized_head(net, table)


def int8_weights_only(net):
    table = net.DequantizeLinear(net.random(WORDS, WIDTH, dtype="int8").clip(-127), 0.01)
    return net.Gather(table, net.feed(IDS)), net.MatMul(net.input(2, WIDTH), net.Transpose(table))


def plain_integers(net):
    table = net.random(WORDS, WIDTH, dtype="int8")
    sums = net.MatMulInteger(net.input(2, WIDTH, dtype="uint8"), table.T)
    return net.Gather(table, net.feed(IDS)), sums


FLOATS = (float32_transposed, float16_twice, columns_of_the_product, inputs_of_the_product)
BYTES = (int8_for_each_row, uint8_for_all, int8_weights_only, plain_integers)


def model_of(*forms):
    """The outputs are, for each form, the rows and then the product."""
    net = Net()
    return net.model(*(output for form in forms for output in form(net))), net.feeds


def copies(graphs, target, precision="fp32", least_bytes=WORDS * WIDTH):
    """How many different constants are large enough to hold the matrix, and the build's notes."""
    resolved = targets.resolve(target)
    programs = schedule_entries(graphs, lambda graph: stages.schedule(graph, resolved, precision))
    buffers = {b.whole for p in programs for launch in p.launches for b in launch.reads}
    large = (b for b in buffers if b.space is Space.CONSTANT and b.nbytes >= least_bytes)
    return len({b.data.tobytes() for b in large}), " ".join(programs[0].graph.notes)


def assert_stored_once(graphs, target, precision="fp32"):
    count, notes = copies(graphs, target, precision)
    assert count == 1
    assert "is stored beside" not in notes


@pytest.mark.parametrize("form", [*FLOATS, *BYTES])
@pytest.mark.parametrize(
    ("target", "precision"),
    [
        *(
            (target, precision)
            for target in ("hexagon", "adreno")
            for precision in ("fp32", "fp16")
        ),
        ("hexagon-v66", "fp32"),
        ("hexagon-hmx", "fp32"),
    ],
)
def test_each_form_of_onnx_is_stored_once(form, target, precision):
    assert_stored_once([stages.load(from_onnx(model_of(form)[0]))], target, precision)


def check(outputs, model, feeds, precision="fp32"):
    """In float32 a lookup is exact, but for the last bit of a scale's product in qfloat."""
    expected = onnx_models.reference(model, feeds)
    for place, (ours, (name, theirs)) in enumerate(zip(outputs, expected.items(), strict=True)):
        is_lookup = place % 2 == 0
        tolerance = (5e-7 if precision == "fp32" else 2e-3) if is_lookup else 4e-3
        limit = tolerance * np.abs(theirs.astype(float)).max() * (theirs.dtype.kind == "f")
        np.testing.assert_allclose(ours, theirs, 0, limit, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("forms", "precision"),
    [
        ((float32_transposed, float16_twice, int8_for_each_row), "fp32"),
        pytest.param((*FLOATS, *BYTES), "fp32", marks=pytest.mark.long),
        pytest.param((float32_transposed,), "fp16", marks=pytest.mark.long),
    ],
)
def test_results_on_hexagon(forms, precision):
    model, feeds = model_of(*forms)
    ran = dsp.run(from_onnx(model), feeds.values(), precision=precision)
    check(ran.outputs, model, feeds, precision)
    assert [op["schedule"] for op in ran.ops].count("tied_lookup") == len(forms)
    assert not ran.scalar_ops


@pytest.mark.parametrize(
    ("forms", "precision", "shim"),
    [
        ((int8_for_each_row, int8_weights_only), "fp32", {}),
        pytest.param((*FLOATS, *BYTES), "fp32", {}, marks=pytest.mark.long),
        pytest.param(FLOATS, "fp16", {"image_side": 0}, marks=pytest.mark.long),
        ((uint8_for_all, plain_integers), "fp32", {"dots": "cl_khr_integer_dot_product"}),
    ],
)
def test_results_on_adreno(forms, precision, shim):
    model, feeds = model_of(*forms)
    library = tvm_qcom.build(from_onnx(model), "adreno", precision=precision)
    with gpu.oclgrind(**shim) as remote:
        outputs, _ = gpu.run(remote, library.artifact, list(feeds.values()))
    check(outputs, model, feeds, precision)
    assert [op["schedule"] for op in library.report["ops"]].count("tied_lookup") == len(forms)


def test_a_product_on_the_matrix_unit_keeps_its_blocks_of_zeros_for_the_lookup():
    net = Net()
    codes = net.random(WORDS, WIDTH, dtype="int8")
    codes[128:160, 32:64] = 0
    table = net.DequantizeLinear(codes, 0.01)
    logits = net.QuantizeLinear(_quantized_head(net, table, rows=256), 0.2, np.uint8(128))
    model = net.model(net.Gather(table, net.feed(IDS)), logits)
    assert_stored_once([stages.load(from_onnx(model))], "hexagon-hmx")
    ran = dsp.run(from_onnx(model), net.feeds.values(), "hexagon-hmx")
    rows, levels = onnx_models.reference(model, net.feeds).values()
    assert ran.stats["hmx_multiplies"]
    np.testing.assert_array_equal(ran.outputs[0], rows)
    np.testing.assert_allclose(ran.outputs[1].astype(int), levels, 0, 1)


def _tflite(kind):
    rng, model = np.random.default_rng(0), tflite_models.Model()
    codes = rng.integers(-127, 128, (WORDS, WIDTH), "int8")
    dtype = "int8" if kind == "int8" else "float32"
    scale = 0.1 if kind == "int8" else None

    def table():
        if kind == "float32":
            return model.constant(codes / np.float32(99))
        return model.constant(codes, None, scales if kind == "hybrid" else scale)

    scales, ids = rng.uniform(0.01, 0.02, WORDS), model.input((5,), "int32")
    rows = model.op("EMBEDDING_LOOKUP", [ids, table()], model.tensor((), dtype, scale))
    logits = model.tensor((), dtype, scale)
    return model.output(
        model.op("FULLY_CONNECTED", [rows, table(), -1], logits, options("FullyConnected"))
    )


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
@pytest.mark.parametrize("kind", ["float32", "int8", "hybrid"])
def test_tflite(kind, target, tmp_path):
    assert_stored_once([tflite_models.imported(_tflite(kind), tmp_path)], target)


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_relax(target):
    table = relax_models.weights(WORDS, WIDTH)
    module = relax_models.module(
        lambda ids: [R.linear(R.take(table, ids, 0), table)], ((1, 5), "int32")
    )
    assert_stored_once([stages.load(module)], target)


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_entries_of_two_sizes_and_one_with_only_the_lookup(target):
    def graph(rows):
        net = Net()
        table = net.random(WORDS, WIDTH)
        net.Gather(table, net.feed(IDS))
        if rows:
            net.MatMul(net.input(rows, WIDTH), table.T)
        return stages.load(from_onnx(net.model()))

    assert_stored_once([graph(rows) for rows in (0, 1, 64)], target)


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_matrices_that_differ_in_one_bit_are_not_tied(target):
    net = Net()
    table = net.random(WORDS, WIDTH)
    other = table.copy()
    other[-1, -1] = np.nextafter(other[-1, -1], 9)
    net.MatMul(net.Gather(table, net.feed(IDS)), other.T)
    assert copies([stages.load(from_onnx(net.model()))], target) == (2, "")


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_rows_that_must_be_exact_are_not_read_from_halves_and_a_note_says_so(target):
    net = Net()
    table = net.random(WORDS, WIDTH)
    net.Floor(net.Gather(table, net.feed(IDS)))
    net.MatMul(net.input(2, WIDTH), table.T)
    count, notes = copies([stages.load(from_onnx(net.model()))], target, "fp16")
    assert count == 2
    assert "the table of 'Gather_0' is stored beside the equal weights of 'MatMul_2'" in notes
