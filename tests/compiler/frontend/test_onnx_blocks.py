"""ONNX's block-quantized weights stay packed, and give ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import tvm_qcom
from tests.helpers import host, onnx_blocks
from tests.helpers.onnx_blocks import MICROSOFT, dequantized, matmul_nbits
from tests.helpers.onnx_models import Net, reference, saved
from tvm_qcom.compiler import stages
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.errors import InputError
from tvm_qcom.graph.attributes import BlockAttrs

IDS = np.int64([[0, 11, -1], [5, -12, 7]])


def checked(net):
    """The simplified graph, having seen that it gives ONNX Runtime's outputs."""
    model = net.model()
    graph, expected = stages.load(from_onnx(model)), reference(model, net.feeds)
    outputs = host.run_nodes(graph, net.feeds.values())
    for ours, (name, theirs) in zip(outputs, expected.items(), strict=True):
        limit = (3e-3 if theirs.dtype == "float16" else 1e-5) * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, 0, limit, err_msg=name, strict=True)
    return graph


def assert_all_packed(net):
    """Each output comes from an op on blocks, and no constant is as large as a matrix."""
    graph = checked(net)
    assert sum(isinstance(node.attrs, BlockAttrs) for node in graph.nodes) == len(graph.outputs)
    assert max(x.size for node in graph.nodes for x in node.inputs if x.data is not None) < 100
    assert not graph.notes
    return graph


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_matmul_nbits(bits, dtype):
    net = Net(21)
    for depth, block, zero_points in ((64, 32, None), (41, 16, "packed"), (70, 128, "packed")):
        x, bias = net.input(2, 3, depth, dtype=dtype), net.random(7, dtype=dtype)
        form = {"dtype": dtype, "zero_points": zero_points}
        matmul_nbits(net, x, 7, depth, bits, block, extra=(None, bias), **form)
    graph = assert_all_packed(net)
    assert {n.attrs.weights.bits for n in graph.nodes if n.op == "block_dense"} == {bits}


def test_float_zero_points_and_inputs_in_any_order_of_groups():
    net = Net(21)
    matmul_nbits(net, net.input(48), 7, 48, block=16, zero_points="float")
    for groups in (np.arange(64) // 16, net.rng.permutation(64) // 16):
        x, extra = net.input(2, 64), [groups.astype("int32")]
        matmul_nbits(net, x, 7, 64, block=16, zero_points="packed", extra=extra)
    assert [node.op for node in assert_all_packed(net).nodes].count("gather") == 1


@pytest.mark.parametrize(
    ("level", "is_rounded"), [(None, True), (0, False), (1, False), (2, False), (4, True)]
)
def test_the_input_is_rounded_unless_the_model_asks_for_floats(level, is_rounded):
    net = Net(21)
    matmul_nbits(net, net.input(1, 64), 7, 64, attrs={"accuracy_level": level})
    graph = stages.load(from_onnx(net.model()))
    assert [node.attrs.rounds_input for node in graph.nodes if node.macs] == [is_rounded]
    assert ["accuracy_level" in note for note in graph.notes] == [True] * (level is None)


def test_a_projection_that_is_left_out_gives_its_bias():
    net = Net(21)
    empty = np.zeros((0, 1, 16), "uint8"), np.zeros(0, "float32"), None, None
    x, sizes = net.input(2, 32), {"N": 3, "K": 32, "block_size": 32}
    net.Add(net.MatMulNBits(x, *empty, net.random(3), **sizes, **MICROSOFT), net.input(2, 3))
    checked(net)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": [np.zeros(64, "int32")]}, "its g_idx does not give each block 32 inputs"),
        ({"attrs": {"weight_prepacked": 1}}, "weight_prepacked=1"),
        ({"bits": 3}, "bits=3"),
        ({"block": 8}, "its blocks of 8 are no multiple of 16"),
        ({"depth": 96}, "K=96"),
    ],
)
def test_other_forms_of_matmul_nbits_are_refused_by_name(change, message):
    net = Net(21)
    matmul_nbits(net, net.input(1, 64), **{"outputs": 7, "depth": 64} | change)
    with pytest.raises(InputError, match=f"(?s)MatMulNBits.*{message}"):
        stages.load(from_onnx(net.model()))


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize(("has_zero_points", "scales"), [(False, "float32"), (True, "float16")])
def test_dequantized_blocks_before_products_and_gathers(dtype, has_zero_points, scales):
    net = Net(21)

    def weights(axis, block=16):
        shape = (12, 40) if axis else (40, 12)
        return dequantized(
            net, shape, dtype, axis, block, has_zero_points=has_zero_points, scales=scales
        )

    def x(*shape):
        return net.input(*shape, dtype=scales)

    net.MatMul(x(2, 3, 40), weights(0))
    net.MatMul(x(40), net.Transpose(net.Identity(weights(1, block=64))))
    net.MatMul(weights(1, block=32), x(2, 40, 3))
    net.Gemm(x(3, 40), weights(1), net.random(12, dtype=scales), transB=1)
    net.Gemm(x(40, 3), weights(0), x(3, 1), transA=1, alpha=0.5, beta=2.0)
    net.Gather(weights(1), net.feed(IDS))
    net.Gather(weights(0), net.feed(IDS), axis=-1)
    assert_all_packed(net)


