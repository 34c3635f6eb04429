"""One run of a plan, from users' values to results."""

from __future__ import annotations

import asyncio
import math
import numbers
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from jitflow import errors
from jitflow.convert import to_array
from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.ops.static import compatible, shape_text
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.driver import Run
from jitflow.sched.executable import Executable
from jitflow.sched.stepper import SHUFFLE_SEED, Stepper
from jitflow.session.plan import Plan
from jitflow.session.planner import Planner

_SECONDS_BETWEEN_YIELDS = 0.002


class Pacing:
    """A run that finishes inline never lets the event loop turn, so one yields every so often."""

    next_yield = 0.0


async def let_others_run() -> None:
    await asyncio.sleep(0)
    Pacing.next_yield = time.monotonic() + _SECONDS_BETWEEN_YIELDS


def begin(executable: Any, values: Sequence[Any]) -> list[Any] | Stepper | None:
    """Try the quick way in: the results, or the run to go on with, or None if it did not take these values."""
    taken = executable.enter(*values) if SHUFFLE_SEED.get() is None else 0
    if type(taken) is list:
        return taken
    return Stepper(executable, values, taken) if taken else None


def begin_converted(plan: Plan, values: Sequence[Any]) -> list[Any] | Stepper | None:
    """Like `begin`, for values such as Python's numbers, which only need converting."""
    quick = plan.quick
    if not isinstance(quick, Executable):
        return None
    begun = begin(quick, values)
    return begin(quick, feed_arrays(plan, values)) if begun is None else begun


async def finish(
    planner: Planner,
    planned: Future[tuple[BaseGraph, Plan]],
    values: Sequence[Any],
    begun: Stepper | None,
    timeout: float | None,
) -> list[Any]:
    """Whatever the quick way in left to do."""
    runner = planner.tiering.runner
    run = runner.admit(timeout)
    try:
        if begun is None:
            executable, arrays = await prepare(planner, run, planned, values)
            started = begin(executable, arrays)
            if isinstance(started, list):
                return started
            begun = started or Stepper(executable, arrays)
        return await run.complete(begun)
    except errors.FailedPreconditionError as error:
        for variable, failure in planner.initialiser.failures.items():
            if f"'{variable}'" in error.message:
                raise errors.FailedPreconditionError(
                    f"{error}. Its initialiser failed: {failure}", error.node
                ) from None
        raise
    finally:
        runner.dismiss(run)


async def prepare(
    planner: Planner, run: Run, planned: Future[tuple[BaseGraph, Plan]], values: Sequence[Any], *, insist: bool = False
) -> tuple[Executable, list[Array]]:
    base, plan = await run.wait_for(planned, "its plan")
    arrays = feed_arrays(plan, values)
    if not plan.is_initialised:
        await run.wait_for(planner.initialiser.start(base), "the variables' initial values")
        plan.is_initialised = True
    shapes = tuple([array.shape for array in arrays])
    while isinstance(chosen := plan.select(shapes, insist=insist), Future):
        await run.wait_for(chosen, "its code to be compiled")
    return chosen, arrays


def feed_arrays(plan: Plan, values: Sequence[Any]) -> list[Array]:
    return [_feed_array(node, value) for node, value in zip(plan.unfused.feeds, values, strict=True)]


def _feed_array(feed: Node, value: Any) -> Array:
    declared = feed.attrs["shape"].dims
    try:
        array = to_array(value, feed.attrs["T"])
        if declared != array.shape and not compatible(declared, array.shape):
            message = f"it takes shape {shape_text(declared)}, but the value has shape {shape_text(array.shape)}"
            raise errors.InvalidArgumentError(message)
    except errors.InvalidArgumentError as error:
        name = feed.attrs["_tensor"]
        raise errors.InvalidArgumentError(f"cannot feed '{name}': {error}", name.rpartition(":")[0]) from None
    return array


def checked_timeout(timeout: Any) -> float | None:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and not math.isnan(timeout)):
        raise errors.InvalidArgumentError(f"timeout must be a number of seconds or None, not {timeout!r}")
    return None if timeout is None else float(timeout)
