"""Ops that check or show values, or tell the time, while a graph runs."""

from __future__ import annotations

import itertools
import sys
import time
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.arguments import scalar, shaped
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.static import Static, same_shape, scalar_shape
from jitflow.ops.traits import Effect, Gradient


def _text(item: Any) -> str:
    return item.decode("utf-8", "replace") if isinstance(item, bytes) else str(item)


def _summary(data: list[Array], most: int) -> str:
    """Return the first `most` elements of each tensor, or all of them if `most` is negative."""
    parts = []
    for x in map(np.asarray, data):
        shown = x.ravel() if most < 0 else x.flat[:most]
        parts.append(f"[{' '.join(map(_text, shown))}{'...' if shown.size < x.size else ''}]")
    return " ".join(parts)


def _check_condition(condition: Static, *_: object) -> None:
    scalar(condition, "condition")


@op("Assert", "condition: bool, data: *T ->", shape=_check_condition, effect=Effect.RUN_LOCAL, ends_loops=True)
def check(condition: Array, data: list[Array], *, summarize: int = 3) -> None:
    _check_condition(shaped(condition))
    if not condition:
        raise InvalidArgumentError(f"assertion failed: {_summary(data, summarize)}")


@op(
    "CheckNumerics CheckNumericsV2",
    "tensor: T -> output: T",
    "T: float",
    shape=same_shape,
    stateful=True,
    ends_loops=True,
    gradient=lambda ops, dy, x, y, *, message: ops.CheckNumerics(dy, message=message),
)
def check_numerics(x: Array, *, message: str) -> Array:
    if not np.isfinite(x).all():
        found = [name for name, test in [("Inf", np.isinf), ("NaN", np.isnan)] if test(x).any()]
        raise InvalidArgumentError(f"{message}: the tensor has {' and '.join(found)} values")
    return x


@op("Print", "input: T, data: *U -> output: T", shape=lambda x, _: x, stateful=True, gradient=Gradient.COPY)
def print_and_pass(
    x: Array, data: list[Array], *, message: str = "", first_n: int = -1, summarize: int = 3, env: Environment
) -> Array:
    if first_n < 0 or next(env.resources.get_or_create(("Print", env.node_name), itertools.count)) < first_n:
        print(message + _summary(data, summarize), file=sys.stderr)
    return x


def _check_printing(text: Static, *, output_stream: str) -> None:
    scalar(text, "input")
    if output_stream not in ("stdout", "stderr", "log(info)", "log(warning)", "log(error)"):
        raise UnimplementedError(f"output_stream {output_stream!r} is not supported: a graph may not write to files")


@op("PrintV2", "input: string ->", check=_check_printing, stateful=True)
def print_text(text: Array, *, output_stream: str = "stderr", end: str = "\n") -> None:
    print(_text(text.item()), end=end, file=sys.stdout if output_stream == "stdout" else sys.stderr, flush=True)


@op("Timestamp", "-> ts: float64", shape=scalar_shape, stateful=True)
def timestamp() -> float:
    return time.time()
