"""Kernel selection for a node of an array op."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.arrays import (
    checks,
    combining,
    copier,
    counting,
    dynamic_slices,
    filling,
    gathering,
    indexing,
    joining,
    padding,
    ranking,
    reordering,
    shapes,
    slicing,
)
from jitflow.kernels.arrays.boxes import CopyParams
from jitflow.kernels.choice import Choice, Selector, register_kernel
from jitflow.kernels.params import NO_FIELDS, Fields, fields
from jitflow.kernels.strings.selection import moving_strings
from jitflow.native.language import Struct
from jitflow.native.unit import Unit
from jitflow.ops.arrays.gathering import INDEX_POLICIES

_INDEX_TYPES = (dtypes.int32, dtypes.int64)
_ARITHMETIC_TYPES = (dtypes.float32, dtypes.float64, *_INDEX_TYPES)
_DATA_ATTRS = ("T", "Tparams")
_OPERATIONS = {"Sum": "Add", "Mean": "Add", "SqrtN": "Add", "Prod": "Mul", "Min": "Min", "Max": "Max"}

_unit: Callable[..., Unit] = cache(Unit)
_COPIER = Unit(copier.copier)


def _choice(kernel: Callable[..., Any], params: Fields = NO_FIELDS) -> Choice:
    return Choice(_unit(kernel), params)


def _copying(node: Node, kernel: Callable[..., Any], params: type[Struct] = CopyParams, **values: Any) -> Choice:
    """Return the choice of a kernel that copies boxes. A field with no value given takes the attr of its name."""
    attrs = {name: node.attrs[name] for name in params.LAYOUT if name != "copier" and name not in values}
    return Choice(_unit(kernel), fields(params, copier=_COPIER, **attrs, **values))


def _is_plain(node: Node) -> bool:
    """Return whether a node has numbers or strings for data, int32 or int64 for indices, and no empty list."""
    assert node._definition
    for arg in node._definition.signature.inputs:
        dtype = arg.dtype or node.attrs[arg.type_attr or ""]
        if not (dtype.kind not in "OV" if arg.type_attr in _DATA_ATTRS else dtype in _INDEX_TYPES):
            return False
    has_valid_policy = node.attrs.get("bad_indices_policy", "") in INDEX_POLICIES
    return has_valid_policy and node.attrs.get("N") != 0 and bool(node._output_types)


def _register_if(applies: Callable[[Node], bool]) -> Callable[[str], Callable[[Selector], Selector]]:
    return lambda ops: lambda selector: register_kernel(ops)(lambda node: selector(node) if applies(node) else None)


def _register_moves(ops: str) -> Callable[[Selector], Selector]:
    """Register kernels that only move elements, and so can move strings too."""

    def select(selector: Selector, node: Node) -> Choice | None:
        choice = selector(node)
        if choice and node._output_types[0] is dtypes.string:
            return moving_strings(choice)
        return choice

    return lambda selector: _register_if(_is_plain)(ops)(partial(select, selector))


_register_arithmetic = _register_if(lambda node: _is_plain(node) and node._output_types[0] in _ARITHMETIC_TYPES)
_register_tensors = _register_if(lambda node: node._input_types[0].kind not in "OV")


def _element(node: Node) -> type[np.generic]:
    return node._output_types[0].dtype.type


_INTEGER_MAKERS = {
    "Shape": shapes.shapes,
    "ShapeN": shapes.shapes,
    "Size": shapes.size_or_rank,
    "Rank": shapes.size_or_rank,
    "BroadcastArgs": shapes.broadcast_args,
    "BroadcastGradientArgs": shapes.broadcast_gradient_args,
    "ConcatOffset": shapes.concat_offset,
}


@register_kernel(" ".join(_INTEGER_MAKERS))
def _make_integers(node: Node) -> Choice | None:
    if not node._output_types:
        return None
    dtype = node._output_types[0]
    params = fields(shapes.IntegerParams, dtype=dtype.code, itemsize=dtype.itemsize, gives_rank=node.op == "Rank")
    return _choice(_INTEGER_MAKERS[node.op], params)


@_register_tensors("Reshape ExpandDims")
def _reshape(node: Node) -> Choice:
    return _choice(shapes.reshape if node.op == "Reshape" else shapes.expand_dims)


@_register_tensors("Squeeze")
def _squeeze(node: Node) -> Choice:
    axes = node.attrs["squeeze_dims"]
    return _choice(shapes.squeeze, fields(shapes.SqueezeParams, count=len(axes), axes=axes))


@_register_tensors("EnsureShape PlaceholderWithDefault")
def _ensure_shape(node: Node) -> Choice:
    dims = node.attrs["shape"].dims
    rank = shapes.ANY_SIZE if dims is None else len(dims)
    sizes = [shapes.ANY_SIZE if size is None else size for size in dims or ()]
    return _choice(shapes.ensure_shape, fields(shapes.EnsureShapeParams, rank=rank, sizes=sizes))


@_register_moves("Snapshot DeepCopy GuaranteeConst Bitcast")
def _copy(node: Node) -> Choice | None:
    (old,), (new,) = node._input_types, node._output_types
    return (
        _choice(shapes.copy_as, fields(shapes.CopyAsParams, dtype=new.code)) if old.itemsize == new.itemsize else None
    )


@register_kernel("Assert")
def _assert(node: Node) -> Choice:
    return _choice(checks.assert_true)


@_register_arithmetic("CheckNumerics CheckNumericsV2")
def _check_numerics(node: Node) -> Choice:
    return Choice(_unit(checks.check_numerics, _element(node)))


# Each kernel, with the struct of its params if it takes any attrs.
_COPYING: dict[str, tuple[Any, ...]] = {
    "Fill": (filling.fill,),
    "BroadcastTo": (filling.broadcast_to,),
    "Tile": (filling.tile,),
    "OneHot": (filling.one_hot, filling.OneHotParams),
    "Pack": (joining.pack, joining.AxisParams),
    "Unpack": (joining.unpack, joining.AxisParams),
    "Split": (joining.split,),
    "SplitV": (joining.split_sizes,),
    "Slice": (slicing.slice_box,),
    "Transpose": (reordering.transpose,),
    "ReverseV2": (reordering.reverse,),
    "Roll": (reordering.roll,),
    "SparseToDense": (indexing.sparse_to_dense, indexing.SparseToDenseParams),
}


@_register_moves(" ".join(_COPYING))
def _copy_with_attrs(node: Node) -> Choice:
    return _copying(node, *_COPYING[node.op])


@_register_moves("ZerosLike OnesLike")
def _fill_like(node: Node) -> Choice:
    item = np.ones((), node._output_types[0]).tobytes() if node.op == "OnesLike" else b""
    return _copying(node, filling.fill_like, filling.FillParams, element=struct.unpack("2q", item.ljust(16, b"\0")))


@register_kernel("Range")
def _range(node: Node) -> Choice | None:
    return Choice(_unit(filling.arange, _element(node))) if node._output_types[0] in _ARITHMETIC_TYPES else None


@_register_moves("Concat ConcatV2")
def _concat(node: Node) -> Choice:
    return _copying(node, joining.concat, joining.ConcatParams, has_axis_first=node.op == "Concat")


_STRIDED = {
    "StridedSlice": slicing.strided_slice,
    "StridedSliceGrad": slicing.strided_slice_grad,
    "TensorStridedSliceUpdate": slicing.strided_slice_update,
}


@_register_moves(" ".join(_STRIDED))
def _strided_slice(node: Node) -> Choice | None:
    if node.attrs["ellipsis_mask"] & (node.attrs["ellipsis_mask"] - 1):
        return None
    return _copying(node, _STRIDED[node.op], slicing.StridedParams)


@_register_moves("Pad PadV2 MirrorPad")
def _pad(node: Node) -> Choice | None:
    mirrors = {"SYMMETRIC": padding.SYMMETRIC, "REFLECT": padding.REFLECT}
    mode = mirrors.get(node.attrs["mode"]) if node.op == "MirrorPad" else padding.CONSTANT
    return None if mode is None else _copying(node, padding.pad, padding.PadParams, mode=mode, zeros=(0, 0))


@_register_moves("ReverseSequence")
def _reverse_sequence(node: Node) -> Choice | None:
    axes = node.attrs["seq_dim"], node.attrs["batch_dim"]
    is_valid = 0 <= min(axes) < max(axes)
    return _copying(node, reordering.reverse_sequence, reordering.SequenceParams) if is_valid else None


@_register_moves("DepthToSpace SpaceToDepth")
def _swap_depth_and_space(node: Node) -> Choice | None:
    if node.attrs["data_format"] != "NHWC" or node.attrs["block_size"] < 2:
        return None
    is_to_space = node.op == "DepthToSpace"
    return _copying(node, reordering.swap_depth_and_space, reordering.DepthSwapParams, is_to_space=is_to_space)


@_register_moves("SpaceToBatchND BatchToSpaceND")
def _swap_batch_and_space(node: Node) -> Choice:
    is_to_batch = node.op == "SpaceToBatchND"
    return _copying(node, reordering.swap_batch_and_space, reordering.BatchSwapParams, is_to_batch=is_to_batch)


@_register_moves("Gather GatherV2")
def _gather(node: Node) -> Choice:
    params = fields(gathering.GatherParams, batch_dims=node.attrs["batch_dims"] if node.op == "GatherV2" else 0)
    return Choice(_unit(gathering.gather, node.attrs["Tindices"].dtype.type), params)


@register_kernel("_DynamicSlice _DynamicUpdate")
def _dynamic_slice_or_update(node: Node) -> Choice:
    if node.op == "_DynamicUpdate":
        return _choice(dynamic_slices.dynamic_update)
    params = fields(dynamic_slices.SliceParams, wraps=node.attrs["wraps"], span=node.attrs["span"])
    return _choice(dynamic_slices.dynamic_slice, params)


_WITHOUT_PARAMS = {
    "GatherNd": gathering.gather_nd,
    "MatrixBandPart": gathering.band_part,
    "InvertPermutation": indexing.invert_permutation,
    "DynamicPartition": indexing.dynamic_partition,
    "DynamicStitch": indexing.dynamic_stitch,
    "ParallelDynamicStitch": indexing.dynamic_stitch,
}


@_register_moves(" ".join(_WITHOUT_PARAMS))
def _without_params(node: Node) -> Choice:
    return _choice(_WITHOUT_PARAMS[node.op])


@register_kernel("Where")
def _where(node: Node) -> Choice | None:
    (dtype,) = node._input_types
    if dtype.itemsize != 1 and dtype not in _ARITHMETIC_TYPES:
        return None
    return Choice(_unit(gathering.where, np.uint8 if dtype.itemsize == 1 else dtype.dtype.type))


@_register_moves("TensorScatterUpdate")
def _scatter_update(node: Node) -> Choice:
    return Choice(_unit(combining.tensor_scatter, None, "Update"), fields(CopyParams, copier=_COPIER))


@_register_arithmetic("TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _tensor_scatter(node: Node) -> Choice:
    operation = node.op.removeprefix("Tensor" if node.op.endswith(("Min", "Max")) else "TensorScatter")
    return Choice(_unit(combining.tensor_scatter, _element(node), operation), fields(CopyParams, copier=_COPIER))


@_register_arithmetic("ScatterNd")
def _scatter_nd(node: Node) -> Choice:
    return Choice(_unit(combining.scatter_nd, _element(node)))


@_register_arithmetic("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax")
def _unsorted_segments(node: Node) -> Choice:
    operation = _OPERATIONS[node.op.removeprefix("UnsortedSegment")]
    return Choice(_unit(combining.unsorted_segments, _element(node), operation))


@_register_arithmetic(
    "SegmentSum SegmentProd SegmentMean SegmentMin SegmentMax SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN"
    " SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments"
)
def _sorted_segments(node: Node) -> Choice | None:
    kind = node.op.removeprefix("Sparse").removeprefix("Segment").removesuffix("WithNumSegments")
    scaling = kind if kind in ("Mean", "SqrtN") else ""
    if scaling and not node._output_types[0].is_floating:
        return None
    indices, ids, num_segments = {2: (0, 1, 0), 3: (1, 2, 0), 4: (1, 2, 3)}[len(node.inputs)]
    params = fields(combining.SegmentParams, indices=indices, ids=ids, num_segments=num_segments)
    return Choice(_unit(combining.sorted_segments, _element(node), _OPERATIONS[kind], scaling), params)


@_register_arithmetic("Cumsum Cumprod")
def _scan(node: Node) -> Choice:
    unit = _unit(combining.scan, _element(node), "Add" if node.op == "Cumsum" else "Mul")
    return Choice(unit, fields(combining.ScanParams, exclusive=node.attrs["exclusive"], reverse=node.attrs["reverse"]))


@_register_arithmetic("TopK TopKV2")
def _top_k(node: Node) -> Choice | None:
    if node._output_types[1] is not dtypes.int32:
        return None
    params = fields(ranking.TopKParams, k=node.attrs["k"] if node.op == "TopK" else 0)
    return Choice(_unit(ranking.top_k, _element(node)), params)


@register_kernel("InTopK InTopKV2")
def _in_top_k(node: Node) -> Choice:
    return _choice(ranking.in_top_k, fields(ranking.TopKParams, k=node.attrs["k"] if node.op == "InTopK" else 0))


@register_kernel("Bucketize")
def _bucketize(node: Node) -> Choice | None:
    with np.errstate(over="ignore"):
        edges = np.array(node.attrs["boundaries"], np.float32)
    if node._input_types[0] not in _ARITHMETIC_TYPES or np.isnan(edges).any() or (edges[1:] < edges[:-1]).any():
        return None
    params = fields(ranking.BucketParams, count=len(edges), boundaries=edges.tolist())
    return Choice(_unit(ranking.bucketize, node._input_types[0].dtype.type), params)


@register_kernel("LowerBound UpperBound")
def _bounds(node: Node) -> Choice | None:
    (dtype, _), (out_type,) = node._input_types, node._output_types
    if dtype not in _ARITHMETIC_TYPES:
        return None
    is_upper = node.op == "UpperBound"
    params = fields(ranking.BoundParams, dtype=out_type.code, itemsize=out_type.itemsize, is_upper=is_upper)
    return Choice(_unit(ranking.bounds, dtype.dtype.type), params)


_COUNTED_ROWS = {"Bincount": counting.FLAT, "DenseBincount": counting.DENSE, "RaggedBincount": counting.RAGGED}


@_register_arithmetic(" ".join(_COUNTED_ROWS))
def _bincount(node: Node) -> Choice:
    binary_output = node.op != "Bincount" and node.attrs["binary_output"]
    params = fields(counting.BincountParams, rows=_COUNTED_ROWS[node.op], binary_output=binary_output)
    return Choice(_unit(counting.bincount, _element(node)), params)


@register_kernel("Unique")
def _unique(node: Node) -> Choice | None:
    dtype, index_type = node._output_types
    params = fields(indexing.UniqueParams, dtype=index_type.code, itemsize=index_type.itemsize)
    return _choice(indexing.unique, params) if dtype in _INDEX_TYPES else None
