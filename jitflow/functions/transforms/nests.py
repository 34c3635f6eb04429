"""The arrays and numbers within the interpreter's tuples, lists, dicts and dataclasses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Traced, as_traced
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.state.heap import DICTS, Contents, blank_like, contents_of, fill, tuple_like
from jitflow.functions.state.kinds import kind_of
from jitflow.functions.state.rows import from_columns, rows_in


def map_leaves(interpreter: Interpreter, function: Callable[[Traced], Any], nest: Any) -> Any:
    """Return a copy of a nest with `function` applied to its leaves. The leaves of a long list are its columns."""
    return map_along(interpreter, lambda leaf, _: function(leaf), nest, 0, takes_rows=True)


def leaves_of(interpreter: Interpreter, nest: Any) -> list[Traced]:
    leaves: list[Traced] = []
    map_leaves(interpreter, lambda leaf: leaves.append(leaf) or leaf, nest)  # type: ignore[func-returns-value]
    return leaves


def map_along(
    interpreter: Interpreter, function: Callable[[Traced, int], Any], nest: Any, axes: Any, *, takes_rows: bool = False
) -> Any:
    """Apply `function` to each leaf and its axis. One axis may stand for a whole part, and None leaves it as it is."""
    if axes is None:
        return nest
    value = interpreter.settled(nest)
    if kind_of(value):
        if not isinstance(axes, int):
            raise ValueError(f"the axes {axes!r} are given for a single array")
        return function(as_traced(value), axes)
    if rows := rows_in(value):
        if not takes_rows:
            raise ConversionError("vmap takes and gives arrays, not lists of them; use np.array or np.stack")
        return [from_columns(rows.layout, [function(column, 0) for column in rows.stacked()], None)]
    is_instance = hasattr(type(value), "__dataclass_fields__") and interpreter.heap.owns(value)
    if not is_instance and not isinstance(value, (tuple, list, *DICTS)):
        return value
    keys, items = Contents(None, value) if isinstance(value, tuple) else contents_of(value)
    mapped = [
        map_along(interpreter, function, item, own, takes_rows=takes_rows)
        for item, own in zip(items, _axes_of_parts(axes, keys, len(items)), strict=True)
    ]
    if isinstance(value, tuple):
        return tuple_like(value, mapped)
    made = interpreter.heap.own(blank_like(value)) if is_instance else blank_like(value)
    fill(made, Contents(keys, tuple(mapped)))
    return made


def _axes_of_parts(axes: Any, keys: tuple[Any, ...] | None, count: int) -> list[Any]:
    if isinstance(axes, int):
        return [axes] * count
    if keys is None and isinstance(axes, tuple | list) and len(axes) == count:
        return list(axes)
    named = axes if isinstance(axes, dict) else getattr(axes, "__dict__", {})
    if keys is not None and named.keys() == set(keys):
        return [named[key] for key in keys]
    raise ValueError(f"the axes {axes!r} do not match a nest of {count if keys is None else list(keys)} items")
