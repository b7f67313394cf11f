"""Nothing is ignored: an option, an input or a type is implemented, or refused by name."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.helpers import host
from tests.helpers.tflite_cases import FLOAT, Var, floats, given, single
from tests.helpers.tflite_models import Model, imported, options
from tests.helpers.tflite_sweeps import cases
from tvm_qcom import InputError
from tvm_qcom.compiler.frontend import tflite
from tvm_qcom.compiler.frontend.tflite import schema as our_schema
from tvm_qcom.compiler.frontend.tflite import stock
from tvm_qcom.compiler.frontend.tflite.op import CONVERTERS

RNG = np.random.default_rng(0)
X, W = floats(RNG, 2, 4, fixed=False), floats(RNG, 3, 4)


class NewerSoftmax(schema.SoftmaxOptionsT):
    """The table as a later schema might have it, with a second field."""

    def Pack(self, builder):
        builder.StartObject(2)
        builder.PrependFloat32Slot(0, 1.0, 0.0)
        builder.PrependInt32Slot(1, 7, 0)
        return builder.EndObject()


def newer_softmax():
    case = single("SOFTMAX", [X], FLOAT, options("Softmax"))
    case.model.graph.operators[0].builtinOptions = NewerSoftmax()
    return case


REFUSED = {
    "its option narrow_range": single(
        "FAKE_QUANT", [X], FLOAT, options("FakeQuant", max=1.0, numBits=8, narrowRange=True)
    ),
    "its option fused_activation_function": single(
        "L2_NORMALIZATION", [X], FLOAT, options("L2Norm", fusedActivationFunction=1)
    ),
    "its option quant_spec": single(
        "FULLY_CONNECTED", [X, W, None], FLOAT, options("FullyConnected", quantSpec=[1])
    ),
    "its option number 1": newer_softmax(),
    "its option alpha": single("ABS", [X], FLOAT, options("LeakyRelu", alpha=0.5)),
    "its input 1 is not supported": single("EXP", [X, W], FLOAT),
    "its input 3 is not supported": single("FULLY_CONNECTED", [X, W, None, W], FLOAT),
    "STABLEHLO_CASE at": single("STABLEHLO_CASE", [given(0)], FLOAT),
    "MULTINOMIAL at 't1': there is no kernel": single("MULTINOMIAL", [X], FLOAT),
    "it works on float8_e5m2 values": single("CAST", [X], Var("float8_e5m2")),
    "it works on int4 values": single("QUANTIZE", [X], Var("int4", 0.5)),
    "does not fit shape": single("SLICE", [X, [1, 2], [1, 3]], FLOAT),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_a_converter_does_not_implement_is_named(cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        imported(REFUSED[cause].model, tmp_path)


def test_weights_in_another_file_are_named(tmp_path):
    case = single("FULLY_CONNECTED", [X, W, None], FLOAT)
    vars(case.model.graph.tensors[1]).update(buffer=0, externalBuffer=1 << 31)
    with pytest.raises(InputError, match=r"'t1' are in another file \(an external buffer\)"):
        imported(case.model, tmp_path)


def test_every_operator_and_type_of_the_installed_litert_has_a_name():
    for ours, theirs in (("OPERATORS", "BuiltinOperator"), ("TYPES", "TensorType")):
        names = {code: name.lower() for code, name in getattr(our_schema, ours).items()}
        enum = vars(getattr(schema, theirs))
        assert names == {code: name.lower() for name, code in enum.items() if name.isupper()}


def test_the_sweep_covers_every_form_that_tvm_is_trusted_with():
    covered = {kind: set() for kind in stock.FORMS}
    for case in cases("through_tvm"):
        graph, table = case.model.graph, case.model.graph.operators[0].builtinOptions
        seen = covered[case.label.split()[0]]
        seen.add(our_schema.TYPES[graph.tensors[graph.outputs[0]].type])
        changed = (
            [k for k, v in vars(table).items() if v != vars(type(table)())[k]] if table else []
        )
        seen.update(field.lower() for field in changed)
    for kind, form in stock.FORMS.items():
        assert covered[kind] == {*form.dtypes, *(name.replace("_", "") for name in form.options)}


def test_a_failure_of_our_converter_does_not_select_tvms(monkeypatch, tmp_path):
    def broken(op):
        raise NotImplementedError("it is broken")

    monkeypatch.setitem(CONVERTERS, "EXP", broken)
    with pytest.raises(InputError, match="it is broken"):
        imported(single("EXP", [X], FLOAT).model, tmp_path)


def test_stablehlo_operators_that_litert_lacks_equal_numpys():
    x, y = X.data, np.abs(floats(RNG, 2, 4).data)
    expected = {
        "ABS": np.abs(x),
        "COSINE": np.cos(x),
        "EXPONENTIAL": np.exp(x),
        "FLOOR": np.floor(x),
        "LOGISTIC": 1 / (1 + np.exp(-x)),
        "NEGATE": -x,
        "TANH": np.tanh(x),
        "LOG y": np.log(y),
        "RSQRT y": y**-0.5,
        "SUBTRACT x y": x - y,
        "DIVIDE x y": x / y,
        "POWER y x": y**x,
        "AND p q": (x > 0) & (y > 1),
        "OR p q": (x > 0) | (y > 1),
        "SELECT p x y": np.where(x > 0, x, y),
        "RESHAPE": x.reshape(8),
        "TRANSPOSE": x.T,
        "CONCATENATE x y": np.hstack([x, y]),
        "SLICE": x[1:2, 0:4:3],
    }
    tables = {
        "TRANSPOSE": options("StablehloTranspose", permutation=[1, 0]),
        "CONCATENATE": options("StablehloConcatenate", dimension=1),
        "SLICE": options(
            "StablehloSlice", startIndices=[1, 0], limitIndices=[2, 4], strides=[1, 3]
        ),
    }
    model, arrays = Model(), {"x": x, "y": y, "p": x > 0, "q": y > 1}
    inputs = {name: model.input(array.shape, array.dtype.name) for name, array in arrays.items()}
    for form, result in expected.items():
        kind, *names = form.split()
        operands = [inputs[name] for name in names or "x"]
        output = model.tensor(result.shape, result.dtype.name)
        model.output(model.op(f"STABLEHLO_{kind}", operands, output, tables.get(kind)))
    results = host.run(tflite.from_tflite(model.to_bytes()), list(arrays.values()))
    for (form, result), actual in zip(expected.items(), results, strict=True):
        np.testing.assert_allclose(actual, result, rtol=1e-5, err_msg=form, strict=True)


def test_an_empty_tensor_gives_litert_s_result(tmp_path):
    nothing = Var("float32", shape=(0, 4))
    for kind, operands, table in (
        ("CONCATENATION", [X], options("Concatenation")),
        ("SUM", [[0]], options("Reducer")),
        ("PAD", [[[1, 1], [0, 0]]], None),
    ):
        case = single("SLICE", [X, [1, 0], [0, 4]], nothing)
        model, graph = case.model, case.model.graph
        others = [graph.inputs[0] if each is X else model.constant(each) for each in operands]
        result = model.op(kind, [graph.outputs.pop(), *others], model.tensor((), "float32"), table)
        model.output(result)
        case.check(host.run(imported(model, tmp_path), case.inputs))
