"""The transforms of Winograd's F(2x2, 3x3), and the check of its rounding error. See `kernels.dense.winograd`.

Each transform gives `M @ square @ M.T` for every channel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from llvmlite import ir

from jitflow.codegen.dense.epilogue import finished
from jitflow.codegen.dense.jobs import Patch, Tile
from jitflow.codegen.dense.registers import Registers, Values
from jitflow.codegen.memory import I64, begin_entry, field_pointer, load_field, word_pointer

_IMAGE = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_FILTER = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_RESULT = ((1, 1, 1, 0), (0, 1, -1, -1))
_CORNERS = (0, 3, 12, 15)  # each of these pixels meets only the tap that the plain sum gives it

# An output's error is about a rounding of the patch's peak times its filter's 2-norm. That may be this many outputs:
_DENSE_RATIO = 1024  # so that few ordinary outputs need their terms summed
_MASKED_RATIO = 64  # for a filter with many negligible weights, behind which a large pixel can hide
_TERMS_MARGIN = 8  # the sum of the terms' magnitudes is held to a ratio this much lower
_NEGLIGIBLE = 2.0**-10  # of the filter's largest weight
_MASKED_SHARE = 1 / 16  # of the weights; one whole tap is a ninth


def filter_transform(itemsize: int) -> ir.Module:
    """Return `entry(patch)`, which transforms the nine taps at `pixels` into the planes."""
    r = Registers(itemsize)
    taps = _pixels(r, r.field(Patch, "pixels"), 9)
    store = _plane_store(r)

    def channels(offset: ir.Value, mask: ir.Value | None) -> None:
        store(_transformed(r, _FILTER, [r.load(r.at(tap, offset), mask) for tap in taps]), offset, mask)

    _across(r, r.field(Patch, "width"), channels)
    return r.finish()


def image_transform(itemsize: int) -> ir.Module:
    """Return `entry(patch)`, which transforms the pixels of a tile into the planes, and notes their peak."""
    r = Registers(itemsize)
    builder, tile, store = r.builder, r.field(Patch, "tile"), _plane_store(r)
    pixels = _pixels(r, load_field(builder, Tile, tile, "pixels"), 16)

    def channels(offset: ir.Value, mask: ir.Value | None, peak: ir.Value) -> Values:
        square = [r.load(r.at(pixel, offset), mask) for pixel in pixels]
        store(_transformed(r, _IMAGE, square), offset, mask)
        sizes = [r.magnitude(pixel) for index, pixel in enumerate(square) if index not in _CORNERS]
        return [r.larger_magnitude(reduce(r.larger_magnitude, sizes), peak)]

    (peak,) = _across(r, r.field(Patch, "width"), channels, [r.zero])
    for bit in range(r.lanes.bit_length() - 1):
        peak = r.larger_magnitude(peak, r.shuffle(peak, peak, [lane ^ (1 << bit) for lane in range(r.lanes)]))
    room = builder.bitcast(field_pointer(builder, Tile, tile, "peak"), r.element.as_pointer())
    builder.store(builder.extract_element(peak, I64(0)), room)
    return r.finish()


def result_transform(itemsize: int, operators: str) -> ir.Module:
    """Return `entry(patch)`, which transforms the planes into the four `pixels`, or returns 1 if a check fails."""
    r = Registers(itemsize)
    builder, targets = r.builder, _pixels(r, r.field(Patch, "pixels"), 4)
    planes, step, least = r.pointer(r.field(Patch, "planes")), r.field(Patch, "plane_step"), r.field(Patch, "least")
    peak = r.splat(r.load_element(field_pointer(builder, Tile, r.field(Patch, "tile"), "peak")))

    def channels(offset: ir.Value, mask: ir.Value | None) -> None:
        square = [r.load(r.at(r.at(planes, offset), position, step), mask) for position in range(16)]
        sums = _transformed(r, _RESULT, square)
        bound = builder.fmul(peak, r.load(r.at(r.pointer(least), offset), mask))
        sizes = [r.magnitude(total) for total in sums]
        overflows = builder.fcmp_unordered(">=", reduce(r.larger_magnitude, sizes), r.constant(math.inf))
        doubts = [builder.fcmp_unordered("<", size, bound) for size in sizes]
        with builder.if_then(r.any(reduce(builder.or_, doubts, overflows)), likely=False):
            with builder.if_then(r.any(overflows)):
                builder.ret(I64(1))
            for corner, doubt, target in zip((0, 1, 4, 5), doubts, targets, strict=True):
                is_wanted = builder.icmp_unsigned("!=", target, r.pointer(r.field(Patch, "outside")))
                with builder.if_then(builder.and_(is_wanted, r.any(doubt))):
                    needed = builder.select(doubt, builder.fmul(bound, r.constant(_TERMS_MARGIN)), r.zero)
                    _return_unless_terms_reach(r, needed, corner, offset, mask)
        sums = finished(r, Patch, operators, sums, lambda row: [r.load(r.at(row, offset), mask)] * 4)
        for total, target in zip(sums, targets, strict=True):
            r.store(total, r.at(target, offset), mask)

    _across(r, r.field(Patch, "width"), channels)
    return r.finish()


def _return_unless_terms_reach(
    r: Registers, needed: ir.Value, corner: int, offset: ir.Value, mask: ir.Value | None
) -> None:
    """Sum the magnitudes of an output's terms until they reach `needed`, which usually takes a channel or two."""
    builder = r.builder
    before, (test, short, add, enough) = builder.block, (builder.append_basic_block() for _ in range(4))
    builder.branch(test)
    builder.position_at_end(test)
    channel, total = builder.phi(I64), builder.phi(r.type)
    builder.cbranch(r.any(builder.fcmp_unordered("<", total, needed)), short, enough)
    builder.position_at_end(short)
    depth, width = r.field(Patch, "depth"), r.field(Patch, "width")
    with builder.if_then(builder.icmp_signed("==", channel, depth)):
        builder.ret(I64(1))
    builder.branch(add)
    builder.position_at_end(add)
    pixels = load_field(builder, Tile, r.field(Patch, "tile"), "pixels")
    weights, terms = r.at(r.at(r.pointer(r.field(Patch, "weights")), offset), channel, width), []
    for tap, (row, column) in enumerate(product(range(3), repeat=2)):
        pixel = r.pointer(builder.load(word_pointer(builder, pixels, corner + 4 * row + column)))
        weight = r.load(r.at(weights, tap, builder.mul(depth, width)), mask)
        terms.append(r.magnitude(builder.fmul(r.splat(r.load_element(r.at(pixel, channel, r.itemsize))), weight)))
    for phi, first, later in (
        (channel, I64(0), builder.add(channel, I64(1))),
        (total, r.zero, reduce(builder.fadd, [*terms, total])),
    ):
        phi.add_incoming(first, before)
        phi.add_incoming(later, add)
    builder.branch(test)
    builder.position_at_end(enough)


