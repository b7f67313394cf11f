"""Runs the node tests that come with the installed ``onnx`` package, and counts the outcomes.

    python -m tests.helpers.onnx_node_tests --target hexagon
    python -m tests.helpers.onnx_node_tests --target adreno --only 'resize|pool' --show refused

The target ``host`` runs the ops' definitions on this machine, and ``import`` runs nothing. Many
tests share one artifact. If that fails as a whole, its halves are tried, down to single tests.
"""

import argparse
import collections
import contextlib
import json
import re
import sys
import traceback
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tvm_qcom
from tests.helpers import dsp, host
from tests.helpers.ordering import with_padding
from tvm_qcom.compiler import frontend, passes
from tvm_qcom.compiler.frontend.onnx import from_onnx
from tvm_qcom.device.network import Network
from tvm_qcom.graph import Graph

ABSOLUTE_ERROR = 1e-6
"""Allowed beside each test's own tolerances."""
FAULTS = ("wrong", "traceback")
OUTCOMES = ("passed", "refused", "failed run", *FAULTS)
_NODES_IN_AN_ARTIFACT = 150

# The inputs that decide shapes, under the names that ONNX's schemas give them. The tests pass them
# at run time, but a model holds them as constants. So it does with scales and zero points.
_FROZEN = re.compile(
    "shape|axes|axis|starts|ends|steps|pads|repeats|split|scales|sizes|size|roi|depth|K|count|"
    "start|limit|delta|output_shape|image_shape|block_shape|dft_length|frame_step|frame_length|"
    "num_mel_bins|sample_rate|.*_edge_hertz|cond|.*_scale|.*_zero_point|"
    "max_output_boxes_per_class"
)


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list
    rtol: float
    atol: float


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _frozen_names(model):
    """Of a model that has one node, the inputs to make constants."""
    node, names = model.graph.node[0], set()
    version = max(opset.version for opset in model.opset_import if opset.domain == node.domain)
    formal = onnx.defs.get_schema(node.op_type, version, node.domain).inputs
    for name, parameter in zip(node.input, formal, strict=False):
        is_shape = node.op_type == "ConstantOfShape"
        is_keys = node.op_type.endswith("Attention")  # Their K is no count.
        if is_shape or (_FROZEN.fullmatch(parameter.name) and not is_keys):
            names.add(name)
    return names


def _case(test):
    frozen = _frozen_names(test.model) if len(test.model.graph.node) == 1 else ()
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    ((inputs, outputs),) = test.data_sets
    feeds = {info.name: _array(x) for info, x in zip(model.graph.input, inputs, strict=False)}
    for name in [name for name in feeds if name in frozen]:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    return Case(test.name, model, feeds, list(map(_array, outputs)), test.rtol, test.atol)


def all_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return collect_testcases()


def all_cases():
    """A test called ``X_expanded`` only repeats ``X`` with the ops that define its op."""
    return [_case(test) for test in all_tests() if "_expanded" not in test.name]


def _difference(case, outputs):
    """How the outputs differ from the expected ones, or None."""
    for place, (ours, expected) in enumerate(zip(outputs, case.expected, strict=True)):
        is_padded = case.model.graph.node[0].op_type in ("NonMaxSuppression", "NonZero")
        if is_padded and ours.size > expected.size:
            expected = with_padding(expected, ours.shape)
        if (ours.shape, ours.dtype) != (expected.shape, expected.dtype):
            return f"output {place} is {ours.dtype}{ours.shape}: {expected.dtype}{expected.shape}"
        close = ours == expected
        if ours.dtype.kind == "f":
            wide = (ours.astype("float64"), expected.astype("float64"))
            close = np.isclose(*wide, case.rtol, case.atol + ABSOLUTE_ERROR, equal_nan=True)
        if not close.all():
            return f"output {place} has {ours[~close][:4]} for {expected[~close][:4]}"
    return None


