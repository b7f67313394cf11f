"""Whole scripts, of the kinds that people wrote for Relay and write for today's TVM."""

import json
import re
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tflite
import tvm
import tvm.testing
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.lib.stride_tricks import sliding_window_view
from tvm import relax, relay, te
from tvm.contrib import graph_executor, ndk, utils
from tvm.contrib.hexagon.build import HexagonLauncher
from tvm.contrib.hexagon.pytest_plugin import aot_host_target, aot_target  # noqa: F401
from tvm.driver.tvmc.transform import apply_graph_transforms
from tvm.relay.backend import Executor, Runtime
from tvm.relay.testing.init import Xavier
from tvm.runtime.vm import VirtualMachine

import tvm_qcom
from tests.helpers import language_models, tflite_models
from tests.helpers.needs import model_path, need_program

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    need_program("qemu-hexagon")
    monkeypatch.chdir(tmp_path)


def integers(shape, dtype):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def convolve(image, kernel):
    """NHWC and HWIO, with no padding."""
    return np.einsum("nhwcij,ijco->nhwo", sliding_window_view(image, (3, 3), (1, 2)), kernel)


@pytest.mark.parametrize("bound", [True, False])
@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_the_main_script_equals_numpy_exactly(target, bound):
    inputs = {"x": integers((5, 70), "uint8"), "image": integers((1, 7, 9, 6), "int8")}
    weights = {"w": integers((33, 70), "int8"), "kernel": integers((3, 3, 6, 10), "int8")}
    arrays = inputs | weights
    x, image, w, kernel = (relay.var(k, shape=a.shape, dtype=a.dtype) for k, a in arrays.items())
    product = relay.nn.dense(x, w, out_dtype="int32")
    conv = relay.nn.conv2d(
        image, kernel, data_layout="NHWC", kernel_layout="HWIO", out_dtype="int32"
    )
    mod = tvm.IRModule.from_expr(
        relay.Function([x, w, image, kernel], relay.Tuple([product, conv]))
    )

    lib = relay.build(mod, target=target, params=weights if bound else None)
    lib.export_library("net.so")
    with tvm_qcom.connect(target) as remote:
        remote.upload("net.so")
        dev = remote.hexagon(0) if target == "hexagon" else remote.cl(0)
        net = graph_executor.GraphModule(remote.load_module("net.so")["default"](dev))
        for name, array in (inputs if bound else arrays).items():
            net.set_input(name, array)
        net.run()
        results = [net.get_output(index).numpy() for index in range(2)]

    wide = {name: array.astype(np.int32) for name, array in arrays.items()}
    np.testing.assert_array_equal(results[0], wide["x"] @ wide["w"].T, strict=True)
    np.testing.assert_array_equal(results[1], convolve(wide["image"], wide["kernel"]), strict=True)
    if target == "hexagon":
        assert "vrmpy" in lib.lib.get_source("asm")
        assert [op["reason"] for op in lib.lib.report["ops"] if op["reason"]] == []


def float_network():
    """A module, its weights, an input, and the right output."""
    data = relay.var("data", relay.TensorType((1, 8, 8, 4), "float32"))
    weight = relay.var("weight", relay.TensorType((3, 3, 4, 8), "float32"))
    y = relay.nn.conv2d(data, weight, kernel_size=(3, 3), data_layout="NHWC", kernel_layout="HWIO")
    mod = tvm.IRModule({"main": relay.Function([data, weight], relay.nn.relu(y))})
    image, kernel = (RNG.standard_normal(v.shape).astype(np.float32) for v in (data, weight))
    return mod, {"weight": tvm.nd.array(kernel)}, image, convolve(image, kernel).clip(0)


