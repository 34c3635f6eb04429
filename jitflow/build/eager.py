"""Outside any graph, an op on arrays computes at once. It is built in a graph of its own, which is then run."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from jitflow.build import nest
from jitflow.build.context import current_graph
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.dtypes import Array
from jitflow.errors import OpError
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.environment import Environment, Resources
from jitflow.ops.numerics import kernel_arithmetic

_PLAIN = (NodeClass.OTHER, NodeClass.CONSTANT, NodeClass.IDENTITY)


def compute(builder: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return what `builder` gives, with an array or a NumPy scalar for each tensor, and None for each node."""
    with Graph._internal() as graph:
        built = builder(*args, **kwargs)
    leaves = nest.flatten(built)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if any(getattr(leaf, "graph", None) is graph and not isinstance(leaf, Tensor | Node) for leaf in leaves):
        current_graph()  # raises, since state such as a variable needs a graph
    if all(map(_is_plain, graph.nodes)):
        values = _evaluated(graph)
        arrays = iter([np.array(values[tensor._port]) for tensor in tensors])
    else:
        from jitflow.session.api.session import Session

        with Session(graph, jit="off", threads=1) as session:
            arrays = iter(session.run_sync(tensors, targets=[leaf for leaf in leaves if isinstance(leaf, Node)]))

    def value_of(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return None if isinstance(leaf, Node) else leaf
        array = np.asarray(next(arrays))
        return array if array.ndim else array[()]

    return nest.map_leaves(value_of, built)


def _is_plain(node: Node) -> bool:
    """Return whether a node's NumPy kernel can be called with no executor."""
    definition = node._definition
    has_handles = any(dtype.kind == "O" for dtype in node._output_types)
    return node._node_class in _PLAIN and definition is not None and not definition.is_async and not has_handles


@lru_cache(256)
def _resources_for(op: str, seeds: tuple[Any, Any]) -> Resources:
    """Return the resources that an eager op runs with.

    A seeded op goes on with its stream from one call to the next, as its node would from run to run.
    """
    return Resources()


def _evaluated(graph: Graph) -> dict[Port, Array]:
    values: dict[Port, Array] = {}
    for node in graph.nodes:
        assert node._definition
        seeds = node.attrs.get("seed"), node.attrs.get("seed2")
        env = Environment(_resources_for(node.op, seeds), node.op, "") if node._is_stateful else None
        try:
            with kernel_arithmetic():
                results = node._definition.bind(node.attrs, env)([values[port] for port in node.inputs])
        except OpError as error:
            raise node._error(error.message, type(error)) from None
        except (ValueError, IndexError) as error:
            raise node._error(str(error)) from None
        for slot, (result, dtype) in enumerate(zip(node._definition.flatten(results), node._output_types, strict=True)):
            values[Port(node, slot)] = np.asarray(result, dtype.dtype)
    return values
