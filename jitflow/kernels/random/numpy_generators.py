"""The kernel that draws from a `numpy.random.Generator`, by calling the C functions that its methods call."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arguments import MOST_RANK, integer_at, read_sizes, real_at
from jitflow.kernels.outputs import INT64, deliver
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, routine
from jitflow.native.primitives import call_address, call_for_real, stack_words, typed, words
from jitflow.native.values import Value, new_tensor

# A function takes the `bitgen_t` and up to two float64 parameters, and returns a float64 or an int64. One for an
# interval takes its width in place of its end; that for integers fills a whole array.
REALS, REAL_INTERVAL, COUNTS, INTEGER_INTERVAL = range(4)

_NANOSECONDS_A_NUMBER = 15
_FLOAT64 = dtypes.float64.code


class GeneratorParams(Struct):
    function: int
    form: int
    first_above: float  # a parameter outside its range is left to NumPy's method, which words the error
    first_most: float
    second_above: float
    second_most: float


@routine
def draw_from_generator(call: int) -> int:
    """Draw from a NumPy generator.

    The inputs are the address of a `bitgen_t`, or 0; the result's shape; and two scalar parameters.
    """
    params, state, dims = GeneratorParams(Call(call).params), integer_at(input_of(call, 0), 0), stack_words(MOST_RANK)
    rank, form = read_sizes(input_of(call, 1), dims), params.form
    if not state or rank < 0 or Value(input_of(call, 2)).rank or Value(input_of(call, 3)).rank:
        return DECLINED
    low, high = integer_at(input_of(call, 2), 0), integer_at(input_of(call, 3), 0)
    first, second = real_at(input_of(call, 2), 0), real_at(input_of(call, 3), 0)
    second = second - first if form == REAL_INTERVAL else second
    are_in_range = (
        params.first_above < first <= params.first_most and params.second_above < second <= params.second_most
    )
    if not (low < high if form == INTEGER_INTERVAL else are_in_range):
        return DECLINED
    result = new_tensor(Call(call).context, _FLOAT64 if form in (REALS, REAL_INTERVAL) else INT64, WORD, rank, dims)
    status = deliver(call, result, Value(result).size * _NANOSECONDS_A_NUMBER if result else 0)
    if status != DONE:
        return status
    target, size = Value(result).data, Value(result).size
    if form == INTEGER_INTERVAL:
        call_address(params.function, state, low, high - 1 - low, size, 0, target)
    elif form == COUNTS:
        for index in range(size):
            words(target)[index] = call_address(params.function, state, first, second)
    else:
        for index in range(size):
            typed(target, np.float64)[index] = call_for_real(params.function, state, first, second)
    return DONE