@tvm.testing.requires_hexagon
def test_a_hexagon_test_with_the_launcher():
    mod, params, image, expected = float_network()
    mod = relay.transform.InferType()(mod)
    assert mod["main"].ret_type.concrete_shape == expected.shape
    assert tuple(mod["main"].body.checked_type.shape) == expected.shape
    target = tvm.target.hexagon("v68")
    with tvm.transform.PassContext(opt_level=3):
        lowered = tvm.relay.build(
            mod,
            tvm.target.Target(target, host=target),
            runtime=Runtime("cpp"),
            executor=Executor("aot", {"unpacked-api": False}),
        )
    launcher = HexagonLauncher("simulator", rpc_info={"rpc_tracker_port": 9190})
    launcher.start_server()
    with launcher.create_session() as session:
        net = session.get_executor_from_factory(lowered)
        net.set_input(**params)
        net.run(data=image)
        tvm.testing.assert_allclose(net.get_output(0).numpy(), expected, atol=1e-4)
        cost = net.benchmark(session.device, number=1, repeat=2)
        assert "packets" in str(cost)
        assert "ms" not in str(cost).split() and "(ms)" not in str(cost)
        lowered.export_library("net.so")
        by_stock_client = tvm.rpc.RPCSession.load_module(
            session.remote, str(session.upload("net.so"))
        )
        assert str(by_stock_client.time_evaluator("run", session.device)()) == str(cost)
        for name, array, message in [
            ("data", image[:, 1:], r"float32\[1, 7, 8, 4\]"),
            ("data", image.astype(np.complex64), "astype"),
            ("datum", image, "inputs are 'data', 'weight'"),
        ]:
            with pytest.raises(tvm_qcom.InputError, match=message):
                net.set_input(name, array)
    launcher.stop_server()
    with pytest.raises(tvm_qcom.Error, match="not open"):
        session.upload("net.so")


@tvm.testing.requires_hexagon()
def test_an_aot_test_against_llvm(hexagon_launcher, aot_target, aot_host_target):  # noqa: F811
    x = relay.var("x", shape=(3, 40), dtype="uint8")
    scales = [relay.const(number) for number in (0.5, 4, 0.25, -3)]
    mod = tvm.IRModule.from_expr(relay.qnn.requantize(x, *scales))
    target = tvm.target.Target(aot_target, host=aot_host_target)
    for_dsp, for_cpu = (
        relay.build(mod, each, executor=Executor("aot"), mod_name="mine")
        for each in (target, "llvm")
    )
    values = RNG.integers(0, 60, (3, 40))  # As int64, which set_input casts.
    with hexagon_launcher.create_session() as session:
        assert session.is_simulator()
        for_dsp.export_library("net.so")
        path = session.upload("net.so", "aot.so")
        loaded = session.load_module(path)
        for net in (
            session.get_aot_executor(path),
            graph_executor.GraphModule(loaded["mine"](session.device)),
            tvm.runtime.executor.AotModule(for_cpu["mine"](tvm.cpu(0))),
        ):
            net.run(x=values)
            np.testing.assert_array_equal(net.get_output(0).numpy(), (values - 4) * 2 - 3)
        for lossy in (values + 250, values / 7):
            with pytest.raises(tvm_qcom.InputError, match="astype"):
                net.set_input("x", lossy)
        for module in (loaded, for_cpu):
            with pytest.raises(AttributeError, match="yours"):
                module["yours"]


def test_a_kernel_and_its_tensors_may_ask_for_vtcm(hexagon_session):
    a = te.placeholder((1024,), "int8", "a")
    sch = tvm.s_tir.Schedule(te.create_prim_func([a, te.compute(a.shape, lambda i: -a[i], "b")]))
    outer, _ = sch.split(sch.get_loops("b")[0], [8, 128])
    sch.compute_at(sch.cache_read("b", 0, "global.vtcm"), outer)
    module = hexagon_session.load_module(tvm.compile(sch.mod, tvm.target.hexagon("v68")))
    values = integers(1024, "int8")
    x = tvm.runtime.ndarray.array(values, hexagon_session.device, "global.vtcm")
    y = tvm.nd.empty((1024,), "int8", hexagon_session.device, "global.ddr")
    module(x, y)
    np.testing.assert_array_equal(y.numpy(), -values)


