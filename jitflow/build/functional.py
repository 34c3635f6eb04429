"""Loops over the rows of tensors: `map_fn`, `scan`, `foldl` and `foldr`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.build import nest
from jitflow.build.control_flow import while_loop
from jitflow.build.core import Symbol, call, composite, convert_to_tensor, static_shape
from jitflow.build.scoping import name_scope
from jitflow.build.tensor import Tensor
from jitflow.build.tensor_array import TensorArray
from jitflow.errors import InvalidArgumentError


@composite
def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int = 10,
    *,
    fn_output_signature: Any = None,
    name: str | None = None,
) -> Any:
    """Return `fn` of each row of `elems`, stacked. Both may be nested. Up to `parallel_iterations` rows are in flight.

    `dtype` gives the structure and dtypes of `fn`'s result, if they are not those of `elems`.
    """
    with name_scope(name or "map"):
        rows = _Rows(elems)
        signature = next((s for s in (fn_output_signature, dtype) if s is not None), rows.dtypes)
        problem = "the function's result must match dtype=, which is by default that of the elements"

        def body(index: Tensor, outputs: list[TensorArray]) -> tuple[Tensor, list[TensorArray]]:
            results = nest.flatten_like(signature, fn(rows.read(index)), problem)
            return index + 1, _write(outputs, index, results, problem)

        outputs = [TensorArray(dtype, rows.count) for dtype in nest.flatten(signature)]
        _, outputs = while_loop(lambda index, _: index < rows.count, body, (0, outputs), parallel_iterations)
        return nest.pack(signature, map(rows.stack, outputs))


@composite
def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    *,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Return each value that `state = fn(state, row)` takes over the rows of `elems`, stacked.

    Without an `initializer`, the first row is the first state.
    """
    with name_scope(name or "scan"):
        rows = _Rows(elems)
        return nest.map_leaves(rows.stack, _accumulate(fn, rows, initializer, parallel_iterations, reverse, True))


@composite
def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    *,
    name: str | None = None,
) -> Any:
    """Return the last value of `scan`."""
    with name_scope(name or "foldl"):
        return _accumulate(fn, _Rows(elems), initializer, parallel_iterations, False, False)


@composite
def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    *,
    name: str | None = None,
) -> Any:
    """Work like `foldl`, from the last row to the first."""
    with name_scope(name or "foldr"):
        return _accumulate(fn, _Rows(elems), initializer, parallel_iterations, True, False)


class _Rows:
    """The rows of some nested tensors that have the same number of them."""

    def __init__(self, elems: Any) -> None:
        self._tensors = _tensors(elems)
        tensors = nest.flatten(self._tensors)
        shapes = [static_shape(tensor) for tensor in tensors]
        if not shapes or () in shapes:
            raise InvalidArgumentError("the elements must be tensors with at least one axis, to take rows from")
        if len(counts := {shape[0] for shape in shapes if shape and shape[0] is not None}) > 1:
            raise InvalidArgumentError(f"the elements must have the same number of rows, not {sorted(counts)}")
        self.dtypes = nest.map_leaves(lambda tensor: tensor.dtype, self._tensors)
        self.count = call("Shape", tensors[0])[0]
        self._indices = call("Range", 0, self.count, 1)
        self._arrays = nest.map_leaves(self._unstack, self._tensors)

    def _unstack(self, tensor: Tensor) -> TensorArray:
        return TensorArray(tensor.dtype, self.count).scatter(self._indices, tensor)

    def read(self, index: Any) -> Any:
        return nest.map_leaves(lambda array: array.read(index), self._arrays)

    def stack(self, array: TensorArray) -> Tensor:
        """Return the elements of an array with one for each row."""
        return array.gather(self._indices)


def _accumulate(
    fn: Callable[[Any, Any], Any], rows: _Rows, initializer: Any, parallel: int, reverse: bool, keep_all: bool
) -> Any:
    """Return the last state or, with `keep_all`, a TensorArray of all the values for each part of the state."""
    problem = "the function must give the structure and dtypes of its first argument"
    step, start = (-1, rows.count - 1) if reverse else (1, convert_to_tensor(0))
    state = rows.read(start) if initializer is None else nest.map_leaves(convert_to_tensor, initializer)
    history = [TensorArray(tensor.dtype, rows.count) for tensor in nest.flatten(state) if keep_all]
    if initializer is None:
        history = _write(history, start, nest.flatten(state), problem) if keep_all else []
        start += step

    def body(index: Tensor, state: Any, history: list[TensorArray]) -> tuple[Any, ...]:
        values = nest.flatten_like(state, fn(state, rows.read(index)), problem)
        return index + step, nest.pack(state, values), _write(history, index, values, problem) if keep_all else []

    def has_rows_left(index: Tensor, *_: Any) -> Tensor:
        return index >= 0 if reverse else index < rows.count

    _, last, history = while_loop(has_rows_left, body, (start, state, history), parallel)
    return nest.pack(state, history) if keep_all else last


def _tensors(values: Any) -> Any:
    """Return nested values as tensors. A list of plain numbers is one tensor."""
    if isinstance(values, list) and all(isinstance(x, int | float | str | bytes) for x in nest.flatten(values)):
        return convert_to_tensor(values)
    if isinstance(values, dict):
        return {key: _tensors(value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return nest.rebuild(values, [_tensors(value) for value in values])
    return convert_to_tensor(values)


def _write(arrays: list[TensorArray], index: Tensor, values: list[Any], problem: str) -> list[TensorArray]:
    for array, value in zip(arrays, values, strict=True):
        if isinstance(value, Symbol) and value.dtype is not array.dtype:
            raise InvalidArgumentError(f"{problem}: expected {array.dtype}, got {value.dtype}")
    return [array.write(index, value) for array, value in zip(arrays, values, strict=True)]
