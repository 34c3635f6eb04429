"""Division and powers of integers. No operand can trap: the lowest integer over -1 wraps around to itself."""

from __future__ import annotations

import numpy as np

from jitflow.codegen.maths.lanes import convert, lowering, where
from jitflow.ops.maths.primitives import Scalar


def _unchecked_quotient(x: Scalar, y: Scalar) -> Scalar:
    if x.vectors.count > 1 and y.constant is None and x.dtype.itemsize <= 4:
        # Vector units cannot divide integers, but a wide enough float holds the quotient's whole part exactly.
        real = np.float64 if x.dtype.itemsize == 4 else np.float32
        return convert(convert(x, real) / convert(y, real), x.dtype)
    builder = x.vectors.builder
    return x.like((builder.sdiv if x.dtype.kind == "i" else builder.udiv)(x.value, y.value))


@lowering("truncate_divide")
def truncate_divide(x: Scalar, y: Scalar) -> Scalar:
    if y.constant not in (None, 0, -1):
        return _unchecked_quotient(x, y)  # LLVM turns this into a multiplication
    if x.dtype.kind == "u":
        return _unchecked_quotient(x, where(y == 0, 1, y))
    return where(y == -1, -x, _unchecked_quotient(x, where((y == 0) | (y == -1), 1, y)))


def truncated_remainder(x: Scalar, y: Scalar) -> Scalar:
    return x - truncate_divide(x, y) * y


def _is_power_of_two(y: Scalar) -> bool:
    return y.constant is not None and y.constant > 0 and y.constant.bit_count() == 1


def _was_rounded_up(rest: Scalar, y: Scalar) -> Scalar:
    return (rest != 0) & ((rest ^ y) < 0)


@lowering("floor_divide")
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    if _is_power_of_two(y):
        return x >> (y.constant.bit_length() - 1)
    quotient = truncate_divide(x, y)
    return quotient - _was_rounded_up(x - quotient * y, y)


@lowering("remainder")
def floor_remainder(x: Scalar, y: Scalar) -> Scalar:
    if _is_power_of_two(y):
        return x & (y.constant - 1)
    rest = truncated_remainder(x, y)
    return where(_was_rounded_up(rest, y), rest + y, rest)


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """Return an integer power by repeated squaring, in a loop that ends when no lane has a bit of its exponent left."""
    builder = base.vectors.builder
    starts = [base.vectors.constant(1, base.dtype), base, np.maximum(exponent, 0)]
    before, loop, after = builder.block, builder.append_basic_block("power"), builder.append_basic_block("powered")
    builder.branch(loop)
    builder.position_at_end(loop)
    carried = product, square, bits = [base.like(builder.phi(base.value.type)) for _ in starts]
    updates = [where((bits & 1) != 0, product * square, product), square * square, bits >> 1]
    for phi, start, update in zip(carried, starts, updates, strict=True):
        phi.value.add_incoming(start.value, before)
        phi.value.add_incoming(update.value, loop)
    builder.cbranch((updates[2] != 0).any(), loop, after)
    builder.position_at_end(after)
    return updates[0]
