"""The graphs that a model becomes: one for each of its functions and each set of input shapes."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tvm

from tvm_qcom.artifact.signature import entry_name
from tvm_qcom.compiler import frontend
from tvm_qcom.compiler.frontend import frames, metadata, signatures, state
from tvm_qcom.compiler.frontend.cut import named_tensors
from tvm_qcom.compiler.frontend.functions import Function, functions_of
from tvm_qcom.compiler.frontend.inputs import Shapes
from tvm_qcom.compiler.frontend.tir.signature import parameters
from tvm_qcom.compiler.options import BuildOptions, split_frame
from tvm_qcom.errors import InputError
from tvm_qcom.graph import Graph, Tensor
from tvm_qcom.graph.subgraph import caller_ports
from tvm_qcom.support.pixels import Pixels


@dataclass(frozen=True)
class Imported:
    """One entry, as a graph."""

    name: str
    graph: Graph
    params: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The values of the inputs that became constants."""
    signature: str | None = None
    """The TFLite signature that it is, if not the default one."""
    arguments: Sequence[str] = ()
    """A PrimFunc's parameters, in their order."""
    framed: frames.Framed | None = None
    """If the graph takes a frame: the model without that, and how the frame is converted."""
    sections: Mapping[str, bytes] = field(default_factory=dict)
    """What the artifact carries for its callers: a language model's tokenizer."""


def load_entries(model: Any, options: BuildOptions) -> list[Imported]:
    """All the entries of a model. The first is the default one."""
    if options.context is not None:
        raise InputError("--context (context= in Python) is for language models. Leave it out.")
    is_module = isinstance(model, tvm.IRModule | tvm.ir.BaseFunc)
    load_functions = _module_functions if is_module else _file_functions
    variants: dict[str, list[Imported]] = {}
    for shapes in options.shape_sets:
        for function in load_functions(model, options, shapes):
            known = variants.setdefault(function.name, [])
            if _input_shapes(function) not in map(_input_shapes, known):
                known.append(replace(function, name=entry_name(function.name, len(known))))
    entries = [entry for known in variants.values() for entry in known]
    if len(variants) == 1:
        entries = list(map(_with_an_output, entries))
    return _with_frames(model, entries, options) if options.frame else entries


def _with_frames(model: Any, entries: list[Imported], options: BuildOptions) -> list[Imported]:
    """Every entry that has an image for an input takes the frame in its place."""
    name, frame = split_frame(options.frame or "")
    name = signatures.aliases(model, options.signature).get(name or "", name)
    with frontend.blaming(model):
        if any(entry.arguments for entry in entries):
            raise InputError("a PrimFunc takes no frame: its caller passes its own buffers")
        images = [frames.image_input(entry.graph, name) for entry in entries]
        if not any(images):
            raise frames.no_image_error(entries[0].graph, name)
    recorded = metadata.read(model, [image.name for image in images if image], options.signature)
    pixels = Pixels(options.mean, options.std, bool(options.bgr), recorded.get("normalization", []))

    def with_frame(entry: Imported, image: Tensor) -> Imported:
        framed = frames.Framed(entry.graph, image, frame, pixels)
        pixels.check_used([image])
        return replace(entry, graph=framed.whole(), framed=framed)

    pairs = zip(entries, images, strict=True)
    return [with_frame(entry, image) if image else entry for entry, image in pairs]


def _input_shapes(entry: Imported) -> list[tuple[int, ...]]:
    return [tensor.shape for tensor in entry.graph.inputs]


def _with_an_output(entry: Imported) -> Imported:
    """If all the outputs of a model's only function became state, the caller still gets them."""
    graph = entry.graph
    if caller_ports(graph)[1]:
        return entry
    return replace(entry, graph=replace(graph, outputs=graph.outputs * 2))


def _noting(entry: Imported, notes: list[str]) -> Imported:
    return replace(entry, graph=replace(entry.graph, notes=entry.graph.notes + notes))


def _load(
    model: Any,
    options: BuildOptions,
    shapes: Shapes,
    pairs: state.Pairs,
    function: str | None = None,
) -> tuple[Graph, dict[str, np.ndarray]]:
    """One entry's graph and parameters. ``shapes`` and ``pairs`` are its share of the options."""
    return frontend.load_with_params(
        model,
        function=function,
        params=options.params,
        shapes=shapes,
        state=pairs,
        start=options.start,
        stop=options.stop,
        signature=options.signature,
    )


