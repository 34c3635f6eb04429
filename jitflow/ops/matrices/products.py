"""Matrix products and Einsum."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import all_shaped, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Operand, apply, composite
from jitflow.ops.definition import op
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, broadcast, shape_text, unify
from jitflow.ops.symbolic import differ

_LABELS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(f"({_LABELS}(?:,{_LABELS})?)->({_LABELS})")


def _product_shape(a: Shape, b: Shape, trans_a: bool, trans_b: bool) -> Shape:
    for shape in (a, b):
        if shape is not None and len(shape) < 2:
            raise InvalidArgumentError(f"an operand must have rank 2 or more, but has shape {shape_text(shape)}")
    if a is None or b is None:
        return None
    rows, inner_a = a[-2:][:: -1 if trans_a else 1]
    inner_b, columns = b[-2:][:: -1 if trans_b else 1]
    if differ(inner_a, inner_b):
        raise InvalidArgumentError(
            f"shapes {shape_text(a)} and {shape_text(b)} cannot be multiplied: inner sizes are {inner_a} and {inner_b}"
        )
    return (*(broadcast(a[:-2], b[:-2]) or ()), rows, columns)


def _matmul_shape(a: Static, b: Static, *, transpose_a: bool, transpose_b: bool) -> Shape:
    return _product_shape(with_rank(a, 2, "a"), with_rank(b, 2, "b"), transpose_a, transpose_b)


@op(
    "MatMul",
    "a: T, b: T -> product: T",
    "T: number",
    check=_matmul_shape,
    compute_bound=True,
    reads_packed=True,
    transpose_attrs=("transpose_a", "transpose_b"),
)
def matmul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    return widened(a.T if transpose_a else a) @ widened(b.T if transpose_b else b)


@composite(
    "SparseMatMul",
    "a: Ta, b: Tb -> product: float32",
    "Ta: float32|bfloat16 = float32, Tb: float32|bfloat16 = float32",
    compute_bound=True,
)
def hinted_matmul(
    a: Operand,
    b: Operand,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Operand:
    """Multiply dense matrices. The attrs only hint that they have many zeros."""
    a, b = (x if dtypes.as_dtype(x.dtype) is dtypes.float32 else apply("Cast", x, DstT=dtypes.float32) for x in (a, b))
    return apply("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def _batch_shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    return _product_shape(x.shape, y.shape, adj_x, adj_y)


def _equal_batch_shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    if x.shape is not None and y.shape is not None:
        unify(x.shape[:-2], y.shape[:-2])
    return _product_shape(x.shape, y.shape, adj_x, adj_y)


def _adjoint(x: Array) -> Array:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


@op(
    "BatchMatMulV2",
    "x: T, y: T -> output: T",
    "T: number",
    shape=_batch_shape,
    compute_bound=True,
    reads_packed=True,
    transpose_attrs=("adj_x", "adj_y"),
)
def batch_matmul(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    _product_shape(x.shape, y.shape, adj_x, adj_y)
    return widened(_adjoint(x) if adj_x else x) @ widened(_adjoint(y) if adj_y else y)


@op(
    "BatchMatMul",
    "x: T, y: T -> output: T",
    "T: number",
    shape=_equal_batch_shape,
    compute_bound=True,
    transpose_attrs=("adj_x", "adj_y"),
)
def equal_batch_matmul(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    unify(x.shape[:-2], y.shape[:-2])
    return batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


@op(
    "BatchMatMulV3",
    "x: Ta, y: Tb -> output: Tout",
    "Ta: number, Tb: number, Tout: number",
    shape=_batch_shape,
    compute_bound=True,
)
def mixed_batch_matmul(x: Array, y: Array, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Array:
    return batch_matmul(x.astype(Tout, copy=False), y.astype(Tout, copy=False), adj_x=adj_x, adj_y=adj_y)


def _quantised_shape(a: Static, b: Static, a_zero: Static, b_zero: Static) -> Shape:
    if a.shape == ():
        raise InvalidArgumentError("a must have rank 1 or more")
    row = _product_shape((1, a.shape[-1] if a.shape else None), with_rank(b, 2, "b"), False, False)
    return a.shape and row and (*a.shape[:-1], row[-1])


@op(
    "_IntegerMatMul",
    "a: Ta, b: Tb, a_zero: int32, b_zero: int32 -> product: int32",
    "Ta: uint8|int8, Tb: uint8|int8",
    check=_quantised_shape,
    compute_bound=True,
)
def quantised_matmul(a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
    """Return `(a - a_zero) @ (b - b_zero)` exactly, with one zero point for all, or one for each row or column."""
    rows = a.reshape(math.prod(a.shape[:-1]), len(b))
    if a_zero.size not in (1, len(rows)) or b_zero.size not in (1, b.shape[1]):
        raise InvalidArgumentError("there must be one zero point, or one for each row of a or column of b")
    left, right = rows.astype(np.float64), b.astype(np.float64)
    # BLAS is exact in float64. The zero points may be any int32, so they wrap round as integers.
    a_zero, b_zero = a_zero.reshape(-1, 1).astype(np.int64), b_zero.ravel().astype(np.int64)
    centred_sums = rows.sum(1, np.int64, keepdims=True) - len(b) * a_zero
    product = (left @ right).astype(np.int64) - a_zero * b.sum(0, np.int64) - b_zero * centred_sums
    return product.astype(np.int32).reshape(*a.shape[:-1], b.shape[1])


def parse_equation(equation: str, count: int) -> tuple[list[str], str]:
    """Return the labels of each of `count` operands, and of the result. An ellipsis becomes one dot."""
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    if match is None:
        raise InvalidArgumentError(f"{equation!r} is not an equation of one or two operands, such as 'ij,jk->ik'")
    operands, result = (side.replace("...", ".") for side in match.groups())
    if operands.count(",") + 1 != count:
        raise InvalidArgumentError(f"equation {equation!r} does not have {count} operands")
    if unknown := set(result) - set(operands) - {"."}:
        raise InvalidArgumentError(f"in equation {equation!r}, no operand has the label {min(unknown)!r}")
    return operands.split(","), result


def _label_sizes(labels: str, shape: tuple[int | None, ...], sizes: dict[str, int | None]) -> tuple[int | None, ...]:
    """Add an operand's sizes to `sizes`, and return those that its ellipsis stands for."""
    front, dot, back = labels.partition(".")
    spare = len(shape) - len(front + back)
    if spare < 0 or (spare and not dot):
        raise InvalidArgumentError(f"labels '{labels.replace('.', '...')}' do not fit shape {shape_text(shape)}")
    end = len(front) + spare
    for label, size in zip(front + back, shape[: len(front)] + shape[end:], strict=True):
        if sizes.get(label) is None:
            sizes[label] = size
        elif differ(size, sizes[label]):
            raise InvalidArgumentError(f"label {label!r} has both size {sizes[label]} and size {size}")
    return shape[len(front) : end]


