"""Kernels that take complex numbers apart and join them, so that real kernels can do their arithmetic."""

from __future__ import annotations

from jitflow.kernels.arguments import same_dims
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import deliver
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, routine
from jitflow.native.values import Value, new_like


class PartParams(Struct):
    dtype: int  # of the result
    is_imaginary: int


@routine
def take_part(call: int) -> int:
    params, z = PartParams(Call(call).params), Value(input_of(call, 0))
    size = z.itemsize // 2
    result = new_like(Call(call).context, input_of(call, 0), params.dtype, size)
    status = deliver(call, result, z.size)
    for index in range(z.size if status == DONE else 0):
        move(Value(result).data + index * size, z.data + (2 * index + params.is_imaginary) * size, size)
    return status


@routine
def join_parts(call: int) -> int:
    """Join real and imaginary parts. The parts must have one shape, unless one is a scalar."""
    first, second = input_of(call, 0), input_of(call, 1)
    x, y = Value(first), Value(second)
    if x.rank and y.rank and (x.rank != y.rank or not same_dims(first, 0, second, 0, x.rank)):
        return DECLINED
    size = x.itemsize
    result = new_like(Call(call).context, first if x.rank else second, PartParams(Call(call).params).dtype, 2 * size)
    status = deliver(call, result, max(x.size, y.size))
    for index in range(Value(result).size if status == DONE else 0):
        move(Value(result).data + 2 * index * size, x.data + (index * size if x.rank else 0), size)
        move(Value(result).data + (2 * index + 1) * size, y.data + (index * size if y.rank else 0), size)
    return status
