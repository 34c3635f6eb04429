"""Assertions, printing, and tensors that a session keeps between runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from jitflow.build.core import Symbol, TensorLike, apply_op, call
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.graph.node import Node


def Assert(
    condition: TensorLike, data: Sequence[TensorLike], summarize: int | None = None, name: str | None = None
) -> Node:
    """A node that fails the run, showing `data`, unless `condition` holds."""
    return apply_op("Assert", [condition, *data], {"summarize": 3 if summarize is None else summarize}, name)


def print(
    *inputs: Any,
    output_stream: Any = "stderr",
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Node:
    """A node that prints its tensors' values, and its other arguments as they are now, to "stderr" or "stdout"."""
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
    stream = {sys.stdout: "stdout", sys.stderr: "stderr"}.get(output_stream, output_stream)
    return apply_op("PrintV2", [text], {"output_stream": stream, "end": end}, name)


def check_numerics(tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """`tensor`, unless it holds a NaN or an infinity, which fails the run with `message`."""
    return call("CheckNumerics", tensor, message=message, name=name)


def get_session_handle(data: TensorLike, name: str | None = None) -> Tensor:
    """Keep `data` in the session. Gives a string by which later runs can reach it."""
    return call("GetSessionHandle", data, name=name)


def get_session_tensor(handle: TensorLike, dtype: Any, name: str | None = None) -> Tensor:
    """What `get_session_handle` kept. `handle` is its string, usually through a placeholder."""
    return call("GetSessionTensor", handle, dtype=as_dtype(dtype), name=name)


def delete_session_tensor(handle: TensorLike, name: str | None = None) -> Node:
    """Free what `get_session_handle` kept."""
    return apply_op("DeleteSessionTensor", [handle], name=name)