@tvm.testing.requires_opencl
@tvm.testing.parametrize_targets("opencl -device=adreno")
def test_a_texture_test_with_the_vm(target, adreno_session):
    data = relay.var("data", shape=(1, 2, 6, 6, 4))
    weight, bias = relay.var("weight", shape=(8, 8, 3, 3)), relay.var("bias", shape=(8, 1, 1))
    conv = relay.nn.conv2d(data, weight, data_layout="NCHW4c", out_layout="NCHW")
    function = relay.Function([data, weight, bias], relay.op.add(conv, bias))
    params = {"weight": np.zeros(weight.shape, "float32"), "bias": np.ones(bias.shape, "float32")}
    for name, array in params.items():
        Xavier()(name, array)
    assert 0.15 < params["weight"].max() < (3 / 72) ** 0.5 and not params["bias"].any()
    with relay.transform.LayoutConfig():
        mod = relay.transform.recast(function, "float32", "float32")
    compiled = relay.vm.compile(mod, target=target, target_host="llvm", params=params)
    compiled.mod.export_library("vm.so", fcompile=ndk.create_shared)
    dev = adreno_session.cl(0)
    vm = VirtualMachine(adreno_session.load_module(adreno_session.upload("vm.so")), dev, "naive")
    image = RNG.standard_normal(data.shape).astype("float32")
    vm.set_input("main", data=tvm.nd.array(image, dev), **params)
    vm.invoke_stateful("main")
    nhwc = image.transpose(0, 2, 3, 1, 4).reshape(1, 6, 6, 8)
    expected = convolve(nhwc, params["weight"].transpose(2, 3, 1, 0)).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(vm.get_outputs()[0].asnumpy(), expected, atol=1e-5)
    with pytest.raises(tvm_qcom.InputError, match="takes 1 input"):
        vm.set_input("main", image=image)


def test_the_adreno_tutorial_in_half_precision(adreno_session):
    mod, params, image, expected = float_network()
    layouts = relay.transform.ConvertLayout({"nn.conv2d": ["NCHW4c", "OIHW4o"]})
    mod = tvm.transform.Sequential([layouts, relay.transform.SimplifyExpr()])(mod)
    half = {"mixed_precision": True, "mixed_precision_calculation_type": "float16"}
    mod = apply_graph_transforms(mod, half)
    params = relay.load_param_dict(relay.save_param_dict(params))
    host = "llvm -mtriple=arm64-linux-android"
    with relay.build_config(opt_level=3):
        graph, lib, rest = relay.build(mod, "opencl -device=adreno", host, params)  # As in 0.8.
    assert [node["name"] for node in json.loads(graph)["nodes"] if node["op"] == "null"] == ["data"]
    assert lib.report["precision"] == "fp16"
    assert "__kernel" in lib.imported_modules[0].get_source()
    temp = utils.tempdir()
    lib.export_library(path := temp.relpath("dev_lib_cl.so"), fcompile=ndk.create_shared)
    adreno_session.upload(path)
    net = graph_executor.create(
        graph, adreno_session.load_module("dev_lib_cl.so"), adreno_session.cl(0)
    )
    net.set_input("data", tvm.nd.array(image), **rest)
    net.run()
    output = net.get_output(0, tvm.nd.empty(expected.shape)).asnumpy()
    np.testing.assert_allclose(output, expected, atol=2e-2 * expected.max())


def test_llvm_runs_exports_and_serves():
    mod, params, image, expected = float_network()
    lib = relay.build(mod, tvm.target.Target("llvm -mcpu=generic"), params=params)
    assert "conv2d" in lib.lib.get_source("asm")
    lib.export_library("net.so")
    remote = tvm.rpc.LocalSession()
    remote.upload("net.so")
    loaded = tvm.runtime.load_module("./net.so")
    for module, dev in (
        (lib, tvm.cpu()),
        (loaded, tvm.cpu()),
        (remote.load_module("net.so"), remote.cpu()),
    ):
        net = graph_executor.GraphModule(module["default"](dev))
        net.set_input(**params)
        net.run(data=image)
        np.testing.assert_allclose(net.get_output(0).numpy(), expected, atol=1e-5)
        assert net.get_input_info() == ({"data": image.shape}, {"data": "float32"})
        assert "mean (ms)" in str(net.benchmark(dev, number=1, repeat=1))
    assert len(net.benchmark(dev, repeat=2, end_to_end=True, data=image).results) == 2
    assert relay.create_executor().evaluate(relay.const(2) * relay.const(3)).numpy() == 6


