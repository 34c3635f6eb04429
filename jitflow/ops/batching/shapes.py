"""Batching rules for the ops that reshape, transpose, fill and tile, and so may merge, split or create a batch axis."""

from __future__ import annotations

import math

from jitflow.ops.arguments import product
from jitflow.ops.batching.rules import (
    MIXES_ROWS,
    OpCall,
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


@rule("Reshape", is_total=True)
def reshape(call: OpCall) -> BatchAxis:
    """Find the batch axis of a reshape.

    Elements keep their order, so as many blocks of rows come before the batch axis afterwards as did before.
    """
    batch, dims = call.batch(0), call.sizes(1)
    if scaled := scaled_axis(dims):
        axis = scaled.axis
    elif Dim(-1) in dims:
        axis = dims.index(Dim(-1))
    else:
        raise NotBatchable("the new shape has no axis that grows with the batch")
    shape = call.statics[0].shape or ()
    blocks = known(product(*call.shape(0)[: batch.axis], batch.outer))
    before, size = known(product(*shape[:axis])), known(shape[axis])
    if not (blocks and before and size) or blocks % before or size % (blocks // before):
        raise NotBatchable("the new shape spreads the rows over several axes")
    return BatchAxis(axis, blocks // before, size * before // blocks)


@rule("ExpandDims", is_total=True)
def expand_dims(call: OpCall) -> BatchAxis:
    return call.follow({0: with_new_axis(call.rank(0), call.constants(1)[0])})


@rule("Squeeze", is_total=True)
def squeeze(call: OpCall) -> BatchAxis:
    """Find the batch axis of a Squeeze.

    With no axes given it would also remove a batch axis, but only from a call of one row.
    """
    axes = call.attrs["squeeze_dims"] or [axis for axis, size in enumerate(call.shape(0)) if known(size) == 1]
    return call.follow({0: without(call.rank(0), axes)})


@rule("EnsureShape")
def ensure_shape(call: OpCall) -> BatchAxis:
    fixed = [axis for axis, size in enumerate(call.attrs["shape"].dims or ()) if size is not None]
    return call.follow({0: all_but(call.rank(0), fixed)})


@rule("Transpose ConjugateTranspose")
def transpose(call: OpCall) -> BatchAxis:
    order = [axis % call.rank(0) for axis in call.constants(1)]
    return call.follow({0: [order.index(axis) for axis in range(call.rank(0))]})


@rule("Fill Empty")
def fill(call: OpCall) -> BatchAxis:
    return scaled_axis(call.sizes(0)) or call.follow({})


@rule("BroadcastTo")
def broadcast_to(call: OpCall) -> BatchAxis:
    dims = call.sizes(1)
    wanted, axes = scaled_axis(dims), right_aligned(call.rank(0), len(dims))
    if wanted is None:
        raise NotBatchable("the new shape has no axis that grows with the batch")
    if call.tensor(0):
        batch = call.follow({0: axes})
        if (batch.axis, batch.size) == (wanted.axis, wanted.size):
            return batch
    elif wanted.axis not in axes or call.shape(0)[axes.index(wanted.axis)] == 1:
        return wanted
    raise NotBatchable("it pairs the number of rows with another size")


@rule("Tile")
def tile(call: OpCall) -> BatchAxis:
    batch, multiples = call.tensor(0), call.sizes(1)
    repeated = scaled_axis(multiples)
    if batch and not repeated:
        return batch._replace(outer=batch.outer * known(multiples[batch.axis].size))
    if repeated and not batch:
        return repeated._replace(inner=repeated.inner * known(call.shape(0)[repeated.axis]))
    raise NotBatchable("it repeats the rows once for each row")


def _block_count(call: OpCall) -> int:
    return call.attrs["block_size"] ** 2 if len(call.inputs) == 2 else math.prod(call.constants(1))


@rule("SpaceToBatchND SpaceToBatch")
def space_to_batch(call: OpCall) -> BatchAxis:
    batch = call.follow({0: [0]})
    return batch._replace(outer=batch.outer * _block_count(call))


@rule("BatchToSpaceND BatchToSpace")
def batch_to_space(call: OpCall) -> BatchAxis:
    batch, count = call.follow({0: [0]}), _block_count(call)
    if batch.outer % count:
        raise NotBatchable(MIXES_ROWS)
    return batch._replace(outer=batch.outer // count)


rule("DepthToSpace SpaceToDepth")(over_first_axis(0))
