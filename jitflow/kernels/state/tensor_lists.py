"""Kernels for TensorLists and Optionals."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.kernels.arguments import MOST_RANK, index_in, integer_at, is_below, read_sizes, size_product
from jitflow.kernels.outputs import finish_or_release, give, new_vector, set_integer
from jitflow.kernels.state.elements import (
    NANOSECONDS_AN_ELEMENT,
    allows,
    append,
    cut_into_rows,
    has_shape,
    list_params,
    new_shaped_sequence,
    new_zeros,
    remove_last,
    row_dims,
    stack_elements,
    takes,
)
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, Context, claim_work, finish, input_of
from jitflow.native.containers import items_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, stack_words, words
from jitflow.native.values import Value, new_scalar, release_any, retain
from jitflow.ops.state.layout import (
    ELEMENT_SHAPE,
    FIRST,
    HAS_VALUE,
    OPTIONAL,
    TENSOR_LIST,
    copy_sequence,
    kind_of,
    length_of,
    new_sequence,
    put_item,
    set_length,
    tags_of,
)

_VARIANT = dtypes.variant.code
_INVALID_RANK = -2
_MOST_ELEMENTS = (1 << 31) - 1


class OptionalParams(Struct):
    options: int


class OpenParams(Struct):
    components: Words = inline_words()  # a `Component` for each


class Component(Struct):
    """What one component of an Optional must be."""

    dtype: int
    rank: int  # or -1 for any
    sizes: Words = inline_words()


@routine
def _read_shape(element_shape: int, dims: int) -> int:
    """Copy an `element_shape` input to `MOST_RANK` words. Returns its rank: -1 if unknown, or `_INVALID_RANK`."""
    if not Value(element_shape).rank:
        return -1 if integer_at(element_shape, 0) == -1 else _INVALID_RANK
    rank, count = read_sizes(element_shape, dims), 1
    for axis in range(rank):
        count = size_product(count, max(words(dims)[axis], 1))
        if words(dims)[axis] < -1 or count < 0:
            return _INVALID_RANK
    return rank if rank >= 0 else _INVALID_RANK


@inlined
def _given_list(call: int) -> int:
    """Return the first input, or 0 unless it is a list of the op's dtype."""
    tensors = input_of(call, 0)
    return tensors if kind_of(tensors) == TENSOR_LIST and tags_of(tensors).dtype == list_params(call).dtype else 0


@inlined
def _own(call: int, tensors: int) -> int:
    """Return a reference to the list if nothing else holds it, and otherwise a copy, or 0."""
    if Value(tensors).refs == 1:
        return retain(tensors)
    Context(Call(call).context).fuel -= length_of(tensors)
    return copy_sequence(Call(call).context, tensors)


@inlined
def _new_list(call: int, length: int, rank: int, dims: int) -> int:
    return new_shaped_sequence(Call(call).context, _VARIANT, TENSOR_LIST, list_params(call).dtype, length, rank, dims)


@inlined
def _finish_if(call: int, has_succeeded: bool, result: int) -> int:
    return finish_or_release(call, result, DONE if has_succeeded else DECLINED)


@routine
def create(call: int) -> int:
    number, dims = input_of(call, 1), stack_words(MOST_RANK)
    length = index_in(number) if list_params(call).reserves else 0
    if Value(number).rank:
        return DECLINED
    if not claim_work(Call(call).context, length):
        return SUSPENDED
    tensors = _new_list(call, length, _read_shape(input_of(call, 0), dims), dims)
    if tensors and not list_params(call).reserves:
        tags_of(tensors).limit = integer_at(number, 0)
    return finish(call, tensors)


@routine
def from_tensor(call: int) -> int:
    tensor, dims = input_of(call, 0), stack_words(MOST_RANK)
    rank = _read_shape(input_of(call, 1), dims)
    if not Value(tensor).rank or not allows(rank, dims, Value(tensor).rank - 1, row_dims(tensor)):
        return DECLINED
    length = Value(tensor).dims[0]
    if not claim_work(Call(call).context, length * NANOSECONDS_AN_ELEMENT):
        return SUSPENDED
    tensors = _new_list(call, length, rank, dims)
    return _finish_if(call, tensors != 0 and cut_into_rows(call, tensor, Value(tensors).data + FIRST * WORD), tensors)


