"""The transforms of Winograd's F(2x2, 3x3), and the check of its rounding error. See `kernels.dense.winograd`.

Each transform gives `M @ square @ M.T` for every channel.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.jobs import Patch, Tile
from jitflow.codegen.dense.reading import Job, place_in_panels
from jitflow.codegen.maths.lanes import Vectors, convert, shuffle, where
from jitflow.codegen.maths.loops import Elements, Index, Variable, counted
from jitflow.codegen.maths.polynomials import multiply_add
from jitflow.codegen.memory import I64
from jitflow.dtypes import DType
from jitflow.ops.maths.primitives import Scalar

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


def filter_transform(dtype: DType) -> ir.Module:
    """Return `entry(patch)`, which transforms the nine taps at `pixels` into the planes."""
    patch = Job.begin(Patch, dtype)
    taps, store = _pixels(patch, 9), _plane_store(patch)
    for vectors, offset in patch.spans(0, patch.width):
        store(vectors, offset, _transformed(_FILTER, [tap.skip(offset).load(vectors) for tap in taps]))
    return patch.finish()


def image_transform(dtype: DType) -> ir.Module:
    """Return `entry(patch)`, which transforms the pixels of a tile into the planes, and notes their peak."""
    patch = Job.begin(Patch, dtype)
    pixels, store, lanes = _pixels(_tile_of(patch), 16), _plane_store(patch), patch.vectors.count
    peaks = Variable(patch.vectors.constant(0, dtype))
    for vectors, offset in patch.spans(0, patch.width):
        square = [pixel.skip(offset).load(vectors) for pixel in pixels]
        store(vectors, offset, _transformed(_IMAGE, square))
        sizes = [np.abs(pixel) for index, pixel in enumerate(square) if index not in _CORNERS]
        peaks.set(_largest([*sizes, peaks.get()]))
    peak = peaks.get()
    for bit in range(lanes.bit_length() - 1):
        peak = _largest([peak, shuffle(peak, peak, [lane ^ (1 << bit) for lane in range(lanes)])])
    _peak_of(patch).store(shuffle(peak, peak, [0]))
    return patch.finish()


def result_transform(dtype: DType) -> ir.Module:
    """Return `entry(patch)`, which transforms the planes into the four `pixels`, or returns 1 if a check fails."""
    patch = Job.begin(Patch, dtype)
    builder, targets, least = patch.builder, _pixels(patch, 4), patch.at(patch.least)
    planes, stride = patch.at(patch.planes), patch.plane_stride
    peak = patch.vectors.load_splat(_peak_of(patch).pointer, dtype)
    for vectors, offset in patch.spans(0, patch.width):
        sums = _transformed(_RESULT, [planes.skip(offset).skip(k * stride).load(vectors) for k in range(16)])
        bound, sizes = peak * least.skip(offset).load(vectors), [np.abs(total) for total in sums]
        overflows, doubts = ~(_largest(sizes) < math.inf), [~(size >= bound) for size in sizes]
        with builder.if_then(reduce(operator.or_, doubts, overflows).any(), likely=False):
            with builder.if_then(overflows.any()):
                builder.ret(I64(1))
            for index, (corner, doubt) in enumerate(zip((0, 1, 4, 5), doubts, strict=True)):
                is_wanted = patch.word(patch.pixels, index) != patch.outside
                with builder.if_then(builder.and_(is_wanted.value, doubt.any())):
                    _return_unless_terms_reach(patch, where(doubt, bound * _TERMS_MARGIN, 0), corner, vectors, offset)
        for total, target in zip(sums, targets, strict=True):
            vectors.store(total, target.skip(offset).pointer)
    return patch.finish()


def _return_unless_terms_reach(patch: Job, needed: Scalar, corner: int, vectors: Vectors, offset: Index) -> None:
    """Sum the magnitudes of an output's terms until they reach `needed`, which usually takes a channel or two."""
    builder, tile, depth = patch.builder, _tile_of(patch), patch.depth
    weights = patch.at(patch.weights).skip(place_in_panels(offset, patch.weights_panel_stride))
    total, enough = Variable(vectors.constant(0, patch.dtype)), builder.append_basic_block()
    with counted(builder, 0, depth) as channel:
        for tap, (row, column) in enumerate(product(range(3), repeat=2)):
            pixel = tile.at(tile.word(tile.pixels, corner + 4 * row + column)).after(channel)
            weight = weights.skip((tap * depth + channel) * patch.weights_stride).load(vectors)
            total.set(total.get() + np.abs(vectors.load_splat(pixel.pointer, patch.dtype) * weight))
        with builder.if_then(builder.not_((~(total.get() >= needed)).any())):
            builder.branch(enough)
    builder.ret(I64(1))
    builder.position_at_end(enough)


