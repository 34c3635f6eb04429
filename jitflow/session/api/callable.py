"""What `Session.make_callable` gives."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.graph.inference import infer_statics, static_of
from jitflow.ops.attrs import Shape
from jitflow.passes.prune import Places
from jitflow.sched.engine import take_no_arguments
from jitflow.sched.pacing import Pacing, let_others_run
from jitflow.sched.stepper import SHUFFLE_SEED, Stepper
from jitflow.session.devices.partitions import Task, partitions_of
from jitflow.session.diagnostics.trace import RecordingInto, Trace, checked_trace
from jitflow.session.runs import execution
from jitflow.session.runs.gpu_arrays import as_described_now
from jitflow.session.runs.names import Arrange
from jitflow.session.runs.planner import Planned, Planner

if TYPE_CHECKING:
    from jitflow.session.runs.batching import Batcher


class TensorSpec(NamedTuple):
    name: str
    dtype: DType
    shape: Shape


class _NoFastPath:
    """Stands for the plan of a callable that is batched, traced or fetches to a GPU, and so has no fast path."""

    class fast_path:
        enter = staticmethod(take_no_arguments)


class GraphCallable:
    """`await f(*arrays)` runs a fixed set of fetches. Made with a dict of feeds, it takes them by keyword as well."""

    def __init__(
        self,
        planner: Planner,
        planned: Planned,
        arrange: Arrange,
        keywords: Sequence[str] | None,
        gpu_fetches: Places = (),
    ) -> None:
        self._planner, self._planned, self._plan = planner, planned, planned.result()[1]
        self._arrange, self._keywords = arrange, keywords
        self._gpu_fetches = gpu_fetches
        self._fast_plan: Any = _NoFastPath if gpu_fetches else self._plan
        self._timeout: float | None = None
        self._trace: Trace | None = None
        self._batcher: Batcher | None = None

    async def __call__(self, /, *values: Any, **named: Any) -> Any:
        if named:
            values = self._in_order(values, named)
        # The usual case is written out here, since every call in between would show in the time of a small graph.
        executable = self._fast_plan.fast_path
        results = 0 if Pacing.is_turn_exhausted or SHUFFLE_SEED.get() is not None else executable.enter(*values)
        if type(results) is not list:
            if results:
                stepper, executable = Stepper(executable, values, results), None  # a traceback must not hold it
                return self._arrange(await self._planner.runner.admit(self._timeout).results(stepper))
            executable = None
            results = self._traced(values) if self._trace else self._start(values)
            if type(results) is not list:
                return self._arrange(await results)
        if monotonic() > Pacing.next_yield:
            await let_others_run()
        return self._arrange(results)

    def call_sync(self, /, *values: Any, **named: Any) -> Any:
        """Do what a call does, for code that cannot await. Async ops run on an event loop of the session's own."""
        if named:
            values = self._in_order(values, named)
        executable = self._fast_plan.fast_path
        results = 0 if SHUFFLE_SEED.get() is not None else executable.enter(*values)
        if type(results) is list:
            return self._arrange(results)
        stepper, executable = Stepper(executable, values, results) if results else None, None
        return self._finish_sync(values, stepper)

    def _finish_sync(self, values: Sequence[Any], begun: execution.Begun) -> Any:
        planner = self._planner
        if self._fast_plan is _NoFastPath:
            return planner.runner.block_on(lambda: self(*values))
        values = self._in_order(values, {})
        begun = begun or execution.begin_converted(self._plan, values)
        if isinstance(begun, list):
            return self._arrange(begun)
        stepper, values = begun, values if begun else [as_described_now(value) for value in values]
        return self._arrange(
            planner.runner.block_on(
                lambda: execution.finish(planner, planner.runner.admit(self._timeout), self._planned, values, stepper)
            )
        )

    async def _traced(self, values: Sequence[Any]) -> list[Any]:
        with RecordingInto(self._trace):
            results = self._start(values)
            if type(results) is not list:
                return await results
        if monotonic() > Pacing.next_yield:
            await let_others_run()
        return results

    def _start(self, values: Sequence[Any]) -> Any:
        """Return the results, or an awaitable that gives them."""
        if len(values) != len(self._plan.unfused.feeds):
            values = self._in_order(values, {})
        if self._batcher:
            return self._batcher.call(values, self._timeout)
        begun = None if self._gpu_fetches else execution.begin_on_loop(self._plan, values)
        if isinstance(begun, list):
            return begun
        run = self._planner.runner.admit(self._timeout)
        return execution.finish(self._planner, run, self._planned, values, begun, self._gpu_fetches)

    async def warm_up(self, /, *values: Any, **named: Any) -> None:
        """Return when all compilation for such arguments, and for any batch of them, is in place. Nothing is run."""
        values = self._in_order(values, named)
        with self._planner.runner.admit() as run:
            await execution.prepare(self._planner, run, self._planned, values, warming_up=True)
            if self._batcher and (feeds := await self._batcher.full_batch(run, values)):
                await execution.prepare(self._planner, run, self._planned, feeds, warming_up=True)
        if self._batcher:
            await self._warm_up_for_any_shape()

    async def _warm_up_for_any_shape(self) -> None:
        with self._planner.runner.admit() as run:
            if partitions := partitions_of(self._plan):
                await run.supervise(partitions.perform(Task.COMPILE_FOR_ANY_SHAPE, []), "its code to be compiled")
            while compiling := self._plan.compile_for_any_shape():
                await compiling.until_done(run)

    def with_options(self, timeout: float | None = None, trace: Trace | None = None) -> Self:
        """Return a copy whose calls have these options. A batched one shares its queue with the copy."""
        clone = copy.copy(self)
        clone._timeout, clone._trace = execution.checked_timeout(timeout), checked_trace(trace)
        clone._fast_plan = _NoFastPath if clone._trace or clone._batcher or clone._gpu_fetches else self._plan
        return clone

    def batched(self, max_batch_size: int, max_delay: float, max_queue: int = 1024) -> Self:
        """Return a copy that joins concurrent calls along axis 0, where their other dimensions and scalar inputs match.

        A batch runs when it has `max_batch_size` rows, or `max_delay` seconds after its first call. Nothing is padded,
        and a larger call runs alone. With `max_queue` calls waiting, the next raises ResourceExhaustedError. Calls run
        singly unless the graph is proved to treat rows independently and to have no effects: see `check_batching`.
        """
        if self._gpu_fetches:
            raise InvalidArgumentError("a callable whose results stay on a GPU cannot be batched")
        clone = copy.copy(self)
        clone._fast_plan = _NoFastPath
        clone._batcher = self._new_batcher(max_batch_size, max_delay, max_queue)
        return clone

    async def check_batching(self, /, *values: Any, **named: Any) -> None:
        """Raise InvalidArgumentError, naming the node that prevents it, unless calls like this one can be batched.

        The graph is analysed, and not run.
        """
        values = self._in_order(values, named)
        with self._planner.runner.admit(self._timeout) as run:
            await (self._batcher or self._new_batcher(2, 0, 1)).check(run, values)

    @property
    def inputs(self) -> list[TensorSpec] | dict[str, TensorSpec]:
        """Return the specs of its feeds: a dict if it was made with one, and otherwise a list."""
        feeds = self._plan.unfused.feeds
        specs = [TensorSpec(node.attrs["_tensor"], node.attrs["T"], node.attrs["shape"].dims) for node in feeds]
        return specs if self._keywords is None else dict(zip(self._keywords, specs, strict=True))

    @property
    def outputs(self) -> Any:
        """Return the specs of its results, in the structure of the fetches."""
        graph = self._plan.graph.copy()
        variables = [node for node in graph.nodes if node.op == "VarHandleOp"]
        infer_statics(graph, {node.name: node.attrs["shape"].dims for node in variables})
        fetches = [graph._node(node.name) for node in self._plan.unfused.fetches]
        return self._arrange(
            [TensorSpec(n.attrs["_tensor"], n.attrs["T"], static_of(n.inputs[0]).shape) for n in fetches]
        )

    def _new_batcher(self, max_batch_size: int, max_delay: float, max_queue: int) -> Batcher:
        from jitflow.session.runs.batching import Batcher

        return Batcher(self._planner, self._planned, max_batch_size, max_delay, max_queue)

    def _in_order(self, values: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        feeds = self._plan.unfused.feeds
        rest = (self._keywords or ())[len(values) :]
        if len(values) + len(named) == len(feeds) and all(name in named for name in rest) and len(named) == len(rest):
            return (*values, *[named[name] for name in rest])
        wanted = self._keywords if self._keywords is not None else [node.attrs["_tensor"] for node in feeds]
        given = f"{len(values)} by position" + (f" and {list(named)} by keyword" if named else "")
        raise InvalidArgumentError(f"the callable takes the inputs {list(wanted)}, but was given {given}")

    def __repr__(self) -> str:
        if self._planner.runner.has_ended:
            return "<callable of a closed session>"
        return f"<callable from {self.inputs} to {self.outputs}>"
