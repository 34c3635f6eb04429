"""Checks that fail a run."""

from __future__ import annotations

import numpy as np

from jitflow.build.core import TensorLike, call, composite, convert_alike, convert_to_tensor
from jitflow.build.maths import real_dtype
from jitflow.build.reductions import reduce_all
from jitflow.build.tensor import Tensor
from jitflow.build.utilities import Assert
from jitflow.graph.node import Node

_COMPARISONS = {"==": "Equal", "!=": "NotEqual", "<": "Less", "<=": "LessEqual", ">": "Greater", ">=": "GreaterEqual"}


def check_numerics(tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Return `tensor`, unless it holds a NaN or an infinity, which fails the run with `message`."""
    return call("CheckNumerics", tensor, message=message, name=name)


def assert_all_finite(x: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Return the same as `check_numerics`."""
    return check_numerics(x, message, name)


@composite
def _compare(
    x: TensorLike, relation: str, y: TensorLike, message: str | None, summarize: int | None, name: str | None
) -> Node:
    x, y = convert_alike(x, y)
    data = [message or f"x {relation} y does not hold", "x =", x, "y =", y]
    return Assert(reduce_all(call(_COMPARISONS[relation], x, y)), data, summarize, name)


def assert_equal(
    x: TensorLike, y: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x == y` throughout."""
    return _compare(x, "==", y, message, summarize, name)


def assert_none_equal(
    x: TensorLike, y: TensorLike, summarize: int | None = None, message: str | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x != y` throughout."""
    return _compare(x, "!=", y, message, summarize, name)


def assert_less(
    x: TensorLike, y: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x < y` throughout."""
    return _compare(x, "<", y, message, summarize, name)


def assert_less_equal(
    x: TensorLike, y: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x <= y` throughout."""
    return _compare(x, "<=", y, message, summarize, name)


def assert_greater(
    x: TensorLike, y: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x > y` throughout."""
    return _compare(x, ">", y, message, summarize, name)


def assert_greater_equal(
    x: TensorLike, y: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x >= y` throughout."""
    return _compare(x, ">=", y, message, summarize, name)


def assert_positive(
    x: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x > 0` throughout."""
    return _compare(x, ">", 0, message, summarize, name)


def assert_non_negative(
    x: TensorLike, message: str | None = None, summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run unless `x >= 0` throughout."""
    return _compare(x, ">=", 0, message, summarize, name)


@composite
def assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: TensorLike = None,
    atol: TensorLike = None,
    message: str | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Node:
    """Fail the run unless `abs(x - y) <= atol + rtol * abs(y)`. Both default to 10 machine epsilons."""
    x, y = convert_alike(x, y)
    usual = 10 * float(np.spacing(np.ones((), real_dtype(x.dtype))))
    allowed = (usual if atol is None else atol) + (usual if rtol is None else rtol) * abs(y)
    data = [message or "x and y are not close", "x =", x, "y =", y]
    return Assert(reduce_all(abs(x - y) <= allowed), data, summarize, name)


@composite
def assert_rank(x: TensorLike, rank: TensorLike, message: str | None = None, name: str | None = None) -> Node:
    """Return a node that fails the run unless `x` has `rank` axes."""
    x = convert_to_tensor(x)
    data = [message or f"'{x.name}' has the wrong rank", "wanted", rank, "got shape", call("Shape", x)]
    return Assert(call("Rank", x) == rank, data, name=name)
