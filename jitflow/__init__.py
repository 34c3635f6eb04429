"""Run TensorFlow dataflow graphs on a compiled executor under asyncio."""

# ruff: noqa: I001
import typing as _typing

from jitflow._platform import check_platform as _check_platform

_check_platform()

__version__ = "0.1.0"

__all__ = [
    "Assert", "DType", "FIFOQueue", "Function", "Graph", "GraphCallable", "Model", "Node", "Session", "SparseTensor",
    "Stream", "Tensor", "TensorArray", "Trace", "Variable", "abs", "acos", "acosh", "add", "add_n", "all_gather",
    "all_reduce", "argmax", "argmin", "argsort", "as_dtype", "as_string", "asin", "asinh", "atan", "atan2", "atanh",
    "audio", "batch_to_space", "bfloat16", "bitcast", "bitwise", "bool", "boolean_mask", "broadcast",
    "broadcast_dynamic_shape", "broadcast_to", "case", "cast", "ceil", "clip_by_global_norm", "clip_by_norm",
    "clip_by_value", "colocate_with", "complex", "complex64", "complex128", "concat", "cond", "conj", "constant",
    "control_dependencies", "convert_to_tensor", "cos", "cosh", "count_nonzero", "cumprod", "cumsum", "debugging",
    "delete_session_tensor", "device", "divide", "dynamic_partition", "dynamic_stitch", "einsum", "elementwise",
    "encode_example", "ensure_shape", "equal", "erf", "errors", "exp", "expand_dims", "expm1", "eye", "fill", "float16",
    "float32", "float64", "floor", "floordiv", "floormod", "foldl", "foldr", "function", "gather", "gather_nd",
    "get_session_handle", "get_session_tensor", "get_static_value", "global_norm", "grad", "gradients", "greater",
    "greater_equal", "group", "histogram_fixed_width", "identity", "identity_n", "imag", "image", "import_graph_def",
    "int8", "int16", "int32", "int64", "io", "is_finite", "is_inf", "is_nan", "is_tensor", "less", "less_equal",
    "linalg", "linspace", "load_model", "load_model_sync", "log", "log1p", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lookup", "map_fn", "math", "matmul", "maximum", "meshgrid", "minimum", "mod", "multiply",
    "name_scope", "negative", "newaxis", "nn", "no_op", "norm", "not_equal", "one_hot", "ones", "ones_like", "op",
    "pad", "parallel", "placeholder", "placeholder_with_default", "pow", "print", "random", "range", "rank", "raw_ops",
    "read_graph_def", "real", "realdiv", "reciprocal", "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max",
    "reduce_mean", "reduce_min", "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance", "repeat", "reshape",
    "resource", "reverse", "reverse_sequence", "roll", "round", "rsqrt", "saturate_cast", "save_model", "scalar_mul",
    "scan", "scatter_nd", "searchsorted", "sequence_mask", "serving", "shape", "shape_n", "sigmoid", "sign", "signal",
    "sin", "sinh", "size", "slice", "softplus", "sort", "source", "space_to_batch", "sparse", "split", "sqrt", "square",
    "squared_difference", "squeeze", "stack", "stop_gradient", "strided_slice", "string", "strings", "subtract",
    "switch_case", "tan", "tanh", "tensor_scatter_nd_add", "tensor_scatter_nd_max", "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub", "tensor_scatter_nd_update", "tensordot", "testing", "tile", "train", "transpose",
    "truediv", "truncatediv", "truncatemod", "uint8", "uint16", "uint32", "uint64", "unique", "unique_with_counts",
    "unravel_index", "unstack", "value_and_grad", "variant", "vmap", "where", "while_loop", "write_graph_def", "zeros",
    "zeros_like",
]  # fmt: skip

