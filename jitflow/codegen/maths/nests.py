"""One nest of loops over known sizes. Its body works on a tile of elements at a time, as one LLVM vector.

A tile is several registers wide, so that the CPU has independent work while a long chain of ops waits on itself.
The elements left over at the end of an axis form a narrower tile, so nothing needs a mask.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Lanes, Vectors
from jitflow.codegen.maths.accumulators import Accumulator
from jitflow.codegen.maths.loops import Elements, Faults, Index, counted, register_lanes, run_steps, shuffled
from jitflow.ir.expressions import Read, cost_of_steps
from jitflow.ir.nests import Nest, Write

_INTERLEAVED = 4  # registers in a tile
_MOST_COST_TO_INTERLEAVE = 400
_WIDEST_WINDOW = 4  # times the lanes: elements spread more thinly than this are loaded one by one


class Share(NamedTuple):
    """The part of one axis that a task covers. `start` is a multiple of the tile's extent along it."""

    axis: int
    start: Index
    stop: Index


class _Run(NamedTuple):
    """Where a tile lies along one axis."""

    start: Index
    extent: int


_Tile = dict[int, _Run]


def tile_extents(nest: Nest, inputs: Sequence[Elements], outputs: Sequence[Elements]) -> list[int]:
    """The size of a whole tile along each axis."""
    if not nest.dims:
        return []
    read = [inputs[step.input].dtype for step in nest.steps if isinstance(step, Read)]
    lanes = register_lanes(np.int16, *read, *(outputs[write.output].dtype for write in nest.writes))
    lanes *= _INTERLEAVED if cost_of_steps(nest.steps) <= _MOST_COST_TO_INTERLEAVE else 1
    width = nest.dims[-1]
    extents = [1] * (len(nest.dims) - 1) + [width if 2 * width <= 3 * lanes else lanes]
    if len(extents) > 1 and all(write.strides[-2:] == (width, 1) for write in nest.writes):
        extents[-2] = max(1, min(lanes // width, nest.dims[-2]))  # short rows share a tile
    return extents


def emit_nest(
    builder: ir.IRBuilder,
    nest: Nest,
    inputs: Sequence[Elements],
    outputs: Sequence[Elements],
    share: Share | None = None,
) -> ir.Value | None:
    """Returns the fault flag, or None if nothing can fault."""
    emitter = _NestEmitter(builder, nest, inputs, outputs, share)
    emitter.cover([axis for axis in range(len(nest.dims)) if axis not in nest.reduced_axes], {}, emitter.results)
    return emitter.faults.flag()


class _NestEmitter:
    def __init__(
        self,
        builder: ir.IRBuilder,
        nest: Nest,
        inputs: Sequence[Elements],
        outputs: Sequence[Elements],
        share: Share | None,
    ) -> None:
        self._builder, self._nest, self._inputs, self._outputs, self._share = builder, nest, inputs, outputs, share
        self._extents = tile_extents(nest, inputs, outputs)
        self._totals: dict[Write, Accumulator] = {}
        # LLVM cannot move these loads out of the loops itself, since for all it knows a write changes them.
        unvarying = [step for step in nest.steps if isinstance(step, Read) and not any(step.strides)]
        self._scalars = {read: inputs[read.input].item(read.offset) for read in unvarying}
        self.faults = Faults(builder)

    def cover(self, axes: Sequence[int], tile: _Tile, body: Callable[[_Tile], None]) -> None:
        """Emit `body(tile)` inside a loop over each of the axes."""
        if not axes:
            body(tile)
            return
        axis, *inner = axes
        size, extent = self._nest.dims[axis], self._extents[axis]
        whole = size - size % extent
        share = self._share if self._share and self._share.axis == axis else None
        start, stop = (share.start, np.minimum(share.stop, whole)) if share else (0, whole)
        with nullcontext(0) if whole == extent and not share else counted(self._builder, start, stop, extent) as index:
            self.cover(inner, tile | {axis: _Run(index, extent)}, body)
        if whole < size:
            with self._builder.if_then((share.stop >= size).value) if share else nullcontext():
                self.cover(inner, tile | {axis: _Run(whole, size - whole)}, body)

    def results(self, tile: _Tile) -> None:
        """Everything that lies over a tile of the axes that are not reduced."""
        dims, reduced = self._nest.dims, self._nest.reduced_axes
        reduces_lanes = len(dims) - 1 in reduced
        lanes = self._extents[-1] if reduces_lanes else _lane_count(tile)
        terms = math.prod(-(-dims[axis] // self._extents[axis]) for axis in reduced)
        self._totals = {
            write: Accumulator(
                self._builder, write.reducer, self._outputs[write.output].dtype, lanes, terms, write.divisor > 1
            )
            for write in self._nest.writes
            if write.reducer
        }
        self.cover(reduced, tile, self._compute)
        for write, total in self._totals.items():
            divisor = write.divisor if write.divisor > 1 else None
            self._store(write, tile, total.overall(divisor) if reduces_lanes else total.by_lane(divisor))

    def _compute(self, tile: _Tile) -> None:
        vectors = Vectors(self._builder, _lane_count(tile))
        values = run_steps(vectors, self._nest.steps, lambda read: self._load(read, tile, vectors))
        self.faults.note(vectors.fault())
        for write in self._nest.writes:
            if write.reducer:
                self._totals[write].add(values[write.step])
            else:
                self._store(write, tile, values[write.step])

    def _load(self, read: Read, tile: _Tile, vectors: Vectors) -> Lanes:
        source = self._inputs[read.input]
        if read in self._scalars:
            return vectors.splat(self._scalars[read].value, source.dtype)
        source, offsets = source.after(_origin(read, tile)), _offsets(read, tile)
        first, window = min(offsets), max(offsets) - min(offsets) + 1
        if window <= _WIDEST_WINDOW * len(offsets):
            loaded = source.load(Vectors(self._builder, window), first)
            return Lanes(vectors, shuffled(loaded, [offset - first for offset in offsets]).value, source.dtype)
        value = vectors.constant(0, source.dtype).value
        for lane, offset in enumerate(offsets):
            value = self._builder.insert_element(value, source.item(offset).value, ir.IntType(32)(lane))
        return Lanes(vectors, value, source.dtype)

    def _store(self, write: Write, tile: _Tile, value: Lanes) -> None:
        target, offsets = self._outputs[write.output].after(_origin(write, tile)), _offsets(write, tile)
        if offsets == list(range(len(offsets))):
            target.store(value)
        else:
            for lane, offset in enumerate(offsets):
                target.store(shuffled(value, [lane]), offset)


def _lane_count(tile: _Tile) -> int:
    return math.prod(run.extent for run in tile.values())


def _origin(access: Read | Write, tile: _Tile) -> Index:
    return sum((run.start * access.strides[axis] for axis, run in tile.items() if access.strides[axis]), access.offset)


def _offsets(access: Read | Write, tile: _Tile) -> list[int]:
    """From the tile's origin to each of its lanes."""
    steps = [[k * access.strides[axis] for k in range(run.extent)] for axis, run in sorted(tile.items())]
    return [sum(parts) for parts in itertools.product(*steps)]
