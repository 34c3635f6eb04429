"""A plan's graph in the form that runs: its tables, with kernels entered as they are compiled."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np

from jitflow.dtypes import DType, string
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.graph.order import by_index
from jitflow.native.arrays import Constant, Held, from_python
from jitflow.native.containers import share, unlock
from jitflow.native.loader import LOADER
from jitflow.native.primitives import atomic_store, free
from jitflow.native.storage import ANY_THREAD, HEAP, ThreadPool, allocate_zeros
from jitflow.native.unit import Unit
from jitflow.ops.attrs import Shape
from jitflow.ops.environment import Environment, Resources, readable_folders, stream_starts
from jitflow.ops.flow.steps import is_step_marker
from jitflow.ops.state.variables import variable_shape
from jitflow.ops.static import element_count
from jitflow.ops.user import UserOpDef
from jitflow.passes.device_kinds import device_units, lowered_for_device
from jitflow.sched.compiled import layout
from jitflow.sched.compiled.layout import FeedInfo, NodeInfo, PlanInfo
from jitflow.sched.compiled.lifecycle import free_idle_runs, free_run
from jitflow.sched.engine import (
    EXECUTOR,
    INTERPRETED,
    RELAY,
    FastPath,
    built_in_maker,
    compiled_engine,
    numpy_new_array,
    take_no_arguments,
)
from jitflow.sched.failures import without_frames
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.pacing import Weight
from jitflow.sched.recording import Recording, Stage
from jitflow.sched.sites import Site, sites_of
from jitflow.sched.step_kernel import StepKernel
from jitflow.sched.step_lock import StepLock
from jitflow.sched.tables import Rows, Tables, kind_of, members_of
from jitflow.sched.user_kernel import UserKernel
from jitflow.sched.weights import WeightStore

if TYPE_CHECKING:
    from jitflow.kernels.choice import Choice

OnCompiled = Callable[[BaseException | None], None]


class Executable:
    """A graph in runnable form. It starts interpreted; `compile` puts machine code in, which runs in flight pick up."""

    def __init__(self, graph: DataflowGraph, resources: Resources, pool: ThreadPool) -> None:
        self.graph = graph = lowered_for_device(graph)
        self.engine = INTERPRETED
        self.enter = self.enter_traced = take_no_arguments  # the fast path; see `compiled.fast_path`
        self.relay: FastPath | None = None  # the fast path between async kernels
        self.replacements: Any = None  # a `ReplacementSource`, if faster code may take over its runs' loops
        self.weight = Weight()
        self.preparation: list[Stage] = []
        self._sites: list[Site] | None = None
        self._resources, self._pool = resources, pool
        self.step_lock = StepLock.of(resources)
        self._values: dict[Node, Constant | Held] = {}
        self._numpy_kernels: dict[int, NumpyKernel] = {}
        self._choices: dict[Choice, list[int]] | None = None
        self._code: dict[Unit, Future[int]] = {}  # keeps the code mapped; whoever runs it holds this executable
        self.tables = Tables(find_frames(graph), self._handle_of, pool.threads)
        WeightStore.of(resources).prepare(self, graph, self.variable_cells())
        self.feeds, self.fetches = (by_index(graph, op) for op in ("_Arg", "_Retval"))
        awaited = [node for node in self.tables.nodes if node._definition and node._definition.is_async]
        self.awaits_once = len(awaited) == len(self.tables.frames) == 1
        # A run's room for outputs must also do for the fused code that may replace one of its loops.
        in_loops = sum(len(frame.nodes) for frame in self.tables.frames[1:])
        self.most_outputs = int(self.tables.node_rows["output_count"].max(initial=max(in_loops, 2)))
        self._adopted: list[Executable] = []
        self._relay_address, self._adopting = 0, threading.RLock()
        self.address = self._describe_plan()
        self.open_runs: set[int] = set()  # those that a Stepper owns
        weakref.finalize(self, _free_plan, self.address, self.open_runs).atexit = False

    def numpy_kernel(self, index: int) -> NumpyKernel:
        if index not in self._numpy_kernels:
            node = self.tables.nodes[index]
            kind = UserKernel if isinstance(node._definition, UserOpDef) else NumpyKernel
            kind = StepKernel if is_step_marker(node._definition) else kind
            self._numpy_kernels[index] = kind(node, self._environment(node))
        return self._numpy_kernels[index]

    def recording(self, log: bytes) -> Recording:
        """Return the recording of one of its runs, given that run's log."""
        with self._adopting:
            self._sites = self._sites or sites_of(self.tables)
        return Recording(self._sites, self.preparation, log)

    def choices(self) -> dict[Choice, list[int]]:
        """Return the native kernels that the plan uses, each with the indices of its nodes."""
        from jitflow.kernels.choice import select_kernel  # here, in the background: a first answer does not need it

        if self._choices is None:
            choices: dict[Choice, list[int]] = {}
            inline = {member for node in self.tables.nodes if members_of(node) for member in node.attrs["loop"].inline}
            for index, node in enumerate(self.tables.nodes[: len(self.tables.node_rows.words)]):  # not adopted ones
                if kind_of(node) == layout.KERNEL and node not in inline and (choice := select_kernel(node)):
                    choices.setdefault(choice, []).append(index)
            self._choices = choices
        return self._choices

    def compile(self, on_done: OnCompiled, rank: float = 0) -> None:
        """Load the machine code that is on disk, and queue the rest at this rank, hottest first.

        `on_done` gets the first failure, once all of it has arrived.
        """
        waiting: dict[Unit, list[Choice]] = {EXECUTOR: []} | ({RELAY: []} if self._relayed() else {})
        for choice in sorted(self.choices(), key=self._heat, reverse=True):
            for unit in choice.units:
                waiting.setdefault(unit, []).append(choice)
        waiting |= {unit: [] for unit in device_units(self.graph)}
        arrived = _Arrivals(self, waiting, on_done)
        for unit in waiting:
            self._code[unit] = future = LOADER.request(unit, rank)
            future.add_done_callback(arrived.callback_for(unit))

    def compile_missing(self, rank: float) -> None:
        """Move the units that have not arrived forward to this rank."""
        for unit in self.missing_units()[0]:
            LOADER.request(unit, rank)

    def missing_units(self) -> tuple[list[Unit], int]:
        """Return the units that were asked for and have not arrived, and the number that were asked for."""
        code = self._code.copy()
        return [unit for unit, future in code.items() if not future.done()], len(code)

    def adopt(self, continuation: Executable) -> None:
        """Make a compiled executable's nodes known here, so that it can become part of this one's runs."""
        with self._adopting:
            self.tables.adopt(continuation.tables)
            self._adopted.append(continuation)
            self._sites = None
            if self._relay_address:
                self.install_relay(self._relay_address)

    def install_executor(self, address: int) -> None:
        self.engine = compiled_engine(address)
        self.enter, self.enter_traced = self.engine.entry_for(self.address), self.engine.traced_entry_for(self.address)

    def install_relay(self, address: int) -> None:
        with self._adopting:
            ports = [0] * (2 * len(self.tables.nodes))
            for node in self._relayed():
                at, types = 2 * self.tables.index_of[node], node._output_types + node._input_types
                ports[at : at + 2] = self._feed_infos(types, [None] * len(types)), len(node._output_types)
            self.relay, self._relay_address = built_in_maker(address)(self.tables.keep(ports)), address

    def install_kernel(self, choice: Choice, addresses: dict[Unit, int]) -> None:
        tables, indices = self.tables, self.choices()[choice]
        params = 0
        for index in indices:
            node = tables.nodes[index]
            members = [tables.node_rows.address(tables.index_of[first]) for first in members_of(node)[:1]]
            if not params or node._is_stateful or members:
                packed = memoryview(choice.pack_params(addresses, self._environment(node))).cast("q")
                params = tables.keep([*packed, 0])
                if members:
                    from jitflow.kernels.loops import LoopParams  # only a plan with a loop needs it

                    LoopParams(params).members = members[0]
            info = NodeInfo(tables.node_rows.address(index))
            info.params = params
            atomic_store(info.kernel, addresses[choice.unit])

    def variable_shapes(self) -> dict[str, Shape]:
        """Return the present shapes of the variables that the plan uses, by node name."""
        return {node.name: variable_shape(cell) for node, cell in self.variable_cells().items()}

    def weight_bytes(self) -> int:
        """Return the size of the plan's constants, and of its variables as they are declared."""
        constants = [node.attrs["value"] for node in self.graph.nodes if node._node_class is NodeClass.CONSTANT]
        variables = [node.attrs for node in self.variable_cells()]
        declared = [(element_count(attrs["shape"].dims) or 0) * attrs["dtype"].itemsize for attrs in variables]
        return sum(value.nbytes for value in constants) + sum(declared)

    def variable_cells(self) -> dict[Node, Held]:
        return {node: held for node, held in self._values.items() if is_variable(node) and isinstance(held, Held)}

    def forget_other_threads(self) -> None:
        """Unlock, in a forked child, the variables that runs on the parent's other threads may have held."""
        self._adopting = threading.RLock()
        for held in self._values.values():
            if isinstance(held, Held):
                unlock(held.handle)

    def _heat(self, choice: Choice) -> tuple[bool, int]:
        """Return a key by which compiled loops are the hottest, and then the kernels with the most nodes."""
        indices = self.choices()[choice]
        return "loop" in self.tables.nodes[indices[0]].attrs, len(indices)

    def _environment(self, node: Node) -> Environment:
        folders, start = readable_folders(node.attrs), stream_starts(node.attrs).get("", 0)
        return Environment(self._resources, node.name, node._assigned_device, folders, start)

    def _handle_of(self, node: Node) -> int:
        """Return the value of a constant, or of a node that names a resource."""
        if node not in self._values:
            (dtype,) = node._output_types
            if node._node_class is NodeClass.CONSTANT:
                self._values[node] = WeightStore.of(self._resources).constant(node.attrs["value"], dtype)
            else:
                (resource,) = NumpyKernel(node, self._environment(node)).evaluate([])
                self._values[node] = Held(from_python(ANY_THREAD, resource, dtype))
                share(self._values[node].handle)
        return self._values[node].handle

    def _relayed(self) -> list[Node]:
        return [node for node in self.tables.nodes if _is_async_on_tensors(node)]

    def _feed_infos(self, types: Sequence[DType], shapes: Sequence[Shape]) -> int:
        rows = Rows(FeedInfo, len(types) or 1)
        for index, (dtype, shape) in enumerate(zip(types, shapes, strict=True)):
            feed = FeedInfo(rows.address(index))
            feed.dtype, feed.itemsize, feed.rank = dtype.code, dtype.itemsize, -1 if shape is None else len(shape)
            feed.dims = self.tables.keep(-1 if size is None else size for size in shape or ())
            feed.descriptor = id(dtype.dtype) if dtype.itemsize or dtype is string else 0
            feed.scalar_type = id(dtype.dtype.type) if dtype.itemsize else 0
        return self.tables.keep(rows.words.ravel().tolist())

    def _describe_plan(self) -> int:
        tables = self.tables
        types, shapes = [n._output_types[0] for n in self.feeds], [n.attrs["shape"].dims for n in self.feeds]
        plan = PlanInfo(address := allocate_zeros(PlanInfo.BYTES))
        plan.root = tables.frame_rows.address()
        plan.first_ready, plan.ready_count = tables.keep(tables.first_ready), len(tables.first_ready)
        plan.feeds, plan.feed_count = self._feed_infos(types, shapes), len(self.feeds)
        plan.result_descriptors = tables.keep(id(node._input_types[0].dtype) for node in self.fetches)
        plan.result_count = len(self.fetches)
        plan.most_outputs = self.most_outputs
        plan.heap, plan.pool, plan.threads = HEAP, self._pool.address, self._pool.threads
        plan.step_lock = self.step_lock.address
        plan.array_type, plan.new_array = id(np.ndarray), numpy_new_array()
        return address


