"""Reductions, running totals, searches and contractions."""

from __future__ import annotations

import string
from collections.abc import Sequence

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.arrays import integers, stop_gradient
from jitflow.build.core import (
    DTypeLike,
    TensorLike,
    all_axes,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
    need_rank,
    static_shape,
)
from jitflow.build.gathering import where
from jitflow.build.logic import is_finite
from jitflow.build.tensor import Tensor
from jitflow.build.transcendental import exp, log
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import normal_axis


@composite
def _reduce(op: str, values: TensorLike, axis: TensorLike, keepdims: bool, name: str | None) -> Tensor:
    x = convert_to_tensor(values)
    if axis is None and not keepdims and static_shape(x) is None:  # so that the result is known to be a scalar
        return call("Reshape", call(op, x, all_axes(x)), [], name=name)
    return call(op, x, all_axes(x) if axis is None else axis, keep_dims=bool(keepdims), name=name)


def reduce_sum(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the sum over `axis`: one, several, or by default all. With `keepdims`, those axes stay, with size 1."""
    return _reduce("Sum", input_tensor, axis, keepdims, name)


def reduce_prod(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the product over `axis`, or of all elements."""
    return _reduce("Prod", input_tensor, axis, keepdims, name)


def reduce_mean(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the mean over `axis`, or of all elements. That of integers is an integer."""
    return _reduce("Mean", input_tensor, axis, keepdims, name)


def reduce_max(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the largest element along `axis`, or of all."""
    return _reduce("Max", input_tensor, axis, keepdims, name)


def reduce_min(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the smallest element along `axis`, or of all."""
    return _reduce("Min", input_tensor, axis, keepdims, name)


def reduce_all(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return whether every element along `axis`, or every one at all, is true."""
    return _reduce("All", input_tensor, axis, keepdims, name)


def reduce_any(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return whether some element along `axis`, or any at all, is true."""
    return _reduce("Any", input_tensor, axis, keepdims, name)


def reduce_euclidean_norm(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the root of the sum of squares over `axis`, or of all elements."""
    return _reduce("EuclideanNorm", input_tensor, axis, keepdims, name)


@composite
def reduce_variance(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the mean squared distance from the mean."""
    x = convert_to_tensor(input_tensor)
    if x.dtype.is_integer:
        raise InvalidArgumentError(f"the variance needs floats, but '{x.name}' is {x.dtype}; use jf.cast")
    squares = maths.squared_difference(x, reduce_mean(x, axis, True))
    return reduce_mean(maths.real(squares), axis, keepdims, name)


@composite
def reduce_std(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return the standard deviation."""
    return maths.sqrt(reduce_variance(input_tensor, axis, keepdims), name)


@composite
def reduce_logsumexp(
    input_tensor: TensorLike, axis: TensorLike = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Return `log(sum(exp(x)))`, without overflow."""
    x = convert_to_tensor(input_tensor)
    largest = reduce_max(x, axis, True)
    shift = stop_gradient(where(is_finite(largest), largest, 0))
    total = log(reduce_sum(exp(x - shift), axis, keepdims))
    return maths.add(total, reduce_sum(shift, axis, keepdims), name)


@composite
def count_nonzero(
    input: TensorLike,
    axis: TensorLike = None,
    keepdims: bool = False,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """Return the number of elements that are not zero, false or empty."""
    x = convert_to_tensor(input)
    return reduce_sum(maths.cast(x != call("ZerosLike", x), dtype), axis, bool(keepdims), name)


@composite
def zero_fraction(value: TensorLike, name: str | None = None) -> Tensor:
    """Return the share of the elements that are zero, as a float32."""
    x = convert_to_tensor(value)
    return reduce_mean(maths.cast(x == call("ZerosLike", x), dtypes.float32), name=name)


@composite
def norm(
    tensor: TensorLike,
    ord: str | float = "euclidean",
    axis: TensorLike = None,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return a vector norm over one axis or all elements, or over a pair of axes the Frobenius, 1 or infinity norm."""
    x, is_matrix = convert_to_tensor(tensor), isinstance(axis, list | tuple) and len(axis) == 2
    if ord in ("euclidean", "fro") or (ord == 2 and not is_matrix):
        return maths.sqrt(reduce_sum(x * maths.conj(x), axis, keepdims), name)
    if isinstance(ord, str) or ord <= 0 or (is_matrix and ord not in (1, float("inf"))):
        raise InvalidArgumentError(f"jitflow has no {'matrix' if is_matrix else 'vector'} norm of order {ord!r}")
    if is_matrix:
        return reduce_max(reduce_sum(abs(x), axis[ord != 1], True), axis, keepdims, name)
    if ord in (1, float("inf")):
        return (reduce_sum if ord == 1 else reduce_max)(abs(x), axis, keepdims, name)
    return maths.pow(reduce_sum(abs(x) ** ord, axis, keepdims), 1 / ord, name)


@composite
def l2_normalize(x: TensorLike, axis: TensorLike = None, epsilon: float = 1e-12, name: str | None = None) -> Tensor:
    """Return `x`, scaled to length 1 along `axis`."""
    x = convert_to_tensor(x)
    squares = reduce_sum(maths.square(abs(x) if x.dtype.is_complex else x), axis, True)
    return maths.multiply(x, maths.cast(maths.rsqrt(maths.maximum(squares, epsilon)), x.dtype), name)


@composite
def clip_by_norm(t: TensorLike, clip_norm: TensorLike, axes: TensorLike = None, name: str | None = None) -> Tensor:
    """Return `t`, scaled down if need be so that its length is at most `clip_norm`."""
    t = convert_to_tensor(t)
    squares = reduce_sum(t * t, axes, True)
    length = maths.sqrt(where(squares > 0, squares, 1))  # the root's slope at 0 is infinite
    return maths.realdiv(t * clip_norm, maths.maximum(where(squares > 0, length, squares), clip_norm), name)


@composite
def global_norm(t_list: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Return the length of all the tensors taken as one vector. Nones are left out."""
    return maths.sqrt(maths.add_n([reduce_sum(maths.square(t)) for t in t_list if t is not None]), name)


@composite
def clip_by_global_norm(
    t_list: Sequence[TensorLike], clip_norm: TensorLike, use_norm: TensorLike = None, name: str | None = None
) -> tuple[list[Tensor | None], Tensor]:
    """Return the tensors, scaled together so that their `global_norm` is at most `clip_norm`, and that norm before."""
    length = global_norm(t_list) if use_norm is None else convert_to_tensor(use_norm)
    scale = clip_norm / maths.maximum(length, clip_norm) + (length - length)  # an infinite norm gives NaN
    return [None if t is None else maths.multiply(t, scale, name) for t in t_list], length


def argmax(
    input: TensorLike, axis: TensorLike = None, output_type: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """Return the position of the first largest element along `axis`, by default 0."""
    return call("ArgMax", input, 0 if axis is None else axis, output_type=as_dtype(output_type), name=name)


def argmin(
    input: TensorLike, axis: TensorLike = None, output_type: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """Return the position of the first smallest element along `axis`, by default 0."""
    return call("ArgMin", input, 0 if axis is None else axis, output_type=as_dtype(output_type), name=name)


def cumsum(
    x: TensorLike, axis: TensorLike = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return the running total along `axis`. If `exclusive`, each leaves out its own element."""
    return call("Cumsum", x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)


def cumprod(
    x: TensorLike, axis: TensorLike = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Work like `cumsum`, for products."""
    return call("Cumprod", x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)


def cumulative_logsumexp(
    x: TensorLike, axis: TensorLike = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Return `log(cumsum(exp(x)))`, without overflow."""
    return call("CumulativeLogsumexp", x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)


@composite
def einsum(equation: str, *inputs: TensorLike, name: str | None = None) -> Tensor:
    """Return a sum of products in Einstein's notation, such as "ij,jk->ik". Operands are taken from left to right."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms, tensors = left.split(","), convert_alike(*inputs)
    if len(terms) != len(tensors):
        raise InvalidArgumentError(f"the equation '{equation}' is for {len(terms)} operands, not {len(tensors)}")
    if not arrow:
        output = "..." * ("..." in left) + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    while len(terms) > 2:
        pair, later = "".join(terms[:2]), "".join(terms[2:]) + output
        kept = "..." * ("..." in pair) + "".join(c for c in dict.fromkeys(pair) if c.isalpha() and c in later)
        tensors[:2] = [call("Einsum", *tensors[:2], equation=f"{terms[0]},{terms[1]}->{kept}")]
        terms[:2] = [kept]
    return call("Einsum", *tensors, equation=f"{','.join(terms)}->{output}", name=name)


@composite
def tensordot(
    a: TensorLike, b: TensorLike, axes: int | Sequence[int | Sequence[int]], name: str | None = None
) -> Tensor:
    """Return sums of products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    a, b = convert_alike(a, b)
    rank_a, rank_b = need_rank(a, "tensordot"), need_rank(b, "tensordot")
    of_a, of_b = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(integers, axes)
    if len(of_a) != len(of_b):
        raise InvalidArgumentError(f"tensordot needs as many axes of one tensor as of the other, not {axes}")
    left, right = string.ascii_letters[:rank_a], list(string.ascii_letters[rank_a : rank_a + rank_b])
    for one, other in zip(of_a, of_b, strict=True):
        right[normal_axis(other, rank_b)] = left[normal_axis(one, rank_a)]
    return einsum(f"{left},{''.join(right)}", a, b, name=name)
