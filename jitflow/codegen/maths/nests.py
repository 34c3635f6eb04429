"""One nest of loops. Its body works on a tile of elements at a time, as one LLVM vector.

A tile is several registers wide, so that the CPU has independent work while a long chain of ops waits on itself. The
elements left over at the end of an axis form a narrower tile if their number is known, and are masked otherwise.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Lanes, Vectors, element_type
from jitflow.codegen.maths.accumulators import Accumulator
from jitflow.codegen.maths.loops import Elements, Faults, Index, counted, on_stack, register_lanes, run_step, shuffled
from jitflow.ir.expressions import Read, Reduce, cost_of_steps
from jitflow.ir.nests import Nest, Write
from jitflow.ir.schedule import RowPass, row_passes
from jitflow.ops.symbolic import Extent, bounds

_INTERLEAVED = 4  # registers in a tile
_MOST_COST_TO_INTERLEAVE = 400
_MOST_STEPS_FOR_WIDE_COLUMNS = 3
_NARROW, _CACHE_LINE = 8, 64
_WIDEST_WINDOW = 4  # times the lanes: elements spread more thinly than this are loaded one by one


class Arguments(NamedTuple):
    """What a nest works on. `sizes` has the value of each symbol, by its name."""

    inputs: Sequence[Elements]
    outputs: Sequence[Elements]
    sizes: Mapping[str, Index]

    def value_of(self, size: Extent) -> Index:
        if isinstance(size, int):
            return size
        return sum(math.prod([self.sizes[each.name] for each in factors]) * n for factors, n in size.terms.items())


class _Run(NamedTuple):
    """Where a tile lies along one axis. With a count of the elements that are `left`, lanes beyond those are masked."""

    start: Index
    extent: int
    left: Index = None


_Tile = dict[int, _Run]
Shares = Mapping[int, tuple[Index, Index]]  # the part of some axes that a task covers, which starts at a whole tile


def _register_lanes(nest: Nest, arguments: Arguments) -> int:
    read = [arguments.inputs[step.input].dtype for step in nest.steps if isinstance(step, Read)]
    narrowest = np.int16 if not nest.dims or isinstance(nest.dims[-1], int) else np.float32  # which masks work on
    return register_lanes(narrowest, *read, *(arguments.outputs[write.output].dtype for write in nest.writes))


def tile_extents(nest: Nest, arguments: Arguments) -> list[int]:
    """Return the size of a whole tile along each axis."""
    if not nest.dims:
        return []
    *outer, width = nest.dims
    lanes = register = _register_lanes(nest, arguments)
    lanes *= _INTERLEAVED if cost_of_steps(nest.steps) <= _MOST_COST_TO_INTERLEAVE else 1
    extents = [1] * len(outer)
    if not isinstance(width, int):
        reduces_columns = len(outer) - 1 in nest.reduced and len(nest.steps) <= _MOST_STEPS_FOR_WIDE_COLUMNS
        return [*extents, register if width.most < 2 * lanes else 2 * lanes if reduces_columns else lanes]
    is_dense = outer and all(write.strides[-2:] == (width, 1) for write in nest.writes)
    gaps = [step.strides[-2] for step in nest.steps if isinstance(step, Read) and outer]
    # Rows that lie far apart would be loaded an element at a time.
    are_near = all(isinstance(gap, int) and (width < _NARROW or abs(gap) <= _WIDEST_WINDOW * width) for gap in gaps)
    if is_dense and are_near and max(nest.reduced, default=-1) < len(outer) - 1:
        extents[-1] = max(1, min(lanes // width, bounds(outer[-1])[1]))  # short rows share a tile
    return [*extents, width if 2 * width <= 3 * lanes else lanes]


def emit_nest(builder: ir.IRBuilder, nest: Nest, arguments: Arguments, shares: Shares | None = None) -> ir.Value | None:
    """Emit a nest's loops. Return the fault flag, or None if nothing can fault."""
    emitter = _NestEmitter(builder, nest, arguments, shares or {})
    emitter.cover([axis for axis in range(len(nest.dims)) if axis not in nest.reduced], {}, emitter.rows)
    return emitter.faults.flag()


