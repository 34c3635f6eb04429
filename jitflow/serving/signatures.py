"""The signatures of a served model or function: what each takes and gives, and how it is called."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from contextlib import aclosing
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.convert import to_array
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.model import Model
from jitflow.serving.config import Batching
from jitflow.serving.dispatching import Dispatcher
from jitflow.session.api.callable import TensorSpec

DEFAULT_SIGNATURE = "serving_default"
PREDICT, CLASSIFY, REGRESS = (f"tensorflow/serving/{verb}" for verb in ("predict", "classify", "regress"))

Inputs = Mapping[str, Any]
Outputs = dict[str, Array]


class ServedSignature:
    """A function's inputs have no specs, and its outputs are not known before it has run."""

    inputs: Mapping[str, TensorSpec | None]
    outputs: Mapping[str, TensorSpec]
    required: frozenset[str]
    method_name = PREDICT
    call: Callable[[Inputs], Awaitable[Outputs]]

    def check_keys(self, keys: Collection[str]) -> None:
        if unknown := [key for key in keys if key not in self.inputs]:
            raise InvalidArgumentError(f"there is no input {unknown[0]!r}; the inputs are {', '.join(self.inputs)}")
        if missing := self.required.difference(keys):
            raise InvalidArgumentError(f"these inputs are missing: {', '.join(sorted(missing))}")

    def example(self) -> dict[str, Array] | None:
        """Return the smallest inputs of the declared shapes, or None if a rank or a dtype is not declared."""
        examples = {}
        for key, spec in self.inputs.items():
            if key in self.required:
                if spec is None or spec.shape is None:
                    return None
                shape = [1 if size is None else size for size in spec.shape]
                examples[key] = np.full(shape, 0 if spec.dtype.itemsize else b"", spec.dtype)
        return examples

    async def warm_up(self, inputs: Inputs) -> None:
        """Compile for such inputs, and run nothing."""

    async def stream(self, inputs: Inputs) -> AsyncGenerator[Outputs]:
        yield await self.call(inputs)


class ModelSignature(ServedSignature):
    def __init__(self, model: Model, name: str | None, batching: Batching | None) -> None:
        """Plan a signature, which takes time. A model that has none is served by its likely inputs and outputs."""
        stored = model._stored.signature(name)
        if name is None:
            function = model.session.make_callable(dict(stored.outputs), dict(stored.inputs))
        else:
            function = model.signatures[name]
        assert isinstance(function.inputs, dict)
        self.inputs, self.outputs = function.inputs, function.outputs
        self.required = frozenset(self.inputs) - (model._stored.optional_keys(stored) if name else set())
        self.method_name = stored.method_name or PREDICT
        self._function, self._dispatcher = function, batching and Dispatcher(function, batching)
        self.call = self._dispatcher or (lambda inputs: function(**inputs))

    async def warm_up(self, inputs: Inputs) -> None:
        await (self._dispatcher.warm_up(inputs) if self._dispatcher else self._function.warm_up(**inputs))


class FunctionSignature(ServedSignature):
    def __init__(self, function: Any) -> None:
        self._function, python = function, inspect.unwrap(function)
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        parameters = [each for each in inspect.signature(function).parameters.values() if each.kind in kinds]
        self.inputs, self.outputs = dict.fromkeys(each.name for each in parameters), {}
        self.required = frozenset(each.name for each in parameters if each.default is each.empty)
        self._is_async = inspect.iscoroutinefunction(python) or inspect.isasyncgenfunction(python)
        self._yields = inspect.isgeneratorfunction(python) or inspect.isasyncgenfunction(python)
        self.call = self._call

    async def _call(self, inputs: Inputs) -> Outputs:
        if self._yields:
            raise InvalidArgumentError("this function yields its results; post to :stream")
        if self._is_async:
            return _named(await self._function(**inputs))
        return _named(await asyncio.to_thread(self._function, **inputs))

    async def stream(self, inputs: Inputs) -> AsyncGenerator[Outputs]:
        if not self._yields:
            yield await self.call(inputs)
        elif self._is_async:
            async with aclosing(self._function(**inputs)) as items:
                async for item in items:
                    yield _named(item)
        else:
            items, end = self._function(**inputs), object()
            while (item := await asyncio.to_thread(next, items, end)) is not end:
                yield _named(item)


def _named(result: Any) -> Outputs:
    """Return a function's result as named arrays. Unnamed ones are numbered, as TensorFlow numbers them."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if not isinstance(result, Mapping):
        result = {f"output_{n}": each for n, each in enumerate(result if isinstance(result, tuple) else [result])}
    arrays = {str(key): np.asarray(value) for key, value in result.items()}
    return {key: to_array(x, dtypes.string) if x.dtype.kind in "OSUT" else x for key, x in arrays.items()}
