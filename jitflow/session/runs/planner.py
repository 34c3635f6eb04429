"""A session's plans, one for each kind of run."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.passes.device_kinds import uses_accelerator
from jitflow.passes.pipeline import BaseGraph, Request
from jitflow.sched.failures import SharedFuture
from jitflow.sched.forking import survive_forks, undisturbed
from jitflow.session.devices.partitions import on_devices
from jitflow.session.runs.source import GraphSource
from jitflow.session.runs.variables import Initialiser
from jitflow.session.tiers.plan import Plan
from jitflow.session.tiers.tiering import Tiering

_MOST_PLANS = 256
_MOST_NODES_ON_LOOP = 150  # a plan from a larger graph is made on a thread

Planned = Future[tuple[BaseGraph, Plan]]


class Planner:
    def __init__(self, source: GraphSource, tiering: Tiering) -> None:
        self.source, self.tiering, self.runner = source, tiering, tiering.runner
        self.initialiser = Initialiser(tiering)
        self._plans: dict[Request, Planned] = {}
        self._planned_from: BaseGraph | None = None
        self._lock = threading.Lock()
        survive_forks(self)

    def plan(self, request: Request, *, may_block: bool) -> Planned:
        """Return the plan for the graph as it now is. One that could not be made is tried again on the next call."""
        base = self.source.current()
        with undisturbed, self._lock:
            if base is not self._planned_from:
                self._planned_from, self._plans = base, {}
            future = known = self._plans.pop(request, None)
            if future is None or (future.done() and future.exception()):
                future = SharedFuture()
            self._plans[request] = future  # last, as the most recently used
            if len(self._plans) > _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
        if future is not known:
            if may_block or _is_quick_to_plan(base, request):
                with undisturbed:
                    self._make(base, request, future)
            else:
                self.runner.planning.submit(lambda: self._make(base, request, future))
        return future

    def close(self) -> None:
        """Free the graphs, plans, variables and code, once the runner has ended."""
        self._plans = {}
        self.tiering.close()
        self.source.close()

    def after_fork(self) -> None:
        self._plans = {request: future for request, future in self._plans.items() if future.done()}
        for plan in self.tiering.plans:
            for executable in plan.executables:
                executable.forget_other_threads()

    def _make(self, base: BaseGraph, request: Request, future: Planned) -> None:
        try:
            started = time.monotonic_ns()
            graph = base.plan_graph(request)
            for node in graph.nodes:
                if node.op == "_Retval" and node.attrs["T"] in (dtypes.resource, dtypes.variant):
                    name = node.attrs["_tensor"]
                    message = f"'{name}' is a {node.attrs['T']} handle, which cannot be fetched; fetch what it holds"
                    raise InvalidArgumentError(message, name.rpartition(":")[0])
            if request.gpu_feeds or request.gpu_fetches:
                from jitflow.cuda.exchange import route_through_gpus

                route_through_gpus(graph, dict(request.gpu_feeds), dict(request.gpu_fetches))
            plan = Plan(on_devices(graph, self.tiering), self.tiering)
            plan.request = request
            plan.unfused.preparation.append(("planning", started, time.monotonic_ns()))
            future.set_result((base, plan))
        except BaseException as error:
            future.set_exception(error)


def _is_quick_to_plan(base: BaseGraph, request: Request) -> bool:
    """Return whether a plan may be made on the event loop. One for a GPU imports a compiler and starts a driver."""
    has_gpu_arrays = request.gpu_feeds or request.gpu_fetches or base.options.device
    return base.graph._node_count <= _MOST_NODES_ON_LOOP and not has_gpu_arrays and not uses_accelerator(base.graph)
