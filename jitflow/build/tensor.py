"""Tensors, with Python's operators and NumPy's indexing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jitflow import dtypes
from jitflow.build import hints, indexing, logic, maths
from jitflow.build.core import Symbol, TensorLike, call, is_provisional, static_shape
from jitflow.build.provisional_shape import ProvisionalShape
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node, Port
from jitflow.ops.attrs import Shape

if TYPE_CHECKING:
    from jitflow.build.graph import Graph


_Operator = Callable[[Any, TensorLike], "Tensor"]


def _operators(name: str, builder: _Operator, for_booleans: _Operator | None = None) -> tuple[_Operator, _Operator]:
    """Return a binary operator's method, and the reflected one. Operands that the op refuses get NumPy's rules."""

    def build(dtype: dtypes.DType, x: TensorLike, y: TensorLike) -> Tensor:
        try:
            return (for_booleans if for_booleans and dtype is dtypes.bool_ else builder)(x, y)
        except InvalidArgumentError:
            if (result := _numpy().apply_operator(name, x, y)) is None:
                raise
            return result

    return lambda self, other: build(self.dtype, self, other), lambda self, other: build(self.dtype, other, self)


def _numpy() -> Any:
    from jitflow.build.ndarray import tensors  # here, since most graphs are built without it

    return tensors


_equal, _not_equal = _operators("eq", logic.equal)[0], _operators("ne", logic.not_equal)[0]


class Operand(Symbol):
    """What tensors and variables share."""

    __slots__ = ()
    __hash__ = object.__hash__

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        """Return the number of axes, or None if that is unknown."""
        return None if self.shape is None else len(self.shape)

    __add__, __radd__ = _operators("add", maths.add)
    __sub__, __rsub__ = _operators("sub", maths.subtract)
    __mul__, __rmul__ = _operators("mul", maths.multiply)
    __truediv__, __rtruediv__ = _operators("truediv", maths.divide)
    __floordiv__, __rfloordiv__ = _operators("floordiv", maths.floordiv)
    __mod__, __rmod__ = _operators("mod", maths.floormod)
    __pow__, __rpow__ = _operators("pow", maths.pow)
    __matmul__, __rmatmul__ = _operators("matmul", maths.matmul)
    __lshift__, __rlshift__ = _operators("lshift", logic.left_shift)
    __rshift__, __rrshift__ = _operators("rshift", logic.right_shift)
    __and__, __rand__ = _operators("and", logic.bitwise_and, logic.logical_and)
    __or__, __ror__ = _operators("or", logic.bitwise_or, logic.logical_or)
    __xor__, __rxor__ = _operators("xor", logic.bitwise_xor, logic.not_equal)
    __lt__, __le__ = _operators("lt", logic.less)[0], _operators("le", logic.less_equal)[0]
    __gt__, __ge__ = _operators("gt", logic.greater)[0], _operators("ge", logic.greater_equal)[0]

    def __eq__(self, other: object) -> Any:
        return _equal(self, other) if self._can_compare(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return _not_equal(self, other) if self._can_compare(other) else NotImplemented

    def _can_compare(self, other: object) -> bool:
        if isinstance(other, str | bytes):
            return self.dtype is dtypes.string
        return isinstance(other, Symbol | int | float | complex | list | tuple) or hasattr(other, "__array__")

    def __neg__(self) -> Tensor:
        return maths.negative(self)

    def __pos__(self) -> Tensor:
        return self._read()

    def __abs__(self) -> Tensor:
        return maths.abs(self)

    def __invert__(self) -> Tensor:
        return call("LogicalNot" if self.dtype is dtypes.bool_ else "Invert", self)

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.get_item(self, key)

    def __len__(self) -> int:
        shape = self.shape
        if not shape or shape[0] is None:
            raise TypeError(f"the length of {self!r} is not known; use jf.shape, or jf.map_fn to go over its rows")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return iter([self[row] for row in range(len(self))])

    def __bool__(self) -> NoReturn:
        raise _NoValueError(
            f"{self!r} {hints.NO_VALUE}, so it cannot be a Python condition; "
            "use jf.cond or jf.where, and & | ~ in place of and, or, not"
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _numpy().call_ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function.__name__ in ("shape", "ndim"):
            return getattr(self, function.__name__)
        return _numpy().call_function(function, *args, **kwargs)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise _NoValueError(f"{self!r} {hints.NO_VALUE}; use jitflow's ops on it, or session.run")

    def __index__(self) -> NoReturn:
        """Return `int`, `float`, `range` and the functions of `math` all end here."""
        raise _NoValueError(
            f"{self!r} {hints.NO_VALUE}, so it cannot be a Python number; "
            "use jf.cast, jf.range or jf.while_loop, or fetch it with session.run"
        )

    def __setitem__(self, key: Any, value: TensorLike) -> NoReturn:
        raise TypeError(
            f"{self!r} cannot be changed by indexing; use jf.tensor_scatter_nd_update, jf.where or a jf.TensorArray, "
            "or a variable's assign or scatter_nd_update"
        )

    if not TYPE_CHECKING:  # a type checker would let any attribute pass

        def __getattr__(self, name: str) -> Any:
            if name[0] != "_" and hasattr(np.ndarray, name) and (found := _numpy().attribute(self, name)) is not None:
                return found
            raise hints.missing_attribute(f"a {type(self).__name__}", name, hints.TENSOR_HINTS)


class _NoValueError(InvalidArgumentError, TypeError):
    """Python's protocols expect a TypeError here, as TensorFlow raises."""


class Tensor(Operand):
    """Output number `slot` of a `node`, with a `dtype`, in a `graph`. It has a value only during a run.

    It takes Python's operators, and NumPy's indexing, functions and methods.
    `==` is elementwise, so compare the tensors themselves with `is`.
    """

    __slots__ = ("__weakref__", "_port", "dtype", "graph", "node", "slot")

    def __init__(self, graph: Graph, node: Node, slot: int) -> None:
        self.graph = graph
        self.node = node
        self.slot = slot
        self._port = Port(node, slot)
        self.dtype = self._port.dtype  # type: ignore[assignment]  # None if jitflow lacks the node's op

    @property
    def name(self) -> str:
        """Return the node's name and this output's number, as in "scores:0", by which it can be fetched or fed."""
        return self._port.name

    @property
    def op(self) -> Node:
        """Return `node`, under TensorFlow's name for it."""
        return self.node

    @property
    def device(self) -> str:
        """Return the device that was asked for, or an empty string."""
        return self.node.device

    @property
    def shape(self) -> Shape:
        """Return a size or None for each axis, or None if the rank is unknown."""
        shape = static_shape(self)
        if shape is None or not is_provisional(self):
            return shape
        return ProvisionalShape(self.graph, self.node, partial(static_shape, self))

    def _read(self) -> Tensor:
        return self

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} shape={static_shape(self)} dtype={self.dtype}>"
