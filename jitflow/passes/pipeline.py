"""A session's base graph, and the passes that lead from it to the graph for one kind of run."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from jitflow.errors import FailedPreconditionError, FallbackWarning, InvalidArgumentError, UnavailableError
from jitflow.formats.graph_def import add_graph_def, checked_graph_def
from jitflow.graph.devices import DeviceSpec, local_cpus, parse_device
from jitflow.graph.effects import may_have_steps
from jitflow.graph.frames import Frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, traits_of
from jitflow.graph.order import topological_order
from jitflow.graph.validation import validate
from jitflow.ops.attrs import FunctionAttr
from jitflow.passes.collectives import Collectives
from jitflow.passes.device_kinds import local_devices, no_such_device
from jitflow.passes.inlining import graph_of_call, inline_functions
from jitflow.passes.inplace import forward_inplace_results
from jitflow.passes.members import has_collectives
from jitflow.passes.op_overrides import OpOverrides
from jitflow.passes.placement import is_where_it_asks, place, requested_device
from jitflow.passes.prune import Request, prune
from jitflow.passes.rewrite import Pass
from jitflow.passes.rules.constant_folding import fold_constants
from jitflow.passes.rules.cse import eliminate_common_subexpressions
from jitflow.passes.rules.decompositions import decompose_composites
from jitflow.passes.rules.identities import remove_identities
from jitflow.passes.rules.layout import put_channels_last
from jitflow.passes.rules.quantised_weights import retype_quantised_weights
from jitflow.passes.rules.widening import widen_16_bit_floats
from jitflow.passes.scalar_functions import resolve_scalar_functions
from jitflow.passes.unsupported import check_runnable
from jitflow.protos import Message

__all__ = ["BaseGraph", "Options", "Request"]

UserPass = Callable[[Any], Any]
PassObserver = Callable[[str, DataflowGraph], None]

STAGES = ("pre_placement", "post_placement", "post_pruning")
# Removing identities first leaves less to infer and to fold. Folding a cond leaves more of them.
OPTIMISING_PASSES: tuple[Pass, ...] = (
    remove_identities,
    widen_16_bit_floats,
    put_channels_last,
    fold_constants,
    remove_identities,
    eliminate_common_subexpressions,
)


@dataclass(frozen=True)
class Options:
    cpu_devices: int = 1
    allow_soft_placement: bool = True
    place_pruned_graph: bool = False
    static_graph: bool = False
    passes: Mapping[str, Sequence[UserPass]] | None = None
    ops: OpOverrides = field(default_factory=OpOverrides)
    remote_devices: tuple[DeviceSpec, ...] = ()
    device: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.cpu_devices, int) or self.cpu_devices < 1:
            raise InvalidArgumentError(f"cpu_devices must be a whole number of at least 1, not {self.cpu_devices!r}")
        if not isinstance(self.passes or {}, Mapping):
            raise InvalidArgumentError(f"passes must be a dict from stages ({', '.join(STAGES)}) to lists of functions")
        for stage, passes in (self.passes or {}).items():
            if stage not in STAGES:
                raise InvalidArgumentError(f"there is no stage {stage!r} for passes; there are {', '.join(STAGES)}")
            if not isinstance(passes, Sequence) or not all(map(callable, passes)):
                raise InvalidArgumentError(f"passes[{stage!r}] must be a list of functions from Graph to Graph")

    def devices(self, kinds: Collection[str | None]) -> list[DeviceSpec]:
        """Return the CPUs, and the devices of the other `kinds`."""
        return [*local_cpus(self.cpu_devices), *local_devices(kinds), *self.remote_devices]

    @cached_property
    def usual_device(self) -> DeviceSpec | None:
        """Return the device of the nodes that ask for none. It must exist, whatever `allow_soft_placement` is."""
        if self.device is None:
            return None
        if not isinstance(self.device, str):
            raise InvalidArgumentError(f"device must be a string such as '/device:GPU:0', not {self.device!r:.60}")
        wanted = parse_device(self.device)
        devices = self.devices({wanted.kind})
        if not (fitting := [device for device in devices if device.merged(wanted)]):
            raise InvalidArgumentError(no_such_device(wanted, devices))
        return fitting[0]

    def passes_at(self, stage: str) -> Sequence[UserPass]:
        return (self.passes or {}).get(stage, ())


@dataclass
class _Placer:
    """Remembers where stateful nodes are, over all of a session's graphs and plans."""

    options: Options
    settled: dict[str, str] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def place(self, graph: DataflowGraph, frames: Frames | None = None, kept: Mapping[str, str] | None = None) -> None:
        order = frames.of if frames else topological_order(graph.nodes)
        with self.lock:
            usual, kinds = self.options.usual_device, {requested_device(node).kind for node in order if node.device}
            devices = self.options.devices(kinds | {usual.kind} if usual else kinds)
            place(order, devices, self.options.allow_soft_placement, self.settled | dict(kept or {}), usual)
            self.settled |= {node.name: node._assigned_device for node in order if _holds_state(node)}

    def place_inlined(self, graph: DataflowGraph) -> None:
        """Place a function's nodes on the device of its call, unless they ask for another."""
        kept = {node.name: node._assigned_device for node in graph.nodes if is_where_it_asks(node)}
        if len(kept) < graph._node_count:
            self.place(graph, kept=kept)


