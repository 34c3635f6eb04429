"""Calls of a version, in each of the ways that a function is used."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any, NamedTuple

from jitflow.errors import InvalidArgumentError
from jitflow.functions.effects.lending import lending
from jitflow.functions.tracebacks import as_pythons
from jitflow.functions.versions import Version, Versions
from jitflow.session.api.callable import GraphCallable
from jitflow.session.api.stream import Stream
from jitflow.session.diagnostics.trace import RecordingInto, Trace

Found = tuple[Version, Sequence[Any]] | None


class Batching:
    """The settings of `batched`, and the callable of each version that has them."""

    def __init__(self, *settings: Any) -> None:
        self._settings = settings
        self._callables: weakref.WeakKeyDictionary[Version, GraphCallable] = weakref.WeakKeyDictionary()

    def callable_of(self, version: Version) -> GraphCallable:
        if version not in self._callables:
            made: Any = version.callable.batched(*self._settings)
            made._batcher.share_by_identity(version.captured_feeds)
            self._callables.setdefault(version, made)
        return self._callables[version]


class Options(NamedTuple):
    timeout: float | None = None
    trace: Trace | None = None
    batching: Batching | None = None

    def callable_of(self, version: Version) -> GraphCallable:
        plain = self.batching.callable_of(version) if self.batching else version.callable
        return plain if self.timeout is None and self.trace is None else plain.with_options(self.timeout, self.trace)


def _runnable(found: Found, versions: Versions) -> Found:
    if found and found[0].can_run(found[1]):
        return found
    if not versions.settings.has_python:
        raise InvalidArgumentError("the function changes an array that overlaps another of its arrays; pass a copy")
    return None


def find(versions: Versions, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Found:
    """Return the version for a call and what it reads, or None if the call is left to Python."""
    return _runnable(versions.find(args, kwargs) or versions.find_or_make(args, kwargs), versions)


async def find_async(versions: Versions, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Found:
    return _runnable(
        versions.find(args, kwargs) or await asyncio.to_thread(versions.find_or_make, args, kwargs), versions
    )


class ErrorsOf(NamedTuple):
    """A context manager that raises errors as Python would. One from `contextlib` would put the old traceback back."""

    version: Version

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):
            raise as_pythons(error, self.version.sites) from error.__cause__


def call_sync(version: Version, values: Sequence[Any], options: Options) -> Any:
    feeds, state = version.begin(values)
    try:
        with ErrorsOf(version), lending(state) if state and version.borrows_generators else contextlib.nullcontext():
            results = options.callable_of(version).call_sync(*feeds)
        return version.finish(results, values)
    finally:
        if state:
            if state.clean_ups:
                version.session._runner.block_on(state.close)
            state.clear()


async def call_async(version: Version, values: Sequence[Any], options: Options) -> Any:
    feeds, state = version.begin(values)
    try:
        with ErrorsOf(version):
            results = await options.callable_of(version)(*feeds)
        return version.finish(results, values)
    finally:
        if state:
            await state.close()
            state.clear()


async def stream(version: Version, values: Sequence[Any], options: Options) -> AsyncGenerator[Any, None]:
    feeds, state = version.begin(values)
    made = version.callable

    def unpack(arrays: list[Any]) -> Any:
        return version.unpack_yielded[arrays[-1]](arrays)

    try:
        async with contextlib.AsyncExitStack() as stack:
            with ErrorsOf(version), RecordingInto(options.trace) if options.trace else contextlib.nullcontext():
                items = Stream(made._planner, made._planned, feeds, unpack, made._arrange, options.timeout, 0)
                await stack.enter_async_context(items)
            while True:
                with ErrorsOf(version):
                    item = await anext(items, items)
                    results = await items.result() if item is items else None
                if item is items:
                    break
                yield item
        version.finish(results, values)
    finally:
        if state:
            await state.close()
            state.clear()


def stream_sync(items: AsyncGenerator[Any, None], version: Version) -> Generator[Any, None, None]:
    """Iterate on the private event loop of the version's session."""
    block_on = version.session._runner.block_on
    try:
        while (item := block_on(lambda: anext(items, items))) is not items:
            yield item
    finally:
        block_on(items.aclose)
