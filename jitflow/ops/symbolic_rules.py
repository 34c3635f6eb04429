"""Runs the ops' own shape rules on symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.static import Static, SymbolicStatic, forget, has_symbols
from jitflow.ops.symbolic import Undecided, symbols_of

_MOST_ATTEMPTS = 4


def infer_with_symbols(definition: OpDef, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
    """Apply a shape rule. The symbols on which its course turns out to depend are given to it as unknown sizes."""
    traced = [x.traced for x in inputs]
    for _ in range(_MOST_ATTEMPTS):
        try:
            return [_untraced(result) for result in definition.infer(traced, attrs)]
        except Undecided as undecided:
            lost = undecided.symbols
            traced = [forget(x, lambda size: lost.isdisjoint(symbols_of(size))) for x in traced]  # noqa: B023
        except Exception:  # it is no error of the op's unless the plain rule raises it too
            break
    return definition.infer(inputs, attrs)


def _untraced(x: Static) -> Static:
    if has_symbols(x.shape) or has_symbols(x.known_items):
        return SymbolicStatic(x.shape, x.known_items, x.element)
    return forget(x) if has_symbols(x.element) else x
