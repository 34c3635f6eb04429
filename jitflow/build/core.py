"""Adding one op to a graph, and turning what users pass into its inputs."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from jitflow import dtypes
from jitflow.build.context import CURRENT, changed, context_for, current_graph
from jitflow.build.shapes import infer, static_of
from jitflow.convert import natural_dtype, to_array
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.graph.lowering import is_open_variable
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.ops.attrs import Attrs, Shape, ShapeAttr
from jitflow.ops.static import UNKNOWN

if TYPE_CHECKING:
    from jitflow.build.graph import Graph
    from jitflow.build.tensor import Tensor

Builder = TypeVar("Builder", bound=Callable[..., Any])

TensorLike = Any  # a tensor, a variable, or what NumPy makes an array of; lists may hold tensors
DTypeLike = DType | np.dtype[Any] | type | str
ShapeLike = Iterable[int | None] | int | None  # None stands for an unknown size or, alone, for an unknown rank

_PACKAGE = os.path.dirname(dtypes.__file__) + os.sep
_NOT_USERS = (_PACKAGE, contextmanager.__code__.co_filename)


class GraphBound:
    """Something from which an op can tell which graph it is for."""

    __slots__ = ()
    graph: Graph


class Symbol(GraphBound):
    """Something in a graph that stands for a value: a tensor or a variable."""

    __slots__ = ()
    dtype: DType

    def _read(self) -> Tensor:
        raise NotImplementedError


_IN_A_GRAPH, _NESTED = (GraphBound, Node), (list, tuple, dict)


def graph_of(values: Iterable[Any]) -> Graph:
    """Return the graph of the first tensor, variable or node among `values`, however nested, or the current one."""
    return _find_graph(values) or current_graph()


def is_eager(values: Iterable[Any]) -> bool:
    """Return whether an op on these values is outside any graph, and so computes at once."""
    return CURRENT.get().graph is None and _find_graph(values) is None


def _at_once(builder: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    from jitflow.build.eager import compute

    return compute(builder, args, kwargs)


def apply_op(op: str, inputs: Sequence[TensorLike] = (), attrs: Attrs | None = None, name: str | None = None) -> Node:
    """Add an op under the current scopes, or raise and change nothing. Its tensors are the node's `outputs`.

    A list argument's items go into `inputs` one by one. Python values take the dtype that the op needs of them.
    """
    if not (graph := _find_graph(inputs) or CURRENT.get().graph):
        outputs = _at_once(lambda: apply_op(op, inputs, attrs, name).outputs)
        return cast(Node, SimpleNamespace(outputs=outputs))
    kind = None if attrs or name else graph._node_cache.kind(op, inputs)
    if kind and (node := graph._node_cache.repeat(kind, inputs, user_line())):
        return node
    with graph._transaction():
        if graph._find_op(op) is None:
            raise UnimplementedError(f"jitflow has no op of type {op}")
        tensors = _convert_inputs(graph, op, inputs, attrs or {})
        node = _add(graph, op, [tensor._port for tensor in tensors], attrs, name)
        if kind:
            graph._node_cache.remember(kind, node, inputs)
        return node


def call(op: str, *inputs: TensorLike, name: str | None = None, **attrs: Any) -> Tensor:
    """Return the first output of a new op."""
    node = apply_op(op, inputs, attrs, name)
    return node.graph._output(node, 0) if type(node) is Node else node.outputs[0]


def composite(function: Builder) -> Builder:
    """Mark a builder of several ops: it runs with its arguments' graph current, and adds all of its ops or none."""

    @wraps(function)
    def build(*args: Any, **kwargs: Any) -> Any:
        if not (graph := _find_graph([*args, *kwargs.values()]) or CURRENT.get().graph):
            return _at_once(build, *args, **kwargs)
        with graph._transaction(), graph:
            return function(*args, **kwargs)

    return cast(Builder, build)


