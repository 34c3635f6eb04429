"""Batching rules for control flow, checks, and the stateful ops that change nothing.

No op with an effect has a rule. That is why a batch that fails can be run again, call by call.
"""

from __future__ import annotations

from jitflow.ops.batching.arrays import gathered
from jitflow.ops.batching.rules import OpCall, Outputs, batched, rule, scaled_axis
from jitflow.ops.batching.values import BatchAxis, Conjunction, NotBatchable, Value
from jitflow.ops.static import Static


@rule(
    """Identity RefIdentity IdentityN StopGradient PreventGradient DebugGradientIdentity Snapshot DeepCopy
    GuaranteeConst Enter RefEnter Exit RefExit NextIteration RefNextIteration LoopCond""",
    always=True,
    is_total=True,
)
def identity(call: OpCall) -> Outputs:
    return [call.claim(index) for index in range(len(call.inputs))]


@rule("PlaceholderWithDefault", always=True)
def placeholder_with_default(call: OpCall) -> Outputs:
    """Treat a default as its input. A plan holds one only where it is not fed."""
    batch, declared = call.tensor(0), call.attrs["shape"].dims
    if batch and declared and declared[batch.axis] is not None:
        raise NotBatchable("it fixes the size of the batch axis")
    return [call.claim(0)]


@rule("Switch RefSwitch", always=True, is_total=True)
def switch(call: OpCall) -> Outputs:
    data, predicate = call.claim(0), call.inputs[1]
    if not predicate.is_unbatched:
        raise NotBatchable("its predicate depends on the batch, so the calls may not all take the same branch")
    if predicate.static.value is None or predicate.static.shape:
        return [data, data]
    return [None, data] if predicate.static.value else [data, None]


@rule("Assert", always=True)
def assertion(call: OpCall) -> Outputs:
    """Accept an assertion in a batch. The data only goes into the error, and no caller is given a batch's error."""
    for index in range(0 if isinstance(call.inputs[0], Conjunction) else 1, len(call.inputs)):
        call.claim(index)
    return []


@rule("CheckNumerics CheckNumericsV2", always=True)
def check_numerics(call: OpCall) -> BatchAxis | Outputs:
    return call.tensor(0) or call.unbatched()


@rule(
    """ReadVariableOp VariableShape VarIsInitializedOp IsVariableInitialized DisableCopyOnRead HashTable HashTableV2
    MutableHashTable MutableHashTableV2 MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableDenseHashTable
    MutableDenseHashTableV2 LookupTableSize LookupTableSizeV2 LookupTableExport LookupTableExportV2""",
    always=True,
)
def read(call: OpCall) -> Outputs:
    return call.unbatched()


@rule("ResourceGather", always=True)
def resource_gather(call: OpCall) -> BatchAxis | Outputs:
    if not call.tensor(1):
        return call.unbatched()
    batch_dims = call.attrs["batch_dims"]
    axis = batch_dims + call.rank(1) * (batch_dims < 0)
    return gathered(call, axis + 1, axis, batch_dims)


@rule("ResourceGatherNd", always=True)
def resource_gather_nd(call: OpCall) -> Outputs:
    if not call.tensor(1):
        return call.unbatched()
    (*points, depth), variable = call.shape(1), call.inputs[0].static.element
    batch = call.follow({1: range(len(points))})
    return [batched(None if depth is None or variable is None else (*points, *variable[depth:]), batch)]


@rule("LookupTableFind LookupTableFindV2", always=True)
def find(call: OpCall) -> BatchAxis | Outputs:
    """Find the batch axis of a table lookup.

    The shape rule gives a rank only for a scalar default. Any other might be one for each key.
    """
    return call.tensor(1) or [Value(Static(call.statics[0].shape))]


@rule("RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal", always=True)
def draw(call: OpCall) -> BatchAxis:
    """Find the batch axis of a random draw.

    Unseeded numbers are as good from one draw as from several, provided that no two calls share any.
    """
    if call.attrs["seed"] or call.attrs["seed2"]:
        raise NotBatchable("it is seeded, so what it draws depends on how the calls are grouped")
    if batch := scaled_axis(call.sizes(0)):
        return batch
    raise NotBatchable("the calls of a batch would share its random numbers")
