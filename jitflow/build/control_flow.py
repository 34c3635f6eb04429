"""`cond`, `case`, `switch_case` and `while_loop`, over nested values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from jitflow import dtypes
from jitflow.build import nest
from jitflow.build.arrays import ensure_shape
from jitflow.build.context import CURRENT, changed
from jitflow.build.core import (
    Symbol,
    TensorLike,
    call,
    composite,
    convert_to_tensor,
    graph_of,
    shape_attr,
    static_shape,
    user_line,
)
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.build.tensor_array import TensorArray, as_int32
from jitflow.build.utilities import Assert
from jitflow.errors import InvalidArgumentError
from jitflow.graph.lowering import Cond, Loop, lower_case
from jitflow.graph.node import Node, Port
from jitflow.graph.scopes import Scope
from jitflow.ops.static import shape_text


@composite
def cond(pred: TensorLike, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None) -> Any:
    """Return the result of `true_fn()` if `pred` holds, else of `false_fn()`. Only the ops of that function run.

    Both are called once, now, to build their ops. They give the same structure and dtypes, but shapes may differ.
    """
    predicate = _scalar(convert_to_tensor(pred, dtypes.bool_), "the predicate of a cond")
    with construct(predicate.graph, name or "cond") as placing:
        branches = _Branches(predicate.graph)
        built = Cond(predicate.graph._scope, predicate._port, *map(branches.builder, (true_fn, false_fn)), **placing)
        return branches.results(built.results)


@composite
def case(
    pred_fn_pairs: Sequence[tuple[TensorLike, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    exclusive: bool = False,
    *,
    name: str | None = None,
) -> Any:
    """Return the result of the first function whose predicate holds, or else of `default`.

    The run fails if none holds and there is no `default`, or if several hold and they must be `exclusive`.
    """
    if not pred_fn_pairs:
        raise InvalidArgumentError("case needs at least one pair of a predicate and a function")
    predicates = [_scalar(convert_to_tensor(pred, dtypes.bool_), "a predicate of a case") for pred, _ in pred_fn_pairs]
    holds = call("Cast", [*predicates, default is not None], DstT=dtypes.int32)
    rules = {"no predicate holds, and there is no default": call("Max", holds, 0) > 0}
    if exclusive:
        rules["several predicates hold"] = call("Sum", holds[:-1], 0) < 2
    checks = tuple(Assert(is_kept, [problem]) for problem, is_kept in rules.items())
    with changed(controls=(*CURRENT.get().controls, *checks)):
        first = call("ArgMax", holds, 0, output_type=dtypes.int32)
    return switch_case(first, [function for _, function in pred_fn_pairs], default, name or "case")


@composite
def switch_case(
    branch_index: TensorLike,
    branch_fns: Sequence[Any] | Mapping[int, Callable[[], Any]],
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Return the result of function number `branch_index`; if there is none, of `default` or else the last one."""
    is_list = not isinstance(branch_fns, Mapping) and all(map(callable, branch_fns))
    numbered: dict[Any, Any] = dict(enumerate(branch_fns)) if is_list else dict(branch_fns)
    if not numbered or sorted(numbered) != list(range(len(branch_fns))):
        raise InvalidArgumentError(f"the branches must be numbered from 0 with no gaps, not {sorted(numbered)}")
    functions = [numbered[number] for number in sorted(numbered)] + ([] if default is None else [default])
    index = _scalar(as_int32(branch_index), "the index of a switch_case")
    with construct(index.graph, name or "switch_case") as placing:
        branches = _Branches(index.graph)
        return branches.results(
            lower_case(index.graph._scope, index._port, [*map(branches.builder, functions)], **placing)
        )


