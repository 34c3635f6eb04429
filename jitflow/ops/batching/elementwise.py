"""The batching rule that follows from any elementwise definition, and those of other ops that work on each element."""

from __future__ import annotations

from collections.abc import Iterable

from jitflow.ops.batching.rules import OpCall, Outputs, OverLastAxes, batched, right_aligned, rule
from jitflow.ops.batching.values import BatchAxis, Conjunction, Mixed
from jitflow.ops.maths.elementwise import USER_OP, ElementwiseDef
from jitflow.ops.maths.layout import Layout
from jitflow.ops.static import Static, is_known


def elementwise(call: OpCall) -> BatchAxis:
    assert isinstance(call.definition, ElementwiseDef)
    layout = call.definition.layout_for(call.attrs)
    if layout is Layout.CHANNELS_FIRST:
        return call.follow({0: range(call.rank(0)), 1: [1]})
    if layout is Layout.CHANNELS_LAST:
        return call.follow({0: range(call.rank(0)), 1: [call.rank(0) - 1]})
    if layout is Layout.BROADCAST:
        return _broadcast(call, range(len(call.inputs)))
    return call.follow({index: range(call.rank(index)) for index in range(len(call.inputs))})


def _broadcast(call: OpCall, inputs: Iterable[int]) -> BatchAxis:
    ranks = {index: call.rank(index) for index in inputs}
    maps = {index: right_aligned(rank, max(ranks.values())) for index, rank in ranks.items()}
    return call.follow(maps, broadcasts=True)


rule(USER_OP)(elementwise)  # unlike the others it is not total, since a user's function may raise


@rule("LogicalAnd")
def logical_and(call: OpCall) -> BatchAxis | Outputs:
    if not all(isinstance(x, Conjunction) or x.is_unbatched for x in call.inputs):
        return elementwise(call)
    call.claim(0)
    call.claim(1)
    return [Conjunction(Static(call.statics[0].shape))]


@rule("Substr StringJoin")
def broadcasting(call: OpCall) -> BatchAxis:
    return _broadcast(call, range(len(call.inputs)))


rule(
    """ZerosLike OnesLike Bucketize AsString StringToNumber EncodeBase64 DecodeBase64 DecodePaddedRaw StringLower
    StringUpper StringStrip StringLength RegexFullMatch StaticRegexFullMatch RegexReplace StaticRegexReplace
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong UnicodeTranscode Bitcast"""
)(OverLastAxes(0))


@rule("DecodeCSV")
def decode_csv(call: OpCall) -> BatchAxis:
    return call.follow({0: range(call.rank(0))})


@rule("ParseExample ParseExampleV2")
def parse_example(call: OpCall) -> Outputs:
    """Find the batch axes of parsed features.

    Only dense features of a fixed shape have rows. The others are packed, or padded to the batch's longest.
    """
    batch = call.follow({0: [0]})
    outputs = [Mixed(static, "it gives a feature whose size varies from row to row") for static in call.statics]
    first = 3 * len(call.attrs["sparse_types"])
    dense = [slot for slot, shape in enumerate(call.attrs["dense_shapes"], first) if is_known(shape.dims)]
    return [batched(x.static.shape, batch) if slot in dense else x for slot, x in enumerate(outputs)]
