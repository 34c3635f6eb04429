"""Calls of NumPy's functions, of the pure part of the standard library, and of jitflow's own ops."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from jitflow.build import nest
from jitflow.build.context import changed
from jitflow.build.ndarray.dispatch import BUILDERS, ConversionError, name_of
from jitflow.build.ndarray.promotion import converted
from jitflow.build.ndarray.values import Traced, Typing, apply, as_traced, cast, traced, traced_among
from jitflow.build.tensor import Tensor
from jitflow.functions.control.interpreter import Interpreter, native, plain
from jitflow.functions.effects.order import nodes_of, note_effects
from jitflow.functions.semantics.containers import refuse_outside
from jitflow.functions.semantics.deferring import defer
from jitflow.functions.semantics.iteration import items_of
from jitflow.functions.state.iterators import Iterator, Range
from jitflow.functions.state.rows import rows_in, with_arrays
from jitflow.functions.state.values import Bound, Deferred, Suspended
from jitflow.graph.effects import is_effect, is_read
from jitflow.graph.node import Node

_PURE_MODULES = frozenset(
    ["numpy", "math", "cmath", "operator", "itertools", "statistics", "fractions", "string", "unicodedata", "ml_dtypes"]
)
_PURE_BUILTINS = frozenset([round, divmod, pow, complex, ord, chr, bin, hex, oct, bytes, issubclass, object])
_PURE_OWNERS = (str, bytes, int, float, complex, range, np.generic, np.dtype, np.ufunc)
_IMPURE_IN_NUMPY = ("load", "save", "genfromtxt", "fromfile", "fromregex", "memmap", "set", "printoptions", "nditer")
_STRUCTURAL = frozenset(["chain", "product", "pairwise", "combinations", "permutations", "zip_longest", "islice"])


def is_pure(function: Any) -> bool:
    """Return whether a library function is known to depend on its arguments alone, and to change nothing."""
    if isinstance(function, np.ufunc) or function in BUILDERS or function in _PURE_BUILTINS:
        return True
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if isinstance(owner, _PURE_OWNERS) or (isinstance(owner, type) and issubclass(owner, (*_PURE_OWNERS, dict))):
        return True
    module = (getattr(function, "__module__", None) or "").lstrip("_")
    if module.startswith("numpy") and (
        "random" in module or getattr(function, "__name__", "").startswith(_IMPURE_IN_NUMPY)
    ):
        return False
    return module.partition(".")[0] in _PURE_MODULES


def call_pure(interpreter: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = interpreter.settled_deeply((tuple(args), kwargs))
    if getattr(function, "__name__", "") in _STRUCTURAL and function.__module__ == "itertools":
        items = [
            items_of(interpreter, x) if isinstance(x, Traced | list | Iterator | Range | Suspended) else x for x in args
        ]
        return native(function, *items, **kwargs)
    if args and (rows := rows_in(args[0])) and not rows.layout.tuple_type and _joins_rows(function, args, kwargs, rows):
        return rows.concatenated(0)[0]
    if function in (np.stack, np.vstack, np.hstack, np.column_stack) and args and rows_in(args[0]):
        return _stacked(function, with_arrays(args[0]), *args[1:], **kwargs)
    args, kwargs = nest.map_leaves(lambda leaf: _argument(interpreter, function, leaf), with_arrays((args, kwargs)))
    if any(isinstance(leaf, Deferred) for leaf in nest.flatten([args, kwargs])):
        return defer(interpreter, function, args, kwargs)
    if function in BUILDERS and not all(each.is_constant for each in traced_among([args, kwargs])):
        return apply(function, *args, **kwargs)
    return native(apply, function, *args, **kwargs)


def _joins_rows(function: Any, args: Sequence[Any], kwargs: dict[str, Any], rows: Any) -> bool:
    """Return whether a call joins arrays along their first axis."""
    rank, is_default = rows.layout.kinds[0].ndim or 0, [*args[1:], *kwargs.values()] in ([], [0])
    least, most = {np.concatenate: (1, rank), np.hstack: (1, 1), np.vstack: (2, rank)}.get(function, (1, 0))
    return is_default and least <= rank <= most


def _stacked(function: Any, rows: Traced, axis: int = 0) -> Traced:
    if function is np.stack:
        return np.moveaxis(rows, 0, axis).snapshot()
    if rows.ndim > 2:
        raise ConversionError(f"{name_of(function)} of a list that grows in a loop is not supported; use np.stack")
    if function is np.hstack:
        return rows
    matrix = rows if rows.ndim == 2 else rows[:, None]
    return as_traced(matrix if function is np.vstack else np.transpose(matrix)).snapshot()


def _argument(interpreter: Interpreter, function: Any, value: Any) -> Any:
    if isinstance(value, Range):
        return apply(np.arange, value.start, value.stop, value.step)
    if isinstance(value, Iterator | Suspended):
        return items_of(interpreter, value)
    if isinstance(value, FunctionType | Bound) or interpreter.heap.owns(value):
        raise ConversionError(f"{name_of(function)} cannot take a function or an object of yours here; write a loop")
    refuse_outside(interpreter, value, f"calling {name_of(function)} on")
    return value


def call_builder(interpreter: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call one of jitflow's functions on tensors. Its effects, if any, take their place among the others."""
    graph, count = interpreter.graph, interpreter.graph._node_count
    args, kwargs = _as_tensors(interpreter, with_arrays(interpreter.settled_deeply((tuple(args), kwargs))))
    result = function(*args, **kwargs)
    added = [
        node for node in graph._nodes_since(count) if graph._scope.home(node) is (graph._scope.parent and graph._scope)
    ]
    effects = [node for node in added if node._definition and (is_effect(node._definition) or is_read(node))]
    if effects:
        with changed(controls=()):
            for earlier in nodes_of(interpreter.tokens):
                for node in effects:
                    graph.add_control_edge(graph._scope.capture_control(earlier), node)
        note_effects(interpreter, effects)
    return _as_values(result)


def _as_values(result: Any) -> Any:
    return nest.map_leaves(lambda x: traced(x) if isinstance(x, Tensor) else None if isinstance(x, Node) else x, result)


def _as_tensors(interpreter: Interpreter, structure: Any) -> Any:
    """Convert the leaves of a structure to tensors.

    A traced Python number takes the dtype that a constant one would.
    """
    leaves = [leaf for leaf in nest.flatten(structure) if isinstance(leaf, Traced) and leaf.typing is not Typing.PYTHON]

    def convert(value: Any) -> Any:
        if isinstance(value, FunctionType | Bound):
            return lambda *args: _as_tensors(interpreter, plain(interpreter.call(value, *_as_values(args))))
        if not isinstance(value, Traced):
            return value
        if value.typing is not Typing.PYTHON or value.dtype.kind not in "if":
            return value.value if value.is_constant else value.tensor
        like = next((leaf.dtype for leaf in leaves if leaf.dtype.kind == value.dtype.kind), None)
        if value.dtype.kind == "i":
            return converted(value, like or np.dtype(np.int32)).tensor
        return cast(value, like or np.float32).tensor

    return nest.map_leaves(convert, structure)
