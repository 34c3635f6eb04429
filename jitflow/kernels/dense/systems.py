"""Small inverses, linear systems, determinants and Cholesky factors, as a filter or a solver needs in each iteration.

They work in float64, as NumPy does. Whatever is large, nearly singular or not finite is left to NumPy and its LAPACK.
"""

from __future__ import annotations

import math

import numpy as np

from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.arguments import same_dims, span
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.outputs import finish_or_release, new_of_type
from jitflow.kernels.params import fields
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import address_of, typed
from jitflow.native.unit import Unit
from jitflow.native.values import Value, new_buffer, release_any

_INVERSE, _SOLVE, _TRIANGULAR, _DETERMINANT, _CHOLESKY = range(5)
_OPS = ("MatrixInverse", "MatrixSolve", "MatrixTriangularSolve", "MatrixDeterminant", "Cholesky")
_MOST_ROWS, _MOST_COLUMNS = 32, 256
_MOST_WORK = 50_000_000  # nanoseconds, since it cannot be stopped
_LEAST_PIVOT = 1e-9  # over the largest element


class Params(Struct):
    task: int
    adjoint: int
    lower: int


@register_kernel(" ".join(_OPS))
def select_system(node: Node) -> Choice | None:
    adjoint, lower = node.attrs.get("adjoint", False), node.attrs.get("lower", False)
    params = fields(Params, task=_OPS.index(node.op), adjoint=adjoint, lower=lower)
    return Choice(Unit(solve_each), params) if node.attrs["T"] in (dtypes.float32, dtypes.float64) else None


@routine
def solve_each(call: int) -> int:
    """Solve each system of a batch.

    The last input gives the result's shape: it is the right-hand side, or else the matrix.
    """
    context, params = Call(call).context, Params(Call(call).params)
    matrix, last = input_of(call, 0), input_of(call, Call(call).input_count - 1)
    rank = Value(matrix).rank
    if rank < 2 or Value(last).rank != rank or not same_dims(matrix, 0, last, 0, rank - 1) or not Value(last).size:
        return DECLINED
    rows, columns, count = Value(matrix).dims[rank - 2], Value(last).dims[rank - 1], span(matrix, 0, rank - 2)
    work = count * rows * rows * (rows + columns)
    if Value(matrix).dims[rank - 1] != rows or rows > _MOST_ROWS or columns > _MOST_COLUMNS or work > _MOST_WORK:
        return DECLINED
    if not claim_work(context, work):
        return SUSPENDED
    result = new_of_type(call, matrix, rank - 2 if params.task == _DETERMINANT else rank, address_of(Value(last).dims))
    scratch = new_buffer(context, rows * (rows + columns) * WORD)
    is_served = result != 0 and scratch != 0
    for item in range(count):
        is_served = is_served and _solve_one(call, Value(scratch).data, result, item, rows, columns)
    release_any(context, scratch)
    return finish_or_release(call, result, DONE if is_served else DECLINED)


@routine
def _solve_one(call: int, a: int, result: int, item: int, rows: int, columns: int) -> bool:
    """Solve one system. `a` has room for the matrix and then the right-hand side, which becomes the solution."""
    params, b = Params(Call(call).params), a + rows * rows * WORD
    task, matrix, side = params.task, typed(a, np.float64), typed(b, np.float64)
    largest = _read(input_of(call, 0), item, rows, rows, params.adjoint, a)
    if task == _CHOLESKY:
        return _factorise(a, rows, largest * _LEAST_PIVOT) and _write(a, result, item, rows * rows)
    if Call(call).input_count == 2:
        _read(input_of(call, 1), item, rows, columns, False, b)
    else:
        for index in range(rows * columns):
            side[index] = index % (columns + 1) == 0
    if task != _TRIANGULAR:
        sign = _eliminate(a, b, rows, 0 if task == _DETERMINANT else columns, largest * _LEAST_PIVOT)
        if task == _DETERMINANT:
            side[0] = sign
            for row in range(rows):
                side[0] *= matrix[row * rows + row]
        if not sign or task == _DETERMINANT:
            return sign != 0 and _write(b, result, item, 1)
    _substitute(a, b, rows, columns, task == _TRIANGULAR and params.lower != params.adjoint)
    return _write(b, result, item, rows * columns)