def convert_to_tensor(value: TensorLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Return `value` as a tensor.

    A tensor must already have `dtype`, if that is given; other values are converted to it.
    """
    if is_eager([value]):
        return _at_once(convert_to_tensor, value, dtype)
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    tensor = _convert(graph_of([value]), value, wanted, name)
    if wanted is not None and tensor.dtype is not wanted:
        raise InvalidArgumentError(f"'{tensor.name}' is {tensor.dtype}, not {wanted}; use jf.cast", tensor.node.name)
    return tensor


def convert_alike(*values: TensorLike) -> list[Tensor]:
    """Return `values` as tensors, with the Python values among them in the dtype of the others."""
    graph, dtype = graph_of(values), _common_dtype(values)
    return [_convert(graph, value, dtype) for value in values]


def constant_array(value: Any, dtype: DType | None) -> Array:
    """Return a read-only copy of `value`, so that a later change to the user's array does not reach the graph."""
    if value is None:
        raise InvalidArgumentError("None cannot be converted to a tensor")
    if dtype is dtypes.bool_ and np.size(value) and natural_dtype(value) is not dtypes.bool_:
        raise InvalidArgumentError(f"expected booleans, got a value of type {natural_dtype(value)}")
    array = to_array(value, dtype or natural_dtype(value)).copy()
    array.flags.writeable = False
    return array


def shape_attr(shape: ShapeLike) -> ShapeAttr:
    """Return a user's shape, in which None or -1 stands for an unknown size."""
    if shape is None:
        return ShapeAttr(None)
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    if not all(size is None or (isinstance(size, int | np.integer) and size >= -1) for size in sizes):
        raise InvalidArgumentError(f"a shape is a list of sizes or Nones, not {shape!r:.60}")
    return ShapeAttr(tuple(None if size is None or size == -1 else int(size) for size in sizes))


def static_shape(tensor: Tensor) -> Shape:
    """Return the shape as far as it is known so far.

    Inside a loop it may yet be relaxed, so no op may be chosen by it.
    """
    return static_of(tensor._port).shape


def is_provisional(tensor: Tensor) -> bool:
    """Return whether a loop that is still being built may relax the tensor's static shape."""
    graph = tensor.graph
    home = graph._scope.home(tensor._port)
    return home is not None and home.in_loop and (graph._scope.in_loop or graph._provisional.is_open)


def may_yet_fit(graph: Graph, ports: Sequence[Port]) -> bool:
    """Return whether shapes that look wrong here may be those of a first iteration that skips this branch."""
    if not graph._scope.is_conditional:
        return False
    sources = ancestors([port.node for port in ports], lambda node: [port.node for port in node.inputs if port.node])
    return any(map(is_open_variable, sources))


def assume_rank(tensor: Tensor) -> int | None:
    """Return the rank, for a builder whose ops depend on it. It is an error if a loop then turns out to change it."""
    shape = static_shape(tensor)
    if shape is not None and is_provisional(tensor):
        tensor.graph._provisional.check_later(tensor.node, partial(_check_rank_stayed, tensor))
    return None if shape is None else len(shape)


def need_rank(tensor: Tensor, purpose: str) -> int:
    rank = assume_rank(tensor)
    if rank is None:
        message = f"{purpose} needs the rank of '{tensor.name}' to be known; state it with jf.ensure_shape"
        raise InvalidArgumentError(message, tensor.node.name)
    return rank


def all_axes(x: Tensor) -> TensorLike:
    shape = static_shape(x)
    if shape is None or is_provisional(x):
        return call("Range", 0, call("Rank", x), 1)
    return list(range(len(shape)))


def control_node(value: Any) -> Node:
    """Return the node to wait for in order to come after a node, a tensor or a read of a variable."""
    if isinstance(value, Node):
        return value
    if not isinstance(value, Symbol):
        raise InvalidArgumentError(f"expected a node or a tensor, got {type(value).__name__}")
    tensor = value._read()
    return call("Identity", tensor).node if tensor.node.op == "Switch" else tensor.node


@contextmanager
def outermost(graph: Graph) -> Iterator[None]:
    """Build outside every loop, branch and control dependency, as placeholders and variables are."""
    with graph._transaction(), graph, changed(controls=()), graph._building_in(graph._outermost):
        yield


def user_line() -> tuple[str, int]:
    if origin := CURRENT.get().origin:
        return origin
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_USERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _add(graph: Graph, op: str, inputs: list[Port], attrs: Attrs | None, name: str | None) -> Node:
    context, scope = CURRENT.get(), graph._scope
    if context.graph is not graph:
        context = context_for(graph)
    if context.colocated:
        attrs = {**(attrs or {}), "_class": tuple(f"loc:@{node.name}" for node in context.colocated)}
    name = context.prefix + (name or op)
    node = scope.add(op, inputs, attrs, name=name, controls=context.controls, device=context.device)
    node._origin = user_line()
    try:
        node._statics = infer(node)
    except InvalidArgumentError:
        if not may_yet_fit(graph, inputs):
            raise
        node._statics = [UNKNOWN] * len(node._output_types)
        graph._provisional.check_later(node, partial(infer, node))
    if scope.parent:
        scope.record_effects(node)
    return node


def _find_graph(values: Iterable[Any]) -> Any:
    for value in values:
        if isinstance(value, _IN_A_GRAPH):
            return value.graph
        if isinstance(value, _NESTED) and (graph := _find_graph(value.values() if isinstance(value, dict) else value)):
            return graph
    return None


def _convert(graph: Graph, value: TensorLike, dtype: DType | None, name: str | None = None) -> Tensor:
    """Return a value as a tensor.

    Unlike `convert_to_tensor`, it leaves a tensor of another dtype for the op that reads it to complain of.
    """
    if isinstance(value, Symbol):
        if value.graph is not graph:
            raise InvalidArgumentError(f"{value!r} belongs to another graph than the op's other inputs")
        return value._read()
    with graph._transaction():
        if isinstance(value, list | tuple) and _find_graph(value):
            dtype = _common_dtype(value)
            return call("Pack", *[_convert(graph, item, dtype) for item in value], name=name)
        array = constant_array(value, dtype)
        attrs = {"value": array, "dtype": dtype or dtypes.as_dtype(array.dtype)}
        return graph._output(_add(graph, "Const", [], attrs, name), 0)


def _symbol_dtype(values: Iterable[Any]) -> DType | None:
    for value in values:
        if isinstance(value, Symbol):
            return value.dtype
        if isinstance(value, list | tuple) and (dtype := _symbol_dtype(value)):
            return dtype
    return None


def _common_dtype(values: Sequence[Any]) -> DType:
    """Return the dtype of the first tensor, else of the first NumPy array, else the widest that Python values need."""
    if dtype := _symbol_dtype(values):
        return dtype
    arrays = [value for value in values if isinstance(value, np.ndarray | np.generic)]
    found = [natural_dtype(value) for value in arrays[:1] or values]
    return max(found, key=lambda dtype: ("bifc".find(dtype.kind), dtype.itemsize))


def _convert_inputs(graph: Graph, op: str, inputs: Sequence[TensorLike], attrs: Attrs) -> list[Tensor]:
    if all(isinstance(value, Symbol) for value in inputs):
        return [_convert(graph, value, None) for value in inputs]
    definition = graph._find_op(op)
    assert definition is not None
    signature = definition.signature
    lengths = signature.implied_attrs([dtypes.float32] * len(inputs), attrs)
    args = [arg for arg in signature.inputs for _ in (arg.types(lengths) if arg.is_list else [arg])]
    if len(args) != len(inputs):
        raise InvalidArgumentError(f"{op} takes {len(args)} inputs, but was given {len(inputs)}")
    wanted: dict[str | None, DType | None] = {None: None}
    for type_attr in dict.fromkeys(arg.type_attr for arg in args if arg.type_attr):
        values = [value for arg, value in zip(args, inputs, strict=True) if arg.type_attr == type_attr]
        dtype, limit = attrs.get(type_attr) or _common_dtype(values), signature.limits.get(type_attr)
        if limit and limit.allowed and dtype not in limit.allowed and not _symbol_dtype(values):
            dtype = limit.default or _nearest(dtype, limit.allowed)
        wanted[type_attr] = dtype
    return [_convert(graph, value, arg.dtype or wanted[arg.type_attr]) for arg, value in zip(args, inputs, strict=True)]


def _nearest(dtype: DType, allowed: frozenset[DType]) -> DType:
    """Return the dtype for Python values, such as an empty list of axes, whose own the op does not take."""
    return next((usual for usual in (dtypes.int32, dtypes.int64, dtypes.float32) if usual in allowed), dtype)


def _check_rank_stayed(tensor: Tensor) -> None:
    if static_shape(tensor) is None:
        raise tensor.node._error(
            "an op was built for this tensor's rank, but the loop may change that; "
            "state the rank of the loop variable with jf.ensure_shape or shape_invariants="
        )
