"""The larger operators, and patterns of several."""

import itertools
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from tests.helpers.tflite_cases import (
    FLOAT,
    Case,
    Var,
    add_operand,
    chain,
    floats,
    given,
    quantized,
    single,
    var,
    weighted,
)
from tests.helpers.tflite_models import SAME, VALID, Model, options


def state(*shape, like=FLOAT):
    return Var(like.dtype, like.scale, like.zero_point, fixed=True, shape=shape)


def detection(rng):
    anchors = np.hstack([rng.uniform(0, 1, (90, 2)), rng.uniform(0.2, 0.6, (90, 2))])
    for dtype, regular, per_box in (("uint8", False, 1), ("float32", False, 2), ("uint8", True, 1)):
        fields = {"max_detections": 12, "max_classes_per_detection": per_box, "num_classes": 4}
        fields |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "use_regular_nms": regular}
        fields |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
        fields |= {"detections_per_class": 2} if regular else {}
        fixed = anchors.astype("float32")
        if dtype == "uint8":
            fixed = Var(dtype, 1 / 256, 0, (anchors * 256).astype(dtype), True)
        operands = [var(rng, (1, 90, 4), dtype), var(rng, (1, 90, 5), dtype), fixed]
        yield single(
            "TFLite_Detection_PostProcess", operands, [FLOAT] * 4, flexbuffers.Dumps(fields)
        )
    operands = [
        given(rng.uniform(0, 1, (40, 4)), "float32"),
        floats(rng, 40, fixed=False),
        25,
        0.2,
        0.0,
    ]
    yield single("NON_MAX_SUPPRESSION_V4", operands, [Var("int32")] * 2)
    yield single("NON_MAX_SUPPRESSION_V5", [*operands, 0.0], [Var("int32"), FLOAT, Var("int32")])


def cumsum(rng):
    for dtype, exclusive, axis in (("float32", 0, -1), ("int32", 1, 0), ("int64", 1, 1)):
        table = options("Cumsum", exclusive=exclusive, reverse=axis != 0)
        yield single("CUMSUM", [var(rng, (4, 6), dtype), axis], Var(dtype), table)


def lstm_operands(rng, x, *, extras):
    """Three inputs and four cells; ``extras`` adds peepholes, a projection and normalization."""

    def optional(*shape, count=1):
        return [floats(rng, *shape) if extras else None for _ in range(count)]

    hidden = 5 if extras else 4
    weights = [floats(rng, 4, depth) for depth in (3, hidden) for _ in range(4)]
    biases = [floats(rng, 4) for _ in range(4)]
    states = [state(2, hidden), state(2, 4)]
    rest = [*optional(5, 4), *optional(5), *states, *optional(4, count=4)]
    return [x, *weights, *optional(4, count=3), *biases, *rest]


