"""Assertions, printing, questions about tensors, and tensors that a session keeps between runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

from jitflow.build.core import DTypeLike, Symbol, TensorLike, apply_op, call, is_provisional
from jitflow.build.shapes import static_of
from jitflow.build.tensor import Tensor
from jitflow.dtypes import Array, as_dtype
from jitflow.graph.node import Node


def Assert(
    condition: TensorLike, data: Sequence[TensorLike], summarize: int | None = None, name: str | None = None
) -> Node:
    """Return a node that fails the run, showing `data`, unless `condition` holds."""
    return apply_op("Assert", [condition, *data], {"summarize": 3 if summarize is None else summarize}, name)


def print(
    *inputs: Any,
    output_stream: str | TextIO = "stderr",
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Node:
    """Return a node that prints its tensors' values, and other arguments as they are now, to "stderr" or "stdout"."""
    mark = "\0"
    template = sep.join(mark if isinstance(value, Symbol) else str(value).replace(mark, "") for value in inputs)
    tensors = [value for value in inputs if isinstance(value, Symbol)]
    text = call(
        "StringFormat",
        *tensors,
        T=tuple(x.dtype for x in tensors),
        template=template,
        placeholder=mark,
        summarize=summarize,
    )
    stream = "stdout" if output_stream is sys.stdout else "stderr" if output_stream is sys.stderr else output_stream
    return apply_op("PrintV2", [text], {"output_stream": stream, "end": end}, name)


def is_tensor(x: object) -> bool:
    """Return whether `x` is a tensor or a variable, rather than a value."""
    return isinstance(x, Symbol)


def get_static_value(tensor: TensorLike) -> Array | None:
    """Return the value of a constant, or of arithmetic on known shapes. None if only a run can tell."""
    if not isinstance(tensor, Symbol):
        return np.asarray(tensor)
    if not isinstance(tensor, Tensor) or (is_provisional(tensor) and tensor.node.op != "Const"):
        return None
    return static_of(tensor._port).value


def get_session_handle(data: TensorLike, name: str | None = None) -> Tensor:
    """Keep `data` in the session. Return a string by which later runs can reach it."""
    return call("GetSessionHandle", data, name=name)


def get_session_tensor(handle: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Return what `get_session_handle` kept. `handle` is its string, usually through a placeholder."""
    return call("GetSessionTensor", handle, dtype=as_dtype(dtype), name=name)


def delete_session_tensor(handle: TensorLike, name: str | None = None) -> Node:
    """Free what `get_session_handle` kept."""
    return apply_op("DeleteSessionTensor", [handle], name=name)
