"""Draws from NumPy's and Python's random generators, which each call makes anew and in their written order.

The numbers are exactly those of the plain function. Python makes each draw as the graph runs, unless it stands in a
loop and has a native form, and nothing but this call can be using the generator.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jitflow.build import nest
from jitflow.build.core import outermost
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.values import Kind, Traced, Typing, as_traced
from jitflow.functions.control.interpreter import Interpreter
from jitflow.functions.effects.calls import call_number, captured_object, state_of
from jitflow.functions.effects.host import INT, host_node, results_of
from jitflow.functions.effects.lending import address_of_state
from jitflow.functions.effects.native_draws import DrawOpDef, native_draw
from jitflow.functions.effects.order import in_order
from jitflow.functions.state.rows import with_arrays
from jitflow.functions.state.values import Record

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

_MAKERS = (np.random.default_rng, np.random.RandomState, random.Random)


class LocalGenerator(Record):
    """A generator that the function makes. `number` names it in the state of the call."""

    def __init__(self, kind: type, number: Traced, address: Traced) -> None:
        self.kind, self.number, self.address = kind, number, address

    def variant(self) -> type:
        return self.kind


class Method(Record):
    def __init__(self, generator: Any, name: str) -> None:
        self.generator, self.name = generator, name


def is_draw(function: Any) -> bool:
    is_of_numpy = (getattr(function, "__module__", None) or "").startswith("numpy.random") and not isinstance(
        function, type
    )
    return function in _MAKERS or is_of_numpy or isinstance(getattr(function, "__self__", None), GENERATORS)


def draw(interpreter: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function not in _MAKERS:
        owner = getattr(function, "__self__", np.random.mtrand._rand)
        return call_method(interpreter, Method(owner, function.__name__), args, kwargs)

    def make(call: int, args: Any, kwargs: Any) -> list[int]:
        generator = function(*args, **kwargs)
        is_private = all(isinstance(x, int | np.number | np.ndarray | None) for x in nest.flatten([args, kwargs]))
        return [state_of(call).keep(generator), address_of_state(generator) if is_private else 0]

    inputs = [call_number(interpreter), tuple(args), kwargs]
    node = in_order(interpreter, lambda: host_node(interpreter, "generator", make, inputs, [INT, INT]))
    return LocalGenerator(type(function(0)), *results_of(node, [INT, INT]))


def call_method(interpreter: Interpreter, method: Method, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    generator, name = method.generator, method.name
    args, kwargs = with_arrays(interpreter.settled_deeply((tuple(args), kwargs)))
    is_local = isinstance(generator, LocalGenerator)
    is_passed = not is_local and interpreter.captures.is_open
    number = generator.number if is_local else captured_object(interpreter, generator) if is_passed else None
    shuffled = args[0] if name == "shuffle" and args else None
    if shuffled is not None and not isinstance(shuffled, Traced):
        raise ConversionError("only an array can be shuffled here; use np.array of the list")
    generator_class = generator.kind if is_local else type(generator)
    kind = _result_kind(generator_class, name, args, kwargs)
    kinds = [shuffled.kind] if shuffled is not None else [] if kind is None else [kind]
    fixed = None if number is not None else generator

    def run(call: int, number: int | None, args: Any, kwargs: Any) -> list[Any]:
        result = getattr(fixed or state_of(call).objects[number], name)(*args, **kwargs)  # type: ignore[index]
        return [args[0] if name == "shuffle" else result][: len(kinds)]

    inputs = [call_number(interpreter) if fixed is None else 0, number, args, kwargs]
    can_be_native = generator_class is np.random.Generator and fixed is None and interpreter.graph._scope.in_loop
    add_node = partial(host_node, interpreter, name, run, inputs, kinds)
    if can_be_native and (native := native_draw(name, args, kwargs)):
        address = generator.address if is_local else _address_if_lent(interpreter, number)
        add_node = partial(add_node, partial(DrawOpDef, choice=native.choice), [address, *native.inputs])
    results = results_of(in_order(interpreter, add_node), kinds)
    if shuffled is not None:
        shuffled.overwrite(results[0])
    return results[0] if kinds and shuffled is None else None


def _address_if_lent(interpreter: Interpreter, number: Any) -> Traced:
    def find(call: int, number: int) -> list[int]:
        return [state_of(call).lent.get(number, 0)]

    with outermost(interpreter.graph):
        node = host_node(interpreter, "generator", find, [call_number(interpreter), number], [INT])
    return results_of(node, [INT])[0]


def _result_kind(generator_class: Any, name: str, args: Any, kwargs: Any) -> Kind | None:
    """Return the kind of a method's result, from a trial on a generator of its own with values of the same kinds."""
    scratch = np.random.default_rng(0) if issubclass(generator_class, np.random.Generator) else generator_class(0)
    problem: Exception | None = None
    for numbers in _TRIAL_NUMBERS:
        remaining = iter(numbers * len(nest.flatten([args, kwargs])))
        trial = nest.map_leaves(lambda x: _example(x, next(remaining)) if isinstance(x, Traced) else x, (args, kwargs))  # noqa: B023
        try:
            result = getattr(scratch, name)(*trial[0], **trial[1])
        except (ValueError, IndexError) as error:
            problem = error
            continue
        if result is None:
            return None
        if (
            not isinstance(result, np.ndarray | np.number | np.bool_ | int | float)
            or np.asarray(result).dtype.kind not in "biufc"
        ):
            raise ConversionError(f"the result of {name} is not a number or an array; draw an index instead")
        return as_traced(result).kind
    raise ConversionError(f"{name} is not supported with these arguments: {problem}")


_TRIAL_NUMBERS = ([1], [1, 2], [0], [1, 0], [1000], [0, 1000], [-1000])


def _example(x: Traced, number: int) -> Any:
    if x.is_constant:
        return x.value.copy() if x.is_array else x.value[()]
    example = np.full((1,) * x.ndim, number).astype(x.dtype)
    return example if x.is_array else example.item() if x.typing is Typing.PYTHON else example[()]
