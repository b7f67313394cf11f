"""The *planar* ops: float convolutions and max pools whose images are NCHW.

No importer emits them. A backend does, for layers that have too few channels to fill a vector. Each
means what the op without the prefix does, and takes the same weights and attributes.
"""

from dataclasses import replace

from tvm import te

from tvm_qcom.graph.definitions.scope import Scope, Stage
from tvm_qcom.graph.ir import Node, Tensor

PREFIX = "planar_"
TO_PLANES, TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)
"""The transpositions from NHWC to NCHW, and back."""


def channels_last(node: Node) -> Node:
    """The same layer as an op on NHWC images."""

    def turned(image: Tensor) -> Tensor:
        return replace(image, shape=tuple(image.shape[axis] for axis in TO_PIXELS))

    x, *others = node.inputs
    op = node.op.removeprefix(PREFIX)
    return replace(node, op=op, inputs=[turned(x), *others], outputs=[turned(node.output)])


def fits(node: Node) -> bool:
    images = node.inputs[0], node.output
    if not all(image.is_float and len(image.shape) == 4 for image in images):
        return False
    twin = channels_last(node)
    return twin.op_def.fits(twin)


def define(scope: Scope, x: Stage, *others: Stage) -> Stage:
    twin = channels_last(scope.node)
    assert twin.op_def.define
    pixels = te.compute(twin.inputs[0].shape, lambda n, row, column, c: x[n, c, row, column])
    result = twin.op_def.define(Scope(twin), pixels, *others)
    return scope.result(lambda n, c, row, column: result[n, row, column, c])
