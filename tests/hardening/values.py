"""Values for a kernel to work on, and copies of them to compare."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.errors import OpError
from jitflow.native.arrays import shape_of, view_of
from jitflow.native.containers import Container, items_of
from jitflow.native.values import CONTAINER, OBJECT, Value
from jitflow.ops.features.table_layout import COUNTS, INDEX, MUTABLE_TABLE_ITEMS
from jitflow.ops.registry import find_op
from jitflow.ops.state.layout import GRADIENTS, REFERENCE, TENSOR_ARRAY, kind_of, length_of, tags_of
from tests.support.state import Result


class State(NamedTuple):
    """A variable, list or table: the call that makes it, and then calls that take it as their first input."""

    dtype: dtypes.DType
    steps: list  # each is an op, its other inputs and its attrs

    @property
    def is_ref(self):
        return find_op(self.steps[0][0]).signature.outputs[0].is_ref

    def __call__(self, ops, name):
        (op, inputs, attrs), *changes = self.steps
        state = _first(ops.run(op, *inputs, name=name, **attrs))
        for op, inputs, attrs in changes:
            with suppress(OpError, MemoryError):
                result = _first(ops.run(op, state, *inputs, **attrs))
                state = result if result and kind_of(result.held.handle) else state
        return state.held


def _first(results):
    return results if isinstance(results, Result) else next(iter(results), None)


def describe(x):
    """Like `repr`, but short and quick for arrays."""
    if isinstance(x, np.ndarray):
        return f"{x.dtype}{list(x.shape)}={x.flat[:8].tolist()!s:.120}"
    return f"({', '.join(map(describe, x))})" if isinstance(x, list | tuple) else repr(x)


def snapshot(handle):
    """An array, or for a container a list of its tags and its items' snapshots."""
    if not handle or Value(handle).flags & OBJECT:
        return bool(handle)
    if Value(handle).flags & CONTAINER:
        tags = tags_of(handle)
        items = [snapshot(items_of(handle)[slot]) for slot in range(Container(handle).count)]
        if tags.kind == TENSOR_ARRAY and items[GRADIENTS] and not length_of(items_of(handle)[GRADIENTS]):
            items[GRADIENTS] = False  # an empty list of gradients is as good as none
        if tags.kind == REFERENCE and len(items) == MUTABLE_TABLE_ITEMS:
            items[INDEX] = items[COUNTS] = False  # only native kernels bring the index up to date
        return [tags.kind, tags.dtype, tags.options, max(tags.limit, -1), *items]
    if Value(handle).dtype < 0:
        return Value(handle).dtype, shape_of(handle)
    assert Value(handle).size == np.prod(shape_of(handle), dtype=object), "the size is not that of the shape"
    return view_of(handle).copy()


def assert_alike(actual, expected, tolerance):
    """The tolerance is for floats. An infinite one compares only dtypes and shapes."""
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_alike(ours, theirs, tolerance)
    elif not isinstance(expected, np.ndarray):
        assert actual == expected, f"{actual} in place of {expected}"
    else:
        is_same_kind = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert is_same_kind, f"{describe(actual)} in place of {describe(expected)}"
        if tolerance < math.inf and actual.size and actual.tobytes() != expected.tobytes():
            _assert_close(actual.ravel(), expected.ravel(), tolerance)


def _assert_close(actual, expected, tolerance):
    if tolerance and expected.dtype.kind in "fc":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale / 10)
    else:
        np.testing.assert_array_equal(actual, expected)
