"""Runs the markers of a step from Python: before they are compiled, and when a step has to wait for the step lock."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Any

from jitflow.graph.node import Node
from jitflow.kernels.steps import count_steps, step_params
from jitflow.native.calls import Context
from jitflow.ops.environment import Environment
from jitflow.ops.flow.steps import BEGIN_STEP
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.step_lock import StepLock
from jitflow.sched.workers import Workers


class StepKernel(NumpyKernel):
    """A `_BeginStep` first takes the lock, by `try_to_begin` or else by `start`, and then runs as the others do."""

    def __init__(self, node: Node, env: Environment) -> None:
        super().__init__(node, env)
        self.begins_step = node.op == BEGIN_STEP
        self._lock = StepLock.of(env.resources)
        self._steps, self._closed_bit, self._commits = step_params(node)

    def try_to_begin(self, context: int) -> bool:
        """Return False if the node begins a step and the lock is closed."""
        return not self.begins_step or count_steps(context, self._steps, self._closed_bit)

    def start(self, inputs: Sequence[Any], threads: Workers) -> Awaitable[Any]:
        """Wait for the lock. The one input is the run's context."""
        return self._lock.begin_step(inputs[0], self._steps, self._closed_bit)

    def run(self, context: int, handles: Sequence[int], outputs: int) -> None:
        if not self.begins_step:
            count_steps(context, self._steps, 0)
        Context(context).committed_steps += self._commits

    def store(self, context: int, results: Sequence[Any], outputs: int) -> None:
        self.run(context, (), outputs)
