"""The values that mappings compute with: constants, which are evaluated at once, and tensors of a graph.

A mapping asks for what it needs, such as `x.rank` or `axes.array`. If only a run can tell, `NotStatic` is raised, and
the node is deferred (see `deferred.py`).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InternalError, InvalidArgumentError, OpError
from jitflow.ops.attrs import Attrs, Shape
from jitflow.ops.definition import OpDef
from jitflow.ops.numerics import kernel_arithmetic
from jitflow.ops.registry import find_op
from jitflow.ops.static import UNKNOWN, Static, SymbolicStatic, element_count
from jitflow.ops.symbolic import symbol
from jitflow.ops.symbolic_rules import infer_with_symbols

Operand = Any  # a Value, an array, a Python number, or a list of integers and scalar Values
Emit = Callable[[OpDef, Sequence["Value"], Attrs], Sequence[Any]]  # adds a node, and returns a handle for each output

_EMIT: ContextVar[Emit | None] = ContextVar("jitflow_onnx_emit", default=None)
_SYMBOL_NUMBERS = itertools.count()
_MOST_FOLDED_ELEMENTS = 1 << 16  # or as many as the inputs have
_MOVES_FIRST_INPUT = ("ExpandDims", "Squeeze", "Reshape", "StridedSlice", "GatherV2", "Identity", "Prod")
_KEEPS_NATURALS = ("ConcatV2", "Pack", "AddV2", "Mul", "Div", "Range")


class NotStatic(Exception):
    """A mapping needs a rank, a size or a value that is not known before the run."""


class Quantised(NamedTuple):
    """The tensor `(steps - zero) * scale`, where the steps are bytes."""

    steps: Value
    scale: Value  # a scalar, or a vector along `axis`
    zero: Value | None
    axis: int | None


def _binary(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        other = constant(other, self.dtype)
        return op(name, other, self) if reflected else op(name, self, other)

    return operator


class Value:
    """A tensor. Python numbers take its dtype in arithmetic, and `/` of integers rounds toward zero."""

    __slots__ = ("dtype", "handle", "is_from_sizes", "is_natural", "quantised", "static", "wide")
    __array_ufunc__ = None  # makes NumPy hand `array * value` over to the value

    def __init__(self, dtype: DType, static: Static, handle: Any = None) -> None:
        self.dtype, self.static = dtype, static
        self.handle = handle  # what the emitter knows it by; None for a constant
        self.is_from_sizes = False  # it is computed from nothing but shapes and constants
        self.is_natural = False  # it holds integers, and none is negative
        self.wide: Value | None = None  # the float32 tensor that was rounded to give this 16-bit one
        self.quantised: Quantised | None = None  # what was dequantised to give this tensor

    @property
    def shape(self) -> Shape:
        return self.static.shape

    @property
    def known(self) -> Array | None:
        """Return the elements if they are known before the run."""
        return self.static.value

    @property
    def dims(self) -> tuple[int | None, ...]:
        """Return the shape, whose rank must be known."""
        if self.static.shape is None:
            raise NotStatic
        return self.static.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def array(self) -> Array:
        if self.static.value is None:
            raise NotStatic
        return self.static.value

    def name_sizes(self) -> None:
        """Give each unknown size a symbol, by which it can be recognised in what is computed from the shape."""
        if None in (sizes := self.static.sizes or ()):
            named = tuple(symbol(f"onnx{next(_SYMBOL_NUMBERS)}") if size is None else size for size in sizes)
            self.static = SymbolicStatic(named, element=self.static.element)

    __add__, __radd__ = _binary("AddV2"), _binary("AddV2", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", reflected=True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessEqual", "Greater", "GreaterEqual"))
    __and__, __or__ = _binary("LogicalAnd"), _binary("LogicalOr")

    def __truediv__(self, other: Operand) -> Value:
        return op("Div" if self.dtype.is_integer else "RealDiv", self, constant(other, self.dtype))

    def __rtruediv__(self, other: Operand) -> Value:
        return constant(other, self.dtype) / self

    def __neg__(self) -> Value:
        return op("Neg", self)

    def __invert__(self) -> Value:
        return op("LogicalNot", self)

    def __getitem__(self, key: Any) -> Value:
        """Index as NumPy does with integers, slices, None and an ellipsis. Bounds may be scalar values."""
        entries = key if isinstance(key, tuple) else (key,)
        masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
        bounds: list[tuple[Operand, Operand, Operand]] = []
        for place, entry in enumerate(entries):
            if isinstance(entry, slice):
                masks["begin_mask"] |= (entry.start is None) << place
                masks["end_mask"] |= (entry.stop is None) << place
                start, stop = (0 if bound is None else bound for bound in (entry.start, entry.stop))
                bounds.append((start, stop, 1 if entry.step is None else entry.step))
            elif entry is None or entry is Ellipsis:
                masks["new_axis_mask" if entry is None else "ellipsis_mask"] |= 1 << place
                bounds.append((0, 0, 1))
            else:
                masks["shrink_axis_mask"] |= 1 << place
                bounds.append((entry, entry + 1, 1))
        return op("StridedSlice", self, *(vector(column) for column in zip(*bounds, strict=True)), **masks)

    def __bool__(self) -> bool:
        raise InternalError("a mapping used a tensor as a condition")

    __iter__ = None  # or Python would index until that fails, which it never does


@contextmanager
def emitting(emit: Emit | None) -> Iterator[None]:
    """Have ops that are not evaluated at once go to `emit`. With None, all inputs must be constants."""
    token = _EMIT.set(emit)
    try:
        yield
    finally:
        _EMIT.reset(token)


def constant(value: Operand, dtype: DType | None = None) -> Value:
    """Return a Value as it is, and anything else as a constant."""
    if isinstance(value, Value):
        return value
    array = np.asarray(value, dtype and dtype.dtype, order="C")
    result = Value(dtype or dtypes.as_dtype(array.dtype), Static(array.shape, array))
    result.is_from_sizes = True
    result.is_natural = array.dtype.kind in "iu" and array.size <= _MOST_FOLDED_ELEMENTS and bool((array >= 0).all())
    return result


def cast(x: Operand, dtype: DType) -> Value:
    x = constant(x, dtype)
    return x if x.dtype is dtype else op("Cast", x, DstT=dtype)


def vector(items: Sequence[Operand]) -> Value:
    """Return an int64 vector of integers and scalar values."""
    if not any(isinstance(item, Value) for item in items):
        return constant(items, dtypes.int64)
    return op("Pack", *(cast(item, dtypes.int64) for item in items))


def op(name: str, /, *inputs: Operand, **attrs: Any) -> Value:
    """Return the first output of one of jitflow's ops."""
    return op_outputs(name, *inputs, **attrs)[0]


