"""Batching rules for shape arithmetic, which is symbolic shape inference with the number of rows as a symbol."""

from __future__ import annotations

from jitflow.ops.arguments import exact
from jitflow.ops.batching.rules import SIZE_RULES, OpCall, Outputs, rule
from jitflow.ops.batching.values import Batched, Dim, NotBatchable, Value, from_dims
from jitflow.ops.static import Static, SymbolicStatic, is_known
from jitflow.ops.symbolic import LARGEST_SIZE, Extent, Polynomial, Undecided, symbol, symbols_of

_NOT_PROPORTIONAL = "its result depends on the number of rows, and is not a known multiple of it"


@rule("Shape ShapeN Size")
@rule(
    """Add AddV2 AddN Sub Mul Neg Div FloorDiv TruncateDiv Mod FloorMod TruncateMod Maximum Minimum Prod Cast
    Equal NotEqual Less LessEqual Greater GreaterEqual Select SelectV2 StridedSlice Slice Gather GatherV2 Reshape
    Squeeze ExpandDims Pack Unpack Concat ConcatV2 Split SplitV ReverseV2 TensorScatterUpdate""",
    SIZE_RULES,
)
def arithmetic(call: OpCall) -> Outputs:
    """Follow the number of rows through shape arithmetic.

    The shape rule must find every item of the results, whatever the number of rows.
    """
    rows = symbol("rows", 1, call.most_rows)
    inputs = [_in_terms_of(rows, call, index).traced for index in range(len(call.inputs))]
    try:
        results = call.definition.infer(inputs, call.attrs)
    except (Undecided, TypeError):
        raise NotBatchable(_NOT_PROPORTIONAL) from None
    if not all(is_known(x.shape) and x.terms is not None for x in results):
        raise NotBatchable(_NOT_PROPORTIONAL)
    return [_result(call, [_dim(item, rows) for item in x.terms or ()], exact(x)) for x in results]


def _in_terms_of(rows: Polynomial, call: OpCall, index: int) -> Static:
    """Return the facts about an input in the run of a batch. What is unknown but unbatched has a symbol of its own."""
    x = call.claim(index)
    if x.is_unbatched and x.static.value is not None:
        return x.static
    if isinstance(x, Batched) or x.static.items is None or call.rank(index) > 1:
        batch = call.tensor(index)
        sizes = [symbol(f"{index}_{k}") if size is None else size for k, size in enumerate(call.shape(index))]
        if batch:
            sizes[batch.axis] = batch.size * rows
        return SymbolicStatic(tuple(sizes))
    items = [
        symbol(f"{index}_{k}") - LARGEST_SIZE // 2 if size is None else size * rows if is_scaled else size
        for k, (size, is_scaled) in enumerate(call.sizes(index))
    ]
    return SymbolicStatic(x.static.shape, tuple(items))


def _dim(item: Extent | None, rows: Polynomial) -> Dim:
    if isinstance(item, int):
        return Dim(item)
    if item is not None and symbols_of(item).isdisjoint(symbols_of(rows)):
        return Dim(None)
    if item is None or item.terms.keys() != rows.terms.keys():
        raise NotBatchable(_NOT_PROPORTIONAL)
    return Dim(sum(item.terms.values()), True)


def _result(call: OpCall, dims: list[Dim], shape: tuple[int, ...]) -> Value:
    return from_dims(dims, shape, call.definition.ports(call.attrs).output_types[0].dtype)


@rule("Shape ShapeN Size Rank", SIZE_RULES)
@rule("Rank")
def of_shape_alone(call: OpCall) -> Outputs:
    for index in range(len(call.inputs)):
        if call.inputs[index].static.shape is not None:
            call.claim(index)
    return call.unbatched()


@rule("ZerosLike OnesLike", SIZE_RULES)
def filled_like(call: OpCall) -> Outputs:
    item = Dim(int(call.definition.name == "OnesLike"))
    return [_result(call, [item] * len(call.sizes(0)), exact(call.shape(0)))]


@rule("BroadcastArgs", SIZE_RULES)
def broadcast_args(call: OpCall) -> Outputs:
    a, b = call.sizes(0), call.sizes(1)
    rank = max(len(a), len(b))
    a, b = ([Dim(1)] * (rank - len(dims)) + dims for dims in (a, b))
    (static,) = call.statics
    dims = []
    for x, y, size in zip(a, b, static.items or (), strict=True):
        if (x.is_scaled or y.is_scaled) and x != y and Dim(1) not in (x, y):
            raise NotBatchable("it pairs the number of rows with another size")
        dims.append(Dim(size, x.is_scaled or y.is_scaled))
    return [_result(call, dims, (rank,))]
