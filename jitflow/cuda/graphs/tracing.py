"""Goes through a subgraph's steps and puts their kernels on a queue. Static values are computed on the way."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from jitflow.cuda.gpu import Gpu
from jitflow.cuda.graphs.steps import Carried, Compute, Forward, Loop, Step, Subgraph
from jitflow.cuda.launchers import Call
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.queues import Queue
from jitflow.cuda.residence import MOST_INTEGERS_ON_HOST
from jitflow.cuda.strides import copies_of
from jitflow.dtypes import Array
from jitflow.errors import OpError
from jitflow.graph.node import NodeClass, Port

Values = dict[Port, Any]
Pauses = Generator[None, None, Any]  # it yields wherever a run may be cancelled


class _AlreadyRead:
    """Stands for the GPU's variables. A trace is given their values in place of their handles."""

    @staticmethod
    def read(value: Tensor, dtype: object) -> Tensor:
        return value


class Trace:
    """`constant` gives a constant's copy on the GPU. Subclasses say how a loop is run."""

    def __init__(self, queue: Queue, constant: Callable[[Array], Tensor]) -> None:
        self.queue, self.constant = queue, constant
        self.constants: set[int] = set()  # the ids of the Const nodes' arrays

    def subgraph(self, subgraph: Subgraph, operands: Sequence[Operand]) -> Pauses:
        """Return the outputs."""
        yield from self.steps(subgraph.steps, values := dict(zip(subgraph.inputs, operands, strict=True)))
        outputs = enumerate(values[port] for port in subgraph.outputs)
        return [x if slot in subgraph.host_outputs else self.resident(x) for slot, x in outputs]

    def steps(self, steps: Sequence[Step], values: Values) -> Pauses:
        for step in steps:
            if isinstance(step, Loop):
                yield from self.steps(step.entering, values)
                state = yield from self.loop(step, [self._initial(each, values) for each in step.variables], values)
                values |= {
                    port: x for variable, x in zip(step.variables, state, strict=True) for port in variable.results
                }
            elif isinstance(step, Compute):
                values.update(zip(step.outputs, self._compute(step, [values[x] for x in step.inputs]), strict=True))
            elif isinstance(step, Forward) and step.inputs:
                values.update(dict.fromkeys(step.outputs, values[step.inputs[0]]))
            for port in step.last_uses:
                del values[port]

    def loop(self, loop: Loop, state: list[Operand], values: Values) -> Pauses:
        """Return the variables' last values."""
        raise NotImplementedError

    def head(self, loop: Loop, state: Sequence[Operand], values: Values) -> Pauses:
        """Return the test's value."""
        values.update(zip((variable.current for variable in loop.variables), state, strict=True))
        yield from self.steps(loop.head, values)
        return values[loop.test]

    def body(self, loop: Loop, values: Values) -> Pauses:
        """Return the variables' next values."""
        yield from self.steps(loop.body, values)
        return [values.pop(variable.updated) for variable in loop.variables]

    def resident(self, x: Operand) -> Tensor:
        return self.constant(x) if id(x) in self.constants and not isinstance(x, Tensor) else self.queue.resident(x)

    def indices(self, x: Operand) -> Operand:
        """Return indices in the form in which they are to be checked."""
        return x

    def _initial(self, variable: Carried, values: Values) -> Operand:
        x = values[variable.initial]
        return copies_of(self.queue, [self.resident(x)])[0] if variable.in_place else x

    def _compute(self, step: Compute, operands: list[Any]) -> Sequence[Operand]:
        node, launcher = step.node, step.launcher
        if node._node_class is NodeClass.CONSTANT:
            self.constants.add(id(node.attrs["value"]))
            return [node.attrs["value"]]
        call = Call(self.queue, _AlreadyRead, node, step.in_place)
        try:
            if launcher and launcher.measures:
                return list(map(np.asarray, launcher.function(call, *operands)))
            if not launcher or _is_bookkeeping(step, operands):
                with np.errstate(all="ignore"):
                    return list(map(np.asarray, call.on_host(operands)))
            host, indices = launcher.host_slots(node), launcher.index_slots(node)
            for slot, x in enumerate(operands):
                operands[slot] = self.indices(x) if slot in indices else x if slot in host else self.resident(x)
            return launcher.function(call, *operands)
        except OpError as error:
            raise error if error.node else node._error(error.message, type(error)) from None


def _is_bookkeeping(step: Compute, operands: Sequence[Operand]) -> bool:
    """Return whether a step works on a few known integers, as a counter's does."""
    is_small = all(not isinstance(x, Tensor) and x.size <= MOST_INTEGERS_ON_HOST for x in operands)
    is_elementwise = step.launcher and not step.launcher.host  # any other may give many more
    return is_small and bool(is_elementwise) and not any(dtype.is_floating for dtype in step.node._output_types)


class EagerTrace(Trace):
    """Launches each kernel as it comes, and reads loops' tests and checks indices on the host."""

    queue: Gpu

    def loop(self, loop: Loop, state: list[Operand], values: Values) -> Pauses:
        while self.indices((yield from self.head(loop, state, values))):
            state = yield from self.body(loop, values)
            self.queue.wait_for_stream()
            yield
        return state

    def indices(self, x: Operand) -> Operand:
        return self.queue.to_host(x) if isinstance(x, Tensor) else x
