"""Puts off each transpose until an op needs it, so that those of an NCHW network cancel.

Before:  a = transpose(conv2d(x), NCHW);  y = conv2d(transpose(concat(a, relu(a), axis=1), NHWC))
After:   a = conv2d(x);                   y = conv2d(concat(a, relu(a), axis=3))

A transpose emits no node. It only gives its output a ``View`` of its input's memory. A later op
that can work in any order of axes runs on that memory as it is, and its result is a view too. Any
other op has the view computed first.

What is left of a chain of transposes and reshapes is one transpose at most. A tensor that ends up
transposed has the order of its axes after its name: "a@0231".
"""

from collections.abc import Sequence
from dataclasses import replace

from tvm_qcom.graph import Graph, Node, Tensor
from tvm_qcom.graph.arithmetic import reduced_axes
from tvm_qcom.graph.attributes import AlongAxesAttrs, TransposeAttrs
from tvm_qcom.graph.builder import Builder, inverse, is_draft
from tvm_qcom.graph.traits import Access
from tvm_qcom.graph.views import View


def sink_transposes(graph: Graph) -> Graph:
    if not any(node.op == "transpose" for node in graph.nodes):
        return graph
    sinker = _Sinker(graph)
    for node in graph.nodes:
        if not (_allows_views(node) and sinker.defer(node)):
            sinker.add(node, [sinker.get(tensor) for tensor in node.inputs])
    for tensor in graph.outputs:
        if (held := sinker.get(tensor)) is not tensor:
            sinker.b.nodes.append(Node("reshape", [held], [tensor], name=sinker.views[tensor].name))
    return replace(graph, nodes=sinker.b.nodes)


def _allows_views(node: Node) -> bool:
    """A view can describe neither an empty tensor nor a scale for each channel."""
    tensors = (*node.inputs, *node.outputs)
    return all(t.size and t.channel_axis is None for t in tensors)


def _name(tensor: Tensor, order: Sequence[int]) -> str:
    """The name for a tensor that is stored with its axes in that order."""
    keeps_name = is_draft(tensor) or list(order) == sorted(order)
    return tensor.name if keeps_name else f"{tensor.name}@{''.join(map(str, order))}"


