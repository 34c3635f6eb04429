"""The function library of a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jitflow.errors import InvalidArgumentError, NotFoundError
from jitflow.graph.spec import NodeSpec, attr_key
from jitflow.ops.attrs import Attrs, FunctionAttr
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.ops.flow.functional import never_reached
from jitflow.ops.signature import Arg, Signature

# The ops that are inlined, with the attrs that name their functions.
CALL_ATTRS = {
    op: attrs
    for ops, attrs in {
        "PartitionedCall StatefulPartitionedCall BatchFunction": ("f",),
        "If StatelessIf": ("then_branch", "else_branch"),
        "Case StatelessCase": ("branches",),
        "While StatelessWhile": ("cond", "body"),
    }.items()
    for op in ops.split()
}


class DirectCall(OpDef):
    """The op type of a node whose op is a function's name."""


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    nodes: tuple[NodeSpec, ...]
    returns: Mapping[str, str]  # for each output, its tensor in the body
    control_returns: Mapping[str, str]  # for each control output, the node that a call must run
    attr_types: Mapping[str, str]  # the attrs that a call supplies, each with a type such as "type" or "list(int)"
    attr_defaults: Attrs
    attrs: Attrs  # hints such as `_noinline`
    is_stateful: bool

    @cached_property
    def definition(self) -> DirectCall:
        definition = DirectCall(
            self.name, Signature(self.inputs, self.outputs, {}), "", never_reached, None, self.is_stateful
        )
        definition.defaults = dict(self.attr_defaults)
        return definition

    def content_key(self) -> Hashable:
        nodes = frozenset((node.name, node.op, node.inputs, attr_key(node.attrs)) for node in self.nodes)
        tables = self.returns, self.control_returns, self.attr_types, self.attr_defaults
        return self.inputs, self.outputs, nodes, attr_key(tables)


class SavedGradient(NamedTuple):
    """A custom gradient that TensorFlow 2 saved. Its function takes the outputs' gradients and then its captures."""

    function: str
    gives: tuple[int, ...]  # for each result, the input of the node that it is the gradient of
    # For each capture, where the functions that have it keep it: a tensor's name, or an argument's negative index.
    captures: tuple[Mapping[str, str | int], ...]


@dataclass(frozen=True)
class Library:
    """Immutable, so that graphs share it. Most of a model's functions never run, so each is decoded on first use."""

    loaders: Mapping[str, Callable[[], Function]] = field(default_factory=dict)  # each keeps its result
    gradients: Mapping[str, str] = field(default_factory=dict)
    saved_gradients: Mapping[str, SavedGradient] = field(default_factory=dict)  # by `_gradient_op_type`

    def __contains__(self, name: str) -> bool:
        return name in self.loaders

    def function(self, name: str) -> Function:
        if name not in self.loaders:
            raise NotFoundError(f"the graph has no function named '{name}'")
        return self.loaders[name]()

    def definition(self, name: str) -> DirectCall | None:
        return self.function(name).definition if name in self.loaders else None

    def merged(self, other: Library) -> Library:
        """Return the union of two libraries. A name may be in both only if it means the same."""
        for name in self.loaders.keys() & other.loaders.keys():
            if self.function(name).content_key() != other.function(name).content_key():
                raise InvalidArgumentError(f"the graph already has a different function named '{name}'")
        for name in self.gradients.keys() & other.gradients.keys():
            if self.gradients[name] != other.gradients[name]:
                raise InvalidArgumentError(f"function '{name}' already has the gradient '{self.gradients[name]}'")
        loaders, gradients = {**other.loaders, **self.loaders}, {**other.gradients, **self.gradients}
        # A name such as "CustomGradient-7" is unique only in one file, so it means nothing in another's functions.
        is_extended = len(loaders) > len(self.loaders)
        return Library(loaders, gradients, {} if is_extended else self.saved_gradients)


def called_functions(op: str, attrs: Attrs, definition: OpDef | None) -> list[FunctionAttr]:
    """Return the functions that a node calls, in the order of `CALL_ATTRS`."""
    if isinstance(definition, DirectCall):
        return [FunctionAttr(op, attrs)]
    if op not in CALL_ATTRS or definition is not DEFINED.get(op):
        return []
    values = [attrs.get(name) for name in CALL_ATTRS[op]]
    functions = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
    if not functions or not all(isinstance(function, FunctionAttr) for function in functions):
        raise InvalidArgumentError(f"{op} needs a function in {' and '.join(CALL_ATTRS[op])}")
    return [function for function in functions if function is not None]
