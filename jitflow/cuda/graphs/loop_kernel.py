"""Makes one kernel of a loop that is elementwise throughout. Each thread keeps its elements' state in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from jitflow.cuda.expressions import KernelWriter, Symbol
from jitflow.cuda.kernel import BLOCK_THREADS
from jitflow.cuda.memory import Block, Tensor
from jitflow.cuda.queues import DryRun, Queue
from jitflow.cuda.strides import copy_each
from jitflow.dtypes import Array
from jitflow.ir.expressions import Read, Reduce
from jitflow.ir.nests import Nest, dense_strides

_MOST_STEPS = 2000
# A launch ends after this much work, or this many iterations, so that the run can be cancelled within milliseconds.
_STEPS_IN_A_LAUNCH, _MOST_ITERATIONS = 1 << 35, 4096

Launch = tuple[Nest, dict[int, Tensor], Sequence[Tensor]]  # a nest, its inputs by number, and its outputs


class NestLog(DryRun):
    """Keeps the nests that would be launched. What it uploads is real."""

    nests: list[Launch]

    def __init__(self, upload: Callable[[Array], Tensor]) -> None:
        super().__init__()
        self.nests, self._upload = [], upload

    def upload(self, x: Array) -> Tensor:
        return self._upload(x)


class Iteration(NamedTuple):
    state: Sequence[Tensor]
    head: Sequence[Launch]
    test: Tensor
    body: Sequence[Launch]
    updated: Sequence[Tensor]

    @property
    def size(self) -> int:
        return max(x.size for x in self.state)

    @property
    def step_count(self) -> int:
        return sum(len(nest.steps) for nest, *_ in [*self.head, *self.body])

    def is_elementwise(self) -> bool:
        """Return whether every tensor has one element or `size`, and each element depends only on its like."""
        sizes: dict[Block, int] = {}
        for nest, inputs, outputs in [*self.head, *self.body]:
            accesses: list[tuple[Any, Tensor]] = [
                (step, inputs[step.input]) for step in nest.steps if isinstance(step, Read)
            ]
            for access, x in [*accesses, *((write, outputs[write.output]) for write in nest.writes)]:
                is_dense = x.size == math.prod(nest.dims) and access.strides == dense_strides(nest.dims)
                is_single = x.size == 1 and (isinstance(access, Read) or math.prod(nest.dims) == 1)
                if nest.reduced or access.offset or not (is_dense or is_single):
                    return False
                if x.size not in (1, self.size) or sizes.setdefault(x.block, x.size) != x.size:
                    return False
        ends = [*self.state, self.test, *self.updated]
        fit = all(x.size in (1, self.size) and sizes.setdefault(x.block, x.size) == x.size for x in ends)
        return fit and self.size > 0 and self.step_count <= _MOST_STEPS


def launch_iterations(queue: Queue, iteration: Iteration) -> Tensor:
    """Queue the kernel, which updates the state. Return a flag that says whether the loop has more iterations."""
    launches = [*iteration.head, *iteration.body]
    made = {x.block for *_, outputs in launches for x in outputs}
    used = [*(x for _, inputs, _ in launches for x in inputs.values()), iteration.test, *iteration.updated]
    given = list({x.block: x for x in [*iteration.state, *used] if x.block not in made}.values())
    # Every thread reads the scalars, so their new values wait elsewhere until the kernel has ended.
    results = [queue.empty(x.shape, x.dtype) if x.size == 1 else x for x in iteration.state]
    buffers = [goes_on := queue.empty((), bool), *results, *given]
    writer = KernelWriter({f"b{number}": x.dtype for number, x in enumerate(buffers)})
    values: dict[Block, Symbol] = {}

    def compute(part: Sequence[Launch]) -> None:
        for nest, inputs, outputs in part:
            steps: dict[int, Symbol] = {}
            for number, step in enumerate(nest.steps):
                if isinstance(step, Read):
                    steps[number] = values[inputs[step.input].block]
                elif not isinstance(step, Reduce):
                    steps[number] = writer.run_step(step, steps)
            values.update({outputs[write.output].block: steps[write.step] for write in nest.writes})

    def place(x: Any) -> str:
        return "0" if x.size == 1 else "index"

    work = max(iteration.size * iteration.step_count, 1)
    with writer.grid_loop(iteration.size):
        values |= {x.block: writer.load(f"b{number}", place(x)) for number, x in enumerate(given, 1 + len(results))}
        writer.add(f"left = {writer.size(min(max(_STEPS_IN_A_LAUNCH // work, 1), _MOST_ITERATIONS))}")
        with writer.block("while left > 0"):
            compute(iteration.head)
            with writer.block(f"if not {values[iteration.test.block].name}"):
                writer.add("break")
            compute(iteration.body)
            old, new = ([values[x.block].name for x in each] for each in (iteration.state, iteration.updated))
            writer.add(f"{', '.join(old)} = {', '.join(new)}", "left -= 1")
        for number, x in enumerate(iteration.state, 1):
            with writer.block("if index == 0") if x.size == 1 else nullcontext():
                writer.store(f"b{number}", place(x), values[x.block])
        with writer.block("if index == 0"):
            writer.add("b0[0] = left == 0")
    queue.launch(writer.kernel(), -(-iteration.size // BLOCK_THREADS), buffers, writer.sizes)
    copy_each(queue, [(new, old) for new, old in zip(results, iteration.state, strict=True) if new is not old])
    return goes_on
