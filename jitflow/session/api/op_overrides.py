"""Reads a Session's `ops` argument."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

from jitflow.errors import InvalidArgumentError, NotFoundError
from jitflow.graph.graph import DataflowGraph
from jitflow.ops.definition import OpDef
from jitflow.ops.user import SuppliedOps, UserOpDef
from jitflow.passes.op_overrides import OpOverrides, Override

if TYPE_CHECKING:
    from jitflow.build.scalar_functions import ElementwiseOp
    from jitflow.build.user_ops import UserOp

    AnyOp = UserOp | ElementwiseOp


def parse_overrides(ops: Any, graph_or_graph_def: Any) -> OpOverrides:
    if not isinstance(ops, Iterable | None) or isinstance(ops, str):
        raise InvalidArgumentError(f"ops must be a list of ops or a dict from ops to functions, not {ops!r:.60}")
    if not ops:
        return OpOverrides()
    nodes = graph_or_graph_def.nodes if isinstance(graph_or_graph_def, DataflowGraph) else []
    built_with = {node._definition for node in nodes}
    if isinstance(ops, Mapping):
        return OpOverrides(dict(_replacement(key, function, built_with) for key, function in ops.items()))
    by_name: dict[str | OpDef, Override] = {}
    for op in dict.fromkeys(ops):
        if not _is_op(op):
            raise InvalidArgumentError(f"{op!r:.60} is not an op; make it one with @jf.op")
        definition = op.definition
        if definition not in built_with and by_name.setdefault(op.name, definition) is not definition:
            raise InvalidArgumentError(f"ops holds two ops named '{op.name}'")
    return OpOverrides(by_name)


def supplied_ops(ops: Any) -> SuppliedOps:
    """Return the op types that an `ops` argument supplies, with what they declare."""
    return {
        key if isinstance(key, str) else key.name: override.declared if isinstance(override, UserOpDef) else None
        for key, override in parse_overrides(ops, None).by_op.items()
    }


def check_matches(keys: Iterable[str | AnyOp], graph: DataflowGraph) -> None:
    """Raise NotFoundError for an override that matches no op, since a test would then call the real thing."""
    missing = {key if isinstance(key, str) else key.name for key in keys} - {node.op for node in graph.nodes}
    for name in graph._library.loaders:
        if missing:
            missing -= {node.op for node in graph._library.function(name).nodes}
    if missing:
        users = sorted(
            {node.op for node in graph.nodes if isinstance(node._definition, UserOpDef | None)} | {*graph._custom_ops}
        )
        raise NotFoundError(f"ops names {sorted(missing)}, but the graph has no such op; its user ops are {users}")


def _is_op(value: object) -> TypeGuard[AnyOp]:
    """Return whether `value` is a user's op. The classes are slow to import, and most sessions are given no ops."""
    from jitflow.build.scalar_functions import ElementwiseOp
    from jitflow.build.user_ops import UserOp

    return isinstance(value, UserOp | ElementwiseOp)


def _replacement(key: Any, function: Any, built_with: set[OpDef | None]) -> tuple[str | OpDef, Override]:
    from jitflow.build.scalar_functions import ElementwiseOp

    if not (isinstance(key, str) or _is_op(key)):
        raise InvalidArgumentError(f"a key of ops must be an op or an op's name, not {key!r:.60}")
    if not callable(function):
        raise InvalidArgumentError(f"ops must map {key!r} to a function, not to {function!r:.60}")
    override = function.definition if _is_op(function) else function
    if isinstance(key, str):
        return key, override
    if isinstance(key, ElementwiseOp):
        return key.name, override if isinstance(override, OpDef) else ElementwiseOp(function, name=key.name).definition
    if not isinstance(override, OpDef):
        override = UserOpDef(key.name, function, key.definition.declared)
    return key.definition if key.definition in built_with else key.name, override
