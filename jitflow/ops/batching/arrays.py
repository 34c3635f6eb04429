"""Batching rules for the ops that slice, join, pad, reorder and gather."""

from __future__ import annotations

from jitflow.ops.batching.rules import (
    MIXES_ROWS,
    AxisMap,
    OpCall,
    OverLastAxes,
    all_but,
    known,
    over_first_axis,
    right_aligned,
    rule,
    scaled_axis,
    with_new_axis,
    without,
)
from jitflow.ops.batching.values import BatchAxis, Dim, NotBatchable
from jitflow.ops.static import normal_axis

_SOME_ROWS = "it takes only part of the batch axis"
_SIZED_BY_ROWS = "it slices another axis by the number of rows"


@rule("Slice")
def slice_box(call: OpCall) -> BatchAxis:
    batch, lengths = call.batch(0), call.sizes(2)
    if call.sizes(1)[batch.axis] != Dim(0) or lengths.pop(batch.axis) not in (Dim(-1), Dim(batch.size, True)):
        raise NotBatchable(_SOME_ROWS)
    if scaled_axis(lengths + call.sizes(1)):
        raise NotBatchable(_SIZED_BY_ROWS)
    return batch


def _sliced_axes(call: OpCall) -> tuple[AxisMap, int]:
    """Return where a strided slice that takes all the rows sends each axis, and the rank of its result."""
    batch, bounds = call.batch(0), list(zip(call.sizes(1), call.sizes(2), call.sizes(3), strict=True))

    def has(mask: str, entry: int) -> bool:
        return bool(call.attrs[f"{mask}_mask"] >> entry & 1)

    indexed = sum(not (has("ellipsis", entry) or has("new_axis", entry)) for entry in range(len(bounds)))
    targets: list[int | None] = []
    added = 0  # how many more axes the result has so far than the input

    def keep(count: int) -> None:
        targets.extend(range(len(targets) + added, len(targets) + added + count))

    for entry, (start, stop, step) in enumerate(bounds):
        if has("ellipsis", entry):
            keep(call.rank(0) - indexed)
        elif has("new_axis", entry):
            added += 1
        elif len(targets) == batch.axis:
            from_start = has("begin", entry) or start == Dim(0)
            to_end = has("end", entry) or stop == Dim(batch.size, True)
            if has("shrink_axis", entry) or not (from_start and to_end and step == Dim(1)):
                raise NotBatchable(_SOME_ROWS)
            keep(1)
        elif start.is_scaled or stop.is_scaled or step.is_scaled:
            raise NotBatchable(_SIZED_BY_ROWS)
        else:
            targets.append(None)
            added -= has("shrink_axis", entry)
    keep(call.rank(0) - len(targets))
    return targets, call.rank(0) + added


@rule("StridedSlice")
def strided_slice(call: OpCall) -> BatchAxis:
    return call.follow({0: _sliced_axes(call)[0]})


@rule("TensorStridedSliceUpdate")
def strided_slice_update(call: OpCall) -> BatchAxis:
    targets, rank = _sliced_axes(call)
    call.follow({0: targets, 4: right_aligned(call.rank(4), rank)}, broadcasts=True)
    return call.batch(0)


def _concatenated(call: OpCall, axis_input: int) -> BatchAxis:
    """Find the batch axis of a concatenation.

    Tensors that are joined along their batch axis each give it some more blocks of rows.
    """
    inputs = [index for index in range(len(call.inputs)) if index != axis_input]
    rank = call.rank(inputs[0])
    axis, batches = normal_axis(call.constants(axis_input)[0], rank), [call.tensor(index) for index in inputs]
    along = [batch for batch in batches if batch and batch.axis == axis]
    if len(along) == len(inputs) and len({batch.inner for batch in along}) == 1:
        return along[0]._replace(outer=sum(batch.outer for batch in along))
    return call.follow(dict.fromkeys(inputs, all_but(rank, [axis])))


rule("ConcatV2")(lambda call: _concatenated(call, len(call.inputs) - 1))
rule("Concat")(lambda call: _concatenated(call, 0))


@rule("Split")
def split(call: OpCall) -> BatchAxis:
    batch, count = call.batch(1), call.attrs["num_split"]
    if normal_axis(call.constants(0)[0], call.rank(1)) != batch.axis:
        return batch
    if batch.outer % count:
        raise NotBatchable(MIXES_ROWS)
    return batch._replace(outer=batch.outer // count)


@rule("Pack")
def pack(call: OpCall) -> BatchAxis:
    return call.follow(dict.fromkeys(range(len(call.inputs)), with_new_axis(call.rank(0), call.attrs["axis"])))


@rule("Unpack")
def unpack(call: OpCall) -> BatchAxis:
    return call.follow({0: without(call.rank(0), [call.attrs["axis"]])})


@rule("SplitV Roll ReverseV2 Cumsum Cumprod CumulativeLogsumexp")
def along_axes_in_last_input(call: OpCall) -> BatchAxis:
    return call.follow({0: all_but(call.rank(0), call.constants(len(call.inputs) - 1))})


@rule("Reverse")
def reverse(call: OpCall) -> BatchAxis:
    return call.follow({0: all_but(call.rank(0), [axis for axis, flips in enumerate(call.constants(1)) if flips])})


@rule("ReverseSequence")
def reverse_sequence(call: OpCall) -> BatchAxis:
    rank = call.rank(0)
    return call.follow({0: all_but(rank, [call.attrs["seq_dim"]]), 1: [normal_axis(call.attrs["batch_dim"], rank)]})


@rule("Pad PadV2 MirrorPad")
def pad(call: OpCall) -> BatchAxis:
    padded = [index // 2 for index, amount in enumerate(call.sizes(1)) if amount != Dim(0)]
    call.require_unbatched(1)
    return call.follow({0: all_but(call.rank(0), padded)})


@rule("OneHot")
def one_hot(call: OpCall) -> BatchAxis:
    return call.follow({0: with_new_axis(call.rank(0), call.attrs["axis"])})


def gathered(call: OpCall, params_rank: int, axis: int, batch_dims: int) -> BatchAxis:
    """Return the batch axis of a gather whose first two inputs are its params and its indices."""
    rank, axis = call.rank(1), normal_axis(axis, params_rank)
    shared = batch_dims + rank * (batch_dims < 0)
    end = axis + rank - shared
    params: AxisMap = [*range(axis), None, *range(end, end + params_rank - axis - 1)]
    return call.follow({0: params, 1: [*range(shared), *range(axis, end)]})


rule("Gather")(lambda call: gathered(call, call.rank(0), 0, 0))
rule("GatherV2")(lambda call: gathered(call, call.rank(0), call.constants(2)[0], call.attrs["batch_dims"]))


@rule("GatherNd")
def gather_nd(call: OpCall) -> BatchAxis:
    *points, depth = call.shape(1)
    params = [*[None] * known(depth), *range(len(points), len(points) + call.rank(0) - known(depth))]
    return call.follow({0: params, 1: range(len(points))})


@rule("MatrixDiagV2 MatrixDiagV3")
def matrix_diag(call: OpCall) -> BatchAxis:
    """Find the batch axis of a diagonal op. A band of several diagonals has an axis for them."""
    return call.follow({0: range(call.rank(0) - len(set(call.constants(1))))})


rule("TopK TopKV2 NthElement MatrixDiag")(OverLastAxes(1))
rule("MatrixBandPart MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")(OverLastAxes(2))
rule("InTopK InTopKV2 LowerBound UpperBound")(over_first_axis(0, 1))