def least_outputs(dtype: DType) -> ir.Module:
    """Return `entry(least, weights, count, step, width)`, which reads `count` rows of weights.

    For each output channel it gives the least output that needs no further check when the patch's peak is 1.
    """
    job = Job.begin(Patch, dtype, 5)
    least, weights, count, stride, width = job.arguments
    for vectors, offset in job.spans(0, width):
        peak, squares, small = (Variable(vectors.constant(0, dtype)) for _ in range(3))
        with counted(job.builder, 0, count) as row:
            peak.set(_largest([np.abs(job.at(weights).skip(row * stride + offset).load(vectors)), peak.get()]))
        # Weights are measured against the largest, so that their squares cannot overflow.
        inverse = where(peak.get() > 0, 1 / peak.get(), 0)
        with counted(job.builder, 0, count) as row:
            share = np.abs(job.at(weights).skip(row * stride + offset).load(vectors)) * inverse
            squares.set(multiply_add(share, share, squares.get()))
            small.set(small.get() + (share < _NEGLIGIBLE))
        is_masked = small.get() > vectors.splat(convert(count, dtype).value, dtype) * _MASKED_SHARE
        ratio = where(is_masked, vectors.constant(_MASKED_RATIO, dtype), _DENSE_RATIO)
        vectors.store(np.sqrt(np.maximum(squares.get(), 1)) * peak.get() / ratio, job.at(least).skip(offset).pointer)
    return job.finish()


def _largest(sizes: Sequence[Scalar]) -> Scalar:
    """Return the largest of some magnitudes. They are compared as integers, so NaN is the largest of all."""
    dtype = sizes[0].dtype
    return reduce(np.maximum, [size.view(f"i{dtype.itemsize}") for size in sizes]).view(dtype)


def _tile_of(patch: Job) -> Job:
    return Job(patch.builder, Tile, patch.tile.value, patch.dtype)


def _peak_of(patch: Job) -> Elements:
    return patch.at(patch.tile).skip(Tile.LAYOUT["peak"].offset)


def _pixels(job: Job, count: int) -> list[Elements]:
    return [job.at(job.word(job.pixels, index)) for index in range(count)]


def _plane_store(patch: Job) -> Callable[[Vectors, Index, list[Scalar]], None]:
    planes, stride = patch.at(patch.planes), patch.plane_stride

    def store(vectors: Vectors, offset: Index, square: list[Scalar]) -> None:
        for position, vector in enumerate(square):
            vectors.store(vector, planes.skip(offset).skip(position * stride).pointer)

    return store


def _transformed(matrix: Sequence[Sequence[float]], square: list[Scalar]) -> list[Scalar]:
    side = len(matrix[0])
    columns = [[_combined(factors, square[column::side]) for factors in matrix] for column in range(side)]
    return [_combined(factors, row) for row in zip(*columns, strict=True) for factors in matrix]


def _combined(factors: Sequence[float], vectors: Sequence[Scalar]) -> Scalar:
    """Return a weighted sum. LLVM turns the multiplications by 1 and -1 into plain sums and differences."""
    return reduce(operator.add, [x * factor for factor, x in zip(factors, vectors, strict=True) if factor])
