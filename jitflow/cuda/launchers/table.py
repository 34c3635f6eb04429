"""The form of a launcher, and the table of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jitflow.cuda.memory import Tensor
from jitflow.cuda.queues import Queue
from jitflow.dtypes import DType, float32, float64
from jitflow.graph.node import Node
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import Kernel
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import Dims
from jitflow.ops.static import Static, element_count

_MOST_ITEMS = 256  # of a host operand that a shape rule is shown


class Call(NamedTuple):
    """What a launcher is given before the node's inputs."""

    gpu: Queue
    variables: Any  # the GPU's `Variables`
    node: Node
    in_place: bool = False  # it may overwrite its first input

    @property
    def attrs(self) -> Attrs:
        return self.node.attrs

    @property
    def dtype(self) -> DType:
        """Return the dtype of the node's first result, before any epilogue."""
        return self.node._input_types[0] if "epilogue" in self.attrs else self.node._output_types[0]

    def shapes(self, *inputs: Any) -> list[Dims]:
        """Return the outputs' shapes by the op's own rule, which raises if the inputs do not fit."""
        assert self.node._definition
        statics = [Static(x.shape, None if type(x) is Tensor or x.size > _MOST_ITEMS else x) for x in inputs]
        shapes: list[Any] = [static.shape for static in self.node._definition.infer(statics, self.attrs)]
        assert None not in map(element_count, shapes)
        return shapes

    def on_host(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the outputs of the op's NumPy kernel."""
        assert self.node._definition
        return self.node._definition.flatten(self.node._definition.bind(self.attrs)(inputs))


class Launcher(NamedTuple):
    """`function` returns a list with a tensor for each output, or a host array if it is one that `measures`."""

    function: Callable[..., Sequence[Any]]
    host: tuple[int, ...]  # the inputs that it reads on the host, such as axes; negative ones count from the end
    indices: slice = slice(0)  # the inputs that it checks on the host if they are there, and else in its kernel
    measures: bool = False
    moves: bool = False  # it needs no arithmetic in its tensors' dtype, so that may be a 16-bit float
    library: str = ""  # the one without which it is slow
    is_async: bool = False  # it is a coroutine, and the only way to run its op
    accepts: Callable[[Node], bool] = lambda node: True

    def host_slots(self, node: Node) -> set[int]:
        given: set[int] = node.attrs.get("_host_inputs", set())
        return {slot % len(node._input_types) for slot in self.host} | self.index_slots(node) | given

    def index_slots(self, node: Node) -> set[int]:
        return set(range(len(node._input_types))[self.indices])


LAUNCHERS: dict[str, Launcher] = {}


def launcher(ops: str, *, host: tuple[int, ...] = (), **options: Any) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        LAUNCHERS.update(dict.fromkeys(ops.split(), Launcher(function, host, **options)))
        return function

    return register


def launcher_of(node: Node) -> Launcher | None:
    return LAUNCHERS.get("_Elementwise" if isinstance(node._definition, ElementwiseDef) else node.op)


def has_floats(node: Node) -> bool:
    return node.attrs["T"] in (float32, float64)


def has_channels_last(node: Node) -> bool:
    return has_floats(node) and node.attrs["data_format"] == "NHWC"
