"""Users' own schedules: tensorized by hand, or registered for an op."""

import numpy as np
import pytest
import tvm
from tvm import relay, te, topi

import tvm_qcom
from tests.helpers import dsp
from tests.helpers.formulas import Formulas
from tests.helpers.int8_graphs import one_op, tensor
from tests.helpers.prim_funcs import doubler
from tvm_qcom import intrinsics
from tvm_qcom.device.network import Network
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.definitions import tir_node


def tensorized_matmul(a_type, b_type, intrinsic, m=8, n=64, k=64):
    a = te.placeholder((m, k), a_type, "a")
    b = te.placeholder((n // 32, k // 4, 32, 4), b_type, "b")
    r = te.reduce_axis((0, k), "r")

    def product(i, j):
        weight = b[j // 32, r // 4, j % 32, r % 4]
        return te.sum(a[i, r].astype("int32") * weight.astype("int32"), r)

    sch = tvm.s_tir.Schedule(te.create_prim_func([a, b, te.compute((m, n), product, "c")]))
    rows, columns, depth = sch.get_loops("c")
    (chunk, lane), (word, byte) = sch.split(columns, [None, 32]), sch.split(depth, [None, 4])
    sch.reorder(rows, chunk, word, lane, byte)
    sch.reverse_compute_at(sch.cache_write("c", 0, "local"), chunk)
    sch.decompose_reduction("c", word)
    sch.tensorize(lane, intrinsic)
    return sch.mod["main"]


@pytest.mark.parametrize("name", [name for name in intrinsics.__all__ if "VRMPY" in name])
def test_a_hand_tensorized_matmul_is_exact(name, tmp_path, hexagon_session):
    a_type, b_type = ({"I8": "int8", "U8": "uint8"}[part] for part in name.split("_")[1:])
    compiled = tvm.compile(tensorized_matmul(a_type, b_type, getattr(intrinsics, name)), "hexagon")
    rng, device = np.random.default_rng(0), hexagon_session.device
    a, b = dsp.random_array(rng, (8, 64), a_type), dsp.random_array(rng, (2, 16, 32, 4), b_type)
    tensors = [tvm.runtime.tensor(x, device) for x in (a, b, np.zeros((8, 64), np.int32))]
    hexagon_session.load_module(compiled)["main"](*tensors)
    weights = b.transpose(0, 2, 1, 3).reshape(64, 64)
    np.testing.assert_array_equal(tensors[2].numpy(), a.astype(np.int32) @ weights.T)


def test_a_tensorized_kernel_keeps_its_instruction_and_counts_as_vectorized():
    library = tvm_qcom.build(tensorized_matmul("int8", "uint8", intrinsics.VRMPY_I8_U8))
    assert "+= vrmpy(" in library.get_source("asm")
    assert [op["vectorized"] for op in library.report["ops"]] == [True]
    assert library.report["macs"] == 8 * 64 * 64


def test_a_tensorized_kernel_that_stores_its_sums_one_by_one_is_listed_as_slow():
    func = tensorized_matmul("int8", "uint8", intrinsics.VRMPY_I8_U8, m=256)
    (op,) = dsp.trace(func).report["ops"]
    assert op["vectorized"]
    assert "in scalar loops" in op["reason"]


def test_the_buffers_of_an_extern_stage_have_no_offset_on_adreno(adreno_session):
    x, y = (Tensor(name, (9,), "int32") for name in "xy")
    graph = Graph([x], [y], [tir_node("sums", [x], [y], topi.cumsum)])
    data = np.arange(9, dtype="int32")
    found = adreno_session.load(tvm_qcom.build(graph, "adreno"))(data)
    np.testing.assert_array_equal(found, data.cumsum())


def add_graph(dtype, length=256):
    return one_op("add", [tensor((4, length), dtype) for _ in "ab"], tensor((4, length), dtype))


@pytest.mark.parametrize(("target", "dtype"), [("hexagon", "int32"), ("adreno", "float32")])
def test_a_registered_schedule_runs_the_ops_that_it_takes(target, dtype):
    @tvm_qcom.register_schedule("add", target, knobs={"lanes": [32, 64]})
    def my_add(func, lanes):
        if func.params[0].ty.shape[1] % lanes != 0:
            return None
        sch = tvm.s_tir.Schedule(func)
        loops = sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[-1])
        outer, inner = sch.split(sch.fuse(*loops), [None, lanes])
        if target == "hexagon":
            sch.vectorize(inner)
        else:
            sch.bind(outer, "blockIdx.x")
            sch.bind(inner, "threadIdx.x")
        return sch.mod["main"]

    graph = dsp.side_by_side([add_graph(dtype), add_graph(dtype, 50)])
    library, rng = tvm_qcom.build(graph, target), np.random.default_rng(0)
    taken, left = library.report["ops"]
    assert (taken["schedule"], taken["knobs"], taken["vectorized"]) == (
        "user:my_add",
        {"lanes": 32},
        True,
    )
    assert not left["schedule"].startswith("user:")
    inputs = [rng.integers(-99, 99, x.shape).astype(dtype) for x in graph.inputs]
    with tvm_qcom.connect(target, "emulator") as remote:
        first, second = Network(remote, library.artifact).run(*inputs)
    np.testing.assert_array_equal(first, inputs[0] + inputs[1])
    np.testing.assert_array_equal(second, inputs[2] + inputs[3])


def test_a_function_that_has_a_schedule_of_its_name_is_not_raised():
    func = doubler().with_attr("global_symbol", "twice")
    assert [op["schedule"] for op in tvm_qcom.build(func).report["ops"]] == ["words"]
    tvm_qcom.register_schedule("twice")(lambda func: func)
    assert [op["schedule"] for op in tvm_qcom.build(func).report["ops"]] == ["user:<lambda>"]


def test_a_schedule_without_vectors_is_reported_as_scalar():
    tvm_qcom.register_schedule("add")(lambda func: func)
    (op,) = tvm_qcom.build(add_graph("int32")).report["ops"]
    assert (op["vectorized"], op["reason"]) == (False, "its schedule has no vectors")


def test_a_schedule_that_changes_the_parameters_is_refused():
    tvm_qcom.register_schedule("add")(
        lambda func: tensorized_matmul("int8", "int8", intrinsics.VRMPY_I8_I8)
    )
    with pytest.raises(tvm_qcom.InputError, match=r"parameters \['int32\[4, 256\]'"):
        tvm_qcom.build(add_graph("int32"))


def test_one_function_can_schedule_two_ops():
    @tvm_qcom.register_schedule("add")
    @tvm_qcom.register_schedule("mul")
    def as_it_is(func):
        return func

    x = relay.var("x", shape=(4,), dtype="int32")
    ops = tvm_qcom.build(tvm.IRModule.from_expr(x * x + x)).report["ops"]
    assert [op["schedule"] for op in ops] == ["user:as_it_is"] * 2


def test_a_registration_without_an_op_or_with_odd_knobs_is_refused():
    with pytest.raises(tvm_qcom.InputError, match="name the op"):
        tvm_qcom.register_schedule(lambda func: func)
    for values in ("abc", 32, [], [0.5]):
        with pytest.raises(tvm_qcom.InputError, match="needs a list"):
            tvm_qcom.register_schedule("add", knobs={"lanes": values})


def test_a_registered_vector_loop_fails_the_run_for_a_nan_or_an_overflow():
    @tvm_qcom.register_schedule("mul")
    def vectors(func):
        schedule = tvm.s_tir.Schedule(func)
        block = schedule.get_child_blocks(schedule.get_sblock("root"))[-1]
        schedule.vectorize(schedule.split(schedule.get_loops(block)[-1], [None, 32])[1])
        return schedule.mod["main"]

    f = Formulas()
    values = np.linspace(1, 9, 64, dtype="float32")
    f.expect(f.b.binary("mul", f.input(values), f.input(values)), values**2, 1e-6)
    with f.loaded("hexagon") as network:
        for factor, fault in [(np.nan, "was given"), (1e37, "made")]:
            with pytest.raises(tvm_qcom.Error, match=rf"'op' \(user:vectors\) {fault} a NaN"):
                network.run(values * factor, values)
        f.compare(network.run(*f.arrays))