# Editors read these imports. A program carries each out when it first uses the name, and so loads only what it needs.
if _typing.TYPE_CHECKING:
    from jitflow import (
        audio, bitwise, debugging, errors, image, io, linalg, lookup, math, nn, random, raw_ops, serving, signal,
        sparse, strings, testing, train,
    )  # fmt: skip
    from jitflow.autodiff.gradients import gradients
    from jitflow.build.arrays import (
        batch_to_space, bitcast, broadcast_dynamic_shape, broadcast_to, concat, ensure_shape, expand_dims, identity,
        identity_n, meshgrid, pad, rank, reshape, reverse, reverse_sequence, roll, shape, shape_n, size, slice,
        space_to_batch, split, squeeze, stack, stop_gradient, strided_slice, tile, transpose, unstack,
    )  # fmt: skip
    from jitflow.build.collectives import all_gather, all_reduce, broadcast
    from jitflow.build.control_flow import case, cond, switch_case, while_loop
    from jitflow.build.core import convert_to_tensor
    from jitflow.build.domains.sparse import SparseTensor
    from jitflow.build.domains.strings import as_string
    from jitflow.build.functional import foldl, foldr, map_fn, scan
    from jitflow.build.gathering import (
        boolean_mask, dynamic_partition, dynamic_stitch, gather, gather_nd, repeat, scatter_nd, sequence_mask,
        tensor_scatter_nd_add, tensor_scatter_nd_max, tensor_scatter_nd_min, tensor_scatter_nd_sub,
        tensor_scatter_nd_update, where,
    )  # fmt: skip
    from jitflow.build.graph import Graph
    from jitflow.build.grouping import (
        argsort, histogram_fixed_width, searchsorted, sort, unique, unique_with_counts, unravel_index,
    )  # fmt: skip
    from jitflow.build.importing import import_graph_def
    from jitflow.build.indexing import newaxis
    from jitflow.build.logic import (
        equal, greater, greater_equal, is_finite, is_inf, is_nan, less, less_equal, logical_and, logical_not,
        logical_or, logical_xor, not_equal,
    )  # fmt: skip
    from jitflow.build.maths import (
        abs, add, add_n, cast, ceil, clip_by_value, complex, conj, divide, floor, floordiv, floormod, imag, matmul,
        maximum, minimum, mod, multiply, negative, pow, real, realdiv, reciprocal, round, rsqrt, saturate_cast,
        scalar_mul, sign, sqrt, square, squared_difference, subtract, truediv, truncatediv, truncatemod,
    )  # fmt: skip
    from jitflow.build.queues import FIFOQueue
    from jitflow.build.reductions import (
        argmax, argmin, clip_by_global_norm, clip_by_norm, count_nonzero, cumprod, cumsum, einsum, global_norm, norm,
        reduce_all, reduce_any, reduce_logsumexp, reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_std,
        reduce_sum, reduce_variance, tensordot,
    )  # fmt: skip
    from jitflow.build.scalar_functions import elementwise
    from jitflow.build.scoping import colocate_with, control_dependencies, device, group, name_scope, no_op
    from jitflow.build.sources import (
        constant, eye, fill, linspace, one_hot, ones, ones_like, placeholder, placeholder_with_default, range, zeros,
        zeros_like,
    )  # fmt: skip
    from jitflow.build.tensor import Tensor
    from jitflow.build.tensor_array import TensorArray
    from jitflow.build.transcendental import (
        acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, erf, exp, expm1, log, log1p, sigmoid, sin, sinh,
        softplus, tan, tanh,
    )  # fmt: skip
    from jitflow.build.user_ops import op
    from jitflow.build.utilities import (
        Assert, delete_session_tensor, get_session_handle, get_session_tensor, get_static_value, is_tensor, print,
    )  # fmt: skip
    from jitflow.build.variables import Variable
    from jitflow.dtypes import (
        DType, as_dtype, bfloat16, complex64, complex128, float16, float32, float64, int8, int16, int32, int64,
        resource, string, uint8, uint16, uint32, uint64, variant,
    )  # fmt: skip
    from jitflow.dtypes import bool_ as bool
    from jitflow.formats.example import encode_example
    from jitflow.formats.graph_def import read_graph_def, write_graph_def
    from jitflow.functions.api import Function, function
    from jitflow.functions.streams import parallel, source
    from jitflow.functions.transforms.api import grad, value_and_grad, vmap
    from jitflow.graph.node import Node
    from jitflow.model import Model, load_model, load_model_sync
    from jitflow.model.exporting import save_model
    from jitflow.session.api.callable import GraphCallable
    from jitflow.session.api.session import Session
    from jitflow.session.api.stream import Stream
    from jitflow.session.diagnostics.trace import Trace
else:
    from jitflow._lazy import load as __getattr__  # noqa: F401


def __dir__() -> list[str]:
    return __all__
