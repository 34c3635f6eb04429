"""Attention for some rows of one head. It takes a block of rows at a time, and holds only that block's scores.

A whole row's scores are there before its softmax begins, so infinities and NaN spread as they do in the plain ops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.gemm import lane_sums
from jitflow.codegen.dense.jobs import Head
from jitflow.codegen.dense.reading import Job
from jitflow.codegen.maths.functions import exp_up_to_zero
from jitflow.codegen.maths.lanes import Lanes, Vectors, transposed, where
from jitflow.codegen.maths.loops import Elements, Index, Variable, counted, index_of, run_steps, shuffled
from jitflow.codegen.maths.polynomials import multiply_add
from jitflow.codegen.memory import I64
from jitflow.ir.attention import BLOCK_ROWS, Attention, Steps
from jitflow.ir.expressions import Read
from jitflow.native.target import host

_HEIGHTS = (6, 4, 2, 1)  # of tiles
_DOTS_AT_ONCE = 8


def attend(attention: Attention) -> ir.Module:
    """Return `entry(head)`."""
    return _Emitter(attention).emit()


def _greater(x: Any, y: Any) -> Any:
    """Return the greater, or `y` if `x` is NaN. That takes one instruction, and a NaN spoils the row's sum anyway."""
    return where(x > y, x, y)


def _reduced(combine: Callable[[Any, Any], Any], x: Lanes) -> Any:
    while half := x.vectors.count // 2:
        x = combine(shuffled(x, range(half)), shuffled(x, range(half, 2 * half)))
    return x


