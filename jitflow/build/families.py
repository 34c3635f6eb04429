"""Makers of the builder functions that differ only in their op."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeVar

from jitflow.build.core import TensorLike, call, composite, convert_to_tensor, is_provisional, static_shape

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor

F = TypeVar("F")


class Unary(Protocol):
    def __call__(self, x: TensorLike, name: str | None = None) -> Tensor: ...


class OfInput(Protocol):
    def __call__(self, input: TensorLike, name: str | None = None) -> Tensor: ...


class Activation(Protocol):
    def __call__(self, features: TensorLike, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor: ...


class Reduction(Protocol):
    def __call__(
        self, input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor: ...


def described(function: F, op: str, doc: str) -> F:
    function.__name__ = function.__qualname__ = op  # type: ignore[attr-defined]
    function.__doc__ = doc
    return function


def unary(op: str) -> Unary:
    def build(x: TensorLike, name: str | None = None) -> Tensor:
        return call(op, x, name=name)

    return described(build, op, f"TensorFlow's {op} of `x`.")


def of_input(op: str) -> OfInput:
    def build(input: TensorLike, name: str | None = None) -> Tensor:
        return call(op, input, name=name)

    return described(build, op, f"TensorFlow's {op} of `input`.")


def activation(op: str) -> Activation:
    def build(features: TensorLike, name: str | None = None) -> Tensor:
        return call(op, features, name=name)

    return described(build, op, f"TensorFlow's {op} of `features`.")


def binary(op: str) -> Binary:
    def build(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
        return call(op, x, y, name=name)

    return described(build, op, f"TensorFlow's {op} of `x` and `y`.")


def reduction(op: str) -> Reduction:
    def build(
        input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        x = convert_to_tensor(input_tensor)
        if axis is None and not keepdims and static_shape(x) is None:  # so that the result is known to be a scalar
            return call("Reshape", call(op, x, all_axes(x)), [], name=name)
        return call(op, x, all_axes(x) if axis is None else axis, keep_dims=bool(keepdims), name=name)

    return described(composite(build), op, f"TensorFlow's {op} over `axis`: one, several, or by default all.")


def all_axes(x: Tensor) -> TensorLike:
    shape = static_shape(x)
    if shape is None or is_provisional(x):
        return call("Range", 0, call("Rank", x), 1)
    return list(range(len(shape)))