class _Sinker:
    """A tensor in ``views`` is not computed until ``get`` asks for it, in some order of its axes.

    ``made`` keeps what ``get`` has computed, so that nothing is transposed twice.
    ``computing_names`` are the names of the nodes that do more than move data. An importer's own
    transposes have such names too, since they are called after the layer that needed them.
    """

    def __init__(self, graph: Graph) -> None:
        self.b = Builder()
        self.outputs, self.ports = graph.outputs, {*graph.inputs, *graph.outputs}
        self.views: dict[Tensor, View] = {}
        self.made: dict[tuple, Tensor] = {}
        self.computing_names = {
            node.name for node in graph.nodes if node.op not in ("transpose", "reshape")
        }

    def add(self, node: Node, inputs: list[Tensor]) -> None:
        self.b.nodes.append(replace(node, inputs=inputs))

    def get(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """The tensor, broadcast to the rank of ``order`` and with its axes in that order."""
        own_order = tuple(range(len(tensor.shape)))
        order = own_order if order is None or tensor.size == 1 else tuple(order)
        if order == own_order and tensor not in self.views:
            return tensor
        added_axes = len(order) - len(own_order)
        view = (self.views.get(tensor) or View.of(tensor)).with_leading_axes(added_axes)
        key = (view.base, tuple(view.runs(order)), view.shape(order))
        if key not in self.made:
            self.b.name, nodes_before = view.name or tensor.name, len(self.b.nodes)
            held = view.realize(self.b, order)
            is_new = len(self.b.nodes) > nodes_before
            if is_new and order == own_order:  # The new node writes the model's own tensor.
                self.b.nodes[-1].outputs, held = [tensor], tensor
            elif is_new and not added_axes:
                held.name = _name(tensor, order)
            self.made[key] = held
        return self.made[key]

    def defer(self, node: Node) -> bool:
        """Handle the node if it can work on its inputs as they are stored, and say whether so."""
        view = self.views.get(node.inputs[0]) if node.inputs else None
        if node.op == "transpose":
            view = (view or View.of(node.inputs[0])).transposed(node.attrs_as(TransposeAttrs).perm)
            if (
                node.name not in self.computing_names
                or view.name in self.computing_names
                or not view.name
            ):
                view = replace(view, name=node.name)  # The model's own transposes name the result.
            return self._set_view(node, view)
        if node.op == "reshape" and view and (view := view.reshaped(node.output.shape)):
            self._set_view(node, view)
            is_in_order = len(view.runs(range(len(view.axes)))) <= 1  # The transposes cancelled.
            if is_in_order and self.get(node.output) is node.output:
                del self.views[node.output]
            return True
        access = node.op_def.access
        if access is Access.MAP and view:
            return self._run_on_base(node, view)
        if access is Access.ZIP or node.op == "concat":
            return self._run_in_largest_inputs_order(node)
        if access in (Access.AXES, Access.ROWS) and view:
            return self._run_in_first_inputs_order(node, view.order)
        return False

    def _set_view(self, node: Node, view: View) -> bool:
        self.views[node.output] = view
        if is_draft(view.base) and view.base not in self.ports and view.is_transposition:
            view.base.name = _name(node.output, view.order)
        return True

    def _run_on_base(self, node: Node, view: View) -> bool:
        """For an elementwise function of one tensor, whose result then has the same view."""
        if node.output in self.outputs and node.output.itemsize > view.base.itemsize:
            return False  # An output must be transposed anyway, and narrow values move faster.
        self.b.name = node.name
        base = self.b.tensor(view.base.shape, node.output.dtype, node.output.quant)
        self.add(replace(node, outputs=[base]), [view.base, *node.inputs[1:]])
        return self._set_view(node, replace(view, base=base))

    def _run_in_largest_inputs_order(self, node: Node) -> bool:
        """For an op whose inputs must all have one order of axes, such as an add."""
        varying = [tensor for tensor in node.inputs if tensor.data is None]
        lead = max(varying, key=lambda t: (t.size, t not in self.views), default=None)
        if lead is None or lead not in self.views or len(lead.shape) < len(node.output.shape):
            return False
        order = self.views[lead].order
        return self._emit_in_order(node, [self.get(tensor, order) for tensor in node.inputs], order)

    def _run_in_first_inputs_order(self, node: Node, order: tuple[int, ...]) -> bool:
        """For an op along some axes of its first input, such as a reduction or a gather."""
        if node.op_def.access is Access.ROWS and order[-1] != len(order) - 1:
            return False
        if node.op == "gather" and len(node.inputs[1].shape) != 1:
            return False
        if node.op == "update_rows" and node.inputs[2].shape and order[0] != 0:
            return False  # It has a position for each index of the first axis.
        reordered = 2 if node.op == "update_rows" else 1  # The new rows follow the table's order.
        inputs = [self.get(tensor, order) for tensor in node.inputs[:reordered]]
        inputs += map(self.get, node.inputs[reordered:])
        return self._emit_in_order(node, inputs, order)

    def _emit_in_order(self, node: Node, inputs: list[Tensor], order: tuple[int, ...]) -> bool:
        """Emit the node on inputs whose axes are in ``order``, and make its output a view."""
        attrs, output = node.attrs, node.output
        if isinstance(attrs, AlongAxesAttrs):
            attrs = attrs.permuted(order)
        if len(output.shape) < len(order):
            gone = reduced_axes(node)
            kept = [axis for axis in range(len(order)) if axis not in gone]
            order = tuple(kept.index(axis) for axis in order if axis in kept)
        if list(order) == sorted(order):
            self.add(replace(node, attrs=attrs), inputs)
            return True
        self.b.name = node.name
        base = self.b.tensor([output.shape[axis] for axis in order], output.dtype, output.quant)
        self.add(replace(node, outputs=[base], attrs=attrs), inputs)
        return self._set_view(
            node, replace(View.of(base).transposed(inverse(order)), name=node.name)
        )
