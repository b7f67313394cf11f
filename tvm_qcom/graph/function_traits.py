"""What passes and backends need to know about an elementwise function, without knowing its name."""

import enum

from tvm_qcom.graph.ir import Node


class Trait(enum.Flag):
    """A fact about a function of one or two floats. A function may have several."""

    NONE = 0
    COMMUTATIVE = enum.auto()
    """Its two operands can be swapped."""
    NEVER_ROUNDS = enum.auto()
    """Its result is one of its operands, perhaps with the other sign."""
    TRANSCENDENTAL = enum.auto()
    """Hardly any of its results is a float, so they are rounded whatever the operand is."""
    DISCONTINUOUS = enum.auto()
    """The last bit of an operand can change the result by a whole unit."""
    STEEP = enum.auto()
    """Somewhere its slope has no bound, so it magnifies an operand's rounding error."""
    PERIODIC = enum.auto()
    """Its result shows all of a large operand's rounding error, which is large too."""
    WHOLE_RESULTS = enum.auto()
    """Its results are whole numbers."""
    SMALL_RESULTS = enum.auto()
    """Its finite results are within float16's range, however large the operand is."""


_STAIRCASE = Trait.DISCONTINUOUS | Trait.WHOLE_RESULTS

TRAITS = {
    # Functions of one value.
    "abs": Trait.NEVER_ROUNDS,
    "neg": Trait.NEVER_ROUNDS,
    "square": Trait.NONE,
    "sqrt": Trait.STEEP,
    "rsqrt": Trait.STEEP,
    "reciprocal": Trait.STEEP,
    "exp": Trait.TRANSCENDENTAL,
    "log": Trait.TRANSCENDENTAL | Trait.STEEP | Trait.SMALL_RESULTS,
    "sin": Trait.TRANSCENDENTAL | Trait.PERIODIC | Trait.SMALL_RESULTS,
    "cos": Trait.TRANSCENDENTAL | Trait.PERIODIC | Trait.SMALL_RESULTS,
    "tan": Trait.TRANSCENDENTAL | Trait.PERIODIC,
    "erf": Trait.TRANSCENDENTAL | Trait.SMALL_RESULTS,
    "floor": _STAIRCASE,
    "ceil": _STAIRCASE,
    "round": _STAIRCASE,
    "sign": _STAIRCASE | Trait.SMALL_RESULTS,
    "sigmoid": Trait.TRANSCENDENTAL | Trait.SMALL_RESULTS,
    "tanh": Trait.TRANSCENDENTAL | Trait.SMALL_RESULTS,
    "silu": Trait.TRANSCENDENTAL,
    "gelu": Trait.TRANSCENDENTAL,
    "gelu_tanh": Trait.TRANSCENDENTAL,
    "elu": Trait.TRANSCENDENTAL,
    "softplus": Trait.TRANSCENDENTAL,
    "hard_swish": Trait.NONE,
    "leaky_relu": Trait.NONE,
    # Functions of two values.
    "add": Trait.COMMUTATIVE,
    "sub": Trait.NONE,
    "mul": Trait.COMMUTATIVE,
    "div": Trait.NONE,  # It is steep in its divisor alone.
    "floor_div": _STAIRCASE,
    "floor_mod": Trait.DISCONTINUOUS,
    "maximum": Trait.COMMUTATIVE | Trait.NEVER_ROUNDS,
    "minimum": Trait.COMMUTATIVE | Trait.NEVER_ROUNDS,
    "pow": Trait.STEEP,
    "atan2": Trait.DISCONTINUOUS,
    "prelu": Trait.NONE,
    "squared_difference": Trait.COMMUTATIVE,
    # These give bools. Analyses see from that type that they are discontinuous.
    "equal": Trait.COMMUTATIVE,
    "not_equal": Trait.COMMUTATIVE,
    "less": Trait.NONE,
    "less_equal": Trait.NONE,
    "greater": Trait.NONE,
    "greater_equal": Trait.NONE,
    "logical_and": Trait.COMMUTATIVE,
    "logical_or": Trait.COMMUTATIVE,
    "logical_not": Trait.NONE,
}
"""Every function of the ops ``unary`` and ``binary`` has a row, as do add, sub and mul."""


def has_trait(node: Node, trait: Trait) -> bool:
    """Whether the node is an elementwise function with this trait."""
    return trait in TRAITS.get(node.fn, Trait.NONE)
