"""The op through which a loop hands values to `Session.stream`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from jitflow.dtypes import Array
from jitflow.ops.definition import op

EMIT = "_Emit"

# Plans are shared, so each run brings its own reader.
READER: ContextVar[Callable[[list[Array]], Awaitable[None]]] = ContextVar("jitflow_stream_reader")


@op(EMIT, "values: *T ->", stateful=True)
async def emit(values: list[Array]) -> None:
    await READER.get()(values)
