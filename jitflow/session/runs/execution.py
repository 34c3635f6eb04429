"""One run of a plan, from users' values to results."""

from __future__ import annotations

import math
import numbers
from collections.abc import Awaitable, Sequence
from time import monotonic
from typing import Any

from jitflow import errors
from jitflow.convert import to_array
from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.ops.static import compatible, shape_text
from jitflow.passes.prune import Places
from jitflow.sched.driver import Run
from jitflow.sched.executable import Executable
from jitflow.sched.pacing import Pacing, let_others_run
from jitflow.sched.recording import RECORDER
from jitflow.sched.stepper import SHUFFLE_SEED, Stepper
from jitflow.session.devices.partitions import Task, partitions_of
from jitflow.session.runs import gpu_arrays
from jitflow.session.runs.planner import Planned, Planner
from jitflow.session.tiers.plan import Plan, select

Begun = list[Any] | Stepper | None  # the results, or the run to go on with, or None if the values were not taken


def begin(executable: Any, values: Sequence[Any]) -> Begun:
    """Try the fast path."""
    if SHUFFLE_SEED.get() is not None:
        return None
    recorder = RECORDER.get()
    taken = executable.enter_traced(recorder.room(), *values) if recorder else executable.enter(*values)
    if type(taken) is not list:
        return Stepper(executable, values, taken) if taken else None
    if recorder:
        recorder.add(executable.recording(taken.pop()))
    return taken


def begin_converted(plan: Plan, values: Sequence[Any]) -> Begun:
    """Try the fast path with values that need converting, or whose shapes are known but not the last ones used."""
    begun = begin(plan.fast_path, values)
    if begun is not None or not plan.final_by_shapes or any(map(gpu_arrays.is_on_gpu, values)):
        return begun
    arrays = feed_arrays(plan, values)
    executable = plan.final_by_shapes.get(tuple([array.shape for array in arrays]), plan.fast_path)
    return begin(executable, arrays)


def begin_on_loop(plan: Plan, values: Sequence[Any]) -> Begun:
    """Do what `begin_converted` does, but begin no heavy run in an exhausted turn of the event loop."""
    if not Pacing.is_turn_exhausted:
        return begin_converted(plan, values)
    weight = plan.unfused.weight
    started, begun = monotonic(), None if weight.is_heavy else begin_converted(plan, values)
    if begun is not None:
        weight.note(monotonic() - started)
    return begun


def finish(
    planner: Planner,
    run: Run,
    planned: Planned,
    values: Sequence[Any],
    begun: Stepper | None = None,
    gpu_fetches: Places = (),
) -> Awaitable[list[Any]]:
    """Take the slow path for whatever the fast path left to do, and release the run."""
    if begun:
        return run.results(begun)
    if gpu_fetches or any(map(gpu_arrays.is_on_gpu, values)):
        return gpu_arrays.finish(_run_from_start, planner, run, planned, values, gpu_fetches)
    return _run_from_start(planner, run, planned, values)


async def _run_from_start(planner: Planner, run: Run, planned: Planned, values: Sequence[Any]) -> list[Any]:
    with run:
        _, plan = await run.wait_for(planned, "its plan")
        weight = plan.unfused.weight
        if is_in_line := Pacing.is_turn_exhausted and weight.is_heavy:
            await run.wait_in_line(weight.seconds)
        started, begun = monotonic(), begin_converted(plan, values) if is_in_line else None
        if begun is None:
            executable, arrays = await prepare(planner, run, planned, values)
            started, begun = monotonic(), begin(executable, arrays)
            begun = Stepper(executable, arrays) if begun is None else begun
            del executable  # a traceback must not hold it
        if isinstance(begun, Stepper):
            run.begin(begun)
        weight.note(monotonic() - started)
        if isinstance(begun, Stepper):
            with plan.showing_progress(run.executable):
                return await run.results()
    if not is_in_line and monotonic() > Pacing.next_yield:
        await let_others_run()
    return begun


async def prepare(
    planner: Planner, run: Run, planned: Planned, values: Sequence[Any], *, warming_up: bool = False
) -> tuple[Executable, list[Array]]:
    base, plan = await run.wait_for(planned, "its plan")
    arrays = feed_arrays(plan, values)
    if not plan.is_initialised:
        plan.is_initialised = await planner.initialiser.ensure(run, base, may_call_users=not warming_up)
    if warming_up and (partitions := partitions_of(plan)):
        await run.supervise(partitions.perform(Task.COMPILE, arrays), "its code to be compiled")
    run.expected_seconds = plan.estimate_first_run(arrays)
    return await select(run, plan, tuple([array.shape for array in arrays]), insist=warming_up), arrays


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


def checked_seconds(seconds: Any, name: str) -> float:
    if not isinstance(seconds, numbers.Real) or math.isnan(seconds):
        raise errors.InvalidArgumentError(f"{name} must be a number of seconds, not {seconds!r}")
    return float(seconds)


def checked_timeout(timeout: Any) -> float | None:
    return None if timeout is None else checked_seconds(timeout, "timeout")


def checked_count(count: Any, name: str, least: int) -> int:
    if not isinstance(count, numbers.Integral) or count < least:
        raise errors.InvalidArgumentError(f"{name} must be a whole number of at least {least}, not {count!r}")
    return int(count)