def op_outputs(name: str, /, *inputs: Operand, **attrs: Any) -> list[Value]:
    """Return the outputs of one of jitflow's ops. An int is taken as int32, and a list as an int64 vector."""
    definition = find_op(name)
    if definition is None:
        raise InternalError(f"a mapping uses {name}, which is not defined")
    operands = [_operand(x) for x in inputs]
    given = tuple(x.dtype for x in operands)
    attrs = definition.complete_attrs(definition.signature.implied_attrs(given, attrs))
    ports = definition.ports(attrs)
    if ports.input_types != given:
        raise InvalidArgumentError(f"inputs of types {', '.join(map(str, given))} do not go together")
    if (emit := _EMIT.get()) is None:
        if ports.unsupported_attr:
            definition.signature.check_type(ports.unsupported_attr, attrs)
        return _evaluated(definition, operands, attrs)
    statics = _inferred(definition, operands, attrs)
    if _is_worth_folding(definition, operands, statics) and not ports.unsupported_attr:
        if all(x.known is not None for x in operands) and all(t.kind != "O" for t in ports.output_types):
            return _evaluated(definition, operands, attrs)
        if all(static.value is not None for static in statics):
            return [constant(static.value, dtype) for static, dtype in zip(statics, ports.output_types, strict=True)]
    outputs = list(map(Value, ports.output_types, statics, emit(definition, operands, attrs)))
    for output in outputs:
        output.is_from_sizes = name in ("Shape", "Size") or all(x.is_from_sizes for x in operands)
        output.is_natural = output.dtype.is_integer and _gives_naturals(name, operands, output.dtype)
    return outputs


def _operand(x: Operand) -> Value:
    if isinstance(x, list | tuple):
        return vector(x)
    return constant(x, dtypes.int32 if type(x) is int else None)


def _inferred(definition: OpDef, operands: list[Value], attrs: Attrs) -> list[Static]:
    statics = [x.static for x in operands]
    infer = infer_with_symbols if SymbolicStatic in map(type, statics) else type(definition).infer
    try:
        return infer(definition, statics, attrs)
    except OpError:  # a run fails here only if it gets here, and then says why
        return [UNKNOWN] * len(definition.ports(attrs).output_types)


def _is_worth_folding(definition: OpDef, operands: list[Value], statics: list[Static]) -> bool:
    if definition.stateful or not statics:
        return False
    read = sum(element_count(x.shape) or 0 for x in operands)
    counts = [element_count(static.shape) for static in statics]
    if None in counts or (definition.compute_bound and read > _MOST_FOLDED_ELEMENTS):
        return False
    return sum(count or 0 for count in counts) <= max(read, _MOST_FOLDED_ELEMENTS)


def _evaluated(definition: OpDef, operands: list[Value], attrs: Attrs) -> list[Value]:
    with kernel_arithmetic():
        results = definition.flatten(definition.bind(attrs)([x.array for x in operands]))
        return list(map(constant, results, definition.ports(attrs).output_types))


def _gives_naturals(name: str, operands: list[Value], dtype: DType) -> bool:
    if name in _MOVES_FIRST_INPUT or (name == "Cast" and dtype.itemsize >= 4):
        return operands[0].is_natural
    if name in _KEEPS_NATURALS:
        return all(x.is_natural for x in operands)
    return name in ("Shape", "Size", "Where", "ArgMax", "ArgMin")