@routine
def _element_at(call: int, tensors: int, index: int, element_shape: int) -> int:
    """Return a new reference to an element of the wanted shape, or to zeros if it was never set; else 0."""
    dims = stack_words(MOST_RANK)
    item = items_of(tensors)[FIRST + index]
    model = item if item else items_of(tensors)[ELEMENT_SHAPE]
    if not model or not has_shape(model, _read_shape(element_shape, dims), dims):
        return 0
    if item:
        return retain(item)
    return new_zeros(Call(call).context, list_params(call).dtype, list_params(call).itemsize, model)


@routine
def get_item(call: int) -> int:
    tensors, index = _given_list(call), index_in(input_of(call, 1))
    if not tensors or not is_below(index, length_of(tensors)):
        return DECLINED
    return finish(call, _element_at(call, tensors, index, input_of(call, 2)))


@routine
def set_item(call: int) -> int:
    context, tensors, index = Call(call).context, _given_list(call), index_in(input_of(call, 1))
    if not tensors or not takes(tensors, input_of(call, 2)) or index < 0:
        return DECLINED
    grows = index >= length_of(tensors)
    limit = tags_of(tensors).limit if tags_of(tensors).limit >= 0 else _MOST_ELEMENTS
    result = _own(call, tensors) if not grows or (list_params(call).resizes != 0 and index < limit) else 0
    has_room = result != 0 and (not grows or set_length(context, result, index + 1))
    if has_room:
        put_item(context, result, FIRST + index, retain(input_of(call, 2)))
    return _finish_if(call, has_room, result)


@routine
def push_back(call: int) -> int:
    tensors, element = _given_list(call), input_of(call, 1)
    result = _own(call, tensors) if tensors and takes(tensors, element) else 0
    return _finish_if(call, result != 0 and append(Call(call).context, result, element), result)


@routine
def pop_back(call: int) -> int:
    context, tensors = Call(call).context, _given_list(call)
    if not tensors or not length_of(tensors):
        return DECLINED
    element = _element_at(call, tensors, length_of(tensors) - 1, input_of(call, 1))
    result = _own(call, tensors) if element else 0
    if not result:
        return _finish_if(call, False, element)
    release_any(context, remove_last(context, result))
    give(call, 1, element)
    return finish(call, result)


@routine
def stack(call: int) -> int:
    """Stack a list, or gather from it if the second input is the indices."""
    tensors, dims = _given_list(call), stack_words(MOST_RANK)
    indices = input_of(call, 1) if Call(call).input_count > 2 else 0
    if (
        not tensors
        or list_params(call).length not in (-1, length_of(tensors))
        or (indices and Value(indices).rank != 1)
    ):
        return DECLINED
    rank = _read_shape(input_of(call, Call(call).input_count - 1), dims)
    return stack_elements(call, tensors, indices, list_params(call).itemsize, rank, dims)


@routine
def measure(call: int) -> int:
    """Give the list's length or its element shape. The dtype among the params is the result's."""
    tensors, dtype, itemsize = input_of(call, 0), list_params(call).dtype, list_params(call).itemsize
    if kind_of(tensors) != TENSOR_LIST:
        return DECLINED
    outline = items_of(tensors)[ELEMENT_SHAPE]
    if list_params(call).gives_shape and outline:
        result = new_vector(call, dtype, itemsize, Value(outline).rank)
        for axis in range(Value(outline).rank if result else 0):
            set_integer(result, axis, Value(outline).dims[axis])
    else:
        result = new_scalar(Call(call).context, dtype, itemsize)
        if result:
            set_integer(result, 0, -1 if list_params(call).gives_shape else length_of(tensors))
    return finish(call, result)


@routine
def make_optional(call: int) -> int:
    optional = new_sequence(Call(call).context, _VARIANT, OPTIONAL, _VARIANT, Call(call).input_count)
    if optional:
        tags_of(optional).options = OptionalParams(Call(call).params).options
        for place in range(Call(call).input_count):
            items_of(optional)[FIRST + place] = retain(input_of(call, place))
    return finish(call, optional)


@routine
def open_optional(call: int) -> int:
    optional, count = input_of(call, 0), Call(call).output_count
    wanted = Component(address_of(OpenParams(Call(call).params).components))
    if kind_of(optional) != OPTIONAL or tags_of(optional).options != HAS_VALUE or length_of(optional) != count:
        return DECLINED
    for place in range(count):
        component, sizes = items_of(optional)[FIRST + place], address_of(wanted.sizes)
        if Value(component).dtype != wanted.dtype or not has_shape(component, wanted.rank, sizes):
            return DECLINED
        wanted = Component(sizes + max(wanted.rank, 0) * WORD)
    for place in range(count):
        give(call, place, retain(items_of(optional)[FIRST + place]))
    return DONE