@routine
def _read(tensor: int, item: int, rows: int, columns: int, is_transposed: int, target: int) -> float:
    """Copy a matrix to `target`, and return its largest magnitude, or infinity if an element is not finite."""
    value, largest = Value(tensor), 0.0
    for row in range(rows):
        for column in range(columns):
            place = item * rows * columns + (column * rows + row if is_transposed else row * columns + column)
            x = typed(value.data, np.float32)[place] if value.itemsize == 4 else typed(value.data, np.float64)[place]
            typed(target, np.float64)[row * columns + column] = x
            largest = max(largest, abs(x)) if math.isfinite(x) else math.inf
    return largest


@routine
def _write(source: int, tensor: int, item: int, count: int) -> bool:
    """Write the result, and return False if an element is not finite."""
    value, is_finite = Value(tensor), True
    for index in range(count):
        x = typed(source, np.float64)[index]
        is_finite &= math.isfinite(x)
        if value.itemsize == 4:
            typed(value.data, np.float32)[item * count + index] = x
        else:
            typed(value.data, np.float64)[item * count + index] = x
    return is_finite


@routine
def _eliminate(a: int, b: int, rows: int, columns: int, least_pivot: float) -> int:
    """Make the matrix upper triangular, exchanging rows. Returns the exchanges' sign, or 0 if a pivot is too small."""
    matrix, sign = typed(a, np.float64), 1
    for top in range(rows):
        pivot = top
        for row in range(top + 1, rows):
            pivot = row if abs(matrix[row * rows + top]) > abs(matrix[pivot * rows + top]) else pivot
        if not abs(matrix[pivot * rows + top]) > least_pivot:
            return 0
        if pivot != top:
            sign = -sign
            _exchange(a, rows, top, pivot)
            _exchange(b, columns, top, pivot)
        for row in range(top + 1, rows):
            factor = matrix[row * rows + top] / matrix[top * rows + top]
            _subtract(a, rows, row, top, factor)
            _subtract(b, columns, row, top, factor)
    return sign


@routine
def _substitute(a: int, b: int, rows: int, columns: int, is_lower: bool) -> None:
    matrix, side = typed(a, np.float64), typed(b, np.float64)
    for step in range(rows):
        row = step if is_lower else rows - 1 - step
        for known in range(0 if is_lower else row + 1, row if is_lower else rows):
            _subtract(b, columns, row, known, matrix[row * rows + known])
        for column in range(columns):
            side[row * columns + column] /= matrix[row * rows + row]


@routine
def _factorise(a: int, rows: int, least_pivot: float) -> bool:
    """Factorise in place, from the lower triangle. Return False unless the matrix is clearly positive definite."""
    matrix = typed(a, np.float64)
    for row in range(rows):
        for column in range(row + 1):
            rest = matrix[row * rows + column]
            for k in range(column):
                rest -= matrix[row * rows + k] * matrix[column * rows + k]
            if column == row and not rest > least_pivot:
                return False
            matrix[row * rows + column] = math.sqrt(rest) if column == row else rest / matrix[column * rows + column]
        for column in range(row + 1, rows):
            matrix[row * rows + column] = 0.0
    return True


@inlined
def _exchange(address: int, width: int, first: int, second: int) -> None:
    x = typed(address, np.float64)
    for column in range(width):
        here, there = first * width + column, second * width + column
        x[here], x[there] = x[there], x[here]


@inlined
def _subtract(address: int, width: int, row: int, other: int, factor: float) -> None:
    x = typed(address, np.float64)
    for column in range(width):
        x[row * width + column] -= factor * x[other * width + column]
