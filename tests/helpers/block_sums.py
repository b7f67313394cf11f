"""Hexagon's product with block-quantized weights, to the bit, as docs/block-quantization.md has it.

It shares no code with the schedule, and knows nothing of strips, records or registers.
"""

import numpy as np


def _padded(array, columns):
    return np.pad(array, ((0, 0), (0, columns - array.shape[1])))


def _fixed_weights(weights, size, columns):
    """Scales and offsets for each ``size`` columns, in 30 bits, and each row's power of two."""
    centre = 2 ** (weights.bits - 1)
    scales = weights.scales.values().astype("float64")
    offsets = scales * (centre - np.asarray(weights.zero_points, "float64"))
    offsets = (offsets + (weights.offsets.values() if weights.offsets else 0)) / centre
    peaks = (np.abs(scales) + np.abs(offsets)).max(1, keepdims=True)
    if weights.scales.group > 1:
        fixed, powers = _fixed_k_quant(weights, peaks)
    else:
        powers = np.frexp(peaks / 32760)[1]
        fixed = np.rint(np.ldexp([scales, offsets], 15 - powers)).astype("int64")
    spread = fixed.repeat(weights.block // size, 2)[..., : columns // size]
    return *(_padded(each, columns // size) for each in spread), powers[:, 0]


def _fixed_k_quant(weights, peaks):
    """A group's float is rounded to 16 bits, and so is its product with each factor."""
    groups, factors = [], []
    for values, divisor in ((weights.scales, 1), (weights.offsets, 2 ** (weights.bits - 1))):
        if values:
            whole = values.factors.reshape(*values.floats.shape, -1).astype("int64")
            reach = np.maximum(np.maximum(whole + 1, -whole).max(2, keepdims=True), 1)
            room = 2 ** np.ceil(np.log2(reach))
            groups.append(values.floats[..., None] * room / divisor * whole.any(2, keepdims=True))
            factors.append((whole * 2**15 / room).astype("int64"))
    powers = np.frexp(np.maximum(peaks, np.abs(groups).max((0, 2))) / 32760)[1]
    short = _q15(np.rint(np.ldexp(groups, 15 - powers[..., None])).astype("int64"))
    scales, *offsets = _q15(short * factors).reshape(len(groups), len(peaks), -1)
    return np.array([scales, offsets[0] + scales if offsets else 0 * scales]) << 15, powers


def _rounded_input(x, planes):
    """Planes [P, rows, steps, 2, 32], each half's mantissa, and each step's power of two."""
    halves = x.astype("float64").reshape(len(x), -1, 2, 32)
    fractions, powers = np.frexp(np.maximum(np.abs(halves).max(3), 2.0**-96))
    peaks = np.maximum(np.ldexp(np.floor(fractions * 64) + 1, powers - 6), 2.0**-95)
    fractions, powers = np.frexp(peaks)
    step_powers = powers.max(2, keepdims=True) - 1
    signs = np.where(halves < 0, -1, 1)
    if planes > 1:
        sizes = np.ldexp(np.abs(halves), 7 * planes - 1 - step_powers[..., None])
        value, digits = signs * np.floor(sizes + 0.5).astype("int64"), []
        for _ in range(planes - 1):
            digits.insert(0, (value + 64) % 128 - 64)
            value = (value - digits[0]) // 128
        return np.array([value, *digits]), None, step_powers[..., 0]
    powers = np.maximum(powers - 1, step_powers - 8)
    mantissas = (fractions * 2**15 + 256).astype("int64")
    fixed = np.floor(np.ldexp(np.abs(halves), 14 - powers[..., None])).astype("int64")
    reciprocals = np.rint(2**29 / mantissas).astype("int64")[..., None]
    levels = signs * ((_q15(fixed * reciprocals) + 64) >> 7)
    return levels[None], mantissas >> (step_powers - powers), step_powers[..., 0]


def _q15(product):
    return (product + 2**14) >> 15


def exact_product(x, weights, planes):
    """``x @ weights.T`` as float32, for weights that need no split."""
    size, (outputs, depth) = 32 if weights.block % 32 == 0 else 16, weights.shape
    turn = 64 if weights.block % 64 else np.gcd(weights.block, 256)
    columns = -(-depth // turn) * turn
    by_part = (columns // 64, 2, 32 // size)  # Steps, halves and parts.
    centre, excess = 2 ** (weights.bits - 1), max(weights.bits - 4, 0)
    codes = _padded(weights.codes.astype("int64") - centre, columns).reshape(-1, *by_part, size)
    *fixed, row_powers = _fixed_weights(weights, size, columns)
    fixed = np.reshape(fixed, (2, outputs, *by_part))
    coarse = _q15(fixed)
    (scales, offsets), (fine_scales, fine_offsets) = coarse, fixed - (coarse << 15)
    levels, mantissas, step_powers = _rounded_input(_padded(x, columns), planes)

    steps = 0  # [rows, outputs, steps]
    for plane, own in enumerate(levels.reshape(planes, len(x), *by_part, size)):
        sums = np.einsum("rshpk,nshpk->rnshp", own, codes)
        input_sums = own.sum(4)[:, None] * (centre >> excess)
        if planes == 1:
            scales = _q15(scales * mantissas[:, None, :, :, None])
            input_sums = _q15(input_sums * mantissas[:, None, :, :, None])
        high, low = np.divmod(sums, 2**excess)
        terms = [(high * scales + input_sums * offsets, 0), (low * scales, excess)]
        if plane == 0 and planes > 1:
            terms.append((high * fine_scales + input_sums * fine_offsets, 15))
        steps += sum((term.sum(3) >> (shift + 7 * plane)).sum(3) for term, shift in terms)

    total_powers = np.frexp(np.ldexp(np.float32(1), step_powers).cumsum(1)[:, -1:])[1]
    shifts = np.minimum(total_powers - step_powers, 32)[:, None].astype("int64")
    if planes > 1 or by_part[0] > 256:
        totals = ((steps + (1 << (shifts - 1))) >> shifts).sum(2)
    else:
        totals = (steps >> shifts).sum(2)
    assert np.abs(steps).max() < 2**31 and np.abs(totals).max() < 2**31
    fractions, powers = np.frexp(np.ldexp(totals, total_powers + row_powers + excess - 6))
    results = np.ldexp(np.trunc(np.ldexp(fractions, 24)), powers - 24)
    return np.where(np.abs(results) < 2.0**-126, 0, results).astype("float32")
