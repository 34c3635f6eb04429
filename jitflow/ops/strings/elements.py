"""Working on string tensors one element at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitflow.dtypes import Array


def encoded(attr: str) -> bytes:
    return attr.encode("utf-8", "surrogateescape")


def quoted(text: bytes) -> str:
    """Return text quoted for an error message."""
    return repr(text[:200].decode("utf-8", "backslashreplace"))


def vector_of(items: Iterable[Any], dtype: Any = object) -> Array:
    return np.fromiter(items, dtype)


def each(function: Callable[..., Any], *arrays: Array, dtype: Any = object) -> Array:
    """Return `function` of the elements of arrays that have one shape."""
    return vector_of(map(function, *(array.ravel().tolist() for array in arrays)), dtype).reshape(arrays[0].shape)