def _einsum_shape(inputs: Sequence[Static], *, equation: str) -> Shape:
    operands, result = parse_equation(equation, len(inputs))
    sizes: dict[str, int | None] = {}
    batches: list[Shape] = []
    for labels, x in zip(operands, inputs, strict=True):
        if x.shape is not None:
            batches.append(_label_sizes(labels, x.shape, sizes))
        else:
            batches.append(None if "." in labels else ())
    batch = reduce(broadcast, batches)
    if "." not in result:
        if batch:
            raise InvalidArgumentError(f"the result of equation {equation!r} needs an ellipsis")
        return tuple(map(sizes.get, result))
    front, back = result.split(".")
    return None if batch is None else (*map(sizes.get, front), *batch, *map(sizes.get, back))


@op("Einsum", "inputs: N*T -> output: T", "T: number", shape=_einsum_shape, compute_bound=True)
def einsum(inputs: list[Array], *, equation: str) -> Array:
    shape: Any = _einsum_shape(all_shaped(inputs), equation=equation)
    if not all(x.size for x in inputs):  # NumPy would still walk along the other axes, however long
        return np.zeros(shape, inputs[0].dtype)
    operands, result = (side.replace(" ", "") for side in equation.split("->"))
    operands_wide = [widened(x) for x in inputs]
    distinct = "".join(dict.fromkeys(result)).replace(".", "...")
    values = np.einsum(f"{operands}->{distinct}", *operands_wide, optimize=len(inputs) > 1)
    if distinct == result:
        return values
    # A label that the result repeats puts the values on a diagonal.
    inflated = np.zeros(shape, values.dtype)
    np.einsum(f"{result}->{distinct}", inflated)[...] = values
    return inflated
