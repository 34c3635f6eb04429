"""Indexing by scalars, where it is not compiled into a loop."""

from __future__ import annotations

from jitflow.graph.node import Node
from jitflow.kernels.arrays.basics import integer_at, piece_of
from jitflow.kernels.choice import Choice, serves
from jitflow.native.calls import DECLINED, Call, finish, input_of, param_of
from jitflow.native.language import WORD, routine
from jitflow.native.primitives import address_of
from jitflow.native.unit import Unit
from jitflow.native.values import Value


@serves("_Pick")
def choose_pick(node: Node) -> Choice:
    return Choice(Unit(pick), (int(node.attrs["wraps"]),))


@routine
def pick(call: int) -> int:
    source, count = Value(input_of(call, 0)), Call(call).input_count - 1
    if source.rank < count:
        return DECLINED
    offset, length = 0, source.size * source.itemsize
    for axis in range(count):
        if Value(input_of(call, axis + 1)).rank:
            return DECLINED
        index, size = integer_at(input_of(call, axis + 1), 0), source.dims[axis]
        index += size if index < 0 and param_of(call, 0) else 0
        if not 0 <= index < size:
            return DECLINED
        length //= size
        offset += index * length
    dims = address_of(source.dims) + count * WORD
    return finish(call, piece_of(call, input_of(call, 0), offset, length, source.rank - count, dims))
