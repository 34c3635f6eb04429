"""Composite ops, which are defined by their decomposition into other ops.

    @composite("_MklSwish", "features: T -> activations: T", "T: float")
    def swish(x: Operand) -> Operand:
        return apply("Mul", x, apply("Sigmoid", x))

The one definition is the NumPy kernel when it is given arrays, and the shape rule or a graph rewrite when it is given
symbols. It may branch on attrs, never on shapes or values.

An op that makes checks of its own, or whose parts depend on shapes, is defined by `op` with a `decomposition`. That
gets a `Symbol` for each input, and the attrs by name. It is used only where every shape is known and has passed the
op's checks, so nothing in it can fail.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from jitflow.dtypes import DType, as_dtype
from jitflow.errors import InternalError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import Kernel, OpDef, register
from jitflow.ops.registry import find_op
from jitflow.ops.static import Static, is_known

Operand = Any  # a Symbol, or an array, which among symbols stands for a constant
Decomposed = Sequence[Operand] | None  # the outputs of a decomposition, or None where the op is better left whole


def _operator(op: str) -> Callable[[Symbol, Operand], Operand]:
    return lambda self, other: apply(op, self, other)


class Symbol(ABC):
    """A tensor that is not computed yet. Its arithmetic operators apply ops."""

    static: Static
    dtype: DType

    __add__, __sub__, __mul__ = _operator("AddV2"), _operator("Sub"), _operator("Mul")
    __truediv__, __matmul__ = _operator("RealDiv"), _operator("MatMul")

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape, which must be known in full."""
        assert is_known(self.static.shape)
        return cast(tuple[int, ...], self.static.shape)

    @abstractmethod
    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        """Return the outputs of an op that has this symbol among its inputs."""


def apply(op: str, *inputs: Operand, **attrs: Any) -> Any:
    """Return the output of an op, or a list if it has several. Type and length attrs follow from the inputs.

    A Python float stands for a constant of the first tensor's dtype, and an int or a list for an int32 constant.
    """
    like = as_dtype(next(x.dtype for x in inputs if hasattr(x, "dtype"))).dtype
    inputs = tuple(
        x if hasattr(x, "dtype") else np.array(x, like if isinstance(x, float) else np.int32) for x in inputs
    )
    definition = find_op(op)
    if definition is None:
        raise InternalError(f"a decomposition uses {op}, which is not defined")
    attrs = definition.complete_attrs(definition.signature.implied_attrs([as_dtype(x.dtype) for x in inputs], attrs))
    types = definition.ports(attrs).output_types
    if symbols := [x for x in inputs if isinstance(x, Symbol)]:
        outputs: list[Operand] = list(symbols[0].apply(definition, inputs, attrs))
    else:
        results = definition.flatten(definition.bind(attrs)(inputs))
        outputs = [np.asarray(x).astype(dtype.dtype, copy=False) for x, dtype in zip(results, types, strict=True)]
    return outputs[0] if len(outputs) == 1 else outputs


@dataclass(frozen=True)
class _Inferred(Symbol):
    static: Static
    dtype: DType

    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        statics = [x.static if isinstance(x, _Inferred) else Static(x.shape, x) for x in inputs]
        return list(map(_Inferred, definition.infer(statics, attrs), definition.ports(attrs).output_types))


@dataclass(eq=False)
class CompositeDef(OpDef):
    def decompose(self, inputs: Sequence[Symbol], attrs: Attrs) -> list[Any]:
        """Return a symbol for each output."""
        return self.flatten(self.bind(attrs)(inputs))

    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        return [y.static for y in self.decompose(list(map(_Inferred, inputs, self.ports(attrs).input_types)), attrs)]


def composite(names: str, args: str, types: str = "", **traits: Any) -> Callable[[Kernel], Kernel]:
    """Define composite ops as `op` defines others."""

    def define(decomposition: Kernel) -> Kernel:
        for name in names.split():
            register(CompositeDef(name, args, types, decomposition, traits=traits))
        return decomposition

    return define
