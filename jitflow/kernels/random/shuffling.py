"""The kernel that puts a tensor's rows in a random order."""

from __future__ import annotations

from jitflow.kernels.outputs import abandon, deliver, new_of_type
from jitflow.kernels.random.philox import Origin, Source, block_at, has_valid_origin, open_source
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, routine
from jitflow.native.primitives import address_of, copy_bytes, on_stack, words
from jitflow.native.values import Value, new_buffer, release

_NANOSECONDS_A_ROW = 20


@routine
def shuffle(call: int) -> int:
    context, origin, x = Call(call).context, Origin(Call(call).params), Value(input_of(call, 0))
    if not x.rank or not x.size or not has_valid_origin(call, origin):
        return DECLINED
    rows, source = x.dims[0], Source(on_stack(Source))
    result = new_of_type(call, input_of(call, 0), x.rank, address_of(x.dims))
    status = deliver(call, result, rows * _NANOSECONDS_A_ROW)
    if status != DONE:
        return status
    room = new_buffer(context, rows * WORD)
    if not room:
        return abandon(call, 1)
    order, length, block = words(Value(room).data), x.size // rows * x.itemsize, (0, 0, 0, 0)
    open_source(call, origin, source, (rows + 2) // 4)
    for row in range(rows):
        order[row] = row
    for row in range(rows):
        if row % 4 == 0:
            block = block_at(source, row // 4)
        other = row + block[row % 4] % (rows - row)
        copy_bytes(Value(result).data + row * length, x.data + order[other] * length, length)
        order[other] = order[row]
    release(context, room)
    return DONE