def _imported(case):
    """The case's graph, whose inputs and outputs have names that no other case uses."""
    shapes = {name: x.shape for name, x in case.feeds.items() if getattr(x, "size", 0)}
    graph = frontend.load(from_onnx(case.model, shapes))
    arrays = [case.feeds[tensor.name] for tensor in graph.inputs]
    for tensor in {*graph.inputs, *graph.outputs}:
        tensor.name = f"{case.name}/{tensor.name}"
    return _Imported(case, graph, arrays)


@dataclass
class _Imported:
    case: Case
    graph: Graph
    arrays: list


class _RunError(Exception):
    """The device failed a run, and said why."""


@contextlib.contextmanager
def _runner(target):
    """Gives a function from a graph and its inputs to its outputs."""
    if target == "host":
        yield lambda graph, arrays: host.run(passes.simplify(graph), arrays)
        return
    with contextlib.ExitStack() as sessions:
        remote = None

        def run(graph, arrays):
            nonlocal remote
            with warnings.catch_warnings(action="ignore"):
                library = tvm_qcom.build(graph, target)
            remote = remote or sessions.enter_context(tvm_qcom.connect(target, device="emulator"))
            try:
                with Network(remote, library.artifact) as network:
                    return network.run(*arrays)
            except tvm_qcom.Error as error:
                remote = None  # It may have crashed.
                sessions.close()
                raise _RunError(str(error)) from error

        yield run


def _outcome(error):
    if isinstance(error, _RunError):
        return "failed run", str(error)
    if isinstance(error, tvm_qcom.Error):
        return "refused", str(error)
    return "traceback", "".join(traceback.format_exception(error, limit=-3))


def _run_together(batch, run):
    """The name, outcome and detail of each test."""
    try:
        graph = dsp.side_by_side([each.graph for each in batch])
        outputs = iter(run(graph, [array for each in batch for array in each.arrays]))
    except Exception as error:
        if len(batch) == 1:
            yield batch[0].case.name, *_outcome(error)
        else:
            yield from _run_together(batch[: len(batch) // 2], run)
            yield from _run_together(batch[len(batch) // 2 :], run)
        return
    for each in batch:
        difference = _difference(each.case, [next(outputs) for _ in each.graph.outputs])
        yield each.case.name, "wrong" if difference else "passed", difference or ""


def results(cases, target):
    """The name, outcome and detail of each case, as they become known."""
    batch = []
    with contextlib.nullcontext() if target == "import" else _runner(target) as run:
        for case in cases:
            try:
                imported = _imported(case)
                imported = replace(imported, graph=passes.simplify(imported.graph))
            except Exception as error:
                yield case.name, *_outcome(error)
                continue
            if run is None:
                yield case.name, "passed", ""
                continue
            batch.append(imported)
            if sum(len(each.graph.nodes) + 1 for each in batch) >= _NODES_IN_AN_ARTIFACT:
                yield from _run_together(batch, run)
                batch = []
        if batch:
            yield from _run_together(batch, run)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--target", default="hexagon", help="a target's name, host or import")
    parser.add_argument("--only", default="", help="a regular expression for the tests' names")
    parser.add_argument("--show", action="append", default=[*FAULTS], choices=OUTCOMES)
    parser.add_argument("--record", type=Path, help="keeps outcomes; what passed there is skipped")
    options = parser.parse_args()
    record = {}
    if options.record and options.record.exists():
        record = json.loads(options.record.read_text())
    done = {name for name, (outcome, _) in record.items() if outcome == "passed"}
    cases = [c for c in all_cases() if re.search(options.only, c.name) and c.name not in done]
    try:
        for name, outcome, detail in results(cases, options.target):
            record[name] = outcome, detail
            if outcome in options.show:
                print(f"{name}: {outcome}: {detail}", flush=True)
    finally:
        if options.record:
            options.record.write_text(json.dumps(record, indent=0))
    counts = collections.Counter(outcome for outcome, _ in record.values())
    print(", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES))
    return int(any(outcome in FAULTS for outcome, _ in record.values()))


if __name__ == "__main__":
    sys.exit(main())