def recurrences(rng):
    operands = [
        floats(rng, 2, 7, fixed=False),
        floats(rng, 6, 7),
        floats(rng, 6, 4),
        floats(rng, 3),
    ]
    table = options("SVDF", rank=2, fusedActivationFunction=1)
    yield single("SVDF", [*operands, state(2, 24)], FLOAT, table)
    features, times = (
        var(rng, (6, 7), "int8", 1, fixed=True),
        var(rng, (6, 4), "int16", 1, fixed=True),
    )
    features.zero_point, memory = 0, state(2, 24, like=quantized(rng, "int16", 30))
    bias = Var("int32", memory.scale * times.scale, 0, rng.integers(-9, 9, 3, "int32") << 20, True)
    operands = [var(rng, (2, 7), "int8"), features, times, bias, memory]
    yield single("SVDF", operands, quantized(rng, "int8", 8), table)
    fields = {"fusedActivationFunction": 4, "cellClip": 0.8}
    operands = lstm_operands(rng, floats(rng, 2, 3, fixed=False), extras=True)
    yield single("LSTM", operands, FLOAT, options("LSTM", **fields))
    operands = lstm_operands(rng, floats(rng, 2, 3, 3, fixed=False), extras=False)
    table = options("UnidirectionalSequenceLSTM", **fields)
    yield single("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, FLOAT, table)


def integer_lstm(rng, kind, shape, *, extras, cell_scale):
    """``extras`` couples two gates, and adds peepholes, a projection and both clips."""

    def weights(*shape, dtype="int8"):
        w = var(rng, shape, dtype, 0.7, fixed=True)
        return replace(w, zero_point=0, data=w.data.clip(-np.iinfo(dtype).max))

    def bias(size):
        return Var("int32", 1.0, 0, rng.integers(-3000, 3000, size, "int32"), True)

    cells, out = 40, quantized(rng, "int8", 1)
    hidden, inner = cells, quantized(rng, "int8", 1) if extras else out
    matrices = [weights(cells, depth) for depth in (shape[-1], hidden) for _ in range(4)]
    peepholes = [weights(cells, dtype="int16") if extras else None for _ in range(3)]
    projection = [weights(hidden, cells), bias(hidden)] if extras else [None, None]
    states = [state(2, hidden, like=out), state(2, cells, like=Var("int16", cell_scale))]
    biases = [bias(cells) for _ in range(4)]
    operands = [var(rng, shape, "int8"), *matrices, *peepholes, *biases, *projection, *states]
    for place in (1, 5, 9, 12) if extras else ():
        operands[place] = None
    fields = {"fusedActivationFunction": 4, "cellClip": 1.5 * extras, "projClip": 0.6 * extras}
    table = options("LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM", **fields)
    case = single(kind, operands + [None] * 4, out, table)
    unused = Var("int16", 2.0**-12)
    intermediates = [add_operand(case, x) for x in (*[unused] * 4, inner)]
    case.model.graph.operators[0].intermediates = intermediates
    return case


def integer_lstms(rng):
    yield integer_lstm(rng, "LSTM", (2, 9), extras=True, cell_scale=2.0**-11)
    sequence = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    yield integer_lstm(rng, sequence, (2, 2, 9), extras=False, cell_scale=2.0**-9)
    yield integer_lstm(rng, sequence, (2, 1, 9), extras=True, cell_scale=2.0**-15)


def rnns(rng):
    def layer():
        return [floats(rng, 4, 3), floats(rng, 4, 4), floats(rng, 4), state(2, 4)]

    def lstm_weights():
        return lstm_operands(rng, None, extras=False)[1:18]

    step, x = floats(rng, 2, 3, fixed=False), floats(rng, 2, 2, 3, fixed=False)
    yield single("RNN", [step, *layer()], FLOAT, options("RNN", fusedActivationFunction=1))
    table = options("SequenceRNN", fusedActivationFunction=4)
    yield single("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *layer()], FLOAT, table)
    for merged in (False, True):
        fields = {"fusedActivationFunction": 4, "mergeOutputs": merged, "timeMajor": merged}
        outputs, table = [FLOAT] * (2 - merged), options("BidirectionalSequenceRNN", **fields)
        operands = [x, *layer(), *layer(), None, None, None]
        yield single("BIDIRECTIONAL_SEQUENCE_RNN", operands, outputs, table)
    operands = [x, *lstm_weights(), *lstm_weights(), *[state(2, 4)] * 4, *[None] * 9]
    table = options("BidirectionalSequenceLSTM", fusedActivationFunction=4, timeMajor=False)
    yield single("BIDIRECTIONAL_SEQUENCE_LSTM", operands, [FLOAT] * 2, table)


def rare(rng):
    x, square = floats(rng, 4, 6, fixed=False), floats(rng, 2, 3, 3, fixed=False)
    yield single("MATRIX_DIAG", [x], Var("float32", shape=(4, 6, 6)))
    yield single("MATRIX_SET_DIAG", [square, floats(rng, 2, 3, fixed=False)], FLOAT)
    twice = [[0, 1], [2, 3], [0, 1]]
    yield single("SPARSE_TO_DENSE", [twice, [3, 4], floats(rng, 3, fixed=False), 0.5], FLOAT)
    yield single("SPARSE_TO_DENSE", [given([4, 1]), [6], 2.0, 0.5], FLOAT)
    yield single("SEGMENT_SUM", [x, [0, 0, 1, 2]], FLOAT)
    for fn in ("SUM", "PROD", "MAX", "MIN"):
        yield single(f"UNSORTED_SEGMENT_{fn}", [x, given([2, -1, 0, 2]), 4], FLOAT)
    yield single("SCATTER_ND", [given([[3], [0], [3], [1]]), x, [6, 6]], FLOAT)
    for time, lengths in ((1, [2, 6, 0, 4]), (0, [4, 1, 2, 3, 0, 4])):
        table = options("ReverseSequence", seqDim=time, batchDim=1 - time)
        yield single("REVERSE_SEQUENCE", [x, given(lengths)], FLOAT, table)
    for dtype in ("int8", "uint16", "int32"):
        values = given(np.iinfo(dtype).max - np.arange(7) * 20 - (dtype != "uint16") * 200, dtype)
        counts = given(np.array([0, 3, 7, 8, 32, 100, -1]).astype(dtype), dtype)
        yield single("RIGHT_SHIFT", [values, counts], Var(dtype))
    table = options("Bucketize", boundaries=[-1.0, 0.0, 0.5, 2.5])
    for values in (given([-2, -1, 0, 0.2, 0.5, 3], "float32"), given([-1, 0, 2, 3])):
        yield single("BUCKETIZE", [values], Var("int32"), table)
    places, weights = given([[0, 0], [0, 1], [2, 0]]), given([1, 2, 4], "float32")
    for combiner in range(3):
        table = options("EmbeddingLookupSparse", combiner=combiner)
        operands = [given([3, 0, 1]), places, [3, 2], weights, x]
        yield single("EMBEDDING_LOOKUP_SPARSE", operands, FLOAT, table)
    yield single("DILATE", [x, [2, 3], 0.5], FLOAT)
    borders = {"edgePaddingLow": [1, 0], "edgePaddingHigh": [0, 2], "interiorPadding": [2, 0]}
    yield single("STABLEHLO_PAD", [x, 0.5], FLOAT, options("StablehloPad", **borders))
    for kind in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        yield single(f"STABLEHLO_{kind}", [x, floats(rng, 4, 6, fixed=False)], FLOAT)


def through_tvm(rng):
    """Every type and every option of the forms that TVM's importer is trusted with."""
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32"):
        bits = [given(rng.integers(0, 127, shape), dtype) for shape in ((2, 3), (3,))]
        yield single("BITWISE_XOR", bits, Var(dtype))
    for dtype in ("float32", "int32"):
        operands = [given([7, -1, 3, 12, 5]), [3, 7, 9], var(rng, (3, 2), dtype, fixed=True)]
        outputs = [Var(dtype, shape=(5, 2)), Var("uint8", shape=(5,))]
        yield single("HASHTABLE_LOOKUP", operands, outputs)


def volumes(rng):
    volume, bias = floats(rng, 2, 5, 6, 7, 2, fixed=False), floats(rng, 3)
    strided = {"strideD": 2, "strideH": 3, "strideW": 2, "fusedActivationFunction": 1}
    dilated = {"dilationDFactor": 2, "dilationHFactor": 2, "dilationWFactor": 3}
    dilated |= {"strideD": 1, "strideH": 1, "strideW": 1}
    for fields, padding in itertools.product((strided, dilated), (SAME, VALID)):
        table = options("Conv3D", padding=padding, **fields)
        yield single("CONV_3D", [volume, floats(rng, 2, 3, 2, 2, 3), bias], FLOAT, table)
        sizes = {
            (True, SAME): [9, 18, 14],
            (True, VALID): [11, 18, 14],
            (False, SAME): [5, 6, 7],
            (False, VALID): [7, 10, 10],
        }[fields is strided, padding]
        operands = [[2, *sizes, 3], floats(rng, 2, 3, 2, 3, 2), volume, bias]
        yield single("CONV_3D_TRANSPOSE", operands, FLOAT, table)


def atrous(rng, dtype, crops):
    x = var(rng, (1, 9, 9, 4), dtype)
    w, bias, out = weighted(rng, x, (1, 3, 3, 4), 3)
    table = options("DepthwiseConv2D", padding=VALID, strideH=1, strideW=1)
    return chain(
        f"atrous {dtype} {crops}",
        x,
        ("SPACE_TO_BATCH_ND", [[2, 2], [[2, 3], [2, 3]]], x.like(), None),
        ("DEPTHWISE_CONV_2D", [w, bias], out, table),
        ("BATCH_TO_SPACE_ND", [[2, 2], crops], out, None),
    )


def counted_loop(rng):
    case = Case("while", Model())
    test, body = Model(case.model), Model(case.model)
    counter, _ = test.input((), "int32"), test.input([5], "float32")
    test.output(test.op("LESS", [counter, test.constant(3)], test.tensor((), "bool")))
    counter, x = body.input((), "int32"), body.input([5], "float32")
    body.output(body.op("ADD", [counter, body.constant(1)], body.tensor((), "int32")))
    body.output(body.op("MUL", [x, x], body.tensor([5], "float32")))
    inputs = [case.model.constant(0), add_operand(case, floats(rng, 5, fixed=False))]
    outputs = [case.model.tensor((), "int32"), case.model.tensor([5], "float32")]
    table = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    case.model.output(case.model.op("WHILE", inputs, outputs, table)[1])
    return case


def branches(rng, condition):
    case = Case(f"if {condition}", Model())
    for kind in ("NEG", "ABS"):
        branch = Model(case.model)
        branch.output(
            branch.op(kind, [branch.input([5], "float32")], branch.tensor([5], "float32"))
        )
    inputs = [
        add_operand(case, x) for x in (given([condition], "bool"), floats(rng, 5, fixed=False))
    ]
    table = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    case.model.output(case.model.op("IF", inputs, case.model.tensor([5], "float32"), table))
    return case


def running_total():
    """A model that adds its input to a variable called ``sum``, and gives that variable."""
    model = Model()
    start = Model(model)
    start.op("ASSIGN_VARIABLE", [start.variable("sum"), start.constant([1.0, 2.0])], [])
    model.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
    variable, x = model.variable("sum"), model.input([2], "float32", name="x")
    old = model.op("READ_VARIABLE", [variable], model.tensor([2], "float32"))
    new = model.op("ADD", [old, x], model.tensor([2], "float32", name="total"))
    model.op("ASSIGN_VARIABLE", [variable, new], [])
    return model.output(new)


def patterns(rng):
    for dtype, first in itertools.product(("uint8", "float32"), (0, 3)):
        yield atrous(rng, dtype, [[first, 1], [0, 1]])
    for sizes in ([1, 16], [4, 8]):
        yield chain(
            f"spectrum {sizes}",
            floats(rng, 2, 3, 10, fixed=False),
            ("RFFT2D", [sizes], Var("complex64"), None),
            ("RESHAPE", [[2, -1]], Var("complex64"), None),
            ("COMPLEX_ABS", [], FLOAT, None),
        )
    yield counted_loop(rng)
    yield from (branches(rng, condition) for condition in (False, True))
    yield Case("variable", running_total(), [np.float32([10, 20])])


SWEEPS = [detection, cumsum, recurrences, integer_lstms, rnns, rare, through_tvm, volumes, patterns]
