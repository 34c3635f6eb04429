"""The `with` blocks that give new ops their names, devices and control dependencies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jitflow.build import nest
from jitflow.build.context import CURRENT, changed
from jitflow.build.core import Symbol, apply_op, composite, control_node, graph_of
from jitflow.build.tensor import Tensor
from jitflow.build.tensor_array import TensorArray
from jitflow.build.variables import Variable
from jitflow.errors import InvalidArgumentError
from jitflow.graph.devices import DeviceSpec, parse_device
from jitflow.graph.node import Node


@contextmanager
def name_scope(name: str | None) -> Iterator[str]:
    """Put `name/` before the names of new ops, with a suffix if it has been used before.

    Gives the whole prefix, which enters the same scope again. None goes back to no prefix.
    """
    context = CURRENT.get()
    if not name or name.endswith("/"):
        prefix = name or ""
    else:
        wanted = context.prefix + name
        prefix = f"{context.graph._unique_scope_name(wanted) if context.graph else wanted}/"
    with changed(prefix=prefix):
        yield prefix


@contextmanager
def device(device_name: str | None) -> Iterator[None]:
    """Ask for new ops to run on a device, such as "/cpu:1". Parts that it leaves out come from the block around it."""
    with changed(device=refined_device(CURRENT.get().device, str(device_name)) if device_name else ""):
        yield


def refined_device(outer: str, inner: str) -> str:
    parts = zip(parse_device(outer), parse_device(inner), strict=True)
    return str(DeviceSpec._make(old if new is None else new for old, new in parts))


@contextmanager
def colocate_with(target: Node | Tensor | Variable) -> Iterator[None]:
    """Have new ops run on the same device as `target`."""
    if not isinstance(target, Node | Tensor | Variable):
        raise InvalidArgumentError(f"expected a node, a tensor or a variable, got {type(target).__name__}")
    node = target if isinstance(target, Node) else (target.handle if isinstance(target, Variable) else target).node
    with graph_of([node]), changed(colocated=(*CURRENT.get().colocated, node), device=""):
        yield


@contextmanager
def control_dependencies(control_inputs: Iterable[Any] | None) -> Iterator[None]:
    """Have new ops wait for these nodes or tensors. None clears the dependencies of the blocks around this one."""
    nodes = () if control_inputs is None else _control_nodes(control_inputs)
    if not nodes:
        with changed(controls=() if control_inputs is None else CURRENT.get().controls):
            yield
        return
    with graph_of(nodes), changed(controls=(*CURRENT.get().controls, *nodes)):
        yield


@composite
def group(*inputs: Any, name: str | None = None) -> Node:
    """Return a node that is done when all of `inputs` are: nodes or tensors, nested in any way."""
    with control_dependencies(inputs):
        return no_op(name or "group_deps")


def no_op(name: str | None = None) -> Node:
    """Return a node that does nothing but wait for the current control dependencies."""
    return apply_op("NoOp", name=name)


def _control_nodes(inputs: Any) -> tuple[Node, ...]:
    values = [inputs] if isinstance(inputs, Symbol | Node) else list(inputs)
    leaves = [leaf for leaf in nest.flatten(values) if leaf is not None]
    return tuple(control_node(leaf.flow if isinstance(leaf, TensorArray) else leaf) for leaf in leaves)
