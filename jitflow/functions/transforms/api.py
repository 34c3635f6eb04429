"""`jf.grad`, `jf.value_and_grad` and `jf.vmap`.

Each gives a function of the prelude, bound to the user's function and the options. The guards on that argument tell
one user's function from another, so a transform that is made anew for each call is still converted only once.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any, cast

from jitflow.errors import InvalidArgumentError
from jitflow.functions.api import BoundFunction, Function, style_of
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.conversion import Style
from jitflow.functions.semantics import prelude
from jitflow.functions.semantics.table import converts
from jitflow.functions.state.values import Bound, Opaque
from jitflow.functions.transforms.gradients import GradientOptions
from jitflow.functions.transforms.mapping import MappingOptions
from jitflow.functions.versions import Settings

Transform = tuple[Callable[..., Any], Opaque]  # a function of the prelude, and its options


def grad(f: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Return a function that gives the gradient of `f` with respect to the arguments numbered by `argnums`.

    `f` returns one float, or with `has_aux` a pair of that and anything else, which is then returned after the
    gradient. The gradient has the structure of the argument. It goes through branches and loops of any length.
    """
    return _applied(f, _gradient(argnums, has_aux, with_value=False))


def value_and_grad(
    f: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that gives both the result of `f` and its gradient, as `grad` defines it."""
    return _applied(f, _gradient(argnums, has_aux, with_value=True))


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Return a function that applies `f` to each slice of its arguments along `in_axes`, and stacks the results.

    An axis is a number, None for what is not mapped, or a nest of those with an item for each argument. Each row takes
    its own branches and runs its loops for as long as it needs. Effects happen once for each row, in order.
    """
    return _applied(f, _mapping(in_axes, out_axes))


def _gradient(argnums: Any = 0, has_aux: Any = False, *, with_value: bool) -> Transform:
    numbers = tuple(argnums) if isinstance(argnums, list | tuple) else argnums
    if not all(isinstance(number, int) for number in (numbers if isinstance(numbers, tuple) else [numbers])):
        raise InvalidArgumentError(f"argnums must be a whole number or a tuple of them, not {argnums!r:.60}")
    return prelude.gradient, Opaque(GradientOptions(numbers, bool(has_aux), with_value))


def _mapping(in_axes: Any = 0, out_axes: Any = 0) -> Transform:
    return prelude.mapped, Opaque(copy.deepcopy(MappingOptions(in_axes, out_axes)))


def _entry(f: Any) -> Callable[..., Any]:
    while isinstance(f, Bound):
        f = f.function
    if (style := style_of(f)) not in (Style.PLAIN, Style.COROUTINE):
        raise InvalidArgumentError("a generator cannot be differentiated or mapped")
    return prelude.transformed if style is Style.PLAIN else prelude.transformed_async


def _applied(f: Any, transform: Transform) -> Callable[..., Any]:
    if not callable(f):
        raise InvalidArgumentError(f"expected a function, got {f!r:.60}")
    settings, identity = _described(f)
    return BoundFunction(
        _shared(_entry(f), settings._replace(has_python=False), transform[0], identity), (f, *transform)
    )


def _described(f: Any) -> tuple[Settings, Hashable]:
    """Return the settings of a function, and something that it shares with the closures of the same definition."""
    if isinstance(f, BoundFunction | MethodType):
        return _described(f.__func__)
    if isinstance(f, Function):
        return f._versions.settings, id(f)
    return Settings(), cast(Hashable, f.__code__ if isinstance(f, FunctionType) else type(f))


@lru_cache(64)
def _shared(entry: Callable[..., Any], settings: Settings, *_: Hashable) -> Function:
    return Function(entry, settings)


def _within_function(make: Callable[..., Transform], interpreter: Interpreter, f: Any, *args: Any, **named: Any) -> Any:
    f, (args, named) = interpreter.settled(f), interpreter.settled_deeply((args, named))
    return Bound(_entry(f), (f, *make(*args, **named)))


converts(grad)(partial(_within_function, partial(_gradient, with_value=False)))
converts(value_and_grad)(partial(_within_function, partial(_gradient, with_value=True)))
converts(vmap)(partial(_within_function, _mapping))
