"""The kernel of every program: it binds the symbols and provides the outputs, which emitted code then fills."""

from __future__ import annotations

from jitflow.ir.costs import COSTS_PER_NANOSECOND, MOST_FUSED_ELEMENTS
from jitflow.kernels.arguments import MOST_RANK
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, call_address, size_of, stack_words, words
from jitflow.native.values import Value, is_reusable, new_tensor, release_any, retain


class Params(Struct):
    """The sizes are followed by `axis_count` of `Axis`, and then by an `Output` for each output.

    In those, a size of `~k` stands for symbol `k`.
    """

    program: int
    fixed_elements: int  # the product of the loops' sizes that are not symbols
    cost: int  # of as many elements
    axis_count: int
    input_sizes: Words = inline_words()  # -1 for an input that is not read, or that has symbols


class Axis(Struct):
    """One axis of an input whose shape has symbols."""

    input: int
    rank: int
    axis: int
    size: int
    loops: int  # how many loops have the size, if this axis binds its symbol; else 0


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
    axes = address_of(params.input_sizes) + frame.input_count * WORD
    symbols, bound_dims = stack_words(MOST_RANK), words(stack_words(MOST_RANK))
    repeats = _bind_symbols(call, axes, symbols) if params.axis_count else 1
    if not repeats:
        return DECLINED
    if not claim_work(frame.context, params.cost * repeats // COSTS_PER_NANOSECOND):
        return SUSPENDED
    results, is_complete = words(frame.outputs), True
    output = Output(axes + params.axis_count * size_of(Axis))
    for index in range(frame.output_count):
        if output.overwrites >= 0 and is_reusable(input_of(call, output.overwrites)):
            results[index] = retain(input_of(call, output.overwrites))
        else:
            for axis in range(output.rank if params.axis_count else 0):
                bound_dims[axis] = _value_of(output.dims[axis], symbols)
            dims = address_of(bound_dims) if params.axis_count else address_of(output.dims)
            results[index] = new_tensor(frame.context, output.dtype, output.itemsize, output.rank, dims)
        is_complete &= results[index] != 0
        output = Output(address_of(output) + size_of(Output) + output.rank * WORD)
    if is_complete and not call_address(params.program, frame.inputs, frame.outputs, symbols, frame.context):
        return DONE
    for index in range(frame.output_count):
        release_any(frame.context, results[index])
        results[index] = 0
    return DECLINED


@inlined
def _value_of(size: int, symbols: int) -> int:
    return size if size >= 0 else words(symbols)[~size]


@inlined
def _bind_symbols(call: int, axes: int, symbols: int) -> int:
    """Return the product of the loops' symbolic sizes, with 1 for an empty one; 0 if the inputs do not fit."""
    params, repeats = Params(Call(call).params), 1.0
    for index in range(params.axis_count):
        each = Axis(axes + index * size_of(Axis))
        x = Value(input_of(call, each.input))
        if x.rank != each.rank or (not each.loops and x.dims[each.axis] != _value_of(each.size, symbols)):
            return 0
        for _ in range(each.loops):
            words(symbols)[~each.size] = x.dims[each.axis]
            repeats *= max(x.dims[each.axis], 1)
    return int(repeats) if repeats * params.fixed_elements <= MOST_FUSED_ELEMENTS else 0
