"""Runs a subgraph: kernel by kernel when its shapes are new, and by replaying CUDA graphs when they recur."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Generator, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitflow.cuda.gpu import Gpu
from jitflow.cuda.graphs.capture import Capture, CapturingTrace, NotCapturableError
from jitflow.cuda.graphs.steps import Subgraph
from jitflow.cuda.graphs.tracing import EagerTrace, Trace
from jitflow.cuda.kernel import Kernel
from jitflow.cuda.memory import Block, Operand, Tensor
from jitflow.cuda.queues import DryRun
from jitflow.cuda.variables import Variables
from jitflow.dtypes import Array
from jitflow.errors import OpError
from jitflow.native.loader import LOADER
from jitflow.ops.environment import Environment

_MOST_KEYS = 16


class Recording:
    """CUDA graphs for inputs of some shapes. An input is read where it lay at the capture, unless it is `moving`."""

    def __init__(self, gpu: Gpu, subgraph: Subgraph, operands: Sequence[Any], moving: set[int], constant: Any) -> None:
        self._gpu, self._capture = gpu, Capture(gpu)
        capture, data = self._capture, {slot: x for slot, x in enumerate(operands) if slot not in subgraph.keyed}
        self._staged = {
            k: capture.empty(x.shape, x.dtype) for k, x in data.items() if k in moving or type(x) is not Tensor
        }
        self._bound = {slot: x.address for slot, x in data.items() if slot not in self._staged}
        given = {k: Tensor(Block(address), data[k].shape, data[k].dtype) for k, address in self._bound.items()}
        given |= self._staged
        inputs = [given.get(slot, x) for slot, x in enumerate(operands)]
        try:
            self._outputs = _finish(CapturingTrace(capture, constant), subgraph, inputs)
            capture.end_segment(None)
        finally:
            capture.abandon()

    def moved(self, operands: Sequence[Any]) -> set[int]:
        return {
            k for k, address in self._bound.items() if type(operands[k]) is not Tensor or operands[k].address != address
        }

    def replay(self, operands: Sequence[Operand]) -> Generator[None, None, list[Operand] | None]:
        """Return the outputs, or None if a kernel set the fault flag. It yields between a loop's launches."""
        gpu, fault = self._gpu, self._capture.fault
        for slot, tensor in self._staged.items():
            gpu.copy(tensor, operands[slot])
        for graph, repeats in self._capture.segments:
            gpu.driver.launch_graph(gpu.stream, graph)
            while repeats and gpu.to_host(repeats) and not (fault and gpu.to_host(fault)):
                yield
                gpu.driver.launch_graph(gpu.stream, graph)
        outputs = [gpu.copy_of(x) if isinstance(x, Tensor) else np.array(x) for x in self._outputs]
        return None if fault and gpu.to_host(fault) else outputs


def _finish(trace: Trace, subgraph: Subgraph, operands: Sequence[Operand]) -> list[Operand]:
    """Return the outputs of a trace that never pauses."""
    try:
        next(trace.subgraph(subgraph, operands))
    except StopIteration as end:
        return list(end.value)
    raise AssertionError


def kernels_for(subgraph: Subgraph, operands: Sequence[Any]) -> list[Kernel]:
    """Return the kernels that a capture would launch. Only the shapes of the inputs that are not keyed are read."""
    queue = DryRun()
    inputs = [x if slot in subgraph.keyed else queue.empty(x.shape, x.dtype) for slot, x in enumerate(operands)]
    with suppress(NotCapturableError, OpError):  # a run reports it
        _finish(CapturingTrace(queue, queue.upload), subgraph, inputs)
    return list(queue.kernels)


@dataclass
class _Entry:
    """What is known of the runs with one key."""

    runs: int = 0
    is_capturable: bool = True
    moving: set[int] = field(default_factory=set)
    idle: Recording | None = None  # a run takes it away while it uses it


class SubgraphLaunch:
    """The kernel of a subgraph's node. All but its waiting is done on the GPU's one thread."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._constants: dict[int, Tensor] = {}

    async def __call__(self, variables: Variables, env: Environment, inputs: Sequence[Any]) -> list[Operand]:
        outputs: list[Operand] = []
        steps = self._run(variables, inputs, outputs)
        while (compiling := await variables.gpu.off_loop(next, steps, False)) is not False:
            for future in compiling or ():
                await asyncio.shield(asyncio.wrap_future(future))
        return outputs

    def clear(self) -> None:
        for entry in list(self._entries.values()):
            entry.idle = None

    def _run(self, variables: Variables, inputs: Sequence[Any], outputs: list[Operand]) -> Generator[Any, None, None]:
        gpu, subgraph, operands = variables.gpu, self.subgraph, list(inputs)
        for slot, (reader, dtype) in subgraph.variables.items():
            try:
                operands[slot] = variables.read(inputs[slot], dtype)
            except OpError as error:
                raise reader._error(error.message, type(error)) from None

        def constant(x: Array) -> Tensor:
            return self._constants.get(id(x)) or self._constants.setdefault(id(x), gpu.constant(x))

        entry, results = self._entry_for(operands), None
        if entry.runs == 1 and gpu.driver.capability:
            yield [LOADER.request(kernel.unit(gpu.driver.capability)) for kernel in kernels_for(subgraph, operands)]
        recording, entry.idle = entry.idle, None
        if recording and (moved := recording.moved(operands)):
            recording, entry.moving = None, entry.moving | moved
        if not recording and entry.is_capturable and (entry.runs > 1 or subgraph.has_loops):
            try:
                recording = Recording(gpu, subgraph, operands, entry.moving, constant)
                gpu.caches.add(self)
            except (NotCapturableError, OpError):  # a run kernel by kernel meets a real error at its proper place
                entry.is_capturable = False
        if recording and (results := (yield from recording.replay(operands))) is not None:
            entry.idle = recording
        outputs += (yield from EagerTrace(gpu, constant).subgraph(subgraph, operands)) if results is None else results

    def _entry_for(self, operands: Sequence[Any]) -> _Entry:
        values = [operands[slot].tobytes() for slot in self.subgraph.keyed]
        entry = self._entries.setdefault(key := (*(x.shape for x in operands), *values), _Entry())
        self._entries.move_to_end(key)
        if len(self._entries) > _MOST_KEYS:
            self._entries.popitem(last=False)
        entry.runs += 1
        return entry