@composite
def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Any],
    loop_vars: Any,
    parallel_iterations: int = 10,
    maximum_iterations: TensorLike = None,
    *,
    shape_invariants: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and give their last values.

    Both functions are called once, now, to build their ops. The variables may be nested, and may change shape. Up to
    `parallel_iterations` iterations are in flight at a time. `shape_invariants` gives, in the structure of
    `loop_vars`, shapes that hold in every iteration; it is needed only where the ops in `body` should see those.
    Reading a static size that the loop may change is an error.
    """
    if not isinstance(parallel_iterations, int) or not 0 < parallel_iterations < 2**31:
        raise InvalidArgumentError(f"parallel_iterations must be a positive integer, not {parallel_iterations!r}")
    graph = graph_of([])
    variables = _LoopVariables(graph, loop_vars, shape_invariants)
    limit = None if maximum_iterations is None else _scalar(convert_to_tensor(maximum_iterations), "maximum_iterations")
    counters = [] if limit is None else [convert_to_tensor(0, limit.dtype)._port]

    def test(scope: Scope, ports: list[Port]) -> Port:
        with graph._building_in(scope):
            holds = convert_to_tensor(cond(*variables.arguments(ports)), dtypes.bool_)
            holds = _scalar(holds, "the condition of a loop")
            return (holds if limit is None else holds & (graph._output(*ports[-1]) < limit))._port

    def step(scope: Scope, ports: list[Port]) -> list[Port]:
        with graph._building_in(scope):
            if (results := body(*variables.arguments(ports))) is None and variables.initial:
                raise InvalidArgumentError("the loop's body returns nothing; it must return the next loop_vars")
            updated = variables.updated(results)
            return updated if limit is None else [*updated, (graph._output(*ports[-1]) + 1)._port]

    with construct(graph, name or "while") as placing, graph._provisional.opened():
        initial = variables.initial + counters
        loop = Loop(graph._scope, initial, test, step, parallel_iterations=parallel_iterations, **placing)
        graph._provisional.relax([variable.merge for variable in loop.variables])
        return variables.values(loop.results)


class _Branches:
    """Turns the results of a cond's functions into ports, and the merged ports back into such results."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._built: list[tuple[Any, list[Port]]] = []

    def builder(self, function: Callable[[], Any]) -> Callable[[Scope], list[Port]]:
        if not callable(function):
            raise InvalidArgumentError(f"a branch must be a function that builds its result, not {function!r:.60}")
        return partial(self._build, function)

    def _build(self, function: Callable[[], Any], scope: Scope) -> list[Port]:
        with self._graph._building_in(scope):
            result = function()
            model = self._built[0][0] if self._built else result
            leaves = nest.flatten_like(model, result, "the branches give different structures")
            if [leaf is None for leaf in leaves] != [leaf is None for leaf in nest.flatten(model)]:
                raise InvalidArgumentError("the branches differ: one gives None where another gives a value")
            pairs = [pair for pair in zip(nest.flatten(model), leaves, strict=True) if pair[0] is not None]
            ports = [_carry(leaf, like) for like, leaf in pairs]
        self._built.append((result, ports))
        return ports

    def results(self, ports: Sequence[Port]) -> Any:
        return _unpack(self._graph, self._built[0][0], ports)


