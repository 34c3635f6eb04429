"""The table from NumPy's and Python's functions to the builders that stand for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from jitflow.errors import UnimplementedError

Builder = TypeVar("Builder", bound=Callable[..., Any])

BUILDERS: dict[Any, Callable[..., Any]] = {}
NEVER_FOLDED: set[Any] = set()  # these give views, write, or may give large results, so constants take the builder too


class ConversionError(UnimplementedError):
    """Python would run this, but a graph cannot be made to do the same."""


def implements(*functions: Any, folds: bool = True) -> Callable[[Builder], Builder]:
    """Register a builder. Unless `folds` is false, a call on constants alone goes to the function itself."""

    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(functions, builder))
        NEVER_FOLDED.update(() if folds else functions)
        return builder

    return register


def name_of(function: Any) -> str:
    """Return a function's name as users write it, such as `np.linalg.norm`."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__
    module = getattr(function, "__module__", None) or ""
    if module in ("builtins", "__main__", ""):
        return name
    return f"{module.lstrip('_').replace('numpy', 'np')}.{name}"
