"""Which numbers and arrays one tensor can stand for, where paths meet, with no value changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.build.ndarray.values import Kind, Traced, Typing, as_traced

_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def kind_of(value: Any) -> Kind | None:
    """Return the kind of a number or an array, and None for anything else."""
    if isinstance(value, Traced):
        return value.kind
    if type(value) is int and not -(2**63) <= value < 2**63:
        return None
    return as_traced(value).kind if type(value) in (bool, int, float, complex) or _is_numpy_number(value) else None


def _is_numpy_number(value: Any) -> bool:
    return isinstance(value, np.number | np.bool_)


def common_kind(values: Sequence[Any]) -> Kind | None:
    """Return the kind that holds each of these exactly, if there is one.

    A Python constant adopts any dtype that can represent it, as the 0 that starts a sum does. Other differences are
    left to a `Choice`, so that each path computes in the dtype that Python would use on it.
    """
    kinds: list[Any] = [kind_of(value) for value in values]
    if None in kinds:
        return None
    ranks, typings = {kind.ndim for kind in kinds}, {kind.typing for kind in kinds}
    fixed = {kind.dtype for value, kind in zip(values, kinds, strict=True) if not _is_python_constant(value)}
    if len(fixed) > 1 or (len(ranks) > 1 and None not in ranks):
        return None
    dtype = fixed.pop() if fixed else max((kind.dtype for kind in kinds), key=lambda each: _ORDER[each.kind])
    if not all(_represents(dtype, value) for value in values if _is_python_constant(value)):
        return None
    if None in ranks:
        return Kind(dtype, None)
    return Kind(dtype, ranks.pop(), typings.pop() if len(typings) == 1 else Typing.EITHER)


def _is_python_constant(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def _represents(dtype: np.dtype[Any], number: Any) -> bool:
    own = np.asarray(number)
    if own.dtype == dtype:
        return True
    if "b" in (own.dtype.kind, dtype.kind) or _ORDER.get(dtype.kind, -1) < _ORDER[own.dtype.kind]:
        return False
    with np.errstate(all="ignore"):
        return bool(own.astype(dtype).item() == number or number != number)


def widest_kind(kinds: Sequence[Kind]) -> Kind | None:
    """Return the kind in which a list keeps items of these kinds, which is as `np.array` would promote them."""
    if len(set(kinds)) == 1:
        return kinds[0]
    ranks, typings = {kind.ndim for kind in kinds}, {kind.typing for kind in kinds}
    if (len(ranks) > 1 and None not in ranks) or any(kind.dtype.kind not in _ORDER for kind in kinds):
        return None
    dtype = np.result_type(*[kind.dtype for kind in kinds])
    if None in ranks:
        return Kind(dtype, None)
    return Kind(dtype, ranks.pop(), typings.pop() if len(typings) == 1 else Typing.EITHER)
