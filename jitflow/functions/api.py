"""`@jf.function`."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from jitflow.build.core import Symbol
from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.errors import InvalidArgumentError
from jitflow.functions import running
from jitflow.functions.conversion import Style
from jitflow.functions.running import Batching, Options
from jitflow.functions.state.heap import fields_of
from jitflow.functions.tracebacks import as_pythons
from jitflow.functions.versions import Settings, Version, Versions
from jitflow.graph.devices import parse_device
from jitflow.session.api.session import check_settings
from jitflow.session.diagnostics.trace import Trace, checked_trace
from jitflow.session.runs.execution import checked_count, checked_seconds, checked_timeout

if TYPE_CHECKING:
    from jitflow.build.graph import Graph
    from jitflow.formats.files import PathLike
    from jitflow.functions.control.interpreter import Interpreter
    from jitflow.session.diagnostics.explanation import Explanation

_NEVER_TENSORS = frozenset([np.ndarray, int, float, bool, str, type(None), np.float32, np.float64, np.int64])
_NO_OPTIONS = Options()


def _read_nothing(args: Any, kwargs: Any) -> None:
    return None


class Function:
    """What `@jf.function` gives. It is called, awaited or iterated as the plain function, `__wrapped__`, is."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        for name in ("__code__", "__defaults__", "__kwdefaults__") if inspect.isfunction(function) else ():
            setattr(self, name, getattr(function, name))  # with these, `inspect.iscoroutinefunction` and the like work
        self._style = style_of(function)
        self._versions, self._options = Versions(function, self._style, settings), _NO_OPTIONS
        self._last: tuple[Any, Any, Any] = _read_nothing, None, None  # the guards, call and version of the last call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # The usual case is written out here, since every call in between would show in the time of a small function.
        read, call, version = self._last
        if (values := read(args, kwargs)) is None:
            return self._call(args, kwargs)
        try:
            return call(*values)
        except Exception as error:
            raise as_pythons(error, version.sites) from error.__cause__

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (kwargs or not _NEVER_TENSORS.issuperset(map(type, args))) and (graph := _graph_among([args, kwargs])):
            from jitflow.functions.embedding import build

            return build(graph, self.__wrapped__, self._style, args, kwargs)
        if self._style is Style.COROUTINE or self._options.batching:
            return self._call_async(args, kwargs)
        if self._style is Style.PLAIN:
            return self.call_sync(*args, **kwargs)
        if self._style is Style.GENERATOR:
            return self._generate(args, kwargs)
        return _Stream(self._generate_async(args, kwargs))

    def call_sync(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the result with no `await`, or a plain generator for an async one. Ops run on a private event loop."""
        if self._style in (Style.GENERATOR, Style.ASYNC_GENERATOR):
            return self._generate(args, kwargs)
        if (found := running.find(self._versions, args, kwargs)) is None:
            result = self.__wrapped__(*args, **kwargs)
            return self._versions.all[0].session._runner.block_on(lambda: result) if self._is_async else result
        version, values = found
        if version.is_simple and not self._is_async and self._options is _NO_OPTIONS:
            self._last = version.read, version.callable.call_sync, version
        return running.call_sync(version, values, self._options)

    @property
    def _is_async(self) -> bool:
        return self._style in (Style.COROUTINE, Style.ASYNC_GENERATOR)

    async def _call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found = self._versions.find(args, kwargs)
        if found and found[0].is_simple and self._options is _NO_OPTIONS:
            try:
                return await found[0].callable(*found[1])
            except Exception as error:
                raise as_pythons(error, found[0].sites) from error.__cause__
        if (found := await running.find_async(self._versions, args, kwargs)) is None:
            result = self.__wrapped__(*args, **kwargs)
            return await asyncio.wait_for(result, self._options.timeout) if self._is_async else result
        return await running.call_async(*found, self._options)

    def _generate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Generator[Any, None, None]:
        found = running.find(self._versions, args, kwargs)
        if found and not found[0].writes_arguments:
            yield from running.stream_sync(running.stream(*found, self._options), found[0])
        elif self._is_async:
            yield from running.stream_sync(self.__wrapped__(*args, **kwargs), self._versions.all[0])
        else:
            yield from self.__wrapped__(*args, **kwargs)

    async def _generate_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AsyncGenerator[Any, None]:
        found = await running.find_async(self._versions, args, kwargs)
        is_converted = found and not found[0].writes_arguments  # the caller would see each write at the next item
        items = running.stream(*found, self._options) if found and is_converted else self.__wrapped__(*args, **kwargs)
        async with aclosing(items):
            async for item in items:
                yield item

    def warm_up(self, /, *args: Any, **kwargs: Any) -> Awaitable[None]:
        """Convert and compile for such arguments, and run nothing. Await it, or just call it if no event loop runs."""
        if asyncio._get_running_loop():
            return self._warm_up(args, kwargs)
        if found := running.find(self._versions, args, kwargs):
            found[0].session._runner.block_on(lambda: self._warm_up(args, kwargs))
        return _Done()

    async def _warm_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if found := await running.find_async(self._versions, args, kwargs):
            await self._options.callable_of(found[0]).warm_up(*found[0].begin(found[1])[0])

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Describe the plan for such arguments as `Session.explain` does, with the source line of each node."""
        version, feeds = self._prepared(args, kwargs)
        return version.session.explain(
            version.fetches, dict(zip(version.feeds, feeds, strict=True)), targets=version.targets
        )

    async def check_batching(self, /, *args: Any, **kwargs: Any) -> None:
        """Raise InvalidArgumentError, naming what prevents it, unless calls like this one can be batched."""
        version, feeds = await asyncio.to_thread(self._prepared, args, kwargs)
        with running.ErrorsOf(version):
            await (self._options.batching or Batching(2, 0, 1)).callable_of(version).check_batching(*feeds)

    def _prepared(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Version, Any]:
        if (found := running.find(self._versions, args, kwargs)) is None:
            raise InvalidArgumentError(
                "such a call is run by Python: its arrays overlap, or it needs yet another version"
            )
        return found[0], found[0].begin(found[1])[0]

    def with_options(self, timeout: float | None = None, trace: Trace | None = None) -> Self:
        """Return a copy whose calls have these options. It shares this one's versions, and its queue if batched."""
        return self._with(self._options._replace(timeout=checked_timeout(timeout), trace=checked_trace(trace)))

    def batched(self, max_batch_size: int, max_delay: float, max_queue: int = 1024) -> Self:
        """Return a copy that joins concurrent calls along axis 0, as `GraphCallable.batched` does. It is awaited."""
        if self._style not in (Style.PLAIN, Style.COROUTINE):
            raise InvalidArgumentError("a generator cannot be batched")
        counts = checked_count(max_batch_size, "max_batch_size", 1), checked_count(max_queue, "max_queue", 1)
        return self._with(
            self._options._replace(batching=Batching(counts[0], checked_seconds(max_delay, "max_delay"), counts[1]))
        )

    def _with(self, options: Options) -> Self:
        clone = copy.copy(self)
        clone._options, clone._last = options, (_read_nothing, None, None)
        return clone

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else BoundFunction(self, instance)

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> str:
        """Pickle it by name, as a plain function is."""
        return str(vars(self)["__qualname__"])

    def _convert_call(self, interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
        if self._options.timeout is not None:
            raise ConversionError("a timeout applies only to the outermost function; call this one inside a @jf.op")
        return interpreter.call(interpreter.captures.attribute(self, "__wrapped__"), *args, **kwargs)

    async def _save_model(self, path: PathLike, inputs: Mapping[str, Any], *bound: Any) -> None:
        from jitflow.functions.exporting import export

        await export(functools.partial(self.__wrapped__, *bound), self._style, path, inputs)

    def __repr__(self) -> str:
        return f"<jf.function {getattr(self, '__qualname__', self.__wrapped__)}>"


class BoundFunction:
    """A function that is bound to its first argument, as a method is to its instance."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, function: Function, instance: Any) -> None:
        self.__func__, self.__self__ = function, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__func__, name)
        if name in ("with_options", "batched"):
            return lambda *args, **kwargs: BoundFunction(found(*args, **kwargs), self.__self__)
        if name == "__wrapped__":
            return found.__get__(self.__self__) if self.__func__._versions.settings.has_python else self.__call__
        if name == "_save_model":
            return lambda path, inputs: found(path, inputs, self.__self__)
        if name == "_convert_call":
            return lambda interpreter, *args, **kwargs: found(interpreter, self.__self__, *args, **kwargs)
        is_bound = name in ("call_sync", "warm_up", "explain", "check_batching")
        return functools.partial(found, self.__self__) if is_bound else found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundFunction) and self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((id(self.__func__), id(self.__self__)))


class _Stream(AsyncGenerator[Any, None]):
    """An async generator that is also a context manager, which closes it."""

    def __init__(self, items: AsyncGenerator[Any, None]) -> None:
        self._items = items

    def asend(self, value: None) -> Any:
        return self._items.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._items.athrow(*error)

    def aclose(self) -> Any:
        return self._items.aclose()  # the inherited one fails on a generator that has ended

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._items.aclose()


class _Done(Coroutine[Any, Any, None]):
    """Work that is over. Unlike a real coroutine, it need not be awaited."""

    def send(self, value: Any) -> Any:
        raise StopIteration

    def throw(self, *error: Any) -> Any:
        return super().throw(*error)

    def close(self) -> None:
        """Do nothing, since there is nothing left to stop."""

    def __await__(self) -> Generator[Any, Any, None]:
        yield from ()


def style_of(function: Any) -> Style:
    if isinstance(function, Function | BoundFunction):
        return function._style
    for candidate in (function, type(function).__call__, inspect.unwrap(function)):
        if inspect.iscoroutinefunction(candidate):
            return Style.COROUTINE
        if inspect.isasyncgenfunction(candidate):
            return Style.ASYNC_GENERATOR
        if inspect.isgeneratorfunction(candidate):
            return Style.GENERATOR
    return Style.PLAIN


def _graph_among(values: list[Any]) -> Graph | None:
    """Return the graph of the first tensor or variable in a nest."""
    seen = set()
    for value in values:
        if isinstance(value, Symbol):
            return value.graph
        if type(value) not in _NEVER_TENSORS and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, list | tuple | dict):
                values += value.values() if isinstance(value, dict) else value
            elif hasattr(type(value), "__dataclass_fields__"):
                values += fields_of(value).values()
    return None


@overload
def function(
    function: Callable[..., Any], /, *, jit: str = "auto", threads: int | None = None, device: str | None = None
) -> Function: ...
@overload
def function(
    *, jit: str = "auto", threads: int | None = None, device: str | None = None
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    function: Callable[..., Any] | None = None,
    /,
    *,
    jit: str = "auto",
    threads: int | None = None,
    device: str | None = None,
) -> Any:
    """Compile a Python function. It gives what its own Python gives on NumPy arrays, or an error that names the line.

    A `def` is called, an `async def` is awaited, and either with `yield` is iterated. Called on tensors, it builds
    itself into their graph. `jit` and `threads` are as for a `Session`, and `device` is where its nodes are placed.
    """
    check_settings(jit, threads)
    if device is not None:
        parse_device(device)
    if function is None:
        return lambda plain: _decorated(plain, Settings(jit, threads, device))
    return _decorated(function, Settings(jit, threads, device))


def _decorated(function: Any, settings: Settings) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorated(function.__func__, settings))
    if not callable(function) or isinstance(function, type):
        raise InvalidArgumentError(f"jf.function takes a function, not {function!r:.60}")
    return Function(function, settings)