class _Arrivals:
    """Enters units into an executable as the loader finishes them, without keeping the executable alive."""

    def __init__(self, executable: Executable, waiting: dict[Unit, list[Choice]], on_done: OnCompiled) -> None:
        self._executable, self._on_done = weakref.ref(executable), on_done
        self._waiting, self._started = dict(waiting), time.monotonic_ns()
        self._addresses: dict[Unit, int] = {}
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def callback_for(self, unit: Unit) -> Callable[[Future[int]], None]:
        return lambda future: self._arrive(unit, future)

    def _arrive(self, unit: Unit, future: Future[int]) -> None:
        with self._lock:
            choices, executable = self._waiting.pop(unit), self._executable()
            failure = future.exception()
            try:
                if executable and not failure and not unit.is_for_gpu:
                    self._addresses[unit] = int(future.result())  # a plain int, which keeps no code mapped
                    self._install(executable, unit, choices)
            except Exception as error:
                failure = without_frames(error)
            self._failure = self._failure or failure
            is_last = not self._waiting
        if is_last:
            if executable:
                executable.preparation.append(("compiling", self._started, time.monotonic_ns()))
            self._on_done(self._failure)

    def _install(self, executable: Executable, unit: Unit, choices: list[Choice]) -> None:
        if unit == EXECUTOR:
            executable.install_executor(self._addresses[unit])
        if unit == RELAY:
            executable.install_relay(self._addresses[unit])
        for choice in choices:
            if all(each in self._addresses for each in choice.units):
                executable.install_kernel(choice, self._addresses)


def is_variable(node: Node) -> bool:
    return node._node_class is NodeClass.VARIABLE or node.op == "VarHandleOp"


def _is_async_on_tensors(node: Node) -> bool:
    if not (node._definition and node._definition.is_async and node._ports) or node._ports.held_inputs:
        return False
    has_references = node._ports.ref_outputs or any(port.is_ref for port in node.inputs)
    return not has_references and all(
        each.itemsize or each is string for each in node._input_types + node._output_types
    )


def _free_plan(plan: int, open_runs: set[int]) -> None:
    """Free a plan, and the open runs that are garbage together with it. This precedes their own finalisers."""
    while open_runs:
        free_run(open_runs.pop())
    free_idle_runs(plan)
    free(plan)
