"""Says what a run's async kernels are waiting for."""

from __future__ import annotations

import asyncio
import itertools
import os
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from jitflow import errors
from jitflow.graph.effects import resource_of
from jitflow.ops.flow.collective_rendezvous import RENDEZVOUS_OP
from jitflow.ops.flow.emit import EMIT
from jitflow.ops.flow.transfers import RECEIVES, RUN_PARTITIONS, SENDS
from jitflow.sched.limits import Limit
from jitflow.sched.stepper import Request
from jitflow.sched.user_kernel import UserKernel

_MOST_SHOWN = 8
_NOT_USERS = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (errors, asyncio))


def describe_waits(tasks: Mapping[asyncio.Task[Any], Request | None], *, in_full: bool) -> dict[Request, str]:
    """Return what each task waits for. Users' files are named only `in_full`, as a client may see an error."""
    kernels = ((task, request) for task, request in tasks.items() if request)
    shown = itertools.islice(kernels, None if in_full else _MOST_SHOWN)
    return {request: _reason(task, request, in_full) for task, request in shown}


def _reason(task: asyncio.Task[Any], request: Request, in_full: bool) -> str:
    node = request.kernel.node
    if request.kernel.begins_step:
        return "a save, a restore or an assignment"
    if node.op == EMIT:
        return "the stream's reader"
    if node.op in SENDS + RECEIVES:
        return node.attrs["peer"]
    if node.op == RENDEZVOUS_OP:
        return node.attrs["participant"].awaited
    if node.op == RUN_PARTITIONS:
        return "its partitions"
    if not isinstance(request.kernel, UserKernel):
        return f"'{resource_of(node.inputs[0]).node.name}'" if node.inputs else "its kernel"
    frames = list(_frames(task.get_coro()))
    if any(frame.f_code is Limit.acquire.__code__ for frame in frames):
        return "a place within the op's max_concurrency"
    users = [frame for frame in frames if not frame.f_code.co_filename.startswith(_NOT_USERS)]
    place = f", at {users[-1].f_code.co_filename}:{users[-1].f_lineno}" if users and in_full else ""
    return f"its function to return{place}"


def _frames(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
