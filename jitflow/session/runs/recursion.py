"""Calls that could not be inlined. Each is a run of its own, inside the async kernel of the node that makes it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

import numpy as np

from jitflow.errors import ResourceExhaustedError, UnavailableError
from jitflow.graph.spec import attr_key
from jitflow.native.arrays import Held
from jitflow.ops.attrs import FunctionAttr
from jitflow.ops.state.holding import lasting_copy
from jitflow.sched.stepper import Stepper
from jitflow.session.runs.planner import Planner
from jitflow.session.tiers.plan import Plan, select

MOST_RECURSION = 10_000

_DEPTH = ContextVar("jitflow_call_depth", default=0)


class FunctionCaller:
    def __init__(self, planner: Planner) -> None:
        self._planner = weakref.ref(planner)  # the session's resources hold this object, and the planner holds them
        self._plans: dict[Hashable, Future[Plan]] = {}

    async def __call__(self, function: FunctionAttr, inputs: Sequence[Any]) -> list[Any]:
        planner = self._planner()
        if planner is None:
            raise UnavailableError("the session is closed")
        if _DEPTH.get() >= MOST_RECURSION:
            raise ResourceExhaustedError(f"function '{function.name}' recursed more than {MOST_RECURSION} calls deep")
        _DEPTH.set(_DEPTH.get() + 1)  # for this kernel's task, and so for those of the run below
        values = [_fit_for_another_run(value) for value in inputs]
        key = attr_key(function), os.getpid()  # one that was being made at a fork never will be, in the child
        with planner.runner.admit() as run:
            if key not in self._plans:
                self._plans[key] = planner.runner.planning.call(_plan_of_call, planner, function)
            plan = await run.wait_for(self._plans[key], "its plan")
            shapes = tuple([value.shape if isinstance(value, np.ndarray) else () for value in values])
            run.begin(Stepper(await select(run, plan, shapes), values))
            return await run.results()

    def forget_plans(self) -> None:
        self._plans = {}


def _plan_of_call(planner: Planner, function: FunctionAttr) -> Plan:
    return Plan(planner.source.current().call_graph(function), planner.tiering)


def _fit_for_another_run(value: Any) -> Any:
    return lasting_copy(value) if isinstance(value, Held) else value
