"""The intrinsics with which `prelude.mapped` applies a function to each row.

The function is first converted for one row that stands for all, and that graph is vectorised. If it has branches,
loops or effects, or an op that has no rule, the conversion starts again and makes a loop over the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitflow.build.ndarray.sizes import axis_of, size_along
from jitflow.build.ndarray.values import Kind, Traced, Typing, as_traced, checked, op, retyped
from jitflow.functions.control.failures import Restart
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.heap import Snapshot
from jitflow.functions.state.rows import rows_in
from jitflow.functions.state.values import Opaque
from jitflow.functions.transforms.nests import map_along
from jitflow.functions.transforms.vectorising import vectorise
from jitflow.ops.batching.values import NotBatchable

_SIZES_DIFFER = "vmap got arrays of different sizes along their mapped axes"


class MappingOptions(NamedTuple):
    in_axes: Any
    out_axes: Any


class _Mapping:
    """One call of a mapped function. The interpreter passes it between the intrinsics, and never looks inside."""

    def __init__(self, interpreter: Interpreter, options: MappingOptions, arguments: Any) -> None:
        self.in_axes, self.out_axes = (options.in_axes, 0), options.out_axes  # keywords are mapped along axis 0
        self.key = tuple([(frame.function.__code__, frame.index) for frame in interpreter.frames])
        sizes: list[Any] = []
        map_along(interpreter, lambda x, axis: sizes.append(_mapped_size(x, axis)), arguments, self.in_axes)
        if not sizes:
            raise ValueError("vmap needs at least one array with a mapped axis")
        self.count, self.sizes_differ = sizes[0], False
        for size in sizes[1:]:
            self.sizes_differ = self.sizes_differ | (size != self.count)
        self.result: Any = None  # that of one row, which gives the structure of the whole

    def assembled(self, interpreter: Interpreter, columns: Sequence[Traced]) -> Any:
        remaining = iter(columns)

        def place(_: Traced, axis: int) -> Traced:
            column = checked(next(remaining), self.sizes_differ, _SIZES_DIFFER)
            return (np.moveaxis(column, 0, axis) if axis else column).snapshot()

        return map_along(interpreter, place, self.result, self.out_axes)

    def note_result(self, interpreter: Interpreter, result: Any) -> list[Traced]:
        leaves: list[Traced] = []

        def note(leaf: Traced, _: int) -> Traced:
            leaves.append(leaf.snapshot())
            return leaf

        self.result = map_along(interpreter, note, result, self.out_axes)
        return leaves


def _mapped_size(x: Traced, axis: int) -> Any:
    if x.ndim == 0:
        raise ValueError("vmap cannot map over a scalar; give None as its in_axes")
    return size_along(x, axis_of(x, axis))


def _rows(x: Traced, axis: int) -> Any:
    return np.moveaxis(x, axis, 0) if axis else x


@converts(prelude.plan_mapping)
def _plan(interpreter: Interpreter, options: Opaque, arguments: Any) -> tuple[_Mapping, bool]:
    """Return the mapping, and whether it is to be a loop."""
    mapping = _Mapping(interpreter, options.item, arguments)
    return mapping, mapping.key in interpreter.hints.looped


@converts(prelude.row_count)
def _row_count(_: Interpreter, mapping: _Mapping) -> Traced:
    """Return the number of rows.

    The count is a tensor even where it is known, so that the loop is built once, and also for no rows.
    """
    count = checked(op("Identity", as_traced(mapping.count)), mapping.sizes_differ, _SIZES_DIFFER)
    return retyped(count, Typing.PYTHON, (0, 2**48))


@converts(prelude.row_of)
def _row_of(interpreter: Interpreter, mapping: _Mapping, arguments: Any, row: Traced) -> Any:
    return map_along(interpreter, lambda x, axis: _rows(x, axis)[row], arguments, mapping.in_axes)


@converts(prelude.row_leaves)
def _row_leaves(interpreter: Interpreter, mapping: _Mapping, result: Any) -> tuple[Any, ...]:
    return tuple(mapping.note_result(interpreter, result)) or (False,)


@converts(prelude.stack_rows)
def _stack_rows(interpreter: Interpreter, mapping: _Mapping, results: Any) -> Any:
    rows = rows_in(interpreter.settled(results))
    return mapping.assembled(interpreter, rows.stacked() if rows else [])


class _Trial:
    """What the interpreter was like before it ran the function on a row that stands for all."""

    def __init__(self, interpreter: Interpreter, mapping: _Mapping, arguments: Any) -> None:
        self.columns: dict[Any, Traced] = {}  # by the port of each row
        self.arguments = map_along(interpreter, self._any_row, arguments, mapping.in_axes)
        self.scope, self.tokens = interpreter.graph._scope, interpreter.tokens
        self.node_count = interpreter.graph._node_count
        outer = [value for frame in interpreter.frames for value in frame.held()]
        self.heap = interpreter.heap.snapshot([self.arguments, arguments, *outer])

    def _any_row(self, x: Traced, axis: int) -> Traced:
        column = as_traced(_rows(x, axis)).snapshot()
        row = Traced(op("GatherV2", column, 0, 0).value, Kind(x.dtype, x.ndim - 1))
        self.columns[row.tensor._port] = column
        return row

    def has_effects(self, interpreter: Interpreter) -> bool:
        is_in_place = interpreter.graph._scope is self.scope and all(
            now is before for now, before in zip(interpreter.tokens, self.tokens, strict=True)
        )
        after = interpreter.heap.snapshot([value for value, _ in self.heap.values()])
        return not is_in_place or _has_changed(interpreter.heap.inputs | self.heap, after)


def _has_changed(before: Snapshot, after: Snapshot) -> bool:
    def parts(state: Any) -> list[Any]:
        return [state.contents] if hasattr(state, "contents") else [*(state.keys or ()), *state.values]

    pairs = [(parts(state), parts(after[key][1])) for key, (_, state) in before.items()]
    return any(list(map(id, old)) != list(map(id, new)) for old, new in pairs)


@converts(prelude.any_row)
def _any_row(interpreter: Interpreter, mapping: _Mapping, arguments: Any) -> tuple[_Trial, Any]:
    trial = _Trial(interpreter, mapping, arguments)
    return trial, trial.arguments


@converts(prelude.vectorised)
def _vectorised(interpreter: Interpreter, mapping: _Mapping, trial: _Trial, result: Any) -> Any:
    leaves = mapping.note_result(interpreter, result)
    try:
        if trial.has_effects(interpreter):
            raise NotBatchable("it has effects or branches")
        nodes = interpreter.graph._nodes_since(trial.node_count)[::-1]
        return mapping.assembled(interpreter, vectorise(nodes, trial.columns, mapping.count, leaves))
    except NotBatchable:
        interpreter.hints.looped.add(mapping.key)
        raise Restart from None
