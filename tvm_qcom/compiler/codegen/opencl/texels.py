"""The macros through which a kernel reaches its texels, in whichever form the device has them.

The runtime sets bit i of ``IMAGES`` if argument i is an image, so the same source serves drivers
that have smaller images or none. ``DOTS`` is not 0 if the device has dot products of bytes, which
decides the form of their operands. ``docs/formats.md`` lists the kinds of memory.
"""

from typing import NamedTuple


class _Form(NamedTuple):
    """``element`` is the type of a buffer's elements. ``macros`` has, for each macro's name and
    parameters, its meaning on an image and on a buffer.
    """

    element: str
    macros: dict[str, tuple[str, str]]


_AT, _OFFSET = "{m}, (int2)(x, y)", "(y) * {m}_pitch + (x)"
_READ, _WRITE = f"read_imagef({_AT})", f"write_imagef({_AT}, v)"
_READ_HALVES = (_READ, f"vload_half4({_OFFSET}, {{m}})")
_WRITE_HALVES = (_WRITE, f"vstore_half4(v, {_OFFSET}, {{m}})")
_ELEMENT = f"{{m}}[{_OFFSET}]"
_READ_WORD = (f"read_imageui({_AT}).s0", _ELEMENT)
_PACKED = "as_uint(convert_uchar4_sat((v) + (zero)))"


def _unreached(dtype: str) -> tuple[str, str]:
    """For a macro that only the branch for the other kind of device uses."""
    return (f"(({dtype})(0))",) * 2


def _unpacked(word: str) -> str:
    """The column of zeros holds the byte 0, but stands for the zero point."""
    return f"((convert_float4(as_uchar4({word})) - (zero)) * ((x) != {{m}}_zeros() ? 1.0f : 0.0f))"


def _fractions(element: str, largest: int) -> _Form:
    """An image's texture unit divides bytes by the largest. A buffer has to do the same."""
    read = (_READ, f"(convert_float4({_ELEMENT}) * (1.0f / {largest}))")
    return _Form(element, {"read(x, y)": read, "read_words(x, y)": _unreached("uint4")})


_SIGNED, _UNSIGNED = _fractions("char4", 127), _fractions("uchar4", 255)
_FORMS = {
    "float32": _Form(
        "float4", {"read(x, y)": (_READ, _ELEMENT), "write(x, y, v)": (_WRITE, f"{_ELEMENT} = v")}
    ),
    "float16": _Form(
        "half",
        {
            "read(x, y)": _READ_HALVES,
            "read_summand(x, y)": (
                f"read_image_summand({_AT})",
                f"vload_summand4({_OFFSET}, {{m}})",
            ),
            "write(x, y, v)": _WRITE_HALVES,
        },
    ),
    "int8": _SIGNED,
    "uint8": _UNSIGNED,
    "int8 words": _SIGNED,
    "uint8 words": _UNSIGNED,
    "uint32": _Form("uint4", {"read_words(x, y)": (f"read_imageui({_AT})", _ELEMENT)}),
    "levels": _Form(
        "half",
        {
            "read_levels(x, y, zero)": _READ_HALVES,
            "write_levels(x, y, v, zero)": _WRITE_HALVES,
            "read_word(x, y)": _unreached("uint"),
        },
    ),
}
_WORDS = _Form(
    "uint4",
    {
        "read(x, y)": _unreached("float4"),
        "read_words(x, y)": (f"read_imageui({_AT})", "{m}[(y) * ({m}_pitch >> 2) + (x)]"),
    },
)
_FORMS_FOR_DOTS = {
    "int8 words": _WORDS,
    "uint8 words": _WORDS,
    "levels": _Form(
        "uint",
        {
            "read_levels(x, y, zero)": (_unpacked(_READ_WORD[0]), _unpacked(_READ_WORD[1])),
            "write_levels(x, y, v, zero)": (
                f"write_imageui({_AT}, (uint4)({_PACKED}))",
                f"{_ELEMENT} = {_PACKED}",
            ),
            "read_word(x, y)": _READ_WORD,
        },
    ),
}


def macros(name: str, index: int, access: str, kind: str, body: str) -> str:
    """The macros that the body uses to reach argument number ``index``, and the one for its type.

    ``access`` is "read" or "write".
    """

    def defined(form: _Form) -> list[str]:
        used = {m: ways for m, ways in form.macros.items() if f"{name}_{m.split('(')[0]}(" in body}
        const = "const " if access == "read" else ""
        return [
            f"#if IMAGES >> {index} & 1",
            f"#define {{m}}_type __{access}_only image2d_t",
            *(f"#define {{m}}_{macro} {on_image}" for macro, (on_image, _) in used.items()),
            "#else",
            f"#define {{m}}_type __global {const}{form.element}* restrict",
            *(f"#define {{m}}_{macro} {on_buffer}" for macro, (_, on_buffer) in used.items()),
            "#endif",
        ]

    lines = defined(_FORMS[kind])
    if kind in _FORMS_FOR_DOTS:
        lines = ["#if DOTS", *defined(_FORMS_FOR_DOTS[kind]), "#else", *lines, "#endif"]
    text = "".join(f"{line}\n" for line in lines).format(m=name)
    needs_zeros = f"{name}_zeros(" in body + text
    return f"#define {name}_zeros() ({name}_pitch - 1)\n{text}" if needs_zeros else text