@pytest.mark.parametrize("target", ["llvm", "hexagon"])
def test_from_tflite_equals_litert(target, hexagon_session):
    path = model_path("ad01_int8.tflite")
    oracle = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    oracle.allocate_tensors()
    (port,), (result,) = oracle.get_input_details(), oracle.get_output_details()
    oracle.set_tensor(port["index"], x := integers((1, 640), "int8"))
    oracle.invoke()
    model = tflite.Model.GetRootAsModel(path.read_bytes(), 0)
    mod, params = relay.frontend.from_tflite(model, {port["name"]: x.shape}, {port["name"]: "int8"})
    dev = hexagon_session.device if target == "hexagon" else tvm.cpu()
    net = graph_executor.GraphModule(relay.build(mod, target, params=params)["default"](dev))
    net.run(**{port["name"]: x})
    np.testing.assert_array_equal(net.get_output(0).numpy(), oracle.get_tensor(result["index"]))


ONNX_MODEL = """
    <ir_version: 8, opset_import: ["" : 13]>
    net (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
        product = MatMul(x, w)
        y = Tanh(product)
    }"""


def onnx_model(x):
    """The same in NumPy."""
    return np.tanh(x @ [[1, 2], [3, -4]])


def test_relay_ops_extend_an_imported_model(hexagon_session):
    mod, _ = relay.frontend.from_onnx(onnx.parser.parse_model(ONNX_MODEL), {"x": (3, 2)})
    f = mod["main"]
    both = relay.Tuple([relay.nn.softmax(f.body), f.params[0]])
    mod["main"] = relay.Function(f.params, both, None, f.type_params, f.attrs)
    assert "softmax" in mod.astext(show_meta_data=False)
    body = mod["main"].body
    joined = relay.concatenate([relay.TupleGetItem(body, index) for index in (1, 0)], axis=1)
    mod = tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(body), joined))

    x = RNG.standard_normal((3, 2)).astype(np.float32)
    odds = np.exp(onnx_model(x))
    expected = np.concatenate([x, odds / odds.sum(1, keepdims=True)], 1)
    on_dsp = relay.create_executor("graph", mod, hexagon_session.device, "hexagon").evaluate()(x)
    bound = relay.build_module.bind_params_by_name(mod["main"], {"x": x})
    for result in (on_dsp, relay.create_executor().evaluate(bound)()):
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)


def test_from_pytorch_goes_through_pytorchs_exporter(monkeypatch):
    """PyTorch is no dependency, so an exporter that knows one model stands in."""

    def export(model, examples, file, *, input_names, dynamo):
        text = model.replace("N,", f"{len(examples[0])},").replace("] x)", f"] {input_names[0]})")
        file.write(onnx.parser.parse_model(text.replace("(x,", "(input0,")).SerializeToString())

    exporter = types.SimpleNamespace(export=export)
    torch = types.SimpleNamespace(zeros=np.zeros, float32=np.float32, onnx=exporter)
    monkeypatch.setitem(sys.modules, "torch", torch)
    mod, _ = relay.frontend.from_pytorch(ONNX_MODEL, [("input0", (5, 2))])
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(tvm_qcom.Error, match="needs PyTorch"):
        relay.frontend.from_pytorch(ONNX_MODEL, [("input0", (5, 2))])
    monkeypatch.undo()
    x = RNG.standard_normal((5, 2))
    result = relay.create_executor(mod=mod).evaluate()(input0=x)
    np.testing.assert_allclose(result.numpy(), onnx_model(x), atol=1e-5)


def test_from_onnx_equals_onnx_runtime():
    model = onnx.parser.parse_model(ONNX_MODEL)
    x = RNG.standard_normal((3, 2)).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    mod, params = relay.frontend.from_onnx(model, {"x": x.shape}, freeze_params=True)
    for target in ("llvm", "adreno"):
        result = relay.create_executor("vm", mod, target=target, params=params).evaluate()(x=x)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("target", ["hexagon", "qcom/hexagon-v66", "qcom/adreno-opencl"])
