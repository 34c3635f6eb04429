"""Ops on the diagonals and bands of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    Size,
    Sizes,
    check_choice,
    exact,
    filled,
    scalar,
    scalar_or_vector,
    shaped,
    valid_shape,
    valued,
    with_least_rank,
    zeros,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, compatible, shape_text, unify

_MAIN = np.array(0)
_FITTING = np.array(-1)  # as a number of rows or columns: as few as hold the diagonals


def _diag_shape(diagonal: Static) -> Shape:
    shape = with_least_rank(diagonal, 1, "diagonal")
    return shape and valid_shape(shape * 2)


@op("Diag", "diagonal: T -> output: T", "T: number", shape=_diag_shape)
def diag(diagonal: Array) -> Array:
    shape = exact(_diag_shape(shaped(diagonal)))
    return np.diag(diagonal.ravel()).reshape(shape)


def _diag_part_shape(x: Static) -> Shape:
    shape = with_least_rank(x, 2, "input")
    return shape and unify(shape[: len(shape) // 2], shape[len(shape) // 2 :])


@op("DiagPart", "input: T -> diagonal: T", "T: number", shape=_diag_part_shape)
def diag_part(x: Array) -> Array:
    shape = exact(_diag_part_shape(shaped(x)))
    return x.ravel()[:: math.prod(shape) + 1].reshape(shape)


def _band(k: Static) -> tuple[int, int] | None:
    """Return the lowest and the highest diagonal, counted upwards from the main one."""
    items = scalar_or_vector(k, "k")
    if items is not None and len(items) not in (1, 2):
        raise InvalidArgumentError(f"k must hold one or two values, but holds {len(items)}")
    if items is None or items[0] is None or items[-1] is None:
        return None
    if items[0] > items[-1]:
        raise InvalidArgumentError(f"k[0] must not be greater than k[1], but k is {list(items)}")
    return items[0], items[-1]


def _band_shape(matrices: Sizes, low: int, high: int) -> Sizes:
    """Return the shape of the array that holds these diagonals of these matrices."""
    *batch, rows, columns = matrices
    longest = None
    if rows is not None and columns is not None:
        if any(offset and not -rows < offset < columns for offset in (low, high)):
            raise InvalidArgumentError(f"diagonals {low} to {high} are not all in a matrix of {rows} by {columns}")
        longest = min(rows + min(high, 0), columns - max(low, 0))
    return (*batch, longest) if low == high else (*batch, high - low + 1, longest)


def _places(matrices: tuple[int, ...], k: Array, align: str, longest: int) -> Iterator[tuple[Any, Any]]:
    """Return, for each diagonal within the matrices, its subscript there, and in the array that holds the diagonals."""
    check_choice(align, "align", "LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")
    above, below = align.split("_")
    low, high = int(k.flat[0]), int(k.flat[-1])
    for offset in range(max(low, 1 - matrices[-2]), min(high + 1, matrices[-1])):
        length = min(matrices[-2] + min(offset, 0), matrices[-1] - max(offset, 0))
        start = 0 if (above if offset >= 0 else below) == "LEFT" else longest - length
        steps, held = np.arange(length), slice(start, start + length)
        in_matrices = (..., steps - min(offset, 0), steps + max(offset, 0))
        yield in_matrices, (..., held) if low == high else (..., high - offset, held)


def _part_shape(x: Static, k: Static | None = None, padding_value: Static | None = None) -> Shape:
    if padding_value:
        scalar(padding_value, "padding_value")
    shape, band = with_least_rank(x, 2, "input"), _band(k or valued(_MAIN))
    return None if shape is None or band is None else _band_shape(shape, *band)


_PART_ARGS = "input: T, k: int32, padding_value: T -> diagonal: T"


@op("MatrixDiagPartV3", _PART_ARGS, shape=_part_shape)
def matrix_diag_part(x: Array, k: Array, padding_value: Array, *, align: str = "RIGHT_LEFT") -> Array:
    result = filled(exact(_part_shape(shaped(x), valued(k), shaped(padding_value))), padding_value)
    for in_matrices, in_band in _places(x.shape, k, align, result.shape[-1]):
        result[in_band] = x[in_matrices]
    return result


def _set_shape(x: Static, diagonal: Static, k: Static | None = None) -> Shape:
    if not compatible(wanted := _part_shape(x, k), diagonal.shape):
        raise InvalidArgumentError(f"diagonal must have shape {shape_text(wanted)}, not {shape_text(diagonal.shape)}")
    return x.shape


_SET_ARGS = "input: T, diagonal: T, k: int32 -> output: T"


@op("MatrixSetDiagV3", _SET_ARGS, shape=_set_shape)
def matrix_set_diag(x: Array, diagonal: Array, k: Array, *, align: str = "RIGHT_LEFT") -> Array:
    _set_shape(shaped(x), shaped(diagonal), valued(k))
    return _with_diagonals(x.copy(), diagonal, k, align)


def _with_diagonals(matrices: Array, diagonal: Array, k: Array, align: str) -> Array:
    for in_matrices, in_band in _places(matrices.shape, k, align, diagonal.shape[-1]):
        matrices[in_matrices] = diagonal[in_band]
    return matrices


def _matrix_sizes(longest: Size, low: int, high: int, rows: Size, columns: Size) -> Sizes:
    if longest is None or rows is None or columns is None:
        return tuple(None if size == -1 else size for size in (rows, columns))
    least = longest - min(high, 0), longest + max(low, 0)
    if rows == columns == -1:
        return max(least), max(least)
    sizes = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
    if min(sizes[0] - least[0], sizes[1] - least[1]) != 0:
        raise InvalidArgumentError(f"diagonals {low} to {high} of length {longest} do not fit {rows} by {columns}")
    return sizes


def _matrices_shape(diagonal: Static, k: Static, num_rows: Static, num_cols: Static, padding_value: Static) -> Shape:
    rows, columns, band = scalar(num_rows, "num_rows"), scalar(num_cols, "num_cols"), _band(k)
    scalar(padding_value, "padding_value")
    if band is None:
        return None
    low, high = band
    shape = with_least_rank(diagonal, 1 if low == high else 2, "diagonal")
    if shape is None:
        return None
    if low != high and shape[-2] not in (None, high - low + 1):
        raise InvalidArgumentError(f"k names {high - low + 1} diagonals, but there are {shape[-2]}")
    return valid_shape((*shape[: -1 if low == high else -2], *_matrix_sizes(shape[-1], low, high, rows, columns)))


_MATRIX_ARGS = "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T -> output: T"


@op("MatrixDiagV3", _MATRIX_ARGS, shape=_matrices_shape)
def matrix_diag(
    diagonal: Array, k: Array, num_rows: Array, num_cols: Array, padding_value: Array, *, align: str = "RIGHT_LEFT"
) -> Array:
    shape = exact(_matrices_shape(shaped(diagonal), *map(valued, (k, num_rows, num_cols, padding_value))))
    result = filled(shape, padding_value)
    return _with_diagonals(result, diagonal, k, align) if diagonal.size else result


def _left_aligned(kernel: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *inputs: kernel(*inputs, align="LEFT_LEFT")


op("MatrixDiagPartV2", _PART_ARGS, shape=_part_shape)(_left_aligned(matrix_diag_part))
op("MatrixSetDiagV2", _SET_ARGS, shape=_set_shape)(_left_aligned(matrix_set_diag))
op("MatrixDiagV2", _MATRIX_ARGS, shape=_matrices_shape)(_left_aligned(matrix_diag))


@op("MatrixDiagPart", "input: T -> diagonal: T", shape=_part_shape)
def main_diagonal(x: Array) -> Array:
    return matrix_diag_part(x, _MAIN, zeros((), x.dtype))


@op("MatrixSetDiag", "input: T, diagonal: T -> output: T", shape=_set_shape)
def set_main_diagonal(x: Array, diagonal: Array) -> Array:
    return matrix_set_diag(x, diagonal, _MAIN)


def _square_shape(diagonal: Static) -> Shape:
    shape = with_least_rank(diagonal, 1, "diagonal")
    return shape and (*shape, shape[-1])


@op("MatrixDiag", "diagonal: T -> output: T", shape=_square_shape)
def diagonal_matrix(diagonal: Array) -> Array:
    return matrix_diag(diagonal, _MAIN, _FITTING, _FITTING, zeros((), diagonal.dtype))


def _banded_shape(x: Static, num_lower: Static, num_upper: Static) -> Shape:
    shape = with_least_rank(x, 2, "input")
    sizes = shape[-2:] if shape else (None, None)
    for name, width, size in zip(("num_lower", "num_upper"), (num_lower, num_upper), sizes, strict=True):
        count = scalar(width, name)
        if count is not None and size is not None and count > size:
            raise InvalidArgumentError(f"{name} must not be greater than {size}, but is {count}")
    return shape


@op(
    "MatrixBandPart",
    "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
    "Tindex: index = int64",
    check=_banded_shape,
)
def matrix_band_part(x: Array, num_lower: Array, num_upper: Array) -> Array:
    """Keep a band of each matrix. A negative width keeps that whole triangle."""
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    kept = ((num_lower < 0) | (-above <= num_lower)) & ((num_upper < 0) | (above <= num_upper))
    return np.where(kept, x, zeros((), x.dtype))
