"""What `Session.make_callable` gives."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Sequence
from concurrent.futures import Future
from time import monotonic
from typing import Any, NamedTuple, Self

from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.graph.inference import infer_statics, static_of
from jitflow.ops.attrs import Shape
from jitflow.passes.pipeline import BaseGraph
from jitflow.sched.stepper import SHUFFLE_SEED, Stepper
from jitflow.session import execution
from jitflow.session.execution import Pacing
from jitflow.session.names import Arrange
from jitflow.session.plan import Plan
from jitflow.session.planner import Planner


class TensorSpec(NamedTuple):
    name: str
    dtype: DType
    shape: Shape


class GraphCallable:
    """`await f(*arrays)` runs a fixed set of fetches. Made with a dict of feeds, it takes them by keyword as well."""

    def __init__(
        self,
        planner: Planner,
        planned: Future[tuple[BaseGraph, Plan]],
        arrange: Arrange,
        keywords: Sequence[str] | None,
    ) -> None:
        self._planner, self._planned, self._plan = planner, planned, planned.result()[1]
        self._arrange, self._keywords = arrange, keywords
        self._timeout: float | None = None

    async def __call__(self, /, *values: Any, **named: Any) -> Any:
        if named:
            values = self._in_order(values, named)
        # The usual case is written out here, since every call in between would show in the time of a small graph.
        executable: Any = self._plan.quick
        results = executable.enter(*values) if SHUFFLE_SEED.get() is None else 0
        if type(results) is not list:
            results = await self._finish(values, Stepper(executable, values, results) if results else None)
        if monotonic() > Pacing.next_yield:
            await execution.let_others_run()
        return self._arrange(results)

    async def _finish(self, values: Sequence[Any], stepper: Stepper | None) -> list[Any]:
        begun = stepper or execution.begin_converted(self._plan, self._in_order(values, {}))
        if isinstance(begun, list):
            return begun
        return await execution.finish(self._planner, self._planned, values, begun, self._timeout)

    async def warm_up(self, /, *values: Any, **named: Any) -> None:
        """Return when all compilation for such arguments is in place. Nothing is run."""
        runner = self._planner.tiering.runner
        run = runner.admit(None)
        try:
            await execution.prepare(self._planner, run, self._planned, self._in_order(values, named), insist=True)
        finally:
            runner.dismiss(run)

    async def _warm_up_for_any_shape(self) -> None:
        while compiling := self._plan.compile_for_any_shape():
            await asyncio.shield(asyncio.wrap_future(compiling))

    def with_options(self, timeout: float | None = None) -> Self:
        """A copy whose calls have these options."""
        twin = copy.copy(self)
        twin._timeout = execution.checked_timeout(timeout)
        return twin

    @property
    def inputs(self) -> list[TensorSpec] | dict[str, TensorSpec]:
        """What it takes: a dict if it was made with one, and otherwise a list."""
        feeds = self._plan.unfused.feeds
        specs = [TensorSpec(node.attrs["_tensor"], node.attrs["T"], node.attrs["shape"].dims) for node in feeds]
        return specs if self._keywords is None else dict(zip(self._keywords, specs, strict=True))

    @property
    def outputs(self) -> Any:
        """What it gives, in the structure of the fetches."""
        graph = self._plan.graph.copy()
        infer_statics(graph)
        fetches = [graph.node(node.name) for node in self._plan.unfused.fetches]
        return self._arrange(
            [TensorSpec(n.attrs["_tensor"], n.attrs["T"], static_of(n.inputs[0]).shape) for n in fetches]
        )

    def _in_order(self, values: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        feeds = self._plan.unfused.feeds
        rest = (self._keywords or ())[len(values) :]
        if len(values) + len(named) == len(feeds) and all(name in named for name in rest) and len(named) == len(rest):
            return (*values, *[named[name] for name in rest])
        wanted = self._keywords if self._keywords is not None else [node.attrs["_tensor"] for node in feeds]
        given = f"{len(values)} by position" + (f" and {list(named)} by keyword" if named else "")
        raise InvalidArgumentError(f"the callable takes the inputs {list(wanted)}, but was given {given}")

    def __repr__(self) -> str:
        return f"<callable from {self.inputs} to {self.outputs}>"
