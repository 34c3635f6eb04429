"""Batching rules for picking something from each row by number: `gather_nd(x, stack([range(rows), positions], 1))`.

A row's number differs between a call and its batch, but in both it leads to the same row.
"""

from __future__ import annotations

from jitflow import dtypes
from jitflow.ops.batching.rules import ROW_NUMBER_RULES, OpCall, Outputs, batched, known, rule
from jitflow.ops.batching.values import BatchAxis, Dim, NotBatchable, RowNumbers
from jitflow.ops.static import Static, normal_axis

_AS_A_NUMBER = "it uses the numbers of the rows for something other than picking from those rows"


@rule("Range")
def row_numbers(call: OpCall) -> Outputs:
    if call.sizes(1) != [Dim(1, True)] or call.constants(0) + call.constants(2) != [0, 1]:
        raise NotBatchable("it counts something other than the rows")
    return [RowNumbers(Static((1,)), column=None)]


@rule("Cast", ROW_NUMBER_RULES)
def cast(call: OpCall) -> Outputs:
    if call.attrs["DstT"] not in (dtypes.int32, dtypes.int64):
        raise NotBatchable(_AS_A_NUMBER)
    return [call.claim(0)]


@rule("ExpandDims", ROW_NUMBER_RULES)
def as_column(call: OpCall) -> Outputs:
    if call.rank(0) != 1 or normal_axis(call.constants(1)[0], 2) != 1:
        raise NotBatchable(_AS_A_NUMBER)
    call.claim(0)
    return [RowNumbers(Static((1, 1)), column=0)]


@rule("Pack ConcatV2", ROW_NUMBER_RULES)
def coordinates(call: OpCall) -> Outputs:
    """Follow the row numbers into a list of coordinates.

    The result is a matrix, with the row numbers in one column and each row's own data in the others.
    """
    is_pack = call.definition.name == "Pack"
    parts = range(len(call.inputs) - (not is_pack))
    axis, shape = call.attrs["axis"] if is_pack else call.constants(len(parts))[0], call.statics[0].shape
    if shape is None or len(shape) != 2 or normal_axis(axis, 2) != 1:
        raise NotBatchable(_AS_A_NUMBER)
    columns, start = [], 0
    for index in parts:
        if isinstance(part := call.claim(index), RowNumbers):
            columns.append(start + (part.column or 0))
        elif call.batch(index) != BatchAxis(0):
            raise NotBatchable(_AS_A_NUMBER)
        start += 1 if is_pack else known(call.shape(index)[1])
    if len(columns) != 1:
        raise NotBatchable(_AS_A_NUMBER)
    return [RowNumbers(Static((1, start)), columns[0])]


@rule("GatherNd", ROW_NUMBER_RULES)
def pick(call: OpCall) -> Outputs:
    points = call.claim(1)
    if not isinstance(points, RowNumbers) or points.column is None or call.batch(0) != BatchAxis(points.column):
        raise NotBatchable(_AS_A_NUMBER)
    return [batched(call.statics[0].shape, BatchAxis(0))]