def test_a_users_int16_division_through_tvm_compile(target, request):
    session = request.getfixturevalue("adreno_session" if "adreno" in target else "hexagon_session")
    a, b = (te.placeholder((3, 67), "int16", name) for name in "ab")
    c = te.compute(a.shape, lambda i, j: a[i, j] // b[i, j] + a[i, j] % b[i, j], "c")
    func = te.create_prim_func([a, b, c]).with_attr("global_symbol", "divide")
    tvm.compile(func, target=target).export_library("k.so")
    x, y = integers((3, 67), "int16"), RNG.choice([-300, -7, 3, 11], (3, 67)).astype(np.int16)
    session.upload("k.so")
    tensors = [tvm.runtime.tensor(array, session.device) for array in (x, y, x * 0)]
    session.load_module("k.so")["divide"](*tensors)
    np.testing.assert_array_equal(tensors[2].numpy(), x // y + x % y)


@pytest.mark.parametrize("target", ["hexagon", "adreno"])
def test_a_relax_module_through_tvm_compile(target, request):
    session = request.getfixturevalue(f"{target}_session")
    x, w = RNG.standard_normal((2, 4, 8)).astype(np.float32)
    builder, var = relax.BlockBuilder(), relax.Var("x", relax.TensorType(x.shape, "float32"))
    with builder.function("main", [var]):
        builder.emit_func_output(builder.emit(relax.op.matmul(var, relax.const(w.T.copy()))))
    with tvm.target.Target(target):
        executable = tvm.compile(builder.get())
    executable.export_library("m.so")
    session.upload("m.so")
    loaded, dev = session.load_module("m.so"), session.device
    given, result = tvm.runtime.tensor(x, dev), tvm.runtime.empty((4, 4), "float32", dev)
    loaded["main"](given, result)
    machines = [relax.VirtualMachine(module, dev) for module in (loaded, executable)]
    for output in (result, *(machine["main"](given) for machine in machines)):
        np.testing.assert_allclose(output.numpy(), x @ w.T, atol=1e-4)
    cost = machines[0].time_evaluator("main", dev, number=1)(given)
    assert ("packets" in str(cost)) == (target == "hexagon")


@pytest.mark.parametrize("page", ["docs/api.md", "README.md"])
def test_the_manuals_examples_run(page, hexagon_session):
    text = (Path(__file__).parents[2] / page).read_text()
    model = tflite_models.Model()
    model.output(model.op("NEG", [model.input([2], "float32")], model.tensor([2], "float32")))
    model.save(Path("mobilenet.tflite"))
    blocks = {"token_embd": "Q8_0", "": "Q4_0"}
    language_models.write_gguf(Path("smollm2.gguf"), language_models.tiny(), blocks)
    names = {"image": np.float32([3, -4])}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), names)
    assert names["scores"].tolist() == [-3, 4] and list(Path().glob("*.so"))
    if page == "docs/api.md":
        names["test_third"](hexagon_session, "hexagon")


@pytest.mark.parametrize("target", ["llvm", "hexagon"])
def test_a_tuple_of_one_stays_a_tuple(target):
    x = relay.var("x", shape=(2,), dtype="int32")
    function = relay.create_executor(target=target).evaluate(relay.Tuple([x * 3]))
    (result,) = function([1, 2])
    assert result.numpy().tolist() == [3, 6]


def test_an_only_function_of_any_name_keeps_its_tuple_of_one(hexagon_session):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2,), "int32"))
    with builder.function("forward", [x]):
        builder.emit_func_output(relax.Tuple([builder.emit(relax.op.add(x, x))]))
    executable, numbers = tvm.compile(builder.get(), "hexagon"), np.int32([1, 2])
    (result,) = relax.VirtualMachine(executable, hexagon_session.device)["forward"](numbers)
    assert result.numpy().tolist() == [2, 4]
    with pytest.raises(tvm_qcom.InputError, match=r"tvm\.runtime\.tensor\(array, device\)"):
        executable["forward"](numbers, numbers)


def test_a_target_for_each_device_must_be_one():
    x = relay.var("x", shape=(4,))
    function = relay.Function([x], x + x)
    network = graph_executor.GraphModule(
        relay.build(function, {"cpu": "llvm"})["default"](tvm.cpu())
    )
    network.run(x=np.ones(4, "float32"))
    assert (network.get_output(0).numpy() == 2).all()
    with pytest.raises(tvm_qcom.InputError, match="whole on one device"):
        relay.build(function, {"cpu": "llvm", "hexagon": "hexagon"})