class _Emitter:
    def __init__(self, attention: Attention) -> None:
        self.spec, self.dtype = attention, attention.dtype
        self.job = job = Job.begin(Head, attention.dtype)
        self.builder, self.vectors, self.lanes = job.builder, job.vectors, job.vectors.count
        self.tile_width = 4 if host().vector_registers == 32 and host().vector_bytes == 16 else 2  # in vectors
        self.panel = self.tile_width * self.lanes  # keys
        self.key_count, self.score_stride = job.key_count, job.score_stride
        self.queries, self.scores, self.panels = map(job.at, (job.queries, job.scores, job.panels))
        self.statistics = job.at(job.statistics)

    def emit(self) -> ir.Module:
        job, builder = self.job, self.builder
        packs_keys = (job.panels != 0).value
        with builder.if_then(packs_keys):
            self._copy_keys() if self.spec.has_keys_last else self._transpose_keys()
        with builder.if_then((job.values != job.v).value):
            self._copy_rows(job.at(job.v), job.v_stride, job.at(job.values), self.key_count, self.spec.value_depth, ())
        with counted(builder, 0, job.rows, BLOCK_ROWS) as first:
            rows = np.minimum(job.rows - first, BLOCK_ROWS)
            queries = job.at(job.q).skip(first * job.q_stride)
            self._copy_rows(queries, job.q_stride, self.queries, rows, self.spec.depth, self.spec.queries)
            with builder.if_then(packs_keys):
                self._score_tiles(rows)
            if not self.spec.has_keys_last:
                with builder.if_then((job.panels == 0).value):
                    self._score_dots(rows)
            self._softmax(first, rows)
            self._weigh_values(job.at(job.result).skip(first * job.result_stride), rows)
        return job.finish()

    def _spans(self, count: int, registers: int = 1) -> Iterator[tuple[list[Vectors], Index]]:
        """Cover a known count of elements with so many registers at a time, and then the rest at once."""
        width = registers * self.lanes
        if whole := count // width * width:
            with counted(self.builder, 0, whole, width) as index:
                yield [self.vectors] * registers, index
        full, rest = divmod(count - whole, self.lanes)
        if full or rest:
            masked = [self.vectors.first(index_of(self.builder, rest))] if rest else []
            yield [self.vectors] * full + masked, whole

    def _scaled(self, steps: Steps, x: Lanes) -> Any:
        return run_steps(x.vectors, steps, lambda step: x)[-1] if steps else x

    def _along(self, steps: Steps, row: Index) -> Callable[[Lanes, Vectors, Index], Any]:
        """Return a function that emits an expression for some keys of one row, whose operands those vectors load."""
        job, operands = self.job, self.spec.operands
        lines = [
            job.at(job.word(job.operands, k), operand.dtype).skip(row * job.word(job.operand_strides, k))
            for k, operand in enumerate(operands)
        ]

        def apply(x: Lanes, vectors: Vectors, key: Index) -> Any:
            def read(step: Read) -> Lanes:
                if not step.input:
                    return x
                line, (dtype, by_key) = lines[step.input - 1], operands[step.input - 1]
                return line.load(vectors, key) if by_key else vectors.load_splat(line.pointer, dtype)

            return run_steps(vectors, steps, read)[-1] if steps else x

        return apply

    def _copy_rows(
        self, source: Elements, step: Index, target: Elements, rows: Index, width: int, steps: Steps
    ) -> None:
        with counted(self.builder, 0, rows) as row:
            for registers, start in self._spans(width, 4):
                for index, vectors in enumerate(registers):
                    column = start + index * self.lanes
                    value = self._scaled(steps, source.skip(row * step).load(vectors, column))
                    vectors.store(value, target.after(row * width + column).pointer)

    def _panel_of(self, key: Index) -> Elements:
        """Return where a key's first element is packed. A panel is a matrix of `depth` rows."""
        return self.panels.after((key & -self.panel) * self.spec.depth + (key & self.panel - 1))

    def _padded_keys(self) -> Index:
        return self.key_count + (self.panel - 1) & -self.panel

    def _transpose_keys(self) -> None:
        job, lanes = self.job, self.lanes
        with counted(self.builder, 0, self._padded_keys(), lanes) as first:
            keys = [job.at(job.k).skip(np.minimum(first + k, self.key_count - 1) * job.k_stride) for k in range(lanes)]
            for (vectors,), top in self._spans(self.spec.depth):
                rows = transposed([key.load(vectors, top) for key in keys])
                for index, row in enumerate(rows if vectors.mask is None else rows[: self.spec.depth % lanes]):
                    self._panel_of(first).store(self._scaled(self.spec.keys, row), (top + index) * self.panel)

    def _copy_keys(self) -> None:
        job = self.job
        with counted(self.builder, 0, self._padded_keys(), self.lanes) as first:
            present = self.vectors.first(np.minimum(self.key_count - first, self.lanes))
            with counted(self.builder, 0, self.spec.depth) as row:
                value = self._scaled(self.spec.keys, job.at(job.k).skip(row * job.k_stride).load(present, first))
                self.vectors.store(value, self._panel_of(first).after(row * self.panel).pointer)

    def _strips(self, rows: Index) -> Iterator[tuple[int, Index, Index]]:
        """Divide rows into a range for each height of tile."""
        start = index_of(self.builder, 0)
        for height in _HEIGHTS:
            end = rows - index_of(self.builder, self.builder.urem((rows - start).value, I64(height)))
            with self.builder.if_then((start < end).value):
                yield height, start, end
            start = end

    def _tile(
        self, a: Sequence[Elements], b_row: Callable[[Index], Elements], columns: Sequence[Vectors], depth: Index
    ) -> list[list[Lanes]]:
        """Return the products of these rows of one matrix with some columns of another."""
        sums = [[Variable(self.vectors.constant(0, self.dtype)) for _ in columns] for _ in a]
        with counted(self.builder, 0, depth) as k:
            b = [b_row(k).load(vectors, index * self.lanes) for index, vectors in enumerate(columns)]
            for row, totals in zip(a, sums, strict=True):
                factor = self.vectors.load_splat(row.after(k).pointer, self.dtype)
                for vector, total in zip(b, totals, strict=True):
                    total.set(multiply_add(factor, vector, total.get()))
        return [[total.get() for total in totals] for totals in sums]

    def _score_tiles(self, rows: Index) -> None:
        depth, columns = self.spec.depth, [self.vectors] * self.tile_width
        for height, start, end in self._strips(rows):
            with (
                counted(self.builder, 0, self.key_count, self.panel) as key,
                counted(self.builder, start, end, height) as top,
            ):
                queries = [self.queries.after(top * depth).after(row * depth) for row in range(height)]
                panel = self.panels.after(key * depth)
                tile = self._tile(queries, lambda k: panel.after(k * self.panel), columns, depth)  # noqa: B023
                for row, values in enumerate(tile):
                    for index, value in enumerate(values):
                        self.scores.store(value, (top + row) * self.score_stride + key + index * self.lanes)

    def _score_dots(self, rows: Index) -> None:
        job, last = self.job, self.key_count - 1
        with counted(self.builder, 0, self.key_count, _DOTS_AT_ONCE) as first, counted(self.builder, 0, rows) as row:
            keys = [job.at(job.k).skip(np.minimum(first + k, last) * job.k_stride) for k in range(_DOTS_AT_ONCE)]
            totals = [Variable(self.vectors.constant(0, self.dtype)) for _ in keys]
            for (vectors,), column in self._spans(self.spec.depth):
                query = self.queries.load(vectors, row * self.spec.depth + column)
                for key, total in zip(keys, totals, strict=True):
                    value = self._scaled(self.spec.keys, key.load(vectors, column))
                    if vectors.mask is not None:  # scaling may have made NaN of the lanes that were left out
                        value = where(Lanes(vectors, vectors.mask, bool), value, 0)
                    total.set(multiply_add(query, value, total.get()))
            self.scores.store(lane_sums([total.get() for total in totals]), row * self.score_stride + first)

    def _softmax(self, first: Index, rows: Index) -> None:
        """Emit the softmax of some rows.

        Each pass goes over all the rows, so that one row's reduction is under way while the next row begins.
        """
        builder, wide = self.builder, Vectors(self.builder, self.panel)
        for row, line in self._score_rows(rows):
            apply, greatest = self._along(self.spec.scores, first + row), Variable(wide.constant(-np.inf, self.dtype))
            for vectors, key in self._key_spans():
                x = apply(line.load(wide, key), vectors, key)
                if vectors.mask is not None:  # the padding then has no weight
                    x = where(Lanes(wide, vectors.mask, bool), x, -np.inf)
                wide.store(x, line.after(key).pointer)
                greatest.set(_greater(x, greatest.get()))
            self.statistics.store(_reduced(_greater, greatest.get()), row)
        for row, line in self._score_rows(rows):
            shift, total = self._statistic(wide, row), Variable(wide.constant(0, self.dtype))
            with counted(builder, 0, self.key_count, self.panel) as key:
                line.store(weight := exp_up_to_zero(line.load(wide, key) - shift), key)
                total.set(total.get() + weight)
            self.statistics.store(1 / _reduced(np.add, total.get()), row)
        for row, line in self._score_rows(rows):
            apply, scale = self._along(self.spec.weights, first + row), self._statistic(wide, row)
            for vectors, key in self._key_spans():
                wide.store(apply(line.load(wide, key) * scale, vectors, key), line.after(key).pointer)

    def _score_rows(self, rows: Index) -> Iterator[tuple[Index, Elements]]:
        with counted(self.builder, 0, rows) as row:
            yield row, self.scores.after(row * self.score_stride)

    def _key_spans(self) -> Iterator[tuple[Vectors, Index]]:
        """Cover the keys a panel at a time, and the rest under a mask."""
        wide, whole = Vectors(self.builder, self.panel), self.key_count & -self.panel
        with counted(self.builder, 0, whole, self.panel) as key:
            yield wide, key
        with self.builder.if_then((whole < self.key_count).value):
            yield wide.first(self.key_count - whole), whole

    def _statistic(self, vectors: Vectors, row: Index) -> Any:
        return vectors.load_splat(self.statistics.after(row).pointer, self.dtype)

    def _weigh_values(self, result: Elements, rows: Index) -> None:
        job = self.job
        step, result_stride = job.value_stride, job.result_stride
        for height, start, end in self._strips(rows):
            for columns, column in self._spans(self.spec.value_depth, max(self.tile_width, 8 // height)):
                with counted(self.builder, start, end, height) as top:
                    weights = [self.scores.after((top + row) * self.score_stride) for row in range(height)]
                    values = job.at(job.values).after(column)
                    tile = self._tile(weights, lambda k: values.skip(k * step), columns, self.key_count)  # noqa: B023
                    for row, sums in enumerate(tile):
                        line = result.skip((top + row) * result_stride).after(column)
                        for index, (vectors, value) in enumerate(zip(columns, sums, strict=True)):
                            vectors.store(value, line.after(index * self.lanes).pointer)
