"""Gives fixed shapes to the result of ``NonMaxSuppression``, and to all that is computed from it.

Such a tensor has a *row* for each box that could be kept, along one of its axes. The real rows come
first, and the rest are *padding*. What the model's name stands for has -1 there, or NaN in floats.
Later ops do not read that tensor, since a gather would take -1 for the last box. They read one
whose padding is harmless, and their results are marked in turn.

``rows``    what is known about a padded tensor
``sizes``   what is known about a shape that holds the number of real rows
``rules``   the ops that may take either. Any other is refused, as it could mix padding with boxes
"""

from tvm_qcom.compiler.frontend.onnx.padding.rules import Padding

__all__ = ["Padding"]