class _LoopVariables:
    def __init__(self, graph: Graph, structure: Any, shape_invariants: Any) -> None:
        self._graph = graph
        self._is_sequence = isinstance(structure, list | tuple)
        self._structure = nest.map_leaves(_loop_value, structure)
        self._leaves = [leaf for leaf in nest.flatten(self._structure) if leaf is not None]
        self._shapes = None if shape_invariants is None else _shapes_like(self._structure, shape_invariants)
        self.initial = self._stated([_carry(leaf, leaf) for leaf in self._leaves])

    def values(self, ports: Sequence[Port]) -> Any:
        return _unpack(self._graph, self._structure, ports)

    def arguments(self, ports: Sequence[Port]) -> Sequence[Any]:
        return self.values(ports) if self._is_sequence else [self.values(ports)]

    def updated(self, result: Any) -> list[Port]:
        model, problem = self._structure, "the loop's body must give the structure of its variables"
        try:
            leaves = nest.flatten_like(model, result, problem)
        except InvalidArgumentError:
            # A lone variable may come back with or without a list around it.
            if self._is_sequence and len(model) != 1:
                raise
            leaves = nest.flatten_like(model[0] if self._is_sequence else [model], result, problem)
        pairs = zip(nest.flatten(model), leaves, strict=True)
        return self._stated([_carry(leaf, like) for like, leaf in pairs if like is not None])

    def _stated(self, ports: list[Port]) -> list[Port]:
        """Return `ports`, with exactly the invariant shapes as their static shapes."""
        if self._shapes is None:
            return ports
        stated: list[Port] = []
        for port, shape in zip(ports, self._shapes, strict=True):
            tensor = self._graph._output(*port)
            if static_shape(tensor) != shape.dims and not isinstance(self._leaves[len(stated)], TensorArray):
                tensor = call("PlaceholderWithDefault", ensure_shape(tensor, shape.dims), shape=shape)
            stated.append(tensor._port)
        return stated


def _loop_value(value: Any) -> Any:
    return value if value is None or isinstance(value, TensorArray) else convert_to_tensor(value)


def _shapes_like(model: Any, shapes: Any) -> list[Any]:
    if not isinstance(model, dict | list | tuple):
        return [] if model is None else [shape_attr(shapes)]
    if not isinstance(shapes, dict if isinstance(model, dict) else list | tuple) or len(shapes) != len(model):
        raise InvalidArgumentError("shape_invariants must have the structure of loop_vars")
    keys = model if isinstance(model, dict) else range(len(model))
    return [shape for key in keys for shape in _shapes_like(model[key], shapes[key])]


def _carry(value: Any, like: Any) -> Port:
    """Return the port that takes `value` out of a branch or round a loop, in the place where `like` also goes."""
    if isinstance(like, TensorArray) or isinstance(value, TensorArray):
        if getattr(like, "handle", None) is not getattr(value, "handle", None):
            raise InvalidArgumentError(
                f"{value!r} cannot take the place of {like!r}: make the array before the loop or cond that carries it"
            )
        return value.flow._port
    if isinstance(value, Node):
        with changed(controls=(value,)):
            return convert_to_tensor(True)._port
    adopts_dtype = isinstance(like, Symbol) and not isinstance(value, Symbol)
    tensor = convert_to_tensor(value, like.dtype if adopts_dtype else None)
    if tensor.graph is not graph_of([]):
        raise InvalidArgumentError(f"{tensor!r} belongs to another graph")
    return tensor._port


def _unpack(graph: Graph, model: Any, ports: Sequence[Port]) -> Any:
    tensors = (graph._output(*port) for port in ports)

    def restore(like: Any) -> Any:
        if isinstance(like, TensorArray):
            return like._with_flow(next(tensors))
        return None if like is None else next(tensors)

    return nest.map_leaves(restore, model)


def _scalar(tensor: Tensor, what: str) -> Tensor:
    if shape := static_shape(tensor):
        if set(shape) == {1}:
            return call("Reshape", tensor, [])
        message = f"{what} must be a scalar, but '{tensor.name}' has shape {shape_text(shape)}"
        raise InvalidArgumentError(message, tensor.node.name)
    return tensor


@contextmanager
def construct(graph: Graph, name: str, *, is_scope: bool = True) -> Iterator[dict[str, Any]]:
    """Give the arguments that place a loop or cond. If it `is_scope`, the ops inside are named after it."""
    context, first, line = CURRENT.get(), graph._node_count, user_line()
    name = graph._unique_scope_name(context.prefix + name)
    with changed(prefix=f"{name}/" if is_scope else context.prefix, controls=()):
        yield {"name": name, "controls": context.controls, "device": context.device}
    for node in graph._nodes_since(first):
        node._origin = node._origin or line
