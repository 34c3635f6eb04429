"""The Session."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, Self

from jitflow.build.graph import Graph
from jitflow.build.variables import Variable
from jitflow.cgroup import usable_cpus
from jitflow.errors import InvalidArgumentError, UnavailableError
from jitflow.graph.graph import split_tensor_name
from jitflow.ops.environment import Resources
from jitflow.passes.device_kinds import KIND_MODULES
from jitflow.passes.pipeline import Options, Request
from jitflow.sched.pacing import Pacing, let_others_run
from jitflow.sched.runner import Runner
from jitflow.session.api.callable import GraphCallable
from jitflow.session.api.op_overrides import check_matches, parse_overrides
from jitflow.session.api.stream import Stream
from jitflow.session.diagnostics.trace import RecordingInto, Trace
from jitflow.session.runs import execution
from jitflow.session.runs.gpu_arrays import as_described_now, fetches_on_gpus
from jitflow.session.runs.names import Arrange, Names
from jitflow.session.runs.planner import Planned, Planner
from jitflow.session.runs.recursion import FunctionCaller
from jitflow.session.runs.source import GraphSource
from jitflow.session.runs.variables import assign_all
from jitflow.session.tiers.plan import JIT_MODES
from jitflow.session.tiers.tiering import Tiering

if TYPE_CHECKING:
    from jitflow.formats.files import PathLike
    from jitflow.session.api.op_overrides import AnyOp
    from jitflow.session.checkpoints.saver import Checkpoints
    from jitflow.session.diagnostics.explanation import Explanation

_MOST_THREADS = 1024


class Session:
    """Runs a `Graph` or a GraphDef, and keeps its variables and queues. Any number of runs may be in flight.

    Opening validates and places the graph, and compiles nothing. `jit` is "auto" (answer at once and compile in the
    background), "fused" or "unfused" (wait for compiled code) or "off". `threads` is how many one kernel may use.
    `ops` is a list of user ops that a loaded graph names, or a dict that replaces ops' functions, as fakes do.
    `cluster` is a Dask `Client`, whose workers become the devices `/job:worker/task:N`. `device`, such as
    "/device:GPU:0", is where the nodes go that ask for none.
    """

    def __init__(
        self,
        graph_or_graph_def: Any,
        *,
        jit: str = "auto",
        threads: int | None = None,
        ops: Iterable[AnyOp] | Mapping[Any, Callable[..., Any]] = (),
        cluster: Any = None,
        device: str | None = None,
        cpu_devices: int = 1,
        allow_soft_placement: bool = True,
        place_pruned_graph: bool = False,
        static_graph: bool = False,
        passes: Mapping[str, Sequence[Callable[[Graph], Graph]]] | None = None,
    ) -> None:
        check_settings(jit, threads)
        overrides = parse_overrides(ops, graph_or_graph_def)
        workers = None if cluster is None else _workers_of(cluster, jit, threads)
        options = Options(
            cpu_devices,
            allow_soft_placement,
            place_pruned_graph,
            static_graph,
            passes,
            overrides,
            workers.devices if workers else (),
            device,
        )
        self._source = GraphSource(graph_or_graph_def, options)
        if isinstance(ops, Mapping):
            check_matches(ops, self._source.current().given)
        self._resources = Resources()
        self._runner = Runner(threads or min(usable_cpus(), _MOST_THREADS))
        self._planner = Planner(self._source, Tiering(jit, self._runner, self._resources, workers))
        self._resources.call_function = FunctionCaller(self._planner)

    @property
    def graph(self) -> Graph:
        """Return a graph of all the session's nodes. Those added to it later are picked up by the next run."""
        return self._source.graph()

    def extend(self, graph_def: Any) -> None:
        """Add nodes and functions, all or none. State, and runs in flight, are kept."""
        self._runner.check_open()
        self._source.extend(graph_def)

    async def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        *,
        targets: Any = (),
        timeout: float | None = None,
        trace: Trace | None = None,
    ) -> Any:
        """Return the values of `fetches`, in their structure; a node gives None. `targets` run for their effects."""
        if trace is not None:
            with RecordingInto(trace):
                return await self.run(fetches, feed_dict, targets=targets, timeout=timeout)
        timeout = execution.checked_timeout(timeout)
        planned, arrange, values, results = self._begin(fetches, feed_dict, targets, may_block=False)
        if not isinstance(results, list):
            results = await execution.finish(self._planner, self._runner.admit(timeout), planned, values, results)
        elif monotonic() > Pacing.next_yield:
            await let_others_run()
        return arrange(results)

    def run_sync(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        *,
        targets: Any = (),
        timeout: float | None = None,
        trace: Trace | None = None,
    ) -> Any:
        """Do what `run` does, for code that cannot await. Async ops run on an event loop of the session's own."""
        if trace is not None:
            with RecordingInto(trace):
                return self.run_sync(fetches, feed_dict, targets=targets, timeout=timeout)
        timeout = execution.checked_timeout(timeout)
        planned, arrange, values, begun = self._begin(fetches, feed_dict, targets, may_block=True)
        if isinstance(begun, list):
            return arrange(begun)
        values = values if begun else [as_described_now(value) for value in values]

        def finish() -> Awaitable[list[Any]]:
            return execution.finish(self._planner, self._runner.admit(timeout), planned, values, begun)

        return arrange(self._runner.block_on(finish))

    def stream(
        self,
        tensors: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        *,
        fetches: Any = None,
        timeout: float | None = None,
        buffer: int = 1,
    ) -> Stream:
        """Return a stream for `async with` and `async for`: the values that `tensors` take in a running loop, in order.

        A loop's result stands for its value after each iteration. The loop waits while `buffer` values are unread.
        Leaving the block cancels the run. `await stream.result()` gives `fetches`.
        """
        self._runner.check_open()
        timeout, buffer = execution.checked_timeout(timeout), execution.checked_count(buffer, "buffer", 0)
        names, feed_dict = Names(self._source.own_graphs), _checked_feeds(feed_dict)
        arrange_values = names.add_fetches(tensors)
        if names.targets or not names.fetches:
            raise InvalidArgumentError(f"only tensors can be streamed, such as 'name:0', not {tensors!r:.80}")
        request, arrange = self._request([] if fetches is None else [fetches], list(feed_dict), (), {})
        planned = self._planner.plan(replace(request, streamed=tuple(names.fetches)), may_block=False)

        def arrange_results(results: list[Any]) -> Any:
            return None if fetches is None else arrange(results)[0]

        return Stream(self._planner, planned, [*feed_dict.values()], arrange_values, arrange_results, timeout, buffer)

    def make_callable(
        self,
        fetches: Any,
        feeds: Any = (),
        *,
        targets: Any = (),
        connections: Mapping[Any, Any] | None = None,
        fetch_devices: Mapping[Any, str] | None = None,
        collective_graph_key: int | None = None,
    ) -> GraphCallable:
        """Return the fastest way to run these fetches often. `connections` maps a tensor to the one that replaces it.

        `fetch_devices` maps fetches to devices. A result on a GPU stays there, and has `__cuda_array_interface__`.
        With a `collective_graph_key`, a call runs only the members of collectives that it needs, and they meet the
        others in calls with the same key.
        """
        self._runner.check_open()
        keywords = list(feeds) if isinstance(feeds, Mapping) else None
        request, arrange = self._request(fetches, _listed(feeds), targets, connections or {})
        if collective_graph_key is not None:
            collective_graph_key = execution.checked_count(collective_graph_key, "collective_graph_key", 1)
        request = replace(request, last_feed_wins=keywords is not None, collective_graph_key=collective_graph_key)
        planned = self._planner.plan(request, may_block=True)
        gpu_fetches = fetches_on_gpus(planned, fetch_devices or {}, Names(self._source.own_graphs))
        return GraphCallable(self._planner, planned, arrange, keywords, gpu_fetches)

    async def assign(self, values: Mapping[Variable | str, Any]) -> None:
        """Set variables, given as such or by name. If any value is refused, none is set."""
        if not isinstance(values, Mapping):
            raise InvalidArgumentError(f"assign takes a dict from variables to values, not {values!r:.60}")
        names = Names(self._source.own_graphs)
        handles = [key.handle if isinstance(key, Variable) else key for key in values]
        nodes = [split_tensor_name(names.tensor(handle, "assigned"))[0] for handle in handles]
        by_node = dict(zip(nodes, values.values(), strict=True))
        with self._runner.admit() as run:
            base = self._source.current()
            await self._planner.initialiser.ensure(run, base)
            await assign_all(run, self._planner.tiering, base, by_node)

    async def save(self, prefix: PathLike, *, timeout: float | None = None) -> None:
        """Write a TensorFlow checkpoint of the variables, tables, queues and random streams, between two steps."""
        await self._checkpoints.save_all(prefix, execution.checked_timeout(timeout))

    async def restore(self, prefix: PathLike, *, timeout: float | None = None) -> None:
        """Set the variables, by their names, and all other state from a checkpoint. If that fails, nothing is set.

        `prefix` may also be one of the checkpoint's files, or a folder, which stands for its latest whole step.
        """
        await self._checkpoints.restore(prefix, execution.checked_timeout(timeout))

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        from jitflow.session.checkpoints.saver import Checkpoints

        return Checkpoints(self._source, self._planner)

    def list_devices(self) -> list[str]:
        """Return the full names of the devices that nodes can be placed on."""
        return [str(device) for device in self._source.current().options.devices(KIND_MODULES)]

    def explain(self, fetches: Any, feeds: Any = (), *, targets: Any = ()) -> Explanation:
        """Describe the plan for such a run. Given a dict of values as `feeds`, it is specialised to their shapes."""
        from jitflow.session.diagnostics.explanation import explain

        request, _ = self._request(fetches, list(feeds) if isinstance(feeds, Mapping) else _listed(feeds), targets, {})
        base, plan = self._planner.plan(request, may_block=True).result()
        arrays = execution.feed_arrays(plan, list(feeds.values())) if isinstance(feeds, Mapping) else None
        return explain(base, plan, request, self._planner.tiering.jit, arrays)

    def dump_state(self) -> str:
        """Describe each run in flight: its frames and iterations, which nodes wait for what, and the tensors held."""
        runs, cluster = self._runner.runs, self._planner.tiering.cluster
        on_workers = cluster.describe() if cluster else []
        states = (f"run {number}:\n{run.describe()}" for number, run in enumerate(runs, 1))
        return "\n".join([f"{len(runs)} {'run' if len(runs) == 1 else 'runs'} in flight", *states, *on_workers])

    async def close(self, grace: float = 0) -> None:
        """Refuse new runs, give those in flight `grace` seconds and then fail them, and free threads and memory."""
        with closing(self._closing(execution.checked_seconds(grace, "grace"), blocks_loop=False)) as pauses:
            for pause in pauses:
                await asyncio.sleep(pause)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._closing(0, blocks_loop=True)) as pauses:
            for pause in pauses:
                sleep(pause)

    def __repr__(self) -> str:
        return f"<Session with jit={self._planner.tiering.jit!r} and {len(self._runner.runs)} runs in flight>"

    def _closing(self, grace: float, *, blocks_loop: bool) -> Generator[float, None, None]:
        self._runner.refuse_new_runs()
        self._planner.tiering.close_fast_paths()
        return self._runner.closing(grace, self._free_memory, blocks_loop=blocks_loop)

    def _begin(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None, targets: Any, *, may_block: bool
    ) -> tuple[Planned, Arrange, list[Any], execution.Begun]:
        self._runner.check_open()
        feed_dict = _checked_feeds(feed_dict)
        request, arrange = self._request(fetches, list(feed_dict), targets, {})
        planned, values = self._planner.plan(request, may_block=may_block), list(feed_dict.values())
        if not planned.done():
            return planned, arrange, values, None
        begin = execution.begin_converted if may_block else execution.begin_on_loop
        return planned, arrange, values, begin(planned.result()[1], values)

    def _request(
        self, fetches: Any, feeds: list[Any], targets: Any, connections: Mapping[Any, Any]
    ) -> tuple[Request, Arrange]:
        names = Names(self._source.own_graphs)
        arrange = names.add_fetches(fetches)
        names.add_targets(targets)
        fed = tuple([names.tensor(feed, "fed") for feed in feeds])
        pairs = tuple([(names.tensor(old, "fed"), names.tensor(new, "connected")) for old, new in connections.items()])
        return Request(fed, tuple(names.fetches), tuple(names.targets), pairs), arrange

    def _free_memory(self) -> None:
        if self._planner.tiering.cluster:
            self._planner.tiering.cluster.close()
        self._planner.close()
        self._resources.call_function.forget_plans()
        self._resources.close()


def check_settings(jit: str, threads: int | None) -> None:
    if jit not in JIT_MODES:
        raise InvalidArgumentError(f"jit must be one of {', '.join(map(repr, JIT_MODES))}, not {jit!r}")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
        raise InvalidArgumentError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}")


def _workers_of(client: Any, jit: str, threads: int | None) -> Any:
    try:
        from jitflow.session.devices.cluster.client import Cluster
    except ModuleNotFoundError as error:
        raise UnavailableError(f"cluster= needs Dask ({error}); pip install distributed") from None
    return Cluster(client, jit, threads)


def _checked_feeds(feed_dict: Any) -> Mapping[Any, Any]:
    if feed_dict is not None and not isinstance(feed_dict, Mapping):
        raise InvalidArgumentError(f"feed_dict must map tensors to values; its type is {type(feed_dict).__name__}")
    return feed_dict or {}


def _listed(feeds: Any) -> list[Any]:
    if isinstance(feeds, Mapping):
        return list(feeds.values())
    return list(feeds) if isinstance(feeds, list | tuple) else [feeds]
