"""Builder functions that have one signature and one body, and differ only in the op that they add.

exp = unary("exp", "Exp", "Return `e ** x`.")
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from jitflow.build.core import TensorLike, call

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., object])


def template(make: Callable[..., Function]) -> Callable[..., Function]:
    """Turn a function from an op to its builder into one that also names and documents the builder."""

    def instantiate(name: str, op: str, doc: str, **options: object) -> Function:
        builder = make(op, **options)
        builder.__name__ = builder.__qualname__ = inspect.unwrap(builder).__qualname__ = name
        builder.__doc__, builder.__module__ = doc, sys._getframe(1).f_globals["__name__"]  # as `namedtuple` finds it
        return builder

    return instantiate


class Unary(Protocol):
    def __call__(self, x: TensorLike, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor: ...


@template
def unary(op: str) -> Unary:
    def builder(x: TensorLike, name: str | None = None) -> Tensor:
        return call(op, x, name=name)

    return builder


@template
def binary(op: str) -> Binary:
    def builder(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
        return call(op, x, y, name=name)

    return builder
