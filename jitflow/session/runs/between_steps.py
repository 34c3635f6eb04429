"""Holds a session's runs between two steps, on all its devices, so that its state can be read or set as a whole."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic

from jitflow.errors import FailedPreconditionError
from jitflow.graph.devices import is_remote
from jitflow.graph.effects import is_seeded_draw, updates_state
from jitflow.graph.graph import DataflowGraph
from jitflow.ops.definition import OpDef
from jitflow.ops.environment import Environment
from jitflow.ops.flow.steps import IN_PLAIN_STEP, LAST_LEVEL
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run
from jitflow.sched.step_lock import PATIENCE_SECONDS, StepLock
from jitflow.session.devices.device_variables import run_once
from jitflow.session.tiers.tiering import Tiering

_POLL_SECONDS = 0.001
_WAIT = "the runs that update variables"


@asynccontextmanager
async def between_steps(run: Run, tiering: Tiering, base: BaseGraph) -> AsyncIterator[None]:
    """Enter when no run is halfway through a step, and let none begin one until the block ends.

    Steps cover variables, mutable tables, seeded random streams, and the queue elements that they use.
    Every run that updates state waits for the block, so it should await nothing but other devices.
    """
    lock, patience = StepLock.of(tiering.resources), 4 * PATIENCE_SECONDS
    deadline = monotonic() + patience
    while lock.callers_depth() == IN_PLAIN_STEP:  # the op may only have started this task, and not be waiting for it
        if monotonic() > deadline:
            raise FailedPreconditionError(
                "an op cannot save or restore between two updates of one step; "
                "build it after all of them, with jf.control_dependencies"
            )
        await _sleep(run, tiering, _POLL_SECONDS)
    workers = _workers_with_state(base) if tiering.cluster else set()
    while True:
        await lock.acquire(partial(_sleep, run, tiering), lock.callers_depth())
        try:
            async with _holding_workers(run, tiering, workers, patience) as are_held:
                if are_held:
                    yield
                    return
        finally:
            lock.release()
        patience *= 2  # a step on one device may have been waiting for one that was held on another


@asynccontextmanager
async def as_one_update(run: Run, tiering: Tiering) -> AsyncIterator[None]:
    """Keep saves out of the block, and this process's steps too, unless one lasts: it may be waiting for the block."""
    lock = StepLock.of(tiering.resources)
    patience = 0 if lock.callers_depth() == IN_PLAIN_STEP else PATIENCE_SECONDS
    while not await lock.try_to_acquire(partial(_sleep, run, tiering), LAST_LEVEL, patience, by_force=True):
        pass
    try:
        yield
    finally:
        lock.release()


def _workers_with_state(base: BaseGraph) -> set[str]:
    nodes = base.graph.nodes
    devices = {base.device_of(node) for node in nodes if node._definition and node._definition.source}
    devices |= {node._assigned_device for node in nodes if updates_state(node) or is_seeded_draw(node)}
    return set(filter(is_remote, devices))


async def _sleep(run: Run, tiering: Tiering, seconds: float) -> None:
    """Sleep, or raise if the run is stopped. A run whose event loop was closed under it will never end its step."""
    for other in tiering.runner.runs:
        if other.loop.is_closed():
            other.release()
    await run.supervise(asyncio.sleep(seconds), _WAIT)


@asynccontextmanager
async def _holding_workers(
    run: Run, tiering: Tiering, devices: Collection[str], patience: float
) -> AsyncIterator[bool]:
    """Yield whether the workers' step locks were all had in time. One run holds them, until it is cancelled."""
    if not devices:
        yield True
        return
    context, deadline = run.context, monotonic() + patience
    tasks = [
        asyncio.Task(run_once(tiering, _on_each(devices, definition), []), context=context.copy())
        for definition in (_HOLD, _AWAIT_HOLD)
    ]
    try:
        while not any(task.done() for task in tasks) and monotonic() < deadline:
            await _sleep(run, tiering, _POLL_SECONDS)
        for task in tasks:
            if task.done():
                task.result()
        yield tasks[1].done()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _on_each(devices: Collection[str], definition: OpDef) -> DataflowGraph:
    graph = DataflowGraph()
    graph._custom_ops[definition.name] = definition
    for device in sorted(devices):
        graph.add_node(definition.name, [])._assigned_device = device
    return graph


async def _hold(*, env: Environment) -> None:
    lock = StepLock.of(env.resources)
    await lock.acquire(asyncio.sleep)
    try:
        await asyncio.Event().wait()
    finally:
        lock.release()


async def _await_hold(*, env: Environment) -> None:
    while not StepLock.of(env.resources).is_held:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)


_HOLD = OpDef("_HoldSteps", "->", "", _hold, stateful=True)
_AWAIT_HOLD = OpDef("_AwaitHeldSteps", "->", "", _await_hold, stateful=True)