def test_weights_stay_packed_in_a_branch_that_reads_them_from_outside():
    net = Net(21)
    product = net.MatMul(net.input(3, 32), dequantized(net, (32, 12), "int4", 0, 16))
    result = helper.make_tensor_value_info(product, TensorProto.FLOAT, (3, 12))
    branch = helper.make_graph([net.nodes.pop()], "branch", [], [result])
    net.If(np.array(True), then_branch=branch, else_branch=branch)
    graph = stages.load(from_onnx(net.model(net.nodes[-1].output[0])))
    assert ([node.op for node in graph.nodes], graph.notes) == (["block_dense"], [])


def test_4_bit_weights_with_a_scale_for_each_output_or_for_all():
    net = Net(21)
    net.MatMul(net.input(3, 40), dequantized(net, (40, 12), "int4", 1, 0))
    net.Gather(dequantized(net, (12, 40), "uint4", 0, 0, has_zero_points=True), net.feed(IDS))
    net.MatMul(net.input(3, 40), net.DequantizeLinear(onnx_blocks.codes(net, "int4", 40, 12), 0.1))
    assert_all_packed(net)


def test_4_bit_weights_between_quantized_tensors_stay_an_integer_op():
    net = Net(21)
    x = net.DequantizeLinear(net.input(3, 40, dtype="uint8"), 0.1, np.uint8(128))
    net.QuantizeLinear(net.MatMul(x, dequantized(net, (40, 12), "int4", 1, 0)), 0.1, np.uint8(128))
    graph = stages.load(from_onnx(net.model()))
    assert [(node.op, node.inputs[1].dtype) for node in graph.nodes] == [("dense", "int8")]
    assert "weights of under 8 bits are stored wider" in graph.notes[0]


