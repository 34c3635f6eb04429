"""The kernel of every region whose shapes are known: it provides the outputs, and an emitted program fills them."""

from __future__ import annotations

from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, routine
from jitflow.native.primitives import address_of, call_address, size_of, words
from jitflow.native.values import Value, is_reusable, new_tensor, release_any, retain


class Params(Struct):
    """An `Output` for each output follows the sizes."""

    program: int
    nanoseconds: int
    input_sizes: Words = inline_words()  # -1 for an input that is not read


class Output(Struct):
    dtype: int
    itemsize: int
    overwrites: int  # an input's index, or -1
    rank: int
    dims: Words = inline_words()


@routine
def program_kernel(call: int) -> int:
    frame, params = Call(call), Params(Call(call).params)
    for index in range(frame.input_count):
        if params.input_sizes[index] not in (-1, Value(input_of(call, index)).size):
            return DECLINED
    if not claim_work(frame.context, params.nanoseconds):
        return SUSPENDED
    results, is_complete = words(frame.outputs), True
    output = Output(address_of(params.input_sizes) + frame.input_count * WORD)
    for index in range(frame.output_count):
        if output.overwrites >= 0 and is_reusable(input_of(call, output.overwrites)):
            results[index] = retain(input_of(call, output.overwrites))
        else:
            results[index] = new_tensor(
                frame.context, output.dtype, output.itemsize, output.rank, address_of(output.dims)
            )
        is_complete &= results[index] != 0
        output = Output(address_of(output) + size_of(Output) + output.rank * WORD)
    if is_complete and not call_address(params.program, frame.inputs, frame.outputs, frame.context):
        return DONE
    for index in range(frame.output_count):
        release_any(frame.context, results[index])
        results[index] = 0
    return DECLINED