def _file_functions(model: Any, options: BuildOptions, shapes: Shapes) -> list[Imported]:
    """A file's graph, and the TFLite signatures that share variables with its default one."""
    pairs = {}
    for old, new in (options.state or {}).items():
        if not isinstance(new, str):
            raise InputError(f"the next value of the state {old!r} is an output's name, not {new}")
        pairs[old] = new
    graph, params = _load(model, options, shapes, pairs)
    default = Imported("main", graph, params, options.signature)
    if options.signature is not None or options.start or options.stop:
        return [default]
    names, companions, notes = signatures.names(model), [], []
    for name in names[1:]:
        if companion := _companion(model, name, default, shapes):
            companions.append(companion)
        else:
            notes.append(f"the signature {name!r} is left out: --signature compiles it by itself")
    default = replace(default, name=names[0]) if companions else default
    return [_noting(default, notes), *companions]


def _companion(model: Any, signature: str, default: Imported, shapes: Shapes) -> Imported | None:
    """Another signature, if it shares state with the default one and can be imported."""
    if not (states := {each.input for each in default.graph.states}):
        return None
    ports = signatures.aliases(model, signature)
    own_shapes = {name: shape for name, shape in shapes.items() if name in ports}
    try:
        graph = frontend.load(model, shapes=own_shapes, signature=signature)
    except InputError:
        return None
    shares_state = not states.isdisjoint(each.input for each in graph.states)
    return Imported(signature, graph, signature=signature) if shares_state else None


def _module_functions(model: Any, options: BuildOptions, shapes: Shapes) -> list[Imported]:
    """A module's functions. A cut is of the first one, and leaves the others out."""
    with frontend.blaming(model):
        functions = functions_of(model)
    if options.start or options.stop:
        functions = functions[:1]
    _check_state_functions(options, functions)
    inputs = {name for function in functions for name in function.inputs}
    symbolic = {name for function in functions for name in function.symbolic_inputs}
    imported, notes = [], []
    for function in functions:
        # A name that no function has is passed on, and so refused with the inputs that there are.
        others_only = inputs - set(function.inputs)
        not_meant = others_only | (symbolic - function.symbolic_inputs)
        own = {name: shape for name, shape in shapes.items() if name not in not_meant}
        try:
            imported.append(_module_function(model, function, options, own, others_only))
        except InputError as error:
            if len(functions) == 1:
                raise
            has_state = any(_state_pairs(function, options, others_only))
            if not function.is_optional or (has_state and not function.is_called):
                raise InputError(f"the function {function.name!r} of {error}") from error
            reason = str(error).removeprefix("the model: ")
            notes.append(f"the function {function.name!r} is left out: {reason}")
            if not function.is_called:
                warnings.warn(notes[-1], stacklevel=2)
    return [_noting(imported[0], notes), *imported[1:]]


def _check_state_functions(options: BuildOptions, functions: Sequence[Function]) -> None:
    names = [function.name for function in functions]
    for old, new in (options.state or {}).items():
        if not isinstance(new, str) and (unknown := [name for name in new if name not in names]):
            raise InputError(
                f"the state {old!r} names the function {unknown[0]!r}, but the module has {names}"
            )


def _state_pairs(
    function: Function, options: BuildOptions, others_only: set[str]
) -> Iterator[tuple[str, str]]:
    """The states that a function reads or writes. One that it only reads is its own next value."""
    for old, new in (options.state or {}).items():
        if not isinstance(new, str) and function.name in new:
            yield old, new[function.name]
        elif old not in others_only:
            yield old, new if isinstance(new, str) else old


def _module_function(
    model: Any, function: Function, options: BuildOptions, shapes: Shapes, others_only: set[str]
) -> Imported:
    """``others_only`` are the inputs of the module's other functions, which this one lacks."""
    is_kernel = isinstance(function.body, tvm.tirx.PrimFunc)
    if is_kernel and options.state:
        raise InputError(
            "a PrimFunc takes no state: a buffer that it updates is already kept in the tensor "
            "that the caller passes"
        )
    pairs = dict(_state_pairs(function, options, others_only))
    overwritten = {old: pairs.pop(old) for old in list(pairs) if old in others_only}
    graph, params = _load(model, options, shapes, pairs, function.name)
    if overwritten:
        with frontend.blaming(model):
            graph = _overwriting(graph, overwritten)
    arguments = [tensor.name for tensor in parameters(function.body)] if is_kernel else []
    return Imported(function.name, graph, params, arguments=arguments)


def _overwriting(graph: Graph, pairs: state.Pairs) -> Graph:
    """The graph with states that it writes and does not read."""
    tensors = named_tensors(graph)
    if missing := [new for new in pairs.values() if new not in tensors]:
        raise InputError(f"it has no output {missing[0]!r} to keep as state")
    unread = [replace(tensors[new], name=old, data=None) for old, new in pairs.items()]
    return state.keep(replace(graph, inputs=graph.inputs + unread), pairs, tensors)
