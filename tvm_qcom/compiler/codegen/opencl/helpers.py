"""Functions that kernels call as if OpenCL C had them. A program gets only those that it uses.

A function's name ends in its number of lanes, as in ``exact_divide4``, and ``{n}`` stands for that.
Macros take scalars and vectors alike.
"""

import re

# Halves hold 65504 at most. A driver may store anything larger as that, so kernels test first.
_LARGEST_HALF = "65504.0f"

_MACROS = {
    # OpenCL's select() is ambiguous where C has promoted one of its narrow operands.
    "choose": "(no, yes, condition) ((condition) ? (yes) : (no))",
    "fail_if": "(fault, condition) if (condition) *(fault) = 1",
    # Unlike fmax and fmin, these three give a NaN for a NaN.
    "larger": "(a, b) ((a) > (b) || isnan(a) ? (a) : (b))",
    "smaller": "(a, b) ((a) < (b) || isnan(a) ? (a) : (b))",
    "clamped": "(x, low, high) (isnan(x) ? (x) : fmin(fmax(x, low), high))",
    # A driver's tanh may stop a few units short of 1, which GELU would multiply by a huge value.
    "saturating_tanh": "(x) (fabs(x) > 10 ? sign(x) : tanh(x))",
    "any_nan": "(v) any(isnan(v))",
    "any_too_large_for_half": f"(v) any(fabs(v) > {_LARGEST_HALF} && isfinite(v))",
    "any_not_a_finite_half": f"(v) !all(fabs(v) <= {_LARGEST_HALF})",
    "sum_of_lanes": "(v) (v.s0 + v.s1 + v.s2 + v.s3)",
    "halves_have_failed": "(size, least) (HALVES && !(size >= least && isfinite(size)))",
    # The i-th field of so many bits in each word, moved up to the bit at which it belongs.
    "field": "(words, i, bits, at) (((words) >> (i) * (bits) & (1u << (bits)) - 1) << (at))",
    "bits_from": "(words, first) ((words) >> (uint)(first))",
    # vload4 and vstore4 may not assume that a texel is aligned, and some drivers split them up.
    "load_texel": "(index, floats) ((__global const float4*)floats)[index]",
    "store_texel": "(v, index, floats) ((__global float4*)floats)[index] = v",
    "local_barrier": "() barrier(CLK_LOCAL_MEM_FENCE)",
}

# OpenCL lets a quotient be 2.5 units off in the last place, and a root 3, so 6 / 3 may be below 2.
# fma gives the remainder of such an estimate, and one step of Newton's method then removes the
# error. The runtime sets ROUNDS_DIVISION if it has asked the driver for IEEE's rounding instead.
_FUNCTIONS = {
    "refined_quotient": """(float{n} a, float{n} b, float{n} estimate) {{
  float{n} rest = fma(-estimate, b, a), better = estimate + rest / b;
  return rest != 0.0f && isfinite(better) ? better : estimate;
}}""",
    "refined_root": """(float{n} x, float{n} estimate) {{
  float{n} rest = fma(-estimate, estimate, x), better = estimate + rest / (2.0f * estimate);
  return rest != 0.0f && isfinite(better) ? better : estimate;
}}""",
    "exact_divide": """(float{n} a, float{n} b) {{
#if ROUNDS_DIVISION
  return a / b;
#else
  return refined_quotient{n}(a, b, a / b);
#endif
}}""",
    "exact_root": """(float{n} x) {{
#if ROUNDS_DIVISION
  return sqrt(x);
#else
  return refined_root{n}(x, sqrt(x));
#endif
}}""",
}
_FUNCTION_CALL = re.compile(rf"\b({'|'.join(_FUNCTIONS)})(\d*)\(")


def definitions(body: str) -> str:
    """The text that must stand before a kernel with this body."""
    macros = [f"#define {name}{text}\n" for name, text in _MACROS.items() if f"{name}(" in body]
    return "".join([*macros, *dict.fromkeys(_functions_called_by(body))])


def _functions_called_by(code: str) -> list[str]:
    """Each comes after those that it calls."""
    found = []
    for name, lanes in dict.fromkeys(_FUNCTION_CALL.findall(code)):
        text = _FUNCTIONS[name].format(n=lanes)
        found += [*_functions_called_by(text), f"float{lanes} {name}{lanes}{text}\n"]
    return found
