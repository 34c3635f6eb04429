"""The micro-kernels of GEMM with bfloat16 or int8 weights, in the layout of `ops.matrices.panels`.

They have the entry of those in `products`, take the whole depth at once, and write whole groups of panels.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from jitflow import dtypes
from jitflow.codegen.dense.byte_products import add_byte_products, needs_few_sums
from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.codegen.dense.reading import Job, Prefetcher, cases, place_in_panels
from jitflow.codegen.maths.lanes import Vectors, convert, shuffle, where
from jitflow.codegen.maths.loops import Elements, Index, Variable, counted
from jitflow.codegen.maths.polynomials import multiply_add
from jitflow.native.target import host
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.matrices.panels import BLOCK_DEPTH, PANEL_COLUMNS, PANEL_GROUP, ROW_BLOCK_BYTES, WEIGHT_BLOCK_BYTES

_ROUNDER = 1.5 * 2**23 + 128  # adding this to a level rounds it, and leaves it plus 128 in the low byte
_LEAST_PEAK = 1e-30


class _Tile:
    """A few rows by a few panels, whose sums are listed by row and then by vector."""

    def __init__(self, strip: Job, first_row: Index, rows: int, offset: Index, panels: int, dtype: Any) -> None:
        self._strip, self._first_row, self._offset, self._panel_stride = strip, first_row, offset, strip.b_panel_stride
        self.prefetcher = Prefetcher(strip)
        self.a_rows = [strip.at(strip.word(strip.a_rows, first_row + row)) for row in range(rows)]
        b = strip.at(strip.b).skip(place_in_panels(offset, self._panel_stride))
        self.panels = [b.skip(panel * self._panel_stride) for panel in range(panels)]
        self.places = [(panel, within) for panel in self.panels for within in range(0, PANEL_BYTES, strip.vector_bytes)]
        self.totals = [[Variable(strip.vectors.constant(0, dtype)) for _ in self.places] for _ in range(rows)]

    def store(self) -> None:
        strip, (sums, step) = self._strip, self._strip.arguments[3:]
        for row, totals in enumerate(self.totals):
            target = strip.at(sums).skip((self._first_row + row) * step + self._offset)
            for index, total in enumerate(totals):
                strip.vectors.store(total.get(), target.after(index * strip.vectors.count).pointer)


def _tiles(strip: Job, most_sums: int, dtype: Any = np.float32) -> Iterator[_Tile]:
    """Cover the strip with tiles of at most so many vectors. The caller's loop body sums one."""
    builder, (first, end), vectors = strip.builder, strip.arguments[1:3], PANEL_BYTES // strip.vector_bytes
    height = max(min(most_sums // vectors, STRIP_ROWS), 1)
    with counted(builder, 0, strip.rows, height) as first_row:
        for rows in cases(builder, np.minimum(strip.rows - first_row, height), range(1, height + 1)):
            per_panel = vectors * (rows + (rows > 2))  # with more rows, the weights stay in registers too
            panels = next((count for count in (PANEL_GROUP, 2) if per_panel * count <= most_sums), 1)
            with counted(builder, first, end, panels * PANEL_BYTES) as offset:
                tile = _Tile(strip, first_row, rows, offset, panels, dtype)
                yield tile
                tile.store()


def bfloat16_tiles() -> ir.Module:
    strip = Job.begin(Strip, dtypes.float32, 5)
    vectors, halves = strip.vectors, Vectors(strip.builder, PANEL_COLUMNS // 2)
    for tile in _tiles(strip, host().vector_registers * 3 // 4):
        with counted(strip.builder, 0, strip.depth) as k:
            tile.prefetcher.step(tile.panels)
            b_vectors = []
            for panel in tile.panels:
                words: Any = halves.load(panel.after(k * halves.count).pointer, np.int32)
                low, high = (words << 16).view(np.float32), (words & -(1 << 16)).view(np.float32)
                b_vectors += [shuffle(low, high, lanes) for lanes in np.arange(16).reshape(-1, vectors.count).tolist()]
            for a_row, totals in zip(tile.a_rows, tile.totals, strict=True):
                a_vector = vectors.load_splat(a_row.after(k).pointer, np.float32)
                for b_vector, total in zip(b_vectors, totals, strict=True):
                    total.set(multiply_add(a_vector, b_vector, total.get()))
    return strip.finish()


def int8_tiles(is_exact: bool) -> ir.Module:
    """Return the micro-kernel for quantised rows. The strip's depth counts blocks.

    One that `is_exact` takes any levels, ignores the scales, and gives int32 sums.
    """
    strip = Job.begin(Strip, dtypes.float32, 5)
    vectors, most_sums = strip.vectors, host().vector_registers * 3 // (8 if needs_few_sums(strip.vectors) else 4)

    def load(start: Elements, offset: Index, dtype: Any = np.int32) -> Scalar:
        return vectors.load(start.skip(offset).pointer, dtype)

    for tile in _tiles(strip, most_sums, np.int32 if is_exact else np.float32):
        with counted(strip.builder, 0, strip.depth) as block:
            a_blocks = [a_row.skip(block * ROW_BLOCK_BYTES) for a_row in tile.a_rows]
            b_blocks = [panel.skip(block * WEIGHT_BLOCK_BYTES + within) for panel, within in tile.places]
            sums = [[Variable(load(b_block, 0)) for b_block in b_blocks] for _ in a_blocks]
            with counted(strip.builder, 0, BLOCK_DEPTH, 8) as k:
                tile.prefetcher.step([panel.skip(line) for panel in tile.panels for line in (0, PANEL_BYTES)])
                b_pairs = [[load(b.skip(k * PANEL_COLUMNS), line * PANEL_BYTES) for line in (2, 3)] for b in b_blocks]
                for a_block, row in zip(a_blocks, sums, strict=True):
                    a_pair = [vectors.load_splat(a_block.skip(k).after(word).pointer, np.int32) for word in (0, 1)]
                    for b_pair, total in zip(b_pairs, row, strict=True):
                        total.set(add_byte_products(total.get(), a_pair, b_pair, is_bounded=not is_exact))
            for a_block, row, totals in zip(a_blocks, sums, tile.totals, strict=True):
                a_scale = vectors.load_splat(a_block.skip(BLOCK_DEPTH).pointer, np.float32)
                for b_block, whole, total in zip(b_blocks, row, totals, strict=True):
                    if is_exact:
                        total.set(total.get() + whole.get())
                    else:
                        scaled = convert(whole.get(), np.float32) * load(b_block, PANEL_BYTES, np.float32)
                        total.set(multiply_add(scaled, a_scale, total.get()))
    return strip.finish()


def quantise_row() -> ir.Module:
    """Return `entry(target, source, depth)`, which quantises each block of a row with a scale of its own.

    A block with an infinity or a NaN gets that as its scale, so no product of it is finite.
    """
    job = Job.begin(Strip, dtypes.float32, 3)
    builder, (target, source, depth), lanes = job.builder, job.arguments, job.vectors.count
    wide = Vectors(builder, 4 * lanes)
    with counted(builder, 0, depth, BLOCK_DEPTH) as first:
        block = job.at(target, np.uint8).skip((first >> BLOCK_DEPTH.bit_length() - 1) * ROW_BLOCK_BYTES)
        for is_whole in cases(builder, convert(depth - first >= BLOCK_DEPTH, np.int64), range(2)):
            parts = [
                job.at(source).load(
                    wide if is_whole else wide.first(np.minimum(depth - first, BLOCK_DEPTH) - k), first + k
                )
                for k in range(0, BLOCK_DEPTH, wide.count)
            ]
            peak = reduce(np.maximum, [np.abs(part).view(np.int32) for part in parts])  # as integers, NaN is largest
            while (half := peak.vectors.count // 2) >= 1:
                peak = np.maximum(shuffle(peak, peak, range(half)), shuffle(peak, peak, range(half, 2 * half)))
            peak = peak.view(np.float32)
            factor = wide.splat(where(peak < _LEAST_PEAK, 0, 127 / peak).value, np.float32)
            for index, part in enumerate(parts):
                rounded = multiply_add(factor, part, _ROUNDER).view(np.int32)
                wide.store(convert(rounded, np.uint8), block.after(index * wide.count).pointer)
            peak.vectors.store(peak / 127, block.after(BLOCK_DEPTH).pointer)
    return job.finish()