@pytest.mark.parametrize(
    "use",
    [
        lambda net: net.Add(net.input(32, 16), dequantized(net, (32, 16), "int4", 0, 16)),
        lambda net: net.MatMul(net.input(3, 16), dequantized(net, (16, 32), "int4", 1, 16)),
        lambda net: net.MatMul(net.input(3, 32), dequantized(net, (32, 16), "int8", 0, 8)),
        lambda net: net.Conv(net.input(1, 16, 3), dequantized(net, (4, 16, 1), "uint4", 1, 16)),
        lambda net: net.Mul(
            net.input(32), net.Transpose(dequantized(net, (32, 16), "int4", 0, 16))
        ),
    ],
    ids=["add", "blocks of outputs", "short blocks", "convolution", "transposed"],
)
def test_any_other_use_is_right_and_has_a_note(use):
    use(net := Net(21))
    (note,) = checked(net).notes
    assert note.startswith("the weights 'w0' are stored as floats")


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(has_zero_points):
    """Two of the indices are outside the table, and give zeros."""
    net = Net(21)

    def gather(table, scales, zeros, **attrs):
        ids = net.feed(np.int32([[0, 11, -1], [12, -12, -13]]))
        zeros = zeros if has_zero_points else None
        net.GatherBlockQuantized(table, ids, scales, zeros, block_size=16, **attrs, **MICROSOFT)

    for bits in (2, 4, 8):
        table, scales, zeros = onnx_blocks.nbits_operands(
            net, 12, 48, bits, 16, "float32", "packed"
        )
        gather(table.reshape(12, -1), scales, zeros, bits=bits)
    for dtype, axis in (("int4", 1), ("uint4", 0)):
        table, zeros = (onnx_blocks.codes(net, dtype, 12, size) for size in (40, 3))
        operands = [x if axis else x.T for x in (table, net.random(12, 3, dtype="float16"), zeros)]
        gather(*operands, quantize_axis=axis, gather_axis=1 - axis)
    assert_all_packed(net)


def test_gather_block_quantized_of_three_axes_is_right_and_has_a_note():
    net = Net(21)
    operands = onnx_blocks.codes(net, "int4", 2, 12, 32), net.feed(IDS), net.random(2, 12, 2)
    net.GatherBlockQuantized(*operands, block_size=16, gather_axis=1, quantize_axis=2, **MICROSOFT)
    assert "stored as floats" in checked(net).notes[0]


@pytest.mark.parametrize("target", [pytest.param("adreno", marks=pytest.mark.long), "hexagon"])
def test_an_artifact_is_about_as_large_as_the_file_and_passes_verify(target, tmp_path, command):
    """At that accuracy level the device may round the input, and the oracle must not."""
    net = Net(21)
    x = matmul_nbits(net, net.input(1, 1024), 1024, 1024, attrs={"accuracy_level": 4})
    net.MatMul(x, dequantized(net, (1024, 1024), "int4", 0, 32))
    model, artifact = saved(net.model(), tmp_path), tmp_path / "net.so"
    assert command("compile", model, "--target", target, "-o", artifact).status == 0
    assert artifact.stat().st_size < 1.1 * model.stat().st_size
    assert command("verify", model, "--target", target).status == 0


@pytest.mark.long
@pytest.mark.parametrize("target", ["adreno", "hexagon"])
@pytest.mark.parametrize("tokens", [1, 4])
def test_a_decoder_as_onnxruntime_genai_writes_it(target, tokens, tmp_path):
    model, caches = onnx_blocks.genai_decoder(tokens)
    path, rng = saved(model, tmp_path), np.random.default_rng(0)
    shape = (1, onnx_blocks.KEY_HEADS, onnx_blocks.CONTEXT, -1)
    state = dict.fromkeys(caches, np.zeros(np.prod(shape[:3]) * 16, "float32").reshape(shape))
    with tvm_qcom.load(path, target, state=caches) as decoder:
        for start in range(0, onnx_blocks.CONTEXT, tokens):
            ids = rng.integers(0, onnx_blocks.WORDS, (1, tokens))
            mask = np.int64(np.arange(onnx_blocks.CONTEXT) < start + tokens)[None]
            feeds = {"x0": ids, "x1": mask, "x2": start + np.arange(tokens)[None]}
            logits, *presents = reference(model, feeds | state).values()
            np.testing.assert_allclose(decoder(**feeds), logits, 0, 1e-4 * np.abs(logits).max())
            state = dict(zip(caches, presents, strict=True))
    graph = stages.load(path, state=caches)
    weights = [node.attrs.weights for node in graph.nodes if isinstance(node.attrs, BlockAttrs)]
    assert weights[0] is weights[-1], "the embedding and the head are tied"
