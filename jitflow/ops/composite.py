"""Composite ops, which are defined by their decomposition into other ops.

    @composite("_MklSwish", "features: T -> activations: T", "T: float")
    def swish(x: Operand) -> Operand:
        return apply("Mul", x, apply("Sigmoid", x))

The one definition is the NumPy kernel when it is given arrays, and the shape rule or a graph rewrite when it is given
symbols. It may branch on attrs, never on shapes or values.

With `check=`, a shape rule of its own words its errors, and its parts may depend on shapes. It then works in float32 on
16-bit floats, and takes the op's place only where every shape is known and has passed that rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from jitflow.dtypes import DType, as_dtype, bfloat16, float16, float32
from jitflow.errors import InternalError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import Kernel, OpDef, register
from jitflow.ops.environment import Environment
from jitflow.ops.numerics import widened
from jitflow.ops.registry import find_op
from jitflow.ops.static import Static, is_known

Operand = Any  # a Symbol, or an array, which among symbols stands for a constant
Decomposed = Sequence[Operand] | None  # the outputs of a decomposition, or None where the op is better left whole


def _operator(op: str, *, reflected: bool = False) -> Callable[[Expression, Operand], Any]:
    return lambda self, other: self.combine(op, (other, self) if reflected else (self, other))


class Expression:
    """A tensor that is not computed yet, in a decomposition or a gradient rule. Its operators apply ops."""

    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("RealDiv"), _operator("RealDiv", reflected=True)
    __floordiv__, __mod__, __matmul__ = _operator("FloorDiv"), _operator("FloorMod"), _operator("MatMul")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __neg__(self) -> Any:
        return self.combine("Neg", (self,))

    def combine(self, op: str, inputs: Sequence[Operand], **attrs: Any) -> Any:
        """Return the result of an op that has this tensor among its inputs."""
        raise NotImplementedError


class Symbol(Expression):
    """An expression whose dtype and static shape are worked out as each op is applied."""

    static: Static
    dtype: DType

    def combine(self, op: str, inputs: Sequence[Operand], **attrs: Any) -> Any:
        return apply(op, *inputs, **attrs)

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape, which must be known in full."""
        assert is_known(self.static.shape)
        return cast(tuple[int, ...], self.static.shape)

    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        """Return the outputs of an op that has this symbol among its inputs."""
        raise NotImplementedError


def apply(op: str, *inputs: Operand, **attrs: Any) -> Any:
    """Return the output of an op, or a list if it has several. Type and length attrs follow from the inputs.

    A Python float stands for a constant of the first tensor's dtype, and an int or a list for an int32 constant.
    Given the terms of a gradient rule, it returns a term.
    """
    expression = next((x for x in inputs if isinstance(x, Expression)), None)
    if expression is not None and not isinstance(expression, Symbol):
        return expression.combine(op, inputs, **attrs)
    like = next(x.dtype for x in inputs if hasattr(x, "dtype"))
    operands = [x if hasattr(x, "dtype") else np.array(x, like if isinstance(x, float) else np.int32) for x in inputs]
    if expression is None:
        outputs = _kernel_for(op, tuple([x.dtype for x in operands]), **attrs)(operands)
    else:
        definition, attrs = _resolve(op, [x.dtype for x in operands], attrs)
        outputs = list(expression.apply(definition, operands, attrs))
    return outputs[0] if len(outputs) == 1 else outputs


def _resolve(op: str, input_types: Sequence[Any], attrs: Attrs) -> tuple[OpDef, dict[str, Any]]:
    definition = find_op(op)
    if definition is None:
        raise InternalError(f"a decomposition uses {op}, which is not defined")
    implied = definition.signature.implied_attrs(list(map(as_dtype, input_types)), attrs)
    return definition, definition.complete_attrs(implied)


@lru_cache(256, typed=True)
def _kernel_for(op: str, input_types: tuple[Any, ...], /, **attrs: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """Return an op's NumPy kernel. It is cached, since binding costs more than a step of a small recurrent cell."""
    definition, attrs = _resolve(op, input_types, attrs)
    kernel, types = definition.bind(attrs), [dtype.dtype for dtype in definition.ports(attrs).output_types]
    return lambda inputs: list(map(np.asarray, definition.flatten(kernel(inputs)), types))


class _Inferred(Symbol):
    def __init__(self, static: Static, dtype: DType) -> None:
        self.static, self.dtype = static, dtype

    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        statics = [x.static if isinstance(x, _Inferred) else Static(x.shape, x) for x in inputs]
        return list(map(_Inferred, definition.infer(statics, attrs), definition.ports(attrs).output_types))


class CompositeDef(OpDef):
    def decompose(self, inputs: Sequence[Symbol], attrs: Attrs) -> list[Any]:
        """Return a symbol for each output."""
        return self.flatten(self.bind(attrs)(inputs))

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return [y.static for y in self.decompose(list(map(_Inferred, inputs, self.ports(attrs).input_types)), attrs)]


class CheckedCompositeDef(OpDef):
    """A composite with a shape rule of its own. `when` takes its input symbols and attrs, and may keep it whole."""

    def __init__(self, *fields: Any, when: Callable[..., bool] | None) -> None:
        super().__init__(*fields)
        self.decomposition = lambda *inputs, **attrs: (
            None if when and not when(*inputs, **attrs) else self.decompose(inputs, attrs)
        )

    def bind(self, attrs: Attrs, env: Environment | None = None) -> Callable[[Sequence[Any]], Any]:
        kernel, count = super().bind(attrs), len(self.signature.outputs)

        def run(inputs: Sequence[Any]) -> Any:
            results = kernel(list(map(widened, inputs)))
            return results[:count] if count > 1 else results  # an op's older versions give fewer outputs

        return run

    def decompose(self, inputs: Sequence[Symbol], attrs: Attrs) -> list[Any]:
        """Return a symbol for each output."""
        wide = [apply("Cast", x, DstT=float32) if x.dtype in (float16, bfloat16) else x for x in inputs]
        results, types = self.kernel(*wide, **self._kernel_keywords.values(attrs)), self.ports(attrs).output_types
        pairs = zip(results if len(types) > 1 else [results], types, strict=False)
        return [y if y.dtype == dtype else apply("Cast", y, DstT=dtype) for y, dtype in pairs]


def composite(
    names: str,
    args: str,
    types: str = "",
    *,
    check: Callable[..., Any] | None = None,
    when: Callable[..., bool] | None = None,
    **traits: Any,
) -> Callable[[Kernel], Kernel]:
    """Define composite ops as `op` defines others."""

    def define(function: Kernel) -> Kernel:
        for name in names.split():
            fields = name, args, types, function, check, False, False, traits, check is not None
            register(CheckedCompositeDef(*fields, when=when) if check else CompositeDef(*fields))
        return function

    return define