def least_outputs(itemsize: int) -> ir.Module:
    """Return `entry(least, weights, count, width)`, which reads `count` rows of weights.

    For each output channel it gives the least output that needs no further check when the patch's peak is 1.
    """
    r = Registers(itemsize, begin_entry(4))
    builder, (least, weights, count, width), one = r.builder, r.args, r.constant(1.0)

    def channels(offset: ir.Value, mask: ir.Value | None) -> None:
        def size(row: ir.Value) -> ir.Value:
            return r.magnitude(r.load(r.at(r.at(r.pointer(weights), offset), row, width), mask))

        (largest,) = r.loop(0, count, 1, lambda row, peak: [r.larger_magnitude(size(row), peak)], [r.zero])
        # Weights are measured against the largest, so that their squares cannot overflow.
        inverse = builder.select(builder.fcmp_ordered(">", largest, r.zero), builder.fdiv(one, largest), r.zero)

        def add(row: ir.Value, squares: ir.Value, small: ir.Value) -> Values:
            share = builder.fmul(size(row), inverse)
            is_small = builder.fcmp_ordered("<", share, r.constant(_NEGLIGIBLE))
            return [r.multiply_add(share, share, squares), builder.fadd(small, builder.select(is_small, one, r.zero))]

        squares, small = r.loop(0, count, 1, add, [r.zero, r.zero])
        most_small = builder.fmul(r.splat(builder.sitofp(count, r.element)), r.constant(_MASKED_SHARE))
        is_masked = builder.fcmp_ordered(">", small, most_small)
        ratio = builder.select(is_masked, r.constant(_MASKED_RATIO), r.constant(_DENSE_RATIO))
        norm = builder.fmul(r.square_root(r.larger(one, squares)), largest)
        r.store(builder.fdiv(norm, ratio), r.at(r.pointer(least), offset), mask)

    _across(r, width, channels)
    return r.finish()


def _across(r: Registers, width: ir.Value, body: Callable[..., Values | None], carried: Values | None = None) -> Values:
    """Run `carried = body(offset, mask, *carried)` over a pixel's channels, a vector at a time."""
    whole = r.builder.and_(width, I64(-r.bytes))
    carried = r.loop(0, whole, r.bytes, lambda offset, *values: body(offset, None, *values), carried or [])
    rest = r.mask(r.builder.sub(width, whole))
    return r.loop(whole, width, r.bytes, lambda offset, *values: body(offset, rest, *values), carried)


def _pixels(r: Registers, addresses: ir.Value, count: int) -> Values:
    return [r.pointer(r.builder.load(word_pointer(r.builder, addresses, index))) for index in range(count)]


def _plane_store(r: Registers) -> Callable[[Values, ir.Value, ir.Value | None], None]:
    planes, step = r.pointer(r.field(Patch, "planes")), r.field(Patch, "plane_step")

    def store(square: Values, offset: ir.Value, mask: ir.Value | None) -> None:
        for position, vector in enumerate(square):
            r.store(vector, r.at(r.at(planes, offset), position, step), mask)

    return store


def _transformed(r: Registers, matrix: Sequence[Sequence[float]], square: Values) -> Values:
    side = len(matrix[0])
    columns = [[_combined(r, factors, square[column::side]) for factors in matrix] for column in range(side)]
    return [_combined(r, factors, row) for row in zip(*columns, strict=True) for factors in matrix]


def _combined(r: Registers, factors: Sequence[float], vectors: Sequence[ir.Value]) -> ir.Value:
    """LLVM turns the multiplications by 1 and -1 into plain sums and differences."""
    terms = [r.builder.fmul(x, r.constant(factor)) for factor, x in zip(factors, vectors, strict=True) if factor]
    return reduce(r.builder.fadd, terms)
