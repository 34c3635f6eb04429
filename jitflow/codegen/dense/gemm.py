"""The micro-kernels of GEMM. Each is `entry(strip, first, end, sums, sums_stride)`, for a range of the strip's bytes.

A tile of the result stays in registers while the whole depth is summed. Every element is summed in the same order,
wherever it lies and however the work is divided.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.epilogue import EpilogueEmitter
from jitflow.codegen.dense.jobs import DOTS_AT_ONCE, PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.codegen.dense.reading import Job, Prefetcher, cases, place_in_panels
from jitflow.codegen.maths.lanes import Lanes, Vectors, convert, shuffle, transposed
from jitflow.codegen.maths.loops import Index, Variable, counted, index_of
from jitflow.codegen.maths.polynomials import multiply_add
from jitflow.dtypes import DType
from jitflow.ir.gemm import Epilogue
from jitflow.native.target import host

_LEAST_ROWS_TO_FETCH_AHEAD = 3
_TRANSPOSED_BYTES = 32

Tile = list[list[Variable]]  # the sums, by row and then by vector


def tiles(dtype: DType, epilogue: Epilogue | None = None) -> ir.Module:
    """Return the micro-kernel for a `b` whose rows are contiguous within each panel.

    With an epilogue, which it applies in registers, it takes only strips of full height. That keeps its code small.
    """
    strip = Job.begin(Strip, dtype, 5)
    for rows in cases(strip.builder, strip.rows, [STRIP_ROWS] if epilogue else range(1, STRIP_ROWS + 1)):
        _row_of_tiles(strip, rows, epilogue)
    return strip.finish()


def _widest_tile(rows: int) -> int:
    """Return a width in vectors. Two multiply-add units need eight independent sums, beside the operands."""
    return max(host().vector_registers // 8, {1: 8, 2: 4}.get(rows, 0))


def _row_of_tiles(strip: Job, rows: int, epilogue: Epilogue | None) -> None:
    builder, vectors, size, widest = strip.builder, strip.vectors, strip.vector_bytes, _widest_tile(rows)
    first, end = strip.arguments[1:3]
    whole = first + ((end - first) & -widest * size)
    may_fetch_ahead = rows >= _LEAST_ROWS_TO_FETCH_AHEAD
    for fetches_ahead in cases(builder, np.minimum(strip.ahead_stride, 1), range(2)) if may_fetch_ahead else [0]:
        with counted(builder, first, whole, widest * size) as offset:
            tile = _sum_tile(strip, rows, offset, [vectors] * widest, bool(fetches_ahead))
            _store_tile(strip, tile, offset, [vectors] * widest, epilogue)
    rest = strip.elements(end - whole)
    for count in cases(builder, (end - whole + size - 1) >> size.bit_length() - 1, range(1, widest + 1)):
        columns = [vectors] * (count - 1) + [vectors.first(rest - (count - 1) * vectors.count)]
        tile = _sum_tile(strip, rows, whole, columns, False)
        # Some CPUs take ten times longer over a masked store.
        for is_full in cases(builder, convert(rest == count * vectors.count, np.int64), range(2)):
            _store_tile(strip, tile, whole, [vectors] * count if is_full else columns, epilogue)


def _sum_tile(strip: Job, rows: int, offset: Index, columns: Sequence[Vectors], fetches_ahead: bool) -> Tile:
    """Sum the columns from byte `offset` on."""
    builder, size = strip.builder, strip.vector_bytes
    tile = [[Variable(vectors.constant(0, strip.dtype)) for vectors in columns] for _ in range(rows)]
    with builder.if_then((strip.has_partial_sums != 0).value):
        c, c_stride = strip.at(strip.c).skip(offset), strip.c_stride
        for row, totals in enumerate(tile):
            for index, (vectors, total) in enumerate(zip(columns, totals, strict=True)):
                total.set(c.skip(row * c_stride + index * size).load(vectors))

    a_stride, b_stride, panel_stride = strip.a_stride, strip.b_stride, strip.b_panel_stride
    a_rows, depth = [strip.at(strip.word(strip.a_rows, row)) for row in range(rows)], strip.depth
    b = strip.at(strip.b).skip(place_in_panels(offset, panel_stride))
    places = [divmod(index * size, PANEL_BYTES) for index in range(len(columns))]
    prefetcher, b_offset = Prefetcher(strip), Variable(index_of(builder, 0))
    with counted(builder, 0, strip.segments) as segment:
        a_offset = Variable(strip.word(strip.segment_offsets, segment))
        with counted(builder, 0, depth):
            if fetches_ahead:
                prefetcher.step([b.skip(panel * panel_stride) for panel in range(places[-1][0] + 1)])
            b_row = b.skip(b_offset.get())
            b_vectors = [
                b_row.skip(panel * panel_stride).skip(within).load(vectors)
                for (panel, within), vectors in zip(places, columns, strict=True)
            ]
            for a_row, totals in zip(a_rows, tile, strict=True):
                a_vector = strip.vectors.load_splat(a_row.skip(a_offset.get()).pointer, strip.dtype)
                for b_vector, total in zip(b_vectors, totals, strict=True):
                    total.set(multiply_add(a_vector, b_vector, total.get()))
            a_offset.set(a_offset.get() + a_stride)
            b_offset.set(b_offset.get() + b_stride)
    return tile


def _store_tile(strip: Job, tile: Tile, offset: Index, columns: Sequence[Vectors], epilogue: Epilogue | None) -> None:
    results = [[total.get() for total in totals] for totals in tile]
    if epilogue:
        emitter, first_row = EpilogueEmitter.of_job(strip, epilogue, strip.c_stride), strip.row
        for index, vectors in enumerate(columns):
            apply = emitter.along(vectors, strip.column + strip.elements(offset) + index * vectors.count)
            for row, values in enumerate(results):
                values[index] = apply(values[index], first_row + row)
    target, step = strip.at(strip.arguments[3]).skip(offset), strip.arguments[4]
    for row, values in enumerate(results):
        for index, (vectors, value) in enumerate(zip(columns, values, strict=True)):
            vectors.store(value, target.skip(row * step).skip(index * strip.vector_bytes).pointer)


def dots(dtype: DType) -> ir.Module:
    """Return the micro-kernel for contiguous rows of `a` and a `b` whose columns are contiguous in each segment.

    It takes the whole depth at once. The rows meet a few columns in turn, so that those are read from memory once.
    Those lie far apart, because the hardware prefetcher reads several long streams a third faster than one.
    """
    strip = Job.begin(Strip, dtype, 5)
    builder, (_, first, end, sums, sums_stride) = strip.builder, strip.arguments
    b, length, first, end = strip.at(strip.b), strip.depth * dtype.itemsize, strip.elements(first), strip.elements(end)
    apart = (end - first + DOTS_AT_ONCE - 1) >> DOTS_AT_ONCE.bit_length() - 1
    for fetches_ahead in cases(builder, np.minimum(strip.ahead_stride, 1), range(2)):
        with counted(builder, first, first + apart) as column, counted(builder, 0, strip.rows) as row:
            places = [np.minimum(column + index * apart, end - 1) for index in range(DOTS_AT_ONCE)]
            columns, a = [b.skip(x * strip.b_panel_stride) for x in places], strip.at(strip.word(strip.a_rows, row))
            totals = [Variable(strip.vectors.constant(0, dtype)) for _ in columns]
            prefetcher = Prefetcher(strip, row * (length >> strip.vector_bytes.bit_length() - 1) * strip.ahead_stride)
            with counted(builder, 0, strip.segments) as segment:
                shift = strip.word(strip.segment_offsets, segment)
                for vectors, offset in strip.spans(0, length):
                    prefetcher.step(columns * fetches_ahead)
                    a_vector = a.skip(segment * length + offset).load(vectors)
                    for start, total in zip(columns, totals, strict=True):
                        total.set(multiply_add(a_vector, start.skip(shift + offset).load(vectors), total.get()))
            result, target = lane_sums([total.get() for total in totals]), strip.at(sums).skip(row * sums_stride)
            for lane, place in enumerate(places):
                target.after(place).store(shuffle(result, result, [lane]))
    return strip.finish()


def lane_sums(vectors: list[Any]) -> Lanes:
    """Return a vector with the sum of each of `vectors`."""
    count = len(vectors)
    while len(vectors) > 1:
        pairs, lanes = list(zip(vectors[::2], vectors[1::2], strict=True)), vectors[0].vectors.count
        if len(vectors) * lanes == count:  # each lane is one whole sum already
            vectors = [shuffle(*pair, range(2 * lanes)) for pair in pairs]
        else:
            vectors = [_neighbour_sums(*pair, 2 * lanes) for pair in pairs]
    (vector,) = vectors
    while vector.vectors.count > count:
        vector = _neighbour_sums(vector, vector, vector.vectors.count)
    return vector


def _neighbour_sums(a: Lanes, b: Lanes, lanes: int) -> Any:
    return shuffle(a, b, range(0, lanes, 2)) + shuffle(a, b, range(1, lanes, 2))


def transposed_panel(dtype: DType) -> ir.Module:
    """Return `entry(panel, source, column_stride, columns, depth)`, which packs a panel from contiguous columns."""
    job = Job.begin(Strip, dtype, 5)
    builder, (panel, source, column_stride, columns, depth) = job.builder, job.arguments
    vectors = Vectors(builder, _TRANSPOSED_BYTES // dtype.itemsize)
    with counted(builder, 0, columns, vectors.count) as first:
        starts = [job.at(source).skip(np.minimum(first + k, columns - 1) * column_stride) for k in range(vectors.count)]
        with counted(builder, 0, depth, vectors.count) as top:
            masked = vectors.first(np.minimum(depth - top, vectors.count))
            for index, row in enumerate(transposed([start.load(masked, top) for start in starts])):
                vectors.store(row, job.at(panel).after(first).skip((top + index) * PANEL_BYTES).pointer)
    return job.finish()
