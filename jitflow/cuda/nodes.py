"""The Python kernels of the nodes that a GPU's partition is rewritten to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jitflow.cuda.gpu import Gpu
from jitflow.cuda.launchers import Call, Launcher
from jitflow.cuda.memory import Tensor
from jitflow.cuda.variables import Variables
from jitflow.errors import OpError
from jitflow.graph.node import Node
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.ops.environment import Environment
from jitflow.ops.static import Static


@dataclass(frozen=True, eq=False, repr=False)
class GpuTask:
    """What a node does. `run` takes the GPU's variables, the node's environment and its inputs, and gives a list."""

    run: Callable[..., Any]
    nodes: Sequence[Node]  # the original ones; an error names the last unless it names another
    gpu_number: int
    statics: Sequence[Static]
    input_statics: Sequence[Static]

    def __repr__(self) -> str:
        return f"<{', '.join(node.name for node in self.nodes)} on GPU {self.gpu_number}>"

    def queue(self, env: Environment, inputs: Sequence[Any]) -> list[Any]:
        variables = Variables.of(env.resources, self.gpu_number)
        with self._blamed(), variables.gpu.driver.context():
            results = self.run(variables, env, inputs)
        return _outputs(variables.gpu, results)

    async def wait(self, env: Environment, inputs: Sequence[Any]) -> list[Any]:
        variables = Variables.of(env.resources, self.gpu_number)
        with self._blamed():
            return _outputs(variables.gpu, await self.run(variables, env, inputs))

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except OpError as error:
            if error.node is not None:
                raise
            raise self.nodes[-1]._error(error.message, type(error)) from None


def _outputs(gpu: Gpu, results: Sequence[Any]) -> list[Any]:
    return [gpu.handles.make(x) if type(x) is Tensor else x for x in results]


class GpuTaskDef(OpDef):
    """An op that only a rewritten graph knows. It counts as stateful, so that later passes leave it alone."""

    @staticmethod
    def of(name: str, kernel: Callable[..., Any]) -> GpuTaskDef:
        return GpuTaskDef(name, "inputs: *Tin -> outputs: *Tout", "", kernel, stateful=True)

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        return partial(self.kernel, attrs["step"], env)

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return list(attrs["step"].statics)


class NodeLaunch:
    def __init__(self, launcher: Launcher, node: Node) -> None:
        self._function, self._node = launcher.function, node
        self._is_async = launcher.is_async
        self._left = launcher.host_slots(node)

    def __call__(self, variables: Variables, env: Environment, inputs: Sequence[Any]) -> Sequence[Any]:
        gpu = variables.gpu
        operands = [x if slot in self._left or self._is_async else gpu.resident(x) for slot, x in enumerate(inputs)]
        return self._function(Call(gpu, variables, self._node), *operands)


def upload(variables: Variables, env: Environment, inputs: Sequence[Any]) -> list[Tensor]:
    return [variables.gpu.resident(inputs[0])]


class ConstantUpload:
    """Copies its input in the first run only."""

    _tensor: Tensor | None = None

    def __call__(self, variables: Variables, env: Environment, inputs: Sequence[Any]) -> list[Tensor]:
        self._tensor = self._tensor or variables.gpu.keepable(variables.gpu.resident(inputs[0]))
        return [self._tensor]


async def download(variables: Variables, env: Environment, inputs: Sequence[Any]) -> list[Any]:
    return [await variables.gpu.off_loop(variables.gpu.to_host, inputs[0])]


async def run_on_host(
    node: Node, slots: Sequence[int], variables: Variables, env: Environment, inputs: Sequence[Any]
) -> list[Any]:
    """Run the NumPy kernel of an op whose inputs at `slots` may be variables on the GPU."""
    assert node._definition
    kernel = np.errstate(all="ignore")(node._definition.bind(node.attrs, env))
    result = await variables.on_host([inputs[slot] for slot in slots], partial(kernel, inputs))
    return node._definition.flatten(await result if node._definition.is_async else result)