class _NestEmitter:
    def __init__(self, builder: ir.IRBuilder, nest: Nest, arguments: Arguments, shares: Shares) -> None:
        self._builder, self._nest, self._arguments, self._shares = builder, nest, arguments, shares
        self._extents, self._passes = tile_extents(nest, arguments), row_passes(nest)
        # LLVM cannot move these loads out of the loops itself, since for all it knows a write changes them.
        self._scalars = {
            number: arguments.inputs[step.input].item(step.offset)
            for number, step in enumerate(nest.steps)
            if isinstance(step, Read) and not any(step.strides)
        }
        self._outputs = dict(enumerate(arguments.outputs))
        for write in (write for each in self._passes for write in each.writes if write.output < 0):
            dtype, length = getattr(nest.steps[write.step], "dtype", None), math.prod(nest.dims[nest.reduced[0] :])
            room = on_stack(builder, ir.ArrayType(element_type(dtype, in_memory=True), bounds(length)[1]))
            room.align = _CACHE_LINE
            self._outputs[write.output] = Elements.at(builder, room, dtype)
        self.faults = Faults(builder)

    def cover(self, axes: Sequence[int], tile: _Tile, body: Callable[[_Tile], None]) -> None:
        """Emit `body(tile)` inside a loop over each of the axes."""
        if not axes:
            body(tile)
            return
        axis, *inner = axes
        builder, size, extent = self._builder, self._arguments.value_of(self._nest.dims[axis]), self._extents[axis]
        is_known, is_shared = isinstance(size, int), axis in self._shares
        start, stop = self._shares.get(axis, (0, size))
        whole = stop - stop % extent
        is_single = is_known and size < 2 * extent and not is_shared
        with nullcontext(0) if is_single else counted(builder, start, whole, extent) as index:
            self.cover(inner, tile | {axis: _Run(index, extent)}, body)
        if is_known and size % extent:
            with builder.if_then((stop == size).value) if is_shared else nullcontext():
                self.cover(inner, tile | {axis: _Run(size - size % extent, size % extent)}, body)
        elif not is_known and extent > 1:
            step = _register_lanes(self._nest, self._arguments) if axis + 1 == len(self._extents) else 1
            with counted(builder, whole, stop, step) as index:
                self.cover(inner, tile | {axis: _Run(index, step, stop - index if step > 1 else None)}, body)

    def rows(self, tile: _Tile) -> None:
        """Emit everything that lies over a tile of the axes that are not reduced."""
        nest, known = self._nest, dict(self._scalars)
        reduces_lanes = len(nest.dims) - 1 in nest.reduced
        lanes = self._extents[-1] if reduces_lanes else _lane_count(tile)
        terms = math.prod(-(-bounds(nest.dims[axis])[1] // self._extents[axis]) for axis in nest.reduced)
        for each in self._passes:
            known |= self._evaluate(nest.needed_for(each.invariants, known), tile, known, {})
            totals = {
                number: Accumulator(self._builder, step.reducer, step.dtype, lanes, terms, step.divisor != 1)
                for number, step in each.reductions.items()
            }
            self.cover(nest.reduced, tile, partial(self._pass_over, each, known, totals))
            for number, step in each.reductions.items():
                divisor = None if step.divisor == 1 else self._arguments.value_of(step.divisor)
                known[number] = totals[number].result(divisor, reduces_lanes)
        writes = [write for write in nest.writes if not nest.varies_in_row(write)]
        values = self._evaluate(nest.needed_for([write.step for write in writes], known), tile, known, {})
        for write in writes:
            self._store(write, tile, values[write.step])

    def _pass_over(self, each: RowPass, known: dict[int, Lanes], totals: dict[int, Accumulator], tile: _Tile) -> None:
        values = self._evaluate(each.steps, tile, known, each.reloads)
        for number, step in each.reductions.items():
            totals[number].add(values[step.operand])
        for write in each.writes:
            self._store(write, tile, values[write.step])

    def _evaluate(
        self, numbers: list[int], tile: _Tile, known: dict[int, Lanes], reloads: dict[int, Write]
    ) -> dict[int, Lanes]:
        """Return these steps' values over a tile. Those that are `known` have as many lanes, or one."""
        inputs, values = self._arguments.inputs, dict[int, Lanes]()
        vectors = Vectors(self._builder, _lane_count(tile))
        for left in (run.left for run in tile.values() if run.left is not None):
            vectors = vectors.first(left)
        for number in numbers:
            if number in known:
                values[number] = _spread(known[number], vectors)
            elif write := reloads.get(number):
                values[number] = self._load(self._outputs[write.output], write, tile, vectors)
            elif not isinstance(step := self._nest.steps[number], Reduce):
                values[number] = run_step(
                    vectors, step, values, lambda r: self._load(inputs[r.input], r, tile, vectors)
                )
        self.faults.note(vectors.fault())
        return values

    def _load(self, source: Elements, access: Read | Write, tile: _Tile, vectors: Vectors) -> Lanes:
        source, offsets = source.after(self._origin(access, tile)), _offsets(access, tile)
        if offsets == list(range(len(offsets))):
            return source.load(vectors)  # a masked tile has no other way, unless its stride is 0
        first, window = min(offsets), max(offsets) - min(offsets) + 1
        if window <= _WIDEST_WINDOW * len(offsets):
            loaded = source.load(Vectors(self._builder, window), first)
            return Lanes(vectors, shuffled(loaded, [offset - first for offset in offsets]).value, source.dtype)
        value = vectors.constant(0, source.dtype).value
        for lane, offset in enumerate(offsets):
            value = self._builder.insert_element(value, source.item(offset).value, ir.IntType(32)(lane))
        return Lanes(vectors, value, source.dtype)

    def _store(self, write: Write, tile: _Tile, value: Lanes) -> None:
        target, offsets = self._outputs[write.output].after(self._origin(write, tile)), _offsets(write, tile)
        if offsets == list(range(len(offsets))):
            target.store(value)
        else:
            for lane, offset in enumerate(offsets):
                target.store(shuffled(value, [lane]), offset)

    def _origin(self, access: Read | Write, tile: _Tile) -> Index:
        value_of, moving = self._arguments.value_of, [axis for axis in tile if access.strides[axis]]
        return sum((tile[axis].start * value_of(access.strides[axis]) for axis in moving), value_of(access.offset))


def _spread(x: Lanes, vectors: Vectors) -> Lanes:
    if x.constant is not None:
        return vectors.constant(x.constant, x.dtype)
    return vectors.splat(x.value, x.dtype) if x.vectors.count == 1 else Lanes(vectors, x.value, x.dtype)


def _lane_count(tile: _Tile) -> int:
    return math.prod(run.extent for run in tile.values())


def _offsets(access: Read | Write, tile: _Tile) -> list[Any]:
    """Return the distance from the tile's origin to each of its lanes."""
    steps = [[k * access.strides[axis] for k in range(run.extent)] for axis, run in sorted(tile.items())]
    return [sum(parts) for parts in itertools.product(*steps)]
