"""Transcendental functions, to within a few units in the last place. NaN, infinities and -0 are kept.

Common functions reduce their argument to a short interval and evaluate a polynomial there. Rare ones call the C
library for each lane.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import partial

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import integers
from jitflow.codegen.maths.lanes import convert, element_type, lowering, where
from jitflow.codegen.maths.polynomials import Approximation, multiply_add, rational, series
from jitflow.native.target import host
from jitflow.ops.maths.primitives import Scalar

_LN2 = math.log(2)
_EXACT_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_EXACT_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")
_LARGEST_REDUCED_ANGLE = 2.0**20


def _over_factorial(n: int) -> Fraction:
    return Fraction(1, math.factorial(n))


# (exp(r) - 1 - r) / r**2
_exp_tail = series(lambda k: _over_factorial(k + 2))
_EXP_TAIL_ABOVE_ZERO = Approximation(_exp_tail, 0, _LN2, 4, 10)
_EXP_TAIL_AROUND_ZERO = Approximation(_exp_tail, -_LN2 / 2, _LN2 / 2, 4, 10)
# (2 atanh(s) - 2 s) / s**3, (sin(s) - s) / s**3 and (cos(s) - 1) / s**2, as functions of s**2
_ATANH_TAIL = Approximation(series(lambda k: Fraction(2, 2 * k + 3)), 0, 0.0295, 2, 6)
_SIN_TAIL = Approximation(series(lambda k: -((-1) ** k) * _over_factorial(2 * k + 3)), 0, 0.62, 2, 5)
_COS_TAIL = Approximation(series(lambda k: -((-1) ** k) * _over_factorial(2 * k + 2)), 0, 0.62, 3, 6)

# Minimax rational functions for float32, as numerator and denominator with the constant term first:
# erf(x) / x as a function of x**2 up to _ERF_IS_ONE, and erfc(x) * exp(x**2) from 0 to _ERFC_IS_ZERO.
_ERF_IS_ONE, _ERFC_IS_ZERO = 3.92, 9.39
_SCALED_ERF = (
    (1.12837915, 0.190407051, 0.052748803, 0.00376564273, 0.000284883418, 2.05008422e-06),
    (1.0, 0.502076597, 0.114109356, 0.0149692681, 0.00116254197, 3.80917197e-05),
)
_SCALED_ERFC = (
    (1.0, 1.23217188, 0.725086272, 0.226117812, 0.0321475924),
    (1.0, 2.36055156, 2.38867522, 1.31320325, 0.400812984, 0.0569793111),
)


def _clamp(x: Scalar, low: float, high: float) -> Scalar:
    x = where(x > high, high, x)
    return where(x < low, low, x)


def _bits(x: Scalar) -> Scalar:
    return x.view(f"i{x.dtype.itemsize}")


def _less_multiple(x: Scalar, n: Scalar, constant: Fraction, part_bits: int, parts: int) -> Scalar:
    """Return `x - n * constant`. The constant is split into parts so short that their products with `n` are exact."""
    for _ in range(parts - 1):
        scale = Fraction(2) ** (part_bits - math.frexp(constant)[1])
        part = math.floor(constant * scale) / scale
        x, constant = multiply_add(n, -float(part), x), constant - part
    return multiply_add(n, -float(constant), x)


def _less_multiple_of_ln2(x: Scalar, n: Scalar) -> Scalar:
    return _less_multiple(x, n, _EXACT_LN2, np.finfo(x.dtype).nmant - 11, 2)


def _rounder(x: Scalar) -> float:
    """Return what to add to a small float to round it, leaving its biased exponent form in the low bits."""
    info = np.finfo(x.dtype)
    return 1.5 * 2.0**info.nmant + (info.maxexp - 1)


def _two_to_the(rounded: Scalar) -> Scalar:
    """Return `2**n`, given `n + _rounder`. One step beyond the normal exponents, it is zero or infinity."""
    return (_bits(rounded) << np.finfo(rounded.dtype).nmant).view(rounded.dtype)


@lowering("exp")
def exp(x: Scalar) -> Scalar:
    """Return e to the power of `x`. A result too small to be a normal float is zero, as in TensorFlow."""
    info = np.finfo(x.dtype)
    x = _clamp(x, (info.minexp - 0.5) * _LN2, (info.maxexp + 0.5) * _LN2)
    # A slightly low estimate keeps 2**n finite for as long as the result is.
    n = np.floor(x * ((1 - 2 * float(info.eps)) / _LN2))
    r = _less_multiple_of_ln2(x, n)
    return _EXP_TAIL_ABOVE_ZERO(r, (1, 1)) * _two_to_the(n + _rounder(x))


def exp_up_to_zero(x: Scalar) -> Scalar:
    """Return `exp(x)` for an `x` that is not positive, as in a softmax, in fewer steps."""
    lowest = (np.finfo(x.dtype).minexp - 1) * _LN2
    x = where(x < lowest, lowest, x)
    rounded = multiply_add(x, 1 / _LN2, _rounder(x))
    return _EXP_TAIL_AROUND_ZERO(_less_multiple_of_ln2(x, rounded - _rounder(x)), (1, 1)) * _two_to_the(rounded)


@lowering("expm1")
def expm1(x: Scalar) -> Scalar:
    x = _clamp(x, -40, (np.finfo(x.dtype).maxexp + 0.25) * _LN2)
    rounded = multiply_add(x, 1 / _LN2, _rounder(x))
    r = _less_multiple_of_ln2(x, rounded - _rounder(x))
    half_scale = _two_to_the(rounded - 1)  # the whole scale can overflow where the result does not
    return multiply_add(half_scale, r * _EXP_TAIL_AROUND_ZERO(r, (1,)), -(0.5 - half_scale)) * 2


@lowering("tanh")
def tanh(x: Scalar) -> Scalar:
    """Return `expm1(2x) / (expm1(2x) + 2)`. A rough reduction does, since tanh flattens out as the error grows."""
    x = _clamp(x, -20, 20)
    rounded = multiply_add(x, 2 / _LN2, _rounder(x))
    r = multiply_add(rounded - _rounder(x), -_LN2, x + x)
    scale = _two_to_the(rounded)
    grown = multiply_add(scale * r, _EXP_TAIL_AROUND_ZERO(r, (1,)), -(1 - scale))
    return grown / (grown + 2)


@lowering("log")
def log(x: Scalar) -> Scalar:
    info = np.finfo(x.dtype)
    is_subnormal = x < float(info.tiny)
    bits = _bits(where(is_subnormal, x * 2.0**info.nmant, x))
    # x = 2**n * (1 + f), where 1 + f lies between the square roots of 1/2 and 2
    n = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(bits.dtype))) >> info.nmant
    f = (bits - (n << info.nmant)).view(x.dtype) - 1
    n = convert(convert(n, np.int32), x.dtype)
    n = where(is_subnormal, n - info.nmant, n)
    s = f / (2 + f)
    square = s * s
    value = _less_multiple_of_ln2(multiply_add(s, multiply_add(square, _ATANH_TAIL(square), -f), f), -n)
    return where(x > 0, where(x < np.inf, value, x), where(x == 0, -np.inf, x + np.nan))


@lowering("log1p")
def log1p(x: Scalar) -> Scalar:
    whole = 1 + x
    lost = where((whole > 0) & (whole < np.inf), (x - (whole - 1)) / whole, 0)
    return where(whole == 1, x, log(whole) + lost)


@lowering("power")
def power(x: Scalar, y: Scalar) -> Scalar:
    if y.constant in (1, 2, 3, 4):
        square = x * x
        return {1: x, 2: square, 3: square * x, 4: square * square}[int(y.constant)]
    if x.dtype.kind != "f":
        return integers.power(x, y)
    if y.constant in (0.5, -0.5):
        root = where(x == -np.inf, np.inf, np.sqrt(x + 0))
        return root if y.constant > 0 else 1 / root
    if x.dtype == np.float64:
        return from_library("pow", x, y)
    size = convert(exp(convert(y, np.float64) * log(convert(np.abs(x), np.float64))), x.dtype)
    size = where((y == 0) | (x == 1) | ((x == -1) & (np.abs(y) == np.inf)), 1, size)
    is_whole, is_even = np.floor(y) == y, np.floor(y * 0.5) * 2 == y
    return where(is_whole, where(is_even, size, np.copysign(size, x)), where((x < 0) & (x > -np.inf), np.nan, size))


def _circular(name: str, x: Scalar) -> Scalar:
    wide = convert(x, np.float64)
    rounded = multiply_add(wide, 2 / math.pi, 1.5 * 2.0**52)
    r = convert(_less_multiple(wide, rounded - 1.5 * 2.0**52, _EXACT_HALF_PI, 33, 3), x.dtype)
    quadrant = convert(_bits(rounded), f"i{x.dtype.itemsize}") + int(name == "cos")
    square = r * r
    sine = np.copysign(multiply_add(r * square, _SIN_TAIL(square), r), r)
    cosine = multiply_add(square, _COS_TAIL(square), 1)
    is_odd = (quadrant & 1) != 0
    value = where(is_odd, cosine, sine)
    if name == "tan":
        value = value / where(is_odd, -sine, cosine)
    else:
        value = where((quadrant & 2) != 0, -value, value)
    return _from_library_where(np.abs(x) > _LARGEST_REDUCED_ANGLE, name, x, value)


@lowering("erf")
def erf(x: Scalar) -> Scalar:
    if x.dtype == np.float64:
        return from_library("erf", x)
    size = np.abs(x)
    return np.copysign(where(size > _ERF_IS_ONE, 1, np.minimum(size * rational(x * x, *_SCALED_ERF), 1)), x)


@lowering("erfc")
def erfc(x: Scalar) -> Scalar:
    if x.dtype == np.float64:
        return from_library("erfc", x)
    size = np.minimum(np.abs(x), _ERFC_IS_ZERO)
    rounded = multiply_add(size * size, -1 / _LN2, _rounder(x))
    n, ln2_head = rounded - _rounder(x), round(_LN2 * 2**12) / 2**12
    # exp would magnify the rounding of the square, so the argument is reduced before that is rounded.
    if host().has("fma") or not host().triple.startswith("x86"):
        r = multiply_add(size, -size, n * -ln2_head)
    else:
        head = (_bits(size) & -(1 << 12)).view(x.dtype)
        r = (n * -ln2_head - head * head) + (head - size) * (head + size)
    r = multiply_add(n, ln2_head - _LN2, r)
    value = rational(size, *_SCALED_ERFC) * _EXP_TAIL_AROUND_ZERO(r, (1, 1)) * _two_to_the(rounded)
    return where(x < 0, 2 - value, value)


@lowering("fmod")
def fmod(x: Scalar, y: Scalar) -> Scalar:
    return from_library("fmod", x, y) if x.dtype.kind == "f" else integers.truncated_remainder(x, y)


def from_library(name: str, *operands: Scalar) -> Scalar:
    x = operands[0]
    vectors, builder = x.vectors, x.vectors.builder
    call = partial(vectors.call, name + "f" * (x.dtype == np.float32), element_type(x.dtype))
    if vectors.count == 1:
        return x.like(call(*[operand.value for operand in operands]))
    result = x.value
    for lane in map(ir.IntType(32), range(vectors.count)):
        item = call(*[builder.extract_element(operand.value, lane) for operand in operands])
        result = builder.insert_element(result, item, lane)
    return x.like(result)


def _from_library_where(is_rare: Scalar, name: str, x: Scalar, usual: Scalar) -> Scalar:
    builder = x.vectors.builder
    is_needed, before = is_rare.any(), builder.block
    with builder.if_then(is_needed, likely=False):
        mended, rare_block = where(is_rare, from_library(name, x), usual), builder.block
    result = builder.phi(x.value.type)
    result.add_incoming(usual.value, before)
    result.add_incoming(mended.value, rare_block)
    return x.like(result)


for _name in ("sin", "cos", "tan"):
    lowering(_name)(partial(_circular, _name))
for _name in ("sinh", "cosh", "arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh", "lgamma"):
    lowering(_name)(partial(from_library, _name.replace("arc", "a")))
