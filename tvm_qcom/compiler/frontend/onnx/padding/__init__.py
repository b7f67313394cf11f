"""Gives fixed shapes to the results of ``NonMaxSuppression`` and ``NonZero``, and to what follows.

Such a tensor has a *row* for each result that there could be, along one of its axes. The real rows
come first, and the rest are *padding*. What the model's name stands for has -1 there, or NaN in
floats. Later ops do not read that tensor, since a gather would take -1 for the last box. They read
one whose padding is harmless, and their results are marked in turn.

``rows``    what is known about a padded tensor
``sizes``   what is known about a shape that holds the number of real rows
``tracker`` which of the reader's values are one or the other
``rules``   the ops that may take either. Any other is refused, as it could mix padding with boxes
"""

from tvm_qcom.compiler.frontend.onnx.padding.rules import Padding

__all__ = ["Padding"]
