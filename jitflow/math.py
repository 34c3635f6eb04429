"""Elementwise maths, reductions and sums over segments. The common ones are also in `jitflow` itself."""

# ruff: noqa: I001
from jitflow.build.arrays import invert_permutation
from jitflow.build.domains.nn import log_softmax, softmax, softsign
from jitflow.build.grouping import bincount, confusion_matrix, in_top_k, top_k
from jitflow.build.logic import (
    equal, greater, greater_equal, is_finite, is_inf, is_nan, less, less_equal, logical_and, logical_not, logical_or,
    logical_xor, not_equal,
)  # fmt: skip
from jitflow.build.maths import (
    abs, add, add_n, angle, ceil, conj, divide, divide_no_nan, floor, floordiv, floormod, imag, maximum, minimum, mod,
    multiply, multiply_no_nan, negative, nextafter, pow, real, reciprocal, reciprocal_no_nan, rint, round, rsqrt,
    scalar_mul, sign, sqrt, square, squared_difference, subtract, truediv, xdivy,
)  # fmt: skip
from jitflow.build.reductions import (
    argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_logsumexp, l2_normalize, reduce_all, reduce_any,
    reduce_euclidean_norm, reduce_logsumexp, reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_std, reduce_sum,
    reduce_variance, zero_fraction,
)  # fmt: skip
from jitflow.build.segments import (
    segment_max, segment_mean, segment_min, segment_prod, segment_sum, unsorted_segment_max, unsorted_segment_mean,
    unsorted_segment_min, unsorted_segment_prod, unsorted_segment_sqrt_n, unsorted_segment_sum,
)  # fmt: skip
from jitflow.build.transcendental import (
    acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, digamma, erf, erfc, erfinv, exp, expm1, lgamma, log, log1p,
    log_sigmoid, ndtri, polygamma, sigmoid, sin, sinh, softplus, tan, tanh, xlog1py, xlogy, zeta,
)  # fmt: skip

__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "angle", "argmax", "argmin", "asin", "asinh", "atan", "atan2", "atanh",
    "bincount", "ceil", "confusion_matrix", "conj", "cos", "cosh", "count_nonzero", "cumprod", "cumsum",
    "cumulative_logsumexp", "digamma", "divide", "divide_no_nan", "equal", "erf", "erfc", "erfinv", "exp", "expm1",
    "floor", "floordiv", "floormod", "greater", "greater_equal", "imag", "in_top_k", "invert_permutation", "is_finite",
    "is_inf", "is_nan", "l2_normalize", "less", "less_equal", "lgamma", "log", "log1p", "log_sigmoid", "log_softmax",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply",
    "multiply_no_nan", "ndtri", "negative", "nextafter", "not_equal", "polygamma", "pow", "real", "reciprocal",
    "reciprocal_no_nan", "reduce_all", "reduce_any", "reduce_euclidean_norm", "reduce_logsumexp", "reduce_max",
    "reduce_mean", "reduce_min", "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance", "rint", "round", "rsqrt",
    "scalar_mul", "segment_max", "segment_mean", "segment_min", "segment_prod", "segment_sum", "sigmoid", "sign", "sin",
    "sinh", "softmax", "softplus", "softsign", "sqrt", "square", "squared_difference", "subtract", "tan", "tanh",
    "top_k", "truediv", "unsorted_segment_max", "unsorted_segment_mean", "unsorted_segment_min",
    "unsorted_segment_prod", "unsorted_segment_sqrt_n", "unsorted_segment_sum", "xdivy", "xlog1py", "xlogy",
    "zero_fraction", "zeta",
]  # fmt: skip
