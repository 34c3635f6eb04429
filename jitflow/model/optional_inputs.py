"""A callable for a signature some of whose inputs have defaults."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, Self

from jitflow.errors import InvalidArgumentError
from jitflow.formats.model_files import Signature
from jitflow.session.api.callable import GraphCallable
from jitflow.session.diagnostics.trace import Trace

_Keys = tuple[str, ...]


class CallableWithDefaults(GraphCallable):
    """Hands each call to the plain callable that feeds just the inputs which that call has values for.

    A `PlaceholderWithDefault` may compute its default from variables or other inputs, so it needs a plan of its own.
    """

    def __init__(self, signature: Signature, optional: Collection[str], make: Callable[[_Keys], GraphCallable]) -> None:
        feeding, keys = cache(make), tuple(signature.inputs)
        vars(self).update(vars(feeding(keys)))  # it is described as the callable that takes all the inputs is
        self._signature, self._optional, self._feeding = signature, optional, feeding
        self._made: dict[_Keys, GraphCallable] = {keys: feeding(keys)}

    async def __call__(self, /, *values: Any, **named: Any) -> Any:
        keys, values = self._completed(values, named)
        return await (self._made.get(keys) or await self._make(keys))(*values)

    def call_sync(self, /, *values: Any, **named: Any) -> Any:
        keys, values = self._completed(values, named)
        return (self._made.get(keys) or self._made.setdefault(keys, self._feeding(keys))).call_sync(*values)

    async def warm_up(self, /, *values: Any, **named: Any) -> None:
        keys, values = self._completed(values, named)
        await (await self._make(keys)).warm_up(*values)

    def with_options(self, timeout: float | None = None, trace: Trace | None = None) -> Self:
        return self._derived(lambda plain: plain.with_options(timeout, trace))

    def batched(self, *arguments: Any, **options: Any) -> Self:
        return self._derived(lambda plain: plain.batched(*arguments, **options))

    def _derived(self, derive: Callable[[GraphCallable], GraphCallable]) -> Self:
        feeding = self._feeding
        return type(self)(self._signature, self._optional, lambda keys: derive(feeding(keys)))

    async def _make(self, keys: _Keys) -> GraphCallable:
        return self._made.setdefault(keys, await asyncio.to_thread(self._feeding, keys))

    def _completed(self, values: Sequence[Any], named: dict[str, Any]) -> tuple[_Keys, tuple[Any, ...]]:
        """Return a call's values with the keys that they are for.

        Values by position go to the inputs in order. If there are too few, the last optional ones are left out.
        """
        inputs = self._signature.inputs
        free = [key for key in inputs if key not in named]
        spare = [key for key in reversed(free) if key in self._optional][: max(len(free) - len(values), 0)]
        if len(free) - len(spare) != len(values) or not named.keys() <= inputs.keys():
            given = f"{len(values)} by position" + (f" and {list(named)} by keyword" if named else "")
            wanted = f"{list(inputs)}, of which {[key for key in inputs if key in self._optional]} are optional"
            raise InvalidArgumentError(f"the callable takes the inputs {wanted}, but was given {given}")
        fed = named | dict(zip([key for key in free if key not in spare], values, strict=True))
        fed |= self._signature.defaults_besides(inputs[key] for key in fed)
        keys = tuple([key for key in inputs if key in fed])
        return keys, tuple([fed[key] for key in keys])