def _holds_state(node: Node) -> bool:
    return node._is_stateful and not (node.op.startswith("_") or traits_of(node).placeholder)


@dataclass(frozen=True, eq=False)
class BaseGraph:
    """A validated and placed graph. Only `close` changes it, so any number of threads may make plans from it."""

    graph: DataflowGraph
    frames: Frames
    options: Options
    given: DataflowGraph  # as it was before users' passes, which is what an extension adds to
    _placer: _Placer

    @staticmethod
    def open(graph: DataflowGraph, options: Options) -> BaseGraph:
        """Return a base that takes `graph` over: the caller must not change it afterwards."""
        return _prepare(graph, options, _Placer(options))

    def replaced(self, graph: DataflowGraph) -> BaseGraph:
        """Return a base that takes over a later state of the graph. Stateful nodes keep their devices."""
        self._check_not_static()
        return _prepare(graph, self.options, self._placer)

    def extended(self, graph_def: Message) -> BaseGraph:
        """Return a base with the contents of `graph_def` added. Stateful nodes keep their devices."""
        self._check_not_static()
        ours, theirs = self.given._versions.producer, checked_graph_def(graph_def).versions.producer
        if ours and theirs and ours != theirs and self.given._node_count:
            raise InvalidArgumentError(f"a graph of producer version {ours} cannot be extended by one of {theirs}")
        graph = self.given.copy()
        add_graph_def(graph, graph_def)
        graph._versions = replace(graph._versions, producer=theirs or ours)
        return self.replaced(graph)

    def device_of(self, variable: Node) -> str:
        """Return a variable's device. With `place_pruned_graph` and no workers, one that no run has used has none."""
        if not variable._assigned_device and self.options.remote_devices:
            self._placer.place(self.graph.copy([variable]))
        return variable._assigned_device or self._placer.settled.get(variable.name, "")

    def plan_graph(self, request: Request, on_pass: PassObserver | None = None) -> DataflowGraph:
        """Return a new graph, all of which is to be run. `on_pass` is shown the graph after each pass."""
        observe = on_pass or _ignore
        graph = self.needed_graph(request, observe)
        check_runnable(graph)
        # Copies are costly and failures rare: prune again after one, unless that would rerun users' passes.
        spare = graph.copy() if self.options.passes else None
        graph = _optimised(graph, spare.copy if spare else lambda: self.needed_graph(request), observe)
        if _mark_steps(graph):
            observe("mark_steps", graph)
        return graph

    def call_graph(self, function: FunctionAttr) -> DataflowGraph:
        """Return the plan's graph for a run that feeds a function's inputs and fetches its outputs."""
        graph = graph_of_call(self.graph, function, str(local_cpus(1)[0]))
        self.options.ops.apply(graph)
        resolve_scalar_functions(graph)
        check_runnable(graph)
        graph = _optimised(graph.copy(), graph.copy, _ignore)
        _mark_steps(graph)
        return graph

    def needed_graph(self, request: Request, observe: PassObserver | None = None) -> DataflowGraph:
        """Return all that a run needs, placed but not optimised, and whether or not it can run."""
        observe = observe or _ignore
        if request.streamed:
            from jitflow.passes.streaming import emit_in_order, prune_for_stream
        cut = partial(prune_for_stream if request.streamed else prune, request=request)
        graph = self._collectives.pruned(cut, request.collective_graph_key)
        observe("prune", graph)
        if inline_functions(graph):
            self._placer.place_inlined(graph)
            observe("inline_functions", graph)
        self.options.ops.apply(graph)
        retype_quantised_weights(graph)
        forward_inplace_results(graph)
        decompose_composites(graph)
        resolve_scalar_functions(graph)
        if request.streamed:
            emit_in_order(graph)
            observe("emit_in_order", graph)
        if self.options.place_pruned_graph:
            self._placer.place(graph)
            observe("place", graph)
            graph = _run_user_passes(graph, self.options, "post_placement", observe)
        if has_collectives(graph):
            self._collectives.lower(graph, request.collective_graph_key)
            observe("lower_collectives", graph)
        return _run_user_passes(graph, self.options, "post_pruning", observe)

    def close(self) -> None:
        """Let go of the graphs, since callables and tracebacks may hold this object after its session has closed."""
        for name in vars(self).keys() - {"options"}:
            vars(self).pop(name, None)

    def __getattr__(self, name: str) -> Any:
        if name in self.__dataclass_fields__:
            raise UnavailableError("the session is closed")
        raise AttributeError(name)

    @cached_property
    def _collectives(self) -> Collectives:
        return Collectives(self.graph, self.frames)

    def _check_not_static(self) -> None:
        if self.options.static_graph:
            raise FailedPreconditionError("the session was opened with static_graph=True, so its graph cannot grow")


