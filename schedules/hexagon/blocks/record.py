"""A row of a product's input, rounded to *planes* of int8 *levels*.

One plane has a scale for each 32 values: their greatest magnitude, rounded up to 6 bits, becomes
127 at most. Two or three planes are the digits, in base 128, of a fixed-point number of 14 or 21
bits, whose scale is a power of two for each step of 64 values.

The product reads a row's *record* through scalar registers. It holds the planes, a *header* for
each step, and the row's exponent field. A header has these words:

mantissas    Each half's scale as a Q15, in units of the step's power of two. Only for one plane
shift        From that power of two to the row's, which is so large that no total can overflow
sums         For each plane and part: each half's sum, times the weights' centre
scaled sums  For each part: those times the mantissas. Only for one plane, and weights with offsets
"""

from typing import NamedTuple

from tvm_qcom.schedules.hexagon import lanes
from tvm_qcom.schedules.hexagon.blocks.form import STEP, WORD, Form
from tvm_qcom.schedules.hexagon.builder import VECTOR, Expr
from tvm_qcom.schedules.hexagon.qfloat.fixed import BIAS
from tvm_qcom.schedules.sizes import round_up

MANTISSAS, SHIFT, FIRST_SUM = 0, 1, 2
"""Places in a header."""
DIGIT_BITS = 7
UNIT_EXPONENT = -(BIAS + 6)
"""From an exponent field to the power of two that one level of the first plane is worth."""

_MOST_FLOORED_STEPS = 256
"""Up to here, the bias of shifts that round down is below a hundredth of int8's own error."""


class Record(NamedTuple):
    """The layout and the contents of a rounded row. Products with equal ones share their input."""

    planes: int
    steps: int
    parts: int
    centre_bits: int
    """The sums are shifted left by so many."""
    has_scaled_sums: bool

    @classmethod
    def for_weights(cls, form: Form, planes: int) -> "Record":
        centre_bits = form.bits - 1 - form.excess_bits
        return cls(planes, form.steps, form.parts, centre_bits, form.has_offsets and planes == 1)

    @property
    def rounds_shifts(self) -> bool:
        """Whether the shifts are one less, for a product that rounds off the last bit itself."""
        return self.planes > 1 or self.steps > _MOST_FLOORED_STEPS

    @property
    def plane_bytes(self) -> int:
        return round_up(self.steps * STEP, VECTOR)

    @property
    def header_bytes(self) -> int:
        sums = self.parts * (self.planes + self.has_scaled_sums)
        return lanes.power_of_two(FIRST_SUM + sums) * WORD

    def header_offset(self, step: Expr) -> Expr:
        return self.planes * self.plane_bytes + step * self.header_bytes

    @property
    def exponent_offset(self) -> int:
        return int(self.header_offset(self.steps))

    @property
    def nbytes(self) -> int:
        return round_up(self.exponent_offset + WORD, VECTOR)

    def sum_word(self, plane: int, part: int) -> int:
        return FIRST_SUM + plane * self.parts + part

    def offset_word(self, plane: int, part: int) -> int:
        """The place of the sums by which the weights' offsets are multiplied."""
        return self.sum_word(plane + self.has_scaled_sums, part)
