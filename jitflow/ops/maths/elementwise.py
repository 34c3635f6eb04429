"""The form of an elementwise op: one scalar expression, which serves as NumPy kernel and as source of machine code.

    @unary("Rsqrt", "float|complex", derivative=lambda ops, x, y: -0.5 * y * y * y, cost=8)
    def rsqrt(x: Scalar) -> Scalar:
        return 1 / np.sqrt(x)

An expression may branch on dtypes and attrs, never on values. See `primitives` for what it may call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InternalError, InvalidArgumentError
from jitflow.ops.arguments import Size, Sizes, exact, unless_wrapped
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import Kernel, OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.maths.layout import Layout, aligned_shapes, result_shape
from jitflow.ops.registry import find_op
from jitflow.ops.static import Static, is_known
from jitflow.ops.symbolic import Undecided

USER_OP = "_UserElementwise"
HALF_TYPES = frozenset([dtypes.float16, dtypes.bfloat16])
STORED_TYPES = frozenset(dtype for dtype in dtypes.ALL if dtype.kind in "biuf")  # emitted code loads and stores these
NATIVE_TYPES = STORED_TYPES - HALF_TYPES  # and computes in these


@dataclass(eq=False)
class ElementwiseDef(OpDef):
    layout: Layout | Callable[[Attrs], Layout] = Layout.BROADCAST
    native: bool = True  # the expression uses only primitives
    on_sizes: Callable[..., Any] | None = None  # the op on Python's ints, which also serves symbolic sizes

    def layout_for(self, attrs: Attrs) -> Layout:
        return self.layout if isinstance(self.layout, Layout) else self.layout(attrs)

    def expression(self, attrs: Attrs) -> Callable[[Sequence[Any]], Any]:
        """Return the bare expression, as a function of a flat list of operands."""
        return super().bind(attrs)

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        evaluate, layout, types = self.expression(attrs), self.layout_for(attrs), self.ports(attrs).input_types
        if not HALF_TYPES.isdisjoint(types):
            evaluate = _in_single_precision(evaluate, types)
        if len(types) == 1:
            return evaluate
        return _broadcasting(evaluate) if layout is Layout.BROADCAST else _aligning(evaluate, layout)

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        if self.shape is not None:
            (shape,) = (result.shape for result in super().infer(inputs, attrs))
        else:
            shape = result_shape(self.layout_for(attrs), [x.shape for x in inputs])
        if any(x.value is None and x.known_items is None for x in inputs) or shape is None or len(shape) > 1:
            return [Static(shape)]
        return [self._with_items(Static(shape), inputs, attrs)]

    def _with_items(self, result: Static, inputs: Sequence[Static], attrs: Attrs) -> Static:
        """Carry the known elements of shape vectors through the op."""
        ports = self.ports(attrs)
        if not result.items or any(dtype.kind not in "biu" for dtype in ports.input_types + ports.output_types):
            return result
        columns = [x.items or () for x in inputs]
        if any(len(column) not in (1, len(result.items)) for column in columns):  # as Equal may allow
            return result
        rows = [tuple(column[index % len(column)] for column in columns) for index in range(len(result.items))]
        items = tuple(self._item(operands, attrs) for operands in rows)
        if not is_known(items):
            return Static(result.shape, known_items=items) if ports.output_types[0].is_integer else result
        value = np.array(items, ports.output_types[0].dtype)
        return Static(result.shape, value if result.shape else value.reshape(()))

    def _item(self, operands: Sizes, attrs: Attrs) -> Size:
        ports = self.ports(attrs)
        (dtype,), pairs = ports.output_types, list(zip(operands, ports.input_types, strict=True))
        try:
            if is_known(operands):
                with np.errstate(all="ignore"):
                    return int(self.expression(attrs)([np.array(item, kind.dtype) for item, kind in pairs]))
            if None in operands or self.on_sizes is None:
                return None
            item = self.on_sizes(*operands)
            fitting = [operand for operand, kind in pairs if kind is dtype]
            return unless_wrapped(item, dtype, fitting) if dtype.is_integer else int(bool(item))
        except InvalidArgumentError:  # reported by a run, if one reaches the node
            return None
        except (Undecided, TypeError):  # the latter for an int divided by a symbol
            return None


def find_elementwise(name: str) -> ElementwiseDef:
    definition = find_op(name)
    if not isinstance(definition, ElementwiseDef):
        raise InternalError(f"{name} is not an elementwise op")
    return definition


def is_native(definition: OpDef | None, attrs: Attrs) -> bool:
    """Return whether a node with this definition and these attrs can be emitted as machine code, lane by lane."""
    if not isinstance(definition, ElementwiseDef) or not definition.native:
        return False
    ports = definition.ports(attrs)
    has_types = bool(ports.input_types) and STORED_TYPES.issuperset(ports.input_types + ports.output_types)
    return has_types and not ports.unsupported_attr and _accepts_numbers(definition, attrs)


def _accepts_numbers(definition: ElementwiseDef, attrs: Attrs) -> bool:
    """Return whether an expression accepts the node's numeric attrs.

    One that does not would fail to compile, where its NumPy kernel gives the error.
    """
    if {"int", "float"}.isdisjoint(definition.attr_kinds.values()):
        return True
    try:
        with np.errstate(all="ignore"):
            definition.expression(attrs)([np.empty(0, dtype.dtype) for dtype in definition.ports(attrs).input_types])
    except (InvalidArgumentError, OverflowError, ValueError):
        return False
    return True


def elementwise(
    names: str, args: str, types: str = "", *, derivative: Any = None, **traits: Any
) -> Callable[[Kernel], Kernel]:
    """Define elementwise ops as `op` defines others. It also takes the fields of `ElementwiseDef`.

    `derivative(ops, x, y)` is a short way to give the gradient of an op with one input.
    """
    options = {name: traits.pop(name) for name in ("shape", "layout", "native", "on_sizes") if name in traits}
    if derivative:
        traits["gradient"] = lambda ops, dy, x, y: dy * ops.conj(derivative(ops, x, y), x)

    def define(expression: Kernel) -> Kernel:
        for name in names.split():
            register(ElementwiseDef(name, args, types, expression, traits=traits, **options))
        return expression

    return define


def unary(names: str, types: str, result: str = "T", **options: Any) -> Callable[[Kernel], Kernel]:
    return elementwise(names, f"x: T -> y: {result}", f"T: {types}", **options)


def binary(names: str, types: str, result: str = "T", **options: Any) -> Callable[[Kernel], Kernel]:
    return elementwise(names, f"x: T, y: T -> z: {result}", f"T: {types}", **options)


_Evaluate = Callable[[Sequence[Array]], Any]


def _in_single_precision(evaluate: _Evaluate, types: Sequence[DType]) -> _Evaluate:
    halves = [dtype in HALF_TYPES for dtype in types]
    return lambda inputs: evaluate([x.astype(np.float32) if h else x for x, h in zip(inputs, halves, strict=True)])


def _broadcasting(evaluate: _Evaluate) -> _Evaluate:
    def run(inputs: Sequence[Array]) -> Any:
        try:
            return evaluate(inputs)
        except (ValueError, InvalidArgumentError):
            # Shapes are checked only once NumPy has refused them, to word the error.
            shape = exact(result_shape(Layout.BROADCAST, [x.shape for x in inputs]))
            if 0 in shape:  # a bad divisor or exponent does no harm if no element meets it
                return evaluate([np.broadcast_to(x, shape) for x in inputs])
            raise

    return run


def _aligning(evaluate: _Evaluate, layout: Layout) -> _Evaluate:
    def run(inputs: Sequence[Array]) -> Any:
        shapes = [np.shape(x) for x in inputs]
        result_shape(layout, shapes)
        if layout in (Layout.CHANNELS_FIRST, Layout.ROWS):
            inputs = [x.reshape(shape) for x, shape in zip(inputs, aligned_shapes(layout, shapes), strict=True)]
        return evaluate(inputs)

    return run