def _prepare(given: DataflowGraph, options: Options, placer: _Placer) -> BaseGraph:
    options.ops.define_unknown(given)
    frames = validate(given)
    graph = _run_user_passes(given, options, "pre_placement", _ignore)
    if options.place_pruned_graph:
        for node in graph.nodes:
            requested_device(node)
    else:
        placer.place(graph, frames if graph is given else None)
        graph = _run_user_passes(graph, options, "post_placement", _ignore)
    return BaseGraph(graph, frames if graph is given else validate(graph), options, given, placer)


def _optimised(graph: DataflowGraph, remake: Callable[[], DataflowGraph], observe: PassObserver) -> DataflowGraph:
    """Return the graph optimised. The passes work in place, so when one fails the rest start again without it."""
    passes = list(OPTIMISING_PASSES)
    while True:
        for optimise in passes:
            try:
                optimise(graph)
            except Exception as error:
                warn_skipped(optimise.__name__, error)
                passes, graph = [other for other in passes if other is not optimise], remake()
                break
            observe(optimise.__name__, graph)
        else:
            return graph


def _run_user_passes(graph: DataflowGraph, options: Options, stage: str, observe: PassObserver) -> DataflowGraph:
    for user_pass in options.passes_at(stage):
        name = getattr(user_pass, "__name__", type(user_pass).__name__)
        try:
            graph = _checked_result(user_pass, graph, is_placed=stage != "pre_placement")
        except Exception as error:
            warn_skipped(name, error)
        else:
            observe(name, graph)
    return graph


def _checked_result(user_pass: UserPass, graph: DataflowGraph, is_placed: bool) -> DataflowGraph:
    """Run a user's pass on a copy, so that one that fails halfway leaves no trace, and check its result."""
    draft = graph.copy()
    result = user_pass(draft)
    result = draft if result is None else result
    if not isinstance(result, DataflowGraph):
        raise TypeError(f"it returned {type(result).__name__}, not a Graph")
    result = result._internal_copy()  # the pass may have kept it
    frames = validate(result)
    if _interface(result) != _interface(graph):
        raise InvalidArgumentError("it removed or changed a node that stands for a feed or a fetch")
    if is_placed:
        for node in frames.of:
            near = (producer._assigned_device for producer in node.in_nodes if producer._assigned_device)
            node._assigned_device = node._assigned_device or next(near, str(local_cpus(1)[0]))
    return result


def _interface(graph: DataflowGraph) -> list[tuple[str, int, int]]:
    ends = [node for node in graph.nodes if node.op in ("_Arg", "_Retval")]
    return sorted((node.op, node.attrs["index"], node.attrs["T"].code) for node in ends)


def warn_skipped(name: str, error: Exception) -> None:
    warnings.warn(f"the pass '{name}' failed and was skipped: {type(error).__name__}: {error}", FallbackWarning, 2)


def _mark_steps(graph: DataflowGraph) -> bool:
    if not may_have_steps(graph.nodes):
        return False
    from jitflow.passes.steps import mark_steps  # serving a model does not need it

    return mark_steps(graph)


def _ignore(name: str, graph: DataflowGraph) -> None:
    pass
